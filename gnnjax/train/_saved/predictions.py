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
    """Classes, in a row for each node, each edge or each graph.

    Attributes:
        node_ids: The data set's ids of the nodes or of the graphs, or else their indices.
        class_names: One for each column of `probabilities`.
        probabilities: [N, C].
        multi_label: Whether each column is a probability of its own, or a row totals 1.
        types: In a typed graph, one tuple with each node's type.
        thresholds: One for each class, if the run has a rare one. With `multi_label`, or of two
            classes, a class is predicted where its probability is above its threshold. Of more, it
            is the one whose probability is the largest multiple of its threshold.
        partners: For edges, the ids of their receivers. `node_ids` are then those of their senders.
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
        """Each node's class, or with `multi_label` a tuple of them, as the `thresholds` decide.

        Without those it is the likeliest class, or the classes above one half.
        """
        names = self.class_names
        thresholds = self.thresholds or (0.5,) * len(names)
        scores = weigh_by_thresholds(self.probabilities, thresholds, self.multi_label)
        if self.multi_label:
            return [tuple(names[c] for c in np.flatnonzero(row)) for row in scores > 0]
        return [names[c] for c in scores.argmax(axis=1)]

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """Writes the columns `id`, `label`, `p_CLASS` for each class, and perhaps `z_0`, `z_1`, ...

        The name's ending chooses CSV, `.tsv`, either with `.gz`, `.parquet` or `.xlsx`. Several
        labels are joined by "|". In CSV and TSV, text that a spreadsheet would run gets a leading
        apostrophe. Edges have `source` and `target` in place of `id`.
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
    """Numbers, in a row for each node, edge, graph or pair.

    Attributes:
        ids: The data set's ids of the nodes or of the graphs, or else their indices.
        names: One for each column of `values`: the targets', or "probability" for links.
        values: [M, T], in the targets' units.
        partners: For pairs and edges, the ids of their second nodes.
        types: In a typed graph, a tuple with the types of `ids`, and one for any `partners`.
    """

    ids: tuple[Any, ...] = dataclasses.field(repr=False)
    names: tuple[Any, ...]
    values: np.ndarray
    partners: tuple[Any, ...] | None = dataclasses.field(default=None, repr=False)
    types: tuple[tuple[str, ...], ...] = dataclasses.field(default=(), repr=False)

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """As `Predictions.save`: the columns `id`, or `source` and `target`, and `names`."""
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
