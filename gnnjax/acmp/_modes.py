"""A function with every derivative, made from a fast one that has only gradients.

diffrax makes a solve choose its adjoint beforehand. The *fast* ones support only reverse mode, and
only once. The *general* one also supports forward mode and higher derivatives, but is slower. We
want a plain `jax.grad` to get the first, and anything else the second, without being told.

`jax.custom_vjp` would forbid forward mode, so this uses `jax.custom_jvp`. JAX finds a gradient by
transposing the linear map from tangents to tangents that such a rule computes. Here that map is a
primitive of our own, `_linear_p`, with two implementations:

- if it is run, as in forward mode, it is the general function's Jacobian-vector product;
- if it is transposed, as for a gradient, it is the fast function's vector-Jacobian product.

A higher derivative must differentiate the fast function's value and gradient in turn. It cannot,
so their inputs pass through `stop_gradient`, and `_differentiate_as` gives them the derivatives of
their general equals. Nothing of the general function is traced until it is needed.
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


def call_in_every_mode(fast: Function, general: Function, arguments: Any) -> tuple[jax.Array, Any]:
    """Returns `fast(arguments)`, with `general` standing in for all derivatives but the gradient.

    The two must compute the same, and neither may close over a traced value.
    """
    arrays, static = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def call_on_leaves(function: Function, leaves: list) -> tuple[jax.Array, Any]:
        """Calls the function on the arguments, with these leaves as their arrays."""
        return function(eqx.combine(jax.tree.unflatten(structure, leaves), static))

    return _call(partial(call_on_leaves, fast), partial(call_on_leaves, general), leaves)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _call(fast: Callable, general: Callable, leaves: list) -> tuple[jax.Array, Any]:
    """Calls the fast function on a list of arrays. Only the derivative rule uses `general`.

    Both map `leaves` to the same `(array, auxiliary)`, and only the array has a derivative. A
    gradient goes through `fast`; forward mode and higher derivatives go through `general`.
    """
    with ignoring_manual_meshes():
        return fast(leaves)


@partial(_call.defjvp, symbolic_zeros=True)
def _call_jvp(fast: Callable, general: Callable, primals: tuple, tangents: tuple) -> tuple:
    """Computes `_call`'s output by the fast function, and leaves its tangent to `_linear_p`."""
    (leaves,) = primals
    (leaf_tangents,) = tangents
    # Only the leaves that have a tangent are differentiated. The others may be integers.
    perturbed = [
        index
        for index, tangent in enumerate(leaf_tangents)
        if not isinstance(tangent, SymbolicZero)
    ]

    def select_perturbed(values: Sequence) -> list:
        """Selects, from one value for each leaf, those of the perturbed leaves."""
        return [values[index] for index in perturbed]

    def fix_unperturbed(function: Callable, leaves: list) -> Callable:
        """Turns a function of all the leaves into one of the perturbed leaves alone."""

        def call_with(*perturbed_leaves: jax.Array) -> Any:
            """Calls the function with these in the places of the perturbed leaves."""
            all_leaves = list(leaves)
            for index, leaf in zip(perturbed, perturbed_leaves, strict=True):
                all_leaves[index] = leaf
            return function(all_leaves)

        return call_with

    def compute_general_output(leaves: list) -> jax.Array:
        """Computes the general function's array, without its auxiliary output."""
        output, _ = general(leaves)
        return output

    def compute_general_gradients(leaves: list, cotangent: jax.Array) -> tuple:
        """Computes the general function's vector-Jacobian product."""
        function = fix_unperturbed(compute_general_output, leaves)
        _, general_vjp = jax.vjp(function, *select_perturbed(leaves))
        return general_vjp(cotangent)

    def push_forward(residuals: tuple, tangents: Sequence[jax.Array]) -> jax.Array:
        """Maps the perturbed leaves' tangents to the output's, by the general function."""
        leaves, _ = residuals
        function = fix_unperturbed(compute_general_output, leaves)
        primals = select_perturbed(leaves)
        _, output_tangent = jax.jvp(function, primals, list(tangents))
        return output_tangent

    def pull_back(residuals: tuple, cotangent: jax.Array) -> tuple:
        """Maps the output's cotangent to the perturbed leaves', by the fast function."""
        leaves, fast_vjp = residuals
        with ignoring_manual_meshes():
            gradients = fast_vjp(lax.stop_gradient(cotangent))
        return _differentiate_as(compute_general_gradients, gradients, (leaves, cotangent))

    stopped = lax.stop_gradient(leaves)
    with ignoring_manual_meshes():
        output, fast_vjp, auxiliary = jax.vjp(
            fix_unperturbed(fast, stopped), *select_perturbed(stopped), has_aux=True
        )
    output = _differentiate_as(compute_general_output, output, (leaves,))
    output_tangent = _apply_linear_map(
        push_forward,
        pull_back,
        residuals=(leaves, fast_vjp),
        tangents=select_perturbed(leaf_tangents),
        output_type=jax.typeof(output),
    )
    return (output, auxiliary), (output_tangent, jax.tree.map(_make_zero_tangent, auxiliary))


