"""Plots. Each takes `ax=` and returns the matplotlib axes, and none changes `rcParams`."""

from twinreg.workflow.plots.choosing import comparison, cross_validation, descent, path, risk
from twinreg.workflow.plots.coefficients import forest, prior_posterior, twins
from twinreg.workflow.plots.curves import fit
from twinreg.workflow.plots.geometry import contours, prior_scale

__all__ = [
    "comparison",
    "contours",
    "cross_validation",
    "descent",
    "fit",
    "forest",
    "path",
    "prior_posterior",
    "prior_scale",
    "risk",
    "twins",
]
