"""Multilevel models with dense matrices and brute-force integration, and tables to fit them to."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special


def panel(counts=(1, 2, 3, 5, 8, 9, 12), seed=0):
    """Unbalanced and weighted, with a crossed factor h, a nested one k, and times with gaps."""
    rng = np.random.default_rng(seed)
    g = np.arange(len(counts)).repeat(counts)
    n = len(g)
    x, h, w = rng.normal(3, 2, n), rng.permutation(np.arange(n) % 4), rng.uniform(0.5, 2, n)
    t = np.concatenate([np.cumsum(rng.choice([1, 1, 1, 2, 3], count)) for count in counts])
    effects = rng.normal(size=(len(counts), 2)) * [1.5, 0.5]
    y = 5 + 0.7 * x + effects[g, 0] + effects[g, 1] * x + rng.normal(size=4)[h]
    table = {"x": x, "g": g, "h": h, "k": np.arange(n) % 2, "t": t, "w": w}
    return pd.DataFrame(table | {"y": y + rng.normal(size=n) / np.sqrt(w)}).sample(
        frac=1, random_state=1
    )


def indicators(labels, *columns, levels=None):
    """Z, by level and then column, with an intercept first."""
    labels = np.asarray(labels)
    member = labels[:, None] == (np.unique(labels) if levels is None else levels)
    z = np.column_stack([np.ones(len(labels)), *columns])
    return (member[:, :, None] * z[:, None]).reshape(len(z), -1)


def ar1_cov(times, series, rho):
    """For σ = 1."""
    times, series = np.asarray(times), np.asarray(series)
    return rho ** np.abs(times[:, None] - times) * (series[:, None] == series) / (1 - rho**2)


class Given(NamedTuple):
    log_evidence: float
    mean: np.ndarray
    cov: np.ndarray


def gaussian(X, Z, y, G, R):
    """y ~ N(Xβ + Zb, R) with β flat and b ~ N(0, G): the evidence, and the posterior of (β, b)."""
    V = R + Z @ G @ Z.T
    inverse = np.linalg.inv(V)
    beta_cov = np.linalg.inv(X.T @ inverse @ X)
    beta = beta_cov @ X.T @ inverse @ y
    r, gain = y - X @ beta, G @ Z.T @ inverse
    log_dets = np.linalg.slogdet(V)[1] - np.linalg.slogdet(beta_cov)[1]
    log_evidence = -((len(y) - X.shape[1]) * np.log(2 * np.pi) + log_dets + r @ inverse @ r) / 2
    A = np.hstack([X, Z])
    prior = linalg.block_diag(0 * beta_cov, np.linalg.inv(G))
    cov = np.linalg.inv(A.T @ np.linalg.solve(R, A) + prior)
    return Given(log_evidence, np.append(beta, gain @ r), cov)


class Mixed(NamedTuple):
    """Weighted values of θ as (node, hyperparameter), with the Gaussians there."""

    theta: np.ndarray
    weights: np.ndarray
    log_evidence: float
    means: np.ndarray
    covs: np.ndarray

    @staticmethod
    def over(model, theta, log_weights):
        """`log_weights` are those of the prior."""
        evidences, means, covs = map(np.array, zip(*(model(*x) for x in theta), strict=True))
        joint = evidences + log_weights
        return Mixed(theta, special.softmax(joint), special.logsumexp(joint), means, covs)

    @staticmethod
    def on_grid(model, *axes):
        """Each axis is its values, and the logs of their prior weights."""
        theta, logs = (np.array([*itertools.product(*x)]) for x in zip(*axes, strict=True))
        return Mixed.over(model, theta, logs.sum(axis=1))

    @property
    def mean(self):
        return self.weights @ self.means

    @property
    def cov(self):
        centred = self.means - self.mean
        return np.tensordot(self.weights, self.covs, 1) + centred.T * self.weights @ centred

    def moments(self, j):
        """The mean and sd of one hyperparameter."""
        mean = self.weights @ self.theta[:, j]
        return mean, np.sqrt(self.weights @ (self.theta[:, j] - mean) ** 2)

    def below(self, row, value, noise=0.0):
        """P(rowᵀ(β, b) + N(0, noise) < value)."""
        sd = np.sqrt(self.covs @ row @ row + noise)
        return self.weights @ special.ndtr((value - self.means @ row) / sd)


def scale_axis(density, typical, count, reach=3.0):
    """The trapezoid rule in u, for a scale of typical·exp(sinh u)."""
    u = np.linspace(-reach, reach, count)
    values = typical * np.exp(np.sinh(u))
    return values, density(values) + np.log(values * np.cosh(u) * (u[1] - u[0]))


def sigma_axis(typical, count=25, reach=1.0):
    """Under Jeffreys' prior."""
    return scale_axis(lambda x: -np.log(x), typical, count, reach)


def rho_axis(span, count=60, positive=False):
    """Gauss–Legendre in arcsin ρ, which is uniform up to the cut."""
    u, weights = np.polynomial.legendre.leggauss(count)
    u = (u + 1) / 2 if positive else u
    return np.sin(u * np.arcsin(1 - 1 / (10 * span))), np.log(weights / 2)
