"""Faults of the likelihood that need no search: the kind of response, and a σ that is wrong."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.formula.expressions import Column
from twinreg.problem.problem import Problem
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.remedies import Remedy
from twinreg.workflow.diagnosis.residuals import Residuals
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, MIN_SD_ERROR, SLIGHT, Check
from twinreg.workflow.diagnosis.working_model import WorkingModel
from twinreg.workflow.display.rounding import counted
from twinreg.workflow.fitting.solved import SolvedModel

# A Normal suits counts unless it gives negative ones this much probability.
MAX_NEGATIVE = 0.025


class ChiSquared(NamedTuple):
    """χ² = RSS/σ² at the least-squares fit, so that no prior on the coefficients enters it."""

    value: float
    df: int

    @staticmethod
    def of(problem: Problem) -> "ChiSquared | None":
        """None unless σ is known, the rows are independent, and there are rows left over."""
        if not problem.sigma.known or problem.groups or problem.noise or problem.residual_df < 1:
            return None
        return ChiSquared(problem.system.rss / problem.sigma.typical**2, problem.residual_df)

    @property
    def ratio(self) -> float:
        """The residual sd over σ."""
        return math.sqrt(self.value / self.df)

    @property
    def p(self) -> float:
        """Two-sided."""
        return 2 * float(
            min(special.chdtr(self.df, self.value), special.chdtrc(self.df, self.value))
        )

    @property
    def significant(self) -> bool:
        return self.p < FALSE_ALARM_RATE

    @property
    def is_bad(self) -> bool:
        return self.significant and not 1 / MIN_SD_ERROR < self.ratio < MIN_SD_ERROR

    def __str__(self) -> str:
        size = f"{self.value:,.0f}" if 10 <= self.value < 1e12 else f"{self.value:.2g}"
        found = f"χ² is {size} on {counted(self.df, 'degree')} of freedom"
        if not self.significant:
            return (
                f"{found}, so the scatter is {self.ratio:.2g} times what the known errors imply. "
                f"That has p = {self.p:.2g}, and the check fails only below {FALSE_ALARM_RATE}."
            )
        if not self.is_bad:
            return f"{found}: {SLIGHT}"
        errors, intervals = ("small", "narrow") if self.ratio > 1 else ("large", "wide")
        return (
            f"{found}: the known errors are too {errors} for the scatter, which is "
            f"{self.ratio:.2g} times what they imply, so the intervals are too {intervals}. "
            "Drop sigma= to learn σ."
        )


def known_sigma(post: SolvedModel, model: WorkingModel | None) -> Check | None:
    """With group effects or AR(1) noise, χ² is the working model's."""
    problem, found = post.problem, ChiSquared.of(post.problem)
    if problem.sigma.known and (problem.groups or problem.noise) and model and model.df > 0:
        found = ChiSquared(model.rss / problem.sigma.typical**2, model.df)
    if found is None:
        return None
    if not found.is_bad:
        return Check("known_sigma", "good", str(found))
    remedy = Remedy.unchanged(post).with_options(sigma=None)
    return Check("known_sigma", "bad", str(found), remedy=remedy)


def is_binary(rows: Residuals) -> bool:
    return len(np.unique(rows.rows.response)) == 2


def response(post: SolvedModel, rows: Residuals) -> Check | None:
    """None unless the response is binary, or could be a count."""
    y, name = rows.rows.response, post.design.response
    if is_binary(rows):
        text = (
            f"The response is binary: {name} takes only the values {y.min():g} and {y.max():g}. "
            "Differences in its mean are roughly right, but predictions and their intervals are "
            "not. Use logistic regression."
        )
        ones = "" if {*y} == {0, 1} else f".get_value() == {y.max():.17g}"
        line = f'pm.Bernoulli("y", logit_p=m["mu"], observed=m["response"]{ones}, dims="obs")'
        return Check("response", "bad", text, remedy=remedies.through_link(post, line))
    if not isinstance(post.design.outcome, Column | None) or y.min() < 0 or (y % 1).any():
        return None
    if y.min() > 20 or y.max() > 1e6:  # These are as likely to be rounded measurements.
        return None
    sds = post.solution.sigma.median() / np.sqrt(rows.rows.w)
    negative = float(np.mean(special.ndtr((-0.5 - rows.fitted) / sds)))
    span = f"from {y.min():g} to {y.max():g}"
    text = f"The response looks like a count: {name} holds whole numbers {span}"
    if negative < MAX_NEGATIVE:
        return Check("response", "good", f"{text}. They are far enough from 0 for a Normal.")
    text += f", but {negative:.0%} of the fit’s predictions are below 0. Use a model for counts."
    line = (
        'pm.NegativeBinomial("y", mu=pm.math.exp(m["mu"]), alpha=pm.Gamma("alpha", 2, 0.1), '
        'observed=m["response"], dims="obs")'
    )
    return Check("response", "bad", text, remedy=remedies.through_link(post, line))
