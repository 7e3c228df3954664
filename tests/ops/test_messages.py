"""A message gives what plain gathers and `segment_sum` give, or is refused."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gnnjax import ops
from tests.ops.kernels import use_kernel
from tests.support import assert_close, random_graph, random_like

GRAPH = random_graph(0, nodes=7, edges=24, features=4)
TYPES = np.arange(24, dtype=np.int32) % 3
W = jax.tree.map(
    jnp.asarray, random_like(0, {"a": (4, 4), "by_type": (3, 4, 4), "wide": (10_007, 4)})
)


def applied(module):
    return lambda x: module.apply(module.init(jax.random.key(0), np.ones((1, *x.shape[1:]))), x)


def pairs(function):
    return lambda x, t: function(x.reshape(-1, 2, 2)).reshape(-1, 4)


# Each takes rows [E, 4] and the edges' types, and gives [E, 4].
ORDINARY = {
    "perceptron": lambda x, t: jax.nn.gelu(x @ W["a"]),
    "layer norm": lambda x, t: applied(linen.LayerNorm())(x),
    "softmax": lambda x, t: jax.nn.softmax(x) + jax.nn.logsumexp(x, 1, keepdims=True),
    "by type": lambda x, t: jnp.einsum("ed,edf->ef", x, W["by_type"][t]),
    "one-hot": lambda x, t: jnp.einsum("er,ed,rdf->ef", jax.nn.one_hot(t, 3), x, W["by_type"]),
    "a large table": lambda x, t: x + W["wide"][t],
    "own entry": lambda x, t: x * jnp.take_along_axis(x, t[:, None], 1),
    "heads": lambda x, t: jnp.tanh(x.reshape(-1, 2) @ W["a"][:2, :2]).reshape(-1, 4),
    "columns": lambda x, t: jnp.roll(x, 1, 1)[:, ::-1].at[:, 0].set(1.0) + x[:, [3, 1, 1, 0]],
    "sorted": lambda x, t: jnp.sort(x).cumsum(1) + lax.top_k(x, 1)[0],
    "padded": lambda x, t: jnp.pad(x, ((0, 0), (1, 0)))[:, :4] + jnp.ones((len(x), 1)),
    "transposed": lambda x, t: (W["a"] @ x.T).T + jnp.stack([x, -x]).max(0),
    "norm": lambda x, t: x / (1 + jnp.linalg.norm(x, axis=1, keepdims=True)),
    "spectrum": lambda x, t: jnp.fft.fft(x).real / 2,
    "convolved": pairs(applied(linen.Conv(2, (2,)))),
    "pooled": pairs(lambda x: linen.max_pool(x, (2,), padding="SAME")),
    "solved": pairs(lambda x: jnp.linalg.solve(jnp.eye(2)[None] + x @ x.mT, x)),
    "looped": lambda x, t: lax.fori_loop(0, 2, lambda _, x: jnp.sin(x), x),
    "mapped": lambda x, t: lax.map(jnp.cos, x) + jax.vmap(lambda r, i: r.at[i].add(1))(x, t),
    "own row": lambda x, t: x * x[jnp.arange(len(x)), t - 1][:, None],
    "own row by NumPy": lambda x, t: x * x[np.arange(len(x)), t][:, None],
    "own row, two entries": lambda x, t: x.at[:, :2].mul(
        x[jnp.arange(len(x))[:, None], jnp.stack([t, t + 1], 1)], unique_indices=True
    ),
    "own row written": lambda x, t: x.at[jnp.arange(len(x)), t].set(x[:, 0] ** 2),
    "chosen": lambda x, t: jnp.choose(t[:, None], [x, jnp.sin(x), -x], mode="clip"),
    "squeezed": lambda x, t: x * x[:, :1].squeeze().reshape(-1, 1),
    "one row is special": lambda x, t: x if len(x) > 1 else -x,
}
MIXING = {
    "a branch on their number": lambda x, t: x if len(x) > 20 else jnp.tanh(x),
    "a factor by their number": lambda x, t: x * (2.0 if len(x) > 5000 else 3.0),
    "columns by their number": lambda x, t: x * (x[:, :1] if len(x) > 2 else x[:, 1:2]),
    "weights by their number": lambda x, t: x @ (W["a"] if len(x) > 20 else W["a"] + 1),
    "the row before": lambda x, t: x * x[jnp.arange(len(x)) - 1, t][:, None],
    "rows in reverse": lambda x, t: x * x[jnp.arange(len(x))[::-1], t][:, None],
    "places as columns": lambda x, t: x * x[t, jnp.arange(len(x))][:, None],
    "the diagonal": lambda x, t: x * x[(places := jnp.arange(len(x))), places][:, None],
    "places in a table": lambda x, t: x * W["a"][jnp.arange(len(x)), t][:, None],
    "places used twice": lambda x, t: x + (x[(i := jnp.arange(len(x))), t] + i)[:, None],
    "reverse edges": lambda x, t: x - x[t],
    "places": lambda x, t: x + jnp.arange(len(x), dtype=x.dtype)[:, None],
    "their number": lambda x, t: x / len(x),
    "its logarithm": lambda x, t: x + float(np.log(len(x))),
    "segments": lambda x, t: jax.ops.segment_sum(x, t, len(x)),
    "first row": lambda x, t: x.at[0].set(0),
    "a slice": lambda x, t: lax.dynamic_update_slice(x, jnp.ones((1, 4)), (0, 0)),
    "scan": lambda x, t: lax.scan(lambda c, r: (c + r, c + r), jnp.zeros(4), x)[1],
    "window": lambda x, t: lax.reduce_window(x, 0.0, lax.add, (3, 1), (1, 1), "SAME"),
    "fft": lambda x, t: jnp.fft.fft(x, axis=0).real,
    "convolution": lambda x, t: applied(linen.Conv(4, (3,)))(x[None])[0],
    "reshape": lambda x, t: x.reshape(4, -1).T,
    "shift": lambda x, t: lax.pad(x, 0.0, ((1, -1, 0), (0, 0, 0))),
    "roll": lambda x, t: jnp.roll(x, 1, 0),
    "tile": lambda x, t: jnp.tile(x, (2, 1)).reshape(-1, 2, 4).sum(1),
    "mean": lambda x, t: x - x.mean(0)[None],
    "gram": lambda x, t: x @ (x.T @ x),
    "dropout": lambda x, t: ops.dropout(x, key=jax.random.key(0), rate=0.5),
    "noise": lambda x, t: x + jax.random.normal(jax.random.key(0), x.shape),
}


def aggregated(program):
    def message(sender, receiver, types):
        for step in program:
            sender = step(sender, types) + receiver / 2
        return sender

    x = jnp.asarray(GRAPH.nodes)
    found = jax.jit(lambda x: ops.aggregate(GRAPH, message, sender=x, receiver=x, edge=TYPES))(x)
    plain = jax.jit(lambda x: message(x[GRAPH.senders], x[GRAPH.receivers], jnp.asarray(TYPES)))
    return found, jax.ops.segment_sum(plain(x), GRAPH.receivers, 7)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_message_is_right(name):
    assert_close(*aggregated([ORDINARY[name]]), 1e-4)


@pytest.mark.parametrize("name", MIXING)
def test_a_message_that_mixes_rows_is_refused(name):
    with pytest.raises(ValueError, match=r"independently.*ops.gather|draws random numbers"):
        aggregated([MIXING[name]])


def test_a_choice_of_table_by_the_number_of_rows_is_refused():
    with pytest.raises(ValueError, match="depends on the number of rows"):
        ops.aggregate(
            GRAPH, lambda s, r, _: s if len(s) > 20 else r, sender=GRAPH.nodes, receiver=GRAPH.nodes
        )


def printing(x, t):
    jax.debug.print("type {} mean {}", t, x.mean())
    return jnp.sin(x)


LOOKUPS = {name: ORDINARY[name] for name in ("own row", "own row written", "chosen")}


@pytest.mark.parametrize("step", [*LOOKUPS.values(), printing], ids=[*LOOKUPS, "printing"])
@pytest.mark.parametrize("name", ["native", "blocks"])
def test_lookups_and_prints_have_the_plain_gradient(step, name, monkeypatch):
    use_kernel(monkeypatch, name)

    def fused(x):
        return ops.aggregate(GRAPH, lambda s, _, t: step(s, t), sender=x, edge=TYPES)

    def plain(x):
        return jax.ops.segment_sum(step(x[GRAPH.senders], jnp.asarray(TYPES)), GRAPH.receivers, 7)

    def differentiate(function):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(function(x)).sum()))(GRAPH.nodes)

    assert_close(differentiate(fused), differentiate(plain), 1e-4)


def test_a_message_prints_each_edge(capsys):
    def message(_, __, number):
        jax.debug.print("edge {}", number[0])
        return number

    jax.jit(lambda x: ops.aggregate(GRAPH, message, edge=x))(np.arange(1.0, 25)).block_until_ready()
    jax.effects_barrier()
    assert {f"edge {n}.0" for n in range(1, 25)} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("seed", range(20))
def test_a_drawn_program_is_right_or_refused(seed):
    names = np.random.default_rng(seed).choice([*ORDINARY, *ORDINARY, *MIXING], 3)
    program = [(ORDINARY | MIXING)[name] for name in names]
    if {*names} & {*MIXING}:
        with pytest.raises(ValueError, match=r"independently|draws random numbers"):
            aggregated(program)
    else:
        assert_close(*aggregated(program), 1e-3)


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="flax.nnx does not import there")
@pytest.mark.parametrize(("layer", "size"), [("Dropout", 0.5), ("BatchNorm", 4)])
def test_a_module_with_state_is_shown_the_way(layer, size):
    from flax import nnx

    module = getattr(nnx, layer)(size, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match=r"changes a module's state.*ops\.gather"):
        ops.aggregate(GRAPH, lambda x, *_: module(x), sender=GRAPH.nodes)
