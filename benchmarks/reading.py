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
