"""Categories with many levels and sparse X, against dense formulas and statsmodels."""

import pickle
import tracemalloc
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from dense import Dense
from scipy import sparse, stats

import twinreg as tr
from twinreg.analytic import refits
from twinreg.formula import layout
from twinreg.formula.design import Design
from twinreg.problem.stats.level_scatter import LevelScatter
from twinreg.workflow.diagnosis import residuals, stability

LEVELS = 60
SIGMAS = (-1.2, 1.2, 0.02)


@cache
def panel(n=420, levels=LEVELS, alone=(0, 7, 8)):
    """Unbalanced and weighted. The levels `alone` have one row each, and they come first."""
    rng = np.random.default_rng(3)
    others = np.setdiff1d(np.arange(levels), alone)
    drawn = rng.choice(others, n - len(alone) - 2 * len(others), p=others / others.sum())
    g = np.concatenate([alone, others, others, drawn]).astype(int)
    x, z, w = rng.normal(size=n) + g / levels, rng.normal(size=n), rng.uniform(0.3, 3, n)
    y = 5 + x - z + rng.normal(size=levels)[g] + rng.normal(size=n) / np.sqrt(w)
    columns = {"g": g, "h": rng.integers(0, 12, n), "size": rng.normal(3, 1, levels)[g]}
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w, **columns})


def dummies(table, name="g", first=1):
    return np.eye(LEVELS if name == "g" else 12)[table[name]][:, first:]


DESIGNS = {
    "y ~ x + C(g) + z": lambda t: [np.ones(len(t)), t.x, dummies(t), t.z],
    "y ~ 0 + C(g) + x": lambda t: [dummies(t, first=0), t.x],
    "y ~ C(g)": lambda t: [np.ones(len(t)), dummies(t)],
    "y ~ C(h) + C(g) + x + C(h):z": lambda t: [
        np.ones(len(t)),
        *(dummies(t, "h"), dummies(t), t.x, dummies(t, "h", 0) * t[["z"]].to_numpy()),
    ],
    "y ~ x + size + C(g)": lambda t: [np.ones(len(t)), t.x, t["size"], dummies(t)],
    "y ~ 0 + size + C(g)": lambda t: [t["size"], dummies(t, first=0)],
}
FORMULA, *_, ALIASED, ALIASED_WITHOUT_INTERCEPT = DESIGNS
FULL_RANK = list(DESIGNS)[:4]


def design(formula, table):
    return np.column_stack(DESIGNS[formula](table))


