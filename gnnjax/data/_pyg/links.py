"""The links that PyG lists apart from its graph, as in edge_label_index.

They are added to the edges with their split in "edge_split", which is how `split_links` holds them
out.
"""

import dataclasses
import re

import numpy as np

from gnnjax.data._pyg.attributes import Attributes, count_rows, take
from gnnjax.data._pyg.edges import PARTS, Edges, take_ends

_LINK_INDEX = re.compile(r"(?:(train|val|valid|test)_)?(?:(pos|neg)_)?edge(_label)?_index")
_LINK_ATTRIBUTE = re.compile(r"(pos_|neg_)?edge_label.*")
_TRAIN = 0
_TEST = 2
# What an edge has in an array that says nothing of it. In any other array it has zeros.
_BLANKS = {"edge_weight": 1, "edge_time": np.nan, "edge_label": np.nan}


@dataclasses.dataclass(frozen=True)
class Links:
    """Pairs of nodes that PyG lists apart from its graph.

    Attributes:
        name: The attribute that held them.
        ends: [2, L] senders and receivers.
        part: 0, 1 or 2 for training, validation or test; or None if the name does not say.
        arrays: Those with a row for each pair, named as the edges' are, such as "edge_label".
    """

    name: str
    ends: np.ndarray
    part: int | None
    arrays: dict[str, np.ndarray]

    def get_part(self) -> int:
        """Returns the links' split, which is the test set unless their name says otherwise."""
        return _TEST if self.part is None else self.part

    def select(self, rows: np.ndarray) -> "Links":
        """Returns the pairs that a mask or indices pick."""
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return dataclasses.replace(self, ends=self.ends[:, rows], arrays=arrays)

    def reverse(self) -> "Links":
        """Returns the pairs with their endpoints swapped."""
        return dataclasses.replace(self, ends=self.ends[::-1])


def has_link_labels(attributes: Attributes) -> bool:
    """Tells whether a graph or relation has pairs to score, as `RandomLinkSplit` gives it."""
    return "edge_label_index" in attributes or "pos_edge_label_index" in attributes


def merge_parts(train: Attributes, val: Attributes, test: Attributes) -> Attributes:
    """Returns one graph's or relation's attributes from the three that `RandomLinkSplit` gives."""
    if not has_link_labels(val):
        return val
    # The validation graph has all the training edges, even those that only supervise.
    merged = {name: value for name, value in val.items() if not _LINK_ATTRIBUTE.fullmatch(name)}
    for part, attributes in {"train": train, "val": val, "test": test}.items():
        for name, value in attributes.items():
            if _LINK_ATTRIBUTE.fullmatch(name):
                merged[f"{part}_{name}"] = value
    return merged


def take_links(attributes: Attributes) -> list[Links]:
    """Removes each list of links and its arrays, and returns them with those for training first.

    Lists of negative pairs stay, and so are reported as not used.
    """
    found = []
    for name in list(attributes):
        match = _LINK_INDEX.fullmatch(name)
        if match is None or name == "edge_index" or match[2] == "neg":
            continue
        ends = take_ends(attributes, name)
        arrays = _take_link_arrays(attributes, name.removesuffix("_index"), ends.shape[1])
        found.append(Links(name, ends, PARTS.get(match[1]), arrays))
    return sorted(found, key=Links.get_part)


def add_links(edges: Edges, lists: list[Links], within_one_type: bool, notes: list[str]) -> None:
    """Adds each list of links to `edges`, and marks those that are held out in "edge_split".

    Args:
        edges: Changed in place.
        lists: As `take_links` returns them.
        within_one_type: Whether both endpoints are of one node type, so that the graph may be
            undirected. If it is, the links go both ways too.
        notes: It gets what was done.
    """
    if not lists:
        return
    had_split = "edge_split" in edges.arrays
    if not had_split:
        edges.arrays["edge_split"] = np.full(len(edges), _TRAIN, np.int8)
    for links in lists:
        links = _drop_negatives(links, edges, notes)
        if within_one_type and are_mirrors(edges.ends, edges.ends):
            links = _add_reverses(links)
        is_edge = np.isin(_to_keys(links.ends), _to_keys(edges.ends))
        if is_edge.all():
            _mark_edges(edges, links, notes)
            continue
        if is_edge.any():
            notes.append(
                f"{links.name}: the pairs that are also message-passing edges count as training "
                "links"
            )
        _append_edges(edges, links)

    if (edges.arrays["edge_split"] > _TRAIN).any():
        edges.has_official_split = True
    elif not had_split:
        del edges.arrays["edge_split"]  # so that split_links draws a split


def are_mirrors(ends: np.ndarray, other_ends: np.ndarray) -> bool:
    """Tells whether two non-empty lists [2, E] of edges are each other's reverse, as sets."""
    keys = np.unique(_to_keys(ends))
    return len(keys) > 0 and np.array_equal(keys, np.unique(_to_keys(other_ends[::-1])))


def make_blank_rows(name: str, like: np.ndarray, count: int) -> np.ndarray:
    """Returns rows shaped as `like` has them, for edges of which the array `name` says nothing."""
    if name not in _BLANKS:
        return np.zeros((count, *like.shape[1:]), like.dtype)
    blank = _BLANKS[name]
    return np.full((count, *like.shape[1:]), blank, np.result_type(like, blank))


