"""The checks of a layer's outputs. Each takes one graph, and raises if that shows a fault.

chex is imported where it is used, so that `import gnnjax` does not load it and its flags.
"""

import dataclasses
import types
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax.graph import Padded, pad
from gnnjax.testing._assertions import Tables, assert_close, assert_finite, assert_same_structure
from gnnjax.testing._graphs import random_like, rng_of, size_of, take
from gnnjax.testing._subject import Subject, outputs_in, row_kind, rows_of

_ROUNDINGS = 12  # how many of a narrow dtype's smallest steps an output may be off by


def shapes(subject: Subject, graph: jraph.GraphsTuple) -> None:
    result = subject.result(graph)
    if isinstance(result, jraph.GraphsTuple):
        assert_same_structure(result, graph)
    for name, table in outputs_in(result).items():
        row_kind(name, table, graph)


def dtypes(subject: Subject, graph: jraph.GraphsTuple) -> None:
    expected = subject(graph)
    for dtype in (graph.nodes.dtype, *subject.dtypes):
        found = subject(graph._replace(nodes=graph.nodes.astype(dtype)))
        when = f"for features of {dtype}, "
        for name, table in found.items():
            if table.dtype != dtype:
                raise AssertionError(f"{when}{name} is {table.dtype}")
        if dtype != graph.nodes.dtype:
            rounding = _ROUNDINGS * float(jnp.finfo(dtype).eps)
            assert_close(found, expected, max(subject.tolerance, rounding), when)


def finite_outputs(subject: Subject, graph: jraph.GraphsTuple) -> None:
    shapes(subject, graph)
    assert_finite(subject(graph))


def renumbering(subject: Subject, graph: jraph.GraphsTuple) -> None:
    nodes, edges = map(np.arange, size_of(graph))
    for order in _orders(nodes, graph):
        expected = rows_of(subject(graph), graph, nodes=order)
        when = f"with the nodes in the order {order.tolist()}, "
        assert_close(subject(take(graph, order, edges)), expected, subject.tolerance, when)


def edge_order(subject: Subject, graph: jraph.GraphsTuple) -> None:
    nodes, edges = map(np.arange, size_of(graph))
    for order in _orders(edges, graph):
        expected = rows_of(subject(graph), graph, edges=order)
        when = f"with the edges in the order {order.tolist()}, "
        assert_close(subject(take(graph, nodes, order)), expected, subject.tolerance, when)


def batching(subject: Subject, graph: jraph.GraphsTuple) -> None:
    for place in (0, 2, 3):
        batch = _batch_with(graph, place)
        when = f"as graph {place} of a batch with n_node={batch.n_node.tolist()}, "
        assert_close(_part(subject(batch), batch, place), subject(graph), subject.tolerance, when)


def padding(subject: Subject, graph: jraph.GraphsTuple) -> None:
    for whole, place, within in ((graph, 0, ""), (_batch_with(graph, 3), 3, "last in a batch ")):
        expected = _part(subject(whole), whole, place)
        for when, padded in paddings(whole).items():
            found = _part(subject(padded), padded.graph, place)
            assert_close(found, expected, subject.tolerance, within + when)


def variants(subject: Subject, graph: jraph.GraphsTuple) -> None:
    import chex

    expected, arguments = subject(graph), (subject.parameters, *subject.arguments(graph))

    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def tests(case: types.SimpleNamespace) -> None:
        found = outputs_in(case.variant(subject.apply)(*arguments))
        when = f"in the variant {case.variant.type.name.lower()}, "
        assert_close(found, expected, subject.tolerance, when)

    for test in tests:
        test(types.SimpleNamespace())


def vmap(subject: Subject, graph: jraph.GraphsTuple) -> None:
    members = _same_bucket(graph)
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *map(subject.arguments, members))
    found = outputs_in(subject.vmapped(subject.parameters, *stacked))
    for place, padded in enumerate(members):
        own = {name: np.asarray(table)[place] for name, table in found.items()}
        mapped, looped = (_part(outputs, padded.graph, 0) for outputs in (own, subject(padded)))
        assert_close(mapped, looped, subject.tolerance, f"as graph {place} of a stack under vmap, ")


def one_trace(subject: Subject, graph: jraph.GraphsTuple) -> None:
    traces = []

    @jax.jit
    def counted(*arguments: Any) -> Any:
        traces.append(jax.tree.map(jnp.shape, arguments[2]))
        return subject.apply(*arguments)

    for member in (members := _same_bucket(graph)):
        counted.trace(subject.parameters, *subject.arguments(member))
    if len(traces) > 1:
        raise AssertionError(
            f"{len(members)} graphs that are padded alike took {len(traces)} traces, with inputs "
            f"of the shapes {traces}"
        )


def paddings(graph: jraph.GraphsTuple) -> dict[str, Padded]:
    """Ours spreads its edges over the padding nodes, and jraph's puts them all on one."""
    nodes, edges = _bucket(graph)
    ours = pad(graph, num_nodes=nodes, num_edges=edges)
    theirs = jraph.pad_with_graphs(graph, nodes, edges, len(ours.graph.n_node))
    size = f"to {nodes} nodes and {edges} edges, "
    return {
        f"padded by graph.pad {size}": ours,
        f"padded by jraph.pad_with_graphs {size}": dataclasses.replace(ours, graph=theirs),
    }


def _orders(rows: np.ndarray, graph: jraph.GraphsTuple) -> list[np.ndarray]:
    """The first moves even two rows, which a shuffle may leave as they are."""
    return [np.roll(rows, 1), rng_of(graph).permutation(rows)]


def _bucket(graph: jraph.GraphsTuple) -> tuple[int, int]:
    """One size for all small graphs, with room for others beside them."""
    nodes, edges = size_of(graph)
    return max(16, nodes + 7), max(32, edges + 16)


def _batch_with(graph: jraph.GraphsTuple, place: int) -> jraph.GraphsTuple:
    """The graph among three others, one of them empty, which together fill its bucket."""
    (nodes, edges), rng = np.subtract(_bucket(graph), size_of(graph)), rng_of(graph)
    others = [random_like(graph, rng, *size) for size in [(3, 5), (0, 0), (nodes - 3, edges - 5)]]
    return jraph.batch_np([*others[:place], graph, *others[place:]])


def _same_bucket(graph: jraph.GraphsTuple) -> list[Padded]:
    """The graph and two of other sizes, padded alike."""
    (nodes, edges), rng = _bucket(graph), rng_of(graph)
    members = [graph, random_like(graph, rng, 2, 2), random_like(graph, rng, nodes - 1, edges)]
    return [pad(member, num_nodes=nodes, num_edges=edges) for member in members]


def _part(outputs: Tables, batch: jraph.GraphsTuple, place: int) -> Tables:
    """The rows that belong to one graph of the batch."""
    counts = {"nodes": batch.n_node, "edges": batch.n_edge, "graphs": np.ones_like(batch.n_node)}
    spans = {kind: slice(sum(n[:place]), sum(n[: place + 1])) for kind, n in counts.items()}
    return rows_of(outputs, batch, **spans)
