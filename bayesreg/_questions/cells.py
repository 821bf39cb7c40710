"""One variable's effects, averaged over some of the fitted rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.families import Family
from bayesreg._core.joint import Joint
from bayesreg._data.blocks import CELLS
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._questions.grids import Grids, distinct, product, size
from bayesreg._questions.targets import Rising, Targets, least, mean_orders, not_estimable
from bayesreg._questions.variables import Points, as_text


@dataclass(frozen=True, eq=False)
class Cell:
    """The fitted rows that have a setting's values of ``groups``, with its other values put in."""

    grids: Grids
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

    def _averaged(self, changed: Points, **how: str) -> Floats:
        settings = {name: np.full(size(changed), value) for name, value in self.setting.items()}
        try:
            return self.grids.averaged(settings | dict(changed), self._background, **how)
        except LookupError:
            self.doubts.append(_no_rows)
            return np.full((size(changed), self.grids.width), np.nan)

    def slope(self, name: str) -> Targets:
        """Return the average slope along a numeric variable."""
        variables, matrix = self.grids.variables, self._averaged({}, slope=name)
        flat = not matrix.any() and variables.jumps(name)
        if not self.doubts and (flat or np.isnan(matrix).any()):
            self.doubts.append(
                lambda names: Caution(
                    f"There is no slope for {names}: it is infinite in some row, or the "
                    "variable acts only in steps. Use means, with at, to compare two of its "
                    "values.",
                    "no-slope",
                )
            )
            matrix[:] = np.nan
        if (family := variables.family) is None or np.isnan(matrix).any():
            return Targets((name,), matrix)
        return self._curved(family, Targets((name,), matrix), name, None)

    def contrasts(self, name: str) -> Targets:
        """Return the average difference of each of a factor's levels from the baseline."""
        variables = self.grids.variables
        levels, base = variables.levels[name], variables.baseline(name)
        weights = np.delete(np.eye(len(levels)) - np.eye(len(levels))[base], base, axis=0)
        names = tuple(
            f"{name}[{as_text(level)} - {as_text(levels[base])}]"
            for level in levels
            if level != levels[base]
        )
        linear = Targets(
            names, product(weights, self._averaged({name: variables.usual(name)}, through=name))
        )
        if (family := variables.family) is None or self.doubts:
            return linear
        return self._curved(family, linear, name, weights)

    def _curved(
        self, family: Family, linear: Targets, name: str, weights: Floats | None
    ) -> Targets:
        """Average on the response's scale: the slope, or else ``weights`` on the levels' means."""
        grids, variables = self.grids, self.grids.variables
        encoder, changed = variables.design.encoder, [name] * (weights is not None)
        free = [n for n in variables.names if n not in self.setting and n not in changed]
        if not self._inside().any():
            self.doubts.append(_no_rows)
            return Targets(linear.names, np.nan * linear.matrix)
        points, counts = self._background(free)
        points, which = distinct(points, len(counts))
        shares = np.bincount(which, counts) / counts.sum()
        points |= {n: np.full(len(shares), value) for n, value in self.setting.items()}
        versions = [points]
        if weights is not None:
            versions = [points | {name: np.full(len(shares), v)} for v in variables.usual(name)]

        def curved(draws: Floats) -> Floats:
            whole = np.zeros((len(draws), grids.width))
            whole[:, np.r_[encoder.kept, True]] = np.column_stack([draws, np.ones(len(draws))])
            found, step = np.zeros((len(versions), len(draws))), max(1, CELLS // 4 // len(draws))
            for total, version in zip(found, versions, strict=True):
                x = grids.rows(version)
                along = grids.rows(version, name) if weights is None else x
                for part in (slice(start, start + step) for start in range(0, len(x), step)):
                    eta = x[part] @ whole.T
                    if weights is None:
                        pull = (along[part].T * shares[part]) @ np.exp(family.log_slope(eta))
                        total += np.sum(pull * whole.T, axis=0)
                    else:
                        total += shares[part] @ family.mean(eta)
            return found.T if weights is None else product(weights, found).T

        def orders(posterior: Joint) -> Floats:
            rows = (grids.rows(version)[:, :-1][:, encoder.kept] for version in versions)
            each = np.array([mean_orders(posterior, family, x).min() for x in rows])
            if weights is None:  # a slope is also as heavy-tailed as its coefficients
                return np.minimum(each, linear.moments_below(posterior, encoder))
            return least(weights, each)

        # Every row must be estimable. If the map is the same in all, the effect rises with it.
        first, known, uniform = grids.rows(points if weights is None else versions[0]), [], True
        for version in versions:
            x = grids.rows(version)
            moves = x - first if weights is not None else grids.rows(version, name)
            used = np.vstack([x] if weights is not None else [x, moves])
            known.append(encoder.gaps.estimable(used[:, :-1]).all())
            uniform &= bool(np.allclose(moves, moves[0], rtol=1e-12, atol=0))
        lost = ~np.array(known) if weights is None else (weights != 0) @ ~np.array(known)
        if lost.any():
            own = listing(np.array(linear.names)[lost])
            self.doubts.append(lambda names: not_estimable(names if lost.all() else own, encoder))
        key = (*self.setting.items(), tuple(self.groups), *changed)
        rising = (Rising(key, True) if uniform else None,) * len(lost)
        matrix = np.where(lost[:, None], np.nan, linear.matrix)
        return Targets(linear.names, matrix, curved, len(versions) * len(shares), rising, orders)


def _no_rows(names: str) -> Caution:
    return Caution(f"There are no fitted rows to average over: {names}.", "no-rows")
