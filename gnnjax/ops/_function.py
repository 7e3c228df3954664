"""From a user's function of rows, and its tables, to a message and its inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.errors
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

from gnnjax._arrays import check_count, is_traced
from gnnjax.graph._check import check_range, count_nodes, ends_of
from gnnjax.graph._share import share_of
from gnnjax.graph._sparse import is_sparse
from gnnjax.ops._fold import NO_INPUTS, Inputs, one_row
from gnnjax.ops._jaxprs import steps
from gnnjax.ops._rows import CALLS, ELEMENTWISE, keeps_rows_apart

# From the rows of the senders', the receivers' and the edges' tables, to a row for each edge.
RowFunction = Callable[[Any, Any, Any], Any]

_ROWS = (10_007, 10_009)  # primes, which no other axis is likely to have both of
_WAY_OUT = "for that, take the edges' rows by ops.gather, and pass the result as edge="


class Function(NamedTuple):
    """A user's function, with what it closed over among its inputs.

    Attributes:
        message: Takes any number of rows of `inputs`.
        inputs: The tables, under the name "given".
        result: The shapes and dtypes of its result, for a few rows.
        elementwise: Each entry of its result depends on the same entry of its arguments alone.
    """

    message: Callable[[Inputs], Any]
    inputs: Inputs
    result: Any
    elementwise: bool


def sizes(
    graph: jraph.GraphsTuple, senders: Any, receivers: Any, num_receivers: int | None
) -> tuple[int | None, int]:
    """The numbers of senders and receivers. Their tables stand in where the graph cannot tell."""
    if num_receivers is not None:
        if not jax.export.is_symbolic_dim(num_receivers):
            check_count("num_receivers", num_receivers, minimum=0)
        if share_of(graph) is not None:
            raise ValueError(
                "num_receivers does not work on a mesh, which spreads one set of nodes"
            )
        _check_relation(graph, num_senders := _first_count(senders), num_receivers)
        return num_senders, num_receivers
    unknown = graph.nodes is None and is_traced(graph.n_node) and share_of(graph) is None
    count = _first_count((senders, receivers)) if unknown else None
    count = count_nodes(graph) if count is None else count
    return count, count


def _check_relation(graph: jraph.GraphsTuple, num_senders: int | None, num_receivers: int) -> None:
    """Swapped ends would give finite numbers. The indices show it, or under `jit` a layout."""
    if not all(
        isinstance(count, int | np.integer | None) for count in (num_senders, num_receivers)
    ):
        return
    if not is_traced((graph.senders, graph.receivers)):
        check_range(*ends_of(graph), 2**31 if num_senders is None else num_senders, num_receivers)
    elif (layout := getattr(graph, "layout", None)) is not None:
        made_for = tuple(
            len(x.starts) - 1 for x in (layout.runs_by_sender, layout.runs_by_receiver)
        )
        if made_for[0] != made_for[1] and made_for == (num_receivers, num_senders):
            raise ValueError(
                f"the graph was prepared for {made_for[0]} senders and {made_for[1]} receivers, "
                "so its ends seem to be swapped"
            )


def check_tables(name: str, tables: Any, axis: str, count: int | None) -> None:
    for path, table in jax.tree.leaves_with_path(tables, is_leaf=is_sparse):
        label = name + jax.tree_util.keystr(path)
        if is_sparse(table):
            raise TypeError(f"{label} is sparse, and must be dense; use ops.project first")
        if not (hasattr(table, "shape") and hasattr(table, "dtype")):
            raise TypeError(f"{label} must be a NumPy or JAX array, got {type(table).__name__}")
        if table.shape[:1] != (count,):
            raise ValueError(
                f"{label} must have shape [{axis}={count}, ...], got {list(table.shape)}"
            )


def trace(name: str, function: RowFunction, sender: Any, receiver: Any, edge: Any) -> Function:
    """Traces it for one edge, so that a kernel can apply it to a block of any size."""
    if not callable(function):
        raise TypeError(
            f"{name} must be a function of (sender, receiver, edge), got {type(function).__name__}"
        )
    if not jax.tree.leaves((sender, receiver, edge)):
        raise ValueError(f"{name} has no rows to read; pass sender=, receiver= or edge=")
    tables = {"sender": sender, "receiver": receiver, "edge": edge}
    inputs = NO_INPUTS.plus(
        **{k: {"given": jax.tree.map(jnp.asarray, v)} for k, v in tables.items()}
    )

    def call(rows: Inputs) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*(part["given"] for part in rows[:3]))

    def padded(rows: Inputs) -> Any:
        doubled = jax.tree.map(lambda x: jnp.concatenate([x, x]), rows)
        return jax.tree.map(lambda x: x[:1], call(doubled))

    try:
        # First in the caller's own trace, where a Flax module can make its parameters.
        with jax.debug_nans(False), jax.debug_infs(False):
            call(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), one_row(inputs, 2)))
        many, result = jax.make_jaxpr(call, return_shape=True)(one_row(inputs, _ROWS[0]))
        other = jax.make_jaxpr(call)(one_row(inputs, _ROWS[1]))
    except flax.errors.TraceContextError as error:
        raise ValueError(
            f"{name} changes a module's state, as dropout and batch norms do; {_WAY_OUT}"
        ) from error
    except (TypeError, ValueError) as error:
        error.add_note(
            f"{name} gets a few edges at a time, and None for a table that was not passed. "
            "Pass an array with a row for each node or edge as sender=, receiver= or edge=."
        )
        raise
    _check_rows_stay_apart(name, (many, other), result)
    wanted = jax.tree.map(lambda x: (1, *x.shape[1:]), result)
    traced, shapes = jax.make_jaxpr(call, return_shape=True)(one_row(inputs))
    if jax.tree.map(jnp.shape, shapes) != wanted:  # it squeezes
        traced = jax.make_jaxpr(padded)(one_row(inputs))
    jaxpr, structure = traced.jaxpr, jax.tree.structure(result)

    def message(rows: Inputs) -> Any:
        def of_one(*row: jax.Array) -> list[jax.Array]:
            results = jax.core.eval_jaxpr(jaxpr, rows.shared["given"], *(x[None] for x in row))
            return [jnp.squeeze(x, 0) for x in results]

        leaves = jax.tree.leaves([part["given"] for part in rows[:3]])
        return jax.tree.unflatten(structure, jax.vmap(of_one)(*leaves))

    inputs = inputs.plus(shared={"given": [*map(jnp.asarray, traced.consts)]})
    return Function(message, inputs, result, all(map(_is_elementwise, steps(many.jaxpr))))


def _first_count(tables: Any) -> int | None:
    shapes = (getattr(table, "shape", ()) for table in jax.tree.leaves(tables, is_leaf=is_sparse))
    return next((shape[0] for shape in shapes if shape), None)


def _check_rows_stay_apart(name: str, traces: tuple, result: Any) -> None:
    """From its jaxprs for each of `_ROWS`, and its result for the first."""
    for path, rows in jax.tree.leaves_with_path(result):
        if rows.shape[:1] != _ROWS[:1]:
            shape = ["rows" if size == _ROWS[0] else str(size) for size in rows.shape]
            raise ValueError(
                f"{name}(...){jax.tree_util.keystr(path)} must have a row for each edge that it is "
                f"given, got shape [{', '.join(shape)}]"
            )
    used = [dce_jaxpr(trace.jaxpr, [True] * len(trace.out_avals))[0] for trace in traces]
    doubts = [
        [step.primitive.name for step in steps(jaxpr) if not keeps_rows_apart(step, [prime])]
        for jaxpr, prime in zip(used, _ROWS, strict=True)
    ]
    if all(doubts) and any(kind.startswith("random_") for kind in doubts[0]):
        raise ValueError(
            f"{name} draws random numbers, which every edge would share; "
            "draw them outside, and pass them or a key for each edge as edge="
        )
    if all(doubts):
        cause = "reads their places" if doubts[0][0] == "iota" else "may combine or move them"
        raise ValueError(
            f"{name} must treat its rows independently, but its {doubts[0][0]} {cause}; {_WAY_OUT}"
        )
    if _constants(traces[0]) != _constants(traces[1]):
        raise ValueError(
            f"{name} must treat its rows independently, but it reads their number; {_WAY_OUT}"
        )


def _constants(trace: Any) -> list[object]:
    """Its literals, and the shapes of what it closes over."""
    atoms = [*(x for step in steps(trace) for x in step.invars), *trace.jaxpr.outvars]
    literals = [np.asarray(x.val).tobytes() for x in atoms if isinstance(x, Literal)]
    return [*literals, *map(np.shape, trace.consts)]


def _is_elementwise(step: Any) -> bool:
    name = step.primitive.name
    return name in ELEMENTWISE or name in CALLS or not any(x.aval.shape for x in step.invars)
