"""The notebooks run as they are stored, and what their prose says of the results is true.

After editing a notebook's code, store its outputs again:

    python -m tests.test_notebooks [NAME ...]

A name is a file's stem, such as `1-gat`. With no name, all the notebooks are run.
"""

import argparse
import hashlib
import importlib.metadata
import itertools
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import nbclient
import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from IPython.utils.text import DollarFormatter

ROOT = Path(__file__).parents[1]
NOTEBOOKS = {path.stem: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
MAX_BYTES = 300_000

# What each notebook's prose claims, as assertions on its variables once it has run.
CLAIMS = {
    "1-gat": """
        assert graph.nodes.shape == (2708, 1433) and cora.train_mask.sum() == 140
        assert np.allclose(uniform.edges[graph.receivers == 0], np.full((3, 8), 1 / 4))
        assert np.allclose(uniform.loops[0], 1 / 4)
        assert loss > 1 and abs(val_accuracy - 0.8) < 0.03, (loss, val_accuracy)
        assert abs(test_accuracy - 0.83) < 0.02, test_accuracy
        assert nearly_uniform > 0.95, nearly_uniform
        assert np.allclose(learned.edges[graph.receivers == node].mean(axis=1), 0.1, atol=0.02)
        assert np.isclose(learned.loops[node].mean(), 0.1, atol=0.02)
        spread = np.ptp([each.history["val_score"] for each in fits], axis=0)
        assert len(fits) == 4 and spread[:20].max() > 3 * spread[-1], spread
        assert len(errors) == 2 and max(errors.values()) < 1e-4, errors
    """,
    "2-graph-bert": """
        assert context.node_ids[:, 0].tolist() == list(range(2708))
        assert context.hops[0].tolist() == [0, 1, 1, 1, 2, 2, 2, 2]
        assert (cora.labels[context.node_ids[0]] == cora.labels[0]).all()
        loss = pretrained.history["train_loss"]
        assert loss[0] - loss[5] > 2 * (loss[5] - loss[-1]) > 0, loss
        assert rand_index["embeddings"] > rand_index["raw words"] + 0.1, rand_index
        scratch, warm = test_accuracy.values()
        assert min(scratch, warm) > 0.75 and abs(scratch - warm) < 0.04, test_accuracy
        assert len({float(each.history["train_loss"][0]) for (each,) in fits.values()}) == 2
    """,
    "3-acmp": """
        kept = {name: energy[-1] / energy[0] for name, energy in energies.items()}
        assert max(kept["GCN"], kept["GAT"], kept["GRAND"]) < 1e-6 and kept["ACMP"] > 0.01, kept
        assert np.isclose(energies["ACMP"][-1], energies["ACMP"][-10], rtol=0.01)
        assert agreement_at_start < 0.75 and agreement_at_end > 0.9
        assert np.median(np.abs(end)) > 0.8
        assert 5 * steps["dopri5"] < min(steps["euler"], steps["rk4"]), steps
        assert 100 * errors["rk4"] < errors["euler"] and max(errors.values()) < 0.01, errors
        assert np.isnan(failed.ys).all() and "max_steps" in str(failed.result)
        assert homophily < 0.15 and len(splits[0].labels) == 183
        assert [split.test_mask.sum() for split in splits] == [37] * 3
        assert test_accuracy[0.5] > test_accuracy[0.0] + 0.05, test_accuracy
    """,
    "4-your-research": """
        assert "'finite_gradients'" in fault and "1 node and 0 edges" in fault, fault
        assert isinstance(predictor.model, DistanceNet)
        gat, distance = (np.mean([run.test for run in group]) for group in runs.values())
        assert gat > 0.78 and -0.05 < distance - gat < 0.01, (gat, distance)
        neighbours = graph.senders[graph.receivers == 0]
        within_two_hops = np.isin(graph.receivers, [0, *neighbours])
        assert np.array_equal(influence != 0, within_two_hops) and within_two_hops.sum() < 20
        assert mesh.size == 2 and isinstance(sharded_run.predictor.model, DistanceNet)
        assert abs(sharded_run.test - distance) < 0.04, sharded_run.test
        assert slope > 0.05, slope
    """,
    "5-links-and-molecules": """
        assert np.isclose(len(links.graph.senders) / len(cora.graph.senders), 0.85, atol=0.001)
        assert links.labels[links.test_mask].mean() == 0.5
        assert (link_recipe.decoder, link_run.metric) == ("cosine", "roc_auc")
        assert heuristic_name == "Adamic-Adar" and link_run.test > heuristic_score + 0.2
        assert same_topic > 0.7 and by_chance < 0.2, (same_topic, by_chance)
        assert not set(zip(papers, partners)) & set(zip(cora.graph.senders, cora.graph.receivers))
        assert (summary["graphs"], summary["val"], summary["test"]) == (188, 17, 19)
        default = gnnjax.train.recipe("gat", folds[0])
        assert default.readout == "mean" and len(default.settings["hidden"]) == 5
        losses = [np.mean([fit.history["train_loss"][-1] for fit in fits[name]]) for name in fits]
        assert losses[0] < 0.85 * losses[1], losses
        with_bonds, without = map(np.mean, test_accuracy.values())
        assert min(with_bonds, without) > majority_accuracy, test_accuracy
        assert min(map(np.std, test_accuracy.values())) > 0.03, test_accuracy
    """,
    "6-recommending": """
        assert {run.metric for run in runs} == {"recall@20"} and walk_name == "a three-step walk"
        assert recipe.identities and recipe.rivals > 0
        leads = np.array([run.test - run.heuristic[1] for run in runs])
        assert len(leads) == 3 and leads.min() > 0.02 and leads.mean() > 0.05, leads
        with_features, without, walk = mean_recall.values()
        assert with_features > without > walk > 10 * 20 / num_items, mean_recall
        assert [run.heuristic for run in runs] == [run.heuristic for run in bare_runs]
        assert out_of_reach > 0.5, out_of_reach
        early = [np.mean([fit.history["val_score"][5] for fit in fits[name]]) for name in fits]
        assert early[0] > early[1] + 0.05, early
        assert suggestions.types[1] == ("item",) * 15
        assert not set(zip(users, items)) & set(zip(buyers, bought))
        assert np.mean(item_category[items] == favourite_category[users]) > 0.6
    """,
    "7-graph-odes": """
        assert len(errors) == 4 and max(errors.values()) < 1e-3, errors
        swing = np.asarray(positions[:, :, 0])
        assert (swing.min(axis=0) < -0.5).all() and (swing.max(axis=0) > 0.5).all()
        assert np.corrcoef(swing.T).min() > 0.9
        assert mean_error < 0.02 and abs(variance_ratio - 1) < 0.03, (mean_error, variance_ratio)
        assert np.allclose(alpha, 0.8, atol=0.02), alpha
        assert np.allclose(delta, 0.3, atol=0.01), delta
    """,
}


def read(name):
    return nbformat.read(NOTEBOOKS[name], as_version=4)


def code_cells(book):
    return [cell for cell in book.cells if cell.cell_type == "code"]


def digest_of_code(book):
    sources = "\0".join(cell.source for cell in code_cells(book))
    return hashlib.sha256(sources.encode()).hexdigest()


def kernel_environment():
    """Returns the environment of a user's kernel, which has none of the tests' compiler flags."""
    environment = dict(os.environ)
    environment.pop("XLA_FLAGS", None)
    environment.pop("MPLBACKEND", None)
    environment["JAX_PLATFORMS"] = "cpu"
    # The kernel is started as `python`, which must be this Python.
    environment["PATH"] = str(Path(sys.executable).parent) + os.pathsep + environment["PATH"]
    # tqdm warns on import in a kernel that lacks ipywidgets, even if it never draws a bar.
    environment["PYTHONWARNINGS"] = "ignore:IProgress not found"
    if "GNNJAX_DATA" in environment:  # the kernel runs in another folder
        environment["GNNJAX_DATA"] = str(Path(environment["GNNJAX_DATA"]).resolve())
    return environment


def execute(name, folder):
    """Runs a notebook in `folder`, asserts its claims, and returns it with its new outputs."""
    book = read(name)
    book.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    client = nbclient.NotebookClient(
        book,
        timeout=900,
        record_timing=False,
        coalesce_streams=True,
        extra_arguments=["--InlineBackend.rc={'figure.dpi': 72}"],
    )
    client.execute(cwd=str(folder), env=kernel_environment())
    book.cells.pop()

    for cell in code_cells(book):
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                output.data.pop("text/plain", None)  # which is only "<Figure size ...>"
    book.metadata.language_info = {"name": "python"}
    book.metadata.gnnjax = {"code_sha256": digest_of_code(book)}
    return book


def check_outputs(book):
    """Asserts that the outputs come from one whole run of this code, and are fit to publish."""
    stored_digest = book.metadata.get("gnnjax", {}).get("code_sha256")
    assert stored_digest == digest_of_code(book), (
        "the code was edited after its outputs were stored; run `python -m tests.test_notebooks`"
    )
    cells = code_cells(book)
    counts = [cell.execution_count for cell in cells]
    assert counts == list(range(1, len(cells) + 1)), "a cell was not run, or not in its turn"

    for cell in cells:
        for output in cell.outputs:
            if output.output_type == "stream":
                assert output.name == "stdout", f"an output holds stderr: {output.text}"
                assert not re.search(r"(?<!\S)/\w+/", output.text), "an output holds a path"
            else:
                assert output.output_type == "display_data", f"an output is {output.output_type}"
                assert set(output.data) == {"image/png"}, "a figure is not a PNG"


def check_layout(book):
    """Asserts that the only title comes first, and that prose comes before every code cell."""
    first = book.cells[0]
    assert first.cell_type == "markdown", "the title is not first"
    assert first.source.startswith("# "), "the title is not first"
    prose = "\n".join(cell.source for cell in book.cells if cell.cell_type == "markdown")
    assert len(re.findall(r"^# ", prose, re.MULTILINE)) == 1, "there is a second title"
    for before, cell in itertools.pairwise(book.cells):
        if cell.cell_type == "code":
            assert before.cell_type == "markdown", "a code cell has no prose before it"


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_stored_outputs_are_those_of_the_stored_code(name):
    book = read(name)
    nbformat.validate(book)
    check_outputs(book)
    assert NOTEBOOKS[name].stat().st_size < MAX_BYTES


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_has_its_title_first_and_prose_before_its_code(name):
    check_layout(read(name))


def test_code_edited_after_the_run_is_noticed():
    book = read("1-gat")
    code_cells(book)[-1].source += "\nprint(1)"
    with pytest.raises(AssertionError, match="the code was edited"):
        check_outputs(book)


def test_a_cell_that_was_not_run_is_noticed():
    book = read("1-gat")
    code_cells(book)[-1].execution_count = None
    with pytest.raises(AssertionError, match="was not run"):
        check_outputs(book)


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("stream", {"name": "stderr", "text": "a warning"}, "holds stderr"),
        ("stream", {"text": "saved in /home/ada/run"}, "holds a path"),
        ("error", {"ename": "ValueError", "evalue": "", "traceback": []}, "is error"),
        ("execute_result", {"data": {"text/plain": "<Axes: >"}}, "is execute_result"),
        ("display_data", {"data": {"text/html": "<progress>"}}, "not a PNG"),
    ],
)
def test_an_output_unfit_to_publish_is_noticed(kind, fields, words):
    book = read("1-gat")
    code_cells(book)[-1].outputs.append(nbformat.v4.new_output(kind, **fields))
    with pytest.raises(AssertionError, match=words):
        check_outputs(book)


