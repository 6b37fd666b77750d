"""The quick form of `verification.multilevel`."""

import pytest
from scipy import stats

from verification import multilevel


@pytest.mark.parametrize(
    ("name", "promised", "count"),
    [
        ("4 groups, τ/σ = 20", 0.92, 200),
        ("trend, n = 30, ρ = 0.95", 0.90, 200),
        ("a smooth's band, n = 100", 0.95, 30),
    ],
)
def test_default_intervals_cover(name, promised, count):
    hits = multilevel.coverage(name, count)
    assert hits.mean() > promised - 3 * stats.sem(hits)


@pytest.mark.parametrize("structure", multilevel.STRUCTURES)
def test_ranks_are_uniform_under_proper_priors(structure):
    assert multilevel.calibration(structure, 60) > 0.001


def test_calibration_catches_a_wrong_prior():
    assert multilevel.calibration("slopes", 60, fault=4) < 0.001
