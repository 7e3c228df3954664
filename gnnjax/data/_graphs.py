"""Graph-level data sets, whose graphs are stored as one batch."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_count, is_float
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._splits import make_default_masks
from gnnjax.graph._check import check, ends_of
from gnnjax.graph._sparse import as_stored, is_sparse, to_matrix


def from_graphs(
    graphs: Iterable[jraph.GraphsTuple] | jraph.GraphsTuple,
    labels: Any = None,
    *,
    regression: bool = False,
    seed: int = 0,
) -> Dataset:
    """Builds a data set for graph classification or graph regression from a list of graphs.

    Args:
        graphs: The `G` graphs, as a list or as one batch without padding. Their node features, edge
            features and globals must have matching shapes. Globals are kept, and integer features,
            such as atom types, stay integers. If `nodes` is None, each node gets the two features
            `[1, log(1 + degree)]`.
        labels: Class indices `[G]` that count from 0, or zeros and ones `[G, C]` for multi-label
            classification. A missing label is -1 or NaN. With None, all graphs are unlabelled,
            which is enough for prediction.
        regression: Whether `labels` holds regression targets, `[G]` or `[G, T]`, with NaN for a
            missing value.
        seed: The seed of the random split.

    Returns:
        A data set with `of="graphs"`, whose `graph` is the batch of all the graphs. The labelled
        graphs are split 80/10/10 into training, validation and test sets. The split is stratified
        if each graph has one class.

    Raises:
        ValueError: If there are no graphs, if a graph has no nodes, if the graphs' features do not
            match, or if the labels are invalid or do not have one row per graph.

    Examples:
        >>> paths = [gnnjax.make_graph(np.ones((n, 1)), [0], [1]) for n in range(2, 12)]
        >>> data = gnnjax.data.from_graphs(paths, np.arange(10) / 2, regression=True)
        >>> print(data.of, data.graph.n_node[:3], data.train_mask.sum())
        graphs [2 3 4] 8
    """
    check_count("seed", seed, minimum=0)
    if isinstance(graphs, jraph.GraphsTuple):
        graphs = [graphs]
    graph = batch_graphs(graphs)
    labels = as_labels("labels", labels, len(graph.n_node), "graphs", regression)
    masks = make_default_masks(labels, "graphs", regression, seed)
    return Dataset(graph, labels, *masks, of="graphs", regression=regression)


def batch_graphs(graphs: Iterable[jraph.GraphsTuple]) -> jraph.GraphsTuple:
    """Returns the graphs as one batch, after checking each and that they are laid out alike.

    If they have no node features, the nodes get features from their degrees.
    """
    checked = []
    first_layout = None
    for index, graph in enumerate(graphs):
        with naming_errors(f"graph {index}"):
            checked.append(_check_graph(graph))
        layout = {x: _describe_layout(getattr(graph, x)) for x in ("nodes", "edges", "globals")}
        if first_layout is None:
            first_layout = layout
        for name, expected in first_layout.items():
            if layout[name] != expected:
                raise ValueError(
                    f"the {name} of graph {index} are {layout[name]}, but those of graph 0 are "
                    f"{expected}; all graphs must have the same kind and shape of features"
                )
    if not checked:
        raise ValueError("there are no graphs; pass at least one")

    batch = jraph.batch_np(checked)
    is_empty = batch.n_node == 0
    if is_empty.any():
        raise ValueError(f"graph {np.argmax(is_empty)} has no nodes")
    indices = ("senders", "receivers", "n_node", "n_edge")
    batch = batch._replace(**{name: getattr(batch, name).astype(np.int32) for name in indices})
    if batch.nodes is None:
        return batch._replace(nodes=degree_features(batch))
    return batch


@contextlib.contextmanager
def naming_errors(subject: str) -> Iterator[None]:
    """Puts `subject`, such as "graph 3", before the message of a TypeError or a ValueError."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{subject}: {error}") from error


