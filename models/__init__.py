"""Twin two: the same models in PyMC."""
