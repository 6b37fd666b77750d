"""The quick, seeded forms of verification.calibration and verification.coverage."""

import numpy as np
import pytest
from scipy import stats

import twinreg as tr
from verification.calibration import FAMILIES, PLANTED, calibrate, uniformity
from verification.coverage import DESIGNS, coverage, one_effect

# One false alarm in 100 over the whole file.
LEVEL = 0.01 / (3 * len(FAMILIES) + 2 * len(DESIGNS))


def least_p(found):
    return np.nanmin([value for name, value in found.items() if name.startswith("p of")])


@pytest.mark.parametrize("name", FAMILIES)
def test_ranks_are_uniform_and_intervals_cover(name):
    slow = name.startswith(("Laplace", "elastic net", "horseshoe")) or "absolute" in name
    found = calibrate(FAMILIES[name], 25 if slow else 100)
    assert least_p(found) > LEVEL, found


@pytest.mark.parametrize(
    ("name", "replications"),
    [("a lost degree of freedom", 500), ("a factor of 2 in the Laplace scale", 150)],
)
def test_a_planted_error_is_caught(name, replications):
    family, fault = PLANTED[name]
    assert least_p(calibrate(FAMILIES[family], replications, fault)) < LEVEL


def test_the_test_of_uniformity_has_its_stated_level():
    values = [uniformity(ranks) for ranks in np.random.default_rng(0).random((500, 200))]
    assert stats.kstest(values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("name", list(DESIGNS)[:3])
def test_the_default_prior_covers_a_fixed_truth(name):
    for share in coverage(DESIGNS[name], None, 200).values():
        assert stats.binomtest(round(200 * share), 200, 0.95).pvalue > LEVEL


def test_learned_shrinkage_does_not_cover_a_lone_effect():
    assert coverage(one_effect, tr.Normal.learned(), 30)["slope"] < 0.5
