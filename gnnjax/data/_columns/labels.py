"""Labels from the table of nodes or of graphs."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax._memory import check_fits
from gnnjax.data._columns.numbers import MISSING, read_numbers
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import NUMBER, Table, factorize


def read_labels(
    table: Table, columns: Sequence[int], separator: str | None, unlabelled: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the rows' classes and the classes' names.

    The classes are int32 [rows], or [rows, C] of 0 and 1 if a row may have several. A missing label
    is -1.

    Args:
        table: The table.
        columns: The label columns. If there are several, each is one class.
        separator: The separator between the labels in a multi-label cell. With "" a cell is one
            label, and with None too, but one that looks like several raises an error.
        unlabelled: The texts that mean no label, besides "". With None, "NA" and the like do
            among numbers.
    """
    if len(columns) == 0:
        return np.full(len(table), -1, np.int32), ()
    if len(columns) > 1:
        values, names = read_values(table, columns, unlabelled)
        return _encode_indicators(table, columns, values), names or ()
    (column,) = columns
    cells = table.columns[column]
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        lists = [None if row is None else list(map(str, row)) for row in cells.to_pylist()]
        return _encode_lists(lists)

    codes, texts = factorize(table.words(column))
    if unlabelled is None:
        unlabelled = _find_usual_absences(table, texts)
    absent = {"", *unlabelled}
    if separator:
        lists = [None if text in absent else _split_labels(text, separator) for text in texts]
        labels, names = _encode_lists(lists)
        return labels[codes], names
    if separator is None:
        _refuse_lists(table, column, codes, texts)
    classes = _number_classes([text for text in texts if text not in absent])
    table.note_twins("labels", classes)
    labels = np.array([classes.get(text, -1) for text in texts], np.int32)
    return labels[codes], tuple(classes)


def read_values(
    table: Table, columns: Sequence[int], unlabelled: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Returns the targets of a regression and their columns' names, or None if there are none.

    The targets are float64 [rows], or [rows, T] for several columns. They are NaN where a cell is
    missing or is one of the texts `unlabelled`.
    """
    if len(columns) == 0:
        return np.full(len(table), np.nan), None
    if unlabelled:
        table = dataclasses.replace(table, columns=list(table.columns))  # the caller's stays whole
        for column in columns:
            texts = table.text(column)
            is_absent = pc.is_in(texts, pa.array(unlabelled, pa.string()))
            table.columns[column] = pc.if_else(is_absent, "", texts)
    advice = f"; correct it or, if it marks a missing label, list it in {option('unlabelled')}"
    values = [read_numbers(table, column, advice) for column in columns]
    names = tuple(table.names[column] for column in columns)
    if len(values) == 1:
        return values[0].copy(), names  # Arrow's memory is read-only
    return np.stack(values, axis=1), names


def find_fraction(names: Sequence[str]) -> str | None:
    """Returns a name that is not a whole number, if all the names are numbers, or else None."""
    if not all(map(NUMBER.fullmatch, names)):
        return None
    return next((name for name in names if re.search(r"[.,]\d*[1-9]", name)), None)


def _split_labels(text: str, separator: str) -> list[str]:
    """Returns the labels in one cell, without the spaces around them."""
    return [part.strip() for part in text.split(separator)]


def _number_classes(names: list[str]) -> dict[str, int]:
    """Returns a map from each distinct name to its class index, counting from 0 in sorted order."""
    _, distinct = factorize(pa.chunked_array([names], pa.string()))
    return {name: index for index, name in enumerate(distinct)}


def _find_usual_absences(table: Table, texts: list[str]) -> list[str]:
    """Returns the texts that mean no label, and notes those that might, but are kept as classes.

    Among numbers, "NA" is no label. Among words it may be one. A -1 among three or more distinct
    texts that are numbers is kept too, with the note.
    """
    missing = [text for text in texts if text and text.casefold() in MISSING]
    if all(NUMBER.fullmatch(text) for text in texts if text and text not in missing):
        absent = missing
        # With two classes, -1 is the usual name of the negative one.
        doubtful = [text for text in texts if text in ("-1", "-1.0") and len(texts) > 2]
    else:
        absent = []
        doubtful = missing
    if doubtful:
        advice = f"if it marks a missing label, list it in {option('unlabelled')}"
        table.note(f"the label {listed(doubtful)} is treated as a class; {advice}")
    return absent


def _refuse_lists(table: Table, column: int, codes: np.ndarray, texts: list[str]) -> None:
    """Rejects a label such as "a|b", "a;b" or "a,b" if one of its parts is a label too.

    `texts` are the column's distinct labels, and `codes` has each row's index among them.
    """
    known = set(texts)
    for mark in "|;,":
        for code, text in enumerate(texts):
            parts = set(_split_labels(text, mark)) - {""}
            if len(parts) > 1 and parts & known:
                advice = (
                    f"set {option('label_separator')} to {mark!r}, or to '' if it is a single label"
                )
                row = np.argmax(codes == code)
                table.refuse_cell(row, column, f"may be several labels; {advice}")


def _encode_lists(lists: list[list[str] | None]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns lists of labels as a matrix [rows, C] of 0 and 1, and the classes' sorted names.

    A list that is None gives a row of -1, and empty labels are skipped. It rejects a matrix that
    would not fit in memory.
    """
    classes = _number_classes([name for names in lists for name in names or () if name])
    check_fits("the labels", 4 * len(lists) * len(classes))
    labels = np.zeros((len(lists), len(classes)), np.int32)
    for row, names in enumerate(lists):
        if names is None:
            labels[row] = -1
        else:
            labels[row, [classes[name] for name in names if name]] = 1
    return labels, tuple(classes)


def _encode_indicators(table: Table, columns: Sequence[int], values: np.ndarray) -> np.ndarray:
    """Returns these columns' `values` as int32, with -1 for NaN, and rejects all but 0 and 1."""
    is_absent = np.isnan(values)
    is_wrong = ~np.isin(values, (0, 1)) & ~is_absent
    if is_wrong.any():
        row, index = np.argwhere(is_wrong)[0]
        table.refuse_cell(
            row,
            columns[index],
            "must be 0 or 1, because in multi-label classification each label column is one class",
        )
    return np.where(is_absent, -1, values).astype(np.int32)
