"""Trying a module on a small graph with some of the real features, whole and then divided.

The functions here are jitted anew in each trial, since a module may close over changed values.
"""

import dataclasses
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import expand_to, is_float, masked
from gnnjax.graph import count_edges
from gnnjax.graph._rows import Rows
from gnnjax.graph_bert import Context
from gnnjax.graph_bert._structure import fingerprint
from gnnjax.sample import ContextSampler, GraphSampler, NeighborSampler
from gnnjax.tasks import Examples
from gnnjax.train._checks.divisions import GRAPHS, MESH, PADDING, Division
from gnnjax.train._engine import (
    COMPILE_QUICKLY,
    Batches,
    DeviceBatch,
    Objective,
    Source,
    Variables,
    collect_rows,
)

_GRAPH_SIZES = (7, 13, 10)
_NUM_PATHS = 32  # on a single path, a ReLU may happen to hide a dependence
# Tolerances, as fractions of the outputs' norm.
_TIGHT = 2e-4  # above the rounding of float32
_LOOSE = 2e-2  # above that of bfloat16, and a solver's error


def changes_when_divided(
    objective: Objective,
    batches: Batches,
    variables: Variables | None,
    division: Division,
    train: bool,
    solves_ode: bool,
) -> bool:
    """Tells whether dividing a small graph in the way that `batches` do changes the outputs."""
    rng = np.random.default_rng(0)
    whole = _make_small_batches(batches, rng)
    count = len(whole.graph.n_node) if batches.of == "graphs" else whole.num_nodes
    rows = rng.permutation(count).astype(np.int32)
    examples = Examples(rows, None)
    if batches.of == "pairs":
        examples = Examples(np.stack([rows, rows[::-1]], axis=1), None)
    objective = objective.replace(mesh=None)
    variables = _draw_variables(objective, whole.make_full_batch(examples), variables, rng)

    with jax.default_matmul_precision("highest"):
        if train:
            # A training batch has its own dropout and statistics, so only its padding is changed.
            batch = next(_divide(whole, PADDING, batches).iterate(examples))
            forward = jax.jit(lambda *x: _forward_in_training(*x), compiler_options=COMPILE_QUICKLY)
            expected = forward(objective, batch, variables)
            found = forward(objective, _randomize_padding(batch, rng), variables)
        else:
            expected = _predict_rows(objective, whole, rows, variables)
            found = _predict_rows(objective, _divide(whole, division, batches), rows, variables)
    pairs = zip(jax.tree.leaves(expected), jax.tree.leaves(found), strict=True)
    return any(_are_apart(first, second, solves_ode) for first, second in pairs)


