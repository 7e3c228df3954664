"""Whole commands, from the start of Python to its exit."""

import os
import subprocess
import sys
import tempfile

from benchmarks.isolated import timed


def start(rounds: int) -> None:
    print("\nA command that trains for one epoch\n\n| | first, s | second, s | ratio |")
    print("|---|--:|--:|--:|")
    for model in ("gat", "graph-bert", "acmp"):
        turns = [_in_turn([[model, "--set", "epochs=1"]] * 2) for _ in range(rounds)]
        first, second = map(min, zip(*turns, strict=True))
        print(f"| {model} | {first:.1f} | {second:.1f} | {second / first:.2f} |", flush=True)


def runs(_: int) -> None:
    (together,) = _in_turn([["acmp", "texas", "--runs", "10"]])
    apart = sum(_in_turn([["acmp", "texas", "--seed", str(seed)] for seed in range(10)]))
    print(
        f"\nACMP on Texas: --runs 10 takes {together:.0f} s and ten commands {apart:.0f} s, "
        f"{apart / together:.2f} times as long",
        flush=True,
    )


def _in_turn(commands: list[list[str]]) -> list[float]:
    """The seconds of each `gnnjax train`. They share a cache, which starts empty."""
    with tempfile.TemporaryDirectory() as cache:

        def run(arguments: list[str]) -> float:
            command = [sys.executable, "-m", "gnnjax", "train", *arguments]
            options = {"check": True, "capture_output": True}
            environment = os.environ | {"GNNJAX_CACHE": cache}
            return timed(lambda: subprocess.run(command, env=environment, **options))[0]

        return list(map(run, commands))
