"""`nn.GATLayer` against PyG's stored results, which reference/make_pyg.py made."""

from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from tests.support import assert_close

CASES = {
    "default": {},
    "mean_residual": {"concat": False, "residual": True},
    "edges": {"use_edges": True, "negative_slope": 0.1},
    "no_loops": {"self_loops": False},
}


def our_params(theirs):
    def kernel(name):
        return theirs[name].T.reshape(-1, 2, 3)

    ours = {"bias": jnp.broadcast_to(theirs["bias"].reshape(-1, 3), (2, 3))}
    if "res.weight" in theirs:
        ours["residual"] = theirs["res.weight"].T
    if "lin_edge.weight" in theirs:
        ours["edge_kernel"] = kernel("lin_edge.weight")
    if "att_edge" in theirs:
        ours["edge_kernel"] = (ours["edge_kernel"] * theirs["att_edge"]).sum(-1)
    if "att" in theirs:
        return ours | {
            "kernel": kernel("lin_l.weight"),
            "receiver_kernel": kernel("lin_r.weight"),
            "sender_bias": theirs["lin_l.bias"].reshape(2, 3),
            "receiver_bias": theirs["lin_r.bias"].reshape(2, 3),
            "a": theirs["att"][0],
        }
    return ours | {
        "kernel": kernel("lin.weight"),
        "a_sender": theirs["att_src"][0],
        "a_receiver": theirs["att_dst"][0],
        "score_bias": jnp.zeros(2),
    }


@pytest.mark.parametrize("conv", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize("case", CASES)
def test_outputs_attention_and_gradients(x64, conv, case):
    stored = dict(np.load(Path(__file__).parent / "reference" / "pyg.npz"))

    def under(prefix):
        prefix = f"{conv}/{case}/{prefix}"
        return {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}

    graph = gnnjax.make_graph(stored["nodes"], *stored["index"], weights=stored["edges"])
    layer = gnnjax.nn.GATLayer(width=3, heads=2, dynamic=conv == "GATv2Conv", **CASES[case])

    def loss(arrays):
        new_graph = graph._replace(nodes=arrays["nodes"])
        out, seen = layer.apply({"params": our_params(arrays)}, new_graph, mutable="intermediates")
        return jnp.sin(out.nodes).sum(), (out.nodes, seen["intermediates"]["attention"][0])

    arrays = under("param/") | {"nodes": graph.nodes}
    gradient, (out, attention) = jax.jit(jax.grad(loss, has_aux=True))(arrays)
    weights = attention.edges
    if layer.self_loops:  # PyG drops the listed self-loops and appends its own
        weights = np.concatenate([weights[graph.senders != graph.receivers], attention.loops])
    assert_close((out, weights), (under("")["out"], under("")["attention"]), 1e-10)
    assert_close(gradient, under("grad/"), 1e-10)

    stand_in = SimpleNamespace(
        state_dict=lambda: under("param/"), heads=2, out_channels=3, dropout=0.0, fill_value="mean"
    )
    vars(stand_in).update(
        concat=layer.concat, add_self_loops=layer.self_loops, negative_slope=layer.negative_slope
    )
    converted, variables = gnnjax.convert.gat_layer_from_pyg(stand_in)
    assert_close(jax.jit(converted.apply)(variables, graph).nodes, under("")["out"], 1e-10)
