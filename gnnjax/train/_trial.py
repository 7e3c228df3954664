"""Trying a module on a small graph with some of the real features, whole and then divided."""

import dataclasses
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import expand_to, is_float, masked
from gnnjax.graph import count_edges
from gnnjax.graph._rows import Rows
from gnnjax.graph_bert._structure import fingerprint
from gnnjax.sample import ContextSampler, GraphSampler, NeighborSampler
from gnnjax.tasks import Examples
from gnnjax.train._batches import Batches, DeviceBatch, collect
from gnnjax.train._contract import Inputs, Variables
from gnnjax.train._objective import Objective
from gnnjax.train._steps import RUNS_ONCE

_SIZES = (7, 13, 10)  # of the small graphs
# Of the outputs' norm: above the rounding of float32; and that of bfloat16, or a solver's error.
_CLOSE, _ROUGHLY = 2e-4, 2e-2


def differs(
    objective: Objective,
    batches: Batches,
    variables: Variables | None,
    division: str,
    train: bool,
    solves: bool,
) -> bool:
    """Whether dividing the graph as `batches` does changes the outputs.

    In training a batch has its own dropout and statistics, so there only the padding is changed.
    """
    rng = np.random.default_rng(0)
    graph, inputs = _small_graph(batches, rng)
    whole = dataclasses.replace(
        batches, source=graph, given=inputs, mesh=None, cutter=None, prepare=False
    )
    divided = _divided(batches, whole, "padding" if train else division)
    count = len(graph.n_node) if batches.of == "graphs" else whole.num_nodes
    rows = rng.permutation(count).astype(np.int32)
    examples = Examples(np.stack([rows, rows[::-1]], 1) if batches.of == "pairs" else rows, None)
    objective = objective.replace(mesh=None)
    variables = _weights(objective, whole.whole(examples), variables, rng)
    with jax.default_matmul_precision("highest"):
        if train:
            batch = next(divided.each(examples))
            step = jax.jit(lambda *x: _train(*x), compiler_options=RUNS_ONCE)
            both = [step(objective, x, variables) for x in (batch, _with_noise(batch, rng))]
        else:
            both = [
                _predict(objective, each, Examples(rows, None), variables)
                for each in (whole, divided)
            ]
    for first, second in zip(*map(jax.tree.leaves, both), strict=True):
        tolerance = _ROUGHLY if solves or first.dtype.itemsize < 4 else _CLOSE
        first, second = (np.nan_to_num(np.asarray(x, np.float64)) for x in (first, second))
        if np.linalg.norm(first - second) > tolerance * np.linalg.norm(first):
            return True
    return False


def _small_graph(batches: Batches, rng: np.random.Generator) -> tuple[jraph.GraphsTuple, Inputs]:
    """Paths with one chord each, with each edge beside its reverse; and the inputs' rows."""
    real = batches.graph
    sizes = np.minimum(np.maximum(_SIZES, batches.devices), np.max(real.n_node))
    sizes = sizes if len(real.n_node) > 1 else sizes[1:2]
    starts, pairs = np.cumsum(sizes) - sizes, []
    for start, size in zip(starts, sizes, strict=True):
        links = [(i, i + 1) for i in range(size - 1)] + [(1, 4)] * int(size > 4)
        links = links if count_edges(real) else []
        pairs.append(start + np.array([(a, b, b, a) for a, b in links], np.int32).reshape(-1, 2))
    senders, receivers = np.concatenate(pairs, dtype=np.int32).T
    counts = {"nodes": batches.num_nodes, "edges": count_edges(real), "graphs": len(real.n_node)}
    wanted = {"nodes": sizes.sum(), "edges": len(senders), "graphs": len(sizes)}
    drawn = {kind: rng.integers(max(counts[kind], 1), size=wanted[kind]) for kind in counts}

    def rows(kind: str | None, tables: Any) -> Any:
        return Rows(tables).take(drawn[kind], wanted[kind]) if kind else tables

    def of_graphs(table: Any) -> Any:
        return rows("graphs" if np.shape(table)[:1] == real.n_node.shape else None, table)

    graph = jraph.GraphsTuple(
        nodes=rows("nodes", real.nodes),
        edges=rows("edges", real.edges),
        senders=senders,
        receivers=receivers,
        globals=jax.tree.map(of_graphs, real.globals),
        n_node=sizes.astype(np.int32),
        n_edge=np.array(list(map(len, pairs)), np.int32),
    )
    inputs = {
        k: rows(kind, batches.given[k])
        for k, kind in batches.row_kinds.items()
        if k in batches.given and k != "node_mask"
    }
    context = batches.given.get("context", getattr(batches.sampler, "context", None))
    if context is not None:  # each node's is the next few of its graph, in a ring
        context = context[drawn["nodes"] % len(context.node_ids)]
        first, size = (np.repeat(x, sizes)[:, None] for x in (starts, sizes))
        ids = np.arange(len(first))[:, None] + np.arange(context.node_ids.shape[1]) - first
        known = {"fingerprint": fingerprint(graph), "num_nodes": len(first)}
        inputs["context"] = dataclasses.replace(
            context, node_ids=np.int32(first + ids % size), **known
        )
    return graph, inputs


