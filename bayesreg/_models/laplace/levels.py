"""The effects of the leading factor, integrated out by adaptive quadrature.

Given all the other unknowns, its J levels are independent. A level has s effects u = Λ v, where v
is standard normal, or flat for a control. Newton's method finds each level's mode and curvature,
and Gauss and Hermite's rule is laid over that normal. With one node, this is Laplace's method.

The last axis of an array runs over Q values of the other unknowns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.likelihoods.newton import Responses
from bayesreg._models.solvers.patterns import whiten_rows

ORDERS = (3, 5, 7, 11, 17, 27, 45, 75)  # nodes along one axis
_MOST_NODES = 800  # in a product; with more, as many quasi-random points stand in for it
_FIRST_STEP = 2.0  # the most that Newton's first step may change η
_STEPS, _DF = 6, 6  # of Metropolis's method, and of its Student t proposals, which nearly all pass


class Nodes(NamedTuple):
    """(N, s) points t, and the logs of weights that integrate over t with no other factor."""

    points: Floats
    log_weights: Floats


@cache
def nodes_for(width: int, order: int) -> Nodes:
    """Return a rule that is exact for a standard normal, and for its covariance."""
    if order**width <= _MOST_NODES:
        line, weights = np.polynomial.hermite_e.hermegauss(order)
        points = np.array(list(product(line, repeat=width)))
        shares = reduce(np.multiply.outer, [weights / weights.sum()] * width).ravel()
    else:
        from scipy.stats import qmc

        count = 2 ** int(np.log2(min(32 * order, _MOST_NODES)))
        points = ndtri(qmc.Sobol(width, rng=order).random(count // 2))
        points = np.vstack([points, -points])
        points = points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / count)).T
        shares = np.full(count, 1 / count)
    return Nodes(points, np.log(shares) + (np.sum(points**2, axis=1) + width * LOG_2PI) / 2)


def work_of(width: int, order: int) -> int:
    """Return how often `Levels.integrate` evaluates a row. Newton's steps cost about five nodes."""
    return len(nodes_for(width, order).points) + 5


class Given(NamedTuple):
    """What the other unknowns give n rows.

    Attributes
    ----------
    eta, root : (n, Q) and (s, s, 1, Q) arrays
        The rest of the linear predictor, and Λ.
    own : list of (Q,) or (n, Q) arrays
        The family's parameters.
    weight, target : (n, 1) arrays
        A weighted least-squares problem that is like the likelihood, from which Newton starts.
    """

    eta: Floats
    root: Floats
    own: list[Floats]
    weight: Floats
    target: Floats


class Quadrature(NamedTuple):
    """The levels' (J, Q) log integrals, and the (N, J, Q) probabilities of their nodes t.

    At a node, a level's effects are ``mode + spread @ t``; these are (s, J, Q) and (s, s, J, Q).
    """

    log_integrals: Floats
    shares: Floats
    nodes: Floats
    mode: Floats
    spread: Floats

    def values(self, codes: Ints, z: Floats) -> Floats:
        """Return z @ u at the nodes, (N, r, Q), for (r,) levels and (r, s) loadings."""
        along = np.einsum("ra,abrq->brq", z, self.spread[:, :, codes])
        return np.einsum("ra,arq->rq", z, self.mode[:, codes]) + np.tensordot(self.nodes, along, 1)


