"""Where the rows come from, what is printed, and what is refused."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import twinreg as tr

FORMULA = "y ~ g * h + treat * x + log(z - 5)"
QUESTIONS = [
    lambda post, **data: post.means("g", by="h", **data),
    lambda post, **data: post.means("treat", balanced=True, **data),
    lambda post, **data: post.effect("treat", **data),
    lambda post, **data: post.effect("z", by="g", **data),
]


@pytest.fixture(scope="module")
def post(trial):
    return tr.Regression(FORMULA, trial).solve()


def loaded(post):
    return pickle.loads(pickle.dumps(post))


@pytest.mark.parametrize("ask", QUESTIONS)
def test_every_source_gives_the_same_answer(ask, post, trial, tmp_path):
    expected = ask(post).summary()
    chunks = [trial.iloc[start : start + 7] for start in range(0, 90, 7)][::-1]
    trial.to_csv(tmp_path / "trial.csv", sep=";", decimal=",")
    post.save(tmp_path / "fit.nc")
    saved = tr.load(tmp_path / "fit.nc")
    for found in (
        ask(tr.Regression(FORMULA, lambda: iter(chunks)).solve()),
        ask(tr.Regression(FORMULA, chunks[:5]).solve().update(chunks[5:])),
        ask(saved, data=chunks),
        ask(saved, data=tmp_path / "trial.csv", decimal=","),
    ):
        assert_frame_equal(found.summary(), expected, rtol=1e-7)
    with pytest.raises(tr.InputError, match=r"needs the rows.*data="):
        ask(saved)


@pytest.mark.parametrize(
    ("formula", "ask"),
    [
        ("y ~ g + treat + log(x)", lambda post, **data: post.means("g", "treat", **data)),
        ("y ~ g * h + x", lambda post, **data: post.means("g", balanced=True, **data)),
        ("y ~ g * treat + log(x)", lambda post, **data: post.effect("treat", by="g", **data)),
        ("y ~ g * h + x", lambda post, **data: post.effect("x", **data)),
        ("y ~ g + poly(x, 2)", lambda post, **data: post.effect("x", at={"x": [2, 3]}, **data)),
    ],
)
def test_some_answers_need_no_rows(formula, ask, trial):
    post = tr.Regression(formula, trial).solve()
    assert_frame_equal(ask(loaded(post)).summary(), ask(post, data=trial).summary(), rtol=1e-7)


def test_answers_do_not_depend_on_the_baseline_or_the_intercept(post, trial):
    other = tr.Regression(FORMULA.replace("g *", "C(g, contr.treatment('c')) *"), trial).solve()
    assert_frame_equal(other.means("g").summary().sort_index(), post.means("g").summary())
    cells, usual = (
        tr.Regression(formula, trial, prior=tr.Flat()).solve().means("g").summary()
        for formula in ("y ~ 0 + g + x", "y ~ g + x")
    )
    assert_frame_equal(cells, usual)


def test_two_values_are_those_of_the_fit(trial):
    table = trial.assign(dose=10 + 5 * trial.treat)
    post = tr.Regression("y ~ dose * x", table).solve()
    expected = tr.Regression("y ~ treat * x", table).solve().effect("treat").summary()
    assert list(post.effect("dose", data=table[table.dose == 15]).index) == ["15 - 10"]
    assert_allclose(loaded(post).effect("dose", data=table).summary(), expected)
    assert list(loaded(post).effect("x", data=table.head(2)).index) == ["per unit of x"]


def test_arrays_and_compared_text(trial):
    post = tr.Regression(trial[["x", "z"]].to_numpy(), trial.y.to_numpy()).solve()
    assert_allclose(post.effect("x1").summary(), post.summary().loc[["x1"]])
    assert_allclose(post.means(data=np.ones((3, 2))).summary()["mean"], post.mean.sum())
    post = tr.Regression('y ~ I(g == "b") + x', trial).solve()
    assert_allclose(post.effect("g").summary()["mean"], [post.mean[1], 0])


def test_incomplete_rows_of_a_population_are_left_out(post, trial):
    with pytest.warns(tr.TwinregWarning, match="leaves out 10 incomplete") as caught:
        found = post.means("g", data=trial.assign(x=trial.x.iloc[10:]))
    assert len(caught) == 1
    assert_frame_equal(found.summary(), post.means("g", data=trial.iloc[10:]).summary())


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_only_the_prior_determines_an_empty_cell(unit, trial):
    table = trial[(trial.g != "c") | (trial.h != "u")].assign(x=lambda t: unit * t.x)
    with pytest.warns(tr.TwinregWarning):
        post = tr.Regression("y ~ g * h + x", table).solve()
    with pytest.warns(tr.TwinregWarning, match="'g = c, h = u': only the prior") as caught:
        cells = post.means("g", "h")
    assert caught[0].filename == __file__
    assert cells.prior_only.tolist() == [False] * 4 + [True, False]
    assert "prior only" in repr(cells)
    assert "(prior only)" in tr.plots.forest(cells).get_yticklabels()[4].get_text()
    plt.close("all")
    assert not post.effect("g", at={"h": "v"}).prior_only.any()
    assert not post.means(by=["g", "h"]).prior_only.any()


def test_an_aliased_term_is_named(trial):
    with pytest.warns(tr.TwinregWarning):
        post = tr.Regression("y ~ x + twice + z", trial.assign(twice=2 * trial.x)).solve()
    with pytest.warns(tr.TwinregWarning, match="aliased. Columns 'x' and 'twice'"):
        post.effect("x")
    assert not post.combine([{"x": 1, "twice": 2}, {"z": 1}]).prior_only.any()


def test_a_slope_says_that_it_leaves_out_jumps(trial):
    post = tr.Regression("y ~ x + I(x > 4)", trial).solve()
    with pytest.warns(tr.TwinregWarning, match="jumps of 'I.x > 4.'"):
        assert_allclose(post.effect("x").summary(), post.summary().loc[["x"]])
    with pytest.raises(tr.InputError, match="jumps"):
        tr.Regression("y ~ I(x > 4)", trial).solve().effect("x")
    with pytest.raises(tr.InputError, match="no slope along 'x' at 0"):
        tr.Regression("y ~ sqrt(x)", trial).solve().effect("x", at={"x": 0})


def test_names_stay_text(trial):
    table = trial.assign(g=trial.g.replace({"b": "<script>$x$"}))
    found = tr.Regression("log(y) ~ g", table).solve().effect("g", back_transform=True)
    assert "<script>" not in found._repr_html_()
    assert "&lt;script&gt;" in found._repr_html_()
    assert all(word in repr(found) for word in ("<script>$x$", "ratios", "P(>1)", "exact"))
    ax = tr.plots.forest({"one": found, "two": found}, prob=0.9)
    assert r"\$x\$" in ax.get_yticklabels()[0].get_text()
    assert ax.lines[0].get_xdata()[0] == 1
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(ends, found.summary(0.9)[["lower", "upper"]])
    plt.close("all")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda p: p.effect("tret"), "not a predictor.*Did you mean 'treat'"),
        (lambda p: p.means("g", by="w"), "'w' is not a predictor"),
        (lambda p: p.effect("g:h"), "a term, made from 'g' and 'h'"),
        (lambda p: p.effect(["g", "h"]), "not a predictor"),
        (lambda p: p.means("x"), "too many values.*at="),
        (lambda p: p.means("g", by="g"), "both"),
        (lambda p: p.means("g", by="h", at={"h": "u"}), "both by= and at="),
        (lambda p: p.effect("g", at={"g": "a"}), "values="),
        (lambda p: p.effect("g", by="g", balanced=True), "balanced"),
        (lambda p: p.effect("g", values=("a", "d")), "no level 'd'"),
        (lambda p: p.effect("x", values=(1, 2, 3)), "a pair"),
        (lambda p: p.means(at={"x": np.nan}), "finite numbers"),
        (lambda p: p.means(at={"x": []}), "no value"),
        (lambda p: p.means(at={"z": 1}), "not a finite number"),
        (lambda p: p.means(at=[1]), "values by column"),
        (lambda p: p.means(at={"x": range(999), "z": range(6, 999)}), "at a time"),
        (lambda p: p.means("g", data=pd.DataFrame({"x": [1.0]})), "'h'"),
        (lambda p: p.means("g", balance=True), "no option 'balance'"),
        (lambda p: p.means("g", back_transform=True), "log or a square root"),
        (lambda p: p.predict(back_transform=True), "log or a square root"),
        (lambda p: p.predict(weights=2), "table is needed"),
        (lambda p: loaded(p).residuals, "needs the rows"),
        (lambda p: p.predict_draws(draws=10**9), "Ask for fewer"),
        (lambda p: p.combine({"g": 1}), "no coefficient"),
        (lambda p: p.combine({"x": "1"}), "finite number"),
        (lambda p: p.combine([]), "weights by coefficient"),
        (lambda p: p.effect("treat").differences(), "at least two"),
        (lambda p: p.effect("treat").probability(), "threshold"),
        (lambda p: p.effect("treat").probability(2, 1), "Swap"),
        (lambda p: p.effect("treat").draws(0), "whole number"),
        (lambda p: p.effect("treat").summary(95), "between 0 and 1"),
    ],
)
def test_refusals_name_their_cause(ask, message, post):
    with pytest.raises(tr.InputError, match=message):
        ask(post)


def test_names_match_whatever_their_spacing_and_order(post, trial):
    found = post.combine({"log(z-5)": 1, "x:treat": 2}).summary()["mean"]
    assert_allclose(found, post.mean.loc["log(z - 5)"] + 2 * post.mean.loc["treat:x"])
    pinned = tr.Regression(FORMULA, trial, prior={"x:treat": tr.Normal(7, sd=1e-6)}).solve()
    assert_allclose(pinned.mean.loc["treat:x"], 7)


def test_what_is_asked_for_in_another_way_is_named(trial):
    with pytest.raises(tr.InputError, match=r"Write offset\(z\) in the formula"):
        tr.Regression("y ~ x", trial, offset="z")
    with pytest.raises(tr.InputError, match="grouping factor: see group_effects"):
        tr.Regression("y ~ x + (1 | g)", trial).solve().means("g")
