"""A check that failed: finding the smallest graph that shows it, and saying so."""

import dataclasses
from collections.abc import Iterator

import jraph
import numpy as np

from gnnjax.testing._checks import BY_NAME
from gnnjax.testing._graphs import size_of, take
from gnnjax.testing._subject import Subject, Untraceable


@dataclasses.dataclass(frozen=True)
class Failure:
    name: str
    graph: jraph.GraphsTuple
    error: Exception

    def __str__(self) -> str:
        (nodes, edges), error = size_of(self.graph), self.error
        raised = "" if isinstance(error, AssertionError) else f"it raised {type(error).__name__}: "
        return (
            f"the layer fails the check {self.name!r}: {BY_NAME[self.name].promise}.\n"
            f"The smallest graph found that shows it has {nodes} node{'s' * (nodes != 1)} and "
            f"{edges} edge{'s' * (edges != 1)}:\n{_source(self.graph)}\nThere, {raised}{error}"
        )


def attempt(name: str, subject: Subject, graph: jraph.GraphsTuple) -> Failure | None:
    try:
        BY_NAME[name].run(subject, graph)
    except Untraceable as error:
        return Failure("variants", graph, error)
    except Exception as error:  # a layer that raises on a valid graph has failed too
        return Failure(name, graph, error)
    return None


def shrink(failure: Failure, subject: Subject) -> Failure:
    """Removes nodes and edges until none can go without changing the kind of error."""
    for graph in _smaller(failure.graph):
        found = attempt(failure.name, subject, graph)
        if found is not None and type(found.error) is type(failure.error):
            return shrink(found, subject)
    return failure


def _smaller(graph: jraph.GraphsTuple) -> Iterator[jraph.GraphsTuple]:
    nodes, edges = map(np.arange, size_of(graph))
    fewer = [*nodes[:, None], *_subsets(nodes)]  # one node alone shows many faults
    yield from (take(graph, kept, edges) for kept in fewer if 0 < len(kept) < len(nodes))
    yield from (take(graph, nodes, kept) for kept in _subsets(edges))


def _subsets(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Without a run of the rows. Long runs come first, since each size costs a compile."""
    length = len(rows)
    while length:
        for start in range(0, len(rows), length):
            yield np.delete(rows, slice(start, start + length))
        length //= 2


def _source(graph: jraph.GraphsTuple) -> str:
    """A call that builds the graph."""
    arrays = {"nodes": graph.nodes, "senders": graph.senders, "receivers": graph.receivers}
    lines = []
    for name, array in (arrays | {"weights": graph.edges}).items():
        if array is not None:
            start = f"    {name}="
            text = np.array2string(array, 100, separator=", ", prefix=start, floatmode="unique")
            shaped = f"np.zeros({array.shape})" if array.ndim > 1 and not array.size else text
            lines.append(f"{start}{shaped},")
    return "\n".join(["gnnjax.make_graph(", *lines, ")"])
