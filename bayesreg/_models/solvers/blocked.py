"""Sums of squares and products of [X y] in the metric V⁻¹, with the controls projected out.

They come from Henderson's mixed-model equations, in which a control is an effect with no prior
precision. One factor *leads*, with any that are nested in it: its equations are block diagonal, and
are eliminated level by level. The other effects are *crossed*, and take one dense Cholesky factor.
The rows are read once; after that a value of θ costs nothing in n.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import CACHED, ROOMY, blocks
from bayesreg._core.errors import BayesregError
from bayesreg._models.solvers.arrangement import Arrangement
from bayesreg._models.solvers.patterns import Patterns, whiten_rows
from bayesreg._models.terms.covariance import Covariance
from bayesreg._models.terms.series import powers

MOST_CROSSED = 4_000  # effects, whose dense factor then takes about a second for each θ
_MOST_HELD = 400_000_000  # numbers in the sums of products
WORKING = 8 * CACHED  # numbers in the arrays for one batch of θ
_SPARSE_START, _SPARSE_PRODUCT = 1e6, 10  # nanoseconds: SciPy's overhead, and one product
_WORTH_KEEPING = 2e4  # nanoseconds for one value of θ, from which its factor is remembered
_JITTER = 2e-15  # a few roundings, added to a diagonal so that it survives a subtraction
ALIASED = 1e-10  # a column that keeps less of its sum of squares than this is only rounding


@dataclass(frozen=True, eq=False)
class Elimination:
    """The factorised equations at q values of θ, with J leading levels of s effects.

    Attributes
    ----------
    inverse : (s, s, q, J) array
        E, where EᵀE is a level's covariance over σ², given all the other unknowns.
    reach : (q, F, s J) array, or a sparse (F, s J) one if q is 1
        E times the products of the leading effects with the F other columns.
    lower : (q, F, F) array
        The Cholesky factor of what remains: the crossed effects, and then the basis of [X y].
    outer : (s, s, q, J) array
        From `Nested`, the inverse of that factor's first blocks, whose rows ``lower`` then lacks.
    """

    theta: Floats
    inverse: Floats
    reach: Any
    lower: Floats
    log_det: Floats
    outer: Floats


def cholesky(matrices: Floats) -> Floats:
    """Return lower factors. Far out in θ rounding can spoil a matrix, which is then mended."""
    try:
        if len(matrices) == 1:
            return linalg.cholesky(matrices[0].T, check_finite=False).T[None]
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) > 1:
            return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])
    scale = np.sqrt(np.maximum(np.abs(np.diag(matrices[0])), 1e-300))
    values, vectors = np.linalg.eigh(matrices[0] / np.outer(scale, scale))
    upper = np.linalg.qr((vectors * np.sqrt(np.maximum(np.abs(values), 1e-16))).T, mode="r")
    return (upper.T * scale[:, None] * np.sign(np.diag(upper)))[None]


class Blocked:
    """The equations of one design. Each control factor comes without its baseline's loadings.

    Attributes
    ----------
    columns : (n, K + 1) array
        [X y].
    coordinates : (p, K + 1) array
        Those columns in an orthonormal basis, whose first vector is the constant.
    leading, crossed, levels, width, n_crossed
        As in its ``arrangement``, which has nested terms lead only with ``nest``.
    flat_leading, flat_crossed : (s, J) and (n_crossed,) bool arrays
        The controls' effects that count. Those that the others determine are held at zero.
    """

    n_outer = 0  # crossed effects that are left out of the dense factor

    def __init__(self, covariance: Covariance, columns: Floats, nest: bool = False) -> None:
        self.covariance, self.columns = covariance, columns
        weight = covariance.precision * covariance.counts
        self._arrange(nest and covariance.spread is None)
        # An orthonormal basis keeps collinear columns from squaring their condition number.
        means = weight @ columns / weight.sum()
        constant = np.ptp(columns, axis=0) == 0
        means[constant] = columns[0, constant]
        block = np.column_stack([np.ones(len(columns)), (columns - means)[:, ~constant]])
        block *= np.sqrt(weight)[:, None]
        basis, r = linalg.qr(block, mode="economic", overwrite_a=True, check_finite=False)
        self.coordinates = np.zeros((len(r), len(means)))
        self.coordinates[1:, ~constant], self.coordinates[0] = r[1:, 1:], r[0, 0] * means
        self._known: dict[bytes, tuple[Floats, float]] = {}
        self._last: tuple[bytes, Any] = (b"", None)
        self._multiply(basis, np.sqrt(weight))
        self._find_redundant_controls()

    def _arrange(self, nest: bool) -> None:
        effects, series = self.covariance.effects, self.covariance.times
        self.arrangement = own = Arrangement.best(self.covariance, self.columns.shape[1], nest)
        self.leading, self.crossed, self.n_crossed = own.leading, own.crossed, own.n_crossed
        self.levels, self.width = own.levels, own.width
        if self.n_crossed > MOST_CROSSED:
            others = ", ".join(dict.fromkeys(effects[j].key for j in self.crossed))
            raise BayesregError(
                f"The group terms and controls of {others} have {self.n_crossed:,} effects, and "
                f"the limit is {MOST_CROSSED:,}. Only the largest factor may have any number"
                + ("." if series is None else ", and only if each series lies within one level.")
            )

    def _multiply(self, basis: Floats, scale: Floats) -> None:
        """Find the sums of products that `_mixing` combines: one, and three more for each gap."""
        effects, series = self.covariance.effects, self.covariance.times
        z = self.arrangement.indicators(effects, len(basis))
        z.data = z.data * np.repeat(scale, np.diff(z.indptr))
        if dense := [effects[j].z * scale[:, None] for j in self.crossed if effects[j].count == 1]:
            basis = np.hstack([*dense, basis])
        lead, size = self.width * self.levels, self.n_crossed + len(self.coordinates)
        self.gaps, self.gap_counts = np.zeros((2, 0))
        if series is not None:
            first, later, before = series.steps
            gaps = series.times[later] - series.times[before]
            self.gaps, self.gap_counts = np.unique(gaps, return_counts=True)
        if (1 + 3 * len(self.gaps)) * (size**2 + lead * basis.shape[1]) > _MOST_HELD:
            raise BayesregError(
                f"These group terms, controls and columns need more than {_MOST_HELD:,} sums of "
                "products, which is the limit. Use fewer terms, or times with fewer different gaps."
            )

        def pairs() -> Iterator[tuple[Any, Floats, Any, Floats]]:
            own = (z, basis) if series is None else (z[first], basis[first])
            yield *own, *own
            for gap in self.gaps:
                # Differences are taken first, so that nothing cancels as ρ nears 1.
                now, then = later[gaps == gap], before[gaps == gap]
                level = z[then], basis[then]
                step = z[now] - level[0], basis[now] - level[1]
                yield from [(*step, *step), (*step, *level), (*level, *level)]

        own, cross, rest = np.zeros((1 + 3 * len(self.gaps), self.width, lead)), [], []
        for piece, (za, qa, zb, qb) in zip(own, pairs(), strict=True):
            zz, zq, qq = (za.T @ zb).tocsr(), za.T @ qb, qa.T @ qb
            if za is not zb:
                zz, zq, qq = zz + zz.T, zq + zb.T @ qa, qq + qq.T
            inside = zz[:lead, :lead].tocoo()
            piece[inside.row // max(self.levels, 1), inside.col] = inside.data
            cross.append((zz[lead:, :lead], zq[:lead].T))
            rest.append(np.block([[zz[lead:, lead:].toarray(), zq[lead:]], [zq[lead:].T, qq]]))
        self._own = own.reshape(len(own), self.width, self.width, self.levels)
        self._rest = np.array(rest)
        entries = np.bincount(cross[0][0].indices, minlength=lead) + basis.shape[1]
        if_sparse = _SPARSE_START * self.width + _SPARSE_PRODUCT * float(entries @ entries)
        if_dense = self.arrangement.absorbing(len(self.coordinates))
        self._sparse, self._absorbing = if_sparse < if_dense, min(if_sparse, if_dense)
        self._cross: Any = (
            [sparse.vstack(each, format="csr") for each in cross]
            if self._sparse
            else np.array([np.vstack([a.toarray(), b]) for a, b in cross])
        )
        each = size * (size + lead) + self.width * lead
        self.step = 1 if self._sparse else max(1, WORKING // each)

    @cached_property
    def _patterns(self) -> Patterns | None:
        """The fast path, where it applies and is faster."""
        if self._sparse or not self.leading or self._varies or self._flat_slots.any():
            return None
        rest = self._rest[0] * (1 + _JITTER * np.eye(len(self._rest[0])))
        found = Patterns.of(self._own[0], self._cross[0], rest)
        return found if found and found.cost < self._absorbing else None

    @property
    def _varies(self) -> bool:
        """Whether the sums of products depend on θ."""
        return self.covariance.times is not None or self.covariance.spread is not None

    @cached_property
    def cost(self) -> float:
        """Roughly the nanoseconds that `whiten` takes for one value of θ."""
        absorbing = self._patterns.cost if self._patterns else self._absorbing + self._own.size
        return self._rest.size + absorbing + self.arrangement.factoring(len(self.coordinates))

    @property
    def elimination_cost(self) -> float:
        """And those that `eliminate` takes."""
        return self.cost + (self._absorbing if self._patterns else 0)

    @cached_property
    def _flat_slots(self) -> Bools:
        """Which of a leading level's s effects belong to controls."""
        effects, slots = self.covariance.effects, self.arrangement.slots
        sizes = [effects[j].width * slots[j] for j in slots]
        return np.repeat([effects[j].is_flat for j in slots], sizes).astype(bool)

    def _find_redundant_controls(self) -> None:
        """Mark the flat effects that count. The others are held at zero."""
        effects, mixing = self.covariance.effects, self._mixing(np.zeros((1, self.covariance.size)))
        sizes = [effects[j].count * effects[j].width for j in self.crossed]
        flat = np.repeat([effects[j].is_flat for j in self.crossed], sizes).astype(bool)
        own = np.einsum("c,caaj->aj", mixing[0], self._own)
        self.flat_leading = np.repeat(self._flat_slots[:, None], self.levels, axis=1)
        within = np.tensordot(mixing[0], self._own, 1)
        for i in np.flatnonzero(self._flat_slots):
            counts = self.flat_leading[i] = within[i, i] > ALIASED * own[i]
            within -= within[:, i, None] * within[i] / np.where(counts, within[i, i], np.inf)
        self.flat_crossed, self._kept = np.zeros(self.n_crossed, bool), ~flat
        if not len(places := np.flatnonzero(~self._kept)):
            return
        left = self._absorb(self._without_groups())[2][0]
        # The basis begins with the intercept, which comes before any control.
        constant = left[places, self.n_crossed] / np.sqrt(left[self.n_crossed, self.n_crossed])
        left = left[np.ix_(places, places)] - np.outer(constant, constant)
        norms = np.sqrt(np.einsum("c,cii->i", mixing[0], self._rest)[places])
        norms[norms == 0] = 1
        left /= np.outer(norms, norms)
        _, order, rank, _ = linalg.lapack.dpstrf(left, tol=ALIASED)
        self.flat_crossed[places[order[: rank * (left.max() > ALIASED)] - 1]] = True
        self._kept |= self.flat_crossed

    @property
    def n_controls(self) -> int:
        """The rank of the controls, beside the intercept."""
        return int(self.flat_leading.sum() + self.flat_crossed.sum())

    def _without_groups(self) -> Floats:
        theta = np.zeros((1, self.covariance.size))
        theta[:, self.covariance.scales] = -np.inf
        return theta

    @cached_property
    def controlled(self) -> tuple[Floats, Floats]:
        """What `whiten` gives with the controls alone, as if the rows were independent."""
        return self.whiten(self._without_groups())

    @cached_property
    def uncontrolled(self) -> "Blocked":
        """The equations without the controls, whose ``log_det`` is log |V|."""
        if not self.n_controls:
            return self
        groups = tuple(term for term in self.covariance.effects if not term.is_flat)
        return type(self)(replace(self.covariance, effects=groups), self.columns[:, -1:], True)

    def _mixing(self, theta: Floats) -> Floats:
        """Return the (q, pieces) weights of the sums of products in the metric R⁻¹."""
        if self.covariance.times is None:
            return np.ones((len(theta), 1))
        _, gap, fresh = powers(theta[:, -1], self.gaps)
        each = np.stack([1 / fresh, gap / fresh, gap**2 / fresh], axis=2)
        return np.column_stack([np.ones(len(theta)), each.reshape(len(theta), -1)])

    def _products(self, theta: Floats, root: Floats) -> tuple[Floats, Any, Floats]:
        """Return the sums of products in the metric R⁻¹, given the leading effects' Λ.

        They are those of the leading effects with themselves, between Λᵀ and Λ, (s, s, q, J); of
        the other columns with them, (q or 1, F, s J) or sparse; and of the others, (q, F, F).
        """
        mixing, (q, s, _), cross = self._mixing(theta), root.shape, self._cross
        rest, mixing = np.tensordot(mixing, self._rest, 1), mixing if self._varies else mixing[:1]
        own = root.mT @ np.tensordot(mixing, self._own, 1).reshape(len(mixing), s, s * self.levels)
        own = np.moveaxis(root.mT[:, None] @ own.reshape(q, s, s, self.levels), 0, 2).copy()
        if not self._varies:
            return own, cross[0] if self._sparse else cross, rest
        if self._sparse:
            return own, sum(w * piece for w, piece in zip(mixing[0], cross, strict=True)), rest
        return own, np.tensordot(mixing, cross, 1), rest

    def leading_root(self, theta: Floats) -> Floats:
        """Return the (q, s, s) Λ of one leading level, over all the terms that share it."""
        root, start = np.zeros((len(theta), self.width, self.width)), 0
        for j, (term, part) in enumerate(self.covariance.spans()):
            if slots := self.arrangement.slots.get(j):
                own, end = term.root(theta[:, part]), start + slots * term.width
                for first in range(start, start + slots):
                    root[:, first:end:slots, first:end:slots] = own
                start = end
        return root

    def _absorb(self, theta: Floats) -> tuple[Floats, Any, Floats, Floats]:
        """Eliminate the leading effects. Return E, the reach, what is left, and a log det."""
        q, s, root = len(theta), self.width, self.leading_root(theta)
        # Neighbours on a grid often differ only in the crossed terms.
        key = root.tobytes() + (theta.tobytes() if self._varies else b"") if self._sparse else None
        if key is not None and self._last[0] == key:
            return self._last[1]
        a, cross, left = self._products(theta, root)
        inverse, proper = np.broadcast_to(root.T[..., None], a.shape).copy(), ~self.flat_leading
        for i in range(s):
            a[i, i] += proper[i]
        log_det = whiten_rows(a, inverse, proper.astype(float)).sum(axis=1)
        inverse[:, self._flat_slots] *= self.flat_leading[self._flat_slots, None]
        np.einsum("qii->qi", left)[:] *= 1 + _JITTER
        if self._sparse:
            columns = np.tile(np.arange(lead := s * self.levels).reshape(s, -1).T.ravel(), s)
            entries = np.moveaxis(inverse, 0, -1).ravel(), columns, s * np.arange(lead + 1)
            reach = cross @ sparse.csr_array(entries, shape=(lead, lead))
            left[0] -= (reach @ reach.T).toarray()
        else:
            cross = cross.reshape(*cross.shape[:2], s, self.levels)
            reach = np.einsum("abqj,qfbj->qfaj", inverse, cross).reshape(q, cross.shape[1], -1)
            left -= reach @ reach.mT
        found = inverse, reach, left, log_det
        if key is not None:
            self._last = key, found
        return found

    def by_term(self, leading: Floats, crossed: Floats) -> list[Floats]:
        """Return each term's (draws, s, levels) effects, given all the leading and the crossed."""
        places = sorted(self.arrangement.places.items())
        return [(leading if j in self.leading else crossed)[:, own] for j, own in places]

    def rescale(
        self, values: Floats, theta: Floats, transposed: bool = False, first: int = 0
    ) -> Floats:
        """Multiply by Λ the crossed effects, from the ``first``, that begin (q, r, ·) values."""
        values, spans = values.mT.copy(), list(self.covariance.spans())
        for j in self.crossed[1:] if first else self.crossed:
            (term, part), places = spans[j], self.arrangement.places[j] - first
            own = values[:, places[0, 0] : places[-1, -1] + 1]
            split = own.reshape(len(own), term.width, -1)
            if term.is_diagonal:
                split *= term.sds(theta[:, part])[..., None]
            else:
                root = term.root(theta[:, part])
                split[:] = (root if transposed else root.mT) @ split
        values[:, np.flatnonzero(~self._kept) - first] = 0
        return values.mT

    def eliminate(self, theta: Floats) -> Elimination:
        """Factorise the equations at no more than ``step`` values of θ."""
        inverse, reach, left, log_det = self._absorb(theta)
        none = np.zeros((1, 1, len(theta), 0))
        return Elimination(theta, inverse, reach, *self._factor(theta, left, log_det), none)

    def _factor(self, theta: Floats, left: Floats, log_det: Floats) -> tuple[Floats, Floats]:
        """Return the lower factors of what the leading effects leave, and the whole log det."""
        crossed = np.arange(self.n_crossed - (first := self.n_outer))
        if len(crossed):
            left = self.rescale(self.rescale(left.mT, theta, first=first).mT, theta, first=first)
            left[:, crossed, crossed] += ~self.flat_crossed[first:]
        lower = cholesky(left)
        log_det = log_det + 2 * np.log(lower[:, crossed, crossed]).sum(axis=1) - self._log_weight
        if self.covariance.times is not None:
            log_det += np.log(powers(theta[:, -1], self.gaps)[2]) @ self.gap_counts
        return lower, log_det

    @cached_property
    def _log_weight(self) -> float:
        return float(self.covariance.counts @ np.log(self.covariance.precision))

    def eliminations(self, theta: Floats) -> Iterator[tuple[Ints, Elimination]]:
        """Yield positions among any number of values of θ, with the equations there."""
        first = [own for j, (_, own) in enumerate(self.covariance.spans()) if j in self.leading]
        keys = [t for own in first for t in theta[:, own].T]
        order = np.lexsort(keys) if self._sparse else np.arange(len(theta))
        for some in blocks(len(theta), 1, self.step):
            yield order[some], self.eliminate(theta[order[some]])

    def _factors(self, theta: Floats) -> Iterator[tuple[Ints | slice, Floats, Floats]]:
        """Yield the same positions, with only ``lower`` and ``log_det``."""
        if (patterns := self._patterns) is None:
            yield from ((some, e.lower, e.log_det) for some, e in self.eliminations(theta))
            return
        each = patterns.within.size + patterns.roots.size + self.width**2
        for some in blocks(len(theta), each, WORKING // 2):
            left, log_det = patterns.absorb(self.leading_root(theta[some]))
            yield some, *self._factor(theta[some], left, log_det)

    def whiten(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the (q, p, K + 1) factors of [X y] at (q, d) values of θ, and log |V| |WᵀV⁻¹W|."""
        size = len(self.coordinates)
        lower, log_det = np.empty((len(theta), size, size)), np.empty(len(theta))
        todo, costly = np.ones(len(theta), bool), self.cost > _WORTH_KEEPING
        for i in range(len(theta) if costly else 0):
            if (known := self._known.get(theta[i].tobytes())) is not None:
                (lower[i], log_det[i]), todo[i] = known, False
        new = np.flatnonzero(todo)
        for some, factor, own in self._factors(theta[new]):
            lower[new[some]], log_det[new[some]] = factor[:, -size:, -size:], own
        if len(self._known) * (size**2 + 50) > 8 * ROOMY:
            self._known.clear()
        if costly:
            self._known.update({theta[i].tobytes(): (lower[i], log_det[i]) for i in new})
        return lower.mT @ self.coordinates, log_det
