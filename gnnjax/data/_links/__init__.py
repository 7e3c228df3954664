"""Holding edges out, for link prediction.

Nothing that training sees may depend on which links are held out, except that those links and their
copies are absent. So another relation loses an edge only for its own time or split, or as a copy.

    split    `split_links`, which makes the data set of pairs
    checks   refuses weights and times from which no true split can be made
    parts    puts each link in training, validation or the test
    visible  decides which edges training may see
"""

from gnnjax.data._links.split import split_links

__all__ = ["split_links"]
