"""The bytes that a device sends for a GAT layer's gradient, counted from the compiled program."""

import math
import re
from typing import Any

import jax
import jraph
import numpy as np

import gnnjax
from benchmarks.isolated import in_new_process

KINDS = ("grid", "communities", "no locality")
NODES, DEVICES = 90_000, (2, 4, 8, 16)


def traffic(_: int) -> None:
    print(f"\nMB that a device sends for a GAT layer's gradient, on {NODES:,} nodes\n")
    print(f"| Devices | {' | '.join(map(str, DEVICES))} |\n|---|{'--:|' * len(DEVICES)}")
    for kind, sizes in in_new_process(_table)[0].items():
        print(f"| {kind} | {' | '.join(f'{size / 1e6:.2f}' for size in sizes)} |")


def _table() -> dict[str, list[float]]:
    jax.config.update("jax_num_cpu_devices", max(DEVICES))
    return {kind: [of_a_layer(shuffled(kind, NODES), n) for n in DEVICES] for kind in KINDS}


def shuffled(kind: str, count: int) -> jraph.GraphsTuple:
    """A square grid; 100 communities that hold 99% of the edges; or edges drawn evenly."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(count, size=(2, 5 * count))
    if kind == "grid":
        ids = np.arange(count).reshape(math.isqrt(count), -1)
        a, b = np.r_[ids[:-1].flat, ids[:, :-1].flat], np.r_[ids[1:].flat, ids[:, 1:].flat]
    elif kind == "communities":
        b = np.where(rng.random(len(a)) < 0.01, b, b - b % 100 + a % 100)
    order, nodes = rng.permutation(count), rng.standard_normal((count, 4), np.float32)
    return gnnjax.make_graph(nodes, order[a], order[b], undirected=True)


def of_a_layer(graph: jraph.GraphsTuple, devices: int) -> float:
    layer = gnnjax.nn.GATLayer(8, heads=8)
    mesh = jax.make_mesh((devices,), ("devices",), devices=jax.devices("cpu")[:devices])

    def loss(variables: Any, parts: Any) -> jax.Array:
        return (parts.map(lambda p, v: layer.apply(v, p.graph).nodes, variables) ** 2).sum()

    variables = jax.eval_shape(layer.init, jax.random.key(0), graph)
    program = jax.jit(jax.grad(loss)).lower(variables, gnnjax.parallel.partition(graph, mesh))
    return bytes_sent(program.compile().as_text(), devices)


def bytes_sent(program: str, devices: int) -> float:
    """By one device. A loop counts for each turn, and a conditional as its costliest branch."""
    bodies = dict(re.findall(r"^(ENTRY|%\S+) .*\{\n((?:  .*\n)+)", program, re.MULTILINE))
    others = (devices - 1) / devices
    shares = {"all-to-all": others, "all-gather": others, "all-reduce": 2 * others}
    shares |= {"collective-permute": 1, "reduce-scatter": devices - 1}

    def of_line(line: str) -> float:
        if found := re.search(rf" = (.*?) ({'|'.join(shares)})\(", line):
            arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", found[1])
            sizes = (int(n or 8) * math.prod(map(int, re.findall(r"\d+", s))) for n, s in arrays)
            return shares[found[2]] * sum(sizes) / 8
        if re.search(r" = \(pred\[\], .* while\(", line):
            return 0  # a CPU's second try at a softmax, which only extreme scores need
        called = [name for name in re.findall(r"%[\w.-]+", line) if name in bodies]
        most = max((of_body(name) for name in called), default=0)
        if most and " while(" in line:
            return most * int(re.findall(r'"known_trip_count":\{"n":"(\d+)"', line)[0])
        return most

    def of_body(name: str) -> float:
        return sum(map(of_line, bodies[name].splitlines()))

    return of_body("ENTRY")
