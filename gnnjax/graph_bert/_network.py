"""Graph-Bert's encoder of each target's context, and a classifier on it."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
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
from gnnjax._networks.calling import dropout_rates
from gnnjax._networks.hooks import Hooks
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope, Weights
from gnnjax.graph import count_nodes
from gnnjax.graph_bert._context import Context, check_context
from gnnjax.graph_bert._equations import (
    RESIDUALS,
    attention,
    fuse,
    position_embedding,
    residual,
    self_attention,
)

_POSITION_EMBEDDINGS = ("role", "slot", "hop")
_EMBEDDINGS = ("features", *_POSITION_EMBEDDINGS)
_TABLE_ROWS = 100  # the positions that have a learned embedding
_INIT_STDDEV = 0.02
_NORM_EPSILON = 1e-12
_MAX_UNROLLED_DEPTH = 2  # a deeper encoder is a scan over its layers
weight_init = initializers.normal(_INIT_STDDEV)

# From a dropout rate to a new key, or to None if there is nothing to drop.
KeySource = Callable[[Scalar], jax.Array | None]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoding:
    """The output of `GraphBert`, for each of the context's `B` target nodes.

    Attributes:
        z: The node embeddings `[B, width]`, each the mean of its context's tokens.
        tokens: The last layer's tokens `[B, K + 1, width]`, with zeros in the masked slots.
        logits: The logits `[B, num_classes]`, or None if the model has no `num_classes`.
    """

    z: jax.Array
    tokens: jax.Array
    logits: jax.Array | None


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class EncoderSettings(layers.Precision):
    """The hyperparameters of the encoder, which depends on neither the features nor the classes."""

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
class GraphBertSettings(EncoderSettings):
    """These are the fields of the Linen and the NNX `GraphBert`. The former explains them."""

    num_classes: int | None = None
    residual: str = "graph_raw"
    logit_residual: bool = True
    embedder: Callable | None = None
    input_dropout: Scalar = 0.0
    score_bias: Callable | None = None


class GraphBert(GraphBertSettings, Shell):
    """Graph-Bert (Zhang et al., 2020), a Transformer over each node's context, as a Linen module.

    A node's context is the node itself and its `K` nearest nodes by personalised PageRank, which
    the paper calls intimacy. Compute the contexts once with `graph_bert.context`. The model embeds
    each context as a sequence of tokens, applies self-attention, and averages the tokens into a
    node embedding, which a linear layer classifies.

    Call it with a graph and a context. It returns an `Encoding`, not a graph: `.logits` is
    `[B, num_classes]` and `.z` is `[B, width]`, for the context's `B` target nodes. Dropout is
    applied only with `train=True`, and uses the `"dropout"` random stream. For mini-batches, see
    `sample.ContextSampler`.

    The defaults are the architecture of the authors' code. For the paper's, set `layer="paper"`,
    `positions="sinusoid"` and `logit_residual=False`. With `mutable="intermediates"`, `apply` also
    returns the attention weights `[B, heads, K + 1, K + 1]` of layer `i`, as `"attention"` under
    `"layer{i}"`.

    Attributes:
        num_classes: The number of outputs for each node. With None there is no classifier, as in
            pre-training.
        width: The width of the tokens and of the node embeddings.
        depth: The number of Transformer layers.
        heads: The number of attention heads, which must divide `width`.
        feed_forward: The hidden width of the feed-forward block in a `"bert"` layer.
        layer: `"bert"` for post-norm BERT layers, after a layer norm of the input; or `"paper"` for
            self-attention alone.
        embeddings: The embeddings that are summed to make a token: any of `"features"`, `"role"`
            (the Weisfeiler-Lehman colour), `"slot"` (the rank in the context) and `"hop"` (the
            distance to the target).
        positions: How roles, slots and hops are embedded: `"sinusoid"`, or `"learned"` for tables
            of 100 entries. A position beyond a table gets its sinusoid times a learned gain.
        residual: The term that is added to a target's tokens after each layer. `"raw"` is a
            projection of the target's features, `"graph_raw"` is the same after one GCN
            propagation, and `"none"` adds nothing. See `graph_bert.residual`.
        logit_residual: Whether to add a residual of the same kind to the logits.
        embedder: An optional module or function from `graph.nodes` to `[N, width]`, which replaces
            the linear embedding of the features.
        score_bias: An optional module or function from the context to `[B, heads, K + 1, K + 1]`,
            which every layer adds to its attention scores. See `graph_bert.self_attention`.
        input_dropout: The dropout rate on the features, before their linear embedding.
        dropout: The dropout rate on the input tokens and on the sublayers' outputs in `"bert"`
            layers.
        attention_dropout: The dropout rate on the attention weights, after the softmax.
        dtype: The dtype of the activations and the output. The features are cast to it. None keeps
            the features' dtype.
        param_dtype: The dtype of the parameters.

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
        """Computes the embeddings and logits of the context's target nodes.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            context: The graph's context, from `graph_bert.context` or
                `graph_bert.context_from_lists`. Pass `context[rows]` to compute only some nodes.
            train: Whether to apply dropout. If any dropout rate is above 0, `train=True` needs the
                `"dropout"` random stream: `apply(..., train=True, rngs={"dropout": key})`.
            smoothed: The targets' features `[B, F]` after one GCN propagation, `Â X`. If given, the
                `"graph_raw"` residual uses them and needs no edges. `sample.ContextSampler`
                supplies them.
            node_mask: Booleans `[N]`, False for padding nodes. It is only passed on to an
                `embedder` module that has an argument of this name.

        Returns:
            An `Encoding`, with one row for each row of the context.

        Raises:
            ValueError: The context is malformed, or was computed for another graph. Under
                `jax.jit`, only its shapes and the number of nodes can be checked.
        """
        embeds_linearly = self.embedder is None and "features" in self.embeddings
        if embeds_linearly or self.residual != "none":
            in_features = layers.count_features(graph)
        else:
            # No kernel reads the nodes. An embedder alone may read any, such as integer types.
            in_features = 0
        plan = plan_graph_bert(self, in_features)
        return self._run(apply_graph_bert, plan, train, graph, context, smoothed, node_mask)

    def training_hooks(self) -> Hooks:
        """Returns the `Hooks` that enable mini-batches of contexts and pre-training."""
        feature_parts = ["features", "embedder", "token_residual"]
        if self.score_bias is not None:
            # It is no part of `encoder_parts`, each of which must have parameters.
            feature_parts.append("score_bias")
        return Hooks(
            context_only=True,
            smoothed=self.residual == "graph_raw",
            encoder_parts=("encoder",),
            feature_parts=tuple(feature_parts),
            embedding_width=self.width,
            edge_weights=True,
            encode_features=True,
            traced_settings=tuple(dropout_rates(self)),
        )


