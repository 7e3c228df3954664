"""Consistency regularisation, an auxiliary loss that needs no labels."""

import dataclasses

import jax
import jax.numpy as jnp

from gnnjax import ops
from gnnjax._arrays import Scalar, masked, sum_dtype
from gnnjax.train._engine.batches import DeviceBatch


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Consistency:
    """Consistency regularisation, an auxiliary loss on all the nodes, whether labelled or not.

    It teaches the model to predict the same with dropout as without it. The loss is the mean
    squared distance between the class probabilities with dropout and a sharpened copy of those
    without, as in Feng et al.'s graph random neural networks (2020). Pass it to `fit` as
    `consistency=`. It needs full-batch node classification.

    Attributes:
        weight: The factor by which this loss is multiplied before it is added to the task's.
        temperature: The number by which the logits without dropout are divided. A value below 1
            sharpens their probabilities.
    """

    weight: Scalar = 1.0
    temperature: Scalar = 0.5


def sum_consistency_loss(
    consistency: Consistency, batch: DeviceBatch, noisy: jax.Array, clean: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the consistency loss summed over the nodes, and the number of those nodes.

    `noisy` and `clean` are all the nodes' logits, with dropout and without it.
    """
    is_multi_label = batch.labels.ndim != 1
    to_probabilities = jax.nn.sigmoid if is_multi_label else jax.nn.softmax
    dtype = sum_dtype(noisy)
    predicted = to_probabilities(noisy.astype(dtype))
    sharpened = to_probabilities(clean.astype(dtype) / consistency.temperature)
    counted = _mask_training_graphs(batch, len(noisy))
    total = (masked(counted, predicted - sharpened) ** 2).sum() * consistency.weight
    return total, counted.sum(dtype=total.dtype)


def _mask_training_graphs(batch: DeviceBatch, num_nodes: int) -> jax.Array:
    """Returns a mask [N] of the real nodes of the graphs that hold one of the batch's examples.

    If the batch has only one graph, all its real nodes count. `num_nodes` includes the padding.
    """
    graph = batch.graph
    is_real = batch.inputs.get("node_mask", jnp.ones(num_nodes, bool))
    if len(graph.n_node) == 1:
        return is_real
    # The other graphs are held out, so not even their features may be learned from.
    examples_per_node = jnp.zeros(num_nodes).at[batch.rows].add(batch.mask.astype(float))
    has_examples = ops.pool(graph, examples_per_node, reduce="sum") > 0
    return is_real & ops.spread(graph, has_examples)
