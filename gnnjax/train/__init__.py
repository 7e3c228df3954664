"""Training, prediction, saved runs and hyperparameter tuning, for any Flax module and any task.

There are three levels:

- `fit` and `predict` take a module, a graph, labels and an optax optimizer.
- `run` applies a `Recipe` to a `data.Dataset`. It also preprocesses the features, scores the test
  set, and gives a `Predictor` that can be saved. `tune` searches a recipe's hyperparameters.
- `auto` tries many recipes within a time budget, and builds an ensemble of them.

`MODELS` lists the names of the built-in models that a recipe accepts.
"""

# A data set goes through these layers from the top down, and each imports only those below it:
#
#     _auto           `auto`: many recipes within a time budget, and their ensemble
#     _runs           `run` and `tune`: a recipe applied to a data set, up to its test score
#     _saved          `Predictor`, and the folder that it is saved in
#     _recipes        `Recipe`, the named recipes, and what a recipe builds
#     _preprocess     `Preprocessor`: from a data set to a model's arguments
#     _pretraining    `pretrain` and `transfer`
#     _fit, _predict  `fit` and `predict`, for a module and arrays
#     _jobs           from those arguments to a checked `Job`
#     _checks         whether a module is correct under padding, a sampler or a mesh
#     _engine         batches, the objective, the loop and checkpoints

from gnnjax._names import MODELS
from gnnjax.tasks._scores import accuracy, micro_f1, roc_auc
from gnnjax.train._auto import auto, auto_many
from gnnjax.train._engine import Consistency, Fit
from gnnjax.train._fit import fit, fit_many
from gnnjax.train._predict import best_links, embed, predict
from gnnjax.train._preprocess import Preprocessed
from gnnjax.train._pretraining import cluster, cluster_scores, pretrain, transfer
from gnnjax.train._recipes import Recipe, recipe
from gnnjax.train._runs import Candidate, Run, Search, Trial, run, run_many, run_pretraining, tune
from gnnjax.train._saved.ensemble import Member
from gnnjax.train._saved.predictions import Estimates, Predictions
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._saved.tables import check_table_path, write_table

__all__ = [
    "MODELS",
    "Candidate",
    "Consistency",
    "Estimates",
    "Fit",
    "Member",
    "Predictions",
    "Predictor",
    "Preprocessed",
    "Recipe",
    "Run",
    "Search",
    "Trial",
    "accuracy",
    "auto",
    "auto_many",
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
