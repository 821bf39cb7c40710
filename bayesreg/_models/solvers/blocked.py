"""Sums of squares and products of [X y] in the metric V⁻¹, with the controls projected out.

They come from Henderson's mixed-model equations, in which a control is an effect with no prior
precision. The factor with the most effects *leads*: its equations are block diagonal, and are
eliminated level by level. The other effects are *crossed*, and take one dense Cholesky factor. The
rows are read once; after that a value of θ costs nothing in n.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._models.terms.covariance import Covariance
from bayesreg._models.terms.series import powers

MOST_CROSSED = 4_000
_MOST_HELD = 400_000_000  # numbers in the sums of products
_WORKING = 400_000  # numbers in a working array
_JITTER = 2e-15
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
    """

    theta: Floats
    inverse: Floats
    reach: Any
    lower: Floats
    log_det: Floats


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
    leading, crossed : list of int
        Positions among the covariance's effects. The leading ones have J ``levels`` of s effects,
        which is their ``width``, and the others have ``n_crossed`` effects in all.
    flat_leading, flat_crossed : (s, J) and (n_crossed,) bool arrays
        The controls' effects that count. Those that the others determine are held at zero.
    cost : float
        Roughly the nanoseconds that one value of θ takes.
    """

    def __init__(self, covariance: Covariance, columns: Floats) -> None:
        self.covariance, self.columns = covariance, columns
        weight = covariance.precision * covariance.counts
        self._choose_leader()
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

    def _choose_leader(self) -> None:
        effects, series = self.covariance.effects, self.covariance.times
        sizes: dict[str, int] = {}
        for term in (each for each in effects if each.count > 1):
            # Serial correlation between two levels would link their equations.
            if series is None or (term.codes[series.steps[1]] == term.codes[series.steps[2]]).all():
                sizes[term.key] = sizes.get(term.key, 0) + term.count * term.width
        key = max(sizes, key=sizes.__getitem__, default=None)
        self.leading = [j for j, term in enumerate(effects) if term.key == key]
        self.crossed = [j for j, term in enumerate(effects) if term.key != key]
        self.levels = effects[self.leading[0]].count if self.leading else 0
        self.width = sum(effects[j].width for j in self.leading)
        self.n_crossed = sum(effects[j].count * effects[j].width for j in self.crossed)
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
        blocks = [effects[j].indicators() * scale[:, None] for j in self.leading + self.crossed]
        z = sparse.hstack([sparse.csr_array((len(basis), 0)), *blocks], format="csr")
        lead, size = self.width * self.levels, self.n_crossed + basis.shape[1]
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

        self._sparse = self.n_crossed > 60 and lead * size > 20_000
        own, cross, rest = [], [], []
        parts = [slice(a * self.levels, (a + 1) * self.levels) for a in range(self.width)]
        for za, qa, zb, qb in pairs():
            zz, zq, qq = (za.T @ zb).tocsr(), za.T @ qb, qa.T @ qb
            if za is not zb:
                zz, zq, qq = zz + zz.T, zq + zb.T @ qa, qq + qq.T
            own.append([[zz[a, b].diagonal() for b in parts] for a in parts])
            if self._sparse:
                cross.append(sparse.vstack([zz[lead:, :lead], zq[:lead].T], format="csr"))
            else:
                cross.append(np.vstack([zz[lead:, :lead].toarray(), zq[:lead].T]))
            rest.append(np.block([[zz[lead:, lead:].toarray(), zq[lead:]], [zq[lead:].T, qq]]))
        self._own = np.reshape(own, (len(rest), self.width, self.width, self.levels))
        self._cross: Any = cross if self._sparse else np.array(cross)
        self._rest = np.array(rest)
        products = 40 * cross[0].nnz if self._sparse else lead * size * (size / 4 + 4 * self.width)
        self.cost = 1000 + len(rest) * (size**2 + lead * self.width) + products + size**3 / 60
        self.step = 1 if self._sparse else max(1, _WORKING // (size * (size + lead)))

    def _find_redundant_controls(self) -> None:
        """Mark the flat effects that count. The others are held at zero."""
        effects, mixing = self.covariance.effects, self._mixing(np.zeros((1, self.covariance.size)))

        def flat(terms: list[int]) -> Bools:
            sizes = [effects[j].count * effects[j].width for j in terms]
            return np.repeat([effects[j].is_flat for j in terms], sizes).astype(bool)

        own = np.einsum("c,caaj->aj", mixing[0], self._own)
        self.flat_leading = flat(self.leading).reshape(own.shape)
        blocks = np.tensordot(mixing[0], self._own, 1)
        for i, counts in enumerate(self.flat_leading):
            counts &= blocks[i, i] > ALIASED * own[i]
            blocks -= blocks[:, i, None] * blocks[i] / np.where(counts, blocks[i, i], np.inf)
        self.flat_crossed, self._kept = np.zeros(self.n_crossed, bool), ~flat(self.crossed)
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
    def controlled(self) -> Floats:
        """The factor of [X y] with the controls projected out, as if the rows were independent."""
        return self.whiten(self._without_groups())[0][0]

    @cached_property
    def uncontrolled(self) -> "Blocked":
        """The equations without the controls, whose ``log_det`` is log |V|."""
        groups = tuple(term for term in self.covariance.effects if not term.is_flat)
        return Blocked(replace(self.covariance, effects=groups), self.columns[:, -1:])

    def _mixing(self, theta: Floats) -> Floats:
        """Return the (q, pieces) weights of the sums of products in the metric R⁻¹."""
        if self.covariance.times is None:
            return np.ones((len(theta), 1))
        _, gap, fresh = powers(theta[:, -1], self.gaps)
        each = np.stack([1 / fresh, gap / fresh, gap**2 / fresh], axis=2)
        return np.column_stack([np.ones(len(theta)), each.reshape(len(theta), -1)])

    def leading_root(self, theta: Floats) -> Floats:
        """Return the (q, s, s) Λ of one leading level, over all the terms that share it."""
        root, start = np.zeros((len(theta), self.width, self.width)), 0
        for j, (term, part) in enumerate(self.covariance.spans()):
            if j in self.leading:
                own = slice(start, start := start + term.width)
                root[:, own, own] = term.root(theta[:, part])
        return root

    def _absorb(self, theta: Floats) -> tuple[Floats, Any, Floats, Floats]:
        """Eliminate the leading effects. Return E, the reach, what is left, and a log det."""
        q, s, mixing, root = len(theta), self.width, self._mixing(theta), self.leading_root(theta)
        # Neighbours on a grid often differ only in the crossed terms.
        key = root.tobytes() + mixing.tobytes() if self._sparse else None
        if key is not None and self._last[0] == key:
            return self._last[1]
        outer = np.einsum("qia,qkb,qc->abqcik", root, root, mixing)
        a = outer.reshape(s, s, q, self._own[..., :1].size) @ self._own.reshape(
            self._own[..., :1].size, self.levels
        )
        inverse = np.broadcast_to(root.T[..., None], a.shape).copy()
        log_det = np.zeros(q)
        for i in range(s):
            a[i, i] += ~self.flat_leading[i]
        # Cholesky's method for all the levels at once, with the same row operations on Λᵀ.
        for i in range(s):
            pivot = np.maximum(a[i, i], 1.0 * ~self.flat_leading[i])
            log_det += np.log(pivot).sum(axis=1)
            for k in range(i + 1, s):
                ratio = a[k, i] / pivot
                a[k, i + 1 :] -= ratio * a[i, i + 1 :]
                inverse[k] -= ratio * inverse[i]
            inverse[i] /= np.sqrt(pivot)
        terms = [self.covariance.effects[j] for j in self.leading]
        flat = np.repeat([t.is_flat for t in terms], [t.width for t in terms]).astype(bool)
        for i in np.flatnonzero(flat).tolist():
            inverse[:, i] *= self.flat_leading[i]
        left = np.tensordot(mixing, self._rest, 1)
        np.einsum("qii->qi", left)[:] *= 1 + _JITTER
        if self._sparse:
            cross = sum(w * piece for w, piece in zip(mixing[0], self._cross, strict=True))
            blocks = [[sparse.diags_array(each[0]) for each in row] for row in inverse]
            reach = cross @ sparse.block_array(blocks, format="csr").T
            left[0] -= (reach @ reach.T).toarray()
        else:
            cross = self._cross if len(self._cross) == 1 else np.tensordot(mixing, self._cross, 1)
            cross = cross.reshape(*cross.shape[:2], s, self.levels)
            reach = np.einsum("abqj,qfbj->qfaj", inverse, cross).reshape(q, cross.shape[1], -1)
            left -= reach @ reach.mT
        found = inverse, reach, left, log_det
        if key is not None:
            self._last = key, found
        return found

    def by_term(self, leading: Floats, crossed: Floats) -> list[Floats]:
        """Return each term's (draws, s, levels) effects, given all the leading and the crossed."""
        terms, found = self.covariance.effects, {}
        for positions, values in [(self.leading, leading), (self.crossed, crossed)]:
            ends = np.cumsum([terms[j].width * terms[j].count for j in positions], dtype=int)
            for j, part in zip(positions, np.split(values, ends, axis=1), strict=False):
                found[j] = part.reshape(len(part), terms[j].width, terms[j].count)
        return [found[j] for j in range(len(terms))]

    def rescale(self, values: Floats, theta: Floats, transposed: bool = False) -> Floats:
        """Multiply the crossed effects, first on the last axis of (q, r, ·) values, by Λ."""
        values, roots, start = values.copy(), self.covariance.roots(theta), 0
        for j in self.crossed:
            term, root = self.covariance.effects[j], roots[j].mT if transposed else roots[j]
            own = values[..., start : (start := start + term.width * term.count)]
            if not term.is_diagonal:
                split = own.reshape(*own.shape[:2], term.width, term.count)
                own[:] = np.einsum("qraj,qab->qrbj", split, root).reshape(own.shape)
            else:
                own *= np.repeat(np.einsum("qaa->qa", root), term.count, axis=1)[:, None]
        values[..., np.flatnonzero(~self._kept)] = 0
        return values

    def eliminate(self, theta: Floats) -> Elimination:
        """Factorise the equations at no more than ``step`` values of θ."""
        inverse, reach, left, log_det = self._absorb(theta)
        crossed, covariance = np.arange(self.n_crossed), self.covariance
        if self.n_crossed:
            left = self.rescale(self.rescale(left, theta).mT, theta)
            left[:, crossed, crossed] += ~self.flat_crossed
        lower = cholesky(left)
        log_det = log_det + 2 * np.log(lower[:, crossed, crossed]).sum(axis=1) - self._log_weight
        if covariance.times is not None:
            log_det += np.log(powers(theta[:, -1], self.gaps)[2]) @ self.gap_counts
        return Elimination(theta, inverse, reach, lower, log_det)

    @cached_property
    def _log_weight(self) -> float:
        return float(self.covariance.counts @ np.log(self.covariance.precision))

    def eliminations(self, theta: Floats) -> Iterator[tuple[Ints, Elimination]]:
        """Yield positions among any number of values of θ, with the equations there."""
        first = [own for j, (_, own) in enumerate(self.covariance.spans()) if j in self.leading]
        keys = [t for own in first for t in theta[:, own].T]
        order = np.lexsort(keys) if self._sparse else np.arange(len(theta))
        for start in range(0, len(theta), self.step):
            yield (some := order[start : start + self.step]), self.eliminate(theta[some])

    def whiten(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the (q, p, K + 1) factors of [X y] at (q, d) values of θ, and log |V| |WᵀV⁻¹W|."""
        size, d = len(self.coordinates), self.n_crossed
        lower, log_det = np.empty((len(theta), size, size)), np.empty(len(theta))
        todo, costly = np.ones(len(theta), bool), self.cost > 2e5
        for i in range(len(theta) if costly else 0):
            if (known := self._known.get(theta[i].tobytes())) is not None:
                (lower[i], log_det[i]), todo[i] = known, False
        new = np.flatnonzero(todo)
        for some, found in self.eliminations(theta[new]):
            lower[new[some]], log_det[new[some]] = found.lower[:, d:, d:], found.log_det
        if costly:
            self._known.update({theta[i].tobytes(): (lower[i], log_det[i]) for i in new})
        return lower.mT @ self.coordinates, log_det
