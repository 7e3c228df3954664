"""`gnnjax.testing` passes sound layers, and finds the fault in layers broken on purpose."""

import re
import subprocess
import sys
from unittest import mock

import flax.linen as nn
import hypothesis
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from flax import nnx

import gnnjax
from gnnjax import ops, testing
from tests.support import random_like

WEIGHTS = random_like(0, {"first": (3, 16), "second": (16, 2)})
AWKWARD = testing.awkward_graphs(num_features=3, edge_shape=())
HUB = AWKWARD["hub"]


def check(layer, **options):
    testing.check_layer(layer, num_features=3, **options)


def failure(layer, **options):
    with pytest.raises(AssertionError) as caught:
        check(layer, **options)
    return str(caught.value)


def received(graph, messages=None, reduce=jax.ops.segment_sum):
    messages = graph.nodes[graph.senders] if messages is None else messages
    return reduce(messages, graph.receivers, len(graph.nodes))


def degrees(graph):
    return received(graph, jnp.ones((len(graph.senders), 1)))


# Sound layers. Ours are in tests/nn/test_contract.py.


def maximum(graph):
    hidden = jax.nn.relu(
        (graph.nodes[graph.senders] - graph.nodes[graph.receivers]) @ WEIGHTS["first"]
    )
    largest = jnp.where(degrees(graph) > 0, received(graph, hidden, jax.ops.segment_max), 0)
    return jax.nn.relu(largest @ WEIGHTS["second"])


def network(graph):
    """It gives new edges, nodes and globals."""
    return jraph.GraphNetwork(
        lambda edges, senders, receivers, _: jnp.tanh(edges * senders - receivers),
        lambda nodes, sent, got, _: 1000 * (nodes + got),
        lambda nodes, edges, _: nodes + edges,
    )(graph)


def oscillators(graph):
    """With the default tolerances and no mask, so a batch and its padding change the steps."""

    def field(t, graph):
        return received(graph, jnp.sin(graph.nodes[graph.senders] - graph.nodes[graph.receivers]))

    return jax.nn.relu(gnnjax.acmp.integrate(graph, field, t1=1.0).ys[-1])


def centred(graph, node_mask):
    """It is sound only if it gets its mask."""
    return graph.nodes - graph.nodes.mean(0, keepdims=True, where=node_mask[:, None])


class LinenLayer(nn.Module):
    gate: object = lambda bias: bias

    @nn.compact
    def __call__(self, graph, *, train):
        rows = nn.BatchNorm(use_running_average=not train)(received(graph))
        bias = self.param("bias", nn.initializers.zeros, (1, 2))
        return ops.pool(graph, nn.Dense(2)(rows) + self.gate(bias))


class NNXLayer(nnx.Module):
    def __init__(self, gate=lambda bias: bias):
        self.gate, self.bias = gate, nnx.Param(jnp.zeros((1, 3)))
        self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))
        self.calls = nnx.Variable(jnp.zeros(()))

    def __call__(self, graph):
        self.calls[...] += 1
        return graph._replace(nodes=self.dropout(received(graph)) + self.gate(self.bias[...]))


def test_a_layer_with_kinks_and_ties_passes():
    check(maximum)


def test_a_jraph_network_with_edge_features_passes():
    check(network, edge_shape=(3,), graphs=[HUB._replace(edges=HUB.nodes[HUB.receivers])])


def test_an_adaptive_solver_passes_by_its_wider_tolerance():
    graphs = [AWKWARD[name] for name in ("hub", "one edge repeated", "lone nodes", "path")]
    check(oscillators, graphs=graphs, only=["batching", "padding", "gradient_differences"])


def test_a_tolerance_that_is_given_holds_and_the_default_finds_a_small_leak():
    def leaky(graph):
        return ops.propagate(graph, graph.nodes) + 1e-3 * graph.nodes.sum(0, keepdims=True)

    assert "'batching'" in failure(leaky, only="batching", graphs=[HUB])
    check(leaky, only="batching", graphs=[HUB], tolerance=0.1)


def test_masks_and_further_inputs_reach_the_layer():
    def counted(graph, edge_mask=None, *, scale):
        return scale * (len(graph.senders) if edge_mask is None else edge_mask.sum())

    check(centred, only="padding", graphs=[HUB])
    check(counted, only="padding", graphs=[HUB], inputs=lambda graph: {"scale": 2 * graph.nodes})


@pytest.mark.parametrize("kind", [LinenLayer, NNXLayer])
def test_a_module_passes_and_its_parameters_are_checked(kind):
    check(kind(), graphs=[HUB])
    # At its first value, zero, the bias would hide this fault.
    broken = kind(lambda bias: bias * jax.lax.stop_gradient(100 * bias))
    message = failure(broken, only="gradient_differences", graphs=[AWKWARD["one node"]])
    assert "change of the parameters" in message


