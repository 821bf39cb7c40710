"""Ordered categories with proportional odds: P(y ≤ k) = logistic(cₖ - η).

The cutpoints are held as the gaps between them, and an intercept that is minus their mean. That
change has the Jacobian 1, and leaves the intercept nearly independent of the gaps.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, logit

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.likelihoods.base import Guess, Linear, Parameter, exponential

MOST_CATEGORIES = 21
_MEAN_GAP = 2.5  # under a proper prior on the coefficients
_BEYOND = 1e4  # stands for an infinite cutpoint


@dataclass(frozen=True)
class Ordinal(Linear):
    """``d`` is the tuple of gaps, and a response is one of the `scores`."""

    categories: tuple[Any, ...] = ()

    name = title = "ordinal"
    quantity, ratio, link_name = "latent log odds", "odds ratio", "logit"
    ends = "all in the lowest category or all in the highest"

    @cached_property
    def scores(self) -> Floats:
        """The categories if they are rising numbers, and otherwise 1, 2, 3 and so on."""
        values = np.array(self.categories)
        if values.dtype.kind in "fiub" and (np.diff(values.astype(float)) > 0).all():
            return values.astype(float)
        return np.arange(1, len(values) + 1, dtype=float)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        """The width of each category but the first and the last, on the scale of η."""
        words = f"exponential priors with mean {_MEAN_GAP} on the gaps between cutpoints"
        gaps = (exponential(f"gap({label})", _MEAN_GAP, words) for label in self.categories[1:-1])
        return tuple(gap._replace(flat=True) for gap in gaps)

    @property
    def cut_labels(self) -> list[str]:
        """A label for each cutpoint, such as ``Low|Medium``."""
        return [f"{below}|{above}" for below, above in pairwise(self.categories)]

    def given(self, values: Any) -> Any:
        return tuple(values)

    def cuts(self, d: Any) -> Floats:
        """Return the cutpoints about their mean, along a new first axis."""
        found = np.cumsum(np.broadcast_arrays(0.0, *d), axis=0)
        return found - found.mean(axis=0)

    def derived(self, intercept: Floats, d: Any) -> dict[str, Floats]:
        cuts = zip(self.cut_labels, self.cuts(d), strict=True)
        return {f"cutpoint({label})": cut - intercept for label, cut in cuts}

    def codes(self, y: Floats) -> Ints:
        """Return the position of the last category that is no more than each y, or -1."""
        return np.searchsorted(self.scores, y, side="right") - 1

    def guess(self, y: Floats, offset: Floats, counts: Floats, precision: Floats) -> Guess:
        seen = np.bincount(self.codes(y), counts, len(self.scores))
        some = np.maximum(seen, 0.5)  # an empty category still needs a gap to start from
        cuts = logit(np.cumsum(some)[:-1] / some.sum())
        weight = (1 - np.sum((seen / seen.sum()) ** 3)) / 3
        level = -cuts.mean() - np.average(offset, weights=counts)
        return Guess(float(level), np.diff(cuts), counts * weight)

    def admits(self, y: Floats) -> Bools:
        return np.isin(y, self.scores)

    def pull(self, y: Floats, trials: Any) -> Floats:
        return 1.0 * (y == self.scores[-1]) - (y == self.scores[0])

    def _edges(self, y: Floats, d: Any) -> tuple[Floats, Floats]:
        """Return the cutpoints below and above each y."""
        cuts, places = self.cuts(d), self.codes(y) + 1
        far = np.full_like(cuts[:1], _BEYOND)
        edges = np.concatenate([-far, -far, cuts, far])
        if places.shape[-1:] == (1,) and edges[0].size == edges.shape[-1]:
            # Rows against points, which is most of the work: whole rows can be copied.
            edges = edges.reshape(len(edges), -1)
            return edges[places[..., 0]], edges[places[..., 0] + 1]
        return np.choose(places, edges[:-1]), np.choose(places, edges[1:])

    # logistic(b) - logistic(a) is logistic(b) logistic(-a) (1 - exp(a - b)), with no cancellation.
    def kernel(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        below, above = self._edges(y, d)
        under, over = below - eta, eta - above
        damping = (1 + np.exp(-np.minimum(np.abs(under), 50))) * (
            1 + np.exp(-np.minimum(np.abs(over), 50))
        )
        return -np.maximum(under, 0) - np.maximum(over, 0) - np.log(damping)

    def constant(self, y: Floats, trials: Any, d: Any) -> Floats:
        return np.log(-np.expm1(np.subtract(*self._edges(y, d))))

    def slopes(self, y: Floats, trials: Any, eta: Floats, d: Any) -> tuple[Floats, Floats]:
        below, above = self._edges(y, d)
        # NumPy's exp is several times as quick as expit, unless it underflows.
        under, over = (1 / (1 + np.exp(np.clip(t, -50, 200))) for t in (eta - below, above - eta))
        return under - over, under * (1 - under) + over * (1 - over)

    def cdf(self, y: Floats, trials: Any, eta: Floats, d: Any) -> Floats:
        return expit(self._edges(y, d)[1] - eta)

    def _mean_of(self, values: Floats, eta: Floats, d: Any) -> Floats:
        steps = zip(np.diff(values), self.cuts(d), strict=True)
        return values[0] + sum(step * expit(eta - cut) for step, cut in steps)

    def expected(self, trials: Any, eta: Floats, d: Any) -> Floats:
        return self._mean_of(self.scores, eta, d)

    def variance(self, trials: Any, eta: Floats, d: Any) -> Floats:
        centred = self.scores - self.scores.mean()
        return self._mean_of(centred**2, eta, d) - self._mean_of(centred, eta, d) ** 2

    def sample(self, rng: np.random.Generator, trials: Any, eta: Floats, d: Any) -> Floats:
        latent = eta + rng.logistic(size=eta.shape)
        return self.scores[sum(latent > cut for cut in self.cuts(d))]
