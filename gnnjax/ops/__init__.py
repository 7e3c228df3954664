"""Primitives on the device, for writing layers. They take arrays and return arrays."""

from gnnjax.ops._gcn import gcn_weights
from gnnjax.ops._project import project
from gnnjax.ops._propagate import propagate
from gnnjax.ops._softmax import edge_softmax

__all__ = ["edge_softmax", "gcn_weights", "project", "propagate"]
