"""Any NNX module as a Linen module that holds no weights, so that it can be a static argument.

Training knows only Linen's `init` and `apply`. An `Adapter` gives it those: in each call it builds
the NNX module from a `Definition` and Linen's variables, calls it, and hands what changed back to
Linen. To draw new weights it needs a `Constructor`, which knows the module's class and arguments.
"""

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
from gnnjax._networks.calling import mode_arguments, select_named_arguments
from gnnjax._networks.hooks import Hooks, get_hooks
from gnnjax.nnx._base import _Shell, set_mode
from gnnjax.nnx._state import (
    TRANSIENT,
    Slot,
    fill_slots,
    flatten_to_slots,
    is_loss,
    list_variables,
    nest_weights,
)


@dataclasses.dataclass(frozen=True)
class Definition:
    """A definition is all of an NNX module but its arrays.

    Its `repr`, by which a checkpoint knows the module, is the same in every process.

    Attributes:
        settings: A text of each submodule's class and plain attributes.
        slots: One for each array of the module's state, in the order of the state's leaves.
        has_dropout: Whether any submodule drops entries in training.
        hooks: What the module's `training_hooks` returned.
        graphdef: From `nnx.split`.
        structure: The pytree structure of the state.
    """

    settings: str
    slots: tuple[Slot, ...]
    has_dropout: bool
    hooks: Hooks = dataclasses.field(repr=False, compare=False)
    graphdef: Any = dataclasses.field(repr=False, hash=False)
    structure: Any = dataclasses.field(repr=False, hash=False)

    @classmethod
    def of(cls, module: nnx.Module) -> "Definition":
        """Takes the definition of a module, whatever its mode and whatever it has sown."""
        module = nnx.clone(module)
        module.eval()
        nnx.pop(module, nnx.Intermediate)
        graphdef, state = nnx.split(module)
        slots = tuple(flatten_to_slots(state))
        nodes = [node for _, node in nnx.iter_graph(module)]
        has_dropout = any(_has_dropout(node) for node in nodes)
        settings = _describe_settings(nodes)
        return cls(
            settings, slots, has_dropout, get_hooks(module), graphdef, jax.tree.structure(state)
        )

    @property
    def weight_slots(self) -> list[Slot]:
        """Lists the slots whose arrays Linen's variables must supply."""
        return [slot for slot in self.slots if slot.collection not in TRANSIENT]

    def build(self, variables: Mapping[str, Any], key: jax.Array) -> nnx.Module:
        """Builds a new module with these Linen variables. Its random streams start from `key`."""
        arrays = fill_slots(self.weight_slots, flatten_dict(dict(variables)))
        for index, slot in enumerate(self.slots):
            if slot in arrays:
                continue
            if jnp.issubdtype(slot.dtype, jax.dtypes.prng_key):
                arrays[slot] = jax.random.split(jax.random.fold_in(key, index), slot.shape)
            else:  # a stream's count, or a loss
                arrays[slot] = jnp.zeros(slot.shape, slot.dtype)
        state = jax.tree.unflatten(self.structure, [arrays[slot] for slot in self.slots])
        return nnx.merge(self.graphdef, state)


@dataclasses.dataclass(frozen=True)
class Constructor:
    """A constructor is an NNX class with its arguments, less `rngs` and a graph's input widths."""

    kind: type
    arguments: tuple[tuple[str, Any], ...]
    _definitions: dict = dataclasses.field(default_factory=dict, repr=False, compare=False)

    def __call__(self, key: jax.Array, graph: Any = None) -> nnx.Module:
        """Builds a new module for the graph's widths, with weights drawn from `key`."""
        widths = dict(self._read_widths(graph))
        arguments = widths | dict(self.arguments) | {"rngs": nnx.Rngs(key)}
        try:
            inspect.signature(self.kind.__init__).bind(None, **arguments)  # type: ignore[misc]
        except TypeError as error:
            raise TypeError(
                f"{self.kind.__name__} cannot be built: {error}. Its constructor is given rngs, "
                "and also in_features, edge_features and (in a recipe) num_classes if it has those "
                "parameters; pass its other arguments as hyperparameters, or bind them with "
                "functools.partial"
            ) from None
        return self.kind(**arguments)

    def definition(self, graph: Any = None) -> Definition:
        """Returns the definition of the module for the graph's widths, and caches it."""
        widths = self._read_widths(graph)

        def record_definition(key: jax.Array) -> None:
            """Builds the module, and keeps its definition, which `eval_shape` cannot return."""
            self._definitions[widths] = Definition.of(self(key, graph))

        if widths not in self._definitions:
            jax.eval_shape(record_definition, jax.random.key(0))  # so that no weights are drawn
        return self._definitions[widths]

    def _read_widths(self, graph: Any) -> tuple[tuple[str, int], ...]:
        """Reads `in_features` and `edge_features` off the graph, each if the class takes it.

        It returns `(name, width)` pairs. Features with one axis have width 1, and those that are no
        array are left out. Anything but a `GraphsTuple` gives `()`.
        """
        if not isinstance(graph, jraph.GraphsTuple):
            return ()
        parameters = inspect.signature(self.kind.__init__).parameters  # type: ignore[misc]
        widths = []
        for name, features in (("in_features", graph.nodes), ("edge_features", graph.edges)):
            if name not in parameters or not hasattr(features, "shape"):
                continue
            if len(features.shape) > 1:
                widths.append((name, features.shape[1]))
            else:  # such as edge weights [E]
                widths.append((name, 1))
        return tuple(widths)


