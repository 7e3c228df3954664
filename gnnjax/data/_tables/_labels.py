"""Labels and splits from the table of nodes or of graphs."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax._arrays import check_fits
from gnnjax.data._file import option
from gnnjax.data._splits import Masks
from gnnjax.data._tables._numbers import MISSING, numbers
from gnnjax.data._tables._table import Table, factorize, first_true, likeness, listed
from gnnjax.data._tables._text import NUMBER

_PARTS = {
    "train": 0,
    "training": 0,
    "val": 1,
    "valid": 1,
    "validation": 1,
    "dev": 1,
    "test": 2,
    "testing": 2,
}


def read_labels(
    table: Table,
    columns: Sequence[int],
    separator: str | None,
    unlabelled: Sequence[str] | None,
    notes: list[str],
) -> tuple[np.ndarray, tuple[str, ...]]:
    """[N] or [N, C], with -1 for a node that has no label; and the classes' names."""
    if len(columns) == 0:
        return np.full(len(table), -1, np.int32), ()
    if len(columns) > 1:
        return _from_indicators(table, columns), tuple(table.names[column] for column in columns)
    (column,) = columns
    cells = table.columns[column]
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return _from_lists(
            [None if row is None else list(map(str, row)) for row in cells.to_pylist()]
        )
    codes, values = factorize(table.words(column))
    absent = {"", *(_usual_absences(table, values, notes) if unlabelled is None else unlabelled)}
    if separator:
        lists = [None if v in absent else [x.strip() for x in v.split(separator)] for v in values]
        labels, names = _from_lists(lists)
        return labels[codes], names
    if separator is None:
        _refuse_lists(table, column, codes, values)
    index = _numbered([value for value in values if value not in absent])
    _note_near_twins(table, list(index), notes)
    return np.array([index.get(value, -1) for value in values], np.int32)[codes], tuple(index)


def read_values(
    table: Table, columns: Sequence[int], unlabelled: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Targets for regression, [M] or [M, T], with NaN for a missing one; and their names."""
    if len(columns) == 0:
        return np.full(len(table), np.nan), None
    cells = list(table.columns)
    for column in columns if unlabelled else ():
        absent = pc.is_in(texts := table.text(column), pa.array(unlabelled, pa.string()))
        cells[column] = pc.if_else(absent, "", texts)
    advice = f"; mend it, or if it means none, give it as {option('unlabelled')}"
    values = [numbers(dataclasses.replace(table, columns=cells), i, advice) for i in columns]
    names = tuple(table.names[column] for column in columns)
    return np.stack(values, axis=1) if len(values) > 1 else values[0].copy(), names


def fractional(names: Sequence[str]) -> str | None:
    """If all these classes are named by numbers, one that is not whole."""
    if not all(map(NUMBER.fullmatch, names)):
        return None
    return next((name for name in names if re.search(r"[.,]\d*[1-9]", name)), None)


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: i for i, name in enumerate(factorize(pa.chunked_array([names], pa.string()))[1])}


def _usual_absences(table: Table, values: list[str], notes: list[str]) -> list[str]:
    """Among numbers, "NA" is no label. Among words it may be one."""
    words = [value for value in values if value and value.casefold() in MISSING]
    if all(NUMBER.fullmatch(value) for value in values if value and value not in words):
        doubtful, absent = [v for v in values if v in ("-1", "-1.0") and len(values) > 2], words
    else:
        doubtful, absent = words, []
    if doubtful:
        notes.append(
            f"{table.name}: the label {listed(doubtful)} is a class; if it means none, "
            f"give it as {option('unlabelled')}"
        )
    return absent


def _note_near_twins(table: Table, names: list[str], notes: list[str]) -> None:
    counts = collections.Counter(likeness(name) for name in names)
    if twins := [name for name in names if counts[likeness(name)] > 1]:
        notes.append(
            f"{table.name}: the labels {listed(twins)} look alike, and are different classes"
        )


def _refuse_lists(table: Table, column: int, codes: np.ndarray, values: list[str]) -> None:
    known = set(values)
    for mark in "|;,":
        for code, value in enumerate(values):
            parts = {part.strip() for part in value.split(mark)} - {""}
            if len(parts) > 1 and parts & known:
                table.refuse(
                    np.argmax(codes == code),
                    f"{value!r} in column {table.names[column]!r} may be several labels; set "
                    f"{option('label_separator')} to {mark!r}, or to '' if it is one",
                )


def _from_lists(lists: list[list[str] | None]) -> tuple[np.ndarray, tuple[str, ...]]:
    index = _numbered([name for row in lists for name in row or () if name])
    check_fits("the labels", 4 * len(lists) * len(index))
    labels = np.zeros((len(lists), len(index)), np.int32)
    for place, row in enumerate(lists):
        if row is None:
            labels[place] = -1
        else:
            labels[place, [index[name] for name in row if name]] = 1
    return labels, tuple(index)


def _from_indicators(table: Table, columns: Sequence[int]) -> np.ndarray:
    values = np.stack([numbers(table, column) for column in columns], axis=1)
    absent = np.isnan(values).all(axis=1, keepdims=True)
    if (wrong := ~np.isin(values, (0, 1)) & ~absent).any():
        row, place = np.argwhere(wrong)[0]
        found = f"{table.cell(row, columns[place])!r} in column {table.names[columns[place]]!r}"
        table.refuse(row, f"{found} must be 0 or 1, since each label column is one class")
    return np.where(absent, -1, values).astype(np.int32)


def read_split(table: Table, column: int, labelled: np.ndarray, notes: list[str], of: str) -> Masks:
    """The three masks."""
    codes, values = factorize(pc.utf8_lower(table.text(column)))
    parts = np.array([_PARTS.get(value, -1 if value in MISSING else -2) for value in values], int)[
        codes
    ]
    if (row := first_true(parts == -2)) is not None:
        table.refuse(
            row,
            f"{table.cell(row, column)!r} in column {table.names[column]!r} is not train, "
            "val, test "
            f"or empty; if this is no split, give it as {option('categorical')} or "
            f"{option('ignore')}",
        )
    if labelled.any() and (count := np.count_nonzero((parts >= 0) & ~labelled)):
        notes.append(f"{table.name}: {count:,} {of} have a split but no label, so they are in none")
    return (parts == 0) & labelled, (parts == 1) & labelled, (parts == 2) & labelled
