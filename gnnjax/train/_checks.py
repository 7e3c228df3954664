"""What is checked before the first step: that a module is right for the way in which it will run.

The module is traced, and `ops._flow` tells how its rows reach one another. Where that is neither
known to be safe nor known to be wrong, `_trial` tries the module on a small graph.
"""

import dataclasses
import math
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.extend.source_info_util import summarize

from gnnjax._arrays import is_nonzero
from gnnjax._networks.calling import dropout_rates, takes_mode
from gnnjax._networks.linen import Shell
from gnnjax.graph import SparseFeatures
from gnnjax.graph._share import RemoteSenders
from gnnjax.graph_bert import Context
from gnnjax.ops._flow import ROWS, Flow, Mixing, follow, join
from gnnjax.ops._jaxprs import contents, steps
from gnnjax.parallel._mesh import AXIS
from gnnjax.sample import ContextSampler, GraphSampler, NeighborSampler
from gnnjax.train import _trial
from gnnjax.train._batches import Batches, DeviceBatch
from gnnjax.train._checkpoint import digest
from gnnjax.train._contract import OFFERS, name_of
from gnnjax.train._models import goes_by_layer, holds_code, is_foreign
from gnnjax.train._objective import Objective, Static

# For each way to divide a graph: the kinds of `Mixing` that are wrong in prediction and in
# training, where a norm may take the statistics of a batch's real rows.
_WRONG = {
    "padding": ({"all"}, {"all"}),
    "graphs": ({"all", "real"}, {"all"}),
    "nodes": ({"all", "real", "graph"}, {"all", "graph"}),
    "mesh": ({"all", "real", "graph"}, {"all", "real", "graph"}),
}
# How to call it, and the way out.
_WORDS = {
    "padding": ("on a padded graph", "keep to the rows in node_mask and edge_mask"),
    "graphs": ("in a batch of graphs", "combine only each graph's own nodes, as ops.pool does"),
    "nodes": ("on a sample of the nodes", "use only ops along the edges, or the whole graph"),
    "mesh": (
        "on a mesh, where a device holds only some of the nodes",
        "combine nodes through ops.gather, ops.aggregate, ops.attend, ops.pool or, with node_mask, "
        "ops.sum_over_devices; or leave out mesh",
    ),
}
_BY_ID = "take sizes from the arrays, and look the weights of single nodes up by node_ids"
_FEATURES, _MASK = Flow(frozenset({"features"})), Flow(frozenset({"mask"}), blank=True)
shapes_at_the_start = jax.jit(Objective.init).eval_shape


def is_own(objective: Objective) -> bool:
    """Whether any of a user's code lies between the graph and the examples' outputs."""
    task = objective.task
    return is_foreign(task) or holds_code(objective.module) or holds_code(task.readout)


def needs_checks(objective: Objective, batches: Batches) -> bool:
    """The tests hold our own models to the checks, but only a sampler knows its hops."""
    return is_own(objective) or isinstance(batches.sampler, NeighborSampler)


def checked(
    objective: Objective, batches: Batches, batch: DeviceBatch, given: Any, training: bool
) -> Objective:
    """Checks the modules on such batches, and fills in `version` and, for training, `width`.

    `given` are the variables, if there are any yet.
    """
    own, version, outputs = is_own(objective), b"", None
    if needs_checks(objective, batches):
        if (
            key := (Static(objective.module), Static(objective.task), training)
        ) not in batches.checked:
            batches.checked[key] = _check(objective, batches, batch, given, training)
        version, outputs = batches.checked[key]
    elif training:
        outputs = shapes_at_the_start(objective, batch, jax.random.key(0), given)[1]
    width = jax.tree.leaves(outputs)[0].shape[-1] if training else 0
    return objective.replace(version=version if own else b"", width=width)


