"""Holding edges out, for link prediction."""

import dataclasses
from collections.abc import Sequence

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._splits import check_filled, check_fractions
from gnnjax.graph._check import check, ends_of


def split_links(
    dataset: Dataset | jraph.GraphsTuple,
    *,
    fractions: Sequence[float] = (0.85, 0.05, 0.10),
    seed: int = 0,
) -> Dataset:
    """Splits the distinct pairs that edges join, and gives a data set of pairs.

    Its graph keeps the training pairs' edges and the loops. Any other pair loses all its edges, in
    both directions, and features that were derived from degrees are derived again without them.

    `.pairs` lists the training, validation and test pairs, with label 1, each the way one of its
    edges runs. Validation and test also get as many pairs with label 0, drawn evenly from those
    within one graph that no edge of the whole graph joins. Training draws its own.

    Args:
        dataset: Or just a graph. Its labels are not used.
        fractions: Of the pairs, for training, validation and test. They total 1 at most.
        seed: The same seed gives the same split.

    Examples:
        >>> ring = gnnjax.make_graph(np.eye(20), range(20), np.roll(range(20), 1), undirected=True)
        >>> links = gnnjax.data.split_links(ring)
        >>> print(links.graph.n_edge, links.labels[links.test_mask])
        [34] [1 1 0 0]
    """
    check_count("seed", seed, minimum=0)
    shares = check_fractions(fractions)
    if isinstance(dataset, Dataset) and dataset.of == "pairs":
        raise ValueError("dataset is already split into pairs; give the one it was made from")
    check(graph := dataset.graph if isinstance(dataset, Dataset) else dataset)
    rng, numbering = np.random.default_rng(seed), _Numbering(np.asarray(graph.n_node, np.int64))
    ends = np.stack(ends_of(graph), axis=1)

    # Shuffled, so that a pair's direction says no more about its label than the graph does.
    edges = rng.permutation(np.flatnonzero(ends[:, 0] != ends[:, 1]))
    taken, first, pair_of = np.unique(
        numbering.number(ends[edges]), return_index=True, return_inverse=True
    )
    val, test, used = (round(x * len(taken)) for x in (shares[1], shares[2], shares.sum()))
    sizes = [max(used - val - test, 0), val, test]
    check_filled(sizes, shares, f"{len(taken):,} pairs that edges join")
    order = rng.permutation(len(taken))[: sum(sizes)]
    trains, kept = np.zeros(len(taken), bool), np.ones(len(ends), bool)
    trains[order[: sizes[0]]] = True
    kept[edges] = trains[pair_of]

    absent = _draw_absent(numbering, taken, val + test, rng)
    parts = np.repeat([0, 1, 2, 1, 2], [*sizes, val, test])
    labels = np.repeat(np.array([1, 0], np.int32), [len(order), len(absent)])
    links = Dataset(
        _with_edges(graph, kept),
        labels,
        *(parts == part for part in range(3)),
        of="pairs",
        pairs=np.concatenate([ends[edges[first[order]]], absent]).astype(np.int32),
    )
    if not isinstance(dataset, Dataset):
        return links
    names = ("name", "node_ids", "graph_ids", "schema", "notes", "reading", "merged_edges")
    inputs = {k: v[kept] if k.startswith("edge") else v for k, v in dataset.inputs.items()}
    return dataclasses.replace(links, inputs=inputs, **{x: getattr(dataset, x) for x in names})


class _Numbering:
    """Numbers from 0 up, in int64, for the pairs i < j within each graph of a batch."""

    def __init__(self, n_node: np.ndarray) -> None:
        partners = np.repeat(np.cumsum(n_node), n_node) - np.arange(n_node.sum()) - 1
        self.starts, self.count = np.cumsum(partners) - partners, int(partners.sum())

    def number(self, pairs: np.ndarray) -> np.ndarray:
        low, high = np.minimum(*pairs.T), np.maximum(*pairs.T)
        return self.starts[low] + (high - low - 1)

    def pairs(self, numbers: np.ndarray) -> np.ndarray:
        low = np.searchsorted(self.starts, numbers, "right") - 1
        return np.stack([low, low + 1 + numbers - self.starts[low]], axis=1)


def _draw_absent(
    numbering: _Numbering, taken: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """By their rank among the free numbers, so that a dense graph costs no rejected draws."""
    if (free := numbering.count - len(taken)) < count:
        raise ValueError(
            f"validation and test need {count:,} non-edges, and the graph is so dense that it has "
            f"only {free:,}; lower their fractions"
        )
    ranks = rng.choice(free, count, replace=False)
    numbers = ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, "right")
    return rng.permuted(numbering.pairs(numbers), axis=1)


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
