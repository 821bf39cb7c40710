"""The workings of a least-squares fit, plain or penalised."""

import numbers
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_choice
from bayesreg._core.refinement import refine
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import solve_models
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.cautions import Caution, coded
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.penalties import penalised_trace, solve_penalised
from bayesreg._fitting.predictor import ClassicalFit, Forecast, Predictor
from bayesreg._fitting.ridge import TUNINGS, Tuner
from bayesreg._fitting.smoother import Smoother
from bayesreg._models.diagnostics.examine import least_squares_cautions
from bayesreg._models.exact import conflict as cautions
from bayesreg._models.exact.extreme_rows import Remainders, hat_values
from bayesreg._models.method import pass_seconds
from bayesreg._models.posterior.leave_one_out import CANCELLED, check_rows
from bayesreg._models.results import LeftOut
from bayesreg._models.solvers.aliasing import check_rank

_ALWAYS_REFINED, _NEVER_REFINED = 10**5, 5 * 10**7  # cells in the design


@dataclass(frozen=True)
class Penalisation:
    """Which penalty to apply, or how to choose it."""

    ridge: float | str = 0.0
    penalty: float = 0.0
    norm: float = 1.0
    penalise_intercept: bool = False
    folding: Folding = field(default_factory=Folding)

    def __post_init__(self) -> None:
        limits = {"ridge": (0, 1e300), "penalty": (0, 1e300), "norm": (1, 100)}
        if isinstance(self.ridge, str):
            object.__setattr__(self, "ridge", check_choice("ridge criterion", self.ridge, TUNINGS))
            del limits["ridge"]
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
                most = f" and at most {high:g}" if name == "norm" else ""
                raise BayesregError(
                    f"{name} must be a finite number, at least {low}{most}; got {value!r}."
                )
        if self.ridge and self.penalty:
            raise BayesregError("Give ridge or penalty, not both.")
        folding = self.folding
        if self.ridge != "kfold" and (folding.groups is not None or str(folding.folds) != "auto"):
            raise BayesregError(
                "folds and groups would be ignored, since they only choose a penalty by "
                "ridge='kfold'. Use that, or give them to assess."
            )

    def smoother(self, design: Design) -> Smoother:
        """Return the factorisation of the columns that are penalised."""
        return Smoother(design.factor, design.encoder.has_intercept and not self.penalise_intercept)


UNPENALISED = Penalisation()


