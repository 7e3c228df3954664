"""Node classification, as a task for the loop."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Scalar, masked, sum_dtype
from gnnjax.tasks._metrics import METRICS, cross_entropy
from gnnjax.train._engine.bound import Bound, logits_of
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.loop import Stream, prefetch
from gnnjax.train._engine.state import Figures, Static, Task, Variables
from gnnjax.train._targets import Targets, check_logits


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Consistency:
    """A loss on every node, labelled or not: predict under dropout what you predict without it.

    It is the mean squared distance between the training pass's probabilities and a sharpened copy
    of the model's own, as in Feng et al.'s random neural networks (2020).

    Attributes:
        weight: What multiplies it.
        temperature: Divides the logits of the copy. Below 1 it sharpens them.
    """

    weight: Scalar = 1.0
    temperature: Scalar = 0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classification:
    train: Bound
    val: Bound | None
    consistency: Consistency | None
    metric: str = dataclasses.field(metadata={"static": True})

    def init(self, key: jax.Array) -> Variables:
        return self.train.init(key)

    def loss(self, variables: Variables, key: jax.Array) -> tuple[jax.Array, Variables]:
        return self.train.loss(_terms, variables, key, self.consistency)

    def validate(self, variables: Variables) -> tuple[Figures, Variables]:
        assert self.val is not None
        return _select(*self.val.candidates(variables), self.metric)

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        return self.train.explain_failure(variables, key)


def classification(
    feed: Feed,
    model: Any,
    train: Targets,
    val: Targets,
    metric: str,
    consistency: Consistency | None,
    traced: tuple[str, ...] = (),
    sizes: tuple[int, int] | None = None,
) -> Task | Stream:
    """The settings of `model` named in `traced` become data, so that other values share a compile.

    `sizes` pads the training and validation nodes, so that other splits share it too.
    """
    train_size, val_size = sizes or (len(train.nodes), len(val.nodes))
    settings = {name: np.asarray(getattr(model, name), np.float32) for name in traced}
    module = Static(model.clone(**dict.fromkeys(traced)) if traced else model)

    def retune(bound: Bound) -> Bound:
        return dataclasses.replace(bound, module=module, settings=settings)

    if consistency is not None:
        _check_consistency(consistency, feed)
    if feed.streams:
        first = next(feed.batches(train.nodes, train.labels_of))
    elif consistency is not None and feed.mesh is None:
        first = feed.with_whole_graph(train.nodes, train.labels_of, train_size)
    else:
        first = feed.whole(train.nodes, train.labels_of, train_size)
    _check_model(dataclasses.replace(first, module=Static(model)), feed, train, val)
    if not feed.streams:
        checked = retune(feed.whole(val.nodes, val.labels_of, val_size))
        return Classification(retune(first), checked, consistency, metric)

    def steps(rng: np.random.Generator) -> Iterator[Classification]:
        for bound in feed.batches(train.nodes, train.labels_of, rng):
            yield Classification(retune(bound), None, consistency, metric)

    def validate(variables: Variables) -> tuple[Figures, Variables]:
        batches = prefetch(feed.batches(val.nodes, val.labels_of))
        logits, choices, labels, masks = zip(
            *(jax.device_get(retune(bound).candidates(variables)) for bound in batches), strict=True
        )
        rows = (np.concatenate(labels), np.concatenate(masks))
        return _select(np.concatenate(logits, axis=1), choices[0], *rows, metric)

    return Stream(steps, validate)


def _check_consistency(consistency: Any, feed: Feed) -> None:
    if not isinstance(consistency, Consistency):
        raise TypeError(f"consistency must be a train.Consistency, got {consistency!r}")
    if not (float(consistency.weight) >= 0 and float(consistency.temperature) > 0):
        raise ValueError(
            f"consistency needs a weight of 0 or more and a temperature above 0, got {consistency}"
        )
    if feed.streams or (feed.sampler is not None and feed.mesh is not None):
        raise ValueError("consistency needs every node in each step, so it cannot use mini-batches")


def _check_model(bound: Bound, feed: Feed, *targets: Targets) -> None:
    """Traces the model with its settings as plain numbers, so that it can check them."""
    variables = Bound.init.eval_shape(bound, jax.random.key(0))
    _, rows, classes = _logits.eval_shape(bound, variables).shape
    whole = feed.sampler is None and feed.mesh is None
    if whole and rows != feed.num_nodes:
        raise ValueError(f"the model gives {rows} rows of logits for {feed.num_nodes} nodes")
    check_logits(classes, *targets)


@jax.jit
def _logits(bound: Bound, variables: Variables) -> jax.Array:
    return bound.on_devices(lambda local, v, _: logits_of(local.apply(v, None)[0]), variables)


def _terms(
    bound: Bound, output: Any, variables: Variables, consistency: Consistency | None
) -> list:
    logits, share = logits_of(output), bound.share
    losses = cross_entropy(logits[share.rows], share.wanted)
    terms: list[tuple] = [(masked(share.mask, losses).sum(), share.mask.sum(dtype=losses.dtype))]
    if consistency is not None:
        own = logits_of(bound.apply(jax.lax.stop_gradient(variables), None)[0])
        squash = jax.nn.softmax if share.wanted.ndim == 1 else jax.nn.sigmoid
        dtype = sum_dtype(logits)
        errors = squash(logits.astype(dtype)) - squash(own.astype(dtype) / consistency.temperature)
        real = share.inputs.get("node_mask", jnp.ones(len(logits), bool))
        terms.append(
            (consistency.weight * (masked(real, errors) ** 2).sum(), real.sum(dtype=dtype))
        )
    return terms


@partial(jax.jit, static_argnames="metric")
def _select(
    logits: jax.Array, choices: Variables, labels: jax.Array, mask: jax.Array, metric: str
) -> tuple[Figures, Variables]:
    losses = jax.vmap(lambda each: cross_entropy(each, labels).mean(where=mask))(logits)
    scores = jax.vmap(lambda each: METRICS[metric](each, labels, mask=mask))(logits)
    best = jnp.argmin(jnp.where(scores == scores.max(), losses, jnp.inf))
    chosen = {name: values[best] for name, values in choices.items()}
    loss = jnp.where(jnp.isfinite(losses).all(), losses[best], losses.sum())
    figures = {"val_loss": loss, "val_score": scores[best]} | chosen
    return figures, {"selected": chosen} if chosen else {}
