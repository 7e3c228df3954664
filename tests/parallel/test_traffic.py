"""What the devices of a mesh send to each other."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import PartitionSpec

import gnnjax
from benchmarks import traffic
from gnnjax import ops
from tests.support import assert_close

NODES = 6400


@pytest.fixture(scope="module")
def mesh():
    return jax.make_mesh((4,), ("devices",), devices=jax.devices("cpu")[:4])


def sent_by_one_sum(graph, mesh):
    """As a fraction of what it takes to send a device's whole table to each of the others."""
    program = jax.jit(lambda parts: parts.map(lambda p: ops.propagate(p.graph, p.graph.nodes)))
    text = program.lower(gnnjax.parallel.partition(graph, mesh)).compile().as_text()
    return traffic.bytes_sent(text, 4) / (0.75 * graph.nodes.nbytes)


def test_the_count_of_a_known_program(mesh):
    def five_turns(x):
        ring = [(device, (device + 1) % 4) for device in range(4)]
        return jax.lax.fori_loop(0, 5, lambda _, x: jax.lax.ppermute(x, "devices", ring), x)

    spec = PartitionSpec("devices")
    table = jax.device_put(np.ones((40, 3), "f"), jax.sharding.NamedSharding(mesh, spec))
    program = jax.jit(jax.shard_map(five_turns, mesh=mesh, in_specs=spec, out_specs=spec))
    assert traffic.bytes_sent(program.lower(table).compile().as_text(), 4) == 5 * 10 * 3 * 4


@pytest.mark.parametrize(
    ("kind", "most"), [("grid", 0.05), ("communities", 0.1), ("no locality", 1)]
)
def test_devices_send_only_the_rows_that_others_read(mesh, kind, most):
    assert 0 < sent_by_one_sum(traffic.shuffled(kind, NODES), mesh) <= most


def test_without_metis_runs_of_ids_stay_together(mesh, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    ids = np.arange(NODES)
    path = gnnjax.make_graph(np.ones((NODES, 4), "f"), ids[1:], ids[:-1], undirected=True)
    assert 0 < sent_by_one_sum(path, mesh) < 0.001


@pytest.mark.parametrize("kind", ["communities", "no locality"])
def test_sums_and_their_gradients_equal_scipys_in_one_round_or_many(mesh, kind):
    graph = traffic.shuffled(kind, NODES)
    weights = np.random.default_rng(0).random(len(graph.senders), "f")
    parts = gnnjax.parallel.partition(graph._replace(edges=weights), mesh)
    assert (parts.offers.shape[1] > 1) == (kind == "no locality")

    def on_a_device(share):
        def sums(x, weights):
            return ops.propagate(share.graph, x, weights)

        out, pull = jax.vjp(sums, share.graph.nodes, share.graph.edges)
        back, by_edge = pull(out)
        return out, back, jnp.vdot(by_edge, share.graph.edges)

    out, back, products = jax.jit(lambda parts: parts.map(on_a_device))(parts)
    a = scipy.sparse.csr_array((np.float64(weights), (graph.receivers, graph.senders)))
    real, expected = np.asarray(parts.node_mask), a @ graph.nodes
    ids = np.asarray(parts.node_ids)[real]
    assert_close(np.asarray(out)[real], expected[ids], 1e-4)
    assert_close(np.asarray(back)[real], (a.T @ expected)[ids], 1e-4)
    assert_close(np.sum(np.asarray(products)), np.sum(expected**2), 1e-4)
