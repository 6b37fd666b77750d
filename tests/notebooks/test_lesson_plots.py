"""The teaching pictures show the quantities that they claim to."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import twinreg as tr

X = np.array([-1.0, 0.2, 0.5, 2.0, 3.0])
Y = np.array([0.3, 1.0, 0.4, 2.5, 2.2])
H = np.column_stack([np.ones(5), X])


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("rows", [2, 5])
def test_the_projection_has_an_upright_residual_of_the_right_length(ax, rows):
    residual = Y[:rows] - H[:rows] @ np.linalg.lstsq(H[:rows], Y[:rows])[0]
    foot, tip = tr.plots.projection(H[:rows], Y[:rows], ax=ax).lines[0].get_xydata()
    assert tip - foot == pytest.approx([0, np.linalg.norm(residual)])


def test_a_basis_has_one_curve_for_each_column(ax):
    lines = tr.plots.basis(tr.Polynomial(3), (0, 2), ax=ax).lines
    assert [line.get_ydata()[-1] for line in lines] == [2, 4, 8]


def test_estimates_are_drawn_around_the_truth(ax):
    tr.plots.estimates({"a": H, "b": 2 * H}, [1, 2], ax=ax)
    assert np.array_equal(ax.collections[1].get_offsets(), 2 * H)
    assert ax.lines[0].get_xydata().tolist() == [[1, 2]]


def test_the_narrowing_regions_hold_their_shares_of_the_dense_posterior():
    counts, axes = [0, 1, 5], Figure().subplots(2, 3)
    tr.plots.narrowing(X, Y, tr.Normal(mean=0.3, sd=2), 0.5, counts, ax=axes)
    for count, above in zip(counts, axes[0], strict=True):
        precision = np.eye(2) / 4 + H[:count].T @ H[:count] / 0.25
        mean = np.linalg.solve(precision, 0.3 / 4 + H[:count].T @ Y[:count] / 0.25)
        for region, share in zip(above.patches, (0.5, 0.9, 0.99), strict=True):
            gap = region.get_xy() - mean
            assert 1 - np.exp(-np.sum(gap @ precision * gap, axis=1) / 2) == pytest.approx(share)


def test_subgradient_lines_stay_below_the_penalty(ax):
    *fan, penalty = (line.get_ydata() for line in tr.plots.subgradients(3, ax=ax).lines)
    assert penalty.tolist() == [3, 0, 3]
    assert np.array_equal(np.max(fan, axis=0), penalty)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tr.plots.projection(np.ones((5, 3)), Y),
        lambda: tr.plots.basis(3, (0, 1)),
        lambda: tr.plots.estimates({"a": X}, [0, 0]),
        lambda: tr.plots.narrowing(X, Y, tr.Laplace(1), 1, [0]),
        lambda: tr.plots.narrowing(X, Y, tr.Normal(sd=1), 1, [6]),
        lambda: tr.plots.subgradients(-1),
    ],
)
def test_what_cannot_be_drawn_is_refused(call):
    with pytest.raises(tr.InputError):
        call()
