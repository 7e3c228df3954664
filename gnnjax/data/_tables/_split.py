"""The split that a table of nodes or of graphs holds."""

import numpy as np
import pyarrow.compute as pc

from gnnjax.data._file import option
from gnnjax.data._splits import Masks
from gnnjax.data._tables._numbers import MISSING, TRUTHS, numbers
from gnnjax.data._tables._table import Table, factorize, first_true, plain, words_in

_NAMES = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))
_PARTS = {name: part for part, names in enumerate(_NAMES) for name in names}
_FLAGS = {"mask", "masks", "is", "in", "set", "split", "flag", "node"}  # as in is_train
_ADVICE = f"if this is no split, give it as {option('categorical')} or {option('ignore')}"


def find_split(table: Table, labelled: bool) -> None:
    """Gives their roles to the columns that hold it, by their names or their values."""
    truths, masks = {"0", "1", "0.0", "1.0", *TRUTHS, *MISSING}, []
    for column in table.having(None):
        values = {value.lower() for value in table.sample(column, 1000)}
        parts = {_PARTS.get(value) for value in values - {*MISSING}}
        if plain(table.names[column]) == "split" or (len(parts) > 1 and None not in parts):
            if labelled and not table.having("split"):
                table.roles[column] = "split"
        elif _part_named(table, column) is not None and values <= truths:
            masks.append(column)
    # A lone column named "valid" or "test" is a feature like any other.
    if len(masks) > 1 or any(plain(table.names[i]) not in (*_PARTS, "isvalid") for i in masks):
        table.roles |= dict.fromkeys(masks, "left out" if table.having("split") else "split mask")


def _part_named(table: Table, column: int) -> int | None:
    words = [x for x in words_in(table.names[column]) if x not in _FLAGS and not x.isdecimal()]
    return _PARTS.get("".join(words).removesuffix("mask"))


def names_a_part(table: Table, column: int) -> bool:
    return any(value.lower() in _PARTS for value in table.sample(column, 1000))


def read_parts(table: Table, labelled: np.ndarray) -> np.ndarray:
    """For each row 0, 1 or 2, for training, validation or test; or -1."""
    parts, columns = np.full(len(table), -1), table.having("split", "split mask")
    for column in table.having("split"):
        codes, values = factorize(pc.utf8_lower(table.text(column)))
        parts = np.array([_PARTS.get(x, -1 if x in MISSING else -2) for x in values], int)[codes]
        if (row := first_true(parts == -2)) is not None:
            table.refuse_cell(row, column, f"is not train, val, test or empty; {_ADVICE}")
    for column in table.having("split mask"):
        chosen, part = numbers(table, column, f"; {_ADVICE}") == 1, _part_named(table, column)
        if (parts == part).any():
            raise ValueError(
                f"{table.name}: {table.named(columns)} hold several splits; leave all but one out "
                f"with {option('ignore')}"
            )
        if (row := first_true(chosen & (parts >= 0))) is not None:
            table.refuse(row, f"it is in several of {table.named(columns)}; {_ADVICE}")
        parts[chosen] = part
    if table.having("split mask") and 0 not in [_part_named(table, i) for i in columns]:
        parts[(parts < 0) & labelled] = 0
    return parts


def read_split(table: Table, labelled: np.ndarray, of: str) -> Masks | None:
    if not (columns := table.having("split", "split mask")):
        return None
    parts = read_parts(table, labelled)
    if labelled.any() and not (parts == 1).any():
        table.note(
            f"no {of} are for validation in {table.named(columns)}; see data.split (--fractions)"
        )
    if labelled.any() and (count := np.count_nonzero((parts >= 0) & ~labelled)):
        table.note(f"{count:,} {of} have a split but no label, so they are in none")
    return (parts == 0) & labelled, (parts == 1) & labelled, (parts == 2) & labelled
