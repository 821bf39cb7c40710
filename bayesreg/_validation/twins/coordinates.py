"""Each prior of the linear model, written in coordinates that a sampler can move in.

Only the priors' hyperparameters are read here. The directions come from the design alone, and the
response supplies no more than an origin and a unit. Arrays have a first axis for m models.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._validation.twins.observations import Observations


@dataclass(frozen=True, eq=False)
class ModelBatch:
    """Models of one length k: ``places`` gives their ``active`` columns, then idle ones."""

    data: Observations
    places: Ints
    active: Bools
    has_intercept: bool

    @classmethod
    def of(cls, data: Observations, columns: Bools, has_intercept: bool, least: int = 1) -> Self:
        """Lay out the models with these (m, K) columns."""
        places = np.argsort(~columns, kind="stable")[:, : max(columns.sum(axis=1).max(), least)]
        active = np.take_along_axis(columns, places, axis=1)
        return cls(data, places, active, has_intercept and bool(columns[:, 0].all()))

    def take(self, x: Floats) -> Floats:
        """Return each model's columns of a matrix, (m, rows, k), with zeros for the idle ones."""
        return (x.T[self.places] * self.active[..., None]).mT

    def uncentred(self) -> Floats:
        """Return each model's weighted design."""
        return self.take(self.data.x + np.outer(self.data.ones, self.data.x_mean))


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The coefficients as ``origin + loadings @ effects``, with independent effects.

    If there is a ``level``, the first effect is the flat mean response. Given g, each of the d
    others is N(0, g σ² / unit²), or else flat too. An idle effect touches nothing.

    Attributes
    ----------
    unit : float
        The rough size of the response's variation.
    loadings, basis : (m, k, k) and (m, rows, k) arrays
        What each effect adds to the coefficients, and to the weighted rows.
    target : (m, rows) array
        The weighted response, less the fit at the origin.
    gain : (m, d) array
        The length of each column of ``basis`` in units: how strongly the data see that effect.
    log_volume : (m,) array
        The log of the absolute determinant of ``loadings``, without the idle effects.
    g : float or (m,) array
        A fixed g or, with ``mixing``, the numerator of g = this / mixing − ``g_shift``.
    mixing : {"beta", "gamma", None}
        Beta(``shape``, 1), or Gamma(``shape``, rate 1/2).
    """

    unit: float
    origin: Floats
    loadings: Floats
    basis: Floats
    target: Floats
    gain: Floats
    log_volume: Floats
    level: bool = False
    flat: bool = False
    g: Floats | float = 1.0
    mixing: str | None = None
    shape: Floats | float = 1.0
    g_shift: float = 0.0


def _orthonormal(part: ModelBatch) -> Coordinates:
    """Return coordinates along the Q of the design's QR, centred if there is an intercept."""
    data, level, (m, k) = part.data, int(part.has_intercept), part.places.shape
    x, y = part.take(data.x)[..., 1:], data.y
    if not level:
        x, y = part.uncentred(), y + data.ones * data.y_mean
    unit, active = float(np.linalg.norm(y) / np.sqrt(data.n)), part.active[:, level:]
    q, r = np.linalg.qr(x)
    q, r = q * active[:, None], r + np.eye(k - level) * ~active[:, None]
    origin, loadings = np.zeros((m, k)), np.zeros((m, k, k))
    loadings[:, level:, level:] = np.linalg.inv(r) * active[:, None]
    log_volume = part.active.sum(axis=1) * np.log(unit) - np.linalg.slogdet(r)[1]
    if level:
        length = np.linalg.norm(data.ones)
        loadings[:, 0] = -np.vecmat(data.x_mean[part.places], loadings)
        origin[:, 0], loadings[:, 0, 0] = data.y_mean, 1 / length
        q = np.dstack([np.broadcast_to(data.ones / length, (m, len(y))), q])
        log_volume -= np.log(length)
    target = np.broadcast_to(y, (m, len(y)))
    return Coordinates(
        unit,
        origin,
        unit * loadings,
        unit * q,
        target,
        active.astype(float),
        log_volume,
        bool(level),
    )


