"""The papers' experiments. `gnnjax study NAME` prints each."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import acmp, gat, ops
from gnnjax._arrays import check_choice, check_count
from gnnjax.graph._build import make_graph
from gnnjax.graph_bert._encoder import RESIDUALS
from gnnjax.train import Recipe, recipe

__all__ = ["NAMES", "energy", "recipes"]

# For each study: the model, its recipe, and the changes that make each row.
_STUDIES: dict[str, tuple[str, str, list[dict[str, Any]]]] = {
    "beta": ("acmp", "authors", [{"beta": beta} for beta in (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)]),
    "residual": ("graph-bert", "authors", [{"residual": kind} for kind in RESIDUALS]),
    "embedding": (
        "graph-bert",
        "authors",
        [
            {"residual": "none", "embeddings": names}
            for names in (
                ["features"],
                ["role"],
                ["slot"],
                ["hop"],
                ["features", "role", "slot", "hop"],
            )
        ],
    ),
    "context-size": ("graph-bert", "authors", [{"context_size": k} for k in (1, 3, 7, 10, 30, 50)]),
    "pretraining": (
        "graph-bert",
        "authors",
        [
            {"epochs": 30, "pretrain": stages}
            for stages in ([], ["attributes"], ["structure"], ["attributes", "structure"])
        ],
    ),
    "depth": ("graph-bert", "authors", [{"depth": depth} for depth in (2, 10, 50)]),
}
NAMES = ("energy", *_STUDIES)


def recipes(study: str, dataset: str | None = None) -> dict[str, Recipe]:
    """The recipes that a study compares, under labels that say how they differ.

    Example:
        >>> gnnjax.studies.recipes("beta", "texas")["beta=0.3"].settings["beta"]
        0.3
    """
    check_choice("study", study, _STUDIES)
    model, name, rows = _STUDIES[study]
    start = recipe(model, dataset, name=name)
    return {" ".join(f"{k}={v}" for k, v in row.items()): start.replace(row) for row in rows}


def energy(*, depth: int = 100, seed: int = 0) -> dict[str, np.ndarray]:
    """ACMP's over-smoothing experiment: the Dirichlet energy from 0 to `depth` layers or times.

    The graph has two classes of 50 nodes, linked with probability 0.9 within and 0.1 across, and
    two features drawn from N(±0.5, 2²). Nothing is trained. GCN and GAT get Glorot weights and
    an ELU in each layer; GRAND and ACMP get GCN's edge weights and alpha = 1.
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
