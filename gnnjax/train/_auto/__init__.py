"""`auto`: a portfolio of recipes within a time budget, and an ensemble of them.

search     `auto` and `auto_many`. Start here.
portfolio  the candidates for a data set, from `portfolio.toml`
selection  the members' weights and temperatures, from validation data alone
"""

from gnnjax.train._auto.search import auto, auto_many

__all__ = ["auto", "auto_many"]
