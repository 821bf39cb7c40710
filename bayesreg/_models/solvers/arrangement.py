"""Where each term's effects stand in the equations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from bayesreg._core.arrays import Floats, Ints
from bayesreg._models.terms.covariance import Covariance
from bayesreg._models.terms.effects import Effects


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The ``leading`` terms' effects fall into J unlinked ``levels``. The others are ``crossed``.

    A level holds s effects, its ``width``. Those of a term that is nested in the levels' factor
    take several ``slots`` of it. ``places`` has each term's (width, count) positions among the s J
    leading effects, or among the crossed ones.
    """

    leading: list[int]
    crossed: list[int]
    levels: int
    width: int
    n_crossed: int
    slots: dict[int, int]
    places: dict[int, Ints]

    @classmethod
    def best(cls, covariance: Covariance, columns: int, nest: bool) -> Self:
        """Let the largest factor lead or, if that is allowed and quicker, one with others in it."""
        effects, series = covariance.effects, covariance.times
        # Serial correlation between two levels would link their equations.
        factors = {
            term.key: term
            for term in effects
            if term.count > 1
            and (
                series is None or np.all(term.codes[series.steps[1]] == term.codes[series.steps[2]])
            )
        }
        plain = [cls._led_by(effects, factor, False) for factor in factors.values() or [None]]
        found = [min(plain, key=lambda each: each.n_crossed)]
        if nest and len(effects) > 1:
            found += [cls._led_by(effects, factor, True) for factor in factors.values()]
        return min(found, key=lambda each: each.absorbing(columns) + each.factoring(columns))

    @classmethod
    def _led_by(cls, effects: Sequence[Effects], factor: Effects | None, nest: bool) -> Self:
        levels, width, n_crossed, slots, places = factor.count if factor else 0, 0, 0, {}, {}
        for j, term in enumerate(effects if factor else ()):
            assert factor is not None
            level = np.arange(term.count)
            if term.key != factor.key:
                level[:], level[term.codes] = 0, factor.codes
                if not nest or term.is_flat or np.any(level[term.codes] != factor.codes):
                    continue
            order = np.argsort(level, kind="stable")
            slot = (np.arange(term.count) - np.searchsorted(level[order], level[order]))[
                order.argsort()
            ]
            slots[j] = int(slot.max()) + 1
            places[j] = (width + slots[j] * np.arange(term.width)[:, None] + slot) * levels + level
            width += slots[j] * term.width
        # The largest stands first. Terms with one level are dense, like [X y] after them.
        crossed = [j for j in range(len(effects)) if j not in slots]
        crossed.sort(key=lambda j: -effects[j].count)
        for j in crossed:
            size = effects[j].width * effects[j].count
            places[j] = n_crossed + np.arange(size).reshape(effects[j].width, -1)
            n_crossed += size
        return cls(list(slots), crossed, levels, width, n_crossed, slots, places)

    def absorbing(self, columns: int) -> float:
        """Return roughly the nanoseconds to eliminate the leading effects, in dense arrays."""
        s, size = self.width, self.n_crossed + columns
        return self.levels * s * (10 + 2 * s**2 + size * (2 * s + size / 20))

    def factoring(self, columns: int) -> float:
        """Return the same for the rest."""
        size = self.n_crossed + columns
        return 1000 + 8 * size**2 + size**3 / 60

    def indicators(self, effects: Sequence[Effects], rows: int) -> sparse.csr_array:
        """Return Z for the leading effects, and then for the crossed ones of several levels."""
        lead, values, places = self.width * self.levels, [np.zeros((rows, 0))], []
        grouped = [j for j in self.crossed if effects[j].count > 1]
        for j in self.leading + grouped:
            values.append(effects[j].z)
            places.append(self.places[j].T[effects[j].codes] + (lead if j in grouped else 0))
        z, columns = np.hstack(values), np.hstack([values[0].astype(np.intp), *places])
        shape = rows, lead + sum(self.places[j].size for j in grouped)
        return sparse.csr_array(
            (z.ravel(), columns.ravel(), z.shape[1] * np.arange(rows + 1)), shape
        )

    def loadings(self, codes: Sequence[Ints], z: Sequence[Floats]) -> Iterator[tuple[Ints, Floats]]:
        """Yield r new rows' leading levels, or -1, with their (r, s) loadings on them.

        There are several if a row's terms lie in different levels.
        """
        if not self.leading:
            return
        level, loads = np.full(r := len(codes[0]), -1), np.zeros((r, self.width))
        for j in self.leading:
            rows = np.flatnonzero((codes[j] >= 0) & z[j].any(axis=1))
            columns, own = np.divmod(self.places[j][:, codes[j][rows]], self.levels)
            if np.any((level[rows] >= 0) & (level[rows] != own[0])):
                yield level, loads
                level, loads = np.full(r, -1), np.zeros((r, self.width))
            level[rows], loads[rows, columns] = own[0], z[j][rows].T
        yield level, loads
