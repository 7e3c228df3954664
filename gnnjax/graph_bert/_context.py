"""Each target's subgraph without edges."""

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
    """K + 1 slots for each target: itself, and then other nodes by falling intimacy.

    `context` makes one, and `context_from_lists` one of nodes that you chose, in your order.
    `context[rows]` keeps some of the targets.

    Attributes:
        node_ids: [B, K + 1]. A masked slot repeats the target.
        roles: [B, K + 1], each node's Weisfeiler-Lehman role.
        hops: [B, K + 1], the fewest edges from each node to the target, in the whole graph.
        mask: [B, K + 1], false for the slots left over when too few nodes reach the target.
        scores: [B, K + 1], the intimacy. Like `roles` and `hops`, it is 0 in a masked slot.
        fingerprint: A hash of the graph's edges.
        num_nodes: The graph's N.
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
    """Chooses for each target i the `size` other nodes j with the largest intimacy S(i, j).

    S = α (I − (1 − α) Ā)⁻¹, where A[i, j] is the weight of the edges j → i, so a context holds
    nodes whose messages can reach the target. Scores that agree to 9 digits tie, and the lower
    node comes first. It runs on the host, in a thread for each core.

    Args:
        graph: Any graph, also batched or padded. `graph.edges`, if any, are weights of 0 or more.
        size: K, the number of nodes in a context besides its target.
        normalization: Ā: "column" is the paper's A D⁻¹; "symmetric" is the authors' D^-½ A D^-½.
        targets: The nodes to find contexts for; by default all. A `sample.ContextSampler`
            trains and predicts on only those.
        teleport: α, in (0, 1]: a walk's chance to restart. More favours nearer nodes.
        rounds: Of Weisfeiler-Lehman colouring. After one a role is the number of other nodes that
            send to the node; after more it is a 31-bit hash, which means the same in any graph.
        method: "exact" inverts each connected component, of 10,000 nodes at most. "push" searches
            near each target. "auto" inverts components of up to 1,000 nodes and pushes in others.
        tolerance: Pushing ends when no residual exceeds this share of the K-th score. By default
            0.15 for "column", where it bounds each score's error, and 0.05 for "symmetric".
        progress: Show a bar on standard error, if it takes more than a second.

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

    from gnnjax.graph_bert._intimacy import Search  # here, since Numba is slow to import

    search = Search(matrix, targets, size, float(teleport), float(tolerance))
    search.run(method, progress)
    mask = search.hops >= 0
    ids = np.where(mask, search.ids, targets[:, None])
    tables = (roles[ids] * mask, search.hops * mask, mask, search.scores * mask)
    return Context(ids, *tables, fingerprint, num_nodes)


def check_context(graph: jraph.GraphsTuple, context: Any) -> None:
    """Refuses a context that is malformed, or is of another graph.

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
            f"the context was made for another graph: one of {context.num_nodes} nodes, "
            f"and this has {count_nodes(graph)}"
        )
    _check_values(context)
    if is_traced((graph.senders, graph.receivers, context.fingerprint)):
        return
    if np.asarray(context.fingerprint) != _structure.fingerprint(graph):
        raise ValueError("the context was made for another graph: their edges differ")


def check_whole(graph: jraph.GraphsTuple, context: Any) -> None:
    """Refuses what `check_context` does, and a context whose row i is not that of node i."""
    check_context(graph, context)
    if not np.array_equal(context.node_ids[:, 0], np.arange(context.num_nodes)):
        raise ValueError(
            "the context must have a row for every node, in order: make it without targets, or "
            "give it to a sample.ContextSampler"
        )


def _check_values(context: Context) -> None:
    """Refuses a node out of range, and a role, a hop or a score that is negative or not finite.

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
