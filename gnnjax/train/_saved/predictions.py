"""Predictions under the user's own names."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np
import scipy

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike
from gnnjax.data import Dataset
from gnnjax.graph._check import ends_of
from gnnjax.tasks import Classes, Links, Task
from gnnjax.train._saved.tables import write_table


@dataclasses.dataclass(frozen=True)
class Predictions:
    """The class probabilities from `Predictor.predict`, for each node, edge or graph.

    Attributes:
        node_ids: The id of each row's node or graph, or its index if the data has no ids. For
            edges, these are the senders' ids.
        class_names: The name of each column of `probabilities`.
        probabilities: `[N, C]`, with a row for each node, edge or graph.
        multi_label: Whether the columns are independent probabilities. Otherwise each row sums to
            1.
        types: For a heterogeneous graph, a tuple that holds one tuple with each row's node type;
            for edges it holds the senders' and the receivers'. Otherwise it is empty.
        thresholds: A decision threshold for each class if the training data had a rare class, and
            otherwise None. In binary or multi-label classification, a class is predicted where its
            probability is above its threshold. With more classes, the prediction is the class with
            the largest ratio of probability to threshold.
        partners: For edges, the receivers' ids, and otherwise None.

    Examples:
        >>> probabilities = np.array([[0.9, 0.1], [0.3, 0.7]])
        >>> gnnjax.train.Predictions(("a", "b"), ("ok", "fraud"), probabilities, False).labels
        ['ok', 'fraud']
    """

    node_ids: tuple[Any, ...] = dataclasses.field(repr=False)
    class_names: tuple[Any, ...]
    probabilities: np.ndarray
    multi_label: bool
    types: tuple[tuple[str, ...], ...] = dataclasses.field(default=(), repr=False)
    thresholds: tuple[float, ...] | None = None
    partners: tuple[Any, ...] | None = dataclasses.field(default=None, repr=False)

    @property
    def labels(self) -> list[Any]:
        """The name of each row's predicted class, or for multi-label data a tuple of names.

        The `thresholds` decide, if there are any. Otherwise the prediction is the most probable
        class, or for multi-label data every class with a probability above 0.5.
        """
        names = self.class_names
        thresholds = self.thresholds or (0.5,) * len(names)
        scores = weigh_by_thresholds(self.probabilities, thresholds, self.multi_label)
        if self.multi_label:
            return [tuple(names[c] for c in np.flatnonzero(row)) for row in scores > 0]
        return [names[c] for c in scores.argmax(axis=1)]

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """Writes the predictions as a table, with `write_table`.

        The columns are `id`, `label`, and `p_CLASS` for each class. Edges have `source` and
        `target` instead of `id`, and a heterogeneous graph adds `type`. A multi-label prediction is
        written as its class names joined by `|`.

        Args:
            path: The file. Its extension chooses the format: `.csv` or `.tsv`, either with an
                optional `.gz`; `.parquet`; or `.xlsx`.
            embeddings: `[N, D]`, embeddings to append as the columns `z_0`, `z_1` and so on.
        """
        labels = self.labels
        if self.multi_label:
            labels = ["|".join(map(str, each)) for each in labels]
        columns: list[tuple[str, Any]] = [("id", self.node_ids)]
        if self.partners is not None:
            columns = [("source", self.node_ids), ("target", self.partners)]
        columns.append(("label", labels))
        for name, probabilities in zip(self.class_names, self.probabilities.T, strict=True):
            columns.append((f"p_{name}", probabilities))
        if self.types:
            columns.append(("type", self.types[0]))
        write_table(path, columns, embeddings=embeddings)


@dataclasses.dataclass(frozen=True)
class Estimates:
    """The regression values or link probabilities from `Predictor.predict`.

    There is a row for each node, edge, graph or node pair.

    Attributes:
        ids: The id of each row's node or graph, or its index if the data has no ids. For pairs and
            edges, these are the first endpoints' ids.
        names: The name of each column of `values`: the targets' names, or `"probability"` for link
            prediction.
        values: `[M, T]`, in the targets' original units.
        partners: For pairs and edges, the second endpoints' ids, and otherwise None.
        types: For a heterogeneous graph, a tuple of the node types of `ids`, followed by one for
            any `partners`. Otherwise it is empty.
    """

    ids: tuple[Any, ...] = dataclasses.field(repr=False)
    names: tuple[Any, ...]
    values: np.ndarray
    partners: tuple[Any, ...] | None = dataclasses.field(default=None, repr=False)
    types: tuple[tuple[str, ...], ...] = dataclasses.field(default=(), repr=False)

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """Writes the estimates as a table, with `write_table`.

        The columns are `id`, or `source` and `target` for pairs and edges, and then one for each of
        `names`. A heterogeneous graph adds `type`, or `source_type` and `target_type`. A name that
        clashes with those, or is not a string, gets the prefix `predicted_`.

        Args:
            path: The file. Its extension chooses the format: `.csv` or `.tsv`, either with an
                optional `.gz`; `.parquet`; or `.xlsx`.
            embeddings: `[M, D]`, embeddings to append as the columns `z_0`, `z_1` and so on.
        """
        ids: list[tuple[str, Any]]
        if self.partners is None:
            ids = [("id", self.ids)]
            type_names = ["type"]
        else:
            ids = [("source", self.ids), ("target", self.partners)]
            type_names = ["source_type", "target_type"]
        types = list(zip(type_names, self.types, strict=False))

        taken = {name for name, _ in ids + types}
        values = []
        for name, column in zip(self.names, self.values.T, strict=True):
            # A target may be called "target", or have only a number.
            if name in taken or not isinstance(name, str):
                name = f"predicted_{name}"
            values.append((name, column))
        write_table(path, [*ids, *values, *types], embeddings=embeddings)


def compute_probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    """Returns the classes' probabilities [M, C]: each on its own, or in rows that total 1."""
    if multi_label:
        return scipy.special.expit(logits)
    return scipy.special.softmax(logits, axis=1)


