"""Helpers for reading jaxprs."""

import re
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Literal


def steps(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Yields a jaxpr's equations, and those of the functions, branches and loops in it."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in inner_jaxprs(eqn):
            yield from steps(inner)


def inner_jaxprs(eqn: JaxprEqn) -> Iterator[Any]:
    """Yields the jaxprs, open or closed, among an equation's parameters."""
    return filter(_is_jaxpr, jax.tree.leaves(eqn.params))


def without_prints(trace: Any) -> Any:
    """Returns a jaxpr without the equations that give nothing, as `jax.debug.print`.

    The result is only to be read: it declares no effects, so all its unused steps count as dead.
    """
    if not _is_jaxpr(trace) or not trace.effects:
        return trace
    jaxpr = without_consts(trace)
    if jaxpr is not trace:
        return trace.replace(jaxpr=without_prints(jaxpr))
    eqns = []
    for eqn in jaxpr.eqns:
        if eqn.effects:
            eqn = eqn.replace(params=jax.tree.map(without_prints, eqn.params), effects=frozenset())
        if eqn.outvars:
            eqns.append(eqn)
    return jaxpr.replace(eqns=eqns, effects=frozenset())


def contents(jaxpr: Any) -> Iterator[object]:
    """Yields arrays, numbers and texts that together identify what a jaxpr computes.

    They include its constants and the messages of its folds, which its printed form leaves out.
    """
    yield from getattr(jaxpr, "consts", ())
    jaxpr = without_consts(jaxpr)
    numbers: dict[Any, int] = {}

    def identify(atoms: list) -> Iterator[object]:
        """Yields each literal's value, and each variable's number in order of first appearance."""
        for atom in atoms:
            if isinstance(atom, Literal):
                yield atom.val
            else:
                yield numbers.setdefault(atom, len(numbers))

    yield from identify([*jaxpr.constvars, *jaxpr.invars])
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        yield from identify([*eqn.invars, *eqn.outvars])
        for param in jax.tree.leaves(eqn.params):
            if hasattr(param, "message_jaxpr"):  # a `FoldCall`
                yield from contents(param.message_jaxpr([atom.aval for atom in eqn.invars]))
            elif _is_jaxpr(param):
                yield from contents(param)
            elif not callable(param) and not hasattr(param, "call_wrapped"):
                # Functions are skipped and addresses removed, since they differ between traces.
                yield re.sub("0x[0-9a-f]+", "", repr(param))
    yield from identify(jaxpr.outvars)


def without_consts(jaxpr: Any) -> Any:
    """Returns the jaxpr inside a closed jaxpr, or an open jaxpr as it is."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def called_jaxpr(eqn: JaxprEqn) -> Any:
    """Returns the jaxpr that a call, such as `jit` or `custom_jvp_call`, runs."""
    return eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]


def count_scan_operands(params: dict) -> tuple[int, int]:
    """Returns how many of a scan's operands are constants, and how many are carried."""
    if "ft_in" not in params:  # before JAX 0.12
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def _is_jaxpr(param: Any) -> bool:
    """Tells whether an equation's parameter is a jaxpr, open or closed."""
    return hasattr(param, "eqns")
