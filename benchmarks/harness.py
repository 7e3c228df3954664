"""Timing gnnjax beside its peers, and checking that they compute the same thing."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from benchmarks.isolated import timed

# After a turn, idle threads still spin and the kernel is still reclaiming the freed memory. Either
# would slow the next entrant.
_SETTLE_SECONDS, _SETTLE_SECONDS_A_GB = 0.05, 1.5
_TURN_SECONDS = 1.0


@dataclasses.dataclass
class Entrant:
    """One implementation of a workload. `run` returns arrays, and blocks until they are ready."""

    name: str
    run: Callable[[], Any]
    compile_seconds: float | None = None
    scratch_bytes: int | None = None
    repeats: int = 1  # how many times one call does the workload


def jax_entrant(name: str, function: Callable, *arguments: Any) -> Entrant:
    """All arguments are traced, the graph too, so nothing is folded in at compile time."""
    arguments = jax.device_put(arguments)
    seconds, compiled = timed(lambda: jax.jit(function).lower(*arguments).compile())
    scratch = compiled.memory_analysis().temp_size_in_bytes
    return Entrant(name, lambda: jax.block_until_ready(compiled(*arguments)), seconds, scratch)


def torch_entrant(name: str, function: Callable[[], Any], *, compiles: bool = False) -> Entrant:
    import torch  # here and below, so that gnnjax's side runs without it

    def run() -> Any:
        result = function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    first, _ = timed(run)
    compile_seconds = first - timed(run)[0] if compiles else None
    return Entrant(name, run, compile_seconds, _torch_peak_bytes(run))


def to_torch(array: Any) -> Any:
    import torch

    return torch.tensor(np.asarray(array), device="cuda" if torch.cuda.is_available() else "cpu")


def check_agreement(results: dict[str, Any], tolerance: float) -> None:
    """Stops unless each entrant's arrays are within a relative `tolerance` of the first's."""
    ours, *_ = results.values()
    for name, theirs in results.items():
        if not (error := error_of(ours, theirs)) <= tolerance:
            raise SystemExit(f"{name} disagrees: relative error {error:.1e}")


def error_of(expected: Sequence[Any], found: Sequence[Any]) -> float:
    """The largest relative error of any of the arrays, or NaN."""
    errors = []
    for pair in zip(expected, found, strict=True):
        a, b = (np.float64(x.detach().cpu() if hasattr(x, "detach") else x).ravel() for x in pair)
        errors.append(np.linalg.norm(a - b) / np.linalg.norm(a))
    return float(np.max(errors))


def best_seconds(entrants: Sequence[Entrant], rounds: int) -> list[float]:
    """The entrants take turns, so that a slow spell of the machine falls on all of them."""
    best = [float("inf")] * len(entrants)
    for _ in range(rounds):
        for index, entrant in enumerate(entrants):
            turn: list[float] = []
            while sum(turn) < _TURN_SECONDS:
                turn.append(timed(entrant.run)[0])
            best[index] = min(best[index], min(turn) / entrant.repeats)
            time.sleep(_SETTLE_SECONDS + _SETTLE_SECONDS_A_GB * (entrant.scratch_bytes or 0) / 1e9)
    return best


def race(title: str, entrants: Sequence[Entrant], rounds: int) -> list[float]:
    """Prints a table and returns each entrant's best seconds. The first is the reference."""
    best = best_seconds(entrants, rounds)
    print(f"\n{title}\n\n| | time, ms | ratio | compile, s | scratch, MB |\n|---|--:|--:|--:|--:|")
    for entrant, seconds in zip(entrants, best, strict=True):
        compiling = "" if entrant.compile_seconds is None else f"{entrant.compile_seconds:.1f}"
        scratch = "" if entrant.scratch_bytes is None else f"{entrant.scratch_bytes / 1e6:.0f}"
        cells = (entrant.name, f"{seconds * 1e3:.1f}", f"{seconds / best[0]:.2f}")
        print(f"| {' | '.join((*cells, compiling, scratch))} |", flush=True)
    return best


def _torch_peak_bytes(run: Callable[[], Any]) -> int:
    import torch

    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events), default=0)
