"""Graph-Bert's encoder of each target's context, and a classifier on it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.core
import jax
import jax.numpy as jnp
import jraph
from jax.nn import initializers

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    check_rate,
    is_nonzero,
    masked,
)
from gnnjax._networks import layers
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope, Weights
from gnnjax.graph import count_nodes
from gnnjax.graph_bert._context import Context, check_context
from gnnjax.graph_bert._equations import (
    RESIDUALS,
    fuse,
    position_embedding,
    residual,
    self_attention,
)

_EMBEDDINGS = ("features", "role", "slot", "hop")
_TABLE_ROWS = 100
_SPREAD = 0.02
_EPSILON = 1e-12
_MOST_UNROLLED = 2
weight_init = initializers.normal(_SPREAD)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoding:
    """What `GraphBert` gives for each row of the context.

    Attributes:
        z: [B, D], the mean of the tokens.
        tokens: [B, K + 1, D], with zeros in the masked slots.
        logits: [B, num_classes], or None without `num_classes`.
    """

    z: jax.Array
    tokens: jax.Array
    logits: jax.Array | None


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class EncoderSettings(layers.Precision):
    """The settings of the part that transfers: it depends on neither features nor classes."""

    width: int = 32
    depth: int = 2
    heads: int = 2
    feed_forward: int = 32
    layer: str = "bert"
    positions: str = "learned"
    embeddings: Sequence[str] = _EMBEDDINGS
    dropout: Scalar = 0.0
    attention_dropout: Scalar = 0.0


@dataclasses.dataclass(eq=False, repr=False)
class Settings(EncoderSettings):
    num_classes: int | None = None
    residual: str = "graph_raw"
    logit_residual: bool = True
    embedder: Callable | None = None
    input_dropout: Scalar = 0.0


class GraphBert(Settings, Shell):
    """Embeds each target's context, applies self-attention, and averages the tokens.

    Call it as `model(graph, context)`; it returns an `Encoding`. The defaults are the authors'
    architecture. The paper's has `layer="paper"`, `positions="sinusoid"` and
    `logit_residual=False`. For mini-batches see `sample.ContextSampler`.

    Attributes:
        num_classes: The number of logits. With None there is no classifier.
        residual: What each layer adds to a target's tokens: see `graph_bert.residual`.
        logit_residual: Add a residual of the same kind to the logits.
        embedder: Your own module from `graph.nodes` to [N, width], in place of a linear map.
        input_dropout: The share of the features to drop before that linear map.
        width: D, the width of a token and of z.
        depth: The number of layers.
        heads: The number of attention heads, each of width `width / heads`.
        feed_forward: The hidden width of a "bert" layer.
        layer: "bert" is a post-norm BERT layer, after a LayerNorm of the input. "paper" is
            self-attention alone.
        positions: How roles, slots and hops are embedded: "sinusoid", or "learned" tables of 100
            rows, beyond which a position gets its sinusoid times a learned gain.
        embeddings: Which of "features", "role", "slot" and "hop" are added up.
        dropout: The share of entries to drop, of the input tokens and within "bert" layers.
        attention_dropout: The share of the attention weights to drop, after the softmax.
        dtype: The features are cast to it, and the activations have it. By default, their own.
        param_dtype: The dtype in which the parameters are made and kept.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> context = gnnjax.graph_bert.context(graph, size=2)
        >>> model = gnnjax.nn.GraphBert(num_classes=7)
        >>> out = model.apply(model.init(jax.random.key(0), graph, context), graph, context)
        >>> out.z.shape, out.tokens.shape, out.logits.shape
        ((3, 32), (3, 3, 32), (3, 7))
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        context: Context,
        *,
        train: bool = False,
        smoothed: Tensor | None = None,
        node_mask: Tensor | None = None,
    ) -> Encoding:
        """Encodes the context's targets.

        Args:
            graph: Its nodes are the features, dense or sparse.
            context: From `graph_bert.context` of this graph, or some of its rows.
            train: Turns dropout on, which needs a "dropout" key.
            smoothed: [B, F], the targets' rows of Â X, so that the graph's edges are not needed.
                `sample.ContextSampler` passes it.
            node_mask: False for padding. It is for an `embedder` that names it.
        """
        # An embedder alone may read any nodes, such as integer types.
        maps_features = self.residual != "none" or (
            self.embedder is None and "features" in self.embeddings
        )
        weights = plan(self, layers.count_features(graph) if maps_features else 0)
        return self._run(network, weights, train, graph, context, smoothed, node_mask)


