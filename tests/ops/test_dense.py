"""`to_dense` and `from_dense`, and a transformer over whole graphs that uses them."""

import dataclasses

import flax.linen as nn
import jax
import jraph
import numpy as np
import pytest

import gnnjax
from gnnjax import data, ops, train
from tests.support import assert_close


def test_dense_batches_equal_pygs_and_go_back():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    sizes, x = [3, 0, 1, 4], np.random.default_rng(0).random((8, 2), np.float32)
    batch = jraph.batch_np([gnnjax.make_graph(x[:n], [], []) for n in sizes])
    owners = np.repeat(range(4), sizes)
    expected = pyg.utils.to_dense_batch(torch.tensor(x), torch.tensor(owners))
    for found in (ops.to_dense(batch, x), jax.jit(lambda g: ops.to_dense(g, x, size=4))(batch)):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(ops.from_dense(batch, found[0]), x)
    np.testing.assert_array_equal(ops.spread(batch, x[:4]), x[owners])


def test_a_graph_that_does_not_fit_is_refused_or_nan_unless_it_is_padding():
    batch, x = jraph.batch_np([gnnjax.make_graph(np.eye(n, 1), [], []) for n in (2, 3)]), np.ones(5)
    with pytest.raises(ValueError, match="size is 2, but a graph has 3"):
        ops.to_dense(batch, x, size=2)
    dense = jax.jit(lambda g, real: ops.to_dense(g, x, size=2, node_mask=real)[0])
    np.testing.assert_array_equal(dense(batch, None), [[1, 1], [np.nan] * 2])
    np.testing.assert_array_equal(dense(batch, np.arange(5) < 2), [[1, 1], [0, 0]])


class Transformer(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, graph, node_mask):
        x = nn.Dense(8)(graph.nodes)
        x, mask = ops.to_dense(
            graph, x + ops.spread(graph, ops.pool(graph, x)), size=20, node_mask=node_mask
        )
        x += nn.MultiHeadDotProductAttention(2)(x, mask=mask[:, None, None])
        return nn.Dense(self.num_classes)(ops.from_dense(graph, x))


def test_a_graph_transformer_trains_in_batches_that_do_not_change_it():
    graphs = [data.generate(num_nodes=n, seed=n).graph for n in [*range(12, 21)] * 2]
    dataset = data.from_graphs(graphs, np.arange(18.0), regression=True)
    predictor = train.run(
        train.Recipe(Transformer, epochs=2, batch_size=4), dataset, progress=False
    ).predictor
    other = dataclasses.replace(predictor, recipe=predictor.recipe.replace({"batch_size": 1}))
    assert_close(predictor.predict(dataset).values, other.predict(dataset).values)