def plan_graph_bert(settings: GraphBertSettings, in_features: int) -> Plan:
    """Checks Graph-Bert's settings, and plans its weights."""
    _check_settings(settings)
    plan: Plan = {"encoder": _plan_encoder(settings)}
    for index in range(settings.depth):
        plan[f"layer{index}"] = {}  # a part with no weights, under which the layer's attention goes
    if "features" in settings.embeddings and settings.embedder is None:
        plan["features"] = layers.plan_linear(in_features, settings.width, weight_init)
    if settings.residual != "none":
        plan["token_residual"] = Parameter((in_features, settings.width), weight_init)
    if settings.num_classes is not None:
        plan["classifier"] = layers.plan_linear(settings.width, settings.num_classes, weight_init)
        if settings.residual != "none" and settings.logit_residual:
            plan["logit_residual"] = Parameter((in_features, settings.num_classes), weight_init)
    return plan


def apply_graph_bert(
    scope: Scope,
    settings: GraphBertSettings,
    graph: jraph.GraphsTuple,
    context: Context,
    smoothed: Tensor | None,
    node_mask: Tensor | None,
) -> Encoding:
    """Embeds each target's context as tokens, encodes them, and classifies their mean."""
    graph = layers.cast_features(settings, graph)
    check_context(graph, context)
    width = settings.width
    node_ids = jnp.asarray(context.node_ids)
    if "features" in settings.embeddings:
        embedded = _embed_features(scope, settings, graph, node_mask)
        tokens = masked(context.mask, embedded[node_ids])
    else:
        tokens = jnp.zeros((*node_ids.shape, width), graph.nodes.dtype)

    targets = node_ids[:, 0]
    residuals = _compute_residuals(scope.weights, settings, graph, targets, smoothed)
    residuals = residuals.astype(tokens.dtype)
    score_bias = None
    if settings.score_bias is not None:
        score_bias = scope.call_setting("score_bias", context)

    def sow_attention(index: int, weights: jax.Array | None) -> None:
        """Keeps the attention weights of the layer `index`, if the scope keeps intermediates."""
        if scope.keeps_intermediates:
            scope.within(f"layer{index}", lambda part: part.sow("attention", weights))

    arguments = (settings, tokens, context, residuals[:, :width], score_bias, sow_attention)
    tokens = scope.within("encoder", _encode, *arguments)
    z = fuse(tokens, context.mask)
    scope.sow("embedding", z)
    if settings.num_classes is None:
        return Encoding(z, tokens, None)

    logits = scope.within("classifier", layers.linear, z)
    if residuals.shape[1] > width:  # the further columns are the logits' residual
        logits += residuals[:, width:]
    return Encoding(z, tokens, logits)


