"""Ridge and the lasso: their solutions, paths, cross-validation and risk."""