def test_an_nnx_module_is_left_as_it_was():
    check(module := NNXLayer(), only="variants", graphs=[AWKWARD["one node"]])
    assert not module.bias[...].any()
    assert module.calls[...] == 0
    assert not module.dropout.deterministic


# Broken layers.


@jax.custom_jvp
def steep_tanh(x):
    return jnp.tanh(x)


steep_tanh.defjvps(lambda change, out, x: 1.1 * change * (1 - out**2))


def last_message(graph):
    messages = graph.nodes[graph.senders]
    return jnp.zeros_like(graph.nodes).at[graph.receivers].set(messages)


def padding_with_a_gradient(graph, node_mask):
    spoiled = (graph.nodes - jax.lax.stop_gradient(graph.nodes)) * (~node_mask).sum()
    return graph.nodes + spoiled


def without_a_batching_rule(graph):
    senders = jax.pure_callback(lambda ends: ends, graph.senders, graph.senders)
    return received(graph._replace(senders=senders))


def reading_python_state():
    calls = iter(range(10**6))
    return lambda graph: graph.nodes + next(calls)


def real_rows(graph):
    return {"real": np.zeros(graph.n_node[0], np.float32)}


# For each check: a layer, the nodes and edges that it takes to show its fault, and the symptom.
BROKEN = {
    "shapes": (lambda g: g.nodes[1:], (1, 0), r"output has shape \[0, 3\]"),
    "dtypes": (lambda g: g.nodes.astype(jnp.float16), (1, 0), "output is float16"),
    "finite_outputs": (lambda g: received(g) / degrees(g), (1, 0), r"output\[0, 0\] is nan"),
    "renumbering": (lambda g: jnp.cumsum(g.nodes, 0), (2, 0), r"in the order \[1, 0\]"),
    "edge_order": (last_message, (2, 2), r"in the order \[1, 0\]"),
    "batching": (lambda g: g.nodes.mean(0, keepdims=True), (1, 0), "each of the 4 graphs"),
    "padding": (lambda g, node_mask: g.nodes / node_mask.mean(), (1, 0), "padded by graph.pad"),
    "finite_gradients": (lambda g: jnp.sqrt(g.nodes**2), (1, 0), r"gradient\['nodes'\].* is nan"),
    "gradient_differences": (lambda g: steep_tanh(g.nodes), (1, 0), "change of the nodes"),
    "gradient_padding": (padding_with_a_gradient, (1, 0), r"edges, gradient\['nodes'\]"),
    "variants": (reading_python_state(), (1, 0), "in the variant with"),
    "vmap": (without_a_batching_rule, (1, 0), "it raised NotImplementedError"),
    "one_trace": (lambda g, real: g.nodes + real.sum(), (1, 0), "shapes"),
}


@pytest.mark.parametrize("name", testing.CHECKS)
def test_each_check_finds_its_fault_on_the_smallest_graph(name):
    layer, (nodes, edges), symptom = BROKEN[name]
    message = failure(layer, only=name, inputs=real_rows if name == "one_trace" else None)
    assert message.startswith(f"the layer fails the check '{name}'")
    assert re.search(f"has {nodes} nodes? and {edges} edges", message)
    assert re.search(symptom, message.partition("There, ")[2])


def attended(graph):
    x = graph.nodes[:, None]
    return ops.attend(graph, lambda j, i, _: (j * i).sum(-1), x, sender=x, receiver=x)[:, 0]


@pytest.mark.parametrize("name", testing.CHECKS)
def test_each_check_finds_a_small_fault_beside_our_attention(name):
    fault = BROKEN[name][0]
    fault = {"batching": lambda g: g.nodes.mean(0, keepdims=True) + 0 * g.nodes}.get(name, fault)
    share = 1 if "gradient" in name else 2e-3  # differences are good to 2%

    def layer(graph, node_mask, real=None):
        offered = {"node_mask": node_mask, "real": real}
        wrong = fault(
            graph, **{k: v for k, v in offered.items() if k in fault.__code__.co_varnames}
        )
        return attended(graph).astype(wrong.dtype)[-len(wrong) :] + share * wrong

    subject = {"only": name, "inputs": real_rows if name == "one_trace" else None}
    with mock.patch.object(testing._check_layer, "shrink", lambda failure, _: failure):
        assert f"fails the check '{name}'" in failure(layer, **subject)


def test_all_run_by_default_and_the_graph_shown_fails_again():
    def layer(graph):
        return graph.nodes * graph.edges.sum()

    message = failure(layer, edge_shape=(), graphs=[AWKWARD["one node"]], skip="padding")
    assert message.startswith("the layer fails the check 'batching'")
    shown = eval(re.search(r"gnnjax\.make_graph\(.*\n\)", message, re.DOTALL)[0])
    assert failure(layer, graphs=[shown], only="batching") == message


