"""Labels from the table of nodes or of graphs."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax._memory import check_fits
from gnnjax.data._columns.numbers import MISSING, numbers
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import NUMBER, Table, factorize


def read_labels(
    table: Table, columns: Sequence[int], separator: str | None, unlabelled: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """[N] or [N, C], with -1 for a missing label; and the classes' names."""
    if len(columns) == 0:
        return np.full(len(table), -1, np.int32), ()
    if len(columns) > 1:
        values, names = read_values(table, columns, unlabelled)
        return _from_indicators(table, columns, values), names or ()
    (column,) = columns
    cells = table.columns[column]
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return _from_lists(
            [None if row is None else list(map(str, row)) for row in cells.to_pylist()]
        )
    codes, texts = factorize(table.words(column))
    absent = {"", *(_usual_absences(table, texts) if unlabelled is None else unlabelled)}
    if separator:
        lists = [None if v in absent else [x.strip() for x in v.split(separator)] for v in texts]
        labels, names = _from_lists(lists)
        return labels[codes], names
    if separator is None:
        _refuse_lists(table, column, codes, texts)
    index = _numbered([value for value in texts if value not in absent])
    table.note_twins("labels", index)
    return np.array([index.get(value, -1) for value in texts], np.int32)[codes], tuple(index)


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


def _usual_absences(table: Table, values: list[str]) -> list[str]:
    """Among numbers, "NA" is no label. Among words it may be one."""
    words = [value for value in values if value and value.casefold() in MISSING]
    if all(NUMBER.fullmatch(value) for value in values if value and value not in words):
        doubtful, absent = [v for v in values if v in ("-1", "-1.0") and len(values) > 2], words
    else:
        doubtful, absent = words, []
    if doubtful:
        advice = f"if it means none, give it as {option('unlabelled')}"
        table.note(f"the label {listed(doubtful)} is a class; {advice}")
    return absent


def _refuse_lists(table: Table, column: int, codes: np.ndarray, values: list[str]) -> None:
    known = set(values)
    for mark in "|;,":
        for code, value in enumerate(values):
            parts = {part.strip() for part in value.split(mark)} - {""}
            if len(parts) > 1 and parts & known:
                advice = f"set {option('label_separator')} to {mark!r}, or to '' if it is one"
                table.refuse_cell(
                    np.argmax(codes == code), column, f"may be several labels; {advice}"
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


def _from_indicators(table: Table, columns: Sequence[int], values: np.ndarray) -> np.ndarray:
    absent = np.isnan(values)
    if (wrong := ~np.isin(values, (0, 1)) & ~absent).any():
        row, place = np.argwhere(wrong)[0]
        table.refuse_cell(row, columns[place], "must be 0 or 1: each label column is one class")
    return np.where(absent, -1, values).astype(np.int32)
