"""The sufficient statistics of a Gaussian likelihood, and their least-squares system."""
