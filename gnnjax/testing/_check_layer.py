"""Running the checks on a layer."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax.typing import DTypeLike

from gnnjax._arrays import check_array, check_choice, check_rows
from gnnjax.graph import check
from gnnjax.testing._checks import BY_NAME, CHECKS
from gnnjax.testing._failure import Failure, attempt, shrink
from gnnjax.testing._graphs import EdgeShape, check_features, size_of, usual_graphs
from gnnjax.testing._subject import Inputs, Subject, Untraceable


def check_layer(
    layer: Callable,
    *,
    num_features: int,
    edge_shape: EdgeShape = None,
    inputs: Inputs | None = None,
    only: str | Sequence[str] = CHECKS,
    skip: str | Sequence[str] = (),
    tolerance: float | None = None,
    dtypes: Sequence[DTypeLike] = (),
    graphs: Iterable[jraph.GraphsTuple] | None = None,
) -> None:
    """Tests a graph layer for the properties that every layer should have, on many small graphs.

    The layer need not use gnnjax. These are the checks, whose names are in `CHECKS`:

    - `"shapes"`: outputs have one row per node or per graph, and a returned graph keeps its edges.
    - `"dtypes"`: outputs have the dtype of the features.
    - `"finite_outputs"`: outputs are finite, even with no edges, isolated nodes or zero features.
    - `"renumbering"`: the layer is equivariant to permutations of the nodes.
    - `"edge_order"`: reordering the edges changes no output.
    - `"batching"`: a graph gets the same outputs in a batch as on its own.
    - `"padding"`: padding does not change the outputs of real nodes.
    - `"finite_gradients"`: gradients are finite.
    - `"gradient_differences"`: gradients agree with finite differences.
    - `"gradient_padding"`: padding does not change the gradients.
    - `"variants"`: outputs are the same with and without `jax.jit` and device placement.
    - `"vmap"`: `jax.vmap` over a stack of graphs equals a loop.
    - `"one_trace"`: graphs that are padded to the same size cause no recompilation.

    Args:
        layer: A function, a Linen module or an NNX module that is called with a graph. It returns a
            graph, or arrays with one row per node or per graph. If it has a parameter named
            `node_mask` or `edge_mask`, it gets that mask with each padded graph. A module runs in
            evaluation mode on a slightly perturbed copy of its parameters, whose gradients are
            checked too.
        num_features: The width of the test graphs' node features.
        edge_shape: The shape of each edge's data in `graph.edges`: `()` for weights, `(Fe,)` for
            features, or None for no edge data.
        inputs: An optional function from a graph to a dict of further keyword arguments for the
            layer, which are arrays or pytrees. It is called on the host for each graph, batch and
            padded graph.
        only: The name or names of the checks to run.
        skip: The name or names of the checks to skip, such as `"gradient_differences"` for a layer
            that uses `stop_gradient`.
        tolerance: The tolerance for outputs that should be equal, as in `assert_graphs_close`.
            Gradients get ten times as much. The default is 1e-4, or 0.02 if the layer solves an
            ODE, since the graphs of a batch share the solver's steps. From 0.02 up,
            `"gradient_padding"` only requires finite gradients.
        dtypes: Further feature dtypes that the outputs must preserve, such as `["bfloat16"]`. All
            other checks use JAX's default dtype, with matrix products at the highest precision.
        graphs: Your own single graphs to test on, in place of `awkward_graphs` and 15 random
            graphs.

    Raises:
        AssertionError: A check failed. The message names it, and shows the smallest failing graph
            that was found, as a call to `make_graph`.

    Examples:
        >>> def neighbours(graph):
        ...     return gnnjax.ops.propagate(graph, graph.nodes)
        >>> gnnjax.testing.check_layer(neighbours, num_features=2, only="batching")
        >>> def centred(graph):
        ...     return graph.nodes - graph.nodes.mean(0, keepdims=True)
        >>> gnnjax.testing.check_layer(centred, num_features=2, only="batching")
        Traceback (most recent call last):
        AssertionError: the layer fails the check 'batching': ...
    """
    if not callable(layer) or isinstance(layer, type):
        raise TypeError(f"layer must be a function or an instance of a module, got {layer!r}")
    if inputs is not None and not callable(inputs):
        raise TypeError(f"inputs must be a function of the graph, got {type(inputs).__name__}")
    if not (tolerance is None or (isinstance(tolerance, numbers.Real) and 0 <= tolerance < 1)):
        raise ValueError(f"tolerance must be a number in [0, 1), got {tolerance!r}")
    check_features(num_features, edge_shape)
    chosen = _names("only", only) - _names("skip", skip)
    if not chosen:
        raise ValueError("only and skip leave no check to run")
    if graphs is None:
        ordinary, extreme = map(_in_order, usual_graphs(num_features, edge_shape))
    else:
        ordinary, extreme = _in_order(_checked(graphs, num_features)), []
    samples = {"all": ordinary + extreme, "ordinary": ordinary, "largest": ordinary[-1:]}

    with jax.default_matmul_precision("highest"):
        subject = Subject(layer, ordinary[-1], inputs, tolerance, _as_dtypes(dtypes))
        if failures := list(_failures(chosen, subject, samples)):
            smallest = shrink(failures[0], subject)
            others = ", ".join(repr(failure.name) for failure in failures[1:])
            message = f"{smallest}\nIt also fails {others}." if others else str(smallest)
            raise AssertionError(message) from smallest.error


def _failures(
    chosen: set[str], subject: Subject, samples: dict[str, list[jraph.GraphsTuple]]
) -> Iterator[Failure]:
    """The first of each check."""
    for name in sorted(chosen, key=CHECKS.index):
        attempts = (attempt(name, subject, graph) for graph in samples[BY_NAME[name].graphs])
        if failure := next(filter(None, attempts), None):
            yield failure
            if BY_NAME[name].basic or isinstance(failure.error, Untraceable):
                return


def _in_order(graphs: list[jraph.GraphsTuple]) -> list[jraph.GraphsTuple]:
    """From the smallest up, on the host, with features of JAX's default dtype."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    graphs = [graph._replace(nodes=graph.nodes.astype(dtype)) for graph in jax.device_get(graphs)]
    return sorted(graphs, key=size_of)


