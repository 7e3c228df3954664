"""How far one run has come, on the host, and what it ends with."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.parallel._mesh import everywhere
from gnnjax.train import _steps
from gnnjax.train._checkpoint import History
from gnnjax.train._contract import Variables
from gnnjax.train._job import Job
from gnnjax.train._objective import Figures
from gnnjax.train._scores import failure_to_learn
from gnnjax.train._steps import State, Work


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """What training returns.

    Attributes:
        variables: The model's variables after the best epoch, ready for `model.apply`; and for
            `train.predict`, those of the task's readout and the units of its targets.
        history: Arrays with an entry for each epoch run: "train_loss"; with a validation set,
            "val_loss", "val_score" and whatever validation selects, such as ACMP's "time".
        best_epoch: The index of the best epoch in those arrays.
    """

    variables: Variables
    history: dict[str, np.ndarray]
    best_epoch: int


class Diverged(FloatingPointError):
    """`fit` holds the best of the epochs before the failure, if there were any."""

    fit: Fit | None = None
    fits: Sequence[Fit | None] = ()  # among many runs, that of each


class Progress:
    """A job's state and history. Only sound epochs are recorded; `error` tells of any other."""

    def __init__(self, job: Job) -> None:
        self.job = job
        init_key, key = jax.random.split(jax.random.key(job.seed))
        self.key = jax.random.key_data(key)  # which a group can stack on the host
        state = _steps.start(job.policy, job.work, init_key, job.variables, dict(job.tuned))
        self.history: History = {}
        self.state = self._placed(state)
        if job.checkpoint is not None:
            state, self.history = job.checkpoint.resume(
                state, self._lower, job.epochs, job.patience
            )
            self.state = self._placed(state)
        self.epochs = int(state.epoch)
        self.error: Diverged | None = None

    @property
    def is_over(self) -> bool:
        waited = int(self.state.best.waited) >= self.job.longest_wait
        return self.error is not None or self.epochs >= self.job.epochs or waited

    def record(self, state: State, log: Figures) -> None:
        """Takes a `state` that is some epochs on, and a `log` that begins with their figures."""
        first, count = self.epochs, int(state.epoch) - self.epochs
        new = {name: np.atleast_1d(values)[:count] for name, values in log.items()}
        sound = count - int(state.failed)
        history = {
            k: np.concatenate([self.history.get(k, v[:0]), v[:sound]]) for k, v in new.items()
        }
        if state.failed:
            figures = ("train_loss", "val_loss", "val_score")
            name = next(name for name in figures if not np.isfinite(new[name][-1]))
            advice = "the metric is undefined on these outputs and labels"
            if name != "val_score":
                key = _steps.key_of(self.key, first + sound)
                advice = _explanation(self.job.work, state, key)
            self._fail(name, new[name][-1], first + sound, advice, _fit_of(state, history))
        else:
            self.state, self.history, self.epochs = state, history, first + count
            if self.job.checkpoint is not None:
                self.job.checkpoint.save_if_due(state, history)
        if (callback := self.job.callback) is not None:
            for row in range(sound):
                callback({"epoch": first + row} | {k: float(v[row]) for k, v in new.items()})

    def record_updates(self, state: State, losses: Sequence[Tensor]) -> None:
        """Ends an epoch of the host's batches. Only here does the host wait for the device."""
        job, each = self.job, np.array(jax.device_get(losses), np.float64)
        if state.failed:
            index = int(np.argmin(np.isfinite(each)))
            work = next(itertools.islice(job.updates(self.epochs), index, None))
            advice = _explanation(work, state, _steps.key_of(self.key, self.epochs, index))
            self._fail("train_loss", each[index], self.epochs, advice, _fit_of(state, self.history))
        else:
            loss, validated = np.float32(each.mean()), job.validate(state.variables)
            self.record(*_steps.end_epoch(job.policy, state, loss, *validated))

    def save(self) -> None:
        if self.job.checkpoint is not None and self.history:
            self.job.checkpoint.save(self.state, self.history)

    def outcome(self) -> Fit | Diverged:
        return self.error or _fit_of(_on_devices(self.state), self.history)

    def _fail(self, name: str, value: float, epoch: int, advice: str, so_far: Fit) -> None:
        kind = "NaN" if np.isnan(value) else "infinite"
        self.error = Diverged(f"{name} became {kind} in epoch {epoch}: {advice}")
        self.error.fit = so_far if epoch else None

    def _lower(self) -> jax.stages.Lowered:
        shared = (self.job.policy, self.job.work, self.state, self.key)
        return (
            _steps.update.lower(*shared, 0)
            if self.job.streams
            else _steps.advance.lower(*shared, 1, 1)
        )

    def _placed(self, state: State) -> State:
        if (mesh := self.job.batches.mesh) is None:
            return jax.device_put(state)

        def replicate(array: Tensor) -> jax.Array:
            local = np.asarray(array)
            return jax.make_array_from_callback(local.shape, everywhere(mesh), lambda _: local)

        return jax.tree.map(replicate, state)


def val_score(fit: Fit) -> float:
    """The validation score of the epoch that was kept, or NaN without a validation set."""
    return float(fit.history["val_score"][fit.best_epoch]) if "val_score" in fit.history else np.nan


def doubt_of(job: Job, fit: Fit) -> str | None:
    """A warning, if the fit validates no better than one guess for all."""
    return failure_to_learn(job.objective, job.train, job.val, val_score(fit))


def _explanation(work: Work, state: State, key: jax.Array) -> str:
    return work.objective.explain_failure(work.train, _on_devices(state.variables), key)


def _on_devices(tree: Any) -> Any:
    """A group of runs leaves their states on the host. What is on a mesh stays where it is."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), tree)


def _fit_of(state: State, history: History) -> Fit:
    return Fit(state.best.variables, history, int(state.best.epoch))
