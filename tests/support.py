"""Paths, random graphs and comparisons."""

import math
import re
from pathlib import Path

import jax
import numpy as np

import gnnjax

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "saved"


def random_graph(seed, nodes=9, edges=30, features=5, edge_features=None, dtype=np.float32):
    """Directed and unsorted, with loops and repeats. The last node has no incoming edge."""
    rng = np.random.default_rng(seed)
    senders, receivers = rng.integers(nodes, size=edges), rng.integers(nodes - 1, size=edges)
    if edges >= 3:
        senders[0] = receivers[0]
        senders[2], receivers[2] = senders[1], receivers[1]
    weights = rng.normal(size=(edges, edge_features)).astype(dtype) if edge_features else None
    x = rng.normal(size=(nodes, features)).astype(dtype)
    return gnnjax.make_graph(x, senders, receivers, weights=weights)


def random_like(seed, shapes, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return {name: (0.5 * rng.normal(size=shape)).astype(dtype) for name, shape in shapes.items()}


def assert_close(found, expected, tolerance=1e-5):
    """Compares pytrees. Unlike NumPy's default, NaN equals nothing and shapes must match."""

    def compare(a, b):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)

    jax.tree.map(compare, found, expected)


def assert_finite(tree):
    assert all(np.isfinite(np.asarray(leaf, np.float64)).all() for leaf in jax.tree.leaves(tree))


def finite_differences(function, arrays, step=1e-6):
    """The gradient of a scalar function of a dict of float64 arrays, by central differences."""
    gradient = {name: np.zeros(np.shape(array)) for name, array in arrays.items()}
    for name, array in arrays.items():
        for index in np.ndindex(np.shape(array)):
            nudge = np.zeros(np.shape(array))
            nudge[index] = step
            up, down = (function(arrays | {name: array + sign * nudge}) for sign in (1, -1))
            gradient[name][index] = (up - down) / (2 * step)
    return gradient


def largest_array(function, *arguments):
    """The most numbers in any array of the function's program for a CPU."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    shapes = re.findall(r"tensor<((?:\d+x)+)", text)
    return max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)
