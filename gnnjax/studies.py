"""The ablation studies and over-smoothing experiments of the ACMP and Graph-Bert papers.

Run one from the command line with `gnnjax study NAME`. In Python, `recipes` returns the
configurations that a study compares, and `energy` runs the one study that needs no training.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import acmp, gat, ops
from gnnjax._arrays import check_choice, check_count
from gnnjax._names import STUDIES
from gnnjax.data import Dataset
from gnnjax.graph._build import make_graph
from gnnjax.graph_bert._equations import RESIDUALS
from gnnjax.train import Recipe, recipe

__all__ = ["NAMES", "energy", "recipes"]

_Row = tuple[str, str, dict[str, Any]]  # a model, its recipe, and the changes to that
_DEPTHS = (2, 4, 8, 16, 32)


def _rows(model: str, name: str, changes: list[dict[str, Any]]) -> dict[str, _Row]:
    return {" ".join(f"{k}={v}" for k, v in row.items()): (model, name, row) for row in changes}


def _over_smoothing() -> dict[str, _Row]:
    """Layers of a network, and units of an equation's time. Validation may not stop one short."""
    rows: dict[str, _Row] = {}
    # Dropout in every layer would ruin a deep network before smoothing does.
    calm = {"input_dropout": 0.0, "dropout": 0.0, "learning_rate": 0.01, "epochs": 100}
    attention = {"heads": 1, "attention_dropout": 0.0, "value_dropout": 0.0, "monitor": "score"}
    for model, own in (("gcn", {}), ("gat", attention)):
        for depth in _DEPTHS:
            changes = calm | own | {"hidden": [16] * (depth - 1)}
            rows[f"{model.upper()} depth={depth}"] = (model, "paper", changes)
    # Attention totals at most 1 at a node, so steps of 1 are stable.
    flow = {"coupling": "frozen_gat", "solver": "split", "step_size": 1.0, "time_factors": []}
    for name, well in (("GRAND", {"delta": 0.0}), ("ACMP", {"initial_delta": 0.02})):
        for depth in _DEPTHS:
            changes = flow | well | {"t1": float(depth), "epochs": 100}
            rows[f"{name} depth={depth}"] = ("acmp", "paper", changes)
    return rows


_EMBEDDINGS = (["features"], ["role"], ["slot"], ["hop"], ["features", "role", "slot", "hop"])
_STAGES: tuple[list[str], ...] = ([], ["attributes"], ["structure"], ["attributes", "structure"])
_graph_bert = partial(_rows, "graph-bert", "authors")
_STUDIES: dict[str, dict[str, _Row]] = {
    "over-smoothing": _over_smoothing(),
    "beta": _rows("acmp", "authors", [{"beta": beta} for beta in (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)]),
    "terms": {
        "ACMP": ("acmp", "paper", {}),
        "no repulsion": ("acmp", "paper", {"beta": 0.0}),
        "no double well": ("acmp", "paper", {"delta": 0.0}),
        # With repulsion, trapping throws a feature that starts outside [-1, 1] to infinity.
        "trapping, no repulsion": ("acmp", "paper", {"trapping": True, "beta": 0.0}),
    },
    "residual": _graph_bert([{"residual": kind} for kind in RESIDUALS]),
    "embedding": _graph_bert([{"residual": "none", "embeddings": each} for each in _EMBEDDINGS]),
    "roles": _graph_bert([{"role_rounds": n, "positions": "sinusoid"} for n in (1, 2, 3)]),
    "context-size": _graph_bert([{"context_size": k} for k in (1, 3, 7, 10, 30, 50)]),
    "pretraining": _graph_bert([{"epochs": 30, "pretrain": stages} for stages in _STAGES]),
    "depth": _graph_bert([{"depth": depth} for depth in (2, 10, 50)]),
}
NAMES = STUDIES
"""The names of the studies: `"energy"`, which `energy` runs, and those that `recipes` describes."""


