"""Integration over several hyperparameters, given only their log density."""
