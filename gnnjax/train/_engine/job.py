"""One run, ready to start: its objective, its batches, and when to stop."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import jax
import numpy as np
import optax

from gnnjax._arrays import check_choice, check_count
from gnnjax.tasks import Examples, Task
from gnnjax.train._engine.batches import Batches, DeviceBatch, prefetch
from gnnjax.train._engine.checkpoint import Checkpoint
from gnnjax.train._engine.contract import Variables
from gnnjax.train._engine.hashing import Static
from gnnjax.train._engine.objective import Objective, Scalars
from gnnjax.train._engine.outputs import compute_ranked_outputs
from gnnjax.train._engine.steps import Policy, StepInputs

Callback = Callable[[dict[str, float]], object]
_MONITORS = ("score", "loss", "both", "last")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """All that the loop needs for one run. `_jobs.build_job` makes it.

    The fields that are not listed here are as in `fit`.

    Attributes:
        objective: The model and the task.
        batches: Makes the batches of the examples.
        train: The training examples.
        val: The examples that choose the best epoch. With None, the last epoch is kept.
        hyperparameters: New values for those that the optimizer keeps in its state.
        train_size: The length to pad a full batch of training examples to, if any.
        val_size: The same for the validation examples.
    """

    objective: Objective
    batches: Batches
    train: Examples
    val: Examples | None
    optimizer: optax.GradientTransformation
    epochs: int
    patience: int | None
    monitor: str
    seed: int
    variables: Variables | None
    frozen: Sequence[str]
    hyperparameters: Mapping[str, np.floating]
    train_size: int | None
    val_size: int | None
    callback: Callback | None
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):
            raise TypeError(
                f"optimizer must be an optax optimizer such as adam(0.01), got {self.optimizer}"
            )
        if isinstance(self.frozen, str):
            raise TypeError(f"frozen must be a list of names, got {self.frozen!r}")
        check_choice("monitor", self.monitor, _MONITORS)
        check_count("epochs", self.epochs)
        if self.patience is not None:
            check_count("patience", self.patience)
        check_count("seed", self.seed, minimum=0)
        if self.seed >= 2**32:
            raise ValueError(f"seed must be below 2**32, got {self.seed}")

    @property
    def policy(self) -> Policy:
        """The settings that are compiled into the steps."""
        return Policy(
            optimizer=Static(self.optimizer),
            monitor="last" if self.val is None else self.monitor,
            frozen=tuple(self.frozen),
            higher_is_better=self.objective.higher_is_better,
        )

    @property
    def max_wait(self) -> int:
        """The number of epochs without improvement that ends the run, as an int32."""
        return min(self.patience or self.epochs, 2**31 - 1)

    @property
    def needs_host(self) -> bool:
        """Whether the host has work in each epoch. If not, many epochs run in one device call."""
        draws_examples = type(self.objective.task).draw is not Task.draw
        return self.batches.are_mini_batches or draws_examples or self.objective.needs_ranks

    @cached_property
    def first_step(self) -> StepInputs:
        """The inputs of every epoch; or if the job `needs_host`, a sample with their shapes."""
        step = next(self._iterate_steps(np.random.default_rng(0)))
        if self.needs_host:
            return step
        return step._replace(val=self._full_val_batch)

    def iterate_epoch(self, epoch: int) -> Iterator[StepInputs]:
        """Yields the inputs of each update of an epoch. Only the seed and `epoch` decide them."""
        return self._iterate_steps(np.random.default_rng([self.seed, epoch]))

    def validate(self, variables: Variables) -> tuple[Scalars, Variables]:
        """Applies `Objective.select_candidate` to all the validation examples, from the host."""
        objective = self.objective
        if self.val is None:
            return {}, {}
        if objective.needs_ranks:
            outputs = compute_ranked_outputs(
                objective, self.batches, variables, self.val, [self.train], "val"
            )
            mask = np.ones(len(outputs), bool)
            return objective.select_candidate(outputs[None], {}, self.val.labels, mask)

        if self.batches.are_mini_batches:
            batches = prefetch(self.batches.iterate(self.val))
            results = [objective.compute_candidates(batch, variables) for batch in batches]
        else:
            results = [objective.compute_candidates(self._full_val_batch, variables)]
        each_outputs, choices, labels, masks = zip(*jax.device_get(results), strict=True)
        return objective.select_candidate(
            np.concatenate(each_outputs, axis=1),
            choices[0],  # the same for every batch
            np.concatenate(labels),
            np.concatenate(masks),
        )

    @cached_property
    def _full_val_batch(self) -> DeviceBatch | None:
        """One batch of all the validation examples, or None if the job has no validation."""
        if self.val is None:
            return None
        return self.batches.make_full_batch(self.val, self.val_size)

    def _iterate_steps(self, rng: np.random.Generator) -> Iterator[StepInputs]:
        """Draws an epoch's examples with `rng`, and returns an iterator of the updates' inputs."""
        objective = self.objective
        every_node = objective.task.needs_every_node or objective.consistency is not None
        batches = draw_epoch(
            objective.task, self.batches, self.train, rng, self.train_size, every_node
        )
        return (StepInputs(objective, batch) for batch in batches)


def draw_epoch(
    task: Task,
    batches: Batches,
    train: Examples,
    rng: np.random.Generator,
    size: int | None = None,
    every_node: bool = False,
) -> Iterator[DeviceBatch]:
    """Has the task draw one epoch's examples, and returns their batches.

    `size` and `every_node` are as in `Batches.make_full_batch`.
    """
    examples = task.draw(batches.graph, train, rng)
    if batches.are_mini_batches:
        return batches.iterate(examples, rng)
    if examples is not train:
        size = None  # it was counted before the task added examples, such as negatives
    return iter([batches.make_full_batch(examples, size, every_node)])
