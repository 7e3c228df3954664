"""What is minimised and scored: a model and a task, as pure functions of variables and a batch."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from gnnjax import ops
from gnnjax._arrays import Tensor, masked, sum_dtype
from gnnjax._networks.calling import asked
from gnnjax.graph import count_nodes
from gnnjax.graph._share import share_of
from gnnjax.ops._explain import listening
from gnnjax.parallel._mesh import AXIS, everywhere, map_shares
from gnnjax.tasks._consistency import Consistency
from gnnjax.tasks._metric import RANKED, Metric
from gnnjax.tasks._task import Measured, Task
from gnnjax.train import _contract
from gnnjax.train._batches import DeviceBatch
from gnnjax.train._contract import LOSSES, Inputs, Variables

Figures = dict[str, jax.Array]
Key = jax.Array
UNITS = "task_units"  # the collection that keeps the scale and the shift of a task's targets


class Static:
    """Makes any value a static argument: by equality if it can be hashed, else by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            self._hash, self._by_value = hash(value), True
        except TypeError:
            self._hash, self._by_value = id(value), False

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or self._hash != other._hash:
            return False
        return self.value is other.value or (self._by_value and self.value == other.value)


@dataclasses.dataclass(frozen=True)
class Objective:
    """A pytree whose leaves are the last three fields. The others select a compiled program.

    Attributes:
        module: The model. Its fields that are among the `settings` are blank.
        task: What it learns, with the readout and the loss.
        metric: What validation goes by. With None, the loss is the score.
        mesh: If there is one, the batches are stacked by device.
        width: The number of outputs for each example.
        version: A digest of the users' code as it was traced, with the values that it closes over,
            so that a change to any of them compiles anew.
        settings: Fields of the model that are passed as data, so that other values share a compile.
        measured: What the task has measured on the training examples.
        consistency: A further loss on all the nodes.
    """

    module: nn.Module
    task: Task
    metric: Metric | None = None
    mesh: Mesh | None = None
    width: int = 0
    version: bytes = b""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    measured: Measured = dataclasses.field(default_factory=dict)
    consistency: Consistency | None = None

    @property
    def model(self) -> nn.Module:
        return self.module.clone(**self.settings) if self.settings else self.module

    @property
    def metric_name(self) -> str:
        return "loss" if self.metric is None else self.metric.name

    @property
    def rises(self) -> bool:
        """Whether a higher score is a better one."""
        return self.metric is not None and self.metric.higher_is_better

    @property
    def ranks(self) -> bool:
        """Whether its metric ranks each link among all of a node's possible partners."""
        return self.metric in RANKED.values()

    def replace(self, **changes: Any) -> "Objective":
        return dataclasses.replace(self, **changes)

    def init(self, batch: DeviceBatch, key: Key, given: Variables | None) -> tuple[Variables, Any]:
        """The `given` variables with all that they lack; and the examples' outputs, for a shape."""
        made = self._on_devices(Objective._init, batch, given, key)
        variables, outputs = jax.tree.map(lambda x: x[0], made)
        units = {name: self.measured[name] for name in ("scale", "shift") if name in self.measured}
        return variables | ({UNITS: units} if len(units) == 2 else {}), outputs

    def loss(self, batch: DeviceBatch, variables: Variables, key: Key) -> tuple[Any, Variables]:
        """The training loss, and the collections that the modules have updated."""
        terms, updated = self._on_devices(Objective._loss_terms, batch, variables, key=key)
        loss = sum(total.sum() / jnp.maximum(count.sum(), 1) for total, count in terms)
        return loss, jax.tree.map(partial(_mean_over_devices, terms[0][1]), updated)

    @jax.jit
    def candidates(self, batch: DeviceBatch, variables: Variables) -> tuple:
        """Outputs [K, M, C] for validation to choose from, what selects each, labels and mask."""
        choices, by_row = self._on_devices(Objective._candidates, batch, variables)
        outputs, labels, mask = jax.tree.map(_joined, by_row)
        return outputs.swapaxes(0, 1), jax.tree.map(lambda x: x[0], choices), labels, mask

    @jax.jit
    def select(self, outputs: Tensor, choices: Variables, labels: Tensor, mask: Tensor) -> tuple:
        """The figures of the best of the `candidates`, and the variables that select it."""
        losses = jax.vmap(lambda x: self.task.total_loss(x, labels, mask, self.measured))(outputs)
        losses /= mask.sum()
        scores, ranks = losses, -losses
        if (metric := self.metric) is not None:
            scores = jax.vmap(lambda x: metric(in_units(x, self.measured), labels, mask))(outputs)
            ranks = scores if metric.higher_is_better else -scores
        best = jnp.argmin(jnp.where(ranks == ranks.max(), losses, jnp.inf))
        chosen = {name: values[best] for name, values in choices.items()}
        loss = jnp.where(jnp.isfinite(losses).all(), losses[best], losses.sum())
        figures = {"val_loss": loss, "val_score": scores[best]} | chosen
        return figures, {"selected": chosen} if chosen else {}

    @partial(jax.jit, static_argnames="embed")
    def outputs(self, batch: DeviceBatch, variables: Variables, embed: bool) -> tuple:
        """The nodes' rows or embeddings, or the graphs' outputs; their places; their mask."""
        local = partial(Objective._outputs, embed=embed)
        return jax.tree.map(_joined, self._on_devices(local, batch, variables))

    def explain_failure(self, batch: DeviceBatch, variables: Variables, key: Key) -> str:
        """What the model gives as the cause by `ops.explain`, in training or else in validation."""

        def both(objective: Objective, batch: DeviceBatch, variables: Variables, key: Key) -> Any:
            trained = objective._on_devices(Objective.forward, batch, variables, key=key)
            return trained, objective._on_devices(Objective._candidates, batch, variables)

        with listening() as causes:
            jax.block_until_ready(jax.jit(both)(self, batch, variables, key))
        usual = "lower the learning rate, clip the gradients, or scale the features down"
        return "; ".join(sorted(set(causes))) or usual

    def _on_devices(self, local: Callable, batch: Any, *common: Any, key: Key | None = None) -> Any:
        """Stacks `local(objective, batch, *common, key)` of each device, for all to read."""
        if self.mesh is None:
            return jax.tree.map(lambda x: jnp.asarray(x)[None], local(self, batch, *common, key))

        def on_one(batch: DeviceBatch, objective: Objective, common: tuple, key: Any) -> Any:
            key = None if key is None else jax.random.fold_in(key, jax.lax.axis_index(AXIS))
            return local(objective, batch, *common, key)

        stacked = map_shares(self.mesh, on_one, batch, self, common, key)
        return jax.lax.with_sharding_constraint(stacked, everywhere(self.mesh))

    # The methods below see one device's batch. With a key, the modules are training.

    def forward(self, batch: DeviceBatch, variables: Variables, key: Key | None) -> tuple:
        """The model's rows, the examples' outputs, and what training updated or sowed as losses."""
        mutable = [] if key is None else [*({*variables, LOSSES} - {"params", UNITS})]
        output, updated = self._apply(batch, variables, key, mutable)
        rows = self._rows_in(output, batch)
        outputs, also_updated = self._read_out(batch, variables, rows, key, mutable)
        return rows, outputs, together(self.task, updated, also_updated)

    def _init(self, batch: DeviceBatch, given: Variables | None, key: Key, _: None) -> tuple:
        if given is None:
            output, given = _contract.init(self.model, key, (batch.graph,), self._inputs(batch))
        else:
            output = self._apply(batch, given, None)[0]
        variables = {name: parts for name, parts in given.items() if name not in (UNITS, LOSSES)}
        rows, readout = self._rows_in(output, batch), self.task.readout
        if readout is not None and not apart(self.task, variables)[1]:
            key, (ends, options) = jax.random.fold_in(key, 1), self._readout_arguments(batch, rows)
            own = _contract.init(readout, key, ends[:2], options)[1]
            variables = together(self.task, variables, own)
        return variables, self._read_out(batch, variables, rows)[0]

    def _loss_terms(self, batch: DeviceBatch, variables: Variables, key: Key) -> tuple:
        """The (total, count) of each mean in the loss, and the updated collections."""
        rows, outputs, updated = self.forward(batch, variables, key)
        total = self.task.total_loss(outputs, batch.labels, batch.mask, self.measured)
        terms = [(total, count := batch.mask.sum(dtype=total.dtype))]
        if (further := _contract.further_loss(updated.pop(LOSSES, {}))) is not None:
            terms.append((further.astype(total.dtype) * count, count))
        if self.consistency is not None:
            plain = self.forward(batch, jax.lax.stop_gradient(variables), None)[0]
            real = _in_training_graphs(batch, len(rows))
            total = self.consistency._total(rows, plain, batch.labels, real)
            terms.append((total, real.sum(dtype=total.dtype)))
        return terms, updated

    def _candidates(self, batch: DeviceBatch, variables: Variables, _: None) -> tuple:
        if hasattr(self.model, "candidates"):
            rows, choices = self._apply(batch, variables, None, method="candidates")[0]
        else:
            rows, choices = self._rows_in(self._apply(batch, variables, None)[0], batch)[None], {}
        outputs = jax.vmap(lambda x: self._read_out(batch, variables, x)[0], out_axes=1)(rows)
        return choices, (outputs, batch.labels, batch.mask)

    def _outputs(self, batch: DeviceBatch, variables: Variables, _: None, *, embed: bool) -> tuple:
        output, sown = self._apply(batch, variables, None, ["intermediates"] * embed)
        if embed and "embedding" not in sown.get("intermediates", ()):
            raise TypeError('the model must sow "embedding" to "intermediates" to be embedded')
        rows = sown["intermediates"]["embedding"][-1] if embed else self._rows_in(output, batch)
        by_graph = self.task.of == "graphs"
        found = self._read_out(batch, variables, rows)[0] if by_graph else rows[batch.rows]
        return found, batch.places, batch.mask

    def _apply(
        self,
        batch: DeviceBatch,
        variables: Variables,
        key: Key | None,
        mutable: Collection[str] = (),
        method: str | None = None,
    ) -> tuple[Any, Variables]:
        own, inputs = apart(self.task, variables)[0], self._inputs(batch)
        return _contract.apply(self.model, own, (batch.graph,), inputs, key, mutable, method)

    def _inputs(self, batch: DeviceBatch) -> Inputs:
        return asked(self.module, **batch.inputs) | {k: batch.inputs[k] for k in batch.required}

    def _rows_in(self, output: Any, batch: DeviceBatch) -> jax.Array:
        """The rows in the model's output, counted, since JAX would clamp an index beyond them."""
        rows, graph = self.task.read(output), batch.graph
        if self.task.of == "graphs" and self.task.readout is None:
            _check_count("model", rows, "graphs; give the task a readout", len(graph.n_node))
        elif batch.targets is None or len(rows) < batch.targets:
            _check_count("model", rows, "nodes", count_nodes(graph))
        return rows

    def _read_out(
        self,
        batch: DeviceBatch,
        variables: Variables,
        rows: jax.Array,
        key: Key | None = None,
        mutable: Collection[str] = (),
    ) -> tuple[jax.Array, Variables]:
        """From the model's rows: each example's outputs, and the readout's updated collections."""
        if self.task.readout is None:
            return rows[batch.rows], {}
        (arguments, options), updates = self._readout_arguments(batch, rows), list[Variables]()

        def readout(*arguments: Any) -> jax.Array:
            # The first call is for the examples, and only its updates count.
            every = asked(self.task.readout, example_mask=jnp.ones(len(arguments[0]), bool))
            named = every if updates else options
            outputs, updated = read_out(self.task, variables, arguments, named, key, mutable)
            updates.append(updated)
            return outputs

        if self.task.of == "graphs":
            _check_count("readout", found := readout(*arguments), "graphs", len(batch.graph.n_node))
            return found[batch.rows], updates[0]
        outputs = self.task.outputs(readout, arguments, batch.mask)
        _check_count("readout", jax.tree.leaves(outputs)[0], self.task.of, len(batch.rows))
        return outputs, updates[0]

    def _readout_arguments(self, batch: DeviceBatch, rows: jax.Array) -> tuple[tuple, Inputs]:
        if self.task.of == "graphs":
            return (batch.graph._replace(nodes=rows),), asked(self.task.readout, **batch.inputs)
        if batch.rows.ndim == 2 and share_of(batch.graph) is not None:
            rows = jax.lax.all_gather(rows, AXIS, tiled=True)  # a pair's ends may lie anywhere
        return rows_at(rows, batch.rows), asked(self.task.readout, example_mask=batch.mask)


