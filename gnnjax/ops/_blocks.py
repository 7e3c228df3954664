"""Reductions over each node's incoming edges, a block of edges at a time.

A message function sees the rows of one block only, and the backward pass calls it again, so
nothing as large as [E, message width] is built or kept. With `fused=False` the same message goes
through one gather and one segment operation, and JAX differentiates it.
"""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax.ops._ring import Edges, each_bucket, of_all_senders

# Numbers in a block's widest array. A CPU wants blocks that stay in its cache, and an accelerator
# as few blocks as its memory allows.
CPU_BLOCK = 2**19
ACCELERATOR_BLOCK = 2**26


class Inputs(NamedTuple):
    """What messages are made from, as pytrees of arrays.

    A message function gets `shared` whole, and of the others one row for each edge.
    """

    sender: Any = None
    receiver: Any = None
    edge: Any = None
    shared: Any = None


# Takes every traced value from its argument and none from its closure.
Message = Callable[[Inputs], Any]


def sum_messages(
    message: Message, inputs: Inputs, edges: Edges, num_nodes: int, *, fused: bool
) -> Any:
    """Adds up the messages that each of `num_nodes` receivers gets."""
    if fused:
        return _blocked_sum(message, num_nodes, inputs, edges)
    return jax.tree.map(
        lambda rows: jax.ops.segment_sum(rows, edges.receivers, num_nodes),
        message(gather(inputs, edges)),
    )


def add_messages(
    message: Message, inputs: Inputs, receivers: jax.Array, start: jax.Array
) -> jax.Array:
    """Adds messages made from `edge` and `shared` alone to `start`, on one device."""

    def step(totals: jax.Array, block: _Block, rows: Inputs, here: Edges) -> jax.Array:
        return block.add_to_nodes(here.receivers, totals, message(rows))

    return _fold_blocks(step, start, inputs, Edges(receivers, receivers), start.shape[1])


def max_messages(
    message: Message, inputs: Inputs, edges: Edges, start: jax.Array, *, fused: bool
) -> jax.Array:
    """The largest of `start` and the messages that each receiver gets, with no gradient."""
    inputs, start = lax.stop_gradient((inputs, start))

    def step(largest: jax.Array, _: _Block, rows: Inputs, here: Edges) -> jax.Array:
        return largest.at[here.receivers].max(message(rows), **_SCATTER)

    if not fused:
        return start.at[edges.receivers].max(message(gather(inputs, edges)), **_SCATTER)
    return _fold_buckets(step, start, inputs, edges)


def take(table: jax.Array, rows: jax.Array) -> jax.Array:
    if len(table) == 0:
        return jnp.zeros(rows.shape + table.shape[1:], table.dtype)
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def at_senders(edges: Edges, table: jax.Array) -> jax.Array:
    return take(of_all_senders(edges.ring, table), edges.senders)


def gather(inputs: Inputs, edges: Edges) -> Inputs:
    """One row for each edge, from the tables of senders and receivers."""
    return inputs._replace(
        sender=jax.tree.map(partial(at_senders, edges), inputs.sender),
        receiver=jax.tree.map(lambda table: take(table, edges.receivers), inputs.receiver),
    )


_SCATTER: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


