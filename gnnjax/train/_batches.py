"""From a graph or a sampler, and some examples, to the batches that the devices work on."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import Tensor
from gnnjax._memory import USE_A_SAMPLER, check_fits, count_bytes
from gnnjax.graph import count_nodes
from gnnjax.graph._prepare import laid_out
from gnnjax.graph._rows import Rows, extend
from gnnjax.parallel._mesh import flatten, place
from gnnjax.parallel._partition import Placement, with_remote_senders
from gnnjax.sample import Batch, GraphSampler, Sampler
from gnnjax.tasks import Examples
from gnnjax.train._contract import OFFERS, Inputs, offers, rows_of_input

Source: TypeAlias = jraph.GraphsTuple | Sampler
Item = TypeVar("Item")
_MOST_CUT = 4096  # examples that prediction gives a cutter at once


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeviceBatch:
    """What one device works on. For a mesh, every array has the device as its first axis.

    Attributes:
        graph: The model's first argument.
        inputs: Its keyword arguments, and what a module may ask for.
        rows: [M] or [M, 2], each example's nodes in `graph`, or its place among the graphs.
        places: [M], where each lies among all the examples.
        mask: [M], false where those two are padding.
        labels: The examples' labels, if they have any.
        required: The names of the inputs that the model gets whether it names them or not.
        targets: If set, only that many of the first nodes need a row of the model's output.
    """

    graph: jraph.GraphsTuple
    inputs: Inputs
    rows: Tensor
    places: Tensor
    mask: Tensor
    labels: Any
    required: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    targets: int | None = dataclasses.field(default=None, metadata={"static": True})


@dataclasses.dataclass(eq=False)
class Batches:
    """Makes the batches for any examples of one graph: whole, sampled, or spread over a mesh.

    Attributes:
        source: The graph, or a sampler of mini-batches.
        of: What an example is, as in `Task`.
        given: The user's inputs.
        required: The names of those that the model must take.
        asked: The names of the contract's offers to add.
        mesh: The devices, if there are several.
        cutter: For a source that is a whole graph: cuts out what some nodes' outputs depend on.
        prepare: Whether to lay out the graph, or each batch.
        checked: What `_checks` has found for each model on these batches, to do so only once.
    """

    source: Source
    of: str
    given: Inputs
    required: Collection[str]
    asked: Collection[str]
    mesh: Mesh | None = None
    cutter: Sampler | None = None
    prepare: bool = False
    checked: dict = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        source = self.source
        self.mesh = None if self.mesh is None else flatten(self.mesh)
        self.devices = 1 if self.mesh is None else self.mesh.size
        self.streams = isinstance(source, Sampler)
        self.sampler = source if isinstance(source, Sampler) else self.cutter
        self.graph = source.graph if isinstance(source, Sampler) else source
        self.num_nodes = count_nodes(self.graph)
        self.spreads = self.mesh is not None and self.sampler is None
        self._check()
        offered = {*self.asked, *(OFFERS.keys() & self.given.keys())}
        offered |= {"node_mask"} if self.spreads else set()
        self.inputs = self.given | offers(self.graph, self.given, sorted(offered))

    @cached_property
    def row_kinds(self) -> dict[str, str | None]:
        """What each input has a row for, so that it can be cut with the graph."""
        of_graphs = isinstance(self.sampler, GraphSampler)
        return {
            name: OFFERS.get(name) or rows_of_input(name, value, self.graph, of_graphs)
            for name, value in self.inputs.items()
            if name != "context"  # samplers make their own
        }

    def identity(self) -> tuple:
        """What a checkpoint must have been made with."""
        settings = [getattr(self.sampler, x, None) for x in ("batch_size", "fanout", "context")]
        return self.graph, self.given, settings

    def whole(
        self, examples: Examples, size: int | None = None, every_node: bool = False
    ) -> DeviceBatch:
        """All the examples at once, padded to `size`. With `every_node`, no node is cut away."""
        return self._at_once(examples, np.arange(len(examples.rows)), size, every_node)

    def each(
        self, examples: Examples, rng: np.random.Generator | None = None
    ) -> Iterator[DeviceBatch]:
        """Batches that cover the examples. A sampler's are shuffled if there is a generator."""
        count = len(examples.rows)
        if not self.streams:
            size = min(count, _MOST_CUT) if self._cuts(examples) else count
            for first in range(0, count, size):
                yield self._at_once(examples, np.arange(first, min(first + size, count)), size)
            return
        size = self.source.batch_size // self.devices
        groups = self.groups(examples, size, rng)
        seed = 0 if rng is None else int(rng.integers(2**63))
        groups += [np.zeros(0, int)] * (-len(groups) % self.devices)

        def cut(index: int) -> DeviceBatch:  # a process cuts only those of its own devices
            return self._cut(examples, groups[index], size, np.random.default_rng([seed, index]))

        for first in range(0, len(groups), self.devices):
            yield self._placed(lambda device, first=first: cut(first + device))

    def groups(
        self, examples: Examples, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """For each mini-batch, the places of its examples among all of them."""
        rows, sampler = examples.rows, self.source
        if self.of == "graphs":
            return sampler.pack(rows, size, rng)  # type: ignore[union-attr]
        if rows.ndim > 1 or len(np.unique(rows)) < len(rows):
            return Sampler.groups(sampler, np.arange(len(rows)), size, rng)
        order = np.argsort(rows)  # the sampler knows which nodes go together
        groups = sampler.groups(rows, size, rng)
        return [order[np.searchsorted(rows, nodes, sorter=order)] for nodes in groups]

    def inputs_of(self, batch: Batch) -> Inputs:
        """The inputs that go with a sampler's batch: its own, and the rows of ours."""
        ids = {"nodes": batch.node_ids, "edges": batch.edge_ids, "graphs": batch.graphs}
        found = {}
        for name, kind in self.row_kinds.items():
            if kind is None:
                found[name] = self.inputs[name]
            elif (rows := ids[kind]) is not None:
                found[name] = self._readers[name].take(np.asarray(rows)[rows >= 0], len(rows))
            elif name == "graph_mask":  # a sample of nodes is one graph, and the padding another
                found[name] = np.arange(len(batch.graph.n_node)) == 0
            elif name in self.given:
                raise ValueError(
                    f"inputs[{name!r}] cannot be cut: the batches lack {kind[:-1]}_ids"
                )
        return batch.inputs | found

    @cached_property
    def _readers(self) -> dict[str, Rows]:
        return {name: Rows(self.inputs[name]) for name, kind in self.row_kinds.items() if kind}

    def _cuts(self, examples: Examples) -> bool:
        of_nodes = self.of != "graphs" and examples.rows.ndim == 1
        return self.sampler is not None and (self.mesh is not None or of_nodes)

    def _at_once(
        self, examples: Examples, places: np.ndarray, size: int | None, every_node: bool = False
    ) -> DeviceBatch:
        size, required = len(places) if size is None else size, tuple(self.required)
        if self._cuts(examples) and not every_node:
            groups, rng = np.array_split(places, self.devices), np.random.default_rng(0)
            each = -(-size // self.devices)
            return self._placed(lambda device: self._cut(examples, groups[device], each, rng))
        if self.mesh is None:
            rows = _padded(examples, places, examples.rows[places], size)
            return DeviceBatch(*self._on_device, *rows, required)
        placement, graph, inputs = self._on_mesh
        device, row = placement.device, placement.row
        if examples.rows.ndim == 1:
            groups = [places[device[examples.rows[places]] == i] for i in range(self.devices)]
        else:  # every device gets all the nodes' rows
            groups, row = np.array_split(places, self.devices), device * placement.size + row
        size = max(map(len, groups))
        placed: tuple[Any, Any, Any, Any] = place(
            self.mesh, lambda i: _padded(examples, groups[i], row[examples.rows[groups[i]]], size)
        )
        return DeviceBatch(graph, inputs, *placed, required)

    @cached_property
    def _on_device(self) -> tuple[jraph.GraphsTuple, Inputs]:
        check_fits("the whole graph", count_bytes(self.graph), USE_A_SAMPLER)
        return jax.device_put((self._prepared(self.graph), self.inputs))

    @cached_property
    def _on_mesh(self) -> tuple[Placement, jraph.GraphsTuple, Inputs]:
        """Where each node goes, and the devices' shares. Inputs travel beside the features."""
        assert self.mesh is not None
        inputs: dict[str | None, Inputs] = {"nodes": {}, "edges": {}, None: {}}
        for name, kind in self.row_kinds.items():
            inputs[kind if kind in inputs else None][name] = self.inputs[name]
        nodes, edges = (self.graph.nodes, inputs["nodes"]), (self.graph.edges, inputs["edges"])
        placement = Placement(self.graph._replace(nodes=nodes, edges=edges), self.mesh)
        shares = with_remote_senders(placement.place(None, None))
        (nodes, of_nodes), (edges, of_edges) = shares.nodes, shares.edges
        common = place(self.mesh, lambda _: inputs[None])
        return placement, shares._replace(nodes=nodes, edges=edges), of_nodes | of_edges | common

    def _prepared(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        if not self.prepare or hasattr(graph, "layout"):
            return graph
        return laid_out(graph, None, None, tiles=jax.default_backend() != "cpu")

    def _placed(self, batch_of: Callable[..., DeviceBatch]) -> DeviceBatch:
        return batch_of(0) if self.mesh is None else place(self.mesh, batch_of)

    def _cut(
        self, examples: Examples, places: np.ndarray, size: int, rng: np.random.Generator
    ) -> DeviceBatch:
        # A device with no example runs on one that does not count: a norm of no rows is NaN.
        rows, targets = examples.rows[places if len(places) else [0]], None
        sampler: Any = self.sampler
        if self.of == "graphs":
            batch, rows = sampler.take(rows, size), np.arange(len(rows))
        else:
            nodes = rows.ravel()[np.sort(np.unique(rows, return_index=True)[1])]
            batch = sampler.cut(nodes, size * rows[0].size, rng)
            rows, targets = _rows_in(batch, rows), len(batch.nodes)
            size = max(size, targets) if rows.ndim == 1 else size
        required = {*self.required, *(batch.inputs.keys() - {*OFFERS, "smoothed"})}
        graph, rest = self._prepared(batch.graph), _padded(examples, places, rows, size)
        return DeviceBatch(graph, self.inputs_of(batch), *rest, tuple(sorted(required)), targets)

    def _check(self) -> None:
        divided = self.streams or self.mesh is not None
        if self.of == "graphs" and divided and not isinstance(self.source, GraphSampler):
            raise TypeError("mini-batches and meshes take whole graphs from a sample.GraphSampler")
        if "context" in self.given and divided and self.cutter is None:
            raise ValueError(
                "a context holds indices of nodes, so it cannot be cut as an input; "
                "give it to a sample.ContextSampler or a GraphSampler"
            )
        if self.spreads and self.prepare:
            raise ValueError("prepare does not apply to a graph that is spread over a mesh")
        if self.streams and (size := self.source.batch_size) % self.devices:
            raise ValueError(
                f"a batch of {size} cannot be split over the mesh's {self.devices} devices; "
                f"make batch_size a multiple of that, such as {size + -size % self.devices}"
            )


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next item in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def collect(parts: Iterator[tuple], count: int) -> np.ndarray:
    """One table from each batch's rows, with their places in it and the mask of the real ones."""
    table = None
    for rows, places, mask in map(jax.device_get, parts):
        table = np.empty((count, rows.shape[1]), rows.dtype) if table is None else table
        table[places[mask]] = rows[: len(mask)][mask]
    assert table is not None
    return table


def _rows_in(batch: Batch, nodes: np.ndarray) -> np.ndarray:
    """Where some of the whole graph's nodes lie among a batch's targets."""
    real = np.flatnonzero(batch.mask)
    real = real[np.argsort(np.asarray(batch.nodes)[real])]
    return real[np.searchsorted(np.asarray(batch.nodes)[real], nodes)]


def _padded(
    examples: Examples, places: np.ndarray, rows: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
    """A `DeviceBatch`'s rows, places, mask and labels. Padding has the first example's label."""
    mask = np.arange(size) < len(places)
    rows, places = (extend(x.astype(np.int32), size) for x in (rows, places))
    return rows, places, mask, None if examples.labels is None else examples.labels[places]
