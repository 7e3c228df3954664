"""Telling a user's code from the library's.

The library's modules close over nothing that can change, and the test suite holds them to the
checks. So they need not be traced before each run, which saves time and changes no result.
"""

from typing import Any

from gnnjax.train._engine import Objective


def is_user_class(instance: Any) -> bool:
    """Tells whether an object's class is defined outside this library."""
    return not type(instance).__module__.startswith("gnnjax.")


def has_user_code(module: Any) -> bool:
    """Tells whether a module is a user's, or has a user's function or module as an attribute."""
    if module is None:
        return False
    if is_user_class(module) or hasattr(module, "nnx_class"):
        return True
    settings = vars(module).values()
    return any(has_user_code(x) for x in settings if callable(x) and not isinstance(x, type))


def runs_user_code(objective: Objective) -> bool:
    """Tells whether any of a user's code lies between the graph and the examples' outputs."""
    task = objective.task
    return is_user_class(task) or has_user_code(objective.module) or has_user_code(task.readout)
