import numpy as np
import pandas as pd
import pytest

from twinreg.tables.sources import delimited


@pytest.fixture
def frame():
    """Numbers away from the origin, and categories whose levels come in no order."""
    rng = np.random.default_rng(0)
    n = 120
    return pd.DataFrame(
        {
            "y": rng.uniform(1, 9, n),
            "x": rng.uniform(2, 5, n),
            "z": rng.normal(3, 2, n),
            "k": rng.choice([4, 6, 10], n),
            "a": rng.choice(["usa", "japan", "europe"], n),
            "b": rng.choice(["yes", "no"], n),
            "c": rng.choice(["p", "q"], n),
            "w": rng.uniform(0.5, 2, n),
        }
    )


@pytest.fixture
def assert_stats_match():
    """Compares SufficientStats with the dense weighted mean and scatter of [H, y]."""

    def check(stats, H, y, w=None):
        A = np.column_stack([H, y]).astype(float)
        w = np.ones(len(A)) if w is None else np.asarray(w)
        mean = np.average(A, axis=0, weights=w)
        scatter = (A - mean).T * w @ (A - mean)
        size = np.sqrt(np.diag(scatter))
        assert stats.n == len(A)
        np.testing.assert_allclose([*stats.x_mean, stats.y_mean], mean, rtol=1e-9, atol=1e-12)
        error = (stats.factor.T @ stats.factor - scatter) / np.outer(size, size)
        assert np.abs(error).max() < 1e-9

    return check


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(delimited, "SMALL_BYTES", 8)
        monkeypatch.setattr(delimited, "SEGMENT_CHARACTERS", 4)
