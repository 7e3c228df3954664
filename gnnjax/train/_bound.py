"""How training calls a module: the one place that knows what a model may look like."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jraph

from gnnjax._arrays import check_array
from gnnjax.graph import check
from gnnjax.train._loop import Static, Variables


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bound:
    """A module with the arguments that it is always called with.

    Two hooks are optional. A method `candidates` returns several logits for validation to choose
    from, with the variables that select each. A sown record with a method `advice` explains a NaN.
    """

    module: Static = dataclasses.field(metadata={"static": True})
    graph: jraph.GraphsTuple
    inputs: dict[str, Any]

    @jax.jit
    def init(self, key: jax.Array) -> Variables:
        return dict(self.module.value.init(key, self.graph, **self._options(train=False)))

    def apply(self, variables: Variables, key: Any, mutable: Any = ()) -> tuple[Any, Variables]:
        """The output and the updated collections. With a key, the module is training."""
        output, updated = self.module.value.apply(
            variables,
            self.graph,
            **self._options(train=key is not None),
            rngs=None if key is None else {"dropout": key},
            mutable=mutable,
        )
        return output, dict(updated)

    @jax.jit
    def logits(self, variables: Variables) -> jax.Array:
        return logits_of(self.apply(variables, None)[0])

    def logits_shape(self) -> tuple[int, ...]:
        variables = Bound.init.eval_shape(self, jax.random.key(0))
        return Bound.logits.eval_shape(self, variables).shape

    @jax.jit
    def candidates(self, variables: Variables) -> tuple[jax.Array, Variables]:
        if not hasattr(self.module.value, "candidates"):
            return self.logits(variables)[None], {}
        return self.module.value.apply(variables, self.graph, **self.inputs, method="candidates")

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        module, mutable = self.module.value, [*variables, "intermediates"]
        runs = [self.apply(variables, key, mutable)]
        if hasattr(module, "candidates"):
            options = {"method": "candidates", "mutable": mutable, **self.inputs}
            runs.append(module.apply(variables, self.graph, **options))
        sown = [collections.get("intermediates") for _, collections in runs]
        for record in jax.tree.leaves(sown, is_leaf=lambda x: hasattr(x, "advice")):
            if hasattr(record, "advice") and (advice := record.advice()):
                return advice
        return "lower the learning rate, clip the gradients, or scale the features down"

    def _options(self, *, train: bool) -> dict[str, Any]:
        module = self.module.value
        callee = getattr(module, "nnx_class", type(module))  # the NNX bridge forwards any keyword
        takes_train = "train" in inspect.signature(callee.__call__).parameters
        return self.inputs | ({"train": train} if takes_train else {})


def bind(model: Any, graph: jraph.GraphsTuple, inputs: Mapping[str, Any] | None) -> Bound:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be an instance of a Flax Linen module, got {type(model).__name__}; "
            "wrap an NNX module with flax.nnx.bridge.to_linen"
        )
    check(graph)
    return Bound(Static(model), graph, dict(inputs or {}))


def logits_of(output: Any) -> jax.Array:
    logits = getattr(output, "nodes", output)
    check_array("the model's output", logits, "floating-point", N=None, C=None)
    return logits
