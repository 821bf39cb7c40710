"""Least squares and maximum likelihood, plain or penalised."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.options import SEED, check_choice
from bayesreg._core.refinement import refine
from bayesreg._core.subsets import max_log_likelihood, solve_models
from bayesreg._data.blocks import Blocks
from bayesreg._data.design import Design, build_design
from bayesreg._data.rows import Rows
from bayesreg._data.source import Data
from bayesreg._display.formats import reproducing
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.penalties import penalised_trace, solve_penalised
from bayesreg._fitting.ridge import CRITERIA, Tuner
from bayesreg._fitting.smoother import Smoother
from bayesreg._models.linear import cautions
from bayesreg._models.linear.aliasing import check_rank

_ALWAYS_REFINED, _NEVER_REFINED = 10**5, 5 * 10**7  # cells in the design


@within_memory
def least_squares(
    formula: str,
    data: Data,
    *,
    ridge: float | str = 0.0,
    penalty: float = 0.0,
    norm: float = 1.0,
    penalise_intercept: bool = False,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    folds: Any = "auto",
    groups: Any = None,
    seed: int = SEED,
) -> "LeastSquares":
    """Minimise the residual sum of squares, plus ``ridge`` Σβ² or ``penalty`` Σ|β|^``norm``.

    A penalty acts on the columns as they are. Write ``scale(x)`` to treat them alike.

    Parameters
    ----------
    formula, data, weights, frequencies, offset, functions
        As in `fit`.
    ridge : float or {"loo", "gcv", "kfold", "evidence"}
        The ridge penalty, or the criterion that chooses it.
    penalty : float
        The weight of a p-norm penalty.
    norm : float
        Its p, at least 1. The default is the lasso.
    penalise_intercept : bool
        If so, ridge at σ²/sd² is the posterior mean under the prior ``normal``.
    folds, groups, seed
        For ``ridge="kfold"``, as in `assess`.

    Returns
    -------
    LeastSquares
    """
    if not isinstance(formula, str):
        raise BayesregError("least_squares takes one formula, as text.")
    method = Method(
        ridge, penalty, norm, bool(penalise_intercept), Folding(folds, groups, seed).reading(data)
    )
    design = build_design(
        formula, data, weights=weights, frequencies=frequencies, offset=offset, functions=functions
    )
    result = LeastSquares._of(design, method)
    for caution in result._numerical:
        warn(caution)
    return result


@dataclass(frozen=True)
class Method:
    """Which penalty to apply, or how to choose it."""

    ridge: float | str = 0.0
    penalty: float = 0.0
    norm: float = 1.0
    penalise_intercept: bool = False
    folding: Folding = field(default_factory=Folding)

    def __post_init__(self) -> None:
        limits = {"ridge": (0, 1e300), "penalty": (0, 1e300), "norm": (1, 100)}
        if isinstance(self.ridge, str):
            object.__setattr__(self, "ridge", check_choice("ridge criterion", self.ridge, CRITERIA))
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


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares(Result):
    """A point estimate, as `least_squares` returns it.

    Attributes
    ----------
    rss : float
        The weighted residual sum of squares.
    effective_parameters : float
        The number of coefficients, or tr(S) under a penalty.
    ridge : float
        The ridge penalty, given or chosen.
    accuracy : Accuracy
    """

    _design: Design
    _method: Method
    _coefficients: Floats
    _unit_variances: Floats
    rss: float
    effective_parameters: float
    ridge: float
    accuracy: Accuracy = CLOSED_FORM
    _numerical: tuple[str, ...] = ()

    @classmethod
    def _of(cls, design: Design, method: Method | None = None) -> Self:
        method = method or Method()
        if not method.ridge and not method.penalty:
            return cls._plain(design, method)
        smoother = Smoother(
            design.factor, design.encoder.has_intercept and not method.penalise_intercept
        )
        if method.penalty:
            return cls._p_norm(design, method, smoother)
        ridge, notes = method.ridge, []
        if isinstance(ridge, str):
            tuner = Tuner(design, smoother, method.folding)
            ridge = tuner.best(ridge)
            if not tuner.grid[1] < ridge < tuner.grid[-2]:
                extent = "no" if ridge <= tuner.grid[1] else "complete"
                notes.append(
                    f"The criterion has no optimum short of {extent} shrinkage, so the penalty is "
                    "the end of the range tried. See ridge_path, or try another criterion."
                )
        at = np.array([ridge], float)
        estimates = smoother.coefficients(at)[:, 0], smoother.unit_variances(ridge)
        return cls(
            design,
            method,
            *estimates,
            float(smoother.rss(at)[0]),
            float(smoother.trace(at)[0]),
            ridge,
            _numerical=tuple(notes),
        )

    @classmethod
    def _plain(cls, design: Design, method: Method) -> Self:
        check_rank(design, "add a ridge penalty")
        factor, size, centred = (
            design.factor,
            len(design.encoder.names),
            design.encoder.has_intercept,
        )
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
            weights = rows.precision * (1 if rows.frequencies is None else rows.frequencies)
            coefficients, refined = refine(
                rows.x, rows.target, weights, coefficients, lambda g: root @ (root.T @ g)
            )
            rss = refined if rss else 0.0
        notes = (*cautions.near_aliases(design), *cautions.rounding(found))
        variances = np.sum(root**2, axis=1)
        return cls(design, method, coefficients, variances, rss, size, 0.0, CLOSED_FORM, notes)

    @classmethod
    def _p_norm(cls, design: Design, method: Method, smoother: Smoother) -> Self:
        x, y = smoother.system
        slopes, gap = solve_penalised(x, y, method.penalty, method.norm)
        coefficients = smoother.with_intercept(slopes)
        stalled = (
            f"The solver stopped with the objective up to {gap:.1g} of itself above the minimum. "
            "Scale the columns, as in scale(x), or raise the penalty."
        )
        return cls(
            design,
            method,
            coefficients,
            np.full(len(coefficients), np.nan),
            float(np.sum((y - x @ slopes) ** 2)),
            smoother.centred + penalised_trace(x, slopes, method.penalty, method.norm),
            0.0,
            Accuracy("approximate", "iterative solver; relative duality gap", gap),
            (stalled,) if gap > 1e-6 else (),
        )

    def _refit(self, design: Design) -> Self:
        return self._of(design, self._method)

    @property
    def formula(self) -> str:
        """The formula."""
        return self._design.encoder.formula

    @property
    def n(self) -> int:
        """The number of observations used."""
        return self._design.factor.n

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for a missing value."""
        return self._design.summary.n_dropped

    @property
    def penalty(self) -> float:
        """The weight of the p-norm penalty."""
        return self._method.penalty

    @property
    def norm(self) -> float:
        """Its p."""
        return self._method.norm

    @property
    def coefficients(self) -> pd.Series:
        """The estimates, intercept first."""
        return self._named(self._coefficients, "estimate")

    @property
    def standard_errors(self) -> pd.Series:
        """The estimates' sampling sds. They ignore a ridge's bias, and are NaN under a p-norm."""
        return self._named(self.sigma * np.sqrt(self._unit_variances), "standard_error")

    @property
    def sigma(self) -> float:
        """The residual sd, √(RSS / (n - effective parameters)); NaN if no residual is left."""
        df = self.n - self.effective_parameters
        return float(np.sqrt(self.rss / df)) if df > 1e-9 else np.nan

    @property
    def noise_variance(self) -> float:
        """The maximum-likelihood estimate of σ², RSS / n."""
        return self.rss / self.n

    @property
    def log_likelihood(self) -> float:
        """The Gaussian log likelihood at the estimates, with all its constants."""
        return float(max_log_likelihood(self._design.factor, np.float64(self.rss)))

    @property
    def r_squared(self) -> float:
        """The share of variation explained: about the mean, or about zero without an intercept."""
        factor = self._design.factor
        total = (
            factor.tss
            if self._design.encoder.has_intercept
            else np.sum(factor.uncentred[:, -1] ** 2)
        )
        return float(1 - self.rss / total) if total else np.nan

    def summary(self) -> pd.DataFrame:
        """Return each coefficient's ``estimate`` and ``standard_error``."""
        return pd.concat([self.coefficients, self.standard_errors], axis=1)

    @within_memory
    def predict(self, new: Data | None = None) -> pd.Series:
        """Return point predictions. For the classical intervals, use `fit` with the prior ``flat``.

        Parameters
        ----------
        new : DataFrame, path or Source, optional
            By default, the rows that were fitted.
        """
        blocks = Blocks.of(self._design, new)
        return pd.Series(
            blocks.map(self._mean), blocks.rows.index, name=self._design.encoder.response
        )

    def _mean(self, rows: Rows) -> Floats:
        return rows.x @ self._coefficients + (0 if rows.offset is None else rows.offset)

    def _leverages(self, rows: Rows) -> Floats | None:
        if self.penalty:
            return None
        factor, intercept = self._design.factor, self._design.encoder.has_intercept
        if self.ridge:
            smoother = Smoother(factor, intercept and not self._method.penalise_intercept)
            return smoother.leverages(rows, np.array([self.ridge]))[:, 0]
        root = solve_models(factor, np.arange(rows.x.shape[1])[None], intercept).root[0]
        x = rows.x[:, 1:] - factor.means[1:-1] if intercept else rows.x
        return rows.precision * (np.sum((x @ root) ** 2, axis=1) + intercept / factor.weight)

    def _named(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(
            values, pd.Index(self._design.encoder.names, name="coefficient"), name=name
        )

    @cached_property
    def _patterns(self) -> list[str]:
        return cautions.residual_patterns(self._design)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        kind = "Ridge" if self.ridge else "Penalised" if self.penalty else "Least-squares"
        return f"{kind} fit of {self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        found = []
        if np.isfinite(self.r_squared) and np.isfinite(self.sigma):
            found.append(
                f"R² is {self.r_squared:.4g} and the residual sd is {self.sigma:.4g}, with "
                f"{self.effective_parameters:.4g} effective parameters."
            )
        if self.ridge:
            chosen = self._method.ridge
            how = f", chosen by {CRITERIA[chosen]}" if isinstance(chosen, str) else ""
            found.append(f"The ridge penalty is {self.ridge:.4g}{how}.")
        if self.penalty:
            found.append(
                f"The penalty {self.penalty:g} Σ|β|^{self.norm:g} sets "
                f"{np.sum(self._coefficients == 0)} of the coefficients to zero."
            )
        return found + self._design.summary.sentences()

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        return [*self._numerical, *self._patterns]

    def tables(self) -> dict[str, Table]:
        """Return the table ``coefficients``."""
        caption = "Point estimates, with their standard deviations over repeated samples."
        frame = self.summary()
        formats = reproducing(
            "estimate", "standard_error", frame.index, self._design.factor, self.sigma
        )
        return {
            "coefficients": formatted(Table("Coefficients", frame, self.accuracy, caption), formats)
        }

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        names = (
            "formula n n_dropped ridge penalty norm rss sigma noise_variance log_likelihood "
            "r_squared effective_parameters accuracy"
        )
        return plain(
            {name: getattr(self, name) for name in names.split()}
            | {
                "coefficients": self.summary().to_dict("index"),
                "data": self._design.summary.to_dict(),
            }
        )
