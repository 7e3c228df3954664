"""A graph that carries a layout of its edges."""

from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax.graph._check import check_edges, check_finite, count_nodes, ends_of
from gnnjax.graph._layout import Layout, lay_out
from gnnjax.graph._sparse import is_sparse


class Prepared(jraph.GraphsTuple):
    """A `GraphsTuple` with layouts: of its edges, and of its nodes by graph."""

    layout: Layout | None = None
    pooling: Layout | None = None

    def _replace(self, **changes: Any) -> jraph.GraphsTuple:
        graph = jraph.GraphsTuple(*self)._replace(**changes)
        if graph.senders is not self.senders or graph.receivers is not self.receivers:
            return graph
        return _with_layouts(
            graph, self.layout, self.pooling if graph.n_node is self.n_node else None
        )


def prepare(
    graph: jraph.GraphsTuple, *, num_senders: int | None = None, num_receivers: int | None = None
) -> jraph.GraphsTuple:
    """Sorts a graph's edges by endpoint once, which makes message passing faster and deterministic.

    The sorted layout is stored beside the edge list. A CPU then no longer sorts the edges in every
    call. An accelerator replaces its scatters by gathers, so its results are bitwise identical from
    run to run. Preparing is optional, and changes outputs only by rounding. Call it outside
    `jax.jit`.

    `graph._replace(...)` keeps the layout unless it replaces the senders or the receivers, and
    `jraph.batch` drops it. Prepared graphs with the same numbers of nodes and edges share one
    compiled program.

    Args:
        graph: A single graph, a batch of graphs or a padded graph. Sparse features are prepared
            too.
        num_senders: For a bipartite graph, the number of source nodes.
        num_receivers: For a bipartite graph, the number of target nodes.

    Returns:
        A `jraph.GraphsTuple` with the same fields and the same edge order, which also carries the
        layout.

    Examples:
        >>> graph = gnnjax.graph.prepare(gnnjax.make_graph([[1.0], [3.0]], [0, 1], [1, 1]))
        >>> print(gnnjax.ops.propagate(graph, graph.nodes)[:, 0])
        [0. 4.]
    """
    return laid_out(graph, num_senders, num_receivers, tiles=True)


def laid_out(
    graph: jraph.GraphsTuple, num_senders: int | None, num_receivers: int | None, *, tiles: bool
) -> jraph.GraphsTuple:
    """`prepare`. A graph that only a CPU will see needs no `tiles`."""
    for name, count in (("num_senders", num_senders), ("num_receivers", num_receivers)):
        check_count(name, 0 if count is None else count, minimum=0)
    check_edges(graph, num_senders, num_receivers)
    num_nodes, n_node = count_nodes(graph), np.asarray(graph.n_node)
    sending, receiving = (
        num_nodes if count is None else count for count in (num_senders, num_receivers)
    )
    senders, receivers = map(_frozen, ends_of(graph))
    nodes = graph.nodes
    if is_sparse(nodes):
        check_finite("graph.nodes", nodes)
        rows = _owners(np.asarray(nodes.counts), len(nodes.values))
        layout = lay_out(np.asarray(nodes.columns), rows, nodes.width, nodes.shape[0], tiles)
        nodes = nodes._with_layout(layout._replace(checksum=np.asarray(nodes._checksum(np))))
    owners = _owners(n_node, num_nodes)
    return _with_layouts(
        graph._replace(nodes=nodes, senders=senders, receivers=receivers),
        lay_out(senders, receivers, sending, receiving, tiles),
        lay_out(owners, owners, None, len(n_node), tiles),
    )


def _frozen(ends: np.ndarray) -> np.ndarray:
    """A copy that cannot change behind the layout's back."""
    ends = ends.astype(np.int32)
    ends.flags.writeable = False
    return ends


def _owners(counts: np.ndarray, total: int) -> np.ndarray:
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return np.pad(owners, (0, total - len(owners)), constant_values=max(len(counts) - 1, 0))


def _with_layouts(fields: Any, layout: Layout | None, pooling: Layout | None) -> Prepared:
    graph = Prepared(*fields)
    graph.layout, graph.pooling = layout, pooling
    return graph


def _flatten(graph: Prepared) -> tuple[list[tuple[Any, Any]], None]:
    children = graph._asdict() | {"layout": graph.layout, "pooling": graph.pooling}
    children["sparse_layout"] = graph.nodes._layout if is_sparse(graph.nodes) else None
    return [(jax.tree_util.GetAttrKey(name), child) for name, child in children.items()], None


def _unflatten(_: None, children: Any) -> Prepared:
    nodes, *fields, layout, pooling, sparse_layout = children
    nodes = nodes._with_layout(sparse_layout) if is_sparse(nodes) else nodes
    return _with_layouts((nodes, *fields), layout, pooling)


jax.tree_util.register_pytree_with_keys(Prepared, _flatten, _unflatten)
