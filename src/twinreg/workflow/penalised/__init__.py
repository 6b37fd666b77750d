"""Least squares, ridge, the lasso and the elastic net, with cross-validation and risk."""
