"""Training a portfolio within a time budget, and testing the ensemble that validation chooses."""

import dataclasses
import itertools
import math
import numbers
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from gnnjax._files import PathLike
from gnnjax.data import Dataset
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.train._auto.portfolio import list_recipes
from gnnjax.train._auto.selection import choose_members
from gnnjax.train._engine import (
    Diverged,
    Fit,
    Job,
    compute_outputs,
    forget_programs,
    get_val_score,
    lower_prediction,
    restore_units,
    train_jobs,
)
from gnnjax.train._jobs import score_outputs, warn, warn_of_odd_labels
from gnnjax.train._recipes import Recipe
from gnnjax.train._runs import (
    Candidate,
    Planner,
    Run,
    add_baselines,
    check_many_runs,
    evaluate_outputs,
    save_run,
    select_test_examples,
)
from gnnjax.train._saved.ensemble import Member, average_outputs
from gnnjax.train._saved.folder import check_run_folder
from gnnjax.train._saved.predictor import Predictor

_MAX_FRACTION = 0.6  # of the remaining time that a candidate may take, unless it is the last
_COMMAND_FOR = {
    "pairs": "link prediction; use gnnjax train gat --task links",
    "edges": "edge labels; use gnnjax train gat with --edge-label",
}


class _Trained(NamedTuple):
    """A candidate that has been trained.

    Attributes:
        predictor: Its model.
        fit: Its variables and history.
        outputs: Its logits, or its values, for the validation and test examples in their order.
    """

    predictor: Predictor
    fit: Fit
    outputs: np.ndarray


def auto(
    dataset: Dataset,
    *,
    minutes: float = 5.0,
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool = True,
) -> Run:
    """Trains many kinds of model within a time budget, and returns their ensemble.

    This is what `gnnjax train auto` runs. The candidates are trained in order of cost, from linear
    models to graph networks. The validation set chooses each one's weight in the ensemble, and the
    test set is scored once, for the ensemble alone. A candidate that fails is skipped with a
    warning.

    Args:
        dataset: A data set for classification or regression of nodes or graphs. It must have a
            validation set.
        minutes: The time budget. When it runs out, the candidate in training stops early, and no
            other starts unless none has succeeded yet.
        seed: The seed of every candidate, as in `fit`.
        out: A folder to save the run in. It holds checkpoints during training, so that repeating an
            interrupted call resumes it.
        progress: Whether to show a progress bar on standard error.

    Returns:
        A `Run` whose `predictor` is the ensemble, and whose `candidates` report each model's
            validation score and weight.

    Raises:
        ValueError: The data set is for link prediction or has edge labels, it has no validation
            set, or every candidate failed.

    Examples:
        >>> data = gnnjax.data.generate(num_nodes=200)
        >>> run = gnnjax.train.auto(data, minutes=0.01, progress=False)
        >>> round(sum(candidate.weight for candidate in run.candidates), 6)
        1.0
    """
    (only,) = auto_many([dataset], seeds=[seed], minutes=minutes, out=out, progress=progress)
    return only


@on_its_own_devices
def auto_many(
    datasets: Sequence[Dataset],
    *,
    seeds: Sequence[int],
    minutes: float = 5.0,
    out: PathLike | None = None,
    finished: Callable[[int, Run], object] | None = None,
    progress: bool = True,
) -> list[Run]:
    """Runs `auto` on each of several data sets, which are usually splits of one graph.

    Args:
        datasets: One data set per run.
        seeds: One seed per run.
        minutes: The time budget of each run, not of all of them together.
        out: A folder in which to save the run with the best validation score.
        finished: A function that is called as `finished(index, run)` when each run ends.
        progress: Whether to show a progress bar on standard error.

    Returns:
        A `Run` for each data set, in order.
    """
    _check_arguments(datasets, seeds, minutes)
    folder = None
    if out is not None:
        folder = Path(out)
        check_run_folder(folder)
    planner = Planner(progress=False, out=folder)
    runs = []
    for index, (dataset, seed) in enumerate(zip(datasets, seeds, strict=True)):
        search = _Search(planner, dataset, seed, datasets, 60 * minutes)
        search.train_candidates(progress)
        runs.append(search.test_ensemble())
        if finished is not None:
            finished(index, runs[-1])
    if folder is not None:
        choose = max if search.first_job.objective.higher_is_better else min
        save_run(choose(runs, key=lambda run: run.val).predictor, folder)
    return runs


