"""One model with any likelihood and any terms, with its leading effects integrated out.

A point holds the other unknowns: the k coefficients β, then the hyperparameters h, and last the
crossed effects. h is the φ of each of the likelihood's parameters, then θ, and then any log g.

Near its mode the likelihood is like a weighted least-squares problem. Given h, the blocked solver
then makes β and the crossed effects a linear function of standard normals, which are ``white``.
Newton's method is to renew the weights until the true gradient in those is zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.subsets import triangles
from bayesreg._models.integration.climbing import Axis, Peaks, bounds, climb, one_function
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.laplace.levels import ORDERS, Levels, Quadrature
from bayesreg._models.likelihoods.newton import LEAST_LOG_DISPERSION, Responses
from bayesreg._models.parts import Parts, positive
from bayesreg._models.solvers.blocked import Blocked
from bayesreg._models.solvers.effects import solve_lower
from bayesreg._models.solvers.reduced import log_diagonal
from bayesreg._models.terms.covariance import Covariance

_BLOCK = 2**16  # rows times points in a working array, which then stays in the cache
_WIDEST = 8.0  # the greatest log λ, atanh of a correlation, or rise of a φ from its typical value
_QUADRATURE = 1e-3  # the error in the log likelihood that the number of nodes aims at
_SETTLED = 0.01  # the rise that one more of Newton's steps may promise
_TIGHT, _LOOSE = 1e-4, 0.2  # sds from a level's mode: for differences in h, and for draws
_PROBES = 200  # rows whose weights show how the likelihood's parameters scale them all


@dataclass(frozen=True, eq=False)
class Working:
    """The least-squares problem: ``levels`` has its weights and response, and ``solver`` its sums.

    It was made at the (n,) linear predictor ``eta`` and the hyperparameters ``h``. ``order`` is
    the number of nodes for the leading effects, and ``error`` what they leave in the evidence.
    """

    solver: Blocked
    levels: Levels
    eta: Floats
    h: Floats
    order: int = ORDERS[1]
    error: float = 0.0


class Evaluated(NamedTuple):
    """Q points, the log integrand over ``white`` and h, and perhaps its gradient in the first.

    ``expected`` is then the (3, n, Q) means of η, and of the rows' first derivatives and weights.
    """

    points: Floats
    log: Floats
    gradient: Floats
    expected: Floats


@dataclass(frozen=True, eq=False)
class Marginal:
    """The model with some ``columns`` and ``optional`` terms.

    With ``profile`` it has no prior, and β and the controls are maximised over, as BIC needs.
    """

    parts: Parts
    data: Responses
    optional: Bools
    columns: Ints
    profile: bool = False

    @property
    def covariance(self) -> Covariance:
        """The terms."""
        return self.parts.covariance(self.optional)

    @property
    def layout(self) -> Blocked:
        """The equations under the prior's weights, which say which effects lead."""
        return self.parts.solver(self.optional)

    @cached_property
    def axes(self) -> list[Axis]:
        """The range of each of h."""
        own = [Axis(phi + LEAST_LOG_DISPERSION, phi + _WIDEST) for phi in self.data.typical]
        if self.data.family.has_sigma:  # an outlier may be nearly all of the response's sd
            own[0] = own[0]._replace(low=own[0].low - _WIDEST)
        terms = [
            Axis(-25.0 if j in self.covariance.scales else -_WIDEST, min(axis.high, _WIDEST))
            for j, axis in enumerate(self.covariance.axes)
        ]
        extra = [] if self.profile else self.parts.coefficients.normal_axes(self.columns)
        return own + terms + extra

    def split(self, points: Floats) -> list[Floats]:
        """Return the (Q, ·) β, log parameters, θ, any log g, and crossed effects."""
        k, p = len(self.columns), len(self.data.family.parameters)
        return np.split(
            points, [k, k + p, k + p + self.covariance.size, k + len(self.axes)], axis=1
        )

    @cached_property
    def x(self) -> Floats:
        """The (n, k) columns of β."""
        return self.layout.columns[:, self.columns]

    @cached_property
    def _z(self) -> sparse.csr_array:
        """The (n, D) columns of the crossed effects."""
        blocks = [self.covariance.effects[j].indicators() for j in self.layout.crossed]
        return sparse.hstack([sparse.csr_array((len(self.x), 0)), *blocks], format="csr")

    def rest_of_eta(self, points: Floats, rows: Ints | None = None) -> Floats:
        """Return η without the leading effects, (n, Q), at all the rows or at some."""
        beta, *_, crossed = self.split(points)
        x, z, offset = self.x, self._z, self.data.offset
        if rows is not None:
            x, z, offset = x[rows], z[rows], offset[rows]
        found = x @ beta.T + offset[:, None]
        return found + z @ crossed.T if crossed.shape[1] else found

    def sigma(self, points: Floats) -> Floats:
        """Return the (Q,) values of σ, which is 1 in a family without one."""
        has_sigma = self.data.family.has_sigma
        return np.exp(points[:, len(self.columns)]) if has_sigma else np.ones(len(points))

    def _times(self, theta: Floats, factor: Floats) -> Floats:
        """Return θ with every λ multiplied by a (Q,) factor."""
        theta = theta.copy()
        theta[:, self.covariance.scales] += np.log(factor)[:, None]
        return theta

    def own(self, h: Floats, rows: Any = slice(None)) -> list[Floats]:
        """Return the family's (Q,) parameters. A σ that differs between rows is (rows, Q)."""
        data = self.data
        values = data.family.at(h.T[: len(data.typical)])
        if (data.precision != 1).any():
            values[0] = values[0] / np.sqrt(data.precision[rows, None])
        if (spread := self.covariance.spread) is not None:
            theta = h[:, len(values) : len(values) + self.covariance.size]
            values[0] = values[0] * np.exp(self.covariance.log_scales(theta, spread.z[rows]).T)
        return values

    def given(self, points: Floats, rows: Any = slice(None)) -> tuple[Floats, list[Floats]]:
        """Return what `Levels` takes of Q points: the leading σΛ, and the family's parameters."""
        theta = self._times(self.split(points)[2], self.sigma(points))
        return self.layout.leading_root(theta), self.own(points[:, len(self.columns) :], rows)

    def blocks(self, count: int, rows: int) -> Iterator[slice]:
        """Yield runs of points that are worked on together."""
        step = max(4, _BLOCK // max(rows, 1))
        return blocks(count, 1, step)

    def working(self, eta: Floats, score: Floats, weight: Floats, h: Floats) -> Working:
        """Return the problem that has these derivatives for one observation of each row, at η."""
        layout, weight = self.layout, positive(weight)
        target = eta + score / weight
        covariance = replace(self.covariance, precision=weight, counts=self.data.counts + 1e-12)
        solver = type(layout)(covariance, np.c_[layout.columns[:, :-1], target - self.data.offset])
        terms = [self.covariance.effects[j] for j in layout.leading]
        codes = terms[0].codes if terms else np.zeros(len(eta), np.intp)
        z = np.hstack([np.zeros((len(eta), 0)), *(term.z for term in terms)])
        proper = ~layout.flat_leading if terms else np.ones((0, 1), bool)
        # A control's effect that the others determine is held at zero.
        flat = np.repeat([t.is_flat for t in terms], [t.width for t in terms]).astype(bool)
        z = np.where(flat & proper.T[codes], 0.0, z)
        return Working(solver, Levels(self.data, codes, z, proper, weight, target), eta, h)

    def working_at(self, eta: Floats, h: Floats) -> Working:
        """Return the problem that is like the likelihood at one η and h."""
        data, d = self.data, self.data.family.given(self.own(h[None]))
        score, weight = data.family.slopes(data.y[:, None], data.trials[:, None], eta[:, None], d)
        return self.working(eta, score[:, 0], weight[:, 0], h)

    def first_guess(self) -> tuple[Working, Floats]:
        """Return a problem at or near the null fit, and a first h."""
        data, family, (level, phi) = self.data, self.data.family, self.data.null
        eta, p = level + data.offset, len(data.typical)
        if not family.is_linear:
            eta = family.link((data.y + family.mean(eta)) / (data.trials + 1))
        h = np.r_[data.typical + max(phi, -2.0), np.zeros(len(self.axes) - p)]
        h[p + np.array(self.covariance.scales, np.intp)] = -0.5
        h[p + self.covariance.size :] = np.log(data.observations / 4)
        return self.working_at(eta, h), np.clip(h, *bounds(self.axes))

    def _noise(self, work: Working, phi: Floats) -> Floats:
        """Return the (Q,) factors by which the parameters rescale the sds of the working rows."""
        if not phi.shape[1]:
            return np.ones(len(phi))
        if self.data.family.has_sigma:
            return np.exp(phi[:, 0] - work.h[0])
        data = self.data.take(rows := slice(None, None, 1 + len(work.eta) // _PROBES))
        d = data.family.given(data.family.at(np.vstack([work.h[: phi.shape[1]], phi]).T[..., None]))
        eta = np.broadcast_to(work.eta[rows], (len(phi) + 1, len(data.y)))
        total = data.family.slopes(data.y, data.trials, eta, d)[1] @ data.counts
        return np.sqrt(total[0] / np.maximum(total[1:], 1e-300))

    def evaluate(
        self, work: Working, h: Floats, white: Floats, tolerance: float, gradient: bool = False
    ) -> Evaluated:
        """Return the points for (Q, ·) hyperparameters and standard normals, with the integrand."""
        k, solver, size = len(self.columns), work.solver, white.shape[1]
        points = np.column_stack([white[:, :k], h, white[:, k:]])
        _, phi, theta, extra, _ = self.split(points)
        noise, sigma = self._noise(work, phi), self.sigma(points)
        scaled = self._times(theta, sigma / noise)
        if (spread := self.covariance.spread) is not None:  # the weights have their own δ in them
            scaled[:, -spread.size :] -= work.h[phi.shape[1] :][: theta.shape[1]][-spread.size :]
        log, slopes = np.zeros(len(h)), np.zeros((len(h), size))
        expected = np.zeros((3, len(self.x), len(h) if gradient else 0))
        mean, root = np.zeros(k), np.zeros((len(h), 0, k))
        if not self.profile:
            metric = self.parts.metric(self.optional, theta)
            mean, root, log = self.parts.coefficients.normal_form(metric, extra, self.columns)
            if not self.parts.coefficients.varies_sigma:
                root = root / sigma[:, None, None]
            log = log + log_diagonal(root[:, :, k - root.shape[1] :]).sum(axis=1)
            log += self.covariance.log_prior(theta)
            for parameter, values in zip(self.parts.parameters, phi.T, strict=True):
                log += parameter.log_prior(values)
        for some, found in solver.eliminations(scaled):
            linear = _Linear.of(self, solver, found, noise[some], mean, root[some])
            beta, v, crossed, log_prior = linear.at(white[some])
            points[some, :k], points[some, k + h.shape[1] :] = beta, crossed
            likelihood, means = self._likelihood(work, points[some], tolerance, gradient)
            log[some] += log_prior + likelihood
            if gradient:
                expected[..., some], score = means, means[1] * self.data.counts[:, None]
                slopes[some] = linear.gradient(beta, v, score.T @ self.x, (self._z.T @ score).T)
        return Evaluated(points, np.nan_to_num(log, nan=-np.inf, neginf=-np.inf), slopes, expected)

    def _likelihood(
        self, work: Working, points: Floats, tolerance: float, gradient: bool
    ) -> tuple[Floats, Any]:
        """Return the (Q,) log likelihoods and, if asked, the means of `Levels.expected`."""
        levels, logs, means = work.levels, [], []
        flat = self.profile and not levels.proper.all()
        for some in self.blocks(len(points), len(self.x)):
            base, (root, own) = self.rest_of_eta(points[some]), self.given(points[some])
            with np.errstate(all="ignore"):
                found = levels.integrate(base, root, own, 1 if flat else work.order, tolerance)
                d = self.data.family.given([np.atleast_2d(values).T for values in own])
                logs.append(found.log_integrals.sum(axis=0) + self.data.constants(d))
                logs[-1] -= _flat_volume(levels, found) if flat else 0
                means += [levels.expected(base, found, own)] if gradient else []
        return np.concatenate(logs), np.concatenate(means, axis=2) if gradient else None

    @property
    def n_white(self) -> int:
        """The number of standard normals: one for each coefficient and crossed effect."""
        return len(self.columns) + self.layout.n_crossed

    def steps(self, work: Working, h: Floats) -> Evaluated:
        """Evaluate Q values of h with ``white`` at zero. The gradient is then Newton's step."""
        return self.evaluate(work, h, np.zeros((len(h), self.n_white)), _TIGHT, gradient=True)

    def log_margin(self, work: Working, h: Floats) -> Floats:
        """Return Laplace's approximation to the log integral over all but h, at (Q, ·) values."""
        first = self.steps(work, h)
        second = self.evaluate(work, h, np.nan_to_num(first.gradient), _TIGHT)
        return np.maximum(first.log, second.log) + self.n_white / 2 * LOG_2PI

    def draws(self, work: Working, h: Floats, white: Floats) -> Evaluated:
        """Evaluate importance draws."""
        return self.evaluate(work, h, white, _LOOSE)

    def settled(self, work: Working, h: Floats, steps: int = 50) -> Working:
        """Renew the weights at one h until the mode stays where it is."""
        for attempt in range(steps):
            found = self.steps(work, h[None])
            if not np.isfinite(found.log + found.gradient.sum()).all():
                break
            if attempt and np.sum(found.gradient**2) < 2 * _SETTLED:
                return work
            eta, score, weight = found.expected[..., 0]
            renewed = self.working(eta, score, weight, h)
            work = replace(renewed, order=work.order, error=work.error)
        raise BayesregError(
            f"The {self.data.family.title} fit did not converge. Look for an extreme offset or "
            "prior, or for terms that nearly repeat each other."
        )

    def with_enough_nodes(self, work: Working, h: Floats, sd: Floats) -> Working:
        """Choose the quadrature, at the mode of h and where every λ is an sd larger."""
        if not self.layout.leading:
            return work
        points, scales = (
            np.array([h, h]),
            len(self.data.typical) + np.array(self.covariance.scales, np.intp),
        )
        points[1, scales] += np.minimum(sd[scales], 0.5)
        points = self.evaluate(work, points, np.zeros((2, self.n_white)), _LOOSE).points

        def on(order: int) -> Floats:
            return self._likelihood(replace(work, order=order), points, _LOOSE, False)[0]

        coarse = on(ORDERS[0])
        for order, finer in pairwise(ORDERS):
            error = float(np.abs(coarse - (coarse := on(finer))).mean())
            if error < _QUADRATURE:
                return replace(work, order=order, error=error)
        return replace(work, order=ORDERS[-1], error=error)

    def mode(self, work: Working, h: Floats) -> tuple[Working, Peaks]:
        """Climb from a first guess to the peak of `log_margin`, and return the problem there."""
        work = self.settled(work, h)
        if not self.axes:
            work = self.with_enough_nodes(work, h, h)
            return work, Peaks(h[None], self.log_margin(work, h[None]), np.zeros((1, 0, 0)))
        for _ in range(20):
            f = one_function(lambda points, own=work: self.log_margin(own, points))  # type: ignore[misc]
            peak = climb(f, h[None], self.axes, 1e-3 if self.profile else 0.02, nudge=0.02)
            gap, h, order = peak.points[0] - h, peak.points[0], work.order
            sd = np.sqrt(np.diag(np.linalg.inv(peak.curvature[0])))
            work = self.with_enough_nodes(work, h, sd)
            # The weights need renewing unless the climb hardly moved.
            if gap @ peak.curvature[0] @ gap < 0.5 and work.order <= max(order, ORDERS[3]):
                break
            work = self.settled(work, h)
        return work, peak


def _flat_volume(levels: Levels, found: Quadrature) -> Floats:
    """Return the (Q,) log volumes that Laplace's method gave to the flat effects."""
    each = np.log(np.einsum("aajq->ajq", found.normals.root)) + LOG_2PI / 2
    return each[~levels.proper].sum(axis=0)


class _Linear(NamedTuple):
    """At q values of h, the map from standard normals (a, b) to β and the crossed effects Λ v.

    β is ``centre + inverse @ a``, and ``lower.T @ v`` is ``b + link @ (-β, 1)``. The prior makes
    ``root @ (β - mean)`` standard normal, and v too where it is not flat.
    """

    model: Marginal
    solver: Blocked
    theta: Floats
    noise: Floats
    mean: Floats
    root: Floats
    centre: Floats
    inverse: Floats
    lower: Floats
    link: Floats

    @classmethod
    def of(
        cls, model: Marginal, solver: Blocked, found: Any, noise: Floats, mean: Floats, root: Floats
    ) -> Self:
        """Combine the solver's equations, for noise of some sds, with the prior on β."""
        d, k = solver.n_crossed, len(model.columns)
        coordinates = solver.coordinates[:, np.r_[model.columns, -1]] / noise[:, None, None]
        prior = np.concatenate([root, (root @ mean)[..., None]], axis=2)
        r = triangles(np.concatenate([found.lower[:, d:, d:].mT @ coordinates, prior], axis=1))
        inverse = np.linalg.inv(r[:, :k, :k])
        centre, link = np.matvec(inverse, r[:, :k, k]), found.lower[:, d:, :d].mT @ coordinates
        lower = found.lower[:, :d, :d]
        return cls(model, solver, found.theta, noise, mean, root, centre, inverse, lower, link)

    def _rescale(self, values: Floats, transposed: bool) -> Floats:
        scaled = self.solver.rescale(values[:, None], self.theta, transposed)[:, 0]
        return scaled * self.noise[:, None]

    def at(self, white: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return β, v, the crossed effects, and the log of their prior times the map's Jacobian."""
        k, flat = len(self.mean), self.model.layout.flat_crossed
        beta = self.centre + np.matvec(self.inverse, white[:, :k])
        v = white[:, k:] + self.link[..., k] - np.matvec(self.link[..., :k], beta)
        v = solve_lower(self.lower, v[:, None], transposed=True)[:, 0]
        standard = np.column_stack([np.matvec(self.root, beta - self.mean), v[:, ~flat]])
        volumes = -log_diagonal(self.lower) + np.outer(np.log(self.noise), flat)
        volumes = np.column_stack([log_diagonal(self.inverse), volumes])
        if self.model.profile:  # what is maximised over has no volume
            volumes[:, np.r_[np.ones(k, bool), flat]] = -LOG_2PI / 2
        log = volumes.sum(axis=1) - np.sum(standard**2 + LOG_2PI, axis=1) / 2
        return beta, v, self._rescale(v, transposed=True), log

    def gradient(self, beta: Floats, v: Floats, by_beta: Floats, by_effects: Floats) -> Floats:
        """Return the gradient in (a, b), given the log likelihood's in β and the effects."""
        by_v = self._rescale(by_effects, transposed=False) - v * ~self.model.layout.flat_crossed
        by_b = solve_lower(self.lower, by_v[:, None])[:, 0]
        by_beta = by_beta - np.vecmat(np.matvec(self.root, beta - self.mean), self.root)
        by_beta -= np.vecmat(by_b, self.link[..., :-1])
        return np.column_stack([np.vecmat(by_beta, self.inverse), by_b])
