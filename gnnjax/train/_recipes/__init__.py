"""A recipe is a run's model, hyperparameters and preprocessing, as data.

record    `Recipe`, its checks and its file
defaults  the named recipes in `named/*.toml`, and the choice among them for a data set
parts     what a recipe builds: the task, the optimizer, and the options of preprocessing
batching  the sampler that a recipe asks for
"""

from gnnjax.train._recipes.batching import choose_source
from gnnjax.train._recipes.defaults import (
    divide_decay,
    enable_edge_features,
    list_conditions,
    load_recipe_tables,
    recipe,
)
from gnnjax.train._recipes.parts import (
    list_traced_settings,
    make_model,
    make_optimizer,
    make_preprocess_options,
    make_task,
)
from gnnjax.train._recipes.record import (
    Model,
    Recipe,
    check_recipe,
    recipe_from_table,
    recipe_to_table,
)

__all__ = [
    "Model",
    "Recipe",
    "check_recipe",
    "choose_source",
    "divide_decay",
    "enable_edge_features",
    "list_conditions",
    "list_traced_settings",
    "load_recipe_tables",
    "make_model",
    "make_optimizer",
    "make_preprocess_options",
    "make_task",
    "recipe",
    "recipe_from_table",
    "recipe_to_table",
]
