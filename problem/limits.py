"""The sizes past which input is refused, before any memory is spent on it."""

MOST_COLUMNS = 200_000
# Whatever needs a p × p matrix: `cov`, a dense prior, or more rows than this as well.
MOST_DENSE_COLUMNS = 12_000
