import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from twinreg.common.errors import InputError, TwinregWarning
from twinreg.formula.design import Design
from twinreg.formula.new_rows import encode
from twinreg.workflow.data.dataset import Dataset

AS_IN_FORMULAIC = [
    "x + z",
    "x*z - x",
    "a + x",
    "0 + a + b",
    "x + a - 1",
    "a*b",
    "a:b",
    "0 + a:b",
    "a + a:b",
    "a/x",
    "x:a",
    "a*b*c*x",
    "a:b:c",
    "a:b + b:c + x:a:c",
    "(a + b + x)**2",
    "(x + z):(a + b)",
    "C(k)*x",
    "C(a, levels=['usa', 'japan', 'europe'])",
    "C(x > 3)",
    "C(a, contr.sum) * C(b, contr.sum())",
    "0 + C(a, contr.sum) + C(k, Sum)",
    "C(a, contr.sum):x + C(a, contr.sum):b",
    "C(a, contr.helmert) + C(k, contr.helmert(reverse=False, scale=True))",
    "C(a, contrasts=contr.diff)*x + C(k, Diff(backward=False))",
    "C(a, contr.poly, levels=['usa', 'japan', 'europe']) + C(k, contr.poly(scores=[4, 6, 10]))",
    "C(a, contr.treatment)",
    "I(x**2) + {z**3} + I(-x/z + 1)",
    "np.log(x) + log10(x) + exp(z):b",
    "scale(x) + center(z) + scale(log(x), ddof=0)",
    "I(scale(x)**2) + poly(center(z), 2)",
    "poly(x, 4)*b",
    "poly(x, 2, raw=True)",
    "bs(x, df=6)",
    "bs(x, knots=[3, 4], degree=2):b",
    "bs(x, df=5, include_intercept=True)",
    "0 + bs(x, df=5, include_intercept=True) + a",
    "0 + a + bs(x, df=5, include_intercept=True)",
    "a*bs(x, df=5, include_intercept=True)",
    "a:bs(x, df=5, include_intercept=True)",
    "z:bs(x, df=5, include_intercept=True)",
    "bs(x, df=5, lower_bound=2.5, upper_bound=4, extrapolation='clip')",
    "bs(x, df=5, lower_bound=2.5, upper_bound=4, extrapolation='zero')",
    "0 + cr(x, df=5, lower_bound=2.5, upper_bound=4)",
    "cr(x, df=5, lower_bound=2.5, upper_bound=4, extrapolation='zero')",
    "0 + cr(x, df=3) + cc(z, df=2, constraints='center')",
    "C((x > 3) & ~(z > 3))",
    "0 + cr(x, df=4)",
    "cr(x, df=4, constraints='center')",
    "0 + cc(x, df=4)",
    "Q('x') + Q('a')",
    ".",
    ". - w - a - y",
]


def encoded(design, new, **options):
    return np.vstack([rows.H for rows in encode(design, new, **options)])


@pytest.mark.parametrize("terms", AS_IN_FORMULAIC)
def test_columns_equal_formulaics_at_the_fit_and_after_saving(terms, frame):
    theirs = formulaic.model_matrix(f"y ~ {terms}", frame).rhs
    new = frame.iloc[[5, 3, 8]].assign(x=[2.5, 3.5, 4.5])
    again = theirs.model_spec.get_model_matrix(new)
    data = Dataset.open(f"y ~ {terms}", frame)
    names = [name for name in theirs.columns if name != "Intercept"]
    assert list(data.design.names) == names
    assert data.design.intercept == ("Intercept" in theirs.columns)
    assert_allclose(data.rows.H, theirs[names], atol=1e-12)
    loaded = Design.from_json(json.loads(json.dumps(data.design.to_json())))
    assert_allclose(encoded(loaded, new), again[names], atol=1e-12)


def test_the_baseline_is_chosen_then_declared_then_sorted(frame):
    def levels(terms, table=frame):
        return Dataset.open(f"y ~ {terms}", table).design.levels

    assert levels("a + C(k)") == {"a": ["europe", "japan", "usa"], "k": ["4", "6", "10"]}
    assert levels('C(a, contr.treatment("japan"))') == {"a": ["japan", "europe", "usa"]}
    assert levels("C(k, Treatment(reference=6))") == {"k": ["6", "4", "10"]}
    declared = pd.Categorical(frame.a, ["mars", "usa", "japan", "europe"])
    assert levels("a", frame.assign(a=declared)) == {"a": ["usa", "japan", "europe"]}


