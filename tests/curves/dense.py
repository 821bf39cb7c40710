"""Brute force on n × n matrices, under the prior g. It shares nothing with the package."""

import numpy as np
from scipy.special import gammaln, logsumexp, softmax


def given(v, x, y, new=None):
    """Return the log evidence for V, and the mean and variance of some new quantities.

    ``new`` holds their columns x, their covariances with the rows, and their own variances.
    """
    n, inverse = len(y), np.linalg.inv(v)
    share, level = n / (n + 1), inverse.sum(axis=0) / inverse.sum()
    centred, gaps = x - level @ x, y - level @ y
    covariance = share * np.linalg.inv(centred.T @ inverse @ centred)
    slopes = covariance @ centred.T @ inverse @ gaps
    squares = gaps @ inverse @ (gaps - centred @ slopes)
    log = gammaln((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi * squares)
    log -= (np.linalg.slogdet(v)[1] + np.log(inverse.sum()) + x.shape[1] * np.log(n + 1)) / 2
    if new is None:
        return log, 0.0, 0.0
    columns, across, own = new
    pull = across @ inverse
    left = columns - level @ x - pull @ centred
    variance = own - np.vecdot(pull, across) + (1 - pull.sum(axis=1)) ** 2 / inverse.sum()
    variance += np.vecdot(left @ covariance, left)
    return log, level @ y + pull @ gaps + left @ slopes, variance * squares / (n - 3)


def mixed(each, log_weights):
    """Return the log evidence, means and sds, given what `given` gave at weighted nodes."""
    logs, means, variances = map(np.array, zip(*each, strict=True))
    weights = softmax(logs + log_weights)
    mean = weights @ means
    return logsumexp(logs + log_weights), mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def half_cauchy(scale, step):
    """Return nodes for λ, and their log weights."""
    ratios = np.exp(np.arange(-12, 7, step))
    return scale * ratios, np.log(2 / np.pi * ratios / (1 + ratios**2) * step)


def smoothing_spline(x, n):
    """Return the covariance of a twice-integrated white noise, with no knots.

    It is less its least-squares line over the first n values, and has a mean variance of 1 there.
    """
    t = x - x.min()
    low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)
    line = np.vander(t, 2)
    residual = np.eye(len(t))
    residual[:, :n] -= line @ np.linalg.pinv(line[:n])
    found = residual @ (low**2 * (3 * high - low) / 6) @ residual.T
    return found / found.diagonal()[:n].mean()


def cyclic_spline(x, period, n):
    """Return the same on a circle, which is a Bernoulli polynomial."""
    t = np.subtract.outer(x, x) / period % 1
    residual = np.eye(len(x)) - (np.arange(len(x)) < n) / n
    found = residual @ (1 / 30 - t**2 * (1 - t) ** 2) @ residual.T
    return found / found.diagonal()[:n].mean()


def thin_plate(points, n):
    """Return the same on a plane."""
    points = points / [np.unique(each[:n]).std() for each in points.T]
    r = np.linalg.norm(points[:, None] - points, axis=2)
    plane = np.column_stack([np.ones(len(r)), points])
    residual = np.eye(len(r))
    residual[:, :n] -= plane @ np.linalg.pinv(plane[:n])
    found = residual @ (r**2 * np.log(r + (r == 0))) @ residual.T
    return found / found.diagonal()[:n].mean()
