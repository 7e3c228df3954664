"""Which pairs of nodes could be links, and drawing those that are none."""

from collections.abc import Sequence

import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._check import count_nodes, ends_of

# The nodes that may be a link's first end, and its second: sorted, and equal or else disjoint.
Sides = tuple[Sequence[int], Sequence[int]]
_FEWEST_CYCLES = 20  # a graph may have fewer, all of even length, by chance


class Pairs:
    """Numbers from 0 up, in int64, for the pairs within each graph of a batch that could be links.

    Only between nodes of one side can a direction count.
    """

    def __init__(self, n_node: np.ndarray, directed: bool, sides: Sides | None) -> None:
        nodes, ends = np.arange(np.sum(n_node)), np.cumsum(n_node)
        first, second = sides or (nodes, nodes)
        self.partners: np.ndarray = np.asarray(second)
        self.is_first, self.is_second = (
            np.isin(nodes, np.asarray(first)),
            np.isin(nodes, self.partners),
        )
        self.two_sided, self.places = are_two(sides), np.searchsorted(self.partners, nodes)
        self.directed = directed and not self.two_sided
        # Each node's partners are a run of the second side.
        self.low, high = np.searchsorted(self.partners, np.repeat([ends - n_node, ends], n_node, 1))
        self.low = self.low if self.directed or self.two_sided else self.places + 1
        self.starts = np.append(0, np.cumsum(np.where(self.is_first, high - self.low, 0)))

    def oriented(self, pairs: np.ndarray) -> np.ndarray:
        """With the first side's node first, where there are two sides."""
        swapped = self.two_sided & self.is_second[pairs[:, :1]]
        return np.where(swapped, pairs[:, ::-1], pairs)

    def number(self, pairs: np.ndarray) -> np.ndarray:
        """-1 for a pair that could be no link."""
        ordered = self.directed or self.two_sided
        a, b = (self.oriented(pairs) if ordered else np.sort(pairs, axis=1)).T
        numbers = self.starts[a] + self.places[b] - self.low[a]
        fits = self.is_first[a] & self.is_second[b] & (a != b)
        return np.where(
            fits & (self.starts[a] <= numbers) & (numbers < self.starts[a + 1]), numbers, -1
        )

    def absent(
        self, known: np.ndarray, links: np.ndarray, rng: np.random.Generator, repeats: bool
    ) -> np.ndarray:
        """As many pairs as `links`, drawn evenly from those that are not `known`.

        With two sides each keeps its link's first node, so that a busy user gives nothing away.
        They are drawn by their rank among the free numbers, so a dense graph costs no retries.
        """
        loops = (self.starts[:-1] + self.places - self.low)[self.is_first & self.directed]
        taken = np.sort(np.append(self.number(known), loops))
        taken = taken[np.diff(taken, prepend=-1) > 0]
        free_before = self.starts - np.searchsorted(taken, self.starts)
        repeats |= self.two_sided
        if (free := free_before[-1]) < (min(len(links), 1) if repeats else len(links)):
            raise ValueError(
                f"{len(links):,} non-edges are needed as negatives, and the graph is so dense that "
                f"it has only {free:,}"
            )
        ranks = rng.choice(free, len(links), replace=repeats)
        if self.two_sided:
            firsts = self.oriented(links)[:, 0]
            own = np.diff(free_before)[firsts]
            ranks = np.where(own > 0, free_before[firsts] + rng.integers(own.clip(1)), ranks)
        numbers = ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, "right")
        a = np.searchsorted(self.starts, numbers, "right") - 1
        found = np.stack([a, self.partners[self.low[a] + numbers - self.starts[a]]], axis=1)
        return found if self.directed or self.two_sided else rng.permuted(found, axis=1)


def are_two(sides: Sides | None) -> bool:
    return bool(sides) and sides is not None and sides[0] != sides[1]


def matrix_of(pairs: np.ndarray, count: int, both_ways: bool = False) -> scipy.sparse.csr_array:
    """[count, count], true at each of the pairs [M, 2]."""
    matrix = scipy.sparse.csr_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    return matrix + matrix.T if both_ways else matrix


def pairs_of(graph: jraph.GraphsTuple) -> np.ndarray:
    return np.stack(ends_of(graph), axis=1)


def are_directed(pairs: np.ndarray) -> bool:
    """Whether any of the pairs lacks its reverse."""
    matrix = matrix_of(pairs, pairs.max(initial=0) + 1)
    return bool((matrix != matrix.T).nnz)


def sides_in(graph: jraph.GraphsTuple) -> Sides | None:
    """The two sides of a graph whose edges all run between them, as users' and items' do.

    In each component the lowest node is on the first side, or in a directed graph the senders are.
    A node with no edge is on the side of the next one that has any.
    """
    import scipy.sparse.csgraph  # here, since it is slow to import

    count, pairs = count_nodes(graph), pairs_of(graph)
    matrix = matrix_of(pairs := pairs[pairs[:, 0] != pairs[:, 1]], count, both_ways=True)
    # A walk between two copies of the nodes reaches a node's own copy only by an odd cycle.
    cover = scipy.sparse.block_array([[None, matrix], [matrix, None]])
    parts, part = scipy.sparse.csgraph.connected_components(cover, directed=False)
    if (
        part[:count] == part[count:]
    ).any() or matrix.nnz // 2 - count + parts // 2 < _FEWEST_CYCLES:
        return None
    is_first = part[:count] < part[count:]
    if are_directed(pairs):
        is_first = np.isin(np.arange(count), pairs[:, 0])
        if is_first[pairs[:, 1]].any():
            return None
    linked = np.flatnonzero(np.diff(matrix.indptr))
    is_first = is_first[linked[np.searchsorted(linked, np.arange(count)).clip(max=len(linked) - 1)]]
    return as_side(np.flatnonzero(is_first)), as_side(np.flatnonzero(~is_first))


def as_side(nodes: Sequence[int] | np.ndarray) -> Sequence[int]:
    """Sorted and hashable: a range, if they make one."""
    own = np.unique(nodes).tolist()
    return range(own[0], own[-1] + 1) if own and own[-1] - own[0] < len(own) else tuple(own)
