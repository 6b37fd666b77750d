"""What stands behind the Laplace twin: exact orthant posteriors, Gibbs and the evidence."""
