"""Recipes: all the settings of a run, as data. The named ones are in recipes/*.toml."""

import dataclasses
import importlib.resources
import json
import numbers
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gnnjax import nn
from gnnjax._arrays import check_choice
from gnnjax._files import PathLike, read_text, replacing

MODELS: dict[str, Any] = {"gat": nn.GAT, "graph-bert": nn.GraphBert, "acmp": nn.ACMP}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to build and train a model.

    Attributes:
        model: "gat", "graph-bert" or "acmp".
        name: What `recipe` calls it.
        settings: Arguments of the module, besides `num_classes`.
        normalize_features: Divide each node's features by the sum of their magnitudes.
        standardize_features: Give each feature mean 0 and variance 1; or, if most values are zero,
            a largest magnitude of 1. Graphs without training nodes are not looked at.
        optimizer: "adam" or "adamax".
        learning_rate: The optimizer's.
        schedule: "constant", or "cosine" to lower the learning rate to 0 over the epochs.
        weight_decay: Adds this multiple of each parameter to its gradient, which is not AdamW.
        epochs: As in `fit`.
        patience: As in `fit`.
        monitor: As in `fit`.
        consistency: The weight of `Consistency`.
        temperature: Its temperature.
        batch_size: Train on mini-batches: of targets for Graph-Bert or with a `fanout`, and else of
            whole graphs. Many graphs get batches of about 4,000 nodes by default.
        fanout: As in `sample.NeighborSampler`.
        context_size: `size` in `graph_bert.context`. This and the rest are for Graph-Bert.
        context_normalization: `normalization` there.
        role_rounds: `rounds` there.
        pretrain: The stages of pre-training, in turn: "attributes", "structure" or "both".
        pretrain_epochs: Of each stage.
        pretrain_batch_size: In those stages; by default `batch_size`.
        pretrain_learning_rate: Adam's, in those stages.
        pretrain_weight_decay: As `weight_decay`, in those stages.
        recovery_target: `target` in `train.pretrain`.
        squared_reconstruction: `squared` there.
        frozen: Fine-tune only the classifier.
    """

    model: str
    _: dataclasses.KW_ONLY
    name: str = "custom"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    normalize_features: bool = False
    standardize_features: bool = False
    optimizer: str = "adam"
    learning_rate: float = 0.005
    schedule: str = "constant"
    weight_decay: float = 0.0
    epochs: int = 1000
    patience: int | None = 100
    monitor: str = "score"
    consistency: float = 0.0
    temperature: float = 0.5
    batch_size: int | None = None
    fanout: Sequence[int] = ()
    context_size: int = 7
    context_normalization: str = "symmetric"
    role_rounds: int = 1
    pretrain: Sequence[str] = ()
    pretrain_epochs: int = 200
    pretrain_batch_size: int | None = None
    pretrain_learning_rate: float = 0.001
    pretrain_weight_decay: float = 0.0
    recovery_target: str = "adjacency"
    squared_reconstruction: bool = True
    frozen: bool = False

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with `changes`, each of which names a field here or a setting of the module."""
        changes = {name: _frozen(value) for name, value in changes.items()}
        fields = {name: value for name, value in changes.items() if name in _DEFAULTS}
        settings = {name: value for name, value in changes.items() if name not in _DEFAULTS}
        return dataclasses.replace(self, **fields, settings={**self.settings, **settings})

    def save(self, path: PathLike) -> None:
        """Writes a TOML file that `Recipe.load` and `gnnjax train --recipe` read."""
        table = as_table(self) | {"patience": self.patience or self.epochs}  # TOML has no None
        lines = (
            f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
            for name, value in table.items()
            if value is not None and (name not in _DEFAULTS or _frozen(value) != _DEFAULTS[name])
        )
        with replacing(Path(path), "w", encoding="utf-8") as file:
            file.writelines(lines)

    @staticmethod
    def load(path: PathLike) -> "Recipe":
        """Reads a TOML file of `model = "..."` and of changes as `replace` takes them."""
        try:
            return from_table({"name": Path(path).stem} | tomllib.loads(read_text(Path(path))))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is not a recipe: {error}") from error


_DEFAULTS = {
    f.name: f.default for f in dataclasses.fields(Recipe) if f.name not in ("model", "settings")
}


