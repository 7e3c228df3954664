"""A function, a Linen module or an NNX module, in the one form that the checks use."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax._networks.calling import is_nnx, mode_arguments
from gnnjax.graph import Padded
from gnnjax.testing._assertions import FEATURES, Tables, named, tables_of

PyTree: TypeAlias = Any
Keywords: TypeAlias = Mapping[str, PyTree]
Inputs: TypeAlias = Callable[[jraph.GraphsTuple], Keywords]
Apply: TypeAlias = Callable[[PyTree, jraph.GraphsTuple, Keywords], PyTree]

_TOLERANCE = 1e-4
SOLVER_TOLERANCE = 2e-2


class Untraceable(AssertionError):
    """The layer runs as it is, but not under `jit`."""


class Subject:
    """The layer under test. Its compiled programs serve all the checks."""

    def __init__(
        self,
        layer: Callable,
        example: jraph.GraphsTuple,
        inputs: Inputs | None,
        tolerance: float | None,
        dtypes: Sequence[np.dtype],
    ) -> None:
        self._takes = inspect.signature(layer).parameters
        self._example, self._inputs, self._tolerance = example, inputs, tolerance
        self.dtypes = dtypes
        parameters, call = _as_function(layer, *self.arguments(example))
        self.parameters = nudged(parameters, np.random.default_rng(0))

        def apply(parameters: PyTree, graph: jraph.GraphsTuple, keywords: Keywords) -> PyTree:
            result = call(parameters, graph, keywords)
            handed_on = isinstance(result, jraph.GraphsTuple) and result.edges is graph.edges
            return result._replace(edges=None) if handed_on else result

        self.apply, self.compiled = apply, jax.jit(apply)
        self.vmapped = jax.jit(jax.vmap(apply, (None, 0, 0)))
        self.gradient = jax.jit(self._gradient)

    @cached_property
    def tolerance(self) -> float:
        if self._tolerance is not None:
            return self._tolerance
        # An adaptive solver's steps depend on all the nodes that it is given.
        program = self.compiled.trace(self.parameters, *self.arguments(self._example)).jaxpr
        return SOLVER_TOLERANCE if _adapts_steps(program) else _TOLERANCE

    def arguments(self, graph: jraph.GraphsTuple | Padded) -> tuple[jraph.GraphsTuple, Keywords]:
        """The graph, and the masks and further inputs that the layer takes with it."""
        whole = graph.graph if isinstance(graph, Padded) else graph
        keywords = {}
        for name, rows in (("node_mask", whole.nodes), ("edge_mask", whole.senders)):
            if name in self._takes and whole is not graph:
                keywords[name] = getattr(graph, name)
            elif name in self._takes and self._takes[name].default is inspect.Parameter.empty:
                keywords[name] = np.ones(len(rows), bool)
        further = {} if self._inputs is None else self._inputs(whole)
        if not isinstance(further, Mapping):
            raise TypeError(f"inputs must return a dict of arguments, got {type(further).__name__}")
        return whole, {**keywords, **further}

    def result(self, graph: jraph.GraphsTuple | Padded) -> PyTree:
        arguments = self.arguments(graph)
        try:
            return jax.device_get(self.compiled(self.parameters, *arguments))
        except Exception as error:
            self.apply(
                self.parameters, *jax.device_put(arguments)
            )  # raises, unless jit is at fault
            raise Untraceable(
                "the layer cannot be traced by jit, which every check needs"
            ) from error

    def __call__(self, graph: jraph.GraphsTuple | Padded) -> Tables:
        return outputs_in(self.result(graph))

    def variables(self, graph: jraph.GraphsTuple) -> dict[str, PyTree]:
        """What gradients are taken with respect to."""
        return {"nodes": graph.nodes, "edges": graph.edges, "parameters": self.parameters}

    def at(self, variables: PyTree, graph: jraph.GraphsTuple, keywords: Keywords) -> Tables:
        """The outputs, with those variables in place of the graph's and the layer's own."""
        graph = graph._replace(nodes=variables["nodes"], edges=variables["edges"])
        return outputs_in(self.compiled(variables["parameters"], graph, keywords))

    def _gradient(
        self, variables: PyTree, graph: jraph.GraphsTuple, keywords: Keywords, weights: Tables
    ) -> PyTree:
        """Of the sum of the outputs times `weights`."""
        return jax.vjp(lambda each: self.at(each, graph, keywords), variables)[1](weights)[0]


def _adapts_steps(program: Any) -> bool:
    """Whether it holds a solve by diffrax or by `jax.experimental.ode`."""
    return re.search(r"name=(diffeqsolve|_odeint_wrapper)\b", str(program)) is not None


def outputs_in(result: PyTree) -> Tables:
    """The arrays of a layer's result, by name."""
    is_graph = isinstance(result, jraph.GraphsTuple)
    if not (outputs := tables_of(result, FEATURES) if is_graph else named("output", result)):
        raise AssertionError("the layer returns no array")
    return outputs


