"""Leaving out each observation without refitting, with the prior held as all the rows set it.

Over a posterior's components, 1 / p(yᵢ | y₋ᵢ) is the mean of the same reciprocal given each, and
the terms of that mean are the weights that the components would have without the observation.
Within a Gaussian component, dropping an observation is a rank-one change.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, poch

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import announce
from bayesreg._data.design.design import Design
from bayesreg._display.wording import counted
from bayesreg._models.results import LeftOut

MAX_WORK = 2**33  # models times rows times components
CANCELLED = 1e-6  # a difference this small, relative to its terms, has lost too many digits


def reweighted(weights: Floats, log_density: Floats) -> tuple[Floats, Floats]:
    """Return log p(yᵢ | y₋ᵢ), and the weights of the components without the observation.

    The last axis runs over the components, and ``log_density`` is that of yᵢ given each.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(weights) - log_density
        peak = logs.max(axis=-1, keepdims=True)
        logs -= peak
        tilted = np.exp(logs, out=logs)
        total = tilted.sum(axis=-1, keepdims=True)
        return -(peak + np.log(total))[..., 0], tilted / total


class Omitted(NamedTuple):
    """For r rows in each of m models: (r, m) arrays as in `LeftOut`, and how far to trust them.

    ``spare`` is the least share of a row's variance that any component leaves it, and ``tilted``
    the (r, m, q) weights of the components without it.
    """

    log_density: Floats
    error: Floats
    residual: Floats
    leverage: Floats
    spare: Floats
    tilted: Floats

    def resolved(self, least_spare: float) -> Bools:
        """Mark where the nodes of a line, made for all the rows, still serve without one."""
        sound = self.spare > CANCELLED
        if self.tilted.shape[2] > 1:
            sound &= self.tilted[:, :, [0, -1]].max(axis=2) < 1e-11
            sound &= np.abs(2 * self.tilted[:, :, ::2].sum(axis=2) - 1) < 1e-5
            sound &= self.spare > least_spare
        return sound


def omit(part: Components, gap: Floats, scale2: Floats, own: Floats) -> Omitted:
    """Remove each of r rows from Gaussian components.

    Given the coefficients, the effects and its neighbours, a row has the variance σ² ``own``. Its
    fit misses it by ``gap``, with the squared scale ``scale2``. All broadcast to (r, m, q).
    """
    assert part.noise is not None
    variance, df, weights = own * part.noise, part.df, part.weights
    with np.errstate(all="ignore"):
        leverage = scale2 / variance
        spare = 1 - leverage
        error = gap / spare
        share = error * gap / variance
        if np.isinf(df):
            log, left = -(share + np.log(2 * np.pi * variance / spare)) / 2, spare
        else:  # the observation also leaves the posterior of σ
            share /= -df
            constant = np.log(poch((df - 1) / 2, 0.5) / np.sqrt(np.pi * df))
            log = (df - 1) / 2 * np.log1p(share) + (constant + np.log(spare / variance) / 2)
            left = spare * (1 + share)
        # Far out in a tail, which counts for nothing, rounding can take a leverage to 1.
        if (lost := ~((left > 1e-11) & (spare > 0))).any():
            slight = (np.vecdot(lost, weights) < 1e-6)[..., None]
            log, error = (
                np.where(lost, np.where(slight, np.inf, np.nan), log),
                np.where(lost, 0, error),
            )
        log_density, tilted = reweighted(weights, log)
    means = np.vecdot(tilted, error), np.vecdot(weights, gap), np.vecdot(weights, leverage)
    return Omitted(log_density, *means, left.min(axis=2), tilted)


class RowMeans:
    """Running means over models, for each of n rows."""

    def __init__(self, n: int) -> None:
        self.log_mass, self.log_tilted = np.full((2, n), -np.inf)
        self.means = np.zeros((3, n))

    def add(self, rows: Ints | slice, log_weight: Floats, found: Omitted) -> None:
        """Add m models, given their (m,) log weights."""
        weights = np.broadcast_to(log_weight, found.log_density.shape)
        for totals, logs, own, values in [
            (self.log_tilted, weights - found.log_density, slice(0, 1), found[1:2]),
            (self.log_mass, weights, slice(1, 3), found[2:4]),
        ]:
            with np.errstate(invalid="ignore"):
                total = np.logaddexp(totals[rows], logsumexp(logs, axis=1))
                self.means[own, rows] *= np.exp(totals[rows] - total)
                self.means[own, rows] += np.vecdot(np.exp(logs - total[:, None]), np.array(values))
            totals[rows] = total

    def result(self, accuracy: Accuracy) -> LeftOut:
        """Return the means."""
        error, residual, leverage = self.means
        return LeftOut(residual, leverage, error, self.log_mass - self.log_tilted, accuracy)


def check_rows(design: Design, least: int) -> None:
    """Refuse too few observations."""
    if design.summary.n < least:
        raise BayesregError(f"Leave-one-out needs at least {least} observations for this model.")


def check_work(models: int, rows: int, nodes: int) -> None:
    """Refuse too much work, and announce a good deal."""
    size, work = f"{counted(models, 'model')} for each of {counted(rows, 'row')}", models * rows
    if models > 1 and work > MAX_WORK // nodes:
        raise BayesregError(
            f"Exact leave-one-out would reweight {size}, and under this prior the product is "
            f"limited to {MAX_WORK // nodes:,}. Set max_size, or use folds."
        )
    if models > 1 and work > MAX_WORK // nodes // 16:
        announce(f"Leave-one-out is reweighting {size}.")
