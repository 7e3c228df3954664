"""How training calls a module: the one place that knows what a model may look like."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jax.sharding import Mesh

from gnnjax._arrays import check_array
from gnnjax.nn._base import accepted
from gnnjax.parallel._mesh import AXIS, everywhere, map_shares
from gnnjax.train._engine.state import Static, Variables


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Share:
    """What one device works on.

    Attributes:
        graph: The model's first argument.
        inputs: Its keyword arguments.
        rows: [M], the rows of its output that are wanted.
        nodes: [M], their nodes in the whole graph.
        mask: [M], false where those two are padding.
        wanted: What the loss compares those rows with.
    """

    graph: jraph.GraphsTuple
    inputs: dict[str, Any]
    rows: Any
    nodes: Any
    mask: Any
    wanted: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bound:
    """A module with its arguments, and with the settings that are traced and not compiled in.

    With a mesh, `share` has the device as its first axis, and only `on_devices` reads it.

    Two hooks are optional. A method `candidates` returns several logits for validation to choose
    from, with the variables that select each. A sown record with a method `advice` explains a NaN.
    """

    module: Static = dataclasses.field(metadata={"static": True})
    share: Share
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})

    def on_devices(self, function: Callable, *common: Any, key: Any = None) -> Any:
        """Stacks `function(bound, *common, key)` of each device, for all of them to read."""
        if self.mesh is None:
            return jax.tree.map(lambda x: jnp.asarray(x)[None], function(self, *common, key))

        def local(share: Share, settings: Any, common: tuple, key: Any) -> Any:
            key = None if key is None else jax.random.fold_in(key, jax.lax.axis_index(AXIS))
            return function(Bound(self.module, share, settings), *common, key)

        stacked = map_shares(self.mesh, local, self.share, self.settings, common, key)
        return jax.lax.with_sharding_constraint(stacked, everywhere(self.mesh))

    @jax.jit
    def init(self, key: jax.Array) -> Variables:
        def local(bound: Bound, key: jax.Array, _: None) -> Variables:
            return dict(bound.model.init(key, bound.share.graph, **bound._options(train=False)))

        return jax.tree.map(lambda x: x[0], self.on_devices(local, key))

    def loss(
        self, terms: Callable, variables: Variables, key: jax.Array, *common: Any
    ) -> tuple[jax.Array, Variables]:
        """A sum of means. `terms(bound, output, variables, *common)` lists (total, count) pairs."""

        def local(bound: Bound, variables: Variables, common: tuple, key: jax.Array) -> tuple:
            output, updated = bound.apply(variables, key, [c for c in variables if c != "params"])
            return terms(bound, output, variables, *common), updated

        sums, updated = self.on_devices(local, variables, common, key=key)
        loss = sum(total.sum() / jnp.maximum(count.sum(), 1) for total, count in sums)
        return jnp.asarray(loss), jax.tree.map(_merge, updated)

    @jax.jit
    def candidates(self, variables: Variables) -> tuple[jax.Array, Variables, Any, jax.Array]:
        """Logits [K, M, C], the variables that select each, what is wanted [M] and its mask."""

        def local(bound: Bound, variables: Variables, _: None) -> tuple:
            model, share = bound.model, bound.share
            if hasattr(model, "candidates"):
                options = {"method": "candidates", **share.inputs}
                logits, choices = model.apply(variables, share.graph, **options)
            else:
                logits, choices = logits_of(bound.apply(variables, None)[0])[None], {}
            return choices, (logits[:, share.rows].swapaxes(0, 1), share.wanted, share.mask)

        choices, by_row = self.on_devices(local, variables)
        logits, wanted, mask = jax.tree.map(_join, by_row)
        return logits.swapaxes(0, 1), jax.tree.map(lambda x: x[0], choices), wanted, mask

    @partial(jax.jit, static_argnames="embed")
    def outputs(self, variables: Variables, embed: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The logits or the embeddings [M, ...], with their nodes and their mask."""

        def local(bound: Bound, variables: Variables, _: None) -> tuple:
            output, sown = bound.apply(variables, None, "intermediates" if embed else ())
            if embed and "embedding" not in sown.get("intermediates", ()):
                raise TypeError('the model must sow "embedding" to "intermediates" to be embedded')
            rows = sown["intermediates"]["embedding"][-1] if embed else logits_of(output)
            return rows[bound.share.rows], bound.share.nodes, bound.share.mask

        return jax.tree.map(_join, self.on_devices(local, variables))

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        for record in Bound._records(self, variables, key):
            if advice := jax.tree.map(lambda x: x[0], record).advice():
                return advice
        return "lower the learning rate, clip the gradients, or scale the features down"

    @jax.jit
    def _records(self, variables: Variables, key: jax.Array) -> list[Any]:
        def local(bound: Bound, variables: Variables, key: jax.Array) -> list[Any]:
            mutable = [*variables, "intermediates"]
            runs = [bound.apply(variables, key, mutable)]
            if hasattr(bound.model, "candidates"):
                options = {"method": "candidates", "mutable": mutable, **bound.share.inputs}
                runs.append(bound.model.apply(variables, bound.share.graph, **options))
            sown = [collections.get("intermediates") for _, collections in runs]
            leaves = jax.tree.leaves(sown, is_leaf=lambda x: hasattr(x, "advice"))
            return [leaf for leaf in leaves if hasattr(leaf, "advice")]

        return self.on_devices(local, variables, key=key)

    @property
    def model(self) -> Any:
        return self.module.value.clone(**self.settings) if self.settings else self.module.value

    def apply(self, variables: Variables, key: Any, mutable: Any = ()) -> tuple[Any, Variables]:
        """One device's output and the updated collections. With a key, the module is training."""
        output, updated = self.model.apply(
            variables,
            self.share.graph,
            **self._options(train=key is not None),
            rngs=None if key is None else {"dropout": key},
            mutable=mutable,
        )
        return output, dict(updated)

    def _options(self, *, train: bool) -> dict[str, Any]:
        return self.share.inputs | accepted(self.module.value, train=train)


def logits_of(output: Any) -> jax.Array:
    logits: Any = getattr(output, "logits", getattr(output, "nodes", output))
    if logits is None:
        raise ValueError("the model gives no logits; set its num_classes")
    check_array("the model's output", logits, "floating-point", N=None, C=None)
    return logits


def _join(stacked: jax.Array) -> jax.Array:
    return stacked.reshape(stacked.shape[0] * stacked.shape[1], *stacked.shape[2:])


def _merge(stacked: jax.Array) -> jax.Array:
    """One value of a collection from each device's."""
    floating = jnp.issubdtype(stacked.dtype, jnp.floating)
    return stacked.mean(axis=0) if floating and len(stacked) > 1 else stacked[0]
