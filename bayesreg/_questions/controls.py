"""What controls mean for a question. They act on the response, but have no coefficients."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.dependence import Varying
from bayesreg._data.design.design import Design
from bayesreg._data.tables.variables import Variable
from bayesreg._models.posterior.simulation import Draws, linear_predictor
from bayesreg._models.terms.effects import effects_name
from bayesreg._questions.grids import Background, product, size
from bayesreg._questions.variables import Variables


def _controls(design: Design) -> list[Varying]:
    return design.encoder.dependence.controls if design.encoder.dependence else []


def controlled(design: Design) -> set[str]:
    """Return the variables that the controls read."""
    terms = _controls(design)
    each = [*(f for t in terms for f in t.grouping.factors)]
    each += [v.expression for t in terms for v in t.inputs.values()]
    return {name for expression in each for name in expression.variables}


def refuse_controlled(design: Design, names: Iterable[str]) -> None:
    """Refuse to vary a variable that a control reads too."""
    for name in sorted(controlled(design).intersection(names)):
        raise BayesregError(
            f"{name} also acts through a control, whose part cannot be counted in an effect or a "
            "mean. Move that control into the formula."
        )


class WithControls(Variables):
    """The predictors, and the variables that the controls read."""

    @cached_property
    def inputs(self) -> dict[str, Variable]:
        """The expressions of the terms, the offset and the controls, by code."""
        found = dict(Variables(self.design).inputs)
        for term in _controls(self.design):
            factors = zip(term.grouping.factors, term.grouping.levels, strict=True)
            found |= {factor.code: Variable(factor, levels) for factor, levels in factors}
            found |= term.inputs
        return found

    def mean(self, name: str) -> float:
        """Return a numeric variable's mean, which a control that is that variable has kept."""
        own = [t.centre[0] for t in _controls(self.design) if self._plain(t) == name]
        return float(own[0]) if own else super().mean(name)

    def _plain(self, term: Varying) -> str | None:
        """Return the numeric variable that a control is, if it is no more than that."""
        roots = [variable.expression.root for variable in term.inputs.values()]
        if term.grouping.factors or len(roots) > 1 or roots[0].kind != "column":
            return None
        return None if roots[0].value in self.levels else roots[0].value

    @property
    def displaced(self) -> list[Varying]:
        """The controls that a marginal mean holds elsewhere than the intercept does."""
        return [term for term in _controls(self.design) if not self._plain(term)]

    def _shares(self, term: Varying, background: Background) -> Floats:
        """Return the weight of each of a control's levels. Combinations without rows have none."""
        shares = np.ones(len(term.grouping))
        for factor, levels, cells in zip(
            term.grouping.factors, term.grouping.levels, term.grouping.cells.T, strict=True
        ):
            points, weights = background(factor.variables)
            codes = self.values(factor.code, points).astype(np.intp)
            shares *= np.bincount(codes, weights, len(levels))[cells]
        if not shares.any():
            raise BayesregError(
                f"The control {term.code} has no rows where the means are taken. Make it a column "
                "of the data, so that its levels count equally."
            )
        return shares / shares.sum()

    def shift(self, background: Background) -> Callable[[Mapping[str, Floats]], Floats] | None:
        """Return what takes draws of the intercept to the controls' mean over a grid, if any does.

        The intercept is at a factor's first level and at the mean of every other control's column.
        That of log(z) is not log of the mean of z, where the grid has it.
        """
        found = dict[str, Floats]()
        for term in self.displaced:
            points, weights = background(self.read_by(term.inputs))
            values = {code: self.values(code, points) for code in term.inputs}
            means = product(weights / weights.sum(), term.layout.fill(values, size(points)))
            shares = self._shares(term, background)
            shares[0] *= not term.baseline
            for name, gap in zip(term.names, means - term.centre, strict=True):
                found |= {effects_name(name): gap * shares} if gap else {}
        if not found:
            return None
        return lambda draws: np.sum([draws[name] @ own for name, own in found.items()], axis=0)


def draw_cost(design: Design) -> int:
    """Return the rows that take as long as one draw of the controls' effects; 0 if none is."""
    if not _controls(design):
        return 0
    levels = sum(len(term.grouping) for term in _controls(design))
    return 10 * (len(design.rows) if design.encoder.schema.family else levels)


def part_of_eta(design: Design, draws: Draws, positions: Ints) -> Floats:
    """Return what the controls add to η in some fitted rows, (rows, s)."""
    own = without_groups(design, draws) | {"coefficients": np.zeros_like(draws["coefficients"])}
    return linear_predictor(design, own, replace(design.rows.take(positions), offset=None)).T


def without_groups(design: Design, draws: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return the draws with the controls' effects, and not those of group terms."""
    kept = [effects_name(name) for term in _controls(design) for name in term.names]
    return {name: draws[name] for name in ["coefficients", *kept]}
