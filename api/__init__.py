"""Bayesian linear regression, solved exactly and proven against PyMC."""
