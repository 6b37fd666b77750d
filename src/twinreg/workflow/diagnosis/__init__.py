"""Checks of a fit against its rows, each with a verdict and, if that is bad, a remedy."""
