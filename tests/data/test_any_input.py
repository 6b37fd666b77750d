"""Any formula and any table give a result or an InputError, and limits refuse in time."""

import datetime
import json
import tracemalloc
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from twinreg.common.errors import InputError
from twinreg.formula.design import Design
from twinreg.formula.expressions import FUNCTIONS, TRANSFORMS
from twinreg.workflow.data.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::twinreg.common.errors.TwinregWarning")
examples = settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def words(text):
    return st.sampled_from(text.split())


TABLE = pd.DataFrame(
    {
        "y": [1.0, 3, 2, 5, 4, 7],
        "x": [0.0, 1, 2, 3, 5, np.nan],
        "g": [*"abcabc"],
        "d": pd.date_range("2024-01-01", periods=6),
    }
)
COLUMNS = st.sampled_from(["x", "x", "y", "g", "d", "`x`"])
CONSTANTS = words(
    """0 1 2 3 4 -1 .5 1e308 10**400 99999999999 'a' '' '2024-01-03' 'center' 'zero' None True
    False [] [1,2] [[1,2]] [1,[2]] ['a'] [None] contr.treatment('b') Treatment() 1j ... f'{x}'"""
)
KEYWORDS = words(
    """degree df knots centers width levels raw center scale ddof constraints lower_bound
    upper_bound include_intercept extrapolation contrasts"""
)
SETTINGS = st.lists(CONSTANTS | st.builds("{}={}".format, KEYWORDS, CONSTANTS), max_size=2)


def calls(inner):
    names = st.sampled_from([*TRANSFORMS, "C", "Q"]) | st.sampled_from(list(FUNCTIONS))
    return st.builds(
        lambda name, inputs, more: f"{name}({', '.join(inputs + more)})",
        names,
        st.lists(inner, min_size=1, max_size=2),
        SETTINGS,
    )


OPERATORS = st.sampled_from(["+", "-", "*", "/", "**", "%", "//", "==", "<", "&", "|", "^"])
EXPRESSIONS = st.recursive(
    COLUMNS,
    lambda inner: (
        calls(inner) | st.builds("I({} {} {})".format, inner, OPERATORS, inner | CONSTANTS)
    ),
    max_leaves=3,
)
TERMS = st.recursive(
    EXPRESSIONS | st.sampled_from([".", "0", "1"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*:/"), inner)
        | st.builds("({})**2".format, inner)
    ),
    max_leaves=3,
)
NOISE = st.text("xyg~+-*:/^()[]{}`'\"\\.,=_019 CI\n\0é²#", max_size=12) | st.text(max_size=6)
FORMULAS = st.one_of(
    st.builds("y ~ {}".format, TERMS),
    st.builds("y ~ {}".format, calls(COLUMNS)),
    st.builds("{} ~ x".format, EXPRESSIONS),
    st.builds(str.format, st.sampled_from(["{}", "y ~ {}", "y ~ I({})"]), NOISE),
)
WORDS = words(
    """1 2 2.5 1,5 1.234 1,234 -3 1e999 1e-300 inf NA - a A ab true 5% $5 (1) 2024-01-31
    0000-00-00 1/2/2024 13/1/24 9999-12-31 2024-01-01T25:00 " "" ; , ² ٣ Total"""
) | st.text(max_size=3)
CELLS = [
    WORDS,
    st.floats(),
    st.integers(),
    st.booleans(),
    st.dates(),
    st.datetimes(timezones=st.none() | st.just(datetime.UTC)),
    st.timedeltas(),
    st.times(),
    st.decimals(),
    st.binary(max_size=2),
    st.complex_numbers(),
    st.lists(st.integers(), max_size=1),
]
SERIES = st.sampled_from([*CELLS, st.one_of(CELLS)]).flatmap(
    lambda cell: st.lists(cell | st.none(), min_size=4, max_size=4)
)
USUAL = st.sampled_from(["y ~ x", "y ~ .", "y ~ C(x)", "x ~ y", "y ~ scale(x)", "y ~ I(x == 'a')"])


def use(formula, table):
    with suppress(InputError):
        data = Dataset.open(formula, table)
        assert np.isfinite(data.stats.factor).all()
        assert data.rows.H.shape == (data.stats.n, len(data.design.names))
        data.raw_response(), data.sample_frame()
        saved = json.loads(json.dumps(data.design.to_json(), allow_nan=False))
        try:
            design = Design.from_json(saved)
        except InputError as error:
            raise AssertionError("A fitted design must load.") from error
        list(design.encode(table))


@examples
@given(FORMULAS)
def test_any_formula(formula):
    use(formula, TABLE)


@examples
@given(USUAL, SERIES, st.booleans())
def test_any_column(formula, cells, inferred):
    column = pd.Series(cells, dtype=object)
    with suppress(OverflowError):
        column = column.infer_objects() if inferred else column
    use(formula, pd.DataFrame({"y": [1.0, 2, 4, 3], "x": column}))


@examples
@given(
    USUAL,
    st.lists(st.lists(WORDS, min_size=1, max_size=3), max_size=4),
    st.sampled_from(",;\t "),
    st.just(b"") | st.binary(max_size=8),
)
def test_any_file(tmp_path_factory, formula, rows, delimiter, tail):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    lines = [["y", "x"], *(["1", *row[:1]] if len(row) < 3 else row for row in rows)]
    path.write_bytes("\n".join(map(delimiter.join, lines)).encode() + tail)
    use(formula, path)


@pytest.mark.parametrize(
    "table",
    [None, 3, [], [1, 2], np.eye(2), {"y": [1], "x": [1, 2]}, "", "\0", b"a", len, pd.Series([1])],
)
def test_what_is_no_table(table):
    with pytest.raises(InputError):
        Dataset.open("y ~ x", table)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + " * 300_000 + "x", "longer than"),
        ("(" * 5000 + "x" + ")" * 5000, "nests more than"),
        ("I(" + "x + " * 5000 + "x)", "nests more than"),
        ("(" + " + ".join(f"I(x + {j})" for j in range(1500)) + ")**9", "expands to more than"),
        (":".join(f"I(x + {j})" for j in range(40)), "more than 10 factors"),
        ("C(x)", "more than 10,000 levels"),
        ("C(x % 1000):C(x % 999)", "more than 200,000 columns"),
        ("C(x % 7000) + C(x % 6999)", "at most 12,000"),
        ("poly(x, 10**9)", "at most 100"),
        ("bs(x, df=10**9)", "at most 1,000"),
        ("rbf(x, centers=10**9)", "more than 200,000 columns"),
    ],
    ids=lambda text: text[:24],
)
def test_a_limit_refuses_before_memory_is_spent(terms, message):
    table = pd.DataFrame({"x": np.arange(20_000.0), "y": 1.0})
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        _ = Dataset.open(f"y ~ {terms}", table).stats
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_fifty_thousand_columns_are_within_the_limits():
    table = pd.DataFrame(np.random.default_rng(0).random((8, 50_001))).add_prefix("c")
    data = Dataset.open("c0 ~ .", table)
    np.testing.assert_allclose(data.stats.x_mean, table.mean()[1:])
    assert next(data.design.encode(table)).H.shape == (8, 50_000)
