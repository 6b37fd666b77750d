"""A whole process that fits one small model, with Numba's and PyTensor's caches empty."""

import json
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.job import Contender, Job, Timed
from benchmarks.measure import process

DATA = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((100, 5))
y = X @ [1, 0, -2, 0, 0.5] + rng.standard_normal(100)
"""
LASSO = """
import twinreg as tr
slopes = tr.lasso(X, y, lam=20).coef[1:]
"""
SCIKIT_LEARN = """
from sklearn.linear_model import Lasso
slopes = Lasso(alpha=20 / (2 * len(y))).fit(X, y).coef_
"""
BAYESIAN_LASSO = """
import twinreg as tr
slopes = tr.Regression(X, y, prior=tr.Laplace.learned()).solve().mean[1:]
"""
PYMC = """
import nutpie, pymc as pm
with pm.Model() as model:
    sigma = pm.math.exp(pm.Flat("log_sigma"))
    beta = pm.Laplace("beta", 0, sigma * pm.HalfCauchy("scale", 1) / X.std(axis=0))
    pm.Normal("y", pm.Flat("level") + (X - X.mean(axis=0)) @ beta, sigma, observed=y)
draws = nutpie.sample(nutpie.compile_pymc_model(model), chains=4, seed=0, progress_bar=False)
slopes = draws.posterior["beta"].mean(["chain", "draw"])
"""


def with_empty_caches(script: str, data: str) -> Timed:
    code = data + script + "print(np.asarray(slopes).tolist())"
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        with patch.dict(os.environ, caches):
            done = process(sys.executable, "-c", code)
    return replace(done, answer=json.loads(done.answer.splitlines()[-1]))


def job(
    key: str, model: str, ours: str, peer: str, theirs: str, tolerance: float, target: float
) -> Job:
    return Job(
        key=f"first-{key}",
        title=f"First {model}, 100 × 5, whole process with empty caches",
        data=lambda: DATA,
        ours=Contender("twinreg", partial(with_empty_caches, ours)),
        peers=(Contender(peer, partial(with_empty_caches, theirs)),),
        target=target,
        agree=lambda one, other: np.allclose(one, other, rtol=0, atol=tolerance),
    )


JOBS = (
    job("lasso", "lasso", LASSO, "Lasso", SCIKIT_LEARN, 1e-3, target=1),
    # The slopes' sd is 0.1, so this is about five Monte Carlo errors.
    job("laplace", "Bayesian lasso", BAYESIAN_LASSO, "PyMC with nutpie", PYMC, 0.01, target=3),
)
