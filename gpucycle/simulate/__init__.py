"""Seeded simulations: the tricycle paper's, whole atlases, and a drug screen."""

from gpucycle.simulate.periodic import Simulation, gaussian, negative_binomial
from gpucycle.simulate.screens import screen
from gpucycle.simulate.tissues import AtlasModel, atlas

__all__ = ["AtlasModel", "Simulation", "atlas", "gaussian", "negative_binomial", "screen"]
