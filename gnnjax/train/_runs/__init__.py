"""A recipe applied to a data set: one run or many, pre-training alone, and hyperparameter tuning.

training     `run`, `run_many` and `run_pretraining`. Start here.
planner      from a recipe and a data set to a job, through the preprocessor and `build_job`
fine_tuning  a recipe's stages of pre-training, and starting from a pre-trained run
leaks        refusing held-out examples that training has seen
rare_classes the metric and the decision thresholds for labels with a rare class
results      `Run`, and the one reading of the test set that fills it
tuning       `tune`, with its `search_space` and its `search_folder`
"""

from gnnjax.train._runs.planner import Planner
from gnnjax.train._runs.results import (
    Candidate,
    Run,
    add_baselines,
    evaluate_outputs,
    select_test_examples,
)
from gnnjax.train._runs.search_folder import Trial
from gnnjax.train._runs.training import check_many_runs, run, run_many, run_pretraining, save_run
from gnnjax.train._runs.tuning import Search, tune

__all__ = [
    "Candidate",
    "Planner",
    "Run",
    "Search",
    "Trial",
    "add_baselines",
    "check_many_runs",
    "evaluate_outputs",
    "run",
    "run_many",
    "run_pretraining",
    "save_run",
    "select_test_examples",
    "tune",
]
