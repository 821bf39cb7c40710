"""What is known of one model: by the series alone, or corrected by importance sampling."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg._core.arrays import Floats, Ints
from bayesreg._models.families.importance import REPLICATES, Proposal, WeightedPoints, pareto_k
from bayesreg._models.families.laplace import LOG_2PI, ModeProblem, expand, locate, most_likely
from bayesreg._models.families.newton import log_dispersion_prior
from bayesreg._models.families.separation import moment_orders

FEWEST_DRAWS, USUAL_DRAWS, MOST_DRAWS = 2**10, 2**14, 2**16
WORK = 2**28  # draws times rows, for one model
MOST_K = 0.7
_HARMLESS = 10.0  # a largest weight, over the mean, that cannot matter whatever the tail's shape
_TAILS = np.array([0.025, 0.975])


class Errors(NamedTuple):
    """Of the log evidence; and the largest, in sds, of the moments and of 95% interval ends."""

    evidence: float
    moments: float
    intervals: float


class Estimate(NamedTuple):
    """One model's evidence and posterior. The first ten fields are those of a `Cloud`.

    Attributes
    ----------
    skew
        How far from normal the series finds the posterior. Its errors grow with this.
    draws, pareto_k
        Zero and NaN unless it was sampled.
    doubtful
        Whether the weights' tail is too heavy for the errors to be trusted.
    roughness
        How far, in sds, a normal with the same moments would miss the interval ends.
    replicates
        For each replicate, its log evidence and then the user's coefficients' means and variances.
        A series has one row.
    """

    log_evidence: float
    weights: Floats
    centres: Floats
    root: Floats
    dispersion: Floats
    blur: float
    loose: Floats
    order: float
    drift: Floats
    shrinkage: float
    errors: Errors
    skew: float
    replicates: Floats
    draws: int = 0
    pareto_k: float = np.nan
    doubtful: bool = False
    roughness: float = 0.0

    def thinned(self, count: int) -> "Estimate":
        """Return the posterior on about ``count`` points, with the same mean and covariance."""
        k = len(self.root)
        count = max(count, 8 * k)
        if 2 * count > len(self.weights) or self.roughness > 0.5:
            return self
        edges = np.cumsum(self.weights)
        picks = np.searchsorted(edges, (np.arange(count) + 0.5) / count * edges[-1])
        mean, spread = _moments(self.weights, self.centres)
        weights = np.full(count, 1 / count)
        own_mean, own = _moments(weights, self.centres[picks])
        inverse = np.linalg.inv(self.root)
        new, old = (_power(inverse @ s @ inverse.T, p) for s, p in ((spread, 0.5), (own, -0.5)))
        centres = mean + (self.centres[picks] - own_mean) @ (self.root @ new @ old @ inverse).T
        d = self.dispersion[picks]
        d = d * (self.weights @ self.dispersion / max(d.mean(), 1e-300))
        return self._replace(weights=weights, centres=centres, dispersion=d)


def _moments(weights: Floats, points: Floats) -> tuple[Floats, Floats]:
    mean = weights @ points
    return mean, ((points - mean).T * weights) @ (points - mean)


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T


def _to_users(problem: ModeProblem, columns: Ints, back: Floats) -> Floats:
    """Return the maps from whitened coefficients to the user's."""
    found = back.copy()
    found[:, 0] -= (problem.origin[columns][:, None] @ back)[:, 0]
    return found


