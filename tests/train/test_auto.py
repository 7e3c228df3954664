"""`auto`: its ensemble, its budget, its failures and its saved run."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import gnnjax
from gnnjax import train
from gnnjax.train._auto import portfolio, search
from gnnjax.train._auto.selection import choose_members
from tests.cli.commands import MOLECULES, NODES, command
from tests.support import SAVED, assert_close

DATA = gnnjax.data.split(gnnjax.data.generate(num_nodes=200), seed=0, fractions=(0.2, 0.4, 0.4))
_LINEAR = train.Recipe("mlp", settings={"hidden": ()}, epochs=30, learning_rate=0.05)
QUICK = [
    _LINEAR.replace({"name": "features"}),
    _LINEAR.replace({"name": "labels", "keep_features": False, "label_hops": [1], "epochs": 3}),
]


@pytest.fixture
def use(monkeypatch):
    return lambda recipes: monkeypatch.setattr(search, "list_recipes", lambda _: recipes)


def auto(data=DATA, **options):
    return train.auto(data, progress=False, **options)


def test_selection_averages_independent_errors_and_drops_noise():
    rng = np.random.default_rng(0)
    labels = rng.normal(size=(2000, 1))
    good = [labels + 0.5 * rng.normal(size=labels.shape) for _ in range(4)]
    weights, _ = choose_members([*good, 3 * rng.normal(size=labels.shape)], labels, True)
    assert_close(weights, np.array([0.25, 0.25, 0.25, 0.25, 0]), 0.08)


def test_few_examples_do_not_give_one_lucky_candidate_all_the_weight():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=15)
    alike = [np.eye(3)[labels] + rng.normal(size=(15, 3)) for _ in range(12)]
    weights, _ = choose_members(alike, labels, False)
    assert weights.max() < 0.4


def test_a_temperature_calibrates_logits_that_are_too_sharp():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert_close(choose_members([2 * logits], labels, False)[1], np.array([2.0]), 0.1)


@pytest.mark.parametrize("kind", ["classes", "numbers", "multi-label"])
def test_the_saved_ensemble_gives_the_scores_and_no_test_label_chose_it(use, tmp_path, kind):
    use(QUICK)
    data = DATA
    if kind == "numbers":
        data = dataclasses.replace(
            DATA, labels=50.0 + DATA.labels, regression=True, class_names=None
        )
    elif kind == "multi-label":
        data = dataclasses.replace(DATA, labels=np.eye(4, dtype=int)[DATA.labels])
    run = auto(data, out=tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]
    predictor = train.Predictor.load(tmp_path)
    assert len(predictor.members) == 2
    found = predictor.predict(data)
    test = data.test_mask
    if kind == "numbers":
        score = np.sqrt(np.mean((found.values[test, 0] - data.labels[test]) ** 2))
    elif kind == "classes":
        score = np.mean(found.probabilities[test].argmax(axis=1) == data.labels[test])
    else:
        score = train.micro_f1(found.probabilities[test] - 0.5, data.labels[test])
    assert_close(score, run.test, 1e-4)

    shuffled = np.array(data.labels)
    shuffled[test] = np.roll(shuffled[test], 1, axis=0)
    other = auto(dataclasses.replace(data, labels=shuffled))
    assert [x.weight for x in other.candidates] == [x.weight for x in run.candidates]
    assert (other.val, other.test != run.test) == (run.val, True)


def test_a_failure_is_reported_and_skipped(use, caplog):
    use([QUICK[0], _LINEAR.replace({"name": "wild", "learning_rate": 1e38}), QUICK[1]])
    run = auto()
    assert [x.state for x in run.candidates] == ["complete", "failed", "complete"]
    assert "Diverged" in run.candidates[1].failure
    assert "'wild' is skipped" in caplog.text


def test_the_budget_cuts_one_candidate_short_and_starts_no_other(use):
    use([_LINEAR.replace({"name": "long", "epochs": 10**6, "patience": None}), *QUICK])
    run = auto(minutes=1e-6)
    assert [x.state for x in run.candidates] == ["cut short", "no time", "no time"]
    assert run.candidates[0].weight == 1


def test_an_interrupted_search_goes_on(use, tmp_path, monkeypatch):
    use(QUICK)
    expected = auto()
    epochs = []
    train_one = search._Search._train

    def interrupt(self, recipe, callback):
        if recipe.name == "labels" and not epochs:
            epochs.append("interrupted")
            raise KeyboardInterrupt
        return train_one(self, recipe, lambda _: epochs and epochs.append(recipe.name))

    monkeypatch.setattr(search._Search, "_train", interrupt)
    with pytest.raises(KeyboardInterrupt):
        auto(out=tmp_path)
    with pytest.raises(FileNotFoundError, match="unfinished run"):
        train.Predictor.load(tmp_path)
    assert auto(out=tmp_path).test_scores == expected.test_scores
    assert set(epochs) == {"interrupted", "labels"}


def test_on_another_graph_the_members_that_need_labels_are_left_out(use, caplog):
    use(QUICK)
    predictor = auto().predictor
    other = gnnjax.data.generate(num_nodes=60, seed=1).graph
    (plain,) = (x for x in predictor.members if x.predictor.recipe.name == "features")
    assert predictor.predict(other).labels == plain.predictor.predict(other).labels
    assert "'labels', with" in caplog.text


def test_links_and_a_split_with_no_validation_are_refused():
    with pytest.raises(ValueError, match="use gnnjax train gat --task links"):
        auto(gnnjax.data.split_links(DATA))
    with pytest.raises(ValueError, match="this split has none"):
        auto(dataclasses.replace(DATA, val_mask=np.zeros(200, bool)))


def test_every_recipe_of_the_portfolio_is_valid():
    graphs = dataclasses.replace(DATA, of="graphs")
    for data in (DATA, gnnjax.data.generate(), graphs):
        recipes = portfolio.list_recipes(data)
        assert {"mlp", "gat", "acmp", "graph-bert"} <= {recipe.model for recipe in recipes}
        assert len({recipe.name for recipe in recipes}) == len(recipes)
        for recipe in recipes:
            recipe.check()


def test_the_command_prints_the_candidates_and_predict_takes_new_labels(use, capsys, tmp_path):
    use(QUICK[1:])
    flags = [*NODES, "--label", "label"]
    printed = command(capsys, "train", "auto", *flags, "--runs", 2, "--out", tmp_path / "run").out
    assert printed.splitlines()[0].split() == ["candidate", "validation", "weight", "seconds"]
    assert printed.splitlines()[1].split()[:3:2] == ["labels", "100%"]

    def predict(*flags):
        command(capsys, "predict", tmp_path / "run", *flags, "--out", tmp_path / "out.csv")
        return pd.read_csv(tmp_path / "out.csv").filter(like="p_").to_numpy()

    assert not np.allclose(predict(*flags), predict(*NODES))


def test_the_command_on_whole_graphs_gives_json(use, capsys):
    use([train.Recipe("mlp", name="structure", structure=True, smoothing_hops=(1,), epochs=2)])
    flags = ["--graphs", SAVED / "molecules.csv", "--graph-id", "molecule", "--label", "kind"]
    result = json.loads(command(capsys, "train", "auto", *MOLECULES, *flags, "--json").out)
    ((candidate,),) = result["candidates"]
    assert (result["model"], candidate["weight"], [candidate["val"]]) == ("auto", 1, result["val"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["auto", "--set", "epochs=1"], "--set is for one model"),
        (["auto", "--minutes", "0"], "minutes must be a number above 0"),
        (["gat", "--minutes", "1"], "--minutes is for gnnjax train auto"),
    ],
)
def test_flags_that_do_not_apply_are_refused(capsys, flags, message):
    assert message in command(capsys, "train", *flags, status=1).err
