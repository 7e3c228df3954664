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
    """Trains a recipe on a data set, and evaluates it on the test set.

    This is what `gnnjax train` runs. It preprocesses the features, runs any pre-training, and
    trains with early stopping on the validation set. It then scores the test set once, along with
    the baselines.

    Args:
        recipe: The model and how to train it, such as the result of `train.recipe`.
        dataset: The graph, its labels and its split. It determines the task, unless the recipe has
            its own.
        seed: The seed of the initial parameters, the dropout and the mini-batches.
        pretrained: The predictor of an earlier run, such as the result of `run_pretraining`, whose
            encoder is fine-tuned. If its features differ in width or schema, the layers that read
            the features are initialised anew.
        out: A folder to save the run in, for `Predictor.load`. It holds a checkpoint during
            training, so that repeating an interrupted call resumes it.
        mesh: A device mesh to train on, as in `fit`.
        prepare: Whether to apply `graph.prepare`, as in `fit`.
        callback: A function that gets each epoch's losses and score, as in `fit_many`.
        progress: Whether to show a progress bar on standard error.
        check: Whether to check the module, as in `fit`.

    Returns:
        A `Run` with the trained `Predictor`, its validation and test scores, and the baselines.

    Raises:
        ValueError: The recipe is invalid, the splits overlap, or the `pretrained` run has seen
            links or labels that this data set holds out.
        FileExistsError: `out` holds files that do not belong to a run.
        FloatingPointError: Training diverged before the model had learned anything. If it diverges
            later, the best earlier epoch is kept, and `Run.failure` says why.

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
    """Applies `run` to each of several data sets, which are usually splits of one graph.

    Runs with the same shapes share one compiled program, and are trained in groups, as in
    `fit_many`. To repeat one split with several seeds, list its data set several times. The
    arguments that are not listed here are as in `run`.

    Args:
        datasets: One data set per run.
        seeds: One seed per run.
        out: A folder in which to save the run with the best validation score.
        group_size: The maximum number of runs to train at once, as in `fit_many`.
        finished: A function that is called as `finished(index, run)` when each run ends.

    Returns:
        A `Run` for each data set, in order.

    Raises:
        FloatingPointError: A run diverged before it had learned anything. It is raised after the
            other runs have finished, and the best of them has been saved.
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
    """Runs only a recipe's pre-training stages, and returns the encoder. No label is read.

    If the data set has many graphs, only those that contain a training example are used.

    Args:
        recipe: A recipe for Graph-Bert, or for a module whose `nn.Hooks` name its `encoder_parts`.
            If its `pretrain` is empty, the `"attributes"` stage is run.
        dataset: The data set to pre-train on.
        seed: The seed of the initial parameters, the dropout and the mini-batches.
        out: A folder to save the encoder in, as in `run`.
        mesh: A device mesh to split the mini-batches over. It is used only with a batch size.
        progress: Whether to show a progress bar on standard error.
        check: Whether to check the module, as in `fit`.

    Returns:
        A `Predictor` that can `embed` nodes but not `predict`. Pass it to `run` as `pretrained` to
            fine-tune it. Its history has each stage's losses under a key such as
            `"attributes_loss"`, and those of all the stages in order under `"train_loss"`.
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
    recipe_to_table(recipe)  # which refuses hyperparameters that JSON cannot hold
    return Path(out)


def save_run(predictor: Predictor, folder: Path) -> None:
    """Saves a finished run, and removes the checkpoints that it no longer needs."""
    predictor.save(folder)
    remove_checkpoints(folder)
