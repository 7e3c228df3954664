"""The loop of a native pass over the edges.

For a sum at the receivers, one chunk of the kernel is:

    for node in the chunk's nodes:
        total = 0
        for edge, sender in the node's run of the sorted edges:
            total += message(the rows of sender, node and edge)
        output[node] = total

So one thread takes a node's edges in order, and keeps its totals in registers.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.core import ShapedArray

from gnnjax.ops._jaxprs import contents
from gnnjax.ops._kernels.edge_pass import Place, Reduction
from gnnjax.ops._kernels.native.code import I8, I32, Code, Word
from gnnjax.ops._kernels.native.instructions import compute_dtype
from gnnjax.ops._kernels.native.runtime import Buffer
from gnnjax.ops._kernels.native.sort import IN_ORDER, STALE
from gnnjax.ops._kernels.native.vectors import LaneArray, Vectors

_PREFETCH_DISTANCE = 24  # edges between asking for a row and using it
_CACHE_LINE = 64  # bytes
_MAX_PREFETCHED_LINES = 16  # of one row

# For one edge, its row at each place.
EdgeRows = dict[Place, Word]


@dataclasses.dataclass(frozen=True)
class KernelSpec:
    """All that a kernel is written from. It holds no number of nodes or edges.

    A kernel's operands are four that list the edges, the mask if there is one, the endpoints at
    `end` with `keeps_strays`, and the tables. A shared output has a row for each chunk. The first
    four are:

                        first                    second      pairs      state
        without `end`   senders                  receivers   unused     IN_PAIRS
        with `end`      the other endpoints      starts      pairs      see `sort`
        `is_complete`   a row for each of those  unused      unused     IN_PAIRS

    Attributes:
        jaxpr: The message for one edge.
        consts: The constants of that jaxpr.
        reads: The place of each table.
        writes: The place of each output.
        reduction: Combines the messages that reach one node.
        end: Where the nodes' outputs lie. With none, the edges go in their own order.
        self_loops: Whether edges from a node to itself count.
        has_mask: Whether an operand says which edges count.
        is_complete: With `end`, each sender has an edge to each receiver.
        prefetch: Whether the tables are too large for a cache.
        keeps_strays: Whether an edge whose node at `end` is out of range, a stray, counts for the
            outputs at other places. It reads the nearest node's rows, and adds nothing there.
        lanes: The number of entries in a vector.
    """

    jaxpr: Any
    consts: list
    reads: tuple[Place, ...]
    writes: tuple[Place, ...]
    reduction: Reduction
    end: Place | None
    self_loops: bool
    has_mask: bool
    is_complete: bool
    prefetch: bool
    keeps_strays: bool
    lanes: int

    def identity(self) -> list[Any]:
        """Returns values whose `repr` tells this kernel from any other, in any process."""
        input_types = [atom.aval for atom in self.jaxpr.invars]
        message = [*self.consts, *input_types, *contents(self.jaxpr)]
        return [
            *(_spell_in_full(part) for part in message),
            self.reads,
            self.writes,
            self.reduction.name,
            self.end,
            self.self_loops,
            self.has_mask,
            self.is_complete,
            self.prefetch,
            self.keeps_strays,
            self.lanes,
        ]


def _spell_in_full(part: Any) -> Any:
    """Replaces an array by its shape, dtype and bytes, since its `repr` leaves entries out.

    A str, an int or a `ShapedArray` is returned as it is. Anything else counts as an array.
    """
    if isinstance(part, str | int | ShapedArray):
        return part
    return np.shape(part), np.result_type(part), np.asarray(part).tobytes()


class KernelWriter:
    """The writer of the code for one `KernelSpec`. Its methods write code, and run none."""

    def __init__(self, spec: KernelSpec, code: Code) -> None:
        """Finds the kernel's operands and results, and makes a variable for each total."""
        self.spec = spec
        self.code = code
        self.vectors = Vectors(code, spec.lanes)
        buffers, self.chunk, self.num_chunks = code.arguments

        # The shape and dtype of one row of each table, and of each output.
        self.table_rows = [atom.aval for atom in spec.jaxpr.invars]
        self.output_rows = [
            atom.aval.update(dtype=compute_dtype(atom.aval.dtype)) for atom in spec.jaxpr.outvars
        ]

        row_bytes = [4, 4, 8, 1]  # of the operands that list the edges
        if spec.has_mask:
            row_bytes.append(1)
        if spec.keeps_strays:
            row_bytes.append(4)
        first_table = len(row_bytes)
        first_output = first_table + len(self.table_rows)
        row_bytes += [row.size * row.dtype.itemsize for row in self.table_rows + self.output_rows]
        arrays = [Buffer.at(buffers, index, size) for index, size in enumerate(row_bytes)]
        self.first, self.second, self.pairs, state = arrays[:4]
        self.mask = arrays[4] if spec.has_mask else None
        self.own_endpoints = arrays[first_table - 1] if spec.keeps_strays else None
        self.tables = arrays[first_table:first_output]
        self.outputs = arrays[first_output:]

        self.state = state.data.read(I8)
        self.is_stale = self.vectors.apply(
            "eq",
            self.vectors.load(state.data, (), np.dtype(np.int8)),
            self.vectors.constant(STALE, np.dtype(np.int8)),
            dtype=np.dtype(bool),
        )
        self.totals = [self.vectors.variables(row.size, row.dtype) for row in self.output_rows]
        self.node = code.word(0)  # the node whose edges the loop is at
        self.loaded: dict[int, LaneArray] = {}  # the row that was last loaded of each table

    def write(self) -> None:
        """Writes the whole kernel, which computes one chunk."""
        self._load_rows(Place.SHARED, 0)
        with self._accumulating(Place.SHARED, self.chunk):
            if self.spec.end is None:
                self._loop_over_edges()
            else:
                self._loop_over_nodes(self.spec.end)

    def _loop_over_edges(self) -> None:
        """Writes the loop over a chunk's edges in their own order."""
        num_edges = self.first.rows
        start = num_edges * self.chunk // self.num_chunks
        stop = num_edges * (self.chunk + 1) // self.num_chunks
        with self.code.for_loop(start, stop) as edge:
            upcoming = edge + _PREFETCH_DISTANCE
            self._process_edge(self._rows_of_edge(edge), self._rows_of_edge(upcoming))

    def _loop_over_nodes(self, end: Place) -> None:
        """Writes the loop over a chunk's nodes at `end`, and within it that over their edges."""
        num_nodes = self.outputs[self.spec.writes.index(end)].rows
        start = self._first_node_of(self.chunk, num_nodes)
        stop = self._first_node_of(self.chunk + 1, num_nodes)
        with self.code.for_loop(start, stop) as node:
            self.node = node
            self._load_rows(end, node)
            with self._accumulating(end, node), self.code.for_loop(*self._run_of(node)) as position:
                upcoming = position + _PREFETCH_DISTANCE
                self._process_edge(
                    self._rows_in_run(end, num_nodes, position),
                    self._rows_in_run(end, num_nodes, upcoming),
                )

    def _first_node_of(self, chunk: Word, num_nodes: Word) -> Word:
        """Finds a chunk's first node, so that all chunks have about as many nodes plus edges.

        A chunk is the range of nodes that one task handles, and `chunk` is its index. The index
        `num_chunks` gives `num_nodes`, where the last chunk stops.
        """
        if self.spec.is_complete:  # every node has as many edges
            return num_nodes * chunk // self.num_chunks
        work_before = (num_nodes + self.pairs.rows) * chunk // self.num_chunks
        high = self.code.words(num_nodes)
        with self.code.while_loop(0, lambda low: low < high[0]) as low:  # a bisection
            middle = (low.value + high[0]) // 2
            edges_before, _ = self._run_of(middle)
            is_too_early = middle + edges_before < work_before
            low.value = is_too_early.choose(middle + 1, low.value)
            high[0] = is_too_early.choose(high[0], middle)
        return low.value

    def _run_of(self, node: Word) -> tuple[Any, Word]:
        """Returns the positions among the sorted edges where a node's run starts and stops.

        A run is the node's edges, and the stop is exclusive. With complete edges, every run goes
        from 0 to the number of nodes at the other end.
        """
        if self.spec.is_complete:
            return 0, self.first.rows
        start = self.second.row(node).read(I32).clamp(self.pairs.rows)
        stop = self.second.row(node + 1).read(I32).clamp(self.pairs.rows)
        return start, stop

    def _rows_of_edge(self, edge: Word) -> EdgeRows:
        """Returns the rows of an edge that is given by its index.

        They are row numbers, under the keys `Place.EDGE`, `Place.SENDER` and `Place.RECEIVER`.
        """
        sender = self.first.row(edge).read(I32)
        receiver = self.second.row(edge).read(I32)
        return {Place.EDGE: edge, Place.SENDER: sender, Place.RECEIVER: receiver}

    def _rows_in_run(self, end: Place, num_nodes: Word, position: Word) -> EdgeRows:
        """Returns the rows of the edge at a position in the current node's run, but that node's.

        They are row numbers, under the keys `Place.EDGE` and `end.opposite`. `position` lies in the
        range that `_run_of` gives, and `num_nodes` counts the nodes at `end`.
        """
        if self.spec.is_complete:
            # The position is the other endpoint, and the edges are in the order of the receivers.
            if end is Place.SENDER:
                edge = position * num_nodes + self.node
            else:
                edge = self.node * self.first.rows + position
            return {Place.EDGE: edge, end.opposite: position}
        # Edges that were in order have no pairs. Then `pair` points just before the neighbour in
        # the first operand, so that `pair + 4` is the neighbour either way, with no branch.
        in_order = self.state.equals(IN_ORDER)
        pair = in_order.choose(self.first.row(position) - 4, self.pairs.row(position))
        # That address may lie before the operand, so the read that is not needed is moved inside.
        listed_edge = in_order.choose(pair + 4, pair).read(I32)
        edge = in_order.choose(position, listed_edge)
        return {Place.EDGE: edge, end.opposite: (pair + 4).read(I32)}

    def _process_edge(self, rows: EdgeRows, upcoming_rows: EdgeRows) -> None:
        """Writes the body of the loop, for the edge that has these `rows`.

        An edge that counts adds its messages, and any other only has its own output rows blanked.
        `upcoming_rows` are a later edge's, which are prefetched if the spec says so.
        """
        if self.spec.prefetch:
            self._prefetch(upcoming_rows)
        # The sort lists a stray edge e as ~e.
        listed = rows[Place.EDGE]
        is_stray = listed < 0
        edge = is_stray.choose(listed ^ -1, listed)
        if self.spec.keeps_strays:
            rows = rows | {Place.EDGE: edge}
        counts = self._edge_counts(rows, is_stray)
        with self.code.if_else(counts.value, likely=True) as (then, otherwise):
            with then:
                self._add_messages(rows, is_stray)
            with otherwise:
                self._blank_edge_outputs(edge)

    def _prefetch(self, rows: EdgeRows) -> None:
        """Asks the processor to fetch the start of each table's row for an upcoming edge."""
        for place, table in zip(self.spec.reads, self.tables, strict=True):
            if place in rows:
                address = table.data + rows[place] * table.row_bytes
                for offset in range(0, table.row_bytes, _CACHE_LINE)[:_MAX_PREFETCHED_LINES]:
                    (address + offset).prefetch()

    def _edge_counts(self, rows: EdgeRows, is_stray: Word) -> Word:
        """Writes the test of whether an edge takes part in the pass, and returns its result.

        It fails for an edge that is masked, and for a stray or a self-loop where the spec leaves
        those out.
        """
        edge = rows[Place.EDGE]
        counts = edge >= 0  # a stray that is not kept still has the sort's mark
        if not self.spec.self_loops:
            node = self.node
            if self.own_endpoints is not None:
                # Other edges read row 0, which stays in the cache.
                stray_node = self.own_endpoints.row(is_stray.choose(edge, 0)).read(I32)
                node = is_stray.choose(stray_node, node)
            sender = rows.get(Place.SENDER, node)
            receiver = rows.get(Place.RECEIVER, node)
            counts &= (sender ^ receiver).is_nonzero()
        if self.mask is not None:
            counts &= self.mask.row(edge).read(I8) >= 1
        return counts

    def _add_messages(self, rows: EdgeRows, is_stray: Word) -> None:
        """Computes an edge's messages, and stores each at the edge or adds it to its total.

        A stray leaves the node's totals as they were.
        """
        for place, row in rows.items():
            self._load_rows(place, row)
        arguments = [self.loaded[index] for index in range(len(self.tables))]
        messages = self.vectors.evaluate(self.spec.jaxpr, self.spec.consts, arguments)
        for index, message in enumerate(messages):
            if self.spec.writes[index] is Place.EDGE:
                self.vectors.store(message, self.outputs[index].row(rows[Place.EDGE]))
            else:
                before = self._read_total(index)
                total = self.vectors.apply(self.spec.reduction.name, before, message)
                if self.spec.keeps_strays and self.spec.writes[index] is self.spec.end:
                    total = self.vectors.choose(is_stray, before, total)
                self._write_total(index, total)

    def _blank_edge_outputs(self, edge: Word) -> None:
        """Fills the output rows of an edge that is left out, since XLA does not clear a result.

        They get the reduction's identity.
        """
        for index in self._outputs_at(Place.EDGE):
            self.vectors.store(self._identity_row(index), self.outputs[index].row(edge))

    def _load_rows(self, place: Place, row: Any) -> None:
        """Loads this row of each table that is read at `place`.

        The rows are kept in `self.loaded`, by the table's index.
        """
        for index, table in enumerate(self.tables):
            if self.spec.reads[index] is place:
                like = self.table_rows[index]
                self.loaded[index] = self.vectors.load(table.row(row), like.shape, like.dtype)

    @contextlib.contextmanager
    def _accumulating(self, place: Place, row: Word) -> Iterator[None]:
        """Starts the totals of the outputs at `place`, and afterwards stores them in that row."""
        for index in self._outputs_at(place):
            start = self._identity_row(index)
            if start.dtype.kind == "f":
                # With a stale layout a sum starts as NaN, so that it cannot pass for right.
                nans = self._constant_row(index, np.nan)
                start = self.vectors.apply("select_n", self.is_stale, start, nans)
            self._write_total(index, start)
        yield
        for index in self._outputs_at(place):
            self.vectors.store(self._read_total(index), self.outputs[index].row(row))

    def _outputs_at(self, place: Place) -> list[int]:
        """Returns the indices of the outputs that are written at `place`."""
        return [index for index, written in enumerate(self.spec.writes) if written is place]

    def _identity_row(self, index: int) -> LaneArray:
        """Returns a row for an output that holds what the reduction starts from."""
        dtype = self.output_rows[index].dtype
        return self._constant_row(index, self.spec.reduction.identity(dtype))

    def _constant_row(self, index: int, value: Any) -> LaneArray:
        """Returns a row for an output that holds `value` throughout."""
        like = self.output_rows[index]
        scalar = self.vectors.constant(value, like.dtype)
        return scalar.with_slots(np.broadcast_to(scalar.slots, like.shape))

    def _read_total(self, index: int) -> LaneArray:
        """Returns an output's running total."""
        like = self.output_rows[index]
        vectors = [self.code.load(variable) for variable in self.totals[index]]
        return self.vectors.from_vectors(vectors, like.shape, like.dtype)

    def _write_total(self, index: int, total: LaneArray) -> None:
        """Replaces an output's running total."""
        vectors = self.vectors.to_vectors(total)
        for vector, variable in zip(vectors, self.totals[index], strict=True):
            self.code.store(vector, variable)
