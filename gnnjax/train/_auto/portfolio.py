"""The recipes that `auto` tries on a data set. `portfolio.toml` lists them, and has the format."""

import dataclasses
import importlib.resources
import tomllib

import numpy as np

from gnnjax.data import Dataset
from gnnjax.train._recipes import Recipe, divide_decay, list_conditions, recipe


def list_recipes(dataset: Dataset) -> list[Recipe]:
    """Lists the candidates for a data set of nodes or of graphs, with the cheapest first."""
    file = importlib.resources.files(__package__) / "portfolio.toml"
    entries = tomllib.loads(file.read_text(encoding="utf-8"))[dataset.of]
    conditions = {*list_conditions(dataset), "values" if dataset.regression else "classes"}
    # A named data set would get the recipes that were tuned for it.
    unnamed = dataclasses.replace(dataset, name="unnamed")
    num_labels = int(np.count_nonzero(dataset.train_mask))
    recipes = []
    for name, changes in entries.items():
        if not conditions.issuperset(changes.pop("when", "").split()):
            continue
        if not conditions.isdisjoint(changes.pop("unless", "").split()):
            continue
        start = recipe(changes.pop("model"), unnamed)
        totals = changes.pop("total_decays", None)
        if totals is None:
            recipes.append(start.replace(changes | {"name": name}))
            continue
        for total in totals:
            own = {"name": f"{name}, decay {total:g}" if len(totals) > 1 else name}
            table = changes | own | {"total_decay": total}
            recipes.append(start.replace(divide_decay(table, num_labels)))
    return recipes
