"""Training: the loop, its metrics, recipes, saved runs and the search."""

import sys

from gnnjax.tasks._metrics import accuracy, micro_f1, roc_auc
from gnnjax.train._cluster import cluster, cluster_scores
from gnnjax.train._engine.learning import Consistency
from gnnjax.train._engine.loop import Fit
from gnnjax.train._fit import fit, fit_many
from gnnjax.train._predict import embed, predict
from gnnjax.train._pretrain import pretrain, transfer
from gnnjax.train._recipes.recipe import Recipe, recipe
from gnnjax.train._recipes.run import Run, run, run_many, run_pretraining
from gnnjax.train._recipes.tune import Search, Trial, tune
from gnnjax.train._saved.predictions import Predictions
from gnnjax.train._saved.predictor import Predictor

__all__ = [
    "Consistency",
    "Fit",
    "Predictions",
    "Predictor",
    "Recipe",
    "Run",
    "Search",
    "Trial",
    "accuracy",
    "cluster",
    "cluster_scores",
    "embed",
    "fit",
    "fit_many",
    "micro_f1",
    "predict",
    "pretrain",
    "recipe",
    "roc_auc",
    "run",
    "run_many",
    "run_pretraining",
    "transfer",
    "tune",
]

# Pickles name the module that defined a class when they were written.
for _moved in ("classify", "loop", "metrics", "predictions", "predictor", "run", "tune"):
    sys.modules[f"{__name__}._{_moved}"] = sys.modules[__name__]
