"""Predictions under the user's own names."""

import dataclasses
from typing import Any

import numpy as np

from gnnjax._files import PathLike
from gnnjax.train._saved.tables import write_table


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Classes, in a row for each node or each graph.

    Attributes:
        node_ids: The data set's ids of the nodes or of the graphs, or else their indices.
        class_names: One for each column of `probabilities`.
        probabilities: [N, C].
        multi_label: Whether each column is a probability of its own, or a row totals 1.
        types: In a typed graph, one tuple with each node's type.
    """

    node_ids: tuple[Any, ...] = dataclasses.field(repr=False)
    class_names: tuple[Any, ...]
    probabilities: np.ndarray
    multi_label: bool
    types: tuple[tuple[str, ...], ...] = dataclasses.field(default=(), repr=False)

    @property
    def labels(self) -> list[Any]:
        """Each node's likeliest class, or with `multi_label` a tuple of those above one half."""
        names = self.class_names
        if self.multi_label:
            return [
                tuple(names[c] for c in np.flatnonzero(row)) for row in self.probabilities > 0.5
            ]
        return [names[c] for c in self.probabilities.argmax(axis=1)]

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """Writes the columns `id`, `label`, `p_CLASS` for each class, and perhaps `z_0`, `z_1`, ...

        The name's ending chooses CSV, `.tsv`, either with `.gz`, `.parquet` or `.xlsx`. Several
        labels are joined by "|". In CSV and TSV, text that a spreadsheet would run gets a leading
        apostrophe.
        """
        labels = ["|".join(map(str, x)) for x in self.labels] if self.multi_label else self.labels
        columns: list[tuple[str, Any]] = [("id", self.node_ids), ("label", labels)]
        columns += zip(
            (f"p_{name}" for name in self.class_names), self.probabilities.T, strict=True
        )
        columns += zip(["type"], self.types, strict=False)
        write_table(path, columns, embeddings=embeddings)


@dataclasses.dataclass(frozen=True)
class Estimates:
    """Numbers, in a row for each node, each graph or each pair.

    Attributes:
        ids: The data set's ids of the nodes or of the graphs, or else their indices.
        names: One for each column of `values`: the targets', or "probability" for links.
        values: [M, T], in the targets' units.
        partners: For pairs, the ids of their second nodes.
        types: In a typed graph, a tuple with the types of `ids`, and one for any `partners`.
    """

    ids: tuple[Any, ...] = dataclasses.field(repr=False)
    names: tuple[Any, ...]
    values: np.ndarray
    partners: tuple[Any, ...] | None = dataclasses.field(default=None, repr=False)
    types: tuple[tuple[str, ...], ...] = dataclasses.field(default=(), repr=False)

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """As `Predictions.save`: the columns `id`, or `source` and `target`, and `names`."""
        ends = [("source", self.ids), ("target", self.partners or ())]
        columns: list[tuple[str, Any]] = [("id", self.ids)] if self.partners is None else ends
        kinds = ["type"] if self.partners is None else ["source_type", "target_type"]
        types = [*zip(kinds, self.types, strict=False)]
        taken = {name for name, _ in columns + types}
        names = (
            f"predicted_{name}" if name in taken or not isinstance(name, str) else name
            for name in self.names
        )
        write_table(
            path, [*columns, *zip(names, self.values.T, strict=True), *types], embeddings=embeddings
        )
