"""A recipe applied to a data set, from features to a test score."""

import dataclasses
import functools
import numbers
from typing import Any

import flax.linen as nn
import jraph
import numpy as np
import optax

from gnnjax._arrays import Tensor, check_array, check_choice
from gnnjax.data import Dataset
from gnnjax.graph import SparseFeatures, check, sparsify
from gnnjax.train._fit import fit, predict
from gnnjax.train._loop import Fit
from gnnjax.train._metrics import metric_name, score
from gnnjax.train._recipes import MODELS, Recipe
from gnnjax.train._targets import targets_in

_OPTIMIZERS = {"adam": optax.adam, "adamax": optax.adamax}
_SPARSE_BELOW = 0.1  # the share of non-zero features under which sparse storage is faster


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model and its scores.

    Attributes:
        model: The module that the recipe describes.
        graph: The graph as the model saw it, after the recipe's preprocessing.
        fit: Its variables and history.
        metric: "accuracy" or "micro_f1".
        val: The validation score of those variables.
        test: Their test score, read once, after training.
    """

    model: nn.Module
    graph: jraph.GraphsTuple
    fit: Fit
    metric: str
    val: float
    test: float


def run(recipe: Recipe, dataset: Dataset, *, seed: int = 0, progress: bool = True) -> Run:
    """Trains and tests as `gnnjax train` does.

    Example:
        >>> recipe = gnnjax.train.Recipe("gat", epochs=50)
        >>> gnnjax.train.run(recipe, gnnjax.data.load("generated"), progress=False).test > 0.8
        True
    """
    model = _build_model(recipe, dataset.num_classes)
    graph = _preprocess(recipe, dataset.graph)
    test = targets_in("test_mask", dataset.test_mask, np.asarray(dataset.labels))
    result = fit(
        model,
        graph,
        dataset.labels,
        train_mask=dataset.train_mask,
        val_mask=dataset.val_mask,
        optimizer=_optimizer(recipe.optimizer, recipe.learning_rate, recipe.weight_decay),
        epochs=recipe.epochs,
        patience=recipe.patience,
        monitor=recipe.monitor,
        seed=seed,
        progress=progress,
    )
    logits = predict(model, result.variables, graph)
    if not np.isfinite(logits).all():
        raise FloatingPointError("the trained model's logits are not finite")
    return Run(
        model,
        graph,
        result,
        metric=metric_name(dataset.labels),
        val=float(result.history["val_score"][result.best_epoch]),
        test=float(score(logits[test.nodes], test.labels)),
    )


def _build_model(recipe: Recipe, num_classes: int) -> nn.Module:
    check_choice("model", recipe.model, MODELS)
    module = MODELS[recipe.model]
    known = {f.name for f in dataclasses.fields(module)} - {"num_classes", "parent", "name"}
    for name, value in recipe.settings.items():
        check_choice(f"{recipe.model} setting", name, sorted(known))
        _check_kind(name, value, getattr(module, name))
    _check_kind("normalize_features", recipe.normalize_features, False)
    # Tuples keep the module hashable, so that its runs share one compiled program.
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in recipe.settings.items()}
    return module(num_classes=num_classes, **settings)


def _check_kind(name: str, value: Any, default: Any) -> None:
    """Settings come from the command line and from files, where a slip arrives as text."""
    if isinstance(default, bool) and not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, got {value!r}")
    if isinstance(value, str) and not isinstance(default, str):
        raise TypeError(f"{name} cannot be the text {value!r}; its default is {default!r}")


def _preprocess(recipe: Recipe, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    check(graph)
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    if not isinstance(graph.nodes, SparseFeatures) and np.mean(graph.nodes != 0) < _SPARSE_BELOW:
        graph = sparsify(graph)
    return graph._replace(nodes=_normalize(graph.nodes)) if recipe.normalize_features else graph


def _normalize(features: Tensor | SparseFeatures) -> Tensor | SparseFeatures:
    if isinstance(features, SparseFeatures):
        rows = np.repeat(np.arange(features.shape[0]), features.counts)
        values = np.array(features.values, np.float64)
        totals = np.bincount(rows, np.abs(values[: len(rows)]))[rows]
        values[: len(rows)] /= np.where(totals == 0, 1, totals)
        return dataclasses.replace(features, values=values.astype(features.dtype))
    totals = np.abs(features).sum(axis=1, keepdims=True)
    return features / np.where(totals == 0, 1, totals)


@functools.cache  # the same object again, so that runs share one compiled program
def _optimizer(
    name: str, learning_rate: float, weight_decay: float
) -> optax.GradientTransformation:
    check_choice("optimizer", name, _OPTIMIZERS)
    for setting, value in (("learning_rate", learning_rate), ("weight_decay", weight_decay)):
        if not (isinstance(value, numbers.Real) and value >= 0):
            raise ValueError(f"{setting} must be a number of at least 0, got {value!r}")
    return optax.chain(optax.add_decayed_weights(weight_decay), _OPTIMIZERS[name](learning_rate))
