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
    """A graph, the labels of its nodes, edges, graphs or pairs of nodes, and a split of those.

    Attributes:
        graph: Its nodes are the features as stored, not normalised.
        labels: [M] classes, with -1 for a row that has none; or [M, C] zeros and ones, for several
            labels a row, with -1 in any gaps. With `regression`, [M] or [M, T] floats, with NaN
            for a missing value.
        train_mask: [M], true for the training rows.
        val_mask: [M], true for the validation rows.
        test_mask: [M], true for the test rows.
        name: What `load` calls it.
        metric: How it is scored, if not by the default for its labels.
        node_ids: The nodes' names, if they have any but their indices.
        class_names: The same for the classes, or with `regression` for the targets.
        schema: How its features were made from a table's columns, if they were.
        notes: What reading it merged, filled in or left out.
        merged_edges: How many of the edges read repeated a pair, and were merged.
        of: What a row of the labels and masks stands for: one of the "nodes" or "edges", one of
            the "graphs" of the batch that `graph` then is, or one of the "pairs".
        regression: Whether the labels are numbers to predict, and not classes.
        graph_ids: The graphs' names, if they have any but their indices.
        pairs: [M, 2] node indices, for a data set of pairs.
        reading: Lines to print, with each column's role in each file and the first edges as read.
        inputs: Further arrays with a row for each node or, if the name begins with "edge", for
            each edge. In a recipe, a module gets those that it names.
        types: For a graph with several kinds of node. Ids are then distinct within each type.
        directed: For links: whether a → b and b → a are two.
        sides: For links: the nodes that may be their first ends, and their second, unless all may.
        relation: For links in a graph with types: the relation that they belong to.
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
            raise ValueError("a data set with labels of edges cannot have types")

    @property
    def num_classes(self) -> int:
        """With `regression`, the number of targets."""
        if self.class_names is not None:
            return len(self.class_names)
        if self.regression and self.labels.ndim == 1:
            return 1
        return int(
            self.labels.shape[1] if self.labels.ndim == 2 else self.labels.max(initial=-1) + 1
        )


def distinct_ids(dataset: Any) -> tuple[Any, ...] | None:
    """The ids of its nodes, if it has any. With types, each is a pair (type, id)."""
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
    """Whether its nodes are all alike, or have only what `degree_features` gives."""
    if not isinstance(nodes := graph.nodes, Tensor) or nodes.ndim != 2:
        return nodes is None
    return np.array_equal(nodes, degree_features(graph)) or (
        nodes.shape[1] < 16 and bool((nodes == nodes[:1]).all())
    )


def degree_features(graph: jraph.GraphsTuple) -> np.ndarray:
    """For a graph that has none: 1 and log(1 + the number of incoming edges)."""
    degrees = np.bincount(graph.receivers, minlength=int(graph.n_node.sum()))
    return np.stack([np.ones(len(degrees)), np.log1p(degrees)], axis=1).astype(np.float32)
