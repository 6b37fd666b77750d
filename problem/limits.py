"""The sizes past which input is refused, before any memory is spent on it."""

MOST_COLUMNS = 200_000
# Whatever needs a p × p matrix: `cov`, a dense prior, or more rows than this as well.
MOST_DENSE_COLUMNS = 12_000
# Draws × coefficients, or draws × rows: 8 GB of numbers in one variable of a DataTree.
MOST_DRAWN_CELLS = 1_000_000_000
# The twin check compares every pair of coefficients.
MOST_COMPARED_COLUMNS = 3_000
