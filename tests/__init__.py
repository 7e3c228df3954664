"""The type checker that jaxtyping's pytest hook applies to gnnjax."""

import beartype


def check_shapes(function):
    """Checks only what has shape annotations: JAX fills other records with placeholders."""
    has_shapes = any("jaxtyping." in repr(hint) for hint in function.__annotations__.values())
    return beartype.beartype(function) if has_shapes else function
