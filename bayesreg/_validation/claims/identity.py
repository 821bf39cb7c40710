"""The density identity: for the true posterior q, log p(θ, y) − log q(θ) is the log evidence."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._validation.claims.comparisons import Compared
from bayesreg._validation.claims.draws import labels_of
from bayesreg._validation.claims.explain import describe_residuals
from bayesreg._validation.claims.probes import FALL
from bayesreg._validation.pymc.graphs import Graphs

LIMIT = 1e-6
"""The gap in a log density that is always put down to rounding."""

_COARSEST = 0.01  # rounding beyond this leaves the identity too blunt for a verdict
_MARGIN = 10  # times the rounding that is measured
_NUDGE = 1e-5
_RANGE = 1e100  # the square of a number beyond this, or below its inverse, may not be held


class Trial(NamedTuple):
    """Flat points, by what is known of them.

    Attributes
    ----------
    typical : array
        Where the posterior is thought to have its mass.
    own : array
        Drawn from the claim. It must not have mass there unless the model has.
    probes : array
        In the model's far tails and at its edges.
    outer : array
        Past those, and so perhaps outside the model's support.
    drawn : bool
        Whether the typical points, or else the claim's own, are random draws.
    """

    typical: Floats
    own: Floats
    probes: Floats
    outer: Floats
    drawn: bool = False


@dataclass(frozen=True, eq=False)
class Identity:
    """The identity at a set of points.

    Attributes
    ----------
    label : str
        What was claimed.
    constant : float
        The typical log p(θ, y) − log q(θ).
    residuals : array
        Each point's departure from it.
    spread, limit : float
        The largest departure that counts, which is infinite if the supports differ, and the
        largest that rounding explains at a typical point.
    diagnosis, obstacle : str
        What a departure looks like, and why there is no verdict if there is none.
    leak : str
        A point outside the model's support where the claim has a density, if one was met.
    """

    label: str
    constant: float = np.nan
    residuals: Floats = field(default_factory=lambda: np.empty(0))
    spread: float = np.nan
    limit: float = LIMIT
    diagnosis: str = ""
    obstacle: str = ""
    leak: str = ""

    @property
    def holds(self) -> bool:
        """Whether the claim is proportional to the posterior at every point."""
        return self.spread <= self.limit and not self.obstacle

    @property
    def failure(self) -> str:
        """The finding for an identity that does not hold."""
        size = f": log p(θ, y) − log q(θ) departs from a constant by up to {self.spread:.2g}"
        return (
            f"The density identity fails for {self.label}"
            f"{size if np.isfinite(self.spread) else ''}. {self.diagnosis}"
        ).rstrip()

    def comparison(self) -> Compared:
        """Return the identity as a row of the table."""
        return Compared(
            self.label, "density", self.spread, 0.0, limit=self.limit, obstacle=self.obstacle,
            detail=f"at {len(self.residuals)} points",
        )  # fmt: skip


class Departures:
    """The model's log density less a claimed one, at the points of a trial.

    Parameters
    ----------
    graphs : Graphs
    claimed : callable
        The claimed log density at one flat point.
    trial : Trial
    rounding : float
        The relative error that the claim's parameters are known to cause.
    """

    def __init__(
        self, graphs: Graphs, claimed: Callable[[Floats], float], trial: Trial, rounding: float = 0
    ) -> None:
        self._graphs, self._claimed, self._rounding = graphs, claimed, rounding
        self._drawn = trial.drawn
        x = np.vstack(
            [trial.typical, graphs.snap(trial.own), trial.probes, graphs.snap(trial.outer)]
        )
        kind = np.repeat(np.arange(4), [len(each) for each in trial[:4]])
        # Rounding has put some points on a boundary, or where arithmetic overflows.
        held = (np.abs(x) < _RANGE) & ((x == 0) | (np.abs(x) > 1 / _RANGE))
        kept = held.all(axis=1) & ~graphs.on_boundary(np.where(held, x, np.nan))
        kept &= np.isin(np.arange(len(x)), np.unique(x, axis=0, return_index=True)[1])
        self.points, kind = x[kept], kind[kept]
        self._typical, self._own, _, self._outer = (kind == each for each in range(4))
        self._log_p = graphs.log_joint(graphs.split(self.points))
        # The claim has to be finite only at the typical points, so only there is an error raised.
        self._log_q = np.array(
            [
                np.nan if outer and log_p > -np.inf else self._at(point, strict=typical)
                for point, log_p, typical, outer in zip(
                    self.points, self._log_p, self._typical, self._outer, strict=True
                )
            ]
        )
        self._gaps = self._log_p - self._log_q
        self._both = np.isfinite(self._gaps)
        central = self._both & (self._typical | self._own)
        self.central: Bools = central if central.any() else self._both

    def identity(self, label: str, *, normalised: bool, exact: bool, sharp: bool) -> Identity:
        """Judge the gaps.

        A ``normalised`` claim may have no mass outside the model's support. One that is not
        ``exact`` is judged by its root mean square gap. If ``sharp``, the rounding is measured even
        where the claim holds without it.
        """
        log_p, log_q, found = self._log_p, self._log_q, Identity(label)
        if not self._both.any():
            if self._own.any() or np.isfinite(log_q).any():
                return replace(
                    found, spread=np.inf, diagnosis="It shares no support with the model."
                )
            return replace(found, obstacle="it is zero at every point tried. Compute it in logs")
        constant = float(np.median(self._gaps[self.central]))
        residuals = np.where(self._both, self._gaps - constant, 0)
        found = replace(found, constant=constant, residuals=residuals[self._both])
        plausible = log_q > np.median(log_q[self.central]) - FALL
        outside = (log_p == -np.inf) & (self._own | self._outer) & plausible
        lacking = np.isfinite(log_p) & ~np.isfinite(log_q) & ~self._own & ~self._outer
        unknown = lacking & np.isnan(log_q) & ~self._typical
        for wrong, text in (
            (lacking & ~unknown, "The claim has no finite log density at {}, where the model has."),
            (outside & normalised, "The claim has mass at {}, where the model has none."),
        ):
            if place := self._first_firm(wrong):
                return replace(found, spread=np.inf, diagnosis=text.format(place))
        if exact:
            spread, limit = self._beyond_rounding(np.abs(residuals), sharp)
        else:
            spread, limit = float(np.sqrt(np.mean(residuals[self.central] ** 2))), LIMIT
        found = replace(found, spread=spread, limit=limit, leak=self._first_firm(outside))
        if spread > limit:
            return replace(found, diagnosis=self._diagnosis(residuals, limit))
        if limit > _COARSEST:
            why = f"rounding moves the two log densities by up to {limit:.1g}. Centre or rescale"
        elif unknown.any():
            why = f"it is not a number at {self._graphs.describe(self.points[unknown.argmax()])}"
        else:
            why = "" if self._both.sum() > 1 else "only one point could be compared"
        return replace(found, obstacle=why)

    def _at(self, point: Floats, strict: bool = False) -> float:
        try:
            return self._claimed(point)
        except BayesregError:
            if strict:
                raise
            return np.nan

    def _gaps_at(self, points: Floats) -> tuple[Floats, Floats]:
        log_p = self._graphs.log_joint(self._graphs.split(points))
        return log_p, log_p - [self._at(point) for point in points]

    def _first_firm(self, wrong: Bools) -> str:
        """Describe a point at which only one density is positive, and not just by rounding."""
        inside = self.points[self.central][0]
        for point in self.points[wrong][:10]:
            if not np.isfinite(self._gaps_at(point[None] + 1e-9 * (inside - point))[1][0]):
                return self._graphs.describe(point)
        return ""

    def _beyond_rounding(self, sizes: Floats, sharp: bool) -> tuple[float, float]:
        """Return the largest departure, or at most the limit if rounding explains them all."""
        # An error in a formula's coefficients grows with the fall from the centre.
        fall = np.nan_to_num(np.median(self._log_p[self.central]) - self._log_p, posinf=0)
        limit = LIMIT + _MARGIN * self._rounding * np.sqrt(self.points.shape[1])
        scale = 1 + np.abs(fall)
        if sharp or np.any(sizes > limit * scale):
            limit += _MARGIN * max(map(self._noise, np.flatnonzero(self.central)[:2]))
        for i in np.argsort(-sizes / scale):
            if sizes[i] <= limit * scale[i]:
                break
            if sizes[i] > limit * scale[i] + _MARGIN * self._noise(i):
                return float(sizes.max()), limit
        return min(float(sizes.max()), limit), limit

    def _noise(self, index: int) -> float:
        """Return the rounding error in the gap at a point, as measured there.

        Third differences along a very short line cancel any smooth error in the claim, and leave
        the noise. To that is added what rounding the point itself does to the model's density.
        """
        point, rng = self.points[index], np.random.default_rng(index)
        whole, others = self._graphs.whole(), self.points[self.central]
        lines = []
        for other in others[rng.integers(len(others), size=3)]:
            # Towards another point, which keeps any linear constraint. A count moves only if it is
            # so large that one is a small step.
            step = other - point
            room = np.min(abs(point / step), where=point * step != 0, initial=1)
            step *= _NUDGE * min(1.0, 1e3 * room)
            # What a conditional holds fixed moves in its last digits, to round its formula anew.
            step = np.where(other == point, 1e-12 * rng.uniform(1, 2) * point, step)
            step = np.where(whole, np.sign(other - point) * (abs(point) > 1e4), step)
            lines += [point + k * step for k in (1, 2, 3)]
        ulps = 2 * np.spacing(point) * ~whole * rng.choice([-1, 1], (2, len(point)))
        log_p, gaps = self._gaps_at(np.vstack([*lines, point + ulps]))
        third = gaps[:9].reshape(3, 3) @ [3, -3, 1] - self._gaps[index]
        parts = np.r_[third / 3, log_p[9:] - self._log_p[index], 1e-15 * self._log_p[index]]
        return float(np.max(np.abs(parts), where=np.isfinite(parts), initial=0))

    def _diagnosis(self, residuals: Floats, limit: float) -> str:
        if np.abs(residuals[self.central]).max() <= limit * 10 < np.abs(residuals).max():
            place = self._graphs.describe(self.points[np.abs(residuals).argmax()])
            return f"It is right near the centre but not far from it, as at {place}."
        # The first two of a claim's own points may be far quantiles.
        own = not self._typical.any()
        chosen = np.flatnonzero(self.central & (self._own if own else self._typical))[2:]
        model, shape = self._graphs.model, self._graphs.shape
        labels = [x for name in self._graphs.names for x in labels_of(model, name, shape(name))]
        return describe_residuals(
            labels, self.points[chosen], residuals[chosen], self._drawn, own=own
        )
