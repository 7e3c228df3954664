"""Features from a table's columns."""

import re
from collections.abc import Sequence

import jraph
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax._memory import check_fits
from gnnjax.data._dataset import degree_features
from gnnjax.data._file import listed, option
from gnnjax.data._schema import Column
from gnnjax.data._tables._dates import dates, is_dates, is_day_first
from gnnjax.data._tables._numbers import MISSING, is_numeric, numbers
from gnnjax.data._tables._roles import is_row_name
from gnnjax.data._tables._table import Table, factorize, first_true, words_in
from gnnjax.graph._origins import from_origins, origins_of

FREE = (None, "categorical", "numeric")  # the roles of columns that may become features
_MOST_CATEGORIES = 256
_FEWEST_NAMES = 20  # with more rows than this, text that never repeats is a name and no category
_ADVICE = f"; mend it, or give the column as {option('categorical')} or {option('ignore')}"
_CODE_NAME = re.compile(r"(?<!of )\b(id|code|zip|zipcode|postcode|phone|isbn)( no| number)?$")
_EXPONENT = re.compile(r"\d(\.\d+)?e\+1\d")
_WHOLE = re.compile(rf"[+-]?\d+(\.0)?|{_EXPONENT.pattern}")
_UNIX_TIME = re.compile(r"1\d{15}(\d{3})?")  # in microseconds or nanoseconds
_NOTES = {
    "nameless": "left out, as it has no name or only counts the rows",
    "code": f"codes, and no quantities; if they are, give them as {option('numeric')}",
    "text": f"left out, having too many values for a category; see {option('categorical')}",
    "drawing": f"left out, as they serve a drawing; see {option('numeric')}",
    "category": "categorical, with a feature for each value",
    "date": "dates, which became days since 1970",
}


def plan_columns(table: Table, columns: Sequence[int] | None = None) -> tuple[Column, ...]:
    """For these columns, or else for all that have no other role."""
    plans, kinds = [], {kind: list[int]() for kind in _NOTES}
    for index in table.having(*FREE) if columns is None else columns:
        name, asked = table.names[index], table.roles.get(index)
        asked = asked if asked in FREE else None
        if columns is None and not asked and is_row_name(table, index):
            kinds["nameless"].append(index)
        elif _has_lists(table, index):
            vectors = _vectors(table, index)
            plans.append(Column(name, origins=origins_of(vectors), width=vectors.shape[1]))
        elif not asked and is_dates(table, index):
            day_first = is_day_first(table, index)
            plans.append(_quantity(name, dates(table, index, day_first), day_first))
            kinds["date"].append(index)
        elif (is_code := not asked and _is_code(table, index)) or not (
            asked == "numeric" if asked else is_numeric(table, index)
        ):
            kinds["code"] += [index] * is_code
            categories = tuple(filter(None, factorize(table.words(index))[1]))
            count = len(categories)
            if not asked and (count > _MOST_CATEGORIES or _FEWEST_NAMES < count == len(table)):
                kinds["text"].append(index)
                continue
            kinds["category"].append(index)
            table.note_twins("categories", categories)
            plans.append(Column(name, categories))
        else:
            plans.append(_quantity(name, numbers(table, index, _ADVICE)))
    kinds["drawing"] = table.having("drawing") if columns is None else []
    for kind, found in kinds.items():
        if found:
            table.note(f"{table.named(found)}: {_NOTES[kind]}")
    return tuple(plans)


def _is_code(table: Table, column: int) -> bool:
    """Whether it holds whole numbers that name things."""
    texts = {text for text in table.sample(column, 1000) if text.casefold() not in MISSING}
    if not texts or not all(map(_WHOLE.fullmatch, texts)):
        return False
    # In a table of word counts, a column may be named "code" or "phone" too.
    words = words_in(table.names[column])
    is_count = max(map(len, texts)) < 3 and (len(words) == 1 or len(texts) < 3)
    digits = [text for text in texts if text.isdecimal() and not _UNIX_TIME.fullmatch(text)]
    return (
        (_CODE_NAME.search(" ".join(words)) is not None and not is_count)
        or any(len(text) > 2 and text[0] == "0" for text in digits)
        or 2 * sum(len(text) >= 15 for text in digits) > len(texts)
    )


