"""Refusing a run whose validation or test examples have been seen in training."""

import hashlib
import itertools
from collections.abc import Mapping

import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.data import Dataset
from gnnjax.data._dataset import distinct_ids
from gnnjax.graph._check import count_nodes, ends_of
from gnnjax.graph_bert._structure import mix

# The smallest hashes of the "edges" and of the labelled "examples" that a model has learned from.
# They are an even sample of those, of a fixed size, from which no id can be read off.
Sketch = Mapping[str, np.ndarray]
_MOST_HASHES = 4096


def check_parts(dataset: Dataset) -> None:
    """No example may be in two of the training, validation and test sets."""
    masks = {name: getattr(dataset, name) for name in ("train_mask", "val_mask", "test_mask")}
    keys = np.arange(len(dataset.labels), dtype=np.int64)
    if dataset.pairs is not None:
        pairs = np.asarray(dataset.pairs, np.int64)
        links = not dataset.regression  # whose non-links may recur
        ends = np.sort(pairs, axis=1) if links and not dataset.directed else pairs
        keys = np.where(links and dataset.labels == 0, ~keys, ends[:, 0] << 32 | ends[:, 1])
    rows = {name: np.flatnonzero(mask) for name, mask in masks.items() if len(mask) == len(keys)}
    for first, second in itertools.combinations(rows, 2):
        if len(both := rows[second][np.isin(keys[rows[second]], keys[rows[first]])]):
            raise ValueError(
                f"{len(both)} of the {dataset.of} in {second} are in {first} too, such as row "
                f"{both[0]}, so their score would mean nothing; give each to one part, or draw "
                "new parts with data.split"
            )


def sketch_of(dataset: Dataset, labelled: Tensor, earlier: Sketch) -> Sketch:
    """What a model has seen once it has learned from the data set's `labelled` rows too."""
    edges, examples = _hashes(dataset)
    seen = {"edges": edges, "examples": examples[labelled]}
    if dataset.pairs is not None and not dataset.regression:
        seen["edges"] = np.concatenate([edges, examples[labelled & (dataset.labels == 1)]])
    return {k: np.union1d(v, earlier.get(k, v[:0]))[:_MOST_HASHES] for k, v in seen.items()}


def check_pretrained(sketch: Sketch, dataset: Dataset, same_features: bool) -> None:
    """A pre-trained model must not have seen this graph's held-out links or labels."""
    links = dataset.pairs is not None and not dataset.regression
    advice = "pre-train on this very split, by train.run_pretraining or a recipe's pretrain"
    if not sketch:
        if links and same_features:
            raise ValueError(f"the pre-trained run does not say which links it has seen; {advice}")
        return
    edges, examples = _hashes(dataset)
    sampled = edges[edges <= sketch["edges"].max(initial=0)]
    if 2 * np.isin(sampled, sketch["edges"]).sum() <= len(sampled):
        return  # it is another graph, whose ids mean other nodes
    if links:
        held_out, seen = (dataset.val_mask | dataset.test_mask) & (dataset.labels == 1), "edges"
    else:
        held_out, seen = dataset.test_mask, "examples"
    if np.isin(examples[held_out], sketch[seen]).any():
        what = "links that are held out here" if links else "the labels of this test set"
        raise ValueError(f"the pre-trained run has learned from {what}; {advice}")


def hashes_of(ids: tuple | None, count: int) -> np.ndarray:
    """Of so many ids, or else of the indices, as text."""
    parts = (each if isinstance(each, tuple) else [each] for each in ids or range(count))
    texts = ("\0".join(map(str, each)).encode(errors="replace") for each in parts)
    return np.frombuffer(b"".join(hashlib.blake2b(x, digest_size=8).digest() for x in texts), "<u8")


def _hashes(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """One for each edge, whatever its direction, and one for each example. They go by the ids."""
    nodes = examples = hashes_of(distinct_ids(dataset), count_nodes(dataset.graph))
    if dataset.of == "graphs":
        examples = mix(hashes_of(dataset.graph_ids, len(dataset.labels)))
    elif dataset.pairs is not None:
        examples = mix(nodes[dataset.pairs].sum(axis=1))
    return mix(nodes[np.array(ends_of(dataset.graph))].sum(axis=0)), examples
