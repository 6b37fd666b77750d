"""The checks turn down the usual slips. `notebooks/run.py` tries the starters and the solutions."""

import re

import numpy as np
import pytest

from notebooks import checks, run


def ridge(H, y, lam):
    return np.linalg.solve(H.T @ H + lam * np.eye(H.shape[1]), H.T @ y)


def ignores_signs(H, y, lam, beta):
    pull = abs(2 * H.T @ (y - H @ beta))
    return np.all(np.where(beta == 0, pull - lam, abs(pull - lam)) < 1e-6)


def merges_plain_sums(*pieces):
    n, mean, squares = np.transpose(pieces)
    overall = n @ mean / n.sum()
    return n.sum(), overall, squares.sum() + n @ mean**2 - n.sum() * overall**2


@pytest.mark.parametrize(
    ("number", "slip", "hint"),
    [
        ("1.1", lambda H: H @ np.linalg.pinv(H), "shape"),
        ("1.2", lambda H, y: np.linalg.lstsq(H, y)[1][0] / (len(y) - 2), "dimensions"),
        ("2.3", lambda H, y, lam: ridge(H / np.sqrt(np.mean(H**2, 0)), y, lam), "units"),
        ("3.1", lambda lam, sigma: np.sqrt(lam), "noise"),
        ("3.1", lambda lam, sigma: sigma**2 / lam, "variance"),
        ("3.2", lambda H, y, lam, mu: mu + ridge(H, y, lam), "μ"),
        ("4.1", lambda H, y: np.max(2 * H.T @ y), "either way"),
        ("4.2", ignores_signs, "sign"),
        ("5.1", lambda logs: np.exp(logs) / np.exp(logs).sum(), "round to 0"),
        ("5.3", lambda a, b: np.sqrt(len(a) * (a.var() + b.var())), "subtract first"),
        ("9.2", merges_plain_sums, "digits"),
    ],
)
def test_a_slip_gets_its_hint(number, slip, hint, capsys):
    checks.check(number, slip)
    printed = capsys.readouterr().out
    assert run.VERDICT.findall(printed) == [(number, "not yet")] and hint in printed


def test_every_check_has_a_solution():
    solutions = [code for path in run.FOLDER.glob("*.ipynb") for code in run.solutions_of(path)]
    assert sorted(re.findall(r'check\("(.+?)"', "".join(solutions))) == sorted(checks.CHECKS)
