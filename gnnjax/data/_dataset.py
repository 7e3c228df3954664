"""The record that every source of data returns."""

import dataclasses
import hashlib
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_choice
from gnnjax.data._schema import Schema
from gnnjax.data._types import Relation, Types
from gnnjax.graph._pairs import Sides


def _static(default: Any) -> Any:
    """Declares a dataclass field with this default, which is no pytree leaf and not in the repr."""
    return dataclasses.field(default=default, repr=False, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dataset:
    """A graph with its labels and its training, validation and test masks.

    The labels belong to nodes, edges, graphs or node pairs, as `of` says. Below, `M` is the number
    of those examples, `C` the number of classes and `T` the number of regression targets.

    A data set is a frozen dataclass and a JAX pytree. Use `dataclasses.replace` to make a changed
    copy. To build one yourself, pass the first five fields, and any others by keyword.

    Attributes:
        graph: The graph, or a batch of graphs. Its node features are not normalised.
        labels: Class indices `[M]`, with -1 for an unlabelled example. For multi-label
            classification, zeros and ones `[M, C]`, with -1 for a missing entry. For regression,
            floats `[M]` or `[M, T]`, with NaN for a missing value.
        train_mask: A boolean mask `[M]` of the training examples.
        val_mask: A boolean mask `[M]` of the validation examples.
        test_mask: A boolean mask `[M]` of the test examples.
        name: The name that was given to `load`, or the file that was read.
        metric: The name of the metric to report, such as `"roc_auc"`. None selects the default for
            this kind of label.
        node_ids: The id of each node, or None if the nodes are known only by their indices. In a
            heterogeneous graph, ids are unique only within a node type.
        class_names: The name of each class or regression target, or None if they have no names.
        schema: How table columns were encoded as features, or None if the features did not come
            from a table.
        notes: The warnings from reading the data, about what was merged, imputed or dropped.
        merged_edges: The number of duplicate edges that were merged while reading.
        of: What one row of the labels and masks describes: `"nodes"`, `"edges"`, `"graphs"` or
            `"pairs"`. With `"graphs"`, `graph` is a batch of `M` graphs.
        regression: Whether the labels are regression targets rather than classes.
        graph_ids: The id of each graph, or None if the graphs are known only by their indices.
        pairs: With `of="pairs"`, the node indices `[M, 2]` of the pairs. Otherwise None.
        reading: A printable summary of how the files were read, as a tuple of lines. It gives the
            role of each column and shows the first edges.
        inputs: Extra arrays by name. An array has one row per edge if its name starts with `edge`,
            and otherwise one row per node. When a recipe trains a module, the module receives the
            arrays that its arguments name.
        types: The node types and relations of a heterogeneous graph, or None for a homogeneous
            graph.
        directed: For link prediction, whether a → b and b → a are different links.
        sides: For link prediction, the indices of the nodes that may be a link's first endpoint and
            of those that may be its second, such as the two node sets of a bipartite graph. None
            allows any pair of nodes.
        relation: For link prediction in a heterogeneous graph, the relation to predict, as
            `(sender type, name, receiver type)`.

    Examples:
        >>> graph = gnnjax.make_graph(np.eye(3), [0, 1], [1, 2], undirected=True)
        >>> train, val, test = np.eye(3, dtype=bool)
        >>> dataset = gnnjax.data.Dataset(graph, np.array([0, 1, 1]), train, val, test)
        >>> print(dataset.of, dataset.num_classes)
        nodes 2
    """

    graph: jraph.GraphsTuple
    labels: Tensor
    train_mask: Tensor
    val_mask: Tensor
    test_mask: Tensor
    _: dataclasses.KW_ONLY
    name: str = _static("unnamed")
    metric: str | None = _static(None)
    node_ids: tuple[Any, ...] | None = _static(None)
    class_names: tuple[Any, ...] | None = _static(None)
    schema: Schema | None = _static(None)  # noqa: RUF009
    notes: tuple[str, ...] = _static(())
    merged_edges: int = _static(0)
    of: str = _static("nodes")
    regression: bool = _static(False)
    graph_ids: tuple[Any, ...] | None = _static(None)
    pairs: Tensor | None = dataclasses.field(default=None, repr=False)
    reading: tuple[str, ...] = _static(())
    inputs: dict[str, Tensor] = dataclasses.field(default_factory=dict, repr=False)
    types: Types | None = _static(None)  # noqa: RUF009
    directed: bool = _static(False)
    sides: Sides | None = _static(None)  # noqa: RUF009
    relation: Relation | None = _static(None)  # noqa: RUF009

    def __post_init__(self) -> None:
        check_choice("of", self.of, ("nodes", "edges", "graphs", "pairs"))
        if self.of == "edges" and self.types is not None:
            raise ValueError(
                "edge labels are not supported for a heterogeneous graph, so a data set with "
                "of='edges' cannot have types"
            )

    @property
    def num_classes(self) -> int:
        """The number of classes or, for regression, the number of targets."""
        if self.class_names is not None:
            return len(self.class_names)
        if self.regression and self.labels.ndim == 1:
            return 1
        return int(
            self.labels.shape[1] if self.labels.ndim == 2 else self.labels.max(initial=-1) + 1
        )


def distinct_ids(dataset: Any) -> tuple[Any, ...] | None:
    """Returns the node ids, or None. In a heterogeneous graph each is a pair (type, id)."""
    ids, types = getattr(dataset, "node_ids", None), getattr(dataset, "types", None)
    if types is None:
        return ids
    nodes = range(sum(types.counts))
    return tuple(zip(types.of(nodes), ids or nodes, strict=True))


def hash_ids(ids: tuple | None, count: int) -> np.ndarray:
    """Hashes the text of each id to 64 bits. Without `ids`, it hashes the indices up to `count`."""
    digests = []
    for each in ids or range(count):
        parts = each if isinstance(each, tuple) else (each,)
        text = "\0".join(map(str, parts)).encode(errors="replace")
        digests.append(hashlib.blake2b(text, digest_size=8).digest())
    return np.frombuffer(b"".join(digests), "<u8")


def mask_of(nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    mask = np.zeros(num_nodes, bool)
    mask[nodes] = True
    return mask


def has_no_features(graph: jraph.GraphsTuple) -> bool:
    """Tells whether the nodes all have the same features, or only what `degree_features` gives."""
    if not isinstance(nodes := graph.nodes, Tensor) or nodes.ndim != 2:
        return nodes is None
    return np.array_equal(nodes, degree_features(graph)) or (
        nodes.shape[1] < 16 and bool((nodes == nodes[:1]).all())
    )


def degree_features(graph: jraph.GraphsTuple) -> np.ndarray:
    """Returns the features [1, log(1 + in-degree)] of each node, for a graph that has none."""
    degrees = np.bincount(graph.receivers, minlength=int(graph.n_node.sum()))
    return np.stack([np.ones(len(degrees)), np.log1p(degrees)], axis=1).astype(np.float32)
