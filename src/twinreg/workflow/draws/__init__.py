"""Draws of either twin, and what follows from them, for ArviZ."""
