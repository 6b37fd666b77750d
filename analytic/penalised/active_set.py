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

from ..kernels import solve_rows_upper_transposed, solve_upper, solve_upper_transposed, vectorised

_EPS = float(np.finfo(float).eps)
_MAX_ADDED = 64
_BATCH = 16
# Columns whose correlation was above this fraction of μw_j are checked first.
_SCREEN = 0.85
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
        dual: r/μ, when all the columns were last checked.
        margins: lower bounds on w_j − |A_jᵀ·dual|. A column with a positive one needs no check.
        size: the size of S, in an array so that it can be updated in place.
        iterations: the number spent on the current μ (with a ridge, on the factor), likewise.
    """

    columns: Array
    target: Array
    weights: Array
    ridge: Array
    beta: Array
    correlations: Array
    dual: Array
    margins: Array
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
        dual=np.zeros(0 if gram else m),
        margins=np.zeros(p),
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
        improved = add_violators(s, mu, residual, True) or add_violators(s, mu, residual, False)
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
def add_violators(s: ActiveSet, mu: float, residual: Array, screened: bool) -> bool:
    """Add the worst violators, of all or only of those near their bound. True if any stays in S."""
    p, k, gram = len(s.beta), s.size[0], s.Q.shape[1] == 0
    excess = np.zeros(p)
    if gram and not screened and k < p - k:  # S has fewer rows of AᵀA to read than the rest.
        s.correlations.fill(0.0)
        _subtract(s.correlations, -1.0, s.target)
        for i in range(k):
            _subtract(s.correlations, s.beta[s.active[i]], s.columns[s.active[i]])
        for j in range(p):
            excess[j] = 0.0 if s.is_active[j] else abs(s.correlations[j]) - mu * s.weights[j]
    else:
        moved = np.inf if gram or screened else _move_dual(s, mu, residual)
        for j in range(p):
            bound = mu * s.weights[j]
            if screened:
                doubtful = abs(s.correlations[j]) >= _SCREEN * bound
            else:
                s.margins[j] -= moved
                doubtful = not s.margins[j] > 0
            if doubtful and not s.is_active[j]:
                product = _dot(s.columns[j], residual)
                s.correlations[j] = s.target[j] - product if gram else product
                excess[j] = abs(s.correlations[j]) - bound
                if not screened:
                    s.margins[j] = -excess[j] / mu
    before, was_active = s.size[0], s.is_active.copy()
    while _add_batch(s, _largest(excess), mu, before):
        pass
    if s.size[0] > before:
        minimise(s, mu)
    return s.size[0] > 0 and not was_active[s.active[s.size[0] - 1]]


@kernel
def _move_dual(s: ActiveSet, mu: float, residual: Array) -> float:
    """Set it to r/μ. Returns the distance moved, which bounds the change in every A_jᵀ·dual."""
    squares = 1e-300  # More than all that may underflow, as it does for tiny weights.
    for i in range(len(residual)):
        squares += (residual[i] / mu - s.dual[i]) ** 2
        s.dual[i] = residual[i] / mu
    return np.sqrt(squares)


@kernel
def _largest(excess: Array) -> Any:
    """The positions of up to `_BATCH` of the largest positive entries, in order. They become 0."""
    found, count = np.empty(_BATCH + 1, np.int64), 0
    for j in range(len(excess)):
        if excess[j] > 0:
            place = count
            while place > 0 and excess[j] > excess[found[place - 1]]:
                found[place] = found[place - 1]
                place -= 1
            found[place], count = j, min(count + 1, _BATCH)
    for i in range(count):
        excess[found[i]] = 0.0
    return found[:count]


@kernel
def _add_batch(s: ActiveSet, columns: Any, mu: float, before: int) -> bool:
    """Add those of the columns that still violate their bounds. False if no more can follow."""
    known = s.size[0] if s.Q.shape[1] == 0 else 0
    projections = np.zeros((len(columns), s.size[0] + len(columns)))
    for c in range(len(columns)):
        for i in range(known):
            projections[c, i] = s.columns[columns[c], s.active[i]]
    solve_rows_upper_transposed(s.T, projections, known)  # Together, so that T is read once.
    for c in range(len(columns)):
        _add_column(s, columns[c], projections[c, : s.size[0]], known, mu, s.size[0] == before)
        k = s.size[0]
        if k > before and (
            k - before == _MAX_ADDED or k >= len(s.target) or s.T[k - 1, k - 1] == 0
        ):
            return False
    return len(columns) == _BATCH


@kernel
def _add_column(
    s: ActiveSet, j: int, projection: Array, known: int, mu: float, first: bool
) -> None:
    """Add column j to the factorisation, if it violates its bound at the minimiser on S.

    `projection` becomes the new column of T, above its diagonal. Its first entries are `known`.
    """
    k = s.size[0]
    if s.Q.shape[1] == 0:
        for i in range(known, k):
            projection[i] = s.columns[j, s.active[i]]
        for i in range(k):
            if i >= known:
                projection[i] /= s.T[i, i]
            for later in range(max(i + 1, known), k):
                projection[later] -= projection[i] * s.T[i, later]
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
