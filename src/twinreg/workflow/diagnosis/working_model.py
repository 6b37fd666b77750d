"""The fit as generalised least squares, with its hyperparameters held at their medians.

T whitens the noise, and the group effects are Zu with u ~ N(0, σ²I). The priors of u and of any
smooths are further rows below the data, so ordinary least squares on all the rows is the fit. The
usual tests of residuals then hold for every kind of model, and a remedy can be tried at once.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import Autocorrelation, in_time_order
from twinreg.problem.priors.blocks import SIGMA
from twinreg.workflow.fitting.solved import SolvedModel

# The sd of a Normal over its median absolute deviation.
MAD_TO_SD = 1.4826
_SIMULATED_CELLS = 1 << 19
_MANY_COLUMNS = 30


def orthonormal(columns: Array, least: float = 1e-9) -> Array:
    """The left singular vectors whose values are above `least`."""
    if len(columns) > columns.shape[1] > _MANY_COLUMNS:
        gram = columns.T @ columns
        filled = gram.diagonal() > 0
        squares, axes = np.linalg.eigh(gram[np.ix_(filled, filled)])
        # The Gram matrix is far cheaper, and serves if it is well conditioned.
        if filled.any() and squares[0] > max(1e-6 * squares[-1], least**2):
            return columns[:, filled] @ (axes / np.sqrt(squares))[:, ::-1]
    U, lengths, _ = linalg.svd(columns, full_matrices=False, lapack_driver="gesvd")
    return U[:, lengths > least]


def normalised(columns: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 0, lengths, 1.0)


def innovations(post: SolvedModel, rows: Rows) -> tuple[Array, Array, np.ndarray]:
    """(a, b, s), where a·e − b·e[s] is independent noise of sd σ. Row s precedes each row."""
    own, before, root = np.ones(len(rows)), np.arange(len(rows)), np.sqrt(rows.w)
    noise, phi = post.problem.noise, np.zeros(len(rows))
    if noise and rows.noise:
        scales = post.solution.median_scales
        if isinstance(noise, Autocorrelation):
            order, gaps = in_time_order(rows.noise)
            phi[order], own[order] = noise.given_last(scales, gaps)
            before[order] = np.roll(order, 1)
        else:
            own = noise.variance({name: np.array(x) for name, x in scales.items()}, rows.noise)
    return root / np.sqrt(own), root[before] * phi / np.sqrt(own), before


def differencing(own: Array, of_earlier: Array, earlier: np.ndarray) -> Any:
    """The matrix that takes e to own·e − of_earlier·e[earlier]."""
    n = len(own)
    back = sparse.csr_array((of_earlier, (np.arange(n), earlier)), shape=(n, n))
    return sparse.diags_array(own).tocsr() - back


def by_level(rows: GroupRows) -> Any:
    """Z as a sparse matrix, with columns for the levels that occur."""
    (n, q), codes = rows.Z.shape, np.unique(rows.codes, return_inverse=True)[1]
    places = np.arange(n).repeat(q), (q * codes[:, None] + np.arange(q)).ravel()
    return sparse.csr_array((rows.Z.ravel(), places))


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """Ty = TXβ + TZu + N(0, σ²I), with β_j ~ N(0, σ²/ridge_j²) where `ridge` is not 0.

    Attributes:
        X: the design. If there is an intercept, it is a column of ones and then H, centred.
        tuned: how many parameters of T and Z a remedy has estimated, which `bic` counts.
    """

    y: Array
    X: Array
    ridge: Array
    T: Any
    Z: Any
    seed: int
    tuned: int = 0

    @staticmethod
    def of(post: SolvedModel, rows: Rows) -> "WorkingModel":
        problem, scales = post.problem, post.solution.median_scales
        X = problem.with_ones(rows.H - problem.has_intercept * rows.H.mean(axis=0))
        ridge, Z = np.zeros(X.shape[1]), [sparse.csr_array((len(rows), 0))]
        for block in post.curves.values():
            ridge[block.columns] = np.sqrt(block.strength(scales))
        for g, (prior, group) in enumerate(zip(problem.groups, rows.groups, strict=True)):
            root = prior.shape @ post.multilevel.median_theta.roots[g][0] / scales[SIGMA]
            Z.append(by_level(replace(group, Z=group.Z @ root)))
        T = differencing(*innovations(post, rows))
        return WorkingModel(rows.y, X, ridge, T, sparse.hstack(Z, format="csr"), post.seed)

    @staticmethod
    def of_scores(scores: Array, line: Array, seed: int) -> "WorkingModel":
        """For a design too wide for least squares: regress leave-one-out z on its predictions."""
        n, X = len(line), np.column_stack([np.ones(len(line)), line - line.mean()])
        identity = sparse.eye_array(n, format="csr")
        return WorkingModel(scores, X, np.zeros(2), identity, sparse.csr_array((n, 0)), seed)

    def __len__(self) -> int:
        return len(self.y)

    # Remedies

    def with_columns(self, extra: Array) -> "WorkingModel":
        ridge = np.append(self.ridge, np.zeros(extra.shape[1]))
        return replace(self, X=np.column_stack([self.X, extra]), ridge=ridge)

    def with_groups(self, Z: Any) -> "WorkingModel":
        return replace(self, Z=sparse.hstack([self.Z, Z], format="csr"), tuned=self.tuned + 1)

    def with_whitening(self, T: Any, tuned: int = 1) -> "WorkingModel":
        return replace(self, T=T @ self.T, tuned=self.tuned + tuned)

    @cached_property
    def bic(self) -> float:
        """−2 log likelihood + log n for each parameter, up to a constant."""
        n, log_det = len(self), -2 * np.log(self.T.diagonal()).sum()
        if self.Z.shape[1]:
            log_det += np.log(np.abs(self._groups[1].U.diagonal())).sum()
        rss = max(self.rss, 1e-300)
        return float(n * math.log(rss) + log_det + (self.basis.shape[1] + self.tuned) * math.log(n))

    @cached_property
    def bic_of_log(self) -> float:
        """That of log y as the response, on the scale of y. It is inf unless y is positive."""
        if self.y.min() <= 0:
            return math.inf
        return float(replace(self, y=np.log(self.y)).bic + 2 * np.log(self.y).sum())

    # Least squares

    @cached_property
    def _groups(self) -> tuple[Any, Any]:
        """TZ, and the factors of ZᵀTᵀTZ + I."""
        from scipy.sparse.linalg import splu

        Z = self.T @ self.Z
        gram = (Z.T @ Z + sparse.eye_array(Z.shape[1])).tocsc()
        return Z, splu(gram, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    def _without_groups(self, V: Array) -> Array:
        """V, on all the rows, less its projection on the columns of the group effects."""
        if q := self.Z.shape[1]:
            (Z, factors), n = self._groups, len(self)
            u = factors.solve(Z.T @ V[:n] + V[n : n + q])
            V[:n] -= Z @ u
            V[n : n + q] -= u
        return V

    def _stacked(self, V: Array) -> Array:
        """Columns of data, whitened, with zeros in the priors' rows."""
        below = np.zeros((self.Z.shape[1] + np.count_nonzero(self.ridge), V.shape[1]))
        return np.vstack([self.T @ V, below])

    @cached_property
    def design(self) -> Array:
        """TX above the priors' rows, with the group effects projected out."""
        design, smooth = self._without_groups(self._stacked(self.X)), np.flatnonzero(self.ridge)
        design[len(design) - len(smooth) + np.arange(len(smooth)), smooth] = self.ridge[smooth]
        return design

    @cached_property
    def basis(self) -> Array:
        """An orthonormal one for the columns of `design`."""
        return orthonormal(normalised(self.design))

    @property
    def df(self) -> int:
        return int(len(self) + np.count_nonzero(self.ridge) - self.basis.shape[1])

    def _unexplained(self, V: Array) -> Array:
        V = self._without_groups(V)
        return V - self.basis @ (self.basis.T @ V)

    def new_directions(self, extra: Array) -> Array:
        """An orthonormal basis for what these columns add to the design."""
        return orthonormal(self._unexplained(normalised(self._stacked(extra))), least=1e-6)

    @cached_property
    def residual(self) -> Array:
        """The data's n whitened residuals, after any group effects, and then the priors'."""
        return self._unexplained(self._stacked(self.y[:, None]))[:, 0]

    @property
    def rss(self) -> float:
        return float(self.residual @ self.residual)

    @cached_property
    def winsorised(self) -> Array:
        """The n residuals, clipped at 3 robust sds so that an outlier cannot mimic dependence."""
        errors = self.residual[: len(self)]
        limit = 3 * MAD_TO_SD * np.median(np.abs(errors))
        return errors.clip(-limit, limit) if limit > 0 else errors

    @cached_property
    def simulated(self) -> Array:
        """As (row, data set): the residuals of data that are simulated from this model."""
        count = int(np.clip(_SIMULATED_CELLS // len(self), 200, 1000))
        noise = np.random.default_rng([self.seed, 4]).standard_normal((len(self.basis), count))
        return self._unexplained(noise)[: len(self)]

    @cached_property
    def slack(self) -> Array:
        """Each residual's variance over σ², which is 1 − h."""
        if self.Z.shape[1]:
            return np.maximum(np.mean(self.simulated**2, axis=1), 1e-12)
        return np.maximum(1 - np.sum(self.basis[: len(self)] ** 2, axis=1), 1e-12)

    @cached_property
    def loadings(self) -> Array:
        """B, where the estimates of β are Bᵀ·Ty over the first n rows, with covariance σ²BᵀB."""
        lengths = np.linalg.norm(self.design, axis=0)
        inverse = np.linalg.pinv(self.basis.T @ normalised(self.design))
        return self.basis @ inverse.T / np.where(lengths > 0, lengths, np.inf)


def beta_tails(observed: float, simulated: Array) -> tuple[float, float]:
    """P(≤) and P(≥) of a share in [0, 1], under the Beta with the simulated mean and variance."""
    mean, variance = simulated.mean(), simulated.var()
    if not (variance > 1e-18 and (size := mean * (1 - mean) / variance - 1) > 0):
        return 1.0, 1.0
    a, b, x = mean * size, (1 - mean) * size, min(max(observed, 0.0), 1.0)
    return float(special.betainc(a, b, x)), float(special.betaincc(a, b, x))
