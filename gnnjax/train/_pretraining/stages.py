"""Pre-training an encoder without labels, by Graph-Bert's tasks."""

from collections.abc import Sequence

import jraph
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax import graph_bert
from gnnjax._arrays import check_array, check_choice
from gnnjax._files import PathLike
from gnnjax.graph import count_nodes
from gnnjax.graph._sparse import to_matrix
from gnnjax.graph_bert._losses import diffusion_target
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.train._engine import Callback, Fit, Module, Source, Variables, as_linen
from gnnjax.train._fit import fit
from gnnjax.train._jobs import make_context_sampler
from gnnjax.train._pretraining.encoders import get_encoder_hooks
from gnnjax.train._pretraining.tasks import Decoder, PairedPretraining, Pretraining, TargetTable

_TASKS = ("attributes", "structure", "diffusion")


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
    check: bool = True,
) -> Fit:
    """Trains a model's encoder without labels, and returns its last variables.

    Args:
        model: A `GraphBert`, or any module whose `nn.Hooks` name its `encoder_parts`. Training
            starts from an NNX module's weights. Its classifier, if it has one, is not trained.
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
        check: As in `fit`.

    Examples:
        >>> graph = gnnjax.data.generate(num_nodes=100).graph
        >>> context = gnnjax.graph_bert.context(graph, size=3)
        >>> result = gnnjax.train.pretrain(
        ...     gnnjax.nn.GraphBert(), graph, context, optimizer=optax.adam(0.01), epochs=30,
        ...     progress=False)
        >>> print(result.history["train_loss"][-1] < result.history["train_loss"][0])
        True
    """
    model, variables = as_linen(model, variables)
    hooks = get_encoder_hooks(model)
    if isinstance(tasks, str) or len(tasks) == 0:
        raise ValueError(f"tasks must list some of {', '.join(_TASKS)}, got {tasks!r}")
    for name in tasks:
        check_choice("task", name, _TASKS)
    check_choice("target", target, ("adjacency", "intimacy"))
    if mesh is not None and batch_size is None:
        raise ValueError("a mesh splits mini-batches, so give a batch_size")

    width = hooks.embedding_width or 0
    targets = _make_targets(graph, context, tasks, target, width, batch_size is not None)
    num_features = None if targets.features is None else targets.features.shape[1]
    decoder = Decoder(num_features, getattr(model, "param_dtype", np.float32))
    task_class = PairedPretraining if targets.has_partners else Pretraining
    task = task_class(readout=decoder, squared=squared, width=width)

    source: Source = graph
    inputs = {"context": context}
    if batch_size is not None:
        source = make_context_sampler(hooks, graph, context, batch_size)
        inputs = {}
    if hasattr(model, "num_classes"):
        model = model.clone(num_classes=None)
    # The given variables may have a classifier, which weight decay would otherwise wear away.
    trained = (*hooks.encoder_parts, *hooks.feature_parts, task.readout_name)
    frozen = [name for name in (variables or {}).get("params", ()) if name not in trained]
    return fit(
        model,
        source,
        targets,  # type: ignore[arg-type]
        train_mask=np.ones(count_nodes(graph), bool),
        val_mask=None,
        optimizer=optimizer,
        task=task,
        inputs=inputs,
        epochs=epochs,
        patience=None,
        seed=seed,
        variables=variables,
        frozen=frozen,
        mesh=mesh,
        checkpoint=checkpoint,
        callback=callback,
        progress=progress,
        check=check,
    )


def _make_targets(
    graph: jraph.GraphsTuple,
    context: graph_bert.Context,
    tasks: Sequence[str],
    recovered: str,
    width: int,
    in_mini_batches: bool,
) -> TargetTable:
    """Computes what each of the `tasks` should reproduce, for embeddings of that `width`.

    `tasks` may hold "attributes", "structure" and "diffusion", and the target of an absent one is
    None. For "structure", the matrix is the context's scores if `recovered` is "intimacy", and
    otherwise the normalized adjacency. It is sampled if `in_mini_batches`.
    """
    if set(tasks) != {"structure"}:
        check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    features = None
    if "attributes" in tasks:
        features = to_matrix(graph.nodes)
    matrix = None
    if "structure" in tasks:
        matrix = graph_bert.recovery_target(graph, context if recovered == "intimacy" else None)
    diffused = None
    if "diffusion" in tasks:
        diffused = diffusion_target(graph, width)
    has_partners = matrix is not None and in_mini_batches
    return TargetTable(features, matrix, diffused, has_partners)
