"""The posterior with group effects: Gaussian given the hyperparameters θ, and mixed over them.

In reading order: `hyperparameters` maps θ to an unconstrained vector x. `cross_products` arranges
the data, as the columns [Q, e]. Given θ, `elimination` integrates out the group effects, and
`population` the coefficients, as v. `density` integrates over x, and `posterior` mixes over it.
"""
