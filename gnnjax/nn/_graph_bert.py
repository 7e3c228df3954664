"""Graph-Bert: an encoder of each target's context, and a classifier on it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph

from gnnjax import graph_bert, ops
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
from gnnjax.graph import count_nodes
from gnnjax.graph_bert._context import Context, check_context
from gnnjax.graph_bert._encoder import RESIDUALS
from gnnjax.nn._base import Precision, accepted
from gnnjax.nn._linear import Linear

_EMBEDDINGS = ("features", "role", "slot", "hop")
_TABLE_ROWS = 100
_SPREAD = 0.02
_MOST_UNROLLED = 2
weight_init = nn.initializers.normal(_SPREAD)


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


class _Options(Precision, kw_only=True):
    """The options that the network hands to its encoder."""

    width: int = 32
    depth: int = 2
    heads: int = 2
    feed_forward: int = 32
    layer: str = "bert"
    positions: str = "learned"
    embeddings: Sequence[str] = _EMBEDDINGS
    dropout: Scalar = 0.0
    attention_dropout: Scalar = 0.0


class _Encoder(_Options):
    """All that depends on neither the features' width nor the classes. It transfers."""

    @nn.compact
    def __call__(
        self, tokens: jax.Array, context: Context, residual: jax.Array, train: bool
    ) -> jax.Array:
        slots = jnp.arange(tokens.shape[1])[None]
        for name, positions in (("role", context.roles), ("slot", slots), ("hop", context.hops)):
            if name in self.embeddings:
                tokens += self._embed(name, jnp.asarray(positions)).astype(tokens.dtype)
        if self.layer == "bert":
            tokens = self._normalize("input_norm", tokens)
        tokens = self._drop(tokens, train)
        if self.depth > _MOST_UNROLLED and not self.is_initializing():
            return masked(context.mask, self._loop(tokens, context.mask, residual, train))
        for index in range(self.depth):
            tokens = self._layer(f"layer{index}", tokens, context.mask, train) + residual[:, None]
        return masked(context.mask, tokens)

    def _loop(self, tokens: jax.Array, mask: Tensor, residual: jax.Array, train: bool) -> jax.Array:
        """The same layers as a scan, since fifty written out take many minutes to compile."""
        params, unbound = self.variables["params"], self.clone(parent=None)
        parts = [name.removeprefix("layer0") for name in params if name.startswith("layer0_")]
        layers = [{part: params[f"layer{i}{part}"] for part in parts} for i in range(self.depth)]
        stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *layers)
        drops = train and any(map(is_nonzero, (self.dropout, self.attention_dropout)))
        rngs = {"dropout": jax.random.split(self.make_rng("dropout"), self.depth)} if drops else {}

        def step(tokens: jax.Array, layer: tuple) -> tuple[jax.Array, None]:
            variables, arguments = {"params": layer[0]}, (tokens, mask, train)
            out: Any = unbound.apply(variables, *arguments, rngs=layer[1], method="_unnamed_layer")
            return out + residual[:, None], None

        return jax.lax.scan(step, tokens, (stacked, rngs))[0]

    @nn.compact
    def _unnamed_layer(self, tokens: jax.Array, mask: Tensor, train: bool) -> jax.Array:
        return self._layer("", tokens, mask, train)

    def _embed(self, name: str, positions: jax.Array) -> jax.Array:
        sinusoid = graph_bert.position_embedding(positions, self.width)
        if self.positions == "sinusoid":
            return sinusoid
        table = self.param(
            f"{name}_table", weight_init, (_TABLE_ROWS, self.width), self.param_dtype
        )
        gain = self.param(f"{name}_gain", nn.initializers.constant(_SPREAD), (), self.param_dtype)
        listed = jnp.asarray(table)[jnp.minimum(positions, _TABLE_ROWS - 1)]
        beyond = gain * sinusoid.astype(table.dtype)
        return jnp.where(positions[..., None] < _TABLE_ROWS, listed, beyond)

    def _layer(self, name: str, tokens: jax.Array, mask: Tensor, train: bool) -> jax.Array:
        shape = (3, self.heads, self.width // self.heads)
        kernel = self.param(f"{name}_kernel", weight_init, (self.width, *shape), self.param_dtype)
        bias = None
        if self.layer == "bert":
            bias = self.param(f"{name}_bias", nn.initializers.zeros, shape, self.param_dtype)
        rate = self.attention_dropout
        attended = graph_bert.self_attention(
            tokens, mask, kernel, bias=bias, key=self._key(rate, train), dropout=rate
        ).reshape(tokens.shape)
        if self.layer == "paper":
            return attended
        attended = self._drop(self._dense(f"{name}_output", self.width, attended), train)
        tokens = self._normalize(f"{name}_attention_norm", tokens + attended)
        hidden = nn.gelu(self._dense(f"{name}_up", self.feed_forward, tokens), approximate=False)
        hidden = self._drop(self._dense(f"{name}_down", self.width, hidden), train)
        return self._normalize(f"{name}_output_norm", tokens + hidden)

    def _dense(self, name: str, width: int, tokens: jax.Array) -> jax.Array:
        linear = Linear(width, kernel_init=weight_init, param_dtype=self.param_dtype, name=name)
        return linear(tokens.reshape(-1, tokens.shape[-1])).reshape(*tokens.shape[:2], width)

    def _normalize(self, name: str, tokens: jax.Array) -> jax.Array:
        return self._layer_norm(name, tokens, epsilon=1e-12)

    def _drop(self, tokens: jax.Array, train: bool) -> jax.Array:
        return ops.dropout(tokens, key=self._key(self.dropout, train), rate=self.dropout)

    def _key(self, rate: Scalar, train: bool) -> jax.Array | None:
        return self.make_rng("dropout") if train and is_nonzero(rate) else None


class GraphBert(_Options):
    """Embeds each target's context, applies self-attention, and averages the tokens.

    Call it as `model(graph, context)`; it returns an `Encoding`. The defaults are the authors'
    architecture. The paper's has `layer="paper"`, `positions="sinusoid"` and
    `logit_residual=False`. For mini-batches see `data.ContextSampler`, which also passes
    `smoothed`, the targets' rows of Â X, so that the graph's edges are not needed.

    Attributes:
        num_classes: The number of logits. With None there is no classifier.
        residual: What each layer adds to a target's tokens: see `graph_bert.residual`.
        logit_residual: Add a residual of the same kind to the logits.
        embedder: Your own module from `graph.nodes` to [N, width], in place of a linear map.
        input_dropout: On the features of that linear map.
        width: D.
        depth: The number of layers.
        heads: It must divide `width`.
        feed_forward: The hidden width of a "bert" layer.
        layer: "bert" is a post-norm BERT layer, after a LayerNorm of the input. "paper" is
            self-attention alone.
        positions: How roles, slots and hops are embedded: "sinusoid", or "learned" tables of 100
            rows, beyond which a position gets its sinusoid times a learned gain.
        embeddings: Which of "features", "role", "slot" and "hop" are added up.
        dropout: On the input tokens and within "bert" layers. Dropout needs `train=True` and a
            "dropout" key.
        attention_dropout: On the attention weights.
        dtype: Of the activations. By default, that of the features.
        param_dtype: Of the parameters.

    Example:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> context = gnnjax.graph_bert.context(graph, size=2)
        >>> model = gnnjax.nn.GraphBert(num_classes=7)
        >>> out = model.apply(model.init(jax.random.key(0), graph, context), graph, context)
        >>> out.z.shape, out.tokens.shape, out.logits.shape
        ((3, 32), (3, 3, 32), (3, 7))
    """

    num_classes: int | None = None
    residual: str = "graph_raw"
    logit_residual: bool = True
    embedder: nn.Module | None = None
    input_dropout: Scalar = 0.0

    @nn.compact
    def __call__(
        self,
        graph: jraph.GraphsTuple,
        context: Context,
        *,
        train: bool = False,
        smoothed: Tensor | None = None,
    ) -> Encoding:
        self._check(graph, context)
        graph = self._cast(graph)
        ids = jnp.asarray(context.node_ids)
        if "features" in self.embeddings:
            tokens = masked(context.mask, self._embed(graph, train)[ids])
        else:
            tokens = jnp.zeros((*ids.shape, self.width), graph.nodes.dtype)
        residuals = self._residuals(graph, ids[:, 0], smoothed, tokens.dtype)
        encoder = _Encoder(name="encoder", **{name: getattr(self, name) for name in _SHARED})
        tokens = encoder(tokens, context, residuals[:, : self.width], train)
        z = graph_bert.fuse(tokens, context.mask)
        self.sow("intermediates", "embedding", z)
        if self.num_classes is None:
            return Encoding(z, tokens, None)
        logits = self._linear("classifier", self.num_classes)(z)
        if residuals.shape[1] > self.width:
            logits += residuals[:, self.width :]
        return Encoding(z, tokens, logits)

    def _embed(self, graph: jraph.GraphsTuple, train: bool) -> jax.Array:
        if self.embedder is None:
            return self._linear("features", self.width, self.input_dropout)(graph.nodes, train)
        embedded = self.embedder(graph.nodes, **accepted(self.embedder, train=train))
        shape = {"N": count_nodes(graph), "width": self.width}
        check_array("the embedder's output", embedded, "floating-point", **shape)
        return embedded

    def _residuals(
        self, graph: jraph.GraphsTuple, targets: jax.Array, smoothed: Tensor | None, dtype: Any
    ) -> jax.Array:
        """Those of the tokens and of the logits, side by side, so that they take one pass."""
        if self.residual == "none":
            return jnp.zeros((len(targets), self.width), dtype)
        check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
        features, widths = graph.nodes.shape[1], {"token_residual": self.width}
        if self.logit_residual and self.num_classes is not None:
            widths["logit_residual"] = self.num_classes
        kernel = jnp.hstack(
            [self.param(k, weight_init, (features, n), self.param_dtype) for k, n in widths.items()]
        )
        if smoothed is None or self.residual == "raw":
            return graph_bert.residual(graph, kernel, kind=self.residual)[targets].astype(dtype)
        check_array("smoothed", smoothed, "floating-point", B=len(targets), F=features)
        return ops.project(smoothed, kernel).astype(dtype)

    def _linear(self, name: str, width: int, dropout: Scalar = 0.0) -> Linear:
        return Linear(
            width, dropout, kernel_init=weight_init, param_dtype=self.param_dtype, name=name
        )

    def _check(self, graph: jraph.GraphsTuple, context: Context) -> None:
        count_nodes(graph)  # which checks that it is a graph
        check_context(graph, context)
        for name in ("width", "depth", "heads", "feed_forward"):
            check_count(name, getattr(self, name))
        if self.num_classes is not None:
            check_count("num_classes", self.num_classes)
        if self.width % self.heads:
            raise ValueError(f"heads must divide width, got {self.heads} and {self.width}")
        for name in ("input_dropout", "dropout", "attention_dropout"):
            check_rate(name, getattr(self, name))
        check_choice("residual", self.residual, RESIDUALS)
        check_choice("layer", self.layer, ("bert", "paper"))
        check_choice("positions", self.positions, ("learned", "sinusoid"))
        if isinstance(self.embeddings, str):
            raise TypeError(f"embeddings must be a list of names, got {self.embeddings!r}")
        for name in self.embeddings:
            check_choice("embedding", name, _EMBEDDINGS)


_SHARED = [f.name for f in dataclasses.fields(_Options) if f.name not in ("parent", "name")]
