"""A layer as a user would write it, forward and backward: dot-product attention on 64 features.

Each entrant returns the output, and the gradients of the three kernels and the features.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import torch
import torch_geometric.nn

import gnnjax
from benchmarks import graphs
from benchmarks.harness import Entrant, check_agreement, jax_entrant, race, to_torch, torch_entrant
from benchmarks.programs import attention_layer, dot_product_attention

FEATURES, HEADS = 64, 8


def layer(rounds: int) -> None:
    graph = graphs.named("large", FEATURES)
    for width in (8, 16):
        shape = (3, FEATURES, HEADS, width)
        kernels = tuple(np.random.default_rng(0).standard_normal(shape, np.float32) / 8)
        entrants = [
            jax_entrant(
                "gnnjax, prepared", attention_layer(), kernels, gnnjax.graph.prepare(graph)
            ),
            jax_entrant("gnnjax", attention_layer(), kernels, graph),
            pyg(graph, kernels, compiled=False),
            pyg(graph, kernels, compiled=True),
            jax_entrant("jraph", attention_layer(_by_segments), kernels, graph),
        ]
        check_agreement({entrant.name: entrant.run() for entrant in entrants}, 5e-3)
        title = f"Dot-product attention, {HEADS} x {width}, on {graphs.describe('large', graph)}"
        race(title, entrants, rounds)
        ours, theirs = (_scratch(f, graph, width) for f in (dot_product_attention, _by_segments))
        print(
            f"\nThe attention's gradient alone, from given queries, keys and values: "
            f"{ours / 1e6:.0f} MB of scratch, and jraph {theirs / 1e6:.0f} MB, "
            f"{theirs / ours:.1f} times as much"
        )


def _by_segments(graph: jraph.GraphsTuple, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    logits = (q[graph.receivers] * k[graph.senders]).sum(-1) / q.shape[-1] ** 0.5
    weights = jraph.segment_softmax(logits, graph.receivers, len(q))
    return jraph.segment_sum(weights[..., None] * v[graph.senders], graph.receivers, len(q))


def _scratch(attention: Callable, graph: jraph.GraphsTuple, width: int) -> int:
    def loss(graph: jraph.GraphsTuple, *tables: jax.Array) -> jax.Array:
        return (attention(graph, *tables) ** 2).sum()

    table = jax.ShapeDtypeStruct((len(graph.nodes), HEADS, width), jnp.float32)
    program = jax.jit(jax.grad(loss, (1, 2, 3))).lower(graph, table, table, table).compile()
    return program.memory_analysis().temp_size_in_bytes


def pyg(graph: jraph.GraphsTuple, kernels: Any, *, compiled: bool) -> Entrant:
    options = {"heads": HEADS, "root_weight": False, "bias": False}
    conv = torch_geometric.nn.TransformerConv(FEATURES, kernels[0].shape[-1], **options)
    maps = (conv.lin_query, conv.lin_key, conv.lin_value)
    for linear, kernel in zip(maps, kernels, strict=True):
        linear.weight.data = to_torch(kernel.reshape(FEATURES, -1).T).contiguous()
    x, index = (
        to_torch(graph.nodes).requires_grad_(),
        to_torch([graph.senders, graph.receivers]).long(),
    )
    forward = torch.compile(conv, dynamic=False) if compiled else conv

    def both_passes() -> tuple:
        out = forward(x, index)
        *d_kernels, d_x = torch.autograd.grad(out, [*(m.weight for m in maps), x], out.detach())
        return out.detach(), *(each.T for each in d_kernels), d_x

    return torch_entrant("PyG, compiled" if compiled else "PyG", both_passes, compiles=compiled)
