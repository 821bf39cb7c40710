"""Chains that refit each model that they propose. They serve any class of models."""

from collections.abc import Callable
from concurrent.futures import Executor
from math import exp

import numpy as np

from bayesreg._averaging.mcmc.chains import Chains
from bayesreg._averaging.mcmc.moves import MAX_LOG_ODDS, Record
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._core.arrays import Bools, Floats

# Looking a model up and refitting one, in the compiled sampler's units of work.
_LOOKUP_WORK, _REFIT_WORK = 5_000, 500_000
# A batch costs little more than one model, so the next few proposals are scored with it.
_AHEAD = 8


class RefittedChains(Chains):
    """Gibbs sweeps over the terms, with swaps. A model is a whole number with a bit for each term.

    ``weigh`` gives the log weights, prior included, of rows of booleans. ``cost`` is how many
    times dearer than usual a refit is.
    """

    def __init__(
        self,
        space: Subsets,
        weigh: Callable[[Bools], Floats],
        cost: int,
        generators: list[np.random.Generator],
    ) -> None:
        super().__init__(len(space.terms), generators)
        self._space, self._weigh, self._cost, self._work = space, weigh, cost, 1
        self._free: list[int] = np.flatnonzero(~space.forced).tolist()
        self._known: dict[int, float] = {}
        self._models = [self._start(rng, crowded=i % 2 == 1) for i, rng in enumerate(generators)]

    def _start(self, rng: np.random.Generator, crowded: bool) -> int:
        """Start far apart: from the forced terms, or from all that fit."""
        model, parents = self._space.forced.copy(), self._space.parents
        for term in sorted(rng.permutation(self._free), key=lambda t: len(parents[t])):
            model[term] = crowded
            model[term] &= self._space.allows(model[None])[0]
        return _number(model)

    @property
    def work(self) -> int:
        """The cost so far."""
        return self._work

    def _bytes(self, model: int) -> bytes:
        return model.to_bytes(self.terms // 8 + 1, "little")

    def _rows(self, models: list[int]) -> Bools:
        packed = np.frombuffer(b"".join(map(self._bytes, models)), np.uint8)
        bits = np.unpackbits(packed.reshape(len(models), -1), 1, self.terms, bitorder="little")
        return bits.view(bool)

    def _learn(self, models: list[int]) -> None:
        if new := [model for model in models if model not in self._known]:
            rows, weights = self._rows(new), np.full(len(new), -np.inf)
            if (allowed := self._space.allows(rows)).any():
                weights[allowed] = self._weigh(rows[allowed])
            self._known.update(zip(new, weights.tolist(), strict=True))
            self._work += _REFIT_WORK * self._cost * int(allowed.sum())

    def look(self, inside: Bools) -> tuple[float, Floats]:
        """Return a model's log weight, and the gain from flipping each term."""
        models = [model := _number(inside), *(model ^ 1 << term for term in range(self.terms))]
        self._learn(models)
        own, *others = (self._known[each] for each in models)
        return own, np.array(others) - own

    def _sweep(self, model: int, rng: np.random.Generator, sides: list[list[float]]) -> int:
        """Update each term, adding its probabilities of being out and in to ``sides``."""
        known, free = self._known, self._free
        self._learn([model])
        for place, (term, u) in enumerate(zip(free, rng.random(len(free)).tolist(), strict=True)):
            if (other := model ^ 1 << term) not in known:
                self._learn([model ^ 1 << later for later in free[place : place + _AHEAD]])
            odds, side = exp(min(known[other] - known[model], MAX_LOG_ODDS)), model >> term & 1
            sides[side][term] += 1 / (1 + odds)
            sides[1 - side][term] += odds / (1 + odds)
            model = other if u * (1 + odds) < odds else model
        # At the size limit only swaps can move. They keep the size, so their number may use it.
        size = model.bit_count()
        for a, b, u in rng.random((size if size == self._space.max_size else 2, 3)).tolist():
            out, inside = ([t for t in free if model >> t & 1 == side] for side in (0, 1))
            if out and inside:
                other = model ^ 1 << out[int(a * len(out))] ^ 1 << inside[int(b * len(inside))]
                self._learn([other])
                model = other if u < exp(min(known[other] - known[model], 0)) else model
        self._work += _LOOKUP_WORK * (len(free) + 8)
        return model

    def _advance(
        self, new: Record, heat: float, pool: Executor, report: Callable[[float], None]
    ) -> None:
        chains, batches, kept = new.log_weights.shape
        for chain, batch in np.ndindex(chains, batches):
            model, sides = self._models[chain], [[0.0] * self.terms for _ in range(2)]
            path = [
                model := self._sweep(model, self.generators[chain], sides)
                for _ in range(self.length)
            ]
            self._models[chain], spaced = (
                model,
                path[self.length // kept - 1 :: self.length // kept],
            )
            new.outside[chain, batch], new.inside[chain, batch] = sides
            new.inside[chain, batch, self._space.forced] = self.length
            np.add.at(new.sizes[chain, batch], [each.bit_count() for each in path], 1)
            bits = np.packbits(self._rows(spaced), axis=1)
            new.models[chain, batch, :, : bits.shape[1]] = bits
            new.log_weights[chain, batch] = [self._known[each] for each in spaced]
            report(1 / (chains * batches))


def _number(model: Bools) -> int:
    return int.from_bytes(np.packbits(model, bitorder="little").tobytes(), "little")
