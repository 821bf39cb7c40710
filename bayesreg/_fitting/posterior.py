"""The joint posterior of the coefficients and σ, for one model or an average."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.encoding import legible
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.mixture import Mixture
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._core.shapes import InverseChi, StudentT
from bayesreg._core.stack import Centring, Moments, Stack, pooled_moments

_MAX_DRAWN = 2 * 10**8  # numbers in one array of joint draws
# Each model's contribution to r quantities: the part to be shrunk, and its variance over u σ².
Projection = Callable[[Stack], tuple[Floats, Floats]]


def _cancels(contrasts: Floats, covariance: Floats, variance: Floats) -> Bools:
    """Mark the combinations whose variance, summed from the matrix, has lost too many digits."""
    return (np.abs(contrasts) @ np.sqrt(np.diag(covariance))) ** 2 > 1e9 * variance


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The joint posterior of the coefficients: a finite mixture of Gaussians or Student t's.

    A conjugate prior gives one component, a prior on g one for each quadrature node, and an
    average those of every model. A moment that does not exist is NaN.

    Attributes
    ----------
    names : tuple of str
        The coefficients, in order.
    accuracy : Accuracy
        How quantiles, probabilities and draws are obtained.
    """

    names: tuple[str, ...]
    accuracy: Accuracy
    _stacks: tuple[Stack, ...]
    _probabilities: tuple[Floats, ...]
    _level: float
    # Exact over all models, when the stacks hold only some of them.
    _all_models: Moments | None = None

    @property
    def mean(self) -> pd.Series:
        """The coefficients' means."""
        return pd.Series(self._marginals().mean, self._index, name="mean")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        contrasts = self._centred(np.eye(len(self.names)))
        matrix = contrasts @ self._moments.covariance @ contrasts.T
        if _cancels(contrasts[:1], self._moments.covariance, matrix[0, :1])[0]:
            # The intercept's entries are small differences of huge ones, unlike in each root.
            own = pooled_moments((stack.uncentred(), p) for stack, p in self._parts()).covariance
            sd, own_sd = self._marginals().sd, np.sqrt(np.diag(own))
            scale = np.divide(sd, own_sd, out=np.zeros_like(sd), where=own_sd > 0)
            matrix[0] = matrix[:, 0] = own[0] * scale * scale[0]
        return pd.DataFrame(matrix, self._index, self._index)

    def sample(self, draws: int = 1, *, seed: int = SEED) -> pd.DataFrame:
        """Return independent joint draws of the coefficients, one in each row.

        `to_datatree` gives them with σ.

        Parameters
        ----------
        draws : int
        seed : int
        """
        count = check_count("draws", draws, maximum=_MAX_DRAWN // len(self.names))
        coefficients, _ = self._draw(count, np.random.default_rng(check_seed(seed)))
        return pd.DataFrame(coefficients, columns=self._index)

    def logpdf(self, coefficients: ArrayLike) -> Floats:
        """Return the log density of a single model's coefficients, with σ and g integrated out.

        Parameters
        ----------
        coefficients : (..., k) array
            Points, in the order of `names`.
        """
        points = np.asarray(coefficients, dtype=float)
        if points.shape[-1:] != (len(self.names),):
            raise BayesregError(f"Each point needs {len(self.names)} values; got {points.shape}.")
        stack, size = self._single, len(self.names)
        length, log_volume = self._distance(points.reshape(-1, size), stack.u)
        length, df = length / stack.scale2, stack.df
        if np.isinf(df):
            kernel = -length / 2
        else:
            constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df / 2)
            kernel = constant - (df + size) / 2 * np.log1p(length / df)
        each = kernel - log_volume - size / 2 * np.log(2 * np.pi * stack.scale2)
        with np.errstate(divide="ignore"):
            return logsumexp(each + np.log(stack.weights), axis=1).reshape(points.shape[:-1])

    def __repr__(self) -> str:
        return legible(f"Posterior, {self.accuracy}\n{self._marginals().summary()!r}")

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.names, name="coefficient")

    @property
    def _df(self) -> float:
        return self._stacks[0].df

    @property
    def _centring(self) -> Centring:
        return self._stacks[0].centring

    @cached_property
    def _n_models(self) -> int:
        return sum(map(len, self._probabilities))

    @property
    def _single(self) -> Stack:
        if self._n_models > 1:
            raise BayesregError(
                "An average has point masses at zero, so it has no joint density. "
                "Take one of its models, such as best_model."
            )
        return self._stacks[0]

    def _parts(self) -> Iterator[tuple[Stack, Floats]]:
        return zip(self._stacks, self._probabilities, strict=True)

    @cached_property
    def _weights(self) -> Floats:
        return np.concatenate([(p[:, None] * s.weights).ravel() for s, p in self._parts()])

    @cached_property
    def _moments(self) -> Moments:
        return self._all_models or pooled_moments(self._parts())

    def _centred(self, contrasts: Floats) -> Floats:
        """Rewrite combinations of the user's coefficients in terms of the centred ones."""
        return contrasts - contrasts[:, :1] * self._centring.means

    def _distance(self, points: Floats, u: Floats) -> tuple[Floats, Floats]:
        """Return squared Mahalanobis lengths and half the log determinant, given u and σ = 1."""
        stack, centring = self._single, self._centring
        root = stack.root.matrix[0]
        if len(root) and not np.all(u > 0):
            raise BayesregError("With g = 0 the slopes are exactly zero, so they have no density.")
        u = u if len(root) else np.ones_like(u)
        gaps = points[:, None, stack.columns[0]] - u[:, :, None] * stack.shift[0]
        length = np.sum((gaps @ np.linalg.inv(root).T) ** 2, axis=2) / u
        log_volume = np.linalg.slogdet(root)[1] + len(root) / 2 * np.log(u)
        if centring.variance:
            gap = points[:, 0] + points @ centring.means - centring.level
            length = length + gap[:, None] ** 2 / centring.variance
            log_volume = log_volume + np.log(centring.variance) / 2
        return length, log_volume

    def _log_density_given_g(self, points: Floats, sigma2: Floats, g: Floats) -> Floats:
        """Return log p(w, σ² | g, y) for s points; g is infinite where nothing is shrunk."""
        stack, v = self._single, 1 / (1 + g)
        length, log_volume = self._distance(points, (1 / (1 + 1 / g))[:, None])
        density = -length[:, 0] / (2 * sigma2) - log_volume[:, 0]
        density -= len(self.names) / 2 * np.log(2 * np.pi * sigma2)
        if np.isinf(stack.df):
            return density
        shape, rate = stack.df / 2, stack.df / 2 * (stack.floor + v * stack.slope)
        return (
            density
            + shape * np.log(rate / sigma2)
            - gammaln(shape)
            - np.log(sigma2)
            - rate / sigma2
        )

    def _draw(self, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return joint draws of the coefficients, (draws, k), and of σ."""
        picks = rng.choice(len(self._weights), draws, p=self._weights / self._weights.sum())
        sigma = np.ones(draws) if np.isinf(self._df) else InverseChi(self._df).sample(rng, (draws,))
        points, start = np.zeros((draws, len(self.names))), 0
        for stack in self._stacks:
            rows = np.flatnonzero((picks >= start) & (picks < start + stack.u.size))
            models, nodes = np.divmod(picks[rows] - start, stack.u.shape[1])
            start += stack.u.size
            u = stack.u[models, nodes, None]
            sigma[rows] *= np.sqrt(stack.scale2[models, nodes])
            noise = stack.root.colour(models, rng.standard_normal(stack.shift[models].shape))
            values = u * stack.shift[models] + np.sqrt(u) * sigma[rows, None] * noise
            points[rows[:, None], stack.columns[models]] = values
        centring = self._centring
        level = centring.level + np.sqrt(centring.variance) * sigma * rng.standard_normal(draws)
        points[:, 0] += level - points @ centring.means
        return points, sigma

    def _mixture(self, project: Projection, level: Floats, unshrunk: Floats) -> Mixture:
        """Mix ``level``, plus what is projected, plus noise of variance ``unshrunk`` σ²."""
        locs, scales = [], []
        for stack in self._stacks:
            shift, variance = project(stack)
            locs.append((shift[:, :, None] * stack.u).reshape(len(level), -1))
            scale2 = stack.scale2 * (variance[:, :, None] * stack.u + unshrunk[:, None, None])
            scales.append(np.sqrt(scale2).reshape(len(level), -1))
        loc = np.hstack(locs) + level[:, None]
        return Mixture.of(StudentT(self._df), self._weights, loc, np.hstack(scales))

    def _combine(self, contrasts: Floats, offset: Floats, noise: Floats) -> Mixture:
        centred, centring = self._centred(contrasts), self._centring

        def project(stack: Stack) -> tuple[Floats, Floats]:
            own = np.swapaxes(centred.T[stack.columns], 1, 2)
            return np.einsum("mrk,mk->rm", own, stack.shift), stack.root.variance(own).T

        first = centred[:, 0]
        return self._mixture(
            project, offset + first * centring.level, noise + first**2 * centring.variance
        )

    def _linear(
        self,
        contrasts: Floats,
        index: pd.Index,
        offset: Floats | float = 0.0,
        noise: Floats | float = 0.0,
    ) -> Distribution:
        """Return the distribution of ``contrasts @ w + offset`` plus N(0, ``noise`` σ²)."""
        offsets, noises = np.broadcast_to(offset, len(index)), np.broadcast_to(noise, len(index))
        known = np.isfinite(contrasts).all(axis=1) & np.isfinite(offsets + noises)

        def mixture(rows: Ints) -> Mixture:
            return self._combine(contrasts[rows], offsets[rows], noises[rows])

        def moments() -> tuple[Floats, Floats]:
            centred, pooled = self._centred(contrasts), self._moments
            mean = np.where(known, centred @ pooled.mean + offsets, np.nan)
            variance = np.sum(centred @ pooled.covariance * centred, axis=1) + noises * pooled.noise
            # With strongly collinear columns that sum cancels; each model's own root does not.
            shaky = np.flatnonzero(_cancels(centred, pooled.covariance, variance))
            if len(shaky) and self._all_models:
                warn(
                    "The columns are too collinear for the sd over all models to survive rounding. "
                    f"It comes from the retained models instead: {self.accuracy}."
                )
            for row in shaky:
                variance[row] = mixture(np.array([row])).moments()[1][0]
            return mean, variance

        return self._distribution(index, mixture, moments, np.flatnonzero(known))

    def _marginals(self, conditional: bool = False) -> Distribution:
        """Return each coefficient's distribution; if ``conditional``, given that it is included."""
        size = len(self.names)
        # The intercept is a combination of the centred coefficients; the others are their own.
        first = np.eye(1, size)

        def mixture(rows: Ints) -> Mixture:
            position = np.full(size, -1)
            position[rows] = np.arange(len(rows))

            def place(stack: Stack, values: Floats) -> Floats:
                placed = np.zeros((len(rows) + 1, len(values)))
                placed[position[stack.columns], np.arange(len(values))[:, None]] = values
                return placed[:-1]

            zeros = np.zeros(len(rows))
            mixed = self._mixture(
                lambda stack: (place(stack, stack.shift), place(stack, stack.root.diagonal)),
                zeros,
                zeros,
            )
            loc, scale, weights = mixed.loc.copy(), mixed.scale.copy(), mixed.weights
            if conditional:
                present = [
                    np.repeat(place(stack, np.ones(stack.shift.shape)), stack.u.shape[1], axis=1)
                    for stack in self._stacks
                ]
                weights = weights * np.hstack(present)
            if rows[0] == 0 and self._centring.variance:
                intercept = self._combine(first, zeros[:1], zeros[:1])
                loc[0], scale[0] = intercept.loc[0], intercept.scale[0]
                weights = np.vstack([intercept.weights, weights[1:]])
            return Mixture(mixed.shape, weights / weights.sum(axis=1, keepdims=True), loc, scale)

        def moments() -> tuple[Floats, Floats]:
            mean, variance = self._moments.mean.copy(), np.diag(self._moments.covariance).copy()
            mean[:1], variance[:1] = self._linear(first, self._index[:1])._moments
            return mean, variance

        if not conditional:
            return self._distribution(self._index, mixture, moments)
        seen = np.concatenate([stack.columns.ravel() for stack in self._stacks])
        seen = np.union1d(seen, np.zeros(int(self._centring.variance > 0), np.intp))
        return self._distribution(self._index, mixture, None, seen)

    def _sigma(self) -> Distribution:
        """Return the distribution of σ."""
        scale = np.sqrt(np.concatenate([stack.scale2.ravel() for stack in self._stacks]))[None]
        if np.isinf(self._df):
            mixed = Mixture.of(StudentT(np.inf), np.ones(1), scale[:, :1], np.zeros(1))
        else:
            mixed = Mixture.of(InverseChi(self._df), self._weights, np.zeros(1), scale)
        return self._distribution(pd.Index(["sigma"]), lambda rows: mixed, None)

    def _distribution(
        self,
        index: pd.Index,
        mixture: Callable[[Ints], Mixture],
        moments: Callable[[], tuple[Floats, Floats]] | None,
        known: Ints | None = None,
    ) -> Distribution:
        # Pooled moments save a pass over the models, if their covariance matrix is affordable.
        pooled = self._all_models or (self._n_models > 1 and len(self.names) <= 2000)
        width = len(self._weights)
        return Distribution(
            index, self.accuracy, mixture, width, known, moments if pooled else None, self._level
        )
