"""The compiled parts of training: an update, early stopping, and a loop of epochs."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.interpreters.partial_eval import dce_jaxpr

from gnnjax.train._engine.batches import DeviceBatch
from gnnjax.train._engine.contract import Variables
from gnnjax.train._engine.hashing import Static
from gnnjax.train._engine.objective import Key, Objective, Scalars

Tree = TypeVar("Tree")
MAX_EPOCHS_PER_CALL = 256
IDLE = -1  # as the index of an update: change nothing, for a run that waits for others in its group
# For a program that runs once, optimising takes longer than it saves.
COMPILE_QUICKLY = {"xla_backend_optimization_level": 0}


class StepInputs(NamedTuple):
    """The objective and the batch of one update. With a validation batch, that is a whole epoch."""

    objective: Objective
    train: DeviceBatch
    val: DeviceBatch | None = None


@dataclasses.dataclass(frozen=True)
class Policy:
    """The static settings of the steps: how to update, and which epoch to keep, as in `fit`."""

    optimizer: Static
    monitor: str
    frozen: tuple[str, ...] = ()
    higher_is_better: bool = True

    def get_trainable(self, variables: Variables) -> optax.Params:
        """Returns the parameters that are not frozen."""
        if not self.frozen:
            return variables["params"]
        return {name: x for name, x in variables["params"].items() if name not in self.frozen}

    def set_trainable(self, variables: Variables, trainable: optax.Params) -> Variables:
        """Returns the variables with new values for the parameters that are not frozen."""
        if not self.frozen:
            return variables | {"params": trainable}
        return variables | {"params": {**variables["params"], **trainable}}


class BestEpoch(NamedTuple):
    """The epoch that early stopping would keep so far."""

    variables: Variables
    epoch: jax.Array
    loss: jax.Array
    score: jax.Array  # negated if lower is better
    waited: jax.Array  # epochs since the last improvement


class TrainState(NamedTuple):
    """All that changes during training, and so all that a checkpoint must hold."""

    variables: Variables
    optimizer: optax.OptState
    epoch: jax.Array  # the number of epochs done
    best: BestEpoch
    failed: jax.Array  # whether a loss or a score has stopped being finite


@partial(jax.jit, static_argnums=0, compiler_options=COMPILE_QUICKLY)
def init_state(
    policy: Policy, step: StepInputs, seed: Any, given: Variables | None, hyperparameters: Scalars
) -> tuple[TrainState, Key]:
    """Makes the state before the first epoch, and the data of the run's key.

    It starts from the `given` variables or from new ones. `hyperparameters` are new values for
    those that the optimizer keeps in its state.
    """
    init_key, run_key = jax.random.split(jax.random.key(seed))
    variables, _ = step.objective.init(step.train, init_key, given)
    if "params" not in variables:
        raise ValueError(f"the variables have no 'params' to train, only {list(variables)}")
    unknown = sorted(name for name in policy.frozen if name not in variables["params"])
    if unknown:
        raise ValueError(
            f"frozen names {', '.join(unknown)}, but the model's parameters are "
            f"{', '.join(variables['params'])}"
        )

    optimizer = policy.optimizer.value.init(policy.get_trainable(variables))
    for name, value in hyperparameters.items():
        if not optax.tree_utils.tree_get_all_with_path(optimizer, name):
            raise ValueError(
                f"{name} is neither a field of the model nor a hyperparameter of the optimizer; "
                "build the optimizer with optax.inject_hyperparams"
            )
        optimizer = optax.tree_utils.tree_set(optimizer, **{name: value})

    zero = jnp.int32(0)
    infinity = jnp.float32(jnp.inf)
    best = BestEpoch(variables, epoch=zero, loss=infinity, score=-infinity, waited=zero)
    state = TrainState(variables, optimizer, epoch=zero, best=best, failed=jnp.bool(False))
    return state, jax.random.key_data(run_key)


@partial(jax.jit, static_argnums=0)
def run_epochs(
    policy: Policy, step: StepInputs, state: TrainState, key: Key, until: Any, patience: Any
) -> tuple[TrainState, Scalars]:
    """Runs full-batch epochs on the device, up to epoch `until` or until training stops.

    It returns the new state and a log, whose arrays begin with an entry for each epoch run.
    """
    first_epoch = state.epoch

    def validate(variables: Variables) -> tuple[Scalars, Variables]:
        if step.val is None:
            return {}, {}
        candidates = step.objective.compute_candidates(step.val, variables)
        return step.objective.select_candidate(*candidates)

    def should_continue(carry: tuple[TrainState, Scalars]) -> jax.Array:
        state, _ = carry
        return (state.epoch < until) & (state.best.waited < patience) & ~state.failed

    def run_epoch(carry: tuple[TrainState, Scalars]) -> tuple[TrainState, Scalars]:
        state, log = carry
        row = state.epoch - first_epoch
        state, loss = _apply_gradient(policy, step, state, derive_key(key, state.epoch))
        state, scalars = _end_epoch(policy, state, loss, *validate(state.variables))
        return state, {name: log[name].at[row].set(scalars[name]) for name in log}

    val_scalars, _ = jax.eval_shape(validate, state.variables)
    names = ["train_loss", *val_scalars]
    empty_log = {name: jnp.zeros(MAX_EPOCHS_PER_CALL, jnp.float32) for name in names}
    return lax.while_loop(should_continue, _without_dead_code(run_epoch), (state, empty_log))


@partial(jax.jit, static_argnums=0)
def run_update(
    policy: Policy, step: StepInputs, state: TrainState, key: Key, index: Any
) -> tuple[TrainState, jax.Array]:
    """Makes update number `index` of an epoch, and returns the new state and the loss."""
    updated, loss = _apply_gradient(policy, step, state, derive_key(key, state.epoch, index))
    updated = _select_tree(index == IDLE, state, updated)
    # An update never changes the best epoch, and passing it through saves XLA a copy.
    return updated._replace(best=state.best), loss


def derive_key(run_key: Key, *counters: int | jax.Array) -> Key:
    """Derives the key of an epoch, or of an epoch and an update, from the data of the run's key.

    It depends on the counters alone, so a resumed run draws what an uninterrupted one would.
    """
    key = jax.random.wrap_key_data(run_key)
    for counter in counters:
        key = jax.random.fold_in(key, counter)
    return key


def _without_dead_code(body: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
    """Returns a loop's body without the operations that no result needs.

    JAX drops those from a jitted function, but not inside a `while_loop`. Each unused pass over the
    edges would get a kernel, and an unused host callback, as diffrax has, would keep the program
    out of the persistent cache.
    """
    if jax.config.values["jax_disable_jit"]:
        return body

    def pruned(carry: Tree) -> Tree:
        traced, shapes = jax.make_jaxpr(body, return_shape=True)(carry)
        jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
        results = jax.core.eval_jaxpr(jaxpr, traced.consts, *jax.tree.leaves(carry))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return pruned


def _apply_gradient(
    policy: Policy, step: StepInputs, state: TrainState, key: Key
) -> tuple[TrainState, jax.Array]:
    """Takes one optimizer step on the training batch, and returns the new state and the loss.

    If the loss is not finite, or the state had already failed, the new state has `failed` set and
    keeps the old variables.
    """

    def compute_loss(params: optax.Params) -> tuple[jax.Array, Variables]:
        variables = policy.set_trainable(state.variables, params)
        return step.objective.compute_loss(step.train, variables, key)

    params = policy.get_trainable(state.variables)
    (loss, collections), grads = jax.value_and_grad(compute_loss, has_aux=True)(params)
    # Line searches and plateau schedules ask for these; other optimizers ignore them.
    extras = {"value": loss, "grad": grads, "value_fn": lambda params: compute_loss(params)[0]}
    optimizer = optax.with_extra_args_support(policy.optimizer.value)
    updates, optimizer_state = optimizer.update(grads, state.optimizer, params, **extras)
    params = optax.apply_updates(params, updates)
    variables = policy.set_trainable(state.variables | collections, params)

    # Keep the variables that failed, so that the step can be repeated to explain the failure.
    failed = state.failed | ~jnp.isfinite(loss)
    variables = _select_tree(failed, state.variables, variables)
    return state._replace(variables=variables, optimizer=optimizer_state, failed=failed), loss


def _end_epoch(
    policy: Policy, state: TrainState, loss: jax.Array, validation: Scalars, selected: Variables
) -> tuple[TrainState, Scalars]:
    """Counts an epoch and applies early stopping. It returns the new state and the epoch's log.

    `validation` and `selected` are what `Objective.select_candidate` returned, or are empty. The
    log is `validation` with `loss` added as "train_loss". The state is marked `failed`, and keeps
    its earlier best epoch, if a loss is not finite or the score is NaN.
    """
    variables = state.variables | selected
    scalars = {"train_loss": loss} | validation
    scalars = {name: value.astype(jnp.float32) for name, value in scalars.items()}
    failed = ~(jnp.isfinite(loss) & jnp.isfinite(scalars.get("val_loss", 0)))
    failed |= jnp.isnan(scalars.get("val_score", 0))
    best = _update_best(policy, state.best, variables, state.epoch, scalars)
    best = _select_tree(failed, state.best, best)
    return TrainState(variables, state.optimizer, state.epoch + 1, best, failed), scalars


end_epoch = jax.jit(_end_epoch, static_argnums=0)


def _update_best(
    policy: Policy, best: BestEpoch, variables: Variables, epoch: jax.Array, scalars: Scalars
) -> BestEpoch:
    """Compares an epoch with the best so far by the policy's monitor, and returns the new best.

    The monitor "last" keeps every epoch, "loss" one with a lower `scalars["val_loss"]`, and "score"
    one with a better `scalars["val_score"]`, with ties going to the lower loss. "both" keeps one
    that matches or beats both records. A score is stored negated if lower is better.
    """
    if policy.monitor == "last":
        return best._replace(variables=variables, epoch=epoch)
    loss = scalars["val_loss"]
    score = scalars["val_score"] if policy.higher_is_better else -scalars["val_score"]

    if policy.monitor == "both":
        # Either record restarts the patience, but an epoch is kept only if it sets both.
        keep = (score >= best.score) & (loss <= best.loss)
        improved = (score >= best.score) | (loss <= best.loss)
        loss = jnp.minimum(loss, best.loss)
        score = jnp.maximum(score, best.score)
    else:
        keep = loss < best.loss
        if policy.monitor == "score":
            keep = (score > best.score) | ((score == best.score) & keep)
        improved = keep
        loss = jnp.where(keep, loss, best.loss)
        score = jnp.where(keep, score, best.score)

    return BestEpoch(
        variables=_select_tree(keep, variables, best.variables),
        epoch=jnp.where(keep, epoch, best.epoch),
        loss=loss,
        score=score,
        waited=jnp.where(improved, 0, best.waited + 1),
    )


def _select_tree(condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    """Applies `jnp.where` with one condition to each pair of leaves of two pytrees."""
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
