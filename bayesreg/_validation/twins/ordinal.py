"""The twin's ordered categories. The intercept stands for minus the mean of the cutpoints."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, logit

from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._validation.twins.likelihoods import Family, offset_of
from bayesreg._validation.twins.observations import Values
from bayesreg._validation.twins.terms import SLASH


class Ordinal(Family):
    """P(y ≤ k) = logistic(cₖ - η)."""

    climbs = False

    @cached_property
    def numbers(self) -> Floats:
        """The value that stands for each category."""
        labels = list(self.categories)
        rising = not isinstance(labels[0], str) and labels == sorted(labels)
        return np.array(labels, float) if rising else np.arange(1.0, len(labels) + 1)

    @cached_property
    def names(self) -> list[str]:
        """The names of the cutpoints."""
        return [f"cutpoint({a}|{b})" for a, b in pairwise(self.categories)]

    @cached_property
    def totals(self) -> Floats:
        """The observations in each category."""
        return self.rows.counts @ (self.y[:, None] == self.numbers)

    @cached_property
    def cuts(self) -> Floats:
        """The cutpoints without slopes. An empty category counts as half an observation."""
        below = self.totals.clip(0.5).cumsum()
        return logit(below[:-1] / below[-1])

    @cached_property
    def null(self) -> tuple[float, float]:
        return -float(self.cuts.mean() + self.rows.counts @ offset_of(self.rows) / self.n), 1.0

    @cached_property
    def working(self) -> Rows:
        weight = (1 - np.sum((self.totals / self.n) ** 3)) / 3
        below, codes = np.r_[0, expit(self.cuts), 1], self.observed(self.rows)
        step = (below[codes] + below[codes + 1] - 1) / weight
        return replace(self.rows, y=self.null[0] + step, offset=None, weights=weight + 0 * step)

    def observed(self, rows: Rows) -> np.ndarray:
        return np.argmax(np.asarray(rows.y)[:, None] == self.numbers, axis=1)

    def law(self, eta: Any, scale: Any) -> tuple[Any, dict[str, Any]]:
        cuts = pt.zeros(1)
        if count := len(self.categories) - 2:
            law = pm.Exponential if self.proper else pm.HalfFlat
            gaps = law("gaps", **({"scale": 2.5} if self.proper else {}), shape=count)
            cuts = pt.concatenate([cuts, pt.cumsum(gaps)])
        cuts, intercept = cuts - cuts.mean(), pm.modelcontext(None)["coefficients"][0]
        for j, name in enumerate(self.names):
            pm.Deterministic(name.replace("/", SLASH), cuts[j] - intercept)
        below, ends = pt.sigmoid(cuts - eta[:, None]), pt.ones_like(eta)[:, None]
        return pm.Categorical, {"p": pt.diff(pt.concatenate([0 * ends, below, ends], 1), axis=1)}

    def _below(self, eta: Floats, draws: Values) -> Floats:
        """Return the (s, rows, cuts) probabilities of being at or below each category."""
        cuts = np.column_stack([draws[name] for name in self.names]) + draws["coefficients"][:, :1]
        return expit(cuts[:, None] - eta[..., None])

    def expected(self, eta: Floats, draws: Values) -> Floats:
        return np.diff(self._below(eta, draws), prepend=0, append=1) @ self.numbers

    def draw(self, eta: Floats, scale: Floats, draws: Values, rows: Rows, rng: Any) -> Floats:
        return self.numbers[np.sum(self._below(eta, draws) < rng.random((*eta.shape, 1)), axis=2)]
