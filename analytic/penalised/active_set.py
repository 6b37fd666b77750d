"""The lasso's active-set method, compiled.

It minimises ½‖z − Aβ‖² + μ Σ w_j|β_j| with every ‖A_j‖ = 1. Once the nonzero coefficients S and
their signs s are known, the problem is quadratic: with A_S = QT, u = Qᵀz and v = T⁻ᵀ(ws), its
minimiser is β_S = T⁻¹(u − μv). Each iteration moves towards that point, drops any coefficient
that reaches 0 on the way, and then adds columns that violate the optimality condition
|A_jᵀr| ≤ μw_j, where r = z − Aβ. The objective falls each time, so the method ends at the exact
solution however correlated the columns are. In the Gram form it works from AᵀA and Aᵀz alone.

The Gram form can add ½ Σ r_jβ_j², which is the elastic net. That only adds r to AᵀA's diagonal.
"""

from typing import Any, NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import solve_upper, solve_upper_transposed, vectorised

_EPS = float(np.finfo(float).eps)
_MAX_ADDED = 64
# Columns whose correlation was above this fraction of μw_j are checked first.
SCREEN = 0.85
# Multiplications between returns to Python, which handles Ctrl-C.
_WORK_PER_CALL = 3e8


class ActiveSet(NamedTuple):
    """The problem and the method's state. Q has no columns in the Gram form.

    Attributes:
        columns: Aᵀ, or in the Gram form AᵀA.
        target: z, or in the Gram form Aᵀz.
        ridge: the r_j.
        active: the columns in S, in the order of the factorisation.
        Q: the orthonormal basis of their span, as rows.
        correlations: Aᵀr, as last computed for each column.
        size: the size of S, in an array so that it can be updated in place.
        iterations: the number spent on the current μ (with a ridge, on the factor), likewise.
    """

    columns: Array
    target: Array
    weights: Array
    ridge: Array
    beta: Array
    correlations: Array
    is_active: Any
    active: Any
    signs: Array
    Q: Array
    T: Array
    u: Array
    v: Array
    size: Any
    iterations: Any


def initial_state(columns: Array, target: Array, weights: Array, gram: bool) -> ActiveSet:
    p, m = columns.shape
    capacity = min(p, m) + 1  # A dependent column is added before another is dropped.
    return ActiveSet(
        columns,
        target,
        weights,
        ridge=np.zeros(p),
        beta=np.zeros(p),
        correlations=np.zeros(p),
        is_active=np.zeros(p, np.bool_),
        active=np.zeros(capacity, np.int64),
        signs=np.zeros(capacity),
        Q=np.zeros((capacity, 0 if gram else m)),
        T=np.zeros((capacity, capacity)),
        u=np.zeros(capacity),
        v=np.zeros(capacity),
        size=np.zeros(1, np.int64),
        iterations=np.zeros(1, np.int64),
    )


@kernel
def advance(s: ActiveSet, mus: Array, path: Array, position: int) -> int:
    """Fill `path` from row `position` until the work limit. Returns the first unfilled row."""
    work = 0
    while position < len(mus) and work < _WORK_PER_CALL:
        mu = mus[position]
        if s.iterations[0] == 0:
            minimise(s, mu)
        s.iterations[0] += 1
        work += s.columns.size + _MAX_ADDED * s.size[0] * len(s.target)
        residual = _residual(s, mu)
        improved = add_violators(s, mu, residual, SCREEN) or add_violators(s, mu, residual, -1.0)
        # Only rounding can make the method cycle. The caller checks the duality gap.
        if not improved or s.iterations[0] > 100 + 50 * len(s.u):
            for j in range(len(s.beta)):
                path[position, j] = s.beta[j]
            position += 1
            s.iterations[0] = 0
    return position


@kernel
def _residual(s: ActiveSet, mu: float) -> Array:
    """r = z − Q(u − μv). The Gram form has no r, and gives β, since Aᵀr = Aᵀz − AᵀAβ."""
    if s.Q.shape[1] == 0:
        return s.beta
    residual = s.target.copy()
    for i in range(s.size[0]):
        _subtract(residual, s.u[i], s.Q[i])
    if _dot(residual, residual) <= (16 * _EPS) ** 2 * len(residual) * _dot(s.target, s.target):
        residual.fill(0.0)  # The rounding error of an exact fit would swamp a small μ.
    for i in range(s.size[0]):
        _subtract(residual, -mu * s.v[i], s.Q[i])
    return residual


@kernel
def add_violators(s: ActiveSet, mu: float, residual: Array, screen: float) -> bool:
    """Add the worst violators of those last seen above screen·μw_j. True if any stays in S."""
    p = len(s.beta)
    violators, excess, count = np.empty(p, np.int64), np.empty(p), 0
    for j in range(p):
        bound = mu * s.weights[j]
        if not s.is_active[j] and abs(s.correlations[j]) >= screen * bound:
            product = _dot(s.columns[j], residual)
            s.correlations[j] = product if s.Q.shape[1] else s.target[j] - product
            if abs(s.correlations[j]) > bound:
                violators[count], excess[count] = j, abs(s.correlations[j]) - bound
                count += 1
    before, was_active, added = s.size[0], s.is_active.copy(), 0
    for _ in range(count):
        worst = 0
        for i in range(count):
            if excess[i] > excess[worst]:
                worst = i
        excess[worst] = -1.0
        _add_column(s, violators[worst], mu, s.size[0] == before)
        k = s.size[0]
        added += k > before
        if added and (added == _MAX_ADDED or k >= len(s.target) or s.T[k - 1, k - 1] == 0):
            break
    if added:
        minimise(s, mu)
    return s.size[0] > 0 and not was_active[s.active[s.size[0] - 1]]


