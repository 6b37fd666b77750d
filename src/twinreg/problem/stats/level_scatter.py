"""The scatter of [H, y] as that within the levels of a category, plus that between them.

With a for the columns other than the category's own, W_l for a level's weight and m_l for its mean,

    Σ w(a − ā)(a − ā)ᵀ = Σ w(a − m_l)(a − m_l)ᵀ + Σ W_l (m_l − ā)(m_l − ā)ᵀ.

An indicator does not vary within a level, so nothing of size levels × levels need be stored.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinreg.common.indicators import Indicators
from twinreg.common.linear_algebra import centre, compress
from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.stats.by_level import by_level
from twinreg.problem.stats.gram import gram_factor

# What stands for no category: every row has the one level, which has no column.
ONE_LEVEL = Indicators(0, 1, True)
_BLOCK_CELLS = 1 << 23


@dataclass(frozen=True, eq=False)
class LevelScatter:
    """The level means and within-level scatter of a, the columns of [H, y] but the indicators.

    Attributes:
        origin: a point among the rows, so that a distant zero costs no digits.
        counts, weights: each level's rows, and their Σ w.
        means: m_l − origin, as (level, column).
        within: a matrix whose Gram matrix is Σ w(a − m_l)(a − m_l)ᵀ.
    """

    category: Indicators
    origin: Array
    counts: Array
    weights: Array
    means: Array
    within: Array

    @staticmethod
    def of(rows: Rows, category: Indicators) -> "LevelScatter":
        """From rows with a sparse H, whose other columns are made dense only if they must be."""
        H: sparse.csr_array = rows.H[:, category.others(rows.H.shape[1])]
        (n, q), codes, w = H.shape, category.codes(rows.H), rows.w
        if found := from_sparse_gram(category, H, rows.y, w, codes):
            return found
        size, none = dense_block_rows(q), np.zeros(q, bool)
        blocks = (slice(start, start + size) for start in range(0, n, size))
        parts = (
            _scatter(category, H if n <= size else H[at], none, rows.y[at], w[at], codes[at])
            for at in blocks
        )
        return reduce(add, filter(None, parts))

    def __add__(self, other: "LevelScatter") -> "LevelScatter":
        """A level that both have gains the scatter between its two means."""
        weights = self.weights + other.weights
        share = other.weights / np.where(weights > 0, weights, 1.0)
        gaps = (other.origin - self.origin) + other.means - self.means
        shared = (self.weights > 0) & (other.weights > 0)
        between = np.sqrt(self.weights * share)[shared, None] * gaps[shared]
        return replace(
            self,
            counts=self.counts + other.counts,
            weights=weights,
            means=self.means + share[:, None] * gaps,
            within=compress(np.vstack([self.within, other.within, between])),
        )

    @property
    def width(self) -> int:
        """The number of columns of [H, y]."""
        return len(self.origin) + self.category.levels - self.category.baseline

    @cached_property
    def others(self) -> NDArray[np.intp]:
        return self.category.others(self.width)

    @cached_property
    def mean(self) -> Array:
        """ā − origin."""
        return self.weights @ self.means / self.weights.sum()

    def in_order(self, of_others: Any, of_levels: Any) -> Any:
        """Values for the other columns and for the levels, along the last axis, as those of H."""
        start, first = self.category.start, int(self.category.baseline)
        parts = [of_others[..., :start], of_levels[..., first:], of_others[..., start:]]
        return np.concatenate(parts, axis=-1)

    def shift_and_offset(self) -> tuple[Array, Array]:
        """Two parts that add up to the mean of [H, y]."""
        shares = self.weights / self.weights.sum()
        return self.in_order(self.origin, 0 * shares), self.in_order(self.mean, shares)

    def squares(self) -> Array:
        """Σ w(a − ā)² for each column of [H, y]."""
        weights, total = self.weights, self.weights.sum()
        of_others = np.sum(self.within**2, axis=0) + weights @ (self.means - self.mean) ** 2
        rest = total - weights
        rest[weights.argmax()] = np.delete(weights, weights.argmax()).sum()  # That one may cancel.
        return self.in_order(of_others, weights * (rest / total))

    def factor(self) -> Array:
        """The dense, triangular factor of the whole scatter."""
        seen = self.counts > 0
        means = self.in_order(self.means, np.eye(len(seen)))[seen]
        within = self.in_order(self.within, np.zeros((len(self.within), len(seen))))
        return np.linalg.qr(np.vstack([centre(means, self.weights[seen])[1], within]), mode="r")

    def solves(self, intercept: bool) -> bool:
        """Whether `AbsorbedSystem` applies: every level has rows, and exactly one intercept."""
        return intercept == self.category.baseline and bool(self.counts.all())

    def line_squares(self, slopes: Array) -> Array:
        """Σ w(xᵀβ − x̄ᵀβ)², for slopes along the last axis."""
        b = slopes[..., self.others[:-1]]
        at_means = b @ self.means[:, :-1].T
        at_means[..., int(self.category.baseline) :] += slopes[..., self.category.columns]
        at_means -= (at_means @ self.weights / self.weights.sum())[..., None]
        return at_means**2 @ self.weights + np.sum((b @ self.within[:, :-1].T) ** 2, axis=-1)

    def products_with_response(self) -> Array:
        """Σ w(a − ā)(y − ȳ) for each column of [H, y]."""
        centred = self.means - self.mean
        by_levels = self.weights * centred[:, -1]
        return self.in_order(self.within[:, -1] @ self.within + by_levels @ centred, by_levels)

    def to_arrays(self) -> list[Array]:
        sums = self.origin, self.counts, self.weights, self.means, self.within
        return [np.array(self.category, float), *sums]

    @staticmethod
    def from_arrays(arrays: Iterator[Array]) -> "LevelScatter":
        start, levels, baseline = map(int, next(arrays))
        return LevelScatter(Indicators(start, levels, bool(baseline)), *islice(arrays, 5))


def dense_block_rows(columns: int) -> int:
    return max(_BLOCK_CELLS // (columns + 1), 2 * columns)


def from_sparse_gram(
    category: Indicators, H: sparse.csr_array, y: Array, w: Array, codes: NDArray[np.intp]
) -> LevelScatter | None:
    """The scatter from a sparse Gram matrix, where H holds the columns other than the indicators.

    None unless H is tall and well conditioned, and has some columns that are mostly zero.
    """
    n, q = H.shape
    thin = np.bincount(H.indices, minlength=q) < n / 8
    return _scatter(category, H, thin, y, w, codes) if n > 2 * q and thin.any() else None


def _scatter(
    category: Indicators,
    H: sparse.csr_array,
    thin: NDArray[np.bool_],
    y: Array,
    w: Array,
    codes: NDArray[np.intp],
) -> LevelScatter | None:
    """The `thin` columns of H stay sparse, and so are not centred row by row.

    That needs their Gram matrix to be well conditioned, and the result is None if it is not.
    """
    levels, full = category.levels, np.append(~thin, True)
    A = np.empty((full.sum(), len(y)))
    A[:-1], A[-1] = (H[:, ~thin] if thin.any() else H).toarray().T, y
    origin, means = np.zeros(len(full)), np.zeros((levels, len(full)))
    origin[full], weights = A[:, w.argmax()], np.bincount(codes, w, levels)
    divisors = np.where(weights > 0, weights, 1.0)
    lasts, buffer = np.full(levels, w.argmax()), np.empty(len(y))
    lasts[codes] = np.arange(len(y))
    for j, column in zip(np.flatnonzero(full), A, strict=True):
        # Measured from one of its own rows, a level in which the column is constant is exactly 0.
        anchors = column[lasts]
        column -= anchors.take(codes, out=buffer, mode="clip")
        change = np.bincount(codes, np.multiply(w, column, out=buffer), levels) / divisors
        column -= change.take(codes, out=buffer, mode="clip")
        means[:, j] = (anchors - origin[j]) + change
    root = np.sqrt(w, out=buffer)
    A *= root
    if thin.any():
        S = sparse.diags_array(root) @ H[:, thin]
        sums = (by_level(GroupRows(codes, root[:, None], levels), root[:, None]).T @ S).toarray()
        means[:, ~full] = sums / divisors[:, None]
        gram, cross = np.empty((len(full), len(full))), S.T @ A.T
        gram[np.ix_(full, full)], gram[np.ix_(~full, ~full)] = A @ A.T, (S.T @ S).toarray()
        gram[np.ix_(~full, full)], gram[np.ix_(full, ~full)] = cross, cross.T
        squares = np.diag(gram).copy()
        gram[np.ix_(~full, ~full)] -= sums.T @ means[:, ~full]
        if (within := gram_factor(gram, squares)) is None:
            return None
    elif len(y) <= 2 * len(A) or (within := gram_factor(A @ A.T)) is None:
        within = compress(_without_level_means(A.T, root, codes, weights, lasts))
    counts = np.bincount(codes, None, levels).astype(float)
    return LevelScatter(category, origin, counts, weights, means, within)


def _without_level_means(
    A: Array, root: Array, codes: NDArray[np.intp], weights: Array, lasts: NDArray[np.intp]
) -> Array:
    """Rows with the same Gram matrix as A, but one fewer in each level.

    A is weighted, and centred within levels. This is `centre`'s Householder reflection, by level.
    """
    last = lasts[codes]
    reflected = A - A[last] * (root / (np.sqrt(weights[codes]) + root[last]))[:, None]
    return np.delete(reflected, lasts[weights > 0], axis=0)
