"""Draws from either twin, in the groups and under the names that ArviZ expects."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from twinreg.analytic.solution import Draws
from twinreg.common.errors import InputError, suggestion, whole
from twinreg.common.limits import MAX_DRAWN_CELLS
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.draws import simulation
from twinreg.workflow.draws.deferred import deferred

if TYPE_CHECKING:
    from twinreg.posterior import Posterior

PER_ROW = ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive", "mu")
GROUPS = ("posterior", "constant_data", "sample_stats", "prior", "log_prior", *PER_ROW)
# The most numbers in a per-row group that is there unasked: 5,000 rows at 4,000 draws.
SMALL_CELLS = 20_000_000


def to_datatree(
    post: "Posterior",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    groups: Any = None,
    data: Any = None,
) -> xr.DataTree:
    """Draws of the analytic twin."""
    draws, chains, seed = whole("draws", draws), whole("chains", chains), whole("seed", seed, 0)
    source = partial(post.dataset, data)
    contents = Contents.of(post.problem, chains * draws, groups, source, data is not None)
    return contents.tree(post.solution.draw(chains, draws, seed), seed)


@dataclass(frozen=True, eq=False)
class Contents:
    """What a tree is to hold, settled before any time goes into drawing."""

    problem: Problem
    groups: frozenset[str]
    rows: Rows | None = None
    labels: Any = None

    @staticmethod
    def of(
        problem: Problem, size: int, groups: Any, source: Callable[[], Dataset], given: bool = False
    ) -> "Contents":
        """`source` gives the fitted rows, and `given` says that the user just passed them in."""
        n, p = problem.stats.n, len(problem.coef_names)
        _require_room("beta", size, p, "Ask for fewer draws.")
        if groups is not None:
            names = _checked(groups)
        else:
            names = frozenset(GROUPS) - {"mu"}
            if n * max(size, p) > SMALL_CELLS:
                names -= frozenset(PER_ROW)
        if problem.noise_free:  # At σ = 0 there are no densities.
            names -= {"log_likelihood", "log_prior"}
        if not names & {*PER_ROW}:
            return Contents(problem, names)
        if names & {*PER_ROW} != {"observed_data"}:
            _require_room("A per-row group", size, n, "Ask for fewer draws, or use post.loo().")
        # Rows that are gone are an error only for someone who asked for them.
        with suppress(*([InputError] if groups is None and not given else [])):
            data = source()
            rows = data.rows
            return Contents(problem, names, rows, row_labels(data, rows))
        return Contents(problem, names - {*PER_ROW})

    def tree(
        self, draws: Draws, seed: int, statistics: dict[str, Any] | None = None
    ) -> xr.DataTree:
        problem, wanted = self.problem, self.groups
        sample = dict(zip(("chain", "draw"), draws.sigma.shape, strict=True))
        later = _Later.of(problem, draws, self.rows, seed)
        stated = {"sigma": problem.sigma}
        if problem.prior.has_scale:
            stated["scale"] = problem.prior.scale
        unknown = [name for name, value in stated.items() if isinstance(value, ScalePrior)]

        groups: dict[str, dict[str, xr.Variable]] = {name: {} for name in GROUPS}
        groups["posterior"]["beta"] = xr.Variable((*sample, "coef"), draws.beta)
        for name, value in stated.items():
            if name in unknown or (name == "sigma" and "mu" in wanted):  # R² reads both.
                groups["posterior"][name] = xr.Variable(sample, getattr(draws, name))
            if name not in unknown:
                groups["constant_data"][name] = xr.Variable((), value)
        for name, values in (statistics or {}).items():
            groups["sample_stats"][name] = xr.Variable(sample, values)

        proper = simulation.proper_coefficients(problem)
        drawn = [name for name in unknown if simulation.is_drawn(stated[name])]
        if "prior" in wanted:
            sizes = {"beta": sample | {"coef": int(proper.sum())}} if proper.any() else {}
            for name, size in (sizes | dict.fromkeys(drawn, sample)).items():
                groups["prior"][name] = deferred(size, partial(later.prior_of, name))
        if "log_prior" in wanted:
            for name in ["beta"] * bool(proper.any()) + [*simulation.varying_scale_priors(problem)]:
                groups["log_prior"][name] = deferred(sample, partial(later.log_prior_of, name))

        indexes = {dim: pd.RangeIndex(size) for dim, size in sample.items()}
        indexes["coef"] = pd.Index(problem.coef_names, dtype=object)
        if later.rows is not None:
            indexes["obs"], per_row = self.labels, sample | {"obs": len(later.rows)}
            groups["observed_data"]["y"] = xr.Variable("obs", later.rows.y.copy())
            if later.rows.weights is not None:
                groups["constant_data"]["weights"] = xr.Variable("obs", later.rows.weights.copy())
            for name in wanted & {"log_likelihood", "posterior_predictive", "prior_predictive"}:
                if name != "prior_predictive" or drawn or proper.any():
                    groups[name]["y"] = deferred(per_row, getattr(later, name))
            if "mu" in wanted:
                groups["posterior"]["mu"] = deferred(per_row, later.mu)

        held = {"held_fixed": simulation.held_fixed(problem, later.typical_sigma)}
        axes = {dim: _axis(dim, index) for dim, index in indexes.items()}
        prior_axes = axes | {"coef": _axis("coef", indexes["coef"][proper])}
        tree = xr.DataTree()
        tree.children = {  # The constructor would copy each one.
            name: _node(
                variables, *((prior_axes, held) if name.startswith("prior") else (axes, {}))
            )
            for name, variables in groups.items()
            if variables
        }
        return tree


@dataclass(frozen=True, eq=False)
class _Later:
    """The groups that wait until they are read. It owns its arrays, so they cannot change first."""

    problem: Problem
    draws: Draws
    rows: Rows | None
    seed: int

    @staticmethod
    def of(problem: Problem, draws: Draws, rows: Rows | None, seed: int) -> "_Later":
        if rows is not None:
            weights = None if rows.weights is None else rows.weights.copy()
            rows = Rows(rows.H.copy(), rows.y.copy(), weights)
        own = Draws(draws.beta.copy(), draws.sigma.copy(), draws.scale.copy())
        return _Later(problem, own, rows, seed)

    def _rng(self, stream: int) -> np.random.Generator:
        """A stream for each group, so that the order of reading does not matter."""
        return np.random.default_rng([self.seed, 1, stream])

    @cached_property
    def typical_sigma(self) -> float:
        return float(np.median(self.draws.sigma))

    @cached_property
    def _prior(self) -> Draws:
        size = self.draws.sigma.shape
        return simulation.prior_draws(self.problem, size, self._rng(1), self.typical_sigma)

    def prior_of(self, name: str) -> Array:
        values = getattr(self._prior, name)
        return (
            values[..., simulation.proper_coefficients(self.problem)] if name == "beta" else values
        )

    def log_prior_of(self, name: str) -> Array:
        return simulation.log_prior(self.problem, self.draws)[name]

    def mu(self) -> Array:
        assert self.rows is not None
        return simulation.regression_line(self.problem, self.draws.beta, self.rows)

    def log_likelihood(self) -> Array:
        assert self.rows is not None
        return simulation.pointwise_log_likelihood(self.problem, self.draws, self.rows)

    def posterior_predictive(self) -> Array:
        assert self.rows is not None
        return simulation.replicate(self.problem, self.draws, self.rows, self._rng(2))

    def prior_predictive(self) -> Array:
        assert self.rows is not None
        return simulation.replicate(self.problem, self._prior, self.rows, self._rng(3))


def _checked(groups: Any) -> frozenset[str]:
    if not isinstance(groups, Iterable):
        raise InputError(f"groups must be names, such as ['log_likelihood'], not {groups!r}.")
    names = [groups] if isinstance(groups, str) else [str(name) for name in groups]
    for name in names:
        if name not in (*GROUPS, "all"):
            raise InputError(f"There is no group {name!r}. {suggestion(name, GROUPS)}")
    return frozenset(GROUPS if "all" in names else names)


def _require_room(what: str, draws: int, width: int, remedy: str) -> None:
    if draws * width > MAX_DRAWN_CELLS:
        raise InputError(
            f"{what} would hold {draws:,} × {width:,} numbers, and the limit is "
            f"{MAX_DRAWN_CELLS:,}. {remedy}"
        )


def row_labels(data: Dataset, rows: Rows) -> pd.Index:
    """The user's own row labels where ArviZ and netCDF can take them, and else the positions."""
    labels = pd.Index(data.labels(rows.source_positions))
    if labels.is_unique and not isinstance(labels, pd.MultiIndex) and not labels.hasnans:
        if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
            return labels
        if labels.inferred_type == "string":
            return labels.astype(object)
    return pd.Index(rows.source_positions)


type _Axis = tuple[xr.indexes.PandasIndex, xr.Variable]


def _axis(dim: str, labels: pd.Index) -> _Axis:
    index = xr.indexes.PandasIndex(labels.rename(dim), dim)
    return index, index.create_variables()[dim]


def _node(variables: dict[str, xr.Variable], axes: dict[str, _Axis], attrs: Any) -> xr.DataTree:
    dims = dict.fromkeys(str(dim) for variable in variables.values() for dim in variable.dims)
    coords = xr.Coordinates({d: axes[d][1] for d in dims}, {d: axes[d][0] for d in dims})
    return xr.DataTree(xr.Dataset(variables, coords, attrs))
