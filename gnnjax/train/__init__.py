"""Training any module on any task: the loop, recipes, saved runs and the search."""

from gnnjax.tasks._consistency import Consistency
from gnnjax.tasks._scores import accuracy, micro_f1, roc_auc
from gnnjax.train._cluster import cluster, cluster_scores
from gnnjax.train._fit import fit, fit_many
from gnnjax.train._models import MODELS
from gnnjax.train._predict import best_links, embed, predict
from gnnjax.train._pretrain import pretrain, transfer
from gnnjax.train._progress import Fit
from gnnjax.train._recipe import Recipe, recipe
from gnnjax.train._run import Run, run, run_many, run_pretraining
from gnnjax.train._saved.predictions import Estimates, Predictions
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._saved.tables import check_table_path, write_table
from gnnjax.train._tune import Search, Trial, tune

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
