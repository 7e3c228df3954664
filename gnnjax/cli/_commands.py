"""What each command does."""

import dataclasses
import importlib.util
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gnnjax
import gnnjax.train as training
from gnnjax import data, ops
from gnnjax.cli import _report, _results, _settings, _sources
from gnnjax.cli._report import say


def train(arguments: Namespace) -> None:
    """Runs `gnnjax train`."""
    if arguments.model == "auto":
        _train_auto(arguments)
        return
    if arguments.minutes is not None:
        raise ValueError("--minutes is for gnnjax train auto; for one model, use --set epochs=N")
    if arguments.curves:
        if arguments.out is None:
            raise ValueError("--curves draws into the saved run, so it needs --out")
        _check_installed("matplotlib", "plot")
    pretrained = training.Predictor.load(arguments.pretrained) if arguments.pretrained else None
    if (
        pretrained
        and arguments.out
        and Path(arguments.out).resolve() == Path(arguments.pretrained).resolve()
    ):
        raise ValueError("--out would overwrite the run that --pretrained starts from")
    datasets = _labelled(arguments)
    _check_per_class(arguments, datasets[0])
    recipe = _settings.recipe(arguments, arguments.model, datasets[0], pretrained)
    options = {"pretrained": pretrained, "out": arguments.out, "prepare": arguments.prepare}
    runs, error = _repeat(recipe, datasets, arguments, options)
    if error is not None and not runs:
        raise error
    if arguments.out is not None:
        folder = Path(arguments.out)
        _finish_saving(folder, len(runs))
        if arguments.curves:
            shown = "val_score" if datasets[0].val_mask.any() else "train_loss"
            fits = [run.fit for run in runs.values()]
            _draw(folder / "curves.png", partial(gnnjax.plot.curves, fits, figure=shown))
    result = _results.describe_runs(
        recipe.model, recipe.name, _sources.name_of(arguments), runs, arguments.per_class
    )
    print(json.dumps(result) if arguments.json else _report.format_report(result))
    if error is not None:
        raise error


def _train_auto(arguments: Namespace) -> None:
    """Runs `gnnjax train auto`."""
    for flag in ("recipe", "set", "pretrained", "curves"):
        if getattr(arguments, flag):
            raise ValueError(f"--{flag} is for one model, and auto has recipes of its own")
    if arguments.prepare is not None:
        raise ValueError("--prepare is for one model, and auto has recipes of its own")
    datasets = _labelled(arguments)
    _check_per_class(arguments, datasets[0])
    seeds = _seeds(arguments)

    def report(index: int, run: training.Run) -> None:
        say(f"seed {seeds[index]}: {_report.format_progress(run)}")

    budget = {} if arguments.minutes is None else {"minutes": arguments.minutes}
    runs = training.auto_many(
        datasets,
        seeds=seeds,
        out=arguments.out,
        finished=report,
        progress=sys.stderr.isatty(),
        **budget,
    )
    if arguments.out is not None:
        _finish_saving(Path(arguments.out), len(runs))
    by_seed = dict(zip(seeds, runs, strict=True))
    name = _sources.name_of(arguments)
    result = _results.describe_runs("auto", "ensemble", name, by_seed, arguments.per_class)
    if arguments.json:
        print(json.dumps(result))
        return
    print(_report.format_candidates(result), end="\n\n")
    print(_report.format_report(result))


def predict(arguments: Namespace) -> None:
    """Runs `gnnjax predict`."""
    predictor = training.Predictor.load(arguments.run)
    if arguments.dataset is None and arguments.edges is None:
        if predictor.dataset_name not in data.NAMES:
            raise ValueError("say what to predict on: a data set, or --edges and --nodes")
        arguments.dataset = predictor.dataset_name
    task = {"pairs": "links"}.get(predictor.of, predictor.of)
    if arguments.task not in (None, task):
        raise ValueError(f"the run predicts for {task}, so --task {arguments.task} does not apply")
    if task != "links" and (arguments.pairs or arguments.chosen or arguments.top is not None):
        raise ValueError(f"--for, --pairs and --top are for links, and the run predicts for {task}")
    if task in ("edges", "links") and arguments.embeddings:
        raise ValueError(f"--embeddings is for nodes and graphs, and the run predicts {task}")
    arguments.task = arguments.time = None  # no edge is held out
    _sources.check_output(arguments)
    training.check_table_path(arguments.out)
    if arguments.label and predictor.regression:
        arguments.regression = True
    (dataset,) = _sources.load(arguments, schema=predictor.schema)
    dataset = _sources.show_known_labels(dataset)
    embeddings = predictor.embed(dataset) if arguments.embeddings else None
    if predictor.class_names is None and embeddings is not None:
        training.write_table(arguments.out, _ids(dataset), embeddings=embeddings)
    else:
        if embeddings is not None and task == "graphs":
            embeddings = np.asarray(ops.pool(dataset.graph, embeddings))
        pairs = _sources.pairs(arguments, dataset) if arguments.pairs else None
        nodes = arguments.chosen and _sources.nodes(arguments.chosen, dataset, predictor.subjects)
        found = predictor.predict(dataset, pairs=pairs, top=arguments.top, nodes=nodes)
        if embeddings is not None and (types := dataset.types):
            embeddings = np.vstack([embeddings[types.rows(name)] for name in predictor.subjects])
        found.save(arguments.out, embeddings=embeddings)
    say(f"wrote {arguments.out}")


