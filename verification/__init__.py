"""Measurements of how far twinreg can be trusted, too long to run with every test."""
