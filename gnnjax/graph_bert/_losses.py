"""The pre-training losses, and their targets."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import scipy.sparse
from jaxtyping import Array, Bool, Float

from gnnjax import ops
from gnnjax._arrays import Tensor, check_array, masked, sum_dtype
from gnnjax.graph._build import make_graph
from gnnjax.graph._check import check, count_edges, count_nodes
from gnnjax.graph._sparse import to_matrix
from gnnjax.graph_bert._context import Context, check_whole
from gnnjax.graph_bert._structure import gcn_matrix

_DIFFUSION_STEPS = 6


def reconstruction_loss(
    features: Float[Tensor, "N F"],
    reconstruction: Float[Tensor, "N F"],
    *,
    squared: bool = False,
    node_mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Computes the loss of Graph-Bert's pre-training task of reconstructing node features.

    Args:
        features: The true node features `x`, as a dense array `[N, F]`.
        reconstruction: The features `x̂` that a decoder predicted from the embeddings, `[N, F]`.
        squared: If False, the loss is the paper's: the mean over nodes of `‖x − x̂‖₂`. If True, it
            is the mean squared error over all entries, as in the authors' code.
        node_mask: Booleans `[N]`, False for the nodes to leave out of the mean.

    Returns:
        A scalar.

    Examples:
        >>> print(gnnjax.graph_bert.reconstruction_loss(np.array([[3.0, 4.0]]), np.zeros((1, 2))))
        5.0
    """
    check_array("features", features, "floating-point", N=None, F=None)
    rows, width = features.shape
    check_array("reconstruction", reconstruction, "floating-point", N=rows, F=width)
    dtype = sum_dtype(features, reconstruction)
    count = _count(node_mask, rows, dtype)
    errors = masked(node_mask, jnp.asarray(features, dtype) - jnp.asarray(reconstruction, dtype))
    squares = (errors**2).sum(axis=1)
    return (squares / width if squared else _safe_root(squares, 0)).sum() / count


def recovery_target(graph: jraph.GraphsTuple, context: Context | None = None) -> jraph.GraphsTuple:
    """Builds the sparse matrix `T` that Graph-Bert's structure recovery task learns to reproduce.

    Pass the result to `recovery_loss`. Call it outside `jax.jit`.

    Args:
        graph: The graph. `graph.edges`, if present, holds edge weights.
        context: A context with a row for every node, in order. If given, `T` is the paper's target:
            the personalised PageRank matrix, which the paper calls intimacy, restricted to the
            entries in the context. If None, `T` is GCN's normalised adjacency matrix with
            self-loops, as in the authors' code.

    Returns:
        A graph with an edge for each stored entry, whose weight is `T[receiver, sender]`.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True)
        >>> print(gnnjax.graph_bert.recovery_target(graph).edges)
        [0.5 0.5 0.5 0.5]
    """
    check(graph)
    if context is None:
        entries = gcn_matrix(graph).tocoo()
        receivers, senders, values = entries.row, entries.col, entries.data
    else:
        check_whole(graph, context)
        mask = np.asarray(context.mask)
        receivers = np.nonzero(mask)[0]
        senders, values = (np.asarray(table)[mask] for table in (context.node_ids, context.scores))
    nodes = np.zeros((count_nodes(graph), 0), np.float32)
    return make_graph(nodes, senders, receivers, weights=values.astype(np.float32))


