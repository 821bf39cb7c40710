"""The evidence of a model, estimated from its posterior draws by bridge sampling."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, gammaln

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.gaussian import Gaussian
from bayesreg._core.options import SEED
from bayesreg._validation.pymc.diagnostics import effective_size
from bayesreg._validation.pymc.sampler import sampler_for

LARGEST_ERROR = 0.2
"""Beyond this, the proposal overlaps the posterior too little for its error to be believed."""

_MOST_DF = 1000.0


class Evidence(NamedTuple):
    """An estimate of log p(y) with its standard error, which is infinite if there is none."""

    log_evidence: float
    error: float


class _Student:
    """A multivariate t fitted to some rows, with the degrees of freedom of their kurtosis."""

    def __init__(self, rows: Floats) -> None:
        self._size, self._core = rows.shape[1], Gaussian.fit(rows)
        kurtosis = np.mean(self._distance(rows) ** 2) / self._size / (self._size + 2)
        self._df = min(4 + 2 / max(kurtosis - 1, 1e-9), _MOST_DF)
        # Steps of EM, without which a few far draws would stretch the fit.
        for _ in range(4 * (self._df < 50)):
            weight = 1 / (self._df + self._distance(rows))
            mean = np.average(rows, 0, weight)
            centred = (rows - mean) * np.sqrt(weight / weight.sum())[:, None]
            self._core = Gaussian(mean, centred.T @ centred)

    def sample(self, count: int, seed: int) -> Floats:
        mixing = stats.chi2.rvs(self._df, size=(count, 1), random_state=seed) / self._df
        mean = self._core.mean
        return mean + (self._core.sample(count, seed=seed) - mean) / np.sqrt(mixing)

    def logpdf(self, rows: Floats) -> Floats:
        half, both = self._df / 2, (self._df + self._size) / 2
        peak = gammaln(both) - gammaln(half) - self._size / 2 * np.log(half)
        peak += self._core.logpdf(self._core.mean)
        return peak - both * np.log1p(self._distance(rows) / self._df)

    def _distance(self, rows: Floats) -> Floats:
        return np.sum(self._core.whiten(rows) ** 2, axis=1)


def bridge(model: Any, trace: Any, *, seed: int = SEED) -> Evidence:
    """Estimate the log evidence of a model whose free variables are all continuous.

    The first half of each chain fits a Student t proposal in the sampler's unconstrained space.
    The second half enters Meng and Wong's optimal bridge. The error is Frühwirth-Schnatter's.
    """
    sampler = sampler_for(model)
    if model.discrete_value_vars:
        raise BayesregError("Bridge sampling needs a model whose free variables are continuous.")
    values = {
        name: trace["posterior"][name].transpose("chain", "draw", ...).to_numpy()
        for name in sampler.graphs.names
    }
    chains, draws = next(iter(values.values())).shape[:2]
    points = {name: value.reshape(-1, *value.shape[2:]) for name, value in values.items()}
    rows = sampler.graphs.unconstrain(points).reshape(chains, draws, -1)

    def log_density(rows: Floats) -> Floats:
        return np.where(sampler.graphs.repeats(rows), -np.inf, sampler.log_density(rows))

    return bridge_rows(log_density, rows, seed)


def bridge_rows(log_density: Callable[[Floats], Floats], rows: Floats, seed: int) -> Evidence:
    """Estimate the log integral of a density from its (chain, draw, coordinate) draws."""
    chains, draws, size = rows.shape
    first, second = (half.reshape(-1, size) for half in np.split(rows, [draws // 2], 1))
    try:
        proposal = _Student(first)
        proposed = proposal.sample(len(second), seed)
        at_draws, at_proposed = (log_density(x) - proposal.logpdf(x) for x in (second, proposed))
    except BayesregError:  # the draws are stuck, too few, or rounded onto a boundary
        return Evidence(np.nan, np.inf)
    if not np.isfinite(at_draws).all():
        return Evidence(np.nan, np.inf)

    # A chain's rare visits to a long tail hardly show in the autocorrelation of bounded terms, so
    # the draws count for no more than they do in the log ratio itself.
    worth = min(len(second), effective_size(at_draws.reshape(chains, -1)))
    odds = np.log(worth / len(proposed))

    def terms(log_evidence: float) -> tuple[np.ndarray, np.ndarray]:
        return (
            expit(at_proposed + odds - log_evidence),
            np.exp(odds) * expit(log_evidence - odds - at_draws),
        )

    def imbalance(log_evidence: float) -> float:
        return float(np.subtract(*np.mean(terms(log_evidence), axis=1)))

    lowest, highest = at_draws.min() - 50, max(at_draws.max(), at_proposed.max()) + 50
    if not imbalance(lowest) > 0 > imbalance(highest):
        return Evidence(np.nan, np.inf)
    estimate = brentq(imbalance, lowest, highest, xtol=1e-10)
    independent, correlated = terms(estimate)
    worth = min(worth, effective_size(correlated.reshape(chains, -1)))
    error = np.sqrt(
        independent.var() / independent.mean() ** 2 / len(independent)
        + correlated.var() / correlated.mean() ** 2 / worth
    )
    return Evidence(float(estimate), float(error) if error <= LARGEST_ERROR else np.inf)
