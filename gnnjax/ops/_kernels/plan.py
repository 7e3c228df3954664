"""What every kernel computes: a pass over the edges."""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gnnjax._arrays import Tensor, is_float, masked, sum_dtype
from gnnjax.graph._layout import Layout, checksum
from gnnjax.graph._share import Share


class Place(enum.Enum):
    """What an array has a row for. A shared one has no rows, and every edge sees all of it."""

    SENDER = "senders"
    RECEIVER = "receivers"
    EDGE = "edges"
    SHARED = "shared"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Edges:
    """An edge list, less the edges that `mask` leaves out, with a layout or as a device's share.

    Attributes:
        fresh: Whether the layout was made from these edges. If not, its sums are NaN.
        loops: False leaves out the edges from a node to itself.
        complete: The numbers of senders and receivers, if the list is each pair of those, in the
            order of the receivers.
    """

    senders: jax.Array
    receivers: jax.Array
    mask: jax.Array | None = None
    layout: Layout | None = None
    fresh: jax.Array | None = None
    offers: jax.Array | None = None
    loops: bool = dataclasses.field(default=True, metadata={"static": True})
    complete: tuple[int, int] | None = dataclasses.field(default=None, metadata={"static": True})
    share: Share | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def count(self) -> int:
        return self.senders.shape[0]

    def with_plain_mask(self) -> "Edges":
        """The same edges, with any loops left out by the mask alone."""
        edges = self if self.loops else self.where(self.senders != self.receivers)
        return dataclasses.replace(edges, loops=True)

    def with_layout(self, layout: Layout | None) -> "Edges":
        """`_replace` drops a graph's layout, but a change to a pytree's leaves shows only here."""
        if layout is None:
            return self
        fresh = checksum(self.senders, self.receivers, jnp) == layout.checksum
        return dataclasses.replace(self, layout=layout, fresh=fresh)

    def where(self, mask: jax.Array) -> "Edges":
        return dataclasses.replace(self, mask=mask if self.mask is None else self.mask & mask)


class Reduction(NamedTuple):
    """How two rows become one; the same along axes; and as a method of `array.at`."""

    combine: Callable[[jax.Array, jax.Array], jax.Array]
    along: Callable[[jax.Array, tuple[int, ...]], jax.Array]
    scatter: str

    def identity(self, dtype: np.dtype) -> Any:
        if self.scatter == "add":
            return 0
        if jnp.issubdtype(dtype, jnp.integer):
            limits = jnp.iinfo(dtype)
            return np.asarray(limits.min if self.scatter == "max" else limits.max, dtype)
        return -np.inf if self.scatter == "max" else np.inf

    def into(self, totals: jax.Array, nodes: jax.Array, rows: jax.Array) -> jax.Array:
        """Rows whose node is out of range are dropped."""
        scatter = getattr(totals.at[nodes], self.scatter)
        return scatter(rows.astype(totals.dtype), mode="drop", wrap_negative_indices=False)


SUM = Reduction(lax.add, lax.reduce_sum, "add")
MAX = Reduction(lax.max, lax.reduce_max, "max")
MIN = Reduction(lax.min, lax.reduce_min, "min")


