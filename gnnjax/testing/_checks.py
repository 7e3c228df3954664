"""Every check, with what it asks of a layer, in the order in which they run."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jraph

from gnnjax.testing import _gradients, _outputs
from gnnjax.testing._subject import Subject


@dataclasses.dataclass(frozen=True)
class Check:
    """A property, and how to test it on one graph.

    Attributes:
        graphs: "ordinary" leaves out zero, equal and large features, on which a sound layer may
            magnify its rounding. "largest" is one graph, where more would add only time.
        basic: Whether later checks would only repeat its failure.
    """

    run: Callable[[Subject, jraph.GraphsTuple], None]
    promise: str
    graphs: Literal["all", "ordinary", "largest"] = "ordinary"
    basic: bool = False


BY_NAME = {
    check.run.__name__: check
    for check in (
        Check(
            _outputs.shapes,
            "it must run, give outputs with a row for each node or graph, and keep the edges",
            "largest",
            basic=True,
        ),
        Check(_outputs.dtypes, "outputs must have the features' dtype", "largest", basic=True),
        Check(
            _outputs.finite_outputs,
            "it must give finite outputs, even with no edges, isolated nodes or zero features",
            "all",
            basic=True,
        ),
        Check(_outputs.renumbering, "renumbering the nodes must only permute their outputs"),
        Check(_outputs.edge_order, "reordering the edges must change no output"),
        Check(_outputs.batching, "a graph must give the same outputs in a batch as on its own"),
        Check(_outputs.padding, "padding must change no real output"),
        Check(_gradients.finite_gradients, "gradients must be finite", "all"),
        Check(_gradients.gradient_differences, "gradients must agree with finite differences"),
        Check(_gradients.gradient_padding, "padding must change no gradient"),
        Check(_outputs.variants, "jit and device placement must change no output", "largest"),
        Check(_outputs.vmap, "vmap over a stack of graphs must equal a loop", "largest"),
        Check(
            _outputs.one_trace,
            "graphs that are padded to the same size must share one trace",
            "largest",
        ),
    )
}
CHECKS = tuple(BY_NAME)
"""The names of the checks that `check_layer` runs, in order. That function describes each."""
