"""Each row predicted from the others, with the prior held as all the rows set it."""

from collections.abc import Iterable

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.shapes import StudentT
from bayesreg._data.rows import Rows
from bayesreg._models.interface import LeftOut
from bayesreg._models.structured.effects import Targets, noise_left
from bayesreg._models.structured.posterior import Nodal

_WORKING = 1_000_000


def _components(part: Nodal, targets: Targets, y: Floats) -> tuple[Floats, ...]:
    """Return (r, m, q) residuals, leverages, errors, and log densities without the row and with it.

    Given the coefficients, the effects and its neighbours, a row has the variance σ² v, and the
    posterior adds σ² h. Removing the row divides its residual by 1 - h / v.
    """
    loc, scale2 = part.expect(targets)
    own = noise_left(part.setting.integral.whitener, part.theta, targets)
    own = np.repeat(own.T, part.given.u.shape[2], axis=1)[:, None]
    residual, leverage = y[:, None, None] - loc, scale2 / part.noise / own - 1
    room = np.where(1 - leverage > 1e-11, 1 - leverage, np.nan)
    error, noise, df = residual / room, part.noise, part.df
    if np.isfinite(df):
        noise = np.maximum(df * noise - residual * error / own, 1e-16 * noise) / (df - 1)
    scale = np.sqrt(noise * own / room)
    held = StudentT(df).logpdf(residual / np.sqrt(scale2)) - np.log(scale2) / 2
    return residual, leverage, error, StudentT(df - 1).logpdf(error / scale) - np.log(scale), held


def leave_out(parts: Iterable[tuple[Nodal, Floats]], rows: Rows, accuracy: Accuracy) -> LeftOut:
    """Reweight each component by the inverse of a row's density. A part comes with log priors."""
    n, total = len(rows), -np.inf
    fitted, error, (without, within) = np.zeros((2, n)), np.zeros(n), np.full((2, n), -np.inf)
    for part, log_prior in parts:
        whitener = part.setting.integral.whitener
        terms, series = whitener.covariance.effects, whitener.covariance.series
        codes, z = [term.codes for term in terms], [term.z for term in terms]
        targets = Targets(whitener.columns[:, :-1], codes, z, 1 / rows.precision, series, True)
        with np.errstate(divide="ignore"):
            log = (log_prior + part.log_evidence)[:, None] + np.log(part.weights)
        before, total = total, np.logaddexp(total, logsumexp(log))
        fitted *= np.exp(before - total)
        for some in np.array_split(np.arange(n), min(n, 1 + n * log.size // _WORKING)):
            residual, leverage, own, density, held = _components(
                part, targets.take(some), rows.target[some]
            )
            fitted[:, some] += np.sum(np.exp(log - total) * [residual, leverage], axis=(2, 3))
            within[some] = np.logaddexp(within[some], logsumexp(log + held, axis=(1, 2)))
            # Far out in a tail, which counts for nothing, rounding can take a leverage to 1.
            lost = np.sum(np.isnan(density) * part.weights, axis=2).max(axis=1) > 1e-6
            tilted = np.where(np.isnan(density), -np.inf, log - density)
            with np.errstate(invalid="ignore"):
                now = np.logaddexp(without[some], logsumexp(tilted, axis=(1, 2)))
                now[lost] = np.nan
                added = np.nansum(np.exp(tilted - now[:, None, None]) * own, axis=(1, 2))
                error[some] = error[some] * np.exp(without[some] - now) + added
            without[some] = now
    return LeftOut(fitted[0], fitted[1], error, total - without, accuracy, (), None, within - total)
