"""Reading from a traced function how its rows reach one another.

The function is traced with prime numbers of nodes, edges and graphs, so an axis shows by its size
what it has a row for. Only steps that are known to keep rows apart, or to move them along the
edges, pass without remark. No value is looked at, so what happens to few rows is found too.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from gnnjax._arrays import STEERING
from gnnjax.ops._kernels.plan import Place
from gnnjax.ops._rows import CALLS, keeps_rows_apart, parts_of_scan

ROWS = {"nodes": 10_007, "edges": 10_009, "graphs": 10_037, "examples": 10_039}
_MOST_TURNS = 64  # of a loop that are followed one by one

_REDUCING = ("reduce_", "arg", "dot_general", "scatter")
_KEEPING_ZEROS = """abs add broadcast_in_dim convert_element_type integer_pow neg reshape slice sqrt
    square squeeze stop_gradient sub tanh transpose""".split()  # noqa: SIM905
_ENDS = frozenset({"senders", "receivers", "members"})
_LAYOUT = _ENDS | {"counts", "position", "unknown"}


class Mixing(NamedTuple):
    """A step in which rows meet, and not along an edge.

    Attributes:
        kind: "all" for a total over every row, or a use of their number; "real" for a total that
            a mask keeps the padding out of; "graph" for one of each graph; or "unknown".
        rows: A key of `ROWS`.
        step: The primitive's name.
        source: Where in the code it is, as JAX records that.
    """

    kind: str
    rows: str
    step: str
    source: Any


@dataclasses.dataclass(frozen=True)
class Flow:
    """What is known of one array.

    Attributes:
        sources: What it was made from: "features", a "mask", "senders", "receivers", "members"
            (indices of a batch's own rows), "counts" (`n_node`), a row's "position", the "size" of
            an axis of rows, "random" bits, or an "unknown" step.
        hops: How far around a node the incoming edges must be complete for its row to be right.
        blank: Its padding rows hold 0, or what a maximum ignores.
        totals: The mixings in it that a sum over the devices could still complete.
        mixings: The others.
    """

    sources: frozenset[str] = frozenset()
    hops: float = 0
    blank: bool = False
    totals: frozenset[Mixing] = frozenset()
    mixings: frozenset[Mixing] = frozenset()

    def having(self, *sources: str) -> bool:
        return not self.sources.isdisjoint(sources)

    def but(self, **changes: Any) -> "Flow":
        return dataclasses.replace(self, **changes)


_OWNERS = Flow(frozenset({"counts"}))  # each row's graph


def join(flows: Iterable[Flow]) -> Flow:
    flows = list(flows)
    sources, totals, mixings = (
        frozenset().union(*(getattr(flow, name) for flow in flows))
        for name in ("sources", "totals", "mixings")
    )
    hops = max((flow.hops for flow in flows), default=0)
    return Flow(sources, hops, bool(flows) and all(f.blank for f in flows), totals, mixings)


def follow(jaxpr: Any, given: Sequence[Flow], caller: Any = None) -> list[Flow]:
    """The flows of a jaxpr's outputs, from those of its inputs."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    known = dict(zip(jaxpr.invars, given, strict=True))
    exponents = {id(step.invars[0]) for step in jaxpr.eqns if step.primitive.name == "exp"}

    def flow_of(atom: Any) -> Flow:
        if isinstance(atom, Literal):
            return _of_literal(atom.val)
        return known.get(atom) or Flow(frozenset(["position"] if _rows(atom) else []))

    for step in jaxpr.eqns:
        flows = list(map(flow_of, step.invars))
        if step.primitive.name == "sub" and id(step.outvars[0]) in exponents:
            # A softmax may subtract any number first, so only a trial can tell.
            flows[1] = flows[1].but(totals=frozenset(map(_if_a_shift, flows[1].totals)))
        results = _through_calls(step, flows, caller) or [
            _Step(step, caller or step.source_info).result(flows, each) for each in step.outvars
        ]
        known.update(zip(step.outvars, results, strict=True))
    return list(map(flow_of, jaxpr.outvars))


def _through_calls(step: JaxprEqn, flows: list[Flow], caller: Any) -> list[Flow] | None:
    """The results of a step that holds jaxprs: a call, a branch or a loop. For others, None."""
    name, params = step.primitive.name, step.params
    if params.get("name") in ("_project_sparse", "_project_by_head"):  # their edges are entries
        return [Flow(frozenset({"features"}), mixings=join(flows).mixings | join(flows).totals)]
    if "searchsorted" in params.get("name", "") and _is_owner(join(flows)):
        return [_OWNERS]
    if name == "cond":
        results = (follow(branch, flows[1:], caller) for branch in params["branches"])
        return [join([flows[0], *each]) for each in zip(*results, strict=True)]
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = _loop(params["body_jaxpr"], flows[first:second], flows[second:], [], None, caller)
        (going,) = follow(params["cond_jaxpr"], flows[:first] + carry, caller)
        return [join([each, going]) for each in carry]
    if name == "scan" and not _kinds_of_rows([params["length"]]):
        first, second = itertools.accumulate(parts_of_scan(params))
        parts = flows[:first], flows[first:second], flows[second:]
        return _loop(params["jaxpr"], *parts, params["length"], caller)
    if name in CALLS:
        # JAX reuses the trace of a function such as `mean`, with the place of its first call.
        caller = caller or (step.source_info if name == "jit" else None)
        return follow(params.get("jaxpr") or params["call_jaxpr"], flows, caller)
    return None


def _loop(
    body: Any, fixed: list, carry: list, scanned: list, length: int | None, caller: Any
) -> list[Flow]:
    """Repeats the body until nothing changes. Hops that keep growing have no limit."""
    counted = length is not None and length <= _MOST_TURNS
    for turn in range(max(length or 0, 1) if counted else _MOST_TURNS):
        results = follow(body, fixed + carry + scanned, caller)
        after = [join(pair) for pair in zip(carry, results, strict=False)]
        if after == carry:
            break
        if not counted and turn >= 3:
            grown = (new.hops > old.hops for new, old in zip(after, carry, strict=True))
            after = [x.but(hops=math.inf) if g else x for x, g in zip(after, grown, strict=True)]
        carry = after
    return carry + results[len(carry) :]


class _Step:
    """The rules for one primitive."""

    def __init__(self, step: Any, source: Any) -> None:
        self.name, self.params, self.atoms = step.primitive.name, step.params, step.invars
        self.step, self.source = step, source

    def result(self, flows: list[Flow], out: Any) -> Flow:
        flow = self.moved(flows, out)
        if flow.having("random"):  # where a row lies may decide its draw
            flow = flow.but(sources=flow.sources - {"position", "size"})
        if flow.having("features"):
            flow = flow.but(sources=flow.sources - {"random"})
        if flow.having("position", "size") and jnp.issubdtype(out.aval.dtype, jnp.floating):
            kind = "unknown" if flow.having("position", "counts") else "all"
            use = Mixing(kind, "nodes", "use of the rows' number or order", self.source)
            flow = flow.but(
                sources=flow.sources - {"position", "size"}, mixings=flow.mixings | {use}
            )
        if {"nodes", "edges"} & {*_rows(out)}:
            flow = flow.but(totals=frozenset(), mixings=flow.mixings | flow.totals)
        return flow

    def moved(self, flows: list[Flow], out: Any) -> Flow:
        name, params, every = self.name, self.params, join(flows)
        if name == "name" and params["name"] == STEERING:
            return Flow()
        if name == "select_n" and jnp.issubdtype(out.aval.dtype, jnp.integer):
            every = every.but(sources=every.sources - {"size"})  # JAX wraps negative indices so
        if name.startswith("random_"):
            return Flow(frozenset({"random"}))
        if name == "iota":
            along = _kinds_of_rows([params["shape"][params["dimension"]]])
            return Flow(frozenset(["position"] if along else []))
        if name in ("psum", "pmax", "pmin", "all_gather"):
            return every.but(
                totals=frozenset(m for m in every.totals if m.kind in ("all", "unknown"))
            )
        if name in ("scatter-add", "cumsum") and _is_owner(every) and _rows(out) == ["nodes"]:
            return _OWNERS  # as `jnp.repeat` finds them
        if name == "gnnjax_fold":
            return self.over_edges(flows, out)
        if name == "gather":
            indexed = self.rows_at(params["dimension_numbers"].start_index_map)
            return self.read(flows[0], flows[1], indexed)
        if name.startswith("scatter"):
            indexed = self.rows_at(params["dimension_numbers"].scatter_dims_to_operand_dims)
            if indexed or _is_owner(flows[1]):
                return join([flows[0], self.written(flows[2], flows[1], indexed)])
        lost = [kind for atom in self.atoms for kind in _lost(_rows(atom), _rows(out))]
        if name.startswith(_REDUCING) and lost:
            return self.total(every.but(blank=_is_blank(name, flows)), lost[0])
        if name in ("while", "scan", "custom_linear_solve"):  # one that was not followed inside
            return self.unknown(every)
        if name == "dot_general" and every.having("features") and len(_rows(out)) < 2:
            return every.but(sources=every.sources - {"mask"}, blank=_is_blank(name, flows))
        if any(map(_rows, self.atoms)) and not keeps_rows_apart(self.step, ROWS.values()):
            return self.unknown(every)
        return every.but(blank=_is_blank(name, flows))

    def total(self, flow: Flow, rows: str) -> Flow:
        """A reduction over rows. What the layout of the graph selects may be each graph's own."""
        if flow.having(*_LAYOUT) or not (flow.blank or flow.having("features")):
            return self.unknown(flow)
        if not flow.blank and flow.having("mask"):
            return self.unknown(flow)
        mixing = Mixing("real" if flow.blank else "all", rows, self.name, self.source)
        return Flow(flow.sources - {"mask"}, 0, False, flow.totals | {mixing}, flow.mixings)

    def read(self, table: Flow, index: Flow, indexed: Sequence[str]) -> Flow:
        """A table's rows at an index. `indexed` says what the table has rows for."""
        own = table.but(sources=table.sources - _LAYOUT - {"mask"}, blank=False)
        own = own.but(sources=own.sources | table.sources & {"position"})
        if _is_owner(index) and indexed in ([], ["graphs"]):
            return own if table.having("features") else join([own, _OWNERS])
        if not indexed:  # a lookup, as of an embedding
            return join([own, index]).but(blank=False)
        if (end := _end_of(index)) == "members" or (end and indexed == ["nodes"]):
            return own.but(hops=own.hops + (end == "senders"))
        return self.unknown(join([table, index]))

    def written(self, rows: Flow, index: Flow, indexed: Sequence[str]) -> Flow:
        """Rows added up at an index, in a table with rows for what `indexed` says."""
        own = rows.but(sources=rows.sources - _LAYOUT - {"mask"}, blank=False)
        if _is_owner(index) and indexed in ([], ["graphs"]):
            return own.but(totals=own.totals | {Mixing("graph", "nodes", "pooling", self.source)})
        if (end := _end_of(index)) in ("senders", "receivers") and indexed == ["nodes"]:
            return own.but(hops=max(own.hops, 1) if end == "receivers" else math.inf)
        return self.unknown(join([rows, index]))

    def over_edges(self, flows: list[Flow], out: Any) -> Flow:
        """`fold`. Its message is checked when it is traced, so only its tables are followed."""
        call, ends = self.params["call"], {Place.SENDER: flows[0], Place.RECEIVER: flows[1]}
        places = [Place.EDGE] * call.edges.num_leaves + [*call.plan.reads]
        read = []
        for place, flow, atom in zip(places, flows, self.atoms, strict=True):
            if place in ends:
                read.append(self.read(flow, ends[place], _rows(atom)))
            elif place is Place.SHARED and _rows(atom):
                read.append(self.unknown(flow))
            elif flow.having("features") or jnp.issubdtype(atom.aval.dtype, jnp.floating):
                read.append(flow)  # the others are the edges' ends, masks and numbers
        messages, place = join(read).but(blank=False), call.plan.writes[0].place
        return self.written(messages, ends[place], _rows(out)) if place in ends else messages

    def unknown(self, flow: Flow) -> Flow:
        mixings = flow.mixings | {Mixing("unknown", "nodes", self.name, self.source)}
        return flow.but(sources=flow.sources | {"unknown"}, blank=False, mixings=mixings)

    def rows_at(self, axes: Iterable[int]) -> list[str]:
        """What those axes of the first operand have rows for."""
        return _kinds_of_rows([self.atoms[0].aval.shape[axis] for axis in axes])


def _is_blank(name: str, flows: list[Flow]) -> bool:
    if name in ("mul", "and", "dot_general"):
        return any(flow.blank for flow in flows)
    if name == "select_n":  # where the mask is false, it takes the first case
        return flows[0].blank and flows[1].blank
    if name == "div":
        return flows[0].blank
    return (name in _KEEPING_ZEROS or name.startswith("reduce_")) and join(flows).blank


def _of_literal(value: Any) -> Flow:
    if np.ndim(value) or not jnp.issubdtype(np.asarray(value).dtype, jnp.number):
        return Flow(blank=not np.any(value))
    number = abs(np.asarray(value).item())
    # N, 1 / N and their roots, as the caller may have worked them out in Python.
    powers = (number**power for power in (1, -1, 2, -2)) if 1e-9 < number < 1e9 else ()
    counts = [round(x) for x in powers if 1 < x < 2e7 and abs(x - round(x)) < 3e-7 * x]
    if _kinds_of_rows(counts):
        return Flow(frozenset({"size"}))
    return Flow(blank=number == 0 or number >= 1e4)


def _if_a_shift(mixing: Mixing) -> Mixing:
    return mixing._replace(kind="unknown") if mixing.step == "reduce_max" else mixing


def _is_owner(index: Flow) -> bool:
    """Whether it tells each row's graph."""
    return index.having("counts") and not index.having("features")


def _end_of(index: Flow) -> str | None:
    ends = index.sources & _ENDS
    return next(iter(ends)) if len(ends) == 1 and not index.having("features", "position") else None


def _rows(atom: Any) -> list[str]:
    return _kinds_of_rows(getattr(atom.aval, "shape", ()))


def _kinds_of_rows(sizes: Iterable[int]) -> list[str]:
    return [kind for size in sizes for kind, prime in ROWS.items() if size and size % prime == 0]


def _lost(before: list[str], after: list[str]) -> list[str]:
    return [kind for kind in before if before.count(kind) > after.count(kind)]
