"""The host's side of training: progress, checkpoints and mini-batches."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm.auto import tqdm

from gnnjax._arrays import Tensor, check_choice, check_count
from gnnjax._memory import USE_A_SAMPLER, check_fits, device_limit
from gnnjax.train._engine import state as compiled
from gnnjax.train._engine.checkpoint import Checkpoint, History
from gnnjax.train._engine.state import Epoch, Figures, Policy, State, Step, Tree, Variables

Callback = Callable[[dict[str, float]], object]
MONITORS = ("score", "loss", "both", "last")
_SECONDS_A_CALL = 0.5  # how often the host gets control, to show progress and hear Ctrl-C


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


class Stream(NamedTuple):
    """An epoch whose updates the host makes. `sample` is like each of them."""

    steps: Callable[[np.random.Generator], Iterator[Step]]
    validate: Callable[[Variables], tuple[Figures, Variables]]
    sample: Step


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One run. `tuned` sets hyperparameters that the optimizer keeps in its state."""

    work: Epoch | Stream
    policy: Policy
    epochs: int
    patience: int | None
    seed: int
    variables: Variables | None = None
    tuned: Mapping[str, np.floating] = dataclasses.field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    callback: Callback | None = None
    sharding: jax.sharding.Sharding | None = None  # of the state, if the work is spread

    def __post_init__(self) -> None:
        optimizer = self.policy.optimizer.value
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(
                f"optimizer must be an optax optimizer such as adam(0.01), got {optimizer}"
            )
        check_choice("monitor", self.policy.monitor, MONITORS)
        check_count("epochs", self.epochs)
        check_count("patience", 1 if self.patience is None else self.patience)
        check_count("seed", self.seed, minimum=0)
        if self.seed >= 2**32:
            raise ValueError(f"seed must be below 2**32, got {self.seed}")

    @property
    def longest_wait(self) -> int:
        return min(self.patience or self.epochs, 2**31 - 1)

    @property
    def step(self) -> Step:
        return self.work.sample if isinstance(self.work, Stream) else self.work

    def steps(self, epoch: int) -> Iterator[Step]:
        assert isinstance(self.work, Stream)
        return self.work.steps(np.random.default_rng([self.seed, epoch]))

    def placed(self, tree: Tree) -> Tree:
        if (sharding := self.sharding) is None:
            return jax.device_put(tree)

        def replicate(array: Tensor) -> jax.Array:
            local = np.asarray(array)
            return jax.make_array_from_callback(local.shape, sharding, lambda _: local)

        return jax.tree.map(replicate, tree)


