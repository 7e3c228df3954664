"""The field that a module's hyperparameters describe, and the weights that it needs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax.nn import initializers

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    gated,
)
from gnnjax._networks import layers
from gnnjax._networks.scope import Parameter, Plan, Scope, Weights
from gnnjax.acmp._arguments import broadcast_beta, broadcast_to_channels, broadcast_to_edges
from gnnjax.acmp._authors import authors_coupling, authors_field
from gnnjax.acmp._coefficients import plan_coefficient, read_coefficient
from gnnjax.acmp._coupling import GATCoupling
from gnnjax.acmp._equation import make_field, read_masked_start, split_off_well
from gnnjax.acmp._mixing import MixingField, plan_mixing
from gnnjax.acmp._settings import (
    Masks,
    ODESettings,
)
from gnnjax.acmp._terms import Term, make_term
from gnnjax.graph import count_edges

_AUTHORS_HEAD_SHAPE = (8, 16)  # the number of heads in the authors' coupling, and their width


def plan_field(settings: ODESettings, width: int, edge_features: int | None) -> Plan:
    """Plans the weights of the field for a state [N, width]."""
    plan = plan_coefficient(settings, "alpha", (width,))
    plan |= plan_coefficient(settings, "delta", (width,))
    if settings.equation == "authors":
        for name in ("query", "key"):
            plan[name] = {
                "kernel": Parameter((width, *_AUTHORS_HEAD_SHAPE), initializers.constant(1e-5)),
                "bias": Parameter(_AUTHORS_HEAD_SHAPE, initializers.zeros),
            }
        plan["source"] = Parameter((), initializers.zeros)
    elif isinstance(settings.coupling, str) and settings.coupling != "gcn":  # GAT's attention
        head_shape = (settings.heads, max(1, width // settings.heads))
        plan["kernel"] = Parameter((width, *head_shape), layers.head_kernel_init)
        plan["a_sender"] = Parameter(head_shape, layers.head_vector_init)
        plan["a_receiver"] = Parameter(head_shape, layers.head_vector_init)
    plan |= plan_coefficient(settings, "beta", np.shape(settings.initial_beta))
    if settings.equation == "mixing":
        plan["mixing"] = plan_mixing(width, edge_features)
    return plan


def build_field(
    scope: Scope, settings: ODESettings, graph: jraph.GraphsTuple, masks: Masks
) -> tuple[Callable, str | diffrax.AbstractSolver]:
    """Builds the field `(t, graph)` for a solve from `graph.nodes`, and returns its solver too.

    The solver is that of the settings, except that "split" takes the double well from the field.
    """
    terms = {
        name: read_coefficient(scope.weights, settings, name) for name in ("alpha", "delta", "beta")
    }
    if callable(settings.beta):
        terms["beta"] = _freeze_term(scope, settings, "beta", graph, masks)
    if settings.reaction is not None:
        terms["reaction"] = _freeze_term(scope, settings, "reaction", graph, masks)
    solver, terms["delta"] = split_off_well(
        graph, settings.solver, terms["delta"], settings.reaction
    )
    if settings.equation == "authors":
        field = _make_authors_field(scope.weights, graph, terms, settings.shifted, masks.edge_mask)
    else:
        field = _make_paper_or_mixing_field(scope, settings, graph, masks, terms)
    return field, solver


def _freeze_term(
    scope: Scope, settings: ODESettings, name: str, graph: jraph.GraphsTuple, masks: Masks
) -> Term:
    """Makes a term of the function or module in the setting "coupling", "beta" or "reaction".

    The term may name the masks too. A module is first called at x(0), which is `graph.nodes`, and
    is then a pure function of its inputs.
    """
    x0 = read_masked_start(graph, masks.node_mask)
    term = make_term(name, getattr(settings, name), x0=x0, **masks._asdict())
    argument = graph
    if name == "reaction":
        argument = graph.nodes
    frozen = scope.freeze_setting(name, argument, **term.select_inputs(0.0, graph))
    if frozen is getattr(settings, name):  # it is a function already
        return term
    return dataclasses.replace(term, function=frozen)


def _make_paper_or_mixing_field(
    scope: Scope,
    settings: ODESettings,
    graph: jraph.GraphsTuple,
    masks: Masks,
    terms: dict[str, Any],
) -> Callable:
    """Builds the paper's field, or the one that mixes the paper's interaction with the state.

    `terms` holds "alpha", "delta" and "beta", and "reaction" if the user gave one.
    `settings.equation` chooses between them. The field maps `(t, graph)` to dx/dt.
    """
    edge_features = None
    if settings.use_edges:
        edge_features = layers.read_edge_features(graph).astype(graph.nodes.dtype)
        graph = graph._replace(edges=None)  # or the coupling would read them as weights
    coupling = _make_coupling(scope, settings, graph, masks)
    beta = _mask_edge_term("beta", terms["beta"], masks.edge_mask, graph)
    reaction = terms.get("reaction")
    make_paper_field = functools.partial(
        make_field,
        graph,
        coupling,
        terms["alpha"],
        beta=beta,
        trapping=settings.trapping,
        x0=graph.nodes,  # the user's terms hold their own
        fused=True,
    )
    if settings.equation == "paper":
        return make_paper_field(delta=terms["delta"], reaction=reaction)

    # One dropout mask serves the whole solve, since a solver needs the same field at every step.
    dropout_factors = None
    key = scope.dropout_key(settings.mixing_dropout)
    if key is not None:
        ones = jnp.tile(jnp.ones_like(graph.nodes), (1, 2))  # the MLP's hidden layer is [N, 2 D]
        dropout_factors = ops.dropout(ones, key=key, rate=settings.mixing_dropout)
    delta = broadcast_to_channels("delta", terms["delta"], graph.nodes)
    interaction = make_paper_field(delta=0.0, reaction=None)
    return MixingField(
        scope.weights["mixing"],
        interaction,
        delta,
        reaction,
        dropout_factors,
        edge_features,
        masks.edge_mask,
    )


def _make_coupling(
    scope: Scope, settings: ODESettings, graph: jraph.GraphsTuple, masks: Masks
) -> Any:
    """Returns the masked coupling: an array, or a function of the graph if it follows the state.

    The coupling is the edges' weights. `settings.coupling` gives an array if it is "gcn",
    "frozen_gat" or an array, and a function if it is "gat" or a function.
    """
    coupling = settings.coupling
    if not isinstance(coupling, str):
        if callable(coupling):
            coupling = _freeze_term(scope, settings, "coupling", graph, masks)
        return _mask_edge_term("weights", coupling, masks.edge_mask, graph)
    if coupling == "gcn":
        return ops.gcn_weights(graph, edge_mask=masks.edge_mask)

    weights = scope.weights
    gat = GATCoupling(weights["kernel"], weights["a_sender"], weights["a_receiver"])
    # A pytree, unlike a closure, lets the next call use the same compiled solve.
    attention = jax.tree_util.Partial(GATCoupling.__call__, gat, edge_mask=masks.edge_mask)
    if coupling == "frozen_gat":
        return attention(graph)
    return attention


def _mask_edge_term(
    name: str, term: Any, edge_mask: Tensor | None, graph: jraph.GraphsTuple
) -> Any:
    """Multiplies a coupling or a beta by the edge mask. A function of the graph stays one.

    `name` is "beta" for a beta and "weights" for a coupling. Without a mask `term` is returned as
    it is; with one, its values are first broadcast to a row for each edge.
    """
    if edge_mask is None:
        return term
    if callable(term):
        return jax.tree_util.Partial(_call_and_mask, name, term, edge_mask)
    if name == "beta":
        values = broadcast_beta(term, count_edges(graph), graph.nodes)
    else:
        values = broadcast_to_edges(name, term, count_edges(graph), graph.nodes)
    return gated(edge_mask, values)


def _call_and_mask(
    name: str, term: Term, edge_mask: Tensor, graph: jraph.GraphsTuple, t: Scalar
) -> jax.Array:
    """Calls a coupling or a beta at the time `t`, and multiplies the result by the edge mask.

    The result has a row for each edge. `name` is what errors call `term`.
    """
    values = broadcast_to_edges(
        f"{name}(graph)", term(graph, t, graph), len(edge_mask), graph.nodes
    )
    return gated(edge_mask, values)


def _make_authors_field(
    weights: Weights,
    graph: jraph.GraphsTuple,
    terms: dict[str, Any],
    shifted: bool,
    edge_mask: Tensor | None,
) -> Callable:
    """Builds the field of the authors' code, whose coupling and source are taken at x(0).

    `shifted` is as in `authors_coupling`. x(0) is `graph.nodes`, and the field maps `(t, graph)` to
    dx/dt. `weights` holds "query", "key" and "source", and `terms` holds "alpha", "delta" and
    "beta", and "reaction" if there is one.
    """
    x0 = graph.nodes
    queries = layers.add_bias(ops.project(x0, weights["query"]["kernel"]), weights["query"]["bias"])
    keys = layers.add_bias(ops.project(x0, weights["key"]["kernel"]), weights["key"]["bias"])
    source = weights["source"].astype(x0.dtype) * jax.lax.stop_gradient(x0)
    couplings = authors_coupling(graph, queries, keys, shifted=shifted, edge_mask=edge_mask)
    options = terms | {"source": source, "edge_mask": edge_mask}
    return jax.tree_util.Partial(_evaluate_authors_field, couplings, options)


def _evaluate_authors_field(
    couplings: Any, options: dict[str, Any], t: jax.Array, graph: jraph.GraphsTuple
) -> jax.Array:
    """Calls `authors_field` with the `(t, graph)` that `integrate` passes to a field.

    `couplings` is what `authors_coupling` returned, and `options` holds the keyword arguments.
    """
    return authors_field(graph, *couplings, t=t, **options)
