"""Hyperparameter tuning: a search for the recipe that validates best. It needs the `tune` extra."""

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from gnnjax._arrays import check_count
from gnnjax._files import PathLike
from gnnjax.data import Dataset
from gnnjax.graph._pairs import are_two
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.tasks import METRICS
from gnnjax.train._engine import Fit, forget_programs, get_val_score, train_jobs
from gnnjax.train._recipes import Recipe, check_recipe, recipe_to_table
from gnnjax.train._runs.planner import Planner, check_run_arguments, make_dataset_task
from gnnjax.train._runs.rare_classes import choose_run_metric
from gnnjax.train._runs.search_folder import SearchFolder, Trial
from gnnjax.train._runs.search_space import Changes, SearchSpace, get_default_space

_DEFAULT_TRIALS = 30
_TRIALS_PER_GROUP = 8  # on an accelerator
_TRIALS_BEFORE_PRUNING = 4
_TRIALS_BEFORE_CLEARING = 10


@dataclasses.dataclass(frozen=True)
class Search:
    """The result of a hyperparameter search by `tune`.

    Attributes:
        recipe: The recipe of the best complete trial, ready for `run`.
        trials: All the trials, in the order in which they ran.
        metric: The name of the validation metric that the trials were scored by.
        higher_is_better: Whether a higher value of that metric is better.
    """

    recipe: Recipe
    trials: list[Trial]
    metric: str | None = None
    higher_is_better: bool = True


@on_its_own_devices
def tune(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    *,
    trials: int | None = None,
    minutes: float | None = None,
    space: Mapping[str, Any] | None = None,
    seed: int = 1000,
    out: PathLike | None = None,
    group_size: int | None = None,
    progress: bool = True,
    check: bool = True,
) -> Search:
    """Tunes a recipe's hyperparameters on validation data, with Optuna's TPE sampler.

    No test label is read. A trial whose first runs are worse than the median trial's is pruned. It
    needs the `tune` extra.

    Args:
        recipe: The recipe to start from, which is also the first trial.
        datasets: One data set for each run of a trial. A trial's score is the mean validation score
            of its runs. List several splits, or the same data set several times to average over
            seeds.
        trials: The total number of trials, including those of a search that is resumed.
        minutes: The time after which no new trial starts. If neither this nor `trials` is given, 30
            trials are run.
        space: The search space, as a mapping from a recipe field or a model hyperparameter to a
            range `(low, high)`, a logarithmic range `(low, high, "log")`, or a list of choices.
            Each built-in model has a default space. For a model of your own, the default covers the
            learning rate and the weight decay.
        seed: The first seed. Run r of every trial uses `seed + r`, so evaluate the final recipe
            with other seeds.
        out: A folder for `recipe.toml` and `search.json`, which are written after every trial. If
            they exist, the search resumes from them.
        group_size: The number of trials to train at once under `vmap`. Trials in a group are never
            pruned. The default is 8 on an accelerator, and 1 on a CPU, where `vmap` gains nothing.
        progress: Whether to show a progress bar on standard error.
        check: Whether to check the module, as in `fit`.

    Returns:
        A `Search` with the best recipe and all the trials.

    Raises:
        ValueError: A data set has no validation set, the space is invalid, or `out` holds a
            different search.
        FloatingPointError: Every trial diverged.
    """
    check_recipe(recipe)
    if isinstance(datasets, Dataset) or len(datasets) == 0:
        raise ValueError("datasets must be a list with a data set for each run of a trial")
    if minutes is not None and not minutes > 0:
        raise ValueError(f"minutes must be above 0, got {minutes}")
    if trials is not None:
        check_count("trials", trials)
    elif minutes is None:
        trials = _DEFAULT_TRIALS
    if group_size is None:
        group_size = 1 if jax.default_backend() == "cpu" else _TRIALS_PER_GROUP
    check_count("group_size", group_size)
    check_count("seed", seed, minimum=0)
    if space is None:
        space = get_default_space(recipe)
    search_space = SearchSpace(space, recipe)
    for dataset in datasets:
        check_run_arguments(recipe, dataset)
        if not np.any(dataset.val_mask):
            raise ValueError("val_mask is empty, but hyperparameter tuning needs a validation set")

    folder = None
    done: list[Trial] = []
    if out is not None:
        folder, datasets = _open_folder(Path(out), recipe, space, seed, datasets)
        done = folder.read_trials()
    runner = _TrialRunner(recipe, datasets, seed, check)
    max_trials = trials or math.inf
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    with tqdm(initial=len(done), total=trials, unit="trial", disable=not progress) as bar:
        while len(done) < max_trials and (not done or time.monotonic() < deadline):
            count = int(min(group_size, max_trials - len(done)))
            proposals: list[Changes] = [] if done else [{}]  # the recipe itself comes first
            proposals += search_space.propose(runner.rank(done), count - len(proposals), seed)
            if group_size > 1:
                done += runner.run_together(proposals)
            else:
                done.append(runner.run_with_pruning(proposals[0], done))

            best = runner.find_best(done)
            if folder is not None:
                folder.write(done, None if best is None else _apply_trial(recipe, best))
            is_due = len(done) % _TRIALS_BEFORE_CLEARING < count  # a group may step over the mark
            if is_due and search_space.needs_recompiles:
                forget_programs()  # thousands of programs would exhaust the memory maps
            bar.set_postfix(best=None if best is None else best.val)
            bar.update(count)

    best = runner.find_best(done)
    if best is None:
        raise FloatingPointError("every trial diverged; search lower learning rates")
    return Search(_apply_trial(recipe, best), done, runner.metric, runner.sign > 0)


