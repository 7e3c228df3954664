"""What each command does. Its docstring is its help."""

import json
import statistics
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import gnnjax.train as training
from gnnjax import data, plot, studies
from gnnjax._arrays import check_count
from gnnjax._extras import need
from gnnjax._files import replacing
from gnnjax.cli import _settings, _sources
from gnnjax.train._recipes.planner import Trainer
from gnnjax.train._recipes.run import each_run
from gnnjax.train._saved import folder as _folder
from gnnjax.train._saved.predictions import write_table


def train(arguments: Namespace) -> None:
    """Train a model by a recipe, and test it."""
    if arguments.curves:
        if arguments.out is None:
            raise ValueError("--curves draws into the saved run, so it needs --out")
        need("matplotlib", "plot")
    pretrained = training.Predictor.load(arguments.pretrained) if arguments.pretrained else None
    recipe = _settings.recipe(arguments, arguments.model, pretrained)
    folder = None if arguments.out is None else Path(arguments.out)
    trainer = Trainer(sys.stderr.isatty(), None, pretrained, folder, arguments.prepare)
    runs = _repeat(trainer, recipe, _labelled(arguments), arguments)
    if folder is not None:
        _say(f"saved to {folder}" + (": the run that validated best" if len(runs) > 1 else ""))
        (folder / "curves.png").unlink(missing_ok=True)  # it would show another run
        if arguments.curves:
            axes = need("matplotlib.figure", "plot").Figure(layout="constrained").subplots()
            with replacing(folder / "curves.png") as file:
                plot.curves([run.fit for run in runs], ax=axes).figure.savefig(file, format="png")
    result = _result(recipe, runs, arguments)
    title = f"{recipe.model} on {result['dataset']}, recipe {recipe.name}"
    print(json.dumps(result) if arguments.json else f"{title}, {_summary(result)}")


def predict(arguments: Namespace) -> None:
    """Write each node's id, label and probabilities by a saved run."""
    predictor = training.Predictor.load(arguments.run)
    if arguments.dataset is None and arguments.edges is None:
        if predictor.dataset_name not in data.NAMES:
            raise ValueError("say what to predict on: a data set, or --edges and --nodes")
        arguments.dataset = predictor.dataset_name
    _sources.check_output(arguments)
    if Path(arguments.out).resolve() == Path(arguments.run, "run.json").resolve():
        raise ValueError("--out would overwrite the saved run")
    (dataset,) = _sources.load(arguments, schema=predictor.schema)
    embeddings = predictor.embed(dataset) if arguments.embeddings else None
    if predictor.class_names is None and arguments.embeddings:
        write_table(arguments.out, [("id", _ids(dataset))], embeddings)
    else:
        predictor.predict(dataset).save(arguments.out, embeddings=embeddings)
    _say(f"wrote {len(dataset.labels):,} rows to {arguments.out}")


def info(arguments: Namespace) -> None:
    """Show what a data set or your files hold."""
    (dataset,) = _sources.load(arguments)
    found = data.describe(dataset)
    if arguments.json:
        print(json.dumps(found | {"notes": dataset.notes}))
        return
    sizes = found.pop("class_sizes")
    found |= {f"  in {name}": size for name, size in list(sizes.items())[:30]}
    for name, value in found.items():
        shown = {bool: "yes" if value else "no", type(None): "-"}.get(type(value))
        shown = shown or format(value, ".3f" if isinstance(value, float) else ",")
        print(f"{name.replace('multi_label', 'multi-label'):<27} {shown:>11}")


def pretrain(arguments: Namespace) -> None:
    """Pre-train Graph-Bert's encoder without labels, and save it."""
    _folder.check_writable(Path(arguments.out))
    recipe, (dataset,) = _settings.recipe(arguments, "graph-bert"), _sources.load(arguments)
    encoder = training.run_pretraining(
        recipe, dataset, seed=arguments.seed, progress=sys.stderr.isatty()
    )
    encoder.save(arguments.out)
    first, last = encoder.history["train_loss"][[0, -1]]
    print(f"the loss went from {first:.4g} to {last:.4g}; saved to {arguments.out}")


def cluster(arguments: Namespace) -> None:
    """Pre-train Graph-Bert and cluster its embeddings by k-means."""
    need("sklearn", "cluster")
    seeds = _seeds(arguments)
    saved = training.Predictor.load(arguments.pretrained) if arguments.pretrained else None
    if saved is not None and (arguments.recipe or arguments.set):
        raise ValueError("--pretrained is used as it is, so --recipe and --set do not apply")
    (dataset,) = _sources.load(arguments, schema=None if saved is None else saved.schema)
    scored = dataset.labels.ndim == 1 and dataset.num_classes > 0
    if not scored and (arguments.clusters is None or arguments.out is None):
        raise ValueError("without one label a node, give --clusters and --out")
    count = dataset.num_classes if arguments.clusters is None else arguments.clusters
    check_count("--clusters", count)
    if arguments.out is not None:
        _sources.check_output(arguments)
    scores: dict[str, list[float]] = {}
    for seed in seeds:
        encoder = saved or training.run_pretraining(
            _settings.recipe(arguments, "graph-bert"),
            dataset,
            seed=seed,
            progress=sys.stderr.isatty(),
        )
        clusters = training.cluster(encoder.embed(dataset), count, seed=seed)
        if arguments.out is not None and seed == seeds[0]:
            write_table(arguments.out, [("id", _ids(dataset)), ("cluster", clusters)])
        for name, score in (
            training.cluster_scores(clusters, dataset.labels).items() if scored else ()
        ):
            scores.setdefault(name, []).append(score)
    lines = [f"{name}: {_spread(values, 1, 3)}" for name, values in scores.items()]
    print(json.dumps({"seeds": seeds} | scores) if arguments.json else "\n".join(lines))


