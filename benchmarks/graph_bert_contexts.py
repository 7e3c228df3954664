"""Graph-Bert's contexts on Pubmed's graph, beside PyG's personalised PageRank."""

import numpy as np
import scipy.sparse
import torch
from torch_geometric.utils import get_ppr

import gnnjax
from benchmarks import graphs
from benchmarks.isolated import timed

SIZE, RECALL = 7, 0.99


def contexts(rounds: int) -> None:
    graph = graphs.named("pubmed", features=1)
    adjacency = gnnjax.convert.to_adjacency(graph)
    degrees = adjacency.sum(axis=0)
    targets = np.random.default_rng(0).choice(len(degrees), 1000, replace=False)
    step = scipy.sparse.diags_array(0.85 / degrees) @ adjacency
    exact = term = np.float32(np.arange(len(degrees))[:, None] == targets)
    for _ in range(60):
        exact = exact + (term := step @ term)
    exact[targets, np.arange(len(targets))] = 0

    def recall(chosen: np.ndarray) -> float:
        last = np.partition(exact, -SIZE, axis=0)[-SIZE]
        return (np.take_along_axis(exact.T, chosen, 1) >= last[:, None] * (1 - 1e-5)).mean()

    def ours() -> gnnjax.graph_bert.Context:
        return gnnjax.graph_bert.context(graph, size=SIZE, progress=False)

    found = ours()  # Numba compiles for both sides before the clock starts
    seconds = min(timed(ours)[0] for _ in range(rounds))
    print(
        f"\nContexts on {graphs.describe('pubmed', graph)}\n\n| | time, "
        "s | ratio | recall |\n|---|--:|--:|--:|"
    )
    print(
        f"| gnnjax, with roles and hops | {seconds:.2f} | 1.00 | "
        f"{recall(found.node_ids[targets, 1:]):.3f} |"
    )

    index = torch.tensor(np.stack([graph.senders, graph.receivers])).long()
    get_ppr(index, 0.15, 0.1)
    for eps in (1e-3, 5e-4, 3e-4, 2e-4, 1e-4):  # the loosest that reaches the recall
        ends, values = get_ppr(index, 0.15, eps, torch.tensor(targets))
        scores = np.zeros((len(degrees), len(targets)), np.float32)
        order = np.argsort(targets)
        scores[ends[1], order[np.searchsorted(targets[order], ends[0])]] = (
            values.numpy() / degrees[ends[1]]
        )
        scores[targets, np.arange(len(targets))] = 0
        if (reached := recall(np.argpartition(scores.T, -SIZE, axis=1)[:, -SIZE:])) >= RECALL:
            break
    theirs = timed(lambda: get_ppr(index, 0.15, eps))[0]
    print(
        f"| PyG get_ppr, eps {eps:g} | {theirs:.2f} | {theirs / seconds:.2f} | {reached:.3f} |",
        flush=True,
    )
