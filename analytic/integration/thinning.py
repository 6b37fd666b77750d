"""A few of many weighted nodes, reweighted so that chosen integrals stay as they are."""

import math
from functools import reduce
from itertools import combinations_with_replacement
from operator import mul

import numpy as np
from scipy import optimize

from twinreg.common.types import Array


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


def polynomials(points: Array, weights: Array, most: int, max_degree: int) -> Array:
    """Products of Hermite polynomials, to the highest total degree that gives at most `most`.

    The degree is at least 2.
    """
    size = points.shape[1]
    degree = max(d for d in range(2, max_degree + 1) if d == 2 or math.comb(size + d, d) <= most)
    centred = points - weights @ points
    scores = centred / np.sqrt(weights @ centred**2)
    tables = np.polynomial.hermite_e.hermevander(scores, degree).transpose(1, 2, 0).copy()
    terms = combinations_with_replacement(range(size + 1), degree)
    degrees = np.array([np.bincount(term, minlength=size + 1)[:size] for term in terms])
    return reduce(mul, (table[own] for table, own in zip(tables, degrees.T, strict=True))).T
