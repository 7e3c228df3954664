"""The equations of GAT and GATv2. They differ only in the score of an edge j -> i."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph

from gnnjax import ops
from gnnjax.gat._arguments import Arguments


class Scores(NamedTuple):
    """The values z [N, H, D] that nodes send, and `score` with the tables that it reads."""

    z: jax.Array
    score: Callable[[Any, Any, Any], jax.Array]
    sender: jax.Array
    receiver: jax.Array


def static(graph: jraph.GraphsTuple, given: Arguments) -> Scores:
    """e_ij = LeakyReLU(a_sender · z_j + a_receiver · z_i + score_bias + edge_ij @ edge_kernel)"""
    w = given.weights
    z = ops.project(graph.nodes, w["kernel"], **given.dropout("input"), fused=given.fused)
    as_sender, as_receiver = ops.dot_by_head(z, [w["a_sender"], w["a_receiver"]])
    if "score_bias" in w:
        as_receiver += w["score_bias"][None]

    def score(sender: jax.Array, receiver: jax.Array, edge: jax.Array | None) -> jax.Array:
        total = sender + receiver if edge is None else sender + receiver + edge @ w["edge_kernel"]
        return jnp.where(total > 0, total, given.negative_slope * total)

    return Scores(z, score, as_sender, as_receiver)


def dynamic(graph: jraph.GraphsTuple, given: Arguments) -> Scores:
    """e_ij = a · LeakyReLU(z_j + h_i @ receiver_kernel + receiver_bias + edge_ij @ edge_kernel)"""
    w = given.weights
    kernels = jnp.concatenate([w["kernel"], w["receiver_kernel"]], axis=-1)  # one mask for both
    projected = ops.project(graph.nodes, kernels, **given.dropout("input"), fused=given.fused)
    z, as_receiver = jnp.split(projected, 2, axis=-1)
    if "sender_bias" in w:
        z += w["sender_bias"][None]
    if "receiver_bias" in w:
        as_receiver += w["receiver_bias"][None]

    def score(sender: jax.Array, receiver: jax.Array, edge: jax.Array | None) -> jax.Array:
        total = sender + receiver
        if edge is not None:
            total += jnp.tensordot(edge, w["edge_kernel"], axes=1)
        return (w["a"][None] * jnp.where(total > 0, total, given.negative_slope * total)).sum(-1)

    return Scores(z, score, z, as_receiver)


@partial(jax.jit, static_argnums=0)
def output(kind: Callable, graph: jraph.GraphsTuple, given: Arguments) -> jax.Array:
    """out_i = Σ_j softmax_j(e_ij) z_j"""
    z, score, sender, receiver = kind(given.widened(graph), given)
    value_key, value_rate = given.dropout("value").values()
    out = ops.attend(
        graph,
        score,
        ops.dropout(z, key=value_key, rate=value_rate),
        sender=sender,
        receiver=receiver,
        **given.softmax_options(),
        fused=given.fused,
    )
    return out.astype(graph.nodes.dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attention:
    """Attention weights. Without dropout, a node's incoming edges and its loop total 1.

    Attributes:
        edges: [E, H], in the graph's edge order. With `self_loops`, a loop in the edge list gets 0.
        loops: [N, H], each node's weight on itself; zeros without `self_loops`.
    """

    edges: jax.Array
    loops: jax.Array


@partial(jax.jit, static_argnums=0)
def weights_of(kind: Callable, graph: jraph.GraphsTuple, given: Arguments) -> Attention:
    """softmax_j(e_ij)"""
    _, score, sender, receiver = kind(given.widened(graph), given)
    options = given.softmax_options()
    both = ops.attention_weights(graph, score, sender=sender, receiver=receiver, **options)
    return Attention(*(weights.astype(graph.nodes.dtype) for weights in both))
