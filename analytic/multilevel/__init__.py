"""The posterior with group effects: Gaussian given the hyperparameters, and mixed over them."""
