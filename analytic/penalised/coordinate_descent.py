"""The elastic net by coordinate descent on a Gram matrix, finished by the active-set method.

Along a path the ridge term changes at each step, so the active-set method needs a new Cholesky
factor each time, in O(k³) for k nonzero coefficients. A pass of coordinate descent is O(kp), and on
a well-conditioned problem a few dozen reach the same point. So descent goes first, for no more work
than the factor would take, and it leaves the active-set method a better start if it falls short.
"""

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import vectorised
from .active_set import ActiveSet, advance, refactor

# Descent stops when no coefficient moves the fit by more than this fraction of its largest term.
_TOLERANCE = 1e-11
# A factorisation does about this many multiplications in the time that descent does one.
_FACTOR_SPEEDUP = 4.0
# With a smaller squared pivot, a Gram matrix leaves fewer than eight digits.
_MIN_PIVOT = 1e-7
_MEMORY = 5


@kernel
def follow(s: ActiveSet, mus: Array, ridges: Array, path: Array) -> int:
    """Fill `path` with the minimiser at each μ and row of ridges, from the Gram form `s`.

    Returns the number of rows filled, which stops short where the Gram matrix is too inaccurate.
    """
    for position in range(len(mus)):
        s.ridge[:] = ridges[position]
        k = np.count_nonzero(s.beta)
        passes = int(k * k / (6 * _FACTOR_SPEEDUP * len(s.beta)))
        if not (passes > 2 * _MEMORY and _descend(s, mus[position], passes)):
            if not refactor(s):
                return position
            while not advance(s, mus[position : position + 1], path[position:], 0):
                pass
            for i in range(s.size[0]):
                if not s.T[i, i] ** 2 > _MIN_PIVOT:
                    return position
        path[position] = s.beta
    return len(mus)


@vectorised
def _descend(s: ActiveSet, mu: float, passes: int) -> bool:
    """Whether cyclic descent converged in this many passes."""
    beta, correlations, p = s.beta, s.correlations, len(s.beta)
    correlations[:] = s.target
    for j in range(p):
        if beta[j]:
            for i in range(p):
                correlations[i] -= beta[j] * s.columns[j, i]
    for _ in range(passes):
        largest_step, largest = 0.0, 0.0
        for j in range(p):
            free = correlations[j] + beta[j]
            new = np.sign(free) * max(abs(free) - mu * s.weights[j], 0.0) / (1 + s.ridge[j])
            if step := new - beta[j]:
                for i in range(p):
                    correlations[i] -= step * s.columns[j, i]
                beta[j], largest_step = new, max(largest_step, abs(step))
            largest = max(largest, abs(new))
        if largest_step <= _TOLERANCE * largest:
            return True
    return False
