"""The pairs of nodes that could be links, and negative sampling among them."""

from collections.abc import Sequence

import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._check import count_nodes, ends_of

# The nodes that may be a link's first endpoint, and those that may be its second. They are sorted,
# and are either equal or the two disjoint node sets of a bipartite graph.
Sides = tuple[Sequence[int], Sequence[int]]
_FEWEST_CYCLES = 20  # a graph may have fewer, all of even length, by chance


class SharedSides(tuple[Sequence[int], Sequence[int]]):
    """Sides that other relations join too, so that an edge between them need not be a link.

    A graph does not say which relation an edge belongs to. The sides carry that fact instead, so
    that `Links(sides=dataset.sides)` is all that a task needs to be told.
    """

    __slots__ = ()


class Pairs:
    """Numbers from 0 up, in int64, for the pairs within each graph of a batch that could be links.

    Args:
        n_node: The number of nodes in each graph.
        directed: Whether a → b and b → a are two links. That can be so only within one side.
        sides: The nodes that may be linked, or None if all may.

    Attributes:
        partners: The nodes of the second side.
        is_first: [N], true for the nodes of the first side.
        is_second: [N], true for those of the second.
        two_sided: Whether the links are bipartite, that is, the two sides differ.
    """

    def __init__(self, n_node: np.ndarray, directed: bool, sides: Sides | None) -> None:
        nodes = np.arange(np.sum(n_node))
        first, second = sides or (nodes, nodes)
        self.partners: np.ndarray = np.asarray(second)
        self.is_first = np.isin(nodes, np.asarray(first))
        self.is_second = np.isin(nodes, self.partners)
        self.two_sided = are_two(sides)
        self.directed = directed and not self.two_sided
        self._is_ordered = self.directed or self.two_sided

        # A node's partners are a run of the second side, and its pairs get consecutive numbers.
        graph_ends = np.cumsum(n_node)
        self._places = np.searchsorted(self.partners, nodes)
        if self._is_ordered:
            self._run_starts = np.searchsorted(
                self.partners, np.repeat(graph_ends - n_node, n_node)
            )
        else:
            self._run_starts = self._places + 1  # a pair is numbered under its lower node
        run_ends = np.searchsorted(self.partners, np.repeat(graph_ends, n_node))
        run_lengths = np.where(self.is_first, run_ends - self._run_starts, 0)
        self._first_numbers = np.append(0, np.cumsum(run_lengths))

    def orient(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the pairs [M, 2] with the first side's node first, if the links are bipartite."""
        is_swapped = self.two_sided & self.is_second[pairs[:, :1]]
        return np.where(is_swapped, pairs[:, ::-1], pairs)

    def number(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the number of each of the pairs [M, 2], or -1 for one that could be no link."""
        if self._is_ordered:
            first, second = self.orient(pairs).T
        else:
            first, second = np.sort(pairs, axis=1).T
        lowest = self._first_numbers[first]
        numbers = lowest + self._places[second] - self._run_starts[first]
        joins_sides = self.is_first[first] & self.is_second[second] & (first != second)
        is_in_one_graph = (lowest <= numbers) & (numbers < self._first_numbers[first + 1])
        return np.where(joins_sides & is_in_one_graph, numbers, -1)

    def absent(
        self, known: np.ndarray, links: np.ndarray, rng: np.random.Generator, repeats: bool
    ) -> np.ndarray:
        """Returns a pair for each of the `links`, drawn evenly from those that are not `known`.

        Args:
            known: [K, 2], the pairs not to draw.
            links: [M, 2]. For bipartite links each result keeps its link's first node, so that
                this node's degree does not tell negatives from positives.
            rng: The source of randomness.
            repeats: Whether a pair may be drawn twice. For bipartite links it always may.
        """
        taken = self._list_taken_numbers(known)
        free_before = self._first_numbers - np.searchsorted(taken, self._first_numbers)
        num_free = free_before[-1]
        repeats = repeats or self.two_sided
        num_needed = min(len(links), 1) if repeats else len(links)
        if num_free < num_needed:
            raise ValueError(
                f"{len(links):,} non-edges are needed as negatives, but the graph is so dense that "
                f"it has only {num_free:,}"
            )

        # Pairs are drawn by their rank among the free numbers, so a dense graph costs no retries.
        ranks = rng.choice(num_free, len(links), replace=repeats)
        if self.two_sided:
            firsts = self.orient(links)[:, 0]
            num_own = np.diff(free_before)[firsts]
            own_ranks = free_before[firsts] + rng.integers(num_own.clip(1))
            ranks = np.where(num_own > 0, own_ranks, ranks)  # a node may have every partner
        numbers = ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, "right")
        pairs = self._look_up(numbers)
        if self._is_ordered:
            return pairs
        return rng.permuted(pairs, axis=1)  # or the lower node would always come first

    def _list_taken_numbers(self, known: np.ndarray) -> np.ndarray:
        """Returns the sorted, distinct numbers of the `known` pairs and of any self-loops."""
        taken = self.number(known)
        if self.directed:
            # Only then does a node's run of partners hold the node itself.
            loops = self._first_numbers[:-1] + self._places - self._run_starts
            taken = np.append(taken, loops[self.is_first])
        taken = np.sort(taken)
        return taken[np.diff(taken, prepend=-1) > 0]

    def _look_up(self, numbers: np.ndarray) -> np.ndarray:
        """Returns the pairs [M, 2] that have these numbers."""
        first = np.searchsorted(self._first_numbers, numbers, "right") - 1
        places = self._run_starts[first] + numbers - self._first_numbers[first]
        return np.stack([first, self.partners[places]], axis=1)


def are_two(sides: Sides | None) -> bool:
    """Tells whether there are sides, and they are two different sets of nodes."""
    if not sides:
        return False
    return sides[0] != sides[1]


def matrix_of(pairs: np.ndarray, count: int, both_ways: bool = False) -> scipy.sparse.csr_array:
    """Returns a matrix [count, count], true at the pairs [M, 2] and `both_ways` their reverses."""
    matrix = scipy.sparse.csr_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    if both_ways:
        return matrix + matrix.T
    return matrix


def pairs_of(graph: jraph.GraphsTuple) -> np.ndarray:
    """Returns each edge's sender and receiver, as [E, 2]."""
    return np.stack(ends_of(graph), axis=1)


def are_directed(pairs: np.ndarray) -> bool:
    """Tells whether any of the pairs [M, 2] lacks its reverse."""
    matrix = matrix_of(pairs, pairs.max(initial=0) + 1)
    return bool((matrix != matrix.T).nnz)


def sides_in(graph: jraph.GraphsTuple) -> Sides | None:
    """Returns the two node sets of a bipartite graph, or None for any other graph.

    In each component the lowest node is on the first side, or in a directed graph the senders are.
    An isolated node is on the side of the next node that has edges. Those are guesses, so prefer a
    data set's own `sides`.
    """
    count = count_nodes(graph)
    pairs = pairs_of(graph)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    matrix = matrix_of(pairs, count, both_ways=True)
    is_first = _color_in_two(matrix)
    if is_first is None:
        return None
    if are_directed(pairs):
        is_first = np.isin(np.arange(count), pairs[:, 0])
        if is_first[pairs[:, 1]].any():
            return None

    linked = np.flatnonzero(np.diff(matrix.indptr))
    next_linked = np.searchsorted(linked, np.arange(count)).clip(max=len(linked) - 1)
    is_first = is_first[linked[next_linked]]
    return as_side(np.flatnonzero(is_first)), as_side(np.flatnonzero(~is_first))


def as_side(nodes: Sequence[int] | np.ndarray) -> Sequence[int]:
    """Returns the distinct nodes, sorted and hashable: as a range if they make one, or a tuple."""
    distinct = np.unique(nodes).tolist()
    if distinct and distinct[-1] - distinct[0] < len(distinct):
        return range(distinct[0], distinct[-1] + 1)
    return tuple(distinct)


def _color_in_two(matrix: scipy.sparse.csr_array) -> np.ndarray | None:
    """Returns a node mask that holds one endpoint of each edge of a symmetric adjacency matrix.

    It returns None if there is no such mask, or if the graph has so few cycles that it is chance.
    """
    import scipy.sparse.csgraph  # here, since it is slow to import

    count = matrix.shape[0]
    # A walk between two copies of the nodes reaches a node's own copy only by an odd cycle.
    cover = scipy.sparse.block_array([[None, matrix], [matrix, None]])
    num_components, component = scipy.sparse.csgraph.connected_components(cover, directed=False)
    has_odd_cycle = (component[:count] == component[count:]).any()
    num_cycles = matrix.nnz // 2 - count + num_components // 2
    if has_odd_cycle or num_cycles < _FEWEST_CYCLES:
        return None
    return component[:count] < component[count:]