def test_the_other_failures_are_named_unless_skipped():
    options = {"only": ["padding", "batching", "vmap"], "graphs": [AWKWARD["one node"]]}
    assert failure(lambda g: g.nodes / len(g.nodes), **options).endswith("also fails 'padding'.")
    check(lambda g: g.nodes / len(g.nodes), **options, skip=["batching", "padding"])


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (lambda g: g._replace(n_edge=g.n_edge + 1), {}, r"'shapes'.*n_edge\[0\] is 1"),
        (lambda g: g._replace(globals=g.nodes.sum()), {}, r"'shapes'.*globals has shape \[\]"),
        (lambda g: None, {}, "'shapes'.*returns no array"),
        (lambda g: g.nodes * int(g.n_node[0]), {}, "'variants'.*cannot be traced by jit"),
        (lambda g: g.nodes[g.senders].max() * g.nodes, {}, "'finite_outputs'.*raised ValueError"),
        (lambda g: g.nodes @ WEIGHTS["first"], {"dtypes": ["bfloat16"]}, "'dtypes'.*is float32"),
    ],
)
def test_other_faults_are_named(layer, options, message):
    assert re.search(message, failure(layer, **options), re.DOTALL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": LinenLayer}, "layer must be"),
        ({"num_features": 0}, "num_features must be"),
        ({"edge_shape": 3}, "edge_shape must be"),
        ({"inputs": {"context": 1}}, "inputs must be a function"),
        ({"inputs": lambda graph: graph.nodes}, "inputs must return"),
        ({"only": "padded"}, "in only: 'padded'; choose from shapes"),
        ({"skip": ["grads"]}, "in skip: 'grads'"),
        ({"only": "vmap", "skip": "vmap"}, "only and skip leave no check"),
        ({"tolerance": np.nan}, "tolerance must be"),
        ({"dtypes": ["int32"]}, "dtypes must be floating-point"),
        ({"dtypes": ["float64"]}, "dtypes has float64, which needs jax_enable_x64"),
        ({"graphs": HUB}, "graphs must be a list"),
        ({"graphs": [HUB], "num_features": 4}, r"graphs\[0\].nodes must have shape"),
        ({"graphs": [HUB, jraph.batch([HUB, HUB])]}, r"graphs\[1\] must be one graph"),
    ],
)
def test_wrong_use_names_the_argument(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        testing.check_layer(**{"layer": received, "num_features": 3} | options)


# Graphs and assertions.


def test_the_awkward_graphs_are_valid_and_as_they_are_called():
    for graph in AWKWARD.values():
        gnnjax.graph.check(graph)
    assert (AWKWARD["one way"].senders < AWKWARD["one way"].receivers).all()
    assert (AWKWARD["only loops"].senders == AWKWARD["only loops"].receivers).all()
    assert np.bincount(HUB.receivers)[0] == 8
    assert len({*AWKWARD["lone nodes"].senders, *AWKWARD["lone nodes"].receivers}) < 9
    assert not AWKWARD["zero features"].nodes.any()


@hypothesis.given(testing.graphs(num_features=2, num_nodes=3, num_graphs=(2, 3), edge_shape=(4,)))
def test_the_strategy_draws_valid_batches_of_the_sizes_asked(batch):
    gnnjax.graph.check(batch)
    assert batch.n_node.tolist() in ([3, 3], [3, 3, 3])
    assert (batch.nodes.shape[1], batch.edges.shape[1]) == (2, 4)


def test_the_strategy_refuses_an_empty_range():
    with pytest.raises(ValueError, match="num_edges must be at least 5, got 2"):
        testing.graphs(num_features=2, num_edges=(5, 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": HUB.nodes + 1e-3}, r"nodes\[\d, \d\] is"),
        ({"nodes": HUB.nodes[:, :1]}, r"nodes has shape \[9, 1\], and should have \[9, 3\]"),
        ({"edges": None}, r"the arrays are \['nodes'\]"),
        ({"senders": HUB.senders[::-1]}, r"senders\[0\] is 8, and should be 0"),
    ],
)
def test_graphs_that_differ_are_not_close(change, message):
    testing.assert_graphs_close(HUB._replace(nodes=HUB.nodes + 1e-6), HUB)
    with pytest.raises(AssertionError, match=message):
        testing.assert_graphs_close(HUB._replace(**change), HUB)


def test_nan_is_not_close_to_itself_and_structure_ignores_features():
    spoiled = HUB._replace(edges=np.nan * HUB.edges)
    testing.assert_same_structure(spoiled, HUB)
    with pytest.raises(AssertionError, match=r"edges\[0\] is nan"):
        testing.assert_graphs_close(spoiled, spoiled)


def test_checks_need_no_hypothesis_and_importing_loads_no_chex():
    program = """
import sys, flax.linen, optax
sys.modules["hypothesis"], before = None, "chex" in sys.modules
import gnnjax
assert ("chex" in sys.modules) == before
gnnjax.testing.check_layer(lambda graph: graph, num_features=1, only="variants")
gnnjax.testing.graphs(num_features=1)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("ImportError: this needs hypothesis")
