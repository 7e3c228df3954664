"""Link prediction: the task, its negatives, its ranking, and its baselines with no learning."""

from gnnjax.tasks._links.suggestions import suggest_links
from gnnjax.tasks._links.task import Links

__all__ = ["Links", "suggest_links"]
