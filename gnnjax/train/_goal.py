"""A task's examples and its metric, checked against a model before any training."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Tensor, check_choice
from gnnjax.tasks import METRICS, Classes, Examples, Metric
from gnnjax.tasks._consistency import Consistency
from gnnjax.tasks._task import Measured
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.learning import learning, output_width, select
from gnnjax.train._engine.loop import Stream
from gnnjax.train._engine.state import Epoch, Static


@dataclasses.dataclass(frozen=True)
class Goal:
    """What one run learns from, and is scored by. With no `metric`, the loss is the score."""

    feed: Feed
    train: Examples
    val: Examples | None
    width: int
    metric: Metric | None

    @classmethod
    def of(
        cls,
        feed: Feed,
        labels: Tensor,
        masks: Sequence[Tensor | None],
        pairs: Tensor | None,
        metric: str | Metric | None,
    ) -> "Goal":
        task, graph, val = feed.task, feed.graph, None
        train = task.examples(graph, labels, np.asarray(masks[0]), pairs=pairs, part="train")
        if masks[1] is not None:
            val = task.examples(graph, labels, masks[1], pairs=pairs, part="val")
        offered = task.metrics(train, width := output_width(feed, train))
        if val is not None:
            offered = task.metrics(val, width)
        if metric is None:
            metric = offered[0] if offered else "loss"
        if isinstance(metric, str):
            check_choice("metric", metric, [*METRICS, "loss"])
            metric = METRICS.get(metric)
        elif not isinstance(metric, Metric):
            raise TypeError(f"metric must be a name or a tasks.Metric, got {metric!r}")
        goal = cls(feed, train, val, width, metric)
        if val is not None:
            goal.metrics_for(val, "val_mask")
        return goal

    @property
    def metric_name(self) -> str:
        return "loss" if self.metric is None else self.metric.name

    @property
    def higher_is_better(self) -> bool:
        return self.metric is not None and self.metric.higher_is_better

    def metrics_for(self, examples: Examples, name: str) -> list[Metric]:
        """All of the task's that can score them. It refuses if the chosen one is left out."""
        offered, chosen = self.feed.task.metrics(examples, self.width), self.metric_name
        if offered and chosen not in offered and METRICS.get(chosen, 0) == self.metric:
            ranks = chosen in ("roc_auc", "average_precision")
            raise ValueError(
                f"{chosen} {'needs two classes, with both present, so it ' * ranks}cannot score "
                f"the labels in {name}; choose from {', '.join(offered)}"
            )
        return [METRICS[each] for each in offered]

    def scores(self, outputs: np.ndarray, examples: Examples, name: str) -> dict[str, float]:
        """By the chosen metric and by all of the task's."""
        others = {each.name: each for each in self.metrics_for(examples, name)}
        metrics = others | {self.metric_name: self.metric}
        return dict(zip(metrics, self._score(outputs, examples, *metrics.values()), strict=True))

    def baseline(self, examples: Examples) -> float | None:
        """The score of the task's one guess for all, if it has one."""
        if (guess := self.feed.task.guess(self.train, self.width)) is None:
            return None
        outputs = np.tile(np.asarray(guess, np.float32), (len(examples.rows), 1))
        return self._score(outputs, examples, self.metric)[0]

    def work(
        self,
        consistency: Consistency | None,
        traced: tuple[str, ...] = (),
        sizes: tuple[int, int] | None = None,
    ) -> Epoch | Stream:
        if consistency is not None:
            self._check(consistency)
        return learning(
            self.feed,
            self.train,
            self.val,
            self.metric,
            regularizer=consistency,
            every_node=consistency is not None,
            traced=traced,
            sizes=sizes,
        )

    def identity(self) -> tuple:
        """What a checkpoint must have been made with."""
        usual = self.feed.task == Classes()
        return *identity_of(self.train), *identity_of(self.val), None if usual else self.feed.task

    def _score(
        self, outputs: np.ndarray, examples: Examples, *metrics: Metric | None
    ) -> list[float]:
        task, measured = Static(self.feed.task), self.feed.task.measure(self.train)
        return list(map(float, _scores(task, Static(metrics), measured, outputs, examples.labels)))

    def _check(self, consistency: Consistency) -> None:
        feed, task = self.feed, self.feed.task
        if not isinstance(consistency, Consistency):
            raise TypeError(f"consistency must be a train.Consistency, got {consistency!r}")
        if not (float(consistency.weight) >= 0 and float(consistency.temperature) > 0):
            raise ValueError(
                "consistency needs a weight of 0 or more and a temperature above 0, "
                f"got {consistency}"
            )
        if not isinstance(task, Classes) or task.of != "nodes" or task.readout is not None:
            raise ValueError("consistency is for classes of nodes, with no readout")
        if feed.streams or (feed.sampler is not None and feed.mesh is not None):
            raise ValueError(
                "consistency needs every node in each step, so it cannot use mini-batches"
            )


@partial(jax.jit, static_argnums=(0, 1))
def _scores(
    task: Static, metrics: Static, measured: Measured, outputs: Tensor, labels: Tensor
) -> list[jax.Array]:
    scored: tuple = (measured, outputs[None], {}, labels, jnp.ones(len(outputs), bool))
    return [select(task, Static(metric), *scored)[0]["val_score"] for metric in metrics.value]


def identity_of(examples: Examples | None) -> tuple[np.ndarray, ...]:
    return () if examples is None else (examples.rows, examples.labels)


def padded_sizes(train_masks: list[Tensor], val_masks: list[Tensor]) -> tuple[int, int]:
    """Room for the training and validation examples of every split, so that all share a compile."""
    train, val = (max(map(np.count_nonzero, masks)) for masks in (train_masks, val_masks))
    return int(train), int(val)