def test_without_an_intercept_the_first_category_keeps_every_level(frame):
    design = Dataset.open("y ~ b", frame, intercept=False).design
    assert design.names == ("b[no]", "b[yes]")


def test_terms_know_their_columns_and_sources(frame):
    design = Dataset.open("log(y) ~ a*log(x)", frame).design
    assert design.term_columns == {"a": [0, 1], "log(x)": [2], "a:log(x)": [3, 4]}
    assert design.term_predictors["a:log(x)"] == design.predictors == ("a", "x")
    assert (design.response, design.response_column) == ("log(y)", "y")


def test_the_dot_leaves_out_the_response_and_the_weights(frame):
    data = Dataset.open("scale(y) ~ .", frame[["y", "x", "w"]], weights="w")
    assert data.design.names == ("x",)


def test_awkward_names_keep_their_own_values(frame):
    names = {"x": "a b", "z": "a-b", "k": "C", "w": "yield", "y": "Mass (g)", "c": "µ.max"}
    formula = "`Mass (g)` ~ center(`a b`) + center(`a-b`) + C + C(µ.max) + log(yield) + `a b`"
    data = Dataset.open(formula, frame.rename(columns=names))
    expected = [frame.x - frame.x.mean(), frame.z - frame.z.mean(), frame.k, frame.c == "q"]
    assert_allclose(data.rows.H, np.column_stack([*expected, np.log(frame.w), frame.x]), atol=1e-14)
    assert (data.design.names[-1], data.design.response) == ("a b", "Mass (g)")


def test_functions_that_formulaic_gets_wrong(frame):
    data = Dataset.open("y ~ exp10(x) + I(x^2 + 1) + I(a == 'usa')", frame)
    assert_allclose(data.rows.H, np.column_stack([10**frame.x, frame.x**2 + 1, frame.a == "usa"]))


def test_states_come_from_the_rows_used(frame):
    holed = frame.assign(z=frame.z.mask(frame.x > 4), w=frame.w.mask(frame.a == "europe", 0))
    with pytest.warns(TwinregWarning, match="'z' is missing"):
        data = Dataset.open("y ~ scale(x) + z + a", holed, weights="w")
    x = frame.x[(frame.x <= 4) & (frame.a != "europe")]
    assert_allclose(data.rows.H[:, 0], (x - x.mean()) / x.std())
    assert data.design.levels == {"a": ["japan", "usa"]}


def test_dates_count_days(frame):
    day = pd.date_range("1970-01-03", periods=len(frame), freq="12h")
    for dates in (day, day.astype(str), day.tz_localize("UTC").tz_convert("Asia/Tokyo")):
        data = Dataset.open("y ~ day + I(day >= '1970-01-04')", frame.assign(day=dates))
        assert data.rows.H[:3].tolist() == [[2, 0], [2.5, 0], [3, 1]]
    assert data.sample_frame().day.tolist() == dates.tolist()
    with pytest.raises(InputError, match="needs a date"):
        encoded(data.design, {"day": 2012})


