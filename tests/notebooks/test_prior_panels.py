"""The four views of a prior agree with formulas that are written out here."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import stats

import twinreg as tr
from twinreg.plots.prior_panels import SHARES, panels

X = np.array([-1.0, 0.2, 0.5, 2.0, 3.0])
Y = np.array([0.3, 1.0, 0.4, 2.5, 2.2])
H, SIGMA = np.column_stack([np.ones(5), X]), 0.7


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (tr.Normal(0.2, sd=0.3), stats.norm(0.2, 0.3)),
        (tr.Laplace(0.1), stats.laplace(0, 0.1)),
        (tr.Laplace(40), stats.laplace(0, 40)),
    ],
    ids=["normal", "narrow laplace", "wide laplace"],
)
def test_the_panels_match_importance_sampling_from_the_likelihood(prior, law):
    view = panels(X, Y, prior, SIGMA)
    assert view.density == pytest.approx(law.pdf(view.beta))
    assert view.cost == pytest.approx(
        2 * SIGMA**2 * (law.logpdf(law.mean()) - law.logpdf(view.beta))
    )

    likelihood = stats.multivariate_normal(
        np.linalg.lstsq(H, Y)[0], SIGMA**2 * np.linalg.inv(H.T @ H)
    )
    beta = likelihood.rvs(100_000, random_state=0)
    weights = law.pdf(beta).prod(axis=1)

    def assert_share(inside, share, weights=None):
        count = len(inside) if weights is None else weights.sum() ** 2 / (weights**2).sum()
        error = np.sqrt(share * (1 - share) / count)
        assert np.average(inside, weights=weights) == pytest.approx(share, abs=4 * error + 0.003)

    for k, share in enumerate(SHARES):
        assert_share(Path(view.prior[k]).contains_points(law.rvs((20_000, 2), 0)), share)
        assert_share(Path(view.likelihood[k]).contains_points(beta), share)
        assert_share(Path(view.posterior[k]).contains_points(beta), share, weights)
    at_end = beta @ [1, view.x[-1]]
    assert_share((view.band[0, -1] < at_end) & (at_end < view.band[1, -1]), 0.95, weights)


def test_the_mode_is_the_penalised_fit_and_the_limits_stay_put():
    limits = []
    for b in (0.05, 2.0):
        axes = tr.plots.prior_scale(X, Y, tr.Laplace(b), SIGMA, ax=Figure().subplots(2, 2))
        point, line = (
            next(line.get_xydata() for line in ax.lines if line.get_label() == "mode")
            for ax in axes[2:]
        )
        lasso = tr.lasso(H, Y, lam=2 * SIGMA**2 / b, intercept=False).coef.values
        assert point[0] == pytest.approx(lasso)
        assert line[:, 1] == pytest.approx(lasso[0] + lasso[1] * line[:, 0])
        limits.append([axes[0].get_xlim(), *(ax.axis() for ax in axes[1:])])
    assert limits[0] == limits[1]


@pytest.mark.parametrize(
    "change",
    [
        {"prior": tr.Flat()},
        {"prior": tr.Normal.learned()},
        {"prior": tr.Normal(sd=[1, 2])},
        {"prior": tr.Horseshoe(1)},
        {"prior": 1.0},
        {"x": np.ones(5)},
        {"y": Y * np.nan},
        {"basis": tr.Polynomial(3)},
        {"ax": Figure().subplots(1, 3)},
    ],
)
def test_what_cannot_be_drawn_is_refused(change):
    with pytest.raises(tr.InputError):
        tr.plots.prior_scale(**{"x": X, "y": Y, "prior": tr.Normal(sd=1), "sigma": 1} | change)