class _Search:
    """One run of `auto` on one data set.

    Attributes:
        first_job: The cheapest candidate's job, which has the task, the metric and the examples.
        held_out: The indices of the validation and test examples, in order.
        candidates: A record of each recipe that has had its turn.
        trained: Those that were trained, by their names.
    """

    def __init__(
        self,
        planner: Planner,
        dataset: Dataset,
        seed: int,
        splits: Sequence[Dataset],
        seconds: float,
    ) -> None:
        self.start = time.monotonic()
        self.seconds = seconds
        self.planner = planner
        self.dataset = dataset
        self.seed = seed
        self.splits = splits
        self.recipes = list_recipes(dataset)
        # A fault of the data would fail every candidate, so this plan's errors are not caught.
        self.first_job, _ = planner.plan(self.recipes[0], dataset, seed, splits)
        self.test = select_test_examples(self.first_job, dataset)
        warn_of_odd_labels(self.first_job, dataset.class_names)
        self.held_out = np.flatnonzero(dataset.val_mask | dataset.test_mask)
        self.candidates: list[Candidate] = []
        self.trained: dict[str, _Trained] = {}

    def train_candidates(self, progress: bool) -> None:
        """Gives each recipe its turn while there is time, and at least until one has succeeded."""
        bar_format = "{l_bar}{bar}| {n:.0f} of at most {total:.0f} s"
        bar = tqdm(total=self.seconds, bar_format=bar_format, disable=not progress, leave=False)
        is_last_run = self.dataset is self.splits[-1]
        with bar:
            for previous, recipe in itertools.pairwise([self.recipes[0], *self.recipes]):
                seconds_left = self.seconds - self._measure_elapsed()
                if seconds_left <= 0 and self.trained:
                    self.candidates.append(Candidate(recipe.name, state="no time"))
                    continue
                if is_last_run and not _share_a_program(previous, recipe):
                    forget_programs()  # no later run needs them, and together they are large
                fraction = 1 if recipe is self.recipes[-1] else _MAX_FRACTION
                bar.set_description(recipe.name)
                self.candidates.append(self._try(recipe, fraction * seconds_left, bar))
        if not self.trained:
            raise ValueError(f"every candidate failed, the first with {self.candidates[0].failure}")

    def test_ensemble(self) -> Run:
        """Chooses the members on the validation examples, and only then scores the test set."""
        job = self.first_job
        assert job.val is not None
        members = self._choose_members(job.val.rows, job.val.labels)
        outputs = average_outputs(
            members, lambda predictor: self.trained[predictor.recipe.name].outputs
        )
        units = job.objective.measured
        if self.dataset.regression:
            outputs = (outputs - units["shift"]) / units["scale"]  # as scoring takes them

        def get_outputs(rows: np.ndarray) -> np.ndarray:
            return outputs[np.searchsorted(self.held_out, rows)]

        heaviest = self.trained[members[0].predictor.recipe.name]
        metric = job.objective.metric_name
        weights = {member.predictor.recipe.name: member.weight for member in members}
        run = Run(
            predictor=dataclasses.replace(heaviest.predictor, members=tuple(members)),
            fit=heaviest.fit,
            metric=metric,
            val=score_outputs(job.objective, get_outputs(job.val.rows), job.val)[metric],
            test=None,
            candidates=tuple(
                dataclasses.replace(each, weight=weights.get(each.name, 0.0))
                for each in self.candidates
            ),
        )
        run = evaluate_outputs(run, job, self.dataset, self.test, get_outputs)
        return add_baselines(run, job, self.dataset, self.test)

    def _choose_members(self, rows: np.ndarray, labels: np.ndarray) -> list[Member]:
        """Returns the members that these validation examples choose, with the heaviest first."""
        positions = np.searchsorted(self.held_out, rows)
        outputs = [each.outputs[positions] for each in self.trained.values()]
        weights, temperatures = choose_members(outputs, labels, self.dataset.regression)
        members = [
            Member(each.predictor, float(weight), float(temperature))
            for each, weight, temperature in zip(
                self.trained.values(), weights, temperatures, strict=True
            )
            if weight > 0
        ]
        return sorted(members, key=lambda member: -member.weight)

    def _try(self, recipe: Recipe, seconds: float, bar: tqdm) -> Candidate:
        """Trains a recipe for about `seconds` at most, and returns the record of how it did."""
        began = time.monotonic()
        state = "complete"

        def watch_the_clock(_: dict[str, float]) -> None:
            nonlocal state
            bar.update(min(self._measure_elapsed(), self.seconds) - bar.n)
            if time.monotonic() - began > seconds:
                state = "cut short"
                raise StopIteration

        try:
            trained = self._train(recipe, watch_the_clock)
        except Exception as error:  # whatever one candidate meets, the others may do well
            failure = f"{type(error).__name__}: {error}"
            warn(f"the candidate '{recipe.name}' is skipped, since it failed with {failure}")
            taken = time.monotonic() - began
            return Candidate(recipe.name, state="failed", seconds=taken, failure=failure)
        self.trained[recipe.name] = trained
        taken = time.monotonic() - began
        return Candidate(recipe.name, state=state, seconds=taken, val=get_val_score(trained.fit))

    def _train(self, recipe: Recipe, callback: Callable[[dict[str, float]], None]) -> _Trained:
        """Trains a recipe as `run` does, but leaves the test labels unread."""
        job, predictor = self.planner.plan(recipe, self.dataset, self.seed, self.splits)
        job = dataclasses.replace(job, callback=callback)
        ((_, fit),) = train_jobs([job], None, False, lower_prediction)
        if isinstance(fit, Diverged):
            raise fit
        fit = jax.device_get(fit)  # so that no candidate holds on to the device's memory
        outputs = _predict_in_units(job, fit, self.held_out)
        predictor = dataclasses.replace(predictor, variables=fit.variables, history=fit.history)
        return _Trained(predictor, fit, outputs)

    def _measure_elapsed(self) -> float:
        """Returns the seconds since this run of `auto` began."""
        return time.monotonic() - self.start


