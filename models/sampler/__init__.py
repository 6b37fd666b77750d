"""The coordinates and the likelihood that make NUTS fast."""
