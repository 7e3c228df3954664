"""How training calls a module: the one place that knows what a model may look like."""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jax.sharding import Mesh

from gnnjax._arrays import Tensor
from gnnjax.graph import count_nodes
from gnnjax.graph._share import share_of
from gnnjax.nn._base import accepted
from gnnjax.parallel._mesh import AXIS, everywhere, map_shares
from gnnjax.tasks._task import Task
from gnnjax.train._engine import readout
from gnnjax.train._engine.state import Key, Static, Tree, Variables

Inputs = dict[str, Any]  # a model's keyword arguments


class Report(Protocol):
    """A record that a model may sow, to explain a NaN."""

    def advice(self) -> str | None: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeviceBatch:
    """What one device works on.

    Attributes:
        graph: The model's first argument.
        inputs: Its keyword arguments.
        rows: [M] or [M, 2], each example's nodes in `graph`, or its place among the graphs.
        places: [M], where each lies among all the examples.
        mask: [M], false where those two are padding.
        labels: The examples', if they have any.
        targets: If only that many of the first nodes need a row of the model's output.
    """

    graph: jraph.GraphsTuple
    inputs: Inputs
    rows: Tensor
    places: Tensor
    mask: Tensor
    labels: Any
    targets: int | None = dataclasses.field(default=None, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BoundModel:
    """A module and a task with a batch, and with the settings that are traced and not compiled in.

    With a mesh, `batch` has the device as its first axis, and only `on_devices` reads it.

    A module may have a method `candidates`, which returns several outputs for validation to choose
    from, with the variables that select each. It may sow a `Report`.
    """

    parts: tuple[Static, Static] = dataclasses.field(metadata={"static": True})
    batch: DeviceBatch
    settings: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def model(self) -> nn.Module:
        module = self.parts[0].value
        return module.clone(**self.settings) if self.settings else module

    @property
    def task(self) -> Task:
        return self.parts[1].value

    def on_devices(
        self, function: Callable[..., Tree], *common: object, key: Key | None = None
    ) -> Tree:
        """Stacks `function(bound, *common, key)` of each device, for all of them to read."""
        if self.mesh is None:
            return jax.tree.map(lambda x: jnp.asarray(x)[None], function(self, *common, key))

        def local(batch: DeviceBatch, settings: dict, common: tuple, key: Key | None) -> Tree:
            key = None if key is None else jax.random.fold_in(key, jax.lax.axis_index(AXIS))
            return function(BoundModel(self.parts, batch, settings), *common, key)

        stacked = map_shares(self.mesh, local, self.batch, self.settings, common, key)
        return jax.lax.with_sharding_constraint(stacked, everywhere(self.mesh))

    @jax.jit
    def init(self, key: Key, given: Variables | None = None) -> Variables:
        """The variables of the model and of the readout, where they are not `given`."""

        def local(bound: BoundModel, key: Key, given: Variables | None, _: None) -> Variables:
            task, graph = bound.task, bound.batch.graph
            if given is None:
                given = dict(bound.model.init(key, graph, **bound._options(train=False)))
            if task.readout is None or readout.apart(task, given)[1]:
                return dict(given)
            arguments = bound._readout_arguments(bound.apply(dict(given), None)[0])
            fresh = readout.init(task, jax.random.fold_in(key, 1), arguments)
            return readout.together(task, dict(given), fresh)

        return jax.tree.map(lambda x: x[0], self.on_devices(local, key, given))

    @jax.jit
    def candidates(self, variables: Variables) -> tuple[jax.Array, Variables, jax.Array, jax.Array]:
        """Outputs [K, M, C], the variables that select each, the labels [M] and their mask."""

        def local(bound: BoundModel, variables: Variables, _: None) -> tuple:
            batch = bound.batch
            if hasattr(bound.model, "candidates"):
                rows, choices = bound._candidates(variables, ())[0]
            else:
                rows, choices = bound.apply(variables, None)[0][None], {}
            outputs = jax.vmap(lambda each: bound.read_out(variables, each)[0], out_axes=1)(rows)
            return choices, (outputs, batch.labels, batch.mask)

        choices, by_row = self.on_devices(local, variables)
        outputs, labels, mask = jax.tree.map(_join, by_row)
        return outputs.swapaxes(0, 1), jax.tree.map(lambda x: x[0], choices), labels, mask

    @partial(jax.jit, static_argnames="embed")
    def outputs(self, variables: Variables, embed: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The nodes' rows or embeddings, or the graphs' outputs; their places; their mask."""

        def local(bound: BoundModel, variables: Variables, _: None) -> tuple:
            rows, sown = bound.apply(variables, None, ["intermediates"] * embed, read=not embed)
            if embed and "embedding" not in sown.get("intermediates", ()):
                raise TypeError('the model must sow "embedding" to "intermediates" to be embedded')
            rows, batch = sown["intermediates"]["embedding"][-1] if embed else rows, bound.batch
            by_graph = bound.task.of == "graphs"
            found = bound.read_out(variables, rows)[0] if by_graph else rows[batch.rows]
            return found, batch.places, batch.mask

        return jax.tree.map(_join, self.on_devices(local, variables))

    def explain_failure(self, variables: Variables, key: Key) -> str:
        for report in BoundModel._reports(self, variables, key):
            if advice := jax.tree.map(lambda x: x[0], report).advice():
                return advice
        return "lower the learning rate, clip the gradients, or scale the features down"

    # The methods below see one device's batch.

    def apply(
        self,
        variables: Variables,
        key: Key | None,
        mutable: Collection[str] = (),
        read: bool = True,
    ) -> tuple[jax.Array, Variables]:
        """The model's rows and the updated collections. With a key, the module is training."""
        output, updated = self.model.apply(
            readout.apart(self.task, variables)[0],
            self.batch.graph,
            **self._options(train=key is not None),
            rngs=None if key is None else {"dropout": key},
            mutable=mutable,
        )
        return self._checked(self.task.read(output)) if read else output, dict(updated)

    def read_out(
        self,
        variables: Variables,
        rows: jax.Array,
        key: Key | None = None,
        mutable: Collection[str] = (),
    ) -> tuple[jax.Array, Variables]:
        """From the model's rows: each example's outputs, and the readout's updated collections."""
        task, at = self.task, self.batch.rows
        if task.readout is None:
            return rows[at], {}
        own = readout.apart(task, variables)[1]
        outputs, updated = readout.apply(task, own, self._readout_arguments(rows), key, mutable)
        if task.of == "graphs":
            self._check_count("readout", outputs, "graphs", len(self.batch.graph.n_node))
            return outputs[at], updated
        self._check_count("readout", jax.tree.leaves(outputs)[0], task.of, len(at))
        return outputs, updated

    def _readout_arguments(self, rows: jax.Array) -> tuple:
        graph, at = self.batch.graph, self.batch.rows
        if at.ndim == 2 and share_of(graph) is not None:  # a pair's ends may lie on any device
            rows = jax.lax.all_gather(rows, AXIS, tiled=True)
        return readout.arguments(self.task, graph, rows, at)

    def _checked(self, rows: jax.Array) -> jax.Array:
        """JAX would clamp an index that is beyond the rows."""
        graph = self.batch.graph
        if self.task.of == "graphs" and self.task.readout is None:
            self._check_count("model", rows, "graphs; give the task a readout", len(graph.n_node))
        elif self.batch.targets is None or len(rows) < self.batch.targets:
            self._check_count("model", rows, "nodes", count_nodes(graph))
        return rows

    def _check_count(self, who: str, rows: jax.Array, what: str, count: int) -> None:
        if len(rows) != count:
            raise ValueError(f"the {who} gives {len(rows)} rows of logits for {count} {what}")

    def _candidates(self, variables: Variables, mutable: Collection[str]) -> tuple:
        own, batch = readout.apart(self.task, variables)[0], self.batch
        return self.model.apply(
            own, batch.graph, **batch.inputs, method="candidates", mutable=mutable
        )

    @jax.jit
    def _reports(self, variables: Variables, key: Key) -> list[Report]:
        def local(bound: BoundModel, variables: Variables, key: Key) -> list[Report]:
            mutable = [*variables, "intermediates"]
            runs = [bound.apply(variables, key, mutable)]
            if hasattr(bound.model, "candidates"):
                runs.append(bound._candidates(variables, mutable))
            sown = [collections.get("intermediates") for _, collections in runs]
            leaves = jax.tree.leaves(sown, is_leaf=lambda x: hasattr(x, "advice"))
            return [leaf for leaf in leaves if hasattr(leaf, "advice")]

        return self.on_devices(local, variables, key=key)

    def _options(self, *, train: bool) -> Inputs:
        return self.batch.inputs | accepted(self.parts[0].value, train=train)


def _join(stacked: jax.Array) -> jax.Array:
    return stacked.reshape(stacked.shape[0] * stacked.shape[1], *stacked.shape[2:])
