"""Different priors for different terms or columns."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinreg.common.errors import InputError, is_number, listing, suggestion
from twinreg.problem.priors.blocks import SCALE, Block, Family, join_blocks
from twinreg.problem.priors.gaussian import GAUSSIAN, Normal
from twinreg.problem.priors.prior import Columns, Prior, Terms
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.priors.values import ByName, in_column_order

REST = "."


@dataclass(frozen=True, repr=False)
class ByTerm(Prior):
    """A prior for each term or column that is named, and under "." one for the rest."""

    priors: Any

    def __post_init__(self) -> None:
        for name, prior in self.priors.items():
            if not isinstance(prior, Prior) or isinstance(prior, ByTerm):
                raise InputError(
                    f"The prior of {name!r} must be Flat(), Normal(…) or another prior, "
                    f"not {prior!r:.60}."
                )
        object.__setattr__(self, "priors", ByName({str(k): v for k, v in self.priors.items()}))
        object.__setattr__(self, "relative", any(x.relative for x in self.priors.values()))

    @property
    def maximises_evidence(self) -> bool:
        return any(prior.maximises_evidence for prior in self.priors.values())

    @property
    def learns_scale(self) -> bool:
        return any(prior.learns_scale for prior in self.priors.values())

    def apply(self, columns: Columns) -> tuple[list[Block], dict[str, ScalePrior]]:
        """A width that is a number goes into its block's shape, so only learned ones are scales.

        Blocks with the same family and multiplier are joined, with the Gaussian ones last.
        """
        groups: dict[tuple[Family, tuple[str, ...]], list[Block]] = {}
        scales: dict[str, ScalePrior] = {}
        for name, chosen in columns_named(self.priors, columns.names, columns.terms).items():
            prior, names = self.priors[name], [columns.names[j] for j in chosen]
            blocks, own = prior.apply(columns._replace(names=names, chosen=chosen))
            if own and not prior.learns_scale:
                blocks, own = [block.given(SCALE, own[SCALE].typical) for block in blocks], {}
            if own and sum(x.learns_scale for x in self.priors.values()) > 1:
                scale = f"sd({name})"
                blocks, own = [block.renamed(SCALE, scale) for block in blocks], {scale: own[SCALE]}
            scales |= own
            for block in blocks:
                groups.setdefault((block.family, block.scale_names), []).append(block)
        return sorted(map(join_blocks, groups.values()), key=lambda b: b.family == GAUSSIAN), scales

    def __repr__(self) -> str:
        return repr(self.priors)

    def __str__(self) -> str:
        return "; ".join(
            f"{'the rest' if name == REST else name}: {'weak' if x == Normal.weak() else x}"
            for name, x in self.priors.items()
        )


def completed(prior: Prior, default: Callable[[], Prior], columns: Columns) -> Prior:
    """The prior, with the default for the columns that its dicts leave out."""
    prior = _by_term(prior, columns)
    if isinstance(prior, ByTerm) and leaves_out_columns(prior, columns):
        return ByTerm({**prior.priors, REST: default()})
    return prior


def leaves_out_columns(prior: Prior, columns: Columns) -> bool:
    prior = _by_term(prior, columns)
    if not isinstance(prior, ByTerm) or REST in prior.priors:
        return False
    named = columns_named(prior.priors, columns.names, columns.terms)
    return sum(map(len, named.values())) < len(columns.names)


def _by_term(prior: Prior, columns: Columns) -> Prior:
    """`Normal(sd={"x": 2})` as `{"x": Normal(sd=2)}`, unless its dicts name every column."""
    if isinstance(prior, ByTerm):
        return prior
    dicts = {
        key: value
        for key, value in vars(prior).items()
        if isinstance(value, ByName) and key != "cov" and value.keys() != set(columns.names)
    }
    changes = {}
    for key, values in dicts.items():
        chosen = columns_named(values, columns.names, columns.terms)
        changes[key] = {columns.names[j]: values[name] for name in chosen for j in chosen[name]}
    if not changes:
        return prior
    means = changes.pop("mean", None)
    if means is not None:
        # A width that is one number is for the columns that have a mean.
        changes |= {
            key: dict.fromkeys(means, width)
            for key in ("sd", "var")
            if is_number(width := getattr(prior, key, None))
        }
        prior = replace(prior, mean=dict.fromkeys(columns.names, 0.0) | means)  # type: ignore[type-var]
    partial = {key: x for key, x in changes.items() if len(x) < len(columns.names)}
    prior = replace(prior, **{key: changes[key] for key in changes.keys() - partial})  # type: ignore[type-var]
    if not partial:
        return prior
    given: dict[str, Any] = {**partial, "mean": means or {}}
    if prior.learns_scale:  # One scale for all the columns, which splitting by name would undo.
        given["learned scale"] = columns.names
    for (key, widths), (other, named) in itertools.product(partial.items(), given.items()):
        if without := [name for name in named if name not in widths]:
            raise InputError(
                f"The prior gives {listing(without)} a {other}, but no {key}. Add one."
            )
    for key, value in vars(prior).items():
        if key not in partial and isinstance(value, ByName | tuple):
            each = in_column_order(f"The prior's {key}", value, columns.names)
            changes[key] = dict(zip(columns.names, each, strict=True))
    return ByTerm(
        {
            name: replace(prior, **{key: values[name] for key, values in changes.items()})  # type: ignore[type-var]
            for name in columns.names
            if all(name in widths for widths in partial.values())
        }
    )


def columns_named(
    keys: Iterable[str], names: Sequence[str], terms: Callable[[], Terms]
) -> dict[str, NDArray[np.intp]]:
    """The columns that each key names. "." names those that are left."""
    known: dict[str, Sequence[int]] = {**terms(), **{name: [j] for j, name in enumerate(names)}}
    spelled, owner, found = name_finder(known), np.full(len(names), None), {}
    for key in sorted(keys, key=lambda key: key == REST):
        if key == REST:
            found[key] = np.flatnonzero(np.equal(owner, None))  # type: ignore[call-overload]
            continue
        if (name := spelled(key)) is None:
            hint = "Use intercept=." if key == "Intercept" else suggestion(key, known)
            raise InputError(
                f"The prior names {key!r}, which is no term or column of the design. {hint}"
            )
        found[key] = np.array(known[name], np.intp)
        for j in known[name]:
            if owner[j] is not None:
                raise InputError(
                    f"{names[j]!r} has two priors, under {owner[j]!r} and {key!r}. Remove one."
                )
            owner[j] = key
    return found


def name_finder(known: Collection[str]) -> Callable[[str], str | None]:
    """From a name to the known one, whatever its spacing or the order of its factors."""

    def factors(name: str) -> tuple[str, ...]:
        return tuple(sorted(unspaced(name).split(":")))

    loosely = {factors(name): name for name in known}
    return lambda name: name if name in known else loosely.get(factors(name))


def unspaced(name: str) -> str:
    return "".join(name.split())
