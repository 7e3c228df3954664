"""Cora, Citeseer and Pubmed, with the split of Yang, Cohen and Salakhutdinov (ICML 2016)."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.data._named.download import Source, fetch
from gnnjax.graph._build import make_graph

SOURCE = Source.on_github(
    "planetoid", "kimiyoung/planetoid", "af6abf468a772cc055bec88c52e4d6f51b7c37e3"
)
_VALIDATION_NODES = 500


def load_planetoid(name: str) -> Dataset:
    """Returns "cora", "citeseer" or "pubmed" with its public split."""
    parts = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")
    *pickles, index = fetch(SOURCE, [f"data/ind.{name}.{part}" for part in parts])
    known_x, known_y, test_x, test_y, train_y, neighbours = map(unpickle, pickles)
    test_nodes = np.array(index.read_text().split(), np.int64)

    # Citeseer skips 15 ids among its test nodes. They keep zero features and no label.
    num_nodes = len(neighbours)
    nodes = np.concatenate([np.arange(len(known_y)), test_nodes])
    features = np.zeros((num_nodes, known_x.shape[1]), np.float32)
    features[nodes] = np.concatenate([known_x.toarray(), test_x.toarray()])
    labels = np.full(num_nodes, -1, np.int32)
    labels[nodes] = np.concatenate([known_y, test_y]).argmax(axis=1)

    return Dataset(
        make_graph(features, *list_citations(neighbours), undirected=True),
        labels,
        train_mask=mask_of(np.arange(len(train_y)), num_nodes),
        val_mask=mask_of(len(train_y) + np.arange(_VALIDATION_NODES), num_nodes),
        test_mask=mask_of(test_nodes, num_nodes),
        name=name,
    )


def list_citations(neighbours: dict[int, list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the two ends of each pair in lists of neighbours, without loops."""
    pairs = np.array([(i, j) for i, others in neighbours.items() for j in others if i != j])
    return pairs[:, 0], pairs[:, 1]


def unpickle(path: Path) -> Any:
    """Returns the array, CSR matrix or lists of neighbours in a Python 2 pickle."""
    with path.open("rb") as file:
        try:
            return _AllowListUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{path} is not a Planetoid file: {error}") from error


class _AllowListUnpickler(pickle.Unpickler):
    """An unpickler that builds only what Planetoid's files hold, and so runs no other code."""

    def find_class(self, module: str, name: str) -> Any:
        """Returns the allowed class or function that a pickle names, and refuses any other."""
        allowed = {
            "__builtin__.list": list,
            "collections.defaultdict": collections.defaultdict,
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy.dtype": np.dtype,
            "numpy.ndarray": np.ndarray,
            "scipy.sparse.csr.csr_matrix": scipy.sparse.csr_matrix,
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return allowed[f"{module}.{name}"]