class Adapter(nn.Module):
    """An adapter is a Linen module that builds an NNX module from its variables in each call.

    With a constructor as its source, `init` draws new weights. With a definition, `init` can be
    traced for its shapes but not run.
    """

    nnx_class: type
    source: Definition | Constructor

    def definition(self, graph: Any = None) -> Definition:
        """Returns the NNX module's definition, which a constructor makes for this graph."""
        if isinstance(self.source, Definition):
            return self.source
        return self.source.definition(graph)

    def training_hooks(self) -> Hooks:
        """Returns the NNX module's hooks."""
        if not hasattr(self.nnx_class, "training_hooks"):
            return Hooks()
        # Hooks are needed before there is a graph, so a constructor gets features of width 1.
        features = jax.ShapeDtypeStruct((1, 1), jnp.float32)
        return self.definition(jraph.GraphsTuple(features, features, *[None] * 5)).hooks

    def __call__(self, *arguments: Any, train: bool = False, **options: Any) -> Any:
        """Calls the NNX module."""
        return self._call_method("__call__", arguments, train, options)

    def candidates(self, *arguments: Any, **options: Any) -> Any:
        """Calls the NNX module's `candidates` method, in evaluation mode."""
        return self._call_method("candidates", arguments, False, options)

    @nn.nowrap
    def _call_method(self, name: str, arguments: tuple, train: bool, options: dict) -> Any:
        """Builds the NNX module, calls its method `name`, and stores what it updated or sowed.

        It returns the method's output. `arguments` are positional, with the graph first, and
        `options` are keywords. During `init` it stores the initial variables, and not the call's
        changes.
        """
        graph = arguments[0] if arguments else None
        definition = self.definition(graph)
        if self.is_initializing() and not self.variables:
            if isinstance(self.source, Constructor):
                new_module = self.source(self.make_rng("params"), graph)
                initial = flatten_to_slots(nnx.state(new_module))
            else:
                initial = {slot: _absent_p.bind(slot=slot) for slot in definition.weight_slots}
            self._put_variables(nest_weights(initial))

        takes_rngs = bool(select_named_arguments(self, rngs=None))
        holds_rngs = any(slot.collection == "rngs" for slot in definition.slots)
        if train and (takes_rngs or holds_rngs):
            key = self.make_rng("dropout")
        else:
            key = jax.random.key(0)  # so that the caller need not give one
        state_key, call_key = jax.random.split(key)

        module: Any = definition.build(self.variables, state_key)
        set_mode(module, train)
        options = select_named_arguments(module, rngs=nnx.Rngs(call_key)) | options
        if name == "__call__":
            options = mode_arguments(module, train) | options
        output = getattr(module, name)(*arguments, **options)

        popped = list_variables(nnx.pop(module, nnx.Any(nnx.Intermediate, is_loss)))
        sown = unflatten_dict({path: _read_value(variable) for path, variable in popped})
        updated = nest_weights(flatten_to_slots(nnx.state(module, nnx.Not(nnx.Param))))
        if not self.is_initializing():  # `init` returns the variables as they were before any call
            self._put_variables(updated | sown)
        return output

    def _put_variables(self, variables: Mapping[str, Any]) -> None:
        """Stores those of the variables whose collections are mutable in this call.

        `variables` has Linen's form, `{collection: {name: value}}`.
        """
        for collection, parts in variables.items():
            if self.is_mutable_collection(collection):
                for name, value in parts.items():
                    self.put_variable(collection, name, value)


def _has_dropout(node: Any) -> bool:
    """Tells whether a node of a module's graph itself drops entries in training.

    That holds for an `nnx.Dropout` or one of this library's modules, with a rate above 0. The
    node's children are not looked at.
    """
    if isinstance(node, nnx.Dropout):
        return is_nonzero(node.rate)
    if isinstance(node, _Shell):  # one of ours keeps a stream only if it has a rate above 0
        return vars(node)["rngs"] is not None
    return False


def _read_value(variable: nnx.Variable) -> Any:
    """Reads a variable's value as its one child, since Flax's versions differ in the accessor."""
    return jax.tree.leaves(variable, is_leaf=lambda x: x is not variable)[0]


def _describe_settings(nodes: list[Any]) -> str:
    """Writes the class and the plain public attributes of each module among `nodes` as one text."""
    descriptions = []
    for node in nodes:
        if isinstance(node, nnx.Module):
            settings = {
                name: value
                for name, value in sorted(vars(node).items())
                if not name.startswith("_") and _is_plain(value)
            }
            descriptions.append(f"{type(node).__name__}{settings}")
    # A function's `repr` has its address, which differs between processes.
    return re.sub(r" at 0x\w+", "", "; ".join(descriptions))


def _is_plain(value: Any) -> bool:
    """Tells whether a value holds neither arrays nor modules."""
    leaves = jax.tree.leaves(value, is_leaf=lambda x: isinstance(x, nnx.Module))
    return not any(isinstance(leaf, Tensor | nnx.Module) for leaf in leaves)


def _refuse_init(*_: Any, **__: Any) -> NoReturn:
    """Raises when the `init` of an adapter that has only a definition is run or compiled."""
    raise ValueError(
        "an NNX module initialises its own parameters, so its Linen adapter has no init; pass the "
        "variables that gnnjax.nnx.to_linen returned with it"
    )


# An array with a shape and no value: `init` can be traced for its shapes, but not run. Weights kept
# in the adapter would be compiled into a program that all equal adapters share.
_absent_p = Primitive("gnnjax_absent")
_absent_p.def_abstract_eval(lambda slot: jax.core.ShapedArray(slot.shape, slot.dtype))
_absent_p.def_impl(_refuse_init)
mlir.register_lowering(_absent_p, _refuse_init)
