"""How the models are split into chunks. Nothing here depends on the clock or on the workers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb, gammaln

from bayesreg._averaging.space.spaces import Subsets
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.factor import Factor

LANES = 16

# Work is counted in rough processor cycles. A chunk is short enough to wait for after Ctrl-C.
# Changing these numbers or the costs below moves the chunks, and old checkpoints are then refused.
CHUNK_WORK = 4e8
_BUNDLE_WORK = 2e8
_MAX_TAIL = 62
_MAX_TAIL_COLUMNS = 96
_BATCH_CELLS = 2**20
_SORTED_HEADS = 2**14

Heads = NDArray[np.int16]


class Chunk(NamedTuple):
    """Heads of one size, as rows of terms. Bundle i is rows ``bounds[i]`` to ``bounds[i + 1]``.

    ``open_terms`` has, for each bundle, a bit for each term of the tail that may yet enter.
    """

    heads: Heads
    bounds: Ints
    open_terms: Ints


@dataclass(frozen=True, eq=False)
class Plan:
    """An order of the terms, forced ones first and parents before children, and a cut in it.

    ``space`` is the user's with its terms in that ``order``. Those from ``first_tail`` on are the
    tail, whose subsets the kernel walks. The subsets of the others are the heads, listed here.
    """

    order: Ints
    space: Subsets
    first_tail: int
    rows: int

    @classmethod
    def of(cls, factor: Factor, space: Subsets) -> Self:
        """Put wide and strong terms first, which leaves the tail cheap and its weights close."""
        with np.errstate(invalid="ignore"):
            unit = factor.r / np.linalg.norm(factor.r, axis=0)
        strength = np.zeros(len(space.terms) + 1)
        np.maximum.at(strength, space.owner, np.nan_to_num(np.abs(unit[:, -1] @ unit[:, :-1])))
        rank = np.argsort(np.lexsort((-strength[:-1].round(6), -space.widths)))
        # A child follows its last root at once, so that few of the tail's parents are in the head.
        last_root = [
            max(rank[other] for other in (term, *parents) if not space.parents[other])
            for term, parents in enumerate(space.parents)
        ]
        order = np.lexsort(np.array([rank, [*map(len, space.parents)], last_root, ~space.forced]))
        ordered = _reorder(space, order)
        tail, _ = cheapest_tail(ordered, len(factor.r))
        return cls(order, ordered, len(order) - tail, len(factor.r))

    @cached_property
    def columns(self) -> Ints:
        """The factor's columns in the order of their terms, then the response's."""
        owner = self.space.owner
        return np.r_[np.argsort(owner, kind="stable")[np.sum(owner < 0) :], len(owner)]

    def chunks(self) -> Iterator[Chunk]:
        """Yield every allowed head once."""
        root = np.flatnonzero(self.space.forced).astype(np.int16)[None, :]
        waiting: dict[int, list[Heads]] = defaultdict(list)
        for batch in self._descendants(root):
            size = batch.shape[1]
            waiting[size].append(batch)
            if sum(map(len, waiting[size])) >= _SORTED_HEADS:
                yield from self._cut(np.vstack(waiting.pop(size)))
        rest = [chunk for batches in waiting.values() for chunk in self._cut(np.vstack(batches))]
        # Mixing the sizes meets good models early, after which few others need recording.
        for i in np.argsort(np.arange(1, len(rest) + 1) * 0.6180339887498949 % 1):
            yield rest[i]

    def _descendants(self, heads: Heads) -> Iterator[Heads]:
        """Yield batches of these heads, and of all that extend them with later terms."""
        yield heads
        if heads.shape[1] >= self.space.max_size or not self.first_tail:
            return
        terms = np.arange(self.first_tail)
        step = _BATCH_CELLS // self.first_tail
        for start in range(0, len(heads), step):
            part = heads[start : start + step]
            later = terms > part.max(axis=1, initial=-1, keepdims=True)
            rows, added = np.nonzero(later & self._may_enter(part, terms))
            if len(rows):
                yield from self._descendants(np.column_stack([part[rows], added.astype(np.int16)]))

    @cached_property
    def _head_parents(self) -> Ints:
        """Each term's parents in the head, padded with ``first_tail``."""
        parents = self.space.parents
        padded = np.full((len(parents), max(map(len, parents), default=0)), self.first_tail)
        for term, needed in enumerate(parents):
            padded[term, : len(needed)] = np.minimum(needed, self.first_tail)
        return padded

    def _may_enter(self, heads: Heads, terms: Ints) -> Bools:
        """Return whether each head has room for each term, and all its parents in the head."""
        widths = self.space.widths
        allowed = widths[terms] <= self.space.max_columns - widths[heads].sum(axis=1, keepdims=True)
        if self._head_parents.size:
            present = np.zeros((len(heads), self.first_tail + 1), bool)
            present[:, -1] = present[np.arange(len(heads))[:, None], heads] = True
            for parents in self._head_parents[terms].T:
                allowed &= present[:, parents]
        return allowed

    def _cut(self, heads: Heads) -> Iterator[Chunk]:
        """Bundle the heads whose trees have the same shape, and share out the bundles."""
        space, size = self.space, heads.shape[1]
        tail = np.arange(self.first_tail, len(space.terms))
        open_terms = np.zeros(len(heads), np.intp)
        if size < space.max_size:
            bits = np.packbits(self._may_enter(heads, tail), axis=1, bitorder="little")
            open_terms = np.pad(bits, [(0, 0), (0, 8 - bits.shape[1])]).view("<i8")[:, 0]
        columns = space.widths[heads].sum(axis=1)
        order = np.lexsort((open_terms, columns))
        heads, columns, open_terms = heads[order], columns[order], open_terms[order]
        rows = np.arange(len(heads))
        new_shape = np.r_[True, (np.diff(columns) != 0) | (np.diff(open_terms) != 0)]
        starts = rows[(rows - np.maximum.accumulate(rows * new_shape)) % LANES == 0]
        columns, open_terms = columns[starts], open_terms[starts]
        budget = np.minimum(space.max_size - size, space.max_columns - columns)
        width = space.widths[tail].sum() / max(len(tail), 1)
        work = _bundle_work(self.rows, columns, np.bitwise_count(open_terms), budget, width)
        share = (np.cumsum(work) - work) // CHUNK_WORK
        cuts = np.flatnonzero(np.r_[True, np.diff(share) > 0, True])
        bounds = np.r_[starts, len(heads)]
        for first, last in pairwise(cuts):
            yield Chunk(
                heads[bounds[first] : bounds[last]],
                bounds[first : last + 1] - bounds[first],
                open_terms[first:last],
            )


