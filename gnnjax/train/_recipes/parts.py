"""What a recipe builds: the task, the model, the optimizer, and the options of preprocessing."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import numpy as np
import optax

from gnnjax._arrays import check_choice
from gnnjax._networks.calling import select_named_arguments
from gnnjax.graph._pairs import SharedSides, Sides
from gnnjax.nn import EdgeReadout, GraphReadout, PairReadout
from gnnjax.tasks import Classes, Links, Task, Values
from gnnjax.train._preprocess import ContextOptions, PreprocessOptions
from gnnjax.train._recipes.record import Recipe, get_name, is_set

_OPTIMIZERS = {"adam": optax.adam, "adamax": optax.adamax}
_MAX_RIVALS_OF_AN_MLP = 4  # each negative costs it a pass; a dot product needs one matmul for all


def make_task(
    recipe: Recipe,
    *,
    of: str,
    regression: bool,
    num_outputs: int,
    directed: bool,
    sides: Sides | None,
) -> Task:
    """Returns the recipe's own task, or else the one for data with these fields of a `Dataset`."""
    if recipe.task is not None:
        return _adapt_user_task(recipe.task, of, directed, sides)
    has_class_weights = is_set(recipe, "class_weights")
    if has_class_weights and (regression or of == "pairs"):
        raise ValueError("class_weights is for classification, not regression or link prediction")

    hidden = (recipe.readout_width,)
    dropout = recipe.readout_dropout
    if of == "pairs" and not regression:
        decoder = PairReadout(recipe.decoder, hidden=hidden, dropout=dropout, directed=directed)
        rivals = recipe.rivals
        if recipe.decoder == "mlp":
            rivals = min(rivals, _MAX_RIVALS_OF_AN_MLP)
        return Links(readout=decoder, rivals=rivals, directed=directed, sides=sides or ())  # type: ignore[arg-type]

    readout: nn.Module | None = None
    if of == "graphs":
        readout = GraphReadout(num_outputs, recipe.readout, hidden=hidden, dropout=dropout)
    elif of == "edges":
        readout = EdgeReadout(num_outputs, hidden=hidden, dropout=dropout)
    elif of == "pairs":
        readout = PairReadout("mlp", num_outputs=num_outputs, hidden=hidden, dropout=dropout)
    if regression:
        return Values(of=of, readout=readout)
    weights = recipe.class_weights if has_class_weights else None
    return Classes(of=of, readout=readout, weights=weights)


def make_model(recipe: Recipe, task: Task, num_outputs: int) -> nn.Module:
    """Builds the recipe's model, whose rows are the outputs or else the input of the readout."""
    if task.readout is None:
        return recipe.module(num_outputs)
    return recipe.module(recipe.readout_width)


@functools.cache  # the same object again, so that runs share one compiled program
def make_optimizer(name: str, cosine_steps: int | None) -> optax.GradientTransformation:
    """Builds an optimizer whose learning rate and weight decay are 0 until a job sets them.

    With `cosine_steps`, the learning rate falls to 0 over that many updates.
    """
    check_choice("optimizer", name, _OPTIMIZERS)

    def build(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
        steps = [optax.add_decayed_weights(weight_decay), _OPTIMIZERS[name](learning_rate)]
        if cosine_steps is not None:
            steps.append(optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, cosine_steps)))
        return optax.chain(*steps)

    return optax.inject_hyperparams(build, hyperparam_dtype=np.float32)(0.0, 0.0)


def make_preprocess_options(
    recipe: Recipe,
    of: str = "nodes",
    regression: bool = False,
    class_names: tuple[Any, ...] | None = None,
) -> PreprocessOptions:
    """Gathers the recipe's fields and the model's hooks that decide the preprocessing.

    If the labels are `of` "edges", the readout takes `graph.edges` as features, whatever the model.
    The other two arguments describe the labels too, as in `Dataset`.
    """
    labels_edges = of == "edges"
    if labels_edges and not recipe.keep_edges:
        raise ValueError("keep_edges must be true to predict edge labels")
    module = recipe.module(None)
    context = None
    if select_named_arguments(module, context=None):
        context = ContextOptions(
            recipe.context_size, recipe.context_normalization, recipe.role_rounds
        )
    return PreprocessOptions(
        model_name=get_name(recipe.model),
        module=module,
        normalize_features=recipe.normalize_features,
        standardize_features=recipe.standardize_features,
        keep_edges=recipe.keep_edges,
        eigenvectors=recipe.eigenvectors,
        walk_steps=recipe.walk_steps,
        identities=recipe.identities,
        use_edges=labels_edges or bool(recipe.settings.get("use_edges")),
        edge_weights=recipe._hooks.edge_weights and not labels_edges,
        of=of,
        structure=recipe.structure,
        smoothing_hops=tuple(recipe.smoothing_hops),
        components=recipe.components,
        label_hops=tuple(recipe.label_hops),
        keep_features=recipe.keep_features,
        reads_edges=recipe._hooks.reads_edges,
        regression=regression,
        class_names=class_names,
        encode_features=recipe._hooks.encode_features,
        context=context,
    )


def list_traced_settings(recipe: Recipe, model: nn.Module) -> list[str]:
    """Lists the hyperparameters to pass as data, so that runs with other values share a program."""
    traced = []
    for name in sorted(recipe._hooks.traced_settings):
        value = recipe.settings.get(name)
        # A zero stays static, since it leaves its whole term, such as dropout, out of the program.
        is_nonzero_number = isinstance(value, int | float) and value != 0
        if is_nonzero_number and hasattr(model, name):  # an NNX model's adapter has no such field
            traced.append(name)
    return traced


def _adapt_user_task(task: Task, of: str, directed: bool, sides: Sides | None) -> Task:
    """Checks a user's task against the data, and gives `Links` the data's direction and sides.

    `of` is the data's kind of example, such as "nodes" or "pairs". Only a `Links` task's fields
    that are None are filled in, in a copy. Any other task is returned as it is.
    """
    if not isinstance(task, Task):
        raise TypeError(f"task must be a tasks.Task, got {task!r}")
    if task.of != of:
        raise ValueError(f"the task is on {task.of}, but the data set's labels are on {of}")
    if not (isinstance(task, Links) and (directed or sides)):
        return task
    from_data = {"directed": directed, "sides": sides or ()}
    unset: dict = {name: x for name, x in from_data.items() if getattr(task, name) is None}
    if isinstance(sides, SharedSides):
        unset["edges_are_links"] = False  # also for a task that has sides of its own
    return dataclasses.replace(task, **unset)
