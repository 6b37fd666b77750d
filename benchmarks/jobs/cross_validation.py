"""Cross-validation over 100 values of λ, with the same grid and folds for every contender."""

import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.job import Contender, Job, Timed

FOLDS = 10

# Needs Debian's r-cran-glmnet, and r-cran-domc for folds in parallel.
# R keeps its own clock, so that neither its start nor reading the data counts against it.
GLMNET = """
suppressMessages(library(glmnet))
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); X <- matrix(read("X"), length(y)); folds <- read("folds"); lambda <- read("lambda")
alpha <- read("alpha")
doMC::registerDoMC(parallel::detectCores())
fit <- function(X, y, folds, ...)
  cv.glmnet(X, y, alpha = alpha, lambda = lambda,
    foldid = folds, standardize = FALSE, parallel = TRUE, ...)
invisible(fit(X[1:100, 1:10], y[1:100], folds[1:100]))
seconds <- system.time(result <- fit(X, y, folds))[["elapsed"]]
# On wide data the timed fit, at glmnet's default tolerance, is too rough to compare with.
if (ncol(X) > nrow(X)) result <- fit(X, y, folds, thresh = 1e-10)
writeBin(c(seconds, result$cvm), "answer")
"""


@dataclass(frozen=True)
class Data:
    X: np.ndarray
    y: np.ndarray
    lams: np.ndarray
    l1_ratio: float = 1.0

    @property
    def folds(self) -> np.ndarray:
        return np.arange(len(self.y)) % FOLDS

    @property
    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        folds = self.folds
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(FOLDS)]

    @property
    def alphas(self) -> np.ndarray:
        """The peers' λ/2n, for the n of a training set."""
        return self.lams / (2 * len(self.y) * (1 - 1 / FOLDS))


def simulate(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns correlate 0.5, and 20 of them matter."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    beta = np.zeros(p)
    beta[rng.choice(p, 20, replace=False)] = rng.standard_normal(20)
    return X, X @ beta + 2 * rng.standard_normal(n)


def ridge_data() -> Data:
    return Data(*simulate(100_000, 100), np.geomspace(1e6, 1e-2, 100))


def lasso_data(n: int, p: int) -> Data:
    """The grid spans LassoCV's default range on tall data, and glmnet's on wide data."""
    X, y = simulate(n, p)
    largest = 2 * np.abs((y - y.mean()) @ X).max()
    return Data(X, y, largest * np.geomspace(1, 1e-3 if n > p else 1e-2, 100))


def elastic_net_data(n: int, p: int) -> Data:
    """The lasso's λ₁, at l1_ratio ½. With sd(y) = 1, glmnet's ratio means what the others' does."""
    data = lasso_data(n, p)
    return Data(data.X, data.y / data.y.std(), 2 * data.lams / data.y.std(), 0.5)


def our_ridge(data: Data) -> np.ndarray:
    import twinreg as tr

    return tr.cross_validate(data.X, data.y, "ridge", cv="loo", lams=data.lams).mse


def ridge_cv(data: Data) -> np.ndarray:
    from sklearn.linear_model import RidgeCV

    fit = RidgeCV(alphas=data.lams, store_cv_results=True).fit(data.X, data.y)
    return fit.cv_results_.mean(axis=0)


def our_lasso(data: Data) -> np.ndarray:
    import twinreg as tr

    return tr.cross_validate(data.X, data.y, "lasso", cv=data.splits, lams=data.lams).mse


def lasso_cv(data: Data) -> np.ndarray:
    from sklearn.linear_model import LassoCV

    fit = LassoCV(alphas=data.alphas, cv=data.splits, n_jobs=-1).fit(data.X, data.y)
    return fit.mse_path_.mean(axis=1)


def our_elastic_net(data: Data) -> np.ndarray:
    import twinreg as tr

    options = {"cv": data.splits, "lams": data.lams, "l1_ratio": data.l1_ratio}
    return tr.cross_validate(data.X, data.y, "elastic_net", **options).mse


def elastic_net_cv(data: Data) -> np.ndarray:
    from sklearn.linear_model import ElasticNetCV

    fit = ElasticNetCV(l1_ratio=data.l1_ratio, alphas=data.alphas, cv=data.splits, n_jobs=-1)
    return fit.fit(data.X, data.y).mse_path_.mean(axis=1)


def cv_glmnet(data: Data) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        inputs = {"X": data.X.T, "y": data.y, "folds": data.folds + 1.0, "lambda": data.alphas}
        inputs["alpha"] = np.array([data.l1_ratio])
        for name, values in inputs.items():
            np.ascontiguousarray(values).tofile(Path(folder, name))
        Path(folder, "job.R").write_text(GLMNET)
        subprocess.run(["Rscript", "job.R"], cwd=folder, check=True, capture_output=True)
        answer = np.fromfile(Path(folder, "answer"))
    return Timed(answer[1:], float(answer[0]))


def same_curve(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    return bool(np.allclose(ours, theirs, rtol=tolerance, atol=0))


def lasso_job(key: str, n: int, p: int, target: float) -> Job:
    return Job(
        key=key,
        title=f"Ten-fold lasso, {n:,} × {p:,}",
        data=partial(lasso_data, n, p),
        ours=Contender("twinreg", our_lasso),
        peers=(Contender("LassoCV", lasso_cv), Contender("cv.glmnet", cv_glmnet)),
        target=target,
        # Our paths are exact. The peers stop coordinate descent at their default tolerances.
        agree=partial(same_curve, tolerance=1e-2),
    )


def elastic_net_job(key: str, n: int, p: int) -> Job:
    return replace(
        lasso_job(key, n, p, target=2),
        title=f"Ten-fold elastic net, {n:,} × {p:,}",
        data=partial(elastic_net_data, n, p),
        ours=Contender("twinreg", our_elastic_net),
        peers=(Contender("ElasticNetCV", elastic_net_cv), Contender("cv.glmnet", cv_glmnet)),
    )


JOBS = (
    Job(
        key="ridge-loo",
        title="Ridge leave-one-out, 100,000 × 100",
        data=ridge_data,
        ours=Contender("twinreg", our_ridge),
        peers=(Contender("RidgeCV", ridge_cv),),
        target=20,
        agree=partial(same_curve, tolerance=1e-9),
    ),
    lasso_job("lasso-cv-tall", 100_000, 100, target=10),
    lasso_job("lasso-cv-large", 4_500, 900, target=4),
    lasso_job("lasso-cv-wide", 180, 2_200, target=5),
    elastic_net_job("elastic-net-cv-tall", 100_000, 100),
    elastic_net_job("elastic-net-cv-large", 5_000, 1_000),
    elastic_net_job("elastic-net-cv-wide", 200, 2_000),
)
