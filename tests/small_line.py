"""Four points whose least-squares line is 0.15 + 1.94 x, as a frame and as text."""

import pandas as pd
import pytest

import twinreg as tr

E = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [2.1, 3.9, 6.2, 7.8]})
LINE = [0.15, 1.94]
ROWS = "1 2.1 0.1\n2 3.9 0.2\n3 6.2 0.1\n4 7.8 0.3\n"
CSV = "x,y\n1,2.1\n2,3.9\n3,6.2\n4,7.8\n"
drops_rows = pytest.mark.filterwarnings("ignore:Dropped")


def fit(table, formula="y ~ x", **options):
    return tr.Regression(formula, table, prior=tr.Flat(), **options).solve()


def reloaded(post, folder):
    post.save(folder / "fit.nc")
    return tr.load(folder / "fit.nc")
