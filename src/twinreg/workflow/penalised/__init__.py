"""Least squares, ridge and the lasso, with cross-validation and risk."""
