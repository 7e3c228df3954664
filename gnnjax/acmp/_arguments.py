"""The checks that the fields and the energies share."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import check_array, expand_to, is_traced, masked, sum_dtype
from gnnjax.graph import SparseFeatures, count_edges


def read_state(graph: jraph.GraphsTuple) -> jax.Array:
    """Checks that `graph.nodes` is a dense state [N, D], and returns it in float32 or wider."""
    count_edges(graph)  # which checks that it is a graph
    check_dense(graph.nodes)
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, D=None)
    return jnp.asarray(graph.nodes, sum_dtype(graph.nodes))


def check_dense(state: Any) -> None:
    """Raises if the state is sparse."""
    if isinstance(state, SparseFeatures):
        raise TypeError("graph.nodes is the ODE's state and must be dense; use ops.project first")


def zero_self_loops(graph: jraph.GraphsTuple, rows: jax.Array) -> jax.Array:
    """Zeroes those rows of an edge array that belong to self-loops."""
    if graph.senders is None:  # the graph has no edges
        return rows
    return masked(graph.senders != graph.receivers, rows)


def cast_like_nodes(graph: jraph.GraphsTuple, array: jax.Array) -> jax.Array:
    """Casts a result back to the dtype of `graph.nodes`."""
    return array.astype(jax.dtypes.canonicalize_dtype(graph.nodes.dtype))


def broadcast_to_channels(name: str, value: Any, x: jax.Array) -> jax.Array:
    """Checks for one number or one a channel, and returns it as [1, D] in the dtype of `x`."""
    check_numeric(name, value)
    if np.shape(value) not in ((), x.shape[1:]):
        raise ValueError(
            f"{name} must be one number or have shape [D={x.shape[1]}], got {list(np.shape(value))}"
        )
    return jnp.broadcast_to(jnp.asarray(value, x.dtype), x.shape[1:])[None]


def broadcast_to_edges(
    name: str, value: Any, num_edges: int, x: jax.Array, *, or_number: bool = False
) -> jax.Array:
    """Checks a term of the edges, and returns it as [E], or as [E, D] if it has channels.

    `x` is the state, which gives D and the dtype. With `or_number`, one number serves all edges.
    """
    if not or_number:
        # This checks only for a floating-point array. The shape is checked below.
        any_sizes = {f"D{axis}": None for axis in range(len(getattr(value, "shape", ())))}
        check_array(name, value, "floating-point", **any_sizes)
    shape = np.shape(value)
    width = x.shape[1]
    if shape in ((num_edges,), (num_edges, 1)) or (or_number and shape == ()):
        return jnp.broadcast_to(jnp.asarray(value, x.dtype).ravel(), (num_edges,))
    if shape in ((num_edges, width), (1, width)):
        return jnp.broadcast_to(jnp.asarray(value, x.dtype), (num_edges, width))

    expected = f"have shape [E={num_edges}]"
    if or_number:
        expected = f"be one number or {expected}"
    raise ValueError(
        f"{name} must {expected}, got {list(shape)}; for a value per channel, use shape [E, D] or "
        f"[1, D] with D={width}"
    )


def broadcast_beta(beta: Any, num_edges: int, x: jax.Array) -> jax.Array:
    """Checks that beta is at least 0, and returns it as [E] or [E, D]."""
    check_numeric("beta", beta)
    if not is_traced(beta) and not np.all(np.asarray(beta) >= 0):
        raise ValueError(f"beta must not be negative or NaN, got {np.min(beta)}")
    return broadcast_to_edges("beta", beta, num_edges, x, or_number=True)


def add_by_edge(a: jax.Array, b: jax.Array) -> jax.Array:
    """Adds two edge arrays, each of which is [E] or [E, D]."""
    rank = max(a.ndim, b.ndim)
    return expand_to(a, rank) + expand_to(b, rank)


def check_numeric(name: str, value: Any) -> None:
    """Raises if the value is None, a string or a function, which NumPy would take for a scalar."""
    if value is None or isinstance(value, str) or callable(value):
        raise TypeError(f"{name} must be a number or an array, got {value!r}")
