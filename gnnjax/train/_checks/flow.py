"""The flow analysis: reading from a traced model how its rows reach one another.

Padding, sampling and sharding are right only for a model whose rows meet along the edges. To find
out, the model is traced with prime numbers of nodes, edges and graphs (`ROWS`), so that an axis
shows by its size what it has a row for. `follow` then interprets the jaxpr with a `Flow` in place
of each array, which says what the array was made from, how many hops it has seen, and where rows
were mixed in some other way. For node features x:

    h = tanh(x @ w)             sources {"features"}, 0 hops
    h = propagate(graph, h)     1 hop
    m = h.mean(axis=0)          a Mixing of kind "all" in `totals`, since padding is in the mean too
    h - m                       the total is back in the rows, so the Mixing moves to `mixings`

Only equations that are known to keep rows apart, or to move them along the edges, pass without
remark. Any other is an "unknown" mixing, which the caller can settle by a trial on real numbers.
No array's value is looked at, so what happens to only a few rows is found too.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from gnnjax._arrays import STEERING
from gnnjax.ops._jaxprs import called_jaxpr, count_scan_operands, without_consts
from gnnjax.ops._kernels.edge_pass import Place
from gnnjax.ops._rows import CALLS, keeps_rows_apart

# The number of rows of each kind to trace with. Each is a prime.
ROWS = {"nodes": 10_007, "edges": 10_009, "graphs": 10_037, "examples": 10_039}

# The hops after a loop whose length the trace does not show. Outgoing edges count as infinite.
UNCOUNTED_HOPS = 1_000_000

_MAX_ITERATIONS = 64  # of a loop that are followed one by one
_ITERATIONS_TO_SETTLE = 3  # in a longer loop, hops that still grow after these are uncounted

_REDUCING_PREFIXES = ("reduce_", "arg", "dot_general", "scatter")
# Primitives that give 0 where all their operands are 0.
_KEEPING_ZEROS = """abs add broadcast_in_dim convert_element_type integer_pow neg reshape slice sqrt
    square squeeze stop_gradient sub tanh transpose""".split()  # noqa: SIM905
# Sources that are indices of rows.
_INDEX_SOURCES = frozenset({"senders", "receivers", "members"})
# Sources that may tell where in the batch a row lies.
_LAYOUT_SOURCES = _INDEX_SOURCES | {"counts", "position", "unknown"}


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
    """What the analysis knows of one array.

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

    def comes_from(self, *sources: str) -> bool:
        """Tells whether the array was made from any of these sources."""
        return not self.sources.isdisjoint(sources)

    def replace(self, **changes: Any) -> "Flow":
        """Returns this flow with some fields changed."""
        return dataclasses.replace(self, **changes)

    def without(self, *sources: str) -> "Flow":
        """Returns this flow with these sources forgotten."""
        return self.replace(sources=self.sources.difference(sources))


# The flow of an array that holds the index of each row's graph.
_GRAPH_IDS = Flow(frozenset({"counts"}))


def join(flows: Iterable[Flow]) -> Flow:
    """Returns the flow of an array that is made from arrays with all of these flows."""
    flows = list(flows)
    if not flows:
        return Flow()
    return Flow(
        sources=frozenset().union(*(flow.sources for flow in flows)),
        hops=max(flow.hops for flow in flows),
        blank=all(flow.blank for flow in flows),
        totals=frozenset().union(*(flow.totals for flow in flows)),
        mixings=frozenset().union(*(flow.mixings for flow in flows)),
    )


def follow(jaxpr: Any, given: Sequence[Flow], caller: Any = None) -> list[Flow]:
    """Returns the flows of a jaxpr's outputs, from the `given` flows of its inputs.

    `caller` is the place in the code to blame for any mixing, or None for each equation's own.
    """
    jaxpr = without_consts(jaxpr)
    known = dict(zip(jaxpr.invars, given, strict=True))
    exponent_ids = {id(eqn.invars[0]) for eqn in jaxpr.eqns if eqn.primitive.name == "exp"}

    def flow_of(atom: Any) -> Flow:
        """Returns the flow of a variable or a literal."""
        if isinstance(atom, Literal):
            return _flow_of_literal(atom.val)
        if atom in known:
            return known[atom]
        # What is left is a constant. If it has rows, its values are tied to their positions.
        if _row_kinds(atom):
            return Flow(frozenset({"position"}))
        return Flow()

    for eqn in jaxpr.eqns:
        flows = [flow_of(atom) for atom in eqn.invars]
        if eqn.primitive.name == "sub" and id(eqn.outvars[0]) in exponent_ids:
            flows[1] = _as_softmax_shift(flows[1])
        results = _follow_inner_jaxprs(eqn, flows, caller)
        if not results:
            rules = _EquationRules(eqn, caller or eqn.source_info)
            results = [rules.follow_to(out, flows) for out in eqn.outvars]
        known.update(zip(eqn.outvars, results, strict=True))
    return [flow_of(atom) for atom in jaxpr.outvars]


