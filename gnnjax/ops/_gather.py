"""From a row for each node to a row for each edge."""

from typing import Any

import jraph

from gnnjax._arrays import check_choice
from gnnjax.ops._edges import PLACE_OF_END, edges_of
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import NO_INPUTS
from gnnjax.ops._kernels.edge_pass import Place
from gnnjax.ops._tables import check_tables, count_endpoints


def gather(
    graph: jraph.GraphsTuple, table: Any, *, at: str = "senders", num_receivers: int | None = None
) -> Any:
    """`table[graph.senders]`, which is right on a mesh too, where senders lie on other devices.

    Args:
        graph: Gives the edges.
        table: An array with a row for each node, or a pytree of them.
        at: "senders" or "receivers".
        num_receivers: Makes the graph bipartite, as in `aggregate`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[2, 1], receivers=[0, 0])
        >>> print(gnnjax.ops.gather(graph, graph.nodes)[:, 0])
        [6. 3.]
    """
    edges = edges_of(graph)
    check_choice("at", at, PLACE_OF_END)
    if at == "senders":
        num_rows, _ = count_endpoints(graph, table, table, num_receivers)
        end = "sender"
    else:
        _, num_rows = count_endpoints(graph, None, table, num_receivers)
        end = "receiver"
    check_tables("table", table, "N", num_rows)
    inputs = NO_INPUTS.plus(**{end: {"table": table}})
    return fold(edges, lambda rows: getattr(rows, end)["table"], inputs, Place.EDGE, edges.count)
