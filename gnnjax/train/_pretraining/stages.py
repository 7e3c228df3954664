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
    """Pre-trains a model's encoder without labels, and returns the last epoch's variables.

    Args:
        model: A `nn.GraphBert`, or any module whose `nn.Hooks` name its `encoder_parts`. An NNX
            module supplies the initial weights. The model's classifier, if it has one, is not
            trained.
        graph: The whole graph.
        context: The contexts of all its nodes, from `graph_bert.context`.
        optimizer: Any optax optimizer.
        tasks: The self-supervised objectives, whose losses are added. `"attributes"` reconstructs
            each node's features from its embedding z. `"structure"` recovers the `target` matrix
            from the embeddings' cosine similarities. `"diffusion"`, which is not in the paper,
            aligns z with the principal components of the features after six hops of smoothing. To
            run objectives one after another, call this function again with `variables`.
        target: The matrix that `"structure"` recovers. `"adjacency"` is the normalised adjacency
            matrix Â, as in the authors' code. `"intimacy"` is the personalised PageRank matrix S,
            which the paper calls intimacy.
        squared: Whether `"attributes"` uses the mean squared error, as the authors' code does.
            False uses the paper's mean L2 norm; see `graph_bert.reconstruction_loss`.
        epochs: The number of epochs. There is no early stopping.
        batch_size: The number of target nodes per update. The default is all of them. For
            `"structure"`, each target is paired with a node sampled from its row of the matrix,
            which keeps the loss unbiased.
        seed: The seed of the initial parameters, the dropout and the mini-batches.
        variables: Variables to start from, such as those of an earlier stage.
        mesh: A device mesh to split each mini-batch over. It needs a `batch_size`.
        checkpoint: A file to save the training state in and to resume from, as in `fit`.
        callback: A function that gets each epoch's loss, as in `fit`.
        progress: Whether to show a progress bar on standard error.
        check: Whether to check the module, as in `fit`.

    Returns:
        A `Fit` with the last epoch's variables and the history of `"train_loss"`. Pass its
            variables to `transfer` to fine-tune them. They hold no classifier, so to use them
            in `embed`, give it the model with `num_classes=None`.

    Raises:
        TypeError: The model does not support pre-training.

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
    None. For "structure", the matrix is the context's personalised PageRank scores if `recovered`
    is "intimacy", and otherwise the normalized adjacency. It is sampled if `in_mini_batches`.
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
