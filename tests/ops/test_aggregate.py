"""`aggregate`, `gather` and `pool`, against loops in NumPy."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import gnnjax
from gnnjax import ops
from gnnjax.ops._kernels.edge_pass import EdgePass
from tests.ops.kernels import inner, reduce_by_loop, slope, with_hubs
from tests.support import assert_close, assert_finite, largest_array, random_graph, random_like

GRAPH = with_hubs(0)
SHAPES = {"x": (12, 3), "y": (12, 2), "e": (70, 2), "kernel": (3, 2)}
MASK = np.arange(70) % 5 > 0
each_reduction = pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])


def message(xp, a):
    return lambda sender, receiver, edge: xp.tanh(sender @ a["kernel"] + edge) * receiver


def ours(graph, a, **options):
    tables = {"sender": a["x"], "receiver": a["y"], "edge": a["e"]}
    return ops.aggregate(graph, message(jnp, a), **tables, **options)


def by_loop(a, reduce, gates=None, at="receivers"):
    rows = message(np, a)(a["x"][GRAPH.senders], a["y"][GRAPH.receivers], a["e"])
    return reduce_by_loop(rows, getattr(GRAPH, at), 12, reduce, gates)


@pytest.mark.parametrize(
    ("reduce", "at"), [("sum", "senders"), ("mean", "receivers"), ("max", "receivers")]
)
def test_values_and_derivatives_on_each_kernel(x64, ready, reduce, at):
    arrays, direction = (random_like(seed, SHAPES, float) for seed in (0, 1))
    graph = ready(GRAPH)

    def loss(a):
        return jnp.sin(ours(graph, a, reduce=reduce, edge_mask=MASK, at=at)).sum()

    def expected(a):
        return np.sin(by_loop(a, reduce, MASK, at)).sum()

    value, gradient = jax.jit(jax.value_and_grad(loss))(arrays)
    assert_close(value, expected(arrays), 1e-12)
    for name in SHAPES:
        one = {key: x * (key == name) for key, x in direction.items()}
        assert_close(inner(gradient, one), slope(expected, arrays, one), 1e-7)


@each_reduction
@pytest.mark.parametrize("fused", [True, False])
def test_numbers_in_the_mask_and_every_mode(x64, reduce, fused):
    arrays, direction = (random_like(seed, SHAPES | {"g": (70,)}, float) for seed in (0, 1))
    arrays["g"] = abs(arrays["g"]) + 0.1

    def loss(a):
        return jnp.sin(ours(GRAPH, a, reduce=reduce, edge_mask=a["g"], fused=fused)).sum()

    def expected(a):
        return np.sin(by_loop(a, reduce, a["g"])).sum()

    def along(a):
        return inner(jax.grad(loss)(a), direction)

    @jax.jit
    def derivatives(a):
        second = jax.jvp(along, (a,), (direction,))[1], inner(jax.grad(along)(a), direction)
        return jax.jvp(loss, (a,), (direction,)), along(a), second

    first = slope(expected, arrays, direction)
    second = slope(lambda a: slope(expected, a, direction, 1e-4), arrays, direction, 1e-4)
    assert_close(derivatives(arrays), ((expected(arrays), first), first, (second, second)), 1e-5)


@each_reduction
def test_zeros_and_ones_equal_booleans(reduce):
    arrays = random_like(0, SHAPES)
    found = jax.jit(lambda mask: ours(GRAPH, arrays, reduce=reduce, edge_mask=mask))
    assert_close(found(np.float32(MASK)), by_loop(arrays, reduce, MASK))


def test_an_edge_that_is_off_still_has_a_gradient():
    graph = gnnjax.make_graph([[1.0], [3.0], [7.0]], [1, 2], [0, 0])

    def first(mask, reduce):
        options = {"sender": graph.nodes, "edge_mask": mask, "reduce": reduce}
        return ops.aggregate(graph, lambda x, *_: x, **options)[0, 0]

    assert jax.grad(first)(np.float32([1, 0]), "sum").tolist() == [3, 7]
    assert jax.grad(first)(np.float32([1, 0]), "mean").tolist() == [0, 4]


def test_ties_share_the_gradient_and_extremes_may_be_negative(ready):
    graph = ready(gnnjax.make_graph([[0.0], [-2.0], [-2.0], [-5.0]], [1, 2, 3], [0, 0, 0]))

    def largest(x):
        return ops.aggregate(graph, lambda x, *_: x, sender=x, reduce="max")

    assert largest(graph.nodes)[:, 0].tolist() == [-2, 0, 0, 0]
    assert jax.grad(lambda x: largest(x).sum())(graph.nodes)[:, 0].tolist() == [0, 0.5, 0.5, 0]


def test_a_maximum_keeps_its_gradient_when_passes_round_differently(monkeypatch):
    passes, messages = itertools.count(1), EdgePass.messages

    def rounded(plan, tables, *rest):
        nudge = 1 + 2e-7 * (next(passes) % 3)
        return messages(plan, [x * nudge if x.shape == (4, 1, 1) else x for x in tables], *rest)

    monkeypatch.setattr(EdgePass, "messages", rounded)
    graph = gnnjax.make_graph(np.zeros((4, 1)), [1, 1, 2, 3], [0, 0, 0, 0])

    def largest(x):
        return ops.aggregate(graph, lambda x, *_: (x - 3).ravel(), sender=x, reduce="max").sum()

    gradient = jax.grad(largest)(np.float32([0, 3, 2.99, 1]).reshape(4, 1, 1))
    assert_close(gradient.ravel(), np.array([0, 1, 0, 0]))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("kept", [MASK, np.zeros(70, bool)], ids=["some", "none"])
def test_a_masked_edge_spoils_nothing(ready, fused, kept):
    arrays = random_like(0, SHAPES)
    spoiled = arrays | {"e": np.where(kept[:, None], arrays["e"], np.nan)}
    graph = ready(GRAPH)
    both = jax.jit(jax.value_and_grad(lambda a: ours(graph, a, edge_mask=kept, fused=fused).sum()))
    assert_close(both(spoiled), both(arrays))


@each_reduction
def test_pytrees_integers_and_narrow_floats(reduce):
    tables = {"count": np.arange(12, dtype=np.int32) - 5, "wide": np.ones((12, 2, 2), jnp.bfloat16)}
    found = ops.aggregate(GRAPH, lambda rows, *_: rows, sender=tables, reduce=reduce)
    for name, table in tables.items():
        rows = np.float64(table)[GRAPH.senders]
        assert_close(found[name], reduce_by_loop(rows, GRAPH.receivers, 12, reduce))
    assert found["count"].dtype == (np.float32 if reduce == "mean" else np.int32)
    assert found["wide"].dtype == jnp.bfloat16


def test_a_narrow_tables_gradient_is_summed_in_float32(ready):
    graph = ready(gnnjax.make_graph(np.ones((2, 1)), [0] * 1000, [1] * 1000))
    total = jax.grad(lambda x: ops.aggregate(graph, lambda x, *_: x, sender=x).sum())
    assert total(jnp.ones(2, jnp.bfloat16)).tolist() == [1000, 0]


@pytest.mark.parametrize("count", [3, 20])
def test_bipartite(ready, count):
    rng = np.random.default_rng(0)
    senders, receivers = rng.integers(12, size=70), rng.integers(count, size=70)
    graph = ready(GRAPH._replace(senders=senders, receivers=receivers), num_receivers=count)
    x, y = rng.normal(size=(12, 2)), rng.normal(size=(count, 2))

    def products(x, y):
        return ops.aggregate(
            graph, lambda x, y, _: x * y, sender=x, receiver=y, num_receivers=count
        )

    assert_close(products(x, y), reduce_by_loop(x[senders] * y[receivers], receivers, count, "sum"))
    gradient = jax.grad(lambda x: products(x, y).sum())(x)
    assert_close(gradient, reduce_by_loop(y[receivers], senders, 12, "sum"))
    assert_close(ops.gather(graph, y, at="receivers", num_receivers=count), y[receivers])


@each_reduction
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges(ready, reduce, nodes):
    graph = ready(gnnjax.make_graph(np.ones((nodes, 2)), [], []))

    def total(x):
        return ops.aggregate(graph, lambda x, *_: x, sender=x, reduce=reduce).sum()

    assert_close(jax.jit(jax.value_and_grad(total))(graph.nodes), (0, np.zeros((nodes, 2))))


def test_vmap_over_graphs_weights_and_masks_in_either_order(ready):
    graphs = [ready(with_hubs(seed)) for seed in (0, 1)]
    arrays, kernels = random_like(0, SHAPES), np.random.default_rng(0).normal(size=(2, 3, 2))
    masks = np.stack([MASK, ~MASK])

    def loss(x, graph, kernel, mask):
        return jnp.sin(ours(graph, arrays | {"x": x, "kernel": kernel}, edge_mask=mask)).sum()

    each = jax.jit(jax.grad(loss))
    expected = np.stack(
        [each(arrays["x"], *run) for run in zip(graphs, kernels, masks, strict=True)]
    )
    batch = (arrays["x"], jax.tree.map(lambda *x: np.stack(x), *graphs), kernels, masks)
    assert_close(jax.jit(jax.vmap(each, (None, 0, 0, 0)))(*batch), expected, 1e-4)
    summed = jax.grad(lambda *batch: jax.vmap(loss, (None, 0, 0, 0))(*batch).sum())
    assert_close(jax.jit(summed)(*batch), expected.sum(axis=0), 1e-4)


def test_a_message_may_squeeze_loop_and_have_its_own_derivative():
    @jax.custom_vjp
    def doubled_back(x):
        return x

    doubled_back.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))

    def cube(x, *_):
        x = doubled_back(x).squeeze()
        return jax.lax.scan(lambda product, _: (product * x, None), x, length=2)[0]

    x = np.random.default_rng(0).normal(size=(12, 1))
    out, pull = jax.vjp(lambda x: ops.aggregate(GRAPH, cube, sender=x), x)
    assert_close(out, reduce_by_loop(x[GRAPH.senders, 0] ** 3, GRAPH.receivers, 12, "sum"))
    degrees = np.bincount(GRAPH.senders, minlength=12)[:, None]
    assert_close(pull(jnp.ones(12))[0], 6 * x**2 * degrees)


def test_a_message_may_call_a_flax_module():
    class EdgeConv(nn.Module):
        @nn.compact
        def __call__(self, graph):
            dense, x = nn.Dense(4), graph.nodes
            return ops.aggregate(graph, lambda j, i, _: dense(j - i), sender=x, receiver=x)

    graph = random_graph(0)
    variables = jax.jit(EdgeConv().init)(jax.random.key(0), graph)
    gaps = graph.nodes[graph.senders] - graph.nodes[graph.receivers]
    gradient = jax.grad(lambda v: EdgeConv().apply(v, graph).sum())(variables)["params"]["Dense_0"]
    assert_close(gradient, {"kernel": np.tile(gaps.sum(0)[:, None], 4), "bias": np.full(4, 30)})


@each_reduction
def test_no_array_has_a_row_of_values_for_each_edge(reduce):
    graph = random_graph(0, nodes=100, edges=100_003, features=32)

    def loss(kernel, graph):
        tables = {"sender": graph.nodes, "receiver": graph.nodes, "reduce": reduce}
        return ops.aggregate(graph, lambda j, i, _: jnp.tanh(j @ kernel + i), **tables).sum()

    assert largest_array(jax.grad(loss), np.eye(32, dtype="f"), graph) < 3 * 100_003


def test_gather(ready):
    graph, x = ready(GRAPH), np.random.default_rng(0).normal(size=(12, 2))
    for at in ("senders", "receivers"):
        ends, table = getattr(GRAPH, at), {"x": x, "odd": np.arange(12) % 2 > 0}
        assert_close(ops.gather(graph, table, at=at), jax.tree.map(lambda t, e=ends: t[e], table))
        gradient = jax.grad(lambda x, at=at: (ops.gather(graph, x, at=at) ** 2).sum())(x)
        assert_close(gradient, 2 * x * np.bincount(ends, minlength=12)[:, None])


@each_reduction
def test_pool(ready, reduce):
    sizes = [3, 0, 50, 1, 0]
    batch = jraph.batch_np([gnnjax.make_graph(np.ones((n, 1)), [], []) for n in sizes])
    values, owners = np.random.default_rng(0).normal(size=(54, 2)) - 3, np.repeat(range(5), sizes)

    @jax.jit
    def pooled(batch, values):
        out, pull = jax.vjp(lambda x: ops.pool(batch, x, reduce=reduce), values)
        return out, (pull(jnp.ones_like(out))[0] * values).sum()

    expected = reduce_by_loop(values, owners, 5, reduce)
    assert_close(pooled(ready(batch), values), (expected, expected.sum()))  # by Euler's theorem
    assert_finite(ops.pool(batch, values.astype(jnp.bfloat16), reduce=reduce))


X = np.ones((12, 2), np.float32)


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"message": X}, TypeError, "message must be a function"),
        ({"sender": X[:5]}, ValueError, r"sender must have shape \[N=12, \.\.\.\], got \[5, 2\]"),
        ({"receiver": {"q": X[:5]}}, ValueError, r"receiver\['q'\] must have shape \[N=12"),
        ({"edge": X}, ValueError, r"edge must have shape \[E=70"),
        ({"sender": [1.0] * 12}, TypeError, r"sender\[0\] must be a NumPy or JAX array"),
        ({"sender": gnnjax.graph.sparsify(GRAPH).nodes}, TypeError, "sender is sparse"),
        ({"sender": None}, ValueError, "message has no inputs"),
        ({"reduce": "prod"}, ValueError, "unknown reduce 'prod'"),
        ({"at": "edges"}, ValueError, "unknown at 'edges'"),
        ({"edge_mask": np.ones(70, int)}, TypeError, "edge_mask .* boolean or floating"),
        ({"edge_mask": np.ones(3, bool)}, ValueError, "edge_mask .*E=70"),
        ({"num_receivers": -1}, ValueError, "num_receivers must be at least 0"),
        ({"message": lambda x, *_: x.sum(0)}, ValueError, "message.* a row for each edge"),
        ({"message": lambda x, *_: x > 0}, TypeError, "what message returns .* real"),
        ({"message": lambda x, *_: x - x.mean(0)[None]}, ValueError, "message must treat its rows"),
        ({"message": lambda x, *_: jax.nn.softmax(x, 0)}, ValueError, "independently"),
        ({"message": lambda x, *_: x.cumsum(0)}, ValueError, "independently"),
        ({"message": lambda x, *_: x[::-1]}, ValueError, "independently"),
        ({"message": lambda x, *_: jnp.roll(x, 1, 0)}, ValueError, "independently"),
        ({"message": lambda x, *_: (x @ x.T) @ x}, ValueError, "independently"),
        (
            {"message": lambda x, *_: x * np.ones((70, 1))},
            TypeError,
            "(?s)one row per node or edge .* edge=",
        ),
        (
            {"message": lambda x, *_: jax.random.normal(jax.random.key(0), x.shape)},
            ValueError,
            "message draws random numbers",
        ),
    ],
)
def test_bad_input(unchecked, change, error, text):
    with pytest.raises(error, match=text):
        ops.aggregate(GRAPH, **{"message": lambda x, *_: x, "sender": X} | change)


def test_bad_input_to_gather_and_pool():
    with pytest.raises(ValueError, match=r"table must have shape \[N=12"):
        ops.gather(GRAPH, X[:5])
    with pytest.raises(ValueError, match=r"values must have shape \[N=12"):
        ops.pool(GRAPH, X[:5])
    with pytest.raises(TypeError, match=r"graph must be a jraph\.GraphsTuple"):
        ops.pool(X, X)
