"""The prior density of a structured model's coefficients and hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data.design import Design
from bayesreg._models.curves import IntegratedG, PriorCurve
from bayesreg._models.interface import ModelClass
from bayesreg._models.structured.anova import AnovaSlopes
from bayesreg._models.structured.marginals import LINKS
from bayesreg._models.structured.posterior import Setting
from bayesreg._models.structured.slopes import regressions

_PATIENCE = 6e9  # nanoseconds for the equations at every draw of θ
_BLOCK = 2**21  # numbers in the factors of one batch


@dataclass(frozen=True, eq=False)
class PriorDensity:
    """That of the models with one `Setting`.

    ``plain`` is the linear model, if the coefficients' prior ignores θ. ``g`` serves the g family.
    """

    design: Design
    setting: Setting
    plain: ModelClass | None
    g: PriorCurve | None

    def _triangles(self, theta: Floats, own: Ints) -> Floats:
        """Return one model's whitened factor at each θ, or the only one if there is no θ."""
        integral, step = self.setting.integral, _BLOCK // (len(self.setting.origin) + 1) ** 2 + 1
        if not integral.size:
            theta = theta[:1]
        parts = np.split(theta, range(step, len(theta), step))
        return np.vstack(
            [regressions(integral.whiten(part).factor, own[None])[0] for part in parts]
        )

    def _fixed_g(self, r: Floats) -> Floats:
        """Return g if it has no prior, as an array of one."""
        assert self.g is not None
        if fixed := self.g.fixed_g(self.design.summary.n):
            return np.array([fixed])
        rho = r[:1, -1, -1] ** 2 / np.sum(r[:1, 1:, -1] ** 2, axis=1)
        found = self.g.shrinkage(self.setting.integral.slopes.rows, r.shape[1] - 2, rho)
        return (found.u / found.v)[0]

    def _theta_of(self, drawn: Mapping[str, Floats]) -> Floats | None:
        """Invert the named hyperparameters, unless a term has several correlations."""
        covariance = self.setting.integral.whitener.covariance
        mixed = any(each.axis is None for each in self.setting.quantities.values())
        if mixed or any(len(term.pairs) > 1 for term in covariance.effects):
            return None
        theta = np.zeros((len(drawn["sigma"]), covariance.size))
        for name, quantity in self.setting.quantities.items():
            if quantity.link != "logit":
                value = drawn[name] / (drawn["sigma"] if quantity.link == "log" else 1)
                shift = quantity.linked(np.zeros((1, covariance.size)))
                theta[:, quantity.axis] = LINKS[quantity.link][0](value) - shift
        return theta

    def _log_slopes(self, theta: Floats, own: Ints, scaled: Floats) -> Floats:
        """Return the log density of one model's slopes over σ, with every g integrated out."""
        slopes, k = self.setting.integral.slopes, len(own) - 1
        if isinstance(slopes, AnovaSlopes):
            mapping, owner, scales = slopes.effects(own)
            if len(owner) != k:  # empty cells leave more effects than coefficients
                return np.full(len(scaled), np.nan)
            member = owner[:, None] == np.arange(len(scales))
            lengths, half = (
                np.linalg.solve(mapping, scaled.T).T ** 2 @ member,
                (member.sum(0) + 1) / 2,
            )
            cauchy = gammaln(half) + np.log(scales) - half * np.log(np.pi * (scales**2 + lengths))
            return cauchy.sum(axis=1) - np.linalg.slogdet(mapping)[1]
        root = (r := self._triangles(theta, own))[:, 1:-1, 1:-1]
        length = np.sum(np.matvec(root, scaled) ** 2, axis=1, keepdims=True)

        def given(g: Floats) -> Floats:
            with np.errstate(divide="ignore", invalid="ignore"):
                return -(k * np.log(2 * np.pi * g) + length / g) / 2

        if isinstance(self.g, IntegratedG):
            return self.g.integrate(given, self.design.summary.n, k)[0] + np.linalg.slogdet(root)[1]
        return given(self._fixed_g(r))[:, 0] + np.linalg.slogdet(root)[1]

    def log_density(self, columns: Bools, drawn: Mapping[str, Floats]) -> Floats | None:
        """Return that of the coefficients, σ, the group sds and the correlations."""
        integral, sigma = self.setting.integral, drawn["sigma"]
        covariance = integral.whitener.covariance
        slow = self.g and covariance.size and len(sigma) * integral.whitener.cost > _PATIENCE
        theta = None if slow else self._theta_of(drawn)
        if theta is None:
            return None
        found = covariance.log_prior(theta, integral.log_density)
        for name, quantity in self.setting.quantities.items():
            if quantity.link != "logit":
                found += np.log(LINKS[quantity.link][2](drawn[name]))
        if self.plain:
            plain = self.plain.log_prior(columns, drawn)
            return None if plain is None else found + plain
        for own, rows in zip(*_distinct(columns), strict=True):
            if len(own) > 1:
                scaled = drawn["coefficients"][rows[:, None], own[1:]] / sigma[rows, None]
                found[rows] += self._log_slopes(theta[rows], own, scaled)
        found -= columns.sum(axis=1) * np.log(sigma)
        return found if np.isfinite(found).all() else None


def _distinct(columns: Bools) -> tuple[list[Ints], list[Ints]]:
    """Return the positions of each distinct model's columns, and of its draws."""
    keys = np.packbits(columns, axis=1)
    _, first, which = np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], True, True)
    draws = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return [*map(np.flatnonzero, columns[first])], draws
