"""The named recipes, and the choice among them for a data set. `named/gat.toml` has the format."""

import importlib.resources
import tomllib
from typing import Any

import numpy as np

from gnnjax._arrays import check_choice, is_float
from gnnjax._names import MODELS
from gnnjax.data import Dataset
from gnnjax.data._dataset import has_no_features
from gnnjax.graph._pairs import are_two
from gnnjax.train._recipes.record import Recipe

_MANY_LABELS = 1000
_FEW_FEATURES = 16
_MIN_LABELS_FOR_DECAY = 400  # with fewer, `total_decay` would keep a model from learning
# The default recipe by the kind of example and whether the task is regression. For node
# classification, each model's file lists the default by data set.
_RECIPE_OF_TASK = {
    ("nodes", True): "values",
    ("edges", False): "general",
    ("edges", True): "values",
    ("pairs", False): "links",
    ("pairs", True): "links",
    ("graphs", False): "graphs",
    ("graphs", True): "graph-values",
}


def recipe(model: str, dataset: str | Dataset | None = None, *, name: str | None = None) -> Recipe:
    """Returns one of a model's built-in recipes, adapted to a data set.

    Args:
        model: A name in `MODELS`.
        dataset: A data set, or the name of one. A benchmark that the recipe knows gets the
            hyperparameters recorded for it. Any other data set gets the general ones. Given a
            `data.Dataset`, these are also adjusted to its properties, such as having few labels or
            no features.
        name: The recipe's name, such as `"paper"` or `"general"`. The default depends on the data
            set's task: `"links"` for link prediction, `"graphs"` for graph classification,
            `"graph-values"` for graph regression, and `"values"` for node or edge regression. For
            node classification it is the best of the published recipes for that benchmark, and in
            any other case `"general"`.

    Returns:
        A `Recipe`, to pass to `run` or to change with `Recipe.replace`.

    Raises:
        ValueError: The model or the name is unknown, or the named recipe exists only for other data
            sets.

    Examples:
        >>> gnnjax.train.recipe("gat", "pubmed").learning_rate
        0.01
    """
    tables = load_recipe_tables(model)
    recipe_of_dataset = tables.pop("default")
    del tables["space"]

    conditions = []
    num_labels = None
    default = None
    if isinstance(dataset, Dataset):
        conditions = list_conditions(dataset)
        num_labels = max(int(np.count_nonzero(dataset.train_mask)), _MIN_LABELS_FOR_DECAY)
        default = _RECIPE_OF_TASK.get((dataset.of, bool(dataset.regression)))
        dataset = dataset.name
    dataset_name = dataset.lower() if dataset else None
    if name is None:
        name = default or recipe_of_dataset.get(dataset_name, "general")
    check_choice(f"{model} recipe", name, tables)
    tables = {key: divide_decay(table, num_labels) for key, table in tables.items()}
    return _apply_table(Recipe(model, name=name), tables, name, dataset_name, conditions)


def divide_decay(table: dict[str, Any], num_labels: int | None) -> dict[str, Any]:
    """Turns a table's `total_decay` into its `weight_decay`, if the number of labels is known."""
    table = dict(table)
    total = table.pop("total_decay", None)
    if total is not None and num_labels:
        table["weight_decay"] = float(f"{total / num_labels:.2g}")
    return table


def load_recipe_tables(model: str) -> dict[str, Any]:
    """Reads a model's TOML file: a table for each named recipe, and "default" and "space"."""
    check_choice("model", model, MODELS)
    file = importlib.resources.files(__package__) / "named" / f"{model}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def enable_edge_features(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Turns on a named model's `use_edges`, if unset, where edges have features or types."""
    if not isinstance(recipe.model, str) or "use_edges" in recipe.settings:
        return recipe
    if "use_edges" not in recipe._blueprint.setting_names:
        return recipe
    if recipe.model == "acmp" and recipe.settings.get("equation") != "mixing":
        return recipe  # its other equations take only weights

    edges = dataset.graph.edges
    has_features = np.ndim(edges) == 2 or np.issubdtype(getattr(edges, "dtype", "f"), np.integer)
    if dataset.of == "nodes" and not dataset.regression:
        # For node classification they are used only if the user named their columns.
        schema = dataset.schema
        has_features &= schema is not None and bool(schema.edge_columns or schema.relation_columns)
    # Edge types matter only if some node type receives several of them.
    receiver_types = [receiver for _, _, receiver in dataset.types.edges] if dataset.types else []
    has_mixed_types = len(set(receiver_types)) < len(receiver_types)
    if has_features or has_mixed_types:
        return recipe.replace({"use_edges": True})
    return recipe


def _apply_table(
    start: Recipe, tables: dict[str, Any], name: str, dataset: str | None, conditions: list[str]
) -> Recipe:
    """Changes a recipe by the table `name`, with its special cases for the data set.

    It returns a new recipe. The table that `tables[name]` "extends" applies first, with no
    conditions; then its own values; then each "when" entry whose words are all in `conditions`;
    then each "on" entry that names `dataset`. A data set outside its "only" list is an error.
    """
    table = dict(tables[name])
    only = table.pop("only", None)
    if only is not None and dataset not in only:
        raise ValueError(
            f"the {name} recipe is for {', '.join(only)}; "
            "find one for this data set with gnnjax tune"
        )
    if "extends" in table:
        start = _apply_table(start, tables, table.pop("extends"), dataset, conditions=[])
    for needed, changes in table.pop("when", {}).items():
        if set(needed.split()) <= set(conditions):
            table |= changes
    for datasets, changes in table.pop("on", {}).items():
        if dataset in datasets.split():
            table |= changes
    return start.replace(table)


def list_conditions(dataset: Dataset) -> list[str]:
    """Lists the conditions of a recipe's `when` tables that the data set meets.

    They are any that apply of: "many-labels" or "few-labels"; one of "few-features",
    "many-features" and "no-features"; "many-graphs"; and "two-sided" or "hubs".
    """
    conditions = []
    num_labels = np.count_nonzero(dataset.train_mask)
    if num_labels >= _MANY_LABELS:
        conditions.append("many-labels")
    elif num_labels < 0.1 * len(dataset.train_mask):
        conditions.append("few-labels")

    graph = dataset.graph
    is_bipartite = False
    if graph.nodes is not None and is_float(graph.nodes):
        is_one_graph = len(graph.n_node) == 1
        width = sum(dataset.types.widths) if dataset.types else graph.nodes.shape[-1]
        if width > 0 and not has_no_features(graph):
            conditions.append("few-features" if width <= _FEW_FEATURES else "many-features")
        elif is_one_graph:
            conditions.append("no-features")
        if not is_one_graph:
            conditions.append("many-graphs")
        is_bipartite = is_one_graph and dataset.of == "pairs" and are_two(dataset.sides)

    if is_bipartite:
        conditions.append("two-sided")
    elif dataset.of == "pairs" and _has_hubs(dataset):
        conditions.append("hubs")
    return conditions


def _has_hubs(dataset: Dataset) -> bool:
    """Tells whether the top 10% of nodes by degree hold over 45% of training's link endpoints."""
    endpoints = np.asarray(dataset.pairs)[dataset.train_mask].ravel()
    degrees = np.sort(np.bincount(endpoints, minlength=np.sum(dataset.graph.n_node)))[::-1]
    return bool(degrees[: len(degrees) // 10].sum() > 0.45 * len(endpoints))
