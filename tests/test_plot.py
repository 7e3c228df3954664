import sys
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import gnnjax
from gnnjax import plot
from tests.support import assert_close

STAR = gnnjax.make_graph(np.zeros((4, 1)), [1, 2, 3, 0], [0, 0, 0, 1])
LABELS = np.array([0, 1, 1, -1])


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_average_the_runs_still_going(ax):
    fits = [gnnjax.train.Fit({}, {"val_score": np.array(x)}, 0) for x in ([0.0, 0.5, 1], [0.5, 1])]
    assert plot.curves(fits, ax=ax) is ax
    assert ax.lines[0].get_ydata().tolist() == [0.25, 0.75, 1]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("epoch", "validation score")


def test_pretraining_draws_each_stage(ax):
    plot.pretraining({"train_loss": [4, 3, 2], "a_loss": [4, 3], "b_loss": [2]}, ax=ax)
    assert legend(ax) == ["a", "b"]
    assert ax.lines[0].get_ydata().tolist() == [4, 3]


def test_a_study_of_numbers_gets_a_line_for_each_name(ax):
    plot.study({"A depth=2": [1, 3], "A depth=8": [5], "B depth=2": [7]}, ax=ax)
    assert (legend(ax), ax.get_xlabel()) == (["A", "B"], "depth")
    assert ax.lines[0].get_xydata().tolist() == [[2, 2], [8, 5]]


def test_any_other_study_gets_a_row_for_each_label(ax):
    plot.study({"ACMP": [1, 3], "beta=0": [5]}, ax=ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["ACMP", "beta=0"]
    assert ax.lines[0].get_xdata().tolist() == [2, 5]


def test_attention_shows_the_heaviest_senders(ax):
    weights = gnnjax.gat.Attention(np.array([[0.1], [0.4], [0.2], [0.9]]), np.full((4, 1), 0.3))
    plot.attention(STAR, weights, 0, labels=LABELS, most=2, ax=ax)
    assert [text.get_text() for text in ax.texts if text.get_text()] == ["0.40", "2", "0.20", "3"]
    assert "0.30 on itself; 2 of 3 edges" in ax.get_title()


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_embeddings_keep_class_names_as_text(ax, method):
    plot.embeddings(np.eye(4), LABELS, class_names=["_a", r"$\b$"], method=method, ax=ax)
    assert legend(ax) == ["no label", " _a", r"\$\b\$"]
    assert [len(points.get_offsets()) for points in ax.collections] == [1, 1, 2]


def test_a_contexts_attention_has_a_row_for_each_real_query(ax):
    context = gnnjax.graph_bert.context(STAR, size=5)
    weights = np.random.default_rng(0).random((4, 2, 6, 6))
    plot.context_attention(context, weights, 1, ax=ax)
    plot.context_attention(context, weights, 1, head=1, ax=ax)
    assert_close(np.asarray(ax.images[0].get_array()), weights[1, :, :4, :4].mean(axis=0))
    assert_close(np.asarray(ax.images[1].get_array()), weights[1, 1, :4, :4])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["1", "0", "2", "3"]
    with pytest.raises(ValueError, match="weights must have shape"):
        plot.context_attention(context, weights[:2], 1, ax=ax)


def test_a_context_leaves_out_masked_slots(ax):
    plot.context(gnnjax.graph_bert.context(STAR, size=5), 1, ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [
        "1\ntarget",
        "0\n1 hop",
        "2\n2 hops",
        "3\n2 hops",
    ]


def test_energy_is_on_a_log_scale(ax):
    plot.energy({"a": np.array([1, 1e-9, 0]), "b": np.ones(3)}, ax=ax)
    assert (ax.get_yscale(), legend(ax)) == ("log", ["a", "b"])


def test_wells_draw_a_path_for_each_node(ax):
    states = np.arange(16.0).reshape(2, 4, 2)
    plot.wells(SimpleNamespace(ys=states, ts=[0, 1]), channel=1, ax=ax)
    assert_close(np.array([line.get_ydata() for line in ax.lines[:4]]).T, states[:, :, 1])


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.energy({})
