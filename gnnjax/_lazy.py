"""Public names that are imported when they are first used.

A package lists them as ordinary imports, which type checkers and the manual can follow:

    if TYPE_CHECKING:
        from gnnjax.acmp._network import ACMP
    else:
        __getattr__, __dir__ = import_on_use(__name__)
"""

import ast
import importlib
import sys
from collections.abc import Callable
from typing import Any


def import_on_use(package_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Returns a package's `__getattr__` and `__dir__`, for its imports under `TYPE_CHECKING`."""
    package = sys.modules[package_name]
    origins = _find_deferred_imports(package.__spec__.loader.get_source(package_name))  # type: ignore[union-attr]

    def get_attribute(name: str) -> Any:
        if name not in origins:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        if origins[name] == package_name:
            return importlib.import_module(f"{package_name}.{name}")
        value = getattr(importlib.import_module(origins[name]), name)
        setattr(package, name, value)
        return value

    return get_attribute, lambda: list(package.__all__)


def _find_deferred_imports(source: str) -> dict[str, str]:
    """Maps each name that the source imports under `if TYPE_CHECKING` to the module it is from."""
    origins: dict[str, str] = {}
    for block in ast.parse(source).body:
        if not isinstance(block, ast.If):
            continue
        for statement in block.body:
            if isinstance(statement, ast.ImportFrom) and statement.module is not None:
                origins |= {alias.name: statement.module for alias in statement.names}
    return origins