def _divided(batches: Batches, whole: Batches, division: str) -> Batches:
    graph, given = whole.graph, dict(whole.given)
    if division == "mesh":
        return dataclasses.replace(whole, mesh=batches.mesh)
    context = given.pop("context", None)
    source: Any
    if division != "nodes":
        source = GraphSampler(graph, batch_size=3 if division == "padding" else 2, context=context)
    elif context is not None:
        source = ContextSampler(graph, context, batch_size=3)
    else:
        fanout = [len(graph.senders) + 1] * len(getattr(batches.sampler, "fanout", [0]))
        source = NeighborSampler(graph, fanout=fanout, batch_size=2)
    return dataclasses.replace(whole, source=source, given=given)


def _weights(objective: Objective, batch: DeviceBatch, given: Any, rng: Any) -> Variables:
    """Random parameters, since zeros would hide what they multiply; and the real statistics."""

    def start(objective: Objective, batch: DeviceBatch, given: Any) -> Variables:
        return objective.init(batch, jax.random.key(0), given)[0]

    def drawn(like: Any) -> np.ndarray:
        spread = max(np.prod(like.shape[:-1]), 4) ** -0.5
        return rng.normal(0, spread, like.shape).astype(like.dtype)

    shapes = jax.eval_shape(start, objective, batch, given)
    rest = jax.jit(lambda *x: start(*x) | {"params": {}}, compiler_options=RUNS_ONCE)
    others = jax.device_get(rest(objective, batch, given)) if len(shapes) > 1 else {}
    return others | {"params": jax.tree.map(drawn, shapes.get("params", {}))}


def _predict(objective: Objective, batches: Batches, examples: Examples, variables: Any) -> Any:
    outputs = jax.jit(lambda *x: Objective.outputs(*x, False), compiler_options=RUNS_ONCE)
    objective = objective.replace(mesh=batches.mesh)
    parts = (outputs(objective, batch, variables) for batch in batches.each(examples))
    return collect(parts, len(examples.rows))


def _train(objective: Objective, batch: DeviceBatch, variables: Variables) -> Any:
    _, outputs, updated = objective.forward(batch, variables, jax.random.key(0))
    return jax.tree.map(lambda x: masked(batch.mask, x), outputs), updated


def _with_noise(batch: DeviceBatch, rng: np.random.Generator) -> DeviceBatch:
    """The batch with other features in its padding, which is its last graph that has nodes."""
    graph = batch.graph
    last = np.flatnonzero(graph.n_node)[-1]

    def noisy(tables: Any, counts: np.ndarray) -> Any:
        def of_table(x: Any) -> Any:
            if not (isinstance(x, np.ndarray) and is_float(x)):
                return x
            padding = expand_to(np.arange(len(x)) >= counts[:last].sum(), x.ndim)
            return np.where(padding, rng.uniform(1, 3, x.shape), x).astype(x.dtype)

        return jax.tree.map(of_table, tables, is_leaf=lambda x: hasattr(x, "shape"))

    nodes, edges = noisy(graph.nodes, graph.n_node), noisy(graph.edges, graph.n_edge)
    return dataclasses.replace(batch, graph=graph._replace(nodes=nodes, edges=edges))
