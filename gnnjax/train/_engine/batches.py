"""From a graph or a sampler, and some examples, to the batches that the devices work on.

There are three ways to make a batch:

- The whole graph lies on one device, and a batch only says which rows are its examples.
- The whole graph is sharded over a mesh, and each device gets the examples of its own nodes.
- A sampler extracts a subgraph around the examples, one for each device.
"""

import copy
import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, is_float
from gnnjax._memory import USE_A_SAMPLER, check_fits, count_bytes
from gnnjax.graph import count_nodes
from gnnjax.graph._check import ends_of
from gnnjax.graph._hops import Hop, prepare_hop
from gnnjax.graph._prepare import laid_out
from gnnjax.graph._rows import Rows, extend
from gnnjax.graph._sparse import is_sparse, to_matrix
from gnnjax.parallel._mesh import flatten, place
from gnnjax.parallel._partition import Placement, with_remote_senders
from gnnjax.sample import Batch, GraphSampler, Sampler
from gnnjax.tasks import Examples
from gnnjax.train._engine.inputs import OFFERS, Inputs, infer_row_kind, make_offers
from gnnjax.train._engine.readout import EdgeRows

Source: TypeAlias = jraph.GraphsTuple | Sampler
Item = TypeVar("Item")
_MAX_CUT_EXAMPLES = 4096  # how many examples prediction gives a cutter at once
_MAX_END_FEATURES = 256  # each edge gets a copy of its endpoints', so wider ones fill the memory


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeviceBatch:
    """What one device works on. For a mesh, every array has the device as its first axis.

    Attributes:
        graph: The model's first argument.
        inputs: The keyword arguments that the model and the readout may take.
        rows: [M] or [M, 2], each example's nodes in `graph`, or its index among the graphs there.
            For edges it is an `EdgeRows`.
        example_ids: [M], each example's index among all the examples.
        mask: [M], false where those two are padding.
        labels: The examples' labels, if they have any.
        required: The names of the inputs that the model gets whether it names them or not.
        num_targets: If set, the model need only give a row for that many of the first nodes.
        sampled_hops: As in `sample.Batch`, if the model names them.
    """

    graph: jraph.GraphsTuple
    inputs: Inputs
    rows: Any
    example_ids: Tensor
    mask: Tensor
    labels: Any
    required: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    num_targets: int | None = dataclasses.field(default=None, metadata={"static": True})
    sampled_hops: tuple[Hop, ...] | None = None


