"""Each module lists its comparisons in `JOBS`."""
