"""Data sets by name."""

import dataclasses

from gnnjax._arrays import check_choice, check_count
from gnnjax._files import PathLike
from gnnjax._names import CITATIONS, DATASETS, GEOM_GCN, GRAPH_BERTS_CORA, HETEROPHILOUS, TU
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, as_file
from gnnjax.data._named import geom_gcn, graph_bert
from gnnjax.data._named.demo import generate_demo
from gnnjax.data._named.download import Source, fetch
from gnnjax.data._named.generate import generate
from gnnjax.data._named.planetoid import load_planetoid
from gnnjax.data._named.protocols import keep_largest_component, split_at_random
from gnnjax.data._npz import count_npz_splits, read_npz
from gnnjax.data._schema import Schema
from gnnjax.data._splits import FOLDS
from gnnjax.data._tu import is_tu, read_tu

_HETEROPHILOUS_SOURCE = Source.on_github(
    "heterophilous-graphs",
    "yandex-research/heterophilous-graphs",
    "a431395582e929d88271309716bea4fe24ce6318",
)
_TU_SOURCE = Source.on_github("tu", "bknyaz/graph_nn", "72eaa1c6bd70a90fde772ad4a21049ccd6bc97a2")
NAMES = DATASETS
"""The names of the data sets that `load` knows."""


def load(
    name: str,
    *,
    split: int = 0,
    random_split: bool = False,
    largest_component: bool = False,
    schema: Schema | None = None,
) -> Dataset:
    """Loads a named data set, and downloads it the first time.

    A folder named by the environment variable `GNNJAX_DATA` is read first. Downloads go to
    `GNNJAX_CACHE`, or by default to the user's cache folder.

    Args:
        name: One of `NAMES`. Two are random graphs that need no download: "demo", on which a
            model needs both the features and the edges, and "generated", which is `generate()`.
        split: Which of the data set's splits to take, or the seed of a random one.
        random_split: For a citation graph, draws 1,500 nodes, of which 20 per class are for
            training and the others for validation. All other labelled nodes are the test set.
        largest_component: For a citation graph, keeps only its largest connected component.
        schema: For a TU data set, makes the features as an earlier one's were; see `read_tu`.

    Returns:
        A `Dataset`, with `.graph`, `.labels`, `.train_mask`, `.val_mask` and `.test_mask`.

    Examples:
        >>> gnnjax.data.load("demo").graph.nodes.shape
        (1000, 32)
    """
    check_choice("data set", name, NAMES)
    check_count("split", split, minimum=0)
    if (random_split or largest_component) and name not in CITATIONS:
        raise ValueError(
            f"random_split and largest_component are for {', '.join(CITATIONS)}, not for {name}"
        )
    if schema is not None and name not in TU:
        raise ValueError(f"schema is for {', '.join(TU)}, not for {name}")
    count = count_splits(name)
    if not random_split and split >= count:
        raise ValueError(f"split must be below {count}, the number that {name} has; got {split}")

    if name == "demo":
        return generate_demo()
    if name == "generated":
        return generate()
    if name == GRAPH_BERTS_CORA:
        return graph_bert.load_graph_berts_cora()
    if name in TU:
        (path,) = fetch(_TU_SOURCE, [f"data/{name.upper()}.zip"])
        dataset = read_tu(path, split=split, node_attributes=False, schema=schema)
        return dataclasses.replace(dataset, name=name)
    if name in HETEROPHILOUS:
        (path,) = fetch(_HETEROPHILOUS_SOURCE, [f"data/{name.replace('-', '_')}.npz"])
        return dataclasses.replace(read_npz(path, split=split), name=name)
    if name in GEOM_GCN:
        return geom_gcn.load_geom_gcn(name, split)
    dataset = load_planetoid(name)
    if largest_component:
        dataset = keep_largest_component(dataset)
    if random_split:
        dataset = split_at_random(dataset, split)
    return dataset


def count_splits(source: PathLike | File) -> int:
    """Returns how many splits one of `NAMES`, an .npz file, or a TU zip or folder has.

    Examples:
        >>> gnnjax.data.count_splits("cora"), gnnjax.data.count_splits("mutag")
        (1, 10)
    """
    if source in (*GEOM_GCN, *HETEROPHILOUS, *TU):
        return 10
    if source in NAMES:
        return 1
    file = as_file("source", source)
    if str(file.path).lower().endswith(".npz"):
        return count_npz_splits(file)
    if not is_tu(file):
        raise ValueError(f"{file.path} is not a data set's name, an .npz file, a zip or a folder")
    return FOLDS
