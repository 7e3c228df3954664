"""Holding edges out, for link prediction."""

from collections.abc import Sequence

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_array, check_count
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._splits import check_filled, check_fractions
from gnnjax.data._types import Relation
from gnnjax.graph._check import check, ends_of
from gnnjax.graph._pairs import Pairs, Sides, are_directed, pairs_of, sides_in

_FRACTIONS = (0.85, 0.05, 0.10)
_CARRIED = ("name", "node_ids", "graph_ids", "schema", "notes", "reading", "merged_edges", "types")


def split_links(
    dataset: Dataset | jraph.GraphsTuple,
    *,
    fractions: Sequence[float] | None = None,
    seed: int = 0,
    relation: Relation | str | None = None,
    directed: bool | None = None,
) -> Dataset:
    """Splits the distinct links that edges make, and gives a data set of pairs.

    They are split in order of `inputs["edge_time"]`, if there is one; or else as in
    `inputs["edge_split"]`, with 0, 1 or 2 for the part; or else at random. The graph keeps the
    training links' edges and the loops, and nothing later than those. A held-out link loses its
    edges in every relation, and features that were derived from degrees are derived again.

    `.pairs` lists the training, validation and test links, with label 1. Validation and test also
    get as many pairs with label 0, drawn evenly from those within one graph that no edge of the
    whole graph joins. Training draws its own. Between two types, or in a graph whose edges all run
    between two sides, each is a link's first node with another node of the second side.

    Args:
        dataset: Or just a graph. Its labels are not used.
        fractions: Of the links, for training, validation and test: by default 0.85, 0.05 and 0.10.
            They total 1 at most, and take the place of "edge_split".
        seed: The same seed gives the same split.
        relation: With types, the one to predict, or its name. By default the first that has times
            or a split, or else the first of all.
        directed: Whether a → b and b → a are two links. By default, if any edge lacks its reverse.

    Examples:
        >>> ring = gnnjax.make_graph(np.eye(20), range(20), np.roll(range(20), 1), undirected=True)
        >>> links = gnnjax.data.split_links(ring)
        >>> print(links.graph.n_edge, links.labels[links.test_mask])
        [34] [1 1 0 0]
    """
    check_count("seed", seed, minimum=0)
    shares = check_fractions(_FRACTIONS if fractions is None else fractions)
    if not isinstance(dataset, Dataset):
        dataset = Dataset(dataset, *[np.zeros(0)] * 4)
    if dataset.of == "pairs":
        raise ValueError("dataset is already split into pairs; give the one it was made from")
    check(graph := dataset.graph)
    rng, ends = np.random.default_rng(seed), pairs_of(graph)
    times, given = (dataset.inputs.get(name) for name in ("edge_time", "edge_split"))
    for name in dataset.inputs.keys() & {"edge_time", "edge_split"}:
        check_array(name, dataset.inputs[name], "real", E=len(ends))
    chosen, sides = _relation(dataset, relation)
    directed = are_directed(ends[chosen]) if directed is None else directed
    numbering = Pairs(np.asarray(graph.n_node, np.int64), directed, sides)
    numbers = numbering.number(ends)

    # Shuffled, so that a pair's direction says no more about its label than the graph does.
    edges = rng.permutation(np.flatnonzero(chosen & (numbers >= 0)))
    links, first, link_of = np.unique(numbers[edges], return_index=True, return_inverse=True)
    order, kept = rng.permutation(len(links)), np.ones(len(ends), bool)
    if times is not None:
        parts, last = _by_time(_least(np.asarray(times)[edges], link_of), shares)
        kept = ~(np.asarray(times) > last)
    elif given is not None and fractions is None:
        parts = _as_given(np.asarray(given)[edges], link_of, order)
        shares = shares * [1, 1, 2 in parts]
    else:
        parts = _in_turn(len(links), shares)[np.argsort(order)]
    sizes = np.bincount(parts, minlength=3)[:3]
    check_filled(sizes.tolist(), shares, f"{len(links):,} pairs that edges join")
    kept &= ~np.isin(numbers, links[parts > 0])

    order = order[np.argsort(parts[order], kind="stable")][: sizes.sum()]
    found = numbering.oriented(ends[edges[first[order]]])
    absent = numbering.absent(ends, found[sizes[0] :], rng, repeats=False)
    parts = np.repeat([0, 1, 2, 1, 2], [*sizes, *sizes[1:]])
    return Dataset(
        _with_edges(graph, kept),
        np.repeat(np.array([1, 0], np.int32), [len(found), len(absent)]),
        *(parts == part for part in range(3)),
        of="pairs",
        pairs=np.concatenate([found, absent]).astype(np.int32),
        inputs={k: v[kept] if k.startswith("edge") else v for k, v in dataset.inputs.items()},
        directed=numbering.directed,
        sides=sides,
        metric="recall@20" if dataset.types and numbering.two_sided else None,
        **{name: getattr(dataset, name) for name in _CARRIED},
    )


