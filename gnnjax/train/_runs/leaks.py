"""Refusing a run whose validation or test examples have been seen in training."""

import itertools
from collections.abc import Mapping

import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.data import Dataset
from gnnjax.data._dataset import distinct_ids, hash_ids
from gnnjax.data._mirrors import find_originals
from gnnjax.data._splits import find_labelled
from gnnjax.graph._check import count_nodes, ends_of
from gnnjax.graph._pairs import SharedSides
from gnnjax.graph_bert._structure import mix

# The smallest hashes of the "edges" and of the labelled "examples" that a model has learned from.
# They are an even sample of those, of a fixed size, from which no id can be read off.
Sketch = Mapping[str, np.ndarray]
_MAX_HASHES = 4096
_ADVICE = "pre-train on this very split, with train.run_pretraining or a recipe's pretrain field"


def check_splits_are_disjoint(dataset: Dataset) -> None:
    """Refuses an example that is in two of the training, validation and test sets."""
    keys = _identify_examples(dataset)
    rows = {}
    for name in ("train_mask", "val_mask", "test_mask"):
        mask = getattr(dataset, name)
        if len(mask) == len(keys):  # the task reports a mask of another length
            rows[name] = np.flatnonzero(mask)
    for first, second in itertools.combinations(rows, 2):
        shared = rows[second][np.isin(keys[rows[second]], keys[rows[first]])]
        if len(shared):
            too = "too, or their reverses are" if dataset.of == "edges" else "too"
            raise ValueError(
                f"{len(shared)} of the {dataset.of} in {second} are in {first} {too}, such as row "
                f"{shared[0]}, so their score would mean nothing; put each in only one split, or "
                "make a new split with data.split"
            )


def extend_sketch(earlier: Sketch, dataset: Dataset, labelled: Tensor) -> dict[str, np.ndarray]:
    """Adds a data set's edges, and its `labelled` examples, to a sketch of what a model saw."""
    edges, examples = _hash_edges_and_examples(dataset)
    if isinstance(dataset.sides, SharedSides):
        # Another relation's edge on a held-out pair hashes as that link would, and is not it.
        edges = edges[~np.isin(edges, examples[dataset.val_mask | dataset.test_mask])]
    if _is_link_prediction(dataset):
        edges = np.concatenate([edges, examples[labelled & (dataset.labels == 1)]])
    sketch = {}
    for name, hashes in (("edges", edges), ("examples", examples[labelled])):
        sketch[name] = np.union1d(hashes, earlier.get(name, hashes[:0]))[:_MAX_HASHES]
    return sketch


def check_held_out_is_unseen(sketch: Sketch, dataset: Dataset, same_features: bool) -> None:
    """Refuses a pre-trained model whose `sketch` has this data set's held-out links or labels."""
    predicts_links = _is_link_prediction(dataset)
    if not sketch:
        # Older releases saved no sketch. With the same features, it may well be the same graph.
        if predicts_links and same_features:
            raise ValueError(f"the pre-trained run does not say which links it has seen; {_ADVICE}")
        return

    edges, examples = _hash_edges_and_examples(dataset)
    comparable = edges[edges <= sketch["edges"].max(initial=0)]
    if np.isin(comparable, sketch["edges"]).sum() <= 0.5 * len(comparable):
        return  # it is another graph, whose ids mean other nodes
    if predicts_links:
        held_out = (dataset.val_mask | dataset.test_mask) & (dataset.labels == 1)
        if np.isin(examples[held_out], sketch["edges"]).any():
            raise ValueError(
                f"the pre-trained run has learned from links that are held out here; {_ADVICE}"
            )
    elif np.isin(examples[dataset.test_mask], sketch["examples"]).any():
        raise ValueError(
            f"the pre-trained run has learned from the labels of this test set; {_ADVICE}"
        )


def _is_link_prediction(dataset: Dataset) -> bool:
    """Tells whether a data set's examples are pairs labelled as links and non-links."""
    return dataset.pairs is not None and not dataset.regression


def _identify_examples(dataset: Dataset) -> np.ndarray:
    """Returns an integer for each row of the labels, equal for rows of the same example.

    Nodes and graphs get their row numbers. A pair gets a key made from its two nodes, in either
    order for undirected links, except that each non-link gets a negative key of its own. A
    labelled edge of an undirected graph shares its number with its reverse.
    """
    if dataset.of == "edges":
        has_label = find_labelled(np.asarray(dataset.labels), dataset.regression)
        return find_originals(dataset.graph, has_label)
    row_numbers = np.arange(len(dataset.labels), dtype=np.int64)
    if dataset.pairs is None:
        return row_numbers
    pairs = np.asarray(dataset.pairs, np.int64)
    if _is_link_prediction(dataset) and not dataset.directed:
        pairs = np.sort(pairs, axis=1)
    keys = pairs[:, 0] << 32 | pairs[:, 1]
    if not _is_link_prediction(dataset):
        return keys
    # A sampled non-link may recur harmlessly, so each gets a negative key of its own.
    return np.where(dataset.labels == 0, ~row_numbers, keys)


def _hash_edges_and_examples(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Hashes each edge, whatever its direction, and each example, by the ids that they have.

    The hashes come from the user's `node_ids` and `graph_ids`, so they survive a reordering. A pair
    that is an example hashes as an edge between its nodes does. The result is (a hash for each
    edge, a hash for each row of the labels).
    """
    nodes = hash_ids(distinct_ids(dataset), count_nodes(dataset.graph))
    senders, receivers = ends_of(dataset.graph)
    edges = mix(nodes[senders] + nodes[receivers])
    if dataset.of == "edges":
        return edges, edges
    if dataset.of == "graphs":
        return edges, mix(hash_ids(dataset.graph_ids, len(dataset.labels)))
    if dataset.pairs is not None:
        return edges, mix(nodes[dataset.pairs].sum(axis=1))
    return edges, nodes
