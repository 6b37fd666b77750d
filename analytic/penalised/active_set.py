"""The lasso's active-set method, compiled.

It minimises ½‖z − Aβ‖² + μ Σ w_j|β_j| for unit columns A. Once the nonzero coefficients S and
their signs s are known, the problem is quadratic: with A_S = QT, u = Qᵀz and v = T⁻ᵀ(ws), its
minimiser is β_S = T⁻¹(u − μv). The method walks towards that point, drops a coefficient that
reaches 0 on the way, and then admits columns whose correlation with the residual exceeds μw_j.
Each round lowers the objective, so it ends at the exact solution however correlated the columns.
"""

from typing import Any, NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import solve_upper, solve_upper_transposed, vectorised

_EPS = float(np.finfo(float).eps)
_MAX_ADMITTED = 64
# A column that was this close to its bound is checked every round, and the rest only at the end.
_NEAR = 0.85
# Multiplications between returns to Python, where Ctrl-C is heard.
_WORK_PER_CALL = 3e8


class ActiveSet(NamedTuple):
    """The problem and the method's state. Q has no columns in the Gram form.

    Attributes:
        columns: Aᵀ, or in the Gram form AᵀA.
        target: z, or in the Gram form Aᵀz.
        Q: its rows are the orthonormal vectors.
        correlations: Aᵀr, as last computed for each column.
        counts: the size of S, and the rounds spent on the present μ.
    """

    columns: Array
    target: Array
    weights: Array
    beta: Array
    correlations: Array
    is_active: Any
    active: Any
    signs: Array
    Q: Array
    T: Array
    u: Array
    v: Array
    counts: Any


def empty_set(columns: Array, target: Array, weights: Array, gram: bool) -> ActiveSet:
    p, m = columns.shape
    room = min(p, m) + 1  # A dependent column comes in before the one that it replaces goes.
    return ActiveSet(
        columns,
        target,
        weights,
        beta=np.zeros(p),
        correlations=np.zeros(p),
        is_active=np.zeros(p, np.bool_),
        active=np.zeros(room, np.int64),
        signs=np.zeros(room),
        Q=np.zeros((room, 0 if gram else m)),
        T=np.zeros((room, room)),
        u=np.zeros(room),
        v=np.zeros(room),
        counts=np.zeros(2, np.int64),
    )


@kernel
def advance(s: ActiveSet, mus: Array, path: Array, position: int) -> int:
    """Fill rows of `path` from `position` on, for a while. Returns the first row left to do."""
    work = 0
    while position < len(mus) and work < _WORK_PER_CALL:
        mu = mus[position]
        if s.counts[1] == 0:
            _settle(s, mu)
        s.counts[1] += 1
        work += s.columns.size + _MAX_ADMITTED * s.counts[0] * len(s.target)
        probe = _probe(s, mu)
        improved = _improve(s, mu, probe, _NEAR) or _improve(s, mu, probe, -1.0)
        # Only rounding can make the method cycle. The duality gap tells whether that mattered.
        if not improved or s.counts[1] > 100 + 50 * len(s.u):
            for j in range(len(s.beta)):
                path[position, j] = s.beta[j]
            position += 1
            s.counts[1] = 0
    return position


@kernel
def _probe(s: ActiveSet, mu: float) -> Array:
    """What a row of `columns` is multiplied by for its correlation: r, or in the Gram form β."""
    if s.Q.shape[1] == 0:
        return s.beta
    residual = s.target.copy()
    for i in range(s.counts[0]):
        _subtract(residual, s.u[i], s.Q[i])
    if _dot(residual, residual) <= (16 * _EPS) ** 2 * len(residual) * _dot(s.target, s.target):
        residual.fill(0.0)  # The rounding error of an exact fit would drown a small μ.
    for i in range(s.counts[0]):
        _subtract(residual, -mu * s.v[i], s.Q[i])
    return residual