class _Block(NamedTuple):
    """A run of edges. The last block overlaps the one before, so that none needs padding."""

    start: int | jax.Array
    size: int
    is_new: jax.Array | None  # False on the overlap

    def cut(self, array: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(array, self.start, self.size, allow_negative_indices=False)

    def gather(self, inputs: Inputs, edges: Edges) -> tuple[Inputs, Edges]:
        edge_rows, here = jax.tree.map(self.cut, (inputs.edge, edges))
        return gather(inputs._replace(edge=edge_rows), here), here

    def new(self, rows: jax.Array, otherwise: int = 0) -> jax.Array:
        if self.is_new is None:
            return rows
        return jnp.where(self.is_new.reshape(-1, *[1] * (rows.ndim - 1)), rows, otherwise)

    def add_to_nodes(self, nodes: jax.Array, table: jax.Array, rows: jax.Array) -> jax.Array:
        return table.at[self.new(nodes, otherwise=len(table))].add(rows, **_SCATTER)

    def add_to_edges(self, table: jax.Array, rows: jax.Array) -> jax.Array:
        rows = self.cut(table) + self.new(rows)
        return lax.dynamic_update_slice_in_dim(table, rows, self.start, axis=0)


def _shapes(message: Message, inputs: Inputs, edges: Edges) -> Any:
    return jax.eval_shape(lambda i, e: message(gather(i, e)), inputs, Edges(*edges))


# From a carry, a block, its rows of the inputs and its edges, to the next carry.
_Step = Callable[[Any, _Block, Inputs, Edges], Any]


def _fold_buckets(step: _Step, start: Any, inputs: Inputs, edges: Edges) -> Any:
    def visit(carry: Any, sender: Any, edge: Any, bucket: Edges) -> tuple:
        here = inputs._replace(sender=sender, edge=edge)
        return _fold_blocks(step, carry, here, bucket), sender, None

    return each_bucket(visit, start, inputs.sender, inputs.edge, edges)[0]


def _fold_blocks(step: _Step, start: Any, inputs: Inputs, edges: Edges, width: int = 1) -> Any:
    num_edges = len(edges.senders)
    if num_edges == 0:
        return start
    tables = jax.tree.leaves((inputs.sender, inputs.receiver, inputs.edge))
    width = max(width, *(math.prod(table.shape[1:]) for table in tables))

    def take_block(carry: Any, block: _Block) -> Any:
        return step(carry, block, *block.gather(inputs, edges))

    def fold(num_blocks: int, start: Any) -> Any:
        size = math.ceil(num_edges / num_blocks)
        if size == num_edges:
            return take_block(start, _Block(0, size, None))

        def advance(carry: Any, wanted: jax.Array) -> tuple[Any, None]:
            first = jnp.minimum(wanted, num_edges - size)
            is_new = jnp.arange(size, dtype=jnp.int32) >= wanted - first
            return take_block(carry, _Block(first, size, is_new)), None

        return lax.scan(advance, start, jnp.arange(0, num_edges, size, dtype=jnp.int32))[0]

    on_cpu, elsewhere = (
        max(1, math.ceil(num_edges * width / block)) for block in (CPU_BLOCK, ACCELERATOR_BLOCK)
    )
    if on_cpu == elsewhere or os.environ.get("GNNJAX_ACCELERATOR_BLOCKS") == "1":
        return fold(elsewhere, start)
    return lax.platform_dependent(
        start, cpu=partial(fold, on_cpu), default=partial(fold, elsewhere)
    )


def _forward(message: Message, num_nodes: int, inputs: Inputs, edges: Edges) -> Any:
    def step(totals: Any, block: _Block, rows: Inputs, here: Edges) -> Any:
        return jax.tree.map(partial(block.add_to_nodes, here.receivers), totals, message(rows))

    zeros = jax.tree.map(
        lambda rows: jnp.zeros((num_nodes, *rows.shape[1:]), rows.dtype),
        _shapes(message, inputs, edges),
    )
    return _fold_buckets(step, zeros, inputs, edges), (inputs, edges)


def _backward(message: Message, _: int, saved: tuple[Inputs, Edges], cotangent: Any) -> Any:
    inputs, edges = saved

    def accumulate(add: Callable, totals: Any, rows: Any) -> Any:
        def add_if_float(total: jax.Array | None, new: Any) -> jax.Array | None:
            return None if total is None else add(total, new)

        return jax.tree.map(add_if_float, totals, rows, is_leaf=lambda leaf: leaf is None)

    def step(totals: Inputs, block: _Block, rows: Inputs, here: Edges) -> Inputs:
        incoming = jax.tree.map(lambda table: take(table, here.receivers), cotangent)
        if jax.tree.leaves(inputs.shared):  # the other sums skip the overlap by themselves
            incoming = jax.tree.map(block.new, incoming)
        (new,) = jax.vjp(message, rows)[1](incoming)
        return Inputs(
            accumulate(partial(block.add_to_nodes, here.senders), totals.sender, new.sender),
            accumulate(partial(block.add_to_nodes, here.receivers), totals.receiver, new.receiver),
            accumulate(block.add_to_edges, totals.edge, new.edge),
            accumulate(jnp.add, totals.shared, new.shared),
        )

    def visit(stays: tuple, travels: tuple, edge: Any, bucket: Edges) -> tuple:
        (d_receiver, d_shared), (sender, d_sender) = stays, travels
        start = Inputs(d_sender, d_receiver, _float_zeros(edge), d_shared)
        totals = _fold_blocks(step, start, inputs._replace(sender=sender, edge=edge), bucket)
        return (totals.receiver, totals.shared), (sender, totals.sender), totals.edge

    stays = _float_zeros((inputs.receiver, inputs.shared))
    travels = (inputs.sender, _float_zeros(inputs.sender))
    (d_receiver, d_shared), (_, d_sender), d_edge = each_bucket(
        visit, stays, travels, inputs.edge, edges
    )
    return Inputs(d_sender, d_receiver, d_edge, d_shared), None


def _float_zeros(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: jnp.zeros_like(x) if jnp.issubdtype(x.dtype, jnp.floating) else None, tree
    )


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _blocked_sum(message: Message, num_nodes: int, inputs: Inputs, edges: Edges) -> Any:
    return _forward(message, num_nodes, inputs, edges)[0]


_blocked_sum.defvjp(_forward, _backward)
