"""Other ways to cut a citation graph, as GRAND's and ACMP's authors do."""

import dataclasses

import numpy as np
import scipy.sparse

from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.graph._build import make_graph

_DEVELOPMENT_NODES = 1500
_TRAINING_NODES_A_CLASS = 20


def keep_largest_component(dataset: Dataset) -> Dataset:
    """Returns the data set of the nodes in its largest connected component, in their order."""
    graph = dataset.graph
    num_nodes = len(dataset.labels)
    entries = (np.ones(len(graph.senders)), (graph.receivers, graph.senders))
    adjacency = scipy.sparse.csr_array(entries, shape=(num_nodes, num_nodes))
    _, component = scipy.sparse.csgraph.connected_components(adjacency, directed=False)
    kept_nodes = component == np.bincount(component).argmax()
    kept_edges = kept_nodes[graph.senders]  # an edge's receiver is in its sender's component

    new_index = np.cumsum(kept_nodes) - 1
    senders = new_index[graph.senders[kept_edges]]
    receivers = new_index[graph.receivers[kept_edges]]
    graph = make_graph(graph.nodes[kept_nodes], senders, receivers)
    names = ("labels", "train_mask", "val_mask", "test_mask")
    rows = {name: getattr(dataset, name)[kept_nodes] for name in names}
    return dataclasses.replace(dataset, graph=graph, **rows)


def split_at_random(dataset: Dataset, seed: int) -> Dataset:
    """Returns the data set with a random split of its labelled nodes.

    Of 1,500 that are drawn, 20 a class train and the others validate. Those not drawn test.
    """
    labels = np.asarray(dataset.labels)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    drawn, rest = np.split(shuffled, [_DEVELOPMENT_NODES])
    by_class = [drawn[labels[drawn] == label] for label in range(dataset.num_classes)]
    train = np.concatenate([nodes[:_TRAINING_NODES_A_CLASS] for nodes in by_class])
    return dataclasses.replace(
        dataset,
        train_mask=mask_of(train, len(labels)),
        val_mask=mask_of(np.setdiff1d(drawn, train), len(labels)),
        test_mask=mask_of(rest, len(labels)),
    )
