"""Several chains on threads, whose record grows in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor, wait

import numpy as np

from bayesreg._averaging.compiling import announcing
from bayesreg._averaging.mcmc.model import (
    SIZE,
    WORK,
    ChainState,
    TermColumns,
    blank_models,
    rebuild,
)
from bayesreg._averaging.mcmc.moves import Ladder, Record, Target, advance, fill, look_around
from bayesreg._core.arrays import Bools, Floats

MAX_BATCHES = 128
# Draws kept from each batch; every draw counts towards the inclusion and size probabilities.
MAX_KEPT = 64
MAX_LADDER_BYTES = 2**26


def can_interpolate(max_columns: int, n: float) -> bool:
    """Say whether the largest models allowed leave almost no residual degrees of freedom."""
    return max_columns > 0.9 * (n - 2)


class Chains(ABC):
    """Chains on one target. Each has its own generator, so threads cannot change the outcome.

    Attributes
    ----------
    record : Record
        Stacked over chains.
    length : int
        The sweeps in a batch: a power of 2.
    """

    def __init__(self, terms: int, generators: list[np.random.Generator]) -> None:
        self.terms, self.generators = terms, generators
        self.forget()

    @property
    @abstractmethod
    def work(self) -> int:
        """Roughly the number of matrix entries updated so far, over all chains."""

    @abstractmethod
    def look(self, inside: Bools) -> tuple[float, Floats]:
        """Return a model's log weight, and the gain from flipping each term."""

    @abstractmethod
    def _advance(
        self, new: Record, heat: float, pool: Executor, report: Callable[[float], None]
    ) -> None:
        """Fill a blank record, reporting the share done as it grows."""

    @property
    def sweeps(self) -> int:
        """The length of each chain's record."""
        return self.record.sizes.shape[1] * self.length

    def forget(self) -> None:
        """Discard the record, as warm-up."""
        self.length = 1
        self.record = self._blank(0)

    def _blank(self, batches: int) -> Record:
        shape, terms = (len(self.generators), batches), self.terms
        kept = min(self.length, MAX_KEPT)
        return Record(
            np.zeros((*shape, terms)),
            np.zeros((*shape, terms)),
            np.zeros((*shape, terms + 1)),
            np.zeros((*shape, kept, terms // 8 + 1), np.uint8),
            np.zeros((*shape, kept)),
        )

    def extend(
        self, sweeps: int, heat: float, pool: Executor, report: Callable[[float], None]
    ) -> None:
        """Lengthen the record to at least ``sweeps``."""
        while sweeps > MAX_BATCHES * self.length:
            self._coarsen()
        new = self._blank(-((self.sweeps - sweeps) // self.length))
        self._advance(new, heat, pool, report)
        self.record = Record._make(
            np.concatenate([self.record[i], part], axis=1) for i, part in enumerate(new)
        )

    def _coarsen(self) -> None:
        """Join the batches in pairs. An odd one out, the oldest, goes with the warm-up."""
        self.length *= 2
        odd = self.record.sizes.shape[1] % 2
        first, second = (
            Record._make(part[:, odd + i :: 2] for part in self.record) for i in (0, 1)
        )
        kept = slice(1, None, 2) if self.length > MAX_KEPT else slice(None)
        self.record = Record(
            first.inside + second.inside,
            first.outside + second.outside,
            first.sizes + second.sizes,
            np.concatenate([first.models, second.models], axis=2)[:, :, kept],
            np.concatenate([first.log_weights, second.log_weights], axis=2)[:, :, kept],
        )


class CompiledChains(Chains):
    """Tempered chains that update one factorisation as terms come and go."""

    def __init__(
        self, layout: TermColumns, target: Target, rungs: int, generators: list[np.random.Generator]
    ) -> None:
        super().__init__(len(layout.forced), generators)
        self.layout, self.target, self._stop = layout, target, np.zeros(1, bool)
        self._spare = ChainState(*(part[0] for part in blank_models(layout, 1)))
        rungs = max(2, min(rungs, MAX_LADDER_BYTES // layout.data.nbytes))
        self.ladders = [
            self._start(rungs, rng, crowded=i % 2 == 1) for i, rng in enumerate(generators)
        ]

    def _start(self, rungs: int, rng: np.random.Generator, crowded: bool) -> Ladder:
        """Start far apart: from few terms, or from all that fit, where joint effects show."""
        terms = len(self.layout.forced)
        stack = blank_models(self.layout, rungs)
        energy = np.zeros(rungs)
        depth = np.diff(self.layout.parent_start)
        room = self.layout
        if can_interpolate(room.max_columns, self.target.n):
            # From a fit that nearly interpolates, a chain can take very long to find its way down.
            room = room._replace(max_columns=min(room.max_columns, int(self.target.n) // 4))
        for i in range(rungs):
            model = ChainState(*(part[i] for part in stack))
            rebuild(self.layout, model)
            chosen = rng.permutation(terms)[: terms if crowded else i]
            fill(room, model, chosen[np.argsort(depth[chosen], kind="stable")])
            energy[i] = self._look(model)[0] + self.target.penalty * model.counts[SIZE]
        powers, clock = np.exp2(-np.arange(rungs), dtype=np.float64), np.zeros(1, np.intp)
        # From the hottest down, so that one round can carry a discovery to the posterior. The two
        # mildest rungs cross most barriers, and get as many turns again as all the rungs.
        turns = np.array([*range(rungs - 1, 0, -1), *[2, 1] * ((rungs - 1) // 2)])
        scratch = np.zeros((3, terms))
        return Ladder(
            stack, powers, np.arange(rungs), turns, energy, clock, np.zeros(2), scratch, self._stop
        )

    def _look(self, model: ChainState) -> tuple[float, Floats]:
        gains = np.empty(len(model.inside))
        return look_around(self.layout, self.target, model, np.zeros(2), gains), gains

    def look(self, inside: Bools) -> tuple[float, Floats]:
        """Return a model's log weight, and the gain from flipping each term."""
        self._spare.inside[:] = inside
        return self._look(self._spare)

    @property
    def work(self) -> int:
        """Roughly the number of matrix entries updated so far, over all chains."""
        return sum(int(ladder.models.counts[:, WORK].sum()) for ladder in self.ladders)

    def _advance(
        self, new: Record, heat: float, pool: Executor, report: Callable[[float], None]
    ) -> None:
        def run(i: int) -> None:
            own, rng = Record._make(part[i] for part in new), self.generators[i]
            advance(self.layout, self.target, self.ladders[i], own, self.length, heat, rng)

        try:
            # No sweeps: this compiles in the main thread, which Ctrl-C can reach.
            nothing = Record._make(part[0, :0] for part in new)
            with announcing(advance, "the sampler"):
                advance(
                    self.layout, self.target, self.ladders[0], nothing, 1, heat, self.generators[0]
                )
            futures = [pool.submit(run, i) for i in range(len(self.ladders))]
            shown, running = 0.0, True
            while running:
                running = bool(wait(futures, timeout=0.1).not_done)
                share = new.sizes.sum() / (len(futures) * new.sizes.shape[1] * self.length)
                report(share - shown)
                shown = share
        except BaseException:
            self._stop[0] = True
            raise
        for future in futures:
            future.result()
