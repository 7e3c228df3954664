"""The times at which a solve keeps its state: checking them, and having diffrax interpolate."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import check_array, is_traced
from gnnjax.acmp._arguments import check_numeric


def make_kept_times(t0: Any, t1: Any, ts: Any, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    """Returns the times at which to keep the state, and whether they are valid.

    The solve ends at the last of them. `ts` of None gives `[t1]`. If nothing is traced, invalid
    times raise, and `t1` is appended to a `ts` that stops short of it. Traced times can only be
    checked on the device, which is what the second array is for. Invalid ones all become `t0`, so
    that the solve takes no step.
    """
    _check_time("t0", t0)
    _check_time("t1", t1)
    if ts is None:
        ts = [t1]
    check_numeric("ts", ts)
    may_stop_short = is_traced(ts)
    if is_traced(ts):
        ts = jnp.asarray(ts, dtype)
    else:
        ts = np.asarray(ts, np.float64)
    check_array("ts", ts, "floating-point", times=None)
    if len(ts) == 0:
        raise ValueError("ts must hold at least one time")
    if not is_traced((t0, t1, ts)):
        ts = _extend_to_end(float(t0), float(t1), ts)

    t0 = jnp.asarray(t0, dtype)
    t1 = jnp.asarray(t1, dtype)
    return _check_on_device(t0, t1, jnp.asarray(ts, dtype), may_stop_short)


def find_direction(t0: jax.Array, t1: jax.Array) -> jax.Array:
    """Returns 1 for a solve that runs forward, and else -1, as diffrax does."""
    return jnp.where(t0 < t1, 1, -1).astype(t0.dtype)


def _check_time(name: str, value: Any) -> None:
    """Raises unless the time is one number, which must be finite if it is not traced."""
    check_numeric(name, value)
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, got shape {list(np.shape(value))}")
    if not is_traced(value) and not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite, got {value}")


def _extend_to_end(t0: float, t1: float, ts: Any) -> np.ndarray:
    """Appends `t1` to concrete times that stop short of it; raises unless they lead there."""
    direction, order = 1, "increasing"
    if t1 < t0:
        direction, order = -1, "decreasing"
    rounding = 1e-6 * max(abs(t0), abs(t1))
    starts_in_time = direction * (ts[0] - t0) >= -rounding
    if not (starts_in_time and (direction * np.diff(ts) >= 0).all()):
        raise ValueError(f"ts must hold {order} times from t0={t0:g} to t1={t1:g}, got {ts}")
    if abs(ts[-1] - t1) <= rounding:
        return ts
    if direction * (ts[-1] - t1) > 0:
        raise ValueError(f"ts must not pass t1={t1}, but ends at {ts[-1]}")
    return np.append(ts, t1)


@eqx.filter_jit
def _check_on_device(
    t0: jax.Array, t1: jax.Array, ts: jax.Array, may_stop_short: bool
) -> tuple[jax.Array, jax.Array]:
    """Returns the kept times and whether they lead from `t0` to `t1`, as `make_kept_times` does.

    Times that miss the span only by rounding are moved onto its ends.
    """
    direction = find_direction(t0, t1)
    rounding = 1e-5 * jnp.maximum(jnp.abs(t0), jnp.abs(t1))
    ends_at_t1 = jnp.abs(ts[-1] - t1) <= rounding
    stops_short = may_stop_short & (direction * (t1 - ts[-1]) > 0)
    starts_in_time = direction * (ts[0] - t0) >= -rounding
    in_order = (direction * jnp.diff(ts) >= 0).all()
    are_valid = jnp.isfinite(rounding) & starts_in_time & in_order & (ends_at_t1 | stops_short)

    end = jnp.where(ends_at_t1, t1, ts[-1])  # so that a gradient reaches `t1`
    times = jnp.where(direction * (ts - end) > 0, end, ts).at[-1].set(end)
    times = jnp.where(direction * (times - t0) < 0, t0, times)
    return jnp.where(are_valid, times, t0), are_valid


class CheckedTimes(diffrax.AbstractAdjoint):
    """This adjoint runs `inner`, and has it save at times that are known to be valid.

    `diffeqsolve` checks `SaveAt(ts=...)` by a host callback, and hands the checked times to its
    adjoint. Here `ts` takes their place. Nothing then reads the check, so JAX leaves it out.
    """

    inner: diffrax.AbstractAdjoint
    ts: jax.Array  # times the solve's direction, as diffrax's loop wants them

    def loop(self, *, saveat: diffrax.SaveAt, **arguments: Any) -> Any:
        """Runs the inner adjoint's loop, with `ts` in place of the times in `saveat`."""
        saveat = eqx.tree_at(lambda saveat: saveat.subs.ts, saveat, self.ts)
        return self.inner.loop(saveat=saveat, **arguments)
