"""Graphs for Hypothesis, which is imported only when they are asked for."""

from typing import TYPE_CHECKING

import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax._extras import need
from gnnjax.testing._graphs import EdgeShape, check_features, graph_of

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

Count = int | tuple[int, int]


def graphs(
    *,
    num_features: int,
    num_nodes: Count = (1, 9),
    num_edges: Count = (0, 30),
    num_graphs: Count = 1,
    edge_shape: EdgeShape = None,
) -> "SearchStrategy[jraph.GraphsTuple]":
    """Returns a Hypothesis strategy that generates valid graphs or batches of graphs.

    The graphs are directed, and may have self-loops and duplicate edges. Each count is either a
    number or an inclusive range `(minimum, maximum)`. JAX compiles again for every new size, so
    fixed numbers make a test much faster, while ranges let Hypothesis shrink a failure further. It
    requires the `hypothesis` package.

    Args:
        num_features: The width of the node features, which are float32 and standard normal.
        num_nodes: The number of nodes in each graph.
        num_edges: The number of edges in each graph.
        num_graphs: The number of graphs in the batch.
        edge_shape: The shape of each edge's data in `graph.edges`: `()` for weights, `(Fe,)` for
            features, or None for no edge data.

    Examples:
        >>> import hypothesis
        >>> strategy = gnnjax.testing.graphs(num_features=4)
        >>> print(hypothesis.find(strategy, lambda g: (g.senders != g.receivers).any()).n_edge)
        [1]
    """
    check_features(num_features, edge_shape)
    st = need("hypothesis.strategies", "test")
    node_counts = st.integers(*_bounds("num_nodes", num_nodes, minimum=1))
    fewest_edges, most_edges = _bounds("num_edges", num_edges, minimum=0)
    fewest_graphs, most_graphs = _bounds("num_graphs", num_graphs, minimum=1)

    @st.composite
    def one_graph(draw: "DrawFn") -> jraph.GraphsTuple:
        count = draw(node_counts)
        node = st.integers(0, count - 1)
        pairs = draw(st.lists(st.tuples(node, node), min_size=fewest_edges, max_size=most_edges))
        rng = np.random.default_rng(draw(st.integers(0, 2**16)))
        return graph_of(rng, count, pairs, num_features, edge_shape)

    return st.lists(one_graph(), min_size=fewest_graphs, max_size=most_graphs).map(jraph.batch_np)


def _bounds(name: str, count: Count, minimum: int) -> tuple[int, int]:
    fewest, most = count if isinstance(count, tuple) and len(count) == 2 else (count, count)
    check_count(name, fewest, minimum)
    check_count(name, most, fewest)
    return fewest, most