def cheapest_tail(space: Subsets, rows: int) -> tuple[int, float]:
    """Return the best length of tail, and roughly the work for each model. Heredity is ignored."""
    widths = space.widths[~space.forced]
    forced_columns = space.widths[space.forced].sum()
    fitting = np.sum(np.cumsum(np.sort(widths)) <= space.max_columns - forced_columns)
    sizes = np.arange(min(space.max_size - space.forced.sum(), fitting) + 1)
    columns = forced_columns + sizes * widths.sum() / max(len(widths), 1)
    budget = sizes[::-1]
    totals = []
    for tail in range(min(len(widths), _MAX_TAIL) + 1):
        tail_columns = widths[len(widths) - tail :].sum()
        n_open = np.where(budget > 0, tail, 0)
        work = _bundle_work(rows, columns, n_open, budget, tail_columns / max(tail, 1))
        if tail and (tail_columns > _MAX_TAIL_COLUMNS or work[0] > _BUNDLE_WORK):
            break
        totals.append(np.ceil(_subsets(len(widths) - tail, sizes) / LANES) @ work)
    best = int(np.argmin(totals))
    return best, float(totals[best] / _subsets(len(widths), sizes).sum())


def _subsets(terms: int, sizes: Ints) -> Floats:
    """Return binomial coefficients, capped short of overflow."""
    log_count = gammaln(terms + 1) - gammaln(sizes + 1) - gammaln(np.maximum(terms - sizes + 1, 0))
    return np.rint(np.exp(np.minimum(log_count, 500)))


def _bundle_work(
    rows: int, columns: Floats | Ints, n_open: NDArray[np.integer], budget: Ints, width: float
) -> Floats:
    """Return the work of bundles with so many head ``columns``, open terms and terms to spare."""
    terms = np.arange(_MAX_TAIL + 1)
    left = (terms[:, None] - terms - 1) * width
    step = np.where(left >= 0, width * (250 + 50 * left + 11 * left**2), 0)
    walk = (step @ _BRANCHES)[n_open, np.minimum(budget, _MAX_TAIL)]
    count = columns + n_open * width + 1
    return walk + rows * count * (60 + 4 * count) + count * (2500 + count * (24 + 2 * columns))


# Entry (i, b) counts the paths through i terms that use fewer than b of them.
_BRANCHES = np.cumsum(
    comb(np.arange(_MAX_TAIL + 1)[:, None], np.arange(-1, _MAX_TAIL), exact=False), axis=1
)


def _reorder(space: Subsets, order: Ints) -> Subsets:
    position = np.r_[np.argsort(order), -1]
    return Subsets(
        terms=tuple(space.terms[term] for term in order),
        owner=position[space.owner],
        parents=tuple(tuple(int(position[p]) for p in space.parents[term]) for term in order),
        forced=space.forced[order],
        max_size=min(space.max_size, len(order)),
        max_columns=min(
            space.max_columns, int(np.sort(space.widths)[::-1][: space.max_size].sum())
        ),
        size_weight=space.size_weight,
        term_weight=space.term_weight[order],
    )
