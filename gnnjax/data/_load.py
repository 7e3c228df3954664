"""Data sets by name."""

from gnnjax._arrays import check_choice, check_count
from gnnjax.data._dataset import Dataset
from gnnjax.data._generate import generate
from gnnjax.data._planetoid import load_planetoid

NAMES = ("generated", "cora", "citeseer", "pubmed")


def load(name: str, *, split: int = 0) -> Dataset:
    """Loads one of `NAMES`, downloading it the first time.

    A folder named by the environment variable GNNJAX_DATA is read first. Downloads go to
    GNNJAX_CACHE, or by default to the user's cache folder.

    Args:
        name: "generated" is `generate()` and needs no download.
        split: Which of the data set's splits to take.

    Example:
        >>> gnnjax.data.load("generated").graph.nodes.shape
        (1000, 32)
    """
    check_choice("data set", name, NAMES)
    check_count("split", split, minimum=0)
    if split > 0:
        raise ValueError(f"split must be 0, since {name} has one split; got {split}")
    return generate() if name == "generated" else load_planetoid(name)
