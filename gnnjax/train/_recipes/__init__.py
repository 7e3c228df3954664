"""Recipes, what they do to features, their runs, and the search among them."""

from gnnjax.train._recipes.record import Recipe as Recipe  # where older pickles look