def plan(settings: Settings, in_features: int) -> Plan:
    _check(settings)
    plan: Plan = {"encoder": _encoder_plan(settings)}
    if "features" in settings.embeddings and settings.embedder is None:
        plan["features"] = layers.linear_plan(in_features, settings.width, weight_init)
    if settings.residual != "none":
        plan["token_residual"] = Parameter((in_features, settings.width), weight_init)
    if settings.num_classes is not None:
        plan["classifier"] = layers.linear_plan(settings.width, settings.num_classes, weight_init)
        if settings.residual != "none" and settings.logit_residual:
            plan["logit_residual"] = Parameter((in_features, settings.num_classes), weight_init)
    return plan


def network(
    scope: Scope,
    settings: Settings,
    graph: jraph.GraphsTuple,
    context: Context,
    smoothed: Tensor | None,
    node_mask: Tensor | None,
) -> Encoding:
    graph, width = layers.cast(settings, graph), settings.width
    check_context(graph, context)
    ids = jnp.asarray(context.node_ids)
    if "features" in settings.embeddings:
        tokens = masked(context.mask, _embed_features(scope, settings, graph, node_mask)[ids])
    else:
        tokens = jnp.zeros((*ids.shape, width), graph.nodes.dtype)
    residuals = _residuals(scope.weights, settings, graph, ids[:, 0], smoothed).astype(tokens.dtype)
    tokens = scope.within("encoder", _encode, settings, tokens, context, residuals[:, :width])
    z = fuse(tokens, context.mask)
    scope.sow("embedding", z)
    if settings.num_classes is None:
        return Encoding(z, tokens, None)
    logits = scope.within("classifier", layers.linear, z)
    if residuals.shape[1] > width:
        logits += residuals[:, width:]
    return Encoding(z, tokens, logits)


def _embed_features(
    scope: Scope, settings: Settings, graph: jraph.GraphsTuple, node_mask: Tensor | None
) -> jax.Array:
    if settings.embedder is None:
        return scope.within("features", layers.linear, graph.nodes, settings.input_dropout)
    embedded = scope.call("embedder", graph.nodes, node_mask=node_mask)
    shape = {"N": count_nodes(graph), "width": settings.width}
    check_array("the embedder's output", embedded, "floating-point", **shape)
    return embedded


def _residuals(
    weights: Weights,
    settings: Settings,
    graph: jraph.GraphsTuple,
    targets: jax.Array,
    smoothed: Tensor | None,
) -> jax.Array:
    """The residuals of the tokens and of the logits, side by side, so that they take one pass."""
    if settings.residual == "none":
        return jnp.zeros((len(targets), settings.width))
    kernel = jnp.hstack([weights[k] for k in ("token_residual", "logit_residual") if k in weights])
    layers.check_features(graph.nodes, kernel)
    if smoothed is None or settings.residual == "raw":
        return residual(graph, kernel, kind=settings.residual)[targets]
    check_array("smoothed", smoothed, "floating-point", B=len(targets), F=len(kernel))
    return ops.project(smoothed, kernel)


def _encoder_plan(settings: EncoderSettings) -> Plan:
    width, hidden, bert = settings.width, settings.feed_forward, settings.layer == "bert"
    plan: Plan = {}
    for name in _EMBEDDINGS[1:]:
        if name in settings.embeddings and settings.positions == "learned":
            plan[f"{name}_table"] = Parameter((_TABLE_ROWS, width), weight_init)
            plan[f"{name}_gain"] = Parameter((), initializers.constant(_SPREAD))
    shape = (3, settings.heads, width // settings.heads)
    layer: Plan = {"kernel": Parameter((width, *shape), weight_init)}
    if bert:
        plan |= layers.norm_plan("input_norm", width)
        layer["bias"] = Parameter(shape, initializers.zeros)
        layer["output"] = layers.linear_plan(width, width, weight_init)
        layer |= layers.norm_plan("attention_norm", width)
        layer["up"] = layers.linear_plan(width, hidden, weight_init)
        layer["down"] = layers.linear_plan(hidden, width, weight_init)
        layer |= layers.norm_plan("output_norm", width)
    return plan | {f"layer{i}_{name}": layer[name] for i in range(settings.depth) for name in layer}


def _encode(
    scope: Scope,
    settings: EncoderSettings,
    tokens: jax.Array,
    context: Context,
    residuals: jax.Array,
) -> jax.Array:
    weights, mask, slots = scope.weights, context.mask, jnp.arange(tokens.shape[1])[None]
    for name, positions in (("role", context.roles), ("slot", slots), ("hop", context.hops)):
        if name in settings.embeddings:
            tokens += _embed(weights, settings, name, jnp.asarray(positions)).astype(tokens.dtype)
    if settings.layer == "bert":
        tokens = layers.layer_norm(weights, "input_norm", tokens, _EPSILON)
    tokens = ops.dropout(tokens, key=scope.key(settings.dropout), rate=settings.dropout)

    parts = [name.removeprefix("layer0_") for name in weights if name.startswith("layer0_")]
    stack = [{part: weights[f"layer{i}_{part}"] for part in parts} for i in range(settings.depth)]
    if settings.depth <= _MOST_UNROLLED:
        for each in stack:
            tokens = _layer(each, settings, tokens, mask, scope.key) + residuals[:, None]
        return masked(mask, tokens)

    # The same as a scan, since fifty layers written out take many minutes to compile.
    def step(tokens: jax.Array, layer: tuple) -> tuple[jax.Array, None]:
        return _layer(layer[0], settings, tokens, mask, _keys(layer[1])) + residuals[:, None], None

    key = scope.key(settings.dropout, settings.attention_dropout)
    keys = None if key is None else jax.random.split(key, settings.depth)
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *stack)
    return masked(mask, jax.lax.scan(step, tokens, (stacked, keys))[0])


