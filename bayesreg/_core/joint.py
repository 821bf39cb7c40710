"""The posterior of one model or of an average: moments, quantiles and draws, written once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import INTERPOLATED, Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components, spread_out
from bayesreg._core.distribution import AnyMixture, Distribution, Quantities, Thinnable, drawn_by
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.mixture import MERGE_ABOVE, Mixture
from bayesreg._core.shapes import InverseChi, StudentT

# Some models' posteriors, with the probability of each.
Part = tuple[Components, Floats]
# The (r, m, q) locations and squared scales of r quantities in some models' components.
Projection = Callable[[Components], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Moments:
    """The coefficients' means and covariances, and the mean of σ².

    Coefficient 0 is the fit at the components' origin.
    """

    mean: Floats
    covariance: Floats
    noise: float


def pooled_moments(parts: Iterable[Part], at_zero: bool = False) -> Moments:
    """Return the moments of a mixture of models; if asked, with the intercept at X = 0."""
    mass, noise = 0.0, 0.0
    for index, (part, weights) in enumerate(parts):
        size, shape = len(part.origin), StudentT(part.df)
        if index == 0:
            mean, spread = np.zeros(size), np.zeros((size, size))
        if not weights.any():
            continue
        columns, means, roots = part.moments_at_zero() if at_zero else part.moments()
        cells = (size * columns[:, :, None] + columns[:, None, :]).ravel()
        within = (weights[:, None, None] * roots) @ roots.mT
        spread += np.bincount(cells, within.ravel(), size**2).reshape(size, size)
        # Sums of squares are taken about running means, so that nothing cancels.
        means, added = spread_out(columns, means, size), weights.sum()
        centre = (weights / added) @ means
        means -= centre
        gap = centre - mean
        spread += (means.T * weights) @ means + np.outer(gap, gap) * (mass * added / (mass + added))
        mass += added
        mean += gap * (added / mass)
        if part.noise is not None:
            noise += shape.variance * float(weights @ np.sum(part.weights * part.noise, axis=1))
    return Moments(mean + shape.mean, spread + 0 * shape.variance, noise)


@dataclass(frozen=True, eq=False)
class Joint:
    """A mixture of models' components.

    Attributes
    ----------
    accuracy : Accuracy
        Of quantiles, probabilities and draws.
    level : float
        The usual probability of an interval.
    overall : Moments, optional
        Exact over all the models, when ``parts`` holds only some of them.
    """

    names: tuple[str, ...]
    parts: Sequence[Part]
    accuracy: Accuracy
    level: float
    overall: Moments | None = None
    _thinned: dict[int, "Joint"] = field(default_factory=dict, init=False, repr=False)

    @property
    def index(self) -> pd.Index:
        """The coefficients' labels."""
        return pd.Index(self.names, name="coefficient")

    @property
    def first(self) -> Components:
        """The first components, which share their ``df`` and ``origin`` with all the others."""
        return self.parts[0][0]

    @cached_property
    def n_models(self) -> int:
        """The number of models that are held."""
        return sum(len(p) for _, p in self.parts)

    @cached_property
    def weights(self) -> Floats:
        """The weight of every component."""
        return np.concatenate([(p[:, None] * part.weights).ravel() for part, p in self.parts])

    @cached_property
    def moments(self) -> Moments:
        """The first two moments."""
        return self.overall or pooled_moments(self.parts)

    def thinned(self, size: int | None) -> "Joint":
        """Return nearly the same posterior on about ``size`` components for each model."""
        if size is not None and size not in self._thinned:
            parts = [(part.thinned(size), p) for part, p in self.parts]
            self._thinned[size] = replace(self, parts=parts)
        return self if size is None else self._thinned[size]

    def _coarser(self) -> dict[int, int]:
        """Return the widths of the thinned posteriors that are worth trying first."""
        sizes = (1, 2, 4) if len(self.weights) > MERGE_ABOVE else (2, 4, 8, 16)
        widths = {size: len(self.thinned(size).weights) for size in sizes}
        widths = {size: width for size, width in widths.items() if 2 * width <= len(self.weights)}
        # Two rules that are the same would agree whatever their error.
        return widths if len(set(widths.values())) == len(widths) > 1 else {}

    def centred(self, contrasts: Floats) -> Floats:
        """Rewrite combinations of the user's coefficients in terms of those that are held."""
        return contrasts - contrasts[:, :1] * self.first.origin

    def covariance(self) -> Floats:
        """Return the covariance matrix of the user's coefficients."""
        contrasts = self.centred(np.eye(len(self.names)))
        matrix = contrasts @ self.moments.covariance @ contrasts.T
        if self._cancels(contrasts[:1], matrix[0, :1])[0]:
            # The intercept's entries are small differences of huge ones, unlike in each root.
            own = pooled_moments(self.parts, at_zero=True).covariance
            sd, own_sd = self.marginals().sd, np.sqrt(np.diag(own))
            scale = np.divide(sd, own_sd, out=np.zeros_like(sd), where=own_sd > 0)
            matrix[0] = matrix[:, 0] = own[0] * scale * scale[0]
        if (orders := self._orders(None)) is not None:
            matrix[orders <= 2] = matrix[:, orders <= 2] = np.nan
        return matrix

    def _orders(self, contrasts: Floats | None) -> Floats | None:
        """Return where the moments of some combinations, or of the coefficients, stop."""
        if not (heavy := [part for part, _ in self.parts if part.lacks_moments]):
            return None
        centred = self.centred(np.eye(len(self.names)) if contrasts is None else contrasts)
        return np.minimum.reduce([part.moment_bound(centred) for part in heavy])

    def _cancels(self, centred: Floats, variance: Floats) -> Bools:
        """Mark the combinations whose variance, summed from the moments, lost too many digits."""
        return (np.abs(centred) @ np.sqrt(np.diag(self.moments.covariance))) ** 2 > 1e9 * variance

    def single(self) -> Components:
        """Return the components of the only model."""
        if self.n_models > 1 or not self.first.present().all():
            raise BayesregError(
                "An average has point masses at zero, so it has no joint density. "
                "Take one of its models, such as best_model."
            )
        return self.first

    def mode(self) -> Floats:
        """Return the mode of the only model's coefficients."""
        mode = self.single().mode().copy()
        mode[0] -= self.first.origin @ mode
        return mode

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Return joint draws of every unknown, by name."""
        return self.first.draw_all(self.parts, count, rng) or self.draw_components(count, rng)

    def draw_components(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Return joint draws of ``coefficients``, (count, K), and of the shared `parameters`."""
        picks, df = rng.choice(len(self.weights), count, p=self.weights), self.first.df
        stretch = np.ones(count) if np.isinf(df) else InverseChi(df).sample(rng, (count,))
        points, sigma, start = np.empty((count, len(self.names))), stretch.copy(), 0
        others = {name: np.empty(count) for name in self.first.parameters() if name != "sigma"}
        others = {
            n: v for n, v in others.items() if all(n in c.parameters() for c, _ in self.parts)
        }
        for part, _ in self.parts:
            rows = np.flatnonzero((picks >= start) & (picks < start + part.weights.size))
            models, nodes = np.divmod(picks[rows] - start, part.weights.shape[1])
            start += part.weights.size
            sigma[rows] = part.restretch(models, nodes, stretch[rows], rng)
            points[rows] = part.draw(models, nodes, sigma[rows], rng)
            if part.noise is not None:
                sigma[rows] *= np.sqrt(part.noise[models, nodes])
            for name, values in others.items():
                shape, loc, scale = part.parameters()[name]
                noise = shape.sample(rng, rows.shape)
                values[rows] = loc[models, nodes] + scale[models, nodes] * noise
        points[:, 0] -= points @ self.first.origin
        return (
            {"coefficients": points}
            | others
            | ({} if self.first.noise is None else {"sigma": sigma})
        )

    def mixture(self, project: Projection) -> Mixture:
        """Return the mixtures of r quantities."""
        # Each part's numbers are put in place as they come, so that they are never all held twice.
        end = 0
        for part, _ in self.parts:
            own_loc, own_scale2 = project(part)
            if not end:
                loc, scale2 = np.empty((2, len(own_loc), len(self.weights)))
            own = slice(end, end := end + math.prod(own_loc.shape[1:]))
            loc[:, own], scale2[:, own] = (a.reshape(len(a), -1) for a in (own_loc, own_scale2))
        return Mixture.of(StudentT(self.first.df), self.weights, loc, np.sqrt(scale2, out=scale2))

    def combine(self, contrasts: Floats, offset: Floats, noise: Floats) -> Mixture:
        """Return the mixtures of ``contrasts @ w + offset`` plus N(0, ``noise`` σ²)."""
        centred = self.centred(contrasts)

        def project(part: Components) -> tuple[Floats, Floats]:
            loc, scale2 = part.project(centred)
            if part.noise is not None and noise.any():
                scale2 = scale2 + noise[:, None, None] * part.noise
            return loc + offset[:, None, None], scale2

        return self.mixture(project)

    def _linear_moments(
        self, contrasts: Floats, offset: Floats, noise: Floats
    ) -> tuple[Floats, Floats]:
        centred, pooled = self.centred(contrasts), self.moments
        variance = np.sum(centred @ pooled.covariance * centred, axis=1) + noise * pooled.noise
        # With strongly collinear columns that sum cancels; each model's own root does not.
        shaky = np.flatnonzero(self._cancels(centred, variance))
        if len(shaky) and self.overall:
            warn(
                "The columns are too collinear for the sd over all models to survive rounding. "
                f"It comes from the retained models instead: {self.accuracy}."
            )
        for row in shaky[:, None]:
            variance[row] = self.combine(contrasts[row], offset[row], noise[row]).moments()[1]
        return centred @ pooled.mean + offset + 0 * noise, variance + 0 * offset

    def linear(
        self,
        contrasts: Floats,
        index: pd.Index,
        offset: Floats | float = 0.0,
        noise: Floats | float = 0.0,
    ) -> Distribution:
        """Return the distribution of ``contrasts @ w + offset`` plus N(0, ``noise`` σ²)."""
        offsets, noises = np.broadcast_to(offset, len(index)), np.broadcast_to(noise, len(index))

        def make(rows: Ints, size: int | None) -> Mixture:
            return self.thinned(size).combine(contrasts[rows], offsets[rows], noises[rows])

        def draw(count: int, rng: np.random.Generator) -> Floats:
            return self.draw_components(count, rng)["coefficients"] @ contrasts.T + offsets

        found = self.distribution(
            index,
            Thinnable(make, self._coarser),
            lambda: self._linear_moments(contrasts, offsets, noises),
            np.flatnonzero(np.isfinite(contrasts).all(axis=1) & np.isfinite(offsets + noises)),
            self._orders(contrasts),
        )
        return found if noises.any() else drawn_by(found, draw)

    def marginals(self, conditional: bool = False) -> Distribution:
        """Return each coefficient's distribution; if ``conditional``, given that it is included."""
        # The intercept is a combination of the coefficients as held; the others are their own.
        intercept, zero = np.eye(1, len(self.names)), np.zeros(1)
        present = [part.present() for part, _ in self.parts] if conditional else []

        def mixture(rows: Ints) -> Mixture:
            mixed = self.mixture(lambda part: part.marginals(rows))
            if rows[0] == 0:
                own = self.combine(intercept, zero, zero)
                mixed.loc[0], mixed.scale[0] = own.loc[0], own.scale[0]
            if not conditional:
                return mixed
            nodes = [part.weights.shape[1] for part, _ in self.parts]
            has = [np.repeat(p[:, rows].T, q, 1) for p, q in zip(present, nodes, strict=True)]
            weights = self.weights * np.hstack(has)
            return replace(mixed, weights=weights / weights.sum(axis=1, keepdims=True))

        def moments() -> tuple[Floats, Floats]:
            mean, variance = self.moments.mean.copy(), np.diag(self.moments.covariance).copy()
            mean[:1], variance[:1] = self._linear_moments(intercept, zero, zero)
            return mean, variance

        if not conditional:
            exact = moments if self.overall else None
            found = self.distribution(self.index, mixture, exact, None, self._orders(None))
            return drawn_by(found, lambda *how: self.draw_components(*how)["coefficients"])
        seen = np.flatnonzero(np.any([each.any(axis=0) for each in present], axis=0))
        return self.distribution(self.index, mixture, None, seen, self._orders(None))

    @cached_property
    def _smoothed(self) -> dict[str, Mixture | None]:
        return {}

    @cached_property
    def parameter_accuracy(self) -> Accuracy:
        """How good the hyperparameters are. Unlike coefficients, they may rest on points alone."""
        way, (part, p) = self.accuracy, max(self.parts, key=lambda each: each[1].max())
        if way.kind != "sampled":
            return INTERPOLATED if self.first.interpolates else way
        if (error := part.parameter_error(int(p.argmax()))) <= (way.error or 0.0):
            return way
        return Accuracy("sampled", f"{way.method.partition(';')[0]}; in posterior sds", error)

    def parameter(self, name: str) -> Distribution:
        """Return the distribution of one of the components' parameters, or of a known σ."""
        if name not in self._smoothed:
            self._smoothed[name] = self.first.smoothed(name, self.parts)
        if (smooth := self._smoothed[name]) is not None:
            own = replace(self, accuracy=self.parameter_accuracy)
            return own.distribution(pd.Index([name]), lambda rows: smooth)
        noise = self.first.noise
        if name in self.first.parameters():
            shapes, *arrays = zip(*(part.parameters()[name] for part, _ in self.parts), strict=True)
            loc, scale = (np.concatenate([a.ravel() for a in each])[None] for each in arrays)
            mixed = Mixture.of(shapes[0], self.weights, loc, scale)
        elif name == "sigma" and noise is not None:
            mixed = Mixture.of(StudentT(np.inf), np.ones(1), np.sqrt(noise[:1, :1]), np.zeros(1))
        else:
            raise BayesregError(f"This model has no {name}.")
        return self.distribution(pd.Index([name]), lambda rows: mixed)

    def distribution(
        self,
        index: pd.Index,
        mixture: Callable[[Ints], AnyMixture],
        moments: Callable[[], tuple[Floats, Floats]] | None = None,
        known: Ints | None = None,
        orders: Floats | None = None,
    ) -> Distribution:
        """Return quantities whose mixtures are made on demand, for any of the ``known`` ones."""
        # Pooled moments save a pass over the models, if their covariance matrix is affordable.
        pooled = self.overall or (self.n_models > 1 and len(self.names) <= 2000)
        known = np.arange(len(index)) if known is None else known
        moments, width = moments if pooled else None, len(self.weights)
        return Distribution(
            Quantities(index, self.accuracy, mixture, width, known, moments, self.level, orders)
        )