def _make_zero_tangent(x: Any) -> SymbolicZero:
    """Makes the tangent of an output that has no derivative."""
    return SymbolicZero(jax.typeof(x).to_tangent_aval())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiate_as(function: Callable, value: Any, arguments: tuple) -> Any:
    """Returns `value`, which must equal `function(*arguments)`, with that call's derivatives."""
    return value


@_differentiate_as.defjvp
def _differentiate_as_jvp(function: Callable, primals: tuple, tangents: tuple) -> tuple:
    """Takes the tangent from `function`, and ignores the one that `value` came with."""
    value, arguments = primals
    _, argument_tangents = tangents
    value = _differentiate_as(function, value, arguments)  # again, for the next derivative
    _, tangent = jax.jvp(function, arguments, argument_tangents)
    return value, tangent


def _apply_linear_map(
    forward: Callable, backward: Callable, residuals: Any, tangents: list, output_type: Any
) -> jax.Array:
    """Returns `forward(residuals, tangents)`, whose transpose is `backward(residuals, cotangent)`.

    The map is linear in `tangents`, and `residuals` is a pytree of whatever else it needs. The
    primitive's operands are the leaves of `residuals`, followed by the tangents.
    """
    leaves, structure = jax.tree.flatten(residuals)

    def forward_from_leaves(leaves: Sequence, tangents: Sequence) -> jax.Array:
        """Calls `forward` with the residuals rebuilt from their leaves."""
        return forward(jax.tree.unflatten(structure, leaves), tangents)

    def backward_from_leaves(leaves: Sequence, cotangent: jax.Array) -> tuple:
        """Calls `backward` with the residuals rebuilt from their leaves."""
        return backward(jax.tree.unflatten(structure, leaves), cotangent)

    return _linear_p.bind(
        *leaves,
        *tangents,
        forward=forward_from_leaves,
        backward=backward_from_leaves,
        num_residuals=len(leaves),
        output_type=output_type,
    )


def _evaluate_linear(
    *operands: jax.Array, forward: Callable, num_residuals: int, **_: Any
) -> jax.Array:
    """Runs the linear map forward.

    It returns `forward(residuals, tangents)`, where the first `num_residuals` operands are the
    residuals and the rest are the tangents.
    """
    return forward(operands[:num_residuals], operands[num_residuals:])


def _differentiate_linear(operands: Sequence, tangents: Sequence, **params: Any) -> tuple:
    """Differentiates the linear map as its forward implementation, for a higher derivative.

    It returns the output and its tangent. `params` are those of `_evaluate_linear`.
    """
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(partial(_evaluate_linear, **params), list(operands), tangents)


def _transpose_linear(
    cotangent: Any, *operands: Any, backward: Callable, num_residuals: int, **_: Any
) -> list:
    """Runs the linear map backward, and returns a cotangent or None for each operand.

    The first `num_residuals` operands get None, as does any other that is not an undefined primal.
    """
    gradients = backward(operands[:num_residuals], ad.instantiate_zeros(cotangent))
    cotangents = [None] * num_residuals
    for operand, gradient in zip(operands[num_residuals:], gradients, strict=True):
        if ad.is_undefined_primal(operand):
            cotangents.append(gradient)
        else:  # JAX knows this tangent's value, so it wants no cotangent for it
            cotangents.append(None)
    return cotangents


def _batch_linear(
    operands: Sequence,
    axes: Sequence,
    *,
    forward: Callable,
    backward: Callable,
    num_residuals: int,
    output_type: Any,
) -> tuple:
    """Batches the linear map as another of its kind, so that it still has both implementations.

    `axes` holds each operand's mapped axis, or None. It returns the output and its mapped axis, 0.
    """
    operands_and_axes = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in operands_and_axes if axis is not None)
    # `backward` gives every cotangent a leading batch axis, so every tangent must have one too.
    tangents = [
        batching.bdim_at_front(tangent, axis, size)
        for tangent, axis in operands_and_axes[num_residuals:]
    ]
    in_axes = (tuple(axes[:num_residuals]), 0)
    output = _apply_linear_map(
        jax.vmap(forward, in_axes),
        jax.vmap(backward, in_axes),
        residuals=tuple(operands[:num_residuals]),
        tangents=tangents,
        output_type=jax.typeof(jnp.zeros((size, *output_type.shape), output_type.dtype)),
    )
    return output, 0


_linear_p = Primitive("gnnjax_linear")
_linear_p.def_impl(_evaluate_linear)
_linear_p.def_abstract_eval(lambda *_, output_type, **__: output_type)
ad.primitive_jvps[_linear_p] = _differentiate_linear
ad.primitive_transposes[_linear_p] = _transpose_linear
batching.primitive_batchers[_linear_p] = _batch_linear
mlir.register_lowering(_linear_p, mlir.lower_fun(_evaluate_linear, multiple_results=False))
