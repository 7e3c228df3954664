"""A pass over the edges as a JAX primitive, on which every public one stands.

Its derivative is another such pass, and so is that one's transpose: what was read at the senders
is then summed at the senders, and so on. So it has derivatives of any order in both modes, and
they keep only the tables that it read. The kernel is chosen last, when the platform is known.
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
from gnnjax.ops._kernels.plan import SUM, Edges, Output, Place, Plan, Reduction


class Inputs(NamedTuple):
    """What messages are made from: for each `Place`, pytrees of arrays by name.

    A message function gets `shared` whole, and of the others one row for each edge.
    """

    sender: dict[str, Any]
    receiver: dict[str, Any]
    edge: dict[str, Any]
    shared: dict[str, Any]

    def plus(self, **more: dict[str, Any]) -> "Inputs":
        return Inputs(*(part | more.get(name, {}) for name, part in self._asdict().items()))


NO_INPUTS = Inputs({}, {}, {}, {})
# Takes every traced value from its argument and none from its closure.
Message = Callable[[Inputs], Any]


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
    """Reduces the messages to `count` rows, one for each sender, receiver or edge.

    Only a sum has a derivative. Without `fused` it is plain gathers and scatters of all the edges.
    """
    inputs = jax.tree.map(jnp.asarray, inputs if reduction is SUM else lax.stop_gradient(inputs))
    tables, structure = jax.tree.flatten(inputs)
    reads = [
        place for place, part in zip(Place, inputs, strict=True) for _ in jax.tree.leaves(part)
    ]
    shapes, results = jax.tree.flatten(jax.eval_shape(message, one_row(inputs)))
    writes = tuple(Output(into, (count, *row.shape[1:]), row.dtype) for row in shapes)

    def flat(rows: Sequence[Any], counted: jax.Array | None) -> list[jax.Array]:
        return [
            masked(counted, x)
            for x in jax.tree.leaves(message(jax.tree.unflatten(structure, rows)))
        ]

    plan = Plan(flat, tuple(reads), writes, reduction, traced=not fused)
    if not fused:
        found = _kernels.in_order(plan, edges.with_plain_mask(), tables)
        return jax.tree.unflatten(
            results, [x.astype(w.dtype) for x, w in zip(found, writes, strict=True)]
        )
    ends, edges_structure = jax.tree.flatten(edges)
    operands = _varying_alike([*ends, *tables])
    return jax.tree.unflatten(results, _fold_p.bind(*operands, call=_Call(plan, edges_structure)))


def by_row(function: Callable, tables: Any, shared: Any = None, *, fused: bool = True) -> Any:
    """`function(tables, shared)`, for a function that keeps the tables' rows apart.

    It is a pass in which each row is an edge, so on a CPU it is one loop, and so is its gradient.
    XLA is slow there to sum a short axis, and stores what it sums.
    """
    if not fused:
        return function(tables, shared)
    none = jnp.zeros(jax.tree.leaves(tables)[0].shape[0], jnp.int32)
    inputs = NO_INPUTS.plus(edge={"rows": tables}, shared={"all": shared})

    def message(rows: Inputs) -> Any:
        return function(rows.edge["rows"], rows.shared["all"])

    return fold(Edges(none, none), message, inputs, Place.EDGE, none.shape[0])


@jax.custom_jvp
def with_derivative_of(value: Any, equal: Any) -> Any:
    """`value`, differentiated as `equal` is. Under `jit`, `equal` itself is never computed."""
    return value


with_derivative_of.defjvp(lambda primals, tangents: (with_derivative_of(*primals), tangents[1]))


def one_row(inputs: Inputs, rows: int = 1) -> Inputs:
    """The shapes of what a message gets for one edge, or for so many `rows`."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), inputs)
    whole = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs.shared)
    return shapes._replace(shared=whole)


@dataclasses.dataclass(frozen=True, eq=False)
class _Call:
    """The operands are the leaves of `Edges` and then the plan's tables.

    `batches` has an entry for each `vmap`, outermost first: its size, and which operands have it
    as a leading axis. Every output has them all.
    """

    plan: Plan
    edges: Any
    batches: tuple[tuple[int, tuple[bool, ...]], ...] = ()

    def __repr__(self) -> str:
        return repr(self.plan)

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return list(operands[: self.edges.num_leaves]), list(operands[self.edges.num_leaves :])

    def message_jaxpr(self, operands: Sequence[Any]) -> Any:
        unbatched = [
            jax.ShapeDtypeStruct(x.shape[sum(has[i] for _, has in self.batches) :], x.dtype)
            for i, x in enumerate(operands)
        ]
        return self.plan.message_of_one(self.split(unbatched)[1])

    def derived(self, plan: Plan, like: Sequence[int | None]) -> "_Call":
        """For a plan whose tables are batched as these are, or as the outputs where None."""
        first = self.edges.num_leaves
        batches = tuple(
            (size, (*has[:first], *(index is None or has[first + index] for index in like)))
            for size, has in self.batches
        )
        return _Call(plan, self.edges, batches)


def _run(
    *operands: jax.Array, call: _Call, platform: str, portable: bool = False
) -> list[jax.Array]:
    copies = math.prod(size for size, _ in call.batches if isinstance(size, int))

    def once(*operands: jax.Array) -> list[jax.Array]:
        ends, tables = call.split(operands)
        edges = call.edges.unflatten(ends)
        options: dict[str, Any] = {"platform": platform, "portable": portable}
        return _kernels.run(call.plan, edges, tables, **options, copies=max(copies, 1))

    function: Callable = once
    for _, has in reversed(call.batches):
        function = jax.vmap(function, in_axes=tuple(0 if each else None for each in has))
    return function(*operands)


