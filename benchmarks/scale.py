"""Millions of nodes, hubs, and several devices."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import gnnjax
from benchmarks import graphs, programs
from benchmarks.isolated import in_new_process, timed

TRAINING_NODES, BATCH = 25_600, 512


def million(_: int) -> None:
    print(
        "\nA million nodes and 20 million edges, with 64 features\n\n| | seconds | peak, "
        "GB |\n|---|--:|--:|"
    )
    for name, work in {
        "contexts, roles and hops": _contexts,
        "GAT, 8 x 8: a whole-graph update and validation pass": _whole_graph,
    }.items():
        seconds, peak = in_new_process(work)
        print(f"| {name} | {seconds:.1f} | {peak:.1f} |", flush=True)


def hundred_million(_: int) -> None:
    print("\n20 edges a node and 64 memory-mapped features; one node in 50 is labelled\n")
    print("| | 20 million edges | 100 million | ratio |\n|---|--:|--:|--:|")
    columns = []
    for num_nodes in (1_000_000, 5_000_000):
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak = in_new_process(_sampled, Path(folder, "features.npy"), num_nodes)
        columns.append(seconds | {"peak, GB": peak})
    for name in columns[0]:
        small, large = (column[name] for column in columns)
        print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.1f} |", flush=True)


def _sampled(path: Path, num_nodes: int) -> dict[str, float]:
    rng, seconds = np.random.default_rng(0), {}
    features = np.lib.format.open_memmap(path, "w+", np.float32, (num_nodes, 64))
    rng.standard_normal(dtype=np.float32, out=features)
    labels, part = features[:, :8].argmax(axis=1), rng.permutation(num_nodes)
    labelled = part < num_nodes // 50
    options = {"train_mask": labelled, "val_mask": None, "epochs": 1, "progress": False}
    ends = graphs.power_law_pairs(num_nodes, 10 * num_nodes)

    def step(name: str, function: Any, *arguments: Any, **keywords: Any) -> Any:
        seconds[name], result = timed(lambda: function(*arguments, **keywords))
        return result

    def epoch(name: str, model: Any, sampler: Any) -> Any:
        fit = gnnjax.train.fit
        result = step(name, fit, model, sampler, labels, optimizer=optax.adam(0.01), **options)
        assert result.history["train_loss"][0] < np.log(8)
        return result.variables

    graph = step("`make_graph`", gnnjax.make_graph, features, *ends, undirected=True)
    del ends
    model = programs.SAMPLED_GAT
    sampler = programs.make_sampler(graph)
    variables = epoch("GAT: an epoch", model, sampler)
    logits = step("GAT: predicting every node", gnnjax.train.predict, model, variables, sampler)
    assert gnnjax.train.accuracy(logits, labels, mask=~labelled) > 0.5
    wanted = {"size": 7, "targets": np.flatnonzero(labelled), "progress": False}
    context = step("the labelled nodes' contexts", gnnjax.graph_bert.context, graph, **wanted)
    cutter = step(
        "`ContextSampler`", gnnjax.sample.ContextSampler, graph, context, batch_size=BATCH
    )
    epoch("Graph-Bert: an epoch", gnnjax.nn.GraphBert(8), cutter)
    return seconds


def hubs(rounds: int) -> None:
    def seconds(count: int, stars: int, each: int) -> float:
        """The hubs form a chain, and a leaf links to `each` of them."""
        leaves, rng = np.repeat(np.arange(stars, count), each), np.random.default_rng(0)
        ends = np.r_[leaves, 1:stars], np.r_[rng.integers(stars, size=len(leaves)), : stars - 1]
        graph = gnnjax.make_graph(np.ones((count, 1)), *ends, undirected=True)
        options = {"size": 7, "rounds": 2, "progress": False}
        turns = range(rounds + (count < 100_000))  # the first may compile
        return min(timed(lambda: gnnjax.graph_bert.context(graph, **options))[0] for _ in turns)

    print(
        "\nContexts, roles and hops\n\n| | 10,000 nodes, s | 100,000 | ratio |\n|---|--:|--:|--:|"
    )
    for name, shape in {
        "a star": (1, 1),
        "6 joined": (6, 1),
        "6 that share leaves": (6, 2),
    }.items():
        small, large = (seconds(count, *shape) for count in (10_000, 100_000))
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


def prepare(_: int) -> None:
    seconds, peak = in_new_process(_prepare)
    print(f"\nPreparing 20 million edges takes {seconds:.1f} s; the process peaks at {peak:.1f} GB")


def _prepare() -> float:
    graph = graphs.power_law(*graphs.MILLION)
    return timed(lambda: gnnjax.graph.prepare(graph))[0]


def _contexts() -> float:
    graph = graphs.power_law(*graphs.MILLION)
    return timed(lambda: gnnjax.graph_bert.context(graph, size=7, progress=False))[0]


def _whole_graph() -> float:
    """Of a later fit, which compiles nothing."""
    graph, nodes = graphs.power_law(*graphs.MILLION), np.arange(graphs.MILLION[0])
    masks = {"train_mask": nodes < TRAINING_NODES, "val_mask": nodes >= len(nodes) - BATCH}
    options = {"optimizer": optax.adam(0.01), "epochs": 1, "progress": False} | masks
    labels = graph.nodes[:, :8].argmax(axis=1)
    fit = partial(gnnjax.train.fit, gnnjax.nn.GAT(8), graph, labels, **options)
    first = fit()
    fit(variables=first.variables)  # a start from variables compiles too
    seconds, second = timed(lambda: fit(variables=first.variables))
    assert second.history["train_loss"][0] < first.history["train_loss"][0]
    return seconds


def devices(_: int) -> None:
    print("\nCompiled memory of a gradient on the large graph, for each device\n")
    print("| | 1 device, MB | 4 devices, MB | ratio |\n|---|--:|--:|--:|")
    for name, (one, four) in in_new_process(_memory_by_devices)[0].items():
        print(f"| {name} | {one / 1e6:.0f} | {four / 1e6:.0f} | {one / four:.2f} |", flush=True)


def _memory_by_devices() -> dict[str, tuple[int, int]]:
    jax.config.update("jax_num_cpu_devices", 4)
    graph = graphs.named("large")
    chosen = jax.devices()[:4] if jax.device_count() >= 4 else jax.devices("cpu")
    parts = gnnjax.parallel.partition(graph, jax.make_mesh((4,), ("devices",), devices=chosen))
    models = {"GAT": gnnjax.nn.GAT(8), "ACMP": gnnjax.nn.ACMP(8)}
    return {name: _memory(model, graph, parts) for name, model in models.items()}


def _memory(model: Any, graph: Any, parts: Any) -> tuple[int, int]:
    variables = jax.eval_shape(model.init, jax.random.key(0), graph)

    def alone(variables: Any, graph: Any, node_mask: Any = None) -> jax.Array:
        return (model.apply(variables, graph, node_mask=node_mask).nodes ** 2).sum()

    def spread(variables: Any, parts: Any) -> jax.Array:
        return parts.map(lambda share, v: alone(v, share.graph, share.node_mask), variables).sum()

    one, four = (
        jax.jit(jax.grad(loss)).lower(variables, argument).compile().memory_analysis()
        for loss, argument in ((alone, graph), (spread, parts))
    )
    return tuple(m.temp_size_in_bytes + m.argument_size_in_bytes for m in (one, four))
