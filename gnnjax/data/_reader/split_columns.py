"""The columns that say whether a row is for training, validation or test."""

import numpy as np
import pyarrow.compute as pc

from gnnjax.data._columns.numbers import MISSING, TRUTHS, read_numbers
from gnnjax.data._file import option
from gnnjax.data._formats.table import Table, factorize, find_first_true, plain, split_words
from gnnjax.data._layout import TableLayout
from gnnjax.data._reader.draft import Draft

_NAMES = (("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing"))
PARTS = {name: part for part, names in enumerate(_NAMES) for name in names}
_FLAG_WORDS = {"mask", "masks", "is", "in", "set", "split", "flag", "node"}  # as in is_train
_FLAG_VALUES = {"0", "1", "0.0", "1.0", *TRUTHS, *MISSING}
_ADVICE = f"if this column is not a split, list it in {option('categorical')} or {option('ignore')}"


def infer_split_columns(draft: Draft, takes_column: bool, needs_a_part: bool = False) -> None:
    """Gives the role "split" to a column of split names, or "split mask" to 0/1 columns.

    Args:
        draft: The table.
        takes_column: Whether to look for a column of names. Without labels it may be a feature.
        needs_a_part: Whether a column called "split" counts only if it holds one of those names.
    """
    table = draft.table
    masks = []
    for column in draft.find(None):
        values = {value.lower() for value in table.sample(column, 1000)}
        parts = {PARTS.get(value) for value in values - set(MISSING)}
        is_named = plain(table.names[column]) == "split"
        if is_named and needs_a_part:
            is_named = bool(parts - {None})
        if is_named or (len(parts) > 1 and None not in parts):
            if takes_column and not draft.find("split"):
                draft.assign(
                    column, "split", "its header says so" if is_named else "it names splits"
                )
        elif _find_named_part(table.names[column]) is not None and values <= _FLAG_VALUES:
            masks.append(column)

    # A single column named "valid" or "test" is a feature like any other.
    if len(masks) == 1 and plain(table.names[masks[0]]) in (*PARTS, "isvalid"):
        return
    for column in masks:
        if draft.find("split"):
            draft.assign(column, "left out", "another column holds the split")
        else:
            draft.assign(column, "split mask", "they are named for splits, and hold true or false")


def read_parts(table: Table, layout: TableLayout, labelled: np.ndarray) -> np.ndarray | None:
    """Returns each row's split: 0, 1 or 2 for training, validation or test, and -1 for none.

    It returns None if the table has no split. If there are masks, but none for training, the other
    `labelled` rows are for training.
    """
    masks = layout.find("split mask")
    for column in layout.find("split"):
        codes, values = factorize(pc.utf8_lower(table.text(column)))
        row = find_first_true(np.array([x not in (*PARTS, *MISSING) for x in values], bool)[codes])
        if row is not None:
            table.refuse_cell(row, column, f"is not train, val, test or empty; {_ADVICE}")
        return np.array([PARTS.get(value, -1) for value in values], int)[codes]
    if not masks:
        return None

    parts = np.full(len(table), -1)
    named_parts = [_find_named_part(table.names[column]) for column in masks]
    for column, part in zip(masks, named_parts, strict=True):
        is_chosen = read_numbers(table, column, f"; {_ADVICE}") == 1
        if (parts == part).any():
            raise ValueError(
                f"{table.name}: {table.named(masks)} hold several splits; leave all but one out "
                f"with {option('ignore')}"
            )
        row = find_first_true(is_chosen & (parts >= 0))
        if row is not None:
            table.refuse(
                row, f"the row is marked in more than one of {table.named(masks)}; {_ADVICE}"
            )
        parts[is_chosen] = part
    if 0 not in named_parts:
        parts[(parts < 0) & labelled] = 0
    return parts


def read_masks(
    table: Table, layout: TableLayout, labelled: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Returns the three masks of the `labelled` nodes or graphs, or None if there is no split."""
    parts = read_parts(table, layout, labelled)
    if parts is None:
        return None
    if labelled.any() and not (parts == 1).any():
        columns = table.named(layout.find("split", "split mask"))
        table.note(
            f"no {layout.kind} are marked for validation in {columns}; draw a new split with "
            "data.split (--fractions)"
        )
    num_unlabelled = np.count_nonzero((parts >= 0) & ~labelled)
    if labelled.any() and num_unlabelled:
        table.note(
            f"{num_unlabelled:,} {layout.kind} have a split but no label, so they were left out "
            "of the training, validation and test sets"
        )
    return (parts == 0) & labelled, (parts == 1) & labelled, (parts == 2) & labelled


def _find_named_part(header: str) -> int | None:
    """Returns the split that a name such as `train_mask` or `isTest` is for, or None.

    The split is 0 for training, 1 for validation and 2 for test.
    """
    words = [x for x in split_words(header) if x not in _FLAG_WORDS and not x.isdecimal()]
    return PARTS.get("".join(words).removesuffix("mask"))
