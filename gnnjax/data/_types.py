"""The node types and relations of a heterogeneous graph."""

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
    """The node types and relations (edge types) of a heterogeneous graph.

    A heterogeneous graph is stored as one ordinary graph, and `dataset.types` describes it.
    `dataset.inputs["node_types"]`, of shape `[N]`, gives each node's index into `nodes`.
    `dataset.inputs["edge_types"]`, of shape `[E]`, gives each edge's index into `edges`.

    The nodes are ordered by type. Each type has its own block of columns in `graph.nodes`: its
    features, followed by a column of ones. That block is zero for the nodes of other types, so one
    linear layer on `graph.nodes` learns separate weights and a separate bias for each type.

    Attributes:
        nodes: The names of the node types.
        counts: The number of nodes of each type.
        widths: The number of features of each type, which may be 0. It does not count the column of
            ones.
        edges: The relations, each as `(sender type, name, receiver type)`.

    Examples:
        >>> shop = gnnjax.data.from_relations(
        ...     {"user": 2, "item": np.eye(3)}, {("user", "buys", "item"): ([0, 1], [2, 2])})
        >>> shop.types.rows("item"), shop.types.columns("item"), shop.types.edges[1]
        (range(2, 5), range(1, 4), ('item', 'rev_buys', 'user'))
        >>> shop.types.of([0, 4])
        ['user', 'item']
    """

    nodes: tuple[str, ...]
    counts: tuple[int, ...] = dataclasses.field(compare=False)
    widths: tuple[int, ...]
    edges: tuple[Relation, ...]

    def rows(self, name: str) -> range:
        """Returns the range of node indices that belong to a node type.

        Args:
            name: The name of the node type.

        Raises:
            ValueError: If there is no such node type.
        """
        check_choice("node type", name, self.nodes)
        index = self.nodes.index(name)
        start = sum(self.counts[:index])
        return range(start, start + self.counts[index])

    def columns(self, name: str) -> range:
        """Returns the range of columns of `graph.nodes` that hold a node type's features.

        The range does not include the type's column of ones, which comes just after it.

        Args:
            name: The name of the node type.

        Raises:
            ValueError: If there is no such node type.
        """
        check_choice("node type", name, self.nodes)
        index = self.nodes.index(name)
        start = sum(self.widths[:index]) + index  # each earlier type also has its column of ones
        return range(start, start + self.widths[index])

    def of(self, nodes: Any) -> list[str]:
        """Returns a list with the type name of each of the given nodes.

        Args:
            nodes: A sequence or a vector of node indices.
        """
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
