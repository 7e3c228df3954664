"""The compiled parts of training: an update, early stopping, and a loop of epochs."""

import dataclasses
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax

from gnnjax.train._batches import DeviceBatch
from gnnjax.train._contract import Variables
from gnnjax.train._objective import Figures, Key, Objective, Static

Tree = TypeVar("Tree")
MOST_EPOCHS_A_CALL = 256
IDLE = -1  # as the index of an update: change nothing, for a run that waits for others in its group
RUNS_ONCE = {"xla_backend_optimization_level": 0}  # optimising would take longer than it saves


class Work(NamedTuple):
    """What one update works on. With `val` too, that is all of an epoch."""

    objective: Objective
    train: DeviceBatch
    val: DeviceBatch | None = None


@dataclasses.dataclass(frozen=True)
class Policy:
    """How to update, and which epoch to keep."""

    optimizer: Static
    monitor: str
    frozen: tuple[str, ...] = ()
    higher_is_better: bool = True

    def trainable(self, variables: Variables) -> optax.Params:
        if not self.frozen:
            return variables["params"]
        return {k: v for k, v in variables["params"].items() if k not in self.frozen}

    def merge(self, variables: Variables, trainable: optax.Params) -> Variables:
        params = {**variables["params"], **trainable} if self.frozen else trainable
        return variables | {"params": params}


class Best(NamedTuple):
    variables: Variables
    epoch: jax.Array
    loss: jax.Array
    score: jax.Array  # negated if lower is better
    waited: jax.Array  # epochs since the last improvement


class State(NamedTuple):
    variables: Variables
    optimizer: optax.OptState
    epoch: jax.Array
    best: Best
    failed: jax.Array


@partial(jax.jit, static_argnums=0, compiler_options=RUNS_ONCE)
def start(policy: Policy, work: Work, key: Key, given: Variables | None, tuned: Figures) -> State:
    """`tuned` holds new values for the hyperparameters that the optimizer keeps in its state."""
    variables = work.objective.init(work.train, key, given)[0]
    if "params" not in variables:
        raise ValueError(f"the variables have no 'params' to train, only {list(variables)}")
    if unknown := set(policy.frozen) - set(variables["params"] if policy.frozen else ()):
        raise ValueError(
            f"frozen names {', '.join(sorted(unknown))}, but the model's parameters are "
            f"{', '.join(variables['params'])}"
        )
    optimizer = policy.optimizer.value.init(policy.trainable(variables))
    for name, value in tuned.items():
        if not optax.tree_utils.tree_get_all_with_path(optimizer, name):
            raise ValueError(
                f"{name} is neither a setting of the model nor a hyperparameter of the optimizer; "
                "build the optimizer with optax.inject_hyperparams"
            )
        optimizer = optax.tree_utils.tree_set(optimizer, **{name: value})
    zero, infinity = jnp.int32(0), jnp.float32(jnp.inf)
    best = Best(variables, epoch=zero, loss=infinity, score=-infinity, waited=zero)
    return State(variables, optimizer, zero, best, jnp.bool(False))


@partial(jax.jit, static_argnums=0)
def advance(
    policy: Policy, work: Work, state: State, key: Key, until: Any, patience: Any
) -> tuple[State, Figures]:
    """Runs epochs up to `until`. An epoch's key depends on its number alone, not on the calls."""
    first, (objective, _, val) = state.epoch, work

    def validate(variables: Variables) -> tuple[Figures, Variables]:
        return ({}, {}) if val is None else objective.select(*objective.candidates(val, variables))

    def going(carry: tuple[State, Figures]) -> jax.Array:
        state, _ = carry
        return (state.epoch < until) & (state.best.waited < patience) & ~state.failed

    def epoch(carry: tuple[State, Figures]) -> tuple[State, Figures]:
        state, log = carry
        state, loss = _update(policy, work, state, key_of(key, state.epoch))
        row = state.epoch - first
        state, figures = _end_epoch(policy, state, loss, *validate(state.variables))
        return state, {name: log[name].at[row].set(figures[name]) for name in log}

    names = ["train_loss", *jax.eval_shape(validate, state.variables)[0]]
    log = {name: jnp.zeros(MOST_EPOCHS_A_CALL, jnp.float32) for name in names}
    return lax.while_loop(going, epoch, (state, log))


def _update(policy: Policy, work: Work, state: State, key: Key) -> tuple[State, jax.Array]:
    def loss_of(params: optax.Params) -> tuple[jax.Array, Variables]:
        return work.objective.loss(work.train, policy.merge(state.variables, params), key)

    params = policy.trainable(state.variables)
    (loss, updated), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
    # Line searches and plateau schedules ask for these; other optimizers ignore them.
    extras = {"value": loss, "grad": grads, "value_fn": lambda params: loss_of(params)[0]}
    updates, optimizer = optax.with_extra_args_support(policy.optimizer.value).update(
        grads, state.optimizer, params, **extras
    )
    variables = policy.merge(state.variables | updated, optax.apply_updates(params, updates))
    # Keep the variables that failed, so that the model can say why.
    failed = state.failed | ~jnp.isfinite(loss)
    variables = where(failed, state.variables, variables)
    return state._replace(variables=variables, optimizer=optimizer, failed=failed), loss


def key_of(run: Key, *steps: int | jax.Array) -> Key:
    """From the data of a run's key, the key of an epoch, or of an epoch and an update in it."""
    return reduce(jax.random.fold_in, steps, jax.random.wrap_key_data(run))


@partial(jax.jit, static_argnums=0)
def update(
    policy: Policy, work: Work, state: State, key: Key, index: Any
) -> tuple[State, jax.Array]:
    """Makes update `index` of an epoch of many."""
    after, loss = _update(policy, work, state, key_of(key, state.epoch, index))
    return where(index == IDLE, state, after)._replace(best=state.best), loss


def _end_epoch(
    policy: Policy, state: State, loss: jax.Array, figures: Figures, chosen: Variables
) -> tuple[State, Figures]:
    figures, variables = {"train_loss": loss} | figures, state.variables | chosen
    figures = {name: value.astype(jnp.float32) for name, value in figures.items()}
    failed = ~(jnp.isfinite(loss) & jnp.isfinite(figures.get("val_loss", 0)))
    failed |= jnp.isnan(figures.get("val_score", 0))
    best = where(
        failed, state.best, _track_best(state.best, variables, state.epoch, figures, policy)
    )
    return State(variables, state.optimizer, state.epoch + 1, best, failed), figures


end_epoch = jax.jit(_end_epoch, static_argnums=0)


def _track_best(
    best: Best, variables: Variables, epoch: jax.Array, figures: Figures, policy: Policy
) -> Best:
    if (monitor := policy.monitor) == "last":
        return best._replace(variables=variables, epoch=epoch)
    loss, score = figures["val_loss"], figures["val_score"] * (1 if policy.higher_is_better else -1)
    if monitor == "both":  # the rule of GAT's authors
        keep = (score >= best.score) & (loss <= best.loss)
        improved = (score >= best.score) | (loss <= best.loss)
        loss, score = jnp.minimum(loss, best.loss), jnp.maximum(score, best.score)
    else:
        keep = loss < best.loss
        if monitor == "score":
            keep = (score > best.score) | ((score == best.score) & keep)
        improved = keep
        loss, score = where(keep, (loss, score), (best.loss, best.score))
    variables, epoch = where(keep, (variables, epoch), (best.variables, best.epoch))
    return Best(variables, epoch, loss, score, jnp.where(improved, 0, best.waited + 1))


def where(condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