def _flatten(objective: Objective) -> tuple[tuple, tuple[Static, ...]]:
    fields = tuple(vars(objective).values())
    return fields[-3:], tuple(map(Static, fields[:-3]))


jax.tree_util.register_pytree_node(
    Objective, _flatten, lambda fixed, leaves: Objective(*(x.value for x in fixed), *leaves)
)


def read_out(
    task: Task,
    variables: Variables,
    arguments: tuple,
    options: Inputs,
    key: Key | None = None,
    mutable: Collection[str] = (),
) -> tuple[jax.Array, Variables]:
    """Applies the task's readout with its share of the variables."""
    assert task.readout is not None
    own, key = apart(task, variables)[1], None if key is None else jax.random.fold_in(key, 1)
    mutable = [name for name in mutable if name in own or name == LOSSES]
    outputs, updated = _contract.apply(task.readout, own, arguments, options, key, mutable)
    return outputs[:, None] if getattr(outputs, "ndim", None) == 1 else outputs, updated


def rows_at(rows: Tensor, at: Tensor) -> tuple:
    """The rows of the nodes `at` [M], or of each end of the pairs `at` [M, 2]."""
    return (rows[at],) if at.ndim == 1 else tuple(rows[end] for end in at.T)


def apart(task: Task, variables: Variables) -> tuple[Variables, Variables]:
    """The model's variables, and the readout's."""
    model, readout, name = {}, {}, task.readout_name
    for collection, parts in variables.items():
        if isinstance(parts, Mapping) and name in parts:
            readout[collection] = parts[name]
            parts = {key: value for key, value in parts.items() if key != name}
        if collection != UNITS:
            model[collection] = parts
    return model, readout


