"""Any model and any task, as the steps and the validation that the loop runs."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.tasks._metric import Metric
from gnnjax.tasks._task import Examples, Measured, Task
from gnnjax.train._engine import readout
from gnnjax.train._engine.bound import BoundModel
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.loop import Stream, prefetch
from gnnjax.train._engine.state import Epoch, Figures, Key, Static, Variables


class Regularizer(Protocol):
    """A pytree with a further loss, from all nodes' rows with dropout and without it."""

    def _total(
        self, noisy: jax.Array, plain: jax.Array, labels: jax.Array, real: jax.Array
    ) -> jax.Array: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Learning:
    """A `Step`, and with all the examples in it an `Epoch`."""

    train: BoundModel
    val: BoundModel | None
    measured: Measured
    regularizer: Regularizer | None
    metric: Static = dataclasses.field(metadata={"static": True})

    def init(self, key: Key, given: Variables | None) -> Variables:
        return readout.with_units(self.train.init(key, given), self.measured)

    def loss(self, variables: Variables, key: Key) -> tuple[jax.Array, Variables]:
        common = (variables, self.measured, self.regularizer)
        terms, updated = self.train.on_devices(_terms, *common, key=key)
        loss = sum(total.sum() / jnp.maximum(count.sum(), 1) for total, count in terms)
        return jnp.asarray(loss), jax.tree.map(_merge, updated)

    def validate(self, variables: Variables) -> tuple[Figures, Variables]:
        if self.val is None:
            return {}, {}
        return select(
            self.val.parts[1], self.metric, self.measured, *self.val.candidates(variables)
        )

    def explain_failure(self, variables: Variables, key: Key) -> str:
        return self.train.explain_failure(variables, key)


def output_width(feed: Feed, train: Examples) -> int:
    """Traces the model with its settings as plain numbers, so that it can check them."""
    bound = next(_epoch_of(feed, train, np.random.default_rng(0), None, False))
    variables = BoundModel.init.eval_shape(bound, jax.random.key(0))
    return _outputs.eval_shape(bound, variables).shape[2]


def learning(
    feed: Feed,
    train: Examples,
    val: Examples | None,
    metric: Metric | None,
    *,
    regularizer: Regularizer | None = None,
    every_node: bool = False,
    traced: tuple[str, ...] = (),
    sizes: tuple[int, int] | None = None,
) -> Epoch | Stream:
    """The model's settings named in `traced` become data, so that other values share a compile.

    `sizes` pads the training and validation examples, so that other splits share it too.
    """
    model, task, (train_size, val_size) = feed.model, feed.task, sizes or (None, None)
    settings: dict[str, Tensor] = {
        name: np.asarray(getattr(model, name), np.float32) for name in traced
    }
    blank: dict[str, Any] = dict.fromkeys(traced)
    feed = feed.with_settings(model.clone(**blank) if traced else model, task)
    measured: Measured = {name: np.asarray(value) for name, value in task.measure(train).items()}
    fixed = (measured, regularizer, Static(metric))

    def tuned(bound: BoundModel) -> BoundModel:
        return dataclasses.replace(bound, settings=settings)

    def steps(rng: np.random.Generator) -> Iterator[Learning]:
        for bound in _epoch_of(feed, train, rng, train_size, every_node):
            yield Learning(tuned(bound), None, *fixed)

    first = next(steps(np.random.default_rng(0)))
    scored = None if val is None or feed.streams else tuned(feed.whole(val, val_size))
    if not feed.streams and type(task).draw is Task.draw:
        return dataclasses.replace(first, val=scored)

    def validate(variables: Variables) -> tuple[Figures, Variables]:
        if val is None:
            return {}, {}
        batches = map(tuned, prefetch(feed.batches(val))) if scored is None else [scored]
        found = jax.device_get([bound.candidates(variables) for bound in batches])
        outputs, choices, labels, masks = zip(*found, strict=True)
        rows = (np.concatenate(outputs, axis=1), choices[0], *map(np.concatenate, (labels, masks)))
        return select(Static(task), Static(metric), measured, *rows)

    return Stream(steps, validate, first)


@partial(jax.jit, static_argnums=(0, 1))
def select(
    task: Static,
    metric: Static,
    measured: Measured,
    outputs: Tensor,
    choices: Variables,
    labels: Tensor,
    mask: Tensor,
) -> tuple[Figures, Variables]:
    """The figures of the best of the candidates' `outputs` [K, M, C], and what selects it."""
    losses = (
        jax.vmap(lambda x: task.value.total_loss(x, labels, mask, measured))(outputs) / mask.sum()
    )
    scores, ranks = losses, -losses
    if metric.value is not None:
        scores = jax.vmap(lambda x: metric.value(readout.in_units(x, measured), labels, mask))(
            outputs
        )
        ranks = scores if metric.value.higher_is_better else -scores
    best = jnp.argmin(jnp.where(ranks == ranks.max(), losses, jnp.inf))
    chosen = {name: values[best] for name, values in choices.items()}
    loss = jnp.where(jnp.isfinite(losses).all(), losses[best], losses.sum())
    figures = {"val_loss": loss, "val_score": scores[best]} | chosen
    return figures, {"selected": chosen} if chosen else {}


def _epoch_of(
    feed: Feed, train: Examples, rng: np.random.Generator, size: int | None, every_node: bool
) -> Iterator[BoundModel]:
    drawn = feed.task.draw(feed.graph, train, rng)
    if feed.streams:
        return feed.batches(drawn, rng)
    return iter([feed.whole(drawn, size if drawn is train else None, every_node)])


@jax.jit
def _outputs(bound: BoundModel, variables: Variables) -> jax.Array:
    return bound.on_devices(lambda own, v, _: own.read_out(v, own.apply(v, None)[0])[0], variables)


def _terms(
    bound: BoundModel,
    variables: Variables,
    measured: Measured,
    regularizer: Regularizer | None,
    key: Key,
) -> tuple[list[tuple[jax.Array, jax.Array]], Variables]:
    """One device's (total, count) of each mean in the loss, and the updated collections."""
    task, batch = bound.task, bound.batch
    mutable = [name for name in variables if name not in ("params", readout.UNITS)]
    rows, updated = bound.apply(variables, key, mutable)
    outputs, also_updated = bound.read_out(variables, rows, key, mutable)
    total = task.total_loss(outputs, batch.labels, batch.mask, measured)
    terms = [(total, batch.mask.sum(dtype=total.dtype))]
    if regularizer is not None:
        plain = bound.apply(jax.lax.stop_gradient(variables), None)[0]
        real = batch.inputs.get("node_mask", jnp.ones(len(rows), bool))
        total = regularizer._total(rows, plain, batch.labels, real)
        terms.append((total, real.sum(dtype=total.dtype)))
    return terms, readout.together(task, updated, also_updated)


def _merge(stacked: jax.Array) -> jax.Array:
    """One value of a collection from each device's."""
    floating = jnp.issubdtype(stacked.dtype, jnp.floating)
    return stacked.mean(axis=0) if floating and len(stacked) > 1 else stacked[0]
