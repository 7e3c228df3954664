"""Data sets from PyG's containers, which are known by their attributes: torch is never imported.

A container's attributes are copied into a dict. Each step removes the ones that it uses, so that
whatever is left at the end can be named in a note.
"""

from gnnjax.data._pyg.attributes import as_numpy
from gnnjax.data._pyg.read import read_pyg

__all__ = ["as_numpy", "read_pyg"]
