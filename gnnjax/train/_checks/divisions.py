"""The ways in which padding, a sampler or a mesh divides a graph.

A divided graph is one that the module no longer sees exactly whole. That is harmless if the module
moves rows only along the edges. It is wrong if it, say, averages over all the rows that it gets.
"""

from typing import NamedTuple

import numpy as np

from gnnjax.sample import ContextSampler, GraphSampler, NeighborSampler
from gnnjax.train._engine import Batches


class Division(NamedTuple):
    """One way to divide a graph, and what a module must not do under it.

    Attributes:
        wrong_in_prediction: The kinds of `Mixing` that change the result.
        wrong_in_training: The same in training, where a norm may use a batch's own statistics.
        place: Its description in a message.
        advice: What the message says to do.
    """

    wrong_in_prediction: frozenset[str]
    wrong_in_training: frozenset[str]
    place: str
    advice: str


PADDING = Division(
    wrong_in_prediction=frozenset({"all"}),
    wrong_in_training=frozenset({"all"}),
    place="on a padded graph",
    advice="use only the rows that node_mask and edge_mask select",
)
GRAPHS = Division(
    wrong_in_prediction=frozenset({"all", "real"}),
    wrong_in_training=frozenset({"all"}),
    place="in a batch of graphs",
    advice="combine only each graph's own nodes, as ops.pool does",
)
NODES = Division(
    wrong_in_prediction=frozenset({"all", "real", "graph"}),
    wrong_in_training=frozenset({"all", "graph"}),
    place="on a sample of the nodes",
    advice="use only ops along the edges, or the whole graph",
)
MESH = Division(
    wrong_in_prediction=frozenset({"all", "real", "graph"}),
    wrong_in_training=frozenset({"all", "real", "graph"}),
    place="on a mesh, where a device holds only some of the nodes",
    advice=(
        "combine nodes through ops.gather, ops.aggregate, ops.attend, ops.pool or, with node_mask, "
        "ops.sum_over_devices; or leave out mesh"
    ),
)


def find_division(batches: Batches) -> Division | None:
    """Returns how these batches divide the graph, or None if the module sees it as it is."""
    if batches.is_sharded:
        return MESH if batches.num_devices > 1 else PADDING
    if isinstance(batches.sampler, GraphSampler):
        return GRAPHS
    if isinstance(batches.sampler, NeighborSampler | ContextSampler):
        return NODES
    if not np.all(batches.user_inputs.get("node_mask", True)):
        return PADDING
    return None
