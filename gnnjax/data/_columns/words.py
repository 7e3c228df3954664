"""Free text as a sparse bag of words. Arrow does the work, in time linear in the text."""

import unicodedata
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnnjax.data._formats.table import Table

_MAX_WORDS = 20_000
_ROWS_PER_BLOCK = 2**16  # only one block's tokens are in memory at a time
_BETWEEN_WORDS = r"[^\pL\pN\pM]+"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"  # these scripts have a token for each character


def has_phrases(table: Table, column: int) -> bool:
    """Tells whether many of a column's distinct values have several words, as a code does not."""
    texts = pa.array(table.sample(column, 1000), pa.string())
    is_phrase = pc.match_substring_regex(texts, rf"\S\s+\S|[{_UNSPACED}]{{3}}")
    return bool(4 * np.count_nonzero(is_phrase) > len(texts))


def choose_vocabulary(table: Table, column: int) -> tuple[str, ...]:
    """Returns, in sorted order, the commonest words among those that are in two rows or more."""
    counts = []
    for tokens in _tokenize_blocks(table, column):
        distinct = tokens.group_by(["row", "word"]).aggregate([])
        counts.append(distinct.group_by("word").aggregate([("row", "count")]))
    if not counts:
        return ()
    totals = pa.concat_tables(counts).group_by("word").aggregate([("row_count", "sum")])
    totals = totals.filter(pc.greater(totals["row_count_sum"], 1))
    ranked = totals.sort_by([("row_count_sum", "descending"), ("word", "ascending")])
    return tuple(sorted(ranked["word"][:_MAX_WORDS].to_pylist()))


def encode_words(table: Table, column: int, vocabulary: tuple[str, ...]) -> scipy.sparse.csr_array:
    """Returns a matrix [rows, words] that is 1 where a row has the word. Others are dropped."""
    known = pa.array(vocabulary, pa.string())
    blocks = [scipy.sparse.csr_array((0, len(vocabulary)), dtype=np.float32)]
    for index, tokens in enumerate(_tokenize_blocks(table, column)):
        words = np.asarray(pc.index_in(tokens["word"], known).fill_null(-1))
        is_known = words >= 0
        entries = (np.asarray(tokens["row"])[is_known], words[is_known])
        num_rows = min(_ROWS_PER_BLOCK, len(table) - index * _ROWS_PER_BLOCK)
        # As booleans, so that a repeated word counts once.
        ones = np.ones(len(entries[0]), bool)
        block = scipy.sparse.csr_array((ones, entries), (num_rows, len(vocabulary)))
        blocks.append(block.astype(np.float32))
    return scipy.sparse.vstack(blocks, "csr")


def _tokenize_blocks(table: Table, column: int) -> Iterator[pa.Table]:
    """Yields a table for each block of rows, of its lower-case "word"s and each one's "row".

    Rows count from 0 within each block. A Chinese or Japanese character is a word by itself.
    """
    cells = table.text(column)
    for start in range(0, len(cells), _ROWS_PER_BLOCK):
        texts = cells[start : start + _ROWS_PER_BLOCK].combine_chunks()
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            texts = pa.array(unicodedata.normalize("NFKC", text) for text in texts.to_pylist())
            texts = pc.replace_substring_regex(texts, f"[{_UNSPACED}]", r" \0 ")
        lists = pc.split_pattern_regex(pc.utf8_lower(texts), _BETWEEN_WORDS)
        rows = pc.list_parent_indices(lists).cast(pa.int32())
        tokens = pa.table({"row": rows, "word": pc.list_flatten(lists)})
        yield tokens.filter(pc.not_equal(tokens["word"], ""))
