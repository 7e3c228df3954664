"""gnnjax's side of the races, each forward and backward. The output is its own cotangent."""

from collections.abc import Callable
from typing import Any

import jax
import jraph
import numpy as np

import gnnjax
from gnnjax import ops

T1 = 10.0
_rng = np.random.default_rng(0)
# From 64 features to 8 heads of width 8.
GAT_WEIGHTS = tuple(_rng.standard_normal(x, np.float32) / 8 for x in ((64, 8, 8), (8, 8), (8, 8)))
SAMPLED_GAT = gnnjax.nn.GAT(8, hidden=(8, 8), residual=True, linear_output=True)


def make_sampler(graph: jraph.GraphsTuple) -> gnnjax.sample.NeighborSampler:
    return gnnjax.sample.NeighborSampler(graph, fanout=(10, 10), batch_size=512)


def sampled_gradient(variables: Any, graph: jraph.GraphsTuple, sampled_hops: Any) -> Any:
    """The gradient of a loss on a batch's 512 targets. With no hops, no layer is trimmed."""

    def loss(variables: Any) -> jax.Array:
        logits = SAMPLED_GAT.apply(variables, graph, sampled_hops=sampled_hops).nodes
        return (logits[:512] ** 2).sum()

    return jax.grad(loss)(variables)


def layer_passes(layer: Callable[[Any, jraph.GraphsTuple], jax.Array]) -> Callable:
    """From weights and a graph, to the output and the gradients of each weight and the features."""

    def both_passes(weights: tuple, graph: jraph.GraphsTuple) -> tuple:
        out, pull = jax.vjp(lambda w, x: layer(w, graph._replace(nodes=x)), weights, graph.nodes)
        d_weights, d_nodes = pull(out)
        return out, *d_weights, d_nodes

    return both_passes


def gat_layer() -> Callable:
    return layer_passes(lambda weights, graph: gnnjax.gat.layer(graph, *weights).nodes)


def dot_product_attention(
    graph: jraph.GraphsTuple, q: jax.Array, k: jax.Array, v: jax.Array
) -> jax.Array:
    def score(key: jax.Array, query: jax.Array, _: None) -> jax.Array:
        return (key * query).sum(-1) / query.shape[-1] ** 0.5

    return ops.attend(graph, score, v, sender=k, receiver=q)


def attention_layer(attention: Callable = dot_product_attention) -> Callable:
    def layer(kernels: tuple, graph: jraph.GraphsTuple) -> jax.Array:
        return attention(graph, *(ops.project(graph.nodes, kernel) for kernel in kernels))

    return layer_passes(layer)


def acmp_solve(graph: jraph.GraphsTuple, weights: Any, alpha: jax.Array, delta: jax.Array) -> tuple:
    """x(T), and the gradients of x(0), alpha and delta."""

    def final(x: jax.Array, alpha: jax.Array, delta: jax.Array) -> jax.Array:
        start = graph._replace(nodes=x)
        return gnnjax.acmp.solve(start, weights, alpha=alpha, delta=delta, t1=T1).ys[-1]

    out, pull = jax.vjp(final, graph.nodes, alpha, delta)
    return out, *pull(out)
