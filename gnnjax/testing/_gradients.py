"""The checks of a layer's gradients, which are those of a random weighted sum of its outputs."""

import jax
import jraph
import numpy as np

from gnnjax.graph import Padded
from gnnjax.graph._rows import extend
from gnnjax.testing._assertions import assert_close, assert_finite, named, root_mean_square
from gnnjax.testing._graphs import rng_of
from gnnjax.testing._outputs import paddings
from gnnjax.testing._subject import SOLVER_TOLERANCE, PyTree, Subject, nudged

# Long steps cross kinks, as of a ReLU or a maximum, and short ones drown in float32's rounding.
# So a gradient is wrong only if no step agrees with it, at any of a few points.
_STEPS = (1e-2, 1e-3, 3e-3, 3e-4, 3e-2, 1e-4, 1e-1)
_POINTS = 4
_SLOPE_TOLERANCE = 0.02  # of the gradient's norm
_ROUNDING = 1e-4  # of the outputs' norm, for a gradient that is truly zero


def finite_gradients(subject: Subject, graph: jraph.GraphsTuple) -> None:
    assert_finite(named("gradient", _gradient(subject, graph, graph)))


def gradient_differences(subject: Subject, graph: jraph.GraphsTuple) -> None:
    rng = rng_of(graph)
    outputs = subject(graph)
    arguments = subject.arguments(graph)
    weights = _normal_like(outputs, rng)
    tolerance = max(_SLOPE_TOLERANCE, 5 * subject.tolerance)

    def slope(point: PyTree, name: str, direction: PyTree, step: float) -> float:
        def total(by: float) -> float:
            moved = jax.tree.map(lambda x, d: x + x.dtype.type(by) * d, point[name], direction)
            return _flat(subject.at(point | {name: moved}, *arguments)) @ _flat(weights)

        return (total(step) - total(-step)) / (2 * step)

    for name in subject.variables(graph):
        for _ in range(_POINTS):
            point = nudged(subject.variables(graph), rng)
            gradient = _flat(subject.gradient(point, *arguments, weights)[name])
            direction = _normal_like(point[name], rng)
            claimed = gradient @ _flat(direction)
            allowed = tolerance * np.linalg.norm(gradient) + _ROUNDING * np.linalg.norm(
                _flat(outputs)
            )
            if any(abs(slope(point, name, direction, h) - claimed) <= allowed for h in _STEPS):
                break
        else:
            raise AssertionError(
                f"along a random change of the {name}, the gradient gives a slope of "
                f"{claimed:.4g}, and differences give {slope(point, name, direction, 1e-3):.4g}"
            )


def gradient_padding(subject: Subject, graph: jraph.GraphsTuple) -> None:
    graph = graph._replace(nodes=nudged(graph.nodes, rng_of(graph)))  # a tie has no one gradient
    expected = named("gradient", _gradient(subject, graph, graph))
    for when, padded in paddings(graph).items():
        found = _gradient(subject, padded, graph)
        found["nodes"] = found["nodes"][padded.node_mask]
        found["edges"] = None if graph.edges is None else found["edges"][padded.edge_mask]
        assert_finite(named("gradient", found), when)
        # Where a solver's other steps move a value across a kink, its gradient jumps.
        if subject.tolerance < SOLVER_TOLERANCE:
            size = root_mean_square(_flat(expected))
            assert_close(named("gradient", found), expected, 10 * subject.tolerance, when, size)


def _gradient(
    subject: Subject, graph: jraph.GraphsTuple | Padded, real: jraph.GraphsTuple
) -> dict[str, PyTree]:
    """`graph` is `real` or that padded, and only the real outputs count."""
    weights = _normal_like(subject(real), rng_of(real))
    weights = {name: extend(weights[name], len(table)) for name, table in subject(graph).items()}
    whole, keywords = subject.arguments(graph)
    return jax.device_get(subject.gradient(subject.variables(whole), whole, keywords, weights))


def _normal_like(tree: PyTree, rng: np.random.Generator) -> PyTree:
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), tree)


def _flat(tree: PyTree) -> np.ndarray:
    return np.concatenate([[], *(np.asarray(x, np.float64).ravel() for x in jax.tree.leaves(tree))])
