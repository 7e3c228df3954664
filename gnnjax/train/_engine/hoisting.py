"""Splitting a function into the steps that depend on its argument and the steps that do not.

A function that is called on many blocks can then take the second kind of step only once.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
from jax.core import eval_jaxpr
from jax.extend.core import Var


class Hoisted(NamedTuple):
    """The two halves of a function. `finish(start(), argument)` equals `function(argument)`.

    Attributes:
        start: Takes the steps that do not depend on the argument, and returns the arrays that the
            other steps read.
        finish: Takes the other steps.
    """

    start: Callable[[], list[jax.Array]]
    finish: Callable[[list[jax.Array], Any], jax.Array]


def hoist(function: Callable[[Any], jax.Array], example: Any) -> Hoisted:
    """Splits a function from a pytree to one array, for arguments with the shapes of `example`.

    A call of a jitted function counts as one step.
    """
    traced = jax.make_jaxpr(function)(example)
    jaxpr = traced.jaxpr
    varying = set(jaxpr.invars)
    fixed_steps = []
    varying_steps = []
    for step in jaxpr.eqns:
        if varying.isdisjoint(_select_variables(step.invars)):
            fixed_steps.append(step)
        else:
            varying_steps.append(step)
            varying.update(step.outvars)

    read_later = set(_select_variables(jaxpr.outvars))
    for step in varying_steps:
        read_later.update(_select_variables(step.invars))
    handed_over = [
        result for step in fixed_steps for result in step.outvars if result in read_later
    ]

    def start() -> list[jax.Array]:
        first_half = jaxpr.replace(eqns=fixed_steps, invars=[], outvars=handed_over)
        return eval_jaxpr(first_half, traced.consts)

    def finish(arrays: list[jax.Array], argument: Any) -> jax.Array:
        second_half = jaxpr.replace(eqns=varying_steps, invars=[*handed_over, *jaxpr.invars])
        (result,) = eval_jaxpr(second_half, traced.consts, *arrays, *jax.tree.leaves(argument))
        return result

    return Hoisted(start, finish)


def _select_variables(atoms: Iterable[Any]) -> list[Var]:
    """Leaves the literals out of a step's operands."""
    return [atom for atom in atoms if isinstance(atom, Var)]
