import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import twinreg as tr


@pytest.fixture(autouse=True)
def settings_are_left_alone():
    pyplot.close(pyplot.figure())
    before = dict(matplotlib.rcParams)
    yield
    pyplot.close("all")
    assert dict(matplotlib.rcParams) == before


@pytest.fixture(scope="module")
def pair():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 2)) @ [[1, 0.5], [0, 1]]
    return X, X @ [1.5, 0.3] + rng.normal(size=30)


def line(ax, label):
    return next(one for one in ax.lines if one.get_label().startswith(label)).get_xydata().T


def edges(band, x):
    vertices = band.get_paths()[0].vertices
    heights = vertices[vertices[:, 0] == x, 1]
    return heights.min(), heights.max()


def test_the_fit_has_the_predicted_bands_and_adjusted_points(table):
    post = tr.Regression("y ~ x + z + g", table).solve()
    given = pyplot.figure().add_subplot()
    ax = tr.plots.fit(post, "x", at={"z": 2.0, "g": "b"}, prob=0.8, curves=7, ax=given)
    x, y = ax.lines[-1].get_xydata()[0]
    expected = post.predict(table[:1].assign(x=x, z=2.0, g="b"), prob=0.8).iloc[0]
    inner, outer, points = ax.collections
    assert ax is given and len(ax.lines) == 8
    assert y == pytest.approx(expected["mean"])
    assert edges(inner, x) == pytest.approx((expected["mean_lower"], expected["mean_upper"]))
    assert edges(outer, x) == pytest.approx((expected["lower"], expected["upper"]))
    rows = table[table.g == "b"]
    adjusted = rows.y + float(post.mean.sel(coef="z")) * (2 - rows.z)
    np.testing.assert_allclose(points.get_offsets(), np.column_stack([rows.x, adjusted]))


@pytest.mark.parametrize("terms", ["C(k)", "C(k) + k:z"])
def test_a_level_that_is_a_number_selects_its_points(table, terms):
    table = table.assign(k=np.arange(150) % 3 + 4)
    post = tr.Regression(f"y ~ x + {terms}", table).solve()
    points = tr.plots.fit(post, "x", at={"k": 5}).collections[-1].get_offsets()
    np.testing.assert_array_equal(points[:, 0], table.x[table.k == 5])
    assert len(tr.plots.fit(post, "k").collections[-1].get_offsets()) == 150


def test_a_category_that_is_only_compared_is_drawn_by_level(table):
    post = tr.Regression("y ~ I(g == 'b')", table, prior=tr.Flat()).solve()
    rest, b = table.y.groupby(table.g == "b").mean()
    np.testing.assert_allclose(tr.plots.fit(post).lines[0].get_ydata(), [rest, b, rest])


def test_a_fit_through_a_basis_is_numpys_polynomial(table):
    x, y, basis = table.x.to_numpy(), table.y.to_numpy(), tr.Polynomial(3)
    found = tr.least_squares(basis(x), y)
    ax = tr.plots.fit(found, x, basis=basis, data=(basis(x), y), span=(-1, 7))
    grid, curve = ax.lines[0].get_xydata().T
    assert (grid[0], grid[-1]) == (-1, 7)
    np.testing.assert_allclose(curve, np.polyval(np.polyfit(x, y, 3), grid), atol=1e-8)
    with pytest.raises(tr.InputError, match="does not give the columns"):
        tr.plots.fit(found, x[::-1], basis=basis, data=(basis(x), y))


def test_the_forest_holds_students_intervals(pair):
    X, y = pair
    H = np.column_stack([np.ones(30), X])
    beta, rss = np.linalg.lstsq(H, y)[:2]
    scale = np.sqrt(rss / 27 * np.diag(np.linalg.inv(H.T @ H)))
    ax = tr.plots.forest(tr.Regression(X, y, prior=tr.Flat()).solve(), prob=0.9)
    drawn = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(drawn.T, stats.t.interval(0.9, 27, beta[1:], scale[1:]))


def test_a_standardised_forest_scales_numbers_but_not_levels(table):
    post = tr.Regression("y ~ z + g", table).solve()
    medians = tr.plots.forest(post, standardize=True).lines[-1].get_xdata()
    np.testing.assert_allclose(medians, post.summary()["median"][1:] * [table.z.std(ddof=0), 1, 1])


@pytest.mark.parametrize("solver", [tr.ridge, tr.lasso])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_ellipse_touches_the_penalty_at_the_solution(pair, solver, standardize):
    X, y = pair[0] * [1, 2], pair[1]
    found = solver(X, y, 20.0, standardize=standardize)
    beta, centred = found.coef.to_numpy()[1:], X - X.mean(axis=0)
    _, ellipse, _, outline = tr.plots.contours(found).collections
    for drawn in (ellipse, outline):
        assert np.linalg.norm(drawn.get_paths()[0].vertices - beta, axis=1).min() < 0.01
    rss = np.sum((y - y.mean() - outline.get_paths()[0].vertices @ centred.T) ** 2, axis=1)
    assert rss.min() == pytest.approx(found.rss, rel=0.01)