def _check(
    objective: Objective, batches: Batches, batch: DeviceBatch, given: Any, training: bool
) -> tuple[bytes, Any]:
    """The digest of what was traced, and the shapes of the examples' outputs."""
    key, jaxprs, variables, outputs = jax.random.key(0), [], given, None
    # A new function, or JAX would reuse a trace from before a closed-over value changed.
    start = jax.make_jaxpr(lambda *x: Objective.init(*x), return_shape=True)
    if training:
        jaxpr, (variables, outputs) = start(objective, batch, key, given)
        jaxprs.append(jaxpr)
    one, division = _on_one_device(objective, batch), _division(batches)
    stand_in, flows = _stand_in(batches, one) if division else (one, [])
    for train in (False, True)[: 1 + training]:
        trace = partial(_trace, objective, batches, variables, key if train else None)
        try:
            jaxprs.append(jaxpr := trace(stand_in))
        except Exception as error:
            if not division:
                raise
            start(objective, batch, key, given)  # these raise, unless the sizes alone are at fault
            jaxprs.append(trace(one))
            if division != "padding":
                _refuse(objective, division, "it fits only one number of rows", _BY_ID, error)
        else:
            if division:
                _judge(objective, batches, given, jaxpr, flows, train)
    return digest([list(contents(each)) for each in jaxprs]), outputs


def _trace(
    objective: Objective, batches: Batches, variables: Any, key: Any, batch: DeviceBatch
) -> Any:
    """The jaxpr of one device's forward pass. Its first output is the examples'."""
    dropouts = []

    def note(call: Any, arguments: tuple, options: dict, context: Any) -> Any:
        if context.method_name == "__call__":
            dropouts.append(_has_dropout(context.module, batch.graph))
        return call(*arguments, **options)

    def forward(batch: DeviceBatch, objective: Objective, variables: Any, key: Any) -> Any:
        with nn.intercept_methods(note):
            return objective.forward(batch, variables, key)[1:]

    axes = [(AXIS, batches.devices)] * batches.spreads
    jaxpr = jax.make_jaxpr(forward, axis_env=axes)(batch, objective, variables, key)
    draws = any(step.primitive.name == "random_bits" for step in steps(jaxpr))
    if key is not None and any(dropouts) and not draws and not takes_mode(objective.module):
        raise ValueError(
            f"{name_of(objective.module)} has dropout that stays off in training; let its __call__ "
            "take the mode as train, training or deterministic, and hand that on"
        )
    return jaxpr


def _has_dropout(module: nn.Module, graph: Any) -> bool:
    if isinstance(module, Shell):
        return any(map(is_nonzero, dropout_rates(module).values()))
    if hasattr(type(module), "definition") and hasattr(module, "nnx_class"):  # our adapter
        return module.definition(graph).has_dropout
    return isinstance(module, nn.Dropout) and is_nonzero(module.rate)


def _division(batches: Batches) -> str | None:
    """How the graph is divided, as a key of `_WRONG`; None if the module sees it as it is."""
    if batches.spreads:
        return "mesh" if batches.devices > 1 else "padding"
    if isinstance(batches.sampler, GraphSampler):
        return "graphs"
    if isinstance(batches.sampler, NeighborSampler | ContextSampler):
        return "nodes"
    return "padding" if not np.all(batches.given.get("node_mask", True)) else None


def _judge(
    objective: Objective, batches: Batches, given: Any, jaxpr: Any, flows: list, train: bool
) -> None:
    division = _division(batches) or ""
    results = follow(jaxpr, flows + [Flow()] * (len(jaxpr.in_avals) - len(flows)))
    mixings = sorted(join(results).mixings | join(results).totals, key=_describe)
    for mixing in mixings:
        if mixing.kind in _WRONG[division][train]:
            way_out = _WORDS[division][1]
            if mixing.kind == "all" and division != "mesh":
                mask = f"{mixing.rows[:-1]}_mask"
                way_out = f"name {mask} in its __call__ and use it, as in mask={mask}[:, None]"
            _refuse(objective, division, _describe(mixing), way_out)
    allowed = len(getattr(batches.sampler, "fanout", ()))
    by_layer = goes_by_layer(objective.module, batches.sampler) and not train
    if division == "nodes" and results[0].hops > allowed and not by_layer:
        _refuse(objective, division, *_too_deep(results[0].hops, allowed))
    if doubts := [mixing for mixing in mixings if mixing.kind == "unknown"]:
        kinds = {step.params.get("name") for step in steps(jaxpr)}
        if _trial.differs(objective, batches, given, division, train, "diffeqsolve" in kinds):
            _refuse(objective, division, _describe(doubts[0]), _WORDS[division][1])