def _as_softmax_shift(shift: Flow) -> Flow:
    """Marks as unknown each maximum over rows in the `shift` of exp(x - shift).

    A softmax may subtract any number first, so only a trial can tell whether that does harm.
    """
    totals = set()
    for mixing in shift.totals:
        if mixing.step == "reduce_max":
            mixing = mixing._replace(kind="unknown")
        totals.add(mixing)
    return shift.replace(totals=frozenset(totals))


def _follow_inner_jaxprs(eqn: JaxprEqn, flows: list[Flow], caller: Any) -> list[Flow] | None:
    """Returns the result flows of a call, a branch or a loop, and None for other equations.

    `flows` has one entry for each operand, and `caller` is as in `follow`. A scan along an axis of
    rows also gives None.
    """
    name = eqn.primitive.name
    params = eqn.params
    function_name = params.get("name", "")
    if function_name in ("_project_sparse", "_project_by_head"):
        # These fold over a matrix's entries, not the graph's edges, and keep the nodes apart.
        operands = join(flows)
        return [Flow(frozenset({"features"}), mixings=operands.mixings | operands.totals)]
    if "searchsorted" in function_name and _is_graph_ids(join(flows)):
        return [_GRAPH_IDS]  # as `ops.pool` finds them
    if name == "cond":
        return _follow_cond(params, flows, caller)
    if name == "while":
        return _follow_while(params, flows, caller)
    if name == "scan" and not _row_kinds_of_sizes([params["length"]]):
        # A scan along the rows is left to `_EquationRules`, which calls it unknown.
        return _follow_scan(params, flows, caller)
    if name in CALLS:
        if name == "jit" and not caller:
            # JAX reuses the trace of a function such as `mean`, with the place of its first call.
            caller = eqn.source_info
        return follow(called_jaxpr(eqn), flows, caller)
    return None


def _follow_cond(params: dict, flows: list[Flow], caller: Any) -> list[Flow]:
    """Returns the result flows of a `cond`, which depend on its predicate and on every branch."""
    predicate, *operands = flows
    by_branch = [follow(branch, operands, caller) for branch in params["branches"]]
    return [join([predicate, *options]) for options in zip(*by_branch, strict=True)]


def _follow_while(params: dict, flows: list[Flow], caller: Any) -> list[Flow]:
    """Returns the result flows of a `while`, which depend on its body and on when it stops."""
    body_start = params["cond_nconsts"]
    carry_start = body_start + params["body_nconsts"]
    cond_consts = flows[:body_start]
    body_consts = flows[body_start:carry_start]
    carry = _follow_loop(params["body_jaxpr"], body_consts, flows[carry_start:], [], None, caller)
    (predicate,) = follow(params["cond_jaxpr"], cond_consts + carry, caller)
    return [join([flow, predicate]) for flow in carry]


def _follow_scan(params: dict, flows: list[Flow], caller: Any) -> list[Flow]:
    """Returns the result flows of a `scan` along an axis that does not hold rows."""
    num_consts, num_carried = count_scan_operands(params)
    consts = flows[:num_consts]
    carry = flows[num_consts : num_consts + num_carried]
    scanned = flows[num_consts + num_carried :]
    return _follow_loop(params["jaxpr"], consts, carry, scanned, params["length"], caller)


def _follow_loop(
    body: Any,
    consts: list[Flow],
    carry: list[Flow],
    scanned: list[Flow],
    length: int | None,
    caller: Any,
) -> list[Flow]:
    """Follows a loop's body until the carry stops changing, or for its `length` if that is known.

    `body` is a jaxpr that takes `consts + carry + scanned`. If `length` is None or above
    `_MAX_ITERATIONS`, hops that keep growing are set to `UNCOUNTED_HOPS`.

    Returns:
        The flows of the final carry, and then those of the body's other outputs.
    """
    if length is not None and length <= _MAX_ITERATIONS:
        is_followed_in_full = True
        num_iterations = max(length, 1)
    else:
        is_followed_in_full = False
        num_iterations = _MAX_ITERATIONS

    for iteration in range(num_iterations):
        results = follow(body, consts + carry + scanned, caller)
        next_carry = [join(pair) for pair in zip(carry, results, strict=False)]
        if not is_followed_in_full and iteration >= _ITERATIONS_TO_SETTLE:
            for index, before in enumerate(carry):
                if before.hops < next_carry[index].hops < math.inf:
                    next_carry[index] = next_carry[index].replace(
                        hops=max(before.hops, UNCOUNTED_HOPS)
                    )
        if next_carry == carry:
            break
        carry = next_carry
    return carry + results[len(carry) :]