def _take_link_arrays(attributes: Attributes, stem: str, count: int) -> dict[str, np.ndarray]:
    """Removes the arrays of the links in `stem`_index, and returns them by the edges' names.

    So edge_label_time becomes "edge_time", test_edge_type becomes "edge_type", and a `stem` that
    ends in "label" itself becomes "edge_label". Such labels must have `count`
    rows. Any other array of another length stays in `attributes`.
    """
    arrays = {}
    for name in list(attributes):
        if name.endswith("_index"):
            continue
        if name == stem and stem.endswith("label"):
            arrays["edge_label"] = take(attributes, name)
            if count_rows(arrays["edge_label"]) != count:
                raise ValueError(
                    f"{name} must have a row for each of the {count} pairs in {stem}_index"
                )
        elif name.startswith(f"{stem}_") and count_rows(attributes[name]) == count:
            arrays[f"edge{name.removeprefix(stem)}"] = take(attributes, name)
    return arrays


def _drop_negatives(links: Links, edges: Edges, notes: list[str]) -> Links:
    """Returns the links without the pairs whose labels are all 0 or less, and notes any such loss.

    If every such pair is one of `edges`, 0 is a class and none is dropped. Labels that are then all
    1 are left out of the result. Links without labels are returned as they are.
    """
    labels = links.arrays.get("edge_label")
    if labels is None:
        return links
    is_negative = np.asarray((labels <= 0).all(axis=tuple(range(1, labels.ndim))))
    if np.isin(_to_keys(links.ends[:, is_negative]), _to_keys(edges.ends)).all():
        is_negative[:] = False  # 0 is then one of the edges' classes
    if is_negative.any():
        notes.append(
            f"{links.name}: pairs with a label of 0 or less are negatives, and were left out; "
            "data.split_links samples its own negatives"
        )
    links = links.select(~is_negative)
    if (links.arrays["edge_label"] == 1).all():
        del links.arrays["edge_label"]  # it says only that they are links
    return links


def _add_reverses(links: Links) -> Links:
    """Returns the links, followed by the reverse of each whose reverse they lack.

    A reverse gets the same rows of the arrays as its link.
    """
    reversed_ends = links.ends[::-1]  # [2, links], so this swaps the senders and the receivers
    lacking = np.flatnonzero(~np.isin(_to_keys(reversed_ends), _to_keys(links.ends)))
    both = links.select(np.concatenate([np.arange(links.ends.shape[1]), lacking]))
    return dataclasses.replace(both, ends=np.hstack([links.ends, reversed_ends[:, lacking]]))


def _mark_edges(edges: Edges, links: Links, notes: list[str]) -> None:
    """Gives the links' split and arrays to the edges that they repeat, by changing `edges.arrays`.

    Every link must be an edge, and "edge_split" must exist. Links that name no split and list all
    the edges leave the split as it is, with a note. An array that the edges lack is blank for the
    other edges. One that they have is overwritten, except by training links.
    """
    edge_keys = _to_keys(edges.ends)
    link_keys = _to_keys(links.ends)
    is_listed = np.isin(edge_keys, link_keys)
    if links.part is None and is_listed.all():
        # As in RandomLinkSplit's training graph. To hold them out would leave nothing.
        notes.append(
            f"{links.name}: it lists all the message-passing edges, so no edge is held out"
        )
    else:
        part = np.int8(links.get_part())
        edges.arrays["edge_split"] = np.where(is_listed, part, edges.arrays["edge_split"])

    if np.array_equal(edge_keys, link_keys):
        rows = np.arange(len(edges))  # so that repeated edges each keep their own row
    else:
        order = np.argsort(link_keys, kind="stable")
        rows = order[np.searchsorted(link_keys[order], edge_keys[is_listed])]
    for name, array in links.arrays.items():
        if name not in edges.arrays:
            edges.arrays[name] = make_blank_rows(name, array, len(edges))
        elif links.part == _TRAIN:
            continue  # the edges' own rows are as good, and tell repeated edges apart
        # A copy, since the array may be the caller's own.
        updated = edges.arrays[name].astype(np.result_type(edges.arrays[name], array))
        updated[is_listed] = array[rows]
        edges.arrays[name] = updated


def _append_edges(edges: Edges, links: Links) -> None:
    """Appends the links to `edges` in place, with blanks in the arrays that only one of them has.

    The new edges get the links' split in "edge_split". Unless that is training, it also sets
    `edges.has_added_links`.
    """
    count = links.ends.shape[1]
    part = links.get_part()
    new_rows = links.arrays | {"edge_split": np.full(count, part, np.int8)}
    for name, like in (edges.arrays | new_rows).items():
        old = edges.arrays.get(name)
        if old is None:
            old = make_blank_rows(name, like, len(edges))
        new = new_rows.get(name)
        if new is None:
            new = make_blank_rows(name, like, count)
        edges.arrays[name] = np.concatenate([old, new])
    edges.ends = np.hstack([edges.ends, links.ends])
    if part != _TRAIN:
        edges.has_added_links = True


def _to_keys(ends: np.ndarray) -> np.ndarray:
    """Returns an int64 for each pair in [2, E], which is equal only for equal ordered pairs."""
    senders, receivers = ends.astype(np.int64)
    return senders << 32 | receivers