def tune(arguments: Namespace) -> None:
    """Search for the recipe that validates best."""
    search = training.tune(
        _settings.recipe(arguments, arguments.model),
        _labelled(arguments),
        trials=arguments.trials,
        minutes=arguments.minutes,
        space=arguments.vary and dict(map(_settings.space, arguments.vary)),
        seed=arguments.seed,
        out=arguments.out,
        progress=sys.stderr.isatty(),
    )
    file = str(Path(arguments.out, "recipe.toml"))
    if arguments.json:
        print(json.dumps({"recipe": file, "trials": list(map(vars, search.trials))}))
        return
    print("trial  validation  state     changes")
    ranked = sorted(
        enumerate(search.trials), key=lambda x: (x[1].state != "complete", -np.nan_to_num(x[1].val))
    )
    for number, trial in ranked:
        changes = " ".join(f"{k}={json.dumps(v)}" for k, v in trial.changes.items())
        print(f"{number:>5}  {100 * trial.val:>10.1f}  {trial.state:<8}  {changes or '(none)'}")
    _say(f"the best recipe is in {file}; test it with gnnjax train --recipe")


def study(arguments: Namespace) -> None:
    """Repeat one of the papers' experiments."""
    if arguments.recipe is not None:
        raise ValueError("a study has its own recipe; change it with --set")
    results: dict[str, Any] = {}
    if arguments.study == "energy":
        if _sources.name_of(arguments) != "generated" or arguments.set or arguments.runs != 1:
            raise ValueError(
                "the energy study draws its own graph, and takes only --seed and --json"
            )
        results = {k: v.tolist() for k, v in studies.energy(seed=arguments.seed).items()}
        lines = [
            f"{name}: " + ", ".join(f"E({t}) = {curve[t]:.3g}" for t in (0, 1, 10, 50, 100))
            for name, curve in results.items()
        ]
    else:
        datasets, trainer = _labelled(arguments), Trainer(sys.stderr.isatty())
        for label, recipe in studies.recipes(arguments.study, arguments.dataset).items():
            _say(label)
            recipe = recipe.replace(dict(map(_settings.setting, arguments.set)))
            results[label] = _result(
                recipe, _repeat(trainer, recipe, datasets, arguments), arguments
            )
        lines = [f"{label}, {_summary(result)}" for label, result in results.items()]
    print(json.dumps(results) if arguments.json else "\n".join(lines))


def _seeds(arguments: Namespace) -> list[int]:
    check_count("--runs", arguments.runs)
    check_count("--seed", arguments.seed, minimum=0)
    return list(range(arguments.seed, arguments.seed + arguments.runs))


def _labelled(arguments: Namespace) -> list[data.Dataset]:
    if arguments.edges is not None and not arguments.label:
        raise ValueError("training needs --nodes, and --label to name its column of classes")
    return _sources.load(arguments, len(_seeds(arguments)))


def _repeat(
    trainer: Trainer, recipe: training.Recipe, datasets: list[data.Dataset], arguments: Namespace
) -> list[training.Run]:
    runs, seeds = {}, _seeds(arguments)
    for index, run in each_run(trainer, recipe, datasets, seeds, None):
        runs[index], epochs = run, len(run.fit.history["val_loss"])
        test = "" if run.test is None else f", test {run.test:.1%}"
        _say(f"seed {seeds[index]}: {epochs} epochs, validation {run.val:.1%}{test}")
    return [runs[index] for index in sorted(runs)]


def _result(
    recipe: training.Recipe, runs: list[training.Run], arguments: Namespace
) -> dict[str, Any]:
    return {
        "model": recipe.model,
        "dataset": _sources.name_of(arguments),
        "recipe": recipe.name,
        "metric": runs[0].metric,
        "seeds": _seeds(arguments),
        "epochs": [len(run.fit.history["val_loss"]) for run in runs],
        "val": [round(run.val, 6) for run in runs],
        "test": [None if run.test is None else round(run.test, 6) for run in runs],
    }


def _summary(result: dict[str, Any]) -> str:
    runs = len(result["seeds"])
    test = "has no nodes" if None in result["test"] else _spread(result["test"], 100, 1) + "%"
    val = _spread(result["val"], 100, 1)
    return f"{runs} run{'s' * (runs > 1)}: test {result['metric']} {test}, validation {val}%"


def _spread(scores: list[float], unit: int, digits: int) -> str:
    spread = f" +/- {unit * statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else ""
    return f"{unit * statistics.mean(scores):.{digits}f}{spread}"


def _ids(dataset: data.Dataset) -> Any:
    return dataset.node_ids or range(len(dataset.labels))


def _say(text: str) -> None:
    print(text, file=sys.stderr)
