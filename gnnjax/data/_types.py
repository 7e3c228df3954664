"""The kinds of node and edge in one graph."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gnnjax._arrays import check_choice
from gnnjax._memory import check_fits
from gnnjax.graph._sparse import dense

Relation = tuple[str, str, str]


@dataclasses.dataclass(frozen=True)
class Types:
    """What the numbers in a data set's `inputs["node_types"]` and `inputs["edge_types"]` mean.

    The nodes lie type after type. Each type has columns of its own in `graph.nodes`: its features,
    and then a 1. They are zero in the other types' rows, so any linear map of `graph.nodes` gives
    each type its own weights and its own bias.

    Attributes:
        nodes: The node types' names.
        counts: How many nodes each has.
        widths: How many features each has, perhaps none.
        edges: For each edge type, its senders' type, its name, and its receivers' type.

    Examples:
        >>> shop = gnnjax.data.from_relations(
        ...     {"user": 2, "item": np.eye(3)}, {("user", "buys", "item"): ([0, 1], [2, 2])})
        >>> shop.types.rows("item"), shop.types.columns("item"), shop.types.edges[1]
        (range(2, 5), range(1, 4), ('item', 'rev_buys', 'user'))
    """

    nodes: tuple[str, ...]
    counts: tuple[int, ...] = dataclasses.field(compare=False)
    widths: tuple[int, ...]
    edges: tuple[Relation, ...]

    def rows(self, name: str) -> range:
        """Returns the indices of that type's nodes."""
        check_choice("node type", name, self.nodes)
        index = self.nodes.index(name)
        start = sum(self.counts[:index])
        return range(start, start + self.counts[index])

    def columns(self, name: str) -> range:
        """Returns the columns that hold that type's features in `graph.nodes`."""
        check_choice("node type", name, self.nodes)
        index = self.nodes.index(name)
        start = sum(self.widths[:index]) + index  # each earlier type also has its column of ones
        return range(start, start + self.widths[index])

    def of(self, nodes: Any) -> list[str]:
        """Returns the name of the type of each of those node indices."""
        indices = np.searchsorted(np.cumsum(self.counts), nodes, "right")
        return [self.nodes[index] for index in indices]


def stack_diagonally(blocks: Sequence[Any]) -> Any:
    """Returns a matrix with the blocks on its diagonal, which is sparse if any of them is."""
    matrix = scipy.sparse.block_diag([scipy.sparse.csr_array(x) for x in blocks], "csr")
    if any(map(scipy.sparse.issparse, blocks)):
        return matrix
    check_fits("all the types' features", 4 * matrix.shape[0] * matrix.shape[1])
    return dense(matrix)


def stack_columns(*matrices: Any) -> Any:
    """Returns a matrix with their columns one after another, which is sparse if any of them is."""
    if any(map(scipy.sparse.issparse, matrices)):
        return scipy.sparse.hstack([scipy.sparse.csr_array(x) for x in matrices], "csr")
    return np.hstack(matrices)
