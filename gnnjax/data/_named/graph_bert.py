"""Cora in the order of the LINQS release, with the split of Graph-Bert's authors."""

import numpy as np

from gnnjax._names import GRAPH_BERTS_CORA
from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.data._named.download import Source, fetch
from gnnjax.graph._build import make_graph

_SOURCE = Source.on_github(
    "graph-bert", "jwzhanggy/Graph-Bert", "235c140d44678f275452c1328a22df83d10127ae"
)
_TRAIN = np.arange(140)
_VAL = np.arange(1200, 1500)
_TEST = np.arange(200, 1200)


def load_graph_berts_cora() -> Dataset:
    """Returns Cora with the papers' own ids and the classes' names."""
    node_file, link_file = fetch(_SOURCE, ["data/cora/node", "data/cora/link"])
    rows = [line.split() for line in node_file.read_text("ascii").splitlines()]
    papers = [int(row[0]) for row in rows]
    features = np.array([row[1:-1] for row in rows], np.float32)
    names, labels = np.unique([row[-1] for row in rows], return_inverse=True)

    # The links name papers by their ids, which are in no order.
    linked_papers = np.loadtxt(link_file, np.int64).T
    order = np.argsort(papers)
    ends = order[np.searchsorted(papers, linked_papers, sorter=order)]
    distinct_ends = np.unique(np.sort(ends, axis=0), axis=1)
    return Dataset(
        make_graph(features, *distinct_ends, undirected=True),
        labels.astype(np.int32),
        *(mask_of(part, len(rows)) for part in (_TRAIN, _VAL, _TEST)),
        name=GRAPH_BERTS_CORA,
        node_ids=tuple(papers),
        class_names=tuple(names.tolist()),
    )
