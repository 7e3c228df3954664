"""Named data sets, your own files, and generated graphs."""

from gnnjax.data._dataset import Dataset
from gnnjax.data._describe import describe
from gnnjax.data._file import File
from gnnjax.data._generate import generate
from gnnjax.data._links import split_links
from gnnjax.data._load import NAMES, load
from gnnjax.data._npz import read_npz
from gnnjax.data._read import read
from gnnjax.data._schema import Schema
from gnnjax.data._splits import join, split

__all__ = [
    "NAMES",
    "Dataset",
    "File",
    "Schema",
    "describe",
    "generate",
    "join",
    "load",
    "read",
    "read_npz",
    "split",
    "split_links",
]
