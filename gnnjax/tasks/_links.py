"""Link prediction."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from gnnjax._arrays import Tensor, check_array, check_count
from gnnjax.graph._pairs import Pairs, Sides, are_directed, are_two, as_side, pairs_of
from gnnjax.nn import PairReadout
from gnnjax.tasks._heuristics import Walk
from gnnjax.tasks._metric import RANKED
from gnnjax.tasks._task import Examples, Task, one_each, refuse_labels

_REVERSED = 4  # one negative in so many is a directed link's reverse, which teaches the direction


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Links(Task):
    """Whether two nodes are linked. `data.split_links` makes the examples.

    Labels [M] are 1 for a link and 0 for none. Each epoch adds fresh pairs with label 0, drawn
    evenly from those that training does not know as links. A link that is scored must not be an
    edge of the graph.

    Attributes:
        readout: Gives one logit a pair. By default, the dot product of its ends' rows.
        negatives: How many pairs to draw for each training link.
        rivals: Rank instead: the loss is a softmax of each link among so many other partners for
            its first node. Links in a batch share their rivals, and 1 gives BPR's loss.
        loss: In place of the cross-entropy: a function of logits [M] and labels [M].
        directed: Whether a → b and b → a are two links. By default, if any edge lacks its reverse.
            The readout must then tell them apart, as `nn.PairReadout(directed=True)` does.
        sides: The nodes that may be first ends, and second ends, as `Dataset.sides` has them.
    """

    of: str = dataclasses.field(default="pairs", init=False)
    readout: nn.Module | None = dataclasses.field(default_factory=PairReadout)
    negatives: int = 1
    rivals: int = 0
    directed: bool | None = None
    sides: Sides | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("negatives", self.negatives, minimum=0)
        check_count("rivals", self.rivals, minimum=0)
        if self.sides:
            first, second = map(as_side, self.sides)
            if not (first and second) or (first != second and np.isin(first, second).any()):
                raise ValueError("sides must be two sets of nodes that are equal or disjoint")
            object.__setattr__(self, "sides", (first, second))

    def pairs_in(self, graph: jraph.GraphsTuple, sides: Sides | None = None) -> Pairs:
        """On the host: which of the graph's pairs could be links. The task's `sides` come first."""
        directed = are_directed(pairs_of(graph)) if self.directed is None else self.directed
        return Pairs(np.asarray(graph.n_node, np.int64), directed, self.sides or sides)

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
        possible = self.pairs_in(graph)
        numbers = possible.number(found.rows)
        if self.sides and (numbers < 0).any():
            raise ValueError(
                f"the pair {found.rows[numbers.argmin()]} of {part}_mask does not join the sides"
            )
        leaks = (numbers >= 0) & np.isin(numbers, possible.number(pairs_of(graph)))
        if part != "train" and leaks.any():
            raise ValueError(
                f"the pair {found.rows[leaks.argmax()]} of {part}_mask is an edge of the graph, "
                "so the model would see its answer; hold edges out with data.split_links"
            )
        return Examples(possible.oriented(found.rows), found.labels.astype(np.int32))

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        links = examples.rows[examples.labels == 1]
        # Both ends lie in a graph that has links, and so never in padding.
        owners = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
        nodes = as_side(np.flatnonzero(np.isin(owners, owners[links[:, 0]])))
        possible = self.pairs_in(graph, (nodes, nodes))
        if self.rivals:
            links = rng.permutation(links)
            links = (
                links if possible.directed or possible.two_sided else rng.permuted(links, axis=1)
            )
            rivals = rng.choice(possible.partners, (len(links), 1))
            return Examples(np.hstack([links, rivals], dtype="i"), np.ones(len(links), np.int32))
        known, beside = np.vstack([links, pairs_of(graph)]), np.tile(links, (self.negatives, 1))
        drawn = possible.absent(known, beside, rng, repeats=True)
        if possible.directed:
            free = ~np.isin(possible.number(beside[:, ::-1]), possible.number(known))
            free &= rng.integers(_REVERSED, size=len(free)) == 0
            drawn[free] = beside[free, ::-1]
        labels = np.pad(examples.labels, (0, len(drawn)))
        return Examples(np.vstack([examples.rows, drawn], dtype="i"), labels)

    def outputs(self, readout: Callable[..., jax.Array], rows: tuple, mask: Tensor) -> jax.Array:
        """With rivals, a link's log odds against them all, whose cross-entropy is the softmax's."""
        if len(rows) == 2:
            return readout(*rows)
        count, size = len(mask), min(self.rivals, len(mask))

        def in_groups(table: Tensor) -> jax.Array:
            padding = [(0, -count % size)] + [(0, 0)] * (table.ndim - 1)
            return jnp.pad(table, padding).reshape(-1, size, *table.shape[1:])

        def against(first: jax.Array, rivals: jax.Array, real: jax.Array) -> jax.Array:
            logits = every_pair(readout, first, rivals).astype(jnp.float32)
            return jax.nn.logsumexp(jnp.where(real[None], logits, -1e9), axis=1)

        own = readout(*rows[:2])
        others = jax.vmap(against)(*map(in_groups, (rows[0], rows[2], mask)))
        return own - others.reshape(-1, 1)[:count]

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        loss = self.loss or optax.sigmoid_binary_cross_entropy
        return one_each(loss(outputs[:, 0], labels.astype(outputs.dtype)), len(outputs))  # type: ignore[arg-type]

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        if width != 1:
            raise ValueError(f"the readout must give one logit a pair, and gives {width}")
        negatives = np.count_nonzero(examples.labels == 0)
        hits = (f"hits@{k}" for k in (1, 3, 10, 20, 50, 100) if k <= negatives)
        return "roc_auc", "average_precision", "mrr", *hits, *[*RANKED] * are_two(self.sides)

    def guess(self, examples: Examples, width: int) -> np.ndarray:
        return np.zeros(width)

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        walk = Walk(graph, are_two(self.sides))
        return walk.name, walk.of_pairs(rows)


def every_pair(readout: Callable[..., jax.Array], first: Tensor, second: Tensor) -> jax.Array:
    """The logits [A, B] of each row of `first` with each of `second`. A dot becomes a matmul."""

    def one(a: Tensor, b: Tensor) -> jax.Array:
        return readout(a[None], b[None]).reshape(())

    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(first, second)