def _shapes(*operands: ShapedArray, call: _Call) -> list[ShapedArray]:
    batch = tuple(size for size, _ in call.batches)
    return [_like(operands[0], batch + output.shape, output.dtype) for output in call.plan.writes]


def _batch(operands: Sequence, axes: Sequence[int | None], *, call: _Call) -> tuple[list, list]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    level = (size, tuple(axis is not None for axis in axes))
    operands = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = _fold_p.bind(
        *operands, call=dataclasses.replace(call, batches=(level, *call.batches))
    )
    return results, [0] * len(results)


def _jvp(operands: Sequence, tangents: Sequence, *, call: _Call) -> tuple[list, list]:
    plan, (_, tangents) = call.plan, call.split(tangents)
    count = len(plan.reads)
    moved = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    floats = [i for i, output in enumerate(plan.writes) if is_float(output)]
    smooth = plan.only(floats)

    def message(rows: Sequence[Any], counted: jax.Array | None) -> Any:
        function = partial(_message_of, smooth, rows[:count], moved, counted)
        return jax.jvp(function, ([rows[i] for i in moved],), (list(rows[count:]),))[1]

    results = _fold_p.bind(*operands, call=call)
    changes = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    if moved and floats:
        linear = Plan(message, plan.reads + tuple(plan.reads[i] for i in moved), smooth.writes)
        derived = call.derived(linear, [*range(count), *moved])
        found = _fold_p.bind(*operands, *(tangents[i] for i in moved), call=derived)
        changes = _replaced(changes, floats, found)
    return results, changes


def _transpose(cotangents: Sequence, *operands: Any, call: _Call) -> list[Any]:
    plan, (ends, tables) = call.plan, call.split(operands)
    linear = [i for i, table in enumerate(tables) if ad.is_undefined_primal(table)]
    fixed = [i for i in range(len(tables)) if i not in linear]
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    if not used:
        return [None] * len(operands)
    part = plan.only(used)
    batched = {i: [has[len(ends) + i] for _, has in call.batches] for i in linear}
    writes = tuple(
        Output(plan.reads[i], tables[i].aval.shape[sum(batched[i]) :], tables[i].aval.dtype)
        for i in linear
    )
    reads = (*(plan.reads[i] for i in fixed), *(output.place for output in part.writes))

    def message(rows: Sequence[Any], counted: jax.Array | None) -> Any:
        size = next(x.shape[0] for x, p in zip(rows, reads, strict=True) if p is not Place.SHARED)
        shapes = [
            jax.ShapeDtypeStruct(
                w.shape if w.place is Place.SHARED else (size, *w.shape[1:]), w.dtype
            )
            for w in writes
        ]
        known = _replaced([None] * len(tables), fixed, rows[: len(fixed)])
        function = partial(_message_of, part, known, linear, counted)
        return jax.linear_transpose(function, shapes)(list(rows[len(fixed) :]))[0]

    derived = call.derived(Plan(message, reads, writes), [*fixed, *[None] * len(used)])
    arrays = [*(tables[i] for i in fixed), *(cotangents[i] for i in used)]
    results = [
        result.sum([level for level, has in enumerate(batched[i]) if not has])
        for i, result in zip(linear, _fold_p.bind(*ends, *arrays, call=derived), strict=True)
    ]
    return [None] * len(ends) + _replaced([None] * len(tables), linear, results)


def _message_of(plan: Plan, rows: Sequence, where: Sequence[int], counted: Any, new: list) -> list:
    return list(plan.message(_replaced(rows, where, new), counted))


def _replaced(items: Sequence[Any], where: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(where, new, strict=True))
    return [changes.get(index, item) for index, item in enumerate(items)]


def _varying_axes(aval: Any) -> frozenset:
    """The axes of a user's own `shard_map` along which a value differs."""
    return aval.mat.varying if hasattr(aval, "mat") else aval.vma


def _varying_alike(operands: list[jax.Array]) -> list[jax.Array]:
    axes = [_varying_axes(jax.typeof(x)) for x in operands]
    vary = partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else vars(lax)["pvary"]
    missing = [tuple(frozenset().union(*axes) - own) for own in axes]
    return [vary(x, more) if more else x for x, more in zip(operands, missing, strict=True)]


def _like(aval: ShapedArray, shape: tuple[int, ...], dtype: Any) -> ShapedArray:
    """An array on the same mesh as `aval`."""
    sharding = aval.sharding.update(spec=jax.sharding.PartitionSpec(*[None] * len(shape)))
    return aval.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)


def _lower(context: Any, *operands: Any, call: _Call, platform: str) -> Any:
    if exported := context.module_context.lowering_parameters.for_export:
        register_for_export()
    plain = [ShapedArray(x.shape, x.dtype, x.weak_type) for x in context.avals_in]
    run = partial(_run, call=call, platform=platform, portable=exported)
    lower = mlir.lower_fun(run, multiple_results=True)
    return lower(context.replace(avals_in=plain), *operands)


_fold_p = Primitive("gnnjax_fold")
_fold_p.multiple_results = True
_fold_p.def_impl(lambda *x, call: _run(*x, call=call, platform=jax.default_backend()))
_fold_p.def_abstract_eval(_shapes)
ad.primitive_jvps[_fold_p] = _jvp
ad.primitive_transposes[_fold_p] = _transpose
batching.primitive_batchers[_fold_p] = _batch
mlir.register_lowering(_fold_p, partial(_lower, platform="gpu"))
for _name in ("cpu", "tpu"):
    mlir.register_lowering(_fold_p, partial(_lower, platform=_name), platform=_name)
