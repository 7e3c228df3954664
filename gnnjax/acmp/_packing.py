"""An ODE's state as one array, which is all that the solve has to know.

A `Packing` holds any pytree of node arrays as [N, D]. A `GraphPacking` holds the nodes, the edges
and the globals as one column, since they differ in their numbers of rows.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import ops
from gnnjax._arrays import check_array, check_rows, sum_dtype
from gnnjax.acmp._arguments import check_dense, check_numeric
from gnnjax.graph import SparseFeatures, count_edges

State = Any  # a pytree of arrays with a row for each node, or a `GraphsTuple` of such pytrees

_ROW_AXES = {"nodes": "N", "edges": "E", "globals": "G"}
_EMPTY_GRAPH = jraph.GraphsTuple(*[None] * len(jraph.GraphsTuple._fields))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Packing:
    """A packing lays a state's arrays side by side, each with its rows flattened, and back again.

    Attributes:
        part: Where in the graph the state is: "nodes", "edges" or "globals".
        structure: The state's pytree structure.
        shapes: The shape of each of its arrays.
        dtype: The dtype of the packed array, in which the solve computes.
    """

    part: str
    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtype: np.dtype

    @classmethod
    def of(cls, graph: jraph.GraphsTuple, part: str = "nodes") -> "Packing":
        """Checks that this part of the graph can be an ODE's state, and returns its packing."""
        num_edges = count_edges(graph)  # which checks that it is a graph
        state = getattr(graph, part)
        leaves, structure = jax.tree.flatten_with_path(
            state, is_leaf=lambda x: isinstance(x, SparseFeatures)
        )
        if not leaves:
            raise TypeError(f"graph.{part} must hold the ODE's state, got {state!r}")
        # The first array of nodes may have any number of rows, and the rest as many.
        num_rows = {"nodes": None, "edges": num_edges, "globals": len(graph.n_node)}[part]
        for path, leaf in leaves:
            check_dense(leaf)
            name = f"graph.{part}{jax.tree_util.keystr(path)}"
            check_rows(name, leaf, "floating-point", **{_ROW_AXES[part]: num_rows})
            num_rows = leaf.shape[0]
        arrays = [leaf for _, leaf in leaves]
        return cls(part, structure, tuple(x.shape for x in arrays), sum_dtype(*arrays))

    @property
    def packed_shape(self) -> tuple[int, int]:
        """Returns the packed array's numbers of rows and of columns."""
        return self.shapes[0][0], sum(math.prod(shape[1:]) for shape in self.shapes)

    def read(self, graph: jraph.GraphsTuple) -> State:
        """Takes the state out of the graph."""
        return getattr(graph, self.part)

    def write(self, graph: jraph.GraphsTuple, state: State) -> jraph.GraphsTuple:
        """Puts the state into the graph."""
        return graph._replace(**{self.part: state})

    def mask_rows(self, graph: jraph.GraphsTuple, node_mask: Any) -> jax.Array:
        """Tells which packed rows are real: an edge needs both endpoints, and a graph any node."""
        if self.part == "nodes":
            return node_mask
        is_real = jnp.asarray(node_mask, jnp.float32)
        if self.part == "edges":
            return ops.gather(graph, is_real) * ops.gather(graph, is_real, at="receivers") > 0
        return ops.pool(graph, is_real, reduce="sum") > 0

    def pack(self, name: str, state: State) -> jax.Array:
        """Checks a state or a rate, which errors call `name`, and joins its arrays as [N, D]."""
        columns = []
        for label, leaf, shape in self._label_leaves(name, state):
            num_rows, *row_shape = shape
            # An error calls the axes N, D, D1, D2 and so on.
            axes = {f"D{index or ''}": size for index, size in enumerate(row_shape)}
            check_array(label, leaf, "floating-point", **{_ROW_AXES[self.part]: num_rows}, **axes)
            columns.append(jnp.asarray(leaf, self.dtype).reshape(num_rows, math.prod(row_shape)))
        return jnp.concatenate(columns, axis=1)

    def broadcast(self, name: str, scale: Any) -> State:
        """Broadcasts a noise's scale to the state: one array for all its arrays, or one each."""
        check_numeric(name, scale)
        if jax.tree_util.all_leaves([scale]):
            scale = jax.tree.unflatten(self.structure, [scale] * len(self.shapes))
        leaves = []
        for label, leaf, shape in self._label_leaves(name, scale):
            try:
                leaves.append(jnp.broadcast_to(jnp.asarray(leaf, self.dtype), shape))
            except ValueError:
                raise ValueError(
                    f"{label} must broadcast to the shape {list(shape)} of graph.{self.part}, "
                    f"got {list(np.shape(leaf))}"
                ) from None
        return jax.tree.unflatten(self.structure, leaves)

    def _label_leaves(self, name: str, tree: Any) -> list[tuple[str, Any, tuple[int, ...]]]:
        """Lists each leaf's label, value and wanted shape; raises for a tree unlike the state."""
        leaves, structure = jax.tree.flatten_with_path(tree)
        if structure != self.structure:
            raise TypeError(
                f"{name} must have the structure of graph.{self.part}, {self.structure}; "
                f"got {structure}"
            )
        return [
            (name + jax.tree_util.keystr(path), leaf, shape)
            for (path, leaf), shape in zip(leaves, self.shapes, strict=True)
        ]

    def unpack(self, packed: jax.Array) -> State:
        """Splits [..., N, D] into a state, each of whose arrays keeps the leading axes."""
        leaves = []
        start = 0
        for shape in self.shapes:
            stop = start + math.prod(shape[1:])
            leaves.append(packed[..., start:stop].reshape(*packed.shape[:-2], *shape))
            start = stop
        return jax.tree.unflatten(self.structure, leaves)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class GraphPacking:
    """A graph packing lays the parts of a graph that evolve end to end, as one column [M, 1].

    It has the methods of `Packing`. Its state is a `GraphsTuple` with nothing but those parts.
    """

    packings: tuple[Packing, ...]

    @classmethod
    def of(cls, graph: jraph.GraphsTuple, rate: jraph.GraphsTuple) -> "GraphPacking":
        """Returns the packing of the nodes, and of the edges and globals if they have a rate.

        It raises if a rate is the graph's own array, as `graph._replace(nodes=...)` leaves it.
        """
        packings = [Packing.of(graph)]
        for part in ("edges", "globals"):
            if getattr(rate, part) is None:
                continue
            if getattr(rate, part) is getattr(graph, part):
                raise ValueError(
                    f"field returned graph.{part} as their own time derivative, so they would grow "
                    f"exponentially; to keep them fixed, field must return {part}=None; if you "
                    f"intend that growth, return 1.0 * graph.{part}"
                )
            try:
                packings.append(Packing.of(graph, part))
            except (TypeError, ValueError) as error:
                advice = f"to keep them fixed, field must return {part}=None"
                raise type(error)(f"{error}; {advice}") from None
        dtype = jnp.result_type(*(packing.dtype for packing in packings))
        return cls(tuple(dataclasses.replace(packing, dtype=dtype) for packing in packings))

    def read(self, graph: jraph.GraphsTuple) -> State:
        """Takes the state out of the graph."""
        return self.write(_EMPTY_GRAPH, graph)

    def write(self, graph: jraph.GraphsTuple, state: State) -> jraph.GraphsTuple:
        """Puts the state into the graph."""
        for packing in self.packings:
            graph = packing.write(graph, packing.read(state))
        return graph

    def mask_rows(self, graph: jraph.GraphsTuple, node_mask: Any) -> jax.Array:
        """Tells which entries of the column belong to real nodes, edges and graphs."""
        masks = []
        for packing in self.packings:
            _, width = packing.packed_shape
            masks.append(jnp.repeat(packing.mask_rows(graph, node_mask), width))
        return jnp.concatenate(masks)

    def pack(self, name: str, state: State) -> jax.Array:
        """Checks a state or a rate, which errors call `name`, and joins its arrays as [M, 1]."""
        blocks = [
            packing.pack(f"{name}.{packing.part}", packing.read(state)).ravel()
            for packing in self.packings
        ]
        return jnp.concatenate(blocks)[:, None]

    def broadcast(self, name: str, scale: Any) -> State:
        """Broadcasts a noise's scale to the state. A part of a `GraphsTuple` that is None is 0."""
        state = _EMPTY_GRAPH
        for packing in self.packings:
            label, own_scale = name, scale
            if isinstance(scale, jraph.GraphsTuple):
                label, own_scale = f"{name}.{packing.part}", packing.read(scale)
                if own_scale is None:
                    own_scale = 0.0
            state = packing.write(state, packing.broadcast(label, own_scale))
        return state

    def unpack(self, packed: jax.Array) -> State:
        """Splits [..., M, 1] into a state, each of whose arrays keeps the leading axes."""
        state = _EMPTY_GRAPH
        start = 0
        for packing in self.packings:
            stop = start + math.prod(packing.packed_shape)
            block = packed[..., start:stop, 0].reshape(*packed.shape[:-2], *packing.packed_shape)
            state = packing.write(state, packing.unpack(block))
            start = stop
        return state


def compute_packed_rate(
    field: Callable, packing: Packing | GraphPacking, t: Any, graph: jraph.GraphsTuple
) -> jax.Array:
    """Calls `field` on the state that is packed in `graph.nodes`, and packs its rate."""
    rate = field(t, packing.write(graph, packing.unpack(graph.nodes)))
    return packing.pack("field(t, graph)", rate)


def compute_packed_scale(
    noise: Callable, packing: Packing | GraphPacking, t: Any, graph: jraph.GraphsTuple
) -> jax.Array:
    """Calls `noise` on the state that is packed in `graph.nodes`, and packs its scale."""
    scale = noise(t, packing.write(graph, packing.unpack(graph.nodes)))
    return packing.pack("noise(t, graph)", packing.broadcast("noise(t, graph)", scale))
