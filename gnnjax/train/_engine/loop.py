"""The host's side of training: progress, checkpoints and mini-batches."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm.auto import tqdm

from gnnjax._arrays import check_count
from gnnjax.train._engine import state as _state
from gnnjax.train._engine.checkpoint import Checkpoint, History
from gnnjax.train._engine.state import Figures, Rule, State, Step, Task, Variables

MONITORS = ("score", "loss", "both")
_SECONDS_A_CALL = 0.5  # how often the host gets control, to show progress and hear Ctrl-C


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """What training returns.

    Attributes:
        variables: The model's variables after the best epoch, ready for `model.apply`.
        history: Arrays with an entry for each epoch run: "train_loss", "val_loss", "val_score",
            and whatever validation selects, such as ACMP's "time".
        best_epoch: The index of the best epoch in those arrays.
    """

    variables: Variables
    history: dict[str, np.ndarray]
    best_epoch: int


class Stream(NamedTuple):
    """An epoch of many updates, whose batches the host makes."""

    steps: Callable[[np.random.Generator], Iterator[Step]]
    validate: Callable[[Variables], tuple[Figures, Variables]]


@dataclasses.dataclass(frozen=True)
class Job:
    """One run. `tuned` sets hyperparameters that the optimizer keeps in its state."""

    task: Task | Stream
    rule: Rule
    epochs: int
    patience: int | None
    seed: int
    variables: Variables | None = None
    tuned: dict[str, Any] = dataclasses.field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    sharding: Any = None  # of the state, if the task is spread over devices

    def __post_init__(self) -> None:
        optimizer = self.rule.optimizer.value
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(
                f"optimizer must be an optax optimizer such as adam(0.01), got {optimizer}"
            )
        check_count("epochs", self.epochs)
        check_count("patience", 1 if self.patience is None else self.patience)
        check_count("seed", self.seed, minimum=0)
        if self.seed >= 2**32:
            raise ValueError(f"seed must be below 2**32, got {self.seed}")

    @property
    def longest_wait(self) -> int:
        return min(self.patience or self.epochs, 2**31 - 1)

    def begin(self) -> tuple[State, History, jax.Array]:
        """The state and the history so far, and the key of the epochs."""
        init_key, key = jax.random.split(jax.random.key(self.seed))
        task: Any = self.task
        step = next(task.steps(np.random.default_rng(0))) if isinstance(task, Stream) else task
        state = _state.start(step, self.rule, init_key, self.variables, self.tuned)
        history: History = {}
        if self.checkpoint is not None:
            state, history = self.checkpoint.resume(state)
        return self.placed(state), history, key

    def placed(self, tree: Any) -> Any:
        if self.sharding is None:
            return jax.device_put(tree)

        def replicate(array: Any) -> jax.Array:
            local = np.asarray(array)
            return jax.make_array_from_callback(local.shape, self.sharding, lambda _: local)

        return jax.tree.map(replicate, tree)

    def is_over(self, state: State) -> bool:
        return int(state.epoch) >= self.epochs or int(state.best.waited) >= self.longest_wait


def optimize(job: Job, progress: bool) -> Fit:
    whole = not isinstance(job.task, Stream) and job.sharding is None
    task = jax.device_put(job.task) if whole else job.task
    job = dataclasses.replace(job, task=task)
    state, history, key = job.begin()
    pace, done = Pace(), int(state.epoch)
    with tqdm(
        initial=done, total=job.epochs, unit="epoch", disable=not progress, leave=False
    ) as bar:
        try:
            while not job.is_over(state):
                if isinstance(task, Stream):
                    after, log = _stream_epoch(task, job, state, key)
                else:
                    until = min(done + pace.start(), job.epochs)
                    after, log = _state.advance(task, job.rule, state, key, until, job.longest_wait)
                ran = int(after.epoch) - done
                longer = extended(history, log, ran)
                if after.failed:
                    raise failure(task, after, longer, key)
                state, history, done = after, longer, done + ran
                pace.stop(ran)
                if job.checkpoint is not None:
                    job.checkpoint.save_if_due(state, history)
                bar.set_postfix({k: f"{v[-1]:.3f}" for k, v in history.items()}, refresh=False)
                bar.update(ran)
        finally:
            if job.checkpoint is not None and history:
                job.checkpoint.save(state, history)
    return Fit(state.best.variables, history, int(state.best.epoch))


class Pace:
    """Chooses how many epochs a call runs."""

    def __init__(self) -> None:
        self._stride, self._began = 1, time.perf_counter()

    def start(self) -> int:
        self._began = time.perf_counter()
        if jax.process_count() > 1:  # processes must make the same calls
            return int(multihost_utils.broadcast_one_to_all(np.int32(self._stride)))
        return self._stride

    def stop(self, epochs: int) -> None:
        wanted = _SECONDS_A_CALL * epochs / (time.perf_counter() - self._began)
        self._stride = int(np.clip(wanted, 1, _state.MOST_EPOCHS_A_CALL))


def extended(history: History, log: Any, epochs: int) -> History:
    return {
        name: np.concatenate(
            [history.get(name, np.zeros(0, np.float32)), np.atleast_1d(values)[:epochs]]
        )
        for name, values in log.items()
    }


def failure(step: Any, state: State, history: History, key: jax.Array) -> FloatingPointError:
    which = "val_loss" if np.isfinite(history["train_loss"][-1]) else "train_loss"
    epoch = int(state.epoch) - 1
    if isinstance(step, Stream):
        step = next(step.steps(np.random.default_rng(0)))
    advice = step.explain_failure(state.variables, jax.random.fold_in(key, epoch))
    return _not_finite(which, history[which][-1], epoch, advice)


def _not_finite(which: str, value: Any, epoch: int, advice: str) -> FloatingPointError:
    kind = "NaN" if np.isnan(value) else "infinite"
    return FloatingPointError(f"{which} became {kind} in epoch {epoch}: {advice}")


def _stream_epoch(stream: Stream, job: Job, state: State, key: jax.Array) -> tuple[State, Figures]:
    epoch, losses = int(state.epoch), []
    key = jax.random.fold_in(key, epoch)
    for index, step in enumerate(prefetch(stream.steps(np.random.default_rng([job.seed, epoch])))):
        step_key = jax.random.fold_in(key, index)
        state, loss = _state.update(step, job.rule, state, step_key)
        losses.append(float(loss))
        if not np.isfinite(losses[-1]):
            advice = step.explain_failure(state.variables, step_key)
            raise _not_finite("train_loss", losses[-1], epoch, advice)
    figures = stream.validate(state.variables)
    return _state.end_epoch(job.rule, state, np.float32(np.mean(losses)), *figures)


def prefetch(items: Iterator) -> Iterator:
    """Makes the next item in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
