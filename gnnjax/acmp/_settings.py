"""The hyperparameters of `ACMP` and `ACMPLayer`, and their checks."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import diffrax
import numpy as np

from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_choice,
    check_count,
    check_rate,
)
from gnnjax._networks import layers
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, check_number
from gnnjax.acmp._terms import Coupling, Reaction

_COUPLINGS = ("gcn", "gat", "frozen_gat")


class Masks(NamedTuple):
    """These are the masks of one call, named as a user's module may ask for them."""

    node_mask: Tensor | None
    edge_mask: Tensor | None


@dataclasses.dataclass(eq=False, repr=False)
class ACMPLayerSettings(layers.Precision):
    """These are the fields of the Linen and the NNX `ACMPLayer`. The former explains them."""

    t1: Scalar | str = 4.0
    _: dataclasses.KW_ONLY
    beta: Scalar | str | Coupling = 0.0
    equation: str = "paper"
    coupling: str | Tensor | Coupling = "gcn"
    heads: int = 1
    trapping: bool = False
    initial_alpha: Scalar = 0.5
    initial_delta: Scalar = 0.01
    solver: str | diffrax.AbstractSolver = "dopri5"
    step_size: Scalar | None = None
    rtol: Scalar = RTOL
    atol: Scalar = ATOL
    max_steps: int = MAX_STEPS
    adjoint: diffrax.AbstractAdjoint | None = None
    alpha: Scalar | str = "sigmoid"
    delta: Scalar | str = "sigmoid"
    initial_beta: Scalar = 0.01
    reaction: Reaction | None = None
    shifted: bool = False
    mixing_dropout: Scalar = 0.0
    use_edges: bool = False
    initial_t1: Scalar = 4.0


# The network repeats the layer's fields, since its positional arguments have an order of their own.
@dataclasses.dataclass(eq=False, repr=False)
class ACMPSettings(layers.Precision):
    """These are the fields of the Linen and the NNX `ACMP`. The former explains them."""

    num_classes: int
    width: int = 64
    t1: Scalar | str = 4.0
    beta: Scalar | str | Coupling = 0.0
    equation: str = "paper"
    coupling: str | Tensor | Coupling = "gcn"
    heads: int = 1
    trapping: bool = False
    initial_alpha: Scalar = 0.5
    initial_delta: Scalar = 0.01
    time_factors: Sequence[float] = ()
    input_dropout: Scalar = 0.0
    output_dropout: Scalar = 0.0
    solver: str | diffrax.AbstractSolver = "dopri5"
    step_size: Scalar | None = None
    rtol: Scalar = RTOL
    atol: Scalar = ATOL
    max_steps: int = MAX_STEPS
    adjoint: diffrax.AbstractAdjoint | None = None
    alpha: Scalar | str = "sigmoid"
    delta: Scalar | str = "sigmoid"
    initial_beta: Scalar = 0.01
    reaction: Reaction | None = None
    shifted: bool = False
    tried_steps: int = 0
    _: dataclasses.KW_ONLY
    mixing_dropout: Scalar = 0.0
    use_edges: bool = False
    initial_t1: Scalar = 4.0


ODESettings = ACMPLayerSettings | ACMPSettings


def check_ode_settings(settings: ODESettings) -> None:
    """Raises if a hyperparameter of the ODE is invalid, or does not apply to its equation."""
    layers.check_precision(settings)
    check_count("heads", settings.heads)
    check_rate("mixing_dropout", settings.mixing_dropout)
    _check_final_time(settings)
    check_choice("equation", settings.equation, ("paper", "authors", "mixing"))
    if settings.use_edges and settings.equation != "mixing":
        raise ValueError("use_edges applies only when equation is 'mixing'")

    coupling = settings.coupling
    if isinstance(coupling, str):
        check_choice("coupling", coupling, _COUPLINGS)
    elif not (callable(coupling) or isinstance(coupling, Tensor)):
        raise TypeError(f"coupling must be a name, an array or a function, got {coupling!r}")
    has_default_coupling = isinstance(coupling, str) and coupling == "gcn"
    if settings.equation == "authors" and (settings.trapping or not has_default_coupling):
        raise ValueError("coupling and trapping do not apply when equation is 'authors'")
    if settings.shifted and settings.equation != "authors":
        raise ValueError("shifted applies only when equation is 'authors'")


def _check_final_time(settings: ODESettings) -> None:
    """Raises unless `t1` is a number from 0 up, or is "softplus" and can get a gradient."""
    if not isinstance(settings.t1, str):
        check_number("t1", settings.t1, may_be_zero=True)
    elif settings.t1 != "softplus":
        raise ValueError(f"t1 must be a number, or 'softplus' to learn it; got {settings.t1!r}")
    elif isinstance(settings.adjoint, diffrax.BacksolveAdjoint):
        raise ValueError(
            "t1 cannot be learned with BacksolveAdjoint, which gives it no gradient; use a fixed "
            "t1, or leave adjoint out"
        )


def check_network_settings(settings: ACMPSettings) -> None:
    """Raises if one of the hyperparameters that the network adds to the ODE's is invalid."""
    for name in ("num_classes", "width"):
        check_count(name, getattr(settings, name))
    for name in ("input_dropout", "output_dropout"):
        check_rate(name, getattr(settings, name))
    check_count("tried_steps", settings.tried_steps, minimum=0)
    factors = settings.time_factors
    if np.ndim(factors) != 1 or (np.diff(factors, prepend=0) < 0).any():
        raise ValueError(f"time_factors must be non-negative and increasing, got {factors}")