def together(task: Task, model: Variables, readout: Variables) -> Variables:
    """The inverse of `apart`."""
    name = task.readout_name
    return model | {c: {**model.get(c, {}), name: parts} for c, parts in readout.items()}


def in_units(outputs: Tensor, units: Measured) -> Tensor:
    """The outputs in the labels' own units, if the task has scaled those."""
    if "scale" not in units or "shift" not in units:
        return outputs
    scale, shift = (units[name].reshape(1, -1) for name in ("scale", "shift"))
    return outputs.astype(sum_dtype(outputs)) * scale + shift


def _in_training_graphs(batch: DeviceBatch, count: int) -> jax.Array:
    """[N], true for the real nodes of the graphs that hold one of the batch's examples."""
    graph, real = batch.graph, batch.inputs.get("node_mask", jnp.ones(count, bool))
    if len(graph.n_node) == 1:
        return real
    examples = jnp.zeros(count).at[batch.rows].add(batch.mask.astype(float))
    used = ops.pool(graph, examples, reduce="sum") > 0
    return real & ops.spread(graph, used)


def _mean_over_devices(counts: jax.Array, stacked: jax.Array) -> jax.Array:
    """One value of a statistic from each device's, weighted by their numbers of examples."""
    if len(stacked) == 1 or not jnp.issubdtype(stacked.dtype, jnp.floating):
        return stacked[0]
    mean = jnp.tensordot(counts / counts.sum(), masked(counts > 0, stacked), 1, precision="highest")
    return mean.astype(stacked.dtype)


def _check_count(who: str, rows: jax.Array, what: str, count: int) -> None:
    if len(rows) != count:
        raise ValueError(f"the {who} gives {len(rows)} rows of logits for {count} {what}")


def _joined(stacked: jax.Array) -> jax.Array:
    return stacked.reshape(stacked.shape[0] * stacked.shape[1], *stacked.shape[2:])
