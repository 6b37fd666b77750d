"""Models that between them use every option, on data with non-zero means and correlated columns."""

import warnings

import numpy as np

import twinreg as tr


def simulated(n=40, p=3, seed=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.8 * rng.normal(size=(n, 1)) + np.linspace(1, 3, p)
    beta = np.resize([1.5, 0.0, -0.7, 0.0, 0.0], p)
    return X, 2 + X @ beta + 0.8 * rng.normal(size=n)


X, Y = simulated()
TALL, WIDE, TINY = (X, Y), simulated(8, 11), simulated(8, 2)
COLLINEAR = np.column_stack([X, X[:, 0] - 2 * X[:, 1]]), Y
NO_SLOPES = X[:, :0], Y
EXACT = X, 2 + X @ [1.0, 2.0, 3.0]
UNITS = X * [1e-9, 1.0, 1e9], Y * 1e12
YEAR = np.linspace(2000, 2020, 40)
YEARS = np.column_stack([YEAR, YEAR**2]), Y
# Under Normal(sd=1), either a large slope or much noise explains these rows.
CONFLICT = X[:10, :1], 8 * X[:10, 0] + 0.3 * np.sin(5 * np.arange(10))
WEIGHTS = np.random.default_rng(2).uniform(0.2, 5, 40)
COV = [[1.0, 0.3, -0.2], [0.3, 0.5, 0.1], [-0.2, 0.1, 2.0]]
INF = np.inf

VARIANTS = {
    "flat": (TALL, {"prior": tr.Flat()}),
    "flat, known sigma, weights": (TALL, {"prior": tr.Flat(), "sigma": 0.7, "weights": WEIGHTS}),
    "flat, flat sigma, no intercept": (
        TALL,
        {"prior": tr.Flat(), "sigma": tr.Flat(), "intercept": None},
    ),
    "flat, normal intercept": (TALL, {"prior": tr.Flat(), "intercept": tr.Normal(1, 0.3)}),
    "flat, heavy tails": (TINY, {"prior": tr.Flat()}),
    "no slopes": (NO_SLOPES, {}),
    "no slopes, normal intercept": (NO_SLOPES, {"intercept": tr.Normal(1, 0.5), "sigma": 2.0}),
    "weak": (TALL, {}),
    "weak, known sigma": (TALL, {"sigma": 1.0}),
    "weak, collinear": (COLLINEAR, {}),
    "weak, odd units": (UNITS, {}),
    "weak, years": (YEARS, {}),
    "weak, normal intercept": (TALL, {"intercept": tr.Normal(1, 0.5), "weights": WEIGHTS}),
    "normal, known sigma": (TALL, {"prior": tr.Normal(0.5, 0.2), "sigma": 0.7}),
    "normal, odd units": (UNITS, {"prior": tr.Normal(sd=1e12)}),
    "normal, a flat column": (
        TALL,
        {"prior": tr.Normal([1, 0, -1], [0.2, INF, 0.5]), "sigma": tr.HalfNormal(0.5)},
    ),
    "normal, dense": (TALL, {"prior": tr.Normal([1, 0, -1], cov=COV), "sigma": tr.Exponential(4)}),
    "normal, inverse gamma": (
        TALL,
        {
            "prior": tr.Normal(sd=0.5, relative=True),
            "sigma": tr.SqrtInverseGamma(3, 2),
            "intercept": tr.Normal(1, 2, relative=True),
        },
    ),
    "normal, standardised": (
        TALL,
        {"prior": tr.Normal(var=0.1, standardize=True), "sigma": tr.HalfStudentT(4, 0.3)},
    ),
    "normal, evidence": (TALL, {"prior": tr.Normal(sd="evidence")}),
    "normal, learned": (TALL, {"prior": tr.Normal.learned(), "weights": WEIGHTS}),
    "normal, learned, not relative": (
        TALL,
        {"prior": tr.Normal(sd=tr.HalfNormal(0.4)), "sigma": tr.HalfCauchy(1)},
    ),
    "normal, learned, known sigma": (
        TALL,
        {"prior": tr.Normal(sd=tr.SqrtInverseGamma(2, 1)), "sigma": 1.0, "intercept": None},
    ),
    "normal, exact fit, known sigma": (EXACT, {"prior": tr.Normal(sd=1), "sigma": 0.5}),
    "normal, two modes": (CONFLICT, {"prior": tr.Normal(sd=1)}),
    "normal, learned, two modes": (CONFLICT, {"prior": tr.Normal(sd=tr.HalfNormal(0.27))}),
    "normal, nearly exact fit": ((X, EXACT[1] + 1e-9 * Y), {"prior": tr.Normal(sd=1)}),
    "normal, tight scale": (TALL, {"prior": tr.Normal(sd=tr.SqrtInverseGamma(1e4, 1e2))}),
    "weak, extreme units": ((X * 1e-50, Y * 1e50), {}),
    "normal, wide": (WIDE, {"prior": tr.Normal(sd=1), "sigma": tr.HalfNormal(1)}),
    "normal, wide, learned": (WIDE, {"prior": tr.Normal.learned()}),
    "by term": (TALL, {"prior": {"x1": tr.Normal(0.5, 0.1)}, "intercept": tr.Normal(1, 0.5)}),
    "intercept at the means": (TALL, {"intercept": tr.Normal(2, 0.2, at_means=True)}),
    "intercept at the means, laplace": (
        TALL,
        {"prior": tr.Laplace([0.2, INF, 0.1]), "intercept": tr.Normal(2, 0.2, at_means=True)},
    ),
    "by term, a flat column": (TALL, {"prior": tr.Normal(sd={"x0": 0.2, "x1": INF})}),
    "by term, learned": (TALL, {"prior": {"x1": tr.Flat(), ".": tr.Normal.learned()}}),
    "learned beside fixed": (
        TALL,
        {"prior": {"x0": tr.Normal(0, 1000), "x1": tr.Normal(sd=tr.HalfNormal(5))}},
    ),
    "learned, relative and fixed": (
        COLLINEAR,
        {
            "prior": {"x1": tr.Normal(0.2, 0.3, relative=True), ".": tr.Normal.learned()},
            "intercept": tr.Normal(2, 0.5, at_means=True),
            "weights": WEIGHTS,
        },
    ),
    "by term, laplace": (TALL, {"prior": {"x1": tr.Laplace(0.1)}}),
    "by term, laplace, known sigma": (TALL, {"prior": {"x1": tr.Laplace(0.1)}, "sigma": 0.8}),
    "laplace, one column": ((X[:, :1], Y), {"prior": tr.Laplace(0.02), "sigma": 2.0}),
    "laplace, two columns": ((X[:, :2], Y), {"prior": tr.Laplace(0.2), "sigma": 1.0}),
    "laplace, known sigma": (TALL, {"prior": tr.Laplace(0.3), "sigma": 0.8, "intercept": None}),
    "laplace, weights": (TALL, {"prior": tr.Laplace(0.3), "weights": WEIGHTS}),
    "laplace, a flat column": (TALL, {"prior": tr.Laplace([0.2, 0.1, INF]), "sigma": tr.Flat()}),
    "laplace, normal intercept": (
        TALL,
        {"prior": tr.Laplace(0.3), "intercept": tr.Normal(1, 0.5), "sigma": tr.HalfNormal(1)},
    ),
    "laplace, relative": (TALL, {"prior": tr.Laplace(0.5, relative=True, standardize=True)}),
    "laplace, evidence": (TALL, {"prior": tr.Laplace("evidence", relative=True)}),
    "laplace, learned": (TALL, {"prior": tr.Laplace.learned()}),
    "laplace, learned, odd units": (UNITS, {"prior": tr.Laplace.learned()}),
    "laplace, learned, not relative": (TALL, {"prior": tr.Laplace(tr.Exponential(2))}),
    "laplace, far from zero": ((X, Y + 30 * X[:, 1]), {"prior": tr.Laplace(1.0)}),
    "laplace, overruling the data": ((X, Y + X @ [900, -700, 0]), {"prior": tr.Laplace(1.0)}),
    "laplace, collinear": (COLLINEAR, {"prior": tr.Laplace(0.5)}),
    "laplace, wide": (WIDE, {"prior": tr.Laplace(0.5), "sigma": 0.5}),
    "laplace, wide, learned": (WIDE, {"prior": tr.Laplace.learned()}),
    "laplace, learned, beside fixed": (
        TALL,
        {"prior": {"x0": tr.Normal(1, 0.2), ".": tr.Laplace.learned()}},
    ),
    "laplace, relative, beside learned": (
        TALL,
        {"prior": {"x1": tr.Laplace(0.1, relative=True), ".": tr.Normal(sd=tr.HalfNormal(1))}},
    ),
    "elastic net": (TALL, {"prior": tr.ElasticNet(0.3, [0.2, 0.5, 1]), "weights": WEIGHTS}),
    "elastic net, wide, learned": (
        WIDE,
        {"prior": tr.ElasticNet(tr.HalfNormal(2), 1, relative=True, standardize=True)},
    ),
    "horseshoe": (TALL, {"prior": tr.Horseshoe(0.1, 0.5), "sigma": 0.8, "intercept": None}),
    "horseshoe, learned, odd units": (UNITS, {"prior": tr.Horseshoe.learned(1)}),
    "horseshoe, wide, beside fixed": (
        WIDE,
        {
            "prior": {"x0": tr.Flat(), "x1": tr.Normal(0, 0.5), ".": tr.Horseshoe.learned(2)},
            "sigma": tr.SqrtInverseGamma(3, 2),
        },
    ),
}


def regression(name):
    data, options = VARIANTS[name]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*collinear", tr.TwinregWarning)
        return tr.Regression(*data, **options)
