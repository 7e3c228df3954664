"""The batch that the checks trace a module on.

It is like a real batch, but has the prime numbers of nodes, edges, graphs and examples in
`flow.ROWS`. So in the trace, an axis shows by its size what it has a row for.
"""

import dataclasses
from typing import Any

import jax
import jraph

from gnnjax.graph import SparseFeatures
from gnnjax.graph._share import RemoteSenders
from gnnjax.graph_bert import Context
from gnnjax.sample import GraphSampler
from gnnjax.train._checks.flow import Flow, Mixing
from gnnjax.train._engine import OFFERS, Batches, DeviceBatch

_FEATURES = Flow(frozenset({"features"}))
_MASK = Flow(frozenset({"mask"}), blank=True)
_SENDERS = Flow(frozenset({"senders"}))
_RECEIVERS = Flow(frozenset({"receivers"}))
_MEMBERS = Flow(frozenset({"members"}))
# A graph's size is a total over its nodes, which a sample or a shard of them does not have.
_COUNTS = Flow(frozenset({"counts"}), totals=frozenset({Mixing("graph", "nodes", "n_node", None)}))


@dataclasses.dataclass
class _AbstractArray:
    """The shape and dtype of one of the stand-in's arrays, and what is known of its values."""

    shape: tuple[int, ...]
    dtype: Any
    flow: Flow


def make_stand_in(
    batches: Batches, batch: DeviceBatch, rows: dict[str, int]
) -> tuple[DeviceBatch, list[Flow]]:
    """Returns the stand-in for one device's batch, as shapes, and each array's flow.

    `rows` has the number of rows of each kind, as `flow.ROWS` does.
    """
    sizes = dict(rows)
    if not isinstance(batches.sampler, GraphSampler):
        sizes["graphs"] = len(batch.graph.n_node)  # only a GraphSampler regroups the graphs

    inputs = {}
    for name, value in batch.inputs.items():
        # What the batches do not slice, a sampler has made, with a row for each node.
        kind = OFFERS.get(name) or batches.row_kinds.get(name, "nodes")
        inputs[name] = _resize_input(name, value, sizes, kind)

    arrays = dataclasses.replace(
        batch,
        graph=_resize_graph(batch.graph, sizes),
        inputs=inputs,
        rows=_resize(batch.rows, sizes["examples"], _MEMBERS),
        example_ids=_resize(batch.example_ids, sizes["examples"], _MEMBERS),
        mask=_resize(batch.mask, sizes["examples"], _MASK),
        sampled_hops=None,  # the checks need every row, and `ops.trim` checks its own use
    )
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
    return shapes, [array.flow for array in jax.tree.leaves(arrays)]


def _resize_graph(graph: jraph.GraphsTuple, sizes: dict[str, int]) -> jraph.GraphsTuple:
    """Returns a graph of abstract arrays, with the numbers of rows in `sizes`.

    `sizes` has the keys "nodes", "edges" and "graphs". Each leaf of the result is an
    `_AbstractArray`, which holds a shape, a dtype and a `Flow`.
    """
    senders = _resize(graph.senders, sizes["edges"], _SENDERS)
    if isinstance(senders, RemoteSenders):
        # A shard also lists the nodes that it sends to other devices, which are not edges.
        offers = _resize(graph.senders._offers, None, Flow())
        share = senders.share._replace(nodes=sizes["nodes"])
        senders = RemoteSenders(senders._indices, offers, share)

    def resize_global(array: Any) -> Any:
        has_row_per_graph = array.shape[:1] == graph.n_node.shape
        return _resize(array, sizes["graphs"] if has_row_per_graph else None, _FEATURES)

    return jraph.GraphsTuple(
        nodes=_resize(graph.nodes, sizes["nodes"], _FEATURES),
        edges=_resize(graph.edges, sizes["edges"], _FEATURES),
        senders=senders,
        receivers=_resize(graph.receivers, sizes["edges"], _RECEIVERS),
        globals=jax.tree.map(resize_global, graph.globals),
        n_node=_resize(graph.n_node, sizes["graphs"], _COUNTS),
        n_edge=_resize(graph.n_edge, sizes["graphs"], _COUNTS),
    )


def _resize_input(name: str, value: Any, sizes: dict[str, int], kind: str | None) -> Any:
    """Returns the abstract arrays of one of the model's keyword arguments.

    They have `sizes[kind]` rows, or with no kind their own shapes. Their flow is that of a mask for
    the masks in `OFFERS`, of members for a context's `node_ids`, and otherwise of features.
    """
    num_rows = sizes[kind] if kind else None
    if name in OFFERS and name.endswith("_mask"):
        return _resize(value, num_rows, _MASK)
    resized = _resize(value, num_rows, _FEATURES)
    if not isinstance(value, Context):
        return resized
    node_ids = _resize(value.node_ids, num_rows, _MEMBERS)
    return dataclasses.replace(resized, node_ids=node_ids, num_nodes=sizes["nodes"])


def _resize(tree: Any, num_rows: int | None, flow: Flow) -> Any:
    """Replaces each array by an abstract one with `num_rows` rows, or with None its own shape.

    Each is an `_AbstractArray` that carries `flow`. A scalar keeps its shape. In `SparseFeatures`
    only the counts are resized, and the flow is always that of features.
    """

    def resize_leaf(array: Any) -> Any:
        if isinstance(array, SparseFeatures):
            # Only the counts have a row for each node.
            values = _resize(array.values, None, _FEATURES)
            columns = _resize(array.columns, None, _FEATURES)
            counts = _resize(array.counts, num_rows, _FEATURES)
            return SparseFeatures(values, columns, counts, array.width)
        if num_rows is None or not array.shape:
            return _AbstractArray(array.shape, array.dtype, flow)
        return _AbstractArray((num_rows, *array.shape[1:]), array.dtype, flow)

    return jax.tree.map(resize_leaf, tree, is_leaf=lambda x: isinstance(x, SparseFeatures))
