"""Epochs inside a compiled loop, with early stopping. It knows nothing of graphs."""

import dataclasses
import time
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from tqdm.auto import tqdm

from gnnjax._arrays import check_choice, check_count

Variables = dict[str, Any]
MONITORS = ("score", "loss", "both")

_MOST_EPOCHS_A_CALL = 256
_SECONDS_A_CALL = 0.5  # how often the host gets control, to show progress and hear Ctrl-C


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """What training returns.

    Attributes:
        variables: The model's variables after the best epoch, ready for `model.apply`.
        history: Arrays with an entry for each epoch run: "train_loss", "val_loss", "val_score",
            and whatever validation selects, such as ACMP's "time".
        best_epoch: The index of the best epoch in those arrays.
    """

    variables: Variables
    history: dict[str, np.ndarray]
    best_epoch: int


class Task(Protocol):
    """What to train. It is a pytree: arrays are its leaves, and the model is static."""

    def init(self, key: jax.Array) -> Variables: ...

    def loss(self, variables: Variables, key: jax.Array) -> tuple[jax.Array, Variables]:
        """The training loss, and the collections that the model updated."""

    def validate(self, variables: Variables) -> tuple[dict[str, jax.Array], Variables]:
        """At least "val_loss" and "val_score", and the collections that validation chose."""

    def explain_failure(self, variables: Variables, key: jax.Array) -> str:
        """What to change, given variables that made a loss NaN."""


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


class _Best(NamedTuple):
    variables: Variables
    epoch: jax.Array
    loss: jax.Array
    score: jax.Array
    waited: jax.Array  # epochs since the last improvement


class _State(NamedTuple):
    variables: Variables
    optimizer: Any
    epoch: jax.Array
    best: _Best
    failed: jax.Array


def optimize(
    task: Task,
    optimizer: optax.GradientTransformation,
    *,
    epochs: int,
    patience: int | None,
    monitor: str,
    seed: int,
    variables: Variables | None,
    progress: bool,
) -> Fit:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be an optax optimizer such as adam(0.01), got {optimizer}")
    check_count("epochs", epochs)
    check_count("patience", epochs if patience is None else patience)
    check_choice("monitor", monitor, MONITORS)
    check_count("seed", seed, minimum=0)
    if seed >= 2**32:
        raise ValueError(f"seed must be below 2**32, got {seed}")
    patience = min(epochs if patience is None else patience, np.iinfo(np.int32).max)
    init_key, key = jax.random.split(jax.random.key(seed))
    task, static_optimizer = jax.device_put(task), Static(optimizer)
    state = _start(task, static_optimizer, init_key, variables)

    parts, done, stride = [], 0, 1
    with tqdm(total=epochs, unit="epoch", disable=not progress, leave=False) as bar:
        while done < epochs and int(state.best.waited) < patience:
            began = time.perf_counter()
            until = min(done + stride, epochs)
            state, log = _advance(task, static_optimizer, monitor, state, key, until, patience)
            ran = int(state.epoch) - done
            parts.append({name: np.asarray(values)[:ran] for name, values in log.items()})
            done += ran
            if state.failed:
                raise FloatingPointError(_failure(task, state, parts[-1], key))
            pace = ran / (time.perf_counter() - began)
            stride = int(np.clip(pace * _SECONDS_A_CALL, 1, _MOST_EPOCHS_A_CALL))
            bar.set_postfix({name: f"{v[-1]:.3f}" for name, v in parts[-1].items()}, refresh=False)
            bar.update(ran)
    history = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Fit(state.best.variables, history, int(state.best.epoch))


def _failure(task: Task, state: _State, log: dict[str, np.ndarray], key: jax.Array) -> str:
    which = "val_loss" if np.isfinite(log["train_loss"][-1]) else "train_loss"
    value = "NaN" if np.isnan(log[which][-1]) else "infinite"
    epoch = int(state.epoch) - 1
    advice = task.explain_failure(state.variables, jax.random.fold_in(key, epoch))
    return f"{which} became {value} in epoch {epoch}: {advice}"


# It runs once, so optimising it would take longer than it saves.
@partial(
    jax.jit, static_argnames="optimizer", compiler_options={"xla_backend_optimization_level": 0}
)
def _start(task: Task, optimizer: Static, key: jax.Array, variables: Variables | None) -> _State:
    variables = dict(task.init(key) if variables is None else variables)
    if "params" not in variables:
        raise ValueError(f"the variables have no 'params' to train, only {list(variables)}")
    zero, infinity = jnp.int32(0), jnp.float32(jnp.inf)
    best = _Best(variables, epoch=zero, loss=infinity, score=-infinity, waited=zero)
    return _State(variables, optimizer.value.init(variables["params"]), zero, best, jnp.bool(False))


@partial(jax.jit, static_argnames=("optimizer", "monitor"))
def _advance(
    task: Task,
    optimizer: Static,
    monitor: str,
    state: _State,
    key: jax.Array,
    until: jax.Array,
    patience: jax.Array,
) -> tuple[_State, dict[str, jax.Array]]:
    """Runs epochs up to `until`. An epoch's key depends on its number alone, not on the calls."""
    first = state.epoch

    def going(carry: tuple[_State, Any]) -> jax.Array:
        state, _ = carry
        return (state.epoch < until) & (state.best.waited < patience) & ~state.failed

    def epoch(carry: tuple[_State, Any]) -> tuple[_State, Any]:
        state, log = carry
        epoch_key = jax.random.fold_in(key, state.epoch)
        variables, optimizer_state, loss = _update(task, optimizer.value, state, epoch_key)
        # Keep the variables that failed, so that the task can say why.
        variables = _where(jnp.isfinite(loss), variables, state.variables)
        figures, chosen = task.validate(variables)
        figures, variables = {"train_loss": loss} | figures, variables | chosen
        figures = {name: value.astype(jnp.float32) for name, value in figures.items()}
        log = {name: log[name].at[state.epoch - first].set(figures[name]) for name in log}
        best = _track_best(state.best, variables, state.epoch, figures, monitor)
        failed = ~(jnp.isfinite(loss) & jnp.isfinite(figures["val_loss"]))
        return _State(variables, optimizer_state, state.epoch + 1, best, failed), log

    names = ["train_loss", *jax.eval_shape(task.validate, state.variables)[0]]
    log = {name: jnp.zeros(_MOST_EPOCHS_A_CALL, jnp.float32) for name in names}
    return lax.while_loop(going, epoch, (state, log))


def _update(
    task: Task, optimizer: optax.GradientTransformation, state: _State, key: jax.Array
) -> tuple[Variables, Any, jax.Array]:
    def loss_of(params: Any) -> tuple[jax.Array, Variables]:
        return task.loss(state.variables | {"params": params}, key)

    params = state.variables["params"]
    (loss, updated), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
    # Line searches and plateau schedules ask for these; other optimizers ignore them.
    extras = {"value": loss, "grad": grads, "value_fn": lambda params: loss_of(params)[0]}
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        grads, state.optimizer, params, **extras
    )
    variables = state.variables | updated | {"params": optax.apply_updates(params, updates)}
    return variables, optimizer_state, loss


def _track_best(
    best: _Best, variables: Variables, epoch: jax.Array, figures: dict[str, Any], monitor: str
) -> _Best:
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
    return _Best(variables, epoch, loss, score, jnp.where(improved, 0, best.waited + 1))


def _where(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
