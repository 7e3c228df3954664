"""One GAT layer, forward and backward: 64 features to 8 heads of width 8.

Each entrant returns the output, and the gradients of the kernel, both attention vectors and the
features. The peers get their self-loops added beforehand, outside the timing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import jraphx.nn
import numpy as np
import torch
import torch_geometric.nn
from flax import nnx

import gnnjax
from benchmarks import graphs
from benchmarks.harness import Entrant, check_agreement, jax_entrant, race, to_torch, torch_entrant

FEATURES, HEADS, WIDTH = 64, 8, 8
_rng = np.random.default_rng(0)
WEIGHTS = tuple(
    _rng.standard_normal(shape, np.float32) / 8
    for shape in ((FEATURES, HEADS, WIDTH), (HEADS, WIDTH), (HEADS, WIDTH))
)
_PEER_OPTIONS = {"heads": HEADS, "add_self_loops": False, "bias": False}


def layer(rounds: int) -> None:
    for name in ("cora", "pubmed", "large"):
        graph = graphs.named(name)
        loops = np.arange(len(graph.nodes), dtype=np.int32)
        index = np.stack([np.r_[graph.senders, loops], np.r_[graph.receivers, loops]])
        entrants = [
            _ours("gnnjax", graph),
            _pyg(graph.nodes, index, compiled=False),
            _pyg(graph.nodes, index, compiled=True),
            _in_jax("JraphX", _jraphx_layer, graph.nodes, index),
            _in_jax("jraph", _jraph_layer, graph.nodes, index),
        ]
        check_agreement({entrant.name: entrant.run() for entrant in entrants}, 2e-3)
        race(f"GAT layer on {graphs.describe(name, graph)}", entrants, rounds)


def scaling(rounds: int) -> None:
    """The large graph beside a tenth of its edges, a tenth of it all, and ten times it all."""
    entrants = []
    for nodes, edges in ((1, 1), (1, 0.1), (0.1, 0.1), (10, 10)):
        graph = graphs.power_law(int(nodes * graphs.LARGE_NODES), int(edges * graphs.LARGE_PAIRS))
        entrants.append(_ours(graphs.describe("gnnjax", graph), graph))
    race("GAT layer at several sizes", entrants, rounds)


def _in_jax(name: str, function: Callable, nodes: np.ndarray, structure: Any) -> Entrant:
    def both_passes(weights: tuple, nodes: jax.Array, structure: Any) -> tuple:
        out, pull = jax.vjp(lambda w, x: function(w, x, structure), weights, nodes)
        d_weights, d_nodes = pull(out)
        return out, *d_weights, d_nodes

    return jax_entrant(name, both_passes, WEIGHTS, nodes, structure)


def _ours(name: str, graph: jraph.GraphsTuple) -> Entrant:
    def function(weights: tuple, nodes: jax.Array, graph: jraph.GraphsTuple) -> jax.Array:
        return gnnjax.gat.layer(graph._replace(nodes=nodes), *weights).nodes

    return _in_jax(name, function, graph.nodes, graph._replace(nodes=None))


def _jraph_layer(weights: tuple, nodes: jax.Array, index: jax.Array) -> jax.Array:
    (kernel, a_sender, a_receiver), (senders, receivers) = weights, index
    z = jnp.tensordot(nodes, kernel, 1)
    logits = (z * a_sender).sum(-1)[senders] + (z * a_receiver).sum(-1)[receivers]
    attention = jraph.segment_softmax(jax.nn.leaky_relu(logits, 0.2), receivers, len(nodes))
    return jraph.segment_sum(attention[..., None] * z[senders], receivers, len(nodes))


def _jraphx_layer(weights: tuple, nodes: jax.Array, index: jax.Array) -> jax.Array:
    conv = jraphx.nn.GATConv(FEATURES, WIDTH, **_PEER_OPTIONS, rngs=nnx.Rngs(0))
    conv.lin.kernel = nnx.Param(weights[0].reshape(FEATURES, -1))
    conv.att_src, conv.att_dst = map(nnx.Param, weights[1:])
    return conv(nodes, index)


def _pyg(nodes: np.ndarray, index: np.ndarray, *, compiled: bool) -> Entrant:
    conv = torch_geometric.nn.GATConv(FEATURES, WIDTH, **_PEER_OPTIONS)
    conv.lin.weight.data = to_torch(WEIGHTS[0].reshape(FEATURES, -1).T).contiguous()
    conv.att_src.data, conv.att_dst.data = (to_torch(a[None]) for a in WEIGHTS[1:])
    x, edge_index = to_torch(nodes).requires_grad_(), to_torch(index).long()
    forward = torch.compile(conv, dynamic=False) if compiled else conv

    def both_passes() -> tuple:
        out = forward(x, edge_index)
        inputs = (conv.lin.weight, conv.att_src, conv.att_dst, x)
        d_kernel, *others = torch.autograd.grad(out, inputs, out.detach())
        return out.detach(), d_kernel.T, *others

    return torch_entrant("PyG, compiled" if compiled else "PyG", both_passes, compiles=compiled)
