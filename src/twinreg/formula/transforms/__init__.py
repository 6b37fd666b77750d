"""Terms that are fitted to the rows: scalings, polynomials, splines and smooths."""
