"""The Gibbs sampler for priors that are scale mixtures of Gaussians."""
