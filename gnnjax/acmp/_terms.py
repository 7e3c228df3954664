"""A user's reaction, coupling or beta, which gets the inputs that its signature names."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import Scalar, Tensor, check_array
from gnnjax.acmp._arguments import check_numeric, read_state

Coupling = Callable[..., Tensor]  # from the graph, and any of x0 and t, to a value for each edge
Reaction = Callable[..., Tensor]  # from x, and any of graph, x0 and t, to [N, D]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Term:
    """A term is a user's function, with the inputs that it names after its first argument.

    Attributes:
        constants: Those inputs that stay the same for a whole solve, such as "x0", by name.
        varying: The names of the others, which are among "t" and "graph".
    """

    function: Callable
    constants: dict[str, Any]
    varying: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    def __call__(self, argument: Any, t: Scalar, graph: jraph.GraphsTuple) -> Tensor:
        """Calls the function on its first argument, at the time `t` and the state in `graph`."""
        return self.function(argument, **self.select_inputs(t, graph))

    def select_inputs(self, t: Scalar, graph: jraph.GraphsTuple) -> dict[str, Any]:
        """Returns the function's keyword arguments at the time `t` and the state in `graph`."""
        current = {"t": jnp.asarray(t, graph.nodes.dtype), "graph": graph}
        return self.constants | {name: current[name] for name in self.varying}


@dataclasses.dataclass(frozen=True)
class _OpaqueFunction:
    """This wrapper hides a function's type from Equinox, and compares as the function does.

    Equinox warns that the weights inside a `jax.vmap(layer)` will not train. In a solve they do,
    since what a field closes over gets its gradient.
    """

    function: Callable

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Calls the function."""
        return self.function(*arguments, **options)


def make_term(name: str, function: Any, **constants: Any) -> Term:
    """Reads from a function's signature which of `t`, `graph` and the `constants` it asks for.

    `name` is the argument that it came as. Only a "reaction" is offered `graph`, which the others
    take first. A `Term` is returned as it is. It raises TypeError for what is not callable, and for
    a plain function that requires an input which is not on offer.
    """
    if isinstance(function, Term):
        return function
    if not callable(function):
        raise TypeError(f"{name} must be a function of the state, got {function!r}")
    varying = ["t"]
    if name == "reaction":
        varying.append("graph")
    offered = [*varying, *constants]

    parameters = _list_later_parameters(function)
    # A decorator or a module's framework may supply further arguments, so those are not judged.
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        for parameter in parameters:
            if parameter.default is parameter.empty and parameter.name not in offered:
                raise TypeError(
                    f"{name} requires {parameter.name!r}, but after its first argument it can only "
                    f"be given {', '.join(offered)}"
                )
    named = {parameter.name for parameter in parameters}
    return Term(
        _make_static(function),
        {key: value for key, value in constants.items() if key in named},
        tuple(key for key in varying if key in named),
    )


def _list_later_parameters(function: Any) -> list[inspect.Parameter]:
    """Lists the parameters after a function's or a module's first that a keyword can set.

    Those that `functools.partial` has bound are left out. A wrapper of an NNX module has the
    parameters of that module, and a function with no signature has none.
    """
    if hasattr(function, "nnx_class"):
        function = functools.partial(function.nnx_class.__call__, None)
    bound = {}
    if isinstance(function, functools.partial):
        bound = function.keywords
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return []
    return [
        each
        for each in parameters[1:]
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name not in bound
    ]


def _make_static(function: Callable) -> Callable:
    """Wraps a function so that it can be a solve's static argument. A pytree is left as it is."""
    if not jax.tree_util.all_leaves([function]):
        return function
    try:
        hash(function)
    except TypeError:
        # Such as a bound Linen module. A partial compares by identity, so each solve is traced.
        return functools.partial(function)
    return _OpaqueFunction(function)


def read_start(graph: jraph.GraphsTuple, x0: Tensor | None) -> jax.Array:
    """Checks that `x0` has the state's shape, and returns it. None means the state itself."""
    x = read_state(graph)
    if x0 is None:
        return x
    check_array("x0", x0, "floating-point", N=x.shape[0], D=x.shape[1])
    return jnp.asarray(x0, x.dtype)


def check_time(t: Any) -> None:
    """Raises unless `t` is one number."""
    check_numeric("t", t)
    if np.ndim(t) != 0:
        raise ValueError(f"t must be one number, got shape {list(np.shape(t))}")


def make_reaction(reaction: Reaction | None, x0: jax.Array) -> Term | None:
    """Makes a term of a user's reaction. None, which stands for the double well, stays None."""
    if reaction is None:
        return None
    return make_term("reaction", reaction, x0=x0)


def react(reaction: Term | None, t: Scalar, graph: jraph.GraphsTuple) -> jax.Array:
    """Computes the reaction at the state `graph.nodes`, which is by default the double well."""
    x = graph.nodes
    if reaction is None:
        return x * (1 - x * x)
    rate = reaction(x, t, graph)
    check_array("reaction(x)", rate, "floating-point", N=x.shape[0], D=x.shape[1])
    return jnp.asarray(rate, x.dtype)
