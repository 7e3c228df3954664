"""Negative sampling: the pairs that a training link is contrasted with."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.graph._pairs import Pairs
from gnnjax.tasks._task import Examples, vmap_over_pairs

_REVERSED_ONE_IN = 4  # so many negatives hold one reverse of a directed link


def add_negatives(
    other_links: np.ndarray,
    possible: Pairs,
    examples: Examples,
    per_link: int,
    rng: np.random.Generator,
) -> Examples:
    """Returns the examples followed by `per_link` fresh non-links, with label 0, for each link.

    None of them is one of the examples' links, or of the `other_links` [K, 2].
    """
    links = examples.rows[examples.labels == 1]
    known = np.vstack([links, other_links])
    contrasted = np.tile(links, (per_link, 1))
    negatives = possible.absent(known, contrasted, rng, repeats=True)
    if possible.directed:
        # A link's own reverse, where that is no link, teaches the model the direction.
        reverses = contrasted[:, ::-1]
        use_reverse = ~np.isin(possible.number(reverses), possible.number(known))
        use_reverse &= rng.integers(_REVERSED_ONE_IN, size=len(reverses)) == 0
        negatives[use_reverse] = reverses[use_reverse]
    rows = np.vstack([examples.rows, negatives], dtype=np.int32)
    return Examples(rows, np.pad(examples.labels, (0, len(negatives))))


def add_rivals(possible: Pairs, examples: Examples, rng: np.random.Generator) -> Examples:
    """Returns the links, shuffled, as rows [M, 3] whose third node is a random partner."""
    links = rng.permutation(examples.rows[examples.labels == 1])
    if not (possible.directed or possible.two_sided):
        links = rng.permuted(links, axis=1)  # either endpoint may be the one that is ranked for
    rivals = rng.choice(possible.partners, (len(links), 1))
    return Examples(np.hstack([links, rivals], dtype=np.int32), np.ones(len(links), np.int32))


def score_against_rivals(
    readout: Callable[..., jax.Array], rows: tuple, mask: Tensor, num_rivals: int
) -> jax.Array:
    """Returns each link's log odds [M, 1] in a sampled softmax.

    The links go in groups of `num_rivals`, and each competes with all the negatives of its group.
    The binary cross-entropy of these odds equals the softmax's cross-entropy.

    Args:
        readout: Scores pairs of the model's rows.
        rows: The model's rows for the three columns that `add_rivals` makes.
        mask: [M], false for padding.
        num_rivals: The size of a group.
    """
    first, second, rivals = rows
    count = len(mask)
    size = min(num_rivals, count)

    def split_into_groups(table: Tensor) -> jax.Array:
        padding = [(0, -count % size)] + [(0, 0)] * (table.ndim - 1)
        return jnp.pad(table, padding).reshape(-1, size, *table.shape[1:])

    def sum_rivals(first: jax.Array, rivals: jax.Array, is_real: jax.Array) -> jax.Array:
        logits = vmap_over_pairs(readout, first, rivals).astype(jnp.float32)
        return jax.nn.logsumexp(jnp.where(is_real[None], logits, -1e9), axis=1)

    own = readout(first, second)
    others = jax.vmap(sum_rivals)(*map(split_into_groups, (first, rivals, mask)))
    return own - others.reshape(-1, 1)[:count]
