"""Contrasts change the coefficients, and not the answers."""

import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import twinreg as tr

CODINGS = ["Sum", "Helmert", "Poly", "Diff"]


@pytest.mark.parametrize("coding", CODINGS)
def test_coefficients_equal_statsmodels(coding, trial):
    formula = f"y ~ C(g, {coding}) * x"
    peer = smf.ols(formula, trial).fit()
    found = tr.Regression(formula, trial, prior=tr.Flat()).solve().summary()
    assert_allclose(found[["lower", "upper"]], peer.conf_int())


@pytest.mark.parametrize("prior", [tr.Flat(), None])
@pytest.mark.parametrize("coding", CODINGS)
def test_answers_do_not_depend_on_the_coding(coding, prior, trial):
    plain, coded = (
        tr.Regression(f"y ~ {terms}", trial, prior=prior).solve()
        for terms in ("g * (h + x)", f"C(g, {coding}) * (C(h, {coding}) + x)")
    )
    for ask in (
        lambda post: post.means("g", "h"),
        lambda post: post.means("g", balanced=True),
        lambda post: post.effect("g", by="h"),
        lambda post: post.effect("x"),
    ):
        assert_frame_equal(ask(coded).summary(), ask(plain).summary(), rtol=1e-8)


@pytest.mark.parametrize("terms", ["C(g, contr.sum) + h", "0 + g + h", "g:x + h"])
def test_only_a_level_without_a_column_is_called_a_baseline(terms, trial):
    lines = repr(tr.Regression(f"y ~ {terms}", trial)).splitlines()
    assert [line.split()[1:] for line in lines if "baseline" in line] == [["h", "=", "u"]]


def test_a_report_on_other_contrasts_has_no_reference_level(trial, tmp_path):
    tr.Regression("y ~ C(g, contr.sum)", trial).solve().report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "g = b rather than a" in page
    assert "Reference level" not in page and "baseline" not in page


def test_a_single_level_has_no_column(trial):
    with pytest.warns(tr.TwinregWarning, match="no coefficient"):
        fit = tr.least_squares("y ~ C(g, contr.poly)", trial[trial.g == "a"])
    assert_allclose(fit.coef, [trial.y[trial.g == "a"].mean()])