def by_series(problem: ModeProblem, columns: Ints) -> Iterator[Estimate]:
    """Yield the second-order Laplace approximation of each of m models with k columns."""
    x, back = problem.whitened(columns)
    near, mixed = locate(problem, x)
    loose, order, drift = np.zeros(back.shape), np.full(len(x), np.inf), np.zeros(columns.shape)
    if problem.separated:
        top = most_likely(problem, x, near)
        free, order = moment_orders(problem, columns, x, top)
        loose = back @ free
        loose *= (
            np.linalg.norm(loose, axis=2)[..., None]
            > 1e-7 * np.linalg.norm(back, axis=2)[..., None]
        )
        drift = (loose @ top.theta[..., None])[..., 0]
    series, users = expand(problem, x, near, mixed), _to_users(problem, columns, back)
    # Like a sample, log d is held as points that are each a little blurred.
    z, weights = np.polynomial.hermite_e.hermegauss(7 if series.phi_sd.any() else 1)
    weights, blur = weights / weights.sum(), np.minimum(0.45 * series.phi_sd, 0.2)
    d = np.exp(
        (series.phi + blur**2 / 2)[:, None] + np.sqrt(series.phi_sd**2 - blur**2)[:, None] * z
    )
    d *= series.phi_sd[:, None] > 0
    centres = np.repeat((back @ series.mean[..., None]).mT, len(z), axis=1)
    means, variances = (
        (users @ series.mean[..., None])[..., 0],
        np.sum((users @ series.root) ** 2, 2),
    )
    replicates = np.column_stack([series.log_evidence, means, variances])[:, None]
    skew = series.skew
    errors = map(Errors, skew**2 / 2, skew**2 / 2, skew / 2)
    return map(
        Estimate,
        series.log_evidence.tolist(),
        [weights] * len(x),
        centres,
        back @ series.root,
        d,
        blur,
        loose,
        order,
        drift,
        series.shrinkage,
        errors,
        skew,
        replicates,
    )


def power_of_two(count: float) -> int:
    """Return the least power of two that is at least ``count``."""
    return 1 << int(np.ceil(np.log2(max(count, 1))))


def affordable_draws(problem: ModeProblem, size: int) -> int:
    """Return the most draws for one model with ``size`` coefficients."""
    cost = len(problem.x) * (1 + size / 200)
    return int(np.clip(power_of_two(WORK / cost / 2), FEWEST_DRAWS, MOST_DRAWS))


def by_sampling(
    problem: ModeProblem, columns: Ints, series: Estimate, draws: int, goal: Errors | None = None
) -> Estimate:
    """Correct one model's series with ``draws`` points, or more if they miss a ``goal``."""
    x, back = problem.whitened(columns[None])
    near, mixed = locate(problem, x)
    proposal = Proposal.laplace(problem, x[0], near, mixed, expand(problem, x, near, mixed))
    most, users = affordable_draws(problem, len(columns)), _to_users(problem, columns[None], back)
    draws = min(draws, most)
    pilot = min(draws, max(2 * FEWEST_DRAWS, power_of_two(64 * len(columns))))
    proposal, drawn = proposal.adapted(pilot)
    if pilot < draws:
        drawn = proposal.draw(draws, seed=100)
    found = _summarise(drawn, proposal, back[0], users[0], series)
    while draws < most and (found.doubtful or (goal and np.greater(found.errors, goal).any())):
        draws = min(4 * draws, most)
        proposal = proposal.refitted(drawn) if found.doubtful else proposal
        drawn = proposal.draw(draws, seed=101)
        found = _summarise(drawn, proposal, back[0], users[0], series)
        if goal is None:
            break
    return found