class _EquationRules:
    """The rules that give the flow of one equation's result from the flows of its operands."""

    def __init__(self, eqn: JaxprEqn, source: Any) -> None:
        """Takes the equation, and the place in the code to blame for any mixing in it."""
        self.eqn = eqn
        self.name = eqn.primitive.name
        self.source = source

    def follow_to(self, out: Any, flows: list[Flow]) -> Flow:
        """Returns the flow of the result `out`, by the primitive's rule and then common ones."""
        flow = self._apply_primitive_rule(out, flows)
        if flow.comes_from("random"):
            # Where a row lies may decide its draw, which does no harm.
            flow = flow.without("position", "size")
        if flow.comes_from("features"):
            # That excuse ends once the draws are applied to features.
            flow = flow.without("random")
        if flow.comes_from("position", "size") and _has_dtype(out, jnp.floating):
            # As integers these may only index. As floats they enter the model's arithmetic.
            kind = "unknown" if flow.comes_from("position", "counts") else "all"
            use = Mixing(kind, "nodes", "use of the rows' number or order", self.source)
            flow = flow.without("position", "size").replace(mixings=flow.mixings | {use})
        if "nodes" in _row_kinds(out) or "edges" in _row_kinds(out):
            # Once a total is back in the rows, no sum over the devices can complete it.
            flow = flow.replace(totals=frozenset(), mixings=flow.mixings | flow.totals)
        return flow

    def _apply_primitive_rule(self, out: Any, flows: list[Flow]) -> Flow:
        """Returns the flow of the result `out`, by the rule for this equation's primitive."""
        name = self.name
        params = self.eqn.params
        joined = join(flows)

        # Equations whose results owe nothing to the rows' values.
        if name == "name" and params["name"] == STEERING:
            return Flow()  # it only chooses between ways to the same result
        if name.startswith("random_"):
            return Flow(frozenset({"random"}))
        if name == "iota":
            if _row_kinds_of_sizes([params["shape"][params["dimension"]]]):
                return Flow(frozenset({"position"}))
            return Flow()

        if name in ("psum", "pmax", "pmin", "all_gather"):
            # This completes a total over real rows or over a graph, but not one that has padding.
            still_wrong = [mixing for mixing in joined.totals if mixing.kind in ("all", "unknown")]
            return joined.replace(totals=frozenset(still_wrong))

        # Equations that move rows by an index.
        has_node_rows = _row_kinds(out) == ["nodes"]
        if name in ("scatter-add", "cumsum") and _is_graph_ids(joined) and has_node_rows:
            return _GRAPH_IDS  # as `jnp.repeat` finds them
        if name == "gnnjax_fold":
            return self._follow_fold(out, flows)
        if name == "gather":
            indexed = self._row_kinds_at(params["dimension_numbers"].start_index_map)
            return self._follow_gather(flows[0], flows[1], indexed)
        if name.startswith("scatter"):
            table, index, updates = flows
            indexed = self._row_kinds_at(params["dimension_numbers"].scatter_dims_to_operand_dims)
            if indexed or _is_graph_ids(index):
                return join([table, self._follow_scatter(updates, index, indexed)])

        # Equations that combine rows in other ways.
        blank = _stays_blank(name, flows)
        lost_rows = self._row_kinds_lost_in(out)
        if name.startswith(_REDUCING_PREFIXES) and lost_rows:
            return self._follow_reduction(joined.replace(blank=blank), lost_rows[0])
        if name in ("while", "scan", "custom_linear_solve"):  # one that was not followed inside
            return self._mark_unknown(joined)
        if name == "dot_general" and joined.comes_from("features") and len(_row_kinds(out)) < 2:
            # No rows were summed over or paired, so this is a linear map of each row.
            return joined.without("mask").replace(blank=blank)
        reads_rows = any(_row_kinds(atom) for atom in self.eqn.invars)
        if name == "select_n" and _has_dtype(out, jnp.integer):
            joined = joined.without("size")  # JAX wraps a negative index by adding the size
        if reads_rows and not keeps_rows_apart(self.eqn, ROWS.values()):
            return self._mark_unknown(joined)
        return joined.replace(blank=blank)

    def _follow_reduction(self, flow: Flow, row_kind: str) -> Flow:
        """Returns the flow of a total over the rows of an array that has this `flow`.

        `row_kind` is the key of `ROWS` that is reduced away. The result's `totals` gain a "real"
        mixing if the padding is blank, or an "all" mixing for unmasked features. In any other case,
        or if the flow depends on the rows' layout, it is marked as unknown.
        """
        if flow.comes_from(*_LAYOUT_SOURCES):
            # The layout may have selected rows, so that the total is each graph's own.
            return self._mark_unknown(flow)
        if flow.blank:
            kind = "real"
        elif flow.comes_from("features") and not flow.comes_from("mask"):
            kind = "all"
        else:
            # The padding may have been left out in a way that is not recognised.
            return self._mark_unknown(flow)
        total = Mixing(kind, row_kind, self.name, self.source)
        return flow.without("mask").replace(hops=0, blank=False, totals=flow.totals | {total})

    def _follow_gather(self, table: Flow, index: Flow, indexed: Sequence[str]) -> Flow:
        """Returns the flow of `table[index]`. `indexed` names the kinds of rows that it indexes.

        Reading nodes at the senders adds a hop. Reading them at the receivers, or reading a
        context's members, each row's own graph or a table with no rows, adds none. Any other index
        is marked as unknown.
        """
        rows = _after_moving_rows(table)
        if table.comes_from("position"):
            # A position that has been moved still depends on the order of the rows.
            rows = rows.replace(sources=rows.sources | {"position"})

        if _is_graph_ids(index) and indexed in ([], ["graphs"]):
            # Each row reads its own graph's row.
            if table.comes_from("features"):
                return rows
            return join([rows, _GRAPH_IDS])
        if not indexed:
            # A lookup in a table without rows, as of an embedding.
            return join([rows, index]).replace(blank=False)

        index_source = _sole_index_source(index)
        if index_source == "members":
            return rows
        if index_source == "receivers" and indexed == ["nodes"]:
            return rows
        if index_source == "senders" and indexed == ["nodes"]:
            return rows.replace(hops=rows.hops + 1)
        return self._mark_unknown(join([table, index]))

    def _follow_scatter(self, updates: Flow, index: Flow, indexed: Sequence[str]) -> Flow:
        """Returns the flow of `updates` summed at `index`, into rows of the `indexed` kinds.

        A sum by graph adds a "graph" mixing to `totals`. A sum into the receivers has at least one
        hop, and one into the senders infinitely many. Any other index is marked as unknown.
        """
        sums = _after_moving_rows(updates)
        if _is_graph_ids(index) and indexed in ([], ["graphs"]):
            pooling = Mixing("graph", "nodes", "pooling", self.source)
            return sums.replace(totals=sums.totals | {pooling})

        index_source = _sole_index_source(index)
        if index_source == "receivers" and indexed == ["nodes"]:
            # Even a sum of the edges' own features needs all the incoming edges.
            return sums.replace(hops=max(sums.hops, 1))
        if index_source == "senders" and indexed == ["nodes"]:
            # No number of hops along incoming edges makes the outgoing ones complete.
            return sums.replace(hops=math.inf)
        return self._mark_unknown(join([updates, index]))

    def _follow_fold(self, out: Any, flows: list[Flow]) -> Flow:
        """Returns the flow of a `gnnjax_fold`'s result `out`, as that of gathers and a scatter.

        A fold computes a message on each edge, and `flows` begins with those of its senders and
        receivers. The message is checked when it is traced, so only its tables are followed.
        """
        call = self.eqn.params["call"]
        endpoints = {Place.SENDER: flows[0], Place.RECEIVER: flows[1]}
        places = [Place.EDGE] * call.num_edge_arrays + list(call.edge_pass.reads)
        gathered = []
        for place, flow, atom in zip(places, flows, self.eqn.invars, strict=True):
            if place in endpoints:
                gathered.append(self._follow_gather(flow, endpoints[place], _row_kinds(atom)))
            elif place is Place.SHARED and _row_kinds(atom):
                # Every edge sees all of this table's rows.
                gathered.append(self._mark_unknown(flow))
            elif flow.comes_from("features") or _has_dtype(atom, jnp.floating):
                # The other operands are the edges' endpoints, masks and ids.
                gathered.append(flow)

        messages = join(gathered).replace(blank=False)
        into = call.edge_pass.writes[0].place
        if into in endpoints:
            return self._follow_scatter(messages, endpoints[into], _row_kinds(out))
        return messages

    def _mark_unknown(self, flow: Flow) -> Flow:
        """Returns a copy of a flow that says this equation may have mixed its rows in any way.

        The copy has "unknown" among its sources and its mixings, and is not blank.
        """
        mixings = flow.mixings | {Mixing("unknown", "nodes", self.name, self.source)}
        return flow.replace(sources=flow.sources | {"unknown"}, blank=False, mixings=mixings)

    def _row_kinds_at(self, axes: Iterable[int]) -> list[str]:
        """Returns the kinds of rows that these axes of the first operand hold."""
        shape = _shape(self.eqn.invars[0])
        return _row_kinds_of_sizes([shape[axis] for axis in axes])

    def _row_kinds_lost_in(self, out: Any) -> list[str]:
        """Returns the kinds of rows of which an operand has more axes than the result `out`."""
        after = _row_kinds(out)
        lost = []
        for atom in self.eqn.invars:
            before = _row_kinds(atom)
            lost += [kind for kind in before if before.count(kind) > after.count(kind)]
        return lost


