"""The record of a run's settings, its checks, and its form in a file."""

import dataclasses
import functools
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

import gnnjax.nn
from gnnjax._arrays import check_choice, check_count
from gnnjax._files import PathLike, read_text, replacing
from gnnjax._names import MODEL_CLASSES, MODELS
from gnnjax._networks.hooks import Hooks, get_hooks
from gnnjax.tasks import Task
from gnnjax.train._engine import Blueprint, Module

Model = str | Module | type | functools.partial
_OWN = "own:"  # begins the name under which a user's module or task is saved


@dataclasses.dataclass(frozen=True, repr=False)
class Recipe:
    """How to build and train a model.

    Attributes:
        model: One of `MODELS`; or a Linen or NNX module, its class or a `functools.partial`, as in
            `fit_many`. A setting of it called `num_classes` gets the width that the task needs.
        name: What `recipe` calls it.
        settings: Arguments of the module, besides `num_classes`.
        normalize_features: Divide each node's features by the sum of their magnitudes.
        standardize_features: Give each column of features mean 0 and variance 1, or if it is mostly
            zero a largest magnitude of 1, after clipping its outliers. Zeros and ones stay.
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
        batch_size: Train on mini-batches: of targets for Graph-Bert, with a `fanout`, or on one
            graph for a model of yours that reads no edges; and else of whole graphs.
            Many graphs get batches of about 4,000 nodes by default.
        fanout: As in `sample.NeighborSampler`.
        context_size: `size` in `graph_bert.context`. It and the next two make the `context` of
            Graph-Bert, or of any module that names one.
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
        eigenvectors: Add so many of `graph.eigenvectors` to the features, but one for every eight
            nodes at most. The run then serves only this graph, in any order of its ids, or grown.
        walk_steps: Add so many of `graph.return_probabilities`, which serve any graph.
        identities: Add a feature for each node, so that the model learns a row for it. The run is
            then bound to its graph, as with `eigenvectors`.
        rivals: For links: as in `tasks.Links`. The "mlp" decoder takes 4 at most.
        structure: Add each node's degree, its neighbours' degrees and its triangles as features.
        smoothing_hops: For each k listed, add the features' principal components after k rounds of
            averaging over the neighbours. 0 stands for the components themselves.
        components: The most principal components to take for those.
        label_hops: For each k listed, in rising order, add the average of the training labels that
            random walks of up to k steps reach. A node never sees its own. A model that passes
            messages is shown half of the training labels, and learns from the other half.
        keep_features: False leaves out the nodes' own features, and keeps only those three views.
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
    eigenvectors: int = 0
    walk_steps: int = 0
    identities: bool = False
    rivals: int = 0
    structure: bool = False
    smoothing_hops: Sequence[int] = ()
    components: int = 128
    label_hops: Sequence[int] = ()
    keep_features: bool = True

    def __repr__(self) -> str:
        # A saved search knows its recipe by this text, so newer fields show only if they are set.
        shown = (f"{name}={getattr(self, name)!r}" for name in _list_saved_fields(self))
        return f"Recipe({', '.join(shown)})"

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with `changes`, each of which names a field here or a setting of the module.

        Another "model" keeps the rest of the protocol, and drops the settings of this one.
        """
        changes = {name: _make_hashable(value) for name, value in changes.items()}
        model = changes.pop("model", self.model)
        if model != self.model:
            return dataclasses.replace(self, model=model, settings={}).replace(changes)
        fields = {name: value for name, value in changes.items() if name in _DEFAULTS}
        settings = {name: value for name, value in changes.items() if name not in _DEFAULTS}
        return dataclasses.replace(self, **fields, settings={**self.settings, **settings})

    def check(self) -> None:
        """Raises an error that names the first unknown or ill-typed field or setting."""
        _check_settings(self)
        for name, default in _DEFAULTS.items():
            value = getattr(self, name)
            is_number = isinstance(value, numbers.Real)
            if isinstance(default, float) and not (is_number and float(value) >= 0):
                raise ValueError(f"{name} must be a number of at least 0, got {value!r}")
            _check_like_default(name, value, default)
        for stage in self.pretrain:
            check_choice("pretrain stage", stage, ("attributes", "structure", "both", "diffusion"))
        check_choice("readout", self.readout, ("sum", "mean", "max", "attention"))
        check_choice("decoder", self.decoder, ("dot", "cosine", "mlp"))
        check_count("readout_width", self.readout_width)
        for name in ("eigenvectors", "walk_steps", "rivals"):
            check_count(name, getattr(self, name), minimum=0)
        _check_views(self)
        if (self.pretrain or self.frozen) and not self._hooks.encoder_parts:
            raise ValueError(
                f"pretrain and frozen are for graph-bert, not for {get_name(self.model)}; "
                "a module of your own needs encoder_parts in its training_hooks"
            )
        if self.fanout and self.batch_size is None:
            raise ValueError("fanout needs a batch_size")

    def module(self, num_outputs: int | None) -> nn.Module:
        """The Linen module, with its settings and that many outputs a node."""
        self.check()
        return self._build_module(num_outputs)

    def save(self, path: PathLike) -> None:
        """Writes a TOML file that `Recipe.load` and `gnnjax train --recipe` read."""
        table = recipe_to_table(self)
        table["patience"] = self.patience or self.epochs  # TOML has no None
        changed = {}
        for name, value in table.items():
            is_default = name in _DEFAULTS and _make_hashable(value) == _DEFAULTS[name]
            if value is not None and not is_default:
                changed[name] = value
        with replacing(Path(path), "w", encoding="utf-8") as file:
            file.write(tomli_w.dumps(changed))

    @staticmethod
    def load(path: PathLike, *, model: Model | None = None, task: Task | None = None) -> "Recipe":
        """Reads a TOML file of `model = "..."` and of changes as `replace` takes them.

        A file holds no code, so give a `model` or a `task` of your own again.
        """
        try:
            table = {"name": Path(path).stem} | tomllib.loads(read_text(Path(path)))
            return recipe_from_table(table, model, task)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is not a recipe: {error}") from error

    def _build_module(self, num_outputs: int | None) -> nn.Module:
        """Builds the Linen module as `module` does, without checking the recipe first.

        `num_outputs` becomes the model's `num_classes`, and is ignored if it has no such setting.
        """
        settings = {name: _make_hashable(value) for name, value in self.settings.items()}
        if "num_classes" in self._blueprint.setting_names:
            settings["num_classes"] = num_outputs
        return self._blueprint.build(**settings)

    @functools.cached_property
    def _blueprint(self) -> Blueprint:
        """The model's class, and any settings that came with the model and not with the recipe."""
        if not isinstance(self.model, str):
            return Blueprint.from_model(self.model)
        check_choice("model", self.model, MODELS)
        return Blueprint.from_model(getattr(gnnjax.nn, MODEL_CLASSES[self.model]))

    @functools.cached_property
    def _hooks(self) -> Hooks:
        """The model's hooks. They do not depend on the number of outputs, so any will do."""
        return get_hooks(self._build_module(1))


