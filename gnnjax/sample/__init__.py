"""Mini-batches of one shape, cut on the host. `train.fit` takes a sampler in place of a graph."""

from gnnjax.sample._contexts import ContextSampler
from gnnjax.sample._graphs import GraphSampler
from gnnjax.sample._neighbors import NeighborSampler
from gnnjax.sample._nodes import NodeSampler
from gnnjax.sample._sampler import Batch, Sampler

__all__ = ["Batch", "ContextSampler", "GraphSampler", "NeighborSampler", "NodeSampler", "Sampler"]
