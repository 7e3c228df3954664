"""Reading what a traced function does."""

import re
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal


def steps(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Its equations, and those of the functions, branches and loops in it."""
    for step in jaxpr.eqns:
        yield step
        for value in jax.tree.leaves(step.params):
            if hasattr(value, "eqns"):
                yield from steps(value)


def contents(jaxpr: Any) -> Iterator[object]:
    """Arrays and texts that tell all that it computes, with what it and its messages close over."""
    yield from getattr(jaxpr, "consts", ())
    jaxpr, numbers = getattr(jaxpr, "jaxpr", jaxpr), dict[Any, int]()

    def names(atoms: list) -> list:
        return [
            x.val if isinstance(x, Literal) else numbers.setdefault(x, len(numbers)) for x in atoms
        ]

    yield from names([*jaxpr.constvars, *jaxpr.invars])
    for step in jaxpr.eqns:
        yield from (step.primitive.name, *names([*step.invars, *step.outvars]))
        for value in jax.tree.leaves(step.params):
            if hasattr(value, "message_jaxpr"):  # a pass over the edges
                value = value.message_jaxpr([atom.aval for atom in step.invars])
            if hasattr(value, "eqns"):
                yield from contents(value)
            elif not callable(value) and not hasattr(value, "call_wrapped"):
                yield re.sub("0x[0-9a-f]+", "", repr(value))
    yield from names(jaxpr.outvars)
