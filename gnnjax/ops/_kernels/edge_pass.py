"""The description of a pass over the edges, which is what every kernel computes."""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gnnjax._arrays import is_float, masked, sum_dtype
from gnnjax.graph._layout import Layout, checksum
from gnnjax.graph._share import Share
from gnnjax.ops._kernels.indexing import Block, as_indices, take

_TPU_TILE = (8, 128)  # a TPU pads an array's last two axes to multiples of these


class Place(enum.Enum):
    """What an array has a row for. A shared one has no rows, and every edge sees all of it."""

    SENDER = "senders"
    RECEIVER = "receivers"
    EDGE = "edges"
    SHARED = "shared"

    @property
    def opposite(self) -> "Place":
        """The other endpoint of an edge, for `SENDER` or `RECEIVER`."""
        if self is Place.SENDER:
            return Place.RECEIVER
        return Place.SENDER


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Edges:
    """The edge list that a pass goes over, with what a kernel may use to go faster.

    Attributes:
        senders: [E], the row that each edge reads of the senders' tables.
        receivers: [E], the same for the receivers' tables.
        mask: [E], False for the edges to leave out.
        layout: The edges sorted by endpoint, if the graph was prepared.
        is_layout_fresh: Whether the layout was made from these edges. If not, its sums are NaN.
        offers: On a mesh, for each round of the exchange, the rows that this device sends.
        self_loops: False leaves out the edges from a node to itself.
        complete: The numbers of senders and receivers, if the list is each pair of those, in the
            order of the receivers.
        share: On a mesh, this device's shard of the graph.
    """

    senders: jax.Array
    receivers: jax.Array
    mask: jax.Array | None = None
    layout: Layout | None = None
    is_layout_fresh: jax.Array | None = None
    offers: jax.Array | None = None
    self_loops: bool = dataclasses.field(default=True, metadata={"static": True})
    complete: tuple[int, int] | None = dataclasses.field(default=None, metadata={"static": True})
    share: Share | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def count(self) -> int:
        """The number of edges, with those that are left out."""
        return self.senders.shape[0]

    def with_plain_mask(self) -> "Edges":
        """Returns the same edges, with unwanted self-loops left out by the mask, not the flag."""
        if self.self_loops:
            return self
        edges = self.keep_where(self.senders != self.receivers)
        return dataclasses.replace(edges, self_loops=True)

    def with_layout(self, layout: Layout | None) -> "Edges":
        """Returns these edges with a layout, and with a check that it was made from them.

        `_replace` drops a graph's layout, but a change to a pytree's leaves shows only here.
        """
        if layout is None:
            return self
        is_fresh = checksum(self.senders, self.receivers, jnp) == layout.checksum
        return dataclasses.replace(self, layout=layout, is_layout_fresh=is_fresh)

    def keep_where(self, mask: jax.Array) -> "Edges":
        """Returns these edges, with those left out too for which `mask` is False."""
        if self.mask is not None:
            mask = self.mask & mask
        return dataclasses.replace(self, mask=mask)


class Reduction(NamedTuple):
    """A way to combine the messages that reach one node.

    Attributes:
        combine: Makes one array of two.
        reduce_axes: Does the same along axes of one array.
        name: "add", "max" or "min", which is its method of `array.at[...]`.
    """

    combine: Callable[[jax.Array, jax.Array], jax.Array]
    reduce_axes: Callable[[jax.Array, tuple[int, ...]], jax.Array]
    name: str

    def identity(self, dtype: np.dtype) -> Any:
        """Returns the value that the reduction starts from, which changes no result."""
        if self.name == "add":
            return 0
        if jnp.issubdtype(dtype, jnp.integer):
            limits = jnp.iinfo(dtype)
            return np.asarray(limits.min if self.name == "max" else limits.max, dtype)
        return -np.inf if self.name == "max" else np.inf

    def scatter_into(self, totals: jax.Array, nodes: jax.Array, rows: jax.Array) -> jax.Array:
        """Combines each row with its node's total, and drops rows whose node is out of range."""
        scatter = getattr(totals.at[nodes], self.name)
        return scatter(rows.astype(totals.dtype), mode="drop", wrap_negative_indices=False)


SUM = Reduction(lax.add, lax.reduce_sum, "add")
MAX = Reduction(lax.max, lax.reduce_max, "max")
MIN = Reduction(lax.min, lax.reduce_min, "min")


class Output(NamedTuple):
    """The place, shape and dtype of one array that a pass writes."""

    place: Place
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def total_dtype(self) -> np.dtype:
        """The dtype that a kernel accumulates it in, which for floats is float32 or wider."""
        if self.place is not Place.EDGE and jnp.issubdtype(self.dtype, jnp.floating):
            return sum_dtype(self)
        return self.dtype

    def with_rows(self, count: int) -> "Output":
        """Returns this output with `count` rows. A shared one has none, and stays as it is."""
        if self.place is Place.SHARED:
            return self
        return self._replace(shape=(count, *self.shape[1:]))


