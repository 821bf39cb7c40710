"""Importance sampling of any compiled PyMC model, from a proposal fitted to its own density.

A poor fit cannot pass for agreement: it only makes the weights uneven.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import gammaln, softmax

from bayesreg._core.arrays import Bools, Floats
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.pymc.settings import quiet

# The proposal's parts: shares, degrees of freedom and widths. The wide one bounds the weights.
_SHARES, _DFS, _WIDTHS = np.array([[0.85, 0.15], [12.0, 3.0], [1.0, 1.6]])
_PILOT, _ROUNDS = 1000, 4  # the most draws that refit the proposal, and the most times
_ENOUGH, _LEAST = 0.55, 0.1  # what a draw should be worth, and must be
_FEWEST_JUDGED = 100  # draws
_NEGLIGIBLE = 40  # in a log weight


@dataclass(frozen=True)
class _Proposal:
    """Student t's with one centre and shape."""

    centre: Floats
    root: Floats

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return draws and their log densities."""
        size, part = len(self.centre), rng.choice(len(_SHARES), count, p=_SHARES)
        stretch = _WIDTHS[part] * np.sqrt(_DFS[part] / rng.chisquare(_DFS[part]))
        white = stretch[:, None] * rng.standard_normal((count, size))
        power, scale = (_DFS + size) / 2, _DFS * _WIDTHS**2
        peak = (
            np.log(_SHARES) + gammaln(power) - gammaln(_DFS / 2) - size / 2 * np.log(np.pi * scale)
        )
        logs = peak - power * np.log1p(np.sum(white**2, axis=1, keepdims=True) / scale)
        log_density = np.logaddexp.reduce(logs, axis=1) - np.linalg.slogdet(self.root)[1]
        return self.centre + white @ self.root.T, log_density

    def refitted(self, draws: Floats, weights: Floats) -> "_Proposal":
        """Move towards the moments of weighted draws, as far as their number warrants."""
        worth, size = 1 / (weights @ weights), len(self.centre)
        share, mean = worth / (worth + 3 * size), weights @ draws
        spread = (draws - mean).T * weights @ (draws - mean)
        shape = share * spread + (1 - share) * self.root @ self.root.T
        return _Proposal(share * mean + (1 - share) * self.centre, np.linalg.cholesky(shape))


class Weigher:
    """One model under its data of the moment, in the space that the sampler moves in."""

    def __init__(self, model: Any, rng: np.random.Generator) -> None:
        self._model, self._rng, self._sampler = model, rng, sampler_for(model)
        self._density, start = self._sampler.with_gradient()
        # A coordinate whose slope is everywhere minus itself is an independent standard normal.
        probes = start + rng.uniform(-1, 1, (3, len(start)))
        self._fitted: Bools = ~np.all(np.abs(self._density(probes)[1] + probes) < 1e-5, axis=0)
        self._proposal = self._at_the_mode(start[self._fitted])

    def _rows(self, fitted: Floats) -> Floats:
        rows = np.zeros((len(fitted), len(self._fitted)))
        rows[:, self._fitted] = fitted
        return rows

    def _at_the_mode(self, start: Floats) -> _Proposal:
        def depth(point: Floats) -> tuple[float, Floats]:
            (value,), (slope,) = self._density(self._rows(point[None]))
            if np.isfinite(value) and np.isfinite(slope).all():
                return -value, -slope[self._fitted]
            return np.inf, np.zeros(len(point))

        if not len(start):
            return _Proposal(start, np.eye(0))
        with np.errstate(all="ignore"), quiet():
            mode = optimize.minimize(depth, start, jac=True, options={"gtol": 1e-2}).x
        steps = 1e-4 * np.eye(len(mode))
        up, down = (
            self._density(self._rows(mode + s))[1][:, self._fitted] for s in (steps, -steps)
        )
        curvatures, axes = np.linalg.eigh(np.nan_to_num(down - up + (down - up).T) / 4e-4)
        return _Proposal(mode, axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-3)))

    def _weighed(self, count: int) -> tuple[Floats, Floats]:
        """Return rows and their log weights."""
        fitted, log_density = self._proposal.draw(count, self._rng)
        rows = self._rows(fitted)
        white = rows[:, ~self._fitted] = self._rng.standard_normal(rows[:, ~self._fitted].shape)
        log_density -= np.sum(white**2 + np.log(2 * np.pi), axis=1) / 2
        return rows, self._density(rows)[0] - log_density

    def draw(self, count: int) -> tuple[dict[str, Floats], Floats, bool]:
        """Return the named variables at some draws, their log weights, and if those are even."""
        pilot = int(np.clip(4 * count, _FEWEST_JUDGED, _PILOT))
        for _ in range(_ROUNDS):
            rows, logs = self._weighed(pilot)
            if not np.isfinite(logs.max()):
                return {}, np.full(count, np.nan), False
            self._proposal = self._proposal.refitted(rows[:, self._fitted], softmax(logs))
            if (worth := _worth(logs)) > _ENOUGH:
                break
        top, (rows, logs) = logs.max(), self._weighed(count)
        # Far out a variable may overflow, and a weight of nothing would not undo that.
        rows[logs < top - _NEGLIGIBLE] = self._rows(self._proposal.centre[None])
        return self._named(rows), logs, (worth if count < pilot else _worth(logs)) > _LEAST

    def _named(self, rows: Floats) -> dict[str, Floats]:
        """Return the deterministic variables and the free scalars, from one pass over the graph."""
        model, graphs = self._model, self._sampler.graphs
        named = [*model.deterministics, *(rv for rv in model.free_RVs if not rv.ndim)]
        with quiet():
            return self._sampler.together(tuple(v.name for v in named), graphs.constrain(rows))


def _worth(logs: Floats) -> float:
    """Return the share of an independent draw that each of some weighted ones is worth."""
    return float(1 / np.sum(softmax(logs) ** 2) / len(logs))
