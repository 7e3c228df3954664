"""Any NNX module as a Linen module that holds no weights, so that it can be a static argument."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import Primitive
from jax.interpreters import mlir

from gnnjax._arrays import Tensor, is_nonzero
from gnnjax._networks.calling import asked, mode_arguments
from gnnjax.nnx._base import _Shell
from gnnjax.nnx._state import (
    TRANSIENT,
    Slot,
    as_variables,
    fitted,
    is_loss,
    slots_of,
    variables_of,
)


@dataclasses.dataclass(frozen=True)
class Definition:
    """All of a module but its arrays. Its `repr`, by which a checkpoint knows it, is stable."""

    settings: str
    slots: tuple[Slot, ...]
    has_dropout: bool
    graphdef: Any = dataclasses.field(repr=False, hash=False)
    structure: Any = dataclasses.field(repr=False, hash=False)

    @classmethod
    def of(cls, module: nnx.Module) -> "Definition":
        module = nnx.clone(module)
        module.eval()
        nnx.pop(module, nnx.Intermediate)
        graphdef, state = nnx.split(module)
        slots, nodes = tuple(slots_of(state)), [node for _, node in nnx.iter_graph(module)]
        drops = any(
            is_nonzero(node.rate)
            if isinstance(node, nnx.Dropout)
            else vars(node)["rngs"] is not None
            for node in nodes
            if isinstance(node, nnx.Dropout | _Shell)
        )
        return cls(_describe(nodes), slots, drops, graphdef, jax.tree.structure(state))

    @property
    def weights(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.path[0] not in TRANSIENT]

    def build(self, variables: Mapping[str, Any], key: jax.Array) -> nnx.Module:
        """A new module with these variables. Its streams of keys start from `key`."""
        arrays = fitted(self.weights, flatten_dict(dict(variables)))
        for index, slot in enumerate(self.slots):
            if slot not in arrays and jnp.issubdtype(slot.dtype, jax.dtypes.prng_key):
                arrays[slot] = jax.random.split(jax.random.fold_in(key, index), slot.shape)
            elif slot not in arrays:  # a stream's count, or a loss
                arrays[slot] = jnp.zeros(slot.shape, slot.dtype)
        state = jax.tree.unflatten(self.structure, [arrays[slot] for slot in self.slots])
        return nnx.merge(self.graphdef, state)


@dataclasses.dataclass(frozen=True)
class Constructor:
    """An NNX class with its arguments, less `rngs` and the widths that a graph tells."""

    kind: type
    arguments: tuple[tuple[str, Any], ...]
    _definitions: dict = dataclasses.field(default_factory=dict, repr=False, compare=False)

    def __call__(self, key: jax.Array, graph: Any = None) -> nnx.Module:
        """A new module, with weights drawn from `key`."""
        arguments = dict(self._widths(graph)) | dict(self.arguments) | {"rngs": nnx.Rngs(key)}
        try:
            inspect.signature(self.kind.__init__).bind(None, **arguments)  # type: ignore[misc]
        except TypeError as error:
            raise TypeError(
                f"{self.kind.__name__} cannot be built: {error}. Its constructor gets rngs, and "
                "in_features, edge_features and in a recipe num_classes if it names them; give the "
                "rest as settings, or by functools.partial"
            ) from None
        return self.kind(**arguments)

    def definition(self, graph: Any = None) -> Definition:
        if (widths := self._widths(graph)) not in self._definitions:
            jax.eval_shape(  # so that no weights are drawn
                lambda key: self._definitions.update({widths: Definition.of(self(key, graph))}),
                jax.random.key(0),
            )
        return self._definitions[widths]

    def _widths(self, graph: Any) -> tuple[tuple[str, int], ...]:
        if not isinstance(graph, jraph.GraphsTuple):
            return ()
        named = inspect.signature(self.kind.__init__).parameters  # type: ignore[misc]
        return tuple(
            (name, table.shape[1] if len(table.shape) > 1 else 1)
            for name, table in (("in_features", graph.nodes), ("edge_features", graph.edges))
            if name in named and hasattr(table, "shape")
        )


class Adapter(nn.Module):
    """Builds the NNX module anew from its variables in each call.

    With a constructor as its source, `init` draws new weights. With a definition it cannot run.
    """

    nnx_class: type
    source: Definition | Constructor

    def definition(self, graph: Any = None) -> Definition:
        source = self.source
        return source if isinstance(source, Definition) else source.definition(graph)

    def __call__(self, *arguments: Any, train: bool = False, **options: Any) -> Any:
        definition = self.definition(*arguments[:1])
        if self.is_initializing() and not self.variables:
            if isinstance(self.source, Constructor):
                first = slots_of(nnx.state(self.source(self.make_rng("params"), *arguments[:1])))
            else:
                first = {slot: _absent_p.bind(slot=slot) for slot in definition.weights}
            self._put(as_variables(first))
        draws = asked(self, rngs=None) or any(slot.path[0] == "rngs" for slot in definition.slots)
        key = self.make_rng("dropout") if train and draws else jax.random.key(0)
        key, other = jax.random.split(key)
        module: Any = definition.build(self.variables, key)
        (module.train if train else module.eval)()
        options = mode_arguments(module, train) | asked(module, rngs=nnx.Rngs(other)) | options
        output = module(*arguments, **options)

        sown = variables_of(nnx.pop(module, nnx.Any(nnx.Intermediate, is_loss)))
        sown = unflatten_dict({path: _value(variable) for path, variable in sown})
        updated = as_variables(slots_of(nnx.state(module, nnx.Not(nnx.Param))))
        if not self.is_initializing():
            self._put(updated | sown)
        return output

    def _put(self, variables: Mapping[str, Any]) -> None:
        for collection, parts in variables.items():
            for name, value in parts.items() if self.is_mutable_collection(collection) else ():
                self.put_variable(collection, name, value)


def _value(variable: nnx.Variable) -> Any:
    """Reads the value as the variable's one child, since Flax's versions differ in the accessor."""
    return jax.tree.leaves(variable, is_leaf=lambda x: x is not variable)[0]


def _describe(nodes: list[Any]) -> str:
    """A text of each submodule's class and plain settings."""

    def plain(value: Any) -> bool:
        leaves = jax.tree.leaves(value, is_leaf=lambda x: isinstance(x, nnx.Module))
        return not any(isinstance(leaf, Tensor | nnx.Module) for leaf in leaves)

    described = "; ".join(
        f"{type(node).__name__}"
        + str({k: v for k, v in sorted(vars(node).items()) if k[0] != "_" and plain(v)})
        for node in nodes
        if isinstance(node, nnx.Module)
    )
    return re.sub(r" at 0x\w+", "", described)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "an NNX module makes its own weights, so its Linen adapter cannot; "
        "pass the variables that gnnjax.nnx.to_linen returned with it"
    )


# An array with a shape and no value: `init` can be traced for its shapes, but not run. Weights kept
# in the adapter would be compiled into a program that all equal adapters share.
_absent_p = Primitive("gnnjax_absent")
_absent_p.def_abstract_eval(lambda slot: jax.core.ShapedArray(slot.shape, slot.dtype))
_absent_p.def_impl(_refuse)
mlir.register_lowering(_absent_p, _refuse)