def _has_lists(table: Table, column: int) -> bool:
    return isinstance(
        table.columns[column].type, pa.ListType | pa.LargeListType | pa.FixedSizeListType
    )


def _quantity(name: str, values: np.ndarray, day_first: bool | None = None) -> Column:
    known = values[~np.isnan(values)]
    fill, flagged = float(known.mean()) if len(known) else 0.0, len(known) < len(values)
    return Column(name, None, fill, flagged, origins_of(known[:, None]), day_first)


def _vectors(table: Table, column: int, width: int | None = None) -> np.ndarray:
    cells, name = table.columns[column], table.names[column]
    if not _has_lists(table, column):
        raise ValueError(f"{table.name}: {name!r} must hold lists of {width} numbers, as before")
    lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
    width = int(lengths.max(initial=1)) if width is None else width
    if (row := first_true(lengths != width)) is not None:
        advice = f"mend it, or see {option('ignore')}"
        table.refuse(row, f"{name!r} has {lengths[row]} values, and not {width}; {advice}")
    flat = Table(table.name, [name], [pc.list_flatten(cells)], [])
    values = numbers(flat, 0, f"; see {option('ignore')}").reshape(len(table), width)
    if (row := first_true(np.isnan(values).any(axis=1))) is not None:
        table.refuse(row, f"a value in {name!r} is missing")
    return values


def encode_columns(table: Table, plans: Sequence[Column], advice: str = "") -> np.ndarray:
    widths = [plan.num_features for plan in plans]
    check_fits(f"the features of {table.name}{advice}", 8 * len(table) * sum(widths))
    features, gaps = np.zeros((sum(widths), len(table)), np.float32), []
    places = {name: index for index, name in enumerate(table.names)}
    if len(places) < len(table.names):
        places = {}  # `find` says which name repeats, if it matters
    for plan, start, width in zip(plans, np.cumsum([0, *widths]), widths, strict=False):
        index = places[plan.name] if plan.name in places else table.find("a feature", plan.name)
        rows, role = features[start : start + width], "numeric"
        if plan.categories is not None:
            cells, role = table.words(index), "categorical"
            known = plan.categories
            if pa.types.is_floating(table.columns[index].type):  # saved runs have 1.5e+10 too
                known = tuple(f"{float(x):.0f}" if _EXPONENT.fullmatch(x) else x for x in known)
            codes = pc.index_in(cells, pa.array(known, pa.string()))
            codes = np.asarray(codes.fill_null(-1))
            rows[codes[codes >= 0], codes >= 0] = 1
            if unseen := list(filter(None, pc.unique(cells.filter(codes < 0)).to_pylist())):
                table.note(f"{listed(unseen)} in {plan.name!r}: new, so taken as missing")
        elif plan.width is not None:
            rows[:] = from_origins(_vectors(table, index, plan.width), plan.origins).T
        else:
            if plan.day_first is None:
                values = numbers(table, index, _ADVICE)
            else:
                day_first = is_day_first(table, index, plan.day_first)
                values, role = dates(table, index, day_first), "dates"
            rows[1:] = missing = np.isnan(values)
            rows[0] = from_origins(np.where(missing, plan.fill, values), plan.origins)
            gaps += [index] * bool(missing.any())
        if table.roles.get(index) in (*FREE, "ignored", "drawing"):
            table.roles[index] = role
    if gaps:
        table.note(f"{table.named(gaps)}: missing values became the column's mean")
    return np.ascontiguousarray(features.T)


def with_features(graph: jraph.GraphsTuple, notes: list[str]) -> jraph.GraphsTuple:
    if graph.nodes.shape[1] > 0:
        return graph
    notes.append("there are no features, so each node got 1 and log(1 + its degree)")
    return graph._replace(nodes=degree_features(graph))