class Output(NamedTuple):
    place: Place
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def total_dtype(self) -> np.dtype:
        summed = self.place is not Place.EDGE and jnp.issubdtype(self.dtype, jnp.floating)
        return sum_dtype(self) if summed else self.dtype


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Gather rows of some tables for each edge, make messages of them, and reduce those.

    Attributes:
        message: From the gathered rows to rows for each output; a shared output is already summed
            over them. It also gets a mask of the rows that count towards those sums, or None.
        reads: The place of each table.
        writes: The outputs.
        reduction: Of the messages that reach one node.
        traced: JAX differentiates the kernel itself, and so sums gradients over every row.
    """

    message: Callable[[Sequence[Any], jax.Array | None], Sequence[jax.Array]]
    reads: tuple[Place, ...]
    writes: tuple[Output, ...]
    reduction: Reduction = SUM
    traced: bool = False

    def __repr__(self) -> str:
        reads, writes = [p.value for p in self.reads], [w.place.value for w in self.writes]
        return f"{self.reduction.scatter}({', '.join(reads)} -> {', '.join(writes)})"

    @property
    def writes_shared(self) -> bool:
        return any(output.place is Place.SHARED for output in self.writes)

    def only(self, indices: Sequence[int]) -> "Plan":
        """The same pass for some of the outputs. XLA drops the work for the others."""

        def message(rows: Sequence[Any], counted: jax.Array | None) -> list[jax.Array]:
            results = self.message(rows, counted)
            return [results[index] for index in indices]

        writes = tuple(self.writes[index] for index in indices)
        return dataclasses.replace(self, message=message, writes=writes)

    def message_of_one(self, tables: Sequence[Any]) -> Any:
        """The message's jaxpr for a single edge."""
        rows = [
            jax.ShapeDtypeStruct(x.shape if place is Place.SHARED else (1, *x.shape[1:]), x.dtype)
            for place, x in zip(self.reads, tables, strict=True)
        ]
        return jax.make_jaxpr(self.message)(rows, None)

    def empty(self, output: Output) -> jax.Array:
        dtype = output.total_dtype
        return jnp.full(output.shape, self.reduction.identity(dtype), dtype)

    def width(self, tables: Sequence[jax.Array], tiled: bool = False) -> int:
        """The numbers in the widest row that is read or written, as a TPU pads it if `tiled`."""
        arrays: list[tuple[Place, Any]] = [
            *zip(self.reads, tables, strict=True),
            *((w.place, w) for w in self.writes),
        ]
        rows = [list(x.shape[1:]) for place, x in arrays if place is not Place.SHARED]
        for row in rows if tiled else ():
            for axis, tile in zip(range(len(row))[::-1], (128, 8), strict=False):
                row[axis] += -row[axis] % tile
        return max([1, *(width for width in map(math.prod, rows) if isinstance(width, int))])

    def messages(
        self, tables: Sequence[jax.Array], at: dict[Place, Any], valid: jax.Array | None
    ) -> list[jax.Array]:
        """The messages of the rows `at` each place. The caller ignores those that are not valid."""
        counted = None
        if valid is not None and (self.traced or self.writes_shared):
            # Zero times a NaN would still reach a shared sum, so such rows repeat a valid one.
            counted, stand_in = valid, jnp.argmax(valid)
            at = {place: _indices(rows) for place, rows in at.items()}
            at = {place: jnp.where(valid, rows, rows[stand_in]) for place, rows in at.items()}

        def rows_of(table: jax.Array, place: Place) -> jax.Array:
            if not (self.traced and is_float(table)):
                return take(table, at[place])
            # JAX sums a gather's gradient in the table's dtype.
            return take(table.astype(sum_dtype(table)), at[place]).astype(table.dtype)

        rows = [
            table if place is Place.SHARED else rows_of(table, place)
            for place, table in zip(self.reads, tables, strict=True)
        ]
        if self.traced and counted is not None:  # in case that none is valid
            rows = [
                masked(counted.any(), x, lax.stop_gradient(x)) if is_float(x) else x for x in rows
            ]
        return [
            masked(counted.any(), result)
            if counted is not None and output.place is Place.SHARED
            else result
            for output, result in zip(self.writes, self.message(rows, counted), strict=True)
        ]


class Block(NamedTuple):
    """A run of rows, and which of them no earlier block held."""

    first: Any
    size: int
    is_new: jax.Array | None = None

    def of(self, table: Tensor) -> jax.Array:
        return lax.dynamic_slice_in_dim(table, self.first, self.size, allow_negative_indices=False)

    def write(self, table: jax.Array, rows: jax.Array, valid: jax.Array | None) -> jax.Array:
        """`table` with those of `rows` that are valid in place of the block's."""
        rows = masked(valid, rows.astype(table.dtype), self.of(table))
        if rows.shape == table.shape:
            return rows
        options: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}
        return lax.dynamic_update_slice_in_dim(table, rows, self.first, **options)


def take(table: jax.Array, rows: jax.Array | Block) -> jax.Array:
    """XLA clamps an index that is out of range, such as an empty slot's."""
    if isinstance(rows, Block):
        return rows.of(table)
    if table.shape[0] == 0:
        return jnp.zeros(rows.shape + table.shape[1:], table.dtype)
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _indices(rows: jax.Array | Block) -> jax.Array:
    return rows.first + jnp.arange(rows.size, dtype=jnp.int32) if isinstance(rows, Block) else rows
