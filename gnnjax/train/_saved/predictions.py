"""Predictions under the user's own names, and as a table."""

import csv
import dataclasses
import gzip
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnnjax._arrays import check_array
from gnnjax._files import PathLike, replacing

# Apostrophes in front count too, so that no two texts become the same.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_SEPARATOR = re.compile("[,;\t]")


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Classes, in a row for each node or each graph.

    Attributes:
        node_ids: The data set's ids of the nodes or of the graphs, or else their indices.
        class_names: One for each column of `probabilities`.
        probabilities: [N, C].
        multi_label: Whether each column is a probability of its own, or a row totals 1.
    """

    node_ids: tuple[Any, ...] = dataclasses.field(repr=False)
    class_names: tuple[Any, ...]
    probabilities: np.ndarray
    multi_label: bool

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

        The name's ending chooses CSV, `.tsv`, either with `.gz`, or `.parquet`. Several labels are
        joined by "|". In CSV and TSV, text that a spreadsheet would run gets a leading apostrophe.
        """
        labels = ["|".join(map(str, x)) for x in self.labels] if self.multi_label else self.labels
        columns: list[tuple[str, Any]] = [("id", self.node_ids), ("label", labels)]
        columns += zip(
            (f"p_{name}" for name in self.class_names), self.probabilities.T, strict=True
        )
        write_table(path, columns, embeddings=embeddings)


@dataclasses.dataclass(frozen=True)
class Estimates:
    """Numbers, in a row for each node, each graph or each pair.

    Attributes:
        ids: The data set's ids of the nodes or of the graphs, or else their indices.
        names: One for each column of `values`: the targets', or "probability" for links.
        values: [M, T], in the targets' units.
        partners: For pairs, the ids of their second nodes.
    """

    ids: tuple[Any, ...] = dataclasses.field(repr=False)
    names: tuple[Any, ...]
    values: np.ndarray
    partners: tuple[Any, ...] | None = dataclasses.field(default=None, repr=False)

    def save(self, path: PathLike, *, embeddings: np.ndarray | None = None) -> None:
        """As `Predictions.save`: the columns `id`, or `source` and `target`, and `names`."""
        ends = [("source", self.ids), ("target", self.partners or ())]
        columns: list[tuple[str, Any]] = [("id", self.ids)] if self.partners is None else ends
        taken = {name for name, _ in columns}
        names = (
            f"predicted_{name}" if name in taken or not isinstance(name, str) else name
            for name in self.names
        )
        write_table(
            path, [*columns, *zip(names, self.values.T, strict=True)], embeddings=embeddings
        )


def write_table(
    path: PathLike, columns: Sequence[tuple[str, Any]], *, embeddings: np.ndarray | None = None
) -> None:
    """Writes (name, cells) columns as `Predictions.save` does. Only arrays are numbers."""
    if embeddings is not None:
        check_array("embeddings", embeddings, "floating-point", N=len(columns[0][1]), D=None)
        columns = [*columns, *((f"z_{i}", x) for i, x in enumerate(np.asarray(embeddings).T))]
    path, (names, cells) = Path(path), zip(*columns, strict=True)
    endings = [ending.lower() for ending in path.suffixes[-2:]]
    with replacing(path) as file:
        if endings[-1:] == [".parquet"]:
            import pyarrow.parquet  # here, since it is slow to import

            arrays = [c if isinstance(c, np.ndarray) else list(map(str, c)) for c in cells]
            pyarrow.parquet.write_table(pyarrow.table(arrays, names=list(names)), file)
            return
        packed: Any = gzip.GzipFile("", "wb", fileobj=file) if endings[-1:] == [".gz"] else file
        text = io.TextIOWrapper(packed, encoding="utf-8", newline="")
        dialect = "excel-tab" if ".tsv" in endings else "excel"
        plain, quoted = csv.writer(text, dialect), csv.writer(text, dialect, quoting=csv.QUOTE_ALL)
        rows = zip(
            *(c if isinstance(c, np.ndarray) else map(_inert, c) for c in cells), strict=True
        )
        for row in itertools.chain([tuple(map(_inert, names))], rows):
            # A spreadsheet that splits at another separator would start a cell there.
            risky = any(isinstance(cell, str) and _SEPARATOR.search(cell) for cell in row)
            (quoted if risky else plain).writerow(row)
        text.detach()
        if packed is not file:
            packed.close()


def _inert(value: Any) -> str:
    text = str(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
