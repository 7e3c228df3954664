"""The gradient of an adaptive Dopri5 solve, by replaying the steps that it accepted.

An adaptive solver tries a step, estimates its error, accepts or rejects it, and picks the next
step's size. diffrax's own adjoint goes back through all of that, though only the accepted steps
have a gradient. Once their times are known, the solve is just a chain of fixed steps,

    y[i + 1] = step(i, y[i], parameters),

and its gradient is the chain of their vector-Jacobian products, from the last step to the first.
So on the way forward a `Recorder` notes those times on a `Tape`, and on the way back `pull_back`
differentiates one step at a time.

Going back through step i needs y[i], and keeping every state would take too much memory. The tape
has a fixed number of slots for checkpoints, which it keeps spread over the solve. A state that is
in no slot is computed again from the nearest checkpoint before it.

A state that was kept on the way is the value of one step's interpolation, so its cotangent joins
the chain at that step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

_EMPTY = -1  # the step of a slot that holds no state
_BLOCK_ROWS = 8  # how many kept states share one matrix product on the way back


class Checkpoints(NamedTuple):
    """Checkpoints are the states at the start of some accepted steps, in slots of no set order.

    Attributes:
        states: [slots, N, D].
        steps: [slots], the index of the step that starts from each state, or `_EMPTY`.
    """

    states: jax.Array
    steps: jax.Array

    def put(self, slot: jax.Array, state: jax.Array, step: jax.Array) -> "Checkpoints":
        """Returns these checkpoints with the state at the start of `step` written into `slot`."""
        states = lax.dynamic_update_index_in_dim(self.states, state, slot, 0)
        return Checkpoints(states, self.steps.at[slot].set(step))


class Tape(NamedTuple):
    """A tape is what the forward solve records for the gradient.

    Attributes:
        num_steps: The number of accepted steps.
        times: [max_steps + 1]. Accepted step i goes from `times[i]` to `times[i + 1]`. They
            increase, since diffrax negates the times of a reverse solve.
        checkpoints: The states at which some of those steps began.
    """

    num_steps: jax.Array
    times: jax.Array
    checkpoints: Checkpoints


class Recorder(diffrax.AbstractStepSizeController):
    """A recorder is a step size controller that leaves all decisions to `inner`, and tapes them.

    A controller sees each step that is tried, so it can record without a change to diffrax's loop.
    Its state is the pair of `inner`'s state and the `Tape`.
    """

    inner: Any
    num_slots: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def wrap(self, direction: Any) -> "Recorder":
        """Returns the recorder unchanged, since `inner` is the same in both directions."""
        return self

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, *rest: Any) -> Any:
        """Returns the end of the first step to try, and a state with an empty tape."""
        first_end, inner_state = self.inner.init(terms, t0, t1, y0, *rest)
        times = jnp.full(self.max_steps + 1, t0)
        checkpoints = Checkpoints(
            states=jnp.zeros((self.num_slots, *y0.shape), y0.dtype),
            steps=jnp.full(self.num_slots, _EMPTY, jnp.int32),
        )
        return first_end, (inner_state, Tape(jnp.int32(0), times, checkpoints))

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, *rest: Any) -> Any:
        """Lets `inner` judge the step from `t0` to `t1`, and records it."""
        *step_details, (inner_state, tape) = rest
        accepted, next_t0, next_t1, made_jump, inner_state, result = self.inner.adapt_step_size(
            t0, t1, y0, *step_details, inner_state
        )
        # A rejected step is written too, but not counted. The next try starts from the same state,
        # and overwrites the time.
        step = tape.num_steps
        slot = _choose_slot(step, tape.checkpoints.steps)
        tape = Tape(
            num_steps=step + accepted,
            times=tape.times.at[step + 1].set(t1),
            checkpoints=tape.checkpoints.put(slot, y0, step),
        )
        return accepted, next_t0, next_t1, made_jump, (inner_state, tape), result


def _choose_slot(step: jax.Array, stored_steps: jax.Array) -> jax.Array:
    """Chooses the slot for the checkpoint of `step`, given the step that each slot holds now.

    The first choice is the slot that holds `step` already, after a rejected try. The second is an
    empty slot. Otherwise it evicts the checkpoint whose neighbours are closest together, which
    keeps the rest evenly spread. Step 0 is never evicted, since it cannot be computed again. It
    returns an index into `stored_steps`, in which a negative entry marks an empty slot.
    """
    others = stored_steps[None]
    own = stored_steps[:, None]
    previous_step = jnp.where(others < own, others, 0).max(axis=1)
    next_step = jnp.where(others > own, others, step).min(axis=1)

    holds_this_step = stored_steps == step
    is_empty = stored_steps < 0
    holds_first_step = stored_steps == 0
    gap_if_evicted = next_step - previous_step
    cost = jnp.select(
        [holds_this_step, is_empty, holds_first_step],
        [-2, -1, jnp.iinfo(jnp.int32).max],
        default=gap_if_evicted,
    )
    return jnp.argmin(cost)


def pull_back(
    step: Callable, tape: Tape, parameters: Any, ts: jax.Array, cotangents: jax.Array
) -> tuple[jax.Array, Any, jax.Array]:
    """Takes the kept states' cotangents back through the taped steps, from the last to the first.

    Args:
        step: `step(index, y, parameters)` takes the accepted step of that index from the state y,
            and returns the next state and diffrax's interpolation of the step.
        tape: What the forward solve recorded.
        parameters: A pytree of the other arrays that need a gradient.
        ts: The times of the kept states but the final one, in the tape's direction.
        cotangents: [len(ts) + 1, N, D], the gradients with respect to the kept states.

    Returns:
        The gradients with respect to the first state, to the parameters and to `ts`.
    """

    def is_missing(search: tuple[jax.Array, Checkpoints]) -> jax.Array:
        """Tells whether the wanted step has no checkpoint yet."""
        wanted, checkpoints = search
        return (checkpoints.steps != wanted).all()

    def add_checkpoint(search: tuple[jax.Array, Checkpoints]) -> tuple[jax.Array, Checkpoints]:
        """Steps from the nearest earlier checkpoint towards the wanted step, and adds one there."""
        wanted, checkpoints = search
        states, steps = checkpoints
        nearest = jnp.argmax(jnp.where(steps <= wanted, steps, _EMPTY))
        is_free = (steps < 0) | (steps > wanted)  # the later steps are done with
        # A checkpoint halfway shortens the way to the steps that are wanted next. The last free
        # slot must go to the wanted step itself.
        has_spare_slot = is_free.sum() > 1
        halfway = (steps[nearest] + wanted + 1) // 2
        stop = jnp.where(has_spare_slot, halfway, wanted)
        y = lax.fori_loop(
            steps[nearest], stop, lambda index, y: step(index, y, parameters)[0], states[nearest]
        )
        return wanted, checkpoints.put(jnp.argmax(is_free), y, stop)

    def reverse_one_step(num_done: jax.Array, carry: tuple) -> tuple:
        """Takes the cotangent back through one step, and adds to the other gradients."""
        cotangent, gradients, ts_gradient, checkpoints = carry
        # Under `vmap` a shorter solve idles at step 0 until the longest is done.
        index = jnp.maximum(tape.num_steps - 1 - num_done, 0)
        _, checkpoints = lax.while_loop(is_missing, add_checkpoint, (index, checkpoints))
        y = checkpoints.states[jnp.argmax(checkpoints.steps == index)]
        if len(ts) == 0:  # the usual case, which is spared the interpolation
            _, step_vjp = jax.vjp(lambda *inputs: step(index, *inputs)[0], y, parameters)
        else:
            (_, interpolation), step_vjp = jax.vjp(partial(step, index), y, parameters)
            # As in diffrax, a time between two steps belongs to the earlier one.
            first_row = jnp.where(index == 0, 0, jnp.sum(ts <= tape.times[index]))
            stop_row = jnp.sum(ts <= tape.times[index + 1])
            interpolation_cotangent, own_ts_gradient = _pull_back_interpolation(
                interpolation, ts, cotangents, first_row, stop_row
            )
            ts_gradient += own_ts_gradient
            cotangent = (cotangent, interpolation_cotangent)
        cotangent, step_gradients = step_vjp(cotangent)
        gradients = jax.tree.map(jnp.add, gradients, step_gradients)
        return cotangent, gradients, ts_gradient, checkpoints

    cotangent = cotangents[-1]
    if len(ts) > 0:  # in a solve with no steps, every kept state is the first state
        num_copies = jnp.where(tape.num_steps == 0, len(ts), 0)
        cotangent = lax.fori_loop(0, num_copies, lambda row, y: y + cotangents[row], cotangent)
    gradients = jax.tree.map(jnp.zeros_like, parameters)
    start = (cotangent, gradients, jnp.zeros_like(ts), tape.checkpoints)
    cotangent, gradients, ts_gradient, _ = lax.fori_loop(
        jnp.int32(0), tape.num_steps, reverse_one_step, start
    )
    return cotangent, gradients, ts_gradient


def _pull_back_interpolation(
    interpolation: Any, ts: jax.Array, cotangents: jax.Array, first_row: Any, stop_row: Any
) -> tuple[Any, jax.Array]:
    """Takes the cotangents from `first_row` up to `stop_row` back to a step's polynomial and `ts`.

    One row at a time would read and write all the coefficients for each, so rows go in blocks.
    """
    size = min(_BLOCK_ROWS, len(ts))

    def add_block(block: jax.Array, totals: tuple) -> tuple:
        """Adds one block's gradients to the totals. The last may overlap rows that are not its."""
        own_start = first_row + block * size
        start = jnp.minimum(own_start, len(ts) - size)
        rows = start + jnp.arange(size)
        is_own = (rows >= own_start) & (rows < stop_row)
        block_cotangents = lax.dynamic_slice_in_dim(cotangents, start, size)

        def weigh(interpolation: Any, ts: jax.Array) -> jax.Array:
            """Returns the inner product of the block's own states with their cotangents."""
            t0, t1, coefficients = interpolation.t0, interpolation.t1, interpolation.coeffs
            fractions = jnp.where(is_own, ts[rows] - t0, 0) / (t1 - t0)
            exponents = reversed(range(len(coefficients)))
            powers = jnp.stack([is_own * fractions**exponent for exponent in exponents])
            moments = jnp.tensordot(powers, block_cotangents, 1, precision="highest")
            return jnp.sum(coefficients * moments)

        gradients = jax.grad(weigh, (0, 1))(interpolation, ts)
        return jax.tree.map(jnp.add, totals, gradients)

    num_blocks = (stop_row - first_row + size - 1) // size
    zeros = jax.tree.map(jnp.zeros_like, (interpolation, ts))
    return lax.fori_loop(0, num_blocks, add_block, zeros)