# The fields that `replace` can change by name, with their defaults.
_DEFAULTS: dict[str, Any] = {
    field.name: field.default
    for field in dataclasses.fields(Recipe)
    if field.name not in ("model", "settings")
}
# The fields that format 1 of a saved run lacks: "task" and all after it. Add new ones at the end.
_NEWER_FIELDS = list(_DEFAULTS)[list(_DEFAULTS).index("task") :]


def check_recipe(recipe: object) -> None:
    """Refuses an argument that is not a `Recipe`, or is one with a bad field or setting."""
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a train.Recipe, got {type(recipe).__name__}")
    recipe.check()


def get_name(model_or_task: Model | Task) -> str:
    """Returns a recipe's model's or task's name: the text itself, or else that of its class."""
    if isinstance(model_or_task, str):
        return model_or_task
    if isinstance(model_or_task, functools.partial):
        model_or_task = model_or_task.func
    return getattr(model_or_task, "__name__", type(model_or_task).__name__)


def is_set(recipe: Recipe, field: str) -> bool:
    """Tells whether a field of the recipe differs from its default."""
    return not np.array_equal(getattr(recipe, field), _DEFAULTS[field])


def recipe_to_table(recipe: Recipe) -> dict[str, Any]:
    """Returns the recipe's fields and settings as one dict of JSON's types, or refuses them."""
    table = {name: getattr(recipe, name) for name in _list_saved_fields(recipe)}
    del table["settings"]
    # No code is saved, so a user's model or task is only named.
    for name in table.keys() & {"model", "task"}:
        if not isinstance(table[name], str):
            table[name] = _OWN + get_name(table[name])
    clashes = recipe.settings.keys() & _DEFAULTS.keys()
    if clashes:
        raise ValueError(f"the setting {min(clashes)} cannot be saved: a recipe has that field too")
    # An instance's own settings are saved too, or it could load as another model.
    for name, value in sorted(recipe._blueprint.settings.items()):
        if name not in ("num_classes", "model", *_DEFAULTS) and _is_plain_data(value):
            table[name] = value
    table |= recipe.settings
    return {name: _to_json_value(name, value) for name, value in table.items()}


