"""The last step for any of PyG's containers: protecting held-out links, and the notes."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._file import listed, report
from gnnjax.data._pyg.edges import Edges
from gnnjax.data._splits import replace_masks


def finish(
    dataset: Dataset, all_edges: Sequence[Edges], unused: Iterable[str], notes: list[str]
) -> Dataset:
    """Returns the data set with notes on what was kept and what was not.

    Args:
        dataset: With its inputs.
        all_edges: The edges of each of its graphs or relations.
        unused: The names of the attributes that no step took.
        notes: Those of the earlier steps.
    """
    inputs = dict(dataset.inputs)
    if any(edges.has_official_split for edges in all_edges):
        notes.append(
            "the split of the links is in .inputs['edge_split'], which data.split_links follows"
        )
        if "edge_time" in inputs:
            # split_links would follow the times, and so might train on the held-out links.
            inputs["edge_timestamp"] = inputs.pop("edge_time")
            notes.append(
                "the edge times were renamed to 'edge_timestamp', so that data.split_links "
                "follows the given split instead of the times"
            )

    if any(edges.has_added_links for edges in all_edges) and np.any(dataset.train_mask):
        # Only split_links removes held-out links. Training on the labels would use them as edges.
        dataset = replace_masks(dataset, np.zeros((3, len(dataset.labels)), bool))
        notes.append(
            "the masks of y are empty, since the graph now includes held-out links; to predict y, "
            "delete those links, such as edge_label_index, from the source"
        )

    made_here = ("node_types", "edge_types") if dataset.types else ()
    kept = [name for name in inputs if name not in made_here]
    if kept:
        notes.append(
            f"{listed(kept)}: kept in .inputs, and passed to a module that has arguments with "
            "these names"
        )
    unused = list(dict.fromkeys(unused))
    if unused:
        notes.append(f"{listed(unused, most=len(unused))}: not used")
    return dataclasses.replace(dataset, inputs=inputs, **report(dict.fromkeys(notes)))
