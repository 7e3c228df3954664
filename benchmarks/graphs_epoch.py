"""An epoch of a five-layer GAT on NCI1: shuffled batches of 32 graphs, and a validation pass.

PyG has the same network and its `DataLoader`, over graphs whose loops were added beforehand.
"""

from typing import Any

import jax
import jraph
import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import add_self_loops

import gnnjax
from benchmarks.gat_epoch import conv_like
from benchmarks.harness import Entrant, check_agreement, race, to_torch, torch_entrant
from benchmarks.isolated import timed

EPOCHS_A_CALL = 10  # each call also preprocesses, starts anew and reads the test set
NETWORK = {"readout": "mean", "residual": False, "dropout": 0.0}  # the one that _PyG builds


def epoch(rounds: int) -> None:
    data = gnnjax.data.load("nci1")
    recipe = gnnjax.train.recipe("gat", data).replace({"epochs": EPOCHS_A_CALL} | NETWORK)

    def train() -> gnnjax.train.Run:
        return gnnjax.train.run(recipe, data, progress=False)

    first, run = timed(train)
    entrants = [Entrant("gnnjax", train, first - timed(train)[0], None, EPOCHS_A_CALL)]
    # PyG has no bias in the score, so the comparison of logits leaves ours at zero.
    variables = jax.tree_util.tree_map_with_path(
        lambda path, x: x * (path[-1].key != "score_bias"), run.fit.variables
    )
    predictor = run.predictor
    logits = gnnjax.train.predict(predictor.model, variables, data.graph, task=predictor.task)
    results = {"gnnjax": [logits[data.val_mask]]}
    for name, compiled in {"PyG": False, "PyG, compiled": True}.items():
        peer = _PyG(data, variables, recipe.batch_size, compiled)
        results[name] = [peer.validate()[0]]
        entrants.append(torch_entrant(name, peer.epoch, compiles=compiled))
    check_agreement(results, 1e-3)
    race("GAT epoch on NCI1", entrants, rounds)


class _PyG(torch.nn.Module):
    def __init__(
        self, data: gnnjax.data.Dataset, variables: Any, size: int, compiled: bool
    ) -> None:
        super().__init__()
        graphs = _graphs_of(data)
        self.train_batches, self.val_batches = (
            DataLoader([graphs[i] for i in np.flatnonzero(mask)], size, shuffle=shuffle)
            for mask, shuffle in ((data.train_mask, True), (data.val_mask, False))
        )
        params, depth = variables["params"], len(variables["batch_stats"])
        self.convs = torch.nn.ModuleList(conv_like(params[f"layer{i}"], 0) for i in range(depth))
        self.norms = torch.nn.ModuleList(_norm_like(variables, f"norm{i}") for i in range(depth))
        layers = (params[f"layer{depth}"], *params["task_readout"].values())
        self.project, self.hidden, self.output = map(_linear_like, layers)
        self.optimizer = torch.optim.Adam(self.parameters(), 0.003, fused=True)
        if compiled:
            self.compile(dynamic=True)

    def forward(
        self, x: torch.Tensor, index: torch.Tensor, owner: torch.Tensor, count: int
    ) -> torch.Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.relu(norm(conv(x, index)))
        return self.output(F.relu(self.hidden(global_mean_pool(self.project(x), owner, count))))

    def logits(self, batch: Any) -> torch.Tensor:
        return self(batch.x, batch.edge_index, batch.batch, batch.num_graphs)

    def epoch(self) -> tuple[float, float]:
        self.train()
        for batch in self.train_batches:
            self.optimizer.zero_grad()
            F.cross_entropy(self.logits(batch), batch.y).backward()
            self.optimizer.step()
        logits, labels = self.validate()
        return F.cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).sum().item()

    @torch.no_grad()
    def validate(self) -> tuple[torch.Tensor, torch.Tensor]:
        self.eval()
        logits, labels = zip(*((self.logits(b), b.y) for b in self.val_batches), strict=True)
        return torch.cat(logits), torch.cat(labels)


def _graphs_of(data: gnnjax.data.Dataset) -> list[Data]:
    graphs = []
    own = jax.tree.map(np.copy, data.graph)  # jraph renumbers the ends in place
    for graph, label in zip(jraph.unbatch_np(own), data.labels, strict=True):
        index = to_torch([graph.senders, graph.receivers]).long()
        index = add_self_loops(index, num_nodes=len(graph.nodes))[0]
        graphs.append(Data(to_torch(graph.nodes), index, y=to_torch([label]).long()))
    return graphs


def _norm_like(variables: Any, name: str) -> torch.nn.BatchNorm1d:
    mean, variance = variables["batch_stats"][name]
    norm = torch.nn.BatchNorm1d(len(mean), device=to_torch(mean).device)
    norm.running_mean, norm.running_var = to_torch(mean), to_torch(variance)
    norm.weight.data, norm.bias.data = (
        to_torch(variables["params"][f"{name}_{part}"]) for part in ("scale", "bias")
    )
    return norm


def _linear_like(params: Any) -> torch.nn.Linear:
    linear = torch.nn.Linear(*params["kernel"].shape)
    linear.weight.data = to_torch(params["kernel"].T).contiguous()
    linear.bias.data = to_torch(params["bias"])
    return linear
