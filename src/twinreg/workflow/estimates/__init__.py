"""Questions to a posterior: means, effects and other combinations of the coefficients."""
