"""Moving modules and their weights between NNX and Linen."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen
import jax
from flax import nnx
from flax.traverse_util import flatten_dict

from gnnjax import nn
from gnnjax.nnx._adapter import Adapter, Definition
from gnnjax.nnx._modules import ACMP, GAT, GCN, GIN, MLP, ACMPLayer, GATLayer, GraphBert
from gnnjax.nnx._state import (
    CONSTANTS,
    TRANSIENT,
    Slot,
    Variables,
    fill_slots,
    flatten_to_slots,
    nest_weights,
)

# Each of our NNX classes has a twin: the Linen class with the same hyperparameters and weights.
TWINS: Mapping[type, Any] = {
    GATLayer: nn.GATLayer,
    GAT: nn.GAT,
    GraphBert: nn.GraphBert,
    ACMPLayer: nn.ACMPLayer,
    ACMP: nn.ACMP,
    GCN: nn.GCN,
    GIN: nn.GIN,
    MLP: nn.MLP,
}
# For each size that NNX must be told, the parameters that may have it as their first axis.
_PARAMETERS_BY_SIZE = {
    "in_features": (
        "layer0/kernel",
        "encoder/kernel",
        "features/kernel",
        "token_residual",
        "kernel",
        # An `ACMPLayer` has a weight for each channel, unless its coefficients are all fixed.
        "query/kernel",
        "mixing/norm_scale",
        "alpha_logit",
        "alpha_softplus",
        "alpha_unbounded",
        "delta_logit",
        "delta_softplus",
        "delta_unbounded",
    ),
    "edge_features": ("layer0/edge_kernel", "mixing/edge_kernel", "edge_kernel"),
}


def to_linen(module: nnx.Module) -> tuple[flax.linen.Module, Variables]:
    """Converts an NNX module to an equivalent Linen module and its variables.

    A module from `gnnjax.nnx` becomes the module of the same name in `gnnjax.nn`. Any other module
    is wrapped in an adapter. The adapter's `apply` takes the module's own arguments and `train`,
    which controls `nnx.Dropout` and `nnx.BatchNorm`, and the `"dropout"` key seeds all its random
    streams. Its `init` cannot run, so use the variables that are returned here. Adapters of modules
    with the same definition are equal, and so share compiled programs.

    Args:
        module: Any NNX module. It is not modified.

    Returns:
        A pair of the Linen module and its variables. Each `nnx.Param` is in `"params"`, each
        `nnx.BatchStat` in `"batch_stats"`, any other variable under the name of its class, and any
        plain array in `"constants"`.

    Examples:
        >>> from flax import nnx
        >>> linen, variables = gnnjax.nnx.to_linen(gnnjax.nnx.GATLayer(5, 4, rngs=nnx.Rngs(0)))
        >>> linen == gnnjax.nn.GATLayer(4), variables["params"]["kernel"].shape
        (True, (5, 1, 4))
    """
    variables = nest_weights(_collect_weights(module))
    twin = TWINS.get(type(module))
    if twin is None:
        return _make_adapter(module), variables
    return twin(**convert_settings(module, _make_adapter)), variables


def load(module: nnx.Module, variables: Mapping[str, Any]) -> None:
    """Loads Linen variables into an NNX module in place, casting them to the module's dtypes.

    Args:
        module: Any NNX module. If the variables do not match, it is not modified.
        variables: Variables in the layout that `to_linen` returns, such as those from `train.fit`
            or from a saved run. Entries that belong to the task, namely its prediction head and the
            scale of its targets, are ignored.

    Raises:
        ValueError: An array is missing, is unexpected or has the wrong shape. The message names it.

    Examples:
        >>> from flax import nnx
        >>> first, second = (gnnjax.nnx.GATLayer(5, 4, rngs=nnx.Rngs(seed)) for seed in (0, 1))
        >>> gnnjax.nnx.load(second, gnnjax.nnx.to_linen(first)[1])
        >>> print((first.kernel[...] == second.kernel[...]).all())
        True
    """
    slots = _collect_weights(module)
    ignored_collections = (*TRANSIENT, "task_units")
    ignored_parts = ["task_readout"]
    if isinstance(module, GraphBert):
        ignored_parts.append("decoder")  # of a pre-training task, whereas ACMP's is its own
    given = {
        path: array
        for path, array in _flatten_variables(variables).items()
        if path[0] not in ignored_collections and path[1] not in ignored_parts
    }
    arrays = fill_slots(slots, given)
    left_over = given.keys() - {slot.path for slot in slots}
    if left_over:
        raise ValueError(f"variables has {'/'.join(min(left_over))}, which the module lacks")

    state = nnx.state(module, nnx.Not(nnx.Any(nnx.RngState, nnx.Intermediate)))
    # What is not a weight, such as an array among the settings, keeps its value.
    leaves = [arrays.get(slot, leaf) for slot, leaf in flatten_to_slots(state).items()]
    nnx.update(module, jax.tree.unflatten(jax.tree.structure(state), leaves))


def from_linen(
    module: flax.linen.Module, variables: Mapping[str, Any], *, rngs: nnx.Rngs | None = None
) -> nnx.Module:
    """Converts a module from `gnnjax.nn` and its variables to the equivalent NNX module.

    To convert a saved run's network, call `from_linen(predictor.model, predictor.variables)`.

    Args:
        module: A `GAT`, `GATLayer`, `GraphBert`, `ACMP`, `ACMPLayer`, `GCN`, `GIN` or `MLP` from
            `gnnjax.nn`.
        variables: Its variables, from which the widths of the inputs are also inferred.
        rngs: The random streams for dropout in further training. The default is `nnx.Rngs(0)`.

    Returns:
        An NNX module with the same hyperparameters and parameters, in evaluation mode.

    Raises:
        TypeError: The module is of another class. Build its NNX version yourself, and use `load`.
        ValueError: The variables do not match the module.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> linen = gnnjax.nn.GATLayer(4)
        >>> gnnjax.nnx.from_linen(linen, linen.init(jax.random.key(0), graph)).in_features
        5
    """
    nnx_classes = {linen_class: nnx_class for nnx_class, linen_class in TWINS.items()}
    twin = nnx_classes.get(type(module))
    if twin is None:
        raise TypeError(
            "module must be gnnjax.nn's GAT, GATLayer, GraphBert, ACMP, ACMPLayer, GCN, GIN or "
            f"MLP, got {type(module).__name__}; for any other, build the NNX module and use "
            "gnnjax.nnx.load"
        )
    if rngs is None:
        rngs = nnx.Rngs(0)
    settings = _read_settings(type(module), module)
    sizes = _infer_input_sizes(variables)
    for name, value in settings.items():
        if isinstance(value, Adapter):  # a user's NNX module, such as an embedder, is unwrapped
            own_variables = {
                collection: parts[name] for collection, parts in variables.items() if name in parts
            }
            settings[name] = value.definition().build(own_variables, rngs.dropout())
    built = twin(**sizes, **settings, rngs=rngs)
    load(built, variables)
    built.eval()
    return built


def _infer_input_sizes(variables: Mapping[str, Any]) -> dict[str, int]:
    """Reads `in_features`, and `edge_features` if there are any, off the parameters' shapes.

    The result has those names as its keys. `in_features` is 1 if no parameter shows it.
    """
    params = {
        "/".join(path[1:]): array
        for path, array in _flatten_variables(variables).items()
        if path[0] == "params"
    }
    sizes = {"in_features": 1}  # if no parameter has that size, any will do
    for size, names in _PARAMETERS_BY_SIZE.items():
        for name in names:
            if name in params:
                sizes[size] = len(params[name])
                break
    return sizes


def convert_settings(module: nnx.Module, as_linen: Callable[[nnx.Module], Any]) -> dict[str, Any]:
    """Returns the settings for the Linen twin of one of our NNX modules.

    `as_linen` converts each setting that is itself a module.
    """
    settings = _read_settings(TWINS[type(module)], module)
    for name, value in settings.items():
        if isinstance(value, nnx.Module):
            settings[name] = as_linen(value)
        elif isinstance(value, nnx.Param):  # it took the place of the flag that asked for it
            settings[name] = True
    return settings


def _make_adapter(module: nnx.Module) -> Adapter:
    """Wraps an NNX module's definition, without its weights, as a Linen module."""
    return Adapter(type(module), Definition.of(module), parent=None)


