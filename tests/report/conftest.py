import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    """Rows that follow y = 1 + 2x − z/2 + (1 where g is b) + N(0, 1)."""
    rng, n = np.random.default_rng(0), 150
    frame = pd.DataFrame(
        {"x": rng.normal(3, 1, n), "z": rng.uniform(1, 5, n), "g": rng.choice(list("abc"), n)}
    )
    return frame.assign(y=1 + 2 * frame.x - frame.z / 2 + (frame.g == "b") + rng.normal(size=n))
