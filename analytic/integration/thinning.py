"""A few of many weighted nodes, reweighted so that chosen integrals stay as they are."""

import heapq
import math
from functools import reduce
from operator import mul

import numpy as np
from scipy import optimize

from twinreg.common.types import Array

_NEGLIGIBLE = 1e-5


def thinned(weights: Array, features: Array) -> tuple[np.ndarray, Array]:
    """Nodes and positive weights with the same Σ weight·feature, and no more nodes than features.

    Such nodes exist by Carathéodory's theorem. Each round chooses among clusters, and drops half.
    """
    root = np.sqrt(weights)[:, None]
    features = features / np.linalg.norm(root * features, axis=0)
    variances, axes = np.linalg.eigh((root * features).T @ (root * features))
    distinct = variances > 1e-13 * variances[-1]
    features = features @ (axes[:, distinct] / np.sqrt(variances[distinct]))
    nodes, count = np.arange(len(weights)), features.shape[1]
    while len(nodes) > count:
        clusters = min(len(nodes), 2 * count)
        starts = np.arange(clusters) * len(nodes) // clusters
        sums = np.add.reduceat(weights[:, None] * features[nodes], starts)
        lengths = np.linalg.norm(sums, axis=1)
        factors = (
            optimize.nnls(sums.T / lengths, sums.sum(axis=0), maxiter=100 * count)[0] / lengths
        )
        weights = weights * factors.repeat(np.diff(starts, append=len(nodes)))
        nodes, weights = nodes[weights > 0], weights[weights > 0]
    return nodes, weights / weights.sum()


def with_variances(nodes: Array, weights: Array, variances: Array) -> Array:
    """Thinned nodes, rescaled about their mean to have the given variances.

    Only very narrow coordinates change: `polynomials` has no square of those, so thinning did not
    preserve their variances.
    """
    departures = nodes - weights @ nodes
    own = weights @ departures**2
    narrow = (variances < _NEGLIGIBLE) & (own > 0)
    stretch = np.sqrt(np.divide(variances, own, out=np.ones(len(own)), where=narrow))
    return nodes + (stretch - 1) * departures


def polynomials(x: Array, weights: Array, most: int) -> Array:
    """Up to `most` features that span the smooth, bounded functions of x, which is centred at 0.

    They are products of Hermite polynomials in tanh(x/(1 + sd)), standardised. A term of degree k
    in a coordinate has a size of about sd^k, so narrow coordinates get low degrees.
    """
    widths = np.sqrt(weights @ x**2)
    squashed = np.tanh(x / (1 + widths))
    squashed -= weights @ squashed
    scores = squashed / np.sqrt(weights @ squashed**2)
    costs, steps = -np.log(np.minimum(1.3 * widths, 0.5)), np.eye(len(widths), dtype=int)
    queue, terms = [(0.0, (0,) * len(widths))], dict[tuple[int, ...], None]()
    while len(terms) < most and queue[0][0] < -math.log(_NEGLIGIBLE):
        if (term := heapq.heappop(queue)[1]) not in terms:
            terms[term] = None
            for higher in term + steps:
                heapq.heappush(queue, (float(higher @ costs), tuple(higher)))
    degrees = np.array([*terms])
    tables = np.polynomial.hermite_e.hermevander(scores, degrees.max()).transpose(1, 2, 0).copy()
    return reduce(mul, (table[own] for table, own in zip(tables, degrees.T, strict=True))).T
