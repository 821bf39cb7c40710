"""One variable's effects, averaged over some of the fitted rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.families import Family
from bayesreg._core.joint import Joint
from bayesreg._data.design.blocks import CELLS
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._questions.comparisons import compare_values
from bayesreg._questions.grids import Grids, distinct, product, size, varying
from bayesreg._questions.nesting import Nesting
from bayesreg._questions.targets import Rising, Targets, least, mean_orders, not_estimable
from bayesreg._questions.variables import Points


@dataclass(frozen=True, eq=False)
class Cell:
    """The fitted rows that have a setting's values of ``groups``, with its other values put in."""

    grids: Grids
    nesting: Nesting
    setting: Mapping[str, float]
    groups: Sequence[str]
    doubts: list[Callable[[str], Caution]] = field(default_factory=list)

    def _inside(self) -> Bools:
        variables = self.grids.variables
        each = [variables.observed(name) == self.setting[name] for name in self.groups]
        return np.all([variables.counts > 0, *each], axis=0)

    def _background(self, names: Sequence[str]) -> tuple[Points, Floats]:
        variables, inside = self.grids.variables, self._inside()
        if not inside.any():
            raise LookupError
        return {name: variables.observed(name)[inside] for name in names}, variables.counts[inside]

    def _averaged(self, settings: Points, **how: Any) -> Floats:
        try:
            return self.grids.averaged(settings, self._background, **how)
        except LookupError:
            self.doubts.append(_no_rows)
            return np.full((size(settings), self.grids.width), np.nan)

    def _moved(self, *names: str) -> list[str]:
        """Return the nested factors that cannot keep their observed levels if these are set."""
        return self.nesting.related([*names, *(n for n in self.setting if n not in self.groups)])

    def slope(self, name: str) -> Targets:
        """Return the average slope along a numeric variable."""
        variables, own = self.grids.variables, {n: np.array([v]) for n, v in self.setting.items()}
        settings, shares = self.nesting.complete(own, self._moved(), by_rows=True)
        matrix = product(shares, self._averaged(settings, slope=name))
        flat = not matrix.any() and variables.jumps(name)
        if not self.doubts and (flat or np.isnan(matrix).any()):
            self.doubts.append(_no_slope)
            matrix[:] = np.nan
        linear = Targets((name,), matrix)
        if (family := variables.family) is None or np.isnan(matrix).any():
            return linear
        return self._curved(family, linear, settings, shares.toarray(), along=name)

    def contrasts(self, name: str) -> Targets:
        """Return each level's average difference from the baseline, or that of 1 from 0."""
        variables = self.grids.variables
        values = None if name in variables.levels else np.array([0.0, 1.0])
        labels, settings, weights = compare_values(
            self.nesting, name, self.setting, self._moved(name), values
        )
        if not labels:
            return Targets((), np.zeros((0, self.grids.width)))
        names = tuple(f"{name}[{end} - {start}{place}]" for start, end, place in labels)
        rows = self._averaged(settings, through=varying(settings))
        linear = Targets(names if values is None else (name,), product(weights, rows))
        if (family := variables.family) is None or self.doubts:
            return linear
        return self._curved(family, linear, settings, weights)

    def _curved(
        self,
        family: Family,
        linear: Targets,
        settings: Points,
        weights: Floats,
        along: str | None = None,
    ) -> Targets:
        """Put r effects on the response's scale.

        At each of m settings the mean response, or else its slope ``along`` a variable, is
        averaged over the rows. The (r, m) ``weights`` combine those averages.
        """
        grids, variables = self.grids, self.grids.variables
        encoder = variables.design.encoder
        if not self._inside().any():
            self.doubts.append(_no_rows)
            return Targets(linear.names, np.nan * linear.matrix)
        points, counts = self._background([n for n in variables.names if n not in settings])
        points, which = distinct(points, len(counts))
        shares = np.bincount(which, counts) / counts.sum()
        versions = [
            points | {name: np.full(len(shares), values[j]) for name, values in settings.items()}
            for j in range(size(settings))
        ]

        def curved(draws: Floats) -> Floats:
            whole = np.zeros((len(draws), grids.width))
            whole[:, np.r_[encoder.kept, True]] = np.column_stack([draws, np.ones(len(draws))])
            found, step = np.zeros((len(versions), len(draws))), max(1, CELLS // 4 // len(draws))
            for total, version in zip(found, versions, strict=True):
                x = grids.rows(version)
                dx = x if along is None else grids.rows(version, along)
                for part in (slice(start, start + step) for start in range(0, len(x), step)):
                    eta = x[part] @ whole.T
                    if along is None:
                        total += shares[part] @ family.mean(eta)
                    else:
                        pull = (dx[part].T * shares[part]) @ np.exp(family.log_slope(eta))
                        total += np.sum(pull * whole.T, axis=0)
            return product(weights, found).T

        def orders(posterior: Joint) -> Floats:
            rows = (grids.rows(version)[:, :-1][:, encoder.kept] for version in versions)
            found = least(
                weights, np.array([mean_orders(posterior, family, x).min() for x in rows])
            )
            if along is None:
                return found
            # A slope is also as heavy-tailed as its coefficients.
            return np.minimum(found, linear.moments_below(posterior, encoder))

        # Every row must be estimable. If the map is the same in all, the effect rises with it.
        first, known = grids.rows(versions[0]), []
        uniform = len(versions) == len(weights) + (along is None)  # nesting adds more versions
        for version in versions:
            x = grids.rows(version)
            moves = x - first if along is None else grids.rows(version, along)
            used = x if along is None else np.vstack([x, moves])
            known.append(encoder.gaps.estimable(used[:, :-1]).all())
            uniform &= bool(np.allclose(moves, moves[0], rtol=1e-12, atol=0))
        lost = (weights != 0) @ ~np.array(known)
        if lost.any():
            own = listing(np.array(linear.names)[lost])
            self.doubts.append(lambda names: not_estimable(names if lost.all() else own, encoder))
        key = (*self.setting.items(), tuple(self.groups), *varying(settings))
        rising = (Rising(key, True) if uniform else None,) * len(lost)
        matrix = np.where(lost[:, None], np.nan, linear.matrix)
        return Targets(linear.names, matrix, curved, len(versions) * len(shares), rising, orders)


def _no_slope(names: str) -> Caution:
    return Caution(
        f"There is no slope for {names}: it is infinite in some row, or the variable acts only in "
        "steps. Use means, with at, to compare two of its values.",
        "no-slope",
    )


def _no_rows(names: str) -> Caution:
    return Caution(f"There are no fitted rows to average over: {names}.", "no-rows")
