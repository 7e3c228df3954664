"""Importing what only some users need."""

import importlib
from typing import Any


def need(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, from the {extra!r} extra; "
            f'in a clone of gnnjax, run: pip install ".[{extra}]"'
        ) from error
