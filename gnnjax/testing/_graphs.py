"""Graphs to test on."""

from collections.abc import Sequence

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_count

EdgeShape = Sequence[int] | None
# All but two of the awkward graphs have this size, so that they share a compiled program.
_NODES, _EDGES = 9, 16
_RANDOM_GRAPHS = 15


def awkward_graphs(
    *, num_features: int, edge_shape: EdgeShape = None
) -> dict[str, jraph.GraphsTuple]:
    """Returns small graphs with the corner cases that layers often get wrong.

    Args:
        num_features: The width of the node features, which are float32 and standard normal.
        edge_shape: The shape of each edge's data in `graph.edges`: `()` for weights, `(Fe,)` for
            features, or None for no edge data. The values lie between 0.5 and 2.

    Returns:
        A dict of graphs by name. Those with unusual edges are `"one node"`, `"no edges"`,
        `"lone nodes"` (isolated nodes), `"only loops"` (only self-loops), `"one edge repeated"`,
        `"hub"`, `"path"` and `"one way"` (directed). Those with random edges and unusual features
        are `"zero features"`, `"equal features"` and `"large features"`.

    Examples:
        >>> graph = gnnjax.testing.awkward_graphs(num_features=4)["no edges"]
        >>> graph.nodes.shape, graph.senders.shape
        ((9, 4), (0,))
    """
    check_features(num_features, edge_shape)
    rng, others, steps = np.random.default_rng(0), range(1, _NODES), range(_NODES - 1)
    pairs = {
        "no edges": [],
        "lone nodes": [(a, b) for a in (1, 2, 4, 7) for b in (1, 2, 4, 7)],
        "only loops": [(i % _NODES, i % _NODES) for i in range(_EDGES)],
        "one edge repeated": [(5, 2)] * _EDGES,
        "hub": [(0, i) for i in others] + [(i, 0) for i in others],
        "path": [(i, i + 1) for i in steps] + [(i + 1, i) for i in steps],
        "one way": [(i, min(i + hop, _NODES - 1)) for hop in (1, 3) for i in steps],
    }
    found = {"one node": graph_of(rng, 1, [(0, 0)], num_features, edge_shape)}
    found |= {k: graph_of(rng, _NODES, v, num_features, edge_shape) for k, v in pairs.items()}
    graph = random_like(found["hub"], rng, _NODES, _EDGES)
    features = {
        "zero features": np.zeros_like(graph.nodes),
        "equal features": np.repeat(graph.nodes[:1], _NODES, axis=0),
        "large features": 3 * graph.nodes,
    }
    return found | {name: graph._replace(nodes=nodes) for name, nodes in features.items()}


def usual_graphs(
    num_features: int, edge_shape: EdgeShape
) -> tuple[list[jraph.GraphsTuple], list[jraph.GraphsTuple]]:
    """Awkward and random graphs with ordinary features; and those with awkward features."""
    awkward = awkward_graphs(num_features=num_features, edge_shape=edge_shape)
    extreme = [awkward.pop(name) for name in list(awkward) if name.endswith("features")]
    rng = np.random.default_rng(1)
    drawn = [random_like(extreme[0], rng, _NODES, _EDGES) for _ in range(_RANDOM_GRAPHS)]
    return [*awkward.values(), *drawn], extreme


def check_features(num_features: int, edge_shape: EdgeShape) -> None:
    check_count("num_features", num_features)
    if not isinstance(edge_shape, tuple | list | None):
        raise TypeError(f"edge_shape must be None, () or a shape such as (3,), got {edge_shape!r}")
    for size in edge_shape or ():
        check_count("each size in edge_shape", size)


def graph_of(
    rng: np.random.Generator,
    num_nodes: int,
    pairs: Sequence[tuple[int, int]] | np.ndarray,
    num_features: int,
    edge_shape: EdgeShape,
) -> jraph.GraphsTuple:
    """The graph of these (sender, receiver) pairs, with random features."""
    senders, receivers = np.array(pairs, np.int32).reshape(-1, 2).T
    edges = (
        None if edge_shape is None else np.float32(rng.uniform(0.5, 2, (len(pairs), *edge_shape)))
    )
    nodes = np.float32(rng.normal(size=(num_nodes, num_features)))
    n_node, n_edge = np.array([[num_nodes], [len(pairs)]], np.int32)
    return jraph.GraphsTuple(nodes, edges, receivers, senders, None, n_node, n_edge)


def random_like(
    graph: jraph.GraphsTuple, rng: np.random.Generator, num_nodes: int, num_edges: int
) -> jraph.GraphsTuple:
    """A graph of that size, with features of the same shapes and dtypes."""
    edge_shape = None if graph.edges is None else graph.edges.shape[1:]
    pairs = rng.integers(max(num_nodes, 1), size=(num_edges, 2))
    new = graph_of(rng, num_nodes, pairs, graph.nodes.shape[1], edge_shape)
    return jax.tree.map(lambda array, model: array.astype(model.dtype), new, graph)


def take(graph: jraph.GraphsTuple, nodes: np.ndarray, edges: np.ndarray) -> jraph.GraphsTuple:
    """Those nodes, and those of the edges that join two of them, each in the order given."""
    new_id = np.full(len(graph.nodes), -1, np.int32)
    new_id[nodes] = np.arange(len(nodes))
    senders, receivers = new_id[graph.senders], new_id[graph.receivers]
    edges = edges[np.minimum(senders, receivers)[edges] >= 0]
    return graph._replace(
        nodes=graph.nodes[nodes],
        edges=None if graph.edges is None else graph.edges[edges],
        senders=senders[edges],
        receivers=receivers[edges],
        n_node=np.array([len(nodes)], np.int32),
        n_edge=np.array([len(edges)], np.int32),
    )


def size_of(graph: jraph.GraphsTuple) -> tuple[int, int]:
    return len(graph.nodes), len(graph.senders)


def rng_of(graph: jraph.GraphsTuple) -> np.random.Generator:
    """Draws that differ between graphs, and repeat when a graph is checked again."""
    return np.random.default_rng([len(graph.nodes), *graph.senders, *graph.receivers])
