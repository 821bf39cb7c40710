"""Signs that a family does not suit the rows."""

import numpy as np
import pandas as pd
from scipy.special import chdtr, chdtrc, ndtr, ndtri

from bayesreg._core.arrays import Floats
from bayesreg._core.options import SEED
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.families.fitter import Fitter
from bayesreg._models.families.newton import LEAST_LOG_DISPERSION, Likelihood

_RARE = 2e-3  # how surprising a pattern must be


def misfits(data: Likelihood, eta: Floats, d: float, rank: int, labels: pd.Index) -> list[Caution]:
    """Test the maximum-likelihood fit for the wrong spread, too many zeros and outlying rows."""
    useful = data.trials > data.family.bounded  # one trial can be neither overdispersed nor zero
    if data.counts[useful].sum() < rank + 3:
        return []
    data, eta = data.take(useful), eta[useful]
    spread = _spread(data, eta, rank)
    return (
        spread + _zeros(data, eta, d) + ([] if spread else _outliers(data, eta, d, labels[useful]))
    )


def linearised(fitter: Fitter, rows: Rows) -> tuple[Floats, Floats, Floats]:
    """Return weighted columns, randomised quantile residuals, and the roots of the weights.

    Those residuals are normal however small the counts (Dunn and Smyth, 1996). If the family is
    wrong their mean changes with the fit, which is no dependence, so the columns allow for that.
    """
    family, top, x = fitter.likelihood.family, fitter.maximum, fitter.scaled(rows.x)
    data, d = Likelihood.of(family, rows), top.dispersion
    eta = x @ top.theta + data.offset
    upper = lower = family.cdf(data.y, data.trials, eta, d)
    if family.discrete:
        lower = np.where(data.y > 0, family.cdf(np.maximum(data.y - 1, 0), data.trials, eta, d), 0)
    # Data that were simulated from the usual seed must not meet their own uniforms again.
    uniforms = np.random.default_rng([SEED, len(eta), 1]).random(len(eta))
    residuals = ndtri(np.clip(lower + uniforms * (upper - lower), 1e-12, 1 - 1e-12))
    expected = data.trials * family.mean(eta)
    weights = family.slopes(expected, data.trials, eta, d)[1]
    root = np.sqrt(np.maximum(weights, 1e-4 * weights.max()))
    size = np.log(np.maximum(expected, 1e-4 * expected.max()))
    size = np.round(size - size.min(), 9)
    curves = np.polynomial.legendre.legvander(2 * size / (size.max() or 1) - 1, 2)
    return np.hstack([x * root[:, None], curves]), residuals, root


def like_poisson(fitter: Fitter) -> bool:
    """Return whether counts with a dispersion are fitted about as well without it."""
    data = fitter.likelihood
    if not (data.family.dispersed and data.family.discrete):
        return False
    phis = np.array([np.log(fitter.maximum.dispersion), LEAST_LOG_DISPERSION])
    fitted, plain = data.total(np.tile(fitter.eta + data.offset, (2, 1)), phis)
    return bool(fitted - plain < 2)


def _spread(data: Likelihood, eta: Floats, rank: int) -> list[Caution]:
    """Use Pearson's statistic with Farrington's term, which makes it valid for small counts."""
    family, n = data.family, data.counts.sum()
    if family.dispersed:
        return []
    mean = family.mean(eta)
    variance, residual = family.variance(data.trials, eta, 1.0), data.y - data.trials * mean
    lean = 1 - 2 * mean * family.bounded
    ratio = data.counts @ (residual * (residual - lean) / np.maximum(variance, 1e-3)) / (n - rank)
    df = (n - rank) / np.average(1 - family.bounded / data.trials, weights=data.counts)
    found = f"the residuals' variance is {ratio:.2g} times what the {family.title} family allows"
    if ratio > 1.2 and chdtrc(df, df * ratio) < _RARE:
        remedy = "Use the family negative-binomial, or look for a missing term or offset."
        if family.bounded:
            remedy = (
                "Look for a missing term, or fit the empirical log odds, "
                "log((successes + 0.5) / (failures + 0.5)), as a Gaussian response."
            )
        text = (
            f"Overdispersion: {found}, so intervals are too narrow and the evidence for terms is "
            f"overstated. {remedy}"
        )
        return [Caution(text, "overdispersion")]
    if 0 < ratio < 0.6 and chdtr(df, df * ratio) < _RARE / 10:
        text = (
            f"Underdispersion: {found}, so intervals are too wide. A Gaussian fit may suit better."
        )
        return [Caution(text, "underdispersion")]
    return []


def _zeros(data: Likelihood, eta: Floats, d: float) -> list[Caution]:
    if not data.family.discrete:
        return []
    chance = np.exp(data.family.log_density(0 * data.y, data.trials, eta, d))
    seen, expected = data.counts @ (data.y == 0), data.counts @ chance
    z = (seen - expected - 0.5) / np.sqrt(data.counts @ (chance * (1 - chance)) + 0.5)
    # Fitting pulls the expected number towards the observed, so this test is conservative.
    if seen < 1.05 * expected or ndtr(-z) > 5 * _RARE:
        return []
    remedy = "Fit whether the count is zero with the family binomial, and the other counts apart."
    if not (data.family.dispersed or data.family.bounded):
        remedy = f"Try the family negative-binomial. If they remain: f{remedy[1:]}"
    text = (
        f"Excess zeros: {seen:,.0f} responses are zero, where the model expects about "
        f"{expected:,.0f}. {remedy}"
    )
    return [Caution(text, "excess-zeros")]


def _outliers(data: Likelihood, eta: Floats, d: float, labels: pd.Index) -> list[Caution]:
    family = data.family
    below, lower = family.cdf(data.y, data.trials, eta, d), np.maximum(data.y - family.discrete, 0)
    above = np.where(data.y > 0, 1 - family.cdf(lower, data.trials, eta, d), 1.0)
    outlying = np.minimum(below, above) < _RARE / data.counts.sum()
    if not outlying.any():
        return []
    text = (
        f"Outlying rows: {listing(labels[outlying].unique())}. The {family.title} model gives "
        "their responses almost no probability. Check them, and refit without them to see what "
        "depends on them."
    )
    return [Caution(text, "outliers")]