def weigh_by_thresholds(
    probabilities: np.ndarray, thresholds: Sequence[float] | np.ndarray, multi_label: bool
) -> np.ndarray:
    """Returns scores [M, C] that decide as logits do: by the largest, or by being above 0."""
    if multi_label:
        return probabilities - np.asarray(thresholds)
    return probabilities / np.asarray(thresholds)


def name_outputs(
    outputs: np.ndarray,
    task: Task,
    data: Dataset | jraph.GraphsTuple,
    pairs: Tensor | None,
    names: tuple[Any, ...],
    multi_label: bool,
    subjects: tuple[str, ...],
    thresholds: tuple[float, ...] | None,
) -> Predictions | Estimates:
    """Turns logits into probabilities, and labels each row and column as the user's data does.

    `outputs` has a row for each of the `pairs`, or else for each node, edge or graph. The last
    four arguments are a `Predictor`'s `class_names`, `multi_label`, `subjects` and `thresholds`.
    """
    if isinstance(task, Links):
        outputs = scipy.special.expit(outputs)
        names = ("probability",)
    elif isinstance(task, Classes):
        outputs = compute_probabilities(outputs, multi_label)
    if len(names) != outputs.shape[1]:
        names = tuple(range(outputs.shape[1]))  # a user's task may have any number of outputs

    # The indices of the rows' nodes or graphs: one list, or for pairs a list for each endpoint.
    types = getattr(data, "types", None)
    if task.of == "edges":
        pairs = np.stack(ends_of(data.graph if isinstance(data, Dataset) else data), axis=1)
    if pairs is not None:
        indices = np.asarray(pairs).T.tolist()
    elif types and subjects:
        labelled = [node for name in subjects for node in types.rows(name)]
        outputs = outputs[labelled]
        indices = [labelled]
    else:
        indices = [list(range(len(outputs)))]

    known_ids = getattr(data, "graph_ids" if task.of == "graphs" else "node_ids", None)
    ids = [tuple(known_ids[i] for i in each) if known_ids else tuple(each) for each in indices]
    type_names = tuple(tuple(types.of(each)) for each in indices) if types else ()
    if task.of == "edges" and isinstance(task, Classes):
        return Predictions(ids[0], names, outputs, multi_label, type_names, thresholds, ids[1])
    if pairs is not None:
        return Estimates(ids[0], names, outputs, ids[1], type_names)
    if isinstance(task, Classes):
        return Predictions(ids[0], names, outputs, multi_label, type_names, thresholds)
    return Estimates(ids[0], names, outputs, None, type_names)
