"""The edges at which a density drops to zero, and coordinates that move them to infinity."""

from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import graph_inputs, toposort
from scipy.special import expit, log_expit

from bayesreg._core.arrays import Bools, Floats
from bayesreg._solving.conditional import Conditional
from bayesreg._solving.landscape import REACH, Landscape
from bayesreg._solving.operations import core

_STEPS = 2.0 ** np.arange(-24, 41, 0.5)
_EXPONENTIALS = ps.Exp, ps.Expm1, ps.Sigmoid, ps.Softplus
_EXP_FAILS = 300, 750  # between these, an exponential or its square overflows
_DEPTH = 25.0  # an edge this far below the peak cuts off nothing


class Edges(NamedTuple):
    """The (d,) ends of each axis, which may be infinite, and the unit of each that is `logged`.

    ``awkward`` says that another edge remains: that of a gap, or one that depends on other axes.
    """

    low: Floats
    high: Floats
    unit: Floats
    transformed: Bools
    awkward: bool

    @property
    def cut(self) -> Bools:
        """Which axes have an end."""
        return np.isfinite(self.low) | np.isfinite(self.high)

    @property
    def logged(self) -> Bools:
        """Which axes become the logarithm of the distance from their only end."""
        return (np.isfinite(self.low) != np.isfinite(self.high)) & ~self.transformed

    @np.errstate(over="ignore")
    def at(self, u: Floats) -> Floats:
        """Return the points between the edges that (..., d) unbounded coordinates stand for."""
        points = u.copy()
        for j in np.flatnonzero(self.cut):
            low, high, x = self.low[j], self.high[j], u[..., j]
            if self.logged[j]:
                distance = self.unit[j] * np.exp(x)
                points[..., j] = low + distance if np.isinf(high) else high - distance
            elif np.isinf(high):  # the axis is a logarithm already, so its far part stays as it is
                points[..., j] = low + np.logaddexp(0, x)
            elif np.isinf(low):
                points[..., j] = high - np.logaddexp(0, -x)
            else:
                points[..., j] = np.minimum(low + (high - low) * expit(x), high)
        return points

    def log_slope(self, u: Floats) -> Floats:
        """Return the log Jacobian of `at`."""
        below, above = np.isfinite([self.low, self.high]) & ~self.logged
        slopes = [u[:, self.logged], log_expit(u[:, below]), log_expit(-u[:, above])]
        units = np.r_[self.unit[self.logged], (self.high - self.low)[below & above]]
        return np.hstack(slopes).sum(axis=1) + np.log(units).sum()


def may_overflow(conditional: Conditional) -> Bools:
    """Return which elements of θ are exponentiated, in a model whose priors may be improper."""
    reading = conditional.reading
    nodes = toposort([reading.log_density]) if reading.improper or reading.potentials else []
    powers = [n.inputs[0] for n in nodes if isinstance(core(n), _EXPONENTIALS)]
    names = conditional.names(dict.fromkeys(graph_inputs(powers)))
    return np.isin(conditional.owners, names)


def find_edges(land: Landscape, peak: Floats, risky: Bools, thorough: bool) -> Edges:
    """Look both ways along each axis for the last point with any density.

    On a ``risky`` axis, the end may be that of floats, and hide an endless tail.
    """
    d = len(peak)
    ends, units, awkward = np.outer([-np.inf, np.inf], np.ones(d)), np.ones(d), False
    top = land.floored(peak[None])[0]
    for j, side in np.ndindex(d, 2):
        way = (2 * side - 1) * np.eye(d)[j]
        steps = np.r_[0, _STEPS[_STEPS < REACH] if land.transformed[j] else _STEPS]
        steps = steps if thorough else steps[::8]
        values = land.log_f(peak + np.outer(steps, way))
        last = np.flatnonzero(np.isfinite(values)).max(initial=0)
        awkward |= bool(np.any((values[1:last] == -np.inf) & (values[:last][:-1] > top - _DEPTH)))
        if last + 1 == len(steps) or values[last + 1] != -np.inf or values[last] < top - _DEPTH:
            continue
        edge, beyond = _narrowed(land, *(peak + np.outer(steps[last : last + 2], way)))
        if risky[j] and _EXP_FAILS[0] < abs(edge[j]) < _EXP_FAILS[1]:
            continue
        inwards = land.floored(edge - np.outer(np.r_[0, _STEPS], way))
        if inwards[0] > inwards[1] + 0.5:  # a pole, whose mass may be infinite
            continue
        if not _holds(land, beyond, way):
            awkward = True
            continue
        ends[side, j] = edge[j]
        units[j] = _STEPS[np.argmax(inwards[1:] < np.maximum.accumulate(inwards)[1:] - 1)]
    return Edges(ends[0], ends[1], units, land.transformed, awkward)


def _narrowed(land: Landscape, inside: Floats, outside: Floats) -> tuple[Floats, Floats]:
    """Bring two points on either side of an edge as close together as floats allow."""
    for _ in range(14):
        points = np.linspace(inside, outside, 17)
        last = np.flatnonzero(np.isfinite(land.log_f(points[:-1]))).max(initial=0)
        inside, outside = points[last : last + 2]
    return inside, outside


def _holds(land: Landscape, beyond: Floats, way: Floats) -> bool:
    """Return whether there is no density past an edge, wherever the other axes are."""
    rng, sizes = np.random.default_rng(0), np.geomspace(1e-3, 1e3, 200)[:, None]
    moves = sizes * rng.standard_normal((len(sizes), len(way))) * (way == 0)
    moves = np.where(land.transformed, np.clip(moves, -5, 5), moves * (1 + np.abs(beyond)))
    return not np.isfinite(land.log_f(beyond + moves + 1e-9 * np.abs(beyond) * way)).any()
