"""Every gene's periodic loess curve and its test, from one streamed pass that keeps only sums."""

from gpucycle.tools.dynamics.result import FIGURES, Dynamics
from gpucycle.tools.dynamics.run import fit_dynamics

__all__ = ["FIGURES", "Dynamics", "fit_dynamics"]
