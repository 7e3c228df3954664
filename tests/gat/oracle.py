"""GAT and GATv2 in float64 NumPy, with a dense node-by-edge matrix and no segment operations."""

import numpy as np


def dense_gat(graph, weights, self_loops=True, edge_mask=None, negative_slope=0.2):
    """Returns the output, the edges' weights and the self-loops' weights."""
    w = {name: np.asarray(array, np.float64) for name, array in weights.items()}
    x = np.asarray(graph.nodes, np.float64)
    n, e = len(x), len(graph.senders)
    senders, receivers = (np.r_[ends, np.arange(n)] for ends in (graph.senders, graph.receivers))
    active = np.r_[np.ones(e, bool) if edge_mask is None else edge_mask, np.full(n, self_loops)]
    if self_loops:
        active[:e] &= graph.senders != graph.receivers
    incoming = (np.arange(n)[:, None] == receivers) & active  # [N, E + N]

    edge_term = 0
    if "edge_kernel" in w:
        mean = incoming[:, :e] @ graph.edges / np.maximum(incoming[:, :e].sum(1), 1)[:, None]
        edge_term = np.tensordot(np.r_[graph.edges, mean], w["edge_kernel"], 1)

    def leaky(u):
        return np.maximum(u, 0) + negative_slope * np.minimum(u, 0)

    z = np.tensordot(x, w["kernel"], 1) + w.get("sender_bias", 0)
    if "a" in w:
        own = np.tensordot(x, w["receiver_kernel"], 1) + w.get("receiver_bias", 0)
        logits = (leaky(z[senders] + own[receivers] + edge_term) * w["a"]).sum(-1)
    else:
        pair = (z[senders] * w["a_sender"] + z[receivers] * w["a_receiver"]).sum(-1)
        logits = leaky(pair + w.get("score_bias", 0) + edge_term)

    table = incoming[:, :, None] * np.exp(logits)[None]
    table /= np.maximum(table.sum(axis=1, keepdims=True), 1e-300)
    return np.einsum("neh,ehd->nhd", table, z[senders]), table.sum(0)[:e], table.sum(0)[e:]
