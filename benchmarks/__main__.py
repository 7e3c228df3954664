"""Runs gnnjax beside its peers. Needs the `bench` extra: python -m benchmarks [WORKLOAD ...]"""

import argparse
import importlib
import importlib.util
import os
import warnings
from importlib.metadata import version

import jax

WORKLOADS = {
    "accelerator": "accelerator.check_and_race",
    "gat-layer": "gat_layer.layer",
    "gat-scaling": "gat_layer.scaling",
    "gat-epoch": "gat_epoch.epoch",
    "gat-cliffs": "gat_epoch.cliffs",
    "graphs-epoch": "graphs_epoch.epoch",
    "attention": "attention.layer",
    "acmp-gcn": "acmp_solve.gcn",
    "acmp-gat": "acmp_solve.gat",
    "acmp-times": "acmp_solve.many_times",
    "acmp-large": "acmp_solve.large",
    "contexts": "graph_bert_contexts.contexts",
    "graph-bert-epoch": "graph_bert_epoch.epoch",
    "graph-bert-batch": "graph_bert_epoch.batch",
    "reading": "reading.edges",
    "reading-text": "reading.text",
    "sampler": "sampling.neighbours",
    "sampled-step": "sampled_training.step",
    "sampled-prediction": "sampled_training.prediction",
    "prepare": "scale.prepare",
    "h100": "h100.report",
    "million": "scale.million",
    "hundred-million": "scale.hundred_million",
    "hubs": "scale.hubs",
    "devices": "scale.devices",
    "traffic": "traffic.traffic",
    "start": "commands.start",
    "runs": "commands.runs",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"{', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each entrant")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    warnings.filterwarnings("ignore", message="Sparse (CSR|invariant)")
    present = filter(importlib.util.find_spec, ("jax", "torch", "torch_geometric", "jraphx"))
    packages = ", ".join(f"{package} {version(package)}" for package in present)
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores; {packages}")
    for name in arguments.workloads or WORKLOADS:
        module, function = WORKLOADS[name].split(".")
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(arguments.rounds)


if __name__ == "__main__":
    main()
