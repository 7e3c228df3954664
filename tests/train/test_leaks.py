"""What is held out has no bearing on the weights, or the run is refused."""

import dataclasses

import numpy as np
import pytest

import gnnjax
from gnnjax import train
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=60, num_features=5, num_classes=3)
LINKS = gnnjax.data.split_links(DATA)
BERT = train.Recipe("graph-bert", epochs=1, pretrain_epochs=2, context_size=2)
BERT = BERT.replace({"width": 8, "depth": 1})


def with_a_reversed_link(part):
    pairs = LINKS.pairs.copy()
    held_out, known = (np.argmax(mask & (LINKS.labels == 1)) for mask in (part, LINKS.train_mask))
    pairs[held_out] = pairs[known, ::-1]
    return dataclasses.replace(LINKS, pairs=pairs)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (
            dataclasses.replace(DATA, test_mask=~DATA.val_mask),
            "nodes in test_mask are in train_mask",
        ),
        (dataclasses.replace(DATA, test_mask=DATA.val_mask), "nodes in test_mask are in val_mask"),
        (
            dataclasses.replace(DATA, val_mask=DATA.train_mask),
            "nodes in val_mask are in train_mask",
        ),
        (with_a_reversed_link(LINKS.test_mask), "1 of the pairs in test_mask are in train_mask"),
    ],
)
def test_an_example_in_two_parts_is_refused(data, words):
    with pytest.raises(ValueError, match=words):
        train.run(train.Recipe("gat"), data)
    with pytest.raises(ValueError, match=words):
        train.tune(train.Recipe("gat"), [data])


@pytest.mark.parametrize(
    "recipe",
    [
        BERT.replace({"pretrain": ["both"], "standardize_features": True}),
        train.Recipe("gat", epochs=1, standardize_features=True).replace({"norm": "batch"}),
    ],
    ids=["graph-bert", "gat"],
)
def test_the_weights_do_not_depend_on_the_test_graph(recipe):
    def weights(test_seed, scale):
        seeds = (1, 2, 3, test_seed)
        drawn = [gnnjax.data.generate(num_nodes=20, num_features=5, seed=s) for s in seeds]
        pairs = [(each.graph, each.labels) for each in drawn]
        test = (pairs[3][0]._replace(nodes=scale * pairs[3][0].nodes), pairs[3][1])
        data = gnnjax.data.join(train=pairs[:2], val=pairs[2:3], test=[test])
        return train.run(recipe, data, progress=False).fit.variables

    assert_close(weights(4, 1), weights(5, 7), 1e-6)


@pytest.mark.slow
def test_a_pretrained_run_that_saw_the_held_out_links_is_refused(tmp_path):
    train.run_pretraining(BERT, DATA, out=tmp_path, progress=False)
    saw_all = train.Predictor.load(tmp_path)
    with pytest.raises(ValueError, match="has learned from links that are held out"):
        train.run(BERT, LINKS, pretrained=saw_all)
    with pytest.raises(ValueError, match="does not say which links"):
        train.run(BERT, LINKS, pretrained=dataclasses.replace(saw_all, seen={}))
    sound = train.run_pretraining(BERT, LINKS, progress=False)
    assert train.run(BERT, LINKS, pretrained=sound, progress=False).test > 0
    with pytest.raises(ValueError, match="has learned from links that are held out"):
        train.run(BERT, gnnjax.data.split_links(DATA, seed=1), pretrained=sound)


def test_a_pretrained_run_that_saw_the_test_labels_is_refused():
    tuned = train.run(BERT, DATA, progress=False).predictor
    with pytest.raises(ValueError, match="has learned from the labels of this test set"):
        train.run(BERT, gnnjax.data.split(DATA, seed=1), pretrained=tuned)
    other = gnnjax.data.generate(num_nodes=60, num_features=5, num_classes=3, seed=1)
    for data in (DATA, other):
        assert train.run(BERT, data, pretrained=tuned, progress=False).test >= 0


def test_the_papers_recipe_for_ppi_is_its_inductive_model():
    recipe = train.recipe("gat", "PPI", name="paper")
    model = recipe.module(121)
    assert (model.hidden, model.heads, model.output_heads) == ((256, 256), 4, 6)
    assert (recipe.batch_size, recipe.weight_decay, model.attention_dropout) == (2, 0, 0)
