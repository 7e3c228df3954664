"""Assertions on graphs and on named arrays, which say where they fail."""

from collections.abc import Mapping

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor

Tables = Mapping[str, Tensor]
FEATURES = ("nodes", "edges", "globals")
# Values smaller than this are compared as if they were this large: they may be all rounding.
_SMALLEST_SCALE = 0.1


def assert_same_structure(found: jraph.GraphsTuple, expected: jraph.GraphsTuple) -> None:
    """Asserts that two graphs have equal `n_node`, `n_edge`, `senders` and `receivers`.

    The order of the edges matters, and the features are ignored.

    Args:
        found: The graph to test, such as a layer's output.
        expected: The reference graph.

    Raises:
        AssertionError: The graphs differ. The message shows an entry that differs.
    """
    for name, graph in (("found", found), ("expected", expected)):
        if not isinstance(graph, jraph.GraphsTuple):
            raise TypeError(f"{name} must be a jraph.GraphsTuple, got {type(graph).__name__}")
    fields = ("n_node", "n_edge", "senders", "receivers")
    assert_close(tables_of(found, fields), tables_of(expected, fields), 0)


def assert_graphs_close(
    found: jraph.GraphsTuple, expected: jraph.GraphsTuple, *, tolerance: float = 1e-5
) -> None:
    """Asserts that two graphs have the same structure, and close nodes, edges and globals.

    Args:
        found: The graph to test.
        expected: The reference graph. Its arrays must have the same shapes, but may have other
            dtypes.
        tolerance: The relative tolerance. Each value may be off by
            `tolerance * (abs(expected) + scale)`, where `scale` is the root mean square of the
            expected array, or 0.1 if that is larger.

    Raises:
        AssertionError: The graphs differ, or either holds a NaN or an infinity. The message shows
            the worst entry of the first array that differs.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], [0], [1])
        >>> gnnjax.testing.assert_graphs_close(graph._replace(nodes=graph.nodes**2), graph)
        Traceback (most recent call last):
        AssertionError: nodes[1, 0] is 9, and should be 3
    """
    assert_same_structure(found, expected)
    assert_close(tables_of(found, FEATURES), tables_of(expected, FEATURES), tolerance)


def assert_close(
    found: Tables, expected: Tables, tolerance: float, when: str = "", floor: float = 0.0
) -> None:
    """`when` says how `found` came about. No array's values count as smaller than `floor`."""
    if found.keys() != expected.keys():
        raise AssertionError(f"{when}the arrays are {list(found)}, and should be {list(expected)}")
    for name in expected:
        a, b = (np.asarray(tables[name], np.float64) for tables in (found, expected))
        if a.shape != b.shape:
            raise AssertionError(
                f"{when}{name} has shape {list(a.shape)}, and should have {list(b.shape)}"
            )
        assert_finite({name: a}, when)
        assert_finite({name: b}, "in the expected values, ")
        scale = max(root_mean_square(b), floor, _SMALLEST_SCALE)
        excess = abs(a - b) - tolerance * (abs(b) + scale)
        if (excess > 0).any():
            at = _argmax(excess)
            raise AssertionError(
                f"{when}{name}{list(at)} is {a[at]:.7g}, and should be {b[at]:.7g}"
            )


def assert_finite(tables: Tables, when: str = "") -> None:
    for name, table in tables.items():
        values = np.asarray(table, np.float64)
        if (faults := ~np.isfinite(values)).any():
            at = _argmax(faults)
            raise AssertionError(f"{when}{name}{list(at)} is {values[at]}, which is not finite")


def root_mean_square(values: np.ndarray) -> float:
    return float(np.linalg.norm(values) / np.sqrt(max(values.size, 1)))


def named(prefix: str, tree: object) -> dict[str, Tensor]:
    """A pytree's leaves, by the paths that lead to them."""
    leaves = jax.tree.leaves_with_path(tree)
    return {prefix + jax.tree_util.keystr(path): leaf for path, leaf in leaves}


def tables_of(graph: jraph.GraphsTuple, fields: tuple[str, ...]) -> dict[str, Tensor]:
    return {k: v for field in fields for k, v in named(field, getattr(graph, field)).items()}


def _argmax(values: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(values.argmax(), values.shape)))
