"""The standardised distributions from which every posterior here is mixed."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats

_REACH, _CELLS = 16, 512  # the table of Student's t runs to ±16, with so many cells to a unit
_WORTH_A_TABLE = 2**10  # values


@dataclass(frozen=True)
class StudentT:
    """Student's t; the standard normal when ``df`` is infinite. Missing moments are NaN."""

    df: float

    @property
    def mean(self) -> float:
        """The mean."""
        return 0.0 if self.df > 1 else np.nan

    @property
    def variance(self) -> float:
        """The variance."""
        return 1 / (1 - 2 / self.df) if self.df > 2 else np.nan

    def tail(self, z: Floats, upper: bool) -> Floats:
        """Return the probability below ``z``, or above it."""
        z = -z if upper else z
        return special.ndtr(z) if np.isinf(self.df) else special.stdtr(self.df, z)

    def tail_and_density(self, z: Floats, upper: bool, rough: bool) -> tuple[Floats, Floats]:
        """Return ``tail`` and the density. Many values come from a table.

        Its error is about 1e-13 or, if ``rough``, 1e-6.
        """
        if z.size < _WORTH_A_TABLE:
            return self.tail(z, upper), np.exp(self.logpdf(z))
        place = z * (-_CELLS if upper else _CELLS) + _REACH * _CELLS
        outside = None
        if not 0 <= place.min() <= place.max() < 2 * _REACH * _CELLS:
            outside = ~(np.abs(z) < _REACH - 1)
            place[outside] = 0
        cell = place.astype(np.intp)
        place -= cell
        tail, density, *higher = (row.take(cell) for row in _cubics(self)[: 2 if rough else 4])
        if rough:
            tail += density * place
        else:
            square, cube = higher[0] * place, higher[1] * place**2
            tail += (density + square + cube) * place
            density += 2 * square + 3 * cube
        density *= _CELLS
        if outside is not None:
            tail[outside] = self.tail(z[outside], upper)
            density[outside] = np.exp(self.logpdf(z[outside]))
        return tail, density

    def cut(self, p: float, upper: bool) -> float:
        """Invert ``tail``."""
        z = special.ndtri(p) if np.isinf(self.df) else special.stdtrit(self.df, p)
        return float(-z if upper else z)

    def logpdf(self, z: Floats) -> Floats:
        """Return the log density."""
        if np.isinf(self.df):
            return -(z**2 + np.log(2 * np.pi)) / 2
        constant = np.log(special.poch(self.df / 2, 0.5) / np.sqrt(np.pi * self.df))
        return constant - (self.df + 1) / 2 * np.log1p(z**2 / self.df)

    def sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return draws."""
        return rng.standard_normal(size) if np.isinf(self.df) else rng.standard_t(self.df, size)


@lru_cache(8)
def _cubics(shape: StudentT) -> tuple[Floats, ...]:
    """Return the coefficients of Hermite's cubic for the distribution function in each cell."""
    z = np.arange(-_REACH * _CELLS, _REACH * _CELLS + 1) / _CELLS
    value, slope = shape.tail(z, upper=False), np.exp(shape.logpdf(z)) / _CELLS
    cube = slope[:-1] + slope[1:] - 2 * np.diff(value)
    return value, slope, np.diff(value) - slope[:-1] - cube, cube


@dataclass(frozen=True)
class InverseChi:
    """The square root of df / χ²(df): the posterior of σ over its scale."""

    df: float

    @property
    def mean(self) -> float:
        """The mean."""
        half = self.df / 2
        return float(np.sqrt(half) / special.poch(half - 0.5, 0.5)) if self.df > 1 else np.nan

    @property
    def variance(self) -> float:
        """The variance."""
        if self.df > 1e4:  # the difference below cancels
            return (1 / 2 + (15 / 8 + 83 / 16 / self.df) / self.df) / self.df
        return self.df / (self.df - 2) - self.mean**2 if self.df > 2 else np.nan

    def tail(self, z: Floats, upper: bool) -> Floats:
        """Return the probability below ``z``, or above it."""
        with np.errstate(divide="ignore"):
            x = self.df / 2 / np.maximum(z, 0) ** 2
        return (special.gammainc if upper else special.gammaincc)(self.df / 2, x)

    def tail_and_density(self, z: Floats, upper: bool, rough: bool) -> tuple[Floats, Floats]:
        """Return ``tail`` and the density."""
        return self.tail(z, upper), np.exp(self.logpdf(z))

    def cut(self, p: float, upper: bool) -> float:
        """Invert ``tail``."""
        x = (special.gammaincinv if upper else special.gammainccinv)(self.df / 2, p)
        with np.errstate(divide="ignore"):
            return float(np.sqrt(self.df / 2 / x))

    def logpdf(self, z: Floats) -> Floats:
        """Return the log density."""
        half, inside = self.df / 2, np.where(z <= 0, 1.0, z)
        constant = np.log(2) + half * np.log(half) - special.gammaln(half)
        return np.where(
            z <= 0, -np.inf, constant - (self.df + 1) * np.log(inside) - half / inside**2
        )

    def sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return draws."""
        return np.sqrt(self.df / rng.chisquare(self.df, size))


class Shape(Protocol):
    """What a mixture needs of the distribution that its components shift and scale."""

    @property
    def mean(self) -> float:
        """The mean."""

    @property
    def variance(self) -> float:
        """The variance."""

    def tail(self, z: Floats, upper: bool) -> Floats:
        """Return the probability below ``z``, or above it."""

    def tail_and_density(self, z: Floats, upper: bool, rough: bool) -> tuple[Floats, Floats]:
        """Return ``tail`` and the density, to about 1e-6 if ``rough``."""

    def cut(self, p: float, upper: bool) -> float:
        """Invert ``tail``."""

    def logpdf(self, z: Floats) -> Floats:
        """Return the log density."""

    def sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        """Return draws."""
