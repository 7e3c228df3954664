"""Weighted sums of neighbours' values."""

from functools import partial

import jax
import jraph
from jaxtyping import Array, Float, Shaped

from gnnjax._arrays import Tensor, check_rows, expand_to, sum_dtype
from gnnjax.ops._edges import masked_edges
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import NO_INPUTS, Inputs
from gnnjax.ops._kernels.edge_pass import Edges, Place
from gnnjax.ops._tables import count_endpoints


def propagate(
    graph: jraph.GraphsTuple,
    values: Float[Tensor, " N *D"],
    weights: Float[Tensor, "E ..."] | None = None,
    *,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    fused: bool = True,
) -> Float[Array, " R *D"]:
    """Sums the neighbours' values at each node, with optional edge weights.

    This is the product of a sparse adjacency matrix with `values`:

    ```text
    out[i] = Σ weights[e] * values[j] over the edges e from j to i
    ```

    Args:
        graph: The graph. Only its structure is used, so pass any edge weights as `weights`.
        values: Floating-point node data, such as `[N, D]` or `[N, H, D]`.
        weights: Edge weights `[E]`. Further axes match those of `values` from the left, so `[E, H]`
            gives each head of `[N, H, D]` its own weights. None means all ones.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that multiply
            the weights.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        An array with the shape and dtype of `values`. A node with no incoming edges gets 0. For a
        graph from `trim`, there is one row for each receiver.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [5.0]], senders=[1, 2], receivers=[0, 0])
        >>> print(gnnjax.ops.propagate(graph, graph.nodes, np.array([1.0, 0.5]))[:, 0])
        [5.5 0.  0. ]
    """
    edges, gates = masked_edges(graph, edge_mask)
    num_nodes, num_receivers = count_endpoints(graph, values, None, None)
    check_rows("values", values, N=num_nodes)
    if weights is not None:
        check_rows("weights", weights, E=edges.count)
        if weights.shape[1:] != values.shape[1 : weights.ndim]:
            raise ValueError(
                "weights must have shape [E], optionally followed by the first axes of a node's "
                f"values, {list(values.shape[1:])}; got {list(weights.shape)}"
            )
    return _propagate(edges, values, weights, gates, num_receivers, fused)


@partial(jax.jit, static_argnums=(4, 5))
def _propagate(
    edges: Edges,
    values: jax.Array,
    weights: jax.Array | None,
    gates: jax.Array | None,
    num_receivers: int,
    fused: bool,
) -> jax.Array:
    """Computes `propagate`, after its checks.

    Each receiver gets the sum of its senders' `values` [N, ...], each times its edge's weight, or
    times 1 if `weights` is None. `gates` are the numbers of a floating-point edge mask, or None,
    and multiply the weights. The result is like `values`, with `num_receivers` rows.
    """
    dtype = sum_dtype(values, weights)

    def weigh(rows: Inputs) -> jax.Array:
        """Multiplies each sender's value by its edge's weight and gate."""
        value = rows.sender["value"].astype(dtype)
        for factor in (rows.edge["weight"], rows.edge["gate"]):
            if factor is not None:
                value = expand_to(factor.astype(dtype), value.ndim) * value
        return value

    inputs = NO_INPUTS.plus(sender={"value": values}, edge={"weight": weights, "gate": gates})
    sums = fold(edges, weigh, inputs, Place.RECEIVER, num_receivers, fused=fused)
    return sums.astype(values.dtype)
