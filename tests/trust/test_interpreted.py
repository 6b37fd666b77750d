"""A kernel gives the same answer whether it is interpreted or compiled."""

import json
import os
import subprocess
import sys
from concurrent.futures import CancelledError
from itertools import count
from threading import Event
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import twinreg as tr
from twinreg.common import compiled, threads


def simulated(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return X, 3 + X[:, 0] - 2 * X[:, 2] + rng.standard_normal(n)


def awkward(n, p):
    """With an empty column and a repeated one, where kernels divide by 0."""
    X, y = simulated(n, p)
    X[:, 1], X[:, 3] = 0.0, X[:, 2]
    return X, y


def table():
    X, y = simulated(24, 3)
    return pd.DataFrame({"y": y, "x": X[:, 0], "g": list("abcd") * 6})


def hidden_polynomial():
    x = np.linspace(0, 1, 30)
    X = np.vander(x, 9)[:, :-1]
    return tr.Regression(X, np.sin(9 * x), prior=tr.Flat()).solve().mean


def crossed_factors():
    rows = table().assign(h=list("uvw") * 8)
    known = {"g": tr.GroupPrior(sd=1.0), "h": tr.GroupPrior(sd=0.5)}
    post = tr.Regression("y ~ x + (1 | g) + (1 | h)", rows, sigma=2.0, group_prior=known).solve()
    new = rows[:2].assign(g=["a", "new"])
    parts = (
        post.loo().elpd_i,
        post.loo(by="h").elpd_i,
        post.predict(new)[["mean", "sd"]],
        post.predict_draws(new, 3),
    )
    return np.concatenate([np.ravel(part) for part in parts])


JOBS = {
    "lasso": lambda: tr.lasso(*awkward(30, 5), 4.0).coef,
    "wide lasso": lambda: tr.lasso(*simulated(8, 20), 0.01).coef,
    "elastic net": lambda: tr.elastic_net(*awkward(8, 20), 1.0, 0.5).coef,
    "cross-validation": lambda: tr.cross_validate(*simulated(30, 4), "lasso", cv=3).mse,
    "refinement": hidden_polynomial,
    "groups": lambda: tr.Regression("y ~ x + (1 | g)", table()).solve().mean,
    "crossed factors": crossed_factors,
    "smooth": lambda: tr.Regression("y ~ s(x)", table()).solve().mean,
}


@pytest.fixture
def interpret(monkeypatch):
    """Call it to interpret every kernel from then on. It gives the list of those that ran."""

    def start():
        ran, plain = [], compiled._interpret
        monkeypatch.setattr(compiled.Kernel, "_worth_interpreting", lambda *_: True)
        monkeypatch.setattr(compiled, "_interpret", lambda f, a: ran.append(f) or plain(f, a))
        return ran

    return start


@pytest.mark.parametrize("name", JOBS)
def test_interpreted_equals_compiled(name, interpret):
    expected = JOBS[name]()
    ran = interpret()
    np.testing.assert_allclose(JOBS[name](), expected, rtol=1e-7, atol=1e-10)
    assert ran


@pytest.mark.parametrize(
    ("prior", "data"),
    [
        (tr.Laplace.learned(), simulated(30, 4)),
        (tr.Laplace.learned(), simulated(8, 12)),
        (tr.Laplace(0.5), awkward(30, 5)),
        (tr.ElasticNet(tr.HalfNormal(1), sd=2), awkward(30, 5)),
        (tr.Horseshoe.learned(), simulated(30, 4)),
        (tr.Horseshoe.learned(), simulated(8, 12)),
    ],
)
def test_interpreted_gibbs_sweeps_equal_compiled_ones(prior, data, interpret):
    sampler = tr.Regression(*data, prior=prior).solve().solution.run.sampler
    expected = sampler.fork(2, seed=1).sample(25)
    ran = interpret()
    for found, wanted in zip(sampler.fork(2, seed=1).sample(25), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)
    assert ran


def in_new_process(code, cache, **variables):
    start = "import sys, numpy as np, twinreg as tr; rng = np.random.default_rng(0); "
    terminal = {"NUMBA_CACHE_DIR": str(cache), "FORCE_COLOR": "1", "TERM": "xterm"} | variables
    command = [sys.executable, "-c", start + code]
    done = subprocess.run(command, env=os.environ | terminal, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_small_lasso_does_not_load_numba(tmp_path):
    code = "tr.lasso(rng.random((100, 5)), rng.random(100), 0.1); print('numba' in sys.modules)"
    assert in_new_process(code, tmp_path).stdout.strip() == "False"


def test_with_numba_switched_off_every_kernel_is_interpreted(tmp_path):
    code = (
        "from twinreg.common import compiled; compiled.LOADING_SECONDS = 0; "
        "print([float(tr.lasso([[1], [2]], [2, 4], x, intercept=False).coef[0]) for x in (5, 10)])"
    )
    done = in_new_process(code, tmp_path, NUMBA_DISABLE_JIT="1")
    assert json.loads(done.stdout) == pytest.approx([1.5, 1.0])  # (xᵀy − λ/2)/xᵀx


def doubled(x):
    return 2 * x


def test_patience_runs_out_over_several_processes(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiled, "SECONDS_PER_NUMBER", 0.0)
    monkeypatch.setattr(compiled, "time", SimpleNamespace(thread_time=count().__next__))

    def compiles_in_a_new_process():
        kernel = compiled.Kernel(doubled, patience=1.5, options={})
        assert kernel.run((4,)) == 8
        return bool(kernel._compiled().signatures)

    assert [compiles_in_a_new_process() for _ in range(3)] == [False, False, True]


def test_compiling_stops_on_a_thread_whose_caller_was_interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(threads._worker, "abandoned", interrupted := Event(), raising=False)
    kernel = compiled.Kernel(doubled, patience=0.0, options={})
    interrupted.set()
    with pytest.raises(CancelledError):
        kernel.run((4,))
    interrupted.clear()
    assert kernel.run((4,)) == 8


def test_compiling_shows_on_the_progress_line_and_is_cached(tmp_path):
    code = (
        "import twinreg.common.progress as p; p.PATIENCE_SECONDS = 0; "
        "tr.Regression('y ~ s(x)', {'x': rng.random(9999), 'y': rng.random(9999)})"
    )
    assert "Compiling" in in_new_process(code, tmp_path).stderr
    assert "Compiling" not in in_new_process(code, tmp_path).stderr