def _after_moving_rows(flow: Flow) -> Flow:
    """Drops from a flow what held only for the rows' old places: their layout and their mask."""
    return flow.without(*_LAYOUT_SOURCES, "mask").replace(blank=False)


def _stays_blank(primitive: str, flows: list[Flow]) -> bool:
    """Tells whether the padding rows of a primitive's result are blank, given its operands.

    Blank rows hold 0, or a value that a maximum ignores. An unlisted primitive gives False.
    """
    if primitive in ("mul", "and", "dot_general"):
        return any(flow.blank for flow in flows)
    if primitive == "select_n":
        # Where the mask is false, it takes the first case.
        return flows[0].blank and flows[1].blank
    if primitive == "div":
        return flows[0].blank
    if primitive in _KEEPING_ZEROS or primitive.startswith("reduce_"):
        return join(flows).blank
    return False


def _flow_of_literal(value: Any) -> Flow:
    """Returns the flow of a literal, which may be a number of rows or a filler for padding.

    A number made from a row count has the source "size". Any other literal has no source, and is
    blank if it is all zero or is a scalar of magnitude 1e4 or more.
    """
    if np.ndim(value) or not jnp.issubdtype(np.asarray(value).dtype, jnp.number):
        return Flow(blank=not np.any(value))
    magnitude = abs(np.asarray(value).item())
    if _is_made_from_row_count(magnitude):
        return Flow(frozenset({"size"}))
    # A huge number, such as -1e9, is what masks a row out of a maximum or a softmax.
    return Flow(blank=magnitude == 0 or magnitude >= 1e4)


