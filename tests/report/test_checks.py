import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import twinreg as tr
from twinreg.workflow.diagnosis import residuals, stability
from twinreg.workflow.diagnosis.checks import run_checks

NOISES = {
    "good": lambda e, x, rng: e,
    "curved": lambda e, x, rng: e + 0.7 * x**2,
    "wavy": lambda e, x, rng: e + 1.5 * np.sin(5 * x),
    "uneven": lambda e, x, rng: e * np.exp(0.5 * x),
    "outliers": lambda e, x, rng: e + (np.arange(len(e)) % 20 == 0) * rng.choice([-8, 8], len(e)),
    "skewed": lambda e, x, rng: np.exp(e),
    "slight": lambda e, x, rng: rng.standard_t(25, len(e)) * np.exp(0.04 * x) + 0.03 * x**2,
}


def simulated(kind, n, seed=0, p=3):
    rng = np.random.default_rng([seed, n])
    X = rng.normal(size=(n, p))
    return X, 3 + X[:, :3] @ [1, -0.5, 0] + NOISES[kind](rng.normal(size=n), X[:, 0], rng)


def checked(*model, **options):
    post = tr.Regression(*model, **options).solve()
    return {check.key: check for check in run_checks(post, post.dataset())[0]}


def bad(*model, **options):
    return {key for key, check in checked(*model, **options).items() if check.verdict == "bad"}


def test_good_data_seldom_raise_any_alarm():
    sizes = [(20, 3)] * 60 + [(100, 3)] * 40 + [(60, 30)] * 15 + [(1000, 5)] * 5
    alarms = [bad(*simulated("good", n, seed, p)) for seed, (n, p) in enumerate(sizes)]
    assert sum(map(bool, alarms)) <= stats.binom.isf(0.001, len(sizes), 0.02), alarms


def test_good_wide_data_are_faulted_only_for_being_wide():
    for seed in range(3):
        assert bad(*simulated("good", 40, seed, p=100), prior=tr.Normal.learned()) <= {
            "collinearity",
            "sensitivity",
        }


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("curved", {"shape"}),
        ("wavy", {"shape"}),
        ("uneven", {"spread"}),
        ("outliers", {"influence", "predictive"}),
        ("skewed", {"predictive", "calibration"}),
    ],
)
def test_each_fault_is_flagged_by_its_own_check(kind, keys):
    found = Counter(key for seed in range(5) for key in bad(*simulated(kind, 300, seed)))
    assert all(found[key] == 5 for key in keys), found
    assert keys <= bad(*simulated(kind, 20_000))


def test_a_slight_departure_is_not_bad_however_many_rows_show_it():
    assert not bad(*simulated("slight", 1_000_000))


def test_verdicts_do_not_depend_on_units_or_the_order_of_rows():
    X, y = simulated("curved", 200)
    plain = checked(X, y)
    moved = checked(X[::-1] * [1e6, 1e-6, 1] + [0, 0, 1e4], 1e-8 * y[::-1])
    assert [c.verdict for c in plain.values()] == [c.verdict for c in moved.values()]
    assert all(plain[key].text == moved[key].text for key in ("shape", "spread", "calibration"))


def test_the_right_weights_cure_an_uneven_spread_and_wrong_ones_cause_it():
    X, y = simulated("uneven", 300)
    assert not bad(X, y, weights=np.exp(-X[:, 0]))
    weights = np.random.default_rng(0).lognormal(size=300)
    assert "the weight" in checked(*simulated("good", 300), weights=weights)["spread"].text


def test_a_wrong_known_sigma_is_flagged():
    assert {"predictive", "calibration"} <= bad(*simulated("good", 200), sigma=0.5)
    assert not bad(*simulated("good", 200), sigma=1)


@pytest.mark.parametrize("n", [60, residuals.MAX_ROWS + 1])
def test_residuals_and_leverage_are_those_of_statsmodels(n):
    X, y = simulated("good", n)
    post = tr.Regression(X, y, prior=tr.Flat()).solve()
    seen = residuals.diagnose(post, post.dataset()).extremes
    peer, at = sm.OLS(y, sm.add_constant(X)).fit().get_influence(), seen.rows.source_positions
    inner = peer.resid_studentized_internal
    outer = inner * np.sqrt((n - 5) / (n - 4 - inner**2))
    z = stats.norm.ppf(stats.t.cdf(outer, n - 5))
    np.testing.assert_allclose(seen.leverage, peer.hat_matrix_diag[at], rtol=1e-8)
    np.testing.assert_allclose(seen.z, z[at], rtol=1e-6 if n == 60 else 10 / n)
    assert {np.abs(z).argmax(), peer.cooks_distance[0].argmax()} <= {*at}


@pytest.mark.parametrize("n", [100, 50_000])
def test_one_row_that_sets_a_slope_is_named(n):
    X, y = simulated("good", n)
    X[77, 0] = 2000
    frame = pd.DataFrame(X, [f"r{i}" for i in range(n)], ["a", "b", "c"]).assign(y=y)
    check = checked("y ~ a + b + c", frame)["influence"]
    assert check.verdict == "bad" and "Row r77" in check.text and check.table[1][0] == "r77"


@pytest.mark.parametrize("prior", [tr.Flat(), None])
def test_a_level_with_one_row_is_named_and_spoils_no_other_check(table, prior):
    found = checked("y ~ x + z + g", table.assign(g=["d", *table.g[1:]]), prior=prior)
    assert [key for key, check in found.items() if check.verdict == "bad"] == ["influence"]
    assert "Row 0 decides" in found["influence"].text


def test_collinearity_is_between_predictors_and_not_within_one(table):
    def judged(formula, rows=table):
        return stability.collinearity(tr.Regression(formula, rows).solve())

    close = table.assign(w=table.x + table.z.to_numpy()[::-1] / 20)
    check = judged("y ~ x + w + z", close)
    peer = variance_inflation_factor(sm.add_constant(close[["x", "w", "z"]]).to_numpy(), 1)
    assert check.verdict == "bad" and dict(check.table)["x"] == f"{peer:.1f}"
    assert judged("y ~ x * w", close).verdict == "bad"
    assert judged("y ~ x + I(x**2) + x * z").verdict == "good"
    assert judged("y ~ 0 + g + x + z", table.assign(x=table.x + 2000)).verdict == "good"


def test_sensitivity_shows_the_fits_under_other_scales(table):
    X, y = table[["x", "z"]].to_numpy(), table.y.to_numpy()
    check = checked(X, y, prior=tr.Normal(sd=0.1), sigma=1)["sensitivity"]
    centred = X - X.mean(axis=0)
    ridge = [
        np.linalg.solve(centred.T @ centred + np.eye(2) / sd**2, centred.T @ y)[0]
        for sd in (0.05, 0.1, 0.2)
    ]
    assert check.verdict == "bad" and check.table[1] == ["x0", *(f"{b:.3f}" for b in ridge)]
    assert checked(X, y, prior=tr.Normal(sd=10), sigma=1)["sensitivity"].verdict == "good"


def test_memory_does_not_grow_with_a_stream():
    class Stream:
        def __init__(self, chunks):
            self.chunks = chunks

        def __iter__(self):
            for seed in range(self.chunks):
                X, y = simulated("good", 50_000, seed)
                yield pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y)

    peaks = []
    for chunks in (4, 24):
        post = tr.Regression("y ~ a + b + c", Stream(chunks)).solve()
        tracemalloc.start()
        run_checks(post, post.dataset())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 4 * 20 * 50_000  # Half of one number for each extra row.
