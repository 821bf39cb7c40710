"""A search's first pass: each model's greatest likelihood, and a rough evidence from there."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.quadrature import within_reach
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.laplace.series import Problem
from bayesreg._models.likelihoods.newton import NEGLIGIBLE, Quadratics, maximise
from bayesreg._models.likelihoods.spans import Shared, Stacked

_MOST_SHARED = 32  # columns
_DEPTH = 10.0  # a value of g this far below the peak, in log probability, is left out


@dataclass(frozen=True, eq=False)
class Screen:
    """A problem under the g family, without dispersion or separation. ``eta`` is its full fit."""

    problem: Problem
    eta: Floats

    @cached_property
    def _shared(self) -> tuple[Shared, Shared, Floats] | None:
        """An orthonormal basis, in both precisions, and the columns in it; if they are few."""
        (centred, triangle), (n, size) = self.problem.factors, self.problem.x.shape
        if size > min(_MOST_SHARED, n) or n * size**2 > 2**24:
            return None
        units = triangle / np.maximum(np.linalg.norm(triangle, axis=1, keepdims=True), 1e-300)
        if np.linalg.svd(units, compute_uv=False)[-1] < 1e-4:
            return None
        shared = Shared.of(np.linalg.solve(triangle, centred))
        return shared, shared.narrowed(), units

    @cached_property
    def _working(self) -> tuple[Floats, Floats]:
        """A weighted response and weights, whose least-squares fit starts each model.

        They mix the fit with every column and the null model, to which a poor model is nearer.
        """
        problem, data = self.problem, self.problem.responses
        score, weight = data.slopes(self.eta[None] + data.offset, np.zeros(1))
        target = score + weight * self.eta + problem.null_score + problem.weights * data.null[0]
        return target, weight + problem.weights

    def scores(self, columns: Ints, rough: bool) -> tuple[Floats, Floats]:
        """Return m log evidences and log likelihoods; if ``rough``, the latter to about 10⁻⁴."""
        problem, data, ridge = self.problem, self.problem.responses, np.full(1, NEGLIGIBLE)
        x: Floats | Shared
        if self._shared:
            maps = self._shared[2][columns].mT
            x, prior = replace(self._shared[0], maps=maps), maps.mT @ maps
        else:
            x, prior = problem.whitened(columns).x, np.eye(columns.shape[1])[None]
        linear, curvature = (x if isinstance(x, Shared) else Stacked(x)).sums(*self._working)
        start = np.zeros(columns.shape)
        start[:, 0] = data.null[0] / np.exp(problem.log_unit)
        step, top = np.linalg.solve(curvature, linear[..., None])[..., 0] - start, None
        if rough and self._shared and data.narrowed:
            with suppress(BayesregError, np.linalg.LinAlgError):  # too few digits, so use more
                narrow = replace(self._shared[1], maps=maps)
                top = maximise(data.narrowed, narrow, ridge, start, step=step, tolerance=0.01)
        top = top or maximise(data, x, ridge, start, step=step, tolerance=1e-5)
        return self._evidence(top, prior[:, 1:, 1:]), top.value + top.rise

    def _evidence(self, top: Quadratics, prior: Floats) -> Floats:
        """Use Laplace's method, as if the information were a multiple of the prior's precision.

        The multiple is exact for the determinant, and along the slopes.
        """
        h, beta, k = top.information, top.mode[:, 1:], top.theta.shape[1] - 1
        level = top.value + top.rise + self.problem.log_unit + (LOG_2PI - np.log(h[:, 0, 0])) / 2
        if not k:
            return level
        within = h[:, 1:, 1:] - h[:, 1:, :1] * h[:, :1, 1:] / h[:, :1, :1]
        wald, length = (np.vecdot(beta, np.matvec(each, beta))[:, None] for each in (within, prior))
        typical = np.exp((np.linalg.slogdet(within)[1] - np.linalg.slogdet(prior)[1]) / k)[:, None]
        grid, along = self.problem.line(k), wald / np.maximum(length, 1e-300)

        def at(part: slice) -> Floats:
            g = grid.g[part]
            return grid.log_mass[part] - (k * np.log1p(g * typical) + wald / (1 + g * along)) / 2

        values = at(within_reach(at, _DEPTH))
        peak = values.max(axis=1)
        return level + peak + np.log(np.exp(values - peak[:, None]).sum(axis=1))
