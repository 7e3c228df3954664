"""Allen-Cahn message passing (ACMP) and other graph neural ODEs, as pure functions.

ACMP (Wang et al., ICLR 2023, arXiv 2206.05437) evolves node features by an ODE in which neighbours
attract or repel each other, and a double-well potential prevents over-smoothing. `field` evaluates
that ODE's right-hand side, `solve` solves it, and `integrate` solves any ODE or SDE on a graph. For
Flax modules with learned coefficients, see `gnnjax.nn.ACMPLayer` and `gnnjax.nn.ACMP`.
"""

from gnnjax.acmp._authors import authors_coupling, authors_field
from gnnjax.acmp._coupling import GATCoupling
from gnnjax.acmp._energy import dirichlet_energy, free_energy
from gnnjax.acmp._equation import field, solve
from gnnjax.acmp._integrate import integrate

__all__ = [
    "GATCoupling",
    "authors_coupling",
    "authors_field",
    "dirichlet_energy",
    "field",
    "free_energy",
    "integrate",
    "solve",
]
