"""From a caller's arguments to a checked `Job` for the engine, and scores of its result.

`fit`, `fit_many`, `pretrain`, `run` and `tune` all take the same three steps: `make_batches`,
`build_job`, and the engine's `train_jobs`.

    batching    chooses how the graph is handed to the model
    edge_features   keeps labelled edges' features from a model that takes weights
    build       `build_job`, the one place where a job is made
    inspection  traces and checks a model, once for all the runs that share it
    metrics     chooses a metric, and scores outputs and baselines by it
    diagnostics warns when a score would mislead
"""

from gnnjax.train._jobs.batching import list_offers, make_batches, make_context_sampler
from gnnjax.train._jobs.build import build_job, count_largest, identify_job, tag_with_run
from gnnjax.train._jobs.diagnostics import describe_failure_to_learn, warn, warn_of_odd_labels
from gnnjax.train._jobs.edge_features import hide_edge_features, make_task_batches
from gnnjax.train._jobs.inspection import inspect_objective
from gnnjax.train._jobs.metrics import (
    check_metric,
    list_metrics,
    lower_scoring,
    score_baseline,
    score_heuristic,
    score_outputs,
    try_baseline,
)

__all__ = [
    "build_job",
    "check_metric",
    "count_largest",
    "describe_failure_to_learn",
    "hide_edge_features",
    "identify_job",
    "inspect_objective",
    "list_metrics",
    "list_offers",
    "lower_scoring",
    "make_batches",
    "make_context_sampler",
    "make_task_batches",
    "score_baseline",
    "score_heuristic",
    "score_outputs",
    "tag_with_run",
    "try_baseline",
    "warn",
    "warn_of_odd_labels",
]
