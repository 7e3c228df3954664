"""From a user's function of rows, and its tables, to a message and its inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph
from jax.extend.core import Jaxpr

from gnnjax._arrays import check_count, is_traced
from gnnjax.graph._check import count_nodes
from gnnjax.graph._share import share_of
from gnnjax.graph._sparse import is_sparse
from gnnjax.ops._fold import NO_INPUTS, Inputs, one_row
from gnnjax.ops._jaxprs import steps

# From the rows of the senders', the receivers' and the edges' tables, to a row for each edge.
RowFunction = Callable[[Any, Any, Any], Any]

_ROWS = 10_007  # a prime that no other axis is likely to have
_ELEMENTWISE = {
    *("abs", "add", "div", "exp", "integer_pow", "log", "log1p", "logistic", "max", "min", "mul"),
    *("neg", "sub", "tanh", "ge", "gt", "le", "lt", "select_n", "convert_element_type"),
    *("jit", "custom_jvp_call"),
}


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
        return _first_count(senders), num_receivers
    unknown = graph.nodes is None and is_traced(graph.n_node) and share_of(graph) is None
    count = _first_count((senders, receivers)) if unknown else None
    count = count_nodes(graph) if count is None else count
    return count, count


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
        many, result = jax.make_jaxpr(call, return_shape=True)(one_row(inputs, _ROWS))
    except (TypeError, ValueError) as error:
        error.add_note(
            f"{name} gets a few edges at a time, and None for a table that was not passed. "
            "Pass an array with a row for each node or edge as sender=, receiver= or edge=."
        )
        raise
    _check_rows_stay_apart(name, many.jaxpr, result)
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


def _check_rows_stay_apart(name: str, jaxpr: Jaxpr, result: Any) -> None:
    for path, rows in jax.tree.leaves_with_path(result):
        if rows.shape[:1] != (_ROWS,):
            shape = ["rows" if size == _ROWS else str(size) for size in rows.shape]
            raise ValueError(
                f"{name}(...){jax.tree_util.keystr(path)} must have a row for each edge that it is "
                f"given, got shape [{', '.join(shape)}]"
            )
    for step in steps(jaxpr):
        reads, writes = (any(map(_row_axes, atoms)) for atoms in (step.invars, step.outvars))
        kind = step.primitive.name
        if kind == "random_bits" and writes and not reads:
            raise ValueError(
                f"{name} draws random numbers, which every edge would share; "
                "draw them outside, and pass them or a key for each edge as edge="
            )
        pairs = any(len(_row_axes(atom)) > 1 for atom in step.outvars)
        if (reads and not writes) or pairs or _runs_along_rows(step):
            raise ValueError(
                f"{name} must treat its rows independently, but its {kind} combines them; "
                "sum or normalise over edges with ops.aggregate, ops.attend or ops.edge_softmax"
            )


def _runs_along_rows(step: Any) -> bool:
    """Whether it keeps the number of rows and yet moves values between them."""
    kind, params = step.primitive.name, step.params
    if kind.startswith("cum") or kind == "sort":
        axes = [params.get("axis", params.get("dimension"))]
    else:
        axes = params["dimensions"] if kind == "rev" else []
    return any(axis in _row_axes(step.invars[0]) for axis in axes)


def _row_axes(atom: Any) -> list[int]:
    shape = getattr(atom.aval, "shape", ())
    return [
        i for i, size in enumerate(shape) if isinstance(size, int) and size and not size % _ROWS
    ]


def _is_elementwise(step: Any) -> bool:
    return step.primitive.name in _ELEMENTWISE or not any(x.aval.shape for x in step.invars)
