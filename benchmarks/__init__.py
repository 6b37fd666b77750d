"""twinreg against its peers: `python -m benchmarks.run`."""
