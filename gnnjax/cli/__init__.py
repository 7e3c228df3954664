"""The `gnnjax` command."""

from gnnjax.cli._main import main

__all__ = ["main"]
