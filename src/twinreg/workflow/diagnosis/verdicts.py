"""The result of a check."""

from dataclasses import dataclass, field
from typing import Literal

from twinreg.common.types import Array

# The largest probability that a check fails on data that follow the model.
FALSE_ALARM_RATE = 0.005


@dataclass(frozen=True, eq=False)
class Check:
    """A verdict is bad only for a departure that is both beyond chance and large enough to matter.

    Attributes:
        key: names it in the page's links.
        text: what was found and, if that is bad, what it means and what to try.
        along: the variable along which the residuals show it best: a name, and a value by row.
        table: a heading, and rows of text.
    """

    key: str
    verdict: Literal["good", "bad", "not run"]
    text: str
    along: tuple[str, Array] | None = None
    table: list[list[str]] = field(default_factory=list)

    @property
    def title(self) -> str:
        return TITLES[self.key]


TITLES = {
    "predictive": "Posterior predictive",
    "shape": "Residuals: curvature",
    "spread": "Residuals: even spread",
    "calibration": "Leave-one-out calibration and coverage",
    "influence": "Outliers and influential rows",
    "collinearity": "Collinearity",
    "sensitivity": "Sensitivity to the prior’s scale",
    "twins": "Twin check",
}


def joined(words: list[str], most: int = 6) -> str:
    """a, b and c, cut short after `most`."""
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
