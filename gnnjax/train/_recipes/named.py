"""The recipes that come with the library, in recipes/*.toml."""

import importlib.resources
import tomllib
from typing import Any

from gnnjax._arrays import check_choice
from gnnjax.data import Dataset
from gnnjax.train._models import MODELS
from gnnjax.train._recipes.record import Recipe

# For classes, and for numbers.
_USUAL = {
    "nodes": ("general", "values"),
    "pairs": ("links", "links"),
    "graphs": ("graphs", "graph-values"),
}


def recipe(model: str, dataset: str | Dataset | None = None, *, name: str | None = None) -> Recipe:
    """A model's named recipe, with what it changes for the data set.

    Args:
        model: One of `MODELS`.
        dataset: A data set, or its name. One that the recipe does not know gets its general
            settings.
        name: By default that of its task: "links", "graphs", "graph-values" or "values". For
            classes of nodes, the best of the published recipes for the data set, or else "general".

    Examples:
        >>> gnnjax.train.recipe("gat", "pubmed").learning_rate
        0.01
    """
    tables = tables_of(model)
    defaults = tables.pop("default")
    del tables["space"]
    if isinstance(dataset, Dataset):
        if dataset.of != "nodes" or dataset.regression:
            defaults = {dataset.name: _USUAL[dataset.of][dataset.regression]}
        dataset = dataset.name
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
