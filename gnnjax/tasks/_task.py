"""What every task has: examples, a way from a model's output to each, and a loss."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_array, check_choice, masked, sum_dtype
from gnnjax.graph import count_edges, count_nodes
from gnnjax.nn import EdgeReadout, GraphReadout, PairReadout

# `score(nodes, partners)` gives the scores [A, B] of each of A nodes with each of B partners.
PairScorer = Callable[[np.ndarray, np.ndarray], Tensor]
_MAX_HIDDEN_ROWS = 2**16  # that a readout with hidden layers computes at once while ranking


@dataclasses.dataclass(frozen=True)
class Examples:
    """Some of a task's examples, on the host.

    Attributes:
        rows: [M] nodes, [M] edges, [M] graphs, or [M, 2] pairs of nodes.
        labels: [M, ...], what each should give.
    """

    rows: np.ndarray
    labels: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """Any labels under a loss of your own. Subclass it to change more: every method is a hook.

    A task is compiled into training, so it holds settings and no data.

    Attributes:
        loss: `loss(outputs, labels)` gives each example's loss [M]; further axes are averaged.
            A subclass has its own by default.
        of: What an example is: one of the "nodes", "edges", "pairs" of nodes, or "graphs".
        readout: A Linen module that turns the model's rows, one a node, into the outputs [M, C].
            It is called with the nodes' rows; with those of the pairs' two ends, as
            `nn.PairReadout` is; with those of the edges' senders and receivers and the edges' rows
            of `graph.edges`, as `nn.EdgeReadout` is; or with a graph whose nodes they are, as
            `nn.GraphReadout` is. It gets `train` if it takes it. Without one, the model's rows are
            the outputs, so for graphs it must return [G, C], or a graph with those as its
            `globals`.

    Examples:
        >>> counts = gnnjax.tasks.Task(loss=lambda out, n: jax.numpy.exp(out) - n * out)
        >>> print(counts.losses(np.zeros((2, 1), "f"), np.ones((2, 1), "f"), {}))
        [1. 1.]
    """

    loss: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    of: str = "nodes"
    readout: nn.Module | None = None

    # Where the readout's variables lie among the model's.
    readout_name: ClassVar[str] = "task_readout"
    # Whether the loss reads all the nodes' rows, so that no part of the graph may be cut away.
    needs_every_node: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_choice("kind of example", self.of, ("nodes", "edges", "pairs", "graphs"))
        if self.loss is not None and not callable(self.loss):
            raise TypeError(f"loss must be a function of outputs and labels, got {self.loss!r}")
        if not isinstance(self.readout, nn.Module | None):
            raise TypeError(f"readout must be a Flax Linen module, got {self.readout!r}")
        if self.of == "pairs" and self.readout is None:
            raise ValueError("pairs need a readout, such as nn.PairReadout()")
        if self.of == "edges" and isinstance(self.readout, PairReadout | GraphReadout | None):
            raise ValueError("edges need a readout that takes their features: nn.EdgeReadout(...)")
        if self.of in ("nodes", "graphs") and isinstance(self.readout, EdgeReadout):
            raise ValueError(f'an EdgeReadout needs of="edges", got of={self.of!r}')

    # By every attribute, since tasks that compare equal share a compiled program.
    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def examples(
        self,
        graph: jraph.GraphsTuple,
        labels: Tensor,
        mask: Tensor,
        *,
        pairs: Tensor | None = None,
        part: str = "train",
    ) -> Examples:
        """On the host: the examples in `mask`, checked. No other label is read.

        `labels` and `mask` have a row for each node, edge or graph, or each of `pairs`. `part` is
        "train", "val" or "test".
        """
        rows = list_all_rows(self.of, graph, pairs)
        labels = np.asarray(labels)
        mask = np.asarray(mask)
        letter = {"nodes": "N", "edges": "E", "pairs": "M", "graphs": "G"}[self.of]
        if labels.shape[:1] != rows.shape[:1]:
            raise ValueError(
                f"labels must have shape [{letter}={len(rows)}, ...], a row for each of the "
                f"{self.of}, got {list(labels.shape)}"
            )
        check_array(f"{part}_mask", mask, "boolean", **{letter: len(rows)})
        if not mask.any():
            raise ValueError(f"{part}_mask is empty: it selects no {self.of[:-1]}")
        return Examples(rows[mask], labels[mask])

    def measure(self, examples: Examples) -> dict[str, Tensor]:
        """On the host: what the loss should know of the training examples, as `measured`.

        "scale" and "shift", if both are there, stay in the trained variables: metrics and
        predictions then get `outputs * scale + shift`.
        """
        return {}

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        """On the host: one epoch's examples, from the training ones. Always give as many."""
        return examples

    def read(self, output: Any) -> jax.Array:
        """The rows in what the model returns: an array, a graph's nodes, or `.logits`."""
        field = "globals" if self.of == "graphs" and self.readout is None else "nodes"
        rows = getattr(output, "logits", getattr(output, field, output))
        if rows is None and field == "globals":
            raise ValueError("the model gives no row for each graph; give the task a readout")
        if rows is None:
            raise ValueError("the model gives no logits; set its num_classes")
        rows = rows[:, None] if getattr(rows, "ndim", None) == 1 else rows
        check_array("the model's output", rows, "floating-point", N=None, C=None)
        return rows

    def outputs(self, readout: Callable[..., jax.Array], rows: tuple, mask: Tensor) -> jax.Array:
        """[M, C], from the model's `rows` at each column of the examples' nodes or pairs.

        For edges, `rows` is (the senders' rows, the receivers' rows, the edges' features).
        `readout` applies the task's, and `mask` is false for padding.
        """
        return readout(*rows)

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        """Each example's loss [M]."""
        if self.loss is None:
            raise ValueError(f"{type(self).__name__} needs a loss")
        return reduce_per_example(self.loss(outputs, labels), len(outputs))  # type: ignore[arg-type]

    def total_loss(
        self, outputs: Any, labels: Any, mask: Tensor, measured: dict[str, Tensor]
    ) -> jax.Array:
        """The sum over a batch, whose padding is false in `mask`. Here examples may interact."""
        losses = self.losses(outputs.astype(sum_dtype(outputs)), labels, measured)
        return masked(mask, reduce_per_example(losses, len(mask))).sum()

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        """On the host: those of `METRICS` that can score `width` outputs an example.

        The first is the default; with none, the loss is. It raises if the width is wrong.
        """
        return ()

    def guess(self, examples: Examples, width: int) -> np.ndarray | None:
        """On the host: the best outputs [C] to give every example alike, from the training ones.

        Their score is the baseline that results show, and a model that misses it gets a warning.
        """
        return None

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        """On the host: the name of a method with no learning, and its outputs [M, C] for `rows`.

        Results show its score too, and say so when the model does not beat it.
        """
        return None

    @property
    def can_rank(self) -> bool:
        """Whether the task overrides `rank`, and so can be scored by Recall@K and its like."""
        return type(self).rank is not Task.rank

    def rank(
        self,
        graph: jraph.GraphsTuple,
        score: PairScorer,
        examples: Examples,
        known: Sequence[Examples],
        part: str,
    ) -> np.ndarray:
        """On the host: ranks held-out pairs among their candidates, for a `Metric` that is ranked.

        Args:
            graph: The whole graph.
            score: `score(nodes, partners)` gives the scores [A, B] of all their pairs, by the
                model or by the `ranking_heuristic`. It compiles once for each pair of lengths.
            examples: The pairs to rank.
            known: The training examples, and for the test set also the validation examples.
            part: "val" or "test".

        Returns:
            [M, 2]: each pair's rank, from 1 up, among its first node's candidates; and how many
            of the pairs that count have that first node, or 0 for a pair that does not count.
        """
        raise NotImplementedError(f"{type(self).__name__} does not rank its examples")

    def ranking_heuristic(self, graph: jraph.GraphsTuple) -> tuple[str, PairScorer] | None:
        """On the host: as `heuristic`, for a ranked metric: a name, and a `score` for `rank`."""
        return None

    def score_all_pairs(
        self, readout: Callable[..., jax.Array], first: Tensor, second: Tensor
    ) -> jax.Array:
        """The scores [A, B] of each of the model's rows in `first` with each in `second`."""
        if isinstance(self.readout, PairReadout) and self.readout.kind != "mlp":
            return vmap_over_pairs(readout, first, second)

        # A network keeps a hidden row for each pair, so it takes a few nodes at a time.
        def score_row(row: jax.Array) -> jax.Array:
            return vmap_over_pairs(readout, row[None], second)[0]

        return jax.lax.map(score_row, first, batch_size=1 + _MAX_HIDDEN_ROWS // len(second))


def vmap_over_pairs(readout: Callable[..., jax.Array], first: Tensor, second: Tensor) -> jax.Array:
    """Applies a readout to each row of `first` with each of `second`. A dot becomes a matmul."""

    def score_pair(a: Tensor, b: Tensor) -> jax.Array:
        return readout(a[None], b[None]).reshape(())

    return jax.vmap(jax.vmap(score_pair, (None, 0)), (0, None))(first, second)


def list_all_rows(of: str, graph: jraph.GraphsTuple, pairs: Tensor | None) -> np.ndarray:
    """Returns `Examples.rows` for every node, edge or graph, or all the `pairs` once checked."""
    if (pairs is None) == (of == "pairs"):
        wanted = "needs pairs, [M, 2] nodes" if pairs is None else "takes no pairs"
        raise ValueError(f"a task of {of} {wanted}")
    count = count_nodes(graph)
    if pairs is None:
        counts = {"nodes": count, "edges": count_edges(graph), "graphs": len(graph.n_node)}
        return np.arange(counts[of], dtype=np.int32)
    pairs = np.asarray(pairs)
    check_array("pairs", pairs, "integer", M=None, ends=2)
    outside = ((pairs < 0) | (pairs >= count)).any(axis=1)
    if outside.any():
        index = np.argmax(outside)
        raise ValueError(f"pairs[{index}] is {pairs[index]}, and the graph has {count} nodes")
    return pairs.astype(np.int32)


def name_one(of: str) -> str:
    """Names one example of a kind for a message, such as "a node" or "an edge"."""
    if of == "edges":
        return "an edge"
    return f"a {of[:-1]}"


def refuse_labels(
    invalid: np.ndarray | np.bool_, labels: Tensor, mask: Tensor, of: str, part: str, needed: str
) -> None:
    """Raises an error for the first `invalid` label. That has an entry for each one in `mask`."""
    if invalid.any():
        index = np.flatnonzero(mask)[np.argmax(invalid)]
        raise ValueError(
            f"labels[{index}] is {labels[index]}, but {name_one(of)} in {part}_mask needs {needed}"
        )


def reduce_per_example(losses: Any, count: int) -> jax.Array:
    """Reduces a loss function's result to one number for each of `count` examples."""
    # A loss that is already reduced would count the padding, so it is refused.
    shape = np.shape(losses)
    if shape[:1] != (count,):
        raise ValueError(
            f"the loss must have shape [M={count}, ...], a row for each example, got {list(shape)}"
        )
    return losses if len(shape) == 1 else losses.reshape(count, -1).mean(axis=1)
