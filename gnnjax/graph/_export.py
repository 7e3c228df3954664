"""Lets `jax.export` serialise a function that takes or returns a graph."""

import contextlib

import jax.export
import jraph

from gnnjax.graph._layout import Layout, Tiles
from gnnjax.graph._prepare import Prepared
from gnnjax.graph._sparse import SparseFeatures


def register() -> None:
    """Exported programs hold these names, so they never change."""
    with contextlib.suppress(ValueError):  # the user's program has done so already
        jax.export.register_namedtuple_serialization(
            jraph.GraphsTuple, serialized_name="jraph.GraphsTuple"
        )
    for record in (Layout, Tiles):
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