def _read_settings(linen_class: Any, module: Any) -> dict[str, Any]:
    """Reads the settings that `linen_class` takes from a module of that class, or from its twin.

    The result maps each dataclass field, except `parent` and `name`, to its value in `module`. The
    twin is the NNX class of the same network.
    """
    names = [field.name for field in dataclasses.fields(linen_class)]
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


def _collect_weights(module: nnx.Module) -> dict[Slot, Any]:
    """Returns the module's weights, by slot.

    A slot is an array's path in Linen's variables, with its shape and dtype. Statistics count as
    weights. Random streams, intermediates, losses and our modules' array settings do not.
    """
    if not isinstance(module, nnx.Module):
        raise TypeError(f"module must be an instance of nnx.Module, got {type(module).__name__}")

    def is_weight(slot: Slot) -> bool:
        """Tells whether the slot's array belongs in Linen's variables."""
        if slot.collection == CONSTANTS and type(module) in TWINS:
            # In one of ours a bare array is a setting, unless it is inside a user's module.
            return isinstance(getattr(module, slot.path[1]), nnx.Module)
        return slot.collection not in TRANSIENT

    arrays = flatten_to_slots(nnx.state(module))
    return {slot: array for slot, array in arrays.items() if is_weight(slot)}


def _flatten_variables(variables: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    """Returns Linen variables by path, after checking that they are a dict of collections.

    A path is a tuple that starts with the collection, such as `("params", "kernel")`.
    """
    if not isinstance(variables, Mapping) or not all(
        isinstance(parts, Mapping) for parts in variables.values()
    ):
        raise TypeError('variables must be a dict of collections, such as {"params": {...}}')
    return flatten_dict(dict(variables))
