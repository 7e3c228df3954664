"""Training on sampled neighbourhoods, and predicting through the sampler.

The model is two GAT layers of 8 heads of 8 with residuals, and a linear output. The graph has a
million nodes and 20 million edges, and a batch has 512 targets and a fan-out of 10 and 10.
"""

import importlib.util
from typing import Any

import jax
import jraph
import numpy as np
import optax

import gnnjax
from benchmarks import graphs, programs
from benchmarks.harness import Entrant, check_agreement, jax_entrant, race

STEPS = 200


def step(rounds: int) -> None:
    graph = graphs.power_law(*graphs.MILLION)
    title = "A sampled training step, with its sampling, on " + graphs.describe("a graph", graph)
    race(title, make_step_entrants(graph), rounds)


def prediction(rounds: int) -> None:
    graph = graphs.power_law(*graphs.MILLION)
    title = "Predicting every node of " + graphs.describe("a graph", graph)
    race(title, make_prediction_entrants(graph), rounds)


def make_step_entrants(graph: jraph.GraphsTuple) -> list[Entrant]:
    """Makes gnnjax's `fit` for an epoch, and PyG's loops if PyG is installed. They must agree."""
    model = programs.SAMPLED_GAT
    sampler = programs.make_sampler(graph)
    labels = graph.nodes[:, : model.num_classes].argmax(axis=1)
    train_mask = np.arange(len(labels)) < STEPS * sampler.batch_size
    options = {"optimizer": optax.adam(0.01), "epochs": 1, "progress": False}

    def fit() -> Any:
        return gnnjax.train.fit(
            model, sampler, labels, train_mask=train_mask, val_mask=None, **options
        )

    fit()  # this call compiles
    entrants = [Entrant("gnnjax", fit, repeats=STEPS)]
    if importlib.util.find_spec("torch_geometric") is None:
        return entrants
    from benchmarks import sampled_pyg

    batch = next(sampler.batches())
    # The first weights, in which the scores' bias, which PyG lacks, is 0.
    params = jax.jit(model.init)(jax.random.key(0), batch.graph)["params"]
    logits = model.apply({"params": params}, batch.graph, sampled_hops=batch.sampled_hops).nodes
    for name, trimming in sampled_pyg.TRIMMINGS.items():
        peer = sampled_pyg.GAT(params, trimming)
        check_agreement({"gnnjax": [logits], name: [peer(*sampled_pyg.convert(batch))]}, 2e-3)
        epoch = sampled_pyg.make_epoch(peer, sampler, labels, np.flatnonzero(train_mask))
        entrants.append(Entrant(name, epoch, repeats=STEPS))
    return entrants


def make_prediction_entrants(graph: jraph.GraphsTuple) -> list[Entrant]:
    """Makes the compiled model on the whole graph, and `predict` by layers. They must agree."""
    model = programs.SAMPLED_GAT
    sampler = programs.make_sampler(graph)
    variables = jax.jit(model.init)(jax.random.key(0), next(sampler.batches()).graph)

    def apply(variables: Any, graph: jraph.GraphsTuple) -> jax.Array:
        return model.apply(variables, graph).nodes

    entrants = [
        jax_entrant("the whole graph, compiled", apply, variables, graph),
        Entrant("through the sampler", lambda: gnnjax.train.predict(model, variables, sampler)),
    ]
    check_agreement({entrant.name: [entrant.run()] for entrant in entrants}, 1e-4)
    return entrants