def recovery_loss(
    target: jraph.GraphsTuple,
    z: Float[Tensor, "N D"],
    *,
    node_mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Computes the loss of Graph-Bert's pre-training task of recovering the graph's structure.

    The loss is `‖T − Ŝ‖² / N²`, where `Ŝ[i, j]` is the cosine similarity of the embeddings of nodes
    `i` and `j`. No `[N, N]` matrix is built, so the time is linear in the number of nodes and of
    stored entries of `T`.

    Args:
        target: The matrix `T` from `recovery_target`, or any graph with edge weights `[E]` and no
            duplicate edges.
        z: The node embeddings `[N, D]`. A zero embedding has similarity 0 with every node.
        node_mask: Booleans `[N]`, False for the nodes whose rows and columns are left out.

    Returns:
        A scalar.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True)
        >>> target = gnnjax.graph_bert.recovery_target(graph)
        >>> print(gnnjax.graph_bert.recovery_loss(target, np.eye(2)))
        0.25
    """
    check_array("target.edges", target.edges, "floating-point", E=count_edges(target))
    check_array("z", z, "floating-point", N=count_nodes(target), D=None)
    count = _count(node_mask, len(z), sum_dtype(z))
    unit = _unit_rows(masked(node_mask, jnp.asarray(z)))
    weights = jnp.asarray(target.edges, unit.dtype)
    if node_mask is not None:
        kept = ops.gather(target, node_mask) & ops.gather(target, node_mask, at="receivers")
        weights = masked(kept, weights)
    gram = jnp.dot(unit.T, unit, precision="highest") / count
    agreement = (unit * ops.propagate(target, unit, weights)).sum()
    return (gram**2).sum() + ((weights**2).sum() - 2 * agreement) / count**2


def sampled_recovery_loss(
    z: jax.Array,
    partners: jax.Array,
    mask: jax.Array,
    row_totals: jax.Array,
    square: jax.Array,
    num_nodes: jax.Array,
) -> jax.Array:
    """An unbiased estimate of `recovery_loss` from two or more distinct nodes, drawn evenly.

    Each node's partner is drawn in proportion to its row of T. `square` is ‖T‖².
    """
    unit, count = _unit_rows(masked(mask, z)), _count(mask, len(z), sum_dtype(z))
    own = ((unit**2).sum(axis=1) ** 2).sum()
    pairs = (jnp.dot(unit.T, unit, precision="highest") ** 2).sum() - own
    cosines = own / count + (num_nodes - 1) * pairs / jnp.maximum(count * (count - 1), 1)
    agreement = (row_totals * (unit * _unit_rows(partners)).sum(axis=1)).sum() / count
    return (cosines - 2 * agreement + square / num_nodes) / num_nodes


def diffusion_target(graph: jraph.GraphsTuple, width: int) -> np.ndarray:
    """[N, width]: the largest principal components of Â⁶ X, which is never made.

    Each column of X is centred, and divided by the root of its deviation, so that in a bag of words
    the commonest do not fill the components. Those that X is too small for are zero.
    """
    operator = scipy.sparse.linalg.aslinearoperator
    x, a = to_matrix(graph.nodes).astype(np.float64), operator(gcn_matrix(graph))
    mean = x.mean(axis=0)
    variance = np.maximum((x * x).mean(axis=0) - mean**2, 0)
    scale = scipy.sparse.diags_array((variance + (variance == 0)) ** -0.25)
    centred = operator(x) - operator(np.ones((x.shape[0], 1))) @ operator(mean[None])
    diffused = a**_DIFFUSION_STEPS @ centred @ operator(scale)
    if min(x.shape) <= width:
        u, sizes, _ = np.linalg.svd(diffused @ np.eye(x.shape[1]), full_matrices=False)
    else:
        start = np.random.default_rng(0).standard_normal(min(x.shape))
        u, sizes, _ = scipy.sparse.linalg.svds(diffused, width, v0=start)
    return np.pad(np.float32(u * sizes), ((0, 0), (0, width - len(sizes))))


def diffusion_loss(target: Tensor, z: jax.Array, mask: Tensor) -> jax.Array:
    """The mean of 1 − cosine."""
    cosines = (_unit_rows(jnp.asarray(target)) * _unit_rows(z)).sum(axis=1)
    return masked(mask, 1 - cosines).sum() / _count(mask, len(z), cosines.dtype)


def _unit_rows(z: jax.Array) -> jax.Array:
    z = z.astype(sum_dtype(z))
    return z / _safe_root((z**2).sum(axis=1, keepdims=True), 1)


def _safe_root(squares: jax.Array, at_zero: float) -> jax.Array:
    """The square root, with a finite gradient at 0. NaN stays NaN."""
    return jnp.where(squares == 0, at_zero, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _count(node_mask: Tensor | None, rows: int, dtype: np.dtype) -> jax.Array:
    if node_mask is None:
        return jnp.asarray(rows, dtype)
    check_array("node_mask", node_mask, "boolean", N=rows)
    return jnp.maximum(jnp.sum(node_mask, dtype=dtype), 1)
