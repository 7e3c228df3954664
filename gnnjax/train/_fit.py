"""Node classification with any Flax module."""

import dataclasses
import inspect
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jraph
import optax

from gnnjax._arrays import Tensor, check_array
from gnnjax.graph._check import check, count_nodes
from gnnjax.train._loop import Fit, Static, Variables, optimize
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
        model: Called as `model(graph, train=...)`, with a "dropout" key when training; `train` is
            left out if it takes none. It returns logits [N, C], or a graph with them as its nodes.
        graph: Any valid graph, also batched or padded.
        labels: [N] classes, for a softmax loss scored by accuracy; or [N, C] zeros and ones, for a
            sigmoid loss scored by micro-F1.
        train_mask: [N], true for the nodes to learn from.
        val_mask: [N], true for the nodes that choose the best epoch.
        optimizer: Any optax optimizer.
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
    _check_model(model)
    check(graph)
    train, val = select_targets(labels, train_mask, val_mask, count_nodes(graph))
    task = _Classification(Static(model), graph, train, val)
    check_logits(task.logits_shape(), count_nodes(graph), train, val)
    return optimize(
        task,
        optimizer,
        epochs=epochs,
        patience=patience,
        monitor=monitor,
        seed=seed,
        variables=variables,
        progress=progress,
    )


def predict(model: nn.Module, variables: Variables, graph: jraph.GraphsTuple) -> jax.Array:
    """Checks the graph and gives the logits [N, C] of a model that `fit` takes, with no dropout."""
    _check_model(model)
    check(graph)
    return _predict(Static(model), variables, graph)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Classification:
    model: Static = dataclasses.field(metadata={"static": True})
    graph: jraph.GraphsTuple
    train: Targets
    val: Targets

    def init(self, key: jax.Array) -> Variables:
        return _init(self.model, key, self.graph)

    def logits_shape(self) -> tuple[int, ...]:
        variables = _init.eval_shape(self.model, jax.random.key(0), self.graph)
        return _predict.eval_shape(self.model, variables, self.graph).shape

    def loss(self, variables: Variables, key: jax.Array) -> tuple[jax.Array, Variables]:
        model = self.model.value
        output, updated = model.apply(
            variables,
            self.graph,
            **_mode(model, train=True),
            rngs={"dropout": key},
            mutable=[collection for collection in variables if collection != "params"],
        )
        logits = _logits_of(output)[self.train.nodes]
        return cross_entropy(logits, self.train.labels).mean(), dict(updated)

    def validate(self, variables: Variables) -> dict[str, jax.Array]:
        logits = _predict(self.model, variables, self.graph)[self.val.nodes]
        return {
            "val_loss": cross_entropy(logits, self.val.labels).mean(),
            "val_score": score(logits, self.val.labels),
        }

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        return "lower the learning rate, clip the gradients, or scale the features down"


@partial(jax.jit, static_argnames="model")
def _init(model: Static, key: jax.Array, graph: jraph.GraphsTuple) -> Variables:
    return dict(model.value.init(key, graph, **_mode(model.value, train=False)))


@partial(jax.jit, static_argnames="model")
def _predict(model: Static, variables: Variables, graph: jraph.GraphsTuple) -> jax.Array:
    return _logits_of(model.value.apply(variables, graph, **_mode(model.value, train=False)))


def _check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be an instance of a Flax Linen module, got {type(model).__name__}; "
            "wrap an NNX module with flax.nnx.bridge.to_linen"
        )


def _mode(model: nn.Module, *, train: bool) -> dict[str, bool]:
    callee = getattr(model, "nnx_class", type(model))  # the NNX bridge forwards any keyword
    return {"train": train} if "train" in inspect.signature(callee.__call__).parameters else {}


def _logits_of(output: Any) -> jax.Array:
    logits = output.nodes if isinstance(output, jraph.GraphsTuple) else output
    check_array("the model's output", logits, "floating-point", N=None, C=None)
    return logits
