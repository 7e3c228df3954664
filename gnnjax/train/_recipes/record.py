"""`Recipe`: the record of a run's hyperparameters, its checks, and its form in a file."""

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
    """A model together with its hyperparameters, preprocessing and training procedure.

    `run` applies a recipe to a data set, and `tune` searches its hyperparameters. `recipe` returns
    the built-in recipes, whose values suit a model and a data set better than the plain defaults
    here. A recipe is immutable, so use `replace` to change one.

    Attributes:
        model: A name in `MODELS`; or a Linen or NNX module, its class, or a `functools.partial` of
            its class, as in `fit_many`. If the module has a `num_classes` argument, that is set to
            the number of outputs that the task needs.
        name: The recipe's name, such as `"paper"` for a built-in one.
        settings: The model's hyperparameters, which are its constructor's arguments other than
            `num_classes`.
        normalize_features: Whether to divide each node's features by their L1 norm.
        standardize_features: Whether to scale each feature column to mean 0 and variance 1, after
            clipping its outliers. A column that is mostly zero is scaled to a largest magnitude of
            1 instead, and a binary column is left unchanged. Graphs with no training example do not
            contribute to the statistics.
        optimizer: `"adam"` or `"adamax"`.
        learning_rate: The optimizer's learning rate.
        schedule: `"constant"`, or `"cosine"` to lower the learning rate to 0 over the epochs.
        weight_decay: The L2 weight decay. This multiple of each parameter is added to its gradient,
            unlike the decoupled weight decay of AdamW.
        epochs: The maximum number of epochs.
        patience: The number of epochs without improvement after which training stops, or None for
            no early stopping.
        monitor: What chooses the best epoch: `"score"`, `"loss"`, `"both"` or `"last"`, as in
            `fit`.
        consistency: The weight of the `Consistency` loss. 0 turns it off.
        temperature: The temperature of that loss.
        batch_size: The size of a mini-batch. It counts target nodes for Graph-Bert, with a
            `fanout`, and on a single graph for a model that reads no edges. Otherwise it counts
            whole graphs. By default a single graph is trained full-batch, and many graphs get
            batches of about 4,000 nodes.
        fanout: The number of neighbours to sample at each hop, as in `sample.NeighborSampler`. It
            needs a `batch_size`.
        context_size: The number of other nodes in each node's context, which is `size` in
            `graph_bert.context`. This field and the next two apply to Graph-Bert, and to any module
            that has a `context` argument.
        context_normalization: How the adjacency matrix is normalised for personalised PageRank,
            which is `normalization` in `graph_bert.context`.
        role_rounds: The rounds of Weisfeiler-Lehman colouring, which is `rounds` in
            `graph_bert.context`.
        pretrain: The pre-training stages to run in order before training. Each is `"attributes"`,
            `"structure"`, `"both"` for those two together, or `"diffusion"`; see `train.pretrain`.
        pretrain_epochs: The number of epochs in each pre-training stage.
        pretrain_batch_size: The batch size in pre-training. The default is `batch_size`.
        pretrain_learning_rate: Adam's learning rate in pre-training.
        pretrain_weight_decay: The L2 weight decay in pre-training.
        recovery_target: The matrix that the `"structure"` stage recovers: `"adjacency"`, or
            `"intimacy"`, which is the paper's word for personalised PageRank.
        squared_reconstruction: Whether the `"attributes"` stage uses the mean squared error,
            instead of the mean L2 norm of each node's error.
        frozen: Whether to freeze the pre-trained encoder, and fine-tune only the classifier.
        task: A task of your own. By default the task is built from the data set, the next five
            fields and `rivals`.
        class_weights: `"equal"`, `"balanced"`, or a weight for each class, as in `tasks.Classes`.
        readout: The pooling for graph-level tasks: `"sum"`, `"mean"`, `"max"` or `"attention"`, as
            in `nn.GraphReadout`. One hidden layer follows it.
        decoder: The decoder for link prediction: `"dot"`, `"cosine"` or `"mlp"`, as in
            `nn.PairReadout`.
        readout_width: The width of the model's node embeddings when a readout follows, and of the
            readout's hidden layer.
        readout_dropout: The dropout rate after that hidden layer.
        keep_edges: Whether the model sees the edges. False gives a baseline that uses only the
            features.
        eigenvectors: The number of eigenvectors from `graph.eigenvectors` to add to the features as
            positional encodings, up to one for every eight nodes. They make the model transductive:
            it can predict only on its training graph, although that may be reordered or gain nodes.
        walk_steps: The number of random-walk return probabilities from `graph.return_probabilities`
            to add to the features as structural encodings. They can be computed on any graph, so
            the model stays inductive.
        identities: Whether to learn an embedding for each node, by adding its one-hot id to the
            features. This makes the model transductive, as `eigenvectors` does.
        rivals: For link prediction, the number of negatives in a sampled softmax, as in
            `tasks.Links`. 0 uses the binary cross-entropy instead. The `"mlp"` decoder uses at most
            4.
        structure: Whether to add structural features: each node's degree, its neighbours' degrees,
            and its triangle count.
        smoothing_hops: For each k in this rising list, adds the features' principal components
            after k rounds of averaging over the neighbours. 0 adds the components themselves.
        components: The maximum number of principal components for `smoothing_hops`.
        label_hops: For each k in this rising list, adds the average of the training labels that
            random walks reach, over the walks that have up to k steps and are longer than the
            entry before. A node never sees its own label. A message-passing model gets half of
            the training labels as features, and is trained on the other half.
        keep_features: Whether to keep the nodes' own features. With False, the model gets only
            those from `structure`, `smoothing_hops` and `label_hops`.

    Examples:
        >>> recipe = gnnjax.train.Recipe("gat", epochs=200, settings={"heads": 4})
        >>> recipe.module(7).heads
        4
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
        # A saved hyperparameter search identifies its recipe by this text, so newer fields show
        # only if they are set.
        shown = (f"{name}={getattr(self, name)!r}" for name in _list_saved_fields(self))
        return f"Recipe({', '.join(shown)})"

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """Returns a copy of the recipe with some fields or model hyperparameters changed.

        Args:
            changes: The new values, by name. A name that is not a field of the recipe goes into
                `settings`. Changing `"model"` keeps the other fields, but drops the old model's
                `settings`. The names and values are not validated until `check` is called or the
                recipe is used.

        Examples:
            >>> recipe = gnnjax.train.Recipe("gat").replace({"learning_rate": 0.01, "heads": 4})
            >>> recipe.learning_rate, recipe.settings
            (0.01, {'heads': 4})
        """
        changes = {name: _make_hashable(value) for name, value in changes.items()}
        model = changes.pop("model", self.model)
        if model != self.model:
            return dataclasses.replace(self, model=model, settings={}).replace(changes)
        fields = {name: value for name, value in changes.items() if name in _DEFAULTS}
        settings = {name: value for name, value in changes.items() if name not in _DEFAULTS}
        return dataclasses.replace(self, **fields, settings={**self.settings, **settings})

    def check(self) -> None:
        """Validates the recipe, and raises an error that names the first fault.

        Raises:
            ValueError: A model hyperparameter is unknown, a value is out of range, or two fields
                cannot be combined.
            TypeError: A value has the wrong type.
        """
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
        """Validates the recipe, and builds its model as a Linen module.

        Args:
            num_outputs: The number of outputs per node, which becomes the model's `num_classes`. It
                is ignored if the model has no such argument.
        """
        self.check()
        return self._build_module(num_outputs)

    def save(self, path: PathLike) -> None:
        """Writes the recipe to a TOML file, for `Recipe.load` and `gnnjax train --recipe`.

        Fields that have their default values are omitted. A model or a task of your own is saved by
        its name only.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            TypeError: A hyperparameter is not a number, a string, or a list of those.

        Examples:
            >>> gnnjax.train.Recipe("gat", epochs=200).save(tmp_path / "recipe.toml")
            >>> gnnjax.train.Recipe.load(tmp_path / "recipe.toml").epochs
            200
        """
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
        """Reads a recipe from a TOML file.

        The file names its model, as in `model = "gat"`. Its other keys are fields of the recipe or
        hyperparameters of the model, as in `replace`. The recipe's name defaults to the file's.

        Args:
            path: The file to read.
            model: The model, if the recipe was saved with one of your own. A file holds no code, so
                it must be passed again.
            task: The task, if the recipe was saved with one of your own.

        Raises:
            ValueError: The file is not a valid recipe, or needs a `model` or a `task` that is
                missing or different.
        """
        try:
            table = {"name": Path(path).stem} | tomllib.loads(read_text(Path(path)))
            return recipe_from_table(table, model, task)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is not a recipe: {error}") from error

    def _build_module(self, num_outputs: int | None) -> nn.Module:
        """Builds the Linen module as `module` does, without checking the recipe first.

        `num_outputs` becomes the model's `num_classes`, and is ignored if it has no such argument.
        """
        settings = {name: _make_hashable(value) for name, value in self.settings.items()}
        if "num_classes" in self._blueprint.setting_names:
            settings["num_classes"] = num_outputs
        return self._blueprint.build(**settings)

    @functools.cached_property
    def _blueprint(self) -> Blueprint:
        """The model's class, and any hyperparameters that came with the model, not the recipe."""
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
    """Refuses an argument that is not a `Recipe`, or is one with a bad field or hyperparameter."""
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
    """Returns the recipe's fields and hyperparameters as one dict of JSON's types, if it can."""
    table = {name: getattr(recipe, name) for name in _list_saved_fields(recipe)}
    del table["settings"]
    # No code is saved, so a user's model or task is only named.
    for name in table.keys() & {"model", "task"}:
        if not isinstance(table[name], str):
            table[name] = _OWN + get_name(table[name])
    clashes = recipe.settings.keys() & _DEFAULTS.keys()
    if clashes:
        raise ValueError(
            f"the model's hyperparameter {min(clashes)} cannot be saved, because a recipe has a "
            "field of that name; rename it in the model"
        )
    # An instance's own hyperparameters are saved too, or it could load as another model.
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
        raise ValueError("pre-training reads no label, so it cannot be combined with label_hops")


def _check_settings(recipe: Recipe) -> None:
    """Refuses a hyperparameter that the model lacks, or for a named model one of the wrong type."""
    module_class = recipe._blueprint.module_class
    known = sorted({*recipe._blueprint.setting_names} - {"num_classes"})
    for name, value in recipe.settings.items():
        check_choice(f"{get_name(recipe.model)} setting", name, [*known, *_DEFAULTS])
        if name not in known:
            raise ValueError(f"{name} is a field of the recipe; set it there, and not in settings")
        # The types of a user's hyperparameters are not known, and a dtype may be given by its name.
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
    """Converts the value of the field or hyperparameter `name` to JSON's types.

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
    """Turns a list into a tuple, so that a module that holds it can share compiled programs."""
    return tuple(value) if isinstance(value, list) else value
