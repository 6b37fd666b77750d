"""Noise that is autocorrelated, or whose spread differs between levels."""
