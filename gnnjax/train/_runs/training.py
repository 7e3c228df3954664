"""A recipe applied to a data set, from its features to a test score and a saved run."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from jax.sharding import Mesh

from gnnjax._files import PathLike
from gnnjax.data import Dataset
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.train._engine import Callback, Diverged, Fit, Job, train_jobs
from gnnjax.train._jobs import describe_failure_to_learn, tag_with_run, warn, warn_of_odd_labels
from gnnjax.train._recipes import Recipe, recipe_to_table
from gnnjax.train._runs.planner import Planner, check_run_arguments
from gnnjax.train._runs.results import (
    Run,
    add_baselines,
    evaluate_run,
    lower_evaluation,
    select_test_examples,
)
from gnnjax.train._saved.folder import check_run_folder, remove_checkpoints
from gnnjax.train._saved.predictor import Predictor


def run(
    recipe: Recipe,
    dataset: Dataset,
    *,
    seed: int = 0,
    pretrained: Predictor | None = None,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    check: bool = True,
) -> Run:
    """Trains and tests as `gnnjax train` does.

    Args:
        recipe: The model and how to train it.
        dataset: What to train it on. It decides the task, unless the recipe has one.
        seed: As in `fit`.
        pretrained: A run, such as Graph-Bert's, whose encoder to start from. If its features differ
            in width or schema, the maps that read them start anew.
        out: A folder to save the run in. It holds a checkpoint meanwhile, so that the same call
            goes on from where an interrupted one stopped.
        mesh: As in `fit`.
        prepare: As in `fit`.
        callback: As in `fit_many`.
        progress: Show a bar on standard error.
        check: As in `fit`.

    Examples:
        >>> recipe = gnnjax.train.Recipe("gat", epochs=50)
        >>> gnnjax.train.run(recipe, gnnjax.data.load("generated"), progress=False).test > 0.8
        True
    """
    (only,) = run_many(
        recipe,
        [dataset],
        seeds=[seed],
        pretrained=pretrained,
        out=out,
        mesh=mesh,
        prepare=prepare,
        callback=callback,
        progress=progress,
        check=check,
    )
    return only


@on_its_own_devices
def run_many(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    *,
    seeds: Sequence[int],
    pretrained: Predictor | None = None,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    group_size: int | None = None,
    callback: Callback | None = None,
    finished: Callable[[int, Run], object] | None = None,
    progress: bool = True,
    check: bool = True,
) -> list[Run]:
    """`run` for each data set, usually a split, with its seed, grouped as in `fit_many`.

    `out` gets the run that validated best, and `finished` each run with its index, as it ends.
    If a run diverges before it has learned anything, the others still end and are saved, and then
    `FloatingPointError` is raised.
    """
    check_many_runs(recipe, datasets, seeds)
    folder = _check_can_save(out, recipe)
    planner = Planner(
        progress=progress,
        mesh=mesh,
        pretrained=pretrained,
        out=folder,
        prepare=prepare,
        check=check,
    )
    jobs = []
    predictors = []
    tests = []
    for index, (dataset, seed) in enumerate(zip(datasets, seeds, strict=True)):
        job, predictor = planner.plan(recipe, dataset, seed, datasets)
        jobs.append(dataclasses.replace(job, callback=tag_with_run(callback, index)))
        predictors.append(predictor)
        tests.append(select_test_examples(job, dataset))
    warn_of_odd_labels(jobs[0], datasets[0].class_names)

    runs_by_index: dict[int, Run] = {}
    errors = []
    is_saved = False
    lower_later = partial(lower_evaluation, dict(zip(jobs, tests, strict=True)))
    for index, outcome in train_jobs(jobs, group_size, progress, lower_later):
        job = jobs[index]
        failure = None
        if isinstance(outcome, Diverged):
            failure = str(outcome) if len(jobs) == 1 else f"seed {job.seed}: {outcome}"
        fit = _accept_outcome(job, outcome, failure)
        if fit is None:
            errors.append(FloatingPointError(failure))
            continue
        result = evaluate_run(job, datasets[index], tests[index], predictors[index], fit, failure)
        runs_by_index[index] = result
        if folder is not None and len(runs_by_index) + len(errors) == len(jobs):
            # Before the last baselines, since not every failure can be caught: memory may run out.
            save_run(_find_best(runs_by_index, job).predictor, folder)
            is_saved = True
        runs_by_index[index] = add_baselines(result, job, datasets[index], tests[index])
        if finished is not None:
            finished(index, runs_by_index[index])

    if folder is not None and runs_by_index and not is_saved:  # the last run diverged
        save_run(_find_best(runs_by_index, jobs[0]).predictor, folder)
    if errors:
        raise errors[0]
    return [runs_by_index[index] for index in sorted(runs_by_index)]


@on_its_own_devices
def run_pretraining(
    recipe: Recipe,
    dataset: Dataset,
    *,
    seed: int = 0,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
    check: bool = True,
) -> Predictor:
    """Only the recipe's stages of pre-training, by default "attributes". It reads no label.

    Of many graphs, it uses those that hold a training example.
    `out` is as in `run`. The history has each stage's losses, as "attributes_loss" and so on, and
    all of them in turn as "train_loss".
    """
    check_run_arguments(recipe, dataset)
    recipe = recipe.replace({"pretrain": recipe.pretrain or ("attributes",)})
    folder = _check_can_save(out, recipe)
    planner = Planner(progress=progress, mesh=mesh, out=folder, check=check)
    preprocessor, data = planner.preprocess(recipe, dataset)
    encoder = planner.make_untrained_predictor(recipe, dataset, preprocessor, uses_labels=False)
    fit = planner.pretrainer.run_stages(recipe, dataset, data, seed, None)
    encoder = dataclasses.replace(encoder, variables=fit.variables, history=fit.history)
    if folder is not None:
        save_run(encoder, folder)
    return encoder


def check_many_runs(recipe: Recipe, datasets: Sequence[Dataset], seeds: Sequence[int]) -> None:
    """Refuses data sets and seeds that do not pair up, or any run that has bad arguments."""
    if isinstance(datasets, Dataset) or not 0 < len(datasets) == len(seeds):
        raise ValueError("datasets and seeds must be lists with an entry for each run")
    for dataset in datasets:
        check_run_arguments(recipe, dataset)


def _accept_outcome(job: Job, outcome: Fit | Diverged, failure: str | None) -> Fit | None:
    """Returns the fit to keep from a run's outcome, or None if there is none worth keeping.

    A `Fit` is always kept, with a warning if it did not learn. A `Diverged` run's best earlier
    epoch is kept only if validation shows that it learned, with a warning that begins with the text
    `failure`.
    """
    if isinstance(outcome, Fit):
        warning = describe_failure_to_learn(job, outcome)
        if warning is not None:
            warn(warning)
        return outcome
    # The epochs before the failure are worth keeping only if validation shows that they learned.
    fit = outcome.fit
    if fit is None or job.val is None or describe_failure_to_learn(job, fit) is not None:
        return None
    warn(f"{failure}. Epoch {fit.best_epoch}, the best before that, is kept")
    return fit


def _find_best(runs_by_index: dict[int, Run], job: Job) -> Run:
    """Returns the run that validated best by the job's metric, or the first of several such."""
    runs = [runs_by_index[index] for index in sorted(runs_by_index)]
    choose = max if job.objective.higher_is_better else min
    return choose(runs, key=lambda each: each.val)


def _check_can_save(out: PathLike | None, recipe: Recipe) -> Path | None:
    """Returns the folder `out`, if any, after checking that the run can be saved there."""
    if out is None:
        return None
    check_run_folder(Path(out))
    recipe_to_table(recipe)  # which refuses settings that JSON cannot hold
    return Path(out)


def save_run(predictor: Predictor, folder: Path) -> None:
    """Saves a finished run, and removes the checkpoints that it no longer needs."""
    predictor.save(folder)
    remove_checkpoints(folder)