def recipes(study: str, dataset: Dataset | str | None = None) -> dict[str, Recipe]:
    """Returns the training recipes that a study compares.

    The studies of ACMP are:

    - `"over-smoothing"`: GCN, GAT, GRAND and ACMP at depths, or integration times, from 2 to 32.
    - `"beta"`: the strength of the repulsion.
    - `"terms"`: the equation without repulsion, without the double well, and with trapping.

    The studies of Graph-Bert are:

    - `"residual"`: the three kinds of graph residual.
    - `"embedding"`: each input embedding alone, and all four together.
    - `"roles"`: the number of Weisfeiler-Lehman rounds.
    - `"context-size"`: the number of nodes in a context.
    - `"pretraining"`: the pre-training tasks.
    - `"depth"`: the number of layers.

    Args:
        study: The name of one of the studies above.
        dataset: The data set to train on, or its name. It selects the hyperparameters for that data
            set, as in `train.recipe`.

    Returns:
        A dict of recipes, whose keys say how they differ. Train each with `train.run`.

    Examples:
        >>> gnnjax.studies.recipes("beta", "texas")["beta=0.3"].settings["beta"]
        0.3
    """
    check_choice("study", study, _STUDIES)
    return {
        label: recipe(model, dataset, name=name).replace(changes)
        for label, (model, name, changes) in _STUDIES[study].items()
    }


def energy(*, depth: int = 100, seed: int = 0) -> dict[str, np.ndarray]:
    """Runs ACMP's over-smoothing experiment, which measures the Dirichlet energy against depth.

    The graph has two classes of 50 nodes, with an edge probability of 0.9 within a class and 0.1
    between classes. Each node has two features drawn from `N(±0.5, 2²)`. Nothing is trained. GCN
    and GAT use Glorot-initialised weights and an ELU in each layer, and GRAND and ACMP use GCN's
    edge weights and `alpha=1`.

    Args:
        depth: The number of layers for GCN and GAT, and the final time for GRAND and ACMP.
        seed: The random seed of the graph and the weights.

    Returns:
        A dict from each model's name to its energies `[depth + 1]`, starting with that of the
        input. Plot it with `plot.energy`.
    """
    check_count("depth", depth)
    check_count("seed", seed, minimum=0)
    rng = np.random.default_rng(seed)
    side = np.repeat([-1, 1], 50)
    linked = rng.random((100, 100)) < np.where(side[:, None] == side, 0.9, 0.1)
    features = rng.normal(0.5 * side[:, None], 2, (100, 2)).astype(np.float32)
    graph = make_graph(features, *np.nonzero(np.triu(linked, 1)), undirected=True)
    weights, loops = ops.gcn_weights(graph), ops.gcn_loop_weights(graph)

    def gcn_layer(graph: jraph.GraphsTuple, kernel: jax.Array, _: jax.Array) -> jax.Array:
        z = graph.nodes @ kernel
        return ops.propagate(graph, z, weights) + loops[:, None].astype(z.dtype) * z

    def gat_layer(graph: jraph.GraphsTuple, kernel: jax.Array, a: jax.Array) -> jax.Array:
        return gat.layer(graph, kernel[:, None], a[:1], a[1:]).nodes[:, 0]

    def flow(delta: float, beta: float) -> Any:
        times = np.arange(depth + 1.0)
        options: dict[str, Any] = {"alpha": 1.0, "t1": times[-1], "ts": times, "rtol": 1e-5}
        return acmp.solve(graph, weights, delta=delta, beta=beta, atol=1e-7, **options).ys

    states = {
        "GCN": _stack_layers(gcn_layer, graph, depth, rng),
        "GAT": _stack_layers(gat_layer, graph, depth, rng),
        "GRAND": flow(delta=0.0, beta=0.0),
        "ACMP": flow(delta=1.0, beta=0.0),
        "ACMP, beta=0.1": flow(delta=1.0, beta=0.1),
    }
    energy_of = jax.vmap(lambda x: acmp.dirichlet_energy(graph._replace(nodes=x))[0])
    return {name: np.asarray(energy_of(each)) for name, each in states.items()}


def _stack_layers(
    layer: Callable, graph: jraph.GraphsTuple, depth: int, rng: np.random.Generator
) -> jax.Array:
    def step(x: jax.Array, weights: tuple) -> tuple[jax.Array, jax.Array]:
        x = jax.nn.elu(layer(graph._replace(nodes=x), *weights))
        return x, x

    kernels, vectors = (
        np.float32(np.sqrt(6 / fans) * rng.uniform(-1, 1, (depth, 2, 2))) for fans in (4, 3)
    )
    _, states = jax.lax.scan(step, jnp.asarray(graph.nodes), (kernels, vectors))
    return jnp.concatenate([graph.nodes[None], states])
