"""Sharding one large graph across several devices.

`train.fit(..., mesh=mesh)` does this for you. Use `partition` directly to write your own training
step.
"""

from gnnjax.parallel._partition import Partition, partition

__all__ = ["Partition", "partition"]
