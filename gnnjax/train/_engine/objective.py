"""What is minimised and scored: a model and a task, as pure functions of variables and a batch.

Data goes through three stages. The model gives a *row* for each node. The task's readout turns
those into each example's *outputs*. The task's loss and the metric compare them with the labels.
"""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, masked
from gnnjax._networks.calling import select_named_arguments
from gnnjax.graph import count_nodes
from gnnjax.graph._share import share_of
from gnnjax.ops._explain import collect_causes
from gnnjax.parallel._mesh import AXIS, everywhere, map_shares
from gnnjax.tasks import Metric, Task
from gnnjax.train._engine.batches import DeviceBatch
from gnnjax.train._engine.consistency import Consistency, sum_consistency_loss
from gnnjax.train._engine.contract import (
    LOSSES,
    Variables,
    apply_module,
    has_candidates,
    init_module,
    sum_auxiliary_losses,
)
from gnnjax.train._engine.hashing import Static
from gnnjax.train._engine.inputs import Inputs
from gnnjax.train._engine.readout import (
    UNITS,
    EdgeRows,
    apply_readout,
    gather_example_rows,
    join_variables,
    restore_units,
    select_readout_options,
    split_variables,
)

Scalars = dict[str, jax.Array]  # named numbers, such as an epoch's losses and score
Key = jax.Array