@dataclasses.dataclass(frozen=True, eq=False)
class EdgePass:
    """A pass over the edges, which gathers rows of tables, makes messages, and reduces those.

    Attributes:
        message: `message(rows, counted)` maps the gathered rows of each table to rows for each
            output; a shared output is already summed over them. `counted` is a mask of the rows
            that count towards those sums, or None for all.
        reads: The place of each table.
        writes: The outputs.
        reduction: Combines the messages that reach one node.
        uses_autodiff: JAX differentiates the kernel itself, and so sums gradients over every row,
            even those that are left out.
    """

    message: Callable[[Sequence[Any], jax.Array | None], Sequence[jax.Array]]
    reads: tuple[Place, ...]
    writes: tuple[Output, ...]
    reduction: Reduction = SUM
    uses_autodiff: bool = False

    def __repr__(self) -> str:
        """Shows the pass as in `add(senders, edges -> receivers)`."""
        reads = ", ".join(place.value for place in self.reads)
        writes = ", ".join(output.place.value for output in self.writes)
        return f"{self.reduction.name}({reads} -> {writes})"

    @property
    def writes_shared(self) -> bool:
        """Whether any output is a sum over all the edges, as a weight's gradient is."""
        return any(output.place is Place.SHARED for output in self.writes)

    def select_outputs(self, indices: Sequence[int]) -> "EdgePass":
        """Returns the same pass for some of the outputs. XLA drops the work for the others."""

        def message(rows: Sequence[Any], counted: jax.Array | None) -> list[jax.Array]:
            """Makes all the messages, and returns the selected ones."""
            results = self.message(rows, counted)
            return [results[index] for index in indices]

        writes = tuple(self.writes[index] for index in indices)
        return dataclasses.replace(self, message=message, writes=writes)

    def trace_one_edge(self, tables: Sequence[Any]) -> Any:
        """Returns the message's closed jaxpr for a single edge."""
        rows = []
        for place, table in zip(self.reads, tables, strict=True):
            shape = table.shape if place is Place.SHARED else (1, *table.shape[1:])
            rows.append(jax.ShapeDtypeStruct(shape, table.dtype))
        return jax.make_jaxpr(self.message)(rows, None)

    def initial_total(self, output: Output) -> jax.Array:
        """Returns the array that an output starts as, before any message has reached it."""
        dtype = output.total_dtype
        return jnp.full(output.shape, self.reduction.identity(dtype), dtype)

    def cast_totals(self, totals: Sequence[jax.Array]) -> list[jax.Array]:
        """Casts a kernel's totals, which may be wider, to the dtypes of the outputs."""
        pairs = zip(totals, self.writes, strict=True)
        return [total.astype(output.dtype) for total, output in pairs]

    def widest_row(self, tables: Sequence[jax.Array], on_tpu: bool = False) -> int:
        """Counts the numbers in the widest row that is read or written, with a TPU's padding."""
        places = [*self.reads, *(output.place for output in self.writes)]
        arrays: list[Any] = [*tables, *self.writes]
        widest = 1
        for place, array in zip(places, arrays, strict=True):
            if place is Place.SHARED:
                continue
            row_shape = array.shape[1:]
            if on_tpu:
                row_shape = _pad_to_tpu_tile(row_shape)
            width = math.prod(row_shape)
            if isinstance(width, int):  # and not a symbol, as under jax.export
                widest = max(widest, width)
        return widest

    def messages(
        self, tables: Sequence[jax.Array], at: dict[Place, Any], valid: jax.Array | None
    ) -> list[jax.Array]:
        """Gathers the rows for some edges, and returns their messages for each output.

        Args:
            tables: The whole tables.
            at: For each place but the shared one, the edges' rows there: indices or a `Block`.
            valid: False for the edges that are left out. They add nothing to a shared output, and
                in the other outputs the caller must ignore their rows.
        """
        counted = None
        if valid is not None and (self.uses_autodiff or self.writes_shared):
            # Zero times a NaN would still reach a shared sum, so such rows repeat a valid one.
            counted = valid
            at = _redirect_invalid_edges(at, valid)

        rows = []
        for place, table in zip(self.reads, tables, strict=True):
            if place is Place.SHARED:
                rows.append(table)
            elif self.uses_autodiff and is_float(table):
                # JAX sums a gather's gradient in the table's dtype, so the table is widened first.
                wide = table.astype(sum_dtype(table))
                rows.append(take(wide, at[place]).astype(table.dtype))
            else:
                rows.append(take(table, at[place]))
        if counted is None:
            return list(self.message(rows, None))

        # If no edge is valid, there was none to repeat. Then gradients and shared sums must be 0.
        if self.uses_autodiff:
            for index, row in enumerate(rows):
                if is_float(row):
                    rows[index] = masked(counted.any(), row, lax.stop_gradient(row))
        results = list(self.message(rows, counted))
        for index, output in enumerate(self.writes):
            if output.place is Place.SHARED:
                results[index] = masked(counted.any(), results[index])
        return results


def _redirect_invalid_edges(
    at: dict[Place, jax.Array | Block], valid: jax.Array
) -> dict[Place, jax.Array]:
    """Returns the indices `at` each place, with each invalid edge's replaced by a valid edge's.

    `valid` has a boolean for each edge, and the replacement is the first valid edge, or the first
    edge if none is valid. A `Block` comes back as an array of indices.
    """
    first_valid = jnp.argmax(valid)
    indices = {place: as_indices(rows) for place, rows in at.items()}
    return {place: jnp.where(valid, rows, rows[first_valid]) for place, rows in indices.items()}


def _pad_to_tpu_tile(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Rounds the last two axes of a shape up, as a TPU does in its memory.

    The last becomes a multiple of 128, and the one before it, if there is one, a multiple of 8.
    """
    padded = list(shape)
    for axis in (-1, -2)[: len(shape)]:
        padded[axis] += -padded[axis] % _TPU_TILE[axis]
    return tuple(padded)
