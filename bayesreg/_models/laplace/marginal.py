"""The posterior density of one model with any likelihood and terms, less its leading effects.

A point holds the other unknowns: the k coefficients β, then the hyperparameters h, and last the D
crossed effects Λ v. h is the φ of each of the likelihood's parameters, then θ, and then any log g.

Near its mode the likelihood is like a weighted least-squares problem. Given h, that and the prior
make R (v, β) - c standard normal, for a triangular R from the blocked solver. Those D + k normals
are ``white``, and the density is taken over them and h.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import CACHED, blocks
from bayesreg._core.subsets import triangles
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.laplace.levels import ORDERS, Given, Levels
from bayesreg._models.likelihoods.newton import LEAST_LOG_DISPERSION, Responses
from bayesreg._models.parts import Parts, positive
from bayesreg._models.solvers.blocked import Blocked, Elimination
from bayesreg._models.solvers.effects import solve_lower
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.terms.covariance import Covariance
from bayesreg._models.terms.effects import Effects

_WIDEST = 8.0  # the greatest log λ, atanh of a correlation, or rise of a φ from its typical value
_TIGHT, _LOOSE = 1e-4, 0.2  # sds from a level's mode: for differences in h, and for draws
_PROBES = 200  # rows whose weights show how the likelihood's parameters scale them all


class Working(NamedTuple):
    """The least-squares problem: its (n,) ``weight`` and ``target``, and their sums in ``solver``.

    It was made at the (n,) linear predictor ``eta`` and the hyperparameters ``h``. ``order`` is
    the number of nodes for the leading effects, and ``error`` what they leave in the evidence.
    """

    solver: Blocked
    only: Elimination | None  # if there is no θ
    weight: Floats
    target: Floats
    eta: Floats
    h: Floats
    order: int = ORDERS[0]
    error: float = 0.0


class Evaluated(NamedTuple):
    """Q points, their log densities, and perhaps the (Q, D + k) gradients of those in ``white``.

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

    @property
    def scales(self) -> Ints:
        """The positions in h of the log λ's."""
        return len(self.data.typical) + np.array(self.covariance.scales, np.intp)

    @property
    def n_white(self) -> int:
        """The number of standard normals, D + k."""
        return self.layout.n_crossed + len(self.columns)

    def split(self, points: Floats) -> list[Floats]:
        """Return the (Q, ·) β, φ, θ, any log g, and crossed effects."""
        k, p = len(self.columns), len(self.data.typical)
        return np.hsplit(points, [k, k + p, k + p + self.covariance.size, k + len(self.axes)])

    def sigma(self, points: Floats) -> Floats:
        """Return the (Q,) values of σ, which is 1 in a family without one."""
        has_sigma = self.data.family.has_sigma
        return np.exp(points[:, len(self.columns)]) if has_sigma else np.ones(len(points))

    @cached_property
    def x(self) -> Floats:
        """The (n, k) columns of β."""
        return self.layout.columns[:, self.columns]

    @cached_property
    def _z(self) -> Any:
        """The (n, D) columns of the crossed effects."""
        terms = [self.covariance.effects[j] for j in self.layout.crossed]
        return columns_of(terms) if terms else self.x[:, :0]

    @cached_property
    def redundant(self) -> Bools:
        """The (s, J) leading effects of controls that the others determine, and so are zero."""
        terms = [self.covariance.effects[j] for j in self.layout.leading]
        flat = np.repeat([term.is_flat for term in terms], [term.width for term in terms])
        return flat.astype(bool)[:, None] & ~self.layout.flat_leading

    def loadings(self, terms: Sequence[Effects]) -> tuple[Ints, Floats]:
        """Return some rows' leading levels and their loadings on them, given every term there."""
        codes, leading = terms[self.layout.leading[0]].codes, self.layout.leading
        return codes, np.hstack([terms[j].z for j in leading]) * ~self.redundant.T[codes]

    @cached_property
    def levels(self) -> Levels | None:
        """The leading factor, if there is one."""
        if not self.layout.leading:
            return None
        return Levels(self.data, *self.loadings(self.covariance.effects), ~self.layout.flat_leading)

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

    def given(self, work: Working, points: Floats, rows: Any = slice(None)) -> Given:
        """Return what Q points give all the rows, or some."""
        beta, _, theta, _, crossed = self.split(points)
        eta = self.x[rows] @ beta.T + self.data.offset[rows, None]
        if crossed.shape[1]:
            eta += (self._z if isinstance(rows, slice) else self._z[rows]) @ crossed.T
        root = self.layout.leading_root(self._times(theta, self.sigma(points)))
        own, start = self.own(points[:, len(self.columns) :], rows), (work.weight, work.target)
        return Given(
            eta, np.moveaxis(root, 0, -1)[:, :, None], own, *(a[rows, None] for a in start)
        )

    def _times(self, theta: Floats, factor: Floats) -> Floats:
        """Return θ with every λ multiplied by a (Q,) factor."""
        theta = theta.copy()
        theta[:, self.covariance.scales] += np.log(factor)[:, None]
        return theta

    def working(self, eta: Floats, h: Floats, *slopes: Floats) -> Working:
        """Return the problem that is like the likelihood at one η and h, or has given slopes."""
        score, weight = map(
            np.ravel, slopes or self.data.row_slopes(eta[:, None], self.own(h[None]))
        )
        layout, weight = self.layout, positive(weight)
        target = eta + score / weight
        covariance = replace(self.covariance, precision=weight, counts=self.data.counts + 1e-12)
        solver = type(layout)(covariance, np.c_[layout.columns[:, :-1], target - self.data.offset])
        only = None if covariance.size else solver.eliminate(np.zeros((1, 0)))
        return Working(solver, only, weight, target, eta, h)

    def _noise(self, work: Working, phi: Floats) -> Floats:
        """Return the (Q,) factors by which the parameters rescale the sds of the working rows."""
        if not phi.shape[1]:
            return np.ones(len(phi))
        if self.data.family.has_sigma:
            return np.exp(phi[:, 0] - work.h[0])
        data = self.data.take(rows := slice(None, None, 1 + len(work.eta) // _PROBES))
        own = data.family.at(np.vstack([work.h[: phi.shape[1]], phi]).T)
        eta = np.broadcast_to(work.eta[rows, None], (len(data.y), len(phi) + 1))
        total = data.counts @ data.row_slopes(eta, own)[1]
        return np.sqrt(total[0] / np.maximum(total[1:], 1e-300))

    @cached_property
    def _only_metric(self) -> Reduced:
        """The columns as the prior takes them, if there is no θ."""
        return self.parts.metric(self.optional, np.zeros((1, 0)))(np.arange(1))

    def _prior(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the prior on β given h, and the (Q,) log density of h with that one's constant.

        The first is (Q, j, k + 1) rows, whose products with (β, -1) are standard normal.
        """
        (_, phi, theta, extra, _), k, parts = self.split(points), len(self.columns), self.parts
        if self.profile:
            return np.zeros((len(points), 0, k + 1)), np.zeros(len(points))
        metric = parts.metric(self.optional, theta) if theta.size else lambda _: self._only_metric
        mean, root, log = parts.coefficients.normal_form(metric, extra, self.columns)
        if not parts.coefficients.varies_sigma:
            root = root / self.sigma(points)[:, None, None]
        log = log + log_diagonal(root[:, :, k - root.shape[1] :]).sum(axis=1)
        log += self.covariance.log_prior(theta)
        log += sum(each.log_prior(own) for each, own in zip(parts.parameters, phi.T, strict=True))
        return np.dstack([root, root @ mean]), log

    @np.errstate(all="ignore")  # a wild point has no weight
    def evaluate(
        self, work: Working, h: Floats, white: Floats, gradient: bool = False
    ) -> Evaluated:
        """Return the points for Q values of h and of ``white``, with their log densities."""
        k, d, solver = len(self.columns), self.layout.n_crossed, work.solver
        points = np.column_stack([white[:, d:], h, white[:, :d]])
        (prior, log), (_, phi, theta, _, _) = self._prior(points), self.split(points)
        noise, flat = self._noise(work, phi), self.layout.flat_crossed
        scaled = self._times(theta, self.sigma(points) / noise)
        if (spread := self.covariance.spread) is not None:  # the weights have their own δ in them
            scaled[:, -spread.size :] -= work.h[phi.shape[1] :][: theta.shape[1]][-spread.size :]
        slopes = np.zeros(white.shape)
        expected = np.zeros((3, len(self.x), len(h) if gradient else 0))
        runs: Any = [(slice(None), work.only)] if work.only else solver.eliminations(scaled)
        for some, found in runs:
            sd, own, at = noise[some, None], prior[some], scaled[some]
            r = _Triangle.of(found, solver.coordinates[:, [*self.columns, -1]], sd, own)
            v, beta = np.hsplit(r.unknowns(white[some]), [d])
            points[some, :k] = beta
            points[some, k + h.shape[1] :] = sd * solver.rescale(v[:, None], at, True)[:, 0]
            standard = np.matvec(own[..., :k], beta) - own[..., k]
            volumes = r.log_volumes()
            volumes[:, :d] += np.log(sd) * flat
            if self.profile:  # what is maximised over has no volume
                volumes[:, np.r_[flat, np.ones(k, bool)]] = -LOG_2PI / 2
            lengths = np.sum(np.hstack([standard, v[:, ~flat]]) ** 2 + LOG_2PI, axis=1)
            log[some] += volumes.sum(axis=1) - lengths / 2
            if gradient:
                likelihood, expected[..., some] = self.likelihood(work, points[some], True)
                log[some] += likelihood
                score = expected[1][:, some].T * self.data.counts
                by_v = sd * solver.rescale((score @ self._z)[:, None], at)[:, 0] - v * ~flat
                by_beta = score @ self.x - np.vecmat(standard, own[..., :k])
                slopes[some] = r.gradient(np.hstack([by_v, by_beta]))
        if not gradient:  # which is quicker for all the points at once
            log += self.likelihood(work, points)[0]
        return Evaluated(points, np.nan_to_num(log, nan=-np.inf, neginf=-np.inf), slopes, expected)

    def likelihood(self, work: Working, points: Floats, slopes: bool = False) -> list[Floats]:
        """Return the (Q,) log likelihoods and, with ``slopes``, `Evaluated.expected`."""
        runs = runs_of_points(len(points), len(self.x))
        found = [self._likelihood(work, self.given(work, points[run]), slopes) for run in runs]
        return [np.concatenate(each, axis=-1) for each in zip(*found, strict=True)]

    @np.errstate(all="ignore")  # a wild point has no weight
    def _likelihood(self, work: Working, given: Given, slopes: bool) -> list[Any]:
        data, levels = self.data, self.levels
        log = data.constants(data.family.given([np.atleast_2d(d).T for d in given.own]))
        if levels is None:
            log = log + data.counts @ data.row_kernels(given.eta, given.own)
            return [log, [given.eta, *data.row_slopes(given.eta, given.own)]] if slopes else [log]
        flat = self.profile and not levels.proper.all()
        found = levels.integrate(given, 1 if flat else work.order, _TIGHT if slopes else _LOOSE)
        log = log + found.log_integrals.sum(axis=0)
        if flat:  # take back the volumes that Laplace's method gave to the controls
            sds = np.einsum("aajq->ajq", found.spread)[~levels.proper]
            log -= np.sum(np.log(sds) + LOG_2PI / 2, axis=0)
        return [log, levels.expected(given, found)] if slopes else [log]

    def steps(self, work: Working, h: Floats) -> Evaluated:
        """Evaluate Q values of h with ``white`` at zero. The gradient is then Newton's step."""
        return self.evaluate(work, h, np.zeros((len(h), self.n_white)), gradient=True)

    @np.errstate(over="ignore")
    def log_margin(self, work: Working, h: Floats) -> Floats:
        """Return Laplace's approximation to the log integral over all but h, at (Q, ·) values."""
        _, log, step, _ = self.steps(work, h)
        rise = np.sum(step**2, axis=1) / 2
        if len(far := np.flatnonzero(~(rise < 1))):  # a long step may promise more than it gives
            reached = self.evaluate(work, h[far], np.nan_to_num(step[far])).log
            log[far], rise[far] = np.maximum(log[far], reached), 0
        return log + rise + self.n_white / 2 * LOG_2PI


def columns_of(terms: Sequence[Effects]) -> Any:
    """Return Z for some terms. It is sparse, unless they are all bases."""
    if all(term.count == 1 for term in terms):
        return np.hstack([term.z for term in terms])
    return sparse.hstack([term.indicators() for term in terms], format="csr")


def runs_of_points(count: int, rows: int) -> list[slice]:
    """Return runs of points whose arrays stay in the cache, but are never too thin to be quick."""
    return list(blocks(count, min(rows, CACHED // 2), 2 * CACHED))


class _Triangle(NamedTuple):
    """Rᵀ and c. ``outer`` is as in `Elimination`, and ``border`` is what stands below it."""

    outer: Floats
    border: Floats
    lower: Floats
    c: Floats

    @classmethod
    def of(cls, found: Elimination, columns: Floats, sd: Floats, prior: Floats) -> Self:
        """Extend the solver's factors, given its basis for [X y] and the noise's sds.

        The solver has eliminated v. What it leaves of [X y] is stacked on the prior, and factored.
        """
        (p, k), lower = columns[:, :-1].shape, found.lower
        dense, d = np.subtract(lower.shape[1:], p)
        rows = lower[:, dense:].mT @ columns / sd[:, :, None]
        r = triangles(np.hstack([rows[:, d:], prior]))[:, :k]
        r *= np.sign(np.einsum("qii->qi", r[..., :k]))[..., None]  # so that β is smooth in h
        whole = np.zeros((len(r), dense + k + 1, d + k))
        whole[:, :dense, :d], whole[:, dense:] = (
            lower[:, :dense, :d],
            np.hstack([rows[:, :d], r]).mT,
        )
        border, lower = np.dsplit(whole[:, :-1], [d - dense])
        return cls(found.outer, border, lower, whole[:, -1])

    def _by_outer(self, subscripts: str, values: Floats) -> Floats:
        split = values.reshape(len(values), len(self.outer), -1)
        return np.einsum(subscripts, self.outer, split).reshape(values.shape)

    def unknowns(self, white: Floats) -> Floats:
        """Return (v, β)."""
        first, rest = np.hsplit(white + self.c, [self.border.shape[2]])
        rest = solve_lower(self.lower, rest[:, None], True)[:, 0]
        return np.c_[self._by_outer("abqj,qaj->qbj", first - np.vecmat(rest, self.border)), rest]

    def gradient(self, by_unknowns: Floats) -> Floats:
        """Return a gradient in ``white``, given that in (v, β)."""
        first, rest = np.hsplit(by_unknowns, [self.border.shape[2]])
        rest = rest - np.matvec(self.border, first := self._by_outer("abqj,qbj->qaj", first))
        return np.c_[first, solve_lower(self.lower, rest[:, None])[:, 0]]

    def log_volumes(self) -> Floats:
        """Return the log of each unknown's sd, given those after it."""
        outer = np.einsum("aaqj->qaj", self.outer).reshape(len(self.c), -1)
        return np.c_[np.log(outer), -log_diagonal(self.lower)]
