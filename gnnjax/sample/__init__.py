"""Mini-batch samplers, for data that is too large for full-batch training.

Pass a sampler to `train.fit` or `train.predict` in place of the graph, or iterate over
`sampler.batches()` in your own loop. Sampling runs on the host, and all batches are padded to the
same shapes, so a training step compiles once.

- `NeighborSampler` samples neighbourhoods in one large graph, as in GraphSAGE.
- `GraphSampler` batches many small graphs.
- `ContextSampler` batches the contexts of Graph-Bert.
- `NodeSampler` batches nodes without edges, for models that pass no messages.
"""

from gnnjax.sample._contexts import ContextSampler
from gnnjax.sample._graphs import GraphSampler
from gnnjax.sample._neighbors import NeighborSampler
from gnnjax.sample._nodes import NodeSampler
from gnnjax.sample._sampler import Batch, Sampler

__all__ = ["Batch", "ContextSampler", "GraphSampler", "NeighborSampler", "NodeSampler", "Sampler"]
