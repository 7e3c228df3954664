"""Training on heterogeneous graphs, and saving those runs."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from gnnjax import data, ops, train
from tests.data.typed import market
from tests.support import assert_close


@pytest.mark.parametrize("model", ["gat", "acmp", "graph-bert"])
def test_a_typed_run_learns_and_predicts_for_the_labelled_type_once_saved(tmp_path, model):
    dataset = market()
    recipe = train.recipe(model, dataset)
    run = train.run(recipe, dataset, out=tmp_path, progress=False)
    assert run.test > 0.8
    assert run.predictor.recipe.settings.get("use_edges") or model != "gat"
    found = (predictor := train.Predictor.load(tmp_path)).predict(dataset)
    assert (found.node_ids, found.types) == (tuple(range(90)), (("item",) * 90,))
    right = np.array(found.labels) == dataset.labels[20:110]
    assert right[dataset.test_mask[20:110]].mean() == pytest.approx(run.test)
    with pytest.raises(ValueError, match="a homogeneous graph"):
        predictor.predict(dataset.graph)


class Relational(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, graph, node_types, edge_types):
        x = nn.Dense(8)(graph.nodes) + nn.Embed(3, 8)(node_types)
        gates = nn.Embed(4, 8)(edge_types)
        heard = ops.aggregate(graph, lambda x, _, gate: x * gate, sender=x, edge=gates)
        return nn.Dense(self.num_classes)(x + heard)


def test_a_users_module_gets_the_types_whole_sampled_and_on_a_mesh():
    dataset, recipe = market(), train.Recipe(Relational, epochs=2, standardize_features=True)
    mesh = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])
    sampled = recipe.replace({"batch_size": 64, "fanout": [50]})
    whole, *others = (
        train.run(each, dataset, mesh=on, progress=False).fit.history["val_loss"]
        for each, on in ((recipe, None), (sampled, None), (recipe, mesh))
    )
    for other in others:
        assert_close(other, whole, 1e-4)


@pytest.mark.parametrize("model", train.MODELS)
def test_no_default_decays_the_rows_that_it_learns_for_nodes(model):
    """A row's gradient shrinks as the graph grows, and weight decay does not."""
    recipe = train.recipe(model, data.split_links(market()))
    assert recipe.identities
    assert recipe.weight_decay == 0
