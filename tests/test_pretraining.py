import chex
import jax
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import sample, train
from gnnjax.nn import GraphBert
from gnnjax.sample._contexts import MaskingSampler
from tests import graph_bert_oracle as oracle
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=96, num_features=8, signal=2.0, homophily=0.95)
CONTEXT = gnnjax.graph_bert.context(DATA.graph, size=4)
MODEL, ADAM, STILL = GraphBert(4, width=8, depth=1, feed_forward=8), optax.adam(0.02), optax.sgd(0)
MASKS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}


def pretrain(**options):
    options = {"optimizer": ADAM, "epochs": 40, "progress": False} | options
    return train.pretrain(MODEL, DATA.graph, CONTEXT, **options)


def embed(variables):
    return train.embed(
        MODEL.clone(num_classes=None), variables, DATA.graph, inputs={"context": CONTEXT}
    )


@pytest.fixture(scope="module")
def pretrained():
    return pretrain()


def test_reconstruction_makes_clusters(pretrained):
    scores = train.cluster_scores(train.cluster(embed(pretrained.variables), 4), DATA.labels)
    raw = train.cluster_scores(train.cluster(DATA.graph.nodes, 4), DATA.labels)
    assert scores["adjusted_rand"] > raw["adjusted_rand"] + 0.1


@pytest.mark.parametrize(("batch_size", "tolerance"), [(None, 1e-5), (48, 0.02)])
def test_both_tasks_add_their_losses(pretrained, batch_size, tolerance):
    z, decoder = embed(pretrained.variables), pretrained.variables["params"]["decoder"]
    errors = DATA.graph.nodes - (z @ np.array(decoder["kernel"]) + np.array(decoder["bias"]))
    expected = np.linalg.norm(errors, axis=1).mean() + oracle.recovery(oracle.a_hat(DATA.graph), z)
    options = {"tasks": ["attributes", "structure"], "squared": False, "batch_size": batch_size}
    result = pretrain(optimizer=STILL, variables=pretrained.variables, **options)
    assert result.history["train_loss"].mean() == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_masked_batch_is_the_batch_of_a_graph_without_its_targets_features(sparse):
    targets, batches = np.array([3, 50, *CONTEXT.node_ids[3, 1:3]]), []
    hidden = DATA.graph.nodes * ~np.isin(np.arange(96), targets)[:, None]
    variables = MODEL.init(jax.random.key(0), DATA.graph, CONTEXT)
    for kind, nodes in ((MaskingSampler, DATA.graph.nodes), (sample.ContextSampler, hidden)):
        graph = DATA.graph._replace(nodes=nodes)
        sampler = kind(gnnjax.graph.sparsify(graph) if sparse else graph, CONTEXT, batch_size=4)
        batch = next(sampler.batches(targets))
        batches.append(MODEL.apply(variables, batch.graph, **batch.inputs).z)
    assert_close(*batches)


def test_masked_pretraining_makes_clusters():
    z = embed(pretrain(tasks=["masked"]).variables)
    ours, raw = (train.cluster(x, 4) for x in (z, DATA.graph.nodes))
    ours, raw = (train.cluster_scores(x, DATA.labels)["adjusted_rand"] for x in (ours, raw))
    assert ours > raw + 0.1
    with pytest.raises(ValueError, match="cannot be added"):
        pretrain(tasks=["masked", "attributes"])


def test_structure_recovery_in_mini_batches_lowers_the_whole_loss():
    target = gnnjax.graph_bert.recovery_target(DATA.graph, CONTEXT)
    options = {"tasks": ["structure"], "target": "intimacy", "batch_size": 40}
    before, after = (embed(pretrain(epochs=n, **options).variables) for n in (1, 80))
    loss = gnnjax.graph_bert.recovery_loss
    assert loss(target, after) < 0.14 < loss(target, before)  # about 1 / width at best


def test_fine_tuning_starts_from_the_encoder_and_can_freeze_it(pretrained):
    start = train.transfer(MODEL, pretrained.variables, DATA.graph, CONTEXT)
    assert_close(embed(start), embed(pretrained.variables))
    frozen = ["encoder", "features", "token_residual"]
    options = {"inputs": {"context": CONTEXT}, "variables": start, "optimizer": ADAM, "epochs": 30}
    result = train.fit(MODEL, DATA.graph, DATA.labels, **MASKS, **options, frozen=frozen)
    for name in frozen:
        chex.assert_trees_all_equal(
            result.variables["params"][name], pretrained.variables["params"][name]
        )
    assert result.history["val_score"].max() > 0.8
    with pytest.raises(ValueError, match="frozen names encodr"):
        train.fit(MODEL, DATA.graph, DATA.labels, **MASKS, **options, frozen=["encodr"])


def test_transfer_to_other_features_and_classes(pretrained):
    other = gnnjax.data.generate(num_nodes=30, num_features=5, num_classes=2).graph
    where, model = (other, gnnjax.graph_bert.context(other, size=2)), MODEL.clone(num_classes=2)
    with pytest.raises(ValueError, match=r"is \[8, 8\] in the pre-trained .* same_features=False"):
        train.transfer(model, pretrained.variables, *where)
    with pytest.raises(ValueError, match=r"encoder/layer1.* is absent in the pre-trained model"):
        train.transfer(model.clone(depth=2), pretrained.variables, *where, same_features=False)
    start = train.transfer(model, pretrained.variables, *where, same_features=False)
    chex.assert_trees_all_equal(
        start["params"]["encoder"], pretrained.variables["params"]["encoder"]
    )
    assert jax.jit(model.apply)(start, *where).logits.shape == (30, 2)


def test_cluster_scores_by_hand():
    scores = train.cluster_scores(np.array([0, 0, 1, 2, 2]), np.array([0, 0, 1, 1, -1]))
    assert (scores["homogeneity"], scores["completeness"]) == pytest.approx((1, 2 / 3))
    assert scores["adjusted_rand"] == pytest.approx(4 / 7)