@dataclasses.dataclass(eq=False, kw_only=True)
class Batches:
    """Makes the batches for any examples of one graph. Many runs can share one.

    Attributes:
        source: The whole graph, or a sampler of mini-batches.
        of: What an example is, as in `Task`.
        user_inputs: The user's keyword arguments for the model.
        required: The names of those that the model must take.
        offers: The names of the `OFFERS` to add to them.
        uncut: The names of the inputs that are never sliced, since samplers supply their own.
        mesh: The devices, if there are several.
        cutter: For a source that is a whole graph, a sampler that extracts just the subgraph on
            which some nodes' outputs depend. It saves work, and does not change the number of
            updates.
        prepare: Whether to lay out the graph, or each mini-batch, for the fast kernels.
        trims: Whether the model takes a batch's `sampled_hops`.
        hidden_edges: For an edge-level task, the edge features, if the model's graph lacks them.
    """

    source: Source
    of: str
    user_inputs: Inputs
    required: Collection[str]
    offers: Collection[str]
    uncut: Collection[str] = ()
    mesh: Mesh | None = None
    cutter: Sampler | None = None
    prepare: bool = False
    trims: bool = False
    hidden_edges: Any = None
    _memo: dict = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.mesh is not None:
            self.mesh = flatten(self.mesh)
        self._check_combination()
        offers = {*self.offers, *(OFFERS.keys() & self.user_inputs.keys())}
        if self.is_sharded:
            offers.add("node_mask")  # shards are padded to one size
        self.inputs = self.user_inputs | make_offers(self.graph, self.user_inputs, sorted(offers))

    @property
    def graph(self) -> jraph.GraphsTuple:
        """The whole graph, on the host."""
        return self.source.graph if isinstance(self.source, Sampler) else self.source

    @property
    def sampler(self) -> Sampler | None:
        """The sampler of mini-batches, or else the cutter, if there is one."""
        return self.source if isinstance(self.source, Sampler) else self.cutter

    @property
    def are_mini_batches(self) -> bool:
        """Whether an epoch has many batches, and so many updates."""
        return isinstance(self.source, Sampler)

    @property
    def is_sharded(self) -> bool:
        """Whether the whole graph is sharded over a mesh, with some nodes on each device."""
        return self.mesh is not None and self.sampler is None

    @property
    def num_devices(self) -> int:
        """The number of devices that share each batch."""
        return 1 if self.mesh is None else self.mesh.size

    @cached_property
    def num_nodes(self) -> int:
        """The number of nodes in the whole graph."""
        return count_nodes(self.graph)

    @cached_property
    def row_kinds(self) -> dict[str, str | None]:
        """What each input has a row for, so that it can be sliced along with the graph."""
        may_be_graphs = isinstance(self.sampler, GraphSampler)
        return {
            name: OFFERS.get(name) or infer_row_kind(name, value, self.graph, may_be_graphs)
            for name, value in self.inputs.items()
            if name not in self.uncut
        }

    def compute_once(self, key: Hashable, compute: Callable[[], Item]) -> Item:
        """Returns `compute()`, and remembers it under `key` for the other runs on these batches."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def for_nodes(self) -> "Batches":
        """Returns batches of the same graph whose examples [M] are nodes, and not edges."""
        if self.of != "edges":
            return self
        of_nodes = copy.copy(self)  # unlike `replace`, it keeps what is already on the device
        of_nodes.of = "nodes"
        return of_nodes

    def take_edges(self, edge_ids: np.ndarray) -> EdgeRows:
        """Returns the endpoints of some edges, as nodes of the whole graph, with their features."""
        return self._make_edge_rows(edge_ids, self._find_nodes(edge_ids))

    def make_full_batch(
        self, examples: Examples, size: int | None = None, every_node: bool = False
    ) -> DeviceBatch:
        """Makes one batch of all the examples, padded to `size`.

        With `every_node`, the cutter is not used, so the model gives a row for every node.
        """
        count = len(examples.rows)
        return self._make_batch(examples, np.arange(count), size or count, every_node)

    def iterate(
        self, examples: Examples, rng: np.random.Generator | None = None
    ) -> Iterator[DeviceBatch]:
        """Yields batches that cover the examples. With an `rng`, mini-batches are shuffled."""
        if self.are_mini_batches:
            yield from self._iterate_mini_batches(examples, rng)
            return
        count = len(examples.rows)
        size = count
        if self._can_cut(examples):
            size = min(count, _MAX_CUT_EXAMPLES)
        for first in range(0, count, size):
            yield self._make_batch(examples, np.arange(first, min(first + size, count)), size)

    def group_examples(
        self, examples: Examples, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """Divides the examples into mini-batches of `size`, and returns each one's example ids."""
        rows = examples.rows
        sampler: Any = self.source
        if self.of == "graphs":
            return sampler.pack(rows, size, rng)
        if not self._are_nodes(examples) or len(np.unique(rows)) < len(rows):
            # A sampler groups distinct nodes, so all else is grouped in the plain way.
            return Sampler.groups(sampler, np.arange(len(rows)), size, rng)
        order = np.argsort(rows)
        node_groups = sampler.groups(rows, size, rng)
        return [order[np.searchsorted(rows, nodes, sorter=order)] for nodes in node_groups]

    def slice_inputs(self, batch: Batch) -> Inputs:
        """Returns the inputs for a sampler's batch: its own, and its rows of the whole graph's."""
        ids_by_kind = {"nodes": batch.node_ids, "edges": batch.edge_ids, "graphs": batch.graphs}
        sliced = {}
        for name, kind in self.row_kinds.items():
            if kind is None:
                sliced[name] = self.inputs[name]
                continue
            ids = ids_by_kind[kind]
            if ids is not None:
                real_ids = np.asarray(ids)[ids >= 0]
                sliced[name] = self._row_readers[name].take(real_ids, len(ids))
            elif name == "graph_mask":
                # A sample of nodes is one graph, and its padding is another.
                sliced[name] = np.arange(len(batch.graph.n_node)) == 0
            elif name in self.user_inputs:
                raise ValueError(
                    f"inputs[{name!r}] cannot be sliced, because the sampler's batches lack "
                    f"{kind[:-1]}_ids"
                )
        return batch.inputs | sliced

    def _iterate_mini_batches(
        self, examples: Examples, rng: np.random.Generator | None
    ) -> Iterator[DeviceBatch]:
        """Yields the sampler's mini-batches, each divided evenly among the devices.

        `rng` shuffles the examples and seeds the sampling. With None, the batches are the same in
        every call.
        """
        size = self.source.batch_size // self.num_devices
        groups = self.group_examples(examples, size, rng)
        seed = 0 if rng is None else int(rng.integers(2**63))
        # In the last step, some devices may have no examples left.
        groups += [np.zeros(0, int)] * (-len(groups) % self.num_devices)

        def cut(first: int, device: int) -> DeviceBatch:
            # Each group has its own generator, since a process samples only for its own devices.
            index = first + device
            own_rng = np.random.default_rng([seed, index])
            return self._cut_batch(examples, groups[index], size, own_rng)

        for first in range(0, len(groups), self.num_devices):
            yield self._stack_by_device(partial(cut, first))

    def _are_nodes(self, examples: Examples) -> bool:
        """Tells whether the examples are single nodes, and not edges, pairs or graphs."""
        return self.of not in ("edges", "graphs") and examples.rows.ndim == 1

    def _find_nodes(self, rows: np.ndarray) -> np.ndarray:
        """Converts edges [M] to their endpoints [M, 2]. Other examples' `rows` stay as they are."""
        if self.of != "edges":
            return rows
        return self._ends[rows]

    def _can_cut(self, examples: Examples) -> bool:
        """Tells whether `self.sampler` can extract a subgraph for a batch of these examples.

        That needs a sampler or a cutter, and either examples that are single nodes or a mesh.
        """
        if self.sampler is None:
            return False
        # Other examples touch most nodes, so a subgraph is useful only as a way to use a mesh.
        return self._are_nodes(examples) or self.mesh is not None

    def _make_batch(
        self, examples: Examples, example_ids: np.ndarray, size: int, every_node: bool = False
    ) -> DeviceBatch:
        """Makes one batch of the chosen examples from the whole graph, padded to `size`.

        With a cutter, the batch holds only the nodes that those examples need, unless `every_node`
        is set. A sharded batch ignores `size`, and is padded to the largest device's shard.
        """
        if self._can_cut(examples) and not every_node:
            groups = np.array_split(example_ids, self.num_devices)
            size_per_device = -(-size // self.num_devices)
            rng = np.random.default_rng(0)
            return self._stack_by_device(
                lambda device: self._cut_batch(examples, groups[device], size_per_device, rng)
            )
        if self.mesh is not None:
            return self._make_sharded_batch(self.mesh, examples, example_ids)
        graph, inputs = self._whole_on_device
        rows = self._find_nodes(examples.rows[example_ids])
        padded = self._pad_examples(examples, example_ids, rows, size)
        return DeviceBatch(graph, inputs, **padded, required=tuple(self.required))

    def _make_sharded_batch(
        self, mesh: Mesh, examples: Examples, example_ids: np.ndarray
    ) -> DeviceBatch:
        """Makes one batch of the chosen examples on the graph that is sharded over the mesh.

        `example_ids` index `examples`. Each device's shard of them is padded to the largest shard.
        """
        placement, graph, inputs = self._whole_on_mesh
        if self._are_nodes(examples):
            # A node is an example of the device that holds it.
            devices = placement.device[examples.rows[example_ids]]
            groups = [example_ids[devices == device] for device in range(self.num_devices)]
            row_of_node = placement.row
        else:
            # A pair's nodes may lie anywhere, so it indexes the rows gathered from all devices.
            groups = np.array_split(example_ids, self.num_devices)
            row_of_node = placement.device * placement.size + placement.row
        size = max(map(len, groups))

        def pad_group(device: int) -> dict[str, Any]:
            group = groups[device]
            nodes = self._find_nodes(examples.rows[group])
            return self._pad_examples(examples, group, row_of_node[nodes], size)

        return DeviceBatch(graph, inputs, **place(mesh, pad_group), required=tuple(self.required))

    def _cut_batch(
        self, examples: Examples, example_ids: np.ndarray, size: int, rng: np.random.Generator
    ) -> DeviceBatch:
        """Has the sampler extract one device's subgraph around the chosen examples.

        `example_ids` index `examples`, and may be empty. They are padded to `size`, or for single
        nodes to the subgraph's number of targets if that is larger.
        """
        sampler: Any = self.sampler
        # A device with no example runs on one that is masked out, since a norm of no rows is NaN.
        rows = self._find_nodes(examples.rows[example_ids if len(example_ids) else [0]])
        if self.of == "graphs":
            batch = sampler.take(rows, size)
            rows = np.arange(len(rows))
            num_targets = None
        else:
            first_uses = np.sort(np.unique(rows, return_index=True)[1])
            distinct_nodes = rows.ravel()[first_uses]
            nodes_per_example = rows[0].size
            batch = sampler.cut(distinct_nodes, size * nodes_per_example, rng)
            rows = _locate_targets(batch, rows)
            num_targets = len(batch.nodes)
            if rows.ndim == 1:
                # A batch of whole graphs has more nodes than `size`, and each may be an example.
                size = max(size, num_targets)

        from_sampler = batch.inputs.keys() - {*OFFERS, *sampler.optional_inputs}
        return DeviceBatch(
            self._lay_out(batch.graph),
            self.slice_inputs(batch),
            **self._pad_examples(examples, example_ids, rows, size),
            required=tuple(sorted({*self.required, *from_sampler})),
            num_targets=num_targets,
            sampled_hops=self._take_hops(batch),
        )

    def _pad_examples(
        self, examples: Examples, example_ids: np.ndarray, rows: np.ndarray, size: int
    ) -> dict[str, Any]:
        """Returns the fields of a `DeviceBatch` that have a row for each example, padded to `size`.

        The keys are "rows", "example_ids", "mask" and "labels", which is None if there are none.
        `example_ids` index `examples`, and `rows` says where those lie in the batch's graph.
        """
        padded_ids = extend(example_ids.astype(np.int32), size)
        padded_rows: Any = extend(rows.astype(np.int32), size)
        if self.of == "edges":
            padded_rows = self._make_edge_rows(examples.rows[example_ids], padded_rows)
        return {
            "rows": padded_rows,
            "example_ids": padded_ids,
            "mask": np.arange(size) < len(example_ids),
            # The padding gets the first example's label, so that no loss sees an invalid one.
            "labels": None if examples.labels is None else examples.labels[padded_ids],
        }

    def _make_edge_rows(self, edge_ids: np.ndarray, ends: np.ndarray) -> EdgeRows:
        """Joins some edges' endpoints in a batch to their features, which are padded to match."""
        size = len(ends)
        end_features = None
        if self._narrow_features is not None:
            end_features = extend(self._narrow_features[self._find_nodes(edge_ids)], size)
        return EdgeRows(ends, self._edge_reader.take(edge_ids, size), end_features)

    @cached_property
    def _narrow_features(self) -> np.ndarray | None:
        """The nodes' features as a dense [N, F], or None if they are wide or no table of floats."""
        nodes = self.graph.nodes
        shape: tuple[int, ...] = getattr(nodes, "shape", ())
        if len(shape) != 2 or shape[1] > _MAX_END_FEATURES or not is_float(nodes):
            return None
        if is_sparse(nodes):
            return to_matrix(nodes).toarray().astype(nodes.dtype)
        return np.asarray(nodes)

    @cached_property
    def _ends(self) -> np.ndarray:
        """The sender and the receiver [E, 2] of each edge of the whole graph."""
        return np.stack(ends_of(self.graph), axis=1)

    @cached_property
    def _edge_reader(self) -> Rows:
        """A reader of chosen rows of the whole graph's edge features."""
        if self.hidden_edges is not None:
            return Rows(self.hidden_edges)
        return Rows(self.graph.edges)

    @cached_property
    def _row_readers(self) -> dict[str, Rows]:
        """A reader of chosen rows for each input that is sliced along with the graph."""
        return {name: Rows(self.inputs[name]) for name, kind in self.row_kinds.items() if kind}

    @cached_property
    def _whole_on_device(self) -> tuple[jraph.GraphsTuple, Inputs]:
        """The whole graph and its inputs, copied to the device once."""
        check_fits("the whole graph", count_bytes(self.graph), USE_A_SAMPLER)
        return jax.device_put((self._lay_out(self.graph), self.inputs))

    @cached_property
    def _whole_on_mesh(self) -> tuple[Placement, jraph.GraphsTuple, Inputs]:
        """The tuple (placement, graph, inputs), with the graph and its inputs sharded on the mesh.

        The placement gives each node's device and row. An input with a row for neither each node
        nor each edge is copied to every device.
        """
        assert self.mesh is not None
        kinds = self.row_kinds
        of_nodes = {name: self.inputs[name] for name in kinds if kinds[name] == "nodes"}
        of_edges = {name: self.inputs[name] for name in kinds if kinds[name] == "edges"}
        others = {name: self.inputs[name] for name in kinds.keys() - {*of_nodes, *of_edges}}

        # The inputs travel beside the features, so that they are sharded in the same way.
        loaded = self.graph._replace(
            nodes=(self.graph.nodes, of_nodes), edges=(self.graph.edges, of_edges)
        )
        placement = Placement(loaded, self.mesh)
        shards = with_remote_senders(placement.place(None, None))
        nodes, of_nodes = shards.nodes
        edges, of_edges = shards.edges
        replicated = place(self.mesh, lambda _: others)
        graph = shards._replace(nodes=nodes, edges=edges)
        return placement, graph, of_nodes | of_edges | replicated

    def _lay_out(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        """Applies `graph.prepare`, if that was asked for and has not been done."""
        if not self.prepare or hasattr(graph, "layout"):
            return graph
        return laid_out(graph, None, None, tiles=jax.default_backend() != "cpu")

    def _take_hops(self, batch: Batch) -> tuple[Hop, ...] | None:
        """Returns a batch's hops for a model that takes them, laid out as its graph is."""
        if not self.trims or batch.sampled_hops is None:
            return None
        if not self.prepare:
            return batch.sampled_hops
        tiles = jax.default_backend() != "cpu"
        return tuple(prepare_hop(hop, tiles=tiles) for hop in batch.sampled_hops)

    def _stack_by_device(self, make_batch: Callable[..., DeviceBatch]) -> DeviceBatch:
        """Calls `make_batch(device)` for each device, and stacks the results if there is a mesh."""
        if self.mesh is None:
            return make_batch(0)
        return place(self.mesh, make_batch)

    def _check_combination(self) -> None:
        """Refuses a source, a mesh and a kind of example that do not go together."""
        is_divided = self.are_mini_batches or self.mesh is not None
        if self.of == "graphs" and is_divided and not isinstance(self.source, GraphSampler):
            raise TypeError(
                "a graph-level task needs a sample.GraphSampler to use mini-batches or a mesh"
            )
        if self.is_sharded and self.prepare:
            raise ValueError("prepare does not apply to a graph that is sharded over a mesh")
        if self.are_mini_batches and self.source.batch_size % self.num_devices:
            size = self.source.batch_size
            raise ValueError(
                f"a batch of {size} cannot be split over the mesh's {self.num_devices} devices; "
                f"make batch_size a multiple of that, such as {size + -size % self.num_devices}"
            )


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yields the items, and makes each next one in a thread while the caller uses the last."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, items, None)
            yield item


def collect_rows(parts: Iterator[tuple], count: int) -> np.ndarray:
    """Assembles one table of `count` rows on the host from the batches' results.

    Each part is a batch's rows, their indices in the table, and the mask of the real ones.
    """
    table = None
    for rows, indices, mask in map(jax.device_get, parts):
        if table is None:
            table = np.empty((count, rows.shape[1]), rows.dtype)
        table[indices[mask]] = rows[: len(mask)][mask]
    assert table is not None
    return table


def _locate_targets(batch: Batch, nodes: np.ndarray) -> np.ndarray:
    """Converts indices of the whole graph's nodes to their rows among a batch's targets.

    The targets are `batch.nodes`, and each of `nodes` must be a real one. The result has the shape
    of `nodes`.
    """
    targets = np.asarray(batch.nodes)
    real_rows = np.flatnonzero(batch.mask)
    rows_by_node = real_rows[np.argsort(targets[real_rows])]
    return rows_by_node[np.searchsorted(targets[rows_by_node], nodes)]