def fit(formula=FORMULA, table=None, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*exactly collinear")
        table = panel() if table is None else table
        return tr.Regression(formula, table, weights="w", **options).solve()


def weak_precision(X, y, w, intercept):
    """XᵀWX/S_yy after centring, and n/S_yy on the null space of the standardised columns."""
    first = int(intercept)
    H, y = (a - first * np.average(a, 0, w) for a in (X[:, first:], y))
    gram = (H.T * w) @ H
    units = np.sqrt(np.diag(gram) / len(y))
    values, vectors = np.linalg.eigh(gram / np.outer(units, units))
    null = vectors[:, values < 1e-8].T * units
    return np.pad(gram + len(y) * null.T @ null, (first, 0)) / (w @ y**2)


def brute_force(formula, table, without=None, sigmas=SIGMAS):
    X, y, w = design(formula, table), table.y.to_numpy(), table.w.to_numpy()
    precision, kept = weak_precision(X, y, w, "~ 0" not in formula), np.arange(len(y)) != without
    zero = np.zeros(X.shape[1])
    return Dense(X[kept], y[kept], w[kept], zero, precision, tr.Jeffreys(), sigmas=sigmas)


def leverages(X, w, at):
    return np.sum((at @ np.linalg.pinv(X * np.sqrt(w)[:, None], rcond=1e-10)) ** 2, axis=1)


def assert_close(found, expected, tolerance=1e-9):
    expected = np.asarray(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.fixture
def no_dense_factor(monkeypatch):
    monkeypatch.setattr(LevelScatter, "factor", lambda _: pytest.fail("The factor was built."))


@pytest.mark.usefixtures("no_dense_factor")
class TestAbsorbed:
    @pytest.mark.parametrize("formula", FULL_RANK)
    def test_a_flat_prior_is_weighted_least_squares(self, formula):
        table, post = panel(), fit(formula, prior=tr.Flat())
        X, summary, bands = design(formula, table), post.summary(), post.predict(table)
        wls = sm.WLS(table.y.to_numpy(), X, table.w.to_numpy()).fit()
        assert_close(summary["mean"], wls.params)
        assert_close(summary[["lower", "upper"]], wls.conf_int())
        assert_close(post.cov, wls.cov_params() * wls.df_resid / (wls.df_resid - 2))
        theirs = wls.get_prediction(X, weights=table.w.to_numpy())
        assert_close(bands[["mean_lower", "mean_upper"]], theirs.conf_int())
        assert_close(bands[["lower", "upper"]], theirs.conf_int(obs=True))
        assert_close(post.residuals, wls.resid)
        y, w, zero = table.y.to_numpy(), table.w.to_numpy(), np.zeros(X.shape[1])
        truth = Dense(X, y, w, zero, np.diag(zero), tr.Jeffreys(), sigmas=SIGMAS)
        assert post.log_evidence == pytest.approx(truth.log_evidence, abs=1e-8)

    @pytest.mark.parametrize("formula", DESIGNS)
    def test_the_default_prior_matches_brute_force(self, formula):
        table, post, truth = panel(), fit(formula), brute_force(formula, panel())
        assert_close(post.mean, truth.mean)
        np.testing.assert_allclose(post.sd, np.sqrt(np.diag(truth.cov)), rtol=1e-8)
        assert_close(post.cov, truth.cov)
        assert post.log_evidence == pytest.approx(truth.log_evidence, abs=1e-8)
        new = table.iloc[[0, 1, 200]].assign(size=[table["size"][0], 9.0, 1.0])
        bands = post.predict(new)
        for row, upper, w in zip(design(formula, new), bands["upper"], new.w, strict=True):
            assert truth.cdf(row, upper, 1 / w) == pytest.approx(0.975, abs=1e-8)

    @pytest.mark.parametrize("formula", [FORMULA, ALIASED, ALIASED_WITHOUT_INTERCEPT])
    def test_draws_have_the_mean_and_covariance(self, formula):
        truth, count = brute_force(formula, panel()), 20_000
        beta = fit(formula).solution.draw(1, count, seed=1).beta[0]
        white = np.linalg.solve(np.linalg.cholesky(truth.cov), (beta - truth.mean).T)
        assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(count)
        errors = (np.cov(white) - np.eye(len(white))) / np.sqrt(1 + np.eye(len(white)))
        assert np.abs(errors).max() < 5 / np.sqrt(count)

    @pytest.mark.parametrize("prior", [None, tr.Flat()])
    def test_a_distant_origin_costs_no_digits(self, prior):
        near = panel().assign(x=np.round(panel().x * 1024) / 1024)
        far = near.assign(x=near.x + 2.0**30)
        one, two = fit(table=near, prior=prior), fit(table=far, prior=prior)
        assert_close(two.summary()[1:], one.summary()[1:], 1e-12)
        assert_close(two.predict(far).iloc[:, :7], one.predict(near).iloc[:, :7], 1e-12)

    def test_a_predictor_that_is_constant_within_levels_is_named(self):
        with pytest.raises(tr.InputError, match=r"'size', 'C\(g\).* exactly collinear"):
            fit(ALIASED, prior=tr.Flat())
        with pytest.warns(tr.TwinregWarning, match="Columns 'size', "):
            post = tr.Regression(ALIASED, panel()).solve()
        with pytest.warns(tr.TwinregWarning, match="only the prior does"):
            assert post.combine([{"x": 1}, {"size": 1}]).prior_only.tolist() == [False, True]
        moved = panel().iloc[[50, 50]].assign(size=panel()["size"][50] + np.array([0, 1e-3]))
        assert post.predict(moved)["extrapolated"].tolist() == [False, True]

    def test_an_exact_fit_is_the_limit_of_no_noise(self):
        table = panel().assign(y=lambda t: 2 * t.x + t.g)
        with pytest.warns(tr.TwinregWarning, match="The fit is exact"):
            post = fit(table=table)
        assert_close(post.mean, np.r_[0, 2, 1:LEVELS, 0], 1e-12)
        assert not post.sd.any()

    @pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + C(g) + x", ALIASED])
    def test_leave_one_out_matches_refits_beside_an_outlier(self, formula):
        table = panel().assign(y=lambda t: t.y + 300 * (t.index == 100))
        post, sigmas = fit(formula, table), (-1.2, 4, 0.02)
        found, whole = post.left_out(post.dataset()), brute_force(formula, table, sigmas=sigmas)
        for i in (1, 100, 200):
            without, row = brute_force(formula, table, i, sigmas), design(formula, table)[i]
            expected = whole.log_evidence - without.log_evidence
            assert found.log_density[i] == pytest.approx(expected, rel=1e-8)
            assert found.mean[i] == pytest.approx(row @ without.mean, abs=1e-7)
            pit = without.cdf(row, table.y[i], 1 / table.w[i])
            assert found.pit[i] == pytest.approx(pit, abs=1e-8)

    def test_the_only_row_of_a_level_needs_no_refit_where_the_noise_is_slight(self):
        table = panel().assign(y=lambda t: t.y + 100 * t.g)
        whole, without = (brute_force(FORMULA, table, i) for i in (None, 1))
        expected = whole.log_evidence - without.log_evidence
        assert fit(table=table).loo().elpd_i[1] == pytest.approx(expected, abs=1e-6)

    def test_means_and_effects_average_the_line(self):
        formula, table = "y ~ C(g) + x + I(x**3) + C(h)", panel()
        post, ones = fit(formula, prior=tr.Flat()), np.ones(len(table))
        X = np.column_stack([ones, dummies(table), table.x, table.x**3, dummies(table, "h")])
        wls = sm.WLS(table.y.to_numpy(), X, table.w.to_numpy()).fit()
        means = np.tile(X.mean(axis=0), (LEVELS, 1))
        means[:, 1:LEVELS] = np.eye(LEVELS)[:, 1:]
        slope = np.r_[np.zeros(LEVELS), 1, 3 * np.mean(table.x**2), np.zeros(11)]
        for found, C in [
            (post.means("g"), means),
            (post.effect("g"), means[1:] - means[0]),
            (post.effect("x"), slope[None]),
        ]:
            assert_close(found.summary()[["lower", "upper"]], wls.t_test(C).conf_int(), 1e-8)
        assert_close(
            post.effect("x").draws(5), post.solution.draw(1, 5, 0).beta[0] @ slope[:, None]
        )

    def test_r_squared_is_the_share_of_the_line(self):
        table, post = panel(), fit()
        draws = post.reference_draws
        line = design(FORMULA, table) @ draws.beta.reshape(draws.sigma.size, -1).T
        variance = table.w.to_numpy() @ (line - np.average(line, 0, table.w)) ** 2 / (len(line) - 1)
        assert post.r2.mean() == pytest.approx(
            np.mean(variance / (variance + draws.sigma.ravel() ** 2))
        )

    def test_incomplete_rows_to_predict_are_nan(self):
        new = panel()[:4].assign(x=[np.nan, 1.0, np.nan, 2.0])
        expected = design(FORMULA, new) @ brute_force(FORMULA, panel()).mean
        np.testing.assert_allclose(fit().predict(new)["mean"], expected, rtol=1e-9)
        assert fit().predict(new[:1])["mean"].isna().all()

    @pytest.mark.parametrize("formula", [FORMULA, FULL_RANK[-1], ALIASED])
    def test_streams_updates_and_copies_equal_one_fit(self, formula, tmp_path):
        table, truth = panel(), brute_force(formula, panel())
        by_level = table.sort_values("g")
        streamed = fit(formula, [by_level[start : start + 50] for start in range(0, 420, 50)])
        fit(formula, table[:250]).save(tmp_path / "first.nc")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*exactly collinear")
            loaded = tr.load(tmp_path / "first.nc").update(table[250:])
            updated = fit(formula, table[:250]).update(table[250:])
        for post in (streamed, loaded, updated, pickle.loads(pickle.dumps(streamed))):
            assert_close(post.mean, truth.mean)
            assert_close(post.cov, truth.cov)
        X = design(formula, table)
        largest = leverages(X, table.w.to_numpy(), X).max()
        assert streamed.model.leverage_limit.largest == pytest.approx(largest)
        assert updated.model.leverage_limit.largest == pytest.approx(largest)

    def test_an_update_without_the_rows_shrinks_their_leverage(self):
        table = panel(alone=())
        old, both = design(FORMULA, table[:200]), design(FORMULA, pd.concat([table[:200], table]))
        w = np.r_[table.w[:200], table.w]
        ratios = np.linalg.solve((both.T * w) @ both, (old.T * w[:200]) @ old)
        bound = leverages(old, w[:200], old).max() * np.linalg.eigvals(ratios).real.max()
        post = pickle.loads(pickle.dumps(fit(table=table[:200]))).update(table)
        assert bound > leverages(both, w, both).max()
        assert post.model.leverage_limit.largest == pytest.approx(bound)

    def test_rows_that_have_moved_to_other_levels_are_refused(self):
        swapped = panel().assign(g=lambda t: t.g.replace({7: 8, 8: 7}), w=1.0)
        with pytest.raises(tr.InputError, match="the values differ"):
            fit(table=panel().assign(w=1.0)).loo(swapped)

    def test_the_most_levels_need_no_matrix_of_levels_by_levels(self, tmp_path):
        table = panel(30_000, 10_000)
        tracemalloc.start()
        post = fit(table=table)
        summary, bands, means = post.summary(), post.predict(), post.means("g").summary()
        post.loo()
        post.save(tmp_path / "fit.nc")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * 10_000**2 / 2
        assert (len(bands), len(means)) == (30_000, 10_000)
        weighted = table[["x", "z", "y"]].mul(table.w, axis=0).groupby(table.g).transform("sum")
        centres = weighted.div(table.groupby("g").w.transform("sum"), axis=0)
        within = table[["x", "z", "y"]] - centres
        slopes = sm.WLS(within.y, within[["x", "z"]], table.w).fit().params
        total = table.w @ (table.y - np.average(table.y, weights=table.w)) ** 2
        shrinkage = total / (total + post.sigma.mean() ** 2 + post.sigma.std() ** 2)
        assert_close(summary["mean"][["x", "z"]], shrinkage * slopes)


@pytest.mark.parametrize("prior", [tr.Flat(), {"x": tr.Normal(sd=1e9), ".": tr.Flat()}])
def test_a_row_that_alone_determines_a_flat_coefficient_is_nan_without_a_refit(prior, monkeypatch):
    table, tried, check = panel(), [], refits.with_statistics
    monkeypatch.setattr(refits, "with_statistics", lambda *given: tried.append(1) or check(*given))
    with pytest.warns(tr.TwinregWarning, match="NaN at rows 0, 1 and 2"):
        found = fit(prior=prior).loo().elpd_i.to_numpy()
    assert len(tried) == isinstance(prior, dict)  # The baseline has no column of its own.
    root = np.sqrt(table.w.to_numpy())
    ols = sm.OLS(root * table.y.to_numpy(), root[:, None] * design(FORMULA, table)).fit()
    h, e = ols.get_influence().hat_matrix_diag[3:], ols.resid[3:]
    scale = np.sqrt((ols.ssr - e**2 / (1 - h)) / (ols.df_resid - 1) / (1 - h))
    expected = stats.t.logpdf(e / (1 - h), ols.df_resid - 1, scale=scale) + np.log(root[3:])
    assert_close(found[3:], expected, 1e-8)


def assert_matches_ridge(post, X, table, new, data=None):
    """Under N(0, 2²) on the slopes, with σ = 1."""
    y, w = table.y.to_numpy(), table.w.to_numpy()
    cov = np.linalg.inv((X.T * w) @ X + np.diag(np.arange(X.shape[1]) > 0) / 4)
    mean, variances = cov @ X.T @ (w * y), np.sum(X @ cov * X, axis=1)
    assert_close(post.mean, mean)
    assert_close(post.cov, cov)
    bands = post.predict(new, weights=w)
    assert_close(bands[["mean", "mean_sd"]], np.column_stack([X @ mean, np.sqrt(variances)]))
    assert post.model.leverage_limit.largest == pytest.approx(leverages(X, w, X).max())
    slack = 1 - w * variances
    expected = stats.norm.logpdf((y - X @ mean) / slack, scale=1 / np.sqrt(w * slack))
    assert_close(post.loo(data).elpd_i, expected)


RIDGE = {"prior": tr.Normal(sd=2), "sigma": 1}


@pytest.mark.parametrize("formula", [FORMULA, FULL_RANK[-1], ALIASED])
def test_another_prior_builds_the_dense_factor(formula):
    table = panel().assign(x=lambda t: t.x + 10)
    assert_matches_ridge(fit(formula, table, **RIDGE), design(formula, table), table, table)


@pytest.mark.parametrize("streamed", [False, True])
def test_slopes_by_level_are_sparse_with_no_category_to_absorb(streamed):
    table = panel(2000)
    X = np.column_stack([np.ones(2000), table.z, dummies(table, first=0) * table[["x"]].to_numpy()])
    post = fit("y ~ z + C(g):x", [table[:900], table[900:]] if streamed else table, **RIDGE)
    assert_matches_ridge(post, X, table, table)


def test_ridge_builds_the_dense_factor():
    table, X = panel(), design(FORMULA, panel())
    expected = np.linalg.solve(X.T @ X + 3 * np.diag(np.arange(X.shape[1]) > 0), X.T @ table.y)
    assert_close(tr.ridge(FORMULA, table, lam=3).predict(table), X @ expected)


def test_a_fit_saved_with_its_dense_factor_takes_sparse_rows(monkeypatch, tmp_path):
    table = panel()
    with monkeypatch.context() as patch:
        patch.setattr(layout, "MANY_ZEROS", LEVELS)
        fit(table=table[:250], **RIDGE).save(tmp_path / "dense.nc")
    post = tr.load(tmp_path / "dense.nc")
    assert post.problem.stats.absorbed is None
    assert_matches_ridge(post, design(FORMULA, table[:250]), table[:250], table[:250], table[:250])
    assert_close(post.update(table[250:]).mean, fit(**RIDGE).mean)


def test_a_stated_level_with_no_rows_keeps_its_prior():
    table = panel().query("g != 30")
    post = fit(f"y ~ x + C(g, levels={list(range(LEVELS))}) + z", table, **RIDGE)
    assert_matches_ridge(post, design(FORMULA, table), table, table)


def test_nested_categories_are_found_to_be_collinear():
    table = panel(2000).assign(h=lambda t: t.g // 5)
    with pytest.raises(tr.InputError, match=r"'C\(h\)\[T.1\]'.* exactly collinear"):
        fit("y ~ x + C(h) + C(g)", table, prior=tr.Flat())


def sparse_columns(table, first):
    return np.column_stack([table.x + 10, dummies(table, first=first), table.z * (table.h == 0)])


@pytest.mark.parametrize(("kind", "first"), [(sparse.csr_array, 1), (sparse.csc_matrix, 0)])
def test_a_sparse_x_gives_the_dense_answer(kind, first):
    table = panel(2000)
    H, y, w = sparse_columns(table, first), table.y.to_numpy(), table.w.to_numpy()
    post = tr.Regression(kind(H[:1500]), y[:1500], weights=w[:1500], **RIDGE).solve()
    post = post.update(kind(H[1500:]), y[1500:], weights=w[1500:])
    assert_matches_ridge(post, sm.add_constant(H), table, kind(H))


def test_a_sparse_x_may_have_missing_values():
    table = panel(2000)
    H, y = sparse_columns(table, 1), table.y.to_numpy()
    H[500, 9] = np.nan
    with pytest.warns(tr.TwinregWarning, match="Dropped 1 of 2,000 rows.*x9"):
        post = tr.Regression(sparse.csr_array(H), y, prior=tr.Flat()).solve()
    ols = sm.OLS(y, np.column_stack([np.ones(2000), H]), missing="drop").fit()
    assert_close(post.mean, ols.params)
    assert_close(post.effect("x0", values=(0, 2)).summary()["mean"], [2 * ols.params[1]])
    found = post.predict(sparse.csr_array(H))["mean"]
    np.testing.assert_allclose(found, ols.params[0] + H @ ols.params[1:], rtol=1e-9)


def test_a_tall_sparse_x_is_never_dense():
    rng, (n, p) = np.random.default_rng(0), (60_000, 300)
    X = sparse.random_array((n, p), density=0.005, format="csr", rng=rng)
    y = X @ rng.normal(size=p) + rng.normal(size=n)
    tracemalloc.start()
    post = tr.Regression(X, y, prior=tr.Flat(), intercept=None).solve()
    found = post.predict(X)["mean"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * p / 2
    assert_close(found, X @ np.linalg.solve((X.T @ X).toarray(), X.T @ y))


@pytest.mark.parametrize(
    ("more", "options"), [("s(x)", {}), ("(1 | h)", {}), ("x", {"noise": tr.SigmaBy("h")})]
)
def test_too_many_levels_for_a_multilevel_fit_are_refused_at_once(more, options, monkeypatch):
    monkeypatch.setattr(Design, "matrix", lambda *_: pytest.fail("The design was built."))
    with pytest.raises(tr.InputError, match=r"at most 500 columns.*\(1 \| g\)"):
        tr.Regression(f"y ~ C(g) + {more}", panel(2000, 600), **options)


def test_compare_keeps_the_rows_sparse(monkeypatch):
    fits = {formula: fit(formula) for formula in (FORMULA, "y ~ C(g)")}
    monkeypatch.setattr(layout.Layout, "matrix", lambda *_: pytest.fail("The rows were dense."))
    evidence = [brute_force(FORMULA, panel()).log_evidence]
    assert_close(tr.compare(fits)["log_evidence"][:1], evidence)


def test_inflation_factors_are_fox_and_monettes():
    table = panel().assign(z=lambda t: t["size"] + t.z / 5, w=1.0)
    check = stability.collinearity(post := fit(table=table))
    assert post.residuals.equals(fit(table=table).residuals)  # The check has changed nothing.
    R = np.corrcoef(design(FORMULA, table)[:, 1:].T)
    for name, own in {"x": [0], "g": np.arange(1, LEVELS), "z": [LEVELS]}.items():
        rest = np.setdiff1d(np.arange(len(R)), own)
        gvif = np.linalg.det(R[own][:, own]) * np.linalg.det(R[rest][:, rest]) / np.linalg.det(R)
        assert dict(check.table)[name] == f"{gvif ** (1 / len(own)):.1f}"


def test_checks_of_many_rows_find_an_outlier_without_dense_rows(monkeypatch):
    table = panel(6000).assign(y=lambda t: t.y + 30 * (t.index == 4321))
    post = fit(table=table)
    monkeypatch.delattr(layout.Layout, "matrix")
    found = residuals.diagnose(post, post.dataset())
    assert found.extremes.rows.source_positions[found.is_outlier].tolist() == [4321]
