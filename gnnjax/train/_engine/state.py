"""The compiled parts of training: an update, early stopping, and a loop of epochs."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import lax

Variables = dict[str, Any]
Figures = dict[str, jax.Array]
MOST_EPOCHS_A_CALL = 256


class Step(Protocol):
    """What one update minimises. It is a pytree: arrays are its leaves, and the model is static."""

    def init(self, key: jax.Array) -> Variables: ...

    def loss(self, variables: Variables, key: jax.Array) -> tuple[jax.Array, Variables]:
        """The training loss, and the collections that the model updated."""

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        """What to change, given variables that made a loss NaN."""


class Task(Step, Protocol):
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
class Rule:
    """How to update, and which epoch to keep: with a `monitor` of None, the last."""

    optimizer: Static
    monitor: str | None
    frozen: tuple[str, ...] = ()

    def trainable(self, variables: Variables) -> Any:
        if not self.frozen:
            return variables["params"]
        return {k: v for k, v in variables["params"].items() if k not in self.frozen}

    def merge(self, variables: Variables, trainable: Any) -> Variables:
        params = {**variables["params"], **trainable} if self.frozen else trainable
        return variables | {"params": params}


class Best(NamedTuple):
    variables: Variables
    epoch: jax.Array
    loss: jax.Array
    score: jax.Array
    waited: jax.Array  # epochs since the last improvement


class State(NamedTuple):
    variables: Variables
    optimizer: Any
    epoch: jax.Array
    best: Best
    failed: jax.Array


# It runs once, so optimising it would take longer than it saves.
@partial(jax.jit, static_argnames="rule", compiler_options={"xla_backend_optimization_level": 0})
def start(step: Step, rule: Rule, key: jax.Array, variables: Variables | None, tuned: Any) -> State:
    """`tuned` holds new values for the hyperparameters that the optimizer keeps in its state."""
    variables = dict(step.init(key) if variables is None else variables)
    if "params" not in variables:
        raise ValueError(f"the variables have no 'params' to train, only {list(variables)}")
    if unknown := set(rule.frozen) - set(variables["params"] if rule.frozen else ()):
        raise ValueError(
            f"frozen names {', '.join(sorted(unknown))}, but the model's parameters are "
            f"{', '.join(variables['params'])}"
        )
    optimizer = rule.optimizer.value.init(rule.trainable(variables))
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


@partial(jax.jit, static_argnames="rule")
def advance(
    task: Task, rule: Rule, state: State, key: jax.Array, until: jax.Array, patience: jax.Array
) -> tuple[State, Figures]:
    """Runs epochs up to `until`. An epoch's key depends on its number alone, not on the calls."""
    first = state.epoch

    def going(carry: tuple[State, Figures]) -> jax.Array:
        state, _ = carry
        return (state.epoch < until) & (state.best.waited < patience) & ~state.failed

    def epoch(carry: tuple[State, Figures]) -> tuple[State, Figures]:
        state, log = carry
        state, loss = _update(task, rule, state, jax.random.fold_in(key, state.epoch))
        row = state.epoch - first
        state, figures = _end_epoch(rule, state, loss, *task.validate(state.variables))
        return state, {name: log[name].at[row].set(figures[name]) for name in log}

    names = ["train_loss", *jax.eval_shape(task.validate, state.variables)[0]]
    log = {name: jnp.zeros(MOST_EPOCHS_A_CALL, jnp.float32) for name in names}
    return lax.while_loop(going, epoch, (state, log))


def _update(step: Step, rule: Rule, state: State, key: jax.Array) -> tuple[State, jax.Array]:
    def loss_of(params: Any) -> tuple[jax.Array, Variables]:
        return step.loss(rule.merge(state.variables, params), key)

    params = rule.trainable(state.variables)
    (loss, updated), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
    # Line searches and plateau schedules ask for these; other optimizers ignore them.
    extras = {"value": loss, "grad": grads, "value_fn": lambda params: loss_of(params)[0]}
    updates, optimizer = optax.with_extra_args_support(rule.optimizer.value).update(
        grads, state.optimizer, params, **extras
    )
    variables = rule.merge(state.variables | updated, optax.apply_updates(params, updates))
    # Keep the variables that failed, so that the task can say why.
    variables = _where(jnp.isfinite(loss), variables, state.variables)
    return state._replace(variables=variables, optimizer=optimizer), loss


def _end_epoch(
    rule: Rule, state: State, loss: jax.Array, figures: Figures, chosen: Variables
) -> tuple[State, Figures]:
    figures, variables = {"train_loss": loss} | figures, state.variables | chosen
    figures = {name: value.astype(jnp.float32) for name, value in figures.items()}
    best = _track_best(state.best, variables, state.epoch, figures, rule.monitor)
    failed = ~(jnp.isfinite(loss) & jnp.isfinite(figures.get("val_loss", 0)))
    return State(variables, state.optimizer, state.epoch + 1, best, failed), figures


update = jax.jit(_update, static_argnames="rule")
end_epoch = jax.jit(_end_epoch, static_argnames="rule")


def _track_best(
    best: Best, variables: Variables, epoch: jax.Array, figures: Figures, monitor: str | None
) -> Best:
    if monitor is None:
        return best._replace(variables=variables, epoch=epoch)
    loss, score = figures["val_loss"], figures["val_score"]
    if monitor == "both":  # the rule of GAT's authors
        keep = (score >= best.score) & (loss <= best.loss)
        improved = (score >= best.score) | (loss <= best.loss)
        loss, score = jnp.minimum(loss, best.loss), jnp.maximum(score, best.score)
    else:
        keep = loss < best.loss
        if monitor == "score":
            keep = (score > best.score) | ((score == best.score) & keep)
        improved = keep
        loss, score = _where(keep, (loss, score), (best.loss, best.score))
    variables, epoch = _where(keep, (variables, epoch), (best.variables, best.epoch))
    return Best(variables, epoch, loss, score, jnp.where(improved, 0, best.waited + 1))


def _where(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