def test_a_missing_title_is_noticed():
    book = read("1-gat")
    del book.cells[0]
    with pytest.raises(AssertionError, match="the title is not first"):
        check_layout(book)


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_from_an_empty_folder_and_its_claims_hold(real_data, tmp_path, name):
    for collection in ("planetoid", "geom-gcn", "tu"):
        real_data(collection)  # the kernel would download what is missing

    fresh = code_cells(execute(name, tmp_path))
    stored = code_cells(read(name))

    # The digits may differ on another machine, but the same cells print and draw.
    assert list(map(count_lines_and_figures, fresh)) == list(map(count_lines_and_figures, stored))


def count_lines_and_figures(cell):
    printed = "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
    figures = [output for output in cell.outputs if output.output_type == "display_data"]
    return printed.count("\n"), len(figures)


def test_all_the_notebooks_have_the_same_short_installer():
    (installer,) = {read(name).cells[1].source for name in NOTEBOOKS}
    assert "%pip install" in installer
    assert len(installer.splitlines()) <= 10


@pytest.fixture
def run_installer(monkeypatch, tmp_path):
    """Gives a function that runs the installer beside some packages, and returns pip's calls."""
    monkeypatch.chdir(tmp_path)
    source = TransformerManager().transform_cell(read("1-gat").cells[1].source)
    calls = []

    def run(versions, pip_succeeds=True):
        installed = dict(versions)

        def distributions(name=None):
            names = [each for each in installed if name in (None, each)]
            return [SimpleNamespace(name=each, version=installed[each]) for each in names]

        def run_line_magic(magic, line):
            assert magic == "pip"
            expanded = DollarFormatter().vformat(line, [], namespace)  # as IPython expands {names}
            calls.append(shlex.split(expanded))
            if pip_succeeds:
                installed["gnnjax"] = "1"

        namespace = {"get_ipython": lambda: SimpleNamespace(run_line_magic=run_line_magic)}
        monkeypatch.setattr(importlib.metadata, "distributions", distributions)
        exec(source, namespace)
        return calls

    return run


