"""One run, ready to start: its objective, its batches, and when to stop."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_choice, check_count
from gnnjax._files import PathLike
from gnnjax.graph import check
from gnnjax.graph_bert._context import Context, check_whole
from gnnjax.nn import GraphBert
from gnnjax.ops._jaxprs import contents
from gnnjax.sample import ContextSampler, Sampler
from gnnjax.tasks import METRICS, Classes, Examples, Metric, Task
from gnnjax.tasks._consistency import Consistency
from gnnjax.train import _contract, _models
from gnnjax.train._batches import Batches, DeviceBatch, Source, prefetch
from gnnjax.train._checkpoint import Checkpoint, digest
from gnnjax.train._checks import checked, is_own, shapes_at_the_start
from gnnjax.train._contract import Variables
from gnnjax.train._models import holds_code, is_foreign
from gnnjax.train._objective import Figures, Objective, Static
from gnnjax.train._ranking import ranked_outputs
from gnnjax.train._scores import metrics_for
from gnnjax.train._steps import Policy, Work

Callback = Callable[[dict[str, float]], object]
MONITORS = ("score", "loss", "both", "last")


def batches_for(
    model: nn.Module,
    task: Task,
    source: Source,
    inputs: Mapping[str, Any] | None,
    mesh: Mesh | None,
    prepare: bool | None = None,
) -> Batches:
    """Checks a model's arguments, and chooses how to hand them over."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be a tasks.Task, such as tasks.Values(); got {task!r}")
    given, whole = dict(inputs or {}), not isinstance(source, Sampler)
    graph = source if whole else source.graph
    if whole:
        check(graph)
        for context in (x for x in given.values() if isinstance(x, Context)):
            check_whole(graph, context)
    _models.check_couplings(model, graph)
    if (
        isinstance(model, GraphBert)
        and "context" not in given
        and getattr(source, "context", None) is None
    ):
        raise (ValueError if whole else TypeError)(
            'GraphBert needs inputs={"context": graph_bert.context(...)}, a ContextSampler, or a '
            f"GraphSampler with a context; got {type(source).__name__}"
        )
    # Our own modules run a little faster without masks, where no row is left out.
    own = holds_code(model) or holds_code(task.readout)
    offered = own or not whole or mesh is not None or "node_mask" in given
    asked = _contract.names_asked(model, task.readout) if offered else []
    cuts = whole and isinstance(model, GraphBert)  # a target needs only its own context
    if prepare is None and (mesh is None or cuts or not whole):
        prepare = whole or jax.default_backend() != "cpu"  # a CPU sorts a small batch as it goes
    required = _contract.required_inputs(model, graph, given)
    batches = partial(
        Batches, source, task.of, given, [*required], asked, mesh, prepare=bool(prepare)
    )
    if not cuts:
        return batches()
    smoothed = model.residual == "graph_raw"
    cut = batches(ContextSampler(graph, given["context"], batch_size=1, smoothed=smoothed))
    if mesh is None and own and task.of == "nodes":
        try:
            first = cut.whole(Examples(np.zeros(1, np.int32), None))
            checked(Objective(model, task), cut, first, None, training=True)
        except ValueError:  # the user's part of it needs more than the contexts
            return batches()
    return cut


def examples_in(
    task: Task, batches: Batches, labels: Tensor, masks: Sequence[Any], pairs: Tensor | None
) -> tuple[Examples, Examples | None]:
    """The training examples, and the validation examples if they have a mask."""
    train = task.examples(batches.graph, labels, np.asarray(masks[0]), pairs=pairs, part="train")
    if masks[1] is None:
        return train, None
    return train, task.examples(batches.graph, labels, masks[1], pairs=pairs, part="val")


def padded_sizes(train_masks: Sequence[Any], val_masks: Sequence[Any]) -> tuple[int, int]:
    """Room for the training and validation examples of every split, so that all share a compile."""
    train, val = (max(map(np.count_nonzero, masks)) for masks in (train_masks, val_masks))
    return int(train), int(val)


