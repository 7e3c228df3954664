"""Dealing a graph's nodes, each with its incoming edges, to the devices of a mesh."""

import dataclasses
import heapq
from collections.abc import Callable
from typing import Any

import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_array
from gnnjax.graph._check import check_edges, check_finite, count_nodes, ends_of
from gnnjax.graph._rows import Rows, extend
from gnnjax.graph._share import RemoteSenders, Ring
from gnnjax.parallel._mesh import AXIS, flatten, map_shares, place

_HUBS_A_DEVICE = 256  # so many of the largest degrees are placed one by one


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Partition:
    """A graph spread over P devices. Every array has the device as its first axis.

    Attributes:
        graph: Each device's nodes and their incoming edges, padded to one size. `n_node` and
            `n_edge` count its real part of each graph, and it has all of `globals`.
        node_mask: [P, n], true for the real nodes.
        edge_mask: [P, e], `partition`'s `edge_mask`, or true, for the real edges; else false or 0.
        node_ids: [P, n], each node's index in the whole graph.
        mesh: The devices.
    """

    graph: jraph.GraphsTuple
    node_mask: Tensor
    edge_mask: Tensor
    node_ids: Tensor
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    def map(self, function: Callable, *arguments: Any) -> Any:
        """Calls `function(share, *arguments)` on each device, and stacks the results.

        A share is this record without its first axis. On its graph, `ops`, `gat`, `acmp.solve` and
        the modules fetch other devices' rows by themselves. Its senders refuse to be an index: use
        `ops.gather`. To combine the nodes of all devices, use `ops.pool` or `ops.sum_over_devices`.
        Call this under `jit`, and take gradients outside it.
        """
        shares = dataclasses.replace(self, graph=with_remote_senders(self))
        return map_shares(self.mesh, function, shares, *arguments)


def with_remote_senders(parts: Partition) -> jraph.GraphsTuple:
    """The stacked graph, marked so that the primitives treat each part of it as a share."""
    if parts.mesh.size == 1:
        return parts.graph
    ring = Ring(AXIS, parts.mesh.size, parts.node_mask.shape[1])
    return parts.graph._replace(senders=RemoteSenders(parts.graph.senders, ring))


def partition(
    graph: jraph.GraphsTuple,
    mesh: Mesh,
    *,
    node_mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
) -> Partition:
    """Spreads a graph over all the devices of a mesh, with about as many edges on each.

    Every process reads the edges' ends, but only its own devices' features.

    Example:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("devices",))
        >>> parts = gnnjax.parallel.partition(gnnjax.data.generate().graph, mesh)
        >>> def inflow(share):
        ...     return gnnjax.ops.propagate(share.graph, share.graph.nodes)
        >>> jax.jit(lambda parts: parts.map(inflow))(parts)[parts.node_mask].shape
        (1000, 32)
    """
    return Placement(graph, mesh).place(node_mask, edge_mask)


class Placement:
    """Where each node goes: `device[i]` and `row[i]`."""

    def __init__(self, graph: jraph.GraphsTuple, mesh: Mesh) -> None:
        check_edges(graph)
        self.graph, self.mesh = graph, flatten(mesh)
        num_nodes, devices = count_nodes(graph), self.mesh.size
        if devices > num_nodes:
            raise ValueError(
                f"mesh has {devices} devices for a graph of {num_nodes} nodes; use fewer devices"
            )
        senders, receivers = ends_of(graph)
        self.device = _deal(np.bincount(receivers, minlength=num_nodes), devices)
        self.members = [np.flatnonzero(self.device == index) for index in range(devices)]
        self.row = np.empty(num_nodes, np.int32)
        for members in self.members:
            self.row[members] = np.arange(len(members))
        self.ring = Ring(AXIS, devices, max(map(len, self.members)) + 1)
        self._owner = self.device[receivers]
        self._bucket = (self.device[senders] - self._owner) % devices
        self._room = int(np.bincount(self._owner * devices + self._bucket, minlength=1).max())

    def place(self, node_mask: Tensor | None, edge_mask: Tensor | None) -> Partition:
        masks = []
        for name, mask, kind, axis in (
            ("node_mask", node_mask, "boolean", {"N": len(self.row)}),
            ("edge_mask", edge_mask, "boolean or floating-point", {"E": len(self._owner)}),
        ):
            masks.append(np.ones(tuple(axis.values()), bool) if mask is None else np.asarray(mask))
            check_array(name, masks[-1], kind, **axis)
        features = Rows(self.graph.nodes)
        entries = max(map(features.entries, self.members))
        return place(self.mesh, lambda index: self._share(index, features, entries, *masks))

    def _share(
        self, index: int, features: Rows, entries: int, node_mask: Any, edge_mask: Any
    ) -> Partition:
        ring, members = self.ring, self.members[index]
        edges = np.flatnonzero(self._owner == index)
        n_node, n_edge = map(_counts, (members, edges), (self.graph.n_node, self.graph.n_edge))
        edges = edges[np.argsort(self._bucket[edges], kind="stable")]
        bucket = self._bucket[edges]
        slots = bucket * self._room + np.arange(len(edges)) - np.searchsorted(bucket, bucket)

        def lay_out(rows: np.ndarray, padding: int = 0) -> np.ndarray:
            table = np.full((ring.devices * self._room, *rows.shape[1:]), padding, rows.dtype)
            table[slots] = rows
            return table

        # A padding edge is a loop on the last row, which is padding on every device.
        senders, receivers = (self.row[ends[edges]] for ends in ends_of(self.graph))
        graph = jraph.GraphsTuple(
            nodes=features.take(members, ring.nodes, entries),
            edges=jax.tree.map(lambda table: lay_out(np.asarray(table)[edges]), self.graph.edges),
            senders=lay_out(senders + bucket * ring.nodes, ring.nodes - 1),
            receivers=lay_out(receivers, ring.nodes - 1),
            globals=self.graph.globals,
            n_node=n_node,
            n_edge=n_edge,
        )
        for name in ("nodes", "edges"):
            check_finite(f"device {index}'s share of graph.{name}", getattr(graph, name))
        real, ids = (extend(x, ring.nodes) for x in (node_mask[members], members.astype(np.int32)))
        return Partition(graph, real, lay_out(edge_mask[edges]), ids, self.mesh)


def _counts(indices: np.ndarray, sizes: Any) -> np.ndarray:
    """How many of the sorted `indices` lie in each of the runs with those `sizes`."""
    stops = np.searchsorted(indices, np.cumsum(np.asarray(sizes)))
    return np.diff(stops, prepend=0).astype(np.int32)


def _deal(degrees: np.ndarray, devices: int) -> np.ndarray:
    """Hubs go one by one to the device with the fewest edges, and other nodes back and forth."""
    # Ties in a random order, so that a regular graph's edges spread over all the buckets.
    shuffled = np.random.default_rng(0).permutation(len(degrees))
    order = shuffled[np.argsort(-degrees[shuffled], kind="stable")]
    turn = np.arange(len(order)) % (2 * devices)
    device = np.empty(len(order), np.int32)
    device[order] = np.minimum(turn, 2 * devices - 1 - turn)
    loads = [(0, index) for index in range(devices)]
    for node in order[: min(_HUBS_A_DEVICE * devices, len(order) // 8)]:
        load, device[node] = loads[0]
        heapq.heapreplace(loads, (load + int(degrees[node]), int(device[node])))
    return device
