"""Turning a user's function of rows, and its tables, into a message for `fold` and its inputs.

A kernel calls a message on blocks of any size, and after the caller's trace has ended. So the
function is checked to treat its rows independently, and is traced once for a single edge. What it
closed over, such as weights, becomes shared inputs, which gives those their gradients.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from gnnjax.ops._inputs import NO_INPUTS, Inputs, Message, gathered_shapes
from gnnjax.ops._jaxprs import steps, without_prints
from gnnjax.ops._own_rows import find_own_row_lookups
from gnnjax.ops._rows import CALLS, ELEMENTWISE, keeps_rows_apart
from gnnjax.ops._signature import compute_signature

# From the rows of the senders', the receivers' and the edges' tables, to a row for each edge.
RowFunction = Callable[[Any, Any, Any], Any]

# The numbers of rows to trace with. They are primes, and no other axis is likely to match both.
_PRIMES = (10_007, 10_009)
_ADVICE = (
    "to do that, get the edges' rows with ops.gather, compute on those, and pass the result as "
    "edge="
)


class TracedFunction(NamedTuple):
    """A user's function of rows, in the form that `fold` takes.

    Attributes:
        message: Takes any number of rows of `inputs`.
        inputs: The user's tables, and as shared what it closed over, all under the name "given".
        result: The shapes and dtypes of its result, for some number of rows.
        is_elementwise: Each entry of its result depends on the same entry of its arguments alone.
    """

    message: Message
    inputs: Inputs
    result: Any
    is_elementwise: bool


def trace_row_function(
    name: str, function: RowFunction, sender: Any, receiver: Any, edge: Any
) -> TracedFunction:
    """Checks a user's function and traces it, so that a kernel can apply it to any block of edges.

    `name` is the argument that it was passed as, for errors.
    """
    if not callable(function):
        raise TypeError(
            f"{name} must be a function of (sender, receiver, edge), got {type(function).__name__}"
        )
    if not jax.tree.leaves((sender, receiver, edge)):
        raise ValueError(f"{name} has no inputs; pass at least one of sender=, receiver= and edge=")
    inputs = NO_INPUTS.plus(
        sender={"given": jax.tree.map(jnp.asarray, sender)},
        receiver={"given": jax.tree.map(jnp.asarray, receiver)},
        edge={"given": jax.tree.map(jnp.asarray, edge)},
    )

    def call(rows: Inputs) -> Any:
        """Calls the user's function, with matrix products in full precision on every device."""
        with jax.default_matmul_precision("highest"):
            return function(*_user_tables(rows))

    traces, result = _trace_with_prime_rows(name, call, inputs)
    _check_result_has_rows(name, result)
    _check_rows_stay_apart(name, traces)

    one_edge = _trace_one_edge(name, call, inputs, traces[0], result)
    message = _vectorize(one_edge.jaxpr, jax.tree.structure(result))
    inputs = inputs.plus(shared={"given": [jnp.asarray(const) for const in one_edge.consts]})
    is_elementwise = all(_is_elementwise(eqn) for eqn in steps(traces[0].jaxpr))
    return TracedFunction(message, inputs, result, is_elementwise)


def _user_tables(rows: Inputs) -> tuple[Any, Any, Any]:
    """Returns the three arguments of a user's function, out of all that a message gets.

    They are the rows of `sender`, `receiver` and `edge`, each None if it was not passed.
    """
    return rows.sender["given"], rows.receiver["given"], rows.edge["given"]


def _trace_with_prime_rows(name: str, call: Message, inputs: Inputs) -> tuple[tuple, Any]:
    """Returns a function's jaxpr for each of `_PRIMES` rows, and the first one's result shapes.

    The result is `((first, second), shapes)`, with closed jaxprs. `call` also runs once on two rows
    of zeros, and `name` is what errors call it. Changing a module's state raises ValueError.
    """
    try:
        # It first runs in the caller's own trace, where a Flax module can make its parameters.
        # Its zeros may well give a NaN, which is not an error.
        with jax.debug_nans(False), jax.debug_infs(False):
            call(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), gathered_shapes(inputs, 2)))
        first, result = jax.make_jaxpr(call, return_shape=True)(gathered_shapes(inputs, _PRIMES[0]))
        second = jax.make_jaxpr(call)(gathered_shapes(inputs, _PRIMES[1]))
    except flax.errors.TraceContextError as error:
        raise ValueError(
            f"{name} changes a module's state, as dropout and batch norms do; {_ADVICE}"
        ) from error
    except (TypeError, ValueError) as error:
        error.add_note(
            f"{name} is called on a block of edges at a time, and gets None for an argument that "
            "was not passed. Pass each array that has one row per node or edge as sender=, "
            "receiver= or edge=."
        )
        raise
    return (first, second), result


def _trace_one_edge(name: str, call: Message, inputs: Inputs, many: Any, result: Any) -> Any:
    """Returns a function's closed jaxpr for one edge, whose results are one row of `result`.

    `many` and `result` are the jaxpr and the result shapes that `_trace_with_prime_rows` gave. If
    the function computes something else for two rows, it raises ValueError, which calls it `name`.
    """
    signature = compute_signature(many)
    expected_shapes = jax.tree.map(lambda x: (1, *x.shape[1:]), result)
    traced, one_result = jax.make_jaxpr(call, return_shape=True)(gathered_shapes(inputs))
    has_one_row = jax.tree.map(jnp.shape, one_result) == expected_shapes
    if has_one_row and compute_signature(traced) == signature:
        return traced
    if compute_signature(jax.make_jaxpr(call)(gathered_shapes(inputs, 2))) != signature:
        _refuse_reading_number(name)

    # The function treats a single row differently, as `squeeze` does.
    def call_on_two_copies(rows: Inputs) -> Any:
        """Calls the function on the row twice over, and keeps the first result."""
        doubled = jax.tree.map(lambda x: jnp.concatenate([x, x]), rows)
        return jax.tree.map(lambda x: x[:1], call(doubled))

    return jax.make_jaxpr(call_on_two_copies)(gathered_shapes(inputs))


