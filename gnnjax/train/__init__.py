"""Training: the loop, its metrics, and the papers' recipes."""

from gnnjax.train._fit import fit, predict
from gnnjax.train._loop import Fit
from gnnjax.train._metrics import accuracy, micro_f1
from gnnjax.train._recipes import Recipe, recipe
from gnnjax.train._run import Run, run

__all__ = ["Fit", "Recipe", "Run", "accuracy", "fit", "micro_f1", "predict", "recipe", "run"]
