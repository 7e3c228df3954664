"""An epoch of the two-layer GAT on Cora: one update and one validation pass.

gnnjax runs the paper's recipe through `train.run`, with all three dropouts. PyG's layer has
attention dropout only, to which its usual model adds one mask on each layer's input.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_self_loops

import gnnjax
from benchmarks.harness import Entrant, check_agreement, race, to_torch, torch_entrant
from benchmarks.isolated import timed

EPOCHS_A_CALL = 100


def epoch(rounds: int) -> None:
    cora = gnnjax.data.load("cora")
    recipe = dataclasses.replace(gnnjax.train.recipe("gat", "cora"), patience=None)

    def train(epochs: int) -> gnnjax.train.Run:
        return gnnjax.train.run(dataclasses.replace(recipe, epochs=epochs), cora, progress=False)

    jax.clear_caches()
    first, run = timed(lambda: train(1))  # compiles the start, the loop and the test pass
    compile_seconds = first - timed(lambda: train(1))[0]
    entrants = [
        Entrant("gnnjax", lambda: train(EPOCHS_A_CALL), compile_seconds, None, EPOCHS_A_CALL)
    ]
    # PyG has no bias in the score, so the comparison of logits leaves ours at zero.
    params = {
        name: layer | {"score_bias": 0 * layer["score_bias"]}
        for name, layer in run.fit.variables["params"].items()
    }
    graph = cora.graph._replace(
        nodes=cora.graph.nodes / cora.graph.nodes.sum(axis=1, keepdims=True)
    )
    logits = {"gnnjax": [gnnjax.train.predict(run.predictor.model, {"params": params}, graph)]}
    for name, options in {
        "PyG": {},
        "PyG, compiled": {"compiled": True},
        "PyG, sparse input": {"sparse": True},
    }.items():
        peer = _PyG(cora, params, **options)
        logits[name] = [peer.eval()()]
        entrants.append(torch_entrant(name, peer.epoch, compiles="compiled" in options))
    check_agreement(logits, 1e-4)
    race("GAT epoch on Cora", entrants, rounds)


class _PyG(torch.nn.Module):
    def __init__(
        self, data: gnnjax.data.Dataset, params: Any, compiled: bool = False, sparse: bool = False
    ) -> None:
        super().__init__()
        graph = data.graph
        x = to_torch(graph.nodes / graph.nodes.sum(axis=1, keepdims=True))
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
        return self.second(F.dropout(x, 0.6, self.training), self.index)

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
