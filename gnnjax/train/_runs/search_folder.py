"""The trials of a hyperparameter search, and the folder from which it resumes."""

import dataclasses
import hashlib
import json
import math
import statistics
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax._files import PARTIAL, check_writable, replacing
from gnnjax.train._engine import digest, repr_without_addresses
from gnnjax.train._recipes import Recipe

_TRIALS_FILE = "search.json"
_RECIPE_FILE = "recipe.toml"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One set of hyperparameters that `tune` tried.

    Attributes:
        changes: How it differs from the starting recipe, in the form that `Recipe.replace` takes.
            It is empty for the first trial.
        scores: The validation score of each of its runs that finished.
        state: `"complete"`; `"pruned"` if it was stopped because its first runs were worse than the
            median trial's; or `"diverged"`.
    """

    changes: dict[str, Any]
    scores: list[float]
    state: str

    @property
    def val(self) -> float:
        """The mean validation score, or NaN if no run finished."""
        return statistics.mean(self.scores) if self.scores else math.nan


class SearchFolder:
    """The folder that holds one search's trials and its best recipe.

    Args:
        path: The folder.
        identity: The search's recipe, space, seed and data. Saved searches hold hashes of it, so
            neither its layout nor those hashes may change.
        metrics: The data sets' metrics, which only the newer of the two hashes covers.
    """

    def __init__(self, path: Path, identity: tuple, metrics: list) -> None:
        self.path = path
        self.hashes = {
            "identity": _hash_sampled_rows(identity),
            "digest": digest((identity, metrics)).hex(),
        }

    def holds_search(self) -> bool:
        """Tells whether the folder holds trials that this search can resume from."""
        if not (self.path / _TRIALS_FILE).exists():
            return False
        try:
            self.read_trials()
        except ValueError:
            return False
        return True

    def read_trials(self) -> list[Trial]:
        """Returns the saved trials, if any, and refuses a folder that holds anything else."""
        file = self.path / _TRIALS_FILE
        check_writable(file)
        self.path.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            if any(not path.name.startswith(PARTIAL) for path in self.path.iterdir()):
                raise FileExistsError(
                    f"{self.path} holds other files; choose a new or empty folder"
                )
            return []
        try:
            record = json.loads(file.read_bytes())
            trials = [Trial(**each) for each in record["trials"]]
            hashes = {
                "identity": record["identity"],
                "digest": record.get("digest", self.hashes["digest"]),  # format 1 has none
            }
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{file} is damaged, or is not a gnnjax search") from error
        if hashes != self.hashes:
            raise ValueError(
                f"{self.path} holds a hyperparameter search with another recipe, space, seed or "
                "data; choose another folder"
            )
        return trials

    def write(self, trials: list[Trial], best: Recipe | None) -> None:
        """Saves the trials so far, and the best recipe if there is one."""
        record = self.hashes | {"trials": [dataclasses.asdict(trial) for trial in trials]}
        with replacing(self.path / _TRIALS_FILE, "w", encoding="utf-8") as file:
            json.dump(record, file, indent=1)
        if best is not None:
            best.save(self.path / _RECIPE_FILE)


def _hash_sampled_rows(tree: object) -> str:
    """Hashes a pytree as every saved search has, reading only some rows of a huge array."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Tensor):
            stride = 1 + leaf.size // 2**22
            hashed.update(np.atleast_1d(leaf)[::stride].tobytes())
        else:
            hashed.update(repr_without_addresses(leaf).encode())
    return hashed.hexdigest()
