"""The result of a check."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from twinreg.common.types import Array
from twinreg.workflow.diagnosis.remedies import Remedy
from twinreg.workflow.diagnosis.working_model import WorkingModel

# The largest probability that a check fails on data that follow the model.
FALSE_ALARM_RATE = 0.002
# A fault matters if it makes a coefficient's sd wrong by this factor.
MIN_SD_ERROR = 1.15
SLIGHT = "more than chance, but too little to matter."


class Along(NamedTuple):
    """A variable's name and its value by row. A category's values are positions in `levels`."""

    name: str
    values: Array
    levels: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Check:
    """A verdict is bad only for a departure that is both beyond chance and large enough to matter.

    Attributes:
        key: names it in `diagnose()`, and in the page's links.
        text: what was found and, if that is bad, what it means.
        along: the variable along which the residuals show it best.
        table: a heading, and rows of text.
        pairs: for autocorrelation, the positions of the earlier and of the later rows.
        within: for autocorrelation, the column that tells the series apart.
        mended: the working model with this fault allowed for.
    """

    key: str
    verdict: Literal["good", "bad", "not run"]
    text: str
    along: Along | None = None
    table: list[list[str]] = field(default_factory=list)
    remedy: Remedy | None = None
    pairs: tuple[np.ndarray, np.ndarray] | None = None
    within: str | None = None
    mended: WorkingModel | None = None

    @property
    def title(self) -> str:
        return TITLES[self.key]


# In the order in which to mend them, since an earlier fault can cause a later one.
TITLES = {
    "response": "The kind of response",
    "shape": "Residuals: curvature and interactions",
    "clustering": "Residuals: clustering",
    "autocorrelation": "Residuals: autocorrelation",
    "spread": "Residuals: even spread",
    "known_sigma": "The scatter against the known σ",
    "influence": "Outliers and influential rows",
    "predictive": "Posterior predictive",
    "calibration": "Leave-one-out calibration and coverage",
    "collinearity": "Collinearity",
    "sensitivity": "Sensitivity to the prior’s scale",
    "twins": "Twin check",
}


def joined(words: list[str], most: int = 6) -> str:
    """a, b and c, cut short after `most`."""
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
