"""A loss that needs no labels."""

import dataclasses

import jax

from gnnjax._arrays import Scalar, masked, sum_dtype


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Consistency:
    """A loss on every node, labelled or not: predict under dropout what you predict without it.

    It is the mean squared distance between the training pass's probabilities and a sharpened copy
    of the model's own, as in Feng et al.'s random neural networks (2020).

    Attributes:
        weight: What multiplies it.
        temperature: Divides the logits of the copy. Below 1 it sharpens them.
    """

    weight: Scalar = 1.0
    temperature: Scalar = 0.5

    def _total(
        self, noisy: jax.Array, plain: jax.Array, labels: jax.Array, real: jax.Array
    ) -> jax.Array:
        squash, dtype = jax.nn.softmax if labels.ndim == 1 else jax.nn.sigmoid, sum_dtype(noisy)
        errors = squash(noisy.astype(dtype)) - squash(plain.astype(dtype) / self.temperature)
        return (masked(real, errors) ** 2).sum() * self.weight
