"""Node classification with any Flax module."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import optax

from gnnjax._arrays import Tensor
from gnnjax.graph._check import count_nodes
from gnnjax.train._bound import Bound, bind, logits_of
from gnnjax.train._loop import Fit, Variables, optimize
from gnnjax.train._metrics import cross_entropy, score
from gnnjax.train._targets import Targets, check_logits, select_targets


def fit(
    model: nn.Module,
    graph: jraph.GraphsTuple,
    labels: Tensor,
    *,
    train_mask: Tensor,
    val_mask: Tensor,
    optimizer: optax.GradientTransformation,
    inputs: Mapping[str, Any] | None = None,
    epochs: int = 1000,
    patience: int | None = 100,
    monitor: str = "score",
    seed: int = 0,
    variables: Variables | None = None,
    progress: bool = True,
) -> Fit:
    """Trains a model to classify nodes, and returns the variables that validated best.

    An epoch is one update and one validation pass. Only the labels in the two masks are read.
    Later calls with an equal model, the same optimizer and the same shapes are not compiled again.

    Args:
        model: Called as `model(graph, train=..., **inputs)`, with a "dropout" key when training;
            `train` is left out if it takes none. It returns logits [N, C], or a graph with them as
            its nodes.
        graph: Any valid graph, also batched or padded.
        labels: [N] classes, for a softmax loss scored by accuracy; or [N, C] zeros and ones, for a
            sigmoid loss scored by micro-F1.
        train_mask: [N], true for the nodes to learn from.
        val_mask: [N], true for the nodes that choose the best epoch.
        optimizer: Any optax optimizer.
        inputs: Further keyword arguments of the model, as arrays: `node_mask` or `edge_mask`.
        epochs: The most epochs to run.
        patience: Stop after this many epochs with no improvement. None never stops early.
        monitor: What must improve on validation: "score" (ties go to the lower loss), "loss", or
            "both", where either one restarts the patience and an epoch is kept only if it is the
            best in both.
        seed: Decides the initial parameters and the dropout.
        variables: Start from these, and not from `model.init`.
        progress: Show a bar on standard error.

    Raises:
        FloatingPointError: A loss became NaN or infinite.

    Example:
        >>> data = gnnjax.data.generate(num_nodes=200)
        >>> model = gnnjax.nn.GAT(data.num_classes)
        >>> result = gnnjax.train.fit(
        ...     model, data.graph, data.labels, train_mask=data.train_mask, val_mask=data.val_mask,
        ...     optimizer=optax.adam(0.01), epochs=50, progress=False)
        >>> logits = gnnjax.train.predict(model, result.variables, data.graph)
        >>> print(gnnjax.train.accuracy(logits, data.labels, mask=data.test_mask) > 0.7)
        True
    """
    bound = bind(model, graph, inputs)
    train, val = select_targets(labels, train_mask, val_mask, count_nodes(graph))
    check_logits(bound.logits_shape(), count_nodes(graph), train, val)
    return optimize(
        _Classification(bound, train, val),
        optimizer,
        epochs=epochs,
        patience=patience,
        monitor=monitor,
        seed=seed,
        variables=variables,
        progress=progress,
    )


def predict(
    model: nn.Module,
    variables: Variables,
    graph: jraph.GraphsTuple,
    *,
    inputs: Mapping[str, Any] | None = None,
) -> jax.Array:
    """Checks the graph and gives the logits [N, C] of a model that `fit` takes, with no dropout."""
    return bind(model, graph, inputs).logits(variables)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Classification:
    model: Bound
    train: Targets
    val: Targets

    def init(self, key: jax.Array) -> Variables:
        return self.model.init(key)

    def loss(self, variables: Variables, key: jax.Array) -> tuple[jax.Array, Variables]:
        mutable = [collection for collection in variables if collection != "params"]
        output, updated = self.model.apply(variables, key, mutable)
        logits = logits_of(output)[self.train.nodes]
        return cross_entropy(logits, self.train.labels).mean(), updated

    def validate(self, variables: Variables) -> tuple[dict[str, jax.Array], Variables]:
        logits, choices = self.model.candidates(variables)
        logits, labels = logits[:, self.val.nodes], self.val.labels
        losses = jax.vmap(lambda each: cross_entropy(each, labels).mean())(logits)
        scores = jax.vmap(lambda each: score(each, labels))(logits)
        best = jnp.argmin(jnp.where(scores == scores.max(), losses, jnp.inf))
        chosen = {name: values[best] for name, values in choices.items()}
        loss = jnp.where(jnp.isfinite(losses).all(), losses[best], losses.sum())
        figures = {"val_loss": loss, "val_score": scores[best]} | chosen
        return figures, {"selected": chosen} if chosen else {}

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        return self.model.explain_failure(variables, key)
