"""From a row for each node to a row for each edge."""

from typing import Any

import jax
import jraph
from jaxtyping import Shaped

from gnnjax._arrays import Tensor, check_choice, gated, is_float
from gnnjax.ops._edges import PLACE_OF_END, masked_edges
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import NO_INPUTS
from gnnjax.ops._kernels.edge_pass import Place
from gnnjax.ops._tables import check_tables, count_endpoints
from gnnjax.ops._trim import receiver_rows


def gather(
    graph: jraph.GraphsTuple,
    table: Any,
    *,
    at: str = "senders",
    edge_mask: Shaped[Tensor, " E"] | None = None,
    num_receivers: int | None = None,
) -> Any:
    """`table[graph.senders]`, which is right on a mesh too, where senders lie on other devices.

    Args:
        graph: Gives the edges.
        table: An array with a row for each node, or a pytree of them.
        at: "senders" or "receivers".
        edge_mask: False or 0 for the edges whose rows are to be 0. Any other number multiplies the
            edge's row, and makes floats of integers.
        num_receivers: Makes the graph bipartite, as in `aggregate`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[2, 1], receivers=[0, 0])
        >>> print(gnnjax.ops.gather(graph, graph.nodes)[:, 0])
        [6. 3.]
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_choice("at", at, PLACE_OF_END)
    if at == "senders":
        num_rows, _ = count_endpoints(graph, table, table, num_receivers)
        end = "sender"
    else:
        _, num_rows = count_endpoints(graph, None, table, num_receivers)
        table = receiver_rows(graph, table)
        end = "receiver"
    check_tables("table", table, "N", num_rows)
    inputs = NO_INPUTS.plus(**{end: {"table": table}})
    found = fold(edges, lambda rows: getattr(rows, end)["table"], inputs, Place.EDGE, edges.count)
    if gates is None:
        return found

    def gate_rows(rows: jax.Array) -> jax.Array:
        """Multiplies each edge's row by its gate, in floating point."""
        return gated(gates, rows if is_float(rows) else rows.astype(gates.dtype))

    return jax.tree.map(gate_rows, found)
