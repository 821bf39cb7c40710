"""The effects of the leading factor, integrated out by adaptive quadrature.

Given all the other unknowns, its J levels are independent. A level has s effects u = Λ v, where v
is standard normal, or flat for a control. Newton's method finds each level's mode and curvature,
and Gauss and Hermite's rule is laid over that normal. With one node, this is Laplace's method.

The last axis of an array runs over Q values of the other unknowns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._models.likelihoods.newton import Responses

ORDERS = (3, 5, 7, 11, 17, 27, 45, 75)  # nodes along one axis
_MOST_NODES = 800  # in a product; with more, as many quasi-random points stand in for it
_FIRST_STEP = 2.0  # the most that Newton's first step may change η


class Nodes(NamedTuple):
    """(N, s) points t, and the logs of weights that integrate over t with no other factor."""

    points: Floats
    log_weights: Floats


@cache
def nodes_for(width: int, order: int) -> Nodes:
    """Return a rule that is exact for a standard normal, and for its covariance."""
    if order**width <= _MOST_NODES:
        line, weights = np.polynomial.hermite_e.hermegauss(order)
        points = np.array(list(product(line, repeat=width))).reshape(order**width, width)
        shares = reduce(np.multiply.outer, [weights / weights.sum()] * width, np.ones(())).ravel()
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


class Normals(NamedTuple):
    """Each level's v as ``mode + root @ t``, (s, J, Q) and (s, s, J, Q), and its u likewise."""

    mode: Floats
    root: Floats
    effects: Floats
    spread: Floats


class Quadrature(NamedTuple):
    """The levels' (J, Q) log integrals, and the (N, J, Q) probabilities of their nodes."""

    normals: Normals
    nodes: Nodes
    log_integrals: Floats
    shares: Floats

    def values(self, codes: Ints, z: Floats) -> Floats:
        """Return z @ u at the nodes, (N, r, Q), for (r,) levels and (r, s) loadings."""
        centre = np.einsum("ra,arq->rq", z, self.normals.effects[:, codes])
        along = np.einsum("ra,abrq->brq", z, self.normals.spread[:, :, codes])
        return centre + np.tensordot(self.nodes.points, along, 1)