def _names(argument: str, names: str | Sequence[str]) -> set[str]:
    for name in (listed := [names] if isinstance(names, str) else list(names)):
        check_choice(f"check in {argument}:", name, CHECKS)
    return set(listed)


def _as_dtypes(dtypes: Sequence[DTypeLike]) -> list[np.dtype]:
    if not isinstance(dtypes, tuple | list):
        raise TypeError(f"dtypes must be a list, got {dtypes!r}")
    for dtype in (found := [jnp.dtype(each) for each in dtypes]):
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(f"dtypes must be floating-point, got {dtype}")
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ValueError(f"dtypes has {dtype}, which needs jax_enable_x64")
    return found


def _checked(graphs: Iterable[jraph.GraphsTuple], num_features: int) -> list[jraph.GraphsTuple]:
    if isinstance(graphs, jraph.GraphsTuple | dict) or not (graphs := list(graphs)):
        raise ValueError("graphs must be a list of at least one graph")
    for index, graph in enumerate(graphs):
        check(graph)
        check_array(f"graphs[{index}].nodes", graph.nodes, "floating-point", N=None, F=num_features)
        if graph.edges is not None:
            check_rows(f"graphs[{index}].edges", graph.edges, E=None)
        dense = isinstance(graph.nodes, np.ndarray | jax.Array)
        if not dense or len(graph.n_node) != 1 or graph.globals is not None:
            raise ValueError(f"graphs[{index}] must be one graph, with dense nodes and no globals")
    return [jraph.GraphsTuple(*graph) for graph in graphs]  # as they were before any `prepare`
