"""Holding edges out, for link prediction.

Nothing that training sees may depend on which links are held out, except that those links and their
copies are absent. So another relation loses an edge only for its own time or split, or as a copy.

    split    `split_links`, which makes the data set of pairs
    checks   raises an error for weights and times that allow no valid split
    parts    assigns each link to the training, validation or test set
    visible  decides which edges training may see
"""

from gnnjax.data._links.split import split_links

__all__ = ["split_links"]
