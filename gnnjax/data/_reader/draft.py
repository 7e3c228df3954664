"""A table's layout while it is being inferred."""

from collections.abc import Sequence
from typing import Any

from gnnjax.data._columns.features import infer_columns, locate_columns, name_role
from gnnjax.data._file import option
from gnnjax.data._formats.table import Key, Table, is_position, plain
from gnnjax.data._layout import Role, TableLayout
from gnnjax.data._reader.options import Options
from gnnjax.data._schema import Column

# The roles of the columns that may still become features. None is that of an undecided column.
FEATURE_KINDS = (None, "categorical", "numeric", "text")
SAVED = "as in the saved run"


class Draft:
    """A table, and the roles that its columns have been given so far, each with its evidence."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._decisions: dict[int, tuple[str, str]] = {
            column: (role, "the file's format says so")
            for column, role in table.stated_roles.items()
        }

    def assign(self, column: int, role: str, evidence: str) -> None:
        """Gives a column a role, in place of any that it had."""
        self._decisions[column] = (role, evidence)

    def assign_option(self, name: str, key: Key, role: str) -> int:
        """Gives a role to the column `key`, by the option `name`, and returns its position."""
        column = self.table.find(name, key)
        self.assign(column, role, f"set by {option(name)}")
        return column

    def get_role(self, column: int) -> str | None:
        """Returns a column's role, or None if it has none yet."""
        return self._decisions[column][0] if column in self._decisions else None

    def find(self, *roles: str | None) -> list[int]:
        """Returns the columns that have any of these roles, where None stands for none yet."""
        return [x for x in range(len(self.table.names)) if self.get_role(x) in roles]

    def has_column(self, key: Key | None) -> bool:
        """Tells whether `key` is a position, or is the name of one of the table's columns."""
        if key is None:
            return False
        return is_position(key) or self.table.find_named([plain(key)]) is not None

    def apply_stated_kinds(self, options: Options, takes_positions: bool = False) -> None:
        """Applies `categorical`, `numeric`, `text` and `ignore` to the columns that they name.

        A name counts in every table that has it, and a position only if `takes_positions`.
        """
        for name, key in options.stated_kinds:
            applies = takes_positions if is_position(key) else self.has_column(key)
            if applies and self.get_role(self.table.find(name, key)) in (*FEATURE_KINDS, "drawing"):
                self.assign_option(name, key, "ignored" if name == "ignore" else name)

    def infer_features(self, columns: Sequence[int], allow_text: bool = True) -> tuple[Column, ...]:
        """Decides how these columns become features, records that, and returns those that do."""
        roles = {column: self.get_role(column) for column in columns}
        kinds = {column: x if x in FEATURE_KINDS else None for column, x in roles.items()}
        features = []
        for column, choice in infer_columns(self.table, kinds, allow_text).items():
            evidence = choice.evidence if kinds[column] is None else self._decisions[column][1]
            if choice.column is None:
                self.assign(column, "not used", evidence)
                continue
            features.append(choice.column)
            if roles[column] in (*FEATURE_KINDS, "drawing"):  # a time may be a feature too
                self.assign(column, name_role(choice.column), evidence)
        return tuple(features)

    def match_features(self, saved: Sequence[Column]) -> None:
        """Gives a saved schema's feature columns their roles, or raises if one is missing."""
        for column in self.find(*FEATURE_KINDS):
            self.assign(column, "not used", "the saved run has no such feature")
        for feature, column in zip(saved, locate_columns(self.table, saved), strict=True):
            if self.get_role(column) in ("not used", "ignored", "drawing", "weight"):
                self.assign(column, name_role(feature), SAVED)

    def freeze(self, kind: str, **fields: Any) -> TableLayout:
        """Returns the finished layout of a table of this `kind`, with any further `fields`."""
        table = self.table
        groups: dict[tuple[str, str], list[int]] = {}
        for column in range(len(table.names)):
            decision = self._decisions.get(column, ("not used", "nothing gives them a role"))
            groups.setdefault(decision, []).append(column)
        roles = tuple(
            Role(name, evidence, tuple(columns), tuple(table.names[x] for x in columns))
            for (name, evidence), columns in groups.items()
        )
        return TableLayout(
            kind=kind, source=table.name, has_header=table.has_header, roles=roles, **fields
        )
