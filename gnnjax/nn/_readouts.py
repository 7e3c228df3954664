"""Prediction heads, which map node embeddings to outputs for graphs, pairs of nodes or edges."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax import ops
from gnnjax._arrays import Tensor, check_array, check_choice, check_count, sum_dtype
from gnnjax.nn._linear import Linear

_POOLS = ("sum", "mean", "max", "attention")
_COSINE_GAIN = 4.0  # logits in [-4, 4]: a learned gain grows until the training links are memorised


class GraphReadout(nn.Module):
    """A head for graph-level tasks, which pools each graph's node embeddings and applies an MLP.

    Call it with a batch of `G` graphs whose nodes are embeddings `[N, D]`. It returns an array
    `[G, num_outputs]`.

    Attributes:
        num_outputs: The number of outputs for each graph. With None there is no MLP, and the pooled
            embeddings `[G, D]` are returned.
        pool: `"sum"`, `"mean"`, `"max"` or `"attention"`. The last is a weighted mean, whose
            weights are a softmax over the graph of a learned score for each node. An empty graph
            pools to 0.
        hidden: The widths of the MLP's hidden layers, which use ReLU. It requires `num_outputs`.
        dropout: The dropout rate before the output layer. It requires `num_outputs`.

    Examples:
        >>> graphs = jraph.batch([gnnjax.make_graph(x, [], []) for x in ([[1.0], [3.0]], [[7.0]])])
        >>> print(gnnjax.nn.GraphReadout(pool="sum").apply({}, graphs)[:, 0])
        [4. 7.]
    """

    num_outputs: int | None = None
    pool: str = "mean"
    hidden: Sequence[int] = ()
    dropout: float = 0.0

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, *, train: bool = False) -> Float[Array, "G C"]:
        """Computes the outputs of every graph.

        Args:
            graph: A batch of `G` graphs whose nodes are embeddings `[N, D]`.
            train: Whether to apply dropout, which needs the `"dropout"` random stream.

        Returns:
            An array `[G, num_outputs]`, or `[G, D]` if `num_outputs` is None.
        """
        check_choice("pool", self.pool, _POOLS)
        check_array("graph.nodes", graph.nodes, "floating-point", N=None, D=None)
        if self.pool == "attention":
            pooled = _weighted_mean(graph, Linear(1, name="score")(graph.nodes))
        else:
            pooled = ops.pool(graph, graph.nodes, reduce=self.pool)
        if self.num_outputs is not None:
            return _perceptron(pooled, self.hidden, self.num_outputs, self.dropout, train)
        if self.hidden or self.dropout:
            raise ValueError(
                "hidden and dropout need num_outputs, since without it the readout only pools"
            )
        return pooled


class PairReadout(nn.Module):
    """A decoder for link prediction, which scores pairs of nodes from their embeddings.

    Call it with the embeddings `a` and `b`, each `[M, D]`, of the two nodes in each of `M` pairs.
    It returns logits `[M, num_outputs]`.

    Attributes:
        kind: `"dot"` for the dot product, `"cosine"` for four times the cosine similarity, or
            `"mlp"` for an MLP on the elementwise product `a * b`.
        hidden: The widths of the MLP's hidden layers, which use ReLU.
        num_outputs: The number of outputs for each pair. Only `"mlp"` supports more than one.
        dropout: The dropout rate before the MLP's output layer.
        directed: Whether `(a, b)` may score differently from `(b, a)`. If so, a learned linear map
            of `b` is first added to `b`.

    Examples:
        >>> print(gnnjax.nn.PairReadout().apply({}, np.array([[1.0, 2.0]]), np.array([[3.0, 4.0]])))
        [[11.]]
    """

    kind: str = "dot"
    hidden: Sequence[int] = (64,)
    num_outputs: int = 1
    dropout: float = 0.0
    directed: bool = False

    @nn.compact
    def __call__(
        self, a: Float[Tensor, "M D"], b: Float[Tensor, "M D"], *, train: bool = False
    ) -> Float[Array, "M C"]:
        """Scores each pair of nodes.

        Args:
            a: The embeddings `[M, D]` of the first node of each pair.
            b: The embeddings `[M, D]` of the second node of each pair.
            train: Whether to apply dropout, which needs the `"dropout"` random stream.

        Returns:
            The logits `[M, num_outputs]`.
        """
        check_choice("kind of decoder", self.kind, ("dot", "cosine", "mlp"))
        if self.directed:
            shape = (b.shape[1],) * 2
            b = b + ops.project(b, self.param("direction", nn.initializers.zeros, shape))
        if self.kind == "mlp":
            return _perceptron(
                jnp.multiply(a, b), self.hidden, self.num_outputs, self.dropout, train
            )
        if self.num_outputs != 1:
            raise ValueError(f"a {self.kind} decoder gives one output; for more, use kind='mlp'")
        a, b = (jnp.asarray(x, sum_dtype(x)) for x in (a, b))
        logits = jnp.einsum("md,md->m", a, b, precision="highest")
        if self.kind == "cosine":  # scaling the product, and not the rows, halves the work
            first, second = (jax.lax.rsqrt((x**2).sum(axis=1) + 1e-12) for x in (a, b))
            logits *= _COSINE_GAIN * first * second
        return logits[:, None]


class EdgeReadout(nn.Module):
    """A head for edge classification and regression, which applies an MLP to each edge.

    The MLP's input is the concatenation of the sender's embedding, the receiver's embedding and any
    edge features. So it distinguishes an edge from its reverse, and parallel edges by their
    features. For `M` edges it returns an array `[M, num_classes]`.

    Attributes:
        num_classes: The number of classes, or of regression targets.
        hidden: The widths of the hidden layers, which use ReLU. With `()` the head is linear.
        dropout: The dropout rate before the output layer.

    Examples:
        >>> rows, amounts = np.ones((5, 8), "f"), np.arange(5.0)
        >>> readout = gnnjax.nn.EdgeReadout(2)
        >>> logits, _ = readout.init_with_output(jax.random.key(0), rows, rows, amounts)
        >>> logits.shape
        (5, 2)
    """

    num_classes: int
    hidden: Sequence[int] = (64,)
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        senders: Float[Tensor, "M D"],
        receivers: Float[Tensor, "M D"],
        edges: Any = None,
        *,
        end_features: Float[Tensor, "M 2 F"] | None = None,
        train: bool = False,
    ) -> Float[Array, "M C"]:
        """Computes the outputs of each edge.

        Args:
            senders: The embeddings `[M, D]` of the edges' senders.
            receivers: The embeddings `[M, D]` of the edges' receivers.
            edges: Optional floating-point edge features, `[M]` or `[M, Fe]`.
            end_features: Optional input features `[M, 2, F]` of each edge's two endpoints. They
                help because message passing mixes a node's own features with its neighbours'.
            train: Whether to apply dropout, which needs the `"dropout"` random stream.

        Returns:
            The logits or predictions, `[M, num_classes]`.
        """
        check_count("num_classes", self.num_classes)
        check_array("senders", senders, "floating-point", M=None, D=None)
        check_array("receivers", receivers, "floating-point", M=len(senders), D=senders.shape[1])
        columns = [senders, receivers]
        if edges is not None:
            if getattr(edges, "ndim", None) == 1:
                edges = edges[:, None]
            check_array("graph.edges", edges, "floating-point", M=len(senders), Fe=None)
            columns.append(edges)
        if end_features is not None:
            check_array(
                "end_features", end_features, "floating-point", M=len(senders), ends=2, F=None
            )
            columns += [end_features[:, 0], end_features[:, 1]]
        rows = jnp.concatenate(columns, axis=1)
        return _perceptron(rows, self.hidden, self.num_classes, self.dropout, train)


def _weighted_mean(graph: jraph.GraphsTuple, scores: jax.Array) -> jax.Array:
    scores = scores.astype(sum_dtype(scores))
    highest = ops.pool(graph, jax.lax.stop_gradient(scores), reduce="max")
    weights = jnp.exp(scores - ops.spread(graph, highest))
    total, mass = ops.pool(graph, (weights * graph.nodes, weights), reduce="sum")
    return (total / jnp.where(mass > 0, mass, 1)).astype(graph.nodes.dtype)


def _perceptron(
    rows: jax.Array, hidden: Sequence[int], num_outputs: int, dropout: float, train: bool
) -> jax.Array:
    check_count("num_outputs", num_outputs)
    if not isinstance(hidden, Sequence):
        raise TypeError(f"hidden must list a width for each layer, got {hidden!r}")
    for index, width in enumerate(hidden):
        check_count(f"hidden[{index}]", width)
        rows = nn.relu(Linear(width, name=f"hidden{index}")(rows))
    return Linear(num_outputs, dropout, name="output")(rows, train)
