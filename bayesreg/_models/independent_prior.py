"""The prior ``independent`` on one design, with its defaults filled in from the data's scales."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design import Design, Encoder
from bayesreg._models.interface import PriorDraws
from bayesreg.priors import Independent
from bayesreg.priors._base import spread

WIDTH = 2.5


def by_name(prior: Independent, encoder: Encoder) -> Independent:
    """Return the prior with any list as a dict, having checked its names."""
    every, found = [*encoder.names, *encoder.dropped], dict[str, Any]()
    for field in "mean", "sd":
        if isinstance(value := getattr(prior, field), tuple):
            values = spread(prior, field, encoder.names).tolist()
            found[field] = dict(zip(encoder.names, values, strict=True))
        elif isinstance(value, dict):
            spread(prior, field, every, 0.0)
    return replace(prior, **found)


def for_submodel(prior: Independent, whole: Design, encoder: Encoder) -> Independent:
    """Return the prior without the coefficients that a submodel lacks."""
    named = {name: value for name, value in vars(prior).items() if isinstance(value, dict)}
    if whole.positions(encoder) is None and any(named.values()):
        raise BayesregError(
            f"{encoder.formula} has other coefficients than those that the prior names. Fit it "
            "with a prior of its own."
        )
    kept: dict[str, Any] = {
        field: {name: value for name, value in values.items() if name in encoder.names} or None
        for field, values in named.items()
    }
    return replace(prior, **kept)


class Scales(NamedTuple):
    """The (K,) prior means and sds, with coefficient 0 as the fit at ``origin``, and σ's mean."""

    origin: Floats
    mean: Floats
    sd: Floats
    sigma: float

    @classmethod
    def of(cls, design: Design, prior: Independent) -> "Scales":
        """Fill in what the user left out. Means and sds are weighted as the rows are."""
        factor, encoder = design.factor, design.encoder
        lengths = np.hypot.reduce(factor.r, axis=0, initial=0)
        spreads = lengths * np.sqrt(factor.n / max(factor.n - 1, 1) / factor.weight)
        constant = spreads <= 1e-13 * np.abs(factor.means)
        spreads[constant] = 1.0
        if constant[-1]:
            spreads[-1] = lengths[-1] = np.nan
        slopes = encoder.owner >= 0
        defaults = {
            "mean": np.where(slopes, 0.0, factor.means[-1]),
            "sd": WIDTH * spreads[-1] / spreads[:-1],
        }
        for field, values in defaults.items():
            if isinstance(given := getattr(prior, field), dict):
                values[:] = [*map(given.get, encoder.names, values)]
            elif given is not None:
                values[slopes] = given
        sigma = prior.sigma or float(lengths[-1] / np.sqrt(max(factor.n - 1, 1)))
        if np.isnan(defaults["sd"].sum() + sigma):
            raise BayesregError(
                "The response is constant, so the prior independent has no scale for its defaults. "
                "Use a prior that needs none, such as nig."
            )
        origin = factor.means[:-1] * slopes * encoder.has_intercept
        return cls(origin, defaults["mean"], defaults["sd"], sigma)

    def draw(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Return a draw in each of s models."""
        coefficients = rng.normal(self.mean, self.sd, columns.shape) * columns
        coefficients[:, 0] -= coefficients @ self.origin
        sigma = rng.exponential(self.sigma, len(columns))
        return PriorDraws({"coefficients": coefficients, "sigma": sigma}, {})

    def above(self, columns: Bools, weights: Floats, constant: float) -> Floats:
        """Return m models' probabilities that a combination of the coefficients is above zero."""
        own = columns * (weights - weights[0] * self.origin)
        with np.errstate(divide="ignore", invalid="ignore"):
            return ndtr((own @ self.mean + constant) / np.linalg.norm(own * self.sd, axis=1))

    def log_density(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, σ) in each of s models."""
        held = draws["coefficients"].copy()
        held[:, 0] += held @ self.origin
        each = -(((held - self.mean) / self.sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * self.sd)
        return np.sum(each * columns, axis=1) - draws["sigma"] / self.sigma - np.log(self.sigma)