def _apply_trial(recipe: Recipe, trial: Trial) -> Recipe:
    """Returns the starting recipe with a trial's changes, under the name "searched"."""
    return recipe.replace(trial.changes | {"name": "searched"})


def _open_folder(
    path: Path, recipe: Recipe, space: Mapping[str, Any], seed: int, datasets: Sequence[Dataset]
) -> tuple[SearchFolder, Sequence[Dataset]]:
    """Returns the `SearchFolder` at `path` for the search of these arguments, and its data sets.

    Those are `datasets`, except that a search begun under an earlier default metric keeps that one.

    The identity covers the recipe, the space, the seed, the graphs, and the training and validation
    examples, but no test label. A recipe that cannot be saved raises an error.
    """
    recipe_to_table(recipe)  # which refuses a recipe that cannot be saved
    examples = []
    for dataset in datasets:
        task = make_dataset_task(recipe, dataset)
        parts = [
            task.examples(dataset.graph, dataset.labels, mask, pairs=dataset.pairs, part=part)
            for part, mask in (("train", dataset.train_mask), ("val", dataset.val_mask))
        ]
        examples.append([(each.rows, each.labels) for each in parts])
    graphs = [dataset.graph for dataset in datasets]
    identity = (recipe, list(space.items()), seed, examples, graphs)

    earlier = [dataset.metric or _get_earlier_default(dataset) for dataset in datasets]
    folder = SearchFolder(path, identity, earlier)
    current = [choose_run_metric(task, dataset, datasets) for dataset in datasets]
    if current == earlier or not folder.holds_search():
        return SearchFolder(path, identity, current), datasets

    # Its trials can be compared only with others that have the very same metric.
    kept = []
    for dataset, name in zip(datasets, earlier, strict=True):
        plain = "micro_f1" if dataset.labels.ndim == 2 else "accuracy"
        metric: Any = METRICS[name or plain]  # unlike a name, it is not adapted to a rare class
        kept.append(dataclasses.replace(dataset, metric=metric))
    return folder, kept


def _get_earlier_default(dataset: Dataset) -> str | None:
    """Returns the `Dataset.metric` that earlier releases gave to data that now has none."""
    if dataset.relation is not None and are_two(dataset.sides):
        return "recall@20"  # however few the partners
    return None


