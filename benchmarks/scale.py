"""A million nodes, several devices, and many runs."""

import subprocess
import sys
from typing import Any

import jax
import numpy as np
import optax

import gnnjax
from benchmarks import graphs
from benchmarks.isolated import in_new_process, timed

MILLION = (1_000_000, 10_000_000)  # nodes and pairs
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
    for model in ("GAT", "Graph-Bert"):
        (seconds, compiles), peak = in_new_process(_sampled, model)
        name = f"{model}: {TRAINING_NODES // BATCH} batches of {BATCH}; {compiles} new compiles"
        print(f"| {name} | {seconds:.1f} | {peak:.1f} |", flush=True)


def prepare(_: int) -> None:
    seconds, peak = in_new_process(_prepare)
    print(f"\nPreparing 20 million edges takes {seconds:.1f} s; the process peaks at {peak:.1f} GB")


def _prepare() -> float:
    graph = graphs.power_law(*MILLION)
    return timed(lambda: gnnjax.graph.prepare(graph))[0]


def _contexts() -> float:
    graph = graphs.power_law(*MILLION)
    return timed(lambda: gnnjax.graph_bert.context(graph, size=7, progress=False))[0]


def _seconds_an_epoch(model: Any, source: Any, labels: np.ndarray) -> tuple[float, int]:
    """Of a second fit on other batches, and the number of programs that it compiled."""
    nodes = np.arange(len(labels))
    masks = {"train_mask": nodes < TRAINING_NODES, "val_mask": nodes >= len(nodes) - BATCH}
    options = {"optimizer": optax.adam(0.01), "epochs": 1, "progress": False} | masks
    first = gnnjax.train.fit(model, source, labels, **options)
    options["variables"] = first.variables
    gnnjax.train.fit(model, source, labels, **options)  # a start from variables compiles too
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    seconds, second = timed(lambda: gnnjax.train.fit(model, source, labels, seed=1, **options))
    assert second.history["train_loss"][0] < first.history["train_loss"][0]
    return seconds, sum(name.endswith("backend_compile_duration") for name in events)


def _whole_graph() -> float:
    graph = graphs.power_law(*MILLION)
    return _seconds_an_epoch(gnnjax.nn.GAT(8), graph, graph.nodes[:, :8].argmax(axis=1))[0]


def _sampled(name: str) -> tuple[float, int]:
    graph = graphs.power_law(*MILLION)
    if name == "GAT":
        model, sampler = (
            gnnjax.nn.GAT(8),
            gnnjax.sample.NeighborSampler(graph, fanout=(10, 10), batch_size=BATCH),
        )
    else:  # rough contexts, since their cost has a row of its own
        context = gnnjax.graph_bert.context(graph, size=7, tolerance=1, progress=False)
        model, sampler = (
            gnnjax.nn.GraphBert(8),
            gnnjax.sample.ContextSampler(graph, context, batch_size=BATCH),
        )
    return _seconds_an_epoch(model, sampler, graph.nodes[:, :8].argmax(axis=1))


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


def runs(_: int) -> None:
    def seconds(*flags: str) -> float:
        command = [sys.executable, "-m", "gnnjax", "train", "acmp", "texas", *flags]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]

    together, apart = seconds("--runs", "10"), sum(seconds("--seed", str(s)) for s in range(10))
    print(
        f"\nACMP on Texas: --runs 10 takes {together:.0f} s and ten commands {apart:.0f} s, "
        f"{apart / together:.2f} times as long",
        flush=True,
    )
