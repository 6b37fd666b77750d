"""Gauss rules that give the same mixture with fewer nodes, so that predicting many rows is fast.

With many rows, two or three Gauss nodes cover a posterior of σ and κ that takes dozens on a
lattice.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from twinreg.common.types import Array

from .conditional import Nodes
from .directions import Decomposition
from .svd_form import SVDForm

_ORDERS = (2, 3, 5, 8, 12, 18)
_LEVELS = (1e-4, 0.025, 0.25, 0.75, 0.975, 1 - 1e-4)


def fewer_nodes(svd: SVDForm, full: Nodes, x: Array, nodes_at: Callable[[Array], Nodes]) -> Nodes:
    """The lowest order of Gauss rule that matches the `full` lattice at x, or else that lattice."""
    orders = [order for order in _ORDERS if 2 * order <= max(full.weights.shape)]
    if not orders:
        return full
    probes = _probes(svd, full, x)
    wanted = full.mix(svd.moments_of(full.theta, probes))
    quantiles = wanted.quantiles(_LEVELS)
    tolerance = 1e-10 * np.ptp(quantiles, axis=0) + 1e-15 * np.abs(quantiles)
    for order in orders:
        for outer, log_totals in _outer_rules(full, x, svd.directions.d, nodes_at, order):
            nodes = _with_inner_rule(outer, log_totals, order)
            found = nodes.mix(svd.moments_of(nodes.theta, probes))
            same_sd = np.allclose(found.sd, wanted.sd, rtol=1e-9, atol=0)
            if same_sd and (np.abs(found.quantiles(_LEVELS) - quantiles) <= tolerance).all():
                return nodes
    return full


def _probes(svd: SVDForm, nodes: Nodes, x: Array) -> Decomposition:
    """The combinations that change most from node to node.

    They are the noise, an unidentified direction, the best and the worst identified directions,
    and the combination whose mean moves furthest in units of its sd.
    """
    (means, variances), weights = svd.shrink(nodes.theta), nodes.totals
    loadings = np.zeros((5, means.shape[1]))
    if loadings.size:
        loadings[2, 0] = loadings[3, -1] = 1.0
        loadings[4] = (weights * (x - weights @ x)) @ means / (weights @ variances)
    unidentified = np.eye(5)[1] * svd.directions.any_unidentified
    return Decomposition(np.zeros(5), loadings, unidentified, np.eye(5)[0])


def _outer_rules(
    full: Nodes, x: Array, d: Array, nodes_at: Callable[[Array], Nodes], order: int
) -> Iterator[tuple[Nodes, Array]]:
    """A rule in x = log(κ/σ), and then one in a typical shrinkage factor.

    With many rows, the conditional moments are nearly linear in that factor.
    """
    weights = full.totals[None]
    if len(x) < 2 * order:
        yield full, full.log_totals
        return
    (points,), (rule_weights,) = gauss_rule(x[None], weights, order)
    yield nodes_at(points), np.log(rule_weights)
    if len(d):
        log_d = np.log(d).mean()
        (points,), (rule_weights,) = gauss_rule(
            special.expit(-2 * (x + log_d))[None], weights, order
        )
        if points.min() > 0 and points.max() < 1:
            yield nodes_at(-special.logit(points) / 2 - log_d), np.log(rule_weights)


def _with_inner_rule(nodes: Nodes, log_totals: Array, order: int) -> Nodes:
    """The nodes with these weights, and a Gauss rule in log σ within each."""
    if nodes.stretch is None:
        return replace(nodes, log_weights=log_totals)
    given = np.exp(nodes.log_weights - nodes.log_totals[:, None])
    points, rule_weights = gauss_rule(np.log(nodes.stretch), given, order)
    return replace(
        nodes, log_weights=np.log(rule_weights) + log_totals[:, None], stretch=np.exp(points)
    )


def gauss_rule(points: Array, weights: Array, order: int) -> tuple[Array, Array]:
    """For each row, `order` points and weights with the same first 2·order − 1 moments.

    They are the eigenvalues of the points' Jacobi matrix, and its eigenvectors' first entries
    squared. That matrix is multiplication by x in a basis of orthonormal polynomials.
    """
    weights = weights / weights.sum(axis=1, keepdims=True)
    centre = (weights * points).sum(axis=1, keepdims=True)
    x = points - centre
    scaled = x / np.abs(x).max(axis=1, keepdims=True).clip(1e-300)
    polynomials = np.polynomial.hermite_e.hermevander(8 * scaled, order - 1)
    basis = np.linalg.qr(np.sqrt(weights)[:, :, None] * polynomials)[0]
    nodes, vectors = np.linalg.eigh(basis.mT @ (x[:, :, None] * basis))
    return centre + nodes, np.maximum(vectors[:, 0] ** 2, 1e-300)
