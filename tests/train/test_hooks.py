"""What training does for GAT, Graph-Bert and ACMP, done for modules that use only public names."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import gnnjax
from gnnjax import ops, sample, train
from gnnjax.nn import Hooks
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=120, num_features=6, num_classes=3, signal=2.0)
CONTEXT = gnnjax.graph_bert.context(DATA.graph, size=3)
OPTIONS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}
OPTIONS |= {"optimizer": optax.adam(0.02), "epochs": 3}
ENCODER = Hooks(
    context_only=True, encoder_parts=("mix",), feature_parts=("embed",), embedding_width=8
)
TARGETS_TRACED = []


def pool_context(rows, context):
    TARGETS_TRACED.append(len(context.node_ids))
    return jnp.mean(jnp.tanh(rows)[context.node_ids], axis=1, where=context.mask[..., None])


class ContextMean(nn.Module):
    num_classes: int | None = None

    def training_hooks(self):
        return ENCODER

    @nn.compact
    def __call__(self, graph, context):
        z = nn.Dense(8, name="mix")(pool_context(nn.Dense(8, name="embed")(graph.nodes), context))
        if self.num_classes is None:
            return z
        return nn.Dense(self.num_classes, name="head")(z)


class NNXContextMean(nnx.Module):
    def __init__(self, in_features, num_classes, rngs):
        self.embed = nnx.Linear(in_features, 8, rngs=rngs)
        self.mix = nnx.Linear(8, 8, rngs=rngs)
        self.head = nnx.Linear(8, num_classes, rngs=rngs) if num_classes else None

    def training_hooks(self):
        return ENCODER

    def __call__(self, graph, context):
        z = self.mix(pool_context(self.embed(graph.nodes), context))
        return z if self.head is None else self.head(z)


def test_a_context_model_computes_only_its_labelled_targets_with_the_same_result():
    class WithoutHooks(ContextMean):
        def training_hooks(self):
            return Hooks()

    arguments = (DATA.graph, DATA.labels)
    whole = train.fit(WithoutHooks(3), *arguments, inputs={"context": CONTEXT}, **OPTIONS)
    assert 120 in TARGETS_TRACED
    TARGETS_TRACED.clear()
    cut = train.fit(ContextMean(3), *arguments, inputs={"context": CONTEXT}, **OPTIONS)
    assert DATA.train_mask.sum() in TARGETS_TRACED
    assert 120 not in TARGETS_TRACED
    assert_close(cut.history, whole.history)
    with pytest.raises(ValueError, match="ContextMean needs inputs="):
        train.fit(ContextMean(3), *arguments, **OPTIONS)


@pytest.mark.parametrize("model", [ContextMean, NNXContextMean])
def test_a_context_model_is_pretrained_in_batches_saved_and_fine_tuned(model, tmp_path):
    recipe = train.Recipe(model, context_size=3, batch_size=40, epochs=15, learning_rate=0.05)
    stages = {"pretrain": ["both"], "pretrain_epochs": 8, "pretrain_learning_rate": 0.02}
    train.run_pretraining(recipe.replace(stages), DATA, out=tmp_path, progress=False)
    encoder = train.Predictor.load(tmp_path, model=model)
    assert encoder.history["both_loss"][-1] < 0.9 * encoder.history["both_loss"][0]

    run = train.run(recipe.replace({"frozen": True}), DATA, pretrained=encoder, progress=False)
    params = run.fit.variables["params"]
    for name in ("embed", "mix"):
        chex.assert_trees_all_equal(params[name], encoder.variables["params"][name])
    assert run.test > run.baseline + 0.2

    # Prediction went through batches of contexts, and the whole graph gives the same.
    ready = run.predictor.preprocess(DATA)
    logits = run.predictor.model.apply(run.fit.variables, ready.graph, **ready.inputs)
    assert_close(jax.nn.softmax(logits), run.predictor.predict(DATA).probabilities)


def test_hooks_that_do_not_match_the_module_are_refused():
    def with_hooks(**changes):
        class Changed(ContextMean):
            def training_hooks(self):
                return dataclasses.replace(ENCODER, **changes)

        return Changed(3)

    with pytest.raises(ValueError, match="encoder_parts names mixer, but the model's parameters"):
        train.transfer(with_hooks(encoder_parts=["mixer"]), {}, DATA.graph, CONTEXT)
    with pytest.raises(ValueError, match=r"embedding_width=5\], got \[\d+, 8\]"):
        train.pretrain(with_hooks(embedding_width=5), DATA.graph, CONTEXT, optimizer=optax.sgd(1))
    with pytest.raises(TypeError, match="encoder_parts must be a list of names"):
        Hooks(encoder_parts="mix")


class Stack(nn.Module):
    def training_hooks(self):
        return Hooks(num_layers=2)

    @nn.compact
    def __call__(self, graph, layer=None):
        x = graph.nodes
        for index in (0, 1) if layer is None else (layer,):
            x = jnp.tanh(nn.Dense(3, name=f"layer{index}")(x + ops.propagate(graph, x)))
        return x


def test_a_stack_of_layers_predicts_exactly_through_a_sampler():
    variables = Stack().init(jax.random.key(0), DATA.graph)
    sampler = sample.NeighborSampler(DATA.graph, fanout=[1, 1], batch_size=16)
    assert_close(train.predict(Stack(), variables, sampler), Stack().apply(variables, DATA.graph))


SIGNS = np.array([-1, 1], np.float32)


class Signed(nn.Module):
    @nn.compact
    def __call__(self, graph):
        sign = self.variable("selected", "sign", lambda: SIGNS[0]).value
        return sign * graph.nodes + 0 * self.param("unused", nn.initializers.zeros, ())

    def candidates(self, graph):
        return SIGNS[:, None, None] * graph.nodes[None], {"sign": SIGNS}


class NNXSigned(nnx.Module):
    def __init__(self):
        self.sign = gnnjax.nnx.Selected(jnp.float32(-1))
        self.unused = nnx.Param(jnp.zeros(()))

    def __call__(self, graph):
        return self.sign[...] * graph.nodes + 0 * self.unused[...]

    def candidates(self, graph):
        return SIGNS[:, None, None] * graph.nodes[None], {"sign": SIGNS}


@pytest.mark.parametrize("model", [Signed, NNXSigned])
def test_validation_selects_among_a_modules_candidates(model):
    graph = DATA.graph._replace(nodes=np.eye(3, dtype=np.float32)[DATA.labels])
    fit = train.fit(model(), graph, DATA.labels, **OPTIONS)
    assert fit.history["sign"].tolist() == [1, 1, 1]
    assert_close(train.predict(model(), fit.variables, graph), graph.nodes)


def test_check_false_runs_a_module_that_the_checks_refuse():
    class ThreeHops(nn.Module):
        num_classes: int = 3

        @nn.compact
        def __call__(self, graph):
            x = nn.Dense(self.num_classes)(graph.nodes)
            for _ in range(3):
                x = x + 0.1 * ops.propagate(graph, x)
            return x

    sampler = sample.NeighborSampler(DATA.graph, fanout=[2], batch_size=64)
    recipe = train.Recipe(ThreeHops, fanout=[2], batch_size=64, epochs=3)
    fit = train.fit(ThreeHops(), sampler, DATA.labels, check=False, **OPTIONS)
    assert train.predict(ThreeHops(), fit.variables, sampler, check=False).shape == (120, 3)
    assert len(train.run(recipe, DATA, check=False, progress=False).fit.history["train_loss"]) == 3
    for refused in (
        lambda: train.fit(ThreeHops(), sampler, DATA.labels, **OPTIONS),
        lambda: train.predict(ThreeHops(), fit.variables, sampler),
        lambda: train.run(recipe, DATA, progress=False),
    ):
        with pytest.raises(ValueError, match="it reads 3 hops around a node"):
            refused()


def test_check_false_still_sees_a_closed_over_value_change():
    scale = [1.0]

    class Scaled(nn.Module):
        def __call__(self, graph):
            return scale[0] * graph.nodes

    assert_close(train.predict(Scaled(), {}, DATA.graph, check=False), DATA.graph.nodes)
    scale[0] = 2.0
    assert_close(train.predict(Scaled(), {}, DATA.graph, check=False), 2 * DATA.graph.nodes)
