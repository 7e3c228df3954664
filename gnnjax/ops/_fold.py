"""The fold: a pass over the edges as a JAX primitive, on which every public primitive stands.

A pass gathers rows of some tables for each edge, makes a message of them, and sums the messages.
If JAX differentiated those steps itself, it would keep a row for each edge for the backward pass.
As a primitive, the pass has rules of its own, and each rule gives another pass. For example:

    pass        y[receiver] += w[edge] * x[sender]
    jvp        dy[receiver] += w[edge] * dx[sender] + dw[edge] * x[sender]
    transpose  ct_x[sender] += w[edge] * ct_y[receiver]
                 ct_w[edge]  = x[sender] · ct_y[receiver]

The jvp reads each tangent where its table is read, and its message is `jax.jvp` of the message.
The transpose swaps reading and writing: it reads each cotangent where its output was written, and
sums at the place where each tangent was read. Its message is `jax.linear_transpose` of the message.
Since the rules give passes, there are derivatives of any order in both modes, and they keep only
the tables that were read.

The batching rule only records which operands are batched. The kernel is chosen last, at lowering,
when the platform is known, and `jax.vmap` is applied to that kernel.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gnnjax._arrays import is_float, masked
from gnnjax.graph import register_for_export
from gnnjax.ops import _kernels
from gnnjax.ops._inputs import NO_INPUTS, Inputs, Message, gathered_shapes
from gnnjax.ops._kernels.edge_pass import SUM, EdgePass, Edges, Output, Place, Reduction


def fold(
    edges: Edges,
    message: Message,
    inputs: Inputs,
    into: Place,
    count: int,
    *,
    reduction: Reduction = SUM,
    fused: bool = True,
) -> Any:
    """Makes a message on each edge, and reduces the messages to `count` rows.

    Args:
        edges: The edges that take part.
        message: Maps rows of `inputs` to a pytree with a row for each edge.
        inputs: The tables that the message reads.
        into: Whether the result has a row for each sender, receiver or edge.
        count: The number of those rows.
        reduction: How the messages at one node are combined. Only a sum has a derivative.
        fused: False bypasses the primitive, for plain gathers and scatters of all the edges.
    """
    if reduction is not SUM:
        inputs = lax.stop_gradient(inputs)
    inputs = jax.tree.map(jnp.asarray, inputs)

    # The primitive and the kernels take flat lists of arrays.
    tables, inputs_tree = jax.tree.flatten(inputs)
    reads: list[Place] = []
    for place, part in zip(Place, inputs, strict=True):
        reads += [place for _ in jax.tree.leaves(part)]
    result_rows, results_tree = jax.tree.flatten(jax.eval_shape(message, gathered_shapes(inputs)))
    writes = tuple(Output(into, (count, *row.shape[1:]), row.dtype) for row in result_rows)

    def flat_message(rows: Sequence[Any], counted: jax.Array | None) -> list[jax.Array]:
        """Calls `message` on a flat list of rows, and zeroes the messages that do not count."""
        messages = message(jax.tree.unflatten(inputs_tree, rows))
        return [masked(counted, x) for x in jax.tree.leaves(messages)]

    edge_pass = EdgePass(flat_message, tuple(reads), writes, reduction, uses_autodiff=not fused)
    if fused:
        edge_arrays, edges_tree = jax.tree.flatten(edges)
        operands = _vary_along_same_axes([*edge_arrays, *tables])
        results = _fold_p.bind(*operands, call=FoldCall(edge_pass, edges_tree))
    else:
        totals = _kernels.run_in_edge_order(edge_pass, edges.with_plain_mask(), tables)
        results = edge_pass.cast_totals(totals)
    return jax.tree.unflatten(results_tree, results)


def map_rows(function: Callable, tables: Any, shared: Any = None, *, fused: bool = True) -> Any:
    """Computes `function(tables, shared)`, for a function that treats the rows independently.

    It runs as a pass in which each row is an edge, so on a CPU it is one loop, and so is its
    gradient. XLA is slow there to sum a short axis, and stores what it sums.
    """
    if not fused:
        return function(tables, shared)
    num_rows = jax.tree.leaves(tables)[0].shape[0]
    unused_endpoints = jnp.zeros(num_rows, jnp.int32)
    edges = Edges(unused_endpoints, unused_endpoints)
    inputs = NO_INPUTS.plus(edge={"rows": tables}, shared={"all": shared})

    def message(rows: Inputs) -> Any:
        """Applies `function` to a block of rows."""
        return function(rows.edge["rows"], rows.shared["all"])

    return fold(edges, message, inputs, Place.EDGE, num_rows)


class VmapLevel(NamedTuple):
    """One `vmap` around a fold.

    Attributes:
        size: The length of the mapped axis. Every output has that axis.
        is_mapped: For each operand, whether it has that axis.
    """

    size: int
    is_mapped: tuple[bool, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class FoldCall:
    """The static parameter of the primitive, which says what its operands mean.

    The operands are the arrays of an `Edges`, and then the tables that the pass reads.

    Attributes:
        edge_pass: What is computed, for operands without their mapped axes.
        edges_tree: The pytree structure of the `Edges`.
        vmaps: The enclosing `vmap`s, outermost first. Their axes lead each array, in that order.
    """

    edge_pass: EdgePass
    edges_tree: Any
    vmaps: tuple[VmapLevel, ...] = ()

    def __repr__(self) -> str:
        """Shows the pass alone, as it should appear in a printed jaxpr."""
        return repr(self.edge_pass)

    @property
    def num_edge_arrays(self) -> int:
        """The number of operands that come before the tables."""
        return self.edges_tree.num_leaves

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Splits a list with an item for each operand into the edges' part and the tables' part."""
        return list(operands[: self.num_edge_arrays]), list(operands[self.num_edge_arrays :])

    def mapped_levels(self, table: int) -> list[bool]:
        """Tells, for each `vmap`, whether it maps the table that has this index."""
        return [level.is_mapped[self.num_edge_arrays + table] for level in self.vmaps]

    def unbatched_shape(self, table: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Removes the mapped axes from the shape of the table that has this index."""
        return shape[sum(self.mapped_levels(table)) :]

    def message_jaxpr(self, operands: Sequence[Any]) -> Any:
        """Traces the message for one edge, given the shapes and dtypes of all the operands."""
        _, tables = self.split(operands)
        unbatched = [
            jax.ShapeDtypeStruct(self.unbatched_shape(index, table.shape), table.dtype)
            for index, table in enumerate(tables)
        ]
        return self.edge_pass.trace_one_edge(unbatched)

    def derive(
        self, edge_pass: EdgePass, like_tables: Sequence[int], num_like_outputs: int = 0
    ) -> "FoldCall":
        """Makes the call of a derivative's pass, over the same edges and under the same `vmap`s.

        Args:
            edge_pass: The derivative's pass.
            like_tables: For each of its first tables, which of this call's it is batched like.
            num_like_outputs: How many tables follow those, batched like outputs: at every level.
        """
        vmaps = []
        for level in self.vmaps:
            is_mapped, is_table_mapped = self.split(level.is_mapped)
            is_mapped += [is_table_mapped[index] for index in like_tables]
            is_mapped += [True] * num_like_outputs
            vmaps.append(VmapLevel(level.size, tuple(is_mapped)))
        return FoldCall(edge_pass, self.edges_tree, tuple(vmaps))


def _fold_jvp(operands: Sequence, tangents: Sequence, *, call: FoldCall) -> tuple[list, list]:
    """Differentiates a fold forwards, by a second fold that reads the tables and their tangents.

    It returns the outputs and their tangents. A tangent is `ad.Zero` if its output is not
    floating-point, or if no table has a tangent.
    """
    _, table_tangents = call.split(tangents)
    perturbed = _nonzero_indices(table_tangents)
    # An integer or boolean output has no tangent.
    float_outputs = [i for i, output in enumerate(call.edge_pass.writes) if is_float(output)]

    results = _fold_p.bind(*operands, call=call)
    result_tangents = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if not perturbed or not float_outputs:
        return results, result_tangents

    tangent_pass = _linearize_pass(call.edge_pass.select_outputs(float_outputs), perturbed)
    tangent_call = call.derive(tangent_pass, like_tables=[*range(len(table_tangents)), *perturbed])
    nonzero_tangents = [table_tangents[i] for i in perturbed]
    float_tangents = _fold_p.bind(*operands, *nonzero_tangents, call=tangent_call)
    return results, _replace_at(result_tangents, float_outputs, float_tangents)


def _linearize_pass(primal: EdgePass, perturbed: Sequence[int]) -> EdgePass:
    """Builds the pass that gives the tangents of `primal`'s outputs.

    It reads all of `primal`'s tables, and then a tangent for each table that is `perturbed`.
    `perturbed` holds indices into `primal.reads`, in the order of those tangents.
    """
    num_tables = len(primal.reads)

    def tangent_message(rows: Sequence[Any], counted: jax.Array | None) -> Any:
        """Pushes the tangents' rows through the primal message."""
        primal_rows = rows[:num_tables]
        tangent_rows = list(rows[num_tables:])
        perturbed_rows = [primal_rows[i] for i in perturbed]
        message = _as_function_of(primal, perturbed, primal_rows, counted)
        _, message_tangents = jax.jvp(message, (perturbed_rows,), (tangent_rows,))
        return message_tangents

    reads = primal.reads + tuple(primal.reads[i] for i in perturbed)
    return EdgePass(tangent_message, reads, primal.writes)


def _fold_transpose(cotangents: Sequence, *operands: Any, call: FoldCall) -> list[Any]:
    """Transposes a fold that is linear in some tables, by a fold that sums their cotangents.

    The linear tables are the operands that are undefined primals. The result has a cotangent for
    each of those and None for every other operand, or only None if all `cotangents` are `ad.Zero`.
    """
    edge_arrays, tables = call.split(operands)
    # JAX marks the operands whose cotangents it wants as undefined.
    linear = [i for i, table in enumerate(tables) if ad.is_undefined_primal(table)]
    fixed = [i for i in range(len(tables)) if i not in linear]
    used_outputs = _nonzero_indices(cotangents)
    if not used_outputs:
        return [None] * len(operands)

    # Each linear table's cotangent is summed at the place where the table was read.
    writes = []
    for i in linear:
        shape = call.unbatched_shape(i, tables[i].aval.shape)
        writes.append(Output(call.edge_pass.reads[i], shape, tables[i].aval.dtype))
    forward = call.edge_pass.select_outputs(used_outputs)
    backward = _transpose_pass(forward, linear, fixed, tuple(writes))
    backward_call = call.derive(backward, like_tables=fixed, num_like_outputs=len(used_outputs))
    backward_tables = [tables[i] for i in fixed] + [cotangents[i] for i in used_outputs]
    results = _fold_p.bind(*edge_arrays, *backward_tables, call=backward_call)

    table_cotangents: list[Any] = [None] * len(tables)
    for i, result in zip(linear, results, strict=True):
        # A result has every vmap's axis. A table that was broadcast along one gets the sum over it.
        broadcast_axes = [axis for axis, mapped in enumerate(call.mapped_levels(i)) if not mapped]
        table_cotangents[i] = result.sum(broadcast_axes)
    return [None] * len(edge_arrays) + table_cotangents


def _transpose_pass(
    forward: EdgePass, linear: Sequence[int], fixed: Sequence[int], writes: tuple[Output, ...]
) -> EdgePass:
    """Builds the pass that gives the cotangents of `forward`'s `linear` tables, as `writes`.

    It reads the `fixed` tables, and then a cotangent for each of `forward`'s outputs. `linear` and
    `fixed` hold indices into `forward.reads`, and `writes` has one output for each index in
    `linear`.
    """
    fixed_places = [forward.reads[i] for i in fixed]
    cotangent_places = [output.place for output in forward.writes]
    reads = (*fixed_places, *cotangent_places)

    def cotangent_message(rows: Sequence[Any], counted: jax.Array | None) -> Any:
        """Pulls the cotangents' rows back through the forward message."""
        gathered = [x for x, place in zip(rows, reads, strict=True) if place is not Place.SHARED]
        num_edges = gathered[0].shape[0]
        linear_shapes = [
            jax.ShapeDtypeStruct(output.with_rows(num_edges).shape, output.dtype)
            for output in writes
        ]
        forward_rows = _replace_at([None] * len(forward.reads), fixed, rows[: len(fixed)])
        cotangent_rows = list(rows[len(fixed) :])
        message = _as_function_of(forward, linear, forward_rows, counted)
        (linear_cotangents,) = jax.linear_transpose(message, linear_shapes)(cotangent_rows)
        return linear_cotangents

    return EdgePass(cotangent_message, reads, writes)


def _fold_batch(
    operands: Sequence, axes: Sequence[int | None], *, call: FoldCall
) -> tuple[list, list]:
    """Batches a fold, by moving the mapped axes to the front and recording one more `vmap`.

    `axes` holds each operand's mapped axis, or None. It returns the outputs and their mapped axes,
    which are all 0.
    """
    sizes = []
    moved = []
    for operand, axis in zip(operands, axes, strict=True):
        if axis is None:
            moved.append(operand)
        else:
            sizes.append(operand.shape[axis])
            moved.append(jnp.moveaxis(operand, axis, 0))
    level = VmapLevel(sizes[0], tuple(axis is not None for axis in axes))
    results = _fold_p.bind(*moved, call=dataclasses.replace(call, vmaps=(level, *call.vmaps)))
    return results, [0] * len(results)


def _fold_abstract_eval(*operands: ShapedArray, call: FoldCall) -> list[ShapedArray]:
    """Gives the types of a fold's outputs, which lie unsharded on the mesh of its operands."""
    batch_shape = tuple(level.size for level in call.vmaps)
    senders = operands[0]
    outputs = []
    for output in call.edge_pass.writes:
        shape = batch_shape + output.shape
        sharding = senders.sharding.update(spec=jax.sharding.PartitionSpec(*[None] * len(shape)))
        outputs.append(
            senders.update(shape=shape, dtype=output.dtype, weak_type=False, sharding=sharding)
        )
    return outputs


def _fold_impl(*operands: jax.Array, call: FoldCall) -> list[jax.Array]:
    """Runs a fold eagerly, outside `jit`, on the platform where its operands lie."""
    # As in JAX, an array that was put on a device decides, and else the default device does.
    placed = [x for x in operands if getattr(x, "committed", False)]
    deciding = placed[0] if placed else jnp.zeros(())
    device: Any = next(iter(deciding.sharding.addressable_devices))
    with jax.default_device(device):
        return _run_kernel(*operands, call=call, platform=device.platform)


def _fold_lowering(context: Any, *operands: Any, call: FoldCall, platform: str) -> Any:
    """Lowers a fold, by tracing the kernel that suits the platform."""
    # An exported program runs in other processes, which lack this one's native kernels.
    for_export = context.module_context.lowering_parameters.for_export
    if for_export:
        register_for_export()
    # The kernel is traced on plain arrays, without the types that a mesh gave the operands.
    plain_avals = [ShapedArray(x.shape, x.dtype, x.weak_type) for x in context.avals_in]
    run = partial(_run_kernel, call=call, platform=platform, portable=for_export)
    lower = mlir.lower_fun(run, multiple_results=True)
    return lower(context.replace(avals_in=plain_avals), *operands)


def _run_kernel(
    *operands: jax.Array, call: FoldCall, platform: str, portable: bool = False
) -> list[jax.Array]:
    """Runs the platform's kernel on a fold's operands, under the `vmap`s that were recorded.

    `platform` is a backend's name, such as "cpu". `portable` rules out native kernels, which an
    exported program could not call.
    """
    # A size that is symbolic, as under jax.export, counts as 1.
    copies = math.prod(level.size for level in call.vmaps if isinstance(level.size, int))
    copies = max(copies, 1)

    def run_unbatched(*operands: jax.Array) -> list[jax.Array]:
        """Runs the kernel on operands that have no mapped axes."""
        edge_arrays, tables = call.split(operands)
        edges = call.edges_tree.unflatten(edge_arrays)
        return _kernels.run(
            call.edge_pass, edges, tables, platform=platform, portable=portable, copies=copies
        )

    run: Callable = run_unbatched
    for level in reversed(call.vmaps):
        in_axes = tuple(0 if is_mapped else None for is_mapped in level.is_mapped)
        run = jax.vmap(run, in_axes=in_axes)
    return run(*operands)


def _as_function_of(
    edge_pass: EdgePass, indices: Sequence[int], rows: Sequence[Any], counted: jax.Array | None
) -> Callable[[list], list]:
    """Returns a pass's message as a function of the tables at `indices`, with other rows fixed.

    `rows` has an entry for every table, and those at `indices` are ignored: the function takes a
    list of their replacements, and returns a list with an array for each output. `counted` is
    passed on to `edge_pass.message`.
    """

    def message(chosen_rows: list) -> list:
        """Calls the pass's message with `chosen_rows` in their places among `rows`."""
        return list(edge_pass.message(_replace_at(rows, indices, chosen_rows), counted))

    return message


def _nonzero_indices(tangents: Sequence[Any]) -> list[int]:
    """Returns the indices of the tangents, or cotangents, that are not symbolic zeros."""
    return [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]


def _replace_at(items: Sequence[Any], indices: Sequence[int], new: Sequence[Any]) -> list[Any]:
    """Returns a copy of `items` that has the `new` items at `indices`."""
    replaced = list(items)
    for index, item in zip(indices, new, strict=True):
        replaced[index] = item
    return replaced


def _vary_along_same_axes(operands: list[jax.Array]) -> list[jax.Array]:
    """Marks each operand as varying along every `shard_map` axis along which any of them varies.

    Inside a user's own `shard_map`, JAX asks that of a primitive's operands.
    """
    own_axes = [_varying_axes(jax.typeof(operand)) for operand in operands]
    all_axes = frozenset().union(*own_axes)
    if hasattr(lax, "pcast"):
        mark_varying = partial(lax.pcast, to="varying")
    else:  # older JAX
        mark_varying = vars(lax)["pvary"]
    marked = []
    for operand, axes in zip(operands, own_axes, strict=True):
        missing = tuple(all_axes - axes)
        if missing:
            operand = mark_varying(operand, missing)
        marked.append(operand)
    return marked


def _varying_axes(aval: Any) -> frozenset:
    """Returns the axes of a `shard_map` along which a value differs from device to device."""
    if hasattr(aval, "mat"):
        return aval.mat.varying
    return aval.vma  # older JAX


_fold_p = Primitive("gnnjax_fold")
_fold_p.multiple_results = True
_fold_p.def_impl(_fold_impl)
_fold_p.def_abstract_eval(_fold_abstract_eval)
ad.primitive_jvps[_fold_p] = _fold_jvp
ad.primitive_transposes[_fold_p] = _fold_transpose
batching.primitive_batchers[_fold_p] = _fold_batch
mlir.register_lowering(_fold_p, partial(_fold_lowering, platform="cpu"), platform="cpu")
mlir.register_lowering(_fold_p, partial(_fold_lowering, platform="tpu"), platform="tpu")
mlir.register_lowering(_fold_p, partial(_fold_lowering, platform="gpu"))  # every other platform
