"""Any NNX module as a Linen module that holds no weights, so that it can be a static argument."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.extend.core import Primitive
from jax.interpreters import mlir

from gnnjax._arrays import Tensor
from gnnjax.nn._base import accepted
from gnnjax.nnx._state import (
    TRANSIENT,
    Slot,
    as_variables,
    call_in_mode,
    fitted,
    slots_of,
    variables_of,
)


@dataclasses.dataclass(frozen=True)
class Definition:
    """All of a module but its arrays. Its `repr`, by which a checkpoint knows it, is stable."""

    settings: str
    slots: tuple[Slot, ...]
    graphdef: Any = dataclasses.field(repr=False, hash=False)
    structure: Any = dataclasses.field(repr=False, hash=False)

    @classmethod
    def of(cls, module: nnx.Module) -> "Definition":
        module = nnx.clone(module)
        module.eval()
        nnx.pop(module, nnx.Intermediate)
        graphdef, state = nnx.split(module)
        return cls(_describe(module), tuple(slots_of(state)), graphdef, jax.tree.structure(state))

    @property
    def weights(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.path[0] not in TRANSIENT]

    def build(self, variables: Mapping[str, Any], key: jax.Array) -> nnx.Module:
        """A new module with these variables. Its streams of keys start from `key`."""
        arrays = fitted(self.weights, flatten_dict(dict(variables)))
        for index, slot in enumerate(self.slots):
            if slot not in arrays and jnp.issubdtype(slot.dtype, jax.dtypes.prng_key):
                arrays[slot] = jax.random.split(jax.random.fold_in(key, index), slot.shape)
            elif slot not in arrays:  # a stream's count
                arrays[slot] = jnp.zeros(slot.shape, slot.dtype)
        state = jax.tree.unflatten(self.structure, [arrays[slot] for slot in self.slots])
        return nnx.merge(self.graphdef, state)


class Adapter(nn.Module):
    """Builds the NNX module anew from its variables in each call."""

    nnx_class: type
    definition: Definition

    def __call__(self, *arguments: Any, train: bool = False, **options: Any) -> Any:
        definition = self.definition
        if self.is_initializing() and not self.variables:
            self._put(
                as_variables({slot: _absent_p.bind(slot=slot) for slot in definition.weights})
            )
        draws = accepted(self, rngs=None) or len(definition.weights) < len(definition.slots)
        key = self.make_rng("dropout") if train and draws else jax.random.key(0)
        key, other = jax.random.split(key)
        module = definition.build(self.variables, key)
        options |= accepted(self, rngs=nnx.Rngs(other))
        output = call_in_mode(module, train, *arguments, **options)

        sown = variables_of(nnx.pop(module, nnx.Intermediate))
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
    """Its one child as a pytree, since the accessor differs between versions of Flax."""
    return jax.tree.leaves(variable, is_leaf=lambda x: x is not variable)[0]


def _describe(module: nnx.Module) -> str:
    """Each submodule's class and plain settings."""

    def plain(value: Any) -> bool:
        leaves = jax.tree.leaves(value, is_leaf=lambda x: isinstance(x, nnx.Module))
        return not any(isinstance(leaf, Tensor | nnx.Module) for leaf in leaves)

    return "; ".join(
        f"{type(node).__name__}"
        + str({k: v for k, v in sorted(vars(node).items()) if k[0] != "_" and plain(v)})
        for _, node in nnx.iter_graph(module)
        if isinstance(node, nnx.Module)
    )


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
