"""The kernels' loops: a pass over the edges, and sorting them by an end."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from gnnjax.ops._kernels.native.code import I8, I32, Code, Word
from gnnjax.ops._kernels.native.runtime import Buffer
from gnnjax.ops._kernels.native.vectors import Array, Vectors, held_as
from gnnjax.ops._kernels.plan import Place, Reduction

_AHEAD = 12  # edges between asking for a row and using it
_LINE, _MOST_LINES = 64, 16  # bytes in a line of the cache, and how many of a row to ask for


@dataclasses.dataclass(frozen=True)
class Pass:
    """All that a kernel is written from. It holds no number of nodes or edges.

    Its operands are two of indices, a flag that says whether those can be trusted, the mask if
    there is one, and the tables. A shared output has a row for each chunk.

    Attributes:
        message: For one edge: its jaxpr, and the constants of that.
        reads: The place of each table.
        writes: The place of each output.
        end: Where the nodes' outputs lie; the indices are then a `Runs`. With none, the edges go in
            their own order, and the indices are the senders and the receivers.
        complete: With `end`, each sender has an edge to each receiver, and the first operand of
            indices only has a row for each node at the other end.
        prefetch: Whether the tables are too large for a cache.
    """

    message: tuple[Any, list]
    reads: tuple[Place, ...]
    writes: tuple[Place, ...]
    reduction: Reduction
    end: Place | None
    masked: bool
    complete: bool
    prefetch: bool


class PassWriter:
    """A node's edges are taken in order by one thread, which keeps its totals in registers."""

    def __init__(self, spec: Pass, code: Code) -> None:
        self.spec, self.code, self.vectors = spec, code, Vectors(code)
        jaxpr, buffers = spec.message[0], code.arguments[0]
        self.rows, results = ([x.aval for x in xs] for xs in (jaxpr.invars, jaxpr.outvars))
        self.results = [x.update(dtype=held_as(x.dtype)) for x in results]
        widths = [4, 8 if spec.end else 4, 1, *[1] * spec.masked]
        widths += [x.size * x.dtype.itemsize for x in (*self.rows, *self.results)]
        found = [Buffer.of(buffers, *each) for each in enumerate(widths)]
        self.first, self.second, self.fresh = found[:3]
        self.mask = found[3] if spec.masked else None
        self.tables, self.outputs = found[3 + spec.masked : -len(results)], found[-len(results) :]
        self.totals = [
            [
                code.variable(self.vectors.type_of(x.dtype))
                for _ in range(0, x.size, self.vectors.lanes)
            ]
            for x in self.results
        ]
        self.loaded: dict[int, Array] = {}

    def write(self) -> None:
        code, end, (_, chunk, chunks) = self.code, self.spec.end, self.code.arguments
        self._load(Place.SHARED, 0)
        with self._summing(Place.SHARED, chunk):
            if end is None:
                with code.loop(*(self.first.rows * (chunk + i) // chunks for i in (0, 1))) as edge:
                    self._edge(*map(self._in_order, (edge, edge + _AHEAD)))
                return
            count = self.outputs[self.spec.writes.index(end)].rows
            with code.loop(*(self._first_node(chunk + i, count) for i in (0, 1))) as node:
                self._load(end, node)
                with self._summing(end, node), code.loop(*self._span(node)) as place:
                    self._edge(*(self._at_node(node, count, x) for x in (place, place + _AHEAD)))

    def _first_node(self, chunk: Word, count: Word) -> Word:
        """By bisection, so that the chunks have equal shares of the nodes and edges."""
        code, chunks = self.code, self.code.arguments[2]
        if self.spec.complete:
            return count * chunk // chunks
        wanted, high = (count + self.second.rows) * chunk // chunks, code.words(count)
        with code.repeat(0, lambda low: low < high[0]) as low:
            middle = (low[0] + high[0]) // 2
            short = middle + self._span(middle)[0] < wanted
            low[0], high[0] = short.choose(middle + 1, low[0]), short.choose(high[0], middle)
        return low[0]

    def _span(self, node: Word) -> list[Any]:
        if self.spec.complete:
            return [0, self.first.rows]
        return [self.first.row(node + i).read(I32).clamp(self.second.rows) for i in (0, 1)]

    def _in_order(self, edge: Word) -> dict[Place, Word]:
        ends = {Place.SENDER: self.first, Place.RECEIVER: self.second}
        return {Place.EDGE: edge} | {end: x.row(edge).read(I32) for end, x in ends.items()}

    def _at_node(self, node: Word, count: Word, place: Word) -> dict[Place, Word]:
        other = Place.RECEIVER if self.spec.end is Place.SENDER else Place.SENDER
        if self.spec.complete:
            edge = (
                place * count + node if other is Place.RECEIVER else node * self.first.rows + place
            )
            return {Place.EDGE: edge, other: place}
        pair = self.second.row(place)
        return {Place.EDGE: pair.read(I32), other: (pair + 4).read(I32)}

    def _edge(self, now: dict[Place, Word], later: dict[Place, Word]) -> None:
        code, spec, edge = self.code, self.spec, now[Place.EDGE]
        for place, table in zip(spec.reads, self.tables, strict=True):
            if spec.prefetch and place in later:
                self._prefetch(table, later[place])
        counts = edge >= 0  # the sort marks an edge whose node is out of range
        if self.mask is not None:
            counts &= self.mask.row(edge).read(I8) >= 1
        with code.if_else(counts.value, likely=True) as (then, otherwise):
            with then:
                for place, row in now.items():
                    self._load(place, row)
                rows = [self.loaded[index] for index in range(len(self.rows))]
                for index, message in enumerate(self.vectors.evaluate(*spec.message, rows)):
                    if spec.writes[index] is Place.EDGE:
                        self.vectors.store(message, self.outputs[index].row(edge))
                    else:
                        total = self.vectors.apply(
                            spec.reduction.scatter, self._total(index), message
                        )
                        self._keep(index, total)
            with otherwise:
                for index in self._written_at(Place.EDGE):
                    row = (edge < 0).choose(edge ^ -1, edge)
                    self.vectors.store(self._filled(index, None), self.outputs[index].row(row))

    def _prefetch(self, table: Buffer, row: Word) -> None:
        kinds = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        prefetch, first = (
            self.code.declared("llvm.prefetch.p0i8", kinds),
            table.data + row * table.row_bytes,
        )
        for line in range(min(math.ceil(table.row_bytes / _LINE), _MOST_LINES)):
            self.code.call(prefetch, [(first + line * _LINE).pointer(I8), I32(0), I32(3), I32(1)])

    def _load(self, place: Place, row: Any) -> None:
        for index, (table, like) in enumerate(zip(self.tables, self.rows, strict=True)):
            if self.spec.reads[index] is place:
                self.loaded[index] = self.vectors.load(table.row(row), like.shape, like.dtype)

    @contextlib.contextmanager
    def _summing(self, place: Place, row: Word) -> Iterator[None]:
        """Starts the totals at a place, and afterwards writes them to that row."""
        fresh = self.vectors.load(self.fresh.data, (), np.dtype(bool))
        for index in self._written_at(place):
            start = self._filled(index, None)
            if start.dtype.kind == "f":
                start = self.vectors.apply("select_n", fresh, self._filled(index, np.nan), start)
            self._keep(index, start)
        yield
        for index in self._written_at(place):
            self.vectors.store(self._total(index), self.outputs[index].row(row))

    def _written_at(self, place: Place) -> list[int]:
        return [index for index, each in enumerate(self.spec.writes) if each is place]

    def _filled(self, index: int, value: float | None) -> Array:
        """A row of an output that holds the value, or else what the reduction starts from."""
        like = self.results[index]
        one = self.vectors.constant(
            self.spec.reduction.identity(like.dtype) if value is None else value, like.dtype
        )
        return one._replace(places=np.broadcast_to(one.places, like.shape))

    def _total(self, index: int) -> Array:
        like, vectors = self.results[index], [*map(self.code.load, self.totals[index])]
        return self.vectors.array(vectors, like.shape, like.dtype)

    def _keep(self, index: int, total: Array) -> None:
        for vector, variable in zip(self.vectors.split(total), self.totals[index], strict=True):
            self.code.store(vector, variable)


def write_sort(code: Code) -> None:
    """A stable counting sort, from the ends and the other ends to a `Runs`."""
    sizes = enumerate((4, 4, 4, 8))
    ends, others, starts, pairs = (Buffer.of(code.arguments[0], *each) for each in sizes)

    def node_of(edge: Word) -> Word:
        return (ends.data + edge * 4).read(I32).clamp(starts.rows - 2)

    def advance(counter: Word, by: Any) -> Word:
        counter.write((before := counter.read(I32)) + by, I32)
        return before

    with code.loop(0, starts.rows) as node:
        starts.row(node).write(0, I32)
    # Node i's counter lies at i + 1: first its edges, then its start, and last the next one's.
    counters, total = starts.data + 4, code.words(0)
    with code.loop(0, ends.rows) as edge:
        advance(counters + node_of(edge) * 4, 1)
    with code.loop(0, starts.rows - 1) as node:
        count = (counters + node * 4).read(I32)
        (counters + node * 4).write(total[0], I32)
        total[0] += count
    with code.loop(0, ends.rows) as edge:
        pair = pairs.row(advance(counters + (node := node_of(edge)) * 4, 1))
        pair.write(node.equals((ends.data + edge * 4).read(I32)).choose(edge, edge ^ -1), I32)
        (pair + 4).write(others.row(edge).read(I32), I32)