def info(arguments: Namespace) -> None:
    """Runs `gnnjax info`."""
    (dataset,) = _sources.load(arguments)
    found = data.describe(dataset)
    layout = dataset.schema.layout if dataset.schema else None
    if arguments.json:
        tables = [] if layout is None else dataclasses.asdict(layout)["tables"]
        about = {"notes": dataset.notes, "reading": dataset.reading, "layout": tables}
        print(json.dumps(found | about))
        return
    print(_report.format_statistics(found))
    for line in dataset.reading:
        print(_report.escaped(line))
    if layout is not None:
        print("\nThe layout, with the evidence for each decision:")
        for line in layout.list_lines():
            print(_report.escaped(line))


def pretrain(arguments: Namespace) -> None:
    """Runs `gnnjax pretrain`."""
    if arguments.curves:
        _check_installed("matplotlib", "plot")
    recipe, (dataset,) = _settings.recipe(arguments, "graph-bert", None), _sources.load(arguments)
    encoder = training.run_pretraining(
        recipe, dataset, seed=arguments.seed, out=arguments.out, progress=sys.stderr.isatty()
    )
    (picture := Path(arguments.out, "curves.png")).unlink(missing_ok=True)
    if arguments.curves:
        _draw(picture, partial(gnnjax.plot.pretraining, encoder.history))
    first, last = encoder.history["train_loss"][[0, -1]]
    print(f"the loss went from {first:.4g} to {last:.4g}; saved to {arguments.out}")


def cluster(arguments: Namespace) -> None:
    """Runs `gnnjax cluster`."""
    _check_installed("sklearn", "cluster")
    seeds = _seeds(arguments)
    saved = training.Predictor.load(arguments.pretrained) if arguments.pretrained else None
    if saved is not None and (arguments.recipe or arguments.set):
        raise ValueError("--pretrained is used as it is, so --recipe and --set do not apply")
    (dataset,) = _sources.load(arguments, schema=None if saved is None else saved.schema)
    classes = dataset.of == "nodes" and not dataset.regression
    scored = classes and dataset.labels.ndim == 1 and dataset.num_classes > 0
    if not scored and (arguments.clusters is None or arguments.out is None):
        raise ValueError("unless each node has one class, give --clusters and --out")
    count = dataset.num_classes if arguments.clusters is None else arguments.clusters
    _check_at_least("--clusters", count, 1)
    if arguments.out is not None:
        _sources.check_output(arguments)
        training.check_table_path(arguments.out)
    scores: dict[str, list[float]] = {}
    for seed in seeds:
        encoder = saved or training.run_pretraining(
            _settings.recipe(arguments, "graph-bert", None),
            dataset,
            seed=seed,
            progress=sys.stderr.isatty(),
        )
        clusters = training.cluster(encoder.embed(dataset), count, seed=seed)
        if arguments.out is not None and seed == seeds[0]:
            training.write_table(arguments.out, [*_ids(dataset), ("cluster", clusters)])
        for name, score in (
            training.cluster_scores(clusters, dataset.labels).items() if scored else ()
        ):
            scores.setdefault(name, []).append(score)
    lines = [f"{name}: {_report.format_spread(values, 1, 3)}" for name, values in scores.items()]
    print(json.dumps({"seeds": seeds} | scores) if arguments.json else "\n".join(lines))


def tune(arguments: Namespace) -> None:
    """Runs `gnnjax tune`."""
    datasets = _labelled(arguments)
    search = training.tune(
        _settings.recipe(arguments, arguments.model, datasets[0]),
        datasets,
        trials=arguments.trials,
        minutes=arguments.minutes,
        space=arguments.vary and dict(map(_settings.space, arguments.vary)),
        seed=arguments.seed,
        out=arguments.out,
        progress=sys.stderr.isatty(),
    )
    file = str(Path(arguments.out, "recipe.toml"))
    if arguments.json:
        print(
            json.dumps(
                {"recipe": file, "metric": search.metric, "trials": list(map(vars, search.trials))}
            )
        )
        return
    print(_report.format_trials(search))
    say(f"the best recipe is in {file}; test it with gnnjax train --recipe")


