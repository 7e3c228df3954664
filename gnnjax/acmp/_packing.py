"""Any pytree of node arrays as one array [N, D], which is all that the solve has to know."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import check_array, check_rows, sum_dtype
from gnnjax.acmp._arguments import check_dense
from gnnjax.graph import SparseFeatures, count_edges

State = Any  # a pytree of arrays with a row for each node


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Packing:
    """A packing lays a state's arrays side by side, each with its rows flattened, and back again.

    Attributes:
        structure: The state's pytree structure.
        shapes: The shape of each of its arrays.
        dtype: The dtype of the packed array, in which the solve computes.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtype: np.dtype

    @classmethod
    def of(cls, graph: jraph.GraphsTuple) -> "Packing":
        """Checks that `graph.nodes` can be an ODE's state, and returns its packing."""
        count_edges(graph)  # which checks that it is a graph
        leaves, structure = jax.tree.flatten_with_path(
            graph.nodes, is_leaf=lambda x: isinstance(x, SparseFeatures)
        )
        if not leaves:
            raise TypeError(f"graph.nodes must hold the ODE's state, got {graph.nodes!r}")
        num_nodes = None  # the first array may have any number of rows, and the rest as many
        for path, leaf in leaves:
            check_dense(leaf)
            check_rows(f"graph.nodes{jax.tree_util.keystr(path)}", leaf, N=num_nodes)
            num_nodes = leaf.shape[0]
        arrays = [leaf for _, leaf in leaves]
        return cls(structure, tuple(x.shape for x in arrays), sum_dtype(*arrays))

    def pack(self, name: str, state: State) -> jax.Array:
        """Checks a state or a rate, which errors call `name`, and joins its arrays as [N, D]."""
        leaves, structure = jax.tree.flatten_with_path(state)
        if structure != self.structure:
            raise TypeError(
                f"{name} must have the structure of graph.nodes, {self.structure}; got {structure}"
            )
        columns = []
        for (path, leaf), shape in zip(leaves, self.shapes, strict=True):
            num_nodes, *row_shape = shape
            # An error calls the axes N, D, D1, D2 and so on.
            axes = {f"D{index or ''}": size for index, size in enumerate(row_shape)}
            label = name + jax.tree_util.keystr(path)
            check_array(label, leaf, "floating-point", N=num_nodes, **axes)
            columns.append(jnp.asarray(leaf, self.dtype).reshape(num_nodes, math.prod(row_shape)))
        return jnp.concatenate(columns, axis=1)

    def unpack(self, packed: jax.Array) -> State:
        """Splits [..., N, D] into a state, each of whose arrays keeps the leading axes."""
        leaves = []
        start = 0
        for shape in self.shapes:
            stop = start + math.prod(shape[1:])
            leaves.append(packed[..., start:stop].reshape(*packed.shape[:-2], *shape))
            start = stop
        return jax.tree.unflatten(self.structure, leaves)


def compute_packed_rate(
    field: Callable, packing: Packing, t: Any, graph: jraph.GraphsTuple
) -> jax.Array:
    """Calls `field` on the unpacked state, and packs the rate that it returns."""
    rate = field(t, graph._replace(nodes=packing.unpack(graph.nodes)))
    return packing.pack("field(t, graph)", rate)
