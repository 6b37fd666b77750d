"""Draws from either twin, in the groups and under the names that ArviZ expects."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from twinreg.analytic.solution import Draws
from twinreg.common.errors import InputError, suggestion, warn, whole
from twinreg.common.limits import MAX_DRAWN_CELLS
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.hyperpriors import hyperpriors, known_hyperparameters, unknown_hyperparameters
from twinreg.problem.priors.blocks import LOCAL_SCALE, SIGMA
from twinreg.problem.priors.gaussian import Flat
from twinreg.problem.problem import Problem
from twinreg.problem.variable_names import FactorNames, variable_name
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import obs_labels
from twinreg.workflow.draws import group_effects, simulation
from twinreg.workflow.draws.deferred import deferred
from twinreg.workflow.fitting.solved import SolvedModel

PER_ROW = ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive", "mu")
GROUPS = ("posterior", "constant_data", "sample_stats", "prior", "log_prior", *PER_ROW)
# The largest per-row group that is included by default: 5,000 rows at 4,000 draws.
SMALL_CELLS = 20_000_000

# Adds the group effects to draws, and gives the same ones at each call. It can be pickled.
type AddEffects = Callable[[Draws], Draws]


def to_datatree(
    post: SolvedModel,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    groups: Any = None,
    data: Any = None,
) -> xr.DataTree:
    """Draws of the analytic twin."""
    draws, chains, seed = whole("draws", draws), whole("chains", chains), whole("seed", seed, 0)
    source = partial(post.model.rows, data)
    plan = TreePlan.of(post.problem, chains * draws, groups, source, data is not None)
    add_effects = partial(post.solution.with_effects, seed=seed)
    return plan.tree(post.solution.draw(chains, draws, seed), seed, add_effects)


@dataclass(frozen=True, eq=False)
class TreePlan:
    """The groups that a DataTree will hold, validated before any sampling.

    Attributes:
        effects: whether it holds group effects.
    """

    problem: Problem
    groups: frozenset[str]
    effects: bool
    rows: Rows | None = None
    labels: Any = None

    @staticmethod
    def of(
        problem: Problem, size: int, groups: Any, source: Callable[[], Dataset], given: bool = False
    ) -> "TreePlan":
        """`source` gives the fitted rows, and `given` says that the user just passed them in."""
        n, p = problem.stats.n, len(problem.coef_names)
        _require_within_limit("beta", size, p, "Ask for fewer draws.")
        width = problem.effect_count
        effects = 0 < size * width <= MAX_DRAWN_CELLS
        if groups is not None:
            names = _checked(groups)
        else:
            names = frozenset(GROUPS) - {"mu"}
            if max(n * max(size, p), size * width) > SMALL_CELLS:
                names -= frozenset(PER_ROW)
        if problem.noise_free:  # At σ = 0 there are no densities.
            names -= {"log_likelihood", "log_prior"}
        if names & {*PER_ROW} - {"observed_data"}:
            remedy = "Ask for fewer draws, or use post.loo()."
            _require_within_limit("A per-row group", size, n, remedy)
            _require_within_limit("The group effects", size, width, remedy)
        if width and not effects:
            warn(
                f"{size:,} draws of {width:,} group effects are more than {MAX_DRAWN_CELLS:,} "
                "numbers, so they are left out, and pm.sample_posterior_predictive would take them "
                "from their prior. Ask for fewer draws, or use post.group_effects()."
            )
        if not names & {*PER_ROW}:
            return TreePlan(problem, names, effects)
        # Unavailable rows are an error only if the user asked for groups or passed data.
        with suppress(*([InputError] if groups is None and not given else [])):
            data = source()
            rows = data.rows
            return TreePlan(problem, names, effects, rows, obs_labels(data, rows.source_positions))
        return TreePlan(problem, names - {*PER_ROW}, effects)

    def tree(
        self,
        draws: Draws,
        seed: int,
        add_effects: AddEffects,
        statistics: dict[str, Any] | None = None,
    ) -> xr.DataTree:
        problem, wanted = self.problem, self.groups
        sample = dict(zip(("chain", "draw"), draws.sigma.shape, strict=True))
        lazy = _LazyGroups.of(
            problem, draws, self.rows, seed, add_effects if self.effects else None
        )
        groups: dict[str, dict[str, xr.Variable]] = {name: {} for name in GROUPS}
        groups["posterior"]["beta"] = xr.Variable((*sample, "coef"), draws.beta)
        priors, theta = hyperpriors(problem), group_effects.hyperparameter_values(problem, draws)
        free = [name for name, prior in priors.items() if not prior.known]
        unknown = [*dict.fromkeys(unknown_hyperparameters(problem) + free)]
        for name in [SIGMA] * ("mu" in wanted) + unknown:  # R² reads `mu` and σ.
            groups["posterior"][variable_name(name)] = xr.Variable(sample, theta[name])
        for name, value in known_hyperparameters(problem).items():
            groups["constant_data"][variable_name(name)] = xr.Variable((), value)
        if LOCAL_SCALE in draws.scales:
            local = xr.Variable((*sample, "shrunk"), draws.scales[LOCAL_SCALE])
            groups["posterior"][LOCAL_SCALE] = local
        for name, values in (statistics or {}).items():
            groups["sample_stats"][name] = xr.Variable(sample, values)

        proper, recipes = ~problem.flat, dict[tuple[str, str], Any]()
        drawn = [name for name in unknown if name not in priors or priors[name].proper]
        if "prior" in wanted:
            sizes = {"beta": sample | {"coef": int(proper.sum())}} if proper.any() else {}
            for name, size in (sizes | dict.fromkeys(drawn, sample)).items():
                recipes["prior", variable_name(name)] = size, partial(lazy.prior_of, name)
        if "log_prior" in wanted:
            varying = [name for name in free if priors[name] != Flat()]
            for name in ["beta"] * bool(proper.any()) + varying:
                recipes["log_prior", variable_name(name)] = sample, partial(lazy.log_prior_of, name)

        indexes = {dim: pd.RangeIndex(size) for dim, size in sample.items()}
        indexes["coef"] = pd.Index(problem.coef_names, dtype=object)
        indexes["shrunk"] = pd.Index(problem.slope_names, dtype=object)
        for g, block in enumerate(problem.groups if self.effects else ()):
            names = FactorNames.of(block.grouping)
            name, coords = names.effects, names.coords(block.grouping)
            indexes |= {dim: pd.Index(labels, dtype=object) for dim, labels in coords.items()}
            size = sample | {dim: len(labels) for dim, labels in coords.items()}
            recipes["posterior", name] = size, partial(lazy.effects, g)
            if "prior" in wanted:
                recipes["prior", name] = size, partial(lazy.prior_effects, g)
            if "log_prior" in wanted and not block.singular:
                recipes["log_prior", name] = sample, partial(lazy.effects_log_prior, g)
        if lazy.rows is not None:
            indexes["obs"], per_row = self.labels, sample | {"obs": len(lazy.rows)}
            groups["observed_data"]["y"] = xr.Variable("obs", lazy.rows.response.copy())
            if lazy.rows.observed is not None:
                groups["constant_data"]["offset"] = xr.Variable("obs", lazy.rows.offset)
            if lazy.rows.weights is not None:
                groups["constant_data"]["weights"] = xr.Variable("obs", lazy.rows.weights.copy())
            for name in wanted & {"log_likelihood", "posterior_predictive", "prior_predictive"}:
                if name != "prior_predictive" or drawn or proper.any() or problem.groups:
                    recipes[name, "y"] = per_row, getattr(lazy, name)
            if "mu" in wanted:
                recipes["posterior", "mu"] = per_row, lazy.mu

        for (group, name), variable in deferred(recipes).items():
            groups[group][name] = variable

        held = {"held_fixed": simulation.held_fixed(problem, lazy.typical_sigma)}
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
class _LazyGroups:
    """The groups that are computed on first read, from copies that the user cannot change."""

    problem: Problem
    draws: Draws
    rows: Rows | None
    seed: int
    add_effects: AddEffects | None

    @staticmethod
    def of(
        problem: Problem, draws: Draws, rows: Rows | None, seed: int, add_effects: AddEffects | None
    ) -> "_LazyGroups":
        return _LazyGroups(problem, deepcopy(draws), deepcopy(rows), seed, add_effects)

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

    @cached_property
    def _prior_with_effects(self) -> Draws:
        return group_effects.with_prior_effects(self.problem, self._prior, self._rng(4))

    @cached_property
    def _with_effects(self) -> Draws:
        return self.add_effects(self.draws) if self.add_effects else self.draws

    def effects(self, g: int) -> Array:
        return self._with_effects.group_effects[g]

    def prior_effects(self, g: int) -> Array:
        return self._prior_with_effects.group_effects[g]

    def effects_log_prior(self, g: int) -> Array:
        return group_effects.effects_log_prior(self.problem, self._with_effects, g)

    def prior_of(self, name: str) -> Array:
        if name == "beta":
            return self._prior.beta[..., ~self.problem.flat]
        return group_effects.hyperparameter_values(self.problem, self._prior)[name]

    def log_prior_of(self, name: str) -> Array:
        return simulation.log_prior(self.problem, self.draws, name)

    def mu(self) -> Array:
        assert self.rows is not None
        return simulation.line_with_groups(self.problem, self._with_effects, self.rows)

    def log_likelihood(self) -> Array:
        assert self.rows is not None
        return simulation.pointwise_log_likelihood(self.problem, self._with_effects, self.rows)

    def posterior_predictive(self) -> Array:
        assert self.rows is not None
        return simulation.replicate(self.problem, self._with_effects, self.rows, self._rng(2))

    def prior_predictive(self) -> Array:
        assert self.rows is not None
        return simulation.replicate(self.problem, self._prior_with_effects, self.rows, self._rng(3))


def _checked(groups: Any) -> frozenset[str]:
    if not isinstance(groups, Iterable):
        raise InputError(f"groups must be names, such as ['log_likelihood'], not {groups!r}.")
    names = [groups] if isinstance(groups, str) else [str(name) for name in groups]
    for name in names:
        if name not in (*GROUPS, "all"):
            raise InputError(f"There is no group {name!r}. {suggestion(name, GROUPS)}")
    return frozenset(GROUPS if "all" in names else names)


def _require_within_limit(what: str, draws: int, width: int, remedy: str) -> None:
    if draws * width > MAX_DRAWN_CELLS:
        raise InputError(
            f"{what} would hold {draws:,} × {width:,} numbers, and the limit is "
            f"{MAX_DRAWN_CELLS:,}. {remedy}"
        )


type _Axis = tuple[xr.indexes.PandasIndex, xr.Variable]


def _axis(dim: str, labels: pd.Index) -> _Axis:
    index = xr.indexes.PandasIndex(labels.rename(dim), dim)
    return index, index.create_variables()[dim]


def _node(variables: dict[str, xr.Variable], axes: dict[str, _Axis], attrs: Any) -> xr.DataTree:
    dims = dict.fromkeys(str(dim) for variable in variables.values() for dim in variable.dims)
    coords = xr.Coordinates({d: axes[d][1] for d in dims}, {d: axes[d][0] for d in dims})
    return xr.DataTree(xr.Dataset(variables, coords, attrs))
