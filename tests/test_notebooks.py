"""The notebooks run from top to bottom, shortened, on the real data."""

import os
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# What must be true of a notebook's variables once it has run.
RESULTS = {
    "5-links-and-molecules": """
        assert run.metric == "roc_auc" and run.test > 0.8, run.test
        assert same_topic > 3 * by_chance, same_topic
        assert not set(zip(papers, partners)) & set(zip(cora.graph.senders, cora.graph.receivers))
        with_bonds, without = (group[0].fit.history["train_loss"] for group in runs.values())
        assert with_bonds[-1] < 0.85 * with_bonds[0] and abs(with_bonds - without).max() > 0.01
    """,
}


def test_all_install_alike_and_hold_no_outputs():
    books = [nbformat.read(path, as_version=4) for path in NOTEBOOKS]
    assert [book.cells[0].source for book in books] == [books[0].cells[0].source] * 5
    assert not any(cell.get("outputs") for book in books for cell in book.cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(real_data, monkeypatch, path):
    for folder in ("planetoid", "geom-gcn", "tu"):
        real_data(folder)
    monkeypatch.setenv("GNNJAX_QUICK", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    book = nbformat.read(path, as_version=4)
    book.cells.append(nbformat.v4.new_code_cell(RESULTS.get(path.stem, "")))
    book = nbclient.execute(book, cwd=path.parent, timeout=600)
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    assert (
        any("image/png" in output.get("data", ()) for output in outputs) or "research" in path.stem
    )
