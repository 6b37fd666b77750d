"""Plots. Each takes `ax=` and returns the matplotlib axes, and none changes `rcParams`."""

from twinreg.plots.choosing import comparison, cross_validation, descent, path, risk
from twinreg.plots.coefficients import forest
from twinreg.plots.curves import fit
from twinreg.plots.densities import prior_posterior, twins
from twinreg.plots.geometry import contours
from twinreg.plots.lessons import basis, estimates, narrowing, projection, subgradients
from twinreg.plots.multilevel import caterpillar, smooth
from twinreg.plots.prior_panels import prior_scale

__all__ = [
    "basis",
    "caterpillar",
    "comparison",
    "contours",
    "cross_validation",
    "descent",
    "estimates",
    "fit",
    "forest",
    "narrowing",
    "path",
    "prior_posterior",
    "prior_scale",
    "projection",
    "risk",
    "smooth",
    "subgradients",
    "twins",
]
