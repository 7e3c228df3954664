"""The base class of tasks, which select examples, read out their outputs and define a loss."""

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
    """A set of labelled examples, such as one split, as NumPy arrays on the host.

    `Task.examples` makes it, and the other methods of `Task` receive it.

    Attributes:
        rows: The examples' indices: `[M]` for nodes, edges or graphs, or `[M, 2]` for node pairs.
        labels: `[M, ...]`, their labels.
    """

    rows: np.ndarray
    labels: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """A task with a loss of your own, and the base class of all tasks.

    Give it a `loss` to train on any labels. To change more, such as the metrics or the negative
    sampling, subclass it: training calls each of its methods, and any may be overridden. The
    methods that run on the host get NumPy arrays, and the others are traced by JAX.

    A task is compiled into the training step, so it should hold hyperparameters and no data.

    Attributes:
        loss: A function `loss(outputs, labels)` that returns each example's loss `[M]`. Any further
            axes are averaged. The built-in subclasses have a default loss.
        of: What an example is: `"nodes"`, `"edges"`, `"pairs"` of nodes, or `"graphs"`.
        readout: A Linen module that maps the model's node outputs to the examples' outputs
            `[M, C]`. For nodes, it is called with their outputs. For pairs, it is called with those
            of the two endpoints, like `nn.PairReadout`. For edges, it is called with the senders'
            outputs, the receivers' outputs and the edge features, like `nn.EdgeReadout`. For
            graphs, it is called with a graph whose nodes are the model's outputs, like
            `nn.GraphReadout`. It also gets `train` if it has that argument. Pairs and edges need a
            readout. Without one, the model's outputs are used directly, so a graph-level model must
            return `[G, C]`, or a graph with those as its `globals`.
        readout_name: A class attribute: the key under which the readout's variables are stored in
            each collection, next to the model's.
        needs_every_node: A class attribute: whether the loss reads the outputs of all the nodes, so
            that training must not skip the nodes that are not examples.

    Examples:
        >>> counts = gnnjax.tasks.Task(loss=lambda out, n: jax.numpy.exp(out) - n * out)
        >>> print(counts.losses(np.zeros((2, 1), "f"), np.ones((2, 1), "f"), {}))
        [1. 1.]
    """

    loss: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    of: str = "nodes"
    readout: nn.Module | None = None

    readout_name: ClassVar[str] = "task_readout"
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
        """Selects and checks the examples in `mask`, on the host. No other label is read.

        Args:
            graph: The whole graph.
            labels: `[M, ...]`, with a row for each node, edge or graph, or for each of `pairs`.
            mask: `[M]`, true for the examples to select.
            pairs: `[M, 2]` node indices for a task on pairs, and otherwise None.
            part: The split that the mask selects: `"train"`, `"val"` or `"test"`.

        Raises:
            ValueError: The labels or the mask have the wrong length, or the mask is empty.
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
        """Computes statistics of the training examples for the loss, on the host.

        The loss receives the result as `measured`. If it has both `"scale"` and `"shift"`, those
        are stored in the trained variables, and metrics and predictions then use
        `outputs * scale + shift`. By default it is empty.
        """
        return {}

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        """Returns one epoch's examples, given the training examples. It runs on the host.

        Override it to resample the examples or to add negatives, using `rng`. It must return the
        same number of examples in every epoch. By default they are returned unchanged.
        """
        return examples

    def read(self, output: Any) -> jax.Array:
        """Extracts the node outputs `[N, C]` from what the model returns.

        The model may return an array, a graph whose `nodes` are the outputs, or an object with a
        `logits` attribute. For a graph-level task with no readout, the result is `[G, C]`, and a
        graph's `globals` are read instead of its `nodes`.
        """
        field = "globals" if self.of == "graphs" and self.readout is None else "nodes"
        rows = getattr(output, "logits", getattr(output, field, output))
        if rows is None and field == "globals":
            raise ValueError("the model has no graph-level output; give the task a readout")
        if rows is None:
            raise ValueError("the model gives no logits; set its num_classes")
        rows = rows[:, None] if getattr(rows, "ndim", None) == 1 else rows
        check_array("the model's output", rows, "floating-point", N=None, C=None)
        return rows

    def outputs(self, readout: Callable[..., jax.Array], rows: tuple, mask: Tensor) -> jax.Array:
        """Computes the examples' outputs `[M, C]`. By default this is `readout(*rows)`.

        It is called only for a task on nodes, pairs or edges that has a readout.

        Args:
            readout: A function that applies the task's readout.
            rows: The model's node outputs, as one array `[M, D]` for each column of
                `Examples.rows`. For edges, it is the senders' outputs, the receivers' outputs and
                the edge features.
            mask: `[M]`, false for padding.
        """
        return readout(*rows)

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        """Returns each example's loss `[M]`. By default it applies the task's `loss`.

        Args:
            outputs: `[M, C]`, the examples' outputs.
            labels: `[M, ...]`, their labels.
            measured: The result of `measure`.
        """
        if self.loss is None:
            raise ValueError(f"{type(self).__name__} needs a loss")
        return reduce_per_example(self.loss(outputs, labels), len(outputs))  # type: ignore[arg-type]

    def total_loss(
        self, outputs: Any, labels: Any, mask: Tensor, measured: dict[str, Tensor]
    ) -> jax.Array:
        """Returns the sum of a batch's losses, which training divides by the number of examples.

        Override this instead of `losses` for a loss in which examples interact, such as a
        contrastive one. `mask` `[M]` is false for padding, which must not contribute. The other
        arguments are as in `losses`.
        """
        losses = self.losses(outputs.astype(sum_dtype(outputs)), labels, measured)
        return masked(mask, reduce_per_example(losses, len(mask))).sum()

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        """Returns the names in `METRICS` that can score these examples. It runs on the host.

        The first name is the default metric. If there are none, the loss is used as the score.
        `width` is the number of outputs per example, and an override should raise ValueError if
        that does not fit the labels.
        """
        return ()

    def guess(self, examples: Examples, width: int) -> np.ndarray | None:
        """Returns the outputs `[C]` of the constant baseline, or None if the task has none.

        The constant baseline gives every example the same outputs, such as the majority class or
        the mean of the training `examples`. Results show its score, and a model that does not beat
        it gets a warning. `width` is C. It runs on the host.
        """
        return None

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        """Applies a baseline that needs no training, such as label propagation, on the host.

        Results show its score too, and a model that does not beat it gets a warning.

        Args:
            graph: The whole graph.
            train: The training examples.
            rows: The M examples to predict, as in `Examples.rows`.
            width: C, the number of outputs per example.

        Returns:
            The baseline's name and its outputs `[M, C]`, or None if the task has no such baseline.
        """
        return None

    @property
    def can_rank(self) -> bool:
        """Whether the task overrides `rank`, and so supports ranking metrics such as Recall@K."""
        return type(self).rank is not Task.rank

    def rank(
        self,
        graph: jraph.GraphsTuple,
        score: PairScorer,
        examples: Examples,
        known: Sequence[Examples],
        part: str,
    ) -> np.ndarray:
        """Ranks held-out pairs among their candidates, for a ranking metric. It runs on the host.

        The base class does not implement it. `Links` does.

        Args:
            graph: The whole graph.
            score: A function `score(nodes, partners)` that returns the scores `[A, B]` of A nodes
                with B partners, by the model or by the `ranking_heuristic`. It is compiled once for
                each combination of A and B.
            examples: The M pairs to rank.
            known: The training examples, and for the test set also the validation examples.
            part: The split that is ranked: `"val"` or `"test"`.

        Returns:
            An array `[M, 2]`. The first column is each pair's rank among its first node's
                candidates, starting at 1. The second is the number of scored pairs that share that
                first node, or 0 for a pair that the metric should ignore.
        """
        raise NotImplementedError(f"{type(self).__name__} does not rank its examples")

    def ranking_heuristic(self, graph: jraph.GraphsTuple) -> tuple[str, PairScorer] | None:
        """Returns the baseline that needs no training for ranking metrics, or None without one.

        The result is the baseline's name and a `score` function for `rank`. It runs on the host.
        """
        return None

    def score_all_pairs(
        self, readout: Callable[..., jax.Array], first: Tensor, second: Tensor
    ) -> jax.Array:
        """Returns the scores `[A, B]` of every pair of a node in `first` and a node in `second`.

        Args:
            readout: A function that applies the task's readout.
            first: `[A, D]`, the model's outputs for some nodes.
            second: `[B, D]`, its outputs for their candidate partners.
        """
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
        wanted = "needs pairs, as [M, 2] node indices" if pairs is None else "takes no pairs"
        raise ValueError(f"a task on {of} {wanted}")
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


def _name_one(of: str) -> str:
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
            f"labels[{index}] is {labels[index]}, but {_name_one(of)} in {part}_mask needs {needed}"
        )


def reduce_per_example(losses: Any, count: int) -> jax.Array:
    """Reduces a loss function's result to one number for each of `count` examples."""
    # A loss that is already reduced would include the padding, so that is an error.
    shape = np.shape(losses)
    if shape[:1] != (count,):
        raise ValueError(
            f"the loss must have shape [M={count}, ...], a row for each example, got {list(shape)}"
        )
    return losses if len(shape) == 1 else losses.reshape(count, -1).mean(axis=1)
