"""The checks that the fields and the energies share."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import check_array, is_traced, masked, sum_dtype
from gnnjax.graph import SparseFeatures, count_edges


def state_of(graph: jraph.GraphsTuple) -> jax.Array:
    """`graph.nodes`, in the dtype to compute in."""
    count_edges(graph)  # which checks that it is a graph
    if isinstance(graph.nodes, SparseFeatures):
        raise TypeError("graph.nodes is the ODE's state and must be dense; use ops.project first")
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, D=None)
    return jnp.asarray(graph.nodes, sum_dtype(graph.nodes))


def without_loops(graph: jraph.GraphsTuple, rows: jax.Array) -> jax.Array:
    """Zeroes the rows of the loops in the edge list."""
    return rows if graph.senders is None else masked(graph.senders != graph.receivers, rows)


def like_nodes(graph: jraph.GraphsTuple, array: jax.Array) -> jax.Array:
    return array.astype(jax.dtypes.canonicalize_dtype(graph.nodes.dtype))


def number_or_vector(name: str, value: Any, axis: str, size: int, dtype: np.dtype) -> jax.Array:
    """One number, or one for each index of `axis`; either way as [size]."""
    if np.shape(value) not in ((), (size,)):
        raise ValueError(
            f"{name} must be one number or have shape [{axis}={size}], got {list(np.shape(value))}"
        )
    return jnp.broadcast_to(jnp.asarray(value, dtype), (size,))


def per_channel(name: str, value: Any, x: jax.Array) -> jax.Array:
    return number_or_vector(name, value, "D", x.shape[1], x.dtype)[None]


def checked_beta(beta: Any, num_edges: int, dtype: np.dtype) -> jax.Array:
    vector = number_or_vector("beta", beta, "E", num_edges, dtype)
    if not is_traced(beta) and not np.all(np.asarray(beta) >= 0):
        raise ValueError(f"beta must not be negative or NaN, got {np.min(beta)}")
    return vector


def per_edge(name: str, weights: Any, num_edges: int, dtype: np.dtype) -> jax.Array:
    check_array(name, weights, "floating-point", E=num_edges)
    return jnp.asarray(weights, dtype)