def objective_for(
    model: nn.Module,
    task: Task,
    batches: Batches,
    train: Examples,
    val: Examples | None = None,
    *,
    metric: str | Metric | None = None,
    consistency: Consistency | None = None,
    variables: Variables | None = None,
    traced: Sequence[str] = (),
) -> Objective:
    """Checks that they all fit together.

    The model's fields in `traced` become data if they can, so that other values share a compile.
    """
    if consistency is not None:
        _check_consistency(consistency, task, batches)
    batch = next(_epoch(task, batches, train, np.random.default_rng(0)))
    objective, on = Objective(model, task, mesh=batches.mesh), (batches, batch, variables, True)
    blank: dict[str, Any] = dict.fromkeys(traced)
    as_data = {
        "module": model.clone(**blank) if traced else model,
        "settings": {name: np.asarray(getattr(model, name), np.float32) for name in traced},
    }
    if traced and is_own(objective):
        shapes_at_the_start(objective, batch, jax.random.key(0), variables)  # which checks them
        try:
            objective = checked(objective.replace(**as_data), *on)
        except jax.errors.JAXTypeError:  # it needs plain numbers, as `linen.Dropout` does
            objective = checked(objective, *on)
    else:
        objective = checked(objective, *on).replace(**as_data)

    offered = task.metrics(train, objective.width)
    offered = offered if val is None else task.metrics(val, objective.width)
    if metric is None:
        metric = offered[0] if offered else "loss"
    if isinstance(metric, str):
        check_choice("metric", metric, [*METRICS, "loss"])
        metric = METRICS.get(metric)
    elif not isinstance(metric, Metric):
        raise TypeError(f"metric must be a name or a tasks.Metric, got {metric!r}")
    measured = {name: np.asarray(value) for name, value in task.measure(train).items()}
    objective = objective.replace(metric=metric, measured=measured, consistency=consistency)
    if val is not None:
        metrics_for(objective, val, "val_mask")
    own_loss = task.loss is not None or is_foreign(task)
    if val is not None and (own_loss or metric not in (None, *METRICS.values())):
        return _with_digest_of_scoring(objective, val)
    plain_labels = isinstance(train.labels, np.ndarray) and type(task).total_loss is Task.total_loss
    return _with_digest_of_scoring(objective, train) if own_loss and plain_labels else objective


def _with_digest_of_scoring(objective: Objective, examples: Examples) -> Objective:
    """Adds to its `version` the user's loss and metric, with the values that they close over."""
    mask = np.ones(len(examples.rows), bool)
    outputs = jax.ShapeDtypeStruct(
        (1, len(mask), 3 if objective.ranks else objective.width), np.float32
    )
    select = jax.make_jaxpr(lambda *x: Objective.select.__wrapped__(*x))  # type: ignore[attr-defined]
    scoring = contents(select(objective, outputs, {}, examples.labels, mask))
    return objective.replace(version=objective.version + digest(list(scoring)))


def _check_consistency(consistency: Consistency, task: Task, batches: Batches) -> None:
    if not isinstance(consistency, Consistency):
        raise TypeError(f"consistency must be a train.Consistency, got {consistency!r}")
    if not (float(consistency.weight) >= 0 and float(consistency.temperature) > 0):
        raise ValueError(
            f"consistency needs a weight of 0 or more and a temperature above 0, got {consistency}"
        )
    if not isinstance(task, Classes) or task.of != "nodes" or task.readout is not None:
        raise ValueError("consistency is for classes of nodes, with no readout")
    if batches.streams or (batches.cutter is not None and batches.mesh is not None):
        raise ValueError("consistency needs every node in each step, so it cannot use mini-batches")


