"""What the user has said of the tables."""

import dataclasses

from gnnjax.data._file import option
from gnnjax.data._formats.table import Key
from gnnjax.data._schema import Schema


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `data.read`, with a tuple for each that may name several columns.

    `saved` is its `schema`, and `types` has a pair of node types for each edge table, or none.
    """

    label: tuple[Key, ...] = ()
    edge_label: tuple[Key, ...] = ()
    label_separator: str | None = None
    unlabelled: tuple[str, ...] | None = None
    node_id: Key | None = None
    sender: Key | None = None
    receiver: Key | None = None
    weight: Key | None = None
    split_column: Key | None = None
    categorical: tuple[Key, ...] = ()
    numeric: tuple[Key, ...] = ()
    text: tuple[Key, ...] = ()
    ignore: tuple[Key, ...] = ()
    directed: bool | None = None
    saved: Schema | None = None
    graph_id: Key | None = None
    regression: bool = False
    edge_features: tuple[Key, ...] | None = None
    time: tuple[Key, ...] = ()
    types: tuple[tuple[str, ...], ...] = ()

    def __post_init__(self) -> None:
        if self.time and self.graph_id is not None:
            raise ValueError(
                f"{option('time')} splits the links of a single graph, so it cannot be combined "
                f"with {option('graph_id')}"
            )
        for name in ("label", "time", "graph_id"):
            if self.edge_label and getattr(self, name) not in (None, ()):
                raise ValueError(f"{option('edge_label')} cannot be combined with {option(name)}")
        if self.regression and self.label_separator:
            raise ValueError(
                f"{option('label_separator')} is for multi-label classification, not for regression"
            )

    @property
    def chosen(self) -> tuple[Key | None, ...]:
        """The options that a saved run remembers, in the order of `Schema.chosen`."""
        return self.node_id, self.sender, self.receiver, self.weight

    @property
    def stated_kinds(self) -> list[tuple[str, Key]]:
        """Each column that is said to be of a kind, or to be ignored, after its option's name."""
        names = ("categorical", "numeric", "text", "ignore")
        return [(name, key) for name in names for key in getattr(self, name)]

    @property
    def predates_layouts(self) -> bool:
        """Whether the tables are for a run that was saved with no layout, and are read as then."""
        return self.saved is not None and self.saved.layout is None

    @property
    def has_edge_examples(self) -> bool:
        """Whether each row of the edge table is an example: here, or for the saved run."""
        if self.edge_label:
            return True
        if self.saved is None or self.saved.layout is None:
            return False
        return any(table.find("label") for table in self.saved.layout.edge_tables)

    def add_saved_choices(self) -> "Options":
        """Returns the options with those that are unset taken from the saved schema, if any."""
        if self.saved is None:
            return self
        names = ("node_id", "sender", "receiver", "weight", "graph_id")
        saved = dict(zip(names, (*self.saved.chosen, self.saved.graph_id), strict=True))
        unset: dict = {name: x for name, x in saved.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)
