"""Lets `jax.export` serialise a function that takes or returns a graph."""

import contextlib

import jax.export
import jraph

from gnnjax.graph._layout import Layout, Runs, Tiles
from gnnjax.graph._prepare import Prepared
from gnnjax.graph._sparse import SparseFeatures


def register_for_export() -> None:
    """Registers `jraph.GraphsTuple` with `jax.export`, so that graph programs can be serialised.

    Exporting a function that passes messages does this automatically. Call it yourself before you
    load such a program in a new process, and before you export Graph-Bert. It does nothing if the
    class is registered already.
    """
    with contextlib.suppress(ValueError):
        jax.export.register_namedtuple_serialization(
            jraph.GraphsTuple, serialized_name="jraph.GraphsTuple"
        )


def register_own_types() -> None:
    """Exported programs hold these names, so they never change."""
    for record in (Layout, Runs, Tiles):
        jax.export.register_namedtuple_serialization(
            record, serialized_name=f"gnnjax.{record.__name__}"
        )
    jax.export.register_pytree_node_serialization(
        Prepared,
        serialized_name="gnnjax.Prepared",
        serialize_auxdata=lambda _: b"",
        deserialize_auxdata=lambda _: None,
    )
    jax.export.register_pytree_node_serialization(
        SparseFeatures,
        serialized_name="gnnjax.SparseFeatures",
        serialize_auxdata=lambda static: str(*static).encode(),
        deserialize_auxdata=lambda width: (int(width),),
    )