def _epoch(
    task: Task,
    batches: Batches,
    train: Examples,
    rng: np.random.Generator,
    size: int | None = None,
    every_node: bool = False,
) -> Iterator[DeviceBatch]:
    drawn = task.draw(batches.graph, train, rng)
    if batches.streams:
        return batches.each(drawn, rng)
    return iter([batches.whole(drawn, size if drawn is train else None, every_node)])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One run. The fields that are not listed here are as in `fit`.

    Attributes:
        train: The training examples.
        val: The examples that choose the best epoch. With None, the last epoch is kept.
        tuned: New values for hyperparameters that the optimizer keeps in its state.
        sizes: What to pad the training and the validation examples of a whole graph to.
        every_node: Each update needs the rows of all the nodes, and not only of its examples.
    """

    objective: Objective
    batches: Batches
    train: Examples
    val: Examples | None = None
    optimizer: optax.GradientTransformation
    epochs: int
    patience: int | None = None
    monitor: str = "last"
    seed: int
    variables: Variables | None = None
    frozen: Sequence[str] = ()
    tuned: Mapping[str, np.floating] = dataclasses.field(default_factory=dict)
    sizes: tuple[int | None, int | None] = (None, None)
    every_node: bool = False
    checkpoint: Checkpoint | None = None
    callback: Callback | None = None

    def __post_init__(self) -> None:
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):
            raise TypeError(
                f"optimizer must be an optax optimizer such as adam(0.01), got {self.optimizer}"
            )
        if isinstance(self.frozen, str):
            raise TypeError(f"frozen must be a list of names, got {self.frozen!r}")
        check_choice("monitor", self.monitor, MONITORS)
        check_count("epochs", self.epochs)
        check_count("patience", 1 if self.patience is None else self.patience)
        check_count("seed", self.seed, minimum=0)
        if self.seed >= 2**32:
            raise ValueError(f"seed must be below 2**32, got {self.seed}")

    @property
    def policy(self) -> Policy:
        monitor, rises = "last" if self.val is None else self.monitor, self.objective.rises
        return Policy(Static(self.optimizer), monitor, tuple(self.frozen), rises)

    @property
    def longest_wait(self) -> int:
        return min(self.patience or self.epochs, 2**31 - 1)

    @property
    def streams(self) -> bool:
        """Whether the host makes each update's batch. If not, the epochs run on the device."""
        return self.batches.streams or type(self.objective.task).draw is not Task.draw

    @cached_property
    def work(self) -> Work:
        """All that each epoch works on; or if it `streams`, the like of each update's."""
        first = next(self._updates(np.random.default_rng(0)))
        return first if self.streams else first._replace(val=self._whole_val)

    def updates(self, epoch: int) -> Iterator[Work]:
        return self._updates(np.random.default_rng([self.seed, epoch]))

    def validate(self, variables: Variables) -> tuple[Figures, Variables]:
        """`Objective.select` on all the validation examples, for a job that `streams`."""
        if self.val is None:
            return {}, {}
        if self.objective.ranks:
            on = (self.objective, self.batches, variables, [self.train, self.val], "val")
            every = np.ones(len(self.val.rows), bool)
            return self.objective.select(ranked_outputs(*on)[None], {}, self.val.labels, every)
        parts = prefetch(self.batches.each(self.val)) if self.batches.streams else [self._whole_val]
        found = jax.device_get([self.objective.candidates(part, variables) for part in parts])
        outputs, choices, labels, masks = zip(*found, strict=True)
        rows = (np.concatenate(outputs, axis=1), choices[0], *map(np.concatenate, (labels, masks)))
        return self.objective.select(*rows)

    def identity(self) -> bytes:
        """The digest of the data and the settings that a checkpoint must have been made with."""
        objective, parts = self.objective, (x for x in (self.train, self.val) if x is not None)
        examples = [(x.rows, x.labels) for x in parts]
        named = (objective.module, objective.task, objective.metric_name, self.monitor, self.frozen)
        data = (self.batches.identity(), examples, self.variables, objective, dict(self.tuned))
        return digest((data, named, self.seed))

    def with_checkpoint(self, path: PathLike | None) -> "Job":
        if path is None:
            return self
        return dataclasses.replace(self, checkpoint=Checkpoint(path, self.identity()))

    @cached_property
    def _whole_val(self) -> DeviceBatch | None:
        return None if self.val is None else self.batches.whole(self.val, self._sizes[1])

    @property
    def _sizes(self) -> tuple[int | None, int | None]:
        """A readout of the user's was not checked for what padded examples do to it."""
        return (None, None) if holds_code(self.objective.task.readout) else self.sizes

    def _updates(self, rng: np.random.Generator) -> Iterator[Work]:
        objective = self.objective
        every_node = self.every_node or objective.consistency is not None
        epoch = _epoch(objective.task, self.batches, self.train, rng, self._sizes[0], every_node)
        return (Work(objective, batch) for batch in epoch)
