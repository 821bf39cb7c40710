"""The parts of the priors size and dilution, derived a second time."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, stats
from scipy.special import softmax

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.blocks import blocks
from bayesreg._data.design.design import Design


def with_mean(mean: float, possible: Bools) -> Floats:
    """Return the beta-binomial(1, b) probabilities that have a mean over the sizes possible."""
    sizes = np.arange(len(possible))

    def probabilities(log_b: float) -> Floats:
        logs = stats.betabinom.logpmf(sizes, sizes[-1], 1, np.exp(log_b))
        return softmax(np.where(possible, logs, -np.inf))

    return probabilities(optimize.brentq(lambda t: probabilities(t) @ sizes - mean, -25, 25))


def log_determinants(design: Design) -> Callable[[Bools], Floats]:
    """Return what gives log |R| for rows of terms: a Gram determinant over those of its terms."""
    encoder, rows = design.encoder, design.rows
    weights = rows.counts * rows.precision * (1 if rows.trials is None else rows.trials)
    x = np.linalg.qr(rows.x * np.sqrt(weights)[:, None], mode="r")
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    left = x.copy()
    for term, parents in enumerate(encoder.parents):
        own, below = encoder.owner == term, x[:, np.isin(encoder.owner, [-1, *parents])]
        left[:, own] -= below @ np.linalg.lstsq(below, x[:, own])[0]
    kept = (encoder.owner >= 0) & (np.linalg.norm(left, axis=0) > 1e-13)
    gram, owner = left[:, kept].T @ left[:, kept], encoder.owner[kept]

    def log_gram(members: Bools) -> Floats:
        found = [np.empty(0)]
        for some in blocks(len(members), gram.size):
            inside = members[some, owner]
            padded = np.where(inside[:, None] & inside[:, :, None], gram, np.eye(len(gram)))
            found.append(np.linalg.slogdet(padded)[1])
        return np.concatenate(found)

    alone = log_gram(np.eye(len(encoder.terms), dtype=bool))
    return lambda members: np.maximum(log_gram(members) - members @ alone, np.log(1e-300))
