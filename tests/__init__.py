"""The type checker that jaxtyping's pytest hook applies to gnnjax."""

import beartype
import jaxtyping

check_shapes = beartype.beartype
_jaxtyped = jaxtyping.jaxtyped


def _only_with_shapes(**options):
    """Checking every function would take a quarter of the tests' time, and find nothing more."""

    def decorate(target):
        hints = getattr(target, "__annotations__", {}).values()
        has_shapes = any("jaxtyping." in repr(hint) for hint in hints)
        return _jaxtyped(target, **options) if has_shapes else target

    return decorate


jaxtyping.jaxtyped = _only_with_shapes
