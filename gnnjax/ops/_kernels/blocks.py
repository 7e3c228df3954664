"""The kernel for any graph: it takes the edges in their own order, and scatters to the nodes."""

from collections.abc import Sequence
from typing import Any

import jax

from gnnjax._arrays import masked
from gnnjax.ops._kernels.edge_pass import EdgePass, Edges, Place
from gnnjax.ops._kernels.indexing import Block, intersect_masks, loop_over_blocks


def run(
    edge_pass: EdgePass,
    edges: Edges,
    tables: Sequence[jax.Array],
    totals: Sequence[jax.Array],
    max_edges: int | None,
) -> list[jax.Array]:
    """Adds the pass's messages to `totals`, `max_edges` edges at a time, or with None all."""

    def add_block(totals: list[jax.Array], block: Block) -> list[jax.Array]:
        """Adds the messages of one block of edges to the totals."""
        at: dict[Place, Any] = {
            Place.EDGE: block,
            Place.SENDER: block.read(edges.senders),
            Place.RECEIVER: block.read(edges.receivers),
        }
        valid = block.is_new
        if edges.mask is not None:
            valid = intersect_masks(valid, block.read(edges.mask))
        messages = edge_pass.messages(tables, at, valid)

        updated = []
        for output, total, rows in zip(edge_pass.writes, totals, messages, strict=True):
            if output.place is Place.SHARED:
                updated.append(total + rows.astype(total.dtype))
            elif output.place is Place.EDGE:
                updated.append(block.write(total, rows, valid))
            else:
                # An invalid edge is sent to a node past the last, so the scatter drops it.
                nodes = masked(valid, at[output.place], total.shape[0])
                updated.append(edge_pass.reduction.scatter_into(total, nodes, rows))
        return updated

    return loop_over_blocks(add_block, list(totals), edges.count, max_edges)
