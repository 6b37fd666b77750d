"""Priors as users state them, each beside the penalty that has the same mode."""
