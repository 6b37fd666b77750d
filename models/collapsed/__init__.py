"""The fast form of a multilevel model: NUTS moves in θ, and β and b are Gaussian given it."""
