"""The edges of one graph or relation, with every array that has a row for each."""

import dataclasses
import re
from typing import Any

import numpy as np

from gnnjax._arrays import check_array
from gnnjax.data._pyg.attributes import MASK_NAMES, Attributes, as_numpy, count_rows, take
from gnnjax.data._pyg.masks import masks_to_parts

PARTS = {"train": 0, "val": 1, "valid": 1, "test": 2}
_EDGE_MASK = re.compile(r"(?:edge_)?(train|val|valid|test)(?:_edge)?_mask")


@dataclasses.dataclass
class Edges:
    """The edges of one graph or relation, while they are being read.

    Attributes:
        ends: [2, E] senders and receivers.
        arrays: Those with a row for each edge, by names that begin with "edge".
        has_official_split: Whether masks or held-out links made `arrays["edge_split"]`.
        has_added_links: Whether some edges are held-out links that PyG kept out of its graph.
    """

    ends: np.ndarray
    arrays: dict[str, np.ndarray]
    has_official_split: bool = False
    has_added_links: bool = False

    def __len__(self) -> int:
        return self.ends.shape[1]

    def take_features(self) -> np.ndarray | None:
        """Removes and returns what becomes `graph.edges`: the weights, the features, or None."""
        if "edge_weight" in self.arrays:
            return self.arrays.pop("edge_weight")
        return self.arrays.pop("edge_attr", None)


def take_edges(attributes: Attributes) -> Edges | None:
    """Removes the edges and their features from `attributes`. Returns None if there are none."""
    if "edge_index" in attributes:
        edges = Edges(take_ends(attributes, "edge_index"), {})
    elif "adj_t" in attributes or "adj" in attributes:
        edges = _take_matrix(attributes)
    else:
        return None
    for name in ("edge_weight", "edge_attr"):
        if name in attributes and "edge_weight" not in edges.arrays:
            edges.arrays[name] = take(attributes, name)
    return edges


def take_ends(attributes: Attributes, name: str) -> np.ndarray:
    """Removes an attribute such as edge_index, and returns it as checked integers [2, E]."""
    ends = take(attributes, name)
    if ends.size == 0:
        return np.zeros((2, 0), np.int64)  # torch.empty gives floats
    check_array(name, ends, "integer", ends=2, E=None)
    return ends


def take_edge_masks(edges: Edges, attributes: Attributes, split: int) -> None:
    """Turns masks of the edges, if there are any, into `edges.arrays["edge_split"]`.

    The caller must first have removed any train_mask, val_mask or test_mask that is of nodes.
    """
    masks: list[Any] = [None, None, None]
    for name in list(attributes):
        match = _EDGE_MASK.fullmatch(name)
        if match is None:
            continue
        if name in MASK_NAMES:
            masks[PARTS[match[1]]] = take(attributes, name)
        elif "edge" in name or count_rows(attributes[name]) == len(edges):
            masks[PARTS[match[1]]] = as_numpy(attributes[name])  # it also stays, as an input
    if any(mask is not None for mask in masks):
        edges.arrays["edge_split"] = masks_to_parts(masks, len(edges), split)
        edges.has_official_split = True


def take_edge_arrays(edges: Edges, attributes: Attributes) -> None:
    """Moves the arrays with a row for each edge into `edges`, under names beginning with "edge"."""
    # A relation's edge_time comes before its time, which would get the same name.
    for name in sorted(attributes, key=lambda name: not name.startswith("edge")):
        new_name = name if name.startswith("edge") else f"edge_{name}"
        is_free = new_name not in edges.arrays and name != "adj_t"
        if is_free and count_rows(attributes[name]) == len(edges):
            edges.arrays[new_name] = take(attributes, name)


def _take_matrix(attributes: Attributes) -> Edges:
    """Removes adj_t, or else adj, from `attributes`, and returns that matrix's entries as edges.

    The rows of adj_t are receivers, and those of adj are senders. Scalar values become
    "edge_weight" unless all are 1. Vectors become "edge_attr", or "edge_weight" if that name is
    taken. An edge_weight, edge_attr or edge_time that lacks a row for each entry raises an error.
    """
    if "adj_t" in attributes:
        name = "adj_t"
        receivers, senders, values = _list_entries(attributes.pop(name))
    else:
        name = "adj"
        senders, receivers, values = _list_entries(attributes.pop(name))
    edges = Edges(np.stack([senders, receivers]), {})

    # ToSparseTensor merges repeated edges and leaves their rows in the other arrays.
    for other in ("edge_weight", "edge_attr", "edge_time"):
        rows = count_rows(attributes.get(other))
        if rows not in (None, len(edges)):
            raise ValueError(
                f"{name} has {len(edges):,} entries and {other} has {rows:,} rows, so they cannot "
                "be matched; use ToSparseTensor(remove_edge_index=False)"
            )
    if values is not None and values.ndim > 1:
        edges.arrays["edge_weight" if "edge_attr" in attributes else "edge_attr"] = values
    elif values is not None and (values != 1).any():
        edges.arrays["edge_weight"] = values
    return edges


def _list_entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Returns the rows, the columns and the values of a matrix's entries, row after row.

    That is the order into which `ToSparseTensor` sorts the edges' other arrays. The matrix may be
    torch's, torch_sparse's or dense. The values are None if it stores none. A dense one gives its
    non-zero entries, and must have two axes.
    """
    if hasattr(matrix, "coo"):  # torch_sparse's SparseTensor
        rows, columns, values = matrix.coo()
        return as_numpy(rows), as_numpy(columns), as_numpy(values)
    if "sparse" in str(getattr(matrix, "layout", "")):
        entries = matrix.detach().to_sparse_coo().coalesce()
        rows, columns = as_numpy(entries.indices())
        return rows, columns, as_numpy(entries.values())
    matrix = as_numpy(matrix)
    if matrix.ndim != 2:
        raise ValueError(f"an adjacency matrix must have two axes, got shape {list(matrix.shape)}")
    rows, columns = np.nonzero(matrix)
    return rows, columns, matrix[rows, columns]
