"""On whatever device is there: each kernel against the CPU's result, and then against the clock.

Forward and backward, on the large graph; ACMP on a graph of Pubmed's size. Then come sampled
training and prediction on a million nodes. It needs no data set, and races PyG only if that is
installed.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import gnnjax
from benchmarks import graphs, programs, sampled_training
from benchmarks.harness import Entrant, best_seconds, error_of, jax_entrant


def check_and_race(rounds: int) -> None:
    rng, large = np.random.default_rng(0), graphs.named("large")
    medium = graphs.power_law(19_717, 44_324)
    kernels = tuple(rng.standard_normal((3, 64, 8, 8), np.float32) / 8)
    weights = np.asarray(gnnjax.ops.gcn_weights(medium))
    terms = (weights, np.full(64, 0.5, np.float32), np.full(64, 0.1, np.float32))

    def solve(terms: tuple, graph: Any) -> tuple:
        return programs.acmp_solve(graph, *terms)

    rows = [
        _row("GAT layer", programs.gat_layer(), programs.GAT_WEIGHTS, large, rounds),
        _row("attention of one's own", programs.attention_layer(), kernels, large, rounds),
        _row("ACMP's solve", solve, terms, medium, rounds),
    ]
    print("\n| | error | prepared, ms | not prepared | PyG | PyG, compiled | compile, s |")
    print("|---|--:|--:|--:|--:|--:|--:|", *(f"| {' | '.join(row)} |" for row, _ in rows), sep="\n")
    if not all(agrees for _, agrees in rows):
        raise SystemExit("a kernel disagrees with the CPU")
    sampled_training.step(rounds)
    sampled_training.prediction(rounds)


def _row(
    name: str, program: Callable, weights: tuple, graph: Any, rounds: int
) -> tuple[list, bool]:
    with jax.default_device(jax.devices("cpu")[0]):
        # An export holds the portable kernel, so that on a CPU too the check is against another.
        reference = jax.export.export(jax.jit(program), platforms=["cpu"])(weights, graph)
        expected = jax.device_get(reference.call(weights, graph))
    ours = [jax_entrant(name, program, weights, x) for x in (gnnjax.graph.prepare(graph), graph)]
    error = max(error_of(expected, entrant.run()) for entrant in ours)
    first, *others = best_seconds(ours + _peers(name, weights, graph), rounds)
    ratios = [f"{seconds / first:.2f}x" for seconds in others] + [""] * (3 - len(others))
    cells = [name, f"{error:.0e}", f"{first * 1e3:.1f}", *ratios, f"{ours[0].compile_seconds:.1f}"]
    # Rounding can change an adaptive solver's steps.
    return cells, error < (2e-2 if "ACMP" in name else 1e-3)


def _peers(name: str, weights: tuple, graph: Any) -> list[Entrant]:
    if not all(map(importlib.util.find_spec, ("torch_geometric", "torchdiffeq", "jraphx"))):
        return []
    from benchmarks import acmp_solve, attention, gat_layer

    if "ACMP" in name:
        return [acmp_solve.by_torchdiffeq(name, graph, acmp_solve.csr(graph, weights[0]))]
    if "GAT" in name:
        return [gat_layer.pyg(graph, compiled=each) for each in (False, True)]
    return [attention.pyg(graph, weights, compiled=each) for each in (False, True)]
