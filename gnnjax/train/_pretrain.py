"""Pre-training Graph-Bert without labels, and carrying its encoder over to a classifier."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh

from gnnjax import graph_bert
from gnnjax._arrays import check_array, check_choice, check_count
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.graph_bert._losses import sampled_recovery_loss
from gnnjax.nn import Encoding, GraphBert
from gnnjax.nn._graph_bert import weight_init
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import ContextSampler
from gnnjax.train._engine.bound import Bound
from gnnjax.train._engine.feed import Feed, nothing
from gnnjax.train._engine.loop import Fit, Job, Stream, optimize
from gnnjax.train._engine.state import Figures, Rule, Static, Variables

TASKS = ("attributes", "structure")
_READS_FEATURES = ("features", "embedder", "token_residual")
ENCODER = ("encoder", *_READS_FEATURES)


@on_its_own_devices
def pretrain(
    model: GraphBert,
    graph: jraph.GraphsTuple,
    context: graph_bert.Context,
    *,
    optimizer: optax.GradientTransformation,
    tasks: Sequence[str] = ("attributes",),
    target: str = "adjacency",
    squared: bool = True,
    epochs: int = 200,
    batch_size: int | None = None,
    seed: int = 0,
    variables: Variables | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Fit:
    """Trains Graph-Bert's encoder without labels, and returns its last variables.

    Args:
        model: Its classifier, if it has one, is left out.
        graph: The whole graph.
        context: That of all its nodes.
        optimizer: Any optax optimizer.
        tasks: "attributes" reconstructs the features from z, and "structure" recovers a matrix from
            z's cosines. Both together add their losses. For one after the other, call this again
            with `variables`.
        target: That matrix: "adjacency" is the authors' Â, and "intimacy" the paper's S.
        squared: As in `graph_bert.reconstruction_loss`. False is the paper's.
        epochs: How many to run.
        batch_size: The targets in one update; by default all. For "structure", each also encodes a
            partner drawn from its row of the matrix, which keeps the loss unbiased.
        seed: Decides the initial parameters, the dropout and the mini-batches.
        variables: Start from these.
        mesh: Split each mini-batch over its devices.
        progress: Show a bar on standard error.

    Example:
        >>> graph = gnnjax.data.generate(num_nodes=100).graph
        >>> context = gnnjax.graph_bert.context(graph, size=3)
        >>> result = gnnjax.train.pretrain(
        ...     gnnjax.nn.GraphBert(), graph, context, optimizer=optax.adam(0.01), epochs=30,
        ...     progress=False)
        >>> print(result.history["train_loss"][-1] < result.history["train_loss"][0])
        True
    """
    _check_model(model)
    if isinstance(tasks, str) or len(tasks) == 0:
        raise ValueError(f"tasks must list one or both of {', '.join(TASKS)}, got {tasks!r}")
    for name in tasks:
        check_choice("task", name, TASKS)
    check_choice("target", target, ("adjacency", "intimacy"))
    if mesh is not None and batch_size is None:
        raise ValueError("a mesh splits mini-batches, so give a batch_size")
    model, smoothed = model.clone(num_classes=None), model.residual == "graph_raw"
    if batch_size is None:
        feed = Feed(model, graph, {"context": context}, None)
    else:
        sampler = ContextSampler(graph, context, batch_size=batch_size, smoothed=smoothed)
        feed = Feed(model, sampler, None, mesh)
    features = matrix = None
    if "attributes" in tasks:
        check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
        features = to_matrix(graph.nodes)
    if "structure" in tasks:
        matrix = graph_bert.recovery_target(graph, context if target == "intimacy" else None)

    nodes = np.arange(feed.num_nodes, dtype=np.int32)
    task: Any
    if batch_size is None:
        wanted = _Wanted(None if features is None else dense(features), matrix, None)
        task = _Pretraining(feed.with_whole_graph(nodes, lambda *_: wanted, len(nodes)), squared)
    else:
        task = Stream(_Batches(feed, features, matrix, squared).steps, lambda _: ({}, {}))
    if variables is not None and features is not None and "decoder" not in variables["params"]:
        decoder = _decoder(jax.random.key(seed), model, features.shape[1])
        variables = {**variables, "params": {**variables["params"], "decoder": decoder}}
    rule = Rule(Static(optimizer), None)
    return optimize(
        Job(task, rule, epochs, None, seed, variables, sharding=feed.sharding), progress
    )


def transfer(
    model: GraphBert,
    pretrained: Variables,
    graph: jraph.GraphsTuple,
    context: graph_bert.Context,
    *,
    same_features: bool = True,
    seed: int = 0,
) -> Variables:
    """Variables for `fit`: a pre-trained encoder under a new classifier.

    Args:
        model: With the pre-trained model's architecture, and any `num_classes`.
        pretrained: From `pretrain`, or from a `fit` on this graph or on another.
        graph: The graph to fine-tune on.
        context: Its contexts.
        same_features: Whether its features mean what the pre-training graph's did. If not, the maps
            that read them start anew, and only "encoder" is carried over.
        seed: Decides the new parameters.
    """
    _check_model(model)
    check_count("seed", seed, minimum=0)
    feed = Feed(model, graph, {"context": context}, None)
    fresh = feed.whole(np.zeros(1, np.int32), nothing).init(jax.random.key(seed))
    variables = {}
    for collection, parts in fresh.items():
        variables[collection] = dict(parts)
        for name in set(parts) & set(ENCODER if same_features else ["encoder"]):
            given = pretrained.get(collection, {}).get(name, {})
            _check_alike(name, given, parts[name])
            variables[collection][name] = given
    return variables


def _check_model(model: Any) -> None:
    if not isinstance(model, GraphBert):
        raise TypeError(f"only Graph-Bert is pre-trained, but the model is {type(model).__name__}")


def _check_alike(name: str, given: Any, needed: Any) -> None:
    has, wants = (
        {path: list(x.shape) for path, x in flatten_dict({name: tree}, sep="/").items()}
        for tree in (given, needed)
    )
    for path in sorted(has.keys() | wants.keys()):
        if has.get(path) != wants.get(path):
            advice = "give both the same architecture"
            if name in _READS_FEATURES:
                advice += ", and for other features say same_features=False"
            raise ValueError(
                f"{path} is {has.get(path, 'absent')} in the pre-trained model and "
                f"{wants.get(path, 'absent')} in this one; {advice}"
            )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Wanted:
    """The targets' features; and the whole matrix, or what a mini-batch needs to know of it."""

    features: Any
    matrix: jraph.GraphsTuple | None
    sampled: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Pretraining:
    bound: Bound
    squared: bool = dataclasses.field(metadata={"static": True})

    def init(self, key: jax.Array) -> Variables:
        variables, features = self.bound.init(key), self.bound.share.wanted.features
        if features is not None:
            decoder = _decoder(key, self.bound.model, features.shape[-1])
            variables["params"] = {**variables["params"], "decoder": decoder}
        return variables

    def loss(self, variables: Variables, key: jax.Array) -> tuple[jax.Array, Variables]:
        return self.bound.loss(self._terms, variables, key)

    def validate(self, variables: Variables) -> tuple[Figures, Variables]:
        return {}, {}

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        return self.bound.explain_failure(variables, key)

    def _terms(self, bound: Bound, output: Encoding, variables: Variables) -> list:
        wanted, z, mask = bound.share.wanted, output.z, bound.share.mask
        losses = []
        if wanted.matrix is not None:
            losses.append(graph_bert.recovery_loss(wanted.matrix, z))
        if wanted.sampled is not None:
            z, partners, mask = z[::2], z[1::2], mask[::2]
            losses.append(sampled_recovery_loss(z, partners, mask, *wanted.sampled))
        if wanted.features is not None:
            decoder = variables["params"]["decoder"]
            rebuilt = z @ decoder["kernel"] + decoder["bias"][None]
            options: dict[str, Any] = {"squared": self.squared, "node_mask": mask}
            losses.append(graph_bert.reconstruction_loss(wanted.features, rebuilt, **options))
        count = mask.sum(dtype=jnp.float32)
        return [(sum(losses) * count, count)]


