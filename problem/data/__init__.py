"""From tables, formulas and arrays to rows of numbers."""
