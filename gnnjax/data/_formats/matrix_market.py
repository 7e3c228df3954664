"""Matrix Market files, as a matrix or as a table of edges."""

import io
import re

import numpy as np
import scipy.sparse

from gnnjax._memory import check_fits
from gnnjax.data._file import File, blaming
from gnnjax.data._formats.table import BYTES_PER_NODE, Table


def read_matrix_edges(file: File, content: bytes, notes: list[str]) -> Table:
    """Returns an adjacency matrix as a table with a row for each entry, counting nodes from 1."""
    matrix = read_matrix(file, content).tocoo()
    num_rows, num_columns = matrix.shape
    if num_rows != num_columns:
        raise ValueError(
            f"{file.path} is {num_rows} x {num_columns}, but an adjacency matrix must be square"
        )
    is_kept = matrix.data != 0
    directed = None
    if re.match(rb"(?i)\s*.* symmetric", content):
        directed = False
        is_kept &= matrix.row >= matrix.col  # SciPy has added the mirror images

    columns = {"source": matrix.row[is_kept] + 1, "target": matrix.col[is_kept] + 1}
    if (matrix.data[is_kept] != 1).any():
        columns["weight"] = matrix.data[is_kept]
    name = str(file.path)
    nodes = Table.of(name, {"id": np.arange(num_rows) + 1}, notes)
    return Table.of(name, columns, notes, nodes=nodes, directed=directed, is_matrix=True)


def read_matrix(file: File, content: bytes) -> scipy.sparse.coo_array:
    """Returns the real matrix in a Matrix Market file, whose `content` is as `to_utf8` gives it."""
    import scipy.io  # here, since it is slow to import

    content = content.strip() + b"\n"
    with blaming(file, "Matrix Market file"):
        num_rows, num_columns, num_entries, _, field, _ = scipy.io.mminfo(io.BytesIO(content))
        if num_entries > len(content) or field == "complex":
            raise ValueError(f"it does not hold {num_entries:,} real entries")
    num_nodes = max(num_rows, num_columns)
    check_fits(f"the {num_nodes:,} nodes of {file.path}", BYTES_PER_NODE * num_nodes)
    with blaming(file, "Matrix Market file"):
        _check_entries(content, field)
        return scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))


def _check_entries(content: bytes, field: str) -> None:
    """Rejects a character below the comments that no number of the header's `field` can have.

    `field` is a kind such as "integer" or "real". SciPy reads as much of an entry as fits that
    kind, and passes over the rest in silence.
    """
    comments = re.match(rb"(\s*%.*\n)*", content)
    assert comments is not None
    allowed = b"0123456789+- \t\r\n"
    if "integer" not in field:
        allowed += b".eE"
    strays = content[comments.end() :].translate(None, allowed)
    if strays:
        line = content.count(b"\n", 0, content.index(strays[:1], comments.end())) + 1
        raise ValueError(f"its header says {field}, but line {line} holds a value of another type")
