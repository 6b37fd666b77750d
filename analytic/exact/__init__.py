"""The posterior under flat and Gaussian priors: Gaussian given the scales, and mixed over them."""
