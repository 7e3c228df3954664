"""An epoch of the two-layer GAT: one update and one validation pass.

gnnjax runs the paper's recipe through `train.run`, with all three dropouts. PyG's layer has
attention dropout only, to which its usual model adds one mask on each layer's input.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_self_loops

import gnnjax
from benchmarks.harness import Entrant, best_seconds, check_agreement, race, to_torch, torch_entrant
from benchmarks.isolated import timed
from gnnjax.graph._sparse import dense, to_matrix

_PEERS = {"PyG": {}, "PyG, compiled": {"compiled": True}, "PyG, sparse input": {"sparse": True}}


def epoch(rounds: int) -> None:
    for name, epochs in (("cora", 100), ("pubmed", 40)):
        data, recipe = gnnjax.data.load(name), gnnjax.train.recipe("gat", name)
        race(f"GAT epoch on {name}", _entrants(data, recipe, epochs, _PEERS), rounds)


def cliffs(rounds: int) -> None:
    """The same epoch on other graphs, and across the features' density, the heads and the width."""
    pubmed, paper = gnnjax.data.load("pubmed"), gnnjax.train.recipe("gat", "cora")
    draws = np.random.default_rng(0).random((19_717, 500), np.float32)
    cases = {"tolokers": (gnnjax.data.load("tolokers"), {})}
    for path in Path(os.environ.get("GNNJAX_DATA", "")).glob("amazon-photo/*.npz"):
        cases["Amazon Photo"] = gnnjax.data.read_npz(path), {}
    for density in (0.02, 0.19, 0.21, 1.0):
        graph = pubmed.graph._replace(nodes=draws * (draws < density) + np.eye(1, 500, dtype="f"))
        cases[f"pubmed, {density:.0%} non-zero"] = dataclasses.replace(pubmed, graph=graph), {}
    for heads, width in ((1, 64), (3, 7), (4, 64), (16, 4)):
        cases[f"pubmed, {heads} x {width}"] = pubmed, {"heads": heads, "hidden": [width]}
    print("\nGAT epoch\n\n| | gnnjax, ms | PyG | in the system |\n|---|--:|--:|--:|")
    for name, (data, changes) in cases.items():
        entrants = _entrants(data, paper.replace(changes), 20, {"PyG": {}})
        ours, theirs = best_seconds(entrants, rounds)
        before = os.times()
        entrants[0].run()
        user, system = np.subtract(os.times(), before)[:2]
        print(
            f"| {name} | {ours * 1e3:.0f} | {theirs / ours:.1f} | {system / (user + system):.0%} |"
        )


def _entrants(
    data: gnnjax.data.Dataset, recipe: gnnjax.train.Recipe, epochs: int, peers: dict[str, dict]
) -> list[Entrant]:
    """One call of gnnjax's is a whole run of so many epochs, with its set-up and its test."""
    recipe = dataclasses.replace(recipe, patience=None)

    def train(epochs: int) -> gnnjax.train.Run:
        return gnnjax.train.run(dataclasses.replace(recipe, epochs=epochs), data, progress=False)

    jax.clear_caches()
    first, run = timed(lambda: train(1))  # compiles the start, the loop and the test pass
    compile_seconds = first - timed(lambda: train(1))[0]
    entrants = [Entrant("gnnjax", lambda: train(epochs), compile_seconds, None, epochs)]
    # PyG has no bias in the score, so the comparison of logits leaves ours at zero.
    params = {
        name: layer | {"score_bias": 0 * layer["score_bias"]}
        for name, layer in run.fit.variables["params"].items()
    }
    graph = data.graph._replace(nodes=_normalized(data))
    logits = {"gnnjax": [gnnjax.train.predict(run.predictor.model, {"params": params}, graph)]}
    for name, options in peers.items():
        peer = _PyG(data, params, **options)
        logits[name] = [peer.eval()()]
        entrants.append(torch_entrant(name, peer.epoch, compiles="compiled" in options))
    check_agreement(logits, 1e-4)
    return entrants


def _normalized(data: gnnjax.data.Dataset) -> np.ndarray:
    nodes = dense(to_matrix(data.graph.nodes))
    return nodes / np.maximum(abs(nodes).sum(axis=1, keepdims=True), 1e-30)


class _PyG(torch.nn.Module):
    def __init__(
        self, data: gnnjax.data.Dataset, params: Any, compiled: bool = False, sparse: bool = False
    ) -> None:
        super().__init__()
        graph = data.graph
        x = to_torch(_normalized(data))
        self.x = x.to_sparse_csr() if sparse else x
        self.index = add_self_loops(to_torch([graph.senders, graph.receivers]).long())[0]
        self.labels = to_torch(data.labels).long()
        self.train_nodes, self.val_nodes = (
            to_torch(np.flatnonzero(mask)) for mask in (data.train_mask, data.val_mask)
        )
        self.first, self.second = (conv_like(params[name], 0.6) for name in ("layer0", "layer1"))
        self.optimizer = torch.optim.Adam(self.parameters(), 0.005, weight_decay=5e-4, fused=True)
        if compiled:
            self.compile(dynamic=False)

    def forward(self) -> torch.Tensor:
        x = self.x
        if x.layout == torch.sparse_csr:
            values = F.dropout(x.values(), 0.6, self.training)
            x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
        else:
            x = F.dropout(x, 0.6, self.training)
        x = F.elu(self.first(x, self.index))
        out = self.second(F.dropout(x, 0.6, self.training), self.index)
        return out.unflatten(1, (self.second.heads, -1)).mean(1)

    def epoch(self) -> tuple[float, float]:
        self.optimizer.zero_grad()
        F.cross_entropy(self.train()()[self.train_nodes], self.labels[self.train_nodes]).backward()
        self.optimizer.step()
        with torch.no_grad():
            logits, labels = self.eval()()[self.val_nodes], self.labels[self.val_nodes]
            correct = logits.argmax(1) == labels
            return F.cross_entropy(logits, labels).item(), correct.float().mean().item()


def conv_like(params: Any, dropout: float) -> GATConv:
    features, heads, width = params["kernel"].shape
    conv = GATConv(
        features, width, heads, dropout=dropout, add_self_loops=False, residual="residual" in params
    )
    conv.lin.weight.data = to_torch(params["kernel"].reshape(features, -1).T).contiguous()
    conv.att_src.data = to_torch(params["a_sender"][None])
    conv.att_dst.data = to_torch(params["a_receiver"][None])
    conv.bias.data = to_torch(params["bias"].ravel())
    if "residual" in params:
        conv.res.weight.data = to_torch(params["residual"].T).contiguous()
    return conv