def rows_of(outputs: Tables, graph: jraph.GraphsTuple, **rows: slice | np.ndarray) -> Tables:
    """From the outputs for `graph`, the rows of some "nodes", "edges" and "graphs"; or all."""
    return {
        name: table[rows.get(row_kind(name, table, graph), slice(None))]
        for name, table in outputs.items()
    }


def row_kind(name: str, table: Tensor, graph: jraph.GraphsTuple) -> str:
    """What an output has a row for: as its field in a graph says, or else as its length does."""
    counts = {"nodes": len(graph.nodes), "edges": len(graph.senders), "graphs": len(graph.n_node)}
    fields = {"nodes": ["nodes"], "edges": ["edges"], "globals": ["graphs"]}
    kinds = next((v for k, v in fields.items() if name.startswith(k)), ["nodes", "graphs"])
    for kind in kinds:
        if table.shape[:1] == (counts[kind],):
            return kind
    wanted = " or ".join(f"each of the {counts[kind]} {kind}" for kind in kinds)
    raise AssertionError(f"{name} has shape {list(table.shape)}, and needs a row for {wanted}")


def _as_function(
    layer: Callable, graph: jraph.GraphsTuple, keywords: Keywords
) -> tuple[PyTree, Apply]:
    mode = mode_arguments(layer, False)
    if isinstance(layer, nn.Module):
        start = jax.jit(lambda key: layer.init(key, graph, **keywords, **mode))
        variables = dict(start(jax.random.key(0)))

        def linen(parameters: PyTree, graph: jraph.GraphsTuple, keywords: Keywords) -> PyTree:
            return layer.apply(variables | {"params": parameters}, graph, **keywords, **mode)

        return variables.get("params", {}), linen
    if is_nnx(layer):
        from flax import nnx

        definition, own, *rest = nnx.split(layer, nnx.Param, ...)

        def merged(parameters: PyTree, graph: jraph.GraphsTuple, keywords: Keywords) -> PyTree:
            # Mapping makes new variables, so that a call changes nothing in the user's module.
            module: Any = nnx.merge(definition, *jax.tree.map(jnp.asarray, (parameters, *rest)))
            module.eval()
            return module(graph, **keywords, **mode)

        return own, merged
    return None, lambda _, graph, keywords: layer(graph, **keywords)


def nudged(tree: PyTree, rng: np.random.Generator) -> PyTree:
    """Off zeros, which hide what they multiply, and off ties. No value changes its sign."""

    def nudge(values: np.ndarray) -> np.ndarray:
        noise = rng.normal(0, 0.1, values.shape)
        noise = np.where(values == 0, noise, np.copysign(noise, np.asarray(values, np.float64)))
        return np.asarray(values + noise, values.dtype)

    return jax.tree.map(nudge, jax.device_get(tree))
