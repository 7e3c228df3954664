"""The senders of one device's shard of a graph, as inside `parallel.Partition.map`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jax

ADVICE = (
    "on a mesh most senders are on other devices, so graph.senders cannot be read or used as an "
    "index; look up their features with ops.gather(graph, table), or use ops.aggregate or "
    "ops.attend"
)


class Share(NamedTuple):
    """One device's shard: `nodes` nodes and their incoming edges, which fall into equal rounds.

    In each round it offers some of its rows, as many to every device, and gets as many. That
    round's senders index its own rows followed by those.
    """

    axis: str
    nodes: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RemoteSenders:
    """Stands in for `graph.senders`. It is no array, so that nothing can index a table by it.

    It has a shape, and it can be compared with the receivers to find the self-loops.
    """

    _indices: Any
    _offers: Any  # [rounds, rows offered in each]
    share: Share = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self._indices.shape

    @property
    def size(self) -> int:
        return self._indices.size

    @property
    def dtype(self) -> Any:
        return self._indices.dtype

    @property
    def ndim(self) -> int:
        return self._indices.ndim

    def __len__(self) -> int:
        return len(self._indices)

    def __eq__(self, other: object) -> Any:
        return self._indices == other

    def __ne__(self, other: object) -> Any:
        return self._indices != other

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(ADVICE)

    __array__ = __getitem__ = __iter__ = __index__ = astype = _refuse


# Otherwise JAX 0.7 fails to index by it with an error that names nothing.
Sequence.register(RemoteSenders)


def share_of(graph: Any) -> Share | None:
    return graph.senders.share if isinstance(graph.senders, RemoteSenders) else None
