"""A search space, and Optuna's proposals in it."""

import json
import numbers
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from gnnjax.train._recipe import Recipe

Changes = dict[str, Any]


class Space:
    """Proposals depend only on the seed and the trials so far, so a resumed search repeats them."""

    def __init__(self, optuna: ModuleType, space: Mapping[str, Any], recipe: Recipe) -> None:
        if len(space) == 0:
            raise ValueError("space is empty; name at least one setting to vary")
        self._optuna, self._space = optuna, dict(space)
        self._distributions = {name: self._distribution(name) for name in space}
        for name, values in space.items():
            for value in values if isinstance(values, list) else values[:2]:
                recipe.replace({name: value}).check()
        floats = optuna.distributions.FloatDistribution
        self.recompiles = not all(isinstance(d, floats) for d in self._distributions.values())

    def propose(
        self, told: Sequence[tuple[Changes, float]], count: int, seed: int
    ) -> list[Changes]:
        """`told` has each trial so far, with a value that is higher for a better one."""
        optuna = self._optuna
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=(seed + len(told)) % 2**32, n_startup_trials=8)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        study.add_trials([self._told(changes, value) for changes, value in told if changes])
        asked = [study.ask(self._distributions).params for _ in range(count)]
        return [{name: self._decode(name, value) for name, value in p.items()} for p in asked]

    def _told(self, changes: Changes, value: float) -> object:
        params = {
            name: json.dumps(value) if isinstance(self._space[name], list) else value
            for name, value in changes.items()
        }
        return self._optuna.trial.create_trial(
            params=params, distributions=self._distributions, value=value
        )

    def _decode(self, name: str, value: Any) -> Any:
        values = self._space[name]
        if isinstance(values, list):
            return json.loads(value)
        # Three digits keep a recipe readable.
        return (
            value
            if isinstance(value, int)
            else min(max(float(f"{value:.3g}"), values[0]), values[1])
        )

    def _distribution(self, name: str) -> Any:
        values, kinds = self._space[name], self._optuna.distributions
        if isinstance(values, list) and values:
            return kinds.CategoricalDistribution([json.dumps(value) for value in values])
        if (
            isinstance(values, tuple)
            and values[2:] in ((), ("log",))
            and sum(isinstance(bound, numbers.Real) for bound in values) == 2
            and values[0] < values[1]
            and (values[0] > 0 or len(values) == 2)
        ):
            whole = all(isinstance(bound, int) for bound in values[:2])
            kind = kinds.IntDistribution if whole else kinds.FloatDistribution
            return kind(*values[:2], log=len(values) == 3)
        raise ValueError(
            f"the space of {name} must be a list of choices, or a range from low to high, "
            f"above 0 if it is logarithmic; got {values!r}"
        )
