"""Reading an edge file into a graph, beside a bare pandas.read_csv of it."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.compute
import pyarrow.csv

import gnnjax
from benchmarks.isolated import in_new_process, timed

# Ids of up to 8 bytes are hashed as numbers, so longer ones have a row of their own.
_PREFIXES = {"numbers": "", "text": "n", "long text": "account-"}


def edges(rounds: int) -> None:
    print(f"\nAn edge file with a node for every ten rows, beside pandas {pandas.__version__}\n")
    print(
        "| rows | ids | gnnjax, s | pandas, s | gnnjax / pandas | gnnjax's peak, "
        "GB |\n|--:|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.csv")
        for rows, kind in ((1_000_000, "numbers"), *((10_000_000, kind) for kind in _PREFIXES)):
            ends = np.random.default_rng(0).integers(rows // 10, size=(2, rows))
            columns = [pyarrow.array(end).cast("string") for end in ends]
            join = pyarrow.compute.binary_join_element_wise
            columns = [join(_PREFIXES[kind], column, "") for column in columns]
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(pyarrow.table(columns, names=["source", "target"]), path, options)
            ours, peak = in_new_process(_best_seconds, "gnnjax", path, rounds)
            theirs, _ = in_new_process(_best_seconds, "pandas", path, rounds)
            print(
                f"| {rows:,} | {kind} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | "
                f"{peak:.2f} |",
                flush=True,
            )


def _best_seconds(reader: str, path: Path, rounds: int) -> float:
    logging.getLogger("gnnjax").disabled = True  # its notes would break up the table
    read = gnnjax.data.read if reader == "gnnjax" else pandas.read_csv
    return min(timed(lambda: read(path))[0] for _ in range(rounds))


def text(rounds: int) -> None:
    print("\nA node table with a title of eight words in each row, beside scikit-learn\n")
    print("| rows | gnnjax, s | scikit-learn, s | gnnjax's peak, GB |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "edges.csv").write_text("source,target\n0,1\n")
        for rows in (100_000, 1_000_000):
            _write_titles(folder / "nodes.csv", rows)
            ours, peak = in_new_process(_time_our_words, folder, rounds)
            theirs, _ = in_new_process(_time_count_vectorizer, folder, rounds)
            print(f"| {rows:,} | {ours:.2f} | {theirs:.2f} | {peak:.2f} |", flush=True)


def _write_titles(path: Path, rows: int) -> None:
    """Writes a node table whose titles draw their words by Zipf's law."""
    words = np.random.default_rng(0).zipf(1.2, size=(rows, 8)) % 100_000
    titles = [" ".join(f"w{word}" for word in title) for title in words.tolist()]
    pandas.DataFrame({"id": np.arange(rows), "title": titles}).to_csv(path, index=False)


def _time_our_words(folder: Path, rounds: int) -> float:
    logging.getLogger("gnnjax").disabled = True

    def read() -> None:
        gnnjax.data.read(folder / "edges.csv", folder / "nodes.csv")

    return min(timed(read)[0] for _ in range(rounds))


def _time_count_vectorizer(folder: Path, rounds: int) -> float:
    from sklearn.feature_extraction.text import CountVectorizer

    def read() -> None:
        titles = pandas.read_csv(folder / "nodes.csv")["title"]
        CountVectorizer(binary=True, min_df=2, max_features=20_000).fit_transform(titles)

    return min(timed(read)[0] for _ in range(rounds))
