"""One variable's effects, averaged over some of the fitted rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.joint import Joint
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.posterior.simulation import Draws
from bayesreg._questions import controls, curves
from bayesreg._questions.comparisons import compare_values
from bayesreg._questions.grids import Grids, distinct, product, size, varying
from bayesreg._questions.nesting import Nesting
from bayesreg._questions.row_sums import row_sums
from bayesreg._questions.scales import Scale
from bayesreg._questions.targets import Rising, Targets, least, mean_orders, not_estimable
from bayesreg._questions.variables import Points

_LINK_COST = 4  # a row through a link takes about as long as four without


@dataclass(frozen=True, eq=False)
class Cell:
    """The fitted rows that have a setting's values of ``groups``, with its other values put in.

    With ``ratios``, an effect is the factor by which the average changes.
    """

    grids: Grids
    nesting: Nesting
    setting: Mapping[str, float]
    groups: Sequence[str]
    ratios: bool = False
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
        if (scale := variables.scale) is None or np.isnan(matrix).any():
            return linear
        return self._curved(scale, linear, settings, shares.toarray(), along=name)

    def contrasts(self, name: str) -> Targets:
        """Return each level's average difference from the baseline, or that of two numbers."""
        variables = self.grids.variables
        values = None if name in variables.levels else variables.usual(name)
        labels, settings, weights = compare_values(
            self.nesting, name, self.setting, self._moved(name), values
        )
        if not labels:
            return Targets((), np.zeros((0, self.grids.width)))
        sign = "/" if self.ratios else "-"
        names = tuple(f"{name}[{end} {sign} {start}{place}]" for start, end, place in labels)
        rows = self._averaged(settings, through=varying(settings))
        linear = Targets(names if values is None else (name,), product(weights, rows))
        if (scale := variables.scale) is None or self.doubts:
            return linear
        return self._curved(scale, linear, settings, weights)

    def _curved(
        self,
        scale: Scale,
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
        design, encoder = variables.design, variables.design.encoder
        if not self._inside().any():
            self.doubts.append(_no_rows)
            return Targets(linear.names, np.nan * linear.matrix)
        points, counts = self._background([n for n in variables.names if n not in settings])
        inside, control_cost = np.flatnonzero(self._inside()), controls.draw_cost(design)
        if not control_cost:  # rows that are alike have one η
            points, which = distinct(points, len(counts))
            counts = np.bincount(which, counts)
        shares = counts[:, None] / counts.sum()
        versions = [
            {**points, **{n: np.full(len(shares), values[j]) for n, values in settings.items()}}
            for j in range(size(settings))
        ]

        # Every row must be estimable. If the map is the same in all, the effect rises with it.
        layout = slice(len(encoder.kept))
        first, known, moving = grids.rows(versions[0]), [], []
        uniform = len(versions) == len(weights) + (along is None)  # nesting adds more versions
        for version in versions:
            x = first if version is versions[0] else grids.rows(version)
            moves = x - first if along is None else grids.rows(version, along)
            known.append(all(encoder.gaps.estimable(each[:, layout]).all() for each in (x, moves)))
            moving.append(moves.any(axis=0))
            own = moves[:, moving[-1]]
            uniform &= bool(np.allclose(own, own[0], rtol=1e-12, atol=0))
        lost, moved_by = (weights != 0) @ ~np.array(known), (weights != 0) @ np.array(moving)
        if lost.any():
            named = listing(np.array(linear.names)[lost])
            self.doubts.append(lambda names: not_estimable(names if lost.all() else named, encoder))

        def curved(draws: Draws) -> Floats:
            count = len(draws["coefficients"])
            beta = np.c_[
                np.zeros((count, layout.stop)), curves.drawn(encoder, draws), np.ones(count)
            ]
            beta[:, np.flatnonzero(encoder.kept)] = draws["coefficients"]

            def of_controls(rows: Ints) -> Floats:
                return controls.part_of_eta(design, draws, inside[rows])

            more = of_controls if control_cost else None
            levels, slopes = np.zeros((2, len(versions), count))
            for j, version in enumerate(versions):
                x = grids.rows(version)
                if along is None or self.ratios:
                    levels[j] = row_sums(scale.value, x, shares, beta, more)[0]
                if along is not None:
                    dx = shares * grids.rows(version, along)[:, moving[j]]
                    pulls = row_sums(scale.slope, x, dx, beta, more)
                    slopes[j] = np.vecdot(pulls.T, beta[:, moving[j]])
            if not self.ratios:
                found = product(weights, levels if along is None else slopes)
            elif along is None:
                found = (np.maximum(weights, 0) @ levels) / (np.maximum(-weights, 0) @ levels)
            else:
                found = np.exp((weights @ slopes) / (weights @ levels))
            # In a model that lacks the variable, there is exactly no effect.
            return np.where(moved_by @ (beta != 0).T, found, 1.0 if self.ratios else 0.0).T

        def orders(posterior: Joint) -> Floats:
            rows = (grids.rows(version)[:, layout][:, encoder.kept] for version in versions)
            found = least(weights, np.array([mean_orders(posterior, scale, x).min() for x in rows]))
            if along is None:
                return found
            # A slope is also as heavy-tailed as its coefficients.
            return np.minimum(found, linear.moments_below(posterior, encoder))

        key = (*self.setting.items(), tuple(self.groups), *varying(settings))
        rising = Rising(key, True) if uniform and scale.rising and not self.ratios else None
        return Targets(
            linear.names,
            np.where(lost[:, None], np.nan, linear.matrix),
            curved,
            _LINK_COST * len(versions) * len(shares) + control_cost,
            (rising,) * len(lost),
            orders,
            whole=bool(control_cost),
            skewed=self.ratios or scale.family is None,
            outer=scale.factor if self.ratios and uniform and scale.is_exponential else None,
        )


def _no_slope(names: str) -> Caution:
    return Caution(
        f"There is no slope for {names}: it is infinite in some row, or the variable acts only in "
        "steps. Use means, with at, to compare two of its values.",
        "no-slope",
    )


def _no_rows(names: str) -> Caution:
    return Caution(f"There are no fitted rows to average over: {names}.", "no-rows")
