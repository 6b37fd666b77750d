"""The fast form of a multilevel model: NUTS moves in θ, and β and b are Gaussian given it.

The density is in NumPy. `twin.density_gap` compares it with that of the PyMC model in `groups.py`.
"""
