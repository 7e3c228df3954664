"""How a recipe scales features and edge weights."""

import dataclasses

import flax.linen
import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import gnnjax
from gnnjax import train
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.train._preprocess import Preprocessor
from gnnjax.train._recipes import make_preprocess_options
from tests.data.typed import market
from tests.support import assert_close
from tests.train.linear import LINEAR, dataset

RNG = np.random.default_rng(0)
DATA = gnnjax.data.generate(num_nodes=60, num_features=4)
MASKS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}


def preprocessed(data, recipe=LINEAR):
    """The graph that a recipe's model would be trained on, without the time that training takes."""
    if not isinstance(data, gnnjax.data.Dataset):
        count = data.n_node.sum()
        data = gnnjax.data.Dataset(data, np.zeros(count, int), *np.ones((3, count), bool))
    return Preprocessor.fit_transform(make_preprocess_options(recipe), data)[1].graph


YEAR, INCOME = RNG.integers(2010, 2024, 600), RNG.lognormal(10, 0.5, 600)
TOWNS, RICH = np.eye(40)[RNG.integers(40, size=600)], np.median(INCOME) < INCOME


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (YEAR, YEAR > 2016),
        (np.where(np.arange(600) == 7, 999999999, INCOME), RICH),
        (np.where(np.arange(600) % 25 == 0, -1e30, INCOME), RICH & (np.arange(600) % 25 > 0)),
        (np.where(np.arange(600) == 7, 1e9, INCOME * (INCOME > 30000)), INCOME > 30000),
        (1.7e9 + np.arange(600) % 20, np.arange(600) % 20 > 9),
    ],
    ids=["year", "outlier", "placeholders", "mostly zero", "seconds"],
)
def test_a_column_is_learned_beside_many_categories(column, labels):
    matrix = np.column_stack([column, TOWNS])
    run = train.run(LINEAR, dataset(matrix, labels), progress=False)
    assert run.test > 0.88
    graphs = (gnnjax.make_graph(x, [], []) for x in (matrix, scipy.sparse.csr_array(matrix)))
    assert_close(*(dense(to_matrix(preprocessed(graph).nodes)) for graph in graphs))


def test_each_column_is_scaled_by_its_kind():
    plain, rare = RNG.normal(5, 3, 600), 7.0 * (YEAR == 2010)
    matrix = np.column_stack([plain, rare, RICH, np.full(600, 9.0)])
    found = preprocessed(gnnjax.make_graph(matrix, [], [])).nodes
    assert_close(
        found, np.column_stack([(plain - plain.mean()) / plain.std(), rare / 7, RICH, 0 * rare])
    )
    halves = gnnjax.make_graph(np.full((1, 100), 1000, np.float16), [], [])
    rows = preprocessed(halves, train.Recipe("gat", normalize_features=True)).nodes
    np.testing.assert_allclose(rows, 0.01, rtol=1e-3)


def test_acmp_gets_weights_at_scale_and_fit_names_them(caplog):
    one_way = DATA.graph.senders < DATA.graph.receivers
    ends, weights = (
        (DATA.graph.senders[one_way], DATA.graph.receivers[one_way]),
        RNG.uniform(1, 2, one_way.sum()),
    )
    for given in (3000 * weights, 1.7e9 + weights, 1e-7 * weights):
        graph = gnnjax.make_graph(DATA.graph.nodes, *ends, weights=given)
        assert np.median(preprocessed(graph, train.Recipe("acmp")).edges) == pytest.approx(
            1, abs=0.02
        )

    def fit(weights):
        graph = gnnjax.make_graph(DATA.graph.nodes, *ends, weights=weights)
        train.fit(gnnjax.nn.ACMP(4), graph, DATA.labels, **MASKS, optimizer=optax.sgd(0), epochs=0)

    with pytest.raises(ValueError, match="edge 5 has a negative weight, -3"):
        fit(np.where(np.arange(len(weights)) == 5, -3.0, weights))
    with pytest.raises(ValueError, match="epochs"):
        fit(3000 * weights)
    assert "makes ACMP's equation stiff" in caplog.text


def test_each_type_is_scaled_alone_and_gat_gets_the_edges_types():
    dataset = market()
    recipe = train.Recipe("gat", standardize_features=True, settings={"use_edges": True})
    ready = preprocessed(dataset, recipe)
    column, rows = dense(to_matrix(ready.nodes))[:, 1], dataset.types.rows("item")
    assert_close([column[rows].mean(), column[rows].std()], [0, 1], 1e-3)
    assert not np.delete(column, rows).any()
    np.testing.assert_array_equal(ready.edges.argmax(1), dataset.inputs["edge_types"])


@pytest.mark.parametrize("width", [3, 100], ids=["dense", "sparse"])
def test_normalising_keeps_zero_rows(width):
    features = np.zeros((3, width), np.float32)
    features[0, :2], features[2, 2] = (1, -3), 5
    recipe = train.Recipe("gat", normalize_features=True)
    nodes = preprocessed(gnnjax.make_graph(features, [], []), recipe).nodes
    assert isinstance(nodes, gnnjax.graph.SparseFeatures) == (width == 100)
    expected = np.array([[0.25, -0.75, 0], [0, 0, 0], [0, 0, 1]])
    assert_close(gnnjax.ops.project(nodes, np.eye(width, 3)), expected)


class Aged(flax.linen.Module):
    num_classes: int

    @flax.linen.compact
    def __call__(self, graph, degrees, age):
        columns = [graph.nodes, degrees[:, None], age[:, None]]
        return flax.linen.Dense(self.num_classes)(jax.numpy.hstack(columns))


@pytest.mark.parametrize("model", ["gat", "graph-bert", Aged])
def test_the_preprocessed_graph_gives_what_predict_does(model, tmp_path):
    graph = DATA.graph._replace(nodes=1e3 * DATA.graph.nodes + 5e4)
    data = dataclasses.replace(DATA, graph=graph, inputs={"age": np.linspace(0, 1, 60, dtype="f")})
    recipe = train.Recipe(model, standardize_features=True, walk_steps=2, epochs=2)
    train.run(recipe, data, out=tmp_path, progress=False)
    predictor = train.Predictor.load(tmp_path, model=model)
    ready = predictor.preprocess(data)
    assert ready.graph.nodes.shape == (60, 6)
    assert_close(ready.graph.nodes[:, :4].mean(axis=0), np.zeros(4), 1e-4)
    output = jax.jit(lambda x: predictor.model.apply(predictor.variables, x.graph, **x.inputs))(
        ready
    )
    logits = predictor.task.read(output)
    assert_close(jax.nn.softmax(logits), predictor.predict(data).probabilities)