@dataclass(frozen=True, eq=False)
class Levels:
    """n rows, each with its level among J and its (n, s) loadings ``z``.

    Attributes
    ----------
    proper : (s, J) bool array
        False for an effect that has a flat prior.
    weight, target : (n,) arrays
        A weighted least-squares problem that is like the likelihood, from which Newton starts.
    """

    data: Responses
    codes: Ints
    z: Floats
    proper: Bools
    weight: Floats
    target: Floats

    def take(self, rows: Ints, codes: Ints, levels: Ints) -> Self:
        """Return some rows under new ``codes``, which stand for some of the ``levels``."""
        own = self.z[rows], self.proper[:, levels], self.weight[rows], self.target[rows]
        return type(self)(self.data.take(rows), codes, *own)

    def counting(self, counts: Floats) -> Self:
        """Return the same rows with other frequencies."""
        return replace(self, data=replace(self.data, counts=counts))

    def _summing(self, loadings: Floats) -> sparse.csr_array:
        """Return the (c J, n) matrix that sums each level's rows, times each of (n, c) loadings."""
        (n, c), count = loadings.shape, self.proper.shape[1]
        places = self.codes[:, None] + count * np.arange(c)
        parts = loadings.ravel(), places.ravel(), np.arange(n + 1) * c
        return sparse.csr_array(parts, shape=(n, c * count)).T.tocsr()

    @cached_property
    def _matrices(self) -> tuple[Any, Any, Any, Any]:
        """Z, and the sums over a level's observations: alone, times z and times z zᵀ."""
        counts, z = self.data.counts[:, None], self.z
        pairs = (z[:, :, None] * z[:, None]).reshape(len(z), z.shape[1] ** 2)
        return self._summing(z).T.tocsr(), *map(self._summing, (counts, counts * z, counts * pairs))

    @cached_property
    def _reach(self) -> Floats:
        """The (s, J, 1) greatest loadings, which bound how far a step moves η, in its unit."""
        found = np.zeros(self.proper.shape[::-1])
        np.maximum.at(found, self.codes, np.abs(self.z))
        return found.T[..., None] / self.data.unit

    def spread_over_rows(self, effects: Floats) -> Floats:
        """Return Z u, (n, Q), given (s, J, Q) effects."""
        return self._matrices[0] @ effects.reshape(self.proper.size, effects.shape[-1])

    def _newton(
        self, score: Floats, weight: Floats, v: Floats, root: Floats
    ) -> tuple[Floats, Floats]:
        """Return a root of each level's covariance, and Newton's step in units of that."""
        s, (*_, by_z, by_pairs) = len(v), self._matrices
        gradient, information = (by_z @ score).reshape(v.shape), by_pairs @ weight
        information = _product(
            _product(root.swapaxes(0, 1), information.reshape(s, s, v.shape[1], weight.shape[1])),
            root,
        )
        information[range(s), range(s)] += self.proper[..., None]
        gradient = _times(root.swapaxes(0, 1), gradient) - self.proper[..., None] * v
        spread = _inverse_root(information)
        return spread, _times(spread.swapaxes(0, 1), gradient)

    def normals(self, base: Floats, root: Floats, own: list[Floats], tolerance: float) -> Normals:
        """Find the modes, given the (n, Q) rest of η, the (Q, s, s) Λ and the family's parameters.

        The steps stop once none is longer than ``tolerance`` sds.
        """
        data, family, (s, count) = self.data, self.data.family, self.proper.shape
        root, weight = np.moveaxis(root, 0, -1)[:, :, None], self.weight[:, None]
        v, active = np.zeros((s, count, base.shape[1])), np.arange(base.shape[1])
        if not s:
            return Normals(v, v[:, None][:, :0], v, v[:, None][:, :0])
        spread, step = self._newton(weight * (self.target[:, None] - base), weight, v, root)
        v += _times(spread, step)
        limit, last = np.full(v.shape[1:], _FIRST_STEP), np.zeros_like(v)
        for _ in range(60):
            some: Any = slice(None) if len(active) == base.shape[1] else active
            own_root, own_v = root[..., some], v[..., some]
            eta = base[:, some] + self.spread_over_rows(_times(own_root, own_v))
            d = family.given([values[..., some] for values in own])
            slopes = family.slopes(data.y[:, None], data.trials[:, None], eta, d)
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
        return Normals(v, spread, _times(root, v), _product(root, spread))

    def log_joint(self, eta: Floats, v: Floats, own: list[Floats]) -> Floats:
        """Return each level's log prior plus the kernel of its log likelihood, (J, Q)."""
        data, family = self.data, self.data.family
        kernel = family.kernel(data.y[:, None], data.trials[:, None], eta, family.given(own))
        return self._matrices[1] @ kernel - np.sum(self.proper[..., None] * (v**2 + LOG_2PI), 0) / 2

    def at_nodes(
        self, base: Floats, normals: Normals, nodes: Nodes
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield η, (n, Q), and v at each node."""
        centre = base + self.spread_over_rows(normals.effects)
        along = [self.spread_over_rows(column) for column in normals.spread.swapaxes(0, 1)]
        for t in nodes.points:
            eta = sum(
                (each * values for each, values in zip(t, along, strict=True) if each), centre
            )
            yield eta, normals.mode + np.einsum("b,abjq->ajq", t, normals.root)

    def integrate(
        self, base: Floats, root: Floats, own: list[Floats], order: int, tolerance: float
    ) -> Quadrature:
        """Integrate each level on ``order`` nodes along each axis. See `normals` for the rest."""
        normals, nodes = (
            self.normals(base, root, own, tolerance),
            nodes_for(len(self.proper), order),
        )
        logs = np.array(
            [self.log_joint(eta, v, own) for eta, v in self.at_nodes(base, normals, nodes)]
        )
        logs += nodes.log_weights[:, None, None]
        logs -= (peak := logs.max(axis=0))
        shares = np.exp(logs, out=logs)
        shares /= (total := shares.sum(axis=0))
        log_volume = np.log(np.einsum("aajq->ajq", normals.root)).sum(axis=0)
        return Quadrature(normals, nodes, peak + np.log(total) + log_volume, shares)

    def expected(self, base: Floats, found: Quadrature, own: list[Floats]) -> Floats:
        """Return the (3, n, Q) posterior means of η, of the first derivative and of the weight."""
        data, family, means = self.data, self.data.family, np.zeros((3, *base.shape))
        each = self.at_nodes(base, found.normals, found.nodes)
        for (eta, _), shares in zip(each, found.shares, strict=True):
            slopes = family.slopes(data.y[:, None], data.trials[:, None], eta, family.given(own))
            own_shares = shares[self.codes]
            for total, values in zip(means, (eta, *slopes), strict=True):
                part = own_shares * values
                total += part if np.isfinite(part.sum()) else np.nan_to_num(part)
        return means

    def draw(
        self, base: Floats, root: Floats, own: list[Floats], rng: np.random.Generator
    ) -> Floats:
        """Return (s, J, Q) draws of the effects, by Metropolis steps with Student t proposals."""
        normals = self.normals(base, root, own, 0.1)
        root, best = np.moveaxis(root, 0, -1)[:, :, None], np.full(normals.mode.shape[1:], -np.inf)
        chosen = normals.mode.copy()
        for _ in range(6):
            t = rng.standard_t(6, chosen.shape)
            v = normals.mode + _times(normals.root, t)
            log = self.log_joint(base + self.spread_over_rows(_times(root, v)), v, own)
            log += 3.5 * np.log1p(t**2 / 6).sum(axis=0)
            accepted = log - best > -rng.exponential(size=log.shape)
            chosen, best = np.where(accepted, v, chosen), np.where(accepted, log, best)
        return _times(root, chosen)


def _times(matrix: Floats, vector: Floats) -> Floats:
    """Multiply (s, s, ...) matrices and (s, ...) vectors."""
    return matrix[0] * vector if len(matrix) == 1 else (matrix * vector).sum(axis=1)


def _product(a: Floats, b: Floats) -> Floats:
    """Multiply (s, s, ...) matrices."""
    return a * b if len(a) == 1 else (a[:, :, None] * b).sum(axis=1)


def _inverse_root(matrix: Floats) -> Floats:
    """Return the upper triangular C for which C Cᵀ inverts (s, s, ...) matrices. It spoils them."""
    found = np.zeros_like(matrix)
    for i in range(len(matrix)):
        found[i, i] = 1
    for i in range(len(matrix)):
        for k in range(i + 1, len(matrix)):
            ratio = matrix[k, i] / matrix[i, i]
            matrix[k, i + 1 :] -= ratio * matrix[i, i + 1 :]
            found[:, k] -= ratio * found[:, i]
        found[:, i] /= np.sqrt(matrix[i, i])
    return found