def reads_beyond_fanout(
    objective: Objective, batches: Batches, variables: Variables | None
) -> bool:
    """Tells whether a node's prediction depends on anything farther away than the sampler draws.

    On some paths, the edges that a sample around each first node lacks are moved out of its reach.
    One program runs both graphs, so the least difference shows a dependence, however small a
    solver's steps are.
    """
    num_hops = len(batches.sampler.fanout)  # type: ignore[union-attr]
    length = num_hops + 4
    rng = np.random.default_rng(0)
    paths = _make_paths(np.full(_NUM_PATHS, length), has_edges=True, has_chord=False)
    whole = _fill_small_graph(batches, paths, rng)
    first_nodes = length * np.arange(_NUM_PATHS, dtype=np.int32)
    batch = whole.make_full_batch(Examples(first_nodes, None))
    objective = objective.replace(mesh=None)
    variables = _draw_variables(objective, batch, variables, rng)

    # A sampler draws the nodes of the last hop, but not the edges into them.
    is_drawn = paths.receivers % length < num_hops
    last_nodes = first_nodes[paths.receivers // length] + length - 1
    cut_graph = batch.graph._replace(
        senders=np.where(is_drawn, paths.senders, last_nodes),
        receivers=np.where(is_drawn, paths.receivers, last_nodes),
    )
    cut = dataclasses.replace(batch, graph=cut_graph)
    predict = jax.jit(
        lambda *x: Objective.predict_batch(*x, embed=False)[0], compiler_options=COMPILE_QUICKLY
    )
    expected = predict(objective, batch, variables)
    return not np.array_equal(expected, predict(objective, cut, variables))


def _are_apart(expected: Any, found: Any, solves_ode: bool) -> bool:
    """Tells whether two arrays differ by more than rounding, or than a solver's error.

    The norm of the difference is compared with that of `expected`, with NaN taken as 0. The
    tolerance is `_LOOSE` if `solves_ode` or for a dtype below 32 bits, and otherwise `_TIGHT`.
    """
    tolerance = _LOOSE if solves_ode or expected.dtype.itemsize < 4 else _TIGHT
    expected = np.nan_to_num(np.asarray(expected, np.float64))
    found = np.nan_to_num(np.asarray(found, np.float64))
    return bool(np.linalg.norm(expected - found) > tolerance * np.linalg.norm(expected))


def _make_small_batches(batches: Batches, rng: np.random.Generator) -> Batches:
    """Makes undivided batches of a small graph, whose features and inputs are random real rows."""
    real = batches.graph
    sizes = np.minimum(np.maximum(_GRAPH_SIZES, batches.num_devices), np.max(real.n_node))
    if len(real.n_node) == 1:
        sizes = sizes[1:2]
    graph = _make_paths(sizes, has_edges=count_edges(real) > 0, has_chord=True)
    return _fill_small_graph(batches, graph, rng)


def _fill_small_graph(
    batches: Batches, graph: jraph.GraphsTuple, rng: np.random.Generator
) -> Batches:
    """Makes undivided batches of `graph`, with random rows of the real features and inputs."""
    real = batches.graph
    sizes = graph.n_node
    available = {"nodes": batches.num_nodes, "edges": count_edges(real), "graphs": len(real.n_node)}
    wanted = {"nodes": sizes.sum(), "edges": count_edges(graph), "graphs": len(sizes)}
    drawn = {kind: rng.integers(max(available[kind], 1), size=wanted[kind]) for kind in wanted}

    def take_rows(kind: str | None, tables: Any) -> Any:
        if kind is None:
            return tables
        return Rows(tables).take(drawn[kind], wanted[kind])

    def take_global(table: Any) -> Any:
        has_row_per_graph = np.shape(table)[:1] == real.n_node.shape
        return take_rows("graphs" if has_row_per_graph else None, table)

    graph = graph._replace(
        nodes=take_rows("nodes", real.nodes),
        edges=take_rows("edges", real.edges),
        globals=jax.tree.map(take_global, real.globals),
    )
    inputs = {
        name: take_rows(kind, batches.user_inputs[name])
        for name, kind in batches.row_kinds.items()
        if name in batches.user_inputs and name != "node_mask"  # the small graph has no padding
    }
    context = batches.user_inputs.get("context", getattr(batches.sampler, "context", None))
    if context is not None:
        real_rows = context[drawn["nodes"] % len(context.node_ids)]
        inputs["context"] = _make_ring_context(real_rows, graph)
    return dataclasses.replace(
        batches, source=graph, user_inputs=inputs, mesh=None, cutter=None, prepare=False
    )


def _make_paths(sizes: np.ndarray, has_edges: bool, has_chord: bool) -> jraph.GraphsTuple:
    """Makes a batch of undirected paths of those sizes, with no features and perhaps a chord each.

    Without `has_edges`, the nodes are left unconnected.
    """
    edge_lists = []
    for start, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
        links = []
        if has_edges:
            links = [(node, node + 1) for node in range(size - 1)]
            if has_chord and size > 4:
                links.append((1, 4))
        both_ways = np.array([(a, b, b, a) for a, b in links], np.int32).reshape(-1, 2)
        edge_lists.append(start + both_ways)
    senders, receivers = np.concatenate(edge_lists, dtype=np.int32).T
    return jraph.GraphsTuple(
        nodes=None,
        edges=None,
        senders=senders,
        receivers=receivers,
        globals=None,
        n_node=sizes.astype(np.int32),
        n_edge=np.array([len(edges) for edges in edge_lists], np.int32),
    )


def _make_ring_context(context: Context, graph: jraph.GraphsTuple) -> Context:
    """Refits a context to the small graph: each node gets the next few of its graph, in a ring."""
    sizes = graph.n_node
    graph_start = np.repeat(np.cumsum(sizes) - sizes, sizes)[:, None]
    graph_size = np.repeat(sizes, sizes)[:, None]
    num_nodes = len(graph_start)
    offsets = np.arange(num_nodes)[:, None] + np.arange(context.node_ids.shape[1]) - graph_start
    node_ids = (graph_start + offsets % graph_size).astype(np.int32)
    return dataclasses.replace(
        context, node_ids=node_ids, fingerprint=fingerprint(graph), num_nodes=num_nodes
    )


def _divide(whole: Batches, division: Division, real: Batches) -> Batches:
    """Returns batches that apply the division to the small graph's `whole` ones.

    The mesh, or the number of hops to sample, is taken from the `real` batches.
    """
    if division is MESH:
        return dataclasses.replace(whole, mesh=real.mesh)
    graph = whole.graph
    inputs = dict(whole.user_inputs)
    context = inputs.pop("context", None)
    source: Source
    if division is PADDING:
        source = GraphSampler(graph, batch_size=len(_GRAPH_SIZES), context=context)
    elif division is GRAPHS:
        source = GraphSampler(graph, batch_size=2, context=context)
    elif context is not None:
        source = ContextSampler(graph, context, batch_size=3)
    else:
        # Every edge is drawn, so that a module which is right gives the same result.
        num_hops = len(getattr(real.sampler, "fanout", [0]))
        source = NeighborSampler(graph, fanout=[len(graph.senders) + 1] * num_hops, batch_size=2)
    return dataclasses.replace(whole, source=source, user_inputs=inputs)


def _draw_variables(
    objective: Objective, batch: DeviceBatch, given: Variables | None, rng: np.random.Generator
) -> Variables:
    """Returns variables with random parameters, since zeros would hide what they multiply.

    Other collections, such as batch statistics, keep their real values.
    """

    def init(objective: Objective, batch: DeviceBatch, given: Any) -> Variables:
        variables, _ = objective.init(batch, jax.random.key(0), given)
        return variables

    def draw_parameter(like: Any) -> np.ndarray:
        fan_in = max(np.prod(like.shape[:-1]), 4)
        return rng.normal(0, fan_in**-0.5, like.shape).astype(like.dtype)

    shapes = jax.eval_shape(init, objective, batch, given)
    others = {}
    if len(shapes) > 1:
        init_others = jax.jit(
            lambda *x: init(*x) | {"params": {}}, compiler_options=COMPILE_QUICKLY
        )
        others = jax.device_get(init_others(objective, batch, given))
    return others | {"params": jax.tree.map(draw_parameter, shapes.get("params", {}))}


def _predict_rows(
    objective: Objective, batches: Batches, rows: np.ndarray, variables: Variables
) -> np.ndarray:
    """Returns the results in evaluation mode for the nodes or the graphs `rows`."""
    predict = jax.jit(
        lambda *x: Objective.predict_batch(*x, embed=False), compiler_options=COMPILE_QUICKLY
    )
    objective = objective.replace(mesh=batches.mesh)
    parts = (predict(objective, x, variables) for x in batches.iterate(Examples(rows, None)))
    return collect_rows(parts, len(rows))


def _forward_in_training(objective: Objective, batch: DeviceBatch, variables: Variables) -> Any:
    """Returns (outputs, updated collections) in training mode, with 0 in the padding's outputs."""
    _, outputs, updated = objective.forward(batch, variables, jax.random.key(0))
    return jax.tree.map(lambda x: masked(batch.mask, x), outputs), updated


def _randomize_padding(batch: DeviceBatch, rng: np.random.Generator) -> DeviceBatch:
    """Returns the batch with random features in the rows of its padding.

    Only NumPy float arrays of the nodes and the edges change. The last graph that has nodes is
    taken to be the padding.
    """
    graph = batch.graph
    padding_graph = np.flatnonzero(graph.n_node)[-1]  # only empty graphs follow it

    def randomize(tables: Any, counts: np.ndarray) -> Any:
        num_real = counts[:padding_graph].sum()

        def randomize_table(table: Any) -> Any:
            if not (isinstance(table, np.ndarray) and is_float(table)):
                return table
            is_padding = expand_to(np.arange(len(table)) >= num_real, table.ndim)
            return np.where(is_padding, rng.uniform(1, 3, table.shape), table).astype(table.dtype)

        return jax.tree.map(randomize_table, tables, is_leaf=lambda x: hasattr(x, "shape"))

    nodes = randomize(graph.nodes, graph.n_node)
    edges = randomize(graph.edges, graph.n_edge)
    return dataclasses.replace(batch, graph=graph._replace(nodes=nodes, edges=edges))