@kernel
def _add_column(s: ActiveSet, j: int, mu: float, first: bool) -> None:
    """Add column j to the factorisation, if it violates its bound at the minimiser on S."""
    k = s.size[0]
    projection = np.zeros(k)  # The new column of T, above its diagonal.
    if s.Q.shape[1] == 0:
        for i in range(k):
            projection[i] = s.columns[j, s.active[i]]
        solve_upper_transposed(s.T, projection)
        diagonal = np.sqrt(1 + s.ridge[j] - _dot(projection, projection))
        u_new = (s.target[j] - _dot(projection, s.u)) / diagonal
    else:
        diagonal = _orthogonalise(s.columns[j], s.Q, projection)
        u_new = _dot(s.Q[k], s.target)
        if u_new**2 <= (4 * _EPS) ** 2 * _dot(s.target, s.target):
            u_new = 0.0
    shrinkage = _dot(projection, s.v)
    correlation = diagonal * u_new + mu * shrinkage
    rounding = 1e-12 * s.weights[j] + 1e-14 * np.sqrt(_dot(s.v[:k], s.v))
    if not abs(correlation) > mu * (s.weights[j] + rounding):
        return
    if not first and (diagonal == 0 or correlation * s.correlations[j] < 0):
        return
    for i in range(k):
        s.T[i, k] = projection[i]
    s.T[k, k], s.u[k] = diagonal, u_new
    s.active[k], s.signs[k], s.is_active[j] = j, np.sign(correlation), True
    s.v[k] = (s.weights[j] * s.signs[k] - shrinkage) / diagonal
    s.size[0] += 1


@kernel
def _orthogonalise(column: Array, Q: Array, projection: Array) -> float:
    """Gram-Schmidt into the next row of Q. Returns the residual's norm: 0 if dependent."""
    k = len(projection)
    q = Q[k]
    q.fill(0.0)
    _subtract(q, -1.0, column)
    length = 1.0
    for _ in range(2):
        for i in range(k):
            part = _dot(Q[i], q)
            projection[i] += part
            _subtract(q, part, Q[i])
        length = np.sqrt(_dot(q, q))
        if length > 0.1:  # With little cancellation, one pass is accurate.
            break
    if k == len(q) or length <= 32 * _EPS * np.sqrt(len(q)):
        length = 0.0
    for i in range(len(q)):
        q[i] = q[i] / length if length else 0.0
    return length


@kernel
def minimise(s: ActiveSet, mu: float) -> None:
    """Move to the minimiser on S, dropping each coefficient that reaches 0 on the way."""
    while s.size[0] > 0:
        k = s.size[0]
        step = np.empty(k)
        dependent = s.T[k - 1, k - 1] == 0
        if dependent:  # Move along the null direction, which leaves Aβ unchanged.
            for i in range(k - 1):
                step[i] = -s.signs[k - 1] * s.T[i, k - 1]
            solve_upper(s.T, step[: k - 1])
            step[k - 1] = s.signs[k - 1]
        else:
            for i in range(k):
                step[i] = s.u[i] - mu * s.v[i]
            solve_upper(s.T, step)
            for i in range(k):
                step[i] -= s.beta[s.active[i]]
        length, leaving = np.inf if dependent else 1.0, -1
        for i in range(k):
            j = s.active[i]
            if s.weights[j] > 0 and step[i] * s.signs[i] < 0 and -s.beta[j] / step[i] <= length:
                length, leaving = max(-s.beta[j] / step[i], 0.0), i
        if length == np.inf:
            length, leaving = 0.0, k - 1
        for i in range(k):
            s.beta[s.active[i]] += length * step[i]
        if leaving < 0:
            return
        _drop(s, leaving)


@kernel
def _drop(s: ActiveSet, leaving: int) -> None:
    """Remove one column from the factorisation, and make T triangular by Givens rotations."""
    k, T = s.size[0] - 1, s.T
    s.beta[s.active[leaving]], s.is_active[s.active[leaving]] = 0.0, False
    for row in range(k + 1):
        tail = T[row, max(leaving, row - 1) : k + 1]
        for i in range(len(tail) - 1):
            tail[i] = tail[i + 1]
    for i in range(leaving, k):
        s.active[i], s.signs[i] = s.active[i + 1], s.signs[i + 1]
        length = np.hypot(T[i, i], T[i + 1, i])
        cos, sin = T[i, i] / length, T[i + 1, i] / length
        _rotate(T[i, i:k], T[i + 1, i:k], cos, sin)
        _rotate(s.Q[i], s.Q[i + 1], cos, sin)
        _rotate(s.u[i : i + 1], s.u[i + 1 : i + 2], cos, sin)
    s.size[0] = k
    # Recompute v: rotating it would keep the large rounding error from a near-duplicate column.
    for i in range(k):
        s.v[i] = s.weights[s.active[i]] * s.signs[i]
    solve_upper_transposed(T, s.v[:k])


@vectorised
def _dot(a: Array, b: Array) -> float:
    """The dot product over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@vectorised
def _subtract(a: Array, times: float, b: Array) -> None:
    """a ← a − times·b."""
    for i in range(len(a)):
        a[i] -= times * b[i]


@vectorised
def _rotate(a: Array, b: Array, cos: float, sin: float) -> None:
    for i in range(len(a)):
        a[i], b[i] = cos * a[i] + sin * b[i], cos * b[i] - sin * a[i]
