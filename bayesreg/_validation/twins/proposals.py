"""Draws near a linear twin's posterior, for PyMC's density to weigh.

A mistake here cannot pass for agreement: it would only make the weights uneven.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import gammaln, log_expit

from bayesreg._core.arrays import Floats, Ints
from bayesreg._validation.twins.base import Values
from bayesreg._validation.twins.coordinates import Coordinates, ModelBatch

_NODES = 80
_FALL = 18  # in the log density, beyond which the mixing variable is not proposed


def propose(
    given: Mapping[str, Floats],
    found: Coordinates,
    noise: tuple[str, float] | None,
    models: Ints,
    rng: np.random.Generator,
) -> tuple[Values, Values, Floats]:
    """Return draws of the sampler's variables, their effects and σ, and the proposal's log density.

    ``noise`` has the name of the variable for σ², and the shape that its inverse gamma will have.
    """
    level, gain, g = int(found.level), given["gain"], given["g_scale"][:, None]
    along = np.vecmat(found.target, found.basis) / found.unit**2
    # The fit at a fixed g, or else by least squares.
    fit = along.copy()
    fit[:, level:] *= 1.0 if found.mixing else g / (1 + g * gain**2)
    misfit = np.sum((found.target - np.matvec(found.basis, fit)) ** 2, axis=1) / found.unit**2
    length = np.sum(fit[:, level:] ** 2, axis=1)
    point, log_density = {}, np.zeros(len(models))
    if found.mixing:
        assert noise
        t, log_density = _mixing(given, found.mixing, noise[1], length / misfit, models, rng)
        point["mixing"] = t
        g = _g(t, found.mixing, given["g_scale"][models], found.g_shift)
        misfit = misfit[models] + length[models] / (1 + g)
    else:
        g, misfit = g[models, 0], (misfit + length / np.maximum(g[:, 0], 1e-300))[models]
    ratio = np.ones((len(models), 1))
    if noise:
        name, shape = noise
        gamma = rng.gamma(shape, size=len(models))
        scale = misfit / 2 + (given["noise_scale"][models] if "noise_scale" in given else 0)
        point[name], ratio = np.log(scale / gamma), np.sqrt(scale / gamma)[:, None]
        log_density += shape * np.log(gamma) - gamma - gammaln(shape)
    along, white = along[models], rng.standard_normal((len(models), along.shape[1]))
    shrunk = np.sqrt(g[:, None] / (1 + g[:, None] * gain[models] ** 2))
    outside = 1 + given["loose"][models] * (ratio - 1)
    effects = along + ratio * white
    point["theta"] = (shrunk * along[:, level:] + ratio * white[:, level:]) / outside
    point["level"], effects[:, level:] = effects[:, 0], point["theta"] * outside * shrunk
    log_density -= np.sum(white**2, axis=1) / 2 - np.log(outside).sum(axis=1)
    log_density -= white.shape[1] * np.log(np.sqrt(2 * np.pi) * ratio[:, 0])
    return point, {"effects": effects, "sigma": found.unit * ratio[:, 0]}, log_density


def _g(t: Floats, mixing: str, scale: Floats, shift: float) -> Floats:
    return scale * np.exp(-t) + (scale - shift if mixing == "beta" else 0)


def _mixing(
    given: Mapping[str, Floats],
    mixing: str,
    shape: float,
    signal: Floats,
    models: Ints,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Draw the unconstrained mixing variable from a grid, whose random offset leaves no bias."""
    scale, power, k = given["g_scale"][:, None], given["g_shape"][:, None], given["gain"].sum(1)

    def height(t: Floats) -> Floats:
        larger = 1 + _g(t, mixing, scale, given["g_shift"][0])
        prior = power * t - np.exp(t) / 2 if mixing == "gamma" else (power + 1) * log_expit(t) - t
        return prior - k[:, None] / 2 * np.log(larger) - shape * np.log1p(signal[:, None] / larger)

    coarse = np.arange(min(np.log(scale.min()), 0) - 90, 46, 2.5)
    logs = height(coarse)
    high = logs > logs.max(axis=1, keepdims=True) - _FALL
    first, last = coarse[high.argmax(axis=1)] - 2.5, coarse[::-1][high[:, ::-1].argmax(1)] + 2.5
    nodes = _NODES + int(k.max())
    step = (last - first) / nodes
    t = first[:, None] + step[:, None] * (np.arange(nodes) + rng.random((len(step), 1)))
    logs = height(t)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    chosen = np.searchsorted(weights.cumsum(), models + rng.random(len(models)))
    chosen = np.clip(chosen - models * nodes, 0, nodes - 1)
    return t[models, chosen], np.log(weights[models, chosen] / step[models])


def maximum(part: ModelBatch) -> Floats:
    """Return each model's greatest log likelihood, or NaN if its columns are nearly aliased."""
    data, size = part.data, int(part.active[0].sum())
    x, y = part.take(data.x), data.y
    if part.has_intercept:
        x[..., 0] = data.ones
    else:
        x, y = part.uncentred(), y + data.ones * data.y_mean
    both = np.dstack([x[..., :size], np.broadcast_to(y, x.shape[:2])])
    r = np.abs(np.diagonal(np.linalg.qr(both, mode="r"), 0, 1, 2))
    if r.shape[1] <= size:
        return np.full(len(r), np.nan)
    # Beside the columns as they are stored, whose rounding is what can hide an alias.
    lengths = np.hypot(
        np.linalg.norm(data.x, axis=0), 1e-3 * np.linalg.norm(data.ones) * data.x_mean
    )
    clear = np.all(r[:, :-1] > 1e-6 * lengths[part.places[:, :size]], axis=1) & (r[:, -1] > 0)
    log_variance = 2 * np.log(np.where(clear, r[:, -1], np.nan)) - np.log(data.n)
    return (data.log_weight - data.n * (np.log(2 * np.pi) + 1 + log_variance)) / 2
