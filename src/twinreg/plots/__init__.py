"""Plots. Each takes `ax=` and returns the matplotlib axes, and none changes `rcParams`."""

from twinreg.plots.choosing import comparison, cross_validation, descent, path, risk
from twinreg.plots.coefficients import forest, prior_posterior, twins
from twinreg.plots.curves import fit
from twinreg.plots.geometry import contours, prior_scale
from twinreg.plots.lessons import basis, estimates, narrowing, projection, subgradients
from twinreg.plots.multilevel import caterpillar, smooth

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
