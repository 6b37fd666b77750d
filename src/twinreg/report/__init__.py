"""The uncertainty report: one self-contained HTML page."""
