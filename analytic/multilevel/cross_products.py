"""The cross-products of all the columns, laid out for `Elimination`.

In place of X and y stand orthonormal columns [Q, e]: X = Q·X_c for the compressed rows X_c, and e
is the least-squares residual over its length. So collinearity and origins cost no digits here.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_CELLS, MAX_CROSSED_EFFECTS
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.problem import Problem
from twinreg.problem.stats.by_level import GroupStats

from .levels import Levels

_JITTER = 1e-14


class CrossProducts:
    """The weighted cross-products of [Z, Q, e].

    `gram`, `noise_grams` and `levels` have a first axis for the components of the noise's
    precision (see `NoiseStats`). Without a noise model there is one component, W.

    Attributes:
        sums: for each grouping factor, Z_lᵀWZ_l and Z_lᵀW[Q, e], by level.
        largest: the factor that is eliminated level by level, if any. `levels` holds its part.
        places: for each other factor, where its effects stand in `gram`, as (level, q).
        gram: the lower triangle for those effects, which are `crossed` in all, and then [Q, e].
        noise_grams: its last block.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, stats = problem, problem.stats
        plain = self._arranged(stats.groups)
        self.sums, rows = plain[0], problem.system.rank + problem.has_intercept + 1
        parts, grams = [plain], np.eye(rows)[None]
        if stats.noise is not None:
            components = stats.noise.components.values()
            parts = [self._arranged(part.groups) for part in components]
            roots = (part.root @ _to_orthonormal(problem, part.shift) for part in components)
            grams = np.array([root.T @ root for root in roots])
        self.noise_grams = grams
        self._choose_largest({g for _, blocks in parts for g, h in blocks if g == h}, len(parts))

        self.gram = np.zeros((len(parts), self.crossed + rows, self.crossed + rows))
        self.gram[:, self.crossed :, self.crossed :] = grams * (1 + _JITTER * np.eye(rows))
        for gram, (sums, blocks) in zip(self.gram, parts, strict=True):
            for g, places in self.places.items():
                gram[places[:, :, None], places[:, None]] = sums[g][0]
                gram[self.crossed :, places] = sums[g][1].transpose(2, 0, 1)
            for (g, h), block in blocks.items():
                if self.largest not in (g, h):
                    entries, first, second = block.tocoo(), self.places[g], self.places[h]
                    gram[second.flat[entries.col], first.flat[entries.row]] += entries.data

        if self.largest is None:  # The kernels get one placeholder level, with no columns.
            self.levels = _levels(np.zeros((1, 1, 1, 1)), np.zeros((1, 1, 1, 0)))
            return
        g = self.largest
        own, dense = (np.array([sums[g][k] for sums, _ in parts]) for k in (0, 1))
        beside = [
            [blocks[g, h] if g < h else blocks[h, g].T for h in self.places] for _, blocks in parts
        ]
        self.levels = _sparse_levels(own, dense, beside) if self.places else _levels(own, dense)

    def _arranged(
        self, stats: GroupStats | None
    ) -> tuple[list[tuple[Array, Array]], dict[tuple[int, int], sparse.csr_array]]:
        """Each factor's `sums`, and the blocks of ZᵀWZ between factors.

        They are for the prior's own columns Z·T, and have every level that the Problem has.
        """
        if stats is None:
            return [], {}
        blocks = self._problem.groups
        stats = stats.with_levels([len(block.grouping.levels) for block in blocks])
        stats = stats.in_bases([block.shape for block in blocks])
        change = _to_orthonormal(self._problem, stats.shift)
        sums = [
            (x.zz, (x.za.reshape(x.size, -1) @ change).reshape(*x.zz.shape[:2], -1))
            for x in stats.factors
        ]
        return sums, stats.crossed

    def _choose_largest(self, linked: set[int], components: int) -> None:
        """Set `largest` to the factor with the most effects, and `places` for the others.

        It cannot be a `linked` one, in which the noise correlates rows of different levels.
        """
        sizes = {g: own[..., 0].size for g, (own, _) in enumerate(self.sums)}
        self.largest = max(sorted(sizes.keys() - linked), key=sizes.__getitem__, default=None)
        self.places, self.crossed = dict[int, np.ndarray](), 0
        for g in sorted(sizes.keys() - {self.largest}):
            self.places[g] = self.crossed + np.arange(sizes[g]).reshape(self.sums[g][0].shape[:2])
            self.crossed += sizes[g]
        if self.crossed > MAX_CROSSED_EFFECTS or components * self.crossed**2 > MAX_CELLS:
            names = listing(self._problem.groups[g].grouping.name for g in self.places)
            raise InputError(
                f"With this noise model, the {self.crossed:,} effects of {names} are too many. A "
                "factor can be large if each series stays in one of its levels, as with by=."
            )

    def shared_levels(self) -> tuple[Levels, Array]:
        """A smaller set of levels that gives the same elimination, and how many each stands for.

        Levels with equal Z_lᵀWZ_l enter only through Σ B_l ⊗ B_l, with B_l as in `levels.py`.
        That sum's eigenvectors, scaled by the roots of its eigenvalues, replace their B_l.
        """
        own = self.levels.own
        if self.places or self.largest is None:
            return self.levels, np.ones(own.shape[1])
        dense = self.levels.values.reshape(*own.shape[:2], -1, own.shape[2]).mT
        own, dense = own.swapaxes(0, 1), dense.swapaxes(0, 1)
        keys = own.reshape(len(own), -1)
        order = np.lexsort(keys.T)
        edges = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1), True])
        alone, few, parts = np.ones(len(own), bool), dense[0].size, []
        for k in np.flatnonzero(np.diff(edges) > 2 * few):
            members = order[edges[k] : edges[k + 1]]
            alone[members] = False
            products = dense[members].reshape(-1, few)
            squares, axes = np.linalg.eigh(products.T @ products)
            stand_ins = (axes * np.sqrt(squares.clip(0))).T.reshape(few, *dense.shape[1:])
            parts.append((own[members[:few]], stand_ins, np.full(few, len(members) / few)))
        parts.append((own[alone], dense[alone], np.ones(alone.sum())))
        own, dense, repeats = map(np.concatenate, zip(*parts, strict=True))
        return _levels(own.swapaxes(0, 1), dense.swapaxes(0, 1)), repeats


