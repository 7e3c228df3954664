"""The kernels' loops: a pass over the edges, and sorting them by an end."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.core import ShapedArray

from gnnjax.ops._jaxprs import contents
from gnnjax.ops._kernels.native.code import I8, I32, Code, Word
from gnnjax.ops._kernels.native.runtime import Buffer
from gnnjax.ops._kernels.native.vectors import Array, Vectors, held_as
from gnnjax.ops._kernels.plan import Place, Reduction

_AHEAD = 24  # edges between asking for a row and using it
STALE, IN_PAIRS, IN_ORDER = range(3)  # the states of a pass's indices
_LINE, _MOST_LINES = 64, 16  # bytes in a line of the cache, and how many of a row to ask for


@dataclasses.dataclass(frozen=True)
class Pass:
    """All that a kernel is written from. It holds no number of nodes or edges.

    Its operands are the senders and the receivers, or with `end` the other ends and a `Runs`; the
    state of those; the mask if there is one; and the tables. A shared output has a row a chunk.

    Attributes:
        message: For one edge: its jaxpr, and the constants of that.
        reads: The place of each table.
        writes: The place of each output.
        end: Where the nodes' outputs lie. With none, the edges go in their own order.
        loops: Whether edges from a node to itself count.
        complete: With `end`, each sender has an edge to each receiver, and the first operand
            only has a row for each node at the other end.
        prefetch: Whether the tables are too large for a cache.
    """

    message: tuple[Any, list]
    reads: tuple[Place, ...]
    writes: tuple[Place, ...]
    reduction: Reduction
    end: Place | None
    loops: bool
    masked: bool
    complete: bool
    prefetch: bool

    def identity(self) -> list[Any]:
        jaxpr, consts = self.message
        parts = [*consts, *(x.aval for x in jaxpr.invars), *contents(jaxpr)]
        texts = [x if isinstance(x, str | int) else _in_full(x) for x in parts]
        return [
            *texts,
            self.reads,
            self.writes,
            self.reduction.scatter,
            self.end,
            self.loops,
            self.masked,
            self.complete,
            self.prefetch,
        ]


def _in_full(x: Any) -> Any:
    """An array's own text leaves entries out."""
    return (
        x
        if isinstance(x, ShapedArray)
        else (np.shape(x), np.result_type(x), np.asarray(x).tobytes())
    )


