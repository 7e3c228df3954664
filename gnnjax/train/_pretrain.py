"""Pre-training Graph-Bert without labels, and carrying its encoder over to a classifier."""

from collections.abc import Sequence
from functools import partial

import jax
import jraph
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh

from gnnjax import graph_bert
from gnnjax._arrays import check_array, check_choice, check_count
from gnnjax._files import PathLike
from gnnjax.graph._sparse import to_matrix
from gnnjax.graph_bert._losses import diffusion_target
from gnnjax.nn import GraphBert
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import ContextSampler
from gnnjax.tasks import Examples, Task
from gnnjax.tasks._pretraining import Decoder, Labels, PairedPretraining, Pretraining
from gnnjax.train._batches import DeviceBatch
from gnnjax.train._blueprint import Blueprint
from gnnjax.train._checks import checked
from gnnjax.train._contract import Module, Variables, as_linen, name_of
from gnnjax.train._job import Callback, Job, batches_for, objective_for
from gnnjax.train._loop import optimize_one
from gnnjax.train._objective import Objective
from gnnjax.train._progress import Fit
from gnnjax.train._steps import RUNS_ONCE

TASKS = ("attributes", "structure")  # the paper's
_ALL_TASKS = (*TASKS, "diffusion")
_READS_FEATURES = ("features", "embedder", "token_residual")
_CLASSIFIER = ("classifier", "logit_residual")
ENCODER = ("encoder", *_READS_FEATURES)


@on_its_own_devices
def pretrain(
    model: Module,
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
    checkpoint: PathLike | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Fit:
    """Trains Graph-Bert's encoder without labels, and returns its last variables.

    Args:
        model: A `GraphBert` of `gnnjax.nn` or `gnnjax.nnx`, whose weights it then starts from. Its
            classifier, if it has one, is not trained.
        graph: The whole graph.
        context: That of all its nodes.
        optimizer: Any optax optimizer.
        tasks: "attributes" reconstructs the features from z, and "structure" recovers a matrix from
            z's cosines. "diffusion", which is not the paper's, turns z towards the principal
            components of the features after six hops of smoothing. Several add their losses. For
            one after the other, call this again with `variables`.
        target: That matrix: "adjacency" is the authors' Â, and "intimacy" the paper's S.
        squared: As in `graph_bert.reconstruction_loss`. False is the paper's.
        epochs: How many to run.
        batch_size: The targets in one update; by default all. For "structure", each also encodes a
            partner drawn from its row of the matrix, which keeps the loss unbiased.
        seed: Decides the initial parameters, the dropout and the mini-batches.
        variables: Start from these.
        mesh: Split each mini-batch over its devices.
        checkpoint: As in `fit`.
        callback: As in `fit`.
        progress: Show a bar on standard error.

    Examples:
        >>> graph = gnnjax.data.generate(num_nodes=100).graph
        >>> context = gnnjax.graph_bert.context(graph, size=3)
        >>> result = gnnjax.train.pretrain(
        ...     gnnjax.nn.GraphBert(), graph, context, optimizer=optax.adam(0.01), epochs=30,
        ...     progress=False)
        >>> print(result.history["train_loss"][-1] < result.history["train_loss"][0])
        True
    """
    model, variables = _graph_bert(model, variables)
    if isinstance(tasks, str) or len(tasks) == 0:
        raise ValueError(f"tasks must list some of {', '.join(_ALL_TASKS)}, got {tasks!r}")
    for name in tasks:
        check_choice("task", name, _ALL_TASKS)
    check_choice("target", target, ("adjacency", "intimacy"))
    if mesh is not None and batch_size is None:
        raise ValueError("a mesh splits mini-batches, so give a batch_size")
    features = matrix = diffused = None
    if set(tasks) != {"structure"}:
        check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    if "diffusion" in tasks:
        diffused = diffusion_target(graph, model.width)
    if "attributes" in tasks:
        features = to_matrix(graph.nodes)
    if "structure" in tasks:
        matrix = graph_bert.recovery_target(graph, context if target == "intimacy" else None)
    paired = matrix is not None and batch_size is not None
    decoder = Decoder(None if features is None else features.shape[1], model.param_dtype)
    task = (PairedPretraining if paired else Pretraining)(readout=decoder, squared=squared)

    source, inputs = graph, {"context": context}
    if batch_size is not None:
        smoothed = model.residual == "graph_raw"
        source, inputs = (
            ContextSampler(graph, context, batch_size=batch_size, smoothed=smoothed),
            {},
        )
    model = model.clone(num_classes=None)
    batches = batches_for(model, task, source, inputs, mesh)
    labels = Labels(features, matrix, paired, diffused)
    examples = Examples(np.arange(batches.num_nodes, dtype=np.int32), labels)
    job = Job(
        objective=objective_for(model, task, batches, examples, variables=variables),
        batches=batches,
        train=examples,
        optimizer=optimizer,
        epochs=epochs,
        seed=seed,
        variables=variables,
        frozen=[name for name in _CLASSIFIER if name in (variables or {}).get("params", ())],
        every_node=True,
        callback=callback,
    )
    return optimize_one(job.with_checkpoint(checkpoint), progress)


def transfer(
    model: Module,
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
    model, _ = _graph_bert(Blueprint.of(model).module(), None)
    check_count("seed", seed, minimum=0)
    batches = batches_for(model, Task(), graph, {"context": context}, None)
    batch = batches.whole(Examples(np.zeros(1, np.int32), None))
    objective = checked(Objective(model, Task()), batches, batch, None, training=True)
    fresh = _start(objective, batch, jax.random.key(seed))
    variables = {}
    for collection, parts in fresh.items():
        variables[collection] = dict(parts)
        for name in set(parts) & set(ENCODER if same_features else ["encoder"]):
            given = pretrained.get(collection, {}).get(name, {})
            _check_alike(name, given, parts[name])
            variables[collection][name] = given
    return variables


@partial(jax.jit, compiler_options=RUNS_ONCE)
def _start(objective: Objective, batch: DeviceBatch, key: jax.Array) -> Variables:
    return objective.init(batch, key, None)[0]


def _graph_bert(model: Module, variables: Variables | None) -> tuple[GraphBert, Variables | None]:
    linen, variables = as_linen(model, variables)
    if not isinstance(linen, GraphBert):
        raise TypeError(
            f"only gnnjax's GraphBert is pre-trained, but the model is {name_of(linen)}"
        )
    return linen, variables


def _check_alike(name: str, given: Variables, needed: Variables) -> None:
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
