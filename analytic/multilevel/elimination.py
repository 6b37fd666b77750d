"""Integrating the group effects out, given Σ/σ² for each grouping factor.

The factor with the most effects has a block-diagonal ZᵀWZ, so its levels go one at a time. One
Cholesky factor then takes the others (Bates and others, "Fitting linear mixed-effects models using
lme4"). What is left is a least-squares problem in the population's coefficients.

In place of X and y stand orthonormal columns [Q, e]: X = Q·X_c for the compressed rows X_c, and e
is the least-squares residual over its length. So collinearity and origins cost no digits here.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from twinreg.common.linear_algebra import compress, triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from . import batched
from .kernels import Levels, eliminate

# Σ w z²·s²/σ² within a level. Beyond this, the subtraction has no digits left.
MAX_SIGNAL = 1e12
_JITTER = 1e-14


class Factored(NamedTuple):
    """For each θ, with V = I + W^½ZΣZᵀW^½/σ².

    Attributes:
        log_det: ½ log det V.
        factor: the Cholesky factor for the other factors' effects and then [Q, e], once the largest
            is eliminated. Its last block is that of [Q, e]ᵀV⁻¹[Q, e].
    """

    log_det: Array
    factor: Array


class Elimination:
    """The cross-products of a Problem, arranged for factoring.

    Attributes:
        largest: the position of the factor that goes level by level, if there is any factor.
        places: for each other factor, where its effects stand in the matrix, as (level, q).
        crossed: the number of those effects.
        work: roughly the nanoseconds that one θ takes.
    """

    def __init__(self, problem: Problem) -> None:
        assert problem.stats.groups is not None
        stats = problem.stats.groups.in_bases([block.shape for block in problem.groups])
        change = _to_orthonormal(problem, stats.shift)
        self.own = [sums.zz for sums in stats.factors]
        self.with_columns = [
            (sums.za.reshape(-1, len(change)) @ change).reshape(*sums.zz.shape[:2], -1)
            for sums in stats.factors
        ]
        self._strongest = [np.einsum("laa->la", own).max(axis=0) for own in self.own]
        sizes = [own[..., 0].size for own in self.own]
        self.largest, self.crossed = int(np.argmax(sizes)), 0
        self.places = {}
        for g in (g for g in range(len(sizes)) if g != self.largest):
            self.places[g] = self.crossed + np.arange(sizes[g]).reshape(self.own[g].shape[:2])
            self.crossed += sizes[g]
        self.size = self.crossed + change.shape[1]

        self._gram = np.zeros((self.size, self.size))
        self._gram[self.crossed :, self.crossed :] = (1 + _JITTER) * np.eye(change.shape[1])
        for g, places in self.places.items():
            self._gram[places[:, :, None], places[:, None]] = self.own[g]
            self._gram[self.crossed :, places] = self.with_columns[g].transpose(2, 0, 1)
        beside = []
        for (g, h), block in stats.crossed.items():
            if self.largest in (g, h):
                beside.append(block if g == self.largest else block.T)
            else:
                self._gram[np.ix_(self.places[h].ravel(), self.places[g].ravel())] = (
                    block.T.toarray()
                )

        own, dense = self.own[self.largest], self.with_columns[self.largest]
        self.levels = _levels(own, dense, beside)
        self._shared = (self.levels, np.ones(len(own))) if beside else _shared(own, dense)
        widths = np.diff(self._shared[0].starts)
        self.work = own.shape[1] * float(widths @ widths / 2 + 30 * len(widths))
        self.work += self.size**3 / 60 + 2 * self.size**2

    def signal(self, roots: Sequence[Array]) -> Array:
        """The largest Σ w z²·s²/σ² of any level, as (θ, factor). `roots` are in units of σ."""
        pairs = zip(roots, self._strongest, strict=True)
        return np.column_stack([np.vecdot(root, root) @ strongest for root, strongest in pairs])

    def __call__(self, roots: Sequence[Array]) -> Factored:
        """`roots` are in units of σ."""
        precisions = [batched.inverse_gram(root) for root in roots]
        S = np.repeat(self._gram[None], len(roots[0]), axis=0)
        for g, places in self.places.items():
            S[:, places[:, :, None], places[:, None]] += precisions[g][:, None]
        log_det = eliminate(*self._shared, precisions[self.largest], S)
        factor = batched.cholesky(S)
        log_det += batched.log_det(factor[:, : self.crossed, : self.crossed])
        for root, own in zip(roots, self.own, strict=True):
            log_det += len(own) * batched.log_det(root)
        return Factored(log_det, factor)


def _to_orthonormal(problem: Problem, shift: Array) -> Array:
    """M, such that [1, H − x₀, y − y₀]·M = [Q, e]."""
    stats, system, intercept = problem.stats, problem.system, problem.has_intercept
    if system.full_rank:
        inverse = triangular_inverse(system.R)
    else:
        units = stats.units(intercept)
        inverse = np.linalg.pinv(system.R / units, rtol=0) / units[:, None]
    centred = np.zeros((stats.p + 1, system.rank + 1))
    centred[:-1, :-1] = inverse
    if not system.exact:
        centred[:, -1] = np.append(-inverse @ system.z, 1.0) / np.sqrt(system.rss)
    offset = (shift - stats.shift) - stats.offset if intercept else shift
    change = np.vstack([offset @ centred, centred])
    ones = np.eye(len(change), int(intercept)) / np.sqrt(stats.total_weight)
    return np.hstack([ones, change])


def _levels(own: Array, dense: Array, beside: Sequence[sparse.sparray] = ()) -> Levels:
    """From each level's cross-products with the other factors' effects, and with [Q, e]."""
    count, q, width = dense.shape
    if beside:
        whole = sparse.hstack([*beside, sparse.csr_array(dense.reshape(-1, width))], format="csr")
        blocks = whole.tobsr((q, 1)).sorted_indices()
        starts, columns, values = blocks.indptr, blocks.indices, blocks.data
    else:
        starts, columns = width * np.arange(count + 1), np.tile(np.arange(width), count)
        values = dense.mT
    arrays = (own, float), (starts, np.int64), (columns, np.int64), (values.reshape(-1, q), float)
    return Levels(*(np.ascontiguousarray(*array) for array in arrays))


def _shared(own: Array, dense: Array) -> tuple[Levels, Array]:
    """Fewer levels with the same sums, and how many each stands for.

    Levels with equal Z_lᵀWZ_l enter only through Σ B_l ⊗ B_l, which a few made-up levels can carry.
    """
    keys = own.reshape(len(own), -1)
    order = np.lexsort(keys.T)
    edges = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1), True])
    alone, few = np.ones(len(own), bool), dense[0].size
    parts = []
    for k in np.flatnonzero(np.diff(edges) > 2 * few):
        members = order[edges[k] : edges[k + 1]]
        alone[members] = False
        stand_ins = compress(dense[members].reshape(-1, few)).reshape(few, *dense.shape[1:])
        parts.append((own[members[:few]], stand_ins, np.full(few, len(members) / few)))
    parts.append((own[alone], dense[alone], np.ones(alone.sum())))
    own, dense, repeats = map(np.concatenate, zip(*parts, strict=True))
    return _levels(own, dense), repeats
