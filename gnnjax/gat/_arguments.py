"""Checking the arguments of a layer."""

import dataclasses
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import jraph

from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_not_negative,
    check_rate,
    is_nonzero,
    sum_dtype,
)
from gnnjax._networks import layers
from gnnjax.graph import count_edges

_DROPOUTS = ("input", "attention", "value")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Arguments:
    """Those of one call, checked. Weights and dropouts that it does not use are left out."""

    weights: dict[str, Any]  # in the dtype to compute in
    edge_features: Tensor | None
    edge_mask: Tensor | None
    key: jax.Array | None
    rates: dict[str, Scalar]
    self_loops: bool = dataclasses.field(metadata={"static": True})
    negative_slope: float = dataclasses.field(metadata={"static": True})
    fused: bool = dataclasses.field(metadata={"static": True})

    def widened(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        return graph._replace(nodes=graph.nodes.astype(self.weights["kernel"].dtype))

    def dropout(self, name: str) -> dict[str, Any]:
        if self.key is None or name not in self.rates:
            return {"key": None, "dropout": 0.0}
        key = jax.random.fold_in(self.key, _DROPOUTS.index(name))
        return {"key": key, "dropout": self.rates[name]}

    def softmax_options(self) -> dict[str, Any]:
        options = {"edge": self.edge_features, "edge_mask": self.edge_mask}
        return options | {"self_loops": self.self_loops} | self.dropout("attention")


def checked(
    graph: jraph.GraphsTuple,
    weights: dict[str, tuple[Any, str]],
    self_loops: bool,
    negative_slope: float,
    edge_mask: Tensor | None,
    key: jax.Array | None,
    rates: tuple[Scalar, ...],
    fused: bool = True,
) -> Arguments:
    """`weights` gives each array with the names of its axes, and "?" if it may be None."""
    num_edges = count_edges(graph)
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    sizes, arrays, edge_features = {"F": graph.nodes.shape[1]}, {}, None
    if weights["edge_kernel"][0] is not None:
        edge_features = layers.read_edge_features(graph)
        sizes["Fe"] = edge_features.shape[1]
    for name, (array, spec) in weights.items():
        if array is not None or not spec.endswith("?"):
            axes = spec.removesuffix("?").split()
            check_array(name, array, "floating-point", **{axis: sizes.get(axis) for axis in axes})
            sizes.update(zip(axes, array.shape, strict=True))
            arrays[name] = array
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean or floating-point", E=num_edges)
        check_not_negative("edge_mask", edge_mask)
    if not isinstance(negative_slope, numbers.Real | Tensor):
        raise TypeError(f"negative_slope must be a number, got {negative_slope!r}")
    named = dict(zip(_DROPOUTS, rates, strict=False))
    for name, rate in named.items():
        check_rate(f"{name}_dropout", rate)
    dtype = sum_dtype(graph.nodes, *arrays.values())
    arrays, edge_features = jax.tree.map(lambda x: jnp.asarray(x, dtype), (arrays, edge_features))
    used = {name: rate for name, rate in named.items() if is_nonzero(rate)}
    return Arguments(
        arrays, edge_features, edge_mask, key, used, bool(self_loops), float(negative_slope), fused
    )
