"""The tables that predictions are written to."""

import csv
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gnnjax import train


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_text_stays_text(tmp_path, name):
    ids = ("=1+1", "'=1+1", "@x", "-5", "-a", " +b", "007", 'a,"b"\n', "x;=1")
    guarded = ["'=1+1", "''=1+1", "'@x", "-5", "'-a", "' +b", *ids[6:]]
    probabilities = np.float32([[0.1, 0.9]] * 9)
    train.Predictions(ids, ("no", "=yes"), probabilities, False).save(
        tmp_path / name, embeddings=probabilities
    )
    if name.endswith("parquet"):
        table = pd.read_parquet(tmp_path / name)
        assert (tuple(table.id), set(table.label)) == (ids, {"=yes"})
        return
    with (gzip.open if "gz" in name else open)(tmp_path / name, "rt", newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t" if "tsv" in name else ",")
    assert header == ["id", "label", "p_no", "p_=yes", "z_0", "z_1"]
    assert rows == [[text, "'=yes", "0.1", "0.9", "0.1", "0.9"] for text in guarded]


def test_text_stays_text_in_a_workbook(tmp_path):
    ids, values = ("=1+1", "007", "1e5", "#N/A"), np.float32([[0.5], [1], [2], [3]])
    train.Estimates(ids, ("=SUM(A1)",), values).save(tmp_path / "out.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    assert [(cell.value, cell.data_type) for cell, _ in rows] == [(text, "s") for text in ids]
    assert (header[1].data_type, rows[0][1].value) == ("s", 0.5)
    train.Estimates(ids, ("=SUM(A1)",), values).save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("id,'=SUM(A1)")