def _share_a_program(first: Recipe, second: Recipe) -> bool:
    """Tells whether two recipes differ only in their names and their weight decay."""
    return first.replace({"name": second.name, "weight_decay": second.weight_decay}) == second


def _predict_in_units(job: Job, fit: Fit, rows: np.ndarray) -> np.ndarray:
    """Returns a trained job's logits for some examples, or its values in the labels' own units."""
    outputs = compute_outputs(job.objective, job.batches, fit.variables, rows)
    outputs = np.asarray(restore_units(outputs, job.objective.measured), np.float32)
    if not np.isfinite(outputs).all():
        raise FloatingPointError("the trained model's outputs are not finite")
    return outputs


def _check_arguments(datasets: Sequence[Dataset], seeds: Sequence[int], minutes: float) -> None:
    """Refuses a bad time budget, or data sets that `auto` cannot learn from."""
    if not (isinstance(minutes, numbers.Real) and 0 < minutes < math.inf):
        raise ValueError(f"minutes must be a number above 0, got {minutes!r}")
    check_many_runs(Recipe("mlp"), datasets, seeds)  # any valid recipe will do
    for dataset in datasets:
        if dataset.of in _COMMAND_FOR:
            advice = _COMMAND_FOR[dataset.of]
            raise ValueError(f"auto is for node-level and graph-level tasks, not for {advice}")
        if not np.any(dataset.val_mask):
            raise ValueError(
                "auto chooses its models on validation data, and this split has none; "
                "make a validation set with data.split"
            )
