"""Each sentence against statsmodels, whose intervals are those of the flat prior."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import twinreg as tr
from twinreg.report import findings, model
from twinreg.workflow.data.predictors import Predictors

ESTIMATE = re.compile(r"(higher by|lower by|is) (\S+?)%? \(95% interval (\S+?)%? to (\S+?)%?\)")


def said(formula, table, name, prior=tr.Flat()):  # noqa: B008
    post = tr.Regression(formula, table, prior=prior).solve()
    return findings.about(post, Predictors.of(post.dataset()), name)


def assert_says(sentence, formula, table, contrast, percent=False):
    fitted = smf.ols(formula.replace("log(", "np.log("), table).fit()
    test = fitted.t_test(pd.Series(contrast).reindex(fitted.params.index, fill_value=0).to_numpy())
    expected = np.sort([test.effect[0], *test.conf_int()[0]])
    expected = 100 * np.expm1(expected) if percent else expected
    direction, *numbers = ESTIMATE.search(sentence).groups()
    found = np.array([float(n.replace("−", "-").replace(",", "")) for n in numbers])
    found = np.sort(-found if direction == "lower by" else found)
    np.testing.assert_allclose(found, expected, atol=np.ptp(expected) / 80)
    assert ("no clear association" in sentence) == (expected[0] < 0 < expected[2])


@pytest.mark.parametrize(
    ("formula", "name", "words", "contrast"),
    [
        ("y ~ x + z + g", "x", "An increase of 1 in x", {"x": 1}),
        ("y ~ x + z + g", "z", "y lower by", {"z": 1}),
        ("y ~ x + g", "g", "g = b rather than a", {"g[T.b]": 1}),
        ("y ~ x + g", "g", "g = c rather than a", {"g[T.c]": 1}),
        ("y ~ 0 + g + x", "g", "g = b rather than a", {"g[b]": 1, "g[a]": -1}),
        ("y ~ x + log(z)", "z", "A doubling of z", {"np.log(z)": np.log(2)}),
        ("y ~ I(x / 10)", "x", "An increase of 1 in x", {"I(x / 10)": 0.1}),
        ("y ~ x + I(x + z)", "x", "An increase of 1 in x", {"x": 1, "I(x + z)": 1}),
        ("y ~ x * g", "x", "Where g is a, an increase of 1", {"x": 1}),
        ("y ~ x * g", "x", "Where g is c, an increase of 1", {"x": 1, "x:g[T.c]": 1}),
    ],
)
def test_a_sentence_gives_the_contrast_that_it_names(table, formula, name, words, contrast):
    (sentence,) = [one for one in said(formula, table, name) if words in one]
    assert_says(sentence, formula, table, contrast)


def test_a_logged_response_is_told_in_percent_of_its_column(table):
    table = table.assign(y=np.exp(table.y / 4))
    (sentence,) = said("log(y) ~ x + z", table, "z")
    assert re.search(r"with y lower by [\d.]+%", sentence)
    assert_says(sentence, "log(y) ~ x + z", table, {"z": 1}, percent=True)
    assert "with sqrt(y) lower" in said("sqrt(y) ~ x + z", table, "z")[0]


def test_a_curve_is_told_between_stated_values_however_it_is_written(table):
    table = table.assign(y=table.y - 2 * (table.x - 2.5) ** 2)
    rising, falling = said("y ~ poly(x, 2)", table, "x")
    assert "higher" in rising and "lower" in falling
    for sentence in (rising, falling):
        a, b = map(float, re.search(r"from (\S+) to (\S+)", sentence).groups())
        assert_says(sentence, "y ~ x + I(x ** 2)", table, {"x": b - a, "I(x ** 2)": b * b - a * a})


def test_an_interaction_is_told_at_stated_values_or_on_average(table):
    note, *sentences = said("y ~ x * z", table, "x")
    assert "depend on z" in note and len(sentences) == 2
    for sentence in sentences:
        z = float(re.match(r"Where z is (\S+),", sentence)[1])
        assert_says(sentence, "y ~ x * z", table, {"x": 1, "x:z": z})
    _, sentence = said("y ~ x * z + x * g", table, "x")
    shares = {f"x:g[T.{level}]": np.mean(table.g == level) for level in "bc"}
    assert sentence.startswith("On average")
    assert_says(sentence, "y ~ x * z + x * g", table, {"x": 1, "x:z": table.z.mean(), **shares})


def test_the_step_suits_the_columns_units(table):
    for factor, step in ((1e4, "10000"), (1e-3, "0.001")):
        scaled = table.assign(x=table.x * factor)
        (sentence,) = said("y ~ x", scaled, "x")
        assert f"increase of {step} in x" in sentence
        assert_says(sentence, "y ~ x", scaled, {"x": factor})
    days = np.round(table.x * 200)
    dated = table.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    (sentence,) = said("y ~ x", dated, "x")
    assert "100 days in x" in sentence
    assert_says(sentence, "y ~ x", table.assign(x=days), {"x": 100})


def test_the_reference_level_is_the_categoricals_first(table):
    table = table.assign(g=pd.Categorical(table.g, ["c", "b", "a"]))
    assert "g = b rather than c" in said("y ~ x + g", table, "g")[0]
    for formula, expected in (("y ~ x + g", "g = c"), ("y ~ 0 + x + g", None)):
        facts = dict(model.data_facts(tr.Regression(formula, table).solve()))
        assert facts.get("Reference levels") == expected


@pytest.mark.filterwarnings("ignore:Columns .* collinear")
def test_no_number_is_given_for_what_the_data_cannot_separate(table):
    table = table.assign(twice=2 * table.x)
    (sentence,) = said("y ~ x + twice + z", table, "x", prior=None)
    assert "cannot be told apart" in sentence and "interval" not in sentence
    assert "lower by" in said("y ~ x + twice + z", table, "z", prior=None)[0]


def test_the_stated_shrinkage_is_that_of_the_mode(table):
    post = tr.Regression("y ~ x + z", table[:12]).solve()
    text = dict(model.prior_facts(post))["Equivalent penalty"]
    shrunk = 100 * (1 - post.mode[1] / smf.ols("y ~ x + z", table[:12]).fit().params["x"])
    assert f"slope by {float(shrunk):.2g}%" in text


def test_a_flag_too_rare_for_the_drawn_rows_still_has_its_finding():
    rng = np.random.default_rng(0)
    flag = np.isin(np.arange(20_000), [3, 4, 5]).astype(float)
    table = pd.DataFrame({"flag": flag, "y": 5 * flag + rng.normal(size=len(flag))})
    assert_says(said("y ~ flag", table, "flag")[0], "y ~ flag", table, {"flag": 1})


def test_a_predictor_that_shares_an_offset_is_described_at_values_of_the_other(table):
    post = tr.Regression("y ~ x + offset(x * z)", table, prior=tr.Flat()).solve()
    note, *sentences = findings.about(post, Predictors.of(post.dataset()), "x")
    assert note == "The association with x is allowed to depend on z."
    assert [sentence[:10] for sentence in sentences] == ["Where z is"] * 2
