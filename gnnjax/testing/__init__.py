"""Tools for testing your own graph layers.

`check_layer` tests the properties that every layer should have, such as permutation equivariance
and invariance to batching and padding. To write further tests, use the corner cases in
`awkward_graphs`, the Hypothesis strategy `graphs`, and the two assertions.
"""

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
