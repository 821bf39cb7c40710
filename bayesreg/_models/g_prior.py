"""Zellner's prior on the slopes before the data: its draws and its density."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import batches, solve_models
from bayesreg._models.curves import IntegratedG, MaximisedG, PriorCurve

_BLOCK = 2**21  # numbers gathered at once


@dataclass(frozen=True, eq=False)
class SlopePrior:
    """Slopes that are N(0, g (XcᵀXc)⁻¹), with Xc as in ``factor``, and g as for ``n`` rows.

    The methods take the (s, K) columns of s models, whose first is the intercept.
    """

    factor: Factor
    curve: PriorCurve
    n: int

    @property
    def held(self) -> dict[str, str]:
        """Say if g comes from the data."""
        chosen = isinstance(self.curve, MaximisedG)
        return {"g": "g, at the value that the data favour"} if chosen else {}

    def _alike(self, columns: Bools) -> Iterator[tuple[Ints, Ints, Floats, Floats | None]]:
        """Yield draws of one size, with their slopes' positions and roots, and any fixed g."""
        packed, which = np.unique(np.packbits(columns, axis=1), axis=0, return_inverse=True)
        models = np.unpackbits(packed, axis=1, count=columns.shape[1]).view(bool)
        for chosen, own, _ in batches(self.factor, models, True):
            if not (k := own.shape[1] - 1):
                continue
            fit, g = solve_models(self.factor, own, intercept=True), None
            if fixed := self.curve.fixed_g(self.n):
                g = np.full(len(own), fixed)
            elif not isinstance(self.curve, IntegratedG):
                found = self.curve.shrinkage(self.factor.n, k, fit.rss / (fit.rss + fit.explained))
                g = (found.u / found.v)[:, 0]
            draws = np.flatnonzero(np.isin(which, chosen))
            step = _BLOCK // (256 if len(own) == 1 else max(k * k, 256)) + 1
            for part in np.split(draws, range(step, len(draws), step)):
                at = np.searchsorted(chosen, which[part])
                root = fit.root if len(own) == 1 else fit.root[at]
                yield part, own[at, 1:], root, None if g is None else g[at]

    def draw(self, columns: Bools, rng: np.random.Generator) -> Floats:
        """Return (s, K) slopes, with zero for the intercept."""
        slopes = np.zeros(columns.shape)
        for part, own, root, g in self._alike(columns):
            if g is None:
                assert isinstance(self.curve, IntegratedG)
                g = self.curve.quantiles(rng.random(len(part)), self.n, own.shape[1])
            white = np.sqrt(g)[:, None] * rng.standard_normal(own.shape)
            slopes[part[:, None], own] = np.matvec(root, white)
        return slopes

    def log_density(self, columns: Bools, slopes: Floats) -> Floats:
        """Return the log density of (s, K) slopes, with g integrated out. At g = 0 it is 0."""
        found = np.zeros(len(columns))
        for part, own, root, g in self._alike(columns):
            length = np.sum(np.matvec(np.linalg.inv(root), slopes[part[:, None], own]) ** 2, axis=1)

            def given(g: Floats, length: Floats = length, k: int = own.shape[1]) -> Floats:
                return -(k * np.log(2 * np.pi * g) + length[:, None] / g) / 2

            if g is None:
                assert isinstance(self.curve, IntegratedG)
                white = self.curve.integrate(given, self.n, own.shape[1])[0]
            else:
                white = given(np.where(g > 0, g, np.nan)[:, None])[:, 0]
            found[part] = np.nan_to_num(white - np.linalg.slogdet(root)[1])
        return found
