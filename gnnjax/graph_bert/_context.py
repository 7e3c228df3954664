"""Each target node's context, which the paper calls a linkless subgraph."""

import dataclasses
import numbers
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_array, check_choice, check_count, is_traced
from gnnjax._memory import check_fits
from gnnjax.graph._check import as_nodes, check, count_nodes
from gnnjax.graph_bert import _structure

# Each gives a recall of 0.99 on the citation graphs and on Tolokers.
_TOLERANCES = {"column": 0.15, "symmetric": 0.05}
# A context's fields that have a row for each target, and their kinds of dtype.
_TABLES = {
    "node_ids": "integer",
    "roles": "integer",
    "hops": "integer",
    "mask": "boolean",
    "scores": "real",
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Context:
    """Graph-Bert's input sequences: for each of `B` target nodes, the nodes that it attends to.

    Each row has `K + 1` slots, with the target in the first. `graph_bert.context` fills the others
    in order of decreasing personalised PageRank, which the paper calls intimacy.
    `context_from_lists` fills them with your own nodes. A context is a pytree, and `context[rows]`
    selects some of its targets.

    Attributes:
        node_ids: The node in each slot, `[B, K + 1]`. A masked slot repeats the target.
        roles: Each node's Weisfeiler-Lehman colour, which the paper calls its role, `[B, K + 1]`.
        hops: The length of the shortest path from each node to the target in the full graph,
            `[B, K + 1]`.
        mask: Booleans `[B, K + 1]`, False for the slots that stay empty because too few nodes can
            reach the target. `roles`, `hops` and `scores` are 0 there.
        scores: Each node's personalised PageRank score, `[B, K + 1]`.
        fingerprint: A hash of the graph's edges, used to detect a context of another graph.
        num_nodes: The number of nodes in the graph.
    """

    node_ids: Tensor
    roles: Tensor
    hops: Tensor
    mask: Tensor
    scores: Tensor
    fingerprint: Tensor
    num_nodes: int = dataclasses.field(metadata={"static": True})

    def __getitem__(self, rows: Any) -> "Context":
        def take(table: Any) -> Any:
            return (jax.numpy.asarray(table) if is_traced(rows) else table)[rows]

        return dataclasses.replace(self, **{name: take(getattr(self, name)) for name in _TABLES})


def context(
    graph: jraph.GraphsTuple,
    *,
    size: int,
    normalization: str = "column",
    targets: Any = None,
    teleport: float = 0.15,
    rounds: int = 1,
    method: str = "auto",
    tolerance: float | None = None,
    progress: bool = True,
) -> Context:
    """Computes each node's Graph-Bert context: the nodes with the highest personalised PageRank.

    The paper calls this score intimacy. Target `i` gets the `size` other nodes `j` with the largest
    `S[i, j]`:

    ```text
    S = α (I − (1 − α) Ā)⁻¹
    ```

    `Ā` is the normalised adjacency matrix, and `A[i, j]` is the total weight of the edges from `j`
    to `i`. So a context holds only nodes that have a path to the target. Scores that agree to 9
    digits count as tied, and the lower node index wins. The function runs on the host, on all
    cores; call it once, outside `jax.jit`.

    Args:
        graph: A single graph, a batch or a padded graph. `graph.edges`, if present, holds
            non-negative edge weights.
        size: `K`, the number of nodes in each context, not counting the target.
        normalization: `"column"` for the paper's `Ā = A D⁻¹`, or `"symmetric"` for
            `Ā = D^-½ A D^-½` as in the authors' code.
        targets: The indices of the nodes to compute contexts for. The default is all nodes. To
            train or predict with only some, use a `sample.ContextSampler`.
        teleport: The restart probability `α`, in `(0, 1]`. Higher values favour closer nodes.
        rounds: The number of rounds of Weisfeiler-Lehman colouring. After one round, a node's role
            is its number of distinct in-neighbours. After more, it is a 31-bit hash that means the
            same in every graph.
        method: `"exact"` inverts a dense matrix for each connected component, of at most 10,000
            nodes. `"push"` approximates the scores by local push around each target. `"auto"` is
            exact for components of up to 1,000 nodes, and uses push for larger ones.
        tolerance: Push stops when no residual exceeds this fraction of the `K`-th score. The
            default is 0.15 for `"column"`, where it bounds each score's error, and 0.05 for
            `"symmetric"`.
        progress: Whether to show a progress bar on standard error if it takes over a second.

    Returns:
        A `Context` of NumPy arrays `[B, size + 1]`, with one row for each target.

    Raises:
        ValueError: The graph is invalid, an edge weight is negative, or a component is too large
            for `method="exact"`.

    Examples:
        >>> path = gnnjax.make_graph(np.ones((4, 1)), [0, 1], [1, 2], undirected=True)
        >>> found = gnnjax.graph_bert.context(path, size=3)
        >>> print(found.node_ids[0], found.hops[0], found.mask[0])
        [0 1 2 0] [0 1 2 0] [ True  True  True False]
    """
    check(graph)
    check_count("size", size)
    check_count("rounds", rounds)
    check_choice("normalization", normalization, _structure.NORMALIZATIONS)
    check_choice("method", method, ("auto", "exact", "push"))
    tolerance = _TOLERANCES[normalization] if tolerance is None else tolerance
    for name, value in (("teleport", teleport), ("tolerance", tolerance)):
        if not (isinstance(value, numbers.Real) and 0 < float(value) <= 1):
            raise ValueError(f"{name} must be a number in (0, 1], got {value!r}")
    num_nodes = count_nodes(graph)
    targets = as_nodes("targets", np.arange(num_nodes) if targets is None else targets, num_nodes)
    check_fits(f"contexts of size {size}", 30 * len(targets) * (size + 1))
    matrix = _structure.adjacency(graph)
    roles, fingerprint = _structure.roles(matrix, rounds), _structure.fingerprint(graph)
    matrix = _structure.normalized(matrix, normalization)

    from gnnjax.graph_bert._pagerank import Search  # here, since Numba is slow to import

    search = Search(matrix, targets, size, float(teleport), float(tolerance))
    search.run(method, progress)
    mask = search.hops >= 0
    ids = np.where(mask, search.ids, targets[:, None])
    tables = (roles[ids] * mask, search.hops * mask, mask, search.scores * mask)
    return Context(ids, *tables, fingerprint, num_nodes)


def check_context(graph: jraph.GraphsTuple, context: Any) -> None:
    """Raises for a context that is malformed, or is of another graph.

    Under `jit` it can check only the shapes and the number of nodes. Outside, it also checks the
    tables' values and compares the edges.
    """
    if not isinstance(context, Context):
        raise TypeError(
            "context must come from graph_bert.context or context_from_lists, "
            f"got {type(context).__name__}"
        )
    check_array("context.node_ids", context.node_ids, "integer", B=None, slots=None)
    num_rows, num_slots = context.node_ids.shape
    if num_slots == 0:
        raise ValueError("context.node_ids must have a slot for the target, but has no columns")
    for name, kind in _TABLES.items():
        check_array(f"context.{name}", getattr(context, name), kind, B=num_rows, slots=num_slots)
    if context.num_nodes != count_nodes(graph):
        raise ValueError(
            f"the context was made for another graph: that one had {context.num_nodes} nodes, and "
            f"this one has {count_nodes(graph)}; compute a context for this graph"
        )
    _check_values(context)
    if is_traced((graph.senders, graph.receivers, context.fingerprint)):
        return
    if np.asarray(context.fingerprint) != _structure.fingerprint(graph):
        raise ValueError(
            "the context was made for another graph: their edges differ; compute a context for "
            "this graph"
        )


def check_whole(graph: jraph.GraphsTuple, context: Any) -> None:
    """Raises as `check_context` does, and also for a context whose row i is not that of node i."""
    check_context(graph, context)
    if not np.array_equal(context.node_ids[:, 0], np.arange(context.num_nodes)):
        raise ValueError(
            "the context must have a row for every node, in order; compute it without targets=, or "
            "pass it to a sample.ContextSampler"
        )


def _check_values(context: Context) -> None:
    """Raises for a node out of range, or a role, hop or score that is negative or not finite.

    A table that is traced is skipped. Samplers read the nodes of masked slots, so those count too.
    """

    def refuse_any(name: str, is_wrong: np.ndarray, rule: str) -> None:
        """Raises for the first entry of the table `name` that `is_wrong`, if there is one."""
        if is_wrong.any():
            row, slot = np.argwhere(is_wrong)[0]
            value = np.asarray(getattr(context, name))[row, slot]
            raise ValueError(f"context.{name}[{row}, {slot}] is {value}, {rule}")

    if not is_traced(context.node_ids):
        node_ids = np.asarray(context.node_ids)
        is_outside = (node_ids < 0) | (node_ids >= context.num_nodes)
        refuse_any("node_ids", is_outside, f"and the graph has {context.num_nodes} nodes")
    if is_traced(context.mask):
        return
    mask = np.asarray(context.mask)
    for name in ("roles", "hops", "scores"):
        if not is_traced(getattr(context, name)):
            table = np.asarray(getattr(context, name))
            is_valid = np.isfinite(table) & (table >= 0)
            refuse_any(name, mask & ~is_valid, "but must be finite and at least 0")