@dataclasses.dataclass(frozen=True)
class Objective:
    """A model and a task together. It is a pytree, so it is passed to compiled functions.

    Its last three fields are data. The others are static, and so select a compiled program.

    Attributes:
        module: The model, with None in the fields that are among the `traced_settings`.
        task: What it learns, with the readout and the loss.
        metric: What validation goes by. With None, the loss is the score.
        mesh: If there is one, the batches are stacked by device.
        width: The number of outputs for each example.
        code_digest: A hash of the user's code as it was traced, with the values that it closes
            over, so that a change to any of them compiles anew.
        traced_settings: Fields of the model that are passed as data, so that runs with other
            values share a compiled program.
        measured: What `Task.measure` found in the training examples.
        consistency: An auxiliary loss on all the nodes.
    """

    module: nn.Module
    task: Task
    metric: Metric | None = None
    mesh: Mesh | None = None
    width: int = 0
    code_digest: bytes = b""
    traced_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    measured: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    consistency: Consistency | None = None

    @property
    def model(self) -> nn.Module:
        """The model to call: `module`, with the traced hyperparameters put back."""
        if not self.traced_settings:
            return self.module
        return self.module.clone(**self.traced_settings)

    @property
    def metric_name(self) -> str:
        """What results call the validation score."""
        return "loss" if self.metric is None else self.metric.name

    @property
    def higher_is_better(self) -> bool:
        """Whether a higher score is a better one."""
        return self.metric is not None and self.metric.higher_is_better

    @property
    def needs_ranks(self) -> bool:
        """Whether the metric takes the ranks from `Task.rank` beside the outputs."""
        return self.metric is not None and self.metric.ranked

    def replace(self, **changes: Any) -> "Objective":
        """Returns a copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def init(self, batch: DeviceBatch, key: Key, given: Variables | None) -> tuple[Variables, Any]:
        """Returns the variables to start from, and the examples' outputs under them.

        The `given` variables are kept, and whatever they lack is drawn from `key`.
        """
        stacked = self._map_devices(Objective._init_on_device, batch, given, key=key, shared=True)
        variables, outputs = _take_first_device(stacked)
        if "scale" in self.measured and "shift" in self.measured:
            variables[UNITS] = {name: self.measured[name] for name in ("scale", "shift")}
        return variables, outputs

    def compute_loss(
        self, batch: DeviceBatch, variables: Variables, key: Key
    ) -> tuple[Any, Variables]:
        """Returns the training loss, and the collections that the modules have updated."""
        terms, updated = self._map_devices(Objective._sum_loss_terms, batch, variables, key=key)
        loss = sum(totals.sum() / jnp.maximum(counts.sum(), 1) for totals, counts in terms)
        _, examples_per_device = terms[0]
        return loss, jax.tree.map(partial(_average_devices, examples_per_device), updated)

    @jax.jit
    def compute_candidates(self, batch: DeviceBatch, variables: Variables) -> tuple:
        """Returns the arguments of `select_candidate` for one batch of validation examples.

        A model may offer K candidates, such as its outputs at K times of an ODE. Most have one.
        """
        choices, by_example = self._map_devices(Objective.read_candidates, batch, variables)
        outputs, labels, mask = _concatenate_devices(by_example)
        return outputs.swapaxes(0, 1), _take_first_device(choices), labels, mask

    @jax.jit
    def select_candidate(
        self, outputs: Tensor, choices: Variables, labels: Tensor, mask: Tensor
    ) -> tuple[Scalars, Variables]:
        """Scores the K candidates, and returns the best one's scores and what selects it.

        Args:
            outputs: [K, M, C], followed by the columns of ranks if the metric needs them.
            choices: For each variable in the model's "selected" collection, its K values.
            labels: The M examples' labels.
            mask: [M], false for padding.
        """
        without_ranks = outputs[..., : self.width]
        totals = jax.vmap(lambda x: self.task.total_loss(x, labels, mask, self.measured))
        losses = totals(without_ranks) / mask.sum()
        scores = losses
        metric = self.metric
        if metric is not None:
            score = jax.vmap(lambda x: metric(restore_units(x, self.measured), labels, mask))
            scores = score(outputs if metric.ranked else without_ranks)

        # The best score wins, and the lower loss breaks a tie.
        merits = scores if self.higher_is_better else -scores
        best = jnp.argmin(jnp.where(merits == merits.max(), losses, jnp.inf))
        # If any candidate failed, the sum is not finite, and so training hears of it.
        loss = jnp.where(jnp.isfinite(losses).all(), losses[best], losses.sum())
        chosen = {name: values[best] for name, values in choices.items()}
        scalars = {"val_loss": loss, "val_score": scores[best]} | chosen
        if not chosen:
            return scalars, {}
        return scalars, {"selected": chosen}

    @partial(jax.jit, static_argnames="embed")
    def predict_batch(self, batch: DeviceBatch, variables: Variables, embed: bool) -> tuple:
        """Returns one batch's results in evaluation mode, with their example ids and mask.

        The results are the examples' outputs if those are graphs or edges. Otherwise they are the
        model's rows, or with `embed` its embeddings.
        """
        predict = partial(Objective._predict_on_device, embed=embed)
        return _concatenate_devices(self._map_devices(predict, batch, variables))

    def explain_failure(self, batch: DeviceBatch, variables: Variables, key: Key) -> str:
        """Repeats a step that diverged, and returns the causes that `ops.explain` reported."""

        def step(objective: Objective, batch: DeviceBatch, variables: Variables, key: Key) -> Any:
            trained = objective._map_devices(Objective.forward, batch, variables, key=key)
            validated = objective._map_devices(Objective.read_candidates, batch, variables)
            return trained, validated

        with collect_causes() as causes:
            jax.block_until_ready(jax.jit(step)(self, batch, variables, key))
        if not causes:
            return "lower the learning rate, clip the gradients, or scale the features down"
        return "; ".join(sorted(set(causes)))

    def _map_devices(
        self,
        method: Callable,
        batch: DeviceBatch,
        variables: Variables | None,
        key: Key | None = None,
        shared: bool = False,
    ) -> Any:
        """Runs a method on each device's shard of the batch, and stacks the results by device.

        The method gets the `key`, if there is one: a different one on each device, unless `shared`.
        It is called unbound, as `method(objective, batch, variables[, key])`. With no mesh, the
        results still gain a first axis, of length 1.
        """

        def on_device(batch: DeviceBatch, objective: Objective, variables: Any, key: Any) -> Any:
            if key is None:
                return method(objective, batch, variables)
            if objective.mesh is not None and not shared:
                key = jax.random.fold_in(key, jax.lax.axis_index(AXIS))
            return method(objective, batch, variables, key)

        if self.mesh is None:
            result = on_device(batch, self, variables, key)
            return jax.tree.map(lambda x: jnp.asarray(x)[None], result)
        stacked = map_shares(self.mesh, on_device, batch, self, variables, key)
        return jax.lax.with_sharding_constraint(stacked, everywhere(self.mesh))

    # The methods below see one device's batch. With a key, the modules are in training mode.

    def forward(self, batch: DeviceBatch, variables: Variables, key: Key | None) -> tuple:
        """Returns the model's rows, the examples' outputs, and the collections that changed."""
        mutable: list[str] = []
        if key is not None:
            mutable = sorted({*variables, LOSSES} - {"params", UNITS})
        output, by_model = self._apply_model(batch, variables, key, mutable)
        rows = self._read_rows(output, batch)
        outputs, by_readout = self._read_out(batch, variables, rows, key, mutable)
        return rows, outputs, join_variables(self.task, by_model, by_readout)

    def read_candidates(self, batch: DeviceBatch, variables: Variables) -> tuple:
        """Returns what selects each candidate, and the outputs [M, K, C] with labels and mask."""
        if has_candidates(self.module):
            (rows, choices), _ = self._apply_model(batch, variables, method="candidates")
        else:
            output, _ = self._apply_model(batch, variables)
            rows = self._read_rows(output, batch)[None]
            choices = {}
        outputs = jax.vmap(lambda x: self._read_out(batch, variables, x)[0], out_axes=1)(rows)
        return choices, (outputs, batch.labels, batch.mask)

    def _init_on_device(self, batch: DeviceBatch, given: Variables | None, key: Key) -> tuple:
        """Initialises whichever of the model and the readout has no variables yet.

        It returns (all the variables, the examples' outputs). `given` is None for a new model, or
        else holds the model's variables, with or without the readout's.
        """
        if given is None:
            model_inputs = self._select_inputs(batch)
            output, given = init_module(self.model, key, (batch.graph,), model_inputs)
        else:
            output, _ = self._apply_model(batch, given)
        variables = {name: parts for name, parts in given.items() if name not in (UNITS, LOSSES)}
        rows = self._read_rows(output, batch)

        _, of_readout = split_variables(self.task, variables)
        if self.task.readout is not None and not of_readout:
            arguments, options = self._make_readout_arguments(batch, rows)
            if self.task.of != "edges":
                # A task may draw more than two nodes for an example, but a readout takes two.
                arguments = arguments[:2]
            key = jax.random.fold_in(key, 1)
            _, of_readout = init_module(self.task.readout, key, arguments, options)
            variables = join_variables(self.task, variables, of_readout)
        outputs, _ = self._read_out(batch, variables, rows)
        return variables, outputs

    def _sum_loss_terms(self, batch: DeviceBatch, variables: Variables, key: Key) -> tuple:
        """Returns a list of the loss's terms, each a (total, count), and the updated collections.

        The task's loss comes first, then the modules' auxiliary losses and the consistency loss, if
        there are any. The terms are left undivided so that their means can be taken over all the
        devices.
        """
        rows, outputs, updated = self.forward(batch, variables, key)
        total = self.task.total_loss(outputs, batch.labels, batch.mask, self.measured)
        count = batch.mask.sum(dtype=total.dtype)
        terms = [(total, count)]
        auxiliary = sum_auxiliary_losses(updated.pop(LOSSES, {}))
        if auxiliary is not None:
            terms.append((auxiliary.astype(total.dtype) * count, count))
        if self.consistency is not None:
            clean_rows, _, _ = self.forward(batch, jax.lax.stop_gradient(variables), None)
            terms.append(sum_consistency_loss(self.consistency, batch, rows, clean_rows))
        return terms, updated

    def _predict_on_device(self, batch: DeviceBatch, variables: Variables, *, embed: bool) -> tuple:
        """Computes what `predict_batch` returns, for one device's shard of the batch.

        That is (results, example ids, mask). The results are the readout's outputs for graphs and
        edges, and otherwise the model's rows at the examples. With `embed`, the rows are the sown
        "embedding".
        """
        if embed:
            _, sown = self._apply_model(batch, variables, mutable=["intermediates"])
            if "embedding" not in sown.get("intermediates", ()):
                raise TypeError('the model must sow "embedding" to "intermediates" to be embedded')
            rows = sown["intermediates"]["embedding"][-1]
        else:
            output, _ = self._apply_model(batch, variables)
            rows = self._read_rows(output, batch)
        if self.task.of == "graphs" or isinstance(batch.rows, EdgeRows):
            results, _ = self._read_out(batch, variables, rows)
        else:
            results = rows[batch.rows]
        return results, batch.example_ids, batch.mask

    def _apply_model(
        self,
        batch: DeviceBatch,
        variables: Variables,
        key: Key | None = None,
        mutable: Collection[str] = (),
        method: str | None = None,
    ) -> tuple[Any, Variables]:
        """Applies the model to the batch, and returns its output and its `mutable` collections.

        A `key` selects training mode, and None evaluation mode. `method` names a method to call in
        place of `__call__`.
        """
        own, _ = split_variables(self.task, variables)
        inputs = self._select_inputs(batch)
        return apply_module(self.model, own, (batch.graph,), inputs, key, mutable, method)

    def _select_inputs(self, batch: DeviceBatch) -> Inputs:
        """Returns the model's keyword arguments: those that it names, and the required ones."""
        required = {name: batch.inputs[name] for name in batch.required}
        reads_every_row = self.consistency is not None or self.task.needs_every_node
        offers = {"sampled_hops": None if reads_every_row else batch.sampled_hops} | batch.inputs
        return select_named_arguments(self.module, **offers) | required

    def _read_rows(self, output: Any, batch: DeviceBatch) -> jax.Array:
        """Extracts the rows from the model's output, and checks that there are enough of them.

        The result has a row for each node, or at least for the first `batch.num_targets` if that is
        set. For a graph-level task with no readout, it has a row for each graph.
        """
        # Without this check, JAX would clamp an index beyond the last row and say nothing.
        rows = self.task.read(output)
        if self.task.of == "graphs" and self.task.readout is None:
            num_graphs = len(batch.graph.n_node)
            _check_row_count("model", rows, "graphs; give the task a readout", num_graphs)
        elif batch.num_targets is None or len(rows) < batch.num_targets:
            _check_row_count("model", rows, "nodes", count_nodes(batch.graph))
        return rows

    def _read_out(
        self,
        batch: DeviceBatch,
        variables: Variables,
        rows: jax.Array,
        key: Key | None = None,
        mutable: Collection[str] = (),
    ) -> tuple[jax.Array, Variables]:
        """Turns the model's rows into the examples' outputs, with the readout's new collections.

        It returns (outputs, the updated `mutable` collections), which is `(rows[batch.rows], {})`
        if the task has no readout. A `key` selects training mode.
        """
        if self.task.readout is None:
            return rows[batch.rows], {}
        arguments, options = self._make_readout_arguments(batch, rows)
        if self.task.of == "graphs":
            outputs, updated = apply_readout(self.task, variables, arguments, options, key, mutable)
            _check_row_count("readout", outputs, "graphs", len(batch.graph.n_node))
            return outputs[batch.rows], updated

        updates: list[Variables] = []

        def readout(*arguments: Any) -> jax.Array:
            # The task's first call is for the examples. Later ones score other rows, such as
            # negatives, so the examples' mask does not fit them and their updates are dropped.
            keywords = options
            if updates:
                all_real = jnp.ones(len(arguments[0]), bool)
                keywords = options | select_readout_options(self.task, None, all_real)
            found, updated = apply_readout(self.task, variables, arguments, keywords, key, mutable)
            updates.append(updated)
            return found

        outputs = self.task.outputs(readout, arguments, batch.mask)
        _check_row_count("readout", jax.tree.leaves(outputs)[0], self.task.of, len(batch.mask))
        return outputs, updates[0]

    def _make_readout_arguments(self, batch: DeviceBatch, rows: jax.Array) -> tuple[tuple, Inputs]:
        """Returns the positional and the keyword arguments with which the readout is called.

        For a graph-level task, the one positional argument is the graph with `rows` as its nodes.
        Otherwise there is one array of rows for each node of an example, so two for pairs. An
        edge's features follow the rows of its two endpoints.
        """
        if self.task.of == "graphs":
            return (batch.graph._replace(nodes=rows),), select_named_arguments(
                self.task.readout, **batch.inputs
            )
        has_two_ends = isinstance(batch.rows, EdgeRows) or batch.rows.ndim == 2
        if has_two_ends and share_of(batch.graph) is not None:
            # On a sharded graph, a pair's nodes may lie on any device.
            rows = jax.lax.all_gather(rows, AXIS, tiled=True)
        options = select_readout_options(self.task, batch.rows, batch.mask)
        return gather_example_rows(rows, batch.rows), options


def _flatten_objective(objective: Objective) -> tuple[tuple, tuple[Static, ...]]:
    """Splits an objective for JAX into its data, the last three fields, and its static fields."""
    fields = tuple(vars(objective).values())
    return fields[-3:], tuple(map(Static, fields[:-3]))


def _unflatten_objective(static: tuple[Static, ...], data: Any) -> Objective:
    """Rebuilds the objective that `_flatten_objective` split."""
    return Objective(*(field.value for field in static), *data)


# Not `register_dataclass`, since a module that holds an array cannot be hashed.
jax.tree_util.register_pytree_node(Objective, _flatten_objective, _unflatten_objective)


def _take_first_device(stacked: Any) -> Any:
    """Takes the first device's copy of results that are the same on every device."""
    return jax.tree.map(lambda x: x[0], stacked)


def _concatenate_devices(stacked: Any) -> Any:
    """Reshapes each array of results from [devices, M, ...] to [devices * M, ...]."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), stacked)


def _average_devices(counts: jax.Array, stacked: jax.Array) -> jax.Array:
    """Averages the devices' copies of a statistic, weighted by their numbers of examples.

    `counts` is [devices] and `stacked` is [devices, ...]. A statistic that is not floating-point is
    taken from the first device.
    """
    if len(stacked) == 1 or not jnp.issubdtype(stacked.dtype, jnp.floating):
        return stacked[0]
    mean = jnp.tensordot(counts / counts.sum(), masked(counts > 0, stacked), 1, precision="highest")
    return mean.astype(stacked.dtype)


def _check_row_count(module: str, rows: jax.Array, kind: str, expected: int) -> None:
    """Raises an error unless the model or the readout gave the `expected` number of rows.

    `module`, which is "model" or "readout", and `kind`, such as "nodes", only word the ValueError.
    """
    if len(rows) != expected:
        raise ValueError(f"the {module} gives {len(rows)} rows of logits for {expected} {kind}")