def _to_orthonormal(problem: Problem, shift: Array) -> Array:
    """M, such that [1, H − x₀, y − y₀]·M = [Q, e]. If the fit is exact, e is 0."""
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


def _levels(own: Array, dense: Array) -> Levels:
    """`Levels` in which every B_l is dense, from (component, level, q, column) arrays."""
    components, count, q, width = dense.shape
    values = np.ascontiguousarray(dense.mT).reshape(components, count * width, q)
    starts, columns = width * np.arange(count + 1), np.tile(np.arange(width), count)
    return Levels(np.ascontiguousarray(own), starts, columns, values)


def _sparse_levels(own: Array, dense: Array, beside: Sequence[Sequence[sparse.sparray]]) -> Levels:
    """`Levels` with B_l = [`beside`, `dense`], and one sparsity pattern for all components.

    `beside` has, for each component, the cross-products with each other factor's effects.
    """
    q, width = dense.shape[2:]
    wholes = [
        sparse.hstack([*blocks, sparse.csr_array(part.reshape(-1, width))], format="csr")
        for blocks, part in zip(beside, dense, strict=True)
    ]
    pattern = sum(map(abs, wholes[1:]), abs(wholes[0])).tobsr((q, 1)).sorted_indices()
    starts, columns = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64)
    rows = (q * np.arange(own.shape[1]).repeat(np.diff(starts))[:, None] + np.arange(q)).ravel()
    values = [whole.sorted_indices()[rows, columns.repeat(q)].reshape(-1, q) for whole in wholes]
    return Levels(own, starts, columns, np.array(values))
