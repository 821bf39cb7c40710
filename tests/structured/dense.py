"""Structured models from n × n matrices on plain grids, sharing nothing with the package."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import gammaln, logsumexp


def same(a, b=None):
    """Return which pairs of rows have the same value."""
    return 1.0 * (np.asarray(a)[:, None] == np.asarray(a if b is None else b)[None, :])


def records(table):
    """Return a table as plain arrays, which are quicker."""
    text = {name: "U8" for name in table if table[name].dtype.kind not in "fi"}
    return table.to_records(index=False, column_dtypes=text)


def half_cauchy(t):
    return np.log(2 / np.pi) + t - np.logaddexp(0, 2 * t)


def beta_22(t):
    return np.log(0.75) - 4 * np.log(np.cosh(t))


def uniform(t):
    return np.log(0.5) - 2 * np.log(np.cosh(t))


def grid(*axes):
    """Return the points and log weights of (prior, low, high, step) axes."""
    lines = [np.arange(low, high, step) for _, low, high, step in axes]
    points = np.array(list(itertools.product(*lines)))
    return points, sum(p(t) + np.log(step) for (p, *_, step), t in zip(axes, points.T, strict=True))


@dataclass
class Dense:
    """The posterior under a fixed g, where ``covariance(theta, rows, rows)`` is V over σ².

    Everything is the conditional of a joint Student t whose flat parts are integrated out.
    """

    data: pd.DataFrame
    flat: object
    slopes: object
    covariance: object
    points: np.ndarray
    log_prior: np.ndarray
    g: float

    def __post_init__(self):
        self.data = records(self.data)
        y, a, x = self.data["y"], self.flat(self.data), self.slopes(self.data)
        self.df, self.states, log = len(y) - a.shape[1], [], []
        for theta in self.points:
            v = self.covariance(theta, self.data, None)
            inverse = np.linalg.inv(v)
            away = inverse - inverse @ a @ np.linalg.solve(a.T @ inverse @ a, a.T @ inverse)
            prior = self.g * np.linalg.inv(x.T @ away @ x)
            total = v + x @ prior @ x.T
            inverse = np.linalg.inv(total)
            gram = a.T @ inverse @ a
            level = np.linalg.solve(gram, a.T @ inverse @ y)
            pull = inverse @ (y - a @ level)
            volume = np.linalg.slogdet(total)[1] + np.linalg.slogdet(gram)[1]
            log.append(gammaln(self.df / 2) - self.df / 2 * np.log(np.pi * y @ pull) - volume / 2)
            self.states.append((prior, inverse, gram, level, pull, y @ pull / self.df))
        log = np.array(log) + self.log_prior
        self.log_evidence = logsumexp(log)
        self.weights = np.exp(log - self.log_evidence)
        self.noise = np.array([state[-1] for state in self.states])

    def linear(self, a_new, x_new, cross, own):
        """Return locations and scales of a·α + x·β plus a part with given covariances."""
        a, x, found = self.flat(self.data), self.slopes(self.data), []
        for theta, (prior, inverse, gram, level, pull, noise) in zip(
            self.points, self.states, strict=True
        ):
            k = cross(theta) + x_new @ prior @ x.T
            left = a_new - k @ inverse @ a
            variance = own(theta) + np.diag(
                x_new @ prior @ x_new.T - k @ inverse @ k.T + left @ np.linalg.solve(gram, left.T)
            )
            found.append([a_new @ level + k @ pull, np.sqrt(noise * variance)])
        return np.moveaxis(found, 1, 0)

    def predict(self, new):
        new = records(new)
        return self.linear(
            self.flat(new),
            self.slopes(new),
            lambda theta: self.covariance(theta, new, self.data),
            lambda theta: np.diag(self.covariance(theta, new, None)),
        )

    def assert_matches(self, summary, loc, scale, tolerance):
        mean = self.weights @ loc
        sd = np.sqrt(self.weights @ (scale**2 * self.df / (self.df - 2) + (loc - mean) ** 2))
        np.testing.assert_allclose((summary["mean"] - mean) / sd, 0, atol=tolerance)
        np.testing.assert_allclose(summary["sd"] / sd, 1, atol=tolerance)
        below = self.weights @ stats.t.cdf((summary["lower"].to_numpy() - loc) / scale, self.df)
        np.testing.assert_allclose(below, 0.025, atol=max(tolerance, 1e-4))

    def scale_cdf(self, ratio, value):
        """Return the probability that ``ratio`` times σ is below a value."""
        return self.weights @ stats.chi2.sf(self.df * self.noise * (ratio / value) ** 2, self.df)
