"""From a row for each node to a row for each edge."""

from typing import Any

import jax
import jraph
from jaxtyping import Shaped

from gnnjax._arrays import Tensor, check_choice, gated, is_float
from gnnjax.ops._edges import PLACE_OF_ENDPOINT, masked_edges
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
    """Looks up node data at each edge's sender or receiver.

    It computes `table[graph.senders]`, but also works on a graph that is sharded across devices,
    where plain indexing does not.

    Args:
        graph: The graph. Only its structure is used.
        table: Node data `[N, ...]`: an array or a pytree of arrays.
        at: The endpoint to read, `"senders"` or `"receivers"`.
        edge_mask: Booleans `[E]`, False for the edges that should get zeros; or floats `[E]` that
            multiply the result, which turns integers into floats.
        num_receivers: The number of receiver nodes of a bipartite graph, such as one from
            `graph.make_relation`. Leave it out for an ordinary graph.

    Returns:
        An array `[E, ...]`, or a pytree of them with the structure of `table`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[2, 1], receivers=[0, 0])
        >>> print(gnnjax.ops.gather(graph, graph.nodes)[:, 0])
        [6. 3.]
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_choice("at", at, PLACE_OF_ENDPOINT)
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