def _is_made_from_row_count(number: float) -> bool:
    """Tells whether a number is N, 1 / N or the root of either, for a multiple N of a row count.

    A model may have worked those out in Python, so that they reach the jaxpr as literals.
    """
    if not 1e-9 < number < 1e9:
        return False
    for power in (1, -1, 2, -2):
        count = number**power
        # The tolerance allows for a literal that was rounded to float32.
        is_whole = 1 < count < 2e7 and abs(count - round(count)) < 3e-7 * count
        if is_whole and _row_kinds_of_sizes([round(count)]):
            return True
    return False


def _is_graph_ids(index: Flow) -> bool:
    """Tells whether an index was made from `n_node`, and so is taken to give each row's graph."""
    return index.comes_from("counts") and not index.comes_from("features")


def _sole_index_source(index: Flow) -> str | None:
    """Returns "senders", "receivers" or "members" if an index is just that, and otherwise None."""
    sources = index.sources & _INDEX_SOURCES
    if len(sources) != 1 or index.comes_from("features", "position"):
        return None
    (source,) = sources
    return source


def _has_dtype(atom: Any, category: Any) -> bool:
    """Tells whether a jaxpr variable's dtype is in a category such as `jnp.floating`."""
    return jnp.issubdtype(atom.aval.dtype, category)


def _shape(atom: Any) -> tuple[int, ...]:
    """Returns a jaxpr variable's shape, or () if it is not an array."""
    return getattr(atom.aval, "shape", ())


def _row_kinds(atom: Any) -> list[str]:
    """Returns the kinds of rows, as keys of `ROWS`, that a jaxpr variable's axes hold."""
    return _row_kinds_of_sizes(_shape(atom))


def _row_kinds_of_sizes(sizes: Iterable[int]) -> list[str]:
    """Returns the kinds of rows that axes of these sizes hold, even if merged with other axes.

    A size holds each kind whose prime in `ROWS` divides it, so `[2 * ROWS["nodes"], 16]` gives
    `["nodes"]`. A kind is repeated for each axis that holds it.
    """
    return [kind for size in sizes for kind, prime in ROWS.items() if size and size % prime == 0]