class _TrialRunner:
    """Trains a search's trials, and ranks them. A trial has one run on each of the data sets.

    Attributes:
        metric: The name of the validation score.
        sign: 1 if a higher score is better, and otherwise -1.
    """

    def __init__(self, recipe: Recipe, datasets: Sequence[Dataset], seed: int, check: bool) -> None:
        self.recipe = recipe
        self.datasets = datasets
        self.seed = seed
        self.planner = Planner(progress=False, check=check)
        # Planning a job tells the metric. It would also pre-train, so that is turned off.
        plain = recipe.replace({"pretrain": (), "frozen": False})
        job, _ = self.planner.plan(plain, datasets[0], seed, datasets)
        self.metric = job.objective.metric_name
        self.sign = 1 if job.objective.higher_is_better else -1

    def rank(self, trials: list[Trial]) -> list[tuple[Changes, float]]:
        """Pairs each trial's changes with the number of trials that it beats.

        A pruned trial ranks below the complete ones, and a diverged one last.
        """
        merits = []
        for trial in trials:
            score = self.sign * trial.val if trial.scores else 0
            merits.append((trial.state == "complete", trial.state == "pruned", score))
        return [
            (trial.changes, sum(other < merit for other in merits))
            for trial, merit in zip(trials, merits, strict=True)
        ]

    def find_best(self, trials: list[Trial]) -> Trial | None:
        """Returns the complete trial with the best mean score, if any is complete."""
        complete = [trial for trial in trials if trial.state == "complete"]
        return max(complete, key=lambda trial: self.sign * trial.val, default=None)

    def run_with_pruning(self, changes: Changes, earlier: list[Trial]) -> Trial:
        """Trains one trial run by run, and stops once it falls behind the `earlier` ones."""
        scores: list[float] = []
        for run in range(len(self.datasets)):
            if self._is_behind(scores, earlier):
                return Trial(changes, scores, "pruned")
            (score,) = self._train_runs([(changes, run)], group_size=1)
            if score is None:
                return Trial(changes, scores, "diverged")
            scores.append(score)
        return Trial(changes, scores, "complete")

    def run_together(self, proposals: list[Changes]) -> list[Trial]:
        """Trains all the runs of several trials at once, under `vmap`."""
        num_runs = len(self.datasets)
        runs = [(changes, run) for changes in proposals for run in range(num_runs)]
        # Left to itself, the engine would not group runs on a CPU.
        group_size = len(runs) if jax.default_backend() == "cpu" else None
        all_scores = self._train_runs(runs, group_size)
        trials = []
        for index, changes in enumerate(proposals):
            own = all_scores[index * num_runs : (index + 1) * num_runs]
            scores = [score for score in own if score is not None]
            state = "complete" if len(scores) == num_runs else "diverged"
            trials.append(Trial(changes, scores, state))
        return trials

    def _is_behind(self, scores: list[float], earlier: list[Trial]) -> bool:
        """Tells whether a trial's first runs are worse than the same runs of the median trial.

        It compares the mean of `scores` with the median of the `earlier` trials' means over as many
        runs. It is False with no scores, or if under `_TRIALS_BEFORE_PRUNING` trials got that far.
        """
        count = len(scores)
        if count == 0:
            return False
        others = [statistics.mean(x.scores[:count]) for x in earlier if len(x.scores) >= count]
        if len(others) < _TRIALS_BEFORE_PRUNING:
            return False
        return self.sign * (statistics.mean(scores) - statistics.median(others)) < 0

    def _train_runs(
        self, runs: list[tuple[Changes, int]], group_size: int | None
    ) -> list[float | None]:
        """Trains each (changes, run), and returns its validation score, or None if it diverged.

        `run` indexes `self.datasets`, and is added to the seed. The scores are in the order of
        `runs`. `group_size` is how many to train at once, or None to choose that automatically.
        """
        jobs = []
        positions = []
        for position, (changes, run) in enumerate(runs):
            recipe = self.recipe.replace(changes)
            with contextlib.suppress(FloatingPointError):  # pre-training may diverge too
                job, _ = self.planner.plan(
                    recipe, self.datasets[run], self.seed + run, self.datasets
                )
                jobs.append(job)
                positions.append(position)
        scores: list[float | None] = [None] * len(runs)
        for index, outcome in train_jobs(jobs, group_size, progress=False):
            if isinstance(outcome, Fit):
                scores[positions[index]] = get_val_score(outcome)
        return scores