def _empirical_bayes(prior: priors.EmpiricalBayes, part: ModelBatch) -> Coordinates:
    found, data = _orthonormal(part), part.data
    q, k = found.basis[..., 1:] / found.unit, found.gain.sum(axis=1)
    along = data.y @ q
    variance = np.sum((data.y - np.matvec(q, along)) ** 2, axis=1) / (data.n - 1 - k)
    return replace(found, g=np.maximum(np.sum(along**2, axis=1) / k.clip(1) / variance - 1, 0))


def _mixed(part: ModelBatch, mixing: str, shape: float, top: Any, shift: float) -> Coordinates:
    found = _orthonormal(part)
    # Without slopes g plays no part, so any proper prior serves, and a shape of 1 is tame.
    shapes = np.where(found.gain.any(axis=1), shape, 1.0)
    return replace(found, mixing=mixing, shape=shapes, g=top, g_shift=float(shift))


def gaussian_of(prior: priors.Normal | priors.NIG, part: ModelBatch) -> tuple[Floats, Floats]:
    """Return the coefficients' prior means, and lower roots of their covariances over σ²."""
    places, active = part.places, part.active
    given: Any = vars(prior)

    def each(value: Any) -> Floats:
        return np.broadcast_to(value, len(part.data.x_mean))[places] * active

    if prior.cov is None:
        root = each(given.get("sd") or given["scale"])[:, None] * np.eye(places.shape[1])
    else:
        block = np.asarray(prior.cov)[places[:, :, None], places[:, None]]
        root = np.linalg.cholesky(block) * active[..., None]
    return each(prior.mean), root / given.get("sigma", 1.0)


def _gaussian(prior: priors.Normal | priors.NIG, part: ModelBatch, unit: float) -> Coordinates:
    """Turn the prior's independent effects to the design's principal axes."""
    (mean, root), data, x = gaussian_of(prior, part), part.data, part.uncentred()
    # The SVD keeps small singular values best when the longest columns come first.
    order = np.argsort(-np.linalg.norm(x @ root, axis=1), kind="stable")
    loadings = unit * np.take_along_axis(root, order[:, None], axis=2)
    loadings = loadings @ np.linalg.svd(np.linalg.qr(x @ loadings, mode="r"))[2].mT
    centred, x_mean = part.take(data.x), data.x_mean[part.places]
    basis = centred @ loadings + data.ones[:, None] * np.vecmat(x_mean, loadings)[:, None]
    target = data.y - np.matvec(centred, mean)
    target += np.outer(data.y_mean - np.vecdot(x_mean, mean), data.ones)
    log_volume = np.log(np.where(part.active, unit * np.diagonal(root, 0, 1, 2), 1)).sum(axis=1)
    gain = np.linalg.norm(basis, axis=1) / unit
    return Coordinates(unit, mean, loadings, basis, target, gain, log_volume)


def _nig(prior: priors.NIG, part: ModelBatch) -> Coordinates:
    data = part.data
    return _gaussian(prior, part, float(np.sqrt((data.y @ data.y + prior.b) / (data.n + prior.a))))


COORDINATES: dict[type, Callable[[Any, ModelBatch], Coordinates]] = {
    priors.Flat: lambda prior, part: replace(_orthonormal(part), flat=True),
    priors.G: lambda prior, part: replace(_orthonormal(part), g=prior.g or part.data.n),
    priors.EmpiricalBayes: _empirical_bayes,
    # n r² / g is chi-square with one degree of freedom.
    priors.ZellnerSiow: lambda prior, part: _mixed(part, "gamma", 0.5, part.data.n * prior.r**2, 0),
    # 1 / (1 + g) is Beta(a/2 − 1, 1).
    priors.HyperG: lambda prior, part: _mixed(part, "beta", prior.a / 2 - 1, 1, 1),
    # n / (n + g) is Beta(a/2 − 1, 1).
    priors.HyperGN: lambda prior, part: _mixed(
        part, "beta", prior.a / 2 - 1, part.data.n, part.data.n
    ),
    # c / (1 + g) is Beta(1/2, 1), where c is n + 1 over the number of coefficients.
    priors.Robust: lambda prior, part: _mixed(
        part, "beta", 0.5, (part.data.n + 1) / part.active.sum(axis=1), 1
    ),
    priors.Normal: lambda prior, part: _gaussian(prior, part, prior.sigma),
    priors.NIG: _nig,
}
