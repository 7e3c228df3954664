"""A recipe: all the settings of a run, as data."""

import dataclasses
import json
import numbers
import tomllib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import tomli_w

from gnnjax._arrays import check_choice, check_count
from gnnjax._files import PathLike, read_text, replacing
from gnnjax.nn import GraphReadout, PairReadout
from gnnjax.tasks import Classes, Links, Task, Values
from gnnjax.train._models import ENTRIES, MODELS, entry_of

Model = str | nn.Module | type[nn.Module]
_OWN = "own:"  # begins the name under which a user's module or task is saved
_NOT_SETTINGS = ("num_classes", "parent", "name")


@dataclasses.dataclass(frozen=True, repr=False)
class Recipe:
    """How to build and train a model.

    Attributes:
        model: One of `MODELS`; or a Linen module that `fit` takes, or its class. A field of it
            called `num_classes` is set to the width that the task needs.
        name: What `recipe` calls it.
        settings: Arguments of the module, besides `num_classes`.
        normalize_features: Divide each node's features by the sum of their magnitudes.
        standardize_features: Give each column of features mean 0 and variance 1, or if it is mostly
            zero a largest magnitude of 1, after drawing its outliers in. Zeros and ones stay.
            Graphs without training examples are not looked at.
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
        pretrain: The stages of pre-training, in turn: "attributes", "structure", "both" of those,
            or "diffusion".
        pretrain_epochs: Of each stage.
        pretrain_batch_size: In those stages; by default `batch_size`.
        pretrain_learning_rate: Adam's, in those stages.
        pretrain_weight_decay: As `weight_decay`, in those stages.
        recovery_target: `target` in `train.pretrain`.
        squared_reconstruction: `squared` there.
        frozen: Fine-tune only the classifier.
        task: Your own, in place of the one that the data set and the next five fields make.
        class_weights: "equal"; or "balanced" or a list, as in `tasks.Classes`.
        readout: For whole graphs: `pool` in `nn.GraphReadout`, before one hidden layer.
        decoder: For pairs: `kind` in `nn.PairReadout`.
        readout_width: The width of the model's rows where a readout follows, and of its layer.
        readout_dropout: After that layer.
        keep_edges: False hides all the edges from the model, for a baseline.
    """

    model: Model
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
    task: Task | None = None
    class_weights: str | Sequence[float] = "equal"
    readout: str = "mean"
    decoder: str = "dot"
    readout_width: int = 64
    readout_dropout: float = 0.0
    keep_edges: bool = True

    def __repr__(self) -> str:
        """Searches and checkpoints know their recipe by this, so later fields show only if set."""
        names = [f.name for f in dataclasses.fields(self) if f.name not in _LATER]
        shown = (f"{name}={getattr(self, name)!r}" for name in (*names, *later_fields(self)))
        return f"Recipe({', '.join(shown)})"

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with `changes`, each of which names a field here or a setting of the module.

        Another "model" keeps the rest of the protocol, and drops the settings of this one.
        """
        changes = {name: _frozen(value) for name, value in changes.items()}
        if (model := changes.pop("model", self.model)) != self.model:
            return dataclasses.replace(self, model=model, settings={}).replace(changes)
        fields = {name: value for name, value in changes.items() if name in _DEFAULTS}
        settings = {name: value for name, value in changes.items() if name not in _DEFAULTS}
        return dataclasses.replace(self, **fields, settings={**self.settings, **settings})

    def check(self) -> None:
        """Raises an error that names the first unknown or ill-typed field or setting."""
        known = [name for name in _fields_of(self.model) if name not in _NOT_SETTINGS]
        for name, value in self.settings.items():
            check_choice(f"{name_of(self.model)} setting", name, [*sorted(known), *_DEFAULTS])
            if isinstance(self.model, str) and not name.endswith("dtype"):
                module = ENTRIES[self.model].module
                takes_text = str in typing.get_args(module.__dataclass_fields__[name].type)
                if not (takes_text and isinstance(value, str)):
                    _check_kind(name, value, getattr(module, name))
        for name, default in _DEFAULTS.items():
            value = getattr(self, name)
            if isinstance(default, float) and not (
                isinstance(value, numbers.Real) and float(value) >= 0
            ):
                raise ValueError(f"{name} must be a number of at least 0, got {value!r}")
            _check_kind(name, value, default)
        for stage in self.pretrain:
            check_choice("pretrain stage", stage, ("attributes", "structure", "both", "diffusion"))
        check_choice("readout", self.readout, ("sum", "mean", "max", "attention"))
        check_choice("decoder", self.decoder, ("dot", "cosine", "mlp"))
        check_count("readout_width", self.readout_width)
        if (self.pretrain or self.frozen) and not entry_of(self.model).pretrains:
            raise ValueError(
                f"pretrain and frozen are for graph-bert, not for {name_of(self.model)}"
            )
        if self.fanout and self.batch_size is None:
            raise ValueError("fanout needs a batch_size")

    def module(self, num_outputs: int | None) -> nn.Module:
        """The Flax module, with its settings and that many outputs a node."""
        self.check()
        settings = {name: _frozen(value) for name, value in self.settings.items()}
        if "num_classes" in _fields_of(self.model):
            settings["num_classes"] = num_outputs
        if isinstance(self.model, nn.Module):
            return self.model.clone(**settings)
        return (ENTRIES[self.model].module if isinstance(self.model, str) else self.model)(
            **settings
        )

    def save(self, path: PathLike) -> None:
        """Writes a TOML file that `Recipe.load` and `gnnjax train --recipe` read."""
        table = as_table(self) | {"patience": self.patience or self.epochs}  # TOML has no None
        changed = {
            name: value
            for name, value in table.items()
            if value is not None and (name not in _DEFAULTS or _frozen(value) != _DEFAULTS[name])
        }
        with replacing(Path(path), "w", encoding="utf-8") as file:
            file.write(tomli_w.dumps(changed))

    @staticmethod
    def load(path: PathLike, *, model: Model | None = None, task: Task | None = None) -> "Recipe":
        """Reads a TOML file of `model = "..."` and of changes as `replace` takes them.

        A file holds no code, so give a `model` or a `task` of your own again.
        """
        try:
            table = {"name": Path(path).stem} | tomllib.loads(read_text(Path(path)))
            return from_table(table, model, task)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is not a recipe: {error}") from error


_DEFAULTS: dict[str, Any] = {
    f.name: f.default for f in dataclasses.fields(Recipe) if f.name not in ("model", "settings")
}
# The fields that format 1 of a saved run lacks.
_LATER = list(_DEFAULTS)[list(_DEFAULTS).index("task") :]


def check_recipe(recipe: object) -> None:
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a train.Recipe, got {type(recipe).__name__}")
    recipe.check()


def later_fields(recipe: Recipe) -> list[str]:
    return [name for name in _LATER if not np.array_equal(getattr(recipe, name), _DEFAULTS[name])]


def name_of(own: Model | Task) -> str:
    return own if isinstance(own, str) else (own if isinstance(own, type) else type(own)).__name__


def task_of(recipe: Recipe, of: str, regression: bool, num_outputs: int) -> Task:
    """For a data set with that many classes or targets."""
    if recipe.task is not None:
        if not isinstance(recipe.task, Task):
            raise TypeError(f"task must be a tasks.Task, got {recipe.task!r}")
        if recipe.task.of != of:
            raise ValueError(f"the task is of {recipe.task.of}, and the data set of {of}")
        return recipe.task
    weighted = "class_weights" in later_fields(recipe)
    if weighted and (regression or of == "pairs"):
        raise ValueError("class_weights is for classes, not for numbers or links")
    layers: dict[str, Any] = {"hidden": (recipe.readout_width,), "dropout": recipe.readout_dropout}
    readout: nn.Module | None = None
    if of == "graphs":
        readout = GraphReadout(num_outputs, recipe.readout, **layers)
    elif of == "pairs" and not regression:
        return Links(readout=PairReadout(recipe.decoder, **layers))
    elif of == "pairs":
        readout = PairReadout("mlp", num_outputs=num_outputs, **layers)
    if regression:
        return Values(of=of, readout=readout)
    return Classes(of=of, readout=readout, weights=recipe.class_weights if weighted else None)


def module_for(recipe: Recipe, task: Task, num_outputs: int | None) -> nn.Module:
    return recipe.module(num_outputs if task.readout is None else recipe.readout_width)


def _fields_of(model: Model) -> list[str]:
    if isinstance(model, str):
        check_choice("model", model, MODELS)
        model = ENTRIES[model].module
    if not issubclass(model if isinstance(model, type) else type(model), nn.Module):
        raise TypeError(f"model must be a name, a Flax Linen module or its class; got {model!r}")
    return [field.name for field in dataclasses.fields(model)]


def _check_kind(name: str, value: Any, default: Any) -> None:
    if isinstance(default, bool) and not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, got {value!r}")
    if isinstance(default, tuple) and not isinstance(value, tuple | list | np.ndarray):
        raise TypeError(f"{name} must be a list, such as [{json.dumps(value, default=str)}]")
    if isinstance(value, str) and not isinstance(default, str):
        raise TypeError(f"{name} cannot be the text {value!r}; its default is {default!r}")


def as_table(recipe: Recipe) -> dict[str, Any]:
    """The fields and the settings, as JSON's types."""
    names = [name for name in _DEFAULTS if name not in _LATER] + later_fields(recipe)
    table = {"model": recipe.model} | {name: getattr(recipe, name) for name in names}
    for name in table.keys() & {"model", "task"}:
        table[name] = table[name] if isinstance(table[name], str) else _OWN + name_of(table[name])
    if clash := recipe.settings.keys() & _DEFAULTS.keys():
        raise ValueError(f"the setting {clash.pop()} cannot be saved: a recipe has that field too")
    if isinstance(model := recipe.model, nn.Module):  # so that it cannot be loaded as another
        for name in sorted(set(_fields_of(model)) - {*_NOT_SETTINGS, "model", *_DEFAULTS}):
            if _is_plain(value := getattr(model, name)):
                table[name] = value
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


def from_table(table: Mapping[str, Any], model: Model | None, task: Task | None) -> Recipe:
    if not isinstance(table.get("model"), str):
        raise ValueError(f"it must name its model, one of {', '.join(MODELS)}")
    table = dict(table)
    for name, given in (("model", model), ("task", task)):
        saved = table.get(name)
        if str(saved).startswith(_OWN) and given is None:
            raise ValueError(
                f"it was made with a {name} of your own, {str(saved).removeprefix(_OWN)}; "
                f"load it from Python, and give that as {name}="
            )
        if given is not None:
            if saved not in (given, _OWN + name_of(given)):
                made = "no task of your own" if saved is None else saved.removeprefix(_OWN)
                raise ValueError(f"it was made with {made}, and not with {name_of(given)}")
            table[name] = given
    found = Recipe(table["model"]).replace(table)
    found.check()
    return found


def _is_plain(value: object) -> bool:
    values = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(each, bool | int | float | str) for each in values)


def _frozen(value: Any) -> Any:
    """Tuples keep a module hashable, so that its runs share one compiled program."""
    return tuple(value) if isinstance(value, list) else value
