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
    """Link prediction: whether two nodes are linked.

    The examples are node pairs `[M, 2]`, which `data.split_links` makes from a graph. Their labels
    `[M]` are 1 for a link and 0 for a non-link. Each epoch samples fresh negatives, uniformly from
    the pairs that training does not know to be links. The default metric is `"roc_auc"`.

    A validation or test pair must not be an edge of the graph, since the model would see its
    answer. Such a pair raises ValueError, unless `edges_are_links` is false.

    Attributes:
        readout: The decoder, which gives one logit per pair. The default is the dot product of the
            two endpoints' embeddings.
        negatives: The number of negative pairs to sample for each training link.
        rivals: The number of negatives in a sampled softmax. If it is above 0, that loss replaces
            the binary cross-entropy and `negatives` is not used: each link competes with this many
            random partners for its first node. The links of a batch share their negatives, and 1
            gives the BPR loss.
        loss: A function of logits `[M]` and labels `[M]` to use instead of the cross-entropy.
        directed: Whether a → b and b → a are different links. By default they are if any edge lacks
            its reverse. The readout must then tell them apart, as `nn.PairReadout(directed=True)`
            does.
        sides: Two sets of nodes, as in `Dataset.sides`: those that may be a link's first endpoint,
            and those that may be its second. They are disjoint in a bipartite graph, and must
            otherwise be equal. By default any two nodes may be linked.
        edges_are_links: Whether every edge of the graph counts as a known link. It is false if
            other relations connect the same two node sets, such as page views when purchases are
            predicted. Only the examples are then known links, and any other pair is a candidate.
            The `sides` from `data.split_links` set this automatically.

    Examples:
        >>> data = gnnjax.data.split_links(gnnjax.data.generate(num_nodes=100))
        >>> task = gnnjax.tasks.Links(negatives=2)
        >>> links = task.examples(data.graph, data.labels, data.train_mask, pairs=data.pairs)
        >>> epoch = task.draw(data.graph, links, np.random.default_rng(0))
        >>> len(epoch.rows) / len(links.rows)  # each link, and two negatives for it
        3.0
    """

    of: str = dataclasses.field(default="pairs", init=False)
    readout: nn.Module | None = dataclasses.field(default_factory=PairReadout)
    negatives: int = 1
    rivals: int = 0
    directed: bool | None = None
    sides: Sides | None = None
    # A saved hyperparameter search identifies its task by the `repr`, which must not change.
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
        """Returns a record of which node pairs of `graph` could be links. It runs on the host.

        The argument `sides` restricts the endpoints only if the task has no `sides` of its own.
        """
        directed = are_directed(pairs_of(graph)) if self.directed is None else self.directed
        return Pairs(np.asarray(graph.n_node, np.int64), directed, self.sides or sides)

    def _list_links_in(self, graph: jraph.GraphsTuple) -> np.ndarray:
        """Returns the pairs [M, 2] that are known to be links from the graph's edges alone."""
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
        """Selects and checks the pairs in `mask`.

        Raises:
            ValueError: A label is not 0 or 1, there is no link among the pairs, or a pair does not
                connect the two `sides`. For validation and test, also if there is no non-link, or
                if a pair is an edge of the graph.
        """
        found = super().examples(graph, labels, mask, pairs=pairs, part=part)
        is_held_out = part != "train"
        check_array("labels", found.labels, "any", M=None)
        refuse_labels(~np.isin(found.labels, (0, 1)), labels, mask, self.of, part, "0 or 1")
        if is_held_out and (found.labels.all() or not found.labels.any()):
            raise ValueError(f"{part}_mask needs links and non-links, labelled 1 and 0")
        if not found.labels.any():
            raise ValueError(f"{part}_mask needs links, but none of its pairs has the label 1")

        possible = self.pairs_in(graph)
        numbers = possible.number(found.rows)
        if self.sides and (numbers < 0).any():
            raise ValueError(
                f"the pair {found.rows[numbers.argmin()]} of {part}_mask does not connect the two "
                "node sets in the task's sides"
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
        """Returns one epoch's examples: the training links with freshly sampled negatives.

        With `rivals`, the rows are `[M, 3]`, and the third node of each is a negative partner.
        """
        # Negatives lie in the graphs that have links, and so never in padding.
        links = examples.rows[examples.labels == 1]
        graph_of_node = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
        nodes = as_side(np.flatnonzero(np.isin(graph_of_node, graph_of_node[links[:, 0]])))
        possible = self.pairs_in(graph, (nodes, nodes))
        if self.rivals:
            return add_rivals(possible, examples, rng)
        return add_negatives(self._list_links_in(graph), possible, examples, self.negatives, rng)

    def outputs(self, readout: Callable[..., jax.Array], rows: tuple, mask: Tensor) -> jax.Array:
        """Returns each pair's logit `[M, 1]`, or in a sampled softmax each link's log odds."""
        if len(rows) == 2:
            return readout(*rows)
        return score_against_rivals(readout, rows, mask, self.rivals)

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        """Returns each pair's binary cross-entropy, or the task's own `loss`."""
        loss: Callable = self.loss or optax.sigmoid_binary_cross_entropy
        return reduce_per_example(loss(outputs[:, 0], labels.astype(outputs.dtype)), len(outputs))

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        """Returns the names of the link metrics. Bipartite graphs also get Recall@K and NDCG@K."""
        if width != 1:
            raise ValueError(f"the readout must give one logit per pair, but gives {width}")
        num_negatives = np.count_nonzero(examples.labels == 0)
        names = ["roc_auc", "average_precision", "mrr"]
        names += [f"hits@{k}" for k in (1, 3, 10, 20, 50, 100) if k <= num_negatives]
        if self.sides and are_two(self.sides):
            # A top K that holds every partner cannot miss one.
            num_partners = len(self.sides[1])
            names += [name for name in RANKED if int(name.split("@")[1]) < num_partners]
        return tuple(names)

    def guess(self, examples: Examples, width: int) -> np.ndarray:
        """Returns a logit of 0, which the constant baseline gives to every pair."""
        return np.zeros(width)

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        """Scores the pairs by Adamic-Adar, or in a bipartite graph by a three-step walk."""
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
        """Ranks each link among the partners that its first node is not known to be linked to.

        A rank beyond 50 is returned as infinity. On a large graph, only the links of a fixed sample
        of the nodes are ranked.
        """
        links = [each.rows[each.labels == 1] for each in known]
        taken = np.vstack([self._list_links_in(graph), *links])
        return rank_links(graph, self.pairs_in(graph), score, examples, taken, part)

    def ranking_heuristic(self, graph: jraph.GraphsTuple) -> tuple[str, PairScorer] | None:
        """Returns the name of the method in `heuristic`, and a function that scores all pairs."""
        paths = PathHeuristic(graph, bipartite=are_two(self.sides))
        return paths.name, paths.score_all_pairs