@kernel
def _improve(s: ActiveSet, mu: float, probe: Array, nearness: float) -> bool:
    """Admit the worst violators among the columns this near their bound. Says if any stayed."""
    p = len(s.beta)
    violators, excess, count = np.empty(p, np.int64), np.empty(p), 0
    for j in range(p):
        bound = mu * s.weights[j]
        if not s.is_active[j] and abs(s.correlations[j]) >= nearness * bound:
            product = _dot(s.columns[j], probe)
            s.correlations[j] = product if s.Q.shape[1] else s.target[j] - product
            if abs(s.correlations[j]) > bound:
                violators[count], excess[count] = j, abs(s.correlations[j]) - bound
                count += 1
    before, was_active, tried = s.counts[0], s.is_active.copy(), 0
    for _ in range(count):
        worst = 0
        for i in range(count):
            if excess[i] > excess[worst]:
                worst = i
        excess[worst] = -1.0
        _admit(s, violators[worst], mu, s.counts[0] == before)
        k = s.counts[0]
        tried += k > before
        if tried and (tried == _MAX_ADMITTED or k >= len(s.target) or s.T[k - 1, k - 1] == 0):
            break
    if tried:
        _settle(s, mu)
    return s.counts[0] > 0 and not was_active[s.active[s.counts[0] - 1]]


@kernel
def _admit(s: ActiveSet, j: int, mu: float, first: bool) -> None:
    """Add column j to the factorisation, if it violates its bound at the minimiser on S."""
    k = s.counts[0]
    within = np.zeros(k)
    if s.Q.shape[1] == 0:
        for i in range(k):
            within[i] = s.columns[j, s.active[i]]
        solve_upper_transposed(s.T, within)
        beyond = np.sqrt(1 - _dot(within, within))
        gain = (s.target[j] - _dot(within, s.u)) / beyond
    else:
        beyond = _orthogonalise(s.columns[j], s.Q, within)
        gain = _dot(s.Q[k], s.target)
        if gain**2 <= (4 * _EPS) ** 2 * _dot(s.target, s.target):
            gain = 0.0
    pull = _dot(within, s.v)
    correlation = beyond * gain + mu * pull
    rounding = 1e-12 * s.weights[j] + 1e-14 * np.sqrt(_dot(s.v[:k], s.v))
    if not abs(correlation) > mu * (s.weights[j] + rounding):
        return
    if not first and (beyond == 0 or correlation * s.correlations[j] < 0):
        return
    for i in range(k):
        s.T[i, k] = within[i]
    s.T[k, k], s.u[k] = beyond, gain
    s.active[k], s.signs[k], s.is_active[j] = j, np.sign(correlation), True
    s.v[k] = (s.weights[j] * s.signs[k] - pull) / beyond
    s.counts[0] += 1


@kernel
def _orthogonalise(column: Array, Q: Array, within: Array) -> float:
    """Gram-Schmidt into the next row of Q. Returns the new length: 0 for a dependent column."""
    k = len(within)
    q = Q[k]
    q.fill(0.0)
    _subtract(q, -1.0, column)
    length = 1.0
    for _ in range(2):
        for i in range(k):
            part = _dot(Q[i], q)
            within[i] += part
            _subtract(q, part, Q[i])
        length = np.sqrt(_dot(q, q))
        if length > 0.1:  # Little has cancelled, so a second pass would find nothing.
            break
    if k == len(q) or length <= 32 * _EPS * np.sqrt(len(q)):
        length = 0.0
    for i in range(len(q)):
        q[i] = q[i] / length if length else 0.0
    return length


@kernel
def _settle(s: ActiveSet, mu: float) -> None:
    """Move to the minimiser on S, dropping each coefficient that reaches 0 on the way."""
    while s.counts[0] > 0:
        k = s.counts[0]
        step = np.empty(k)
        dependent = s.T[k - 1, k - 1] == 0
        if dependent:  # Trade the other columns for the new one, which leaves the fit as it is.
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
    """Take one column out of the factorisation, and rotate T back to a triangle."""
    k, T = s.counts[0] - 1, s.T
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
    s.counts[0] = k
    # Rotating v instead would keep the error of the huge entry that a near duplicate gives it.
    for i in range(k):
        s.v[i] = s.weights[s.active[i]] * s.signs[i]
    solve_upper_transposed(T, s.v[:k])


@vectorised
def _dot(a: Array, b: Array) -> float:
    """Over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@vectorised
def _subtract(a: Array, times: float, b: Array) -> None:
    for i in range(len(a)):
        a[i] -= times * b[i]


@vectorised
def _rotate(a: Array, b: Array, cos: float, sin: float) -> None:
    for i in range(len(a)):
        a[i], b[i] = cos * a[i] + sin * b[i], cos * b[i] - sin * a[i]
