"""The Laplace prior, with or without a slab: its exact cases, Gibbs steps, mode and evidence."""
