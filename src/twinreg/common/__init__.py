"""Shared utilities: errors, limits, types, rows, linear algebra, threads, progress and files."""
