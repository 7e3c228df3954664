"""How a layer says why training failed."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

# The list that `collect_causes` is filling, or None when nothing listens.
_heard: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("heard", default=None)


def explain(failed: Any, cause: str) -> None:
    """Registers a possible cause of a NaN loss, for the error that `train.fit` then raises.

    Call it inside your layer. It adds nothing to the compiled training step. If the loss becomes
    NaN, training runs the model once more and reports each `cause` whose condition holds. Calls
    inside a function that you wrapped in `jax.jit` yourself are not seen.

    Args:
        failed: A boolean or an array of booleans. The cause is reported if any entry is True.
        cause: The text for the error message, ideally with a remedy.

    Examples:
        >>> variances = jax.numpy.array([1.0, 0.0])
        >>> gnnjax.ops.explain(variances == 0, "a variance is 0; raise epsilon")
    """
    heard = _heard.get()
    if heard is None:
        return

    def record(has_failed: Any) -> None:
        """Notes the cause on the host, if the failure has happened."""
        if has_failed:
            heard.append(cause)

    jax.debug.callback(record, jnp.any(failed))


@contextlib.contextmanager
def collect_causes() -> Iterator[list[str]]:
    """Gives a list of the causes that `explain` names in the programs traced and run within."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
        jax.effects_barrier()
    finally:
        _heard.reset(token)
