"""Features from a table's columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax._arrays import check_fits
from gnnjax.data._file import option
from gnnjax.data._schema import Column
from gnnjax.data._tables._numbers import is_numeric, numbers
from gnnjax.data._tables._table import Table, factorize, listed

_MOST_CATEGORIES = 256
_FEWEST_NAMES = 20  # with more rows than this, text that never repeats is a name and no category
_ADVICE = f"; mend it, or give the column as {option('categorical')} or {option('ignore')}"


def plan_columns(
    table: Table, columns: Sequence[int], categorical: Collection[int], notes: list[str]
) -> list[Column]:
    plans, free_text = [], []
    for index in columns:
        name = table.names[index]
        if index not in categorical and is_numeric(table, index):
            values = numbers(table, index, _ADVICE)
            known = values[~np.isnan(values)]
            plans.append(
                Column(
                    name, None, float(known.mean()) if len(known) else 0.0, len(known) < len(values)
                )
            )
            continue
        categories = tuple(filter(None, factorize(table.words(index))[1]))
        too_many = len(categories) > _MOST_CATEGORIES or _FEWEST_NAMES < len(categories) == len(
            table
        )
        if too_many and index not in categorical:
            free_text.append(name)
        else:
            plans.append(Column(name, categories))
    for names, what in (
        (
            free_text,
            f"left out, having too many values for a category; see {option('categorical')}",
        ),
        (
            [plan.name for plan in plans if plan.categories],
            "categorical, with a feature for each value",
        ),
    ):
        if names:
            notes.append(f"{table.name}: {listed(names)}: {what}")
    return plans


def encode_columns(table: Table, plans: Sequence[Column], notes: list[str]) -> np.ndarray:
    widths = [
        1 + plan.flagged if plan.categories is None else len(plan.categories) for plan in plans
    ]
    check_fits(f"the features of {table.name}", 8 * len(table) * sum(widths))
    features, gaps = np.zeros((sum(widths), len(table)), np.float32), []
    places = {name: index for index, name in enumerate(table.names)}
    if len(places) < len(table.names):
        places = {}  # `find` says which name repeats, if it matters
    for plan, start in zip(plans, np.cumsum([0, *widths]), strict=False):
        index = places[plan.name] if plan.name in places else table.find("a feature", plan.name)
        if plan.categories is None:
            values = numbers(table, index, _ADVICE)
            missing = np.isnan(values)
            features[start] = np.where(missing, plan.fill, values)
            features[start + 1 : start + 1 + plan.flagged] = missing
            gaps += [plan.name] * bool(missing.any())
            continue
        cells = table.words(index)
        codes = np.asarray(pc.index_in(cells, pa.array(plan.categories, pa.string())).fill_null(-1))
        features[start + codes[codes >= 0], codes >= 0] = 1
        if unseen := list(filter(None, pc.unique(cells.filter(codes < 0)).to_pylist())):
            notes.append(
                f"{table.name}: {listed(unseen)} in {plan.name!r}: new, so taken as missing"
            )
    if gaps:
        notes.append(f"{table.name}: {listed(gaps)}: missing values became the column's mean")
    return np.ascontiguousarray(features.T)
