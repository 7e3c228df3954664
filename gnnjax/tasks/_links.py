"""Link prediction."""

import dataclasses

import flax.linen as nn
import jax
import jraph
import numpy as np
import optax

from gnnjax._arrays import Tensor, check_array, check_count
from gnnjax.graph._check import ends_of
from gnnjax.nn import PairReadout
from gnnjax.tasks._heuristics import adamic_adar
from gnnjax.tasks._task import Examples, Task, one_each, refuse_labels

_MOST_DRAWS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Links(Task):
    """Whether two nodes are linked, in either direction. `data.split_links` makes the examples.

    Labels [M] are 1 for a link and 0 for none. Each epoch adds fresh pairs with label 0, drawn
    evenly from those that training does not know as links. A link that is scored must not be an
    edge of the graph.

    Attributes:
        readout: Gives one logit a pair. By default, the dot product of its ends' rows.
        negatives: How many pairs to draw for each training link.
        loss: In place of the cross-entropy: a function of logits [M] and labels [M].
    """

    of: str = dataclasses.field(default="pairs", init=False)
    readout: nn.Module | None = dataclasses.field(default_factory=PairReadout)
    negatives: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("negatives", self.negatives, minimum=0)

    def examples(
        self,
        graph: jraph.GraphsTuple,
        labels: Tensor,
        mask: Tensor,
        *,
        pairs: Tensor | None = None,
        part: str = "train",
    ) -> Examples:
        found = super().examples(graph, labels, mask, pairs=pairs, part=part)
        check_array("labels", found.labels, "any", M=None)
        refuse_labels(~np.isin(found.labels, (0, 1)), labels, mask, self.of, part, "0 or 1")
        if not found.labels.any() or (part != "train" and found.labels.all()):
            raise ValueError(f"{part}_mask needs links{' and other pairs' * (part != 'train')}")
        leaks = np.isin(_keys(*found.rows.T), _keys(*ends_of(graph)))
        if part != "train" and leaks.any():
            raise ValueError(
                f"the pair {found.rows[leaks.argmax()]} of {part}_mask is an edge of the graph, "
                "so the model would see its answer; hold edges out with data.split_links"
            )
        return Examples(found.rows, found.labels.astype(np.int32))

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        links = examples.rows[examples.labels == 1]
        known = np.concatenate([_keys(*links.T), _keys(*ends_of(graph))])
        # Both ends lie in one graph that has links, and so never in padding.
        sizes = np.asarray(graph.n_node, np.int64)
        starts = np.cumsum(sizes) - sizes
        owners = np.unique(np.searchsorted(starts, links[:, 0], "right") - 1)
        room = sizes[owners].astype(float) ** 2
        count, drawn = self.negatives * len(links), np.zeros((0, 2), np.int32)
        for _ in range(_MOST_DRAWS):
            if len(drawn) >= count:
                labels = np.pad(examples.labels, (0, count))
                return Examples(np.concatenate([examples.rows, drawn[:count]], dtype="i"), labels)
            within = rng.choice(owners, (count + count // 8, 1), p=room / room.sum())
            pairs = starts[within] + rng.integers(sizes[within], size=(len(within), 2))
            free = (pairs[:, 0] != pairs[:, 1]) & ~np.isin(_keys(*pairs.T), known)
            drawn = np.concatenate([drawn, pairs[free]])
        raise ValueError("nearly every pair of nodes is linked, so no negatives can be drawn")

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        loss = self.loss or optax.sigmoid_binary_cross_entropy
        return one_each(loss(outputs[:, 0], labels.astype(outputs.dtype)), len(outputs))  # type: ignore[arg-type]

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        if width != 1:
            raise ValueError(f"the readout must give one logit a pair, and gives {width}")
        negatives = np.count_nonzero(examples.labels == 0)
        hits = (f"hits@{k}" for k in (1, 3, 10, 20, 50, 100) if k <= negatives)
        return "roc_auc", "average_precision", "mrr", *hits

    def guess(self, examples: Examples, width: int) -> np.ndarray:
        return np.zeros(width)

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        return "Adamic-Adar", adamic_adar(graph, rows)


def _keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each unordered pair."""
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