@dataclass(frozen=True, eq=False)
class PointEstimate(Predictor):
    """Coefficients that minimise a sum of squares. See `LeastSquares` for what members mean."""

    data: Design
    how: Penalisation
    coefficients: Floats
    unit_variances: Floats
    rss: float
    parameters: float
    ridge: float
    accuracy: Accuracy = CLOSED_FORM
    warnings: tuple[Caution, ...] = ()

    @classmethod
    def of(cls, design: Design, how: Penalisation = UNPENALISED) -> Self:
        """Fit the rows, tuning the ridge penalty if that is asked for."""
        if not how.ridge and not how.penalty:
            return cls._plain(design, how)
        smoother = how.smoother(design)
        if how.penalty:
            return cls._p_norm(design, how, smoother)
        ridge, notes = how.ridge, []
        if isinstance(ridge, str):
            tuner = Tuner(design, smoother, how.folding)
            ridge = tuner.best(ridge)
            if not tuner.grid[1] < ridge < tuner.grid[-2]:
                extent = "no" if ridge <= tuner.grid[1] else "complete"
                notes += coded(
                    end_of_range=f"The criterion has no optimum short of {extent} shrinkage, so "
                    "the penalty is the end of the range tried. See ridge_path, or try another "
                    "criterion."
                )
        at = np.array([ridge], float)
        estimates = smoother.coefficients(at)[:, 0], smoother.unit_variances(ridge)
        rss, trace = float(smoother.rss(at)[0]), float(smoother.trace(at)[0])
        return cls(design, how, *estimates, rss, trace, ridge, warnings=tuple(notes))

    @classmethod
    def _plain(cls, design: Design, how: Penalisation) -> Self:
        check_rank(design, "add a ridge penalty")
        factor, centred = design.factor, design.encoder.has_intercept
        size = len(design.encoder.names)
        found = solve_models(factor, np.arange(size)[None], centred)
        coefficients = Smoother(factor, centred).with_intercept(found.coefficients[0])
        root, rss = found.root[0], float(found.rss[0])
        if centred:
            top = np.r_[factor.weight**-0.5, -factor.means[1:-1] @ root]
            root = np.vstack([top, np.pad(root, [(0, 0), (1, 0)])])
        cells = design.summary.n_rows * size
        if design.has_rows and cells <= (
            _NEVER_REFINED if found.error[0] > 1e-12 else _ALWAYS_REFINED
        ):
            rows = design.rows
            weights = rows.precision * rows.counts
            coefficients, refined = refine(
                rows.x, rows.target, weights, coefficients, lambda g: root @ (root.T @ g)
            )
            rss = refined if rss else 0.0
        notes = (*cautions.near_aliases(design), *cautions.rounding(found))
        variances = np.sum(root**2, axis=1)
        return cls(design, how, coefficients, variances, rss, size, 0.0, CLOSED_FORM, notes)

    @classmethod
    def _p_norm(cls, design: Design, how: Penalisation, smoother: Smoother) -> Self:
        x, y = smoother.system
        slopes, gap = solve_penalised(x, y, how.penalty, how.norm)
        coefficients = smoother.with_intercept(slopes)
        stalled = coded(
            stalled=f"The solver stopped with the objective up to {gap:.1g} of itself above the "
            "minimum. Scale the columns, as in scale(x), or raise the penalty."
        )
        unknown, rss = np.full(len(coefficients), np.nan), float(np.sum((y - x @ slopes) ** 2))
        trace = smoother.centred + penalised_trace(x, slopes, how.penalty, how.norm)
        way = Accuracy("approximate", "iterative solver; as a relative duality gap", gap)
        notes = tuple(stalled) if gap > 1e-6 else ()
        return cls(design, how, coefficients, unknown, rss, trace, 0.0, way, notes)

    def refit(self, design: Design) -> Self:
        """Return the same fit of other rows, tuned afresh."""
        return self.of(design, self.how)

    @property
    def design(self) -> Design:
        """The data that it was fitted to."""
        return self.data

    @property
    def method(self) -> str:
        """The penalty, or how it was chosen."""
        how = self.how
        if how.penalty:
            return f"penalty {how.penalty:g}, norm {how.norm:g}"
        if isinstance(how.ridge, str):
            return f"ridge by {how.ridge}"
        return f"ridge {how.ridge:g}" if how.ridge else "least squares"

    @property
    def needs_full_rank(self) -> bool:
        """Whether there is no penalty."""
        return not (self.ridge or self.how.penalty)

    @property
    def sigma(self) -> float:
        """The residual sd; NaN if no residual is left."""
        df = self.data.summary.n - self.parameters
        return float(np.sqrt(self.rss / df)) if df > 1e-9 else np.nan

    def seconds(self, densities: bool = False) -> float:
        """Return roughly the time to refit it."""
        searches = self.how.penalty or isinstance(self.how.ridge, str)
        return (2e-3 + pass_seconds(self.data)) * (10 if searches else 1)

    def mean(self, rows: Rows) -> Floats:
        """Return the point predictions."""
        return rows.x @ self.coefficients + (0 if rows.offset is None else rows.offset)

    def forecast(self, rows: Rows) -> Forecast:
        """Predict complete rows, with the maximum-likelihood noise."""
        mean = self.mean(rows)
        sd = np.sqrt((self.rss / self.data.summary.n or np.nan) / rows.precision)
        return Forecast(mean, lambda y: StudentT(np.inf).logpdf((y - mean) / sd) - np.log(sd))

    def classical_fit(self) -> ClassicalFit:
        """Return this fit itself."""
        return ClassicalFit(self.parameters, np.nan, self.rss, self, self.accuracy)

    def leave_one_out(self) -> LeftOut:
        """Apply eᵢ / (1 - Sᵢᵢ), with the smoother's own leverages and its penalty held fixed."""
        design, rows, blocks = self.data, self.data.rows, Blocks.of(self.data, None)
        check_rows(design, 2)
        if self.how.penalty:
            raise BayesregError(
                "A p-norm penalty is not a linear smoother, so leave-one-out has no closed form. "
                "Use folds, such as folds='loo'."
            )
        if self.ridge:
            at = np.array([self.ridge])
            leverage = blocks.map(partial(self.how.smoother(design).leverages, ridges=at))[:, 0]
        else:
            columns = np.arange(blocks.width)[None]
            solved = solve_models(design.factor, columns, design.encoder.has_intercept)
            leverage = blocks.map(partial(hat_values, design, solved))
        residual, extreme = rows.target - rows.x @ self.coefficients, leverage > 1 - CANCELLED
        error = residual / np.where(extreme, np.nan, 1 - leverage)
        fixed, remainders = replace(self.how, ridge=self.ridge, folding=Folding()), Remainders(rows)
        for row in np.flatnonzero(extreme).tolist():
            with suppress(BayesregError):  # only this row determines some coefficient
                others = self.of(Design(design.encoder, design.summary, remainders[row]), fixed)
                error[row] = rows.target[row] - rows.x[row] @ others.coefficients
        tuned = coded(
            tuned_on_all="Leave-one-out keeps the ridge penalty that was tuned on all the rows, so "
            "it is optimistic. Cross-validation by folds tunes it afresh."
        )
        notes = tuple(tuned) if isinstance(self.how.ridge, str) else ()
        return LeftOut(residual, leverage, error, cautions=notes)

    @cached_property
    def cautions(self) -> list[Caution]:
        """All the reasons for care."""
        return [*self.data.cautions, *self.warnings, *least_squares_cautions(self.data)]


def unpenalised(design: Design) -> PointEstimate | None:
    """Return the least-squares fit of every column, if the rows determine it."""
    try:
        return PointEstimate.of(design)
    except BayesregError:
        return None