def _relation(dataset: Dataset, wanted: Relation | str | None) -> tuple[np.ndarray, Sides | None]:
    """The mask of the edges to predict, and the nodes that they may join."""
    if (types := dataset.types) is None:
        if wanted is not None:
            raise ValueError("relation is for a data set with types")
        return np.ones(len(ends_of(dataset.graph)[0]), bool), sides_in(dataset.graph)
    kinds, inputs = np.asarray(dataset.inputs["edge_types"]), dataset.inputs
    if wanted is None:
        timed = kinds[~np.isnan(inputs["edge_time"])] if "edge_time" in inputs else kinds[:0]
        split = kinds[inputs["edge_split"] >= 0] if "edge_split" in inputs else kinds[:0]
        found = [*timed[:1], *split[:1], 0]
    else:
        found = [i for i, each in enumerate(types.edges) if wanted in (each, each[1])]
        if len(found) != 1:
            raise ValueError(f"relation must be one of {[*types.edges]}, got {wanted!r}")
    first, _, second = types.edges[found[0]]
    return kinds == found[0], (types.rows(first), types.rows(second))


def _least(values: np.ndarray, link_of: np.ndarray) -> np.ndarray:
    """A link that recurs belongs where it first appears."""
    order = np.lexsort((values, link_of))
    return values[order[np.diff(link_of[order], prepend=-1) > 0]]


def _in_turn(count: int, shares: np.ndarray) -> np.ndarray:
    """The part of each of so many links."""
    val, test, used = (round(x * count) for x in (shares[1], shares[2], shares.sum()))
    return np.searchsorted(np.cumsum([max(used - val - test, 0), val, test]), range(count), "right")


def _by_time(times: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """Each link's part, and the last time that training sees. Links of one time stay together."""
    if np.isnan(times).any():
        raise ValueError(f"{np.isnan(times).sum():,} of the links to predict have no time")
    parts = _in_turn(len(times), shares)[np.searchsorted(np.sort(times), times)]
    if any(share > 0 and part not in parts for part, share in enumerate(shares)):
        raise ValueError(
            f"the {len(times):,} links have {len(np.unique(times)):,} distinct times, which leave "
            "a part empty; give finer times, or other fractions"
        )
    return parts, times[parts == 0].max(initial=times.min())


def _as_given(given: np.ndarray, link_of: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A link with no part gets 3, and is left out. Validation may have to come out of training."""
    parts = _least(np.where(np.isin(given, (0, 1, 2)), given, 3).astype(int), link_of)
    if not (parts == 1).any():
        train = order[parts[order] == 0]
        parts[train[: round(_FRACTIONS[1] * len(train))]] = 1
    return parts


def _with_edges(graph: jraph.GraphsTuple, kept: np.ndarray) -> jraph.GraphsTuple:
    owners = np.repeat(np.arange(len(graph.n_edge)), np.asarray(graph.n_edge))
    senders, receivers = (ends[kept] for ends in ends_of(graph))
    rest = graph._replace(
        senders=senders,
        receivers=receivers,
        edges=jax.tree.map(lambda rows: np.asarray(rows)[kept], graph.edges),
        n_edge=np.bincount(owners[kept], minlength=len(graph.n_edge)).astype(np.int32),
    )
    derived = graph.nodes is None or (
        isinstance(graph.nodes, np.ndarray | jax.Array)
        and np.array_equal(graph.nodes, degree_features(graph))
    )
    return rest._replace(nodes=degree_features(rest)) if derived else rest
