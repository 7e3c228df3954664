"""One graph over many devices. `train.fit(..., mesh=mesh)` does this for you."""

from gnnjax.parallel._partition import Partition, partition

__all__ = ["Partition", "partition"]