def _summarise(
    drawn: WeightedPoints, proposal: Proposal, back: Floats, users: Floats, series: Estimate
) -> Estimate:
    """Find a sample's errors, and blur its points without changing their mean or covariance."""
    k, weights, count = len(back), drawn.weights, len(drawn.g)
    theta = drawn.points[:, :k]
    mean, spread = _moments(weights, theta)
    values = (theta - mean) @ users.T
    sd = np.sqrt(weights @ values**2)
    z = values / sd
    third, fourth = np.abs(weights @ (z * z * z)), np.abs(weights @ (z * z) ** 2 - 3)
    roughness = float(np.max(0.47 * third + 0.07 * fourth))

    own = softmax(drawn.log_weights.reshape(REPLICATES, 1, -1), axis=2)
    blocks = values.reshape(REPLICATES, -1, k)
    means, variances = (own @ blocks)[:, 0], (own @ blocks**2)[:, 0]
    heavy = np.abs(users @ np.linalg.solve(back, series.loose)).sum(axis=1)
    heavy = heavy > 1e-7 * np.linalg.norm(users, axis=1) if series.order <= 2 else heavy < 0
    moments = np.maximum(means.std(axis=0, ddof=1), variances.std(axis=0, ddof=1) / (2 * sd)) / sd
    order = np.argsort(blocks, axis=1)
    below = np.cumsum(np.take_along_axis(own.mT, order, axis=1), axis=1)
    places = np.minimum((below[..., None] < _TAILS).sum(axis=1), count // REPLICATES - 1).mT
    ends = np.take_along_axis(blocks, np.take_along_axis(order, places, axis=1), axis=1)
    # Where there is no sd, a quarter of the interval stands for it.
    unit = np.where(heavy, np.ptp(ends.mean(axis=0), axis=0) / 4, sd)
    each = drawn.log_evidences
    total = float(np.logaddexp.reduce(each) - np.log(REPLICATES))
    spreads = (
        np.exp(each - total).std(ddof=1),
        moments[~heavy].max(initial=0),
        np.max(ends.std(axis=0, ddof=1) / unit),
    )

    # The blur loses 1.5 h² of the skewness, so it narrows as the posterior departs from a normal.
    h = float(np.clip(np.sqrt(0.002 / max(roughness, 1e-9)), 0.04, 0.5))
    kernel = proposal.roots[proposal.shares.argmax(), :k]
    kernel = np.linalg.cholesky(kernel @ kernel.T)
    axes, lengths, _ = np.linalg.svd(np.linalg.solve(kernel, np.linalg.cholesky(spread)))
    axes, widths = kernel @ axes, h * np.minimum(lengths, 1)
    keep = (axes * np.sqrt(1 - (widths / lengths) ** 2)) @ np.linalg.inv(axes)
    d, blur = np.zeros(count), 0.0
    if drawn.points.shape[1] > k:
        d = np.exp(np.minimum(drawn.points[:, k], 50))
        centre, square = float(weights @ d), float(weights @ d**2)
        blur = min(h, 0.2) * np.sqrt(1 - centre**2 / square)
        d = centre + (d - centre) * np.sqrt(
            (square / (1 + blur**2) - centre**2) / (square - centre**2)
        )
    shape = pareto_k(drawn.log_weights)
    alive = weights > 0
    return series._replace(
        log_evidence=total,
        weights=weights,
        centres=np.where(alive[:, None], mean + (theta - mean) @ keep.T, mean) @ back.T,
        root=back @ (axes * widths),
        dispersion=np.where(alive, d, weights @ d),
        blur=blur,
        shrinkage=float(weights @ (drawn.g / (1 + drawn.g))),
        errors=Errors(*(float(spread / np.sqrt(REPLICATES)) for spread in spreads)),
        replicates=np.column_stack([each, means + users @ mean, variances - means**2]),
        draws=count,
        pareto_k=shape,
        doubtful=bool(not shape <= MOST_K and weights.max() * count > _HARMLESS),
        roughness=roughness,
    )


def density_of(problem: ModeProblem, columns: Ints, found: Estimate) -> Callable[[Floats], Floats]:
    """Return the log posterior density of a model's held coefficients, given its evidence."""

    def density(points: Floats) -> Floats:
        (x,), (back,) = problem.whitened(columns[None])
        theta, grid, slopes = (
            np.linalg.solve(back, points.T).T,
            problem.grid(len(x) - 1),
            len(x) - 1,
        )
        length = np.sum(theta[:, 1:] ** 2, axis=1, keepdims=True)
        given = -(length / grid.g + slopes * (LOG_2PI + np.log(grid.g))) / 2
        prior = logsumexp(grid.log_mass + given, axis=1) + problem.log_unit
        phis, log_weights = np.zeros(1), np.zeros(1)
        if found.dispersion.any():
            centre, spread = _moments(found.weights, np.log(found.dispersion)[:, None])
            step = np.sqrt(spread[0, 0] + found.blur**2) / 2
            phis = centre + step * np.arange(-26, 20)
            log_weights = log_dispersion_prior(phis) + np.log(step)
        each = problem.likelihood.at(x, np.repeat(theta, len(phis), 0), np.tile(phis, len(theta)))
        likelihood = logsumexp(each.reshape(len(theta), -1) + log_weights, axis=1)
        return likelihood + prior - np.linalg.slogdet(back)[1] - found.log_evidence

    return density
