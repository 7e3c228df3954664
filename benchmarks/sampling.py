"""Cutting mini-batches of sampled neighbourhoods, beside PyG's sampler in C++."""

import numpy as np
import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import gnnjax
from benchmarks import graphs
from benchmarks.harness import Entrant, check_agreement, race

BATCHES = 20


def neighbours(rounds: int) -> None:
    if not torch_geometric.typing.WITH_PYG_LIB:
        print("\n`sampler` needs pyg-lib, which conda-forge and PyG's own index have")
        return
    graph = graphs.power_law(*graphs.MILLION)
    ends = torch.from_numpy(np.stack([graph.senders, graph.receivers]).astype(np.int64))
    data = Data(torch.from_numpy(graph.nodes), ends)
    for size, fanout in ((512, [10, 10]), (1024, [15, 10, 5])):
        targets = np.random.default_rng(0).permutation(len(graph.nodes))[: BATCHES * size]
        ours = gnnjax.sample.NeighborSampler(graph, fanout=fanout, batch_size=size)
        theirs = NeighborLoader(data, fanout, torch.from_numpy(targets), batch_size=size)

        def cut(sampler: gnnjax.sample.Sampler = ours, nodes: np.ndarray = targets) -> tuple:
            sizes = [(b.graph.n_node[0], b.graph.n_edge[0]) for b in sampler.batches(nodes)]
            return tuple(np.sum(sizes, axis=0))

        def load(loader: NeighborLoader = theirs) -> tuple:
            return tuple(np.sum([(b.num_nodes, b.num_edges) for b in loader], axis=0))

        check_agreement({"gnnjax": cut(), "PyG": load()}, 0.01)  # in their nodes and edges
        entrants = [Entrant("gnnjax", cut, repeats=BATCHES), Entrant("PyG", load, repeats=BATCHES)]
        title = f"A batch of {size} with its features, fan-out {fanout}: "
        race(title + graphs.describe("a power law", graph), entrants, rounds)
