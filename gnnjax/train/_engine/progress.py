"""How far one run has come, on the host, and what it ends with."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.parallel._mesh import everywhere
from gnnjax.train._engine import steps
from gnnjax.train._engine.checkpoint import History
from gnnjax.train._engine.contract import Variables
from gnnjax.train._engine.job import Job
from gnnjax.train._engine.objective import Scalars
from gnnjax.train._engine.steps import StepInputs, TrainState


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """The result of training: the best epoch's variables, and the history of all the epochs.

    Attributes:
        variables: The Linen variables after the best epoch, ready for `model.apply` and
            `train.predict`. They also hold the task's readout and the scale of any regression
            targets.
        history: A dict of arrays with one entry per epoch. It has `"train_loss"`, and with a
            validation set also `"val_loss"`, `"val_score"` and any value that validation selects,
            such as an ODE's `"time"`.
        best_epoch: The index of the best epoch in those arrays, or of the last epoch if there was
            no validation set.
    """

    variables: Variables
    history: dict[str, np.ndarray]
    best_epoch: int


class Diverged(FloatingPointError):
    """The error for a loss or a score that is not finite.

    Attributes:
        fit: The best of the epochs before the failure, if there were any.
        fits: Among many runs, that of each.
    """

    fit: Fit | None = None
    fits: Sequence[Fit | None] = ()


def get_val_score(fit: Fit) -> float:
    """Returns the validation score of the epoch that was kept, or NaN without a validation set."""
    if "val_score" not in fit.history:
        return np.nan
    return float(fit.history["val_score"][fit.best_epoch])


class Progress:
    """One job's state and history while it trains. It starts from the checkpoint, if there is one.

    Attributes:
        key: The data of the run's random key, which unlike a key can be stacked on the host.
        state: The state after the last epoch that did not diverge.
        history: The losses and scores up to that epoch.
        epochs_done: The number of epochs up to there.
        is_stopped: Whether the callback has ended the run.
        error: What ended the run, if it diverged.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        state, key = steps.init_state(*list_init_arguments(job))
        self.key: Any = np.asarray(key)  # on the host, so that it belongs to no mesh
        self.state = self._put_on_devices(state)
        self.history: History = {}
        if job.checkpoint is not None:
            # A checkpoint knows the code by the program's text.
            lower = partial(lower_step, job, self.state, self.key)
            state, self.history = job.checkpoint.resume(state, lower, job.epochs, job.patience)
            self.state = self._put_on_devices(state)
        self.epochs_done = int(state.epoch)
        self.is_stopped = False
        self.error: Diverged | None = None

    @property
    def is_over(self) -> bool:
        """Whether the run has diverged, been stopped, or run out of epochs or of patience."""
        if self.error is not None or self.is_stopped or self.epochs_done >= self.job.epochs:
            return True
        return int(self.state.best.waited) >= self.job.max_wait

    def record_epochs(self, state: TrainState, log: Scalars) -> None:
        """Takes in a `state` that is some epochs on, and a `log` that begins with their entries."""
        first = self.epochs_done
        count = int(state.epoch) - first
        entries = {name: np.atleast_1d(values)[:count] for name, values in log.items()}
        num_finite = count - int(state.failed)  # only the last epoch can have failed
        history = {}
        for name, values in entries.items():
            earlier = self.history.get(name, values[:0])
            history[name] = np.concatenate([earlier, values[:num_finite]])

        if state.failed:
            self._record_failed_epoch(state, history, entries, first + num_finite)
        else:
            self.state = state
            self.history = history
            self.epochs_done = first + count
            if self.job.checkpoint is not None:
                self.job.checkpoint.save_if_due(state, history)

        if self.job.callback is not None:
            for row in range(num_finite):
                numbers = {name: float(values[row]) for name, values in entries.items()}
                try:
                    self.job.callback({"epoch": first + row} | numbers)
                except StopIteration:
                    self.is_stopped = True

    def record_updates(self, state: TrainState, losses: Sequence[Tensor]) -> None:
        """Ends an epoch that the host has fed update by update: validates it and records it."""
        # Reading the losses only now lets the host run ahead of the device during the epoch.
        on_host = np.array(jax.device_get(losses), np.float64)
        if state.failed:
            epoch = self.epochs_done
            index = int(np.argmin(np.isfinite(on_host)))
            step = next(itertools.islice(self.job.iterate_epoch(epoch), index, None))
            advice = _explain_failure(step, state, steps.derive_key(self.key, epoch, index))
            so_far = _make_fit(state, self.history)
            self._set_error("train_loss", on_host[index], epoch, advice, so_far)
            return
        mean_loss = np.float32(on_host.mean())
        validation, selected = self.job.validate(state.variables)
        state, log = steps.end_epoch(self.job.policy, state, mean_loss, validation, selected)
        self.record_epochs(state, log)

    def save_checkpoint(self) -> None:
        """Writes the job's checkpoint now, if it has one and an epoch is done."""
        if self.job.checkpoint is not None and self.history:
            self.job.checkpoint.save(self.state, self.history)

    def get_outcome(self) -> Fit | Diverged:
        """Returns the run's result, or the error that ended it."""
        if self.error is not None:
            return self.error
        return _make_fit(_move_off_host(self.state), self.history)

    def _record_failed_epoch(
        self, state: TrainState, history: History, entries: History, epoch: int
    ) -> None:
        """Ends the run with an error that names what was not finite in the last of `entries`.

        The error is stored in `self.error`, not raised. `entries` holds the latest epochs' losses
        and scores, ending with the failed `epoch`, and `history` those of all the epochs before
        that one.
        """
        in_order = ("train_loss", "val_loss", "val_score")
        name = next(name for name in in_order if not np.isfinite(entries[name][-1]))
        if name == "val_score":
            advice = "the metric is undefined on these outputs and labels"
        else:
            key = steps.derive_key(self.key, epoch)
            advice = _explain_failure(self.job.first_step, state, key)
        self._set_error(name, entries[name][-1], epoch, advice, _make_fit(state, history))

    def _set_error(self, name: str, value: float, epoch: int, advice: str, so_far: Fit) -> None:
        """Ends the run with a `Diverged` error, which says that `name` became `value`.

        The error is stored in `self.error`, not raised. Its `fit` is `so_far`, unless `epoch` is 0.
        """
        kind = "NaN" if np.isnan(value) else "infinite"
        self.error = Diverged(f"{name} became {kind} in epoch {epoch}: {advice}")
        if epoch > 0:
            self.error.fit = so_far

    def _put_on_devices(self, state: TrainState) -> TrainState:
        """Puts a state on the default device, or a copy of it on each device of the job's mesh."""
        mesh = self.job.batches.mesh
        if mesh is None:
            return jax.device_put(state)

        def replicate(array: Tensor) -> jax.Array:
            local = np.asarray(array)
            return jax.make_array_from_callback(local.shape, everywhere(mesh), lambda _: local)

        return jax.tree.map(replicate, state)


def lower_step(job: Job, state: TrainState, key: Any) -> jax.stages.Lowered:
    """Lowers the program that trains a job by itself."""
    arguments = (job.policy, job.first_step, state, key)
    if job.needs_host:
        return steps.run_update.lower(*arguments, 0)
    return steps.run_epochs.lower(*arguments, 1, 1)


def list_init_arguments(job: Job) -> tuple:
    """Returns the arguments of `steps.init_state` for a job."""
    seed = np.uint32(job.seed)
    return job.policy, job.first_step, seed, job.variables, dict(job.hyperparameters)


def _explain_failure(step: StepInputs, state: TrainState, key: jax.Array) -> str:
    """Repeats the step that diverged, and returns the model's account of why, or general advice."""
    return step.objective.explain_failure(step.train, _move_off_host(state.variables), key)


def _move_off_host(tree: Any) -> Any:
    """Puts a pytree's NumPy arrays on the device. Its JAX arrays stay where they are."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), tree)


def _make_fit(state: TrainState, history: History) -> Fit:
    """Makes the result of a run from its state's best epoch."""
    return Fit(state.best.variables, history, int(state.best.epoch))
