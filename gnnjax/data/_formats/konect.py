"""KONECT's edge lists, as the section "TSV Format" of its handbook defines them.

    % FORMAT WEIGHTS
    % EDGES LEFT_NODES RIGHT_NODES      (optional)
    source target [weight [time]]       (nodes count from 1)

Other numbers under lines that start with % are read as a table with no header.
"""

import dataclasses
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax._memory import check_fits
from gnnjax.data._file import File, FileBeforeLayouts
from gnnjax.data._formats.delimited import read_delimited
from gnnjax.data._formats.header import HeaderRule
from gnnjax.data._formats.table import BYTES_PER_NODE, Table

_COMMENTS = re.compile(r"\s*%[^,;\n]*\n(\s*%.*\n)*(?=\s*\d)")
_FIRST_LINE = re.compile(r"\s*%\s*(?P<format>sym|asym|bip)\b[ \t]*(?P<weights>\w*)")
_SIZE_LINE = re.compile(r"\s*%.*\n\s*%[ \t]*(\d+)[ \t]+(\d+)[ \t]+(\d+)[ \t]*\n")
_COLUMNS = ["source", "target", "weight", "time"]
_SIDES = ("left", "right")
# The weight types under which a pair may have several edges. "positive" has no weights.
_WITH_PARALLEL_EDGES = ("positive", "multisigned", "multiweighted", "multiposweighted")


def find_konect_comments(start: str) -> str | None:
    """Returns the lines with % at the `start` of a file, or None unless numbers follow such."""
    match = _COMMENTS.match(start)
    return match[0] if match else None


def read_konect(
    file: File, content: bytes, comments: str, notes: list[str], lists_nodes: bool
) -> Table:
    """Returns the table below the `comments`, with what they say about the network.

    If `lists_nodes` and the comments count the nodes, the table's `nodes` has them all, with those
    that have no edge.
    """
    skip = (file.skip or 0) + comments.count("\n")
    table = read_delimited(
        dataclasses.replace(file, skip=skip, header=False), content, HeaderRule(), notes
    )
    stated = _FIRST_LINE.match(comments)
    if stated is None:
        return table
    if stated["weights"] == "dynamic":
        raise ValueError(
            f"{file.path} is a dynamic KONECT network, whose rows also remove edges; save a "
            "snapshot of the edges at one time"
        )
    if len(table.names) < 2:
        raise ValueError(f"{file.path} is a KONECT network, whose rows must have two nodes")
    table.names[: len(_COLUMNS)] = _COLUMNS[: len(table.names)]
    table.has_header = True
    table.has_parallel_edges = stated["weights"] in _WITH_PARALLEL_EDGES

    is_bipartite = stated["format"] == "bip"
    counts = None
    if lists_nodes and not isinstance(file, FileBeforeLayouts):
        counts = _read_node_counts(table, comments, is_bipartite)
    if is_bipartite:
        _separate_sides(table, counts)
        return table
    table.directed = stated["format"] == "asym"
    if counts is not None:
        table.nodes = Table.of(table.name, {"id": np.arange(max(counts)) + 1}, notes)
    return table


def _read_node_counts(table: Table, comments: str, is_bipartite: bool) -> tuple[int, int] | None:
    """Returns the highest id that the size line in `comments` allows in each of the two columns.

    Unless `is_bipartite`, both columns get the larger of the two counts. Returns None if there is
    no size line, or, with a note, if the ids do not fit the counts. A wrong number of rows is only
    noted. Rejects counts that are too large for memory.
    """
    sizes = _SIZE_LINE.match(comments)
    if sizes is None:
        return None
    num_edges, num_left, num_right = map(int, sizes.groups())
    if num_edges != len(table):
        table.note(f"its size line says {num_edges:,} rows, but it has {len(table):,}")
    if not is_bipartite:
        num_left = num_right = max(num_left, num_right)
    if not (_counts_up_to(table, 0, num_left) and _counts_up_to(table, 1, num_right)):
        table.note("its ids do not fit its size line, so the nodes are just those that have edges")
        return None
    num_nodes = num_left + num_right if is_bipartite else num_left
    check_fits(f"the {num_nodes:,} nodes of {table.name}", BYTES_PER_NODE * num_nodes)
    return num_left, num_right


def _counts_up_to(table: Table, column: int, count: int) -> bool:
    """Tells whether every cell of a column is a whole number from 1 to `count`, in plain digits.

    Not all of those numbers need occur.
    """
    cells = table.columns[column]
    if not pa.types.is_integer(cells.type):
        if not pc.all(pc.match_substring_regex(cells, r"^[1-9][0-9]{0,17}$")).as_py():
            return False
        cells = cells.cast(pa.int64())
    return pc.min(cells).as_py() >= 1 and pc.max(cells).as_py() <= count


def _separate_sides(table: Table, counts: tuple[int, int] | None) -> None:
    """Renames a bipartite table's ids to "left 1", "right 1" and so on, in place, with a note.

    With the `counts` of the two node sets, the table's `nodes` lists every node, the left ones
    first. Its `first_side` becomes the left count, or without `counts` the number of distinct left
    ids.
    """
    table.note(
        "both node sets of this bipartite graph count from 1, so the ids became 'left 1', 'right "
        "1' and so on"
    )
    if counts is None:
        table.first_side = pc.count_distinct(table.columns[0]).as_py()
    else:
        table.first_side = counts[0]
        ids = []
        for side, count in zip(_SIDES, counts, strict=True):
            numbers = pa.array(np.arange(count) + 1).cast(pa.string())
            ids.append(pc.binary_join_element_wise(side, numbers, " "))
        table.nodes = Table.of(table.name, {"id": pa.chunked_array(ids)}, table.notes)
    for column, side in enumerate(_SIDES):
        table.columns[column] = pc.binary_join_element_wise(side, table.text(column), " ")
