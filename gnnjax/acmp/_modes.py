"""One function from two: a fast one that has only gradients, and one that has every derivative.

diffrax makes a solve choose between them. JAX finds a gradient by transposing the forward-mode
rule, so here that rule is a primitive: run, it is the general function's derivative, and
transposed, the fast one's gradient. Nothing of the general one is traced until it is needed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gnnjax.acmp._equinox import ignoring_manual_meshes

# From a pytree of arguments to an array, and to a pytree that has no derivative.
Function = Callable[[Any], tuple[jax.Array, Any]]


def in_every_mode(fast: Function, general: Function, arguments: Any) -> tuple[jax.Array, Any]:
    """Neither function may close over a traced value."""
    arrays, static = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def on_leaves(function: Function) -> Callable:
        return lambda leaves: function(eqx.combine(jax.tree.unflatten(structure, leaves), static))

    return _call(on_leaves(fast), on_leaves(general), leaves)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _call(fast: Callable, general: Callable, leaves: list) -> tuple[jax.Array, Any]:
    with ignoring_manual_meshes():
        return fast(leaves)


@partial(_call.defjvp, symbolic_zeros=True)
def _call_jvp(fast: Callable, general: Callable, primals: tuple, tangents: tuple) -> tuple:
    (leaves,), (tangents,) = primals, tangents
    moved = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

    def of_moved(function: Callable, leaves: list) -> Callable:
        def with_new(*new: jax.Array) -> Any:
            changed = dict(zip(moved, new, strict=True))
            return function([changed.get(index, leaf) for index, leaf in enumerate(leaves)])

        return with_new

    def forward(known: tuple, changes: Sequence[jax.Array]) -> jax.Array:
        at = [known[0][i] for i in moved]
        return jax.jvp(of_moved(lambda x: general(x)[0], known[0]), at, list(changes))[1]

    def general_backward(leaves: list, cotangent: jax.Array) -> tuple:
        function = of_moved(lambda x: general(x)[0], leaves)
        return jax.vjp(function, *(leaves[i] for i in moved))[1](cotangent)

    def backward(known: tuple, cotangent: jax.Array) -> tuple:
        leaves, pull = known
        with ignoring_manual_meshes():
            gradients = pull(lax.stop_gradient(cotangent))
        return _as_if(general_backward, gradients, (leaves, cotangent))

    fixed = lax.stop_gradient(leaves)
    with ignoring_manual_meshes():
        result, pull, rest = jax.vjp(
            of_moved(fast, fixed), *(fixed[i] for i in moved), has_aux=True
        )
    result = _as_if(lambda leaves: general(leaves)[0], result, (leaves,))
    change = _linear(
        forward, backward, (leaves, pull), [tangents[i] for i in moved], jax.typeof(result)
    )
    return (result, rest), (change, jax.tree.map(_no_change, rest))


def _no_change(x: Any) -> SymbolicZero:
    return SymbolicZero(jax.typeof(x).to_tangent_aval())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_if(function: Callable, value: Any, arguments: tuple) -> Any:
    """`value`, which equals `function(*arguments)` and is differentiated as that."""
    return value


@_as_if.defjvp
def _as_if_jvp(function: Callable, primals: tuple, tangents: tuple) -> tuple:
    return _as_if(function, *primals), jax.jvp(function, primals[1], tangents[1])[1]


def _linear(
    forward: Callable, backward: Callable, known: Any, changes: list, like: Any
) -> jax.Array:
    """`forward(known, changes)`, whose transpose is `backward(known, cotangent)`."""
    leaves, structure = jax.tree.flatten(known)
    return _linear_p.bind(
        *leaves,
        *changes,
        forward=lambda leaves, changes: forward(jax.tree.unflatten(structure, leaves), changes),
        backward=lambda leaves, cotangent: backward(
            jax.tree.unflatten(structure, leaves), cotangent
        ),
        count=len(leaves),
        like=like,
    )


def _run(*operands: jax.Array, forward: Callable, count: int, **_: Any) -> jax.Array:
    return forward(operands[:count], operands[count:])


def _jvp(operands: Sequence, tangents: Sequence, **params: Any) -> tuple:
    return jax.jvp(partial(_run, **params), list(operands), [*map(ad.instantiate_zeros, tangents)])


def _transpose(cotangent: Any, *operands: Any, backward: Callable, count: int, **_: Any) -> list:
    results = backward(operands[:count], ad.instantiate_zeros(cotangent))
    pairs = zip(operands[count:], results, strict=True)
    return [None] * count + [x if ad.is_undefined_primal(operand) else None for operand, x in pairs]


def _batch(
    operands: Sequence,
    axes: Sequence,
    *,
    forward: Callable,
    backward: Callable,
    count: int,
    like: Any,
) -> tuple:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    changes = [batching.bdim_at_front(x, axis, size) for x, axis in pairs[count:]]
    forward, backward = (jax.vmap(f, (tuple(axes[:count]), 0)) for f in (forward, backward))
    like = jax.typeof(jnp.zeros((size, *like.shape), like.dtype))
    return _linear(forward, backward, tuple(operands[:count]), changes, like), 0


_linear_p = Primitive("gnnjax_linear")
_linear_p.def_impl(_run)
_linear_p.def_abstract_eval(lambda *_, like, **__: like)
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch
mlir.register_lowering(_linear_p, mlir.lower_fun(_run, multiple_results=False))