class Progress:
    """How far a job has come. Only sound epochs are recorded; `error` tells of any other."""

    def __init__(self, job: Job) -> None:
        self.job = job
        init_key, self.key = jax.random.split(jax.random.key(job.seed))
        state = compiled.start(job.step, job.policy, init_key, job.variables, dict(job.tuned))
        self.history: History = {}
        self.state = job.placed(state)
        if job.checkpoint is not None:
            limits = (job.epochs, job.patience)
            state, self.history = job.checkpoint.resume(state, self.lowered, *limits)
            self.state = job.placed(state)
        self.epochs = int(state.epoch)
        self.error: Diverged | None = None

    @property
    def is_over(self) -> bool:
        waited = int(self.state.best.waited) >= self.job.longest_wait
        return self.error is not None or self.epochs >= self.job.epochs or waited

    def lowered(self) -> jax.stages.Lowered:
        """The program that it runs."""
        job, shared = self.job, (self.job.step, self.job.policy, self.state, self.key)
        if isinstance(job.work, Stream):
            return compiled.update.lower(*shared, 0)
        return compiled.advance.lower(*shared, 1, 1)

    def record(self, state: State, log: Figures) -> None:
        """`state` is some epochs on, and `log` begins with their figures."""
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
                key = jax.random.fold_in(self.key, first + sound)
                advice = self.job.step.explain_failure(jax.device_put(state.variables), key)
            self._fail(name, new[name][-1], first + sound, advice, _fit_of(state, history))
        else:
            self.state, self.history, self.epochs = state, history, first + count
            if self.job.checkpoint is not None:
                self.job.checkpoint.save_if_due(state, history)
        if (callback := self.job.callback) is not None:
            for row in range(sound):
                callback({"epoch": first + row} | {k: float(v[row]) for k, v in new.items()})

    def record_updates(self, state: State, losses: Sequence[Tensor] | Tensor) -> None:
        """Ends an epoch of a `Stream`. Only here does the host wait for the device."""
        assert isinstance(self.job.work, Stream)
        losses = np.array(jax.device_get(losses), np.float64)
        if state.failed:
            index = int(np.argmin(np.isfinite(losses)))
            step = next(each for i, each in enumerate(self.job.steps(self.epochs)) if i == index)
            key = compiled.step_key(self.key, self.epochs, index)
            advice, so_far = (
                step.explain_failure(state.variables, key),
                _fit_of(state, self.history),
            )
            self._fail("train_loss", losses[index], self.epochs, advice, so_far)
            return
        figures = self.job.work.validate(state.variables)
        self.record(
            *compiled.end_epoch(self.job.policy, state, np.float32(losses.mean()), *figures)
        )

    def save(self) -> None:
        if self.job.checkpoint is not None and self.history:
            self.job.checkpoint.save(self.state, self.history)

    def outcome(self) -> Fit | Diverged:
        return self.error or _fit_of(self.state, self.history)

    def _fail(self, name: str, value: float, epoch: int, advice: str, so_far: Fit) -> None:
        kind = "NaN" if np.isnan(value) else "infinite"
        self.error = Diverged(f"{name} became {kind} in epoch {epoch}: {advice}")
        self.error.fit = so_far if epoch else None


def _fit_of(state: State, history: History) -> Fit:
    return Fit(state.best.variables, history, int(state.best.epoch))


def optimize(job: Job, show: bool) -> Fit:
    if not isinstance(job.work, Stream) and job.sharding is None:
        job = dataclasses.replace(job, work=jax.device_put(job.work))
    run = Progress(job)
    check_memory("a step of training", run.lowered, USE_A_SAMPLER)
    pace = Pace()
    with epoch_bar(run.epochs, job.epochs, show) as bar:
        try:
            while not run.is_over:
                if isinstance(job.work, Stream):
                    state, losses = run.state, []
                    for index, step in enumerate(prefetch(job.steps(run.epochs))):
                        state, loss = compiled.update(step, job.policy, state, run.key, index)
                        losses.append(loss)
                    run.record_updates(state, losses)
                else:
                    done = run.epochs
                    limits = (min(done + pace.start(), job.epochs), job.longest_wait)
                    run.record(*compiled.advance(job.work, job.policy, run.state, run.key, *limits))
                    pace.stop(run.epochs - done)
                bar.set_postfix({k: f"{v[-1]:.3f}" for k, v in run.history.items()}, refresh=False)
                bar.update(run.epochs - bar.n)
        finally:
            run.save()
    if isinstance(outcome := run.outcome(), Diverged):
        raise outcome
    return outcome


def check_memory(cause: str, lower: Callable[[], jax.stages.Lowered], advice: str) -> None:
    """By XLA's own plan. The first call then finds the program compiled."""
    if jax.config.values["jax_disable_jit"]:
        return
    if (needs := lower().compile().memory_analysis()) is not None:
        total = needs.argument_size_in_bytes + needs.temp_size_in_bytes
        check_fits(cause, total + needs.output_size_in_bytes, advice, device_limit())


def epoch_bar(done: int, total: int, show: bool) -> tqdm:
    return tqdm(initial=done, total=total, unit="epoch", disable=not show, leave=False)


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
        self._stride = int(np.clip(wanted, 1, compiled.MOST_EPOCHS_A_CALL))


def prefetch(items: Iterator[Tree]) -> Iterator[Tree]:
    """Makes the next item in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
