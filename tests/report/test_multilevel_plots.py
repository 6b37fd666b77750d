"""Plots of fits with group effects, smooths and a noise model."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special, stats

import twinreg as tr


@pytest.fixture(autouse=True)
def figures_are_closed():
    yield
    pyplot.close("all")


def one_way(levels):
    """With σ = 1, τ = 2 and 4 rows to a level, a level's mean is shrunk by 16/17."""
    rng = np.random.default_rng(0)
    g = np.arange(levels).repeat(4)
    rows = pd.DataFrame({"g": [f"${k}" for k in g], "x": np.tile([-3, -1, 1, 3], levels)})
    rows["y"] = rows.x + 2 * rng.normal(size=levels)[g] + rng.normal(size=len(g))
    known = {"sigma": 1, "group_prior": {"g": tr.GroupPrior(sd=2)}, "prior": tr.Flat()}
    post = tr.Regression("y ~ x + (1 | g)", rows, **known).solve()
    return post, rows, 16 / 17 * (rows.groupby("g").y.mean() - rows.y.mean())


def test_the_caterpillar_has_the_shrunk_means_in_order_under_their_names():
    post, _, effects = one_way(12)
    ax = tr.plots.caterpillar(post, prob=0.8)
    names = [label.get_text().lstrip("\\") for label in ax.get_yticklabels()]
    medians, places = ax.lines[1].get_xydata().T
    assert names == list(effects.sort_values(ascending=False).index)
    np.testing.assert_allclose(medians, effects[np.array(names)[places.astype(int)]], atol=1e-7)
    sd = np.sqrt(4 / 17 + 4 * 16 / 17 / 12)
    widths = [np.ptp(segment[:, 0]) for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(widths, 2 * stats.norm.ppf(0.9) * sd, rtol=1e-6)
    with pytest.raises(tr.InputError, match="'x' does not vary by 'g'"):
        tr.plots.caterpillar(post, "g", "x")


def test_many_levels_are_drawn_at_their_own_ranks():
    post, _, effects = one_way(700)
    ranks, medians = tr.plots.caterpillar(post).lines[1].get_xydata().T
    assert (len(ranks), ranks[0], ranks[-1]) == (500, 1, 700)
    np.testing.assert_allclose(medians, np.sort(effects)[ranks.astype(int) - 1], atol=1e-7)


def test_the_fit_takes_group_effects_out_of_the_points():
    post, rows, effects = one_way(12)
    points = tr.plots.fit(post, "x").collections[-1].get_offsets()
    np.testing.assert_allclose(points[:, 1], rows.y - rows.g.map(effects), atol=1e-7)


def test_each_level_has_the_band_of_its_own_sigma(table):
    table = table.assign(y=(table.y - table.y.mean()) * np.where(table.g == "b", 5, 1))
    post = tr.Regression("y ~ g", table, prior=tr.Flat(), noise=tr.SigmaBy("g")).solve()
    widths = [np.ptp(x[:, 1]) for x in tr.plots.fit(post, "g").collections[1].get_segments()]
    n, sd = table.groupby("g").y.size(), table.groupby("g").y.std()
    np.testing.assert_allclose(
        widths, 2 * stats.t.ppf(0.975, n - 1) * sd * (1 + 1 / n) ** 0.5, 1e-3
    )


def test_a_smooth_is_the_centred_prediction_and_no_basis_column_is_drawn(table):
    table = table.assign(y=table.y + 3 * np.sin(2 * table.x) * (table.g == "b"))
    post = tr.Regression("y ~ s(x, by=g, k=8) + z", table).solve()
    ax, rows = tr.plots.smooth(post, "x"), table[table.g == "b"]
    grid, curve = ax.lines[1].get_xydata().T
    new = pd.DataFrame({"x": [*grid, *rows.x], "g": "b", "z": 0.0})
    mean = post.predict(new)["mean"].to_numpy()
    np.testing.assert_allclose(curve, mean[:200] - mean[200:].mean(), atol=1e-3)
    draws = post.predict_draws(new, noise=False).to_numpy()
    centred = draws[:, 100] - draws[:, 200:].mean(axis=1)
    vertices = ax.collections[2].get_paths()[0].vertices
    low, high = np.sort(vertices[vertices[:, 0] == grid[100], 1])
    assert (
        stats.binomtest(int(np.sum((low < centred) & (centred < high))), 4000, 0.95).pvalue > 1e-3
    )
    assert [text.get_text() for text in ax.get_legend().texts] == [*"abc"]
    names = [label.get_text() for label in tr.plots.forest(post).get_yticklabels()]
    assert "z" in names and not any("s(" in name for name in names)
    with pytest.raises(tr.InputError, match="'z' is no smooth"):
        tr.plots.smooth(post, "z")


def test_a_smooth_by_a_number_is_drawn_at_its_quartiles_with_each_point_once(table):
    ax = tr.plots.smooth(tr.Regression("y ~ s(x, by=z, k=4)", table).solve())
    values = [float(text.get_text()) for text in ax.get_legend().texts]
    np.testing.assert_allclose(values, table.z.quantile([0.25, 0.75]), atol=0.1)
    points = np.vstack([drawn.get_offsets() for drawn in ax.collections[1::2]])
    np.testing.assert_array_equal(np.sort(points[:, 0]), np.sort(table.x))


def test_each_learned_scale_gives_its_own_prior(table):
    scales = {"x": tr.Normal(sd=tr.HalfNormal(5)), "z": tr.Normal(sd=tr.HalfNormal(0.5))}
    post = tr.Regression("y ~ x + z", table, prior=scales).solve()
    # The density of a product of two Normals is K₀(|β|/s)/(πs).

    grid, prior = tr.plots.prior_posterior(post, "x").lines[1].get_xydata().T
    np.testing.assert_allclose(prior[-100:], special.k0(grid[-100:] / 5) / (5 * np.pi), rtol=1e-4)