def _too_deep(hops: float, allowed: int) -> tuple[str, str]:
    if hops == math.inf:
        cause = "it reads outgoing edges, or goes on for no fixed number of hops, as an ODE does"
        return cause, "give it the whole graph, or a mesh"
    return (
        f"it reads {hops} hops around a node, and the sampler draws {allowed}",
        f"use a NeighborSampler with {hops} entries in fanout. A sender's degree counts as a hop, "
        "unless __call__ names degrees or, for ops.gcn_weights, weighted_degrees",
    )


def _describe(mixing: Mixing) -> str:
    place = f"its {mixing.step}" + (
        f" at {Path(summarize(mixing.source)).name}" if mixing.source else ""
    )
    effects = {
        "all": f"takes in all the {mixing.rows}, the padding too",
        "real": f"takes in all the {mixing.rows} that happen to be there",
        "graph": "needs all of a graph's nodes",
        "unknown": "depends on the other rows",
    }
    return f"{place} {effects[mixing.kind]}"


def _refuse(
    objective: Objective, division: str, cause: str, way_out: str, error: Any = None
) -> None:
    who, readout = name_of(objective.module), objective.task.readout
    who += f", with its readout {name_of(readout)}," if holds_code(readout) else ""
    where = _WORDS[division][0]
    raise ValueError(f"{who} gives another result {where}: {cause}; {way_out}") from error


def _on_one_device(objective: Objective, batch: DeviceBatch) -> DeviceBatch:
    stacked = objective.mesh is not None
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(np.shape(x)[stacked:], jax.typeof(x).dtype), batch
    )


@dataclasses.dataclass
class _Array:
    """An array of a batch that is only traced, and what is known of it."""

    shape: tuple[int, ...]
    dtype: Any
    flow: Flow


def _stand_in(batches: Batches, batch: DeviceBatch) -> tuple[DeviceBatch, list[Flow]]:
    """The shapes of such a batch with `ROWS` rows, and the flows of its arrays."""
    sizes = ROWS | ({} if _division(batches) == "graphs" else {"graphs": len(batch.graph.n_node)})

    def rows(kind: str | None, tree: Any, flow: Flow | str = _FEATURES) -> Any:
        known = flow if isinstance(flow, Flow) else Flow(frozenset({flow}))

        def resized(x: Any) -> Any:
            if isinstance(x, SparseFeatures):
                values, columns = rows(None, (x.values, x.columns))
                return SparseFeatures(values, columns, rows(kind, x.counts), x.width)
            return _Array(
                (sizes[kind], *x.shape[1:]) if kind and x.shape else x.shape, x.dtype, known
            )

        return jax.tree.map(resized, tree, is_leaf=lambda x: isinstance(x, SparseFeatures))

    def by_graph(table: Any) -> Any:
        return rows("graphs" if table.shape[:1] == batch.graph.n_node.shape else None, table)

    graph, inputs = batch.graph, {}
    senders = rows("edges", graph.senders, "senders")
    if isinstance(senders, RemoteSenders):
        share = senders.share._replace(nodes=ROWS["nodes"])
        senders = RemoteSenders(senders._indices, rows(None, graph.senders._offers, Flow()), share)
    counts = Flow(
        frozenset({"counts"}), totals=frozenset({Mixing("graph", "nodes", "n_node", None)})
    )
    for name, value in batch.inputs.items():
        kind = OFFERS.get(name) or batches.row_kinds.get(name, "nodes")
        inputs[name] = rows(kind, value, _MASK if name in OFFERS and "mask" in name else _FEATURES)
        if isinstance(value, Context):
            own = {"node_ids": rows(kind, value.node_ids, "members"), "num_nodes": ROWS["nodes"]}
            inputs[name] = dataclasses.replace(inputs[name], **own)
    graph = jraph.GraphsTuple(
        nodes=rows("nodes", graph.nodes),
        edges=rows("edges", graph.edges),
        senders=senders,
        receivers=rows("edges", graph.receivers, "receivers"),
        globals=jax.tree.map(by_graph, graph.globals),
        n_node=rows("graphs", graph.n_node, counts),
        n_edge=rows("graphs", graph.n_edge, counts),
    )
    at, places = rows("examples", (batch.rows, batch.places), "members")
    mask = rows("examples", batch.mask, _MASK)
    arrays = DeviceBatch(graph, inputs, at, places, mask, None, batch.required, batch.targets)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
    return shapes, [x.flow for x in jax.tree.leaves(arrays)]
