"""`attend` and `attention_weights`, against loops in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from gnnjax import ops
from gnnjax.ops import _softmax_sums
from tests.ops.kernels import (
    inner,
    reduce_by_loop,
    slope,
    softmax_by_loop,
    use_accelerators_softmax,
    with_hubs,
)
from tests.support import assert_close, assert_finite, largest_array, random_graph, random_like

GRAPH = with_hubs(0)
MASK = np.arange(70) % 5 > 0
SHAPES = {"keys": (12, 2, 3), "queries": (12, 2, 3), "values": (12, 2, 4), "e": (70, 2), "a": (3,)}


def score(a):
    return lambda key, query, edge: (key * query * a["a"][None, None]).sum(-1) + edge


def tables(a):
    return {"sender": a["keys"], "receiver": a["queries"], "edge": a["e"]}


def by_loop(a, gates, self_loops):
    """The output, and the weights of the edges and then of any self-loops."""
    senders, receivers, edge = GRAPH.senders, GRAPH.receivers, a["e"]
    if self_loops:
        gates = gates * (senders != receivers)
        edge = np.r_[edge, reduce_by_loop(edge, receivers, 12, "mean", gates)]
        senders, receivers, gates = (
            np.r_[senders, :12],
            np.r_[receivers, :12],
            np.r_[gates, [1] * 12],
        )
    logits = score(a)(a["keys"][senders], a["queries"][receivers], edge)
    weights = softmax_by_loop(logits, receivers, gates)
    return reduce_by_loop(weights[..., None] * a["values"][senders], receivers, 12, "sum"), weights


@pytest.mark.parametrize("self_loops", [False, True])
def test_values_weights_and_gradients_on_each_kernel(x64, ready, self_loops):
    arrays, direction = (random_like(seed, SHAPES | {"g": (70,)}, float) for seed in (0, 1))
    arrays["g"], graph = abs(arrays["g"]) + 0.1, ready(GRAPH)

    def loss(a):
        options = tables(a) | {
            "edge_mask": a["g"] if self_loops else MASK,
            "self_loops": self_loops,
        }
        out = ops.attend(graph, score(a), a["values"], **options)
        return jnp.sin(out).sum(), (out, ops.attention_weights(graph, score(a), **options))

    def expected(a):
        return by_loop(a, a["g"] if self_loops else MASK, self_loops)

    gradient, (out, (edges, loops)) = jax.jit(jax.grad(loss, has_aux=True))(arrays)
    assert_close((out, np.r_[edges, loops] if self_loops else edges), expected(arrays), 1e-12)
    assert self_loops or not loops.any()
    for name in arrays:
        one = {key: x * (key == name) for key, x in direction.items()}
        wanted = slope(lambda a: np.sin(expected(a)[0]).sum(), arrays, one)
        assert_close(inner(gradient, one), wanted, 1e-7)


@pytest.fixture(params=["cpu", "accelerator", "accelerator with tiles"])
def each_way(request, monkeypatch):
    """Runs on this CPU the sums that another platform would choose."""
    jax.clear_caches()
    if request.param != "cpu":
        use_accelerators_softmax(monkeypatch, two_passes="tiles" in request.param)
    yield
    jax.clear_caches()


def test_an_additive_score_with_dropout_in_every_mode(x64, each_way):
    shapes = {"s": (12, 2), "r": (12, 2), "values": (12, 2, 4)}
    arrays, direction = (random_like(seed, shapes, float) for seed in (0, 1))
    graph, options = gnnjax.graph.prepare(GRAPH), {"key": jax.random.key(0), "dropout": 0.3}

    def additive(sender, receiver, _):
        return jnp.tanh(sender + 2 * receiver) * sender

    def loss(a):
        both = {"sender": a["s"], "receiver": a["r"], "edge_mask": MASK}
        return jnp.sin(ops.attend(graph, additive, a["values"], **both, **options)).sum()

    kept = ops.attention_weights(GRAPH, lambda x, *_: 0 * x, sender=arrays["s"], **options)[0] > 0

    def expected(a):
        s, r = a["s"][GRAPH.senders], a["r"][GRAPH.receivers]
        weights = softmax_by_loop(np.tanh(s + 2 * r) * s, GRAPH.receivers, MASK) * kept / 0.7
        rows = np.asarray(weights)[..., None] * a["values"][GRAPH.senders]
        return np.sin(reduce_by_loop(rows, GRAPH.receivers, 12, "sum")).sum()

    def along(a):
        return inner(jax.grad(loss)(a), direction)

    @jax.jit
    def derivatives(a):
        second = jax.jvp(along, (a,), (direction,))[1], inner(jax.grad(along)(a), direction)
        return jax.jvp(loss, (a,), (direction,)), along(a), second

    assert 0.5 < kept.mean() < 0.9
    first = slope(expected, arrays, direction)
    second = slope(lambda a: slope(expected, a, direction, 1e-4), arrays, direction, 1e-4)
    assert_close(derivatives(arrays), ((expected(arrays), first), first, (second, second)), 1e-5)


@pytest.mark.parametrize(
    ("scores", "two_passes"),
    [
        (lambda s, r, _: jax.nn.leaky_relu(s + r), True),
        (lambda s, r, _: s[:, ::-1] + r, False),
        (lambda s, r, _: jax.nn.softmax(s + r), False),
        (lambda s, r, _: (s + r) @ np.eye(2, dtype="f"), False),
    ],
)
def test_only_a_score_whose_heads_stay_apart_takes_two_passes(monkeypatch, scores, two_passes):
    taken, x = [], np.ones((12, 2), np.float32)
    original = _softmax_sums._additive_sums
    monkeypatch.setattr(_softmax_sums, "_additive_sums", lambda *x: taken.append(1) or original(*x))
    graph = gnnjax.graph.prepare(GRAPH)
    jax.eval_shape(lambda: ops.attend(graph, scores, x[..., None], sender=x, receiver=x))
    assert bool(taken) == two_passes


@pytest.mark.parametrize(
    ("logits", "mask", "expected"),
    [
        ([1000, 1001], [True, True], 0.731059),
        ([-1000, -999], [True, True], 0.731059),
        ([-95, -94], [True, True], 0.731059),
        ([1, 2], [False, False], 0),
        ([1, 2], [0.0, 0.0], 0),
        ([np.nan, 0], [False, True], 1),
        ([1000, 0], [0.0, 1.0], 1),
        ([69, 0], [1e-30, 1.0], 1 / (1 + 1e-30 * np.exp(69))),
        ([-np.inf, -np.inf], [True, True], 0),
    ],
)
@pytest.mark.parametrize("each_way", ["cpu", "accelerator"], indirect=True)
def test_the_extremes(each_way, logits, mask, expected):
    graph = gnnjax.make_graph([[0.0], [0.0], [1.0]], [1, 2], [0, 0])

    def first(logits, values):
        options = {"edge": logits[:, None], "edge_mask": np.array(mask)}
        return ops.attend(graph, lambda _, __, logit: logit, values, **options)[0, 0, 0]

    arguments = np.float32(logits), graph.nodes[:, None]
    out, (d_logits, d_values) = jax.jit(jax.value_and_grad(first, (0, 1)))(*arguments)
    assert_close((out, d_values[2, 0, 0]), (expected, expected))
    assert_close(d_logits, expected * (1 - expected) * np.array([-1, 1]))


def test_a_gradient_says_what_an_edge_that_is_off_would_do():
    graph = gnnjax.make_graph([[0.0], [2.0], [6.0]], [1, 2], [0, 0])
    kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))

    def first(mask):  # (0 + 2 m1 + 6 m2) / (1 + m1 + m2)
        return gnnjax.gat.layer(graph, kernel, a, a, edge_mask=mask).nodes[0, 0, 0]

    assert_close(jax.value_and_grad(first)(np.float32([1, 0])), (1, np.array([0.5, 2.5])))


def test_a_negative_weight_under_jit_is_nan():
    options = {"edge": np.zeros((70, 1), "f"), "values": np.ones((12, 1, 1), "f")}
    out = jax.jit(lambda m: ops.attend(GRAPH, lambda _, __, e: e, **options, edge_mask=m))
    assert np.isnan(out(np.where(MASK, 1.0, -1e-3))[GRAPH.receivers[~MASK]]).all()


def test_bipartite_with_narrow_floats(ready):
    rng = np.random.default_rng(0)
    senders, receivers = rng.integers(12, size=70), rng.integers(3, size=70)
    graph = ready(GRAPH._replace(senders=senders, receivers=receivers), num_receivers=4)
    values, queries = (rng.normal(size=(n, 2, 3)).astype(jnp.bfloat16) for n in (12, 4))
    options = {"sender": values, "receiver": queries, "num_receivers": 4}
    out = ops.attend(graph, lambda key, query, _: (key * query).sum(-1), values, **options)
    v, q = np.float64(values)[senders], np.float64(queries)[receivers]
    rows = softmax_by_loop((v * q).sum(-1), receivers)[..., None] * v
    assert out.dtype == jnp.bfloat16
    assert_close(out, reduce_by_loop(rows, receivers, 4, "sum"), 0.03)


def test_padding_and_vmap_change_neither_outputs_nor_dropout(ready):
    graphs = [random_graph(seed, nodes=n, edges=3 * n, features=4) for seed, n in enumerate((5, 9))]

    @jax.jit
    def layer(graph):
        x = graph.nodes.reshape(-1, 2, 2)
        options = {"self_loops": True, "key": jax.random.key(0), "dropout": 0.5}
        return ops.attend(
            graph, lambda k, q, _: (k * q).sum(-1), x, sender=x, receiver=x, **options
        )

    stack = gnnjax.graph.stack([ready(graph) for graph in graphs])
    found = jax.vmap(layer)(stack.graph)
    assert_finite(found)
    assert_close(found[stack.node_mask], np.concatenate([layer(graph) for graph in graphs]))


def test_no_array_has_a_row_for_each_edge_and_head():
    graph, x = random_graph(0, nodes=100, edges=100_003), np.ones((100, 8, 16), np.float32)

    def loss(q, k, v, graph, key):
        options = {"sender": k, "receiver": q, "key": key, "dropout": 0.5}
        return ops.attend(graph, lambda k, q, _: (k * q).sum(-1), v, **options).sum()

    assert largest_array(jax.grad(loss, (0, 1, 2)), x, x, x, graph, jax.random.key(0)) < 3 * 100_003


X = np.ones((12, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"values": X[:, 0]}, ValueError, r"values must have shape \[N, H, D\]"),
        ({"values": X[:5]}, ValueError, r"values must have shape \[N=12"),
        ({"score": lambda x, *_: x}, ValueError, r"score .* \[rows, H=2\], got \[rows, 2, 3\]"),
        ({"score": lambda x, *_: x[:, 0]}, ValueError, r"score .* got \[rows, 3\]"),
        ({"score": lambda x, *_: (x, x)}, TypeError, "score must return one array"),
        ({"score": lambda x, *_: x[..., 0] - x.max()}, ValueError, "score must treat its rows"),
        ({"dropout": 1.0}, ValueError, "dropout must be"),
        ({"edge_mask": -np.ones(70)}, ValueError, r"edge_mask\[0\] is -1.0"),
        ({"self_loops": True, "num_receivers": 12}, ValueError, "self_loops does not apply"),
        ({"self_loops": True, "edge": np.ones(70, int)}, TypeError, "edge must be floating"),
    ],
)
def test_bad_input(unchecked, change, error, text):
    with pytest.raises(error, match=text):
        ops.attend(GRAPH, **{"score": lambda x, *_: x.sum(-1), "values": X, "sender": X} | change)
