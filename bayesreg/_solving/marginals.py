"""The marginal distributions of the elements of any graph of a solved model's variables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import StudentT
from bayesreg._models.integration.marginals import segments
from bayesreg._solving.landscape import FALLING
from bayesreg._solving.poles import pole_powers
from bayesreg._solving.posterior import Nodes, Posterior
from bayesreg._solving.program import Program
from bayesreg._solving.proof import degrees

DRAWS = 8192
NORMAL = StudentT(np.inf)
_MOST_WORK = 2e9  # numbers computed for one variable's exact variances
_MOST_HELD = 2**21  # numbers in an array of quantities by nodes
_MOST_INTERPOLATED = 20  # elements of one variable
_ROUNDING = 1e-13  # a relative sd below this is that of a constant, such as a correlation of 1
_LUMPY = 3.5  # a mixture on a grid has ripples if its means vary this much more than each part does


@dataclass(frozen=True, eq=False)
class Points:
    """r distributions, each given by K values, as (r, K), which have the same (K,) weights."""

    loc: Floats
    weights: Floats

    def pooled(self) -> Self:
        """Return the points as they are."""
        return self

    def moments(self) -> tuple[Floats, Floats]:
        """Return the means and variances."""
        mean = self.loc @ self.weights
        return mean, (self.loc - mean[:, None]) ** 2 @ self.weights

    def quantiles(self, probabilities: Floats) -> Floats:
        """Return (len(probabilities), r) quantiles."""
        return np.quantile(self.loc, probabilities, 1, weights=self.weights, method="inverted_cdf")

    def cdf(self, x: Floats) -> Floats:
        """Return P(X ≤ x) for ``x`` of shape (..., r)."""
        return (self.loc <= x[..., None]) @ self.weights

    def logpdf(self, x: Floats) -> Floats:
        """Refuse."""
        raise BayesregError("These predictions are draws, so they have no density. Use cdf.")

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        """Return (size, r) joint draws."""
        return rng.choice(self.loc.T, size, p=self.weights)


class Marginals(NamedTuple):
    """r means and variances, a function that gives quantiles, and whether these came from draws."""

    mean: Floats
    variance: Floats
    quantiles: Callable[[Floats], Floats]
    drawn: bool = False


class Summariser:
    """Finds marginals from a posterior, exactly where a quantity is linear in z or free of it."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        self.posterior, self._conditional, self.seed = posterior, posterior.conditional, seed
        self._mixtures: dict[bool, Mixture] = {}

    @property
    def draws_accuracy(self) -> Accuracy:
        """How good a marginal is that came from draws."""
        return Accuracy("sampled", f"{DRAWS:,} draws; in posterior sds", DRAWS**-0.5)

    def of(self, graph: Any) -> Marginals:
        """Return the marginals of a graph's elements. A moment that does not exist is NaN."""
        conditional = self._conditional
        program, (degree,) = conditional.program([graph]), degrees([graph], conditional.inner)
        if degree == 0:
            found = self._of_theta(program)
        elif degree == 1 and (mixture := self.mixture(program, graph)) is not None:
            found = Marginals(*mixture.moments(), self.smooth(mixture, program, graph).quantiles)
        else:
            points = Points(program(*self.draws)[0][:, 0].T, np.full(DRAWS, 1 / DRAWS))
            found = Marginals(*points.moments(), points.quantiles, drawn=True)
        orders = self.orders(program, np.sqrt(found.variance))
        return found._replace(
            mean=np.where(orders > 0, found.mean, np.nan),
            variance=np.where(orders > 1, found.variance, np.nan),
        )

    @cached_property
    def draws(self) -> tuple[Floats, Floats]:
        """The draws of θ and z that stand in where there is no closed form."""
        return self.posterior.draw(DRAWS, np.random.default_rng(self.seed))

    def _of_theta(self, program: Program) -> Marginals:
        posterior, z = self.posterior, np.zeros((1, 1, self._conditional.size))

        def at(nodes: Nodes) -> Points:
            nodes = _few(nodes, program.examples[0].size, len(nodes.weights))
            return Points(program(nodes.points, z)[0][:, 0].T, nodes.weights)

        mean, variance = at(posterior.nodes).moments()
        variance[variance < (_ROUNDING * mean) ** 2] = 0
        if (grid := posterior.grid) is None or len(mean) > _MOST_INTERPOLATED:
            return Marginals(mean, variance, lambda p: at(posterior.cloud()).quantiles(p))

        def quantiles(probabilities: Floats) -> Floats:
            rows = np.nan_to_num(program(grid.points, z)[0][:, 0].T)
            each = [_interpolated(grid.rule, grid.log_f, row, probabilities) for row in rows]
            return np.array(each).T

        return Marginals(mean, variance, quantiles)

    def mixture(self, program: Program, graph: Any = None, cloud: bool = False) -> Mixture | None:
        """Return the mixtures of a linear function of z, or None if they would cost too much.

        A second output of the program is the sd of noise to add.
        """
        conditional, size = self._conditional, program.examples[0].size
        nodes = self.posterior.cloud() if cloud else self.posterior.nodes
        if graph in conditional.inner:
            if cloud not in self._mixtures:
                self._mixtures[cloud] = self._of_z(_few(nodes, conditional.size))
            sizes = [x.size for x in conditional.inner.values()]
            own = np.repeat([v is graph for v in conditional.inner], sizes)
            whole = self._mixtures[cloud]
            return Mixture(NORMAL, whole.weights[own], whole.loc[own], whole.scale[own])
        nodes = _few(nodes, size)
        if (found := self.linear(program, nodes)) is None:
            return None
        mean, variance, *noise = found
        scale = np.sqrt(variance + sum(sd**2 for sd in noise))
        return Mixture.of(NORMAL, nodes.weights, mean.T, scale.T)

    def smooth(self, mixture: Mixture, program: Program, graph: Any = None) -> Mixture:
        """Return mixtures whose quantiles are right: these, unless a grid's lattice shows."""
        within = mixture.typical_scale**2
        between = Points(mixture.loc, mixture.weights[0]).moments()[1]
        if self.posterior.grid is None or np.all(between <= _LUMPY * within + 1e-300):
            return mixture
        return self.mixture(program, graph, cloud=True) or mixture

    def linear(self, program: Program, nodes: Nodes) -> list[Floats] | None:
        """Return a linear function's (q, r) means and variances at nodes, and any other outputs."""
        conditional, n = self._conditional, self._conditional.size
        if len(nodes.points) * (program.cost(n + 1) + n * n) > _MOST_WORK:
            return None
        parts, units = [], np.eye(n + 1, n, -1)[None]
        for given in conditional.given(nodes.points, (n + 1) * (n + program.examples[0].size)):
            values, *others = program(given.theta, given.mean + given.root.colour(units))
            variance = np.sum((values[:, 1:] - values[:, :1]) ** 2, axis=1)
            parts.append([values[:, 0], variance, *(other[:, 0] for other in others)])
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _of_z(self, nodes: Nodes) -> Mixture:
        parts = [(g.mean[:, 0], g.root.variances()) for g in self._conditional.given(nodes.points)]
        mean, variance = (np.concatenate(each).T for each in zip(*parts, strict=True))
        return Mixture.of(NORMAL, nodes.weights, mean, np.sqrt(variance))

    @cached_property
    def _far(self) -> tuple[Floats, Floats]:
        """The points of the tails, with a few likely values of z at each."""
        assert self.posterior.tails
        theta = np.concatenate(self.posterior.tails.points)
        steps = np.random.default_rng(0).standard_normal((1, 4, self._conditional.size))
        z = [each.mean + each.root.colour(steps) for each in self._conditional.given(theta)]
        return theta, np.concatenate(z)

    def orders(self, program: Program, sd: Floats) -> Floats:
        """Return how many of each element's first two moments exist, from its poles and tails."""
        with np.errstate(all="ignore"):
            powers = pole_powers(self.posterior, program)
        most = np.sum([k * powers < 1 + FALLING for k in (1, 2)], axis=0, dtype=float)
        if (tails := self.posterior.tails) is None:
            return most
        size = sum(np.abs(each).max(axis=1) for each in program(*self._far))
        with np.errstate(all="ignore"):
            growth = np.diff(np.log(size + sd).reshape(len(tails.points), 2, -1), axis=1)[:, 0]
            change = np.where(tails.endless[:, None], -np.inf, np.diff(tails.log_mass))
            finite = [~np.any(change + k * growth > FALLING, axis=0) for k in (1, 2)]
        return np.minimum(most, np.sum(finite, axis=0))


def _few(nodes: Nodes, size: int, enough: int = 2**14) -> Nodes:
    """Return fewer nodes, so that the arrays of a variable with many elements stay small."""
    return nodes.thinned(min(enough, max(1024, _MOST_HELD // max(size, 1))))


def _interpolated(rule: Any, log_f: Floats, values: Floats, levels: Floats) -> Sequence[float]:
    """Return the quantiles of a function of θ, from its (q,) values on a grid."""
    if not np.ptp(values):
        return [values[0]] * len(levels)
    # A positive quantity spans many orders of magnitude, and its logarithm interpolates better.
    logged = values.min() > 0
    low, high, mass = segments(
        rule, log_f, (np.log(values) if logged else values)[None], np.ones(1), None
    )
    start, span = low.min(), high.max() - low.min()
    low, width = (low - start) / span, (high - low) / span + 1e-300

    def excess(x: float, level: float) -> float:
        return float(mass @ np.clip((x - low) / width, 0, 1) / mass.sum() - level)

    found = start + span * np.array([brentq(excess, -1e-9, 1 + 1e-9, (p,), 1e-11) for p in levels])
    return np.exp(found) if logged else found