def study(arguments: Namespace) -> None:
    """Runs `gnnjax study`."""
    if arguments.recipe is not None:
        raise ValueError("a study has its own recipe; change it with --set")
    if arguments.out is not None:
        _check_picture(arguments)
    results: dict[str, Any] = {}
    if arguments.study == "energy":
        if arguments.dataset or arguments.edges or arguments.set or arguments.runs != 1:
            raise ValueError(
                "the energy study draws its own graph, and takes only --seed, --json and --out"
            )
        results = {k: v.tolist() for k, v in gnnjax.studies.energy(seed=arguments.seed).items()}
        lines = [
            f"{name}: " + ", ".join(f"E({t}) = {curve[t]:.3g}" for t in (0, 1, 10, 50, 100))
            for name, curve in results.items()
        ]
        drawing = partial(gnnjax.plot.energy, results)
    else:
        datasets, name = _labelled(arguments), _sources.name_of(arguments)
        lines, first = [], dataclasses.replace(datasets[0], name=name)
        for label, recipe in gnnjax.studies.recipes(arguments.study, first).items():
            say(label)
            recipe = recipe.replace(dict(map(_settings.setting, arguments.set)))
            runs, error = _repeat(recipe, datasets, arguments, {})
            if error is not None:
                say(str(error))
            if not runs:  # a finding too, and the other rows stand
                lines.append(f"{label}, every run diverged")
                continue
            result = _results.describe_runs(recipe.model, recipe.name, name, runs)
            results[label] = result
            lost = f"; {arguments.runs - len(runs)} more diverged" if error else ""
            lines.append(f"{label}, {_report.format_headline(result)}{lost}")
        if error is not None and not results:
            raise error
        part = "test" if datasets[0].test_mask.any() else "val"
        scores = {label: each[part] for label, each in results.items()}
        drawing = partial(gnnjax.plot.study, scores, metric=f"{part} {result['metric']}")
    print(json.dumps(results) if arguments.json else "\n".join(lines))
    if arguments.out is not None:
        _draw(Path(arguments.out), drawing)


def _check_per_class(arguments: Namespace, dataset: data.Dataset) -> None:
    """Refuses --per-class for a data set that has no classes."""
    if arguments.per_class and (dataset.regression or dataset.of == "pairs"):
        raise ValueError("--per-class is for classification, not for regression or link prediction")


def _finish_saving(folder: Path, num_runs: int) -> None:
    """Says where a run was saved, and removes the picture of any run that it replaced."""
    say(f"saved to {folder}" + (": the run that validated best" if num_runs > 1 else ""))
    (folder / "curves.png").unlink(missing_ok=True)


def _check_picture(arguments: Namespace) -> None:
    """Checks that a picture can be written to `--out`, so that a bad path wastes no training."""
    _check_installed("matplotlib", "plot")
    _sources.check_output(arguments)
    path = Path(arguments.out)
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.is_dir():
        raise ValueError(f"--out must be a .png, .svg or .pdf file, got {path}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: its folder must exist and be writable")


def _draw(path: Path, drawing: Callable) -> None:
    from matplotlib.figure import Figure

    drawing(ax=Figure(layout="constrained").subplots()).figure.savefig(path)


def _seeds(arguments: Namespace) -> list[int]:
    _check_at_least("--runs", arguments.runs, 1)
    _check_at_least("--seed", arguments.seed, 0)
    return list(range(arguments.seed, arguments.seed + arguments.runs))


def _labelled(arguments: Namespace) -> list[data.Dataset]:
    has_labels = arguments.label or arguments.edge_label
    if arguments.edges is not None and not has_labels and arguments.task != "links":
        raise ValueError(
            "training needs --nodes or --graphs, and --label to name its column of classes; "
            "or --edge-label; or --task links"
        )
    datasets = _sources.load(arguments, len(_seeds(arguments)))
    for line in datasets[0].reading:
        say(line)
    first, untested = datasets[0], arguments.fractions and arguments.fractions[2] == 0
    if (first.of != "nodes" or first.regression) and not (first.test_mask.any() or untested):
        raise ValueError(
            "the split leaves the test set empty; to do without one, give --fractions 0.9 0.1 0"
        )
    return datasets


def _repeat(
    recipe: training.Recipe,
    datasets: list[data.Dataset],
    arguments: Namespace,
    options: dict[str, Any],
) -> tuple[dict[int, training.Run], FloatingPointError | None]:
    """Trains each run, and returns the runs by their seeds with the error of any that diverged."""
    seeds, runs, error = _seeds(arguments), {}, None

    def finished(index: int, run: training.Run) -> None:
        runs[seeds[index]] = run
        say(f"seed {seeds[index]}: {_report.format_progress(run)}")

    try:
        training.run_many(
            recipe,
            datasets,
            seeds=seeds,
            finished=finished,
            progress=sys.stderr.isatty(),
            **options,
        )
    except FloatingPointError as diverged:
        error = diverged
    return dict(sorted(runs.items())), error


def _ids(dataset: data.Dataset) -> list[tuple[str, Any]]:
    """Returns the columns that identify the nodes in an output table."""
    nodes, types = range(dataset.graph.n_node.sum()), dataset.types
    return [("id", dataset.node_ids or nodes), *([("type", types.of(nodes))] if types else [])]


def _check_at_least(flag: str, value: int, least: int) -> None:
    if value < least:
        raise ValueError(f"{flag} must be at least {least}, got {value}")


def _check_installed(package: str, extra: str) -> None:
    """Checks that an optional package is installed, so that its absence wastes no training."""
    if importlib.util.find_spec(package) is None:
        raise ImportError(
            f'this needs {package}; in a clone of gnnjax, run: pip install ".[{extra}]"'
        )