def _keys(key: jax.Array | None) -> Callable[[Scalar], jax.Array | None]:
    """Like `Scope.key`, from one key, and numbered as Linen numbers them."""
    if key is None:
        return lambda _: None
    stream = flax.core.bind({}, {"dropout": key})
    return lambda rate: stream.make_rng("dropout") if is_nonzero(rate) else None


def _embed(
    weights: Weights, settings: EncoderSettings, name: str, positions: jax.Array
) -> jax.Array:
    sinusoid = position_embedding(positions, settings.width)
    if settings.positions == "sinusoid":
        return sinusoid
    table = jnp.asarray(weights[f"{name}_table"])
    listed = table[jnp.minimum(positions, _TABLE_ROWS - 1)]
    beyond = weights[f"{name}_gain"] * sinusoid.astype(table.dtype)
    return jnp.where(positions[..., None] < _TABLE_ROWS, listed, beyond)


def _layer(
    weights: Weights, settings: EncoderSettings, tokens: jax.Array, mask: Tensor, key: Any
) -> jax.Array:
    def dense(name: str, tokens: jax.Array) -> jax.Array:
        rows = ops.project(tokens.reshape(-1, tokens.shape[-1]), weights[name]["kernel"])
        return layers.with_bias(rows, weights[name]["bias"]).reshape(*mask.shape, rows.shape[1])

    def add(norm: str, tokens: jax.Array, change: jax.Array) -> jax.Array:
        change = ops.dropout(change, key=key(settings.dropout), rate=settings.dropout)
        return layers.layer_norm(weights, norm, tokens + change, _EPSILON)

    rate = settings.attention_dropout
    attended = self_attention(
        tokens, mask, weights["kernel"], bias=weights.get("bias"), key=key(rate), dropout=rate
    ).reshape(tokens.shape)
    if settings.layer == "paper":
        return attended
    tokens = add("attention_norm", tokens, dense("output", attended))
    hidden = jax.nn.gelu(dense("up", tokens), approximate=False)
    return add("output_norm", tokens, dense("down", hidden))


def _check(settings: Settings) -> None:
    layers.check_precision(settings)
    for name in ("width", "depth", "heads", "feed_forward"):
        check_count(name, getattr(settings, name))
    if settings.num_classes is not None:
        check_count("num_classes", settings.num_classes)
    if settings.width % settings.heads:
        raise ValueError(f"heads must divide width, got {settings.heads} and {settings.width}")
    for name in ("input_dropout", "dropout", "attention_dropout"):
        check_rate(name, getattr(settings, name))
    check_choice("residual", settings.residual, RESIDUALS)
    check_choice("layer", settings.layer, ("bert", "paper"))
    check_choice("positions", settings.positions, ("learned", "sinusoid"))
    if isinstance(settings.embeddings, str):
        raise TypeError(f"embeddings must be a list of names, got {settings.embeddings!r}")
    for name in settings.embeddings:
        check_choice("embedding", name, _EMBEDDINGS)
    if not (settings.embedder is None or callable(settings.embedder)):
        raise TypeError(f"embedder must be a module or a function, got {settings.embedder!r}")
