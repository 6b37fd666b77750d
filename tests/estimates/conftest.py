import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def trial():
    """Unbalanced cells, and covariates that are related to them and far from 0."""
    rng, n = np.random.default_rng(3), 90
    g = rng.choice(["a", "b", "c"], n, p=[0.5, 0.3, 0.2])
    h = np.where(rng.random(n) < 0.3 + 0.3 * (g == "b"), "u", "v")
    table = pd.DataFrame({"g": g, "h": h, "treat": (rng.random(n) < 0.35).astype(int)})
    table["x"] = rng.gamma(4, 1, n) + 2 * (g == "c")
    table["z"] = 10 + 0.4 * table.x + rng.normal(size=n)
    table["w"] = rng.uniform(0.3, 3, n)
    line = 4 + table.treat * (1 + 0.3 * table.x) + (g == "b") * (1 + (h == "u")) + 0.2 * table.z
    table["y"] = line * np.exp(0.3 * rng.normal(size=n))
    return table.set_axis(np.arange(n) * 2 + 100)
