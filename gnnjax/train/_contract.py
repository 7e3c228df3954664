"""The contract with a module: what it may ask for, how it is called, and what it may give back.

docs/modules.md states it for users. Our own models and the tasks' readouts get no more than this.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_array, is_float
from gnnjax._networks.calling import asked, in_mode, is_nnx, mode_fields, takes_any_keyword
from gnnjax.graph._check import count_edges, count_nodes, ends_of

Module: TypeAlias = Any  # of Linen or of NNX, which loads only when it is used
Variables = dict[str, Any]  # a Linen module's collections
Inputs = dict[str, Any]  # keyword arguments of a module
LOSSES = "losses"  # the collection of a module's further losses

# What a module gets by naming it, and what that has a row for.
OFFERS = {
    "node_mask": "nodes",
    "edge_mask": "edges",
    "graph_mask": "graphs",
    "node_ids": "nodes",
    "degrees": "nodes",
    "weighted_degrees": "nodes",
}


def as_linen(model: Module, variables: Variables | None) -> tuple[nn.Module, Variables | None]:
    """An NNX module becomes a Linen one, and brings its own variables unless others are given."""
    if is_nnx(type(model)):
        from gnnjax.nnx import to_linen

        model, own = to_linen(model)
        return model, own if variables is None else variables
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an instance of a Flax module, got {type(model).__name__}")
    return model, variables


def offers(graph: jraph.GraphsTuple, inputs: Inputs, names: Collection[str]) -> Inputs:
    """Those of `OFFERS` for the whole graph, which follow the masks among the user's `inputs`."""
    count, (senders, receivers) = count_nodes(graph), ends_of(graph)
    real, gates = inputs.get("node_mask"), inputs.get("edge_mask")
    if real is not None:
        check_array("node_mask", real := np.asarray(real), "boolean", N=count)
    if gates is not None:
        check_array("edge_mask", gates, "boolean or floating-point", E=len(senders))
    elif real is not None:
        gates = real[senders] & real[receivers]

    def graph_mask() -> np.ndarray:
        owners = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
        padding = np.bincount(owners, None if real is None else ~real, len(graph.n_node))
        return (real is None) | (padding == 0) | (padding < np.asarray(graph.n_node))

    def incoming(weights: Tensor | None) -> np.ndarray:
        return np.bincount(receivers, weights, count).astype(np.float32)

    def weighted_degrees() -> np.ndarray:
        weights = np.ravel(graph.edges) if are_weights(graph.edges) else 1.0
        return incoming((senders != receivers) * weights * (1.0 if gates is None else gates))

    makers: dict[str, Callable] = {
        "node_mask": lambda: np.ones(count, bool) if real is None else real,
        "edge_mask": lambda: np.ones(len(senders), bool) if gates is None else gates,
        "graph_mask": graph_mask,
        "node_ids": lambda: np.arange(count, dtype=np.int32),
        "degrees": lambda: incoming(gates),
        "weighted_degrees": weighted_degrees,
    }
    return {name: inputs[name] if name in inputs else makers[name]() for name in names}


def required_inputs(model: nn.Module, graph: jraph.GraphsTuple, inputs: Inputs) -> Inputs:
    """The user's inputs, less the masks that only mark padding, which a module need not name."""
    if "node_mask" not in inputs or takes_any_keyword(model):
        return inputs
    padding = offers(graph, {"node_mask": inputs["node_mask"]}, ["node_mask", "edge_mask"])
    return {
        k: v for k, v in inputs.items() if k not in padding or not np.array_equal(v, padding[k])
    }


def rows_of_input(name: str, value: Any, graph: jraph.GraphsTuple, of_graphs: bool) -> str | None:
    """What an input has a row for, by its length: "nodes", "edges", "graphs", or nothing."""
    counts = {"nodes": count_nodes(graph), "edges": count_edges(graph)}
    counts |= {"graphs": len(graph.n_node)} if of_graphs else {}
    tables = jax.tree.leaves(value, is_leaf=lambda x: hasattr(x, "shape"))
    lengths = {getattr(table, "shape", ())[:1] for table in tables}
    kinds = [kind for kind, count in counts.items() if (count,) in lengths]
    if kinds and len(lengths) > 1:
        raise ValueError(f"the arrays in inputs[{name!r}] differ in length; give each its own name")
    kinds = [kind for kind in kinds if name.startswith(kind[:-1])] or kinds
    if len(kinds) > 1:
        raise ValueError(
            f"inputs[{name!r}] may have a row for each of the {' or of the '.join(kinds)}, which "
            f"are as many; begin its name with {' or '.join(k[:-1] + '_' for k in kinds)}"
        )
    return kinds[0] if kinds else None


def are_weights(edges: object) -> bool:
    return isinstance(edges, Tensor) and is_float(edges) and edges.shape[1:] in ((), (1,))


def init(module: nn.Module, key: jax.Array, arguments: tuple, options: Inputs) -> tuple[Any, dict]:
    """The module's output and its first variables."""
    with in_mode(False):
        output, variables = _in_mode(module, False).init_with_output(key, *arguments, **options)
    return output, {name: parts for name, parts in variables.items() if name != LOSSES}


def apply(
    module: nn.Module,
    variables: Variables,
    arguments: tuple,
    options: Inputs,
    key: jax.Array | None,
    mutable: Collection[str] = (),
    method: str | None = None,
) -> tuple[Any, Variables]:
    """The module's output and its `mutable` collections. With a key, it is training."""

    def call(**rngs: jax.Array) -> tuple[Any, Variables]:
        with in_mode(key is not None):
            output, updated = _in_mode(module, key is not None).apply(
                variables, *arguments, **options, rngs=rngs, mutable=list(mutable), method=method
            )
        return output, dict(updated)

    # Linen draws from "params" for any stream that it was not given.
    if key is not None:
        return call(dropout=key, params=jax.random.fold_in(key, 2))
    try:
        return call()
    except flax.errors.InvalidRngError as error:
        if '"dropout"' in str(error):
            raise ValueError(
                f"{name_of(module)} keeps dropout on outside training; let its __call__ take "
                "train, and give its Dropout deterministic=not train"
            ) from error
    return call(params=jax.random.key(0))


def further_loss(sown: Mapping[str, Any]) -> jax.Array | None:
    """The sum of what a module has sown as losses, if anything."""
    losses = jax.tree.leaves_with_path(sown)
    for path, loss in losses:
        if np.size(loss) != 1:
            raise ValueError(
                f"the further loss {jax.tree_util.keystr(path[:-1] or path)} must be one number, "
                f"got shape {list(loss.shape)}; take its mean over the real rows"
            )
    return jnp.sum(jnp.array([jnp.reshape(x, ()) for _, x in losses], float)) if losses else None


def names_asked(*modules: nn.Module | None) -> list[str]:
    """Those of `OFFERS` that any of the modules names."""
    return [name for name in OFFERS if any(m and asked(m, **{name: None}) for m in modules)]


def name_of(module: object) -> str:
    return getattr(module, "nnx_class", type(module)).__name__


def _in_mode(module: nn.Module, train: bool) -> nn.Module:
    fields = mode_fields(module, train)
    return module.clone(**fields) if fields else module
