"""What users hold: a Regression, its Posterior, and the things done with them."""
