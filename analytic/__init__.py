"""Twin one: the posterior by algebra. Plain arrays in and out."""