@pytest.mark.parametrize(
    ("response", "slope"),
    [
        ("y", lambda y: np.ones(len(y))),
        ("log(y)", lambda y: 1 / y),
        ("log1p(y)", lambda y: 1 / (1 + y)),
        ("sqrt(y)", lambda y: 0.5 / np.sqrt(y)),
        ("I(-1000/y)", lambda y: 1000 / y**2),
        ("scale(y)", lambda y: np.full(len(y), 1 / y.std())),
    ],
)
def test_the_jacobian_of_a_transformed_response(response, slope, frame):
    values, log_slopes = Dataset.open(f"{response} ~ x", frame).raw_response()
    assert_allclose(values, frame.y)
    assert_allclose(log_slopes, np.log(slope(frame.y)), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x + x^3", r"I\(x\*\*3\)"),
        ("y ~ x + x*x", r"I\(x\*\*2\)"),
        ("y ~ log(x)**2", r"I\(log\(x\)\*\*2\)"),
        ("y ~ x - z", r"I\(a - b\)"),
        ("y ~ x/z", r"I\(a / b\)"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ 2*x", r"I\(\) around arithmetic"),
        ("y ~ x z", "backticks"),
        ("y ~ x * (1|a)", "a term of their own"),
        ("y + z ~ x", "one response"),
        ("x + z", "one ~"),
        ("y ~", "ends too soon"),
        ("y ~ y + x", "both sides"),
        ("y ~ 0", "no predictors and no intercept"),
        ("a ~ x", "Column 'a' holds '.*' in row 0, which is not a number"),
        ("y ~ log(a)", "'a' holds categories"),
        ("y ~ log(z)", r"'log\(z\)' is not a finite number in row \d+, where z = -"),
        ("y ~ I(log(z) > 0)", "not a finite number"),
        ("y ~ I(1/(k - 4))", "where k = 4"),
        ("y ~ scale(x - x)", "does not vary"),
        ("y ~ poly(k, 3)", "distinct values"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ C(a, contr.treatment('mars'))", "'mars' is none of"),
        ("y ~ x + polynomial(x, degree=2)", "two columns called 'x'"),
        ("y ~ I(k & 1)", "do not work on bits"),
        ("y ~ C(2 | k)", "do not work on bits"),
        ("y ~ cr(x, df=2)", "df of at least 3"),
        ("y ~ cr(x, df=1, constraints='center')", "df of at least 2"),
        ("y ~ cr(x, knots=[])", "1 or more knots"),
        ("y ~ cc(x, df=2)", "df of at least 3"),
        ("y ~ cc(x, knots=[3, 3])", "2 or more knots"),
        ("y ~ cr(k, knots=[4, 6])", "a knot lies on a bound"),
        ("y ~ factor(k)", r"Write C\(x\)"),
        ("y ~ relevel(factor(k), ref='6')", r"Write C\(x, contr.treatment"),
        ("y ~ I(2 * ifelse(x > 3, 1, 0))", r"Write where\("),
        ("y ~ splines::ns(x, 3)", r"Write cr\("),
        ("y ~ C(a, contr.sum(3))", "Write contr.sum"),
        ("y ~ C(a, contr.diff(backward='no'))", r"Write contr.diff\(backward=True"),
        ("y ~ C(a, contr.poly(scores=[1, 2, 2]))", "a different score for each of the 3"),
        ("y ~ C(a, contr.poly(scores=[0, 1, 1e300]))", "too uneven"),
        ("y ~ C(x, contr.poly)", "at most 30 levels"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ I(__import__('os'))", "no function '__import__'"),
        ("y ~ np.load(x)", "no function 'load'"),
        ("y ~ I(x.values[0])", "not allowed"),
        ("y ~ I([i for i in x])", "Cannot read"),
        ("y ~ I(x + 9**9**9**9)", "not a finite number"),
    ],
)
def test_a_bad_formula_is_refused_with_its_remedy(formula, message, frame):
    with pytest.raises(InputError, match=message):
        _ = Dataset.open(formula, frame).stats


def test_an_unseen_level_is_refused_by_name(frame):
    design = Dataset.open("y ~ b", frame).design
    with pytest.raises(InputError, match=r"'maybe' in row 1, .* 'no' and 'yes'"):
        encoded(design, {"b": ["no", "maybe"]})
    with pytest.raises(InputError, match="'maybe'"):
        _ = Dataset.under(design, {"b": ["maybe"], "y": [1.0]}).stats


def test_an_incomplete_new_row_stays_in_place(frame):
    design = Dataset.open("y ~ log(x) + b", frame).design
    new = pd.DataFrame({"b": ["yes", "no", None, "no"], "x": [1, np.nan, 2, 3]}, index=[*"pqrs"])
    (rows,) = encode(design, new)
    assert_allclose(rows.H, [[0, 1], [np.nan] * 2, [np.nan] * 2, [np.log(3), 0]])
    assert rows.complete.tolist() == [True, False, False, True]
    assert rows.index.tolist() == [*"pqrs"]


def test_new_weights_come_from_the_argument_or_the_same_column(frame):
    design = Dataset.open("y ~ x", frame, weights="w").design
    assert_allclose(next(encode(design, frame)).weights, frame.w)
    assert_allclose(next(encode(design, frame, 100)).weights, 100)
    assert next(encode(design, frame[["x"]])).weights is None


def test_several_formulas_share_the_rows_complete_for_all(frame):
    frame.loc[3, "x"], frame.loc[5, "a"] = np.nan, None
    with pytest.warns(TwinregWarning, match="Dropped 2 of 120") as warned:
        first, second = Dataset.open_together(["y ~ scale(x)", "log(y) ~ a"], frame)
    assert len(warned) == 1
    kept = np.delete(np.arange(120), [3, 5])
    assert first.rows.positions.tolist() == second.rows.positions.tolist() == kept.tolist()


@pytest.mark.parametrize(
    "change",
    [
        {"formula": "y ~ I(open('x'))"},
        {"states": {}},
        {"states": {"a": {"levels": 3}, "scale(x)": {}}},
        {"states": {"a": {"levels": ["usa"]}, "scale(x)": {}}},
        {"kinds": {"a": "other"}},
        {"extra": 1},
    ],
)
def test_a_damaged_design_is_refused(change, frame):
    saved = Dataset.open("y ~ a + scale(x)", frame).design.to_json()
    assert Design.from_json(saved).names == ("a[T.japan]", "a[T.usa]", "scale(x)")
    with pytest.raises(InputError, match="damaged"):
        Design.from_json(saved | change)


@pytest.mark.parametrize("terms", ["floor(x)", "k - 4 + (b == 'no')", "k * (x > 3)", "abs(k - 6)"])
def test_a_computed_number_has_a_level_for_each_value(terms, frame):
    values = eval(terms, {"floor": np.floor}, dict(frame.items()))
    expected = pd.get_dummies(values, drop_first=True)
    assert_allclose(Dataset.open(f"y ~ C({terms})", frame).rows.H, expected)


def test_the_documented_differences_from_formulaic(frame):
    def columns(terms):
        return Dataset.open(f"y ~ {terms}", frame).rows.H

    x, z = frame.x, frame.z
    assert_allclose(columns("I((x > 3) + (z > 3))")[:, 0], (x > 3).astype(int) + (z > 3))
    assert_allclose(columns("I(k & (x > 3))")[:, 0], x > 3)
    bounds = "lower_bound=2.5, upper_bound=4"
    inner = np.quantile(x[x.between(2.5, 4)], [1 / 3, 2 / 3])
    splines = BSpline(np.r_[[2.5] * 4, inner, [4] * 4], np.eye(6), 3)
    assert_allclose(columns(f"bs(x, df=5, {bounds})"), splines(x)[:, 1:], atol=1e-10)
    centred = columns(f"cr(x, df=4, {bounds}, constraints='center', extrapolation='zero')")
    assert_allclose(centred.mean(axis=0), 0, atol=1e-14)


@pytest.mark.parametrize(
    "terms",
    ["cr(x, df=4)", "cc(x, df=4)", "a * cr(x, df=4)", "0 + cr(x, df=4) + cc(z, df=3) + a"],
)
def test_cubic_splines_span_what_formulaics_do_with_no_spare_column(terms, frame):
    data, theirs = Dataset.open(f"y ~ {terms}", frame), formulaic.model_matrix(terms, frame)
    ours = np.column_stack([np.ones((len(frame), int(data.design.intercept))), data.rows.H])
    ranks = [np.linalg.matrix_rank(X) for X in (ours, theirs, np.column_stack([ours, theirs]))]
    assert ranks == [ours.shape[1]] * 3
    for name in {*data.design.names} & {*theirs.columns}:
        assert_allclose(data.rows.H[:, data.design.names.index(name)], theirs[name], atol=1e-12)


def test_a_saved_cubic_spline_keeps_its_first_column():
    states = {"cr(x, df=3)": {"knots": [1.0], "lower_bound": 0.0, "upper_bound": 4.0}}
    saved = {"formula": "y ~ cr(x, df=3)", "dot": [], "kinds": {}, "intercept": True}
    design = Design.from_json(saved | {"states": states})
    assert design.names == ("cr(x, df=3)[1]", "cr(x, df=3)[2]", "cr(x, df=3)[3]")
    assert_allclose(encoded(design, {"x": [0, 1, 4]}), np.eye(3), atol=1e-14)


def test_a_saved_design_keeps_the_columns_that_it_was_fitted_with():
    complete = "bs(x, degree=1, include_intercept=True)"
    states = {
        complete: {"knots": [], "lower_bound": 0.0, "upper_bound": 4.0},
        "C(k * x)": {"levels": ["False", "True"]},
    }
    saved = {"formula": f"y ~ {complete} + C(k * x) + I(k & 1)", "dot": [], "kinds": {}}
    design = Design.from_json(saved | {"intercept": True, "states": states})
    assert design.names == (f"{complete}[1]", f"{complete}[2]", "C(k * x)[T.True]", "I(k & 1)")
    assert_allclose(
        encoded(design, {"x": [1, 2], "k": [2, 0]}), [[0.75, 0.25, 1, 1], [0.5, 0.5, 0, 0]]
    )
