"""Allen-Cahn message passing (Wang et al., ICLR 2023, arXiv 2206.05437), and other graph ODEs."""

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
