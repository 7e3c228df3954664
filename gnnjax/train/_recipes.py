"""Recipes: all the settings of a run, as data. The named ones are in recipes/*.toml."""

import dataclasses
import importlib.resources
import tomllib
from collections.abc import Mapping
from typing import Any

from gnnjax import nn
from gnnjax._arrays import check_choice

MODELS: dict[str, Any] = {"gat": nn.GAT, "acmp": nn.ACMP}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to build and train a model.

    Attributes:
        model: "gat" or "acmp".
        name: What `recipe` calls it.
        settings: Arguments of the module, besides `num_classes`.
        normalize_features: Divide each node's features by the sum of their magnitudes.
        optimizer: "adam" or "adamax".
        learning_rate: The optimizer's.
        weight_decay: Adds this multiple of each parameter to its gradient, which is not AdamW.
        epochs: As in `fit`.
        patience: As in `fit`.
        monitor: As in `fit`.
    """

    model: str
    name: str = "custom"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    normalize_features: bool = False
    optimizer: str = "adam"
    learning_rate: float = 0.005
    weight_decay: float = 0.0
    epochs: int = 1000
    patience: int | None = 100
    monitor: str = "score"

    def replace(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with `changes`, each of which names a field here or a setting of the module."""
        own = {field.name for field in dataclasses.fields(self)} - {"model", "settings"}
        fields = {name: value for name, value in changes.items() if name in own}
        settings = {name: value for name, value in changes.items() if name not in own}
        return dataclasses.replace(self, **fields, settings={**self.settings, **settings})


def recipe(model: str, dataset: str | None = None, *, name: str | None = None) -> Recipe:
    """A model's named recipe, with what it changes for the data set.

    Args:
        model: "gat" or "acmp".
        dataset: A data set's name. One that the recipe does not know gets its general settings.
        name: By default, the model's best recipe for the data set.

    Example:
        >>> gnnjax.train.recipe("gat", "pubmed").learning_rate
        0.01
    """
    check_choice("model", model, MODELS)
    file = importlib.resources.files(__package__) / "recipes" / f"{model}.toml"
    tables = tomllib.loads(file.read_text(encoding="utf-8"))
    defaults = tables.pop("default")
    if name is None:
        name = defaults.get(dataset, defaults["default"])
    check_choice(f"{model} recipe", name, tables)
    return _apply(tables, name, dataset, Recipe(model, name))


def _apply(tables: dict[str, Any], name: str, dataset: str | None, start: Recipe) -> Recipe:
    table = dict(tables[name])
    if "extends" in table:
        start = _apply(tables, table.pop("extends"), dataset, start)
    for names, changes in table.pop("on", {}).items():
        if dataset in names.split():
            table |= changes
    return start.replace(table)
