"""Carrying a pre-trained encoder over to a new model."""

from functools import partial

import flax.linen as nn
import jax
import jraph
import numpy as np
from flax.traverse_util import flatten_dict

from gnnjax import graph_bert
from gnnjax._arrays import check_count
from gnnjax._networks.hooks import Hooks, get_hooks
from gnnjax.tasks import Examples, Task
from gnnjax.train._engine import (
    COMPILE_QUICKLY,
    Blueprint,
    DeviceBatch,
    Module,
    Objective,
    Variables,
    get_class_name,
)
from gnnjax.train._jobs import inspect_objective, make_batches


def transfer(
    model: Module,
    pretrained: Variables,
    graph: jraph.GraphsTuple,
    context: graph_bert.Context,
    *,
    same_features: bool = True,
    seed: int = 0,
) -> Variables:
    """Returns variables for fine-tuning: a pre-trained encoder with a newly initialised classifier.

    Args:
        model: The model to fine-tune. It must have the pre-trained model's architecture, but may
            have any `num_classes`.
        pretrained: The variables from `pretrain`, or from `fit` on this graph or another.
        graph: The graph to fine-tune on.
        context: The contexts of its nodes, from `graph_bert.context`.
        same_features: Whether this graph's features mean the same as the pre-training graph's. If
            not, the layers that read them are initialised anew, and only the `encoder_parts` of the
            model's `nn.Hooks` are copied.
        seed: The seed of the newly initialised parameters.

    Returns:
        The variables to pass to `fit` as `variables=`.

    Raises:
        TypeError: The model does not support pre-training.
        ValueError: A parameter to be copied is missing from `pretrained`, or has another shape.
    """
    model = Blueprint.from_model(model).build()
    hooks = get_encoder_hooks(model)
    check_count("seed", seed, minimum=0)
    batches = make_batches(model, Task(), graph, {"context": context})
    batch = batches.make_full_batch(Examples(np.zeros(1, np.int32), None))
    # Nothing is trained or predicted here, so the checks are left to `fit`.
    objective = Objective(model, Task())
    objective = inspect_objective(objective, batches, batch, None, training=True, check=False)
    fresh = _init_variables(objective, batch, jax.random.key(seed))
    for name in hooks.encoder_parts:
        if name not in fresh["params"]:
            raise ValueError(
                f"encoder_parts names {name}, but the model's parameters are "
                f"{', '.join(fresh['params'])}"
            )

    carried = list_carried_parts(hooks, same_features)
    variables = {}
    for collection, parts in fresh.items():
        variables[collection] = dict(parts)
        for name in parts.keys() & carried:
            given = pretrained.get(collection, {}).get(name, {})
            _check_same_shapes(name, given, parts[name], reads_features=name in hooks.feature_parts)
            variables[collection][name] = given
    return variables


def get_encoder_hooks(model: nn.Module) -> Hooks:
    """Returns the model's hooks, after checking that they allow it to be pre-trained."""
    hooks = get_hooks(model)
    if not hooks.encoder_parts:
        raise TypeError(
            "only GraphBert, or a module whose training_hooks name its encoder_parts, can be "
            f"pre-trained, but the model is {get_class_name(model)}"
        )
    return hooks


def list_carried_parts(hooks: Hooks, same_features: bool) -> tuple[str, ...]:
    """Lists the names of the parameters that `transfer` takes from the pre-trained model."""
    if same_features:
        return hooks.encoder_parts + hooks.feature_parts
    return hooks.encoder_parts


@partial(jax.jit, compiler_options=COMPILE_QUICKLY)
def _init_variables(objective: Objective, batch: DeviceBatch, key: jax.Array) -> Variables:
    """Draws new variables for the objective's model."""
    variables, _ = objective.init(batch, key, None)
    return variables


def _check_same_shapes(
    name: str, pretrained: Variables, needed: Variables, reads_features: bool
) -> None:
    """Refuses a pre-trained part whose arrays differ in name or shape from those `needed`.

    For a part that `reads_features`, the error also suggests `same_features=False`.
    """

    def list_shapes(part: Variables) -> dict[str, list[int]]:
        return {path: list(x.shape) for path, x in flatten_dict({name: part}, sep="/").items()}

    found = list_shapes(pretrained)
    wanted = list_shapes(needed)
    for path in sorted(found.keys() | wanted.keys()):
        if found.get(path) != wanted.get(path):
            advice = "give both the same architecture"
            if reads_features:
                advice += ", and if the features differ, pass same_features=False"
            raise ValueError(
                f"{path} is {found.get(path, 'absent')} in the pre-trained model and "
                f"{wanted.get(path, 'absent')} in this one; {advice}"
            )