class PassWriter:
    """A node's edges are taken in order by one thread, which keeps its totals in registers."""

    def __init__(self, spec: Pass, code: Code) -> None:
        self.spec, self.code, self.vectors = spec, code, Vectors(code)
        jaxpr, buffers = spec.message[0], code.arguments[0]
        self.rows, results = ([x.aval for x in xs] for xs in (jaxpr.invars, jaxpr.outvars))
        self.results = [x.update(dtype=held_as(x.dtype)) for x in results]
        widths = [4, 4, 8, 1, *[1] * spec.masked]
        widths += [x.size * x.dtype.itemsize for x in (*self.rows, *self.results)]
        found = [Buffer.of(buffers, *each) for each in enumerate(widths)]
        self.first, self.second, self.pairs, state = found[:4]
        self.state = state.data.read(I8)
        self.stale = self.vectors.apply(
            "eq",
            self.vectors.load(state.data, (), np.dtype("i1")),
            self.vectors.constant(STALE, np.dtype("i1")),
            dtype=np.dtype(bool),
        )
        self.mask = found[4] if spec.masked else None
        self.tables, self.outputs = found[4 + spec.masked : -len(results)], found[-len(results) :]
        self.totals = [
            [
                code.variable(self.vectors.type_of(x.dtype))
                for _ in range(0, x.size, self.vectors.lanes)
            ]
            for x in self.results
        ]
        self.node = code.word(0)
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
                self.node = node
                self._load(end, node)
                with self._summing(end, node), code.loop(*self._span(node)) as place:
                    self._edge(*(self._at_node(node, count, x) for x in (place, place + _AHEAD)))

    def _first_node(self, chunk: Word, count: Word) -> Word:
        """By bisection, so that the chunks have equal shares of the nodes and edges."""
        code, chunks = self.code, self.code.arguments[2]
        if self.spec.complete:
            return count * chunk // chunks
        wanted, high = (count + self.pairs.rows) * chunk // chunks, code.words(count)
        with code.repeat(0, lambda low: low < high[0]) as low:
            middle = (low[0] + high[0]) // 2
            short = middle + self._span(middle)[0] < wanted
            low[0], high[0] = short.choose(middle + 1, low[0]), short.choose(high[0], middle)
        return low[0]

    def _span(self, node: Word) -> list[Any]:
        if self.spec.complete:
            return [0, self.first.rows]
        return [self.second.row(node + i).read(I32).clamp(self.pairs.rows) for i in (0, 1)]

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
        in_order = self.state.equals(IN_ORDER)
        pair = in_order.choose(self.first.row(place) - 4, self.pairs.row(place))
        edge = in_order.choose(place, in_order.choose(pair + 4, pair).read(I32))
        return {Place.EDGE: edge, other: (pair + 4).read(I32)}

    def _edge(self, now: dict[Place, Word], later: dict[Place, Word]) -> None:
        code, spec, edge = self.code, self.spec, now[Place.EDGE]
        for place, table in zip(spec.reads, self.tables, strict=True):
            if spec.prefetch and place in later:
                first = table.data + later[place] * table.row_bytes
                for offset in range(0, table.row_bytes, _LINE)[:_MOST_LINES]:
                    (first + offset).prefetch()
        counts = edge >= 0  # the sort marks an edge whose node is out of range
        if not spec.loops:
            ends = [now.get(end, self.node) for end in (Place.SENDER, Place.RECEIVER)]
            counts &= (ends[0] ^ ends[1]).is_nonzero()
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

    def _load(self, place: Place, row: Any) -> None:
        for index, (table, like) in enumerate(zip(self.tables, self.rows, strict=True)):
            if self.spec.reads[index] is place:
                self.loaded[index] = self.vectors.load(table.row(row), like.shape, like.dtype)

    @contextlib.contextmanager
    def _summing(self, place: Place, row: Word) -> Iterator[None]:
        """Starts the totals at a place, and afterwards writes them to that row."""
        for index in self._written_at(place):
            start = self._filled(index, None)
            if start.dtype.kind == "f":
                start = self.vectors.apply(
                    "select_n", self.stale, start, self._filled(index, np.nan)
                )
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
    """From the ends and the other ends to a `Runs` and its state, by a stable counting sort."""
    sizes = enumerate((4, 4, 4, 8, 1))
    ends, others, starts, pairs, state = (Buffer.of(code.arguments[0], *each) for each in sizes)
    # Node i's counter lies at i + 1, so that it ends as the start of the next node's run.
    counters, nodes, last = starts.data + 4, starts.rows - 1, code.words(0)

    def given(edge: Word) -> Word:
        return (ends.data + edge * 4).read(I32)

    def advance(counter: Word) -> Word:
        counter.write((before := counter.read(I32)) + 1, I32)
        return before

    def clear() -> None:
        with code.loop(0, starts.rows) as node:
            (starts.data + node * 4).write(0, I32)

    def is_in_order(edge: Word) -> Word:
        node = ends.row(edge).read(I32)
        return (edge < ends.rows) & (node >= last[0]) & (node < nodes)

    clear()
    with code.repeat(0, is_in_order) as edge:
        last[0] = given(edge[0])
        (counters + last[0] * 4).write(edge[0] + 1, I32)
        edge[0] += 1
    state.data.write(edge[0].equals(ends.rows).choose(IN_ORDER, IN_PAIRS), I8)
    with code.when(edge[0].equals(ends.rows)):
        with code.loop(0, nodes) as node:  # one with no edges ends where the one before does
            before, own = (starts.row(node + i).read(I32) for i in (0, 1))
            starts.row(node + 1).write((own < before).choose(before, own), I32)
        code.give()

    clear()
    with code.loop(0, ends.rows) as index:
        advance(counters + given(index).clamp(nodes - 1) * 4)
    total = code.words(0)
    with code.loop(0, nodes) as node:
        count = (counters + node * 4).read(I32)
        (counters + node * 4).write(total[0], I32)
        total[0] += count
    with code.loop(0, ends.rows) as index:
        node = given(index).clamp(nodes - 1)
        pair = pairs.row(advance(counters + node * 4))
        pair.write(node.equals(given(index)).choose(index, index ^ -1), I32)
        (pair + 4).write(others.row(index).read(I32), I32)
