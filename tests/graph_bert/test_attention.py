"""Reading Graph-Bert's attention, and biasing its scores."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from flax import nnx

import gnnjax
from gnnjax import graph_bert
from gnnjax.nn import GraphBert
from tests.graph_bert import oracle
from tests.graph_bert.test_network import CONTEXT, GRAPH, random_variables
from tests.support import assert_close, assert_finite

RNG = np.random.default_rng(0)
TOKENS = RNG.normal(size=(3, 4, 5)).astype("f")
KERNEL = RNG.normal(size=(5, 3, 2, 3)).astype("f") / 2
MASK = np.arange(4) < np.array([[4], [2], [0]])


class HopBias(nn.Module):
    @nn.compact
    def __call__(self, context):
        table = self.param("table", nn.initializers.zeros, (2, 4))
        return jnp.moveaxis(jnp.asarray(table)[:, jnp.minimum(context.hops, 3)], 0, 1)[:, :, None]


@pytest.mark.parametrize("shape", [None, (3, 2, 4, 4), (1, 2, 1, 4)])
def test_weights_and_outputs_equal_a_dense_formula(shape):
    bias = None if shape is None else np.random.default_rng(1).normal(size=shape).astype("f")
    full = np.broadcast_to(0 if bias is None else bias, (3, 2, 4, 4))
    weights, outputs = np.zeros((3, 2, 4, 4)), np.zeros((3, 4, 2, 3))
    for row, count in enumerate([4, 2]):
        for head in range(2):
            q, k, v = (np.float64(TOKENS[row, :count]) @ KERNEL[:, i, head] for i in range(3))
            scores = q @ k.T / np.sqrt(3) + full[row, head, :count, :count]
            weights[row, head, :count, :count] = scipy.special.softmax(scores, axis=1)
            outputs[row, :count, head] = scipy.special.softmax(scores, axis=1) @ v
    arguments = (TOKENS, MASK, KERNEL)
    assert_close(jax.jit(graph_bert.attention)(*arguments, score_bias=bias), weights)
    assert_close(jax.jit(graph_bert.self_attention)(*arguments, score_bias=bias), outputs)


def test_the_weights_have_the_outputs_dropout():
    options = {"key": jax.random.key(0), "dropout": 0.5}
    weights = graph_bert.attention(TOKENS, MASK, KERNEL, **options)
    assert (weights[0] == 0).any()
    expected = np.einsum("bhqk,bkf,fhd->bqhd", weights, TOKENS, KERNEL[:, 2])
    assert_close(graph_bert.self_attention(TOKENS, MASK, KERNEL, **options), expected)


def test_minus_infinity_forbids_a_pair_and_a_masked_bias_is_never_read():
    earlier = np.tri(4, k=-1)  # which leaves the first slot nothing to attend to
    pairs = MASK[:, None, :, None] & MASK[:, None, None, :]
    bias = np.where(pairs, np.where(earlier, 0, -np.inf), np.nan).astype("f")
    uniform = earlier / np.maximum(earlier.sum(axis=1, keepdims=True), 1) * pairs
    weights = jax.jit(graph_bert.attention)(TOKENS, MASK, 0 * KERNEL, score_bias=bias)
    assert_close(weights, np.repeat(uniform, 2, axis=1))

    def total(tokens, bias):
        return graph_bert.self_attention(tokens, MASK, KERNEL, score_bias=bias).sum()

    gradients = jax.jit(jax.vmap(jax.grad(total, (0, 1))))
    assert_finite(gradients(TOKENS[None], bias[None]))


@pytest.mark.parametrize("depth", [2, 3])  # written out, and as a scan
def test_each_layers_attention_and_a_learned_bias_equal_the_oracle(depth):
    model = GraphBert(3, width=6, depth=depth, score_bias=HopBias())
    variables = random_variables(model)
    table = variables["params"]["score_bias"]["table"]
    by_key = np.moveaxis(table[:, np.minimum(CONTEXT.hops, 3)], 0, 1)
    expected = np.zeros((depth, 12, 2, 5, 5))
    logits = oracle.network(model, variables["params"], GRAPH, CONTEXT, by_key, expected)[2]

    apply = jax.jit(lambda *x: model.apply(*x, mutable="intermediates"))
    out, seen = apply(variables, GRAPH, CONTEXT)
    found = [seen["intermediates"][f"layer{index}"]["attention"][0] for index in range(depth)]
    assert_close((np.stack(found), out.logits), (expected, logits), 2e-4)
    exported = jax.export.export(apply, platforms=["tpu", "cuda"])(variables, GRAPH, CONTEXT)
    assert "callback" not in exported.mlir_module()


def test_nnx_keeps_each_layers_attention():
    model = GraphBert(3, width=6, score_bias=lambda context: -1.0 * context.hops[:, None, None])
    variables = random_variables(model)
    expected = np.zeros((2, 12, 2, 5, 5))
    by_key = np.repeat(-CONTEXT.hops[:, None], 2, axis=1)
    oracle.network(model, variables["params"], GRAPH, CONTEXT, by_key, expected)
    twin = gnnjax.nnx.from_linen(model, variables)
    nnx.jit(lambda module: module(GRAPH, CONTEXT, sow=True))(twin)
    assert_close(np.stack([twin.layer0.attention[0], twin.layer1.attention[0]]), expected, 2e-4)


def test_a_bias_is_learned_in_mini_batches_and_transferred():
    model = GraphBert(3, width=4, depth=1, score_bias=HopBias())
    sampler = gnnjax.sample.ContextSampler(GRAPH, CONTEXT, batch_size=6)
    options = {"train_mask": np.ones(12, bool), "val_mask": None, "optimizer": optax.adam(0.1)}
    fit = gnnjax.train.fit(model, sampler, np.arange(12) % 3, epochs=2, progress=False, **options)
    learned = fit.variables["params"]["score_bias"]
    assert np.abs(learned["table"]).max() > 0.01
    start = gnnjax.train.transfer(model, fit.variables, GRAPH, CONTEXT)
    assert_close(start["params"]["score_bias"], learned)


def test_a_bad_bias_is_named():
    for shape in [(4, 4), (3, 3, 4, 4)]:
        with pytest.raises((ValueError, TypeError), match="score_bias"):
            graph_bert.self_attention(TOKENS, MASK, KERNEL, score_bias=np.zeros(shape, "f"))
    with pytest.raises(TypeError, match="score_bias must be a module or a function"):
        random_variables(GraphBert(3, score_bias="hops"))
    with pytest.raises((ValueError, TypeError), match="score_bias"):
        random_variables(GraphBert(3, score_bias=lambda context: context.scores))
