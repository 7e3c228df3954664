"""Link prediction: the task, its negatives, its ranking, and its heuristic baselines."""

from gnnjax.tasks._links.suggestions import suggest_links
from gnnjax.tasks._links.task import Links

__all__ = ["Links", "suggest_links"]