def _check_graph(graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """Checks one graph of a batch, and returns it with int32 senders and receivers.

    Besides what `check` rejects, it rejects globals that lack a row for each entry of `n_node`.
    """
    check(graph)
    count = len(graph.n_node)
    if any(np.shape(leaf)[:1] != (count,) for leaf in jax.tree.leaves(graph.globals)):
        raise ValueError(f"its globals must be arrays with a row for each of its {count} graph(s)")
    senders, receivers = (ends.astype(np.int32, copy=False) for ends in ends_of(graph))
    return graph._replace(senders=senders, receivers=receivers)


def _describe_layout(features: Any) -> str:
    """Returns the kind and shape of each array in a pytree as text, such as "floats [rows, 3]".

    The kinds are "sparse", "floats" and "integers", which includes booleans. The number of rows is
    left out, so that graphs of different sizes give the same text.
    """

    def describe(table: Any) -> str:
        """Returns that text for one array."""
        if is_sparse(table):
            kind = "sparse"
        elif is_float(table):
            kind = "floats"
        else:
            kind = "integers"
        axes = ["rows", *map(str, table.shape[1:])]
        return f"{kind} [{', '.join(axes)}]"

    return str(jax.tree.map(describe, features, is_leaf=is_sparse))


def split_into_graphs(
    graph: jraph.GraphsTuple, owners: np.ndarray, count: int
) -> tuple[jraph.GraphsTuple, np.ndarray]:
    """Slices one graph into a batch of `count`, given each node's graph in `owners` [N].

    Returns the batch, and for each of its nodes the index that the node had before.
    """
    edge_owners = owners[graph.senders]
    node_order = np.argsort(owners, kind="stable")
    edge_order = np.argsort(edge_owners, kind="stable")
    new_index = np.empty(len(node_order), np.int32)
    new_index[node_order] = np.arange(len(node_order))
    if graph.nodes is not None:
        graph = graph._replace(nodes=as_stored(to_matrix(graph.nodes)[node_order]))
    if graph.edges is not None:
        graph = graph._replace(edges=graph.edges[edge_order])
    batch = graph._replace(
        senders=new_index[graph.senders[edge_order]],
        receivers=new_index[graph.receivers[edge_order]],
        n_node=np.bincount(owners, minlength=count).astype(np.int32),
        n_edge=np.bincount(edge_owners, minlength=count).astype(np.int32),
    )
    return batch, node_order


def as_labels(name: str, labels: Any, count: int, of: str, regression: bool) -> np.ndarray:
    """Checks labels and returns them as a `Dataset` holds them. One column becomes a vector.

    Args:
        name: What errors call them.
        labels: An array, or None if no row has a label.
        count: How many rows they must have.
        of: What the rows stand for, for errors.
        regression: Return float64 with NaN in the gaps, and not int32 with -1.
    """
    values = np.full(count, np.nan) if labels is None else np.asarray(labels)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, got dtype {values.dtype}")
    if values.ndim not in (1, 2) or len(values) != count:
        raise ValueError(
            f"{name} must have a row for each of the {count} {of}, got shape {list(values.shape)}"
        )
    if values.shape[1:] == (1,):
        values = values[:, 0]
    values = values.astype(np.float64)

    def refuse(wrong: np.ndarray, fault: str) -> None:
        """Raises an error that names the first value in the mask `wrong`, if there is one."""
        if wrong.any():
            raise ValueError(f"{name}[{np.argwhere(wrong)[0, 0]}] has {values[wrong][0]:g}{fault}")

    refuse(np.isinf(values), "; values must be finite, or NaN if missing")
    if regression:
        return values
    if values.ndim == 1 and set(np.unique(values)) == {-1, 1}:
        raise ValueError(
            f"{name} has only -1 and 1, but -1 marks a missing label; number the classes from 0"
        )
    values[np.isnan(values)] = -1
    if values.ndim == 2:
        most = 1
        wanted = "0 or 1"
    else:
        most = max(count, 2**16)  # a larger number is a quantity or an id, and no class
        wanted = "a class index (a whole number from 0)"
    wrong = (values % 1 != 0) | (values < -1) | (values > most)
    refuse(wrong, f", which is not {wanted}; for regression targets, set regression=True")
    return values.astype(np.int32)
