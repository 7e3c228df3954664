"""The graph that the command line and the manual use when no data is given."""

import dataclasses

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._named.generate import generate
from gnnjax.data._splits import few_labels
from gnnjax.graph._build import make_graph

_COMMUNITY_SIZE = 10
_NUM_PAIRS = 2500
_FRACTION_WITHIN_COMMUNITY = 0.9
_COMMUNITY_SIGNAL = 0.4  # the standard deviation of a community's offset, in each feature
_LABELS_PER_CLASS = 20


def generate_demo() -> Dataset:
    """Draws a graph on which a classifier needs both the features and the edges.

    The nodes of `generate()` are grouped into small communities of one class each. One node's
    features are too noisy to tell its class, but a community's average is not. About half of the
    communities have no training label, so propagating the labels does not reach them.
    """
    base = generate()
    num_nodes, num_features = base.graph.nodes.shape
    rng = np.random.default_rng(0)

    # Sorted by class, each run of ten nodes is a community. Edges are drawn between these ranks.
    node_of_rank = np.argsort(base.labels, kind="stable")
    senders = rng.integers(num_nodes, size=_NUM_PAIRS)
    first_of_community = senders - senders % _COMMUNITY_SIZE
    # Each step is at least 1, so that there are no self-loops.
    short_steps = rng.integers(1, _COMMUNITY_SIZE, _NUM_PAIRS)
    long_steps = rng.integers(1, num_nodes, _NUM_PAIRS)
    in_community = first_of_community + (senders + short_steps) % _COMMUNITY_SIZE
    anywhere = (senders + long_steps) % num_nodes
    is_within_community = rng.random(_NUM_PAIRS) < _FRACTION_WITHIN_COMMUNITY
    receivers = np.where(is_within_community, in_community, anywhere)

    # A community's nodes resemble each other, so the features also help to predict links.
    num_communities = num_nodes // _COMMUNITY_SIZE
    offsets = _COMMUNITY_SIGNAL * rng.standard_normal((num_communities, num_features), np.float32)
    community_of_node = np.argsort(node_of_rank) // _COMMUNITY_SIZE
    features = base.graph.nodes + offsets[community_of_node]

    graph = make_graph(features, node_of_rank[senders], node_of_rank[receivers], undirected=True)
    dataset = dataclasses.replace(base, graph=graph, name="demo")
    return few_labels(dataset, _LABELS_PER_CLASS)
