"""The task of link prediction."""

import dataclasses
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jraph
import numpy as np
import optax

from gnnjax._arrays import Tensor, check_array, check_count
from gnnjax.graph._pairs import Pairs, SharedSides, Sides, are_directed, are_two, as_side, pairs_of
from gnnjax.nn import PairReadout
from gnnjax.tasks._links.heuristics import PathHeuristic
from gnnjax.tasks._links.negatives import add_negatives, add_rivals, score_against_rivals
from gnnjax.tasks._links.ranking import rank_links
from gnnjax.tasks._metric import RANKED
from gnnjax.tasks._task import Examples, PairScorer, Task, reduce_per_example, refuse_labels


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Links(Task):
    """Whether two nodes are linked. `data.split_links` makes the examples.

    Labels [M] are 1 for a link and 0 for none. Each epoch adds fresh pairs with label 0, drawn
    evenly from those that training does not know as links. A link that is scored must not be an
    edge of the graph, unless edges are of other relations too.

    Attributes:
        readout: Gives one logit a pair. By default, the dot product of its ends' rows.
        negatives: How many pairs to draw for each training link.
        rivals: Rank instead: the loss is a softmax of each link among so many other partners for
            its first node. Links in a batch share their rivals, and 1 gives BPR's loss.
        loss: In place of the cross-entropy: a function of logits [M] and labels [M].
        directed: Whether a → b and b → a are two links. By default, if any edge lacks its reverse.
            The readout must then tell them apart, as `nn.PairReadout(directed=True)` does.
        sides: The nodes that may be first ends, and second ends, as `Dataset.sides` has them.
        edges_are_links: False if other relations join the sides too, as views do beside purchases.
            Only the examples are then known as links, and any other pair is a candidate. The
            `sides` from `data.split_links` set it.
    """

    of: str = dataclasses.field(default="pairs", init=False)
    readout: nn.Module | None = dataclasses.field(default_factory=PairReadout)
    negatives: int = 1
    rivals: int = 0
    directed: bool | None = None
    sides: Sides | None = None
    # A saved search knows its recipe's task by the `repr`, which must therefore not grow.
    edges_are_links: bool = dataclasses.field(default=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("negatives", self.negatives, minimum=0)
        check_count("rivals", self.rivals, minimum=0)
        if isinstance(self.sides, SharedSides):
            object.__setattr__(self, "edges_are_links", False)
        if self.sides:
            first, second = map(as_side, self.sides)
            if not (first and second) or (first != second and np.isin(first, second).any()):
                raise ValueError("sides must be two sets of nodes that are equal or disjoint")
            object.__setattr__(self, "sides", (first, second))

    def pairs_in(self, graph: jraph.GraphsTuple, sides: Sides | None = None) -> Pairs:
        """On the host: which of the graph's pairs could be links. The task's `sides` come first."""
        directed = are_directed(pairs_of(graph)) if self.directed is None else self.directed
        return Pairs(np.asarray(graph.n_node, np.int64), directed, self.sides or sides)

    def _list_links_in(self, graph: jraph.GraphsTuple) -> np.ndarray:
        """Returns the pairs [M, 2] that the graph alone shows to be links."""
        if self.edges_are_links:
            return pairs_of(graph)
        return np.zeros((0, 2), np.int32)

    def examples(
        self,
        graph: jraph.GraphsTuple,
        labels: Tensor,
        mask: Tensor,
        *,
        pairs: Tensor | None = None,
        part: str = "train",
    ) -> Examples:
        """Checks the pairs in `mask`, and refuses a held-out pair that is an edge of the graph."""
        found = super().examples(graph, labels, mask, pairs=pairs, part=part)
        is_held_out = part != "train"
        check_array("labels", found.labels, "any", M=None)
        refuse_labels(~np.isin(found.labels, (0, 1)), labels, mask, self.of, part, "0 or 1")
        if is_held_out and (found.labels.all() or not found.labels.any()):
            raise ValueError(f"{part}_mask needs links and other pairs")
        if not found.labels.any():
            raise ValueError(f"{part}_mask needs links")

        possible = self.pairs_in(graph)
        numbers = possible.number(found.rows)
        if self.sides and (numbers < 0).any():
            raise ValueError(
                f"the pair {found.rows[numbers.argmin()]} of {part}_mask does not join the sides"
            )
        is_edge = (numbers >= 0) & np.isin(numbers, possible.number(self._list_links_in(graph)))
        if is_held_out and is_edge.any():
            raise ValueError(
                f"the pair {found.rows[is_edge.argmax()]} of {part}_mask is an edge of the graph, "
                "so the model would see its answer; hold edges out with data.split_links, and "
                "give the task its sides"
            )
        return Examples(possible.orient(found.rows), found.labels.astype(np.int32))

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        """Adds fresh negatives to the training links, or gives each link a rival."""
        # Negatives lie in the graphs that have links, and so never in padding.
        links = examples.rows[examples.labels == 1]
        graph_of_node = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
        nodes = as_side(np.flatnonzero(np.isin(graph_of_node, graph_of_node[links[:, 0]])))
        possible = self.pairs_in(graph, (nodes, nodes))
        if self.rivals:
            return add_rivals(possible, examples, rng)
        return add_negatives(self._list_links_in(graph), possible, examples, self.negatives, rng)

    def outputs(self, readout: Callable[..., jax.Array], rows: tuple, mask: Tensor) -> jax.Array:
        """Gives each pair's logit; or for links drawn with rivals, their log odds against those."""
        if len(rows) == 2:
            return readout(*rows)
        return score_against_rivals(readout, rows, mask, self.rivals)

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        """Gives each pair's binary cross-entropy, or the task's own `loss`."""
        loss: Callable = self.loss or optax.sigmoid_binary_cross_entropy
        return reduce_per_example(loss(outputs[:, 0], labels.astype(outputs.dtype)), len(outputs))

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        """Names the metrics for links. Recall@K and NDCG@K are among them between two sides."""
        if width != 1:
            raise ValueError(f"the readout must give one logit a pair, and gives {width}")
        num_negatives = np.count_nonzero(examples.labels == 0)
        names = ["roc_auc", "average_precision", "mrr"]
        names += [f"hits@{k}" for k in (1, 3, 10, 20, 50, 100) if k <= num_negatives]
        if self.sides and are_two(self.sides):
            # A top K that holds every partner cannot miss one.
            num_partners = len(self.sides[1])
            names += [name for name in RANKED if int(name.split("@")[1]) < num_partners]
        return tuple(names)

    def guess(self, examples: Examples, width: int) -> np.ndarray:
        """Gives every pair the same logit."""
        return np.zeros(width)

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        """Scores the pairs by Adamic-Adar, or between two sides by a three-step walk."""
        paths = PathHeuristic(graph, bipartite=are_two(self.sides))
        return paths.name, paths.score_pairs(rows)

    def rank(
        self,
        graph: jraph.GraphsTuple,
        score: PairScorer,
        examples: Examples,
        known: Sequence[Examples],
        part: str,
    ) -> np.ndarray:
        """Ranks each link among the partners that its node is not known to be linked to."""
        links = [each.rows[each.labels == 1] for each in known]
        taken = np.vstack([self._list_links_in(graph), *links])
        return rank_links(graph, self.pairs_in(graph), score, examples, taken, part)

    def ranking_heuristic(self, graph: jraph.GraphsTuple) -> tuple[str, PairScorer] | None:
        """Scores all pairs by the same paths as `heuristic`."""
        paths = PathHeuristic(graph, bipartite=are_two(self.sides))
        return paths.name, paths.score_all_pairs
