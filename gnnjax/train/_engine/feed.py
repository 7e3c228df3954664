"""From a graph or a sampler, and some of its nodes, to what the devices work on."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax.graph._check import check, count_edges, count_nodes
from gnnjax.graph._prepare import prepare
from gnnjax.graph._rows import extend
from gnnjax.graph_bert import Context
from gnnjax.graph_bert._context import check_whole
from gnnjax.nn import ACMP, GraphBert
from gnnjax.nn._base import accepted
from gnnjax.parallel._mesh import everywhere, flatten, place
from gnnjax.parallel._partition import Placement, with_remote_senders
from gnnjax.sample import Batch, ContextSampler, Sampler
from gnnjax.train._engine.bound import Bound, Share
from gnnjax.train._engine.state import Static
from gnnjax.train._spreads import check_spreads

# From the nodes of a share's rows, and their mask, to `Share.wanted`.
Wanted = Callable[[np.ndarray, np.ndarray], Any]
_OPTIONAL = ("node_mask", "edge_mask", "smoothed")  # left out for a model that does not take them

# Numbers in all the messages of a sum. For fewer, tiles save less than they take to compile.
_FEWEST_TO_PREPARE = 2**18
_MOST_CONTEXTS = 4096  # that prediction encodes at once


class Feed:
    """Checks a model's arguments once, and then binds the model to any of the nodes."""

    def __init__(
        self,
        model: Any,
        source: jraph.GraphsTuple | Sampler,
        inputs: Mapping[str, Any] | None,
        mesh: Mesh | None,
        prepare: bool | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"model must be an instance of a Flax Linen module, got {type(model).__name__}; "
                "wrap an NNX module with flax.nnx.bridge.to_linen"
            )
        self.model, self.inputs, self._prepare = model, dict(inputs or {}), prepare
        self.mesh = None if mesh is None else flatten(mesh)
        self.devices = 1 if self.mesh is None else self.mesh.size
        self.sharding = None if self.mesh is None else everywhere(self.mesh)
        self.streams = isinstance(source, Sampler)
        self.sampler: Any = source if self.streams else None
        self.graph: Any = source.graph if isinstance(source, Sampler) else source
        if self.streams:
            self._check_sampler()
        elif isinstance(model, GraphBert):
            if "context" not in self.inputs:
                raise ValueError('GraphBert needs inputs={"context": graph_bert.context(...)}')
            # Only the wanted nodes' contexts need encoding.
            smoothed = model.residual == "graph_raw"
            self.sampler = ContextSampler(
                self.graph, self.inputs["context"], batch_size=1, smoothed=smoothed
            )
        elif self.mesh is not None:
            self._partition()
        else:
            check(self.graph)
            for value in self.inputs.values():
                if isinstance(value, Context):
                    check_whole(self.graph, value)
        self.num_nodes = count_nodes(self.graph)
        self._on_device: list[Any] = []  # filled when first needed, and shared with copies

    def with_model(self, model: nn.Module) -> "Feed":
        """For another setting of the same model."""
        feed = copy.copy(self)
        feed.model = model
        return feed

    def identity(self) -> tuple:
        """What a checkpoint must have been made with."""
        batches = [
            getattr(self.sampler, name, None) for name in ("batch_size", "fanout", "context")
        ]
        return self.model, self.graph, self.inputs, batches

    def whole(self, nodes: np.ndarray, wanted: Wanted, size: int | None = None) -> Bound:
        """All of `nodes` at once, padded to `size`."""
        size = len(nodes) if size is None else size
        if self.sampler is not None:
            groups, rng = np.array_split(nodes, self.devices), np.random.default_rng(0)
            each = -(-size // self.devices)
            return self._bind(lambda i: self._cut(groups[i], each, rng, wanted))
        if self.mesh is None:
            return self.with_whole_graph(nodes, wanted, size)
        groups = [nodes[self._placement.device[nodes] == index] for index in range(self.devices)]
        size = max(map(len, groups))
        rows = place(
            self.mesh, lambda i: _rows(self._placement.row[groups[i]], groups[i], size, wanted)
        )
        return Bound(Static(self.model), Share(*self._shares, *rows), mesh=self.mesh)

    def with_whole_graph(self, nodes: np.ndarray, wanted: Wanted, size: int) -> Bound:
        """As `whole`, on one device, where the model's output has a row for every node."""
        if not self._on_device:
            self._on_device.extend(jax.device_put((self._ready(self.graph), self.inputs)))
        return Bound(
            Static(self.model), Share(*self._on_device, *_rows(nodes, nodes, size, wanted))
        )

    def batches(
        self, nodes: np.ndarray, wanted: Wanted, rng: np.random.Generator | None = None
    ) -> Iterator[Bound]:
        """Mini-batches if there is a sampler, shuffled if there is a generator."""
        if not self.streams:
            size = len(nodes) if self.sampler is None else min(len(nodes), _MOST_CONTEXTS)
            for first in range(0, len(nodes), size):
                yield self.whole(nodes[first : first + size], wanted, size)
            return
        size = self.sampler.batch_size // self.devices
        yield from self.bind_groups(self.sampler.groups(nodes, size, rng), size, wanted, rng)

    def bind_groups(
        self, groups: list[np.ndarray], size: int, wanted: Wanted, rng: np.random.Generator | None
    ) -> Iterator[Bound]:
        """One group for each device at a time. A process cuts only those of its own devices."""
        seed = 0 if rng is None else int(rng.integers(2**63))
        groups = groups + [np.zeros(0, np.int32)] * (-len(groups) % self.devices)

        def cut(index: int) -> Share:
            return self._cut(groups[index], size, np.random.default_rng([seed, index]), wanted)

        for first in range(0, len(groups), self.devices):
            yield self._bind(lambda device, first=first: cut(first + device))

    def _worth_preparing(self) -> bool:
        """On a CPU it pays only where one weighted sum is taken many times, as in a solve."""
        if jax.default_backend() != "cpu":
            return True
        solves = isinstance(self.model, ACMP) and not self.streams
        return solves and count_edges(self.graph) * self.model.width >= _FEWEST_TO_PREPARE

    def _ready(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        wanted = self._worth_preparing() if self._prepare is None else self._prepare
        return prepare(graph) if wanted else graph

    def _bind(self, share: Callable[..., Share]) -> Bound:
        shares = share(0) if self.mesh is None else place(self.mesh, share)
        return Bound(Static(self.model), shares, mesh=self.mesh)

    def _cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator, wanted: Wanted) -> Share:
        batch: Batch = self.sampler.cut(nodes, size, rng)
        nodes, mask = np.asarray(batch.nodes), np.asarray(batch.mask)
        rows = np.arange(len(nodes), dtype=np.int32)
        graph = self._ready(batch.graph)
        return Share(graph, self._taken(batch.inputs), rows, nodes, mask, wanted(nodes, mask))

    def _taken(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        needed = {name: value for name, value in inputs.items() if name not in _OPTIONAL}
        return needed | accepted(self.model, **inputs)

    def _check_sampler(self) -> None:
        if self.inputs:
            raise ValueError(f"a sampler makes its own inputs; remove {', '.join(self.inputs)}")
        if isinstance(self.model, GraphBert) and not isinstance(self.sampler, ContextSampler):
            raise TypeError(f"GraphBert needs a ContextSampler, got {type(self.sampler).__name__}")
        if (size := self.sampler.batch_size) % self.devices:
            raise ValueError(
                f"a batch of {size} cannot be split over the mesh's {self.devices} devices; "
                f"make batch_size a multiple of that, such as {size + -size % self.devices}"
            )

    def _partition(self) -> None:
        if self._prepare:
            raise ValueError("prepare does not apply to a graph that is spread over a mesh")
        if others := set(self.inputs) - set(_OPTIONAL[:2]):
            raise ValueError(
                f"a mesh can spread only the inputs node_mask and edge_mask, not "
                f"{', '.join(sorted(others))}; put other arrays in graph.nodes or graph.edges"
            )
        assert self.mesh is not None
        self._placement = Placement(self.graph, self.mesh)
        parts = self._placement.place(self.inputs.get("node_mask"), self.inputs.get("edge_mask"))
        check_spreads(self.model, self.graph, self.mesh)
        masks = {"node_mask": parts.node_mask}
        masks |= {"edge_mask": parts.edge_mask} if "edge_mask" in self.inputs else {}
        self._shares = (with_remote_senders(parts), self._taken(masks))


def _rows(rows: np.ndarray, nodes: np.ndarray, size: int, wanted: Wanted) -> tuple:
    mask = np.arange(size) < len(nodes)
    rows, nodes = (extend(x.astype(np.int32), size) for x in (rows, nodes))
    return rows, nodes, mask, wanted(nodes, mask)


def nothing(nodes: np.ndarray, mask: np.ndarray) -> None:
    """The `Wanted` of prediction."""
