"""The sizes past which input is refused, before any memory is spent on it."""

MAX_COLUMNS = 200_000
# For whatever needs a p × p matrix: `cov`, a dense prior, or a design with this many rows too.
MAX_DENSE_COLUMNS = 12_000
# With group effects, or blocks that differ in multiplier, each θ needs its own factorisation.
MAX_MIXED_COLUMNS = 500
# Draws × coefficients, or draws × rows: 8 GB of numbers in one variable of a DataTree.
MAX_DRAWN_CELLS = 1_000_000_000
# The twin check compares every pair of coefficients.
MAX_COMPARED_COLUMNS = 3_000
# Numbers that twinreg itself holds at once, when it expands a formula or gathers a stream.
MAX_CELLS = 1 << 29
# Orders of magnitude between the response and a column, and between the sizes that the priors, σ
# and the data give the response. Squares must not overflow.
MAX_ORDERS = 120
# The same between 1 and the size that those give a coefficient, whose variance must be a float.
MAX_COEFFICIENT_ORDERS = 140
MAX_LEVELS = 10_000
MAX_GROUP_LEVELS = 5_000_000
# Columns whose effects vary by one grouping factor. Ten correlated ones have 55 hyperparameters.
MAX_GROUP_COLUMNS = 10
# Levels × columns, over all the grouping factors but the largest: they are factored as one matrix.
MAX_CROSSED_EFFECTS = 5_000
# Each level of SigmaBy is a hyperparameter, and each distinct gap of AR1 has its own statistics.
MAX_NOISE_LEVELS = 30
MAX_TIME_GAPS = 2_000
MAX_FORMULA_CHARACTERS = 1_000_000
MAX_FORMULA_DEPTH = 50
MAX_INTERACTION_ORDER = 10
MAX_DEGREE = 100
MAX_KNOTS = 1_000
# Chains × (draws + tune), all of which nutpie holds in memory with their statistics.
MAX_NUTS_DRAWS = 2_000_000
# Operations in one step of NUTS with the group effects integrated out. A run takes about 40,000.
MAX_GRADIENT_WORK = 200_000_000
