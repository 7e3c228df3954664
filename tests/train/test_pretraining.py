import chex
import jax
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import train
from gnnjax.graph_bert._losses import diffusion_target
from gnnjax.nn import GraphBert
from tests.graph_bert import oracle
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


@pytest.mark.parametrize(("width", "sparse"), [(3, False), (3, True), (8, False), (11, True)])
def test_the_diffusion_target_equals_a_dense_decomposition(width, sparse):
    x = np.float64(DATA.graph.nodes)
    diffused = np.linalg.matrix_power(oracle.a_hat(DATA.graph), 6) @ (x - x.mean(axis=0))
    u, sizes, _ = np.linalg.svd(diffused / x.std(axis=0) ** 0.5, full_matrices=False)
    expected = (u * sizes)[:, :width]
    found = diffusion_target(gnnjax.graph.sparsify(DATA.graph) if sparse else DATA.graph, width)
    assert found.shape == (96, width)
    assert_close(found @ found.T, expected @ expected.T)


def test_diffusion_turns_z_towards_its_target():
    result, target = pretrain(tasks=["diffusion"]), diffusion_target(DATA.graph, 8)
    z, target = (x / np.linalg.norm(x, axis=1)[:, None] for x in (embed(result.variables), target))
    cosine = (z * target).sum(axis=1).mean()
    assert cosine > 0.85
    assert result.history["train_loss"][-1] == pytest.approx(1 - cosine, abs=0.01)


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
