"""From a graph or a sampler, and some examples, to what the devices work on."""

import copy
from collections.abc import Callable, Iterator
from typing import TypeAlias

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._memory import USE_A_SAMPLER, check_fits, count_bytes
from gnnjax.graph._check import count_nodes
from gnnjax.graph._prepare import prepare
from gnnjax.graph._rows import extend
from gnnjax.nn._base import accepted
from gnnjax.parallel._mesh import everywhere, flatten, place
from gnnjax.parallel._partition import Placement, with_remote_senders
from gnnjax.sample import Batch, GraphSampler, Sampler
from gnnjax.tasks._task import Examples, Task
from gnnjax.train._engine.bound import BoundModel, DeviceBatch, Inputs
from gnnjax.train._engine.state import Static

Source: TypeAlias = jraph.GraphsTuple | Sampler
_OPTIONAL = ("node_mask", "edge_mask", "smoothed")  # left out for a model that does not take them
_MOST_CUT = 4096  # examples that prediction gives a cutter at once


class Feed:
    """Binds a model to any of a task's examples.

    Args:
        cutter: For a source that is a whole graph: cuts out what some nodes' outputs depend on.
        prepare: Whether to lay out the graph, or each batch.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        source: Source,
        inputs: Inputs,
        mesh: Mesh | None,
        *,
        cutter: Sampler | None,
        prepare: bool,
    ) -> None:
        self.model, self.task, self.inputs, self._prepare = model, task, inputs, prepare
        self.mesh = None if mesh is None else flatten(mesh)
        self.devices = 1 if self.mesh is None else self.mesh.size
        self.sharding = None if self.mesh is None else everywhere(self.mesh)
        self.streams = isinstance(source, Sampler)
        self.sampler = source if isinstance(source, Sampler) else cutter
        self.graph = source.graph if isinstance(source, Sampler) else source
        self.num_nodes = count_nodes(self.graph)
        self._on_device: list = []  # filled when first needed, and shared with copies
        if task.of == "graphs" and not isinstance(source, GraphSampler) and (self.streams or mesh):
            raise TypeError("mini-batches and meshes take whole graphs from a sample.GraphSampler")
        if isinstance(source, Sampler):
            self._check_sampler(source)
        elif self.mesh is not None and cutter is None:
            self._partition(self.mesh)

    def with_settings(self, model: nn.Module, task: Task) -> "Feed":
        """For other settings of the same model and task."""
        feed = copy.copy(self)
        feed.model, feed.task = model, task
        return feed

    def identity(self) -> tuple:
        """What a checkpoint must have been made with."""
        batches = [
            getattr(self.sampler, name, None) for name in ("batch_size", "fanout", "context")
        ]
        return self.model, self.graph, self.inputs, batches

    def whole(
        self, examples: Examples, size: int | None = None, every_node: bool = False
    ) -> BoundModel:
        """All the examples at once, padded to `size`. With `every_node`, none is cut away."""
        return self._at_once(examples, np.arange(len(examples.rows)), size, every_node)

    def batches(
        self, examples: Examples, rng: np.random.Generator | None = None
    ) -> Iterator[BoundModel]:
        """Mini-batches if there is a sampler, shuffled if there is a generator."""
        count = len(examples.rows)
        if not self.streams:
            size = min(count, _MOST_CUT) if self._cuts(examples) else count
            for first in range(0, count, size):
                yield self._at_once(examples, np.arange(first, min(first + size, count)), size)
            return
        assert self.sampler is not None
        size = self.sampler.batch_size // self.devices
        groups = self.groups(examples, size, rng)
        seed = 0 if rng is None else int(rng.integers(2**63))
        groups += [np.zeros(0, int)] * (-len(groups) % self.devices)

        def cut(index: int) -> DeviceBatch:  # a process cuts only those of its own devices
            return self._cut(examples, groups[index], size, np.random.default_rng([seed, index]))

        for first in range(0, len(groups), self.devices):
            yield self._bind(lambda device, first=first: cut(first + device))

    def groups(
        self, examples: Examples, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """The places among the examples of each mini-batch's."""
        rows, sampler = examples.rows, self.sampler
        assert sampler is not None
        if self.task.of == "graphs":
            assert isinstance(sampler, GraphSampler)
            return sampler.pack(rows, size, rng)
        if rows.ndim == 1 and len(np.unique(rows)) == len(
            rows
        ):  # the sampler knows what goes together
            order = np.argsort(rows)
            return [
                order[np.searchsorted(rows, g, sorter=order)]
                for g in sampler.groups(rows, size, rng)
            ]
        return Sampler.groups(sampler, np.arange(len(rows)), size, rng)

    def _cuts(self, examples: Examples) -> bool:
        of_nodes = self.task.of != "graphs" and examples.rows.ndim == 1
        return self.sampler is not None and (self.mesh is not None or of_nodes)

    def _at_once(
        self, examples: Examples, places: np.ndarray, size: int | None, every_node: bool = False
    ) -> BoundModel:
        size = len(places) if size is None else size
        if self._cuts(examples) and not every_node:
            groups, rng = np.array_split(places, self.devices), np.random.default_rng(0)
            each = -(-size // self.devices)
            return self._bind(lambda device: self._cut(examples, groups[device], each, rng))
        if self.mesh is None:
            if not self._on_device:
                check_fits("the whole graph", count_bytes(self.graph), USE_A_SAMPLER)
                self._on_device.extend(jax.device_put((self._ready(self.graph), self.inputs)))
            graph, inputs = self._on_device
            rows = _padded(examples, places, examples.rows[places], size)
            return BoundModel(self._parts(), DeviceBatch(graph, inputs, *rows))
        device, row = self._placement.device, self._placement.row
        if examples.rows.ndim == 1:
            groups = [places[device[examples.rows[places]] == i] for i in range(self.devices)]
        else:  # every device gets all the nodes' rows
            groups, row = np.array_split(places, self.devices), device * self._share_size + row
        size = max(map(len, groups))
        rows = place(
            self.mesh, lambda i: _padded(examples, groups[i], row[examples.rows[groups[i]]], size)
        )
        return BoundModel(self._parts(), DeviceBatch(*self._shares, *rows), mesh=self.mesh)

    def _parts(self) -> tuple[Static, Static]:
        return Static(self.model), Static(self.task)

    def _ready(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        return prepare(graph) if self._prepare and not hasattr(graph, "layout") else graph

    def _bind(self, batch: Callable[..., DeviceBatch]) -> BoundModel:
        batches = batch(0) if self.mesh is None else place(self.mesh, batch)
        return BoundModel(self._parts(), batches, mesh=self.mesh)

    def _cut(
        self, examples: Examples, places: np.ndarray, size: int, rng: np.random.Generator
    ) -> DeviceBatch:
        rows, targets = examples.rows[places], None
        assert self.sampler is not None
        if self.task.of == "graphs":
            assert isinstance(self.sampler, GraphSampler)
            batch, rows = self.sampler.take(rows, size), np.arange(len(rows))
        else:
            nodes = rows.ravel()[np.sort(np.unique(rows, return_index=True)[1])]
            batch = self.sampler.cut(nodes, size * rows.ndim, rng)
            rows, targets = _rows_in(batch, rows), len(batch.nodes)
            size = max(size, targets) if rows.ndim == 1 else size
        rest = _padded(examples, places, rows, size)
        return DeviceBatch(
            self._ready(batch.graph), self._taken(batch.inputs), *rest, targets=targets
        )

    def _taken(self, inputs: Inputs) -> Inputs:
        needed = {name: value for name, value in inputs.items() if name not in _OPTIONAL}
        return needed | accepted(self.model, **inputs)

    def _check_sampler(self, sampler: Sampler) -> None:
        if self.inputs:
            raise ValueError(f"a sampler makes its own inputs; remove {', '.join(self.inputs)}")
        if (size := sampler.batch_size) % self.devices:
            raise ValueError(
                f"a batch of {size} cannot be split over the mesh's {self.devices} devices; "
                f"make batch_size a multiple of that, such as {size + -size % self.devices}"
            )

    def _partition(self, mesh: Mesh) -> None:
        if others := set(self.inputs) - set(_OPTIONAL[:2]):
            raise ValueError(
                f"a mesh can spread only the inputs node_mask and edge_mask, not "
                f"{', '.join(sorted(others))}; put other arrays in graph.nodes or graph.edges"
            )
        self._placement = Placement(self.graph, mesh)
        parts = self._placement.place(self.inputs.get("node_mask"), self.inputs.get("edge_mask"))
        masks = {"node_mask": parts.node_mask}
        masks |= {"edge_mask": parts.edge_mask} if "edge_mask" in self.inputs else {}
        self._shares = (with_remote_senders(parts), self._taken(masks))
        self._share_size = parts.node_mask.shape[1]


def _rows_in(batch: Batch, nodes: np.ndarray) -> np.ndarray:
    real = np.flatnonzero(batch.mask)
    real = real[np.argsort(np.asarray(batch.nodes)[real])]
    return real[np.searchsorted(np.asarray(batch.nodes)[real], nodes)]


def _padded(
    examples: Examples, places: np.ndarray, rows: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, object]:
    """The rest of a `DeviceBatch`. In the padding, the first example's label stands in."""
    mask = np.arange(size) < len(places)
    rows, places = (extend(x.astype(np.int32), size) for x in (rows, places))
    return rows, places, mask, None if examples.labels is None else examples.labels[places]
