"""A recipe is all the settings of a run, as data. Ours are in recipes/*.toml."""

import dataclasses
import functools
import importlib.resources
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

from gnnjax._arrays import check_choice, check_count, is_float
from gnnjax._files import PathLike, read_text, replacing
from gnnjax.data import Dataset
from gnnjax.data._dataset import has_no_features
from gnnjax.graph._pairs import Sides, are_two
from gnnjax.nn import GraphBert, GraphReadout, PairReadout
from gnnjax.tasks import Classes, Links, Task, Values
from gnnjax.train._blueprint import Blueprint
from gnnjax.train._contract import Module
from gnnjax.train._models import MODELS, TRAITS

Model = str | Module | type | functools.partial
_OWN = "own:"  # begins the name under which a user's module or task is saved
_MOST_RIVALS_OF_AN_MLP = 4  # each costs it a pass, where a product takes them all in one matmul
_MANY_LABELS, _FEW_FEATURES = 1000, 16
# The default recipe of each kind of example: for classes, and for numbers.
_USUAL = {
    "nodes": ("general", "values"),
    "pairs": ("links", "links"),
    "graphs": ("graphs", "graph-values"),
}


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
        module, known = self._blueprint.kind, {*self._blueprint.names} - {"num_classes"}
        for name, value in self.settings.items():
            check_choice(f"{name_of(self.model)} setting", name, [*sorted(known), *_DEFAULTS])
            if isinstance(self.model, str) and not name.endswith("dtype"):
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
        for name in ("eigenvectors", "walk_steps", "rivals"):
            check_count(name, getattr(self, name), minimum=0)
        if (self.pretrain or self.frozen) and not issubclass(module, GraphBert):
            raise ValueError(
                f"pretrain and frozen are for graph-bert, not for {name_of(self.model)}"
            )
        if self.fanout and self.batch_size is None:
            raise ValueError("fanout needs a batch_size")

    def module(self, num_outputs: int | None) -> nn.Module:
        """The Linen module, with its settings and that many outputs a node."""
        self.check()
        settings = {name: _frozen(value) for name, value in self.settings.items()}
        if "num_classes" in self._blueprint.names:
            settings["num_classes"] = num_outputs
        return self._blueprint.module(**settings)

    @functools.cached_property
    def _blueprint(self) -> Blueprint:
        if not isinstance(self.model, str):
            return Blueprint.of(self.model)
        check_choice("model", self.model, MODELS)
        return Blueprint.of(TRAITS[self.model].module)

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


def recipe(model: str, dataset: str | Dataset | None = None, *, name: str | None = None) -> Recipe:
    """A model's named recipe, with what it changes for the data set.

    Args:
        model: One of `MODELS`.
        dataset: A data set, or its name. One that the recipe does not know gets its general
            settings, and those for its kind: few labels, few features or none, and so on.
        name: By default that of its task: "links", "graphs", "graph-values" or "values". For
            classes of nodes, the best of the published recipes for the data set, or else "general".

    Examples:
        >>> gnnjax.train.recipe("gat", "pubmed").learning_rate
        0.01
    """
    tables = tables_of(model)
    defaults = tables.pop("default")
    del tables["space"]
    kinds = kinds_of(dataset) if isinstance(dataset, Dataset) else []
    if isinstance(dataset, Dataset):
        if dataset.of != "nodes" or dataset.regression:
            defaults = {dataset.name.lower(): _USUAL[dataset.of][dataset.regression]}
        dataset = dataset.name
    dataset = dataset and dataset.lower()
    name = defaults.get(dataset, "general") if name is None else name
    check_choice(f"{model} recipe", name, tables)
    return _apply(tables, name, dataset, kinds, Recipe(model, name=name))


def kinds_of(dataset: Dataset) -> list[str]:
    """What a recipe's `when` tables may name. No label's value is read."""
    graph, examples = dataset.graph, np.count_nonzero(dataset.train_mask)
    floats = graph.nodes is not None and is_float(graph.nodes)
    width = sum(dataset.types.widths) if dataset.types else floats and graph.nodes.shape[-1]
    featureless = floats and (width == 0 or has_no_features(graph))
    few = examples < min(_MANY_LABELS, 0.1 * len(dataset.train_mask))
    one_graph = floats and len(graph.n_node) == 1
    two_sided = one_graph and are_two(dataset.sides)
    kinds = {
        "few-labels": few,
        "some-labels": not few and examples < _MANY_LABELS,
        "many-labels": examples >= _MANY_LABELS,
        "no-features": featureless and one_graph,
        "few-features": floats and not featureless and width <= _FEW_FEATURES,
        "many-features": floats and not featureless and width > _FEW_FEATURES,
        "many-graphs": floats and not one_graph,
        "two-sided": two_sided,
        "hubs": dataset.of == "pairs" and not two_sided and _has_hubs(dataset),
    }
    return [kind for kind, fits in kinds.items() if fits]


