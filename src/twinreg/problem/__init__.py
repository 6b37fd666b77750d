"""What both twins are given: priors, sufficient statistics and the Problem that joins them."""
