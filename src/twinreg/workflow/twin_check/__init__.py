"""Sampling the PyMC twin, and comparing draws with the analytic posterior."""
