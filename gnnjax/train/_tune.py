"""A search for the recipe that validates best. It needs the `tune` extra."""

import contextlib
import dataclasses
import hashlib
import json
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from gnnjax._arrays import Tensor, check_count
from gnnjax._extras import need
from gnnjax._files import PARTIAL, PathLike, check_writable, replacing
from gnnjax.data import Dataset
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.train._checkpoint import digest, without_addresses
from gnnjax.train._loop import forget_programs, optimize
from gnnjax.train._planner import Planner, check_inputs
from gnnjax.train._progress import Fit, val_score
from gnnjax.train._recipe import Recipe, as_table, check_recipe, tables_of, task_of
from gnnjax.train._space import Changes, Space

_RECORD, _RECIPE = "search.json", "recipe.toml"
_TRIALS_ON_AN_ACCELERATOR = 8
_TRIALS_BEFORE_PRUNING = 4
_TRIALS_BEFORE_CLEARING = 10


@dataclasses.dataclass(frozen=True)
class Trial:
    """One recipe that was tried.

    Attributes:
        changes: How it differs from the starting recipe. The first trial has none.
        scores: The validation score of each run made.
        state: "complete"; "pruned" if its first runs were worse than the median; or "diverged".
    """

    changes: dict[str, Any]
    scores: list[float]
    state: str

    @property
    def val(self) -> float:
        """The mean of the scores, or NaN if there are none."""
        return statistics.mean(self.scores) if self.scores else math.nan


@dataclasses.dataclass(frozen=True)
class Search:
    """The recipe of the best complete trial, the trials in the order they ran, and their metric."""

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
) -> Search:
    """Searches around `recipe` with Optuna's TPE sampler. It reads no test label.

    Args:
        recipe: Where to start. It is also the first trial.
        datasets: A trial makes run r on `datasets[r]` and takes the mean validation score. List
            several splits, or one data set several times.
        trials: Stop once there are this many, counting those of the search that is resumed.
        minutes: Start no trial after this long. With neither budget, 30 trials are run.
        space: For fields of the recipe and settings of the module: a tuple `(low, high)` or
            `(low, high, "log")`, or a list of choices. Each of our models has a default; for
            your own it is the learning rate and the decay.
        seed: Run r uses `seed + r`. Test the recipe on other seeds.
        out: A folder for "recipe.toml" and "search.json", which are written after every trial. A
            search that finds them there goes on from them.
        group_size: How many trials to vmap together; none of them is pruned. By default 8 on an
            accelerator, and 1 on a CPU, where vmap gains nothing.
        progress: Show a bar on standard error.
    """
    check_recipe(recipe)
    if isinstance(datasets, Dataset) or len(datasets) == 0:
        raise ValueError("datasets must be a list with a data set for each run of a trial")
    if minutes is not None and not minutes > 0:
        raise ValueError(f"minutes must be above 0, got {minutes}")
    trials = 30 if trials is None and minutes is None else trials
    size = 1 if jax.default_backend() == "cpu" else _TRIALS_ON_AN_ACCELERATOR
    size = size if group_size is None else group_size
    check_count("trials", 1 if trials is None else trials)
    check_count("group_size", size)
    check_count("seed", seed, minimum=0)
    space = _default_space(recipe) if space is None else space
    ranges = Space(need("optuna", "tune"), space, recipe)
    known = [_known(recipe, dataset) for dataset in datasets]
    identity = (recipe, list(space.items()), seed, known, [d.graph for d in datasets])
    record = _Record(out, identity, [dataset.metric for dataset in datasets])
    done = record.read()

    runner = _Runner(recipe, datasets, seed)
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    with tqdm(initial=len(done), total=trials, unit="trial", disable=not progress) as bar:
        while len(done) < (trials or math.inf) and (not done or time.monotonic() < deadline):
            count = size if trials is None else min(size, trials - len(done))
            batch: list[Changes] = [] if done else [{}]
            batch += ranges.propose(runner.ranked(done), count - (not done), seed)
            done += runner.together(batch) if size > 1 else [runner.alone(batch[0], done)]
            record.write(done, runner.recipe_of(best := runner.best(done)))
            if len(done) % _TRIALS_BEFORE_CLEARING == 0 and ranges.recompiles:
                forget_programs()  # thousands of programs would exhaust the memory maps
            bar.set_postfix(best=best and best.val)
            bar.update(count)
    if (found := runner.recipe_of(runner.best(done))) is None:
        raise FloatingPointError("every trial diverged; search lower learning rates")
    return Search(found, done, runner.metric, runner.sign > 0)


def _default_space(recipe: Recipe) -> dict[str, Any]:
    ours = isinstance(recipe.model, str)
    space = tables_of(recipe.model if isinstance(recipe.model, str) else "gat")["space"]
    return {name: tuple(bounds) for name, bounds in space.items() if ours or hasattr(Recipe, name)}


def _known(recipe: Recipe, dataset: Dataset) -> list:
    """All that a search reads of a data set's examples."""
    check_inputs(recipe, dataset)
    task = task_of(recipe, dataset, dataset.num_classes, dataset.sides)
    parts = [
        task.examples(dataset.graph, dataset.labels, mask, pairs=dataset.pairs, part=part)
        for part, mask in (("train", dataset.train_mask), ("val", dataset.val_mask))
    ]
    return [(each.rows, each.labels) for each in parts]


