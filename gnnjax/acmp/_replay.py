"""The gradient of an adaptive Dopri5 solve, from a tape of the steps that it kept.

diffrax's own adjoint goes back through rejected steps too, and through each step's error estimate
and control, none of which has a gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax


class Tape(NamedTuple):
    """When each kept step began, and the states at which some of them did.

    Attributes:
        length: The number of kept steps.
        times: [max_steps + 1].
        states: [slots, N, D].
        steps: [slots], the step that each state belongs to, or -1.
    """

    length: jax.Array
    times: jax.Array
    states: jax.Array
    steps: jax.Array


class Recorder(diffrax.AbstractStepSizeController):
    """A controller that keeps a tape beside the state of another."""

    inner: Any
    slots: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def wrap(self, direction: Any) -> "Recorder":
        return self

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, *rest: Any) -> Any:
        first_end, state = self.inner.init(terms, t0, t1, y0, *rest)
        times, states = (
            jnp.full(self.max_steps + 1, t0),
            jnp.zeros((self.slots, *y0.shape), y0.dtype),
        )
        steps = jnp.full(self.slots, -1, jnp.int32)
        return first_end, (state, Tape(jnp.int32(0), times, states, steps))

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, *rest: Any) -> Any:
        *others, (state, tape) = rest
        keep, *control, state, result = self.inner.adapt_step_size(t0, t1, y0, *others, state)
        slot = _slot_for(tape.length, tape.steps)  # a rejected step's start is the next one's too
        tape = Tape(
            tape.length + keep,
            tape.times.at[tape.length + 1].set(t1),
            lax.dynamic_update_index_in_dim(tape.states, y0, slot, 0),
            tape.steps.at[slot].set(tape.length),
        )
        return keep, *control, (state, tape), result


def _slot_for(step: jax.Array, steps: jax.Array) -> jax.Array:
    """Its own, a free one, or else the one whose loss leaves the shortest gap. Step 0 stays."""
    others, own = steps[None], steps[:, None]
    before = jnp.where(others < own, others, 0).max(axis=1)
    after = jnp.where(others > own, others, step).min(axis=1)
    conditions = [steps == step, steps < 0, steps == 0]
    return jnp.argmin(jnp.select(conditions, [-2, -1, jnp.iinfo(jnp.int32).max], after - before))


def pull_back(step: Callable, tape: Tape, parameters: Any, cotangent: jax.Array) -> tuple:
    """The gradients of the first state and of the parameters of `step(index, y, parameters)`."""

    def advance(carry: tuple) -> tuple:
        """Halves the way from the latest state to the step that is wanted, and notes the state."""
        wanted, states, steps = carry
        latest = jnp.argmax(jnp.where(steps <= wanted, steps, -1))
        free = (steps < 0) | (steps > wanted)
        stop = jnp.where(free.sum() > 1, (steps[latest] + wanted + 1) // 2, wanted)
        y = lax.fori_loop(steps[latest], stop, lambda i, y: step(i, y, parameters), states[latest])
        slot = jnp.argmax(free)
        return wanted, lax.dynamic_update_index_in_dim(states, y, slot, 0), steps.at[slot].set(stop)

    def go_back(turn: jax.Array, carry: tuple) -> tuple:
        cotangent, totals, *kept = carry
        index = jnp.maximum(tape.length - 1 - turn, 0)  # under vmap, a shorter solve idles at 0
        _, states, steps = lax.while_loop(lambda c: (c[2] != c[0]).all(), advance, (index, *kept))
        y = states[jnp.argmax(steps == index)]
        cotangent, more = jax.vjp(lambda *x: step(index, *x), y, parameters)[1](cotangent)
        return cotangent, jax.tree.map(jnp.add, totals, more), states, steps

    start = (cotangent, jax.tree.map(jnp.zeros_like, parameters), tape.states, tape.steps)
    return lax.fori_loop(jnp.int32(0), tape.length, go_back, start)[:2]
