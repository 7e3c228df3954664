"""PyG's side of sampled training, with its layers trimmed in two ways.

Its batches come from gnnjax's sampler, in a thread as ours do. That sampler is faster than PyG's
own, as the `sampler` workload shows, and needs no pyg-lib.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch_geometric.nn import GATConv
from torch_geometric.utils import trim_to_layer

from benchmarks.harness import to_torch
from gnnjax.sample import Batch, Sampler

# `trim_to_layer` still computes a row for each sender. Bipartite layers compute only the receivers.
TRIMMINGS = {"PyG, trim_to_layer": "senders", "PyG, also bipartite": "receivers"}
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class GAT(torch.nn.Module):
    """The same network as `programs.SAMPLED_GAT`, with its weights but for the scores' bias."""

    def __init__(self, params: dict[str, Any], trimming: str) -> None:
        super().__init__()
        self.trimming = trimming
        self.convs = torch.nn.ModuleList(_make_conv(params[f"layer{index}"]) for index in (0, 1))
        self.output = torch.nn.Linear(*params["layer2"]["kernel"].shape)
        self.output.weight.data = to_torch(params["layer2"]["kernel"].T)
        self.output.bias.data = to_torch(params["layer2"]["bias"])

    def forward(
        self, x: torch.Tensor, edge_index: torch.Tensor, nodes: list[int], edges: list[int]
    ) -> torch.Tensor:
        """Gives the targets' logits. `nodes` and `edges` count what each hop has added."""
        for index, conv in enumerate(self.convs):
            if self.trimming == "senders":
                x, edge_index, _ = trim_to_layer(index, nodes, edges, x, edge_index)
                x = conv(x, edge_index)
            else:
                hops = len(edges) - index
                x = conv((x, x[: sum(nodes[:hops])]), edge_index[:, : sum(edges[:hops])])
            x = torch.nn.functional.elu(x)
        return self.output(x[: nodes[0]])


def convert(batch: Batch) -> tuple[torch.Tensor, torch.Tensor, list[int], list[int]]:
    """Returns the arguments of `GAT.forward` for a batch, without its padding."""
    graph = batch.graph
    edges_within = [int(hop.mask.sum()) for hop in batch.sampled_hops]
    nodes_within = [int(batch.mask.sum())]
    for count in edges_within:
        nodes_within.append(max(nodes_within[-1], int(graph.senders[:count].max()) + 1))
    endpoints = np.stack([graph.senders, graph.receivers])[:, : edges_within[-1]]
    return (
        torch.from_numpy(graph.nodes[: nodes_within[-1]]).to(_DEVICE),
        torch.from_numpy(endpoints).to(_DEVICE, torch.long),
        np.diff(nodes_within, prepend=0).tolist(),
        np.diff(edges_within, prepend=0).tolist(),
    )


def make_epoch(
    model: GAT, sampler: Sampler, labels: np.ndarray, nodes: np.ndarray
) -> Callable[[], float]:
    """Makes the function that trains on each of `nodes` once, and returns the last loss."""
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def epoch() -> float:
        batches = sampler.batches(nodes, seed=0)
        with ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(next, batches, None)
            while (batch := upcoming.result()) is not None:
                upcoming = pool.submit(next, batches, None)
                logits = model(*convert(batch))
                loss = torch.nn.functional.cross_entropy(logits, to_torch(labels[batch.nodes]))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return loss.item()

    return epoch


def _make_conv(weights: dict[str, Any]) -> GATConv:
    """Makes PyG's layer with the weights of one of ours."""
    in_features, heads, width = weights["kernel"].shape
    conv = GATConv(in_features, width, heads=heads, residual=True)
    conv.lin.weight.data = to_torch(weights["kernel"].reshape(in_features, -1).T)
    conv.res.weight.data = to_torch(weights["residual"].T)
    conv.att_src.data = to_torch(weights["a_sender"][None])
    conv.att_dst.data = to_torch(weights["a_receiver"][None])
    conv.bias.data = to_torch(weights["bias"].ravel())
    return conv
