"""A small typed graph."""

import numpy as np

from gnnjax import data

BUYS, SELLS = ("user", "buys", "item"), ("shop", "sells", "item")


def market(**options):
    """An item's class is that of its shop, which only the shop's features tell."""
    rng = np.random.default_rng(0)
    shops, kinds = rng.integers(12, size=90), np.arange(12) % 3
    nodes = {"user": 20, "item": 2000 + rng.random((90, 1)), "shop": np.eye(3)[kinds]}
    edges = {BUYS: rng.integers((20, 90), size=(150, 2)).T, SELLS: (shops, np.arange(90))}
    return data.from_relations(nodes, edges, labels={"item": kinds[shops]}, **options)
