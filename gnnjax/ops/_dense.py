"""Broadcasting from graphs to their nodes, and converting between node arrays and dense batches."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_array, check_count, check_rows, is_float, is_traced, masked
from gnnjax.graph._check import count_nodes
from gnnjax.graph._share import share_of
from gnnjax.ops._explain import explain


def spread(graph: jraph.GraphsTuple, values: Tensor) -> jax.Array:
    """Broadcasts a value for each graph of a batch to all of that graph's nodes.

    It goes in the opposite direction to `pool`.

    Args:
        graph: A batch of `G` graphs.
        values: An array `[G, ...]`.

    Returns:
        An array `[N, ...]`.

    Examples:
        >>> graphs = jraph.batch([gnnjax.make_graph(np.ones((n, 1)), [], []) for n in (2, 1)])
        >>> print(gnnjax.ops.spread(graphs, np.array([5, 7])))
        [5 5 7]
    """
    count = count_nodes(graph)
    check_rows("values", values, "any", G=len(graph.n_node))
    return jnp.repeat(jnp.asarray(values), graph.n_node, axis=0, total_repeat_length=count)


def to_dense(
    graph: jraph.GraphsTuple,
    values: Tensor,
    *,
    size: int | None = None,
    node_mask: Tensor | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Converts the node array of a batch to a dense, zero-padded array with one row per graph.

    Use it for dense operations within each graph, such as full attention. It corresponds to PyG's
    `to_dense_batch`, and `from_dense` is its inverse.

    Args:
        graph: A batch of `G` graphs.
        values: Node data `[N, ...]`.
        size: The number of node slots for each graph. The default is the size of the largest graph.
            Under `jax.jit` that is unknown, so the default is `N`, which is always enough but
            wastes memory. If you pass too small a size under `jax.jit`, no error can be raised: a
            graph that does not fit gets NaN values (0 for integers) and a mask of False.
        node_mask: Booleans `[N]`, False for padding nodes, which are left out and need not fit.

    Returns:
        A pair of the values `[G, size, ...]` and a mask `[G, size]` that is True for real nodes.

    Raises:
        ValueError: A graph has more than `size` nodes, or the graph is sharded across devices.

    Examples:
        >>> graphs = jraph.batch([gnnjax.make_graph(np.ones((n, 1)), [], []) for n in (2, 1)])
        >>> dense, mask = gnnjax.ops.to_dense(graphs, np.array([1.0, 2.0, 3.0]))
        >>> print(dense.tolist(), mask.tolist(), gnnjax.ops.from_dense(graphs, dense))
        [[1.0, 2.0], [3.0, 0.0]] [[True, True], [True, False]] [1. 2. 3.]
    """
    owners, slots = _locate_nodes(graph)
    check_rows("values", values, "any", N=len(owners))
    real = np.ones(len(owners), bool) if node_mask is None else node_mask
    check_array("node_mask", real, "boolean", N=len(owners))
    if not is_traced((graph.n_node, real)):
        needed = _count_slots_needed(np.asarray(graph.n_node), np.asarray(real))
        if size is None:
            size = needed
        if size < needed:
            raise ValueError(f"size is {size}, but a graph has {needed} nodes; pass a larger size")
    elif size is None:
        size = len(owners)
    check_count("size", size)

    num_graphs = len(graph.n_node)
    values = masked(real, jnp.asarray(values))
    dense = jnp.zeros((num_graphs, size, *values.shape[1:]), values.dtype)
    dense = dense.at[owners, slots].set(values, mode="drop")
    mask = jnp.zeros((num_graphs, size), bool).at[owners, slots].set(real, mode="drop")

    # Under jit a graph that does not fit cannot raise an error, so it is blanked out.
    lost = jnp.zeros(num_graphs, bool).at[owners].max(real & (slots >= size))
    explain(lost, f"a graph has over {size} nodes; give to_dense a larger size, or the node_mask")
    fill = jnp.nan if is_float(dense) else 0
    return masked(~lost, dense, fill), masked(~lost, mask, False)


def from_dense(graph: jraph.GraphsTuple, dense: Tensor) -> jax.Array:
    """Converts a dense batch back to a node array. It is the inverse of `to_dense`.

    Args:
        graph: The batch of `G` graphs that was passed to `to_dense`.
        dense: An array `[G, size, ...]`.

    Returns:
        An array `[N, ...]`. Nodes beyond the first `size` of their graph get zeros.
    """
    owners, slots = _locate_nodes(graph)
    check_rows("dense", dense, "any", G=len(graph.n_node))
    return jnp.asarray(dense).at[owners, slots].get(mode="fill", fill_value=0)


def _count_slots_needed(n_node: np.ndarray, real: np.ndarray) -> int:
    """Returns the smallest `size` for `to_dense` that holds every real node, and at least 1.

    `n_node` [G] counts each graph's nodes, and `real` [N] is False for padding. Padding that lies
    before a real node of its graph takes a slot too.
    """
    starts = np.cumsum(n_node) - n_node
    slots = np.arange(len(real)) - np.repeat(starts, n_node)
    return int(slots[real].max(initial=0)) + 1


def _locate_nodes(graph: jraph.GraphsTuple) -> tuple[jax.Array, jax.Array]:
    """Returns the index of each node's graph, and the node's index within that graph.

    Both are int32 [N]. A graph that is spread over a mesh raises ValueError.
    """
    if share_of(graph) is not None:
        raise ValueError(
            "a dense batch needs each graph on one device, but this graph is sharded across a mesh"
        )
    owners = spread(graph, jnp.arange(len(graph.n_node), dtype=jnp.int32))
    starts = jnp.cumsum(graph.n_node, dtype=jnp.int32) - jnp.asarray(graph.n_node, jnp.int32)
    return owners, jnp.arange(len(owners), dtype=jnp.int32) - starts[owners]