def _decoder(key: jax.Array, model: GraphBert, width: int) -> dict[str, jax.Array]:
    kernel = weight_init(jax.random.fold_in(key, 1), (model.width, width), model.param_dtype)
    return {"kernel": kernel, "bias": jnp.zeros(width, model.param_dtype)}


class _Batches:
    """Shuffled targets. For structure recovery, each is followed by its partner."""

    def __init__(self, feed: Feed, features: Any, matrix: Any, squared: bool) -> None:
        self.feed, self.features, self.matrix, self.squared = feed, features, matrix, squared
        if matrix is not None:  # its edges are sorted by receiver, and no row is empty
            self.starts = np.searchsorted(matrix.receivers, np.arange(feed.num_nodes + 1))
            self.running = np.concatenate([[0], np.cumsum(matrix.edges, dtype=np.float64)])
            self.totals = np.diff(self.running[self.starts])
            self.square = np.square(matrix.edges, dtype=np.float64).sum()

    def steps(self, rng: np.random.Generator) -> Iterator[_Pretraining]:
        feed = self.feed
        size = feed.sampler.batch_size // feed.devices
        groups = feed.sampler.groups(np.arange(feed.num_nodes, dtype=np.int32), size, rng)
        if self.matrix is not None:
            groups, size = [self._with_partners(group, rng) for group in groups], 2 * size
        for bound in feed.bind_groups(groups, size, self._wanted, rng):
            yield _Pretraining(bound, self.squared)

    def _with_partners(self, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = self.running[self.starts[nodes]] + rng.random(len(nodes)) * self.totals[nodes]
        entries = np.searchsorted(self.running, drawn, "right") - 1
        partners = self.matrix.senders[np.minimum(entries, self.starts[nodes + 1] - 1)]
        return np.stack([nodes, partners], axis=1).ravel()

    def _wanted(self, nodes: np.ndarray, _: np.ndarray) -> _Wanted:
        sampled = None
        if self.matrix is not None:
            nodes = nodes[::2]
            sampled = tuple(map(np.float32, (self.totals[nodes], self.square, self.feed.num_nodes)))
        return _Wanted(
            None if self.features is None else dense(self.features[nodes]), None, sampled
        )
