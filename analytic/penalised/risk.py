"""The error of ridge regression as an estimator of β, by formula."""

import numpy as np

from twinreg.common.types import Array

from ..linear_algebra import accurate_svd


def ridge_risk(R: Array, beta: Array, sigma: float, lams: Array) -> tuple[Array, Array, Array]:
    """Squared bias, variance and Bayes risk at each λ, where RᵀR = XᵀX and R has full row rank.

    With d_i and v_i the eigenvalues and vectors of XᵀX, they are λ²Σ (v_iᵀβ)²/(d_i + λ)²,
    σ²Σ d_i/(d_i + λ)² and σ²Σ 1/(d_i + λ). Where d_i = 0 the estimate is 0 for every λ.
    """
    _, singular_values, Vt = accurate_svd(R)
    rotated, shifted = Vt @ beta, singular_values**2 + lams[:, None]
    bias2 = np.sum((lams[:, None] / shifted * rotated) ** 2, axis=1)
    variance = np.sum((sigma * singular_values / shifted) ** 2, axis=1)
    bayes_risk = np.sum(sigma**2 / shifted, axis=1)
    if nullity := len(beta) - len(singular_values):
        bias2 += np.sum((beta - rotated @ Vt) ** 2)
        with np.errstate(divide="ignore"):
            bayes_risk += nullity * sigma**2 / lams
    return bias2, variance, bayes_risk
