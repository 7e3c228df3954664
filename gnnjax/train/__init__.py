"""Training any module on any task: the loop, recipes, saved runs and the search."""

import sys

from gnnjax.tasks._consistency import Consistency
from gnnjax.tasks._scores import accuracy, micro_f1, roc_auc
from gnnjax.train._cluster import cluster, cluster_scores
from gnnjax.train._engine.loop import Fit
from gnnjax.train._fit import fit, fit_many
from gnnjax.train._models import MODELS
from gnnjax.train._predict import best_links, embed, predict
from gnnjax.train._pretrain import pretrain, transfer
from gnnjax.train._recipes.named import recipe
from gnnjax.train._recipes.record import Recipe
from gnnjax.train._recipes.run import Run, run, run_many, run_pretraining
from gnnjax.train._recipes.tune import Search, Trial, tune
from gnnjax.train._saved.predictions import Estimates, Predictions
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._saved.tables import check_table_path, write_table

__all__ = [
    "MODELS",
    "Consistency",
    "Estimates",
    "Fit",
    "Predictions",
    "Predictor",
    "Recipe",
    "Run",
    "Search",
    "Trial",
    "accuracy",
    "best_links",
    "check_table_path",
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
    "write_table",
]

# A pickle names the module that defined its class when it was written.
for _moved in ("classify", "loop", "metrics", "predictions", "predictor", "run", "tune"):
    sys.modules[f"{__name__}._{_moved}"] = sys.modules[__name__]
