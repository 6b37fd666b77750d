"""Leave-one-out, and the comparison of models."""