def _vectorize(jaxpr: Any, result_tree: Any) -> Message:
    """Makes a message for any number of edges from a jaxpr for one edge.

    `jaxpr` is open, and its constants must be in the inputs as `shared["given"]`. `result_tree` is
    the pytree structure that the message gives to the jaxpr's outputs.
    """

    def message(rows: Inputs) -> Any:
        """Maps the jaxpr over the rows, with its constants taken from the shared inputs."""

        def evaluate_one_edge(*row: jax.Array) -> list[jax.Array]:
            """Evaluates the jaxpr, which expects and gives a leading axis of one row."""
            results = jax.core.eval_jaxpr(jaxpr, rows.shared["given"], *(x[None] for x in row))
            return [jnp.squeeze(x, 0) for x in results]

        tables = jax.tree.leaves(_user_tables(rows))
        if jaxpr.effects:
            # `vmap` would write out a `jax.debug.print` once for each row of the block.
            results = jax.lax.map(lambda row: evaluate_one_edge(*row), tables)
        else:
            results = jax.vmap(evaluate_one_edge)(*tables)
        return jax.tree.unflatten(result_tree, results)

    return message


def _check_result_has_rows(name: str, result: Any) -> None:
    """Requires a row for each edge in each array of a result that was traced with `_PRIMES[0]`."""
    for path, rows in jax.tree.leaves_with_path(result):
        if rows.shape[:1] != (_PRIMES[0],):
            shape = ["rows" if size == _PRIMES[0] else str(size) for size in rows.shape]
            raise ValueError(
                f"{name}(...){jax.tree_util.keystr(path)} must have a row for each edge that it is "
                f"given, got shape [{', '.join(shape)}]"
            )


def _check_rows_stay_apart(name: str, traces: tuple) -> None:
    """Requires that a function treat its rows independently, given its jaxprs for `_PRIMES`.

    It raises ValueError, which calls the function `name`, if that mixes rows, draws random numbers
    that they would share, or reads their number.
    """
    first, second = map(_keep_needed_steps, traces)
    suspects = _find_mixing_primitives(first, _PRIMES[0])
    # With one prime alone, the cause may be another axis that happens to have that size.
    if suspects and _find_mixing_primitives(second, _PRIMES[1]):
        if any(primitive.startswith("random_") for primitive in suspects):
            raise ValueError(
                f"{name} draws random numbers, which every edge would share; draw them outside the "
                "function and pass them as edge=, or pass a key for each edge as edge="
            )
        cause = (
            "depends on their positions" if suspects[0] == "iota" else "may combine or move them"
        )
        raise ValueError(
            f"{name} must treat its rows independently, but its {suspects[0]} {cause}; {_ADVICE}"
        )
    if _describe_constants(first, _PRIMES[0]) != _describe_constants(second, _PRIMES[1]):
        _refuse_reading_number(name)


def _refuse_reading_number(name: str) -> NoReturn:
    """Raises the ValueError that says that the function `name` depends on how many rows it gets."""
    raise ValueError(
        f"{name} must treat its rows independently, but it depends on the number of rows; {_ADVICE}"
    )


def _keep_needed_steps(trace: Any) -> Any:
    """Returns a closed jaxpr without the steps that no result needs, or that only a print does."""
    needed, _ = dce_jaxpr(without_prints(trace.jaxpr), [True] * len(trace.out_avals), True)
    return ClosedJaxpr(needed, trace.consts)


def _find_mixing_primitives(trace: Any, prime: int) -> list[str]:
    """Names the primitives that may mix the rows of a closed jaxpr, which has `prime` of them."""
    suspects = [eqn for eqn in steps(trace) if not keeps_rows_apart(eqn, [prime])]
    if not suspects:
        return []
    lookups = find_own_row_lookups(trace, prime)
    return [eqn.primitive.name for eqn in suspects if id(eqn) not in lookups]


def _describe_constants(trace: Any, prime: int) -> list[object]:
    """Lists the bytes of a closed jaxpr's literals, and the shapes of what it closes over.

    It leaves out those by which each of the `prime` rows looks itself up.
    """
    lookups = find_own_row_lookups(trace, prime)
    atoms = [atom for eqn in steps(trace) if id(eqn) not in lookups for atom in eqn.invars]
    atoms += trace.jaxpr.outvars
    literals = [np.asarray(atom.val).tobytes() for atom in atoms if isinstance(atom, Literal)]
    shapes = [np.shape(const) for const in trace.consts if id(const) not in lookups]
    return [*literals, *shapes]


def _is_elementwise(eqn: Any) -> bool:
    """Tells whether an equation works entry by entry, only calls others, or takes only scalars."""
    name = eqn.primitive.name
    return name in ELEMENTWISE or name in CALLS or not any(atom.aval.shape for atom in eqn.invars)
