"""Tasks and metrics: what a model learns, and how its outputs are scored.

`Classes` is classification, `Values` is regression, `Links` is link prediction, and `Task` takes a
loss of your own. `train.fit` combines any task with any module. `Metric` and `METRICS` define the
scores that choose the best epoch.
"""

from gnnjax.tasks._classes import Classes
from gnnjax.tasks._links import Links
from gnnjax.tasks._metric import METRICS, Metric, hits_at
from gnnjax.tasks._scores import average_precision, macro_f1, mae, mrr, r2, rmse
from gnnjax.tasks._task import Examples, Task
from gnnjax.tasks._values import Values

__all__ = [
    "METRICS",
    "Classes",
    "Examples",
    "Links",
    "Metric",
    "Task",
    "Values",
    "average_precision",
    "hits_at",
    "macro_f1",
    "mae",
    "mrr",
    "r2",
    "rmse",
]
