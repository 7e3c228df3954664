"""One GAT layer, forward and backward: 64 features to 8 heads of width 8.

Each entrant returns the output, and the gradients of the kernel, both attention vectors and the
features. The peers get their self-loops added beforehand, outside the timing.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import jraph
import jraphx.nn
import numpy as np
import torch
import torch_geometric.nn
from flax import nnx

import gnnjax
from benchmarks import graphs, programs
from benchmarks.harness import Entrant, check_agreement, jax_entrant, race, to_torch, torch_entrant

WEIGHTS = programs.GAT_WEIGHTS
FEATURES, HEADS, WIDTH = WEIGHTS[0].shape
_PEER_OPTIONS = {"heads": HEADS, "add_self_loops": False, "bias": False}


def layer(rounds: int) -> None:
    for name in ("cora", "pubmed", "large"):
        graph = graphs.named(name)
        looped = _with_loops(graph)
        entrants = [
            jax_entrant(
                "gnnjax, prepared", programs.gat_layer(), WEIGHTS, gnnjax.graph.prepare(graph)
            ),
            jax_entrant("gnnjax", programs.gat_layer(), WEIGHTS, graph),
            pyg(graph, compiled=False),
            pyg(graph, compiled=True),
            *_dgl(graph),
            jax_entrant("JraphX", programs.layer_passes(_jraphx_layer), WEIGHTS, looped),
            jax_entrant("jraph", programs.layer_passes(_jraph_layer), WEIGHTS, looped),
        ]
        check_agreement({entrant.name: entrant.run() for entrant in entrants}, 2e-3)
        race(f"GAT layer on {graphs.describe(name, graph)}", entrants, rounds)


def scaling(rounds: int) -> None:
    """The large graph beside a tenth of its edges, a tenth of it all, and ten times it all."""
    entrants = []
    for nodes, edges in ((1, 1), (1, 0.1), (0.1, 0.1), (10, 10)):
        graph = graphs.power_law(int(nodes * graphs.LARGE_NODES), int(edges * graphs.LARGE_PAIRS))
        name = graphs.describe("gnnjax", graph)
        entrants.append(jax_entrant(name, programs.gat_layer(), WEIGHTS, graph))
    race("GAT layer at several sizes", entrants, rounds)


def _jraph_layer(weights: tuple, graph: jraph.GraphsTuple) -> jax.Array:
    (kernel, a_sender, a_receiver), (nodes, _, receivers, senders, *_) = weights, graph
    z = jnp.tensordot(nodes, kernel, 1)
    logits = (z * a_sender).sum(-1)[senders] + (z * a_receiver).sum(-1)[receivers]
    attention = jraph.segment_softmax(jax.nn.leaky_relu(logits, 0.2), receivers, len(nodes))
    return jraph.segment_sum(attention[..., None] * z[senders], receivers, len(nodes))


def _jraphx_layer(weights: tuple, graph: jraph.GraphsTuple) -> jax.Array:
    conv = jraphx.nn.GATConv(FEATURES, WIDTH, **_PEER_OPTIONS, rngs=nnx.Rngs(0))
    conv.lin.kernel = nnx.Param(weights[0].reshape(FEATURES, -1))
    conv.att_src, conv.att_dst = map(nnx.Param, weights[1:])
    return conv(graph.nodes, jnp.stack([graph.senders, graph.receivers]))


def _with_loops(graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    loops = np.arange(len(graph.nodes), dtype=np.int32)
    return graph._replace(
        senders=np.r_[graph.senders, loops], receivers=np.r_[graph.receivers, loops]
    )


def _dgl(graph: jraph.GraphsTuple) -> list[Entrant]:
    if not (python := os.environ.get("GNNJAX_DGL_PYTHON")):
        return []
    with tempfile.TemporaryDirectory() as folder:
        weights = dict(zip(("kernel", "a_sender", "a_receiver"), WEIGHTS, strict=True))
        ends = {"senders": graph.senders, "receivers": graph.receivers}
        np.savez(path := Path(folder, "arrays.npz"), nodes=graph.nodes, **ends, **weights)
        command = [python, Path(__file__).with_name("dgl_peer.py"), path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        peer = subprocess.Popen(command, env=os.environ | {"DGLBACKEND": "pytorch"}, **pipes)
        version, results = peer.stdout.readline().strip(), [*np.load(path).values()]

    def run() -> list:
        print(file=peer.stdin, flush=True)
        peer.stdout.readline()
        return results

    return [Entrant(f"DGL {version}", run)]


def pyg(graph: jraph.GraphsTuple, *, compiled: bool) -> Entrant:
    looped = _with_loops(graph)
    nodes, index = graph.nodes, np.stack([looped.senders, looped.receivers])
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
