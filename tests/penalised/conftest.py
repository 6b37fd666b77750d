import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def line():
    return pd.DataFrame({"x": np.arange(6.0), "y": [1.1, 2.9, 5.2, 6.8, 9.1, 10.9]})


@pytest.fixture
def simulate():
    """Correlated columns with their own means and units, and weights."""

    def make(n, p, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + rng.normal(size=p)
        y = 3 + X[:, :3] @ np.array([2.0, -1.0, 0.5])[:p] + rng.normal(size=n)
        return X * rng.uniform(0.3, 3, p), y, rng.uniform(0.2, 5, n)

    return make


@pytest.fixture
def prostate(reference):
    """Training X and y, then test X and y, standardised over all rows as in the book."""
    table = pd.read_csv(reference / "papers/prostate.csv")
    X, y, train = table.iloc[:, :8], table.lpsa, table.train == 1
    X = (X - X.mean()) / X.std()
    return X[train], y[train], X[~train], y[~train]


@pytest.fixture
def diabetes(reference):
    """Columns of mean 0 and length 1, and y."""
    table = pd.read_csv(reference / "papers/diabetes.csv")
    X = table.drop(columns="y") - table.drop(columns="y").mean()
    return X / np.linalg.norm(X, axis=0), table.y
