"""A heterogeneous graph from a `HeteroData`."""

from typing import Any

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._graphs import naming_errors
from gnnjax.data._pyg.attributes import (
    MASK_NAMES,
    Attributes,
    get_attributes,
    take,
    take_node_arrays,
)
from gnnjax.data._pyg.edges import Edges, take_edge_arrays, take_edge_masks, take_edges
from gnnjax.data._pyg.finish import finish
from gnnjax.data._pyg.links import Links, add_links, are_mirrors, take_links
from gnnjax.data._pyg.masks import choose_masks, expand_indices
from gnnjax.data._relations import from_relations, set_split_of_type
from gnnjax.data._types import Relation


def get_relations(source: Any) -> dict[Relation, Attributes]:
    """Returns the attributes of each relation of a `HeteroData`."""
    return {relation: get_attributes(store) for relation, store in source.edge_items()}


def read_typed(
    source: Any, relations: dict[Relation, Attributes], split: int, regression: bool
) -> Dataset:
    """Returns a data set with the nodes of a `HeteroData` and `relations`, which it uses up."""
    if hasattr(source, "num_graphs"):
        raise ValueError(
            "a heterogeneous data set holds one graph, so pass a single HeteroData instead of a "
            "Batch"
        )
    nodes = {}
    labels = {}
    masks = {}
    arrays: dict[Any, dict[str, np.ndarray]] = {}
    unused = list(source.to_dict().get("_global_store", ()))
    for name, store in source.node_items():
        if store.num_nodes is None:
            raise ValueError(f"the node type {name!r} has neither x nor num_nodes")
        attributes = get_attributes(store)
        nodes[name] = take(attributes, "x") if "x" in attributes else store.num_nodes
        if "y" in attributes:
            labels[name] = take(attributes, "y")
            masks[name] = [take(attributes, mask) for mask in MASK_NAMES]
        arrays[name] = take_node_arrays(attributes, store.num_nodes)
        unused += [f"{name}.{attribute}" for attribute in attributes]

    notes: list[str] = []
    edges = _take_relations(relations, split, notes)
    for relation, attributes in relations.items():
        unused += [f"{relation[1]}.{attribute}" for attribute in attributes]
    weights = {}
    for relation, own in edges.items():
        features = own.take_features()
        if features is not None:
            weights[relation] = features
        arrays[relation] = own.arrays

    dataset = from_relations(
        nodes,
        {relation: own.ends for relation, own in edges.items()},
        labels=labels,
        regression=regression,
        weights=weights,
        inputs=_group_by_name(arrays, unused),
    )
    assert dataset.types is not None
    for name, given in masks.items():
        rows = dataset.types.rows(name)
        own_labels = np.asarray(dataset.labels)[rows]
        given = expand_indices(given, len(rows))
        chosen = choose_masks(given, own_labels, "nodes", regression, split)
        dataset = set_split_of_type(dataset, rows, chosen)
    return finish(dataset, list(edges.values()), unused, notes)


def _take_relations(
    relations: dict[Relation, Attributes], split: int, notes: list[str]
) -> dict[Relation, Edges]:
    """Takes each relation's edges, links and arrays out of its attributes, and returns its `Edges`.

    The links are added to the edges, and `notes` gets what was done. A relation with neither edges
    nor links is left out. One that mirrors a relation with links gets those links reversed, and
    comes after it in the result. `split` picks the column of any masks that have several.
    """
    edges = {}
    links = {}
    for relation, attributes in relations.items():
        with naming_errors(f"the relation {relation!r}"):
            own = take_edges(attributes)
            links[relation] = take_links(attributes)
            if own is None and links[relation]:
                own = Edges(np.zeros((2, 0), np.int64), {})
            if own is None:
                continue  # PyG makes an empty store for any relation that is merely looked up
            take_edge_masks(own, attributes, split)
            take_edge_arrays(own, attributes)
            edges[relation] = own

    # A mirror gets the links too. Otherwise it would stop being one, and be given its own reverse.
    for mirror, original in _find_mirrors(edges, links).items():
        links[mirror] = [each.reverse() for each in links[original]]
        if list(edges).index(mirror) < list(edges).index(original):
            edges[mirror] = edges.pop(mirror)  # split_links predicts the first with a split
    for relation, own in edges.items():
        add_links(own, links[relation], relation[0] == relation[2], notes)
    return edges


def _find_mirrors(
    edges: dict[Relation, Edges], links: dict[Relation, list[Links]]
) -> dict[Relation, Relation]:
    """Maps each relation that has no links, and is the reverse of one that has, to that one.

    A reverse has the two types swapped and exactly the same pairs backwards, whatever its name.
    """
    mirrors = {}
    for original in edges:
        if not links[original]:
            continue
        for other in edges:
            runs_back = (other[0], other[2]) == (original[2], original[0])
            if not runs_back or links[other]:
                continue
            if are_mirrors(edges[original].ends, edges[other].ends):
                mirrors[other] = original
    return mirrors


def _group_by_name(
    arrays: dict[Any, dict[str, np.ndarray]], unused: list[str]
) -> dict[str, dict[Any, np.ndarray]]:
    """Turns arrays by type or relation and then name into the `inputs` of `from_relations`.

    Arrays of one name whose rows differ in shape cannot be stacked, so each gets its owner's name
    as a suffix. The names of arrays that are not numbers are appended to `unused`.
    """
    by_name: dict[str, dict[Any, np.ndarray]] = {}
    for owner, own in arrays.items():
        for name, array in own.items():
            if array.dtype.kind in "biuf":
                by_name.setdefault(name, {})[owner] = array
            else:
                unused.append(name)
    inputs = {}
    for name, by_owner in by_name.items():
        if len({array.shape[1:] for array in by_owner.values()}) == 1:
            inputs[name] = by_owner
            continue
        for owner, array in by_owner.items():
            suffix = owner if isinstance(owner, str) else "_".join(owner)
            inputs[f"{name}_{suffix}"] = {owner: array}
    return inputs
