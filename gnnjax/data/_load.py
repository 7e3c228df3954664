"""Data sets by name."""

import dataclasses

from gnnjax._arrays import check_choice, check_count
from gnnjax.data import _geom_gcn
from gnnjax.data._dataset import Dataset
from gnnjax.data._download import Source, fetch
from gnnjax.data._generate import generate
from gnnjax.data._npz import read_npz
from gnnjax.data._planetoid import load_planetoid
from gnnjax.data._protocols import keep_largest_component, split_at_random

_CITATIONS = ("cora", "citeseer", "pubmed")
_HETEROPHILOUS = ("minesweeper", "tolokers", "chameleon-filtered")
_HETEROPHILOUS_SOURCE = Source.on_github(
    "heterophilous-graphs",
    "yandex-research/heterophilous-graphs",
    "a431395582e929d88271309716bea4fe24ce6318",
)
NAMES = ("generated", *_CITATIONS, *_geom_gcn.UPSTREAM, *_HETEROPHILOUS)


def load(
    name: str, *, split: int = 0, random_split: bool = False, largest_component: bool = False
) -> Dataset:
    """Loads one of `NAMES`, downloading it the first time.

    A folder named by the environment variable GNNJAX_DATA is read first. Downloads go to
    GNNJAX_CACHE, or by default to the user's cache folder.

    Args:
        name: "generated" is `generate()` and needs no download.
        split: Which of the data set's splits to take, or the seed of a random one.
        random_split: For a citation graph: draw 1,500 nodes, of which 20 a class train and the
            others validate. All other labelled nodes test.
        largest_component: For a citation graph: keep only its largest connected component.

    Example:
        >>> gnnjax.data.load("generated").graph.nodes.shape
        (1000, 32)
    """
    check_choice("data set", name, NAMES)
    check_count("split", split, minimum=0)
    if (random_split or largest_component) and name not in _CITATIONS:
        raise ValueError(
            f"random_split and largest_component are for {', '.join(_CITATIONS)}, not for {name}"
        )
    if not random_split and split >= (count := count_splits(name)):
        raise ValueError(f"split must be below {count}, the number that {name} has; got {split}")
    if name == "generated":
        return generate()
    if name in _HETEROPHILOUS:
        (path,) = fetch(_HETEROPHILOUS_SOURCE, [f"data/{name.replace('-', '_')}.npz"])
        return dataclasses.replace(read_npz(path, split=split), name=name)
    if name not in _CITATIONS:
        return _geom_gcn.load_geom_gcn(name, split)
    dataset = load_planetoid(name)
    if largest_component:
        dataset = keep_largest_component(dataset)
    return split_at_random(dataset, split) if random_split else dataset


def count_splits(name: str) -> int:
    return 10 if name in (*_geom_gcn.UPSTREAM, *_HETEROPHILOUS) else 1
