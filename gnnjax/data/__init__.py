"""Named data sets, your own files, and generated graphs."""

from typing import TYPE_CHECKING

from gnnjax._lazy import import_on_use

if TYPE_CHECKING:
    from gnnjax.data._dataset import Dataset
    from gnnjax.data._describe import describe
    from gnnjax.data._file import File
    from gnnjax.data._graphs import from_graphs
    from gnnjax.data._layout import Layout
    from gnnjax.data._links import split_links
    from gnnjax.data._named.generate import generate
    from gnnjax.data._named.load import NAMES, count_splits, load
    from gnnjax.data._npz import read_npz
    from gnnjax.data._read import read, read_pairs
    from gnnjax.data._relations import from_relations
    from gnnjax.data._schema import Schema
    from gnnjax.data._splits import few_labels, join, split
    from gnnjax.data._tu import read_tu
    from gnnjax.data._types import Types
else:
    __getattr__, __dir__ = import_on_use(__name__)

__all__ = [
    "NAMES",
    "Dataset",
    "File",
    "Layout",
    "Schema",
    "Types",
    "count_splits",
    "describe",
    "few_labels",
    "from_graphs",
    "from_relations",
    "generate",
    "join",
    "load",
    "read",
    "read_npz",
    "read_pairs",
    "read_tu",
    "split",
    "split_links",
]