def _embed_features(
    scope: Scope, settings: GraphBertSettings, graph: jraph.GraphsTuple, node_mask: Tensor | None
) -> jax.Array:
    """Maps the nodes' features to [N, width], linearly or by the user's embedder."""
    if settings.embedder is None:
        return scope.within("features", layers.linear, graph.nodes, settings.input_dropout)
    embedded = scope.call_setting("embedder", graph.nodes, node_mask=node_mask)
    shape = {"N": count_nodes(graph), "width": settings.width}
    check_array("the embedder's output", embedded, "floating-point", **shape)
    return embedded


def _compute_residuals(
    weights: Weights,
    settings: GraphBertSettings,
    graph: jraph.GraphsTuple,
    targets: jax.Array,
    smoothed: Tensor | None,
) -> jax.Array:
    """Computes each target's token residual and, if it is planned, its logit residual.

    They come side by side, as [B, width + num_classes], so that they take one pass over the graph.
    """
    if settings.residual == "none":
        return jnp.zeros((len(targets), settings.width))
    kernels = [weights[name] for name in ("token_residual", "logit_residual") if name in weights]
    kernel = jnp.hstack(kernels)
    layers.check_features(graph.nodes, kernel)
    if smoothed is None or settings.residual == "raw":
        return residual(graph, kernel, kind=settings.residual)[targets]
    # The caller has multiplied the features by Â already, so the edges are not needed.
    check_array("smoothed", smoothed, "floating-point", B=len(targets), F=len(kernel))
    return ops.project(smoothed, kernel)


def _plan_encoder(settings: EncoderSettings) -> Plan:
    """Plans the position embeddings and the layers, whose weights are "layer{index}_{name}"."""
    plan: Plan = {}
    for name in _POSITION_EMBEDDINGS:
        if name in settings.embeddings and settings.positions == "learned":
            plan[f"{name}_table"] = Parameter((_TABLE_ROWS, settings.width), weight_init)
            plan[f"{name}_gain"] = Parameter((), initializers.constant(_INIT_STDDEV))
    if settings.layer == "bert":
        plan |= layers.plan_norm("input_norm", settings.width)
    layer_plan = _plan_encoder_layer(settings)
    for index in range(settings.depth):
        for name, entry in layer_plan.items():
            plan[f"layer{index}_{name}"] = entry
    return plan


