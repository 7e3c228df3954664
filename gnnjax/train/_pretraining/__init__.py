"""Learning without labels: pre-training an encoder, carrying it over, and clustering by it."""

from gnnjax.train._pretraining.clustering import cluster, cluster_scores
from gnnjax.train._pretraining.encoders import list_carried_parts, transfer
from gnnjax.train._pretraining.stages import pretrain

__all__ = ["cluster", "cluster_scores", "list_carried_parts", "pretrain", "transfer"]