def recipe(model: str, dataset: str | None = None, *, name: str | None = None) -> Recipe:
    """A model's named recipe, with what it changes for the data set.

    Args:
        model: "gat", "graph-bert" or "acmp".
        dataset: A data set's name. One that the recipe does not know gets its general settings.
        name: By default, the best of the published recipes for the data set, or else "general".

    Example:
        >>> gnnjax.train.recipe("gat", "pubmed").learning_rate
        0.01
    """
    tables = tables_of(model)
    defaults = tables.pop("default")
    del tables["space"]
    name = defaults.get(dataset, "general") if name is None else name
    check_choice(f"{model} recipe", name, tables)
    return _apply(tables, name, dataset, Recipe(model, name=name))


def tables_of(model: str) -> dict[str, Any]:
    check_choice("model", model, MODELS)
    file = importlib.resources.files("gnnjax.train") / "recipes" / f"{model}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _apply(tables: dict[str, Any], name: str, dataset: str | None, start: Recipe) -> Recipe:
    table = dict(tables[name])
    if dataset not in table.pop("only", [dataset]):
        raise ValueError(
            f"the {name} recipe is for {', '.join(tables[name]['only'])}; "
            "find one for this data set with gnnjax tune"
        )
    if "extends" in table:
        start = _apply(tables, table.pop("extends"), dataset, start)
    for names, changes in table.pop("on", {}).items():
        if dataset in names.split():
            table |= changes
    return start.replace(table)


def build_model(recipe: Recipe, num_classes: int | None) -> Any:
    check_recipe(recipe)
    settings = {name: _frozen(value) for name, value in recipe.settings.items()}
    return MODELS[recipe.model](num_classes=num_classes, **settings)


def check_recipe(recipe: Any) -> None:
    """Settings come from the command line and from files, where a slip arrives as text."""
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a train.Recipe, got {type(recipe).__name__}")
    check_choice("model", recipe.model, MODELS)
    module = MODELS[recipe.model]
    known = {f.name for f in dataclasses.fields(module)} - {"num_classes", "parent", "name"}
    for name, value in recipe.settings.items():
        check_choice(f"{recipe.model} setting", name, [*sorted(known), *_DEFAULTS])
        if not name.endswith("dtype"):
            _check_kind(name, value, getattr(module, name))
    for name, default in _DEFAULTS.items():
        value = getattr(recipe, name)
        if isinstance(default, float) and not (
            isinstance(value, numbers.Real) and float(value) >= 0
        ):
            raise ValueError(f"{name} must be a number of at least 0, got {value!r}")
        _check_kind(name, value, default)
    for stage in recipe.pretrain:
        check_choice("pretrain stage", stage, ("attributes", "structure", "both"))
    if recipe.model != "graph-bert" and (recipe.pretrain or recipe.frozen):
        raise ValueError(f"pretrain and frozen are for graph-bert, not for {recipe.model}")
    if recipe.fanout and (recipe.model == "graph-bert" or recipe.batch_size is None):
        raise ValueError("fanout needs a batch_size, and a model other than graph-bert")


def _check_kind(name: str, value: Any, default: Any) -> None:
    if isinstance(default, bool) and not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, got {value!r}")
    if isinstance(default, tuple) and not isinstance(value, tuple | list | np.ndarray):
        raise TypeError(f"{name} must be a list, such as [{json.dumps(value, default=str)}]")
    if isinstance(value, str) and not isinstance(default, str):
        raise TypeError(f"{name} cannot be the text {value!r}; its default is {default!r}")


def as_table(recipe: Recipe) -> dict[str, Any]:
    """Every field and setting, as JSON's types."""
    table = {"model": recipe.model} | {name: getattr(recipe, name) for name in _DEFAULTS}
    for name, value in (table | dict(recipe.settings)).items():
        if name.endswith("dtype") and value is not None:
            value = jax.numpy.dtype(value).name
        try:
            table[name] = json.loads(json.dumps(value, default=lambda x: np.generic.item(x)))
        except TypeError:
            raise TypeError(
                f"{name} is a {type(value).__name__}, which cannot be saved; "
                "only numbers, text and lists of them can"
            ) from None
    return table


def from_table(table: Mapping[str, Any]) -> Recipe:
    if not isinstance(table.get("model"), str):
        raise ValueError(f"it must name its model, one of {', '.join(MODELS)}")
    found = Recipe(table["model"]).replace({k: v for k, v in table.items() if k != "model"})
    check_recipe(found)
    return found


def _frozen(value: Any) -> Any:
    """Tuples keep a module hashable, so that its runs share one compiled program."""
    return tuple(value) if isinstance(value, list) else value