class _Runner:
    """Trains and ranks the trials."""

    def __init__(self, recipe: Recipe, datasets: Sequence[Dataset], seed: int) -> None:
        self.recipe, self.datasets, self.seed = recipe, datasets, seed
        self.planner = Planner(progress=False)
        untrained = recipe.replace({"pretrain": (), "frozen": False})
        objective = self.planner.plan(untrained, datasets[0], seed, datasets)[0].objective
        self.metric, self.sign = objective.metric_name, 1 if objective.rises else -1

    def ranked(self, trials: list[Trial]) -> list[tuple[Changes, float]]:
        """A pruned trial ranks below the complete ones, and a diverged one last."""
        keys = [
            (t.state == "complete", t.state == "pruned", self.sign * t.val if t.scores else 0)
            for t in trials
        ]
        return [
            (t.changes, sum(other < key for other in keys))
            for t, key in zip(trials, keys, strict=True)
        ]

    def best(self, trials: list[Trial]) -> Trial | None:
        complete = [trial for trial in trials if trial.state == "complete"]
        return max(complete, key=lambda trial: self.sign * trial.val, default=None)

    def recipe_of(self, trial: Trial | None) -> Recipe | None:
        return None if trial is None else self.recipe.replace(trial.changes | {"name": "searched"})

    def alone(self, changes: Changes, earlier: list[Trial]) -> Trial:
        scores: list[float] = []
        for run in range(len(self.datasets)):
            rivals = [statistics.mean(t.scores[:run]) for t in earlier if 0 < run <= len(t.scores)]
            enough = len(rivals) >= _TRIALS_BEFORE_PRUNING
            if enough and self.sign * (statistics.mean(scores) - np.median(rivals)) < 0:
                return Trial(changes, scores, "pruned")
            (score,) = self._scores([(changes, run)], 1)
            if score is None:
                return Trial(changes, scores, "diverged")
            scores.append(score)
        return Trial(changes, scores, "complete")

    def together(self, batch: list[Changes]) -> list[Trial]:
        runs = range(len(self.datasets))
        size = len(batch) * len(runs) if jax.default_backend() == "cpu" else None
        scores = iter(self._scores([(changes, run) for changes in batch for run in runs], size))
        trials = []
        for changes in batch:
            own = [score for _, score in zip(runs, scores, strict=False) if score is not None]
            trials.append(Trial(changes, own, "complete" if len(own) == len(runs) else "diverged"))
        return trials

    def _scores(self, wanted: list[tuple[dict, int]], size: int | None) -> list[float | None]:
        jobs = {}
        for index, (changes, run) in enumerate(wanted):
            with contextlib.suppress(FloatingPointError):  # pre-training may diverge too
                which = (self.datasets[run], self.seed + run, self.datasets)
                jobs[index] = self.planner.plan(self.recipe.replace(changes), *which)[0]
        scores: list[float | None] = [None] * len(wanted)
        for place, fit in optimize(list(jobs.values()), size, show=False):
            if isinstance(fit, Fit):
                scores[list(jobs)[place]] = val_score(fit)
        return scores


class _Record:
    """The search's folder, if it has one."""

    def __init__(self, folder: PathLike | None, identity: tuple, more: object) -> None:
        self.folder = None if folder is None else Path(folder)
        self.identity = {
            "identity": _outline(identity),
            "digest": digest((identity, more)).hex(),
        }
        if folder is not None:
            as_table(identity[0])

    def read(self) -> list[Trial]:
        if self.folder is None:
            return []
        check_writable(self.folder / _RECORD)
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (path := self.folder / _RECORD).exists():
            if any(not file.name.startswith(PARTIAL) for file in self.folder.iterdir()):
                raise FileExistsError(
                    f"{self.folder} holds other files; choose a new or empty folder"
                )
            return []
        try:
            record = json.loads(path.read_bytes())
            trials = [Trial(**each) for each in record["trials"]]
            digested = record.get("digest", self.identity["digest"])  # format 1 has none
            identity = {"identity": record["identity"], "digest": digested}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not a gnnjax search") from error
        if identity != self.identity:
            raise ValueError(
                f"{self.folder} holds a search with another recipe, space, seed or data; "
                "choose another folder"
            )
        return trials

    def write(self, trials: list[Trial], best: Recipe | None) -> None:
        if self.folder is not None:
            record = self.identity | {"trials": list(map(dataclasses.asdict, trials))}
            with replacing(self.folder / _RECORD, "w", encoding="utf-8") as file:
                json.dump(record, file, indent=1)
            if best is not None:
                best.save(self.folder / _RECIPE)


def _outline(tree: object) -> str:
    """The hash that every saved search has. Of a large array it reads evenly spaced rows."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Tensor):
            hashed.update(np.atleast_1d(leaf)[:: 1 + leaf.size // 2**22].tobytes())
        else:
            hashed.update(without_addresses(leaf).encode())
    return hashed.hexdigest()
