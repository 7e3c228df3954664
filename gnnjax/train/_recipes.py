"""Recipes: all the settings of a run, as data. The named ones are in recipes/*.toml."""

import dataclasses
import importlib.resources
import tomllib
from collections.abc import Mapping
from typing import Any

from gnnjax import nn
from gnnjax._arrays import check_choice

MODELS: dict[str, Any] = {"gat": nn.GAT}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to build and train a model. Vary one with `dataclasses.replace`.

    Attributes:
        model: "gat".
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


def recipe(model: str, dataset: str | None = None, *, name: str | None = None) -> Recipe:
    """A model's named recipe, with what it changes for the data set.

    Args:
        model: "gat".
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
    general = tables[name]
    special = general.pop("on", {}).get(dataset, {})
    settings = general.get("settings", {}) | special.get("settings", {})
    return Recipe(model, name, **(general | special | {"settings": settings}))
