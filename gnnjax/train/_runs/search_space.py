"""A space of hyperparameters, and Optuna's proposals in it."""

import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from gnnjax._extras import need
from gnnjax.train._recipes import Recipe, load_recipe_tables

Changes = dict[str, Any]  # as `Recipe.replace` takes them
_RANDOM_TRIALS = 8  # before the sampler starts to learn from the scores


def get_default_space(recipe: Recipe) -> dict[str, Any]:
    """Returns the space in a named model's file, or for a user's model that of the optimizer."""
    if isinstance(recipe.model, str):
        space = load_recipe_tables(recipe.model)["space"]
    else:
        of_gat = load_recipe_tables("gat")["space"]
        space = {name: bounds for name, bounds in of_gat.items() if hasattr(Recipe, name)}
    return {name: tuple(bounds) for name, bounds in space.items()}


class SearchSpace:
    """The ranges and choices of `tune`'s `space`, checked against the recipe.

    It keeps no state. Proposals depend only on the seed and the trials so far, so a resumed search
    makes the same ones as an uninterrupted search.
    """

    def __init__(self, space: Mapping[str, Any], recipe: Recipe) -> None:
        self._optuna = need("optuna", "tune")
        if len(space) == 0:
            raise ValueError("space is empty; name at least one hyperparameter to vary")
        self._space = dict(space)
        self._distributions = {name: self._make_distribution(name) for name in space}
        for name, values in space.items():
            choices_or_bounds = values if isinstance(values, list) else values[:2]
            for value in choices_or_bounds:
                recipe.replace({name: value}).check()

    @property
    def needs_recompiles(self) -> bool:
        """Whether trials may each need a program of their own, as any but floats can cause."""
        floats = self._optuna.distributions.FloatDistribution
        return not all(isinstance(each, floats) for each in self._distributions.values())

    def propose(
        self, history: Sequence[tuple[Changes, float]], count: int, seed: int
    ) -> list[Changes]:
        """Proposes `count` trials, from each earlier one's changes and merit. Higher is better."""
        study = self._create_study((seed + len(history)) % 2**32)
        # The starting recipe has no changes, and so no place in the space.
        study.add_trials([self._to_optuna_trial(x, merit) for x, merit in history if x])
        proposals = []
        for _ in range(count):
            params = study.ask(self._distributions).params
            proposals.append({name: self._from_optuna_value(name, x) for name, x in params.items()})
        return proposals

    def _create_study(self, seed: int) -> Any:
        """Creates an empty Optuna study with a TPE sampler, without Optuna's announcement."""
        optuna = self._optuna
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        return study

    def _to_optuna_trial(self, changes: Changes, merit: float) -> object:
        """Converts a finished trial to Optuna's record of one.

        `changes` holds the hyperparameters that it tried, and `merit` is its result, where higher
        is better.
        """
        params = {
            name: json.dumps(value) if isinstance(self._space[name], list) else value
            for name, value in changes.items()
        }
        return self._optuna.trial.create_trial(
            params=params, distributions=self._distributions, value=merit
        )

    def _from_optuna_value(self, name: str, value: Any) -> Any:
        """Converts a value that Optuna proposed for the hyperparameter `name` to a recipe's.

        A choice is decoded from JSON, and an integer is kept. A float is rounded to three
        significant digits, and clipped to its range.
        """
        values = self._space[name]
        if isinstance(values, list):
            return json.loads(value)
        if isinstance(value, int):
            return value
        rounded = float(f"{value:.3g}")  # three digits keep a recipe readable
        return min(max(rounded, values[0]), values[1])

    def _make_distribution(self, name: str) -> Any:
        """Converts the choices or range of the hyperparameter `name` to Optuna's distribution."""
        values = self._space[name]
        distributions = self._optuna.distributions
        if isinstance(values, list) and values:
            # As JSON, since Optuna's choices cannot be lists.
            return distributions.CategoricalDistribution([json.dumps(value) for value in values])
        if not _is_valid_range(values):
            raise ValueError(
                f"the space of {name} must be a list of choices, or a range from low to high, "
                f"above 0 if it is logarithmic; got {values!r}"
            )
        low, high, *scale = values
        if isinstance(low, int) and isinstance(high, int):
            return distributions.IntDistribution(low, high, log=bool(scale))
        return distributions.FloatDistribution(low, high, log=bool(scale))


def _is_valid_range(values: object) -> bool:
    """Tells whether `values` is `(low, high)`, or `(low, high, "log")` with a `low` above 0."""
    if not isinstance(values, tuple) or len(values) < 2:
        return False
    low, high, *scale = values
    if not all(isinstance(bound, numbers.Real) for bound in (low, high)) or not low < high:
        return False
    return scale == [] or (scale == ["log"] and low > 0)