def test_densities_are_those_of_the_conjugate_formula(pair):
    X, y = pair
    post = tr.Regression(X, y, prior=tr.Normal(0.5, 0.3), sigma=1, intercept=None).solve()
    cov = np.linalg.inv(X.T @ X + np.eye(2) / 0.09)
    mean = cov @ (X.T @ y + 0.5 / 0.09)
    ax, draws = tr.plots.prior_posterior(post, "x1"), post.to_datatree(groups=())
    for label, normal in (("posterior", (mean[1], cov[1, 1] ** 0.5)), ("prior", (0.5, 0.3))):
        at, density = line(ax, label)
        np.testing.assert_allclose(density, stats.norm.pdf(at, *normal), rtol=1e-6)
    at, density = line(tr.plots.twins(post, draws), "analytic")
    np.testing.assert_allclose(density, stats.norm.pdf(at, mean[0], cov[0, 0] ** 0.5), rtol=1e-6)
    # A prior on σ that pins it leaves the same posterior, which is then found by quadrature.
    pinned = tr.SqrtInverseGamma(1e6, 1e6)
    mixture = tr.Regression(X, y, prior=tr.Normal(0.5, 0.3), sigma=pinned, intercept=None).solve()
    exact, smoothed = (tr.plots.twins(one, draws, ["x0", "x1"]) for one in (post, mixture))
    regions = [ellipse.get_xydata() for ellipse in exact.lines[:3]]
    regions += [contour.get_paths()[0].vertices for contour in smoothed.collections[1:]]
    for region, share in zip(regions, 2 * (0.99, 0.9, 0.5), strict=True):
        gaps = region - mean
        radii = np.sqrt(np.sum(gaps @ np.linalg.inv(cov) * gaps, axis=1))
        np.testing.assert_allclose(radii, stats.chi.ppf(share, 2), rtol=0.03)


def test_an_exact_laplace_density_keeps_its_corner():
    x, y = np.array([-1.0, 1.0]), np.array([-0.5, 0.5])
    post = tr.Regression(x, y, prior=tr.Laplace(0.2), sigma=1).solve()
    at, density = line(tr.plots.prior_posterior(post), "posterior")
    shape = np.exp(-((at - 0.5) ** 2) - np.abs(at) / 0.2)
    np.testing.assert_allclose(density / density[0], shape / shape[0], rtol=0.01)


def test_curves_over_lam_show_the_results_own_numbers(pair):
    X, y = pair
    cv = tr.cross_validate(X, y, "lasso")
    order = np.argsort(cv.lams)
    ax = tr.plots.cross_validation(cv)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), cv.mse[order])
    assert line(ax, "best")[0, 0] == cv.best and line(ax, "within")[0, 0] == cv.best_1se
    np.testing.assert_array_equal(line(tr.plots.path(cv), "x1")[1], cv.path.sel(coef="x1")[order])
    risk = tr.risk(X, [0.5, 0.3], 2.0, [0, 1, 10, 100])
    ax = tr.plots.risk(risk)
    np.testing.assert_allclose(line(ax, "bias")[1] + line(ax, "variance")[1], risk.mse)
    assert ax.get_xlim()[0] <= 0
    slow = tr.lasso(X, y, 5.0, method="subgradient")
    excess = tr.plots.descent(slow).lines[0].get_ydata()
    assert excess[0] == slow.history[0] - slow.history[-1] and (np.diff(excess) <= 0).all()


def test_the_comparison_is_measured_from_the_best(table):
    compared = tr.compare({f: tr.Regression(f, table).solve() for f in ("y ~ x", "y ~ x + z")})
    points = tr.plots.comparison(compared).collections[-1].get_offsets()
    np.testing.assert_allclose(points[:, 0], compared["elpd_diff"])
    behind = tr.plots.comparison(compared, "log_evidence").collections[-1].get_offsets()[0, 0]
    assert behind == pytest.approx(-np.log(compared["probability"]).diff().iloc[1])


def test_an_intercept_at_the_means_is_drawn_where_its_prior_is(table):
    intercept = tr.Normal(50, 100, at_means=True)
    post = tr.Regression("y ~ I(x + 40)", table, intercept=intercept).solve()
    posterior, prior = tr.plots.prior_posterior(post, "Intercept").lines
    assert np.median(posterior.get_xdata()) == pytest.approx(table.y.mean(), abs=0.01)
    np.testing.assert_allclose(prior.get_ydata(), stats.norm(50, 100).pdf(prior.get_xdata()))


def test_names_are_never_read_as_mathematics(table):
    names = [r"$\nonsense{$", "_cost in $"]
    X = table[["x", "z"]].set_axis(names, axis=1)
    post = tr.Regression(X, table.y).solve()
    for ax in (
        tr.plots.fit(post, label=names[1]),
        tr.plots.forest(post),
        tr.plots.path(tr.cross_validate(X, table.y)),
        tr.plots.contours(post),
    ):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(svg := io.StringIO(), format="svg")
        assert all(f"{name}</text>" in svg.getvalue() for name in names)


def test_what_cannot_be_drawn_is_refused_by_name(table):
    post, fit = tr.Regression("y ~ x + g", table).solve(), tr.ridge("y ~ x", table, 1.0)
    for draw, message in [
        (lambda: tr.plots.fit(post, "xx"), "Did you mean 'x'"),
        (lambda: tr.plots.fit(post, at={"gg": "a"}), "Did you mean 'g'"),
        (lambda: tr.plots.fit(post, at={"g": "d"}), "'d'"),
        (lambda: tr.plots.fit(post, span=3), "span"),
        (lambda: tr.plots.fit(post, span=("a", "b")), "takes finite numbers"),
        (lambda: tr.plots.fit(post, at=["g"]), "a dict"),
        (lambda: tr.plots.fit(fit), "data="),
        (lambda: tr.plots.forest(post, ["w"]), "no coefficient"),
        (lambda: tr.plots.contours(post), "exactly two slopes"),
        (lambda: tr.plots.descent(fit), "subgradient"),
        (lambda: tr.plots.path(fit), "cross_validate"),
    ]:
        with pytest.raises(tr.InputError, match=message):
            draw()