def recipe_from_table(table: Mapping[str, Any], model: Model | None, task: Task | None) -> Recipe:
    """Rebuilds a recipe from `recipe_to_table`'s dict, and the user's own model or task again."""
    if not isinstance(table.get("model"), str):
        raise ValueError(f"it must name its model, one of {', '.join(MODELS)}")
    table = dict(table)
    for name, given in (("model", model), ("task", task)):
        saved = table.get(name)
        if given is None:
            if str(saved).startswith(_OWN):
                raise ValueError(
                    f"it was made with a {name} of your own, {str(saved).removeprefix(_OWN)}; "
                    f"load it from Python, and give that as {name}="
                )
            continue
        if saved not in (given, _OWN + get_name(given)):
            made_with = "no task of your own" if saved is None else saved.removeprefix(_OWN)
            raise ValueError(f"it was made with {made_with}, and not with {get_name(given)}")
        table[name] = given
    recipe = Recipe(table["model"]).replace(table)
    recipe.check()
    return recipe


def _list_saved_fields(recipe: Recipe) -> list[str]:
    """Lists the fields that identify a recipe: all of format 1's, and newer ones that are set.

    It returns their names. Format 1 is the first format of saved runs, and lacks `_NEWER_FIELDS`.
    """
    names = [field.name for field in dataclasses.fields(recipe)]
    return [name for name in names if name not in _NEWER_FIELDS or is_set(recipe, name)]


def _check_views(recipe: Recipe) -> None:
    """Refuses hops that are out of order, and views that do not go with the other fields."""
    check_count("components", recipe.components)
    for name, least in (("smoothing_hops", 0), ("label_hops", 1)):
        hops = list(getattr(recipe, name))
        for hop in hops:
            check_count(f"an entry of {name}", hop, minimum=least)
        if hops != sorted(set(hops)):
            raise ValueError(f"{name} must be in rising order, got {hops}")
    if not (recipe.keep_features or recipe.structure or recipe.smoothing_hops or recipe.label_hops):
        raise ValueError("keep_features=false needs structure, smoothing_hops or label_hops")
    if recipe.label_hops and recipe.pretrain:
        raise ValueError("pre-training reads no label, so it does not go with label_hops")


def _check_settings(recipe: Recipe) -> None:
    """Refuses a setting that the model lacks, or for a named model one of the wrong type."""
    module_class = recipe._blueprint.module_class
    known = sorted({*recipe._blueprint.setting_names} - {"num_classes"})
    for name, value in recipe.settings.items():
        check_choice(f"{get_name(recipe.model)} setting", name, [*known, *_DEFAULTS])
        if name not in known:
            raise ValueError(f"{name} is a field of the recipe, so it does not go in its settings")
        # The types of a user's settings are not known, and a dtype may be given by its name.
        if not isinstance(recipe.model, str) or name.endswith("dtype"):
            continue
        takes_text = str in typing.get_args(module_class.__dataclass_fields__[name].type)
        if not (takes_text and isinstance(value, str)):
            _check_like_default(name, value, getattr(module_class, name))


def _check_like_default(name: str, value: Any, default: Any) -> None:
    """Refuses a value of another type than its default, as a slip on the command line makes.

    Only three cases raise the TypeError: a non-bool for a bool, anything but a tuple, list or array
    for a tuple, and text for a default that is not text.
    """
    if isinstance(default, bool) and not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, got {value!r}")
    if isinstance(default, tuple) and not isinstance(value, tuple | list | np.ndarray):
        raise TypeError(f"{name} must be a list, such as [{json.dumps(value, default=str)}]")
    if isinstance(value, str) and not isinstance(default, str):
        raise TypeError(f"{name} cannot be the text {value!r}; its default is {default!r}")


def _to_json_value(name: str, value: Any) -> Any:
    """Converts the value of the field or setting `name` to JSON's types, or refuses it.

    Tuples become lists, NumPy scalars become Python's, and a dtype becomes its name if `name` ends
    with "dtype". A value that JSON cannot hold raises a TypeError.
    """
    if name.endswith("dtype") and value is not None:
        value = jax.numpy.dtype(value).name
    try:
        return json.loads(json.dumps(value, default=lambda x: np.generic.item(x)))
    except TypeError:
        raise TypeError(
            f"{name} is a {type(value).__name__}, which cannot be saved; "
            "only numbers, text and lists of them can"
        ) from None


def _is_plain_data(value: object) -> bool:
    """Tells whether a value is a number, a text, or a list of those."""
    values = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(each, bool | int | float | str) for each in values)


def _make_hashable(value: Any) -> Any:
    """Turns a list into a tuple, so that a module with this setting can share compiled programs."""
    return tuple(value) if isinstance(value, list) else value
