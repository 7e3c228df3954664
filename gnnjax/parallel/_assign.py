"""Which device each node goes to, so that the work is even and few rows must be sent."""

import heapq
import importlib.util
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from gnnjax._extras import need

_HUBS_A_DEVICE = 256  # so many of the largest degrees are placed one by one
_MOST_UNEVEN = 1.25  # in nodes or in edges, beside dealing them out, for the sake of sending less
_MOST_EDGES_FOR_METIS = 50_000_000  # it takes about 100 bytes for each


def assign(senders: np.ndarray, receivers: np.ndarray, num_nodes: int, devices: int) -> np.ndarray:
    """Returns each node's device [N].

    Among the assignments that are balanced enough, it picks the one in which the busiest pair of
    devices exchanges the fewest rows.
    """
    degrees = np.bincount(receivers, minlength=num_nodes)

    def load(device: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(device, weights).max() for weights in (None, degrees)])

    def traffic(device: np.ndarray) -> int:
        readers, nodes = np.divmod(requests(senders, receivers, device), num_nodes)
        return np.bincount(readers * devices + device[nodes], minlength=1).max()

    dealt = _deal(degrees, devices)
    if devices == 1:
        return dealt
    local = _by_locality(senders, receivers, degrees, devices)
    even = [each for each in local if (load(each) <= _MOST_UNEVEN * load(dealt)).all()]
    best = min(even, key=traffic, default=dealt)
    return best if traffic(best) * _MOST_UNEVEN < traffic(dealt) else dealt


def requests(senders: np.ndarray, receivers: np.ndarray, device: np.ndarray) -> np.ndarray:
    """Sorted: d N + i, for each node i whose row the edges of another device d read."""
    readers = device[receivers]
    remote = readers != device[senders]
    return np.unique(readers[remote].astype(np.int64) * len(device) + senders[remote])


def _by_locality(
    senders: np.ndarray, receivers: np.ndarray, degrees: np.ndarray, devices: int
) -> Iterator[np.ndarray]:
    work = degrees + max(1, len(senders) // len(degrees))  # of a node and of its edges, alike
    yield ((np.cumsum(work) - work) * devices // work.sum()).astype(np.int32)  # runs of ids
    if importlib.util.find_spec("pymetis") and 0 < len(senders) <= _MOST_EDGES_FOR_METIS:
        metis = need("pymetis", "partition")
        entries = (senders != receivers, (senders, receivers))
        linked = scipy.sparse.csr_array(entries, shape=(len(work),) * 2)
        linked = linked + linked.T
        linked.eliminate_zeros()
        adjacency = metis.CSRAdjacency(
            *(x.astype(np.int64) for x in (linked.indptr, linked.indices))
        )
        _, parts = metis.part_graph(devices, adjacency, vweights=work.astype(np.int64))
        yield np.asarray(parts, np.int32)


def _deal(degrees: np.ndarray, devices: int) -> np.ndarray:
    """Hubs go one by one to the device with the fewest edges, and other nodes back and forth."""
    # Ties in a random order, so that a regular graph's edges spread over all the devices.
    shuffled = np.random.default_rng(0).permutation(len(degrees))
    order = shuffled[np.argsort(-degrees[shuffled], kind="stable")]
    turn = np.arange(len(order)) % (2 * devices)
    device = np.empty(len(order), np.int32)
    device[order] = np.minimum(turn, 2 * devices - 1 - turn)
    loads = [(0, index) for index in range(devices)]
    for node in order[: min(_HUBS_A_DEVICE * devices, len(order) // 8)]:
        load, device[node] = loads[0]
        heapq.heapreplace(loads, (load + int(degrees[node]), int(device[node])))
    return device