def test_the_installer_does_nothing_where_gnnjax_is_installed(run_installer):
    Path("gnnjax-1-py3-none-any.whl").touch()
    assert run_installer({"gnnjax": "0.1", "jax": "0.7.2"}) == []


def test_the_installer_asks_for_a_missing_wheel_in_words(run_installer):
    Path("gnnjax").mkdir()  # a mere folder of that name is not an installation
    with pytest.raises(AssertionError, match="upload the wheel"):
        run_installer({"jax": "0.7.2"})


def test_the_installer_stops_the_notebook_if_pip_fails(run_installer):
    Path("gnnjax-1-py3-none-any.whl").touch()
    with pytest.raises(AssertionError, match="pip failed"):
        run_installer({"jax": "0.7.2"}, pip_succeeds=False)


@pytest.mark.parametrize(
    ("versions", "pins"),
    [
        (
            {"jax": "0.7.2", "jaxlib": "0.7.2", "numpy": "2.1.3", "chardet": "5.2.0"},
            ["jax==0.7.2", "jaxlib==0.7.2", "numpy==2.1.3"],
        ),
        ({}, []),
    ],
    ids=["Colab", "an empty environment"],
)
def test_the_installer_keeps_the_jax_that_is_there(run_installer, versions, pins):
    Path("gnnjax-1-py3-none-any.whl").touch()
    (arguments,) = run_installer(versions)
    assert arguments == ["install", "--quiet", "gnnjax-1-py3-none-any.whl[plot]", *pins]


def main():
    parser = argparse.ArgumentParser(description="Runs notebooks and stores their outputs.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NOTEBOOKS))
    names = parser.parse_args().names or list(NOTEBOOKS)
    for name in names:
        if name not in NOTEBOOKS:
            parser.error(f"there is no notebook {name}; choose from {', '.join(NOTEBOOKS)}")

    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            book = execute(name, folder)
        check_outputs(book)
        nbformat.write(book, NOTEBOOKS[name])
        print(f"stored {name}", flush=True)


if __name__ == "__main__":
    main()
