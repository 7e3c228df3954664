"""What GAT and GATv2 share: everything but the score."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph

from gnnjax._arrays import Scalar, Tensor, check_array, sum_dtype
from gnnjax.ops._attention import Factors, Scores, additive_spread, attend, attention_weights
from gnnjax.ops._blocks import Inputs
from gnnjax.ops._dropout import check_rate, drop, factors, is_nonzero
from gnnjax.ops._edges import edges_of, masked
from gnnjax.ops._project import project_wide
from gnnjax.ops._ring import Edges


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


class Scoring(NamedTuple):
    """A kind of score.

    Attributes:
        prepare: From the weights and a projection of the nodes, to the values [N, H, D] and the
            inputs of `logits`, less the edge features.
        logits: From rows of those inputs and the negative slope, to logits [rows, H].
        additive: Whether a logit is LeakyReLU(sender's term + receiver's term).
    """

    prepare: Callable[[Any, Callable[[jax.Array], jax.Array]], tuple[jax.Array, Inputs]]
    logits: Callable[..., jax.Array]
    additive: bool


class Weight(NamedTuple):
    """An argument that holds weights, with the names of its axes."""

    name: str
    array: Any
    axes: str
    optional: bool = False


class Dropout(NamedTuple):
    """A key and a rate. A key of None turns it off."""

    key: jax.Array | None
    rate: Scalar


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """The checked arguments of one call."""

    features: Any
    edges: Edges
    edge_features: Tensor | None
    edge_mask: Tensor | None
    weights: dict[str, Any]
    key: jax.Array | None
    rates: tuple[Scalar | None, ...]  # of inputs, attention and values; None where it is off
    scoring: Scoring = dataclasses.field(metadata={"static": True})
    self_loops: bool = dataclasses.field(metadata={"static": True})
    negative_slope: float = dataclasses.field(metadata={"static": True})


def pose(
    scoring: Scoring,
    graph: jraph.GraphsTuple,
    weights: list[Weight],
    self_loops: bool,
    negative_slope: float,
    edge_mask: Tensor | None,
    key: jax.Array | None,
    rates: tuple[Scalar, Scalar, Scalar],
) -> Problem:
    arrays = {weight.name: weight.array for weight in weights}
    edges = edges_of(graph)
    num_edges = len(edges.senders)
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    sizes = {"F": graph.nodes.shape[1]}
    edge_features = None
    if arrays["edge_kernel"] is not None:
        edge_features = edge_features_of(graph)
        sizes["Fe"] = edge_features.shape[1]
    for name, array, axes, optional in weights:
        if array is not None or not optional:
            check_array(name, array, "floating-point", **{a: sizes.get(a) for a in axes.split()})
            sizes.update(zip(axes.split(), array.shape, strict=True))
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean", E=num_edges)
    for name, rate in zip(("input", "attention", "value"), rates, strict=True):
        check_rate(f"{name}_dropout", rate)
    return Problem(
        features=graph.nodes,
        edges=edges,
        edge_features=edge_features,
        edge_mask=edge_mask,
        weights=arrays,
        key=key,
        rates=tuple(rate if is_nonzero(rate) else None for rate in rates),
        scoring=scoring,
        self_loops=bool(self_loops),
        negative_slope=float(negative_slope),
    )


def edge_features_of(graph: jraph.GraphsTuple) -> Tensor:
    """`graph.edges` as [E, Fe]. Edge weights [E] count as one feature."""
    if graph.edges is None:
        raise ValueError("graph.edges is None, but the score is to use edge features")
    features = graph.edges[:, None] if getattr(graph.edges, "ndim", 0) == 1 else graph.edges
    check_array("graph.edges", features, "floating-point", E=len(edges_of(graph).senders), Fe=None)
    return features


@partial(jax.jit, static_argnames="fused")
def output(problem: Problem, *, fused: bool) -> jax.Array:
    scores, values, kept = _prepare(problem, fused)
    values = drop(*_dropouts(problem)[2], values)
    return attend(scores, values, kept, fused=fused).astype(problem.features.dtype)


@jax.jit
def weights_of(problem: Problem) -> Attention:
    scores, _, kept = _prepare(problem, fused=False)
    return Attention(*(w.astype(problem.features.dtype) for w in attention_weights(scores, kept)))


def _dropouts(problem: Problem) -> list[Dropout]:
    return [
        Dropout(None, 0.0)
        if rate is None or problem.key is None
        else Dropout(jax.random.fold_in(problem.key, index), rate)
        for index, rate in enumerate(problem.rates)
    ]


def _prepare(problem: Problem, fused: bool) -> tuple[Scores, jax.Array, Factors | None]:
    dtype = sum_dtype(problem.features, *problem.weights.values())
    on_inputs, on_attention, _ = _dropouts(problem)
    values, inputs = problem.scoring.prepare(
        jax.tree.map(lambda array: array.astype(dtype), problem.weights),
        lambda kernel: project_wide(problem.features, kernel, *on_inputs, fused),
    )
    (num_nodes, heads, _), edges = values.shape, problem.edges
    logits = partial(problem.scoring.logits, negative_slope=problem.negative_slope)

    edge_mask = None if problem.edge_mask is None else jnp.asarray(problem.edge_mask)
    if problem.self_loops:
        distinct = edges.senders != edges.receivers
        edge_mask = distinct if edge_mask is None else edge_mask & distinct
    if problem.edge_features is not None:
        inputs = inputs._replace(edge=masked(edge_mask, jnp.asarray(problem.edge_features, dtype)))
    spread = None
    if not problem.self_loops:
        loops = jnp.full((num_nodes, heads), -jnp.inf, dtype)
    elif inputs.edge is None:
        loops = logits(inputs)
        if problem.scoring.additive:
            spread = additive_spread(edges, inputs.sender, problem.negative_slope)
    else:  # as in PyG, a loop's features are the mean of the node's incoming ones
        counts = masked(edge_mask, jnp.ones((len(edges.senders), 1), dtype))
        total, count = (
            jax.ops.segment_sum(x, edges.receivers, num_nodes) for x in (inputs.edge, counts)
        )
        loops = logits(inputs._replace(edge=total / jnp.maximum(count, 1)))

    kept = None
    if on_attention.key is not None:
        edge_key, loop_key = jax.random.split(on_attention.key)
        kept = Factors(
            factors(edge_key, on_attention.rate, (len(edges.senders), heads), dtype),
            factors(loop_key, on_attention.rate, (num_nodes, heads), dtype),
        )
    return Scores(logits, inputs, edges, edge_mask, loops, spread), values, kept
