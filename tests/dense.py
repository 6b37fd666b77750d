"""The Gaussian posterior by brute force: dense matrices on a fixed grid, and no twinreg algebra."""

import numpy as np
from scipy import optimize, special, stats

import twinreg as tr


def log_prior(prior, x):
    match prior:
        case tr.Jeffreys():
            return -np.log(x)
        case tr.Flat():
            return np.zeros_like(x)
        case tr.HalfNormal():
            return stats.halfnorm.logpdf(x, scale=prior.s)
        case tr.HalfCauchy():
            return stats.halfcauchy.logpdf(x, scale=prior.s)
        case tr.HalfStudentT():
            return np.log(2) + stats.t.logpdf(x, prior.nu, scale=prior.s)
        case tr.Exponential():
            return stats.expon.logpdf(x, scale=1 / prior.rate)
        case tr.SqrtInverseGamma():
            return np.log(2 * x) + stats.invgamma.logpdf(x**2, prior.a, scale=prior.b)
    raise TypeError(prior)


def _axis(prior, low, high, step):
    if isinstance(prior, int | float):
        return np.array([float(prior)]), np.zeros(1)
    x = np.exp(np.arange(low, high, step))
    return x, log_prior(prior, x) + np.log(x * step)


class Dense:
    """β ~ N(mean, κ²·precision⁻¹), flat where the precision is 0; κ = τ, or τσ if relative.

    `relative`, and `learned`, which puts τ in κ, can be given for each coefficient.
    """

    def __init__(
        self, H, y, w, mean, precision, sigma, scale=1.0, relative=False,
        sigmas=(-3, 4, 0.04), scales=(-24, 13, 0.1), learned=True,
    ):  # fmt: skip
        self.sigmas, of_sigma = _axis(sigma, *sigmas)
        self.scales, of_scale = _axis(scale, *scales)
        s, t = (grid.ravel() for grid in np.meshgrid(self.sigmas, self.scales, indexing="ij"))
        kappa = t[:, None] ** learned * s[:, None] ** relative * np.ones(len(mean))
        proper = np.diag(precision) > 0
        r = y - H @ mean
        A = precision / kappa[:, None] / kappa[:, :, None] + (H.T * w) @ H / s[:, None, None] ** 2
        self.covs = np.linalg.inv(A)
        change = self.covs @ (H.T @ (w * r)) / s[:, None] ** 2
        misfit = (r - change @ H.T) ** 2 @ w / s**2
        misfit += np.einsum("ji,ik,jk->j", change / kappa, precision, change / kappa)
        log_joint = (
            0.5
            * (
                np.log(w).sum()
                - len(y) * np.log(2 * np.pi * s**2)
                + (~proper).sum() * np.log(2 * np.pi)
                + np.linalg.slogdet(precision[np.ix_(proper, proper)])[1]
                - np.log(kappa**2) @ proper
                - np.linalg.slogdet(A)[1]
                - misfit
            )
            + np.add.outer(of_sigma, of_scale).ravel()
        )
        self.log_evidence = special.logsumexp(log_joint)
        self.weights = np.exp(log_joint - self.log_evidence)
        self.sigma, self.scale, self.means = s, t, mean + change
        self.mean = self.weights @ self.means
        away = self.means - self.mean
        self.cov = np.einsum("j,jab->ab", self.weights, self.covs) + (away.T * self.weights) @ away

    def cdf(self, row, value, noise=0.0):
        variance = self.covs @ row @ row + noise * self.sigma**2
        return self.weights @ special.ndtr((value - self.means @ row) / np.sqrt(variance))

    def quantile_of(self, name, level):
        """Of "sigma" or "scale", by integrating the sinc interpolant of its marginal."""
        table = self.weights.reshape(len(self.sigmas), len(self.scales))
        x, weights = (self.sigmas, table.sum(1)) if name == "sigma" else (self.scales, table.sum(0))
        t = np.log(x)

        def gap(at):
            return (
                weights @ (0.5 + special.sici(np.pi * (at - t) / (t[1] - t[0]))[0] / np.pi) - level
            )

        return np.exp(optimize.brentq(gap, t[0], t[-1], xtol=1e-13))


def sample_data(n=24, p=3, seed=0):
    """Correlated columns with unequal spreads and non-zero means, and unequal weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) @ (np.eye(p) + 0.4) * rng.uniform(0.5, 2, p) + rng.normal(size=p)
    w = rng.uniform(0.5, 3, n)
    return X, 1.5 + X @ rng.normal(size=p) / np.sqrt(p) + rng.normal(size=n) / np.sqrt(w), w


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def dense_for(X, y, w, prior, sigma, intercept, held=None, **grids):
    """The documented meaning of each argument. `held` is the (X, y, w) that the prior reads."""
    X0, y0, w0 = held or (X, y, w)
    n, p = X0.shape
    free = intercept is not None
    Xc, yc = X0 - free * np.average(X0, 0, w0), y0 - free * np.average(y0, 0, w0)
    mean, scale, relative = np.zeros(p), 1.0, getattr(prior, "relative", False)
    if prior == tr.Flat():
        precision = np.zeros((p, p))
    elif prior == tr.Normal.weak():
        total = w0 @ yc**2 + (n * sigma**2 if isinstance(sigma, float) else 0)
        precision = (Xc.T * w0) @ Xc / total
    else:
        mean = mean + prior.mean
        if prior.cov is not None:
            precision = np.linalg.inv(prior.cov)
        elif prior.var is not None:
            precision = np.eye(p) / prior.var
        elif isinstance(prior.sd, float | tuple):
            precision = np.eye(p) / np.square(prior.sd)
        else:
            precision, scale = np.eye(p), prior.sd
        if prior.standardize:
            spreads = np.sqrt(w0 @ Xc**2 / n)
            precision = precision * np.outer(spreads, spreads)
    if free:
        normal = isinstance(intercept, tr.Normal)
        X, precision = with_ones(X), np.pad(precision, (1, 0))
        mean = np.append(intercept.mean if normal else 0, mean)
        precision[0, 0] = intercept.sd**-2 if normal else 0
    return Dense(X, y, w, mean, precision, sigma, scale, relative, **grids)
