"""Weighted sums of neighbours' values."""

from functools import partial

import jax
import jraph
from jaxtyping import Array, Float

from gnnjax._arrays import Tensor, check_rows, expand_to, sum_dtype
from gnnjax.ops._edges import edges_of
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import NO_INPUTS, Inputs
from gnnjax.ops._kernels.edge_pass import Edges, Place
from gnnjax.ops._tables import count_endpoints


def propagate(
    graph: jraph.GraphsTuple,
    values: Float[Tensor, " N *D"],
    weights: Float[Tensor, "E ..."] | None = None,
    *,
    fused: bool = True,
) -> Float[Array, " N *D"]:
    """Gives each node the sum of `weights[e] * values[sender]` over its incoming edges e.

    Args:
        graph: Gives the edges.
        values: A row for each node, such as [N, D] or [N, H, D].
        weights: [E], or [E, H] for values [N, H, D]: its axes match the values' from the left.
            None means ones.
        fused: False takes all the edges at once, with a plain gather and scatter.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [5.0]], senders=[1, 2], receivers=[0, 0])
        >>> print(gnnjax.ops.propagate(graph, graph.nodes, np.array([1.0, 0.5]))[:, 0])
        [5.5 0.  0. ]
    """
    edges = edges_of(graph)
    _, num_nodes = count_endpoints(graph, values, None, None)
    check_rows("values", values, N=num_nodes)
    if weights is not None:
        check_rows("weights", weights, E=edges.count)
        if weights.shape[1:] != values.shape[1 : weights.ndim]:
            raise ValueError(
                f"weights must be [E] followed by leading axes of a row of values, "
                f"{list(values.shape[1:])}; got {list(weights.shape)}"
            )
    return _propagate(edges, values, weights, fused)


@partial(jax.jit, static_argnums=3)
def _propagate(
    edges: Edges, values: jax.Array, weights: jax.Array | None, fused: bool
) -> jax.Array:
    """Computes `propagate`, after its checks.

    Each receiver gets the sum of its senders' `values` [N, ...], each times its edge's weight, or
    times 1 if `weights` is None. The result has the shape and dtype of `values`.
    """
    dtype = sum_dtype(values, weights)

    def weigh(rows: Inputs) -> jax.Array:
        """Multiplies each sender's value by its edge's weight."""
        value = rows.sender["value"].astype(dtype)
        weight = rows.edge["weight"]
        if weight is None:
            return value
        return expand_to(weight.astype(dtype), value.ndim) * value

    inputs = NO_INPUTS.plus(sender={"value": values}, edge={"weight": weights})
    sums = fold(edges, weigh, inputs, Place.RECEIVER, values.shape[0], fused=fused)
    return sums.astype(values.dtype)
