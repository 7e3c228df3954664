"""Comparing the traces of one function for two numbers of rows.

Python may work anything out from `len(x)`, and a trace shows only the outcome: a literal, or the
branch that was taken. Two traces for different sizes show it by differing. They also differ in
harmless ways, so a signature leaves out shapes, the order of a product's factors, which `einsum`
chooses by size, and the arithmetic of indices.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from gnnjax._arrays import STEERING
from gnnjax.ops._jaxprs import called_jaxpr, inner_jaxprs, without_consts
from gnnjax.ops._rows import CALLS

# The signature of these is the sum of their operands', which no regrouping changes.
_REGROUPED = frozenset(
    """broadcast_in_dim convert_element_type copy dot_general mul pvary reduce_sum reshape squeeze
    transpose""".split()  # noqa: SIM905
)
# Parameters that do not depend on the number of rows.
_SETTINGS = ("axis", "dimension", "k", "reverse", "start_indices", "y")
_LARGEST_READ_CONSTANT = 4096  # in entries; a larger one is known by its shape


def compute_signature(trace: Any) -> list[int]:
    """Returns a number for each output of a jaxpr, which stands for how it is computed."""
    num_inputs = len(without_consts(trace).invars)
    return _sign_outputs(trace, [hash(("input", index)) for index in range(num_inputs)])


def _sign_outputs(trace: Any, given: Sequence[int]) -> list[int]:
    """Returns the signatures of a jaxpr's outputs, from the `given` ones of its inputs."""
    jaxpr = without_consts(trace)
    known = dict(zip(jaxpr.invars, given, strict=True))
    consts = map(_sign_constant, getattr(trace, "consts", ()))
    known.update(zip(jaxpr.constvars, consts, strict=False))

    def sign(atom: Any) -> int:
        """Returns the signature of a variable or a literal."""
        if isinstance(atom, Literal):
            return _sign_constant(atom.val)
        return known.get(atom, 0)

    for eqn in jaxpr.eqns:
        results = _sign_results(eqn, [sign(atom) for atom in eqn.invars])
        known.update(zip(eqn.outvars, results, strict=True))
    return [sign(atom) for atom in jaxpr.outvars]


def _sign_results(eqn: Any, operands: list[int]) -> list[int]:
    """Returns the signatures of an equation's results, from those of its `operands`."""
    name = eqn.primitive.name
    params = eqn.params
    if name == "iota" or (name == "name" and params["name"] == STEERING):
        return [0]
    if _is_index_arithmetic(eqn):
        # Sizes are in its scalars, to wrap or clip an index, and set how many steps a search takes.
        pairs = zip(eqn.invars, operands, strict=True)
        return [sum({sign for atom, sign in pairs if atom.aval.shape})] * len(eqn.outvars)
    if name in CALLS:
        return _sign_outputs(called_jaxpr(eqn), operands)
    if name in _REGROUPED:
        return [sum(operands)]

    if name in ("dynamic_slice", "dynamic_update_slice"):
        operands = _drop_idle_starts(eqn, operands)
    bodies = list(inner_jaxprs(eqn))
    if name == "gnnjax_fold":
        bodies.append(params["call"].message_jaxpr([atom.aval for atom in eqn.invars]))
    of_bodies = [compute_signature(body) for body in bodies]
    settings = [params.get(setting) for setting in _SETTINGS]
    description = repr((name, operands, settings, of_bodies))
    return [hash((description, index)) for index in range(len(eqn.outvars))]


def _drop_idle_starts(eqn: Any, operands: list[int]) -> list[int]:
    """Drops from a dynamic slice's `operands` the start on each axis that it covers in full.

    Such a start has no effect, but JAX wraps it by the axis's size.
    """
    shape = eqn.invars[0].aval.shape
    num_arrays = len(operands) - len(shape)
    window = eqn.params.get("slice_sizes") or eqn.invars[num_arrays - 1].aval.shape
    starts = operands[num_arrays:]
    active = [start for axis, start in enumerate(starts) if window[axis] != shape[axis]]
    return operands[:num_arrays] + active


def _is_index_arithmetic(eqn: Any) -> bool:
    """Tells whether an equation makes integers or booleans from others, not all of them scalars."""
    if not any(getattr(atom.aval, "shape", ()) for atom in eqn.invars):
        return False
    dtypes = [getattr(atom.aval, "dtype", float) for atom in [*eqn.invars, *eqn.outvars]]
    return not any(jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes)


def _sign_constant(value: Any) -> int:
    """Returns the signature of a literal or of a closed-over value.

    A tracer is known by its identity. An array of integers may be indices, and so gives 0.
    """
    if isinstance(value, jax.core.Tracer):
        return hash(("tracer", id(value)))
    aval = jax.typeof(value)
    is_inexact = jnp.issubdtype(aval.dtype, jnp.inexact)
    if jnp.issubdtype(aval.dtype, jax.dtypes.extended) or (aval.shape and not is_inexact):
        return 0
    if aval.size > _LARGEST_READ_CONSTANT:
        return hash(aval.shape)
    return hash(("constant", np.asarray(value).tobytes()))
