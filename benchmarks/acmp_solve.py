"""An ACMP solve and its gradient beside torchdiffeq: width 64, T = 10, alpha 0.5, delta 0.1.

Both sides use Dopri5 with rtol 1e-3 and atol 1e-5, which are `acmp.solve`'s defaults, and go back
through their steps. Each returns x(T) and the gradients of x(0), alpha and delta.
`many_times` keeps 150 states on the way, and has plain diffrax as its peer.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jraph
import numpy as np
import optax
import scipy.sparse
import torch
import torch_geometric.utils
import torchdiffeq

import gnnjax
from benchmarks import graphs
from benchmarks.harness import Entrant, check_agreement, jax_entrant, race, to_torch, torch_entrant
from benchmarks.programs import T1, acmp_solve

WIDTH = 64
TIMES = np.linspace(0, T1, 150, dtype=np.float32)
ALPHA, DELTA = np.full(WIDTH, 0.5, np.float32), np.full(WIDTH, 0.1, np.float32)
_rng = np.random.default_rng(0)
ATTENTION = tuple(
    _rng.standard_normal(shape, np.float32) / 8
    for shape in ((WIDTH, 1, WIDTH), (1, WIDTH), (1, WIDTH))
)


def gcn(rounds: int) -> None:
    for name in ("cora", "pubmed"):
        graph = graphs.named(name, WIDTH)
        weights = np.asarray(gnnjax.ops.gcn_weights(graph))
        entrants = [
            *_ours(graph, weights),
            by_torchdiffeq("torchdiffeq, scatter", graph, _scatter(graph, weights)),
            by_torchdiffeq("torchdiffeq, CSR", graph, csr(graph, weights)),
        ]
        _compare(f"ACMP-GCN on {graphs.describe(name, graph)}", entrants, rounds)


def gat(rounds: int) -> None:
    graph = graphs.named("cora", WIDTH)
    entrants = [
        *_ours(graph, gnnjax.acmp.GATCoupling(*ATTENTION)),
        by_torchdiffeq("torchdiffeq, PyG's softmax", graph, _attention(graph)),
    ]
    _compare(f"ACMP-GAT on {graphs.describe('cora', graph)}", entrants, rounds)


def many_times(rounds: int) -> None:
    """The gradient of a loss on 150 kept states, as in fitting an ODE to observed trajectories."""
    for name, width in (("cora", 4), ("cora", WIDTH)):
        graph = graphs.named(name, width)
        order = np.argsort(graph.receivers, kind="stable")  # for `indices_are_sorted`
        graph = graph._replace(senders=graph.senders[order], receivers=graph.receivers[order])
        terms = (np.asarray(gnnjax.ops.gcn_weights(graph)), ALPHA[:width], DELTA[:width])
        contenders = [
            ("gnnjax, prepared", _keep_by_gnnjax, gnnjax.graph.prepare(graph)),
            ("gnnjax", _keep_by_gnnjax, graph),
            ("diffrax, segment_sum", _keep_by_diffrax, graph),
        ]
        entrants = [
            jax_entrant(label, partial(_differentiate_kept, keep), g, *terms)
            for label, keep, g in contenders
        ]
        title = f"ACMP-GCN of width {width} at {len(TIMES)} times on {graphs.describe(name, graph)}"
        _compare(title, entrants, rounds)


def _differentiate_kept(keep: Callable, graph: jraph.GraphsTuple, weights: Any, *rates: Any) -> Any:
    """The mean square of the kept states, and its gradients of x(0), alpha and delta."""

    def loss(x: jax.Array, alpha: jax.Array, delta: jax.Array) -> jax.Array:
        return (keep(graph._replace(nodes=x), weights, alpha, delta) ** 2).mean()

    value, gradients = jax.value_and_grad(loss, (0, 1, 2))(graph.nodes, *rates)
    return value, *gradients


def _keep_by_gnnjax(graph: jraph.GraphsTuple, weights: Any, alpha: Any, delta: Any) -> jax.Array:
    return gnnjax.acmp.solve(graph, weights, alpha=alpha, delta=delta, t1=T1, ts=TIMES).ys


def _keep_by_diffrax(graph: jraph.GraphsTuple, weights: Any, alpha: Any, delta: Any) -> Any:
    """diffrax at its best: sorted edges, totals summed once, and a checkpoint for every step."""
    add_up = partial(
        jax.ops.segment_sum,
        segment_ids=graph.receivers,
        num_segments=len(graph.nodes),
        indices_are_sorted=True,
    )
    totals = add_up(weights)[:, None]

    def field(t: Any, x: Any, _: None) -> jax.Array:
        interaction = add_up(weights[:, None] * x[graph.senders]) - totals * x
        return alpha * interaction + delta * x * (1 - x * x)

    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Dopri5(),
        t0=0.0,
        t1=T1,
        dt0=None,
        y0=graph.nodes,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-5),
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=32),
        max_steps=32,
    ).ys


def large(rounds: int) -> None:
    """A whole training step, alone: torchdiffeq keeps every stage, and would not fit in memory."""
    graph = graphs.named("large", WIDTH)
    model, optimizer = gnnjax.nn.ACMP(40, WIDTH, T1, initial_delta=0.1), optax.adam(0.01)
    params = jax.jit(model.init)(jax.random.key(0), graph)
    labels = _rng.integers(40, size=len(graph.nodes))

    def step(params: Any, state: Any, graph: jraph.GraphsTuple, labels: jax.Array) -> Any:
        def loss(params: Any) -> jax.Array:
            logits = model.apply(params, graph, train=True).nodes
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    both = {"gnnjax, prepared": gnnjax.graph.prepare(graph), "gnnjax": graph}
    state = optimizer.init(params)
    entrants = [jax_entrant(name, step, params, state, g, labels) for name, g in both.items()]
    race(f"ACMP training step on {graphs.describe('large', graph)}", entrants, rounds=1)


def _compare(title: str, entrants: list[Entrant], rounds: int) -> None:
    # The two choose different steps, so they agree only as far as the tolerances ask.
    check_agreement({entrant.name: entrant.run() for entrant in entrants}, 0.05)
    race(title, entrants, rounds)


def _ours(graph: jraph.GraphsTuple, weights: Any) -> list[Entrant]:
    both = {"gnnjax, prepared": gnnjax.graph.prepare(graph), "gnnjax": graph}
    return [jax_entrant(name, acmp_solve, g, weights, ALPHA, DELTA) for name, g in both.items()]


def by_torchdiffeq(name: str, graph: jraph.GraphsTuple, interaction: Callable) -> Entrant:
    inputs = [to_torch(array).requires_grad_() for array in (graph.nodes, ALPHA, DELTA)]
    x0, alpha, delta = inputs
    times = to_torch(np.float32([0, T1]))

    def field(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return alpha * interaction(x) + delta * x * (1 - x * x)

    def both_passes() -> tuple:
        out = torchdiffeq.odeint(field, x0, times, method="dopri5", rtol=1e-3, atol=1e-5)[-1]
        return out.detach(), *torch.autograd.grad(out, inputs, out.detach())

    return torch_entrant(name, both_passes)


def _ends(graph: jraph.GraphsTuple) -> torch.Tensor:
    return to_torch([graph.senders, graph.receivers]).long()


def _scatter(graph: jraph.GraphsTuple, weights: np.ndarray) -> Callable:
    (senders, receivers), w = _ends(graph), to_torch(weights)[:, None]
    totals = to_torch(np.float32(np.bincount(graph.receivers, weights, len(graph.nodes))))[:, None]
    return lambda x: (-totals * x).index_add_(0, receivers, w * x.index_select(0, senders))


def csr(graph: jraph.GraphsTuple, weights: np.ndarray) -> Callable:
    size = (len(graph.nodes),) * 2
    adjacency = scipy.sparse.csr_array((weights, (graph.receivers, graph.senders)), size)
    matrix = (adjacency - scipy.sparse.diags_array(adjacency.sum(axis=1))).tocsr()
    parts = map(to_torch, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, size).matmul


def _attention(graph: jraph.GraphsTuple) -> Callable:
    num_nodes = len(graph.nodes)
    senders, receivers = torch_geometric.utils.add_self_loops(_ends(graph), num_nodes=num_nodes)[0]
    a_sender, a_receiver = (to_torch(ATTENTION[0][:, 0] @ a[0]) for a in ATTENTION[1:])

    def interaction(x: torch.Tensor) -> torch.Tensor:
        logits = (x @ a_sender).index_select(0, senders) + (x @ a_receiver).index_select(
            0, receivers
        )
        logits = torch.nn.functional.leaky_relu(logits, 0.2)
        w = torch_geometric.utils.softmax(logits, receivers, num_nodes=num_nodes)
        return (-x).index_add_(0, receivers, w[:, None] * x.index_select(0, senders))

    return interaction
