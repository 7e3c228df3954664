"""Whole commands, from the start of Python to its exit."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial

from benchmarks.isolated import timed

# What a user of PyG waits for: a GAT like ours takes one step, on a graph of the default size.
_PYG_SCRIPT = """
import torch
from torch_geometric.nn import GATConv

x = torch.randn(1000, 32)
edges = torch.randint(1000, (2, 10_000))
labels = torch.randint(4, (1000,))
layers = torch.nn.ModuleList([GATConv(32, 8, heads=8, dropout=0.6), GATConv(64, 4, dropout=0.6)])
optimizer = torch.optim.Adam(layers.parameters())
hidden = torch.nn.functional.elu(layers[0](x, edges))
torch.nn.functional.cross_entropy(layers[1](hidden, edges), labels).backward()
optimizer.step()
"""
_MODELS = ("gat", "graph-bert", "acmp")


def start(rounds: int) -> None:
    """Races a first and a second start of each model, and `--help`, against a script for PyG."""
    seconds = defaultdict(list)
    for _ in range(rounds):
        seconds["PyG"].append(_time_python(["-c", _PYG_SCRIPT]))
        seconds["help"].append(_time_python(["-m", "gnnjax", "train", "--help"]))
        for model in _MODELS:
            first, second = _in_turn([[model, "generated", "--set", "epochs=1"]] * 2)
            seconds[f"first {model}"].append(first)
            seconds[f"second {model}"].append(second)

    best = {name: min(each) for name, each in seconds.items()}
    peer = best["PyG"]
    print(f"\nA command that trains for one epoch; a PyG script takes a GAT's step in {peer:.1f} s")
    print("\n| | first, s | second, s | first / PyG | second / PyG |")
    print("|---|--:|--:|--:|--:|")
    for model in _MODELS:
        first = best[f"first {model}"]
        second = best[f"second {model}"]
        ratios = f"{first / peer:.2f} | {second / peer:.2f}"
        print(f"| {model} | {first:.1f} | {second:.1f} | {ratios} |")
    print(f"\n--help takes {best['help']:.2f} s, {best['help'] / peer:.2f} of PyG's", flush=True)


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
        return [
            _time_python(["-m", "gnnjax", "train", *arguments], GNNJAX_CACHE=cache)
            for arguments in commands
        ]


def _time_python(arguments: list[str], **variables: str) -> float:
    """Returns the seconds that a new Python takes, with these variables in its environment."""
    command = [sys.executable, *arguments]
    environment = os.environ | variables
    run = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
    return timed(run)[0]
