"""Sharding a graph's nodes, each with its incoming edges, across the devices of a mesh."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jraph
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_array
from gnnjax.graph._check import check_edges, check_finite, count_nodes, ends_of
from gnnjax.graph._rows import Rows, extend
from gnnjax.graph._share import RemoteSenders, Share
from gnnjax.parallel._assign import assign, requests
from gnnjax.parallel._mesh import AXIS, flatten, map_shares, place

# A round brings half as many rows as a device has, or half of this many if that is more.
_FEWEST_ROWS_FOR_ROUNDS = 1024


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Partition:
    """A graph that is sharded across `P` devices, as returned by `partition`.

    Each device holds a shard: some of the nodes, with all their incoming edges. Shards are padded
    to `n` nodes and `e` edges, and every array has a leading axis of length `P`. Run a function on
    all shards with `map`.

    Attributes:
        graph: The stacked shards. A shard's `n_node` and `n_edge` count its real nodes and edges in
            each graph of the batch, and every shard has all the `globals`.
        node_mask: Booleans `[P, n]`, True for real nodes, unless the `node_mask` passed to
            `partition` excludes them.
        edge_mask: An array `[P, e]`, False or 0 for padding edges. Real edges have True, or their
            value in the `edge_mask` passed to `partition`.
        node_ids: Each node's index in the full graph, `[P, n]`.
        mesh: The devices, as a mesh with one axis.
        offers: The indices `[P, rounds, rows]` of the nodes that each device sends to the others in
            each round of communication.
    """

    graph: jraph.GraphsTuple
    node_mask: Tensor
    edge_mask: Tensor
    node_ids: Tensor
    mesh: Mesh = dataclasses.field(metadata={"static": True})
    offers: Tensor | None = None

    def map(self, function: Callable, *arguments: Any) -> Any:
        """Calls `function(shard, *arguments)` on every device, and stacks the results.

        On a shard's graph, the primitives in `gnnjax.ops`, the functions in `gnnjax.gat`,
        `acmp.solve` and the modules fetch remote nodes' features automatically. Indexing an array
        by `graph.senders` raises an error, so use `ops.gather`. To reduce over the nodes of all
        devices, use `ops.pool` or `ops.sum_over_devices`. Call `map` under `jax.jit`, and take
        gradients outside it.

        Args:
            function: A function whose first argument is one shard: a `Partition` without the
                leading device axis.
            *arguments: Further arguments, such as parameters, which are replicated on all devices.

        Returns:
            The function's result, with a leading axis of length `P` on every array.
        """
        shards = dataclasses.replace(self, graph=with_remote_senders(self))
        return map_shares(self.mesh, function, shards, *arguments)


def with_remote_senders(parts: Partition) -> jraph.GraphsTuple:
    """The stacked graph, marked so that the primitives treat each slice of it as a shard."""
    if parts.mesh.size == 1:
        return parts.graph
    share = Share(AXIS, parts.node_mask.shape[1])
    return parts.graph._replace(senders=RemoteSenders(parts.graph.senders, parts.offers, share))


def partition(
    graph: jraph.GraphsTuple,
    mesh: Mesh,
    *,
    node_mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
) -> Partition:
    """Shards a graph across all the devices of a mesh, with about the same number of edges on each.

    Neighbouring nodes are kept on the same device where possible, by using the order of the node
    indices, or METIS if the `partition` extra is installed. With several hosts, each process reads
    the whole edge list, but only the features of its own devices' nodes. Call it outside `jax.jit`.

    Args:
        graph: A single graph, a batch or a padded graph.
        mesh: A `jax.sharding.Mesh`. Its shape and axis names do not matter.
        node_mask: Optional booleans `[N]`, which are combined into `Partition.node_mask`.
        edge_mask: Optional booleans or floats `[E]`, which are combined into `Partition.edge_mask`.

    Returns:
        The shards, placed on their devices.

    Raises:
        ValueError: The graph is invalid or has fewer nodes than the mesh has devices, or the mesh
            leaves out a process.

    Examples:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("devices",))
        >>> shards = gnnjax.parallel.partition(gnnjax.data.generate().graph, mesh)
        >>> def neighbour_sum(shard):
        ...     return gnnjax.ops.propagate(shard.graph, shard.graph.nodes)
        >>> jax.jit(lambda shards: shards.map(neighbour_sum))(shards)[shards.node_mask].shape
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
        self.device = assign(senders, receivers, num_nodes, devices)
        if jax.process_count() > 1:  # METIS may be on some hosts only
            self.device = np.asarray(multihost_utils.broadcast_one_to_all(self.device))
        self.members = [np.flatnonzero(self.device == index) for index in range(devices)]
        self.row = np.empty(num_nodes, np.int32)
        for members in self.members:
            self.row[members] = np.arange(len(members))
        self.size = max(map(len, self.members)) + 1  # the last row is padding on every device
        self._owner = self.device[receivers]
        self._plan_rounds(senders, receivers)

    def _plan_rounds(self, senders: np.ndarray, receivers: np.ndarray) -> None:
        """Gives every request a round, and a place among the rows that its reader then gets."""
        devices, asked = self.mesh.size, requests(senders, receivers, self.device)
        readers, nodes = np.divmod(asked, len(self.row))
        homes = self.device[nodes]
        ranks = _ranks(readers * devices + homes)
        most = int(ranks.max(initial=-1)) + 1
        rounds = max(1, -(-2 * devices * most // max(self.size, _FEWEST_ROWS_FOR_ROUNDS)))
        each = -(-most // rounds)
        place, self._round = np.divmod(ranks, rounds)
        self._asked, self._index = asked, self.size + homes * each + place
        self._offers = np.full((devices, rounds, devices * each), self.size - 1, np.int32)
        self._offers[homes, self._round, readers * each + place] = self.row[nodes]
        remote = np.flatnonzero(self._owner != self.device[senders])
        busy = self._owner[remote] * rounds + self._round[self._requests_of(remote)]
        evenly = -(-np.bincount(self._owner, minlength=1).max() // rounds)
        self._room = int(max(np.bincount(busy, minlength=1).max(), evenly))

    def _requests_of(self, edges: np.ndarray) -> np.ndarray:
        keys = self._owner[edges].astype(np.int64) * len(self.row) + ends_of(self.graph)[0][edges]
        return np.searchsorted(self._asked, keys)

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
        return place(self.mesh, lambda index: self._shard(index, features, entries, *masks))

    def _shard(
        self, index: int, features: Rows, entries: int, node_mask: Any, edge_mask: Any
    ) -> Partition:
        members, size, rounds = self.members[index], self.size, self._offers.shape[1]
        edges = np.flatnonzero(self._owner == index)
        n_node, n_edge = map(_counts, (members, edges), (self.graph.n_node, self.graph.n_edge))
        senders, receivers = (ends[edges] for ends in ends_of(self.graph))
        remote, senders = self.device[senders] != index, self.row[senders]
        asked = self._requests_of(edges[remote])
        senders[remote], slots = self._index[asked], np.empty(len(edges), np.int64)
        slots[remote] = self._round[asked] * self._room + _ranks(self._round[asked])
        free = np.ones(rounds * self._room, bool)  # a local edge can go in any round
        free[slots[remote]] = False
        slots[~remote] = np.flatnonzero(free)[: np.count_nonzero(~remote)]

        def lay_out(rows: np.ndarray, padding: int = 0) -> np.ndarray:
            table = np.full((len(free), *rows.shape[1:]), padding, rows.dtype)
            table[slots] = rows
            return table

        # A padding edge is a self-loop on the last row.
        graph = jraph.GraphsTuple(
            nodes=features.take(members, size, entries),
            edges=jax.tree.map(lambda table: lay_out(np.asarray(table)[edges]), self.graph.edges),
            senders=lay_out(senders, size - 1),
            receivers=lay_out(self.row[receivers], size - 1),
            globals=self.graph.globals,
            n_node=n_node,
            n_edge=n_edge,
        )
        for name in ("nodes", "edges"):
            check_finite(f"device {index}'s shard of graph.{name}", getattr(graph, name))
        real, ids = (extend(x, size) for x in (node_mask[members], members.astype(np.int32)))
        return Partition(
            graph, real, lay_out(edge_mask[edges]), ids, self.mesh, self._offers[index]
        )


def _ranks(groups: np.ndarray) -> np.ndarray:
    """How many earlier entries lie in the same group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _counts(indices: np.ndarray, sizes: Any) -> np.ndarray:
    """How many of the sorted `indices` lie in each of the runs with those `sizes`."""
    stops = np.searchsorted(indices, np.cumsum(np.asarray(sizes)))
    return np.diff(stops, prepend=0).astype(np.int32)
