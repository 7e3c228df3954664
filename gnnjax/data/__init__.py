"""Named data sets and generated graphs."""

from gnnjax.data._dataset import Dataset
from gnnjax.data._generate import generate
from gnnjax.data._load import NAMES, load

__all__ = ["NAMES", "Dataset", "generate", "load"]
