"""Checks for any layer, with the graphs and the assertions to write more of your own."""

from gnnjax.testing._assertions import assert_graphs_close, assert_same_structure
from gnnjax.testing._check_layer import check_layer
from gnnjax.testing._checks import CHECKS
from gnnjax.testing._graphs import awkward_graphs
from gnnjax.testing._strategies import graphs

__all__ = [
    "CHECKS",
    "assert_graphs_close",
    "assert_same_structure",
    "awkward_graphs",
    "check_layer",
    "graphs",
]
