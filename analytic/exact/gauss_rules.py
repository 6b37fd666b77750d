"""Fewer nodes for the same mixture, so that predicting many rows is quick.

The lattice spends dozens of nodes on a posterior of σ and κ that, with many rows, a Gauss rule
covers with two or three.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from twinreg.common.types import Array

from .scale_posterior import Nodes, ScalePosterior

_ORDERS = (2, 3, 5, 8, 12, 18)


def thinned(hyper: ScalePosterior, as_good: Callable[[Nodes], bool]) -> Nodes:
    """The lowest order of Gauss rule that is `as_good` as the lattice, or else the lattice."""
    full = hyper.nodes
    for order in _ORDERS:
        if 2 * order <= max(full.weights.shape):
            for nodes, log_totals in _outer_rules(hyper, order):
                if as_good(candidate := _with_inner_rule(nodes, log_totals, order)):
                    return candidate
    return full


def _outer_rules(hyper: ScalePosterior, order: int) -> Iterator[tuple[Nodes, Array]]:
    """In x = log(κ/σ), then in the share shrunk away, in which tall data are nearly linear."""
    full, d = hyper.nodes, hyper.spectrum.d
    x, weights = np.log(full.kappa) - np.log(full.sigma), full.totals[None]
    if len(x) < 2 * order:
        yield full, full.log_totals
        return
    (points,), (shares,) = gauss_rule(x[None], weights, order)
    yield hyper.nodes_at(points), np.log(shares)
    if len(d):
        log_d = np.log(d).mean()
        (points,), (shares,) = gauss_rule(special.expit(-2 * (x + log_d))[None], weights, order)
        if points.min() > 0 and points.max() < 1:
            yield hyper.nodes_at(-special.logit(points) / 2 - log_d), np.log(shares)


def _with_inner_rule(nodes: Nodes, log_totals: Array, order: int) -> Nodes:
    if nodes.stretch is None:
        return replace(nodes, log_weights=log_totals)
    given = np.exp(nodes.log_weights - nodes.log_totals[:, None])
    points, shares = gauss_rule(np.log(nodes.stretch), given, order)
    return replace(nodes, log_weights=np.log(shares) + log_totals[:, None], stretch=np.exp(points))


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
