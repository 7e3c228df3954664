"""The compiled parts of training: an update, early stopping, and a loop of epochs."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax

Variables = dict[str, Any]  # a Flax module's collections
Params: TypeAlias = optax.Params
Figures = dict[str, jax.Array]
Key = jax.Array
Tree = TypeVar("Tree")
MOST_EPOCHS_A_CALL = 256


class Step(Protocol):
    """What one update minimises. It is a pytree: arrays are its leaves, and the model is static."""

    def init(self, key: Key, given: Variables | None) -> Variables:
        """`given`, with whatever it lacks."""

    def loss(self, variables: Variables, key: Key) -> tuple[jax.Array, Variables]:
        """The training loss, and the collections that the model updated."""

    def explain_failure(self, variables: Variables, key: Key) -> str:
        """What to change, given variables that made a loss NaN."""


class Epoch(Step, Protocol):
    """An epoch of one update, which runs wholly on the device."""

    def validate(self, variables: Variables) -> tuple[Figures, Variables]:
        """Figures such as "val_loss" and "val_score", and the collections that validation chose."""


class Static:
    """Makes any value a static argument: by equality if it can be hashed, else by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            self._hash, self._by_value = hash(value), True
        except TypeError:
            self._hash, self._by_value = id(value), False

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or self._hash != other._hash:
            return False
        return self.value is other.value or (self._by_value and self.value == other.value)


@dataclasses.dataclass(frozen=True)
class Policy:
    """How to update, and which epoch to keep."""

    optimizer: Static
    monitor: str
    frozen: tuple[str, ...] = ()
    higher_is_better: bool = True

    def trainable(self, variables: Variables) -> Params:
        if not self.frozen:
            return variables["params"]
        return {k: v for k, v in variables["params"].items() if k not in self.frozen}

    def merge(self, variables: Variables, trainable: Params) -> Variables:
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


# It runs once, so optimising it would take longer than it saves.
@partial(jax.jit, static_argnames="policy", compiler_options={"xla_backend_optimization_level": 0})
def start(
    step: Step, policy: Policy, key: Key, variables: Variables | None, tuned: Figures
) -> State:
    """`tuned` holds new values for the hyperparameters that the optimizer keeps in its state."""
    variables = step.init(key, variables)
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


@partial(jax.jit, static_argnames="policy")
def advance(
    task: Epoch, policy: Policy, state: State, key: Key, until: jax.Array, patience: jax.Array
) -> tuple[State, Figures]:
    """Runs epochs up to `until`. An epoch's key depends on its number alone, not on the calls."""
    first = state.epoch

    def going(carry: tuple[State, Figures]) -> jax.Array:
        state, _ = carry
        return (state.epoch < until) & (state.best.waited < patience) & ~state.failed

    def epoch(carry: tuple[State, Figures]) -> tuple[State, Figures]:
        state, log = carry
        state, loss = _update(task, policy, state, jax.random.fold_in(key, state.epoch))
        row = state.epoch - first
        state, figures = _end_epoch(policy, state, loss, *task.validate(state.variables))
        return state, {name: log[name].at[row].set(figures[name]) for name in log}

    names = ["train_loss", *jax.eval_shape(task.validate, state.variables)[0]]
    log = {name: jnp.zeros(MOST_EPOCHS_A_CALL, jnp.float32) for name in names}
    return lax.while_loop(going, epoch, (state, log))


def _update(step: Step, policy: Policy, state: State, key: Key) -> tuple[State, jax.Array]:
    def loss_of(params: Params) -> tuple[jax.Array, Variables]:
        return step.loss(policy.merge(state.variables, params), key)

    params = policy.trainable(state.variables)
    (loss, updated), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
    # Line searches and plateau schedules ask for these; other optimizers ignore them.
    extras = {"value": loss, "grad": grads, "value_fn": lambda params: loss_of(params)[0]}
    updates, optimizer = optax.with_extra_args_support(policy.optimizer.value).update(
        grads, state.optimizer, params, **extras
    )
    variables = policy.merge(state.variables | updated, optax.apply_updates(params, updates))
    # Keep the variables that failed, so that the step can say why.
    failed = state.failed | ~jnp.isfinite(loss)
    variables = where(failed, state.variables, variables)
    return state._replace(variables=variables, optimizer=optimizer, failed=failed), loss


def step_key(key: Key, epoch: int | jax.Array, index: int | jax.Array) -> Key:
    return jax.random.fold_in(jax.random.fold_in(key, epoch), index)


@partial(jax.jit, static_argnames="policy")
def update(
    step: Step, policy: Policy, state: State, key: Key, index: int | jax.Array
) -> tuple[State, jax.Array]:
    """Update `index` of an epoch of many."""
    return _update(step, policy, state, step_key(key, state.epoch, index))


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


end_epoch = jax.jit(_end_epoch, static_argnames="policy")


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
