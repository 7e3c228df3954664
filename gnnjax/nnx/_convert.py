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
from gnnjax.nnx._modules import ACMP, GAT, GCN, GIN, GATLayer, GraphBert
from gnnjax.nnx._state import (
    CONSTANTS,
    TRANSIENT,
    Slot,
    Variables,
    as_variables,
    fitted,
    slots_of,
)

TWINS: Mapping[type, Any] = {
    GATLayer: nn.GATLayer,
    GAT: nn.GAT,
    GraphBert: nn.GraphBert,
    ACMP: nn.ACMP,
    GCN: nn.GCN,
    GIN: nn.GIN,
}
# For each size that NNX must be told, the parameters that may have it as their first axis.
_SIZES = {
    "in_features": (
        "layer0/kernel",
        "encoder/kernel",
        "features/kernel",
        "token_residual",
        "kernel",
    ),
    "edge_features": ("layer0/edge_kernel", "mixing/edge_kernel", "edge_kernel"),
}


def to_linen(module: nnx.Module) -> tuple[flax.linen.Module, Variables]:
    """A Linen module and the variables with which it computes what `module` does.

    One of ours gives its twin in `gnnjax.nn`. Any other gives an adapter, which equals that of
    every module with the same definition, so they share compiled programs. Its `apply` takes
    `train`, which `nnx.Dropout` and `nnx.BatchNorm` follow, and the module's own arguments. The
    "dropout" key feeds all its random streams. It has no `init`: start from these variables.

    Args:
        module: Any NNX module. It is left as it is.

    Returns:
        The module, and the variables: `nnx.Param`s in "params", `nnx.BatchStat`s in "batch_stats",
        other variables under the name of their class, and bare arrays in "constants".

    Examples:
        >>> from flax import nnx
        >>> linen, variables = gnnjax.nnx.to_linen(gnnjax.nnx.GATLayer(5, 4, rngs=nnx.Rngs(0)))
        >>> linen == gnnjax.nn.GATLayer(4), variables["params"]["kernel"].shape
        (True, (5, 1, 4))
    """
    variables = as_variables(_weights(module))
    if (twin := TWINS.get(type(module))) is None:
        return _adapter(module), variables
    return twin(**twins_settings(module, _adapter)), variables


def load(module: nnx.Module, variables: Mapping[str, Any]) -> None:
    """Writes Linen's variables into an NNX module, in place and in the module's dtypes.

    Args:
        module: Any NNX module. If the variables do not fit, it is left as it was.
        variables: Laid out as `to_linen` gives them: from `train.fit`, or a saved run's. What
            belongs to the task, its readout and its units, is ignored.

    Raises:
        ValueError: It names an array that is missing, left over, or of another shape.

    Examples:
        >>> from flax import nnx
        >>> first, second = (gnnjax.nnx.GATLayer(5, 4, rngs=nnx.Rngs(seed)) for seed in (0, 1))
        >>> gnnjax.nnx.load(second, gnnjax.nnx.to_linen(first)[1])
        >>> print((first.kernel[...] == second.kernel[...]).all())
        True
    """
    slots = _weights(module)
    readouts = ("task_readout", "decoder") if isinstance(module, GraphBert) else ("task_readout",)
    given = {
        path: array
        for path, array in _flat(variables).items()
        if path[0] not in (*TRANSIENT, "task_units") and path[1] not in readouts
    }
    arrays = fitted(slots, given)
    if extra := given.keys() - {slot.path for slot in slots}:
        raise ValueError(f"variables has {'/'.join(min(extra))}, which the module lacks")
    state = nnx.state(module, nnx.Not(nnx.Any(nnx.RngState, nnx.Intermediate)))
    leaves = [arrays.get(slot, leaf) for slot, leaf in slots_of(state).items()]
    nnx.update(module, jax.tree.unflatten(jax.tree.structure(state), leaves))


def from_linen(
    module: flax.linen.Module, variables: Mapping[str, Any], *, rngs: nnx.Rngs | None = None
) -> nnx.Module:
    """The NNX twin of a module in `gnnjax.nn`, with its settings and these weights, in `eval()`.

    A saved run loads by `from_linen(predictor.model, predictor.variables)`.

    Args:
        module: A `GAT`, `GATLayer`, `GraphBert`, `ACMP`, `GCN` or `GIN`.
        variables: As `load` takes them. They also tell the widths of the input.
        rngs: For dropout in further training. By default `nnx.Rngs(0)`.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> linen = gnnjax.nn.GATLayer(4)
        >>> gnnjax.nnx.from_linen(linen, linen.init(jax.random.key(0), graph)).in_features
        5
    """
    twin = next((ours for ours, linen in TWINS.items() if type(module) is linen), None)
    if twin is None:
        raise TypeError(
            f"module must be gnnjax.nn's GAT, GATLayer, GraphBert, ACMP, GCN or GIN, got "
            f"{type(module).__name__}; for any other, build the NNX module and use gnnjax.nnx.load"
        )
    rngs, settings = nnx.Rngs(0) if rngs is None else rngs, _settings(type(module), module)
    params = {"/".join(path[1:]): x for path, x in _flat(variables).items() if path[0] == "params"}
    sizes = {"in_features": 1}  # if no parameter has that size, any will do
    for size, names in _SIZES.items():
        if name := next((name for name in names if name in params), None):
            sizes[size] = len(params[name])
    for name, value in settings.items():
        if isinstance(value, Adapter):
            own = {kind: parts[name] for kind, parts in variables.items() if name in parts}
            settings[name] = value.definition().build(own, rngs.dropout())
    load(built := twin(**sizes, **settings, rngs=rngs), variables)
    built.eval()
    return built


def twins_settings(module: nnx.Module, adapt: Callable[[nnx.Module], Any]) -> dict[str, Any]:
    """The settings of the Linen twin of one of ours. `adapt` converts the modules among them."""
    settings = _settings(TWINS[type(module)], module)
    for name, value in settings.items():
        if isinstance(value, nnx.Module):
            settings[name] = adapt(value)
        elif isinstance(value, nnx.Param):  # in the place of the flag that asked for it
            settings[name] = True
    return settings


def _adapter(module: nnx.Module) -> Adapter:
    return Adapter(type(module), Definition.of(module), parent=None)


def _settings(linen_class: Any, module: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(linen_class)]
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


def _weights(module: nnx.Module) -> dict[Slot, Any]:
    """The module's weights. An array that one of ours has as a setting is none."""
    if not isinstance(module, nnx.Module):
        raise TypeError(f"module must be an instance of nnx.Module, got {type(module).__name__}")

    def is_weight(path: tuple[str, ...]) -> bool:
        if path[0] == CONSTANTS and type(module) in TWINS:
            return isinstance(getattr(module, path[1]), nnx.Module)
        return path[0] not in TRANSIENT

    return {slot: x for slot, x in slots_of(nnx.state(module)).items() if is_weight(slot.path)}


def _flat(variables: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    if not isinstance(variables, Mapping) or not all(
        isinstance(parts, Mapping) for parts in variables.values()
    ):
        raise TypeError('variables must be a dict of collections, such as {"params": {...}}')
    return flatten_dict(dict(variables))
