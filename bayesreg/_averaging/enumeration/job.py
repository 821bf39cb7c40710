"""One problem, prepared for the kernel, and the summing of a chunk of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from bayesreg._averaging.compiling import announcing
from bayesreg._averaging.enumeration.heaps import Pools
from bayesreg._averaging.enumeration.kernel import walk_chunk
from bayesreg._averaging.enumeration.lanes import allocate
from bayesreg._averaging.enumeration.lookup import Lookup, build_lookup
from bayesreg._averaging.enumeration.plan import LANES, Chunk, Plan
from bayesreg._averaging.enumeration.records import (
    CEILING,
    LEAF_SIZE,
    OVERFLOWED,
    SINGULAR,
    STATE_SIZE,
    TWIG,
    VISITED,
    Findings,
    Powers,
    Problem,
    Scratch,
)
from bayesreg._averaging.enumeration.totals import (
    BY_SIZE,
    CAPACITIES,
    WITH,
    WITHOUT,
    Pool,
    SingularModelError,
    Totals,
)
from bayesreg._averaging.weights.g_tables import LEAST_RHO, tabulate
from bayesreg._core.arrays import Floats
from bayesreg._core.factor import Factor
from bayesreg._models.coefficients.curves import Curve


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs besides a chunk."""

    plan: Plan
    problem: Problem
    lookup: Lookup
    table_error: float
    seed: int

    @classmethod
    def prepare(cls, factor: Factor, curve: Curve, plan: Plan, seed: int) -> Self:
        """Scale the columns and tabulate the prior."""
        space, first_tail = plan.space, plan.first_tail
        block = factor.r[:, plan.columns]
        lengths = np.linalg.norm(block, axis=0)
        lengths[lengths == 0] = 1
        block = np.linalg.qr(block / lengths, mode="r")
        stored = np.maximum(np.linalg.norm(factor.uncentred[:, plan.columns], axis=0) / lengths, 1)
        # No model fits better than all the columns together.
        least_rho = block[-1, -1] ** 2 / 2 if block.shape[0] == block.shape[1] else 0.0
        table = tabulate(curve, factor.n, space.max_columns, least_rho)
        needs = [
            sum(1 << parent - first_tail for parent in parents if parent >= first_tail)
            for parents in space.parents[first_tail:]
        ]
        problem = Problem(
            columns=np.ascontiguousarray(block.T),
            least_pivot=(factor.rounding_of(plan.columns) * stored) ** 2,
            starts=np.cumsum([0, *space.widths]),
            term_weight=np.array(space.term_weight, float),
            size_weight=np.array(space.size_weight, float),
            needs=np.array(needs, np.intp),
            first_tail=int(first_tail),
            max_size=int(space.max_size),
            max_columns=int(space.max_columns),
            per_df=1 / max(factor.n - 3, 1),
            powers=_powers(curve, factor.n, plan, least_rho),
        )
        return cls(plan, problem, *build_lookup(table, factor.n), seed)

    def compile(self) -> None:
        """Load or compile the kernel in this thread, where Ctrl-C can reach it."""
        nothing = Chunk(np.zeros((0, 0), np.int16), np.zeros(1, np.intp), np.zeros(0, np.intp))
        with announcing(walk_chunk, "the enumeration kernel"):
            self._walk(0, nothing, np.zeros(4), np.zeros((2, 0)))

    def sum_chunk(self, index: int, chunk: Chunk, bars: Floats) -> Totals:
        """Return the sums over a chunk, leaving out of the pools any score under ``bars``."""
        peaks = np.full((2, len(chunk.heads)), -np.inf)
        found, pools = self._walk(index, chunk, bars, peaks)
        if found.status[SINGULAR]:
            raise SingularModelError(found.singular)
        if found.status[OVERFLOWED]:
            found, pools = self._walk(index, chunk, bars, peaks)
        tallies = found.tallies[..., 0] + np.log(np.maximum(found.tallies[..., 1], 1))
        for tally, head_totals in zip(tallies, found.head_totals, strict=True):
            tally[WITHOUT, : self.plan.first_tail] = self._without(tally, chunk, head_totals)
        kept = []
        for i, count in enumerate(pools.counts):
            slots = pools.slots[i, :count]
            scores = pools.scores[i, :count].copy()
            kept.append(Pool(scores, pools.log_weights[i, slots], pools.models[i, slots]))
        return Totals(
            visited=int(found.status[VISITED]),
            tallies=tallies,
            scale=float(found.scale[0]),
            means=found.means,
            products=found.products,
            least_rho=found.least_rho,
            least_models=found.least_models,
            pools=tuple(kept),
        )

    def _without(self, tally: Floats, chunk: Chunk, head_totals: Floats) -> Floats:
        """Return the log weight without each term of the head, subtracting only where safe."""
        total = np.logaddexp.reduce(tally[BY_SIZE])
        share = np.exp(tally[WITH, : self.plan.first_tail] - total)
        without = total + np.log1p(-np.minimum(share, 0.9))
        for term in np.flatnonzero(share > 0.9):
            others = head_totals[(chunk.heads != term).all(axis=1)]
            without[term] = logsumexp(others) if len(others) else -np.inf
        return without

    def _walk(
        self, index: int, chunk: Chunk, bars: Floats, peaks: Floats
    ) -> tuple[Findings, Pools]:
        blank = Totals.empty(len(self.plan.order), len(self.plan.columns) - 1)
        found = Findings(
            status=np.zeros(3, np.intp),
            peaks=peaks,
            head_totals=np.empty_like(peaks),
            tallies=np.stack([blank.tallies, np.zeros_like(blank.tallies)], axis=-1),
            scale=np.array([blank.scale]),
            products=blank.products,
            means=blank.means,
            least_rho=blank.least_rho,
            least_models=blank.least_models,
            singular=blank.least_models[:1].copy(),
        )
        shape = (len(CAPACITIES), max(CAPACITIES))
        pools = Pools(
            capacities=np.array(CAPACITIES),
            counts=np.zeros(len(CAPACITIES), np.intp),
            bars=np.array(bars),
            scores=np.empty(shape),
            slots=np.empty(shape, np.intp),
            log_weights=np.empty(shape),
            models=np.empty((*shape, blank.least_models.shape[1]), np.uint8),
        )
        # Copies, since an array that arrives read-only would be compiled for afresh.
        arrays = (np.array(part, order="C") for part in chunk)
        walk_chunk(self.problem, self.lookup, self._scratch(index, chunk), found, pools, *arrays)
        return found, pools

    def _scratch(self, index: int, chunk: Chunk) -> Scratch:
        widths = self.plan.space.widths
        tail = widths[self.plan.first_tail :]
        count = int(tail.sum() + widths[chunk.heads].sum(axis=1).max(initial=0)) + 1
        # An odd stride spreads the blocks over the cache.
        stride = _block_size(int(tail.sum()) + 1) | 1
        root = len(tail) * stride
        return Scratch(
            factors=allocate(root + _block_size(count)),
            sums=allocate(root + _block_size(count)),
            state=allocate(STATE_SIZE),
            sides=allocate(4 * len(tail)),
            sizes=allocate(2 * len(tail) + 2),
            least_pivot=allocate(count),
            leaves=allocate(LEAF_SIZE << TWIG),
            twig=allocate(3 << TWIG),
            leaf_sizes=np.zeros(2**TWIG, np.intp),
            leaf_terms=np.zeros(2**TWIG, np.intp),
            leaf_priors=np.zeros(2**TWIG),
            leaf_offsets=np.zeros(2**TWIG),
            leaf_factors=np.zeros(2 << TWIG),
            levels=np.zeros(2),
            met_faint=np.zeros(1, bool),
            places=np.zeros(len(tail) + 1, np.intp),
            edges=np.zeros(len(tail) + 1, np.intp),
            priors=np.zeros(len(tail) + 1),
            sources=np.zeros((LANES, count), np.intp),
            random=np.random.PCG64([self.seed, index]).random_raw(1),
            root=root,
            stride=stride,
        )


def _powers(curve: Curve, n: int, plan: Plan, least_rho: float) -> Powers:
    g = curve.fixed_g(n) or 0.0
    penalty = (float(np.log1p(g)) / 2, float(np.log(n)) / 2)
    space, tail = plan.space, slice(plan.first_tail, None)
    spread = np.ptp(space.size_weight[: space.max_size + 1]) + np.abs(space.term_weight[tail]).sum()
    spread += space.widths[tail].sum() * max(penalty)
    usable = bool(g > 0 and spread < CEILING and least_rho > LEAST_RHO)
    return Powers(usable, penalty, (1 / (1 + g), 0.0), (g / (1 + g), 1.0), (int(n) - 1, int(n)))


def _block_size(rows: int) -> int:
    """Return the entries in so many rows of sums, which is enough for a factor with a spare row."""
    return 3 + rows * (rows + 3) // 2
