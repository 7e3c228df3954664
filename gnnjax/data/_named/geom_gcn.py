"""WebKB's Texas, Wisconsin and Cornell, and Actor, with the splits of Pei et al. (ICLR 2020)."""

from pathlib import Path

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._named.download import Source, fetch
from gnnjax.graph._build import make_graph

_REPOSITORY = "graphdml-uiuc-jlu/geom-gcn"
_CURRENT = Source.on_github("geom-gcn", _REPOSITORY, "1124af17444d7fd09686504ec46caa3f39f4f632")
# Until July 2022, Cornell's features and labels were Texas's. Most papers used that version.
_OLD = Source.on_github("geom-gcn-2021", _REPOSITORY, "f1fc0d14b3b019c562737240d06ec83b07d16a8f")

# Each data set's source, and its folder there.
_UPSTREAM = {
    "texas": (_CURRENT, "texas"),
    "wisconsin": (_CURRENT, "wisconsin"),
    "cornell": (_CURRENT, "cornell"),
    "cornell-2021": (_OLD, "cornell"),
    "actor": (_CURRENT, "film"),
}


def load_geom_gcn(name: str, split: int) -> Dataset:
    """Returns one of the data sets in `_UPSTREAM`, with one of its ten splits."""
    source, folder = _UPSTREAM[name]
    files = [f"new_data/{folder}/out1_{part}.txt" for part in ("node_feature_label", "graph_edges")]
    node_file, edge_file = fetch(source, files)
    (split_file,) = fetch(_CURRENT, [f"splits/{folder}_split_0.6_0.2_{split}.npz"])

    features, labels = _read_nodes(node_file, lists_indices=name == "actor")
    # For a line "u v", u receives from v. Actor repeats some lines.
    receivers, senders = np.unique(np.loadtxt(edge_file, np.int64, skiprows=1), axis=0).T
    with np.load(split_file) as masks:
        train, val, test = (masks[f"{part}_mask"].astype(bool) for part in ("train", "val", "test"))
    return Dataset(make_graph(features, senders, receivers), labels, train, val, test, name=name)


def _read_nodes(path: Path, *, lists_indices: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features [N, F] and the labels [N] in a file of nodes, in the order of the ids.

    Below a header, each line has an id, features and a label, between tabs. With `lists_indices`,
    it lists the features that are 1 and not every feature's value, and the highest index sets F.
    """
    rows = [line.split("\t") for line in path.read_text("ascii").splitlines()[1:]]
    rows.sort(key=lambda row: int(row[0]))
    labels = np.array([row[2] for row in rows], np.int32)
    numbers = [np.array(row[1].split(","), np.int64) for row in rows]
    if not lists_indices:
        return np.array(numbers, np.float32), labels
    features = np.zeros((len(rows), 1 + max(map(np.max, numbers))), np.float32)
    for node, ones in enumerate(numbers):
        features[node, ones] = 1
    return features, labels