def _plan_encoder_layer(settings: EncoderSettings) -> Plan:
    """Plans one layer's self-attention and, for a "bert" layer, its linear maps and norms."""
    width = settings.width
    shape = (3, settings.heads, width // settings.heads)  # queries, keys and values
    plan: Plan = {"kernel": Parameter((width, *shape), weight_init)}
    if settings.layer == "bert":
        plan["bias"] = Parameter(shape, initializers.zeros)
        plan["output"] = layers.plan_linear(width, width, weight_init)
        plan |= layers.plan_norm("attention_norm", width)
        plan["up"] = layers.plan_linear(width, settings.feed_forward, weight_init)
        plan["down"] = layers.plan_linear(settings.feed_forward, width, weight_init)
        plan |= layers.plan_norm("output_norm", width)
    return plan


def _encode(
    scope: Scope,
    settings: EncoderSettings,
    tokens: jax.Array,
    context: Context,
    residuals: jax.Array,
    score_bias: Tensor | None,
    sow_attention: Callable[[int, jax.Array | None], None],
) -> jax.Array:
    """Adds the position embeddings to the tokens [B, K + 1, D], and applies the layers.

    After each layer, a target's row of `residuals` [B, D] is added to all its tokens.
    `sow_attention` gets each layer's index and attention weights, or None if they are not kept.
    """
    weights = scope.weights
    mask = context.mask
    slots = jnp.arange(tokens.shape[1])[None]
    for name, positions in (("role", context.roles), ("slot", slots), ("hop", context.hops)):
        if name in settings.embeddings:
            embedded = _embed_positions(weights, settings, name, jnp.asarray(positions))
            tokens += embedded.astype(tokens.dtype)
    if settings.layer == "bert":
        tokens = layers.layer_norm(weights, "input_norm", tokens, _NORM_EPSILON)
    tokens = ops.dropout(tokens, key=scope.dropout_key(settings.dropout), rate=settings.dropout)

    stack = [_select_layer_weights(weights, index) for index in range(settings.depth)]
    apply_layer = partial(
        _apply_encoder_layer,
        settings=settings,
        mask=mask,
        score_bias=score_bias,
        keeps_attention=scope.keeps_intermediates,
    )
    if settings.depth <= _MAX_UNROLLED_DEPTH:
        for index, layer_weights in enumerate(stack):
            tokens, layer_attention = apply_layer(layer_weights, tokens, scope.dropout_key)
            tokens += residuals[:, None]
            sow_attention(index, layer_attention)
        return masked(mask, tokens)

    # The same loop as a scan, since fifty layers written out take many minutes to compile.
    def apply_next_layer(tokens: jax.Array, layer: tuple) -> tuple[jax.Array, jax.Array | None]:
        """Applies the layer with these weights and this dropout key."""
        layer_weights, layer_key = layer
        tokens, layer_attention = apply_layer(layer_weights, tokens, _make_key_source(layer_key))
        return tokens + residuals[:, None], layer_attention

    key = scope.dropout_key(settings.dropout, settings.attention_dropout)
    layer_keys = None
    if key is not None:
        layer_keys = jax.random.split(key, settings.depth)
    stacked_weights = jax.tree.map(lambda *arrays: jnp.stack(arrays), *stack)
    tokens, attentions = jax.lax.scan(apply_next_layer, tokens, (stacked_weights, layer_keys))
    if attentions is not None:
        for index in range(settings.depth):
            sow_attention(index, attentions[index])
    return masked(mask, tokens)


def _select_layer_weights(weights: Weights, index: int) -> Weights:
    """Returns one encoder layer's weights, without the "layer{index}_" before their names."""
    prefix = f"layer{index}_"
    return {
        name.removeprefix(prefix): weight
        for name, weight in weights.items()
        if name.startswith(prefix)
    }


def _make_key_source(key: jax.Array | None) -> KeySource:
    """Makes a stand-in for `Scope.dropout_key` inside a scan, where the scope cannot draw keys.

    Its keys are derived from `key`, and numbered as Linen numbers them.
    """
    if key is None:
        return lambda rate: None
    stream = flax.core.bind({}, {"dropout": key})

    def dropout_key(rate: Scalar) -> jax.Array | None:
        """Returns a new key, or None if the rate is known to be 0."""
        if is_nonzero(rate):
            return stream.make_rng("dropout")
        return None

    return dropout_key


def _embed_positions(
    weights: Weights, settings: EncoderSettings, name: str, positions: jax.Array
) -> jax.Array:
    """Embeds integer roles, slots or hops, as `name` says, by sinusoids or by a learned table."""
    sinusoid = position_embedding(positions, settings.width)
    if settings.positions == "sinusoid":
        return sinusoid
    table = jnp.asarray(weights[f"{name}_table"])
    from_table = table[jnp.minimum(positions, _TABLE_ROWS - 1)]
    beyond_table = weights[f"{name}_gain"] * sinusoid.astype(table.dtype)
    return jnp.where(positions[..., None] < _TABLE_ROWS, from_table, beyond_table)


def _apply_encoder_layer(
    weights: Weights,
    tokens: jax.Array,
    dropout_key: KeySource,
    *,
    settings: EncoderSettings,
    mask: Tensor,
    score_bias: Tensor | None,
    keeps_attention: bool,
) -> tuple[jax.Array, jax.Array | None]:
    """Applies self-attention, and for a "bert" layer the rest of a post-norm block.

    It returns the new tokens, and the attention weights if `keeps_attention` or else None.
    """

    def project(name: str, tokens: jax.Array) -> jax.Array:
        """Applies the linear map `name` to each token."""
        rows = ops.project(tokens.reshape(-1, tokens.shape[-1]), weights[name]["kernel"])
        rows = layers.add_bias(rows, weights[name]["bias"])
        return rows.reshape(*mask.shape, rows.shape[1])

    def add_and_normalise(norm_name: str, tokens: jax.Array, change: jax.Array) -> jax.Array:
        """Adds a sublayer's output to its input, after dropout, and normalises the sum."""
        change = ops.dropout(change, key=dropout_key(settings.dropout), rate=settings.dropout)
        return layers.layer_norm(weights, norm_name, tokens + change, _NORM_EPSILON)

    # Both calls get the same key, so the attention that is kept is the one that the layer used.
    options: dict[str, Any] = {
        "bias": weights.get("bias"),
        "score_bias": score_bias,
        "key": dropout_key(settings.attention_dropout),
        "dropout": settings.attention_dropout,
    }
    kept = None
    if keeps_attention:
        kept = attention(tokens, mask, weights["kernel"], **options)
    attended = self_attention(tokens, mask, weights["kernel"], **options)
    attended = attended.reshape(tokens.shape)  # which concatenates the heads
    if settings.layer == "paper":
        return attended, kept
    tokens = add_and_normalise("attention_norm", tokens, project("output", attended))
    hidden = jax.nn.gelu(project("up", tokens), approximate=False)
    return add_and_normalise("output_norm", tokens, project("down", hidden)), kept


def _check_settings(settings: GraphBertSettings) -> None:
    """Raises if one of Graph-Bert's hyperparameters is invalid."""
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
    for name in ("embedder", "score_bias"):
        setting = getattr(settings, name)
        if not (setting is None or callable(setting)):
            raise TypeError(f"{name} must be a module or a function, got {setting!r}")