def _has_hubs(dataset: Dataset) -> bool:
    """Whether a tenth of the nodes have nearly half of the training links' ends."""
    ends = np.asarray(dataset.pairs)[dataset.train_mask].ravel()
    degrees = np.sort(np.bincount(ends, minlength=np.sum(dataset.graph.n_node)))[::-1]
    return bool(degrees[: len(degrees) // 10].sum() > 0.45 * len(ends))


def tables_of(model: str) -> dict[str, Any]:
    check_choice("model", model, MODELS)
    file = importlib.resources.files("gnnjax.train") / "recipes" / f"{model}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _apply(
    tables: dict[str, Any], name: str, dataset: str | None, kinds: list[str], start: Recipe
) -> Recipe:
    table = dict(tables[name])
    if dataset not in table.pop("only", [dataset]):
        raise ValueError(
            f"the {name} recipe is for {', '.join(tables[name]['only'])}; "
            "find one for this data set with gnnjax tune"
        )
    if "extends" in table:
        start = _apply(tables, table.pop("extends"), dataset, [], start)
    for names, changes in table.pop("when", {}).items():
        if {*names.split()} <= {*kinds}:
            table |= changes
    for names, changes in table.pop("on", {}).items():
        if dataset in names.split():
            table |= changes
    return start.replace(table)


def check_recipe(recipe: object) -> None:
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a train.Recipe, got {type(recipe).__name__}")
    recipe.check()


def later_fields(recipe: Recipe) -> list[str]:
    return [name for name in _LATER if not np.array_equal(getattr(recipe, name), _DEFAULTS[name])]


def name_of(own: Model | Task) -> str:
    kind = own.func if isinstance(own, functools.partial) else own
    return kind if isinstance(kind, str) else getattr(kind, "__name__", type(kind).__name__)


def task_of(recipe: Recipe, data: Any, num_outputs: int, sides: Sides | None = None) -> Task:
    """The recipe's task for a data set, or a predictor, with that many classes or targets."""
    of, regression = data.of, data.regression
    ends: dict[str, Any] = {"directed": data.directed, "sides": sides or ()}
    if recipe.task is not None:
        if not isinstance(recipe.task, Task):
            raise TypeError(f"task must be a tasks.Task, got {recipe.task!r}")
        if recipe.task.of != of:
            raise ValueError(f"the task is of {recipe.task.of}, and the data set of {of}")
        if isinstance(recipe.task, Links) and (data.directed or sides):
            unset = {name: x for name, x in ends.items() if getattr(recipe.task, name) is None}
            return dataclasses.replace(recipe.task, **unset)
        return recipe.task
    weighted = "class_weights" in later_fields(recipe)
    if weighted and (regression or of == "pairs"):
        raise ValueError("class_weights is for classes, not for numbers or links")
    layers: dict[str, Any] = {"hidden": (recipe.readout_width,), "dropout": recipe.readout_dropout}
    readout: nn.Module | None = None
    if of == "graphs":
        readout = GraphReadout(num_outputs, recipe.readout, **layers)
    elif of == "pairs" and not regression:
        readout = PairReadout(recipe.decoder, **layers, directed=data.directed)
        rivals = (
            min(recipe.rivals, _MOST_RIVALS_OF_AN_MLP) if recipe.decoder == "mlp" else recipe.rivals
        )
        return Links(readout=readout, rivals=rivals, **ends)
    elif of == "pairs":
        readout = PairReadout("mlp", num_outputs=num_outputs, **layers)
    if regression:
        return Values(of=of, readout=readout)
    return Classes(of=of, readout=readout, weights=recipe.class_weights if weighted else None)


def module_for(recipe: Recipe, task: Task, num_outputs: int | None) -> nn.Module:
    return recipe.module(num_outputs if task.readout is None else recipe.readout_width)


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
    table: dict[str, Any] = {"model": recipe.model} | {
        name: getattr(recipe, name) for name in names
    }
    for name in table.keys() & {"model", "task"}:
        table[name] = table[name] if isinstance(table[name], str) else _OWN + name_of(table[name])
    if clash := recipe.settings.keys() & _DEFAULTS.keys():
        raise ValueError(f"the setting {clash.pop()} cannot be saved: a recipe has that field too")
    for name, value in sorted(recipe._blueprint.settings.items()):  # or it could load as another
        if name not in ("num_classes", "model", *_DEFAULTS) and _is_plain(value):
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
