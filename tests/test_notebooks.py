"""The notebooks run from top to bottom, shortened, on the real data."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def test_all_four_install_alike_and_hold_no_outputs():
    books = [nbformat.read(path, as_version=4) for path in NOTEBOOKS]
    assert [book.cells[0].source for book in books] == [books[0].cells[0].source] * 4
    assert not any(cell.get("outputs") for book in books for cell in book.cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(real_data, monkeypatch, path):
    real_data("planetoid")
    real_data("geom-gcn")
    monkeypatch.setenv("GNNJAX_QUICK", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    book = nbclient.execute(nbformat.read(path, as_version=4), cwd=path.parent, timeout=600)
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    assert (
        any("image/png" in output.get("data", ()) for output in outputs) or "research" in path.stem
    )
