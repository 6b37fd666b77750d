"""The findings about the model as a whole: its group effects, its noise and its accuracy."""

import numpy as np

from twinreg.problem.noise.ar1 import RHO, Autocorrelation
from twinreg.problem.priors.blocks import SIGMA
from twinreg.report.wording import QUANTILES, estimate
from twinreg.workflow.diagnosis.residuals import Residuals
from twinreg.workflow.diagnosis.verdicts import joined
from twinreg.workflow.fitting.solved import SolvedModel


def _value(post: SolvedModel, name: str, brief: bool = False) -> str:
    return estimate(post.solution.marginal(name).quantile(np.array(QUANTILES)), brief=brief)


def groups(post: SolvedModel) -> list[list[str]]:
    """For each grouping factor, how far its levels differ."""
    found = []
    for grouping in post.design.groupings:
        sentences, levels = [], f"the {len(grouping.levels):,} levels of {grouping.name}"
        for column, sd in zip(grouping.columns, grouping.sd_names, strict=True):
            what = f"The coefficient of {column}"
            if column == "Intercept" and grouping.has_intercept:
                others = joined(list(grouping.columns[1:]))
                what = f"The mean of {post.design.response}" + f", at {others} = 0," * bool(others)
            sentences.append(
                f"{what} varies between {levels} with a standard deviation of {_value(post, sd)}."
            )
            levels = "them"
        for (i, j), name in zip(grouping.pairs, grouping.cor_names, strict=True):
            pair = f"{grouping.columns[i]} and {grouping.columns[j]}"
            sentences.append(f"Their effects on {pair} have a correlation of {_value(post, name)}.")
        found.append([" ".join(sentences)])
    return found


def overall(post: SolvedModel, rows: Residuals | None) -> list[str]:
    """A paragraph on the mean (if there are no slopes), the variance explained, and the noise."""
    design, problem, sentences = post.design, post.problem, []
    modelled = design.response + " less its offset" * bool(design.offsets)
    if not design.names:
        mean = estimate(post.solution.coefficients.quantiles(QUANTILES)[:, 0])
        sentences.append(f"The {'weighted ' * design.weighted}mean of {modelled} is {mean}.")
    elif rows is not None and np.isfinite(rows.predicted).all() and np.ptp(rows.rows.y) > 0:
        y, w = rows.rows.y, rows.rows.w
        errors = rows.rows.response - rows.predicted
        share = 1 - w @ errors**2 / (w @ (y - np.average(y, weights=w)) ** 2)
        amount = "over 99%" if share > 0.99 else f"about {share:.0%}" if share > 0.005 else "none"
        helps = ["its level’s effects"] * bool(problem.groups)
        helps += ["the residual before it"] * (design.noise_time is not None)
        sentences.append(
            f"Predicting each row from the others{f', with {joined(helps)}' * bool(helps)}, the "
            f"model accounts for {amount} of the variance of {modelled}."
        )
    return [" ".join([*sentences, _noise(post)])]


def _noise(post: SolvedModel) -> str:
    design, noise = post.design, post.problem.noise
    if post.problem.noise_free:
        return f"The model gives {design.response} exactly, with nothing left over."
    which = "A row of weight 1 scatters" if design.weighted else "Single rows scatter"
    opening = f"{which} around the fit with a standard deviation in {design.response} of"
    if noise and not isinstance(noise, Autocorrelation):
        levels = zip(noise.names, design.structure.noise_columns.levels, strict=True)
        each = [
            f"{_value(post, x, brief=True)} where {design.noise_by} is {level}"
            for x, level in levels
        ]
        return f"{opening} {joined(each)}."
    given = ", which was given and not estimated"
    sigma = _value(post, SIGMA) + given * post.problem.sigma.known
    if not isinstance(noise, Autocorrelation):
        return f"{opening} {sigma}."
    within = f" within each {design.noise_by}" * (design.noise_by is not None)
    rho = _value(post, RHO) + given * (noise.stated.rho is not None)
    return (
        f"Noise one step of {design.noise_time} apart{within} has a correlation of "
        f"{rho}. The intervals allow for that. Each step adds new noise with a "
        f"standard deviation in {design.response} of {sigma}."
    )
