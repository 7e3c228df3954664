"""Data sets of whole graphs, which are held as one batch."""

from collections.abc import Iterable
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_count, is_float
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._splits import GRAPH_FRACTIONS, strata, stratified
from gnnjax.graph._check import check, ends_of
from gnnjax.graph._sparse import from_matrix, is_sparse, to_matrix


def from_graphs(
    graphs: Iterable[jraph.GraphsTuple] | jraph.GraphsTuple,
    labels: Any = None,
    *,
    regression: bool = False,
    seed: int = 0,
) -> Dataset:
    """A data set with a label for each graph, split 80/10/10, within each class if it has classes.

    Args:
        graphs: A list, or one batch without padding. Globals are kept, and integer node and edge
            types stay integers. If `nodes` is None, each node gets 1 and log(1 + its degree).
        labels: [G] classes from 0 up, with -1 or NaN for none; or [G, C] zeros and ones,
            which may have such gaps too.
        regression: The labels are [G] or [G, T] numbers, with NaN for a missing one.
        seed: Of the split.

    Examples:
        >>> paths = [gnnjax.make_graph(np.ones((n, 1)), [0], [1]) for n in range(2, 12)]
        >>> data = gnnjax.data.from_graphs(paths, np.arange(10) / 2, regression=True)
        >>> print(data.of, data.graph.n_node[:3], data.train_mask.sum())
        graphs [2 3 4] 8
    """
    check_count("seed", seed, minimum=0)
    graph = batch([graphs] if isinstance(graphs, jraph.GraphsTuple) else graphs)
    labels = as_labels("labels", labels, len(graph.n_node), "graphs", regression)
    masks = stratified(strata(labels, regression), GRAPH_FRACTIONS, seed)
    return Dataset(graph, labels, *masks, of="graphs", regression=regression)


def batch(graphs: Iterable[jraph.GraphsTuple]) -> jraph.GraphsTuple:
    """As `jraph.batch_np`, after checking each graph and that they are laid out alike."""
    checked, first = [], None
    for index, graph in enumerate(graphs):
        try:
            checked.append(graph := _checked(graph))
        except (TypeError, ValueError) as error:
            raise type(error)(f"graph {index}: {error}") from error
        layout = {name: _layout(getattr(graph, name)) for name in ("nodes", "edges", "globals")}
        for name, expected in (first := first or layout).items():
            if layout[name] != expected:
                raise ValueError(
                    f"the {name} of graph {index} are {layout[name]}, and those of graph 0 are "
                    f"{expected}"
                )
    if not checked:
        raise ValueError("there are no graphs")
    whole = jraph.batch_np(checked)
    if (empty := whole.n_node == 0).any():
        raise ValueError(f"graph {np.argmax(empty)} has no nodes")
    indices = ("senders", "receivers", "n_node", "n_edge")
    whole = whole._replace(**{name: getattr(whole, name).astype(np.int32) for name in indices})
    return whole._replace(nodes=degree_features(whole)) if whole.nodes is None else whole


def _checked(graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    check(graph)
    count = len(graph.n_node)
    if any(np.shape(leaf)[:1] != (count,) for leaf in jax.tree.leaves(graph.globals)):
        raise ValueError(f"its globals must be arrays with a row for each of its {count} graph(s)")
    senders, receivers = (ends.astype(np.int32, copy=False) for ends in ends_of(graph))
    return graph._replace(senders=senders, receivers=receivers)


def _layout(features: Any) -> str:
    def shown(table: Any) -> str:
        kind = "sparse" if is_sparse(table) else "floats" if is_float(table) else "integers"
        return f"{kind} [{', '.join(['rows', *map(str, table.shape[1:])])}]"

    return str(jax.tree.map(shown, features, is_leaf=is_sparse))


def group(
    graph: jraph.GraphsTuple, owners: np.ndarray, count: int
) -> tuple[jraph.GraphsTuple, np.ndarray]:
    """Cuts one graph into a batch, given each node's graph. Also gives the nodes' new order."""
    nodes, edges = (np.argsort(x, kind="stable") for x in (owners, owners[graph.senders]))
    places = np.empty(len(nodes), np.int32)
    places[nodes] = np.arange(len(nodes))
    features = None if graph.nodes is None else to_matrix(graph.nodes)[nodes]
    return graph._replace(
        nodes=from_matrix(features) if is_sparse(graph.nodes) else features,
        edges=None if graph.edges is None else graph.edges[edges],
        senders=places[graph.senders[edges]],
        receivers=places[graph.receivers[edges]],
        n_node=np.bincount(owners, minlength=count).astype(np.int32),
        n_edge=np.bincount(owners[graph.senders], minlength=count).astype(np.int32),
    ), nodes


def as_labels(name: str, labels: Any, count: int, of: str, regression: bool) -> np.ndarray:
    """An array of labels as a `Dataset` holds them. A single column becomes a vector."""
    values = np.full(count, np.nan) if labels is None else np.asarray(labels)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, got dtype {values.dtype}")
    if values.ndim not in (1, 2) or len(values) != count:
        raise ValueError(
            f"{name} must have a row for each of the {count} {of}, got shape {list(values.shape)}"
        )
    values = (values[:, 0] if values.shape[1:] == (1,) else values).astype(np.float64)

    def refuse(wrong: np.ndarray, fault: str) -> None:
        if wrong.any():
            raise ValueError(f"{name}[{np.argwhere(wrong)[0, 0]}] has {values[wrong][0]:g}{fault}")

    refuse(np.isinf(values), "; values must be finite, or NaN if missing")
    if regression:
        return values
    if values.ndim == 1 and set(np.unique(values)) == {-1, 1}:
        raise ValueError(f"{name} has only -1 and 1, and -1 means no label; number classes from 0")
    values[np.isnan(values)] = -1
    most = 1 if values.ndim == 2 else max(count, 2**16)
    wanted = "0 or 1" if values.ndim == 2 else "a class from 0 up"
    wrong = (values % 1 != 0) | (values < -1) | (values > most)
    refuse(wrong, f", which is not {wanted}; to predict numbers, set regression=True")
    return values.astype(np.int32)
