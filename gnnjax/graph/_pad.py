"""Padding to a few sizes, so that graphs of many sizes share a compiled program."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_count
from gnnjax.graph._check import check, count_nodes
from gnnjax.graph._prepare import Prepared, prepare
from gnnjax.graph._rows import extend
from gnnjax.graph._sparse import SparseFeatures, is_sparse

_SMALLEST_BUCKET = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Padded:
    """A padded graph, with masks that are True for its real nodes and edges.

    `pad` and `stack` return one. As in jraph, the padding is one extra graph at the end of the
    batch, and its edges touch only padding nodes.

    Attributes:
        graph: The padded graph, with the real nodes and edges first.
        node_mask: Booleans `[N]`, True for real nodes. Pass it to anything that must ignore the
            padding, such as a loss, a batch norm or an ODE solver.
        edge_mask: Booleans `[E]`, True for real edges.
    """

    graph: jraph.GraphsTuple
    node_mask: Tensor
    edge_mask: Tensor


def pad(
    graph: jraph.GraphsTuple, *, num_nodes: int | None = None, num_edges: int | None = None
) -> Padded:
    """Pads a graph to a fixed size, so that graphs of similar sizes share one compiled program.

    Real nodes and edges keep their indices, and the padding has zero features. Call it outside
    `jax.jit`.

    Args:
        graph: A single graph or a batch. If it was prepared with `prepare`, so is the result.
        num_nodes: The number of nodes after padding, which must leave room for at least one padding
            node. The default is the next power of two, and at least 32.
        num_edges: The number of edges after padding. The default is the smallest power of two that
            holds them, and at least 32.

    Returns:
        The padded graph and its masks.

    Raises:
        ValueError: The graph is invalid (see `check`), or `num_nodes` or `num_edges` is too small.

    Examples:
        >>> padded = gnnjax.graph.pad(gnnjax.make_graph(np.ones((23, 4)), [0], [1]))
        >>> print(padded.graph.nodes.shape, padded.node_mask.sum())
        (32, 4) 23
    """
    return _pad_alike([graph], num_nodes, num_edges)[0]


def stack(
    graphs: Sequence[jraph.GraphsTuple],
    *,
    num_nodes: int | None = None,
    num_edges: int | None = None,
) -> Padded:
    """Pads several graphs to the same size and stacks them along a new first axis, for `jax.vmap`.

    Args:
        graphs: One or more graphs, whose features have the same widths and dtypes.
        num_nodes: The number of nodes in each graph after padding. The default is what `pad` would
            choose for the largest graph.
        num_edges: The number of edges in each graph after padding, with the same kind of default.

    Returns:
        A `Padded` in which every array has a leading axis of length `len(graphs)`.

    Raises:
        ValueError: A graph is invalid or does not fit, or the graphs' features differ in shape or
            dtype.

    Examples:
        >>> graphs = [gnnjax.make_graph(np.ones((n, 4)), [0], [1]) for n in (2, 3)]
        >>> gnnjax.graph.stack(graphs).graph.nodes.shape
        (2, 32, 4)
    """
    if isinstance(graphs, jraph.GraphsTuple) or len(graphs) == 0:
        raise ValueError("graphs must be a list of at least one graph")
    padded = _pad_alike(graphs, num_nodes, num_edges)
    layouts = [jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", p.graph) for p in padded]
    for index, layout in enumerate(layouts):
        for field, found, first in zip(layout._fields, layout, layouts[0], strict=True):
            if found != first:
                raise ValueError(
                    f"graphs[{index}].{field} is {found} after padding, "
                    f"but graphs[0].{field} is {first}"
                )
    return jax.tree.map(lambda *arrays: np.stack(arrays), *padded)


def _pad_alike(
    graphs: Sequence[jraph.GraphsTuple], num_nodes: int | None, num_edges: int | None
) -> list[Padded]:
    for graph in graphs:
        check(graph)
    graphs = jax.tree.map(np.asarray, list(graphs))
    num_nodes = _size("num_nodes", num_nodes, max(count_nodes(g) for g in graphs) + 1)
    num_edges = _size("num_edges", num_edges, max(int(g.n_edge.sum()) for g in graphs))
    tables = jax.tree.leaves([g.nodes for g in graphs], is_leaf=is_sparse)
    num_entries = _bucket(max((len(t.values) for t in tables if is_sparse(t)), default=0))
    padded = [_pad_one(graph, num_nodes, num_edges, num_entries) for graph in graphs]
    if any(isinstance(graph, Prepared) for graph in graphs):
        return [dataclasses.replace(each, graph=prepare(each.graph)) for each in padded]
    return padded


def _pad_one(graph: jraph.GraphsTuple, num_nodes: int, num_edges: int, num_entries: int) -> Padded:
    real_nodes, real_edges = count_nodes(graph), int(graph.n_edge.sum())

    def pad_nodes(table: Any) -> Any:
        if not is_sparse(table):
            return extend(table, num_nodes)
        counts = extend(table.counts, num_nodes)
        counts[-1] = num_entries - table.counts.sum()
        values, columns = (extend(x, num_entries) for x in (table.values, table.columns))
        return SparseFeatures(values, columns, counts, table.width)

    # Padding edges are self-loops on all padding nodes, since GPUs scatter slowly into one row.
    loops = real_nodes + np.arange(num_edges - real_edges) % (num_nodes - real_nodes)
    padded = jraph.GraphsTuple(
        nodes=jax.tree.map(pad_nodes, graph.nodes, is_leaf=is_sparse),
        edges=jax.tree.map(lambda table: extend(table, num_edges), graph.edges),
        senders=_append(graph.senders, loops),
        receivers=_append(graph.receivers, loops),
        globals=jax.tree.map(lambda table: extend(table, len(table) + 1), graph.globals),
        n_node=_append(graph.n_node, [num_nodes - real_nodes]),
        n_edge=_append(graph.n_edge, [num_edges - real_edges]),
    )
    return Padded(padded, np.arange(num_nodes) < real_nodes, np.arange(num_edges) < real_edges)


def _bucket(needed: int) -> int:
    return max(_SMALLEST_BUCKET, 1 << (needed - 1).bit_length())


def _size(name: str, given: int | None, needed: int) -> int:
    if given is None:
        return _bucket(needed)
    check_count(name, given, minimum=needed)
    return given


def _append(indices: np.ndarray | None, more: Any) -> np.ndarray:
    return np.concatenate([[] if indices is None else indices, more]).astype(np.int32)