@dataclass(frozen=True, eq=False)
class Levels:
    """n rows, each with its level among J and its (n, s) loadings ``z``.

    ``proper``, (s, J), is false for an effect that has a flat prior.
    """

    data: Responses
    codes: Ints
    z: Floats
    proper: Bools

    def copies(self, wanted: Ints) -> tuple["Levels", Ints]:
        """Return some of the levels, which may repeat, and the positions of their rows."""
        members = self._members[wanted]
        rows, codes = members.indices, np.repeat(np.arange(len(wanted)), np.diff(members.indptr))
        return Levels(self.data.take(rows), codes, self.z[rows], self.proper[:, wanted]), rows

    def _summing(self, loadings: Floats) -> sparse.csr_array:
        """Return the (c J, n) matrix that sums each level's rows, times each of (n, c) loadings."""
        (n, c), count = loadings.shape, self.proper.shape[1]
        places = self.codes[:, None] + count * np.arange(c)
        parts = loadings.ravel(), places.ravel(), np.arange(n + 1) * c
        return sparse.csc_array(parts, shape=(c * count, n)).tocsr()

    @cached_property
    def _members(self) -> sparse.csr_array:
        """The sums over each level's observations."""
        return self._summing(self.data.counts[:, None])

    @cached_property
    def _matrices(self) -> tuple[Any, Any, Any]:
        """Z, and those sums times z and times z zᵀ."""
        z, counted = self.z, self.data.counts[:, None] * self.z
        pairs = (counted[:, :, None] * z[:, None]).reshape(len(z), -1)
        return self._summing(z).T.tocsr(), self._summing(counted), self._summing(pairs)

    @cached_property
    def _reach(self) -> Floats:
        """The (s, J, 1) greatest loadings, which bound how far a step moves η, in its unit."""
        found = np.zeros(self.proper.shape[::-1])
        np.maximum.at(found, self.codes, np.abs(self.z))
        return found.T[..., None] / self.data.unit

    def _in_rows(self, effects: Floats) -> Floats:
        """Return Z u, (n, Q), given (s, J, Q) effects."""
        return self._matrices[0] @ effects.reshape(self.proper.size, -1)

    def _newton(
        self, score: Floats, weight: Floats, v: Floats, root: Floats
    ) -> tuple[Floats, Floats]:
        """Return a root of each level's covariance, and Newton's step in units of that."""
        (s, count, _), (_, by_z, by_pairs), across = v.shape, self._matrices, root.swapaxes(0, 1)
        information = _product(_product(across, (by_pairs @ weight).reshape(s, s, count, -1)), root)
        information[range(s), range(s)] += self.proper[..., None]
        gradient = _times(across, (by_z @ score).reshape(v.shape)) - self.proper[..., None] * v
        spread = _inverse_root(information)
        return spread, _times(spread.swapaxes(0, 1), gradient)

    def _modes(self, given: Given, tolerance: float) -> tuple[Floats, Floats]:
        """Return each v's mode and covariance root, once no step exceeds ``tolerance`` sds."""
        base, root, own, weight, target = given
        v, active = np.zeros((*self.proper.shape, base.shape[1])), np.arange(base.shape[1])
        spread, step = self._newton(weight * (target - base), weight, v, root)
        v += _times(spread, step)
        limit, last = np.full(v.shape[1:], _FIRST_STEP), np.zeros_like(v)
        for _ in range(60):
            some: Any = slice(None) if len(active) == base.shape[1] else active
            own_root, own_v = root[..., some], v[..., some]
            eta = base[:, some] + self._in_rows(_times(own_root, own_v))
            slopes = self.data.row_slopes(eta, [values[..., some] for values in own])
            spread[..., some], step = self._newton(*slopes, own_v, own_root)
            move = _times(spread[..., some], step)
            # A level may step twice as far as before, or half as far if it has turned back.
            size = np.sum(np.abs(_times(own_root, move)) * self._reach, axis=0)
            allowed = limit[:, some] * np.where(np.sum(move * last[..., some], 0) < 0, 0.25, 1)
            move *= np.minimum(1, allowed / np.maximum(size, 1e-300))
            v[..., some] += move
            last[..., some], limit[:, some] = move, 2 * np.maximum(np.minimum(size, allowed), 0.5)
            if not len(active := active[(np.abs(step) > tolerance).any(axis=(0, 1))]):
                break
        return v, spread

    def _log_joint(self, eta: Floats, v: Floats, own: list[Floats]) -> Floats:
        """Return each level's log prior plus the kernel of its log likelihood, (J, Q)."""
        log_prior = -np.sum(self.proper[..., None] * (v**2 + LOG_2PI), axis=0) / 2
        return self._members @ self.data.row_kernels(eta, own) + log_prior

    def _at_nodes(self, eta: Floats, nodes: Floats, mode: Floats, spread: Floats) -> Iterator[Any]:
        """Yield the whole of η, (n, Q), at each node."""
        centre = eta + self._in_rows(mode)
        along = [self._in_rows(column) for column in spread.swapaxes(0, 1)]
        for t in nodes:
            yield sum((each * own for each, own in zip(t, along, strict=True) if each), centre)

    def integrate(self, given: Given, order: int, tolerance: float) -> Quadrature:
        """Integrate each level on ``order`` nodes along each axis."""
        v, root = self._modes(given, tolerance)
        nodes, log_weights = nodes_for(len(v), order)
        effects = nodes, _times(given.root, v), _product(given.root, root)
        logs = np.empty((len(nodes), *v.shape[1:]))
        for j, eta in enumerate(self._at_nodes(given.eta, *effects)):
            at = v + np.einsum("b,abjq->ajq", nodes[j], root)
            logs[j] = self._log_joint(eta, at, given.own) + log_weights[j]
        logs -= (peak := logs.max(axis=0))
        shares = np.exp(logs, out=logs)
        shares /= (total := shares.sum(axis=0))
        log_volume = np.log(np.einsum("aajq->ajq", root)).sum(axis=0)
        return Quadrature(peak + np.log(total) + log_volume, shares, *effects)

    def expected(self, given: Given, found: Quadrature) -> Floats:
        """Return the (3, n, Q) posterior means of η, of the first derivative and of the weight."""
        means = np.zeros((3, *given.eta.shape))
        for eta, shares in zip(self._at_nodes(given.eta, *found[2:]), found.shares, strict=True):
            part = shares[self.codes] * np.array([eta, *self.data.row_slopes(eta, given.own)])
            means += part if np.isfinite(part.sum()) else np.nan_to_num(part)
        if not self.proper.all():
            # A flat effect's mean score is zero. The rule's small errors there would add up over
            # the levels to a false gradient in the intercept, so one Newton's step removes them.
            flat = np.eye(len(self.proper))[..., None, None] * ~self.proper[..., None]
            spread, step = self._newton(means[1], means[2], np.zeros_like(found.mode), flat)
            move = np.nan_to_num(self._in_rows(_times(flat, _times(spread, step))))
            means[0] += move
            means[1] -= means[2] * move
        return means

    def draw(self, given: Given, rng: np.random.Generator) -> Floats:
        """Return (s, J, Q) draws of the effects, by Metropolis steps."""
        mode, root = self._modes(given, 0.1)
        chosen, best = mode, np.full(mode.shape[1:], -np.inf)
        for _ in range(_STEPS):
            t = rng.standard_t(_DF, mode.shape)
            v = mode + _times(root, t)
            log = self._log_joint(given.eta + self._in_rows(_times(given.root, v)), v, given.own)
            log += (_DF + 1) / 2 * np.log1p(t**2 / _DF).sum(axis=0)
            accepted = log - best > -rng.exponential(size=log.shape)
            chosen, best = np.where(accepted, v, chosen), np.where(accepted, log, best)
        return _times(given.root, chosen)


def _times(matrix: Floats, vector: Floats) -> Floats:
    """Multiply (s, s, ...) matrices and (s, ...) vectors."""
    return matrix[0] * vector if len(matrix) == 1 else (matrix * vector).sum(axis=1)


def _product(a: Floats, b: Floats) -> Floats:
    """Multiply (s, s, ...) matrices."""
    return a * b if len(a) == 1 else (a[:, :, None] * b).sum(axis=1)


def _inverse_root(matrix: Floats) -> Floats:
    """Return the upper triangular C for which C Cᵀ inverts (s, s, ...) matrices. It spoils them."""
    found = np.zeros_like(matrix)
    found[range(len(matrix)), range(len(matrix))] = 1
    whiten_rows(matrix, found, np.zeros(len(matrix)))
    return found.swapaxes(0, 1)
