"""What a recipe does before training: to the features, to the graph, and for its optimizer."""

import dataclasses
import functools
from typing import Any

import jraph
import numpy as np
import optax

from gnnjax import graph_bert, sample
from gnnjax._arrays import Tensor, check_array, check_choice
from gnnjax.graph import SparseFeatures, check, sparsify
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.train._recipes.recipe import Recipe

Scaling = dict[str, np.ndarray]  # "scale" and perhaps "shift", each [F]; or nothing

_OPTIMIZERS = {"adam": optax.adam, "adamax": optax.adamax}
_SPARSE_BELOW = 0.1  # the share of non-zero features under which sparse storage is faster
_MOSTLY_ZERO = 0.5
_NODES_A_BATCH = 4000


def measure_scaling(recipe: Recipe, graph: jraph.GraphsTuple, seen: Any = slice(None)) -> Scaling:
    """From the nodes `seen`."""
    check_features(graph)
    if not recipe.standardize_features:
        return {}
    features = to_matrix(graph.nodes)[seen]
    if (features != 0).sum() < _MOSTLY_ZERO * features.shape[0] * features.shape[1]:
        largest = dense(abs(features).max(axis=0)).ravel().astype(np.float64)
        return {"scale": np.where(largest == 0, 1, largest)}
    features = dense(features)
    shift, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    return {"shift": shift, "scale": np.where(np.ptp(features, axis=0) == 0, 1, spread)}


def preprocess(recipe: Recipe, graph: jraph.GraphsTuple, scaling: Scaling) -> jraph.GraphsTuple:
    check_features(graph)
    if recipe.model == "acmp" and np.ndim(graph.edges) and np.min(graph.edges, initial=0) < 0:
        raise ValueError(
            f"edge {np.argmin(graph.edges)} has a negative weight, which ACMP cannot use"
        )
    nodes = graph.nodes
    if "shift" in scaling:
        nodes = dense(to_matrix(nodes)) - scaling["shift"]
        nodes = (nodes / scaling["scale"]).astype(graph.nodes.dtype)
    elif (
        not isinstance(nodes, SparseFeatures)
        and np.count_nonzero(nodes) < _SPARSE_BELOW * nodes.size
    ):
        nodes = sparsify(graph).nodes
    if scaling.keys() == {"scale"}:
        nodes = _divide_columns(nodes, scaling["scale"])
    return graph._replace(nodes=_normalize(nodes) if recipe.normalize_features else nodes)


def context_of(recipe: Recipe, graph: jraph.GraphsTuple, progress: bool) -> graph_bert.Context:
    options: dict[str, Any] = {"normalization": recipe.context_normalization, "progress": progress}
    return graph_bert.context(graph, size=recipe.context_size, rounds=recipe.role_rounds, **options)


def source_of(
    recipe: Recipe, graph: jraph.GraphsTuple, context: graph_bert.Context | None, devices: int = 1
) -> tuple[Any, dict[str, Any]]:
    """The `graph` and the `inputs` of `fit`."""
    size, graphs = recipe.batch_size, len(graph.n_node)
    if context is not None:
        if size is None:
            return graph, {"context": context}
        smoothed = recipe.settings.get("residual", "graph_raw") == "graph_raw"
        return sample.ContextSampler(graph, context, batch_size=size, smoothed=smoothed), {}
    if size is not None and recipe.fanout:
        return sample.NeighborSampler(graph, fanout=recipe.fanout, batch_size=size), {}
    if graphs == 1:
        if size is not None:
            raise ValueError("batch_size on one graph needs a fanout, such as [10, 10]")
        return graph, {}
    each = np.clip(_NODES_A_BATCH * graphs // graph.nodes.shape[0], 1, max(1, graphs // 4))
    return sample.GraphSampler(graph, batch_size=int(each) * devices if size is None else size), {}


@functools.cache  # the same object again, so that runs share one compiled program
def optimizer_of(name: str, cosine_steps: int | None) -> Any:
    """`Job.tuned` sets its learning rate and its decay."""
    check_choice("optimizer", name, _OPTIMIZERS)

    def build(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
        steps = [
            optax.add_decayed_weights(weight_decay),
            _OPTIMIZERS[name](learning_rate),
        ]
        if cosine_steps is not None:
            steps.append(optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, cosine_steps)))
        return optax.chain(*steps)

    return optax.inject_hyperparams(build, hyperparam_dtype=np.float32)(0.0, 0.0)


def check_features(graph: jraph.GraphsTuple) -> None:
    check(graph)
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)


def _divide_columns(features: Any, divisors: np.ndarray) -> Any:
    if not isinstance(features, SparseFeatures):
        return (np.asarray(features) / divisors).astype(features.dtype)
    values = np.asarray(features.values) / divisors[features.columns]
    return dataclasses.replace(features, values=values.astype(features.dtype))


def _normalize(features: Tensor | SparseFeatures) -> Tensor | SparseFeatures:
    if isinstance(features, SparseFeatures):
        rows = np.repeat(np.arange(features.shape[0]), features.counts)
        values = np.array(features.values, np.float64)
        totals = np.bincount(rows, np.abs(values[: len(rows)]))[rows]
        values[: len(rows)] /= np.where(totals == 0, 1, totals)
        return dataclasses.replace(features, values=values.astype(features.dtype))
    totals = np.abs(features).sum(axis=1, keepdims=True)
    return features / np.where(totals == 0, 1, totals)
