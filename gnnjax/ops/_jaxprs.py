"""Reading what a traced function does."""

from collections.abc import Iterator

import jax
from jax.extend.core import Jaxpr, JaxprEqn


def steps(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Its equations, and those of the functions, branches and loops in it."""
    for step in jaxpr.eqns:
        yield step
        for value in jax.tree.leaves(step.params):
            if hasattr(value, "eqns"):
                yield from steps(value)
