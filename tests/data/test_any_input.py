"""Valid input gives the right rows, any other gives rows or an InputError, and limits hold."""

import datetime
import json
import tracemalloc
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from twinreg.common.errors import InputError
from twinreg.formula.design import Design
from twinreg.formula.expression_parser import FUNCTIONS, TRANSFORMS
from twinreg.formula.new_rows import encode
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
    False [] [1,2] [[1,2]] [1,[2]] ['a'] [None] contr.treatment('b') Treatment() 1j ... f'{x}'
    contr.sum Helmert contr.diff(False) contr.poly contr.poly([1,2,4])"""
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


# Valid inputs, each with the result that NumPy or the standard library gives for it.
COMPLETE = TABLE.assign(z=[2.5, -1, 0.5, 4, -3, 1]).dropna()
ONE_ROW_INCOMPLETE = pd.concat([COMPLETE, COMPLETE[:1].assign(y=np.nan, x=9.0)], ignore_index=True)
X, Z = COMPLETE.x.to_numpy(), COMPLETE.z.to_numpy()
SIMPLE_TERMS = {
    "x": X,
    "z": Z,
    "d": 19_723.0 + np.arange(5),
    "scale(z)": (Z - Z.mean()) / Z.std(ddof=1),
    "I(x > 1)": 1.0 * (X > 1),
    "I(g == 'b')": np.array([0.0, 1, 0, 0, 1]),
}
UNARY = {
    "sin({})": np.sin,
    "log1p(abs({}))": lambda a: np.log1p(np.abs(a)),
    "I({} ** 2)": np.square,
    "I(-{} / 4)": lambda a: -a / 4,
    "center({})": lambda a: a - a.mean(),
}
BINARY = {
    "I({} + {})": np.add,
    "I({} - {})": np.subtract,
    "I({} * {})": np.multiply,
    "maximum({}, {})": np.maximum,
}


def applied(functions, *arguments):
    def apply(function, *terms):
        (template, compute), (texts, values) = function, zip(*terms, strict=True)
        return template.format(*texts), compute(*values)

    return st.builds(apply, st.sampled_from(list(functions.items())), *arguments)


NUMERIC_TERMS = st.recursive(
    st.sampled_from(list(SIMPLE_TERMS.items())),
    lambda inner: applied(UNARY, inner) | applied(BINARY, inner, inner),
    max_leaves=3,
)


def dummies(labels):
    return np.array(labels)[:, None] == np.array(sorted(set(labels)))[1:]


@st.composite
def valid_formulas(draw):
    """A formula, with its H and y."""
    terms = draw(st.lists(NUMERIC_TERMS, min_size=1, max_size=3, unique_by=lambda term: term[0]))
    if draw(st.booleans()):
        (text, values), category, levels = terms[0], draw(words("g C(g)")), dummies(COMPLETE.g)
        terms += [(category, levels), (f"{category}:{text}", levels * values[:, None])]
    response, y = draw(st.sampled_from([("y", COMPLETE.y), ("log(y)", np.log(COMPLETE.y))]))
    texts, columns = zip(*terms, strict=True)
    return f"{response} ~ {' + '.join(texts)}", np.column_stack(columns), y


EPOCH, DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(days=1)
MOMENTS = st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1))
Y = [1.0, 2, 4, 3]
NAMES = words("north south East west")
VALID_CELLS = [
    (st.floats(1e-9, 1e9) | st.floats(-1e9, -1e-9) | st.just(0.0), float),
    (st.integers(-(10**12), 10**12), float),
    (st.booleans(), float),
    (st.decimals(-1000, 1000, places=3), float),
    (st.timedeltas(-1000 * DAY, 1000 * DAY), lambda cell: cell / DAY),
    (MOMENTS, lambda cell: (cell - EPOCH) / DAY),
    (MOMENTS.map(datetime.datetime.date), lambda cell: (cell - EPOCH.date()).days),
    (NAMES, None),
]


@st.composite
def valid_columns(draw):
    """Four cells of one type, some perhaps missing, with the H and y of y ~ x."""
    cell, as_number = draw(st.sampled_from(VALID_CELLS))
    others = draw(st.lists(cell | st.none(), min_size=3, max_size=3))
    cells = draw(st.permutations([draw(cell), *others]))
    y, x = zip(*((y, x) for y, x in zip(Y, cells, strict=True) if x is not None), strict=True)
    return cells, [[as_number(value)] for value in x] if as_number else dummies(x), y


@st.composite
def valid_files(draw):
    """The bytes of a delimited file, with the H and y of y ~ x + g."""
    delimiter = draw(st.sampled_from(",;\t|"))
    decimal = "." if delimiter == "," else draw(st.sampled_from(".,"))
    number = st.integers(-(10**7), 10**7).map(lambda cents: cents / 100)
    rows = draw(st.lists(st.tuples(number, number, NAMES), min_size=1, max_size=5))
    lines = [[*(f"{v:.2f}".replace(".", decimal) for v in row[:2]), row[2]] for row in rows]
    for missing in draw(st.lists(st.sampled_from(["", "NA", "n/a", "null"]), max_size=2)):
        lines.insert(draw(st.integers(0, len(lines))), ["1", missing, "nowhere"])
    end, encoding = draw(st.sampled_from(["\n", "\r\n"])), draw(words("utf-8 utf-8-sig utf-16"))
    text = "".join(delimiter.join(line) + end for line in [["y", "x", "g"], *lines])
    y, x, g = zip(*rows, strict=True)
    return text.encode(encoding), np.column_stack([x, dummies(g)]), y


def assert_gives(formula, table, H, y):
    """Valid input must be accepted, and give these rows."""
    data = Dataset.open(formula, table)
    assert_allclose(data.rows.H, np.asarray(H, float), rtol=1e-9, atol=1e-12, strict=True)
    assert_allclose(data.rows.y, y)
    assert_consistent(data, table)


def assert_refused_or_consistent(formula, table):
    """Arbitrary input may be refused, but only before its statistics are computed."""
    try:
        data = Dataset.open(formula, table)
        _ = data.stats
    except InputError:
        return
    assert_consistent(data, table)


def assert_consistent(data, table):
    assert np.isfinite(data.stats.factor).all()
    assert data.rows.H.shape == (data.stats.n, len(data.design.names))
    assert len(data.raw_response()[0]) == len(data.sample_frame()) == data.stats.n
    design = Design.from_json(json.loads(json.dumps(data.design.to_json(), allow_nan=False)))
    try:
        H = np.vstack([rows.H for rows in encode(design, table)])
    except InputError:
        assert data.dropped.total, "Only a row that the fit left out may be refused."
    else:
        assert_allclose(H[data.rows.source_positions], data.rows.H, rtol=1e-9, atol=1e-12)


@examples
@given(valid_formulas(), FORMULAS)
def test_any_formula(valid, arbitrary):
    formula, H, y = valid
    assert_gives(formula, ONE_ROW_INCOMPLETE, H, y)
    assert_refused_or_consistent(arbitrary, TABLE)


@examples
@given(valid_columns(), USUAL, SERIES, st.booleans())
def test_any_column(valid, formula, arbitrary, inferred):
    def table(cells):
        column = pd.Series(cells, dtype=object)
        with suppress(OverflowError):
            column = column.infer_objects() if inferred else column
        return pd.DataFrame({"y": Y, "x": column})

    cells, H, y = valid
    assert_gives("y ~ x", table(cells), H, y)
    assert_refused_or_consistent(formula, table(arbitrary))


@examples
@given(
    valid_files(),
    USUAL,
    st.lists(st.lists(WORDS, min_size=1, max_size=3), max_size=4),
    st.sampled_from(",;\t "),
    st.just(b"") | st.binary(max_size=8),
)
def test_any_file(tmp_path_factory, valid, formula, rows, delimiter, tail):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    content, H, y = valid
    path.write_bytes(content)
    assert_gives("y ~ x + g", path, H, y)
    lines = [["y", "x"], *(["1", *row[:1]] if len(row) < 3 else row for row in rows)]
    path.write_bytes("\n".join(map(delimiter.join, lines)).encode() + tail)
    assert_refused_or_consistent(formula, path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "exactly one of"),
        (3, "table must be .* not int"),
        ([], "holds no frames"),
        ([1, 2], "not a series of int"),
        (np.eye(2), "not a series of ndarray"),
        ({"y": [1], "x": [1, 2]}, "columns make no table"),
        ("", "holds no .parquet files"),
        ("\0", "There is no file"),
        (b"a", "not a series of int"),
        (len, "must take no arguments"),
        (pd.Series([1]), "no column 'y'"),
    ],
)
def test_what_is_no_table(table, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The empty path names the current folder.
    with pytest.raises(InputError, match=message):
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
    assert next(encode(data.design, table)).H.shape == (8, 50_000)
