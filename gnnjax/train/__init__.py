"""Training: the loop, its metrics, recipes, saved runs and the search."""

from gnnjax.train._classify import Consistency
from gnnjax.train._cluster import cluster, cluster_scores
from gnnjax.train._fit import fit, fit_many
from gnnjax.train._loop import Fit
from gnnjax.train._metrics import accuracy, micro_f1, roc_auc
from gnnjax.train._predict import embed, predict
from gnnjax.train._predictions import Predictions
from gnnjax.train._predictor import Predictor
from gnnjax.train._pretrain import pretrain, transfer
from gnnjax.train._recipes import Recipe, recipe
from gnnjax.train._run import Run, run, run_many, run_pretraining
from gnnjax.train._tune import Search, Trial, tune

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
