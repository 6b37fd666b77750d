import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

from twinreg.common.errors import InputError
from twinreg.formula.new_rows import encode
from twinreg.formula.transforms.bases import GaussianBasis, Polynomial
from twinreg.workflow.data.dataset import Dataset


def test_polynomials_equal_scikit_learns(frame):
    inputs = frame[["x", "z", "w"]]
    theirs = PolynomialFeatures(3, include_bias=False).fit(inputs)
    names = [name.replace(" ", "*") for name in theirs.get_feature_names_out()]
    for data in (
        Dataset.open(Polynomial(3)(inputs), frame.y),
        Dataset.open("y ~ polynomial(x, z, w, degree=3)", frame),
    ):
        assert list(data.design.names) == names
        assert_allclose(data.rows.H, theirs.transform(inputs))


def test_a_basis_of_an_array_is_an_array_with_names():
    H = Polynomial(2)([1, 2, 3])
    assert H[:, 1].tolist() == [1, 4, 9]
    assert Dataset.open(H[[0, 2]], [1, 2]).design.names == ("x", "x^2")
    assert Dataset.open(H[:, ::-1], [1, 2, 3]).design.names == ("x0", "x1")
    assert type(H @ np.ones(2)) is np.ndarray


def test_a_fit_on_a_named_input_predicts_on_a_bare_one(frame):
    design = Dataset.open(Polynomial(2)(frame.x.rename("age")), frame.y).design
    assert design.names == ("age", "age^2")
    assert next(encode(design, Polynomial(2)([3]))).H.tolist() == [[3, 9]]


def test_gaussians_equal_scikit_learns_kernel(frame):
    centers = [[2, 1], [3, 5], [4.5, 0]]
    expected = rbf_kernel(frame[["x", "z"]], centers, gamma=1 / (2 * 1.5**2))
    assert_allclose(GaussianBasis(centers, 1.5)(frame[["x", "z"]].to_numpy()), expected)
    data = Dataset.open(f"y ~ rbf(x, z, centers={centers}, width=1.5)", frame)
    assert_allclose(data.rows.H, expected)


def test_counted_centres_are_placed_once():
    x, new = np.array([0.0, 1, 5, 8]), np.array([3.0, 20])
    expected = np.exp(-((new[:, None] - [0, 4, 8]) ** 2) / (2 * 4**2))
    basis = GaussianBasis(3)
    design = Dataset.open(basis(x), x).design
    assert design.names == ("rbf[0]", "rbf[4]", "rbf[8]")
    assert_allclose(next(encode(design, basis(new))).H, expected)
    assert_allclose(GaussianBasis([0, 4, 8])(new), expected)
    in_formula = Dataset.open("y ~ rbf(x, centers=3)", {"x": x, "y": x}).design
    assert_allclose(next(encode(in_formula, {"x": new})).H, expected)
    with pytest.raises(InputError, match="no column"):
        next(encode(design, GaussianBasis(3)(new)))


def test_the_default_width_depends_on_no_inputs_units(frame):
    inputs = frame[["x", "z"]]
    basis = GaussianBasis(3)
    H = basis(inputs)
    assert H.shape[1] == 9
    assert_allclose(GaussianBasis(3)(inputs * [1e9, 1e-6]), H)
    assert_allclose(GaussianBasis(basis.centers)(inputs), H)
    pd.testing.assert_frame_equal(basis(inputs[["z", "x"]]), H)


def test_close_centres_have_names_of_their_own():
    assert GaussianBasis([2000.1, 2000.2])([2000]).columns == ("rbf[2000.1]", "rbf[2000.2]")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Polynomial(0), "at least 1"),
        (lambda: Polynomial(2)(["a"]), "takes numbers"),
        (lambda: Polynomial(30)(np.ones((2, 30))), "more than 200,000 columns"),
        (lambda: GaussianBasis(10)(np.eye(30)), "more than 200,000 columns"),
        (lambda: GaussianBasis(3, width=0), "positive"),
        (lambda: GaussianBasis(3)([1, 1]), "does not vary"),
        (lambda: GaussianBasis([1])([1, 2]), "Give the width"),
        (lambda: GaussianBasis([[1, 2]], 1)([1, 2]), "2 coordinate"),
    ],
)
def test_a_bad_basis_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
