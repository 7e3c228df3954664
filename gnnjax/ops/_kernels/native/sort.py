"""The kernel that sorts a graph's edges by an endpoint, when the graph was not prepared."""

import jax
import jax.numpy as jnp

from gnnjax.ops._kernels.native import runtime
from gnnjax.ops._kernels.native.code import I8, I32, Code, Word
from gnnjax.ops._kernels.native.runtime import Buffer

# The states of a sorted edge list, which tell a kernel where to find each edge.
STALE = 0  # the pairs were made from other edges, so sums of floats must be NaN
IN_PAIRS = 1  # the pairs list the edges
IN_ORDER = 2  # the edges were sorted already, and the pairs were not written


def sort_edges(nodes: jax.Array, neighbours: jax.Array, num_nodes: int) -> list[jax.Array]:
    """Sorts edges by their `nodes`, and returns the starts and pairs of a `Runs`, and its state.

    An edge e whose node is out of range is listed as ~e, which is negative.
    """
    shapes = [
        jax.ShapeDtypeStruct((num_nodes + 1,), jnp.int32),
        jax.ShapeDtypeStruct((nodes.shape[0], 2), jnp.int32),
        jax.ShapeDtypeStruct((1,), jnp.int8),
    ]
    name = runtime.register("sort", lambda code: _SortWriter(code).write())
    return runtime.call(name, 1, shapes, nodes, neighbours)


class _SortWriter:
    """The writer of the code for `sort_edges`, which is a stable counting sort."""

    def __init__(self, code: Code) -> None:
        """Finds the kernel's two operands and three results."""
        self.code = code
        buffers = code.arguments[0]
        self.nodes = Buffer.at(buffers, 0, row_bytes=4)
        self.neighbours = Buffer.at(buffers, 1, row_bytes=4)
        self.starts = Buffer.at(buffers, 2, row_bytes=4)
        self.pairs = Buffer.at(buffers, 3, row_bytes=8)
        self.state = Buffer.at(buffers, 4, row_bytes=1)
        # Node i's counter lies at starts[i + 1], so that it ends as the start of the next run.
        self.counters = self.starts.data + 4
        self.num_nodes = self.starts.rows - 1

    def write(self) -> None:
        """Writes the whole kernel."""
        self._return_if_sorted()
        self._sort_by_counting()

    def _return_if_sorted(self) -> None:
        """Writes code that finds the starts and returns, if the edges are in order already.

        It sets the state to `IN_ORDER` if they are, and otherwise to `IN_PAIRS` and goes on.
        """
        code = self.code
        num_edges = self.nodes.rows
        last_node = code.words(0)

        def is_in_order(edge: Word) -> Word:
            """Tells whether there is such an edge, and its node is in order and in range."""
            node = self.nodes.row(edge).read(I32)
            return (edge < num_edges) & (node >= last_node[0]) & (node < self.num_nodes)

        self._clear_starts()
        with code.while_loop(0, is_in_order) as edge:
            last_node[0] = self._node_of(edge.value)
            self._counter(last_node[0]).write(edge.value + 1, I32)
            edge.value += 1
        self.state.data.write(edge.value.equals(num_edges).choose(IN_ORDER, IN_PAIRS), I8)
        with code.when(edge.value.equals(num_edges)):
            # The run of a node with no edges ends where the one before it does.
            with code.for_loop(0, self.num_nodes) as node:
                start = self.starts.row(node).read(I32)
                stop = self.starts.row(node + 1).read(I32)
                self.starts.row(node + 1).write((stop < start).choose(start, stop), I32)
            code.return_()

    def _sort_by_counting(self) -> None:
        """Writes code that counts each node's edges, adds up the counts, and places the edges.

        Each edge is placed in `pairs` as its index and its neighbour. One whose node is out of
        range goes to a node that is in range, and is marked by the index `~edge`.
        """
        code = self.code
        self._clear_starts()
        with code.for_loop(0, self.nodes.rows) as edge:
            self._increment_counter(self._node_of(edge).clamp(self.num_nodes - 1))

        total = code.words(0)
        with code.for_loop(0, self.num_nodes) as node:
            count = self._counter(node).read(I32)
            self._counter(node).write(total[0], I32)
            total[0] += count

        with code.for_loop(0, self.nodes.rows) as edge:
            node = self._node_of(edge).clamp(self.num_nodes - 1)
            pair = self.pairs.row(self._increment_counter(node))
            is_in_range = node.equals(self._node_of(edge))
            pair.write(is_in_range.choose(edge, edge ^ -1), I32)
            (pair + 4).write(self.neighbours.row(edge).read(I32), I32)

    def _node_of(self, edge: Word) -> Word:
        """Reads the node that an edge is sorted by."""
        return (self.nodes.data + edge * 4).read(I32)

    def _counter(self, node: Word) -> Word:
        """Returns the address of a node's counter."""
        return self.counters + node * 4

    def _increment_counter(self, node: Word) -> Word:
        """Adds 1 to a node's counter, and returns what it held before."""
        counter = self._counter(node)
        before = counter.read(I32)
        counter.write(before + 1, I32)
        return before

    def _clear_starts(self) -> None:
        """Sets every start, and so every counter, to 0."""
        with self.code.for_loop(0, self.starts.rows) as node:
            (self.starts.data + node * 4).write(0, I32)
