"""The sizes past which input is refused, before any memory is spent on it."""

MOST_COLUMNS = 200_000
# Whatever needs a p × p matrix: `cov`, a dense prior, or more rows than this as well.
MOST_DENSE_COLUMNS = 12_000
# Draws × coefficients, or draws × rows: 8 GB of numbers in one variable of a DataTree.
MOST_DRAWN_CELLS = 1_000_000_000
# The twin check compares every pair of coefficients.
MOST_COMPARED_COLUMNS = 3_000
# Numbers that twinreg itself holds at once, when it expands a formula or gathers a stream.
MOST_CELLS = 1 << 29
# Between the sizes that the priors, σ and the data give the response. Squares must not overflow.
MOST_ORDERS = 120
MOST_LEVELS = 10_000
MOST_FORMULA_CHARACTERS = 1_000_000
MOST_FORMULA_DEPTH = 50
MOST_INTERACTION_ORDER = 10
MOST_DEGREE = 100
MOST_KNOTS = 1_000
# Chains × (draws + tune), all of which nutpie holds in memory with their statistics.
MOST_NUTS_DRAWS = 2_000_000
