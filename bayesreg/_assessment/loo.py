"""Exact leave-one-out cross-validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._assessment.candidates import check_candidate
from bayesreg._assessment.losses import DEVIANCE, SQUARED, LossFunction, Pointwise, response_of
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.progress import progress
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted
from bayesreg._fitting.observations import named_rows, observed_rows
from bayesreg._fitting.predictor import Predictor
from bayesreg._fitting.series import Memory
from bayesreg._models.diagnostics.advice import for_sparsity
from bayesreg._models.results import LeftOut

INFLUENTIAL = 0.5  # Cook's distance
_SHOWN = 10


@within_memory
def leave_one_out(result: Result) -> "LeaveOneOut":
    """Predict each observation from all the others, in closed form and without refitting.

    The prior stays as it is for all the rows, as do transforms and a ridge penalty. An average's
    models, and the values of g, are reweighted for each omitted observation. In a family other
    than the Gaussian, the posterior's weighted points are reweighted instead, and a row is
    refitted if its Pareto k is high.

    Parameters
    ----------
    result : Fit, Average, LeastSquares or Classifier
        An average may have up to 131,072 models. A classifier must be ``logistic`` or
        ``logistic-average``; its classes count as 0 and 1, so `LeaveOneOut.mse` is the Brier score.

    Returns
    -------
    LeaveOneOut
    """
    return LeaveOneOut(Influence.of(inner(check_candidate(result))))


@dataclass(frozen=True, eq=False)
class Influence:
    """Each row's prediction from the others, and how far the fit moves without it.

    ``log_jacobian`` turns densities of a transformed response into those of its variable.
    """

    predictor: Predictor
    left_out: LeftOut
    log_jacobian: np.ndarray | float

    @classmethod
    def of(cls, predictor: Predictor, log_jacobian: np.ndarray | float = 0.0) -> Self:
        """Leave out each row."""
        with progress("Leave-one-out"):
            return cls(predictor, predictor.leave_one_out(), log_jacobian)

    @property
    def log_density(self) -> np.ndarray:
        """Each row's log density given the others; NaN for a point estimate."""
        found = self.left_out
        return (
            np.nan * found.error if found.log_density is None else found.log_density
        ) + self.log_jacobian

    @property
    def design(self) -> Design:
        """The data that it was fitted to."""
        return self.predictor.design

    def losses(self, loss: LossFunction) -> Pointwise:
        """Score the predictions."""
        error = self.left_out.error
        if loss.name == "deviance":
            values = -2 * self.log_density
        elif loss.name == "zero-one":
            values = np.where(np.isnan(error), np.nan, np.abs(error) > 0.5)
        else:
            values = np.abs(error) if loss.name == "absolute" else error**2
        return loss.over(values, self.design.rows)

    @cached_property
    def distance(self) -> np.ndarray:
        """Cook's distance: how far the fit moves without the row, in units of its uncertainty."""
        found, rows = self.left_out, self.design.rows
        if found.distance is not None:
            return found.distance
        counts, w = rows.counts, rows.precision
        parameters, squares = float(counts @ found.leverage), (counts * w) @ found.residual**2
        if not squares > 1e-24 * self.design.factor.tss:
            return found.error * 0
        noise = squares / max(counts.sum() - parameters, 1e-12)
        return w * found.error**2 * found.leverage / (max(parameters, 1e-300) * noise)

    @cached_property
    def ranked(self) -> np.ndarray:
        """The rows, from the most influential to the least."""
        return np.argsort(-np.nan_to_num(self.distance, nan=np.inf), kind="stable")

    @property
    def flagged(self) -> np.ndarray:
        """The rows that are influential or have no prediction, the worst first."""
        return self.ranked[: np.sum(~(self.distance <= INFLUENTIAL))]

    def frame(self, which: Any) -> pd.DataFrame:
        """Return the values of some rows."""
        found, rows = self.left_out, self.design.rows
        y = response_of(rows)[which]
        columns = {
            "observed": y,
            "fitted": y - found.residual[which],
            "predicted": y - found.error[which],
            "elpd": self.log_density[which],
            "leverage": found.leverage[which],
            "cooks_distance": self.distance[which],
            "influential": ~(self.distance[which] <= INFLUENTIAL),
        }
        return pd.DataFrame(columns, rows.index[which])

    def labelled(self, positions: np.ndarray) -> pd.DataFrame:
        """Return some rows, labelled as their owner would look for them."""
        frame = self.frame(positions)
        if self.design.kept().from_file:
            return frame.set_axis(pd.Index(frame.index + 1, name="data row"))
        return frame.set_axis(frame.index.to_flat_index().rename("index"))


class LeaveOneOut(Result, Facade[Influence]):
    """How well each observation is predicted from the others, as `leave_one_out` returns it.

    A total is NaN if some row has no prediction. A point estimate has no ``elpd``.
    """

    @property
    def accuracy(self) -> Accuracy:
        """How the values were obtained."""
        return self._inner.left_out.accuracy

    @property
    def mse(self) -> float:
        """The mean squared error of the predictions, weighted by any precision weights.

        It is NaN for a censored response, whose errors are not all seen.
        """
        if self._inner.design.encoder.outcome.expression.censoring:
            return np.nan
        return self._inner.losses(SQUARED).mean

    @property
    def elpd(self) -> float:
        """Σ log p(yᵢ | y₋ᵢ), the expected log predictive density. Higher is better."""
        return -self._inner.design.summary.n / 2 * self._inner.losses(DEVIANCE).mean

    @property
    def se(self) -> float:
        """The standard error of `elpd` as an estimate for new data, computed as ArviZ does."""
        return self._inner.design.summary.n / 2 * self._inner.losses(DEVIANCE).se

    @cached_property
    def p(self) -> float:
        """The effective number of parameters: the fitted rows' log density, less `elpd`."""
        if np.isnan(self.elpd):
            return np.nan
        rows, fitted = self._inner.design.rows, self._inner.left_out.fitted_density
        if fitted is None:
            fitted = self._inner.predictor.forecast(rows).log_density(response_of(rows))
        return float(rows.counts @ (fitted + self._inner.log_jacobian)) - self.elpd

    @property
    def rows(self) -> pd.DataFrame:
        """The values by row; with frequencies, for one of the row's observations.

        The columns are ``observed``, ``fitted``, ``predicted`` (from the others), ``elpd``,
        ``leverage``, ``cooks_distance`` and ``influential``.
        """
        return self._inner.frame(slice(None))

    @property
    def influential(self) -> pd.DataFrame:
        """The rows with a Cook's distance above 0.5 or no prediction, the worst first."""
        return self._inner.frame(self._inner.flagged)

    def to_arviz(self) -> Any:
        """Return the exact values as an ``arviz.ELPDDataLOO``, which ``arviz.compare`` accepts."""
        if np.isnan(self.elpd):
            cause = " ".join(self.cautions()[:1]) or "A point estimate has no predictive density."
            raise BayesregError(f"There is no elpd to pass to ArviZ. {cause}")
        import arviz as az
        import xarray as xr

        values = self._inner.losses(DEVIANCE).values[observed_rows(self._inner.design)] / -2
        return az.ELPDDataLOO(
            elpd=self.elpd,
            se=self.se,
            p=self.p,
            n_samples=0,
            n_data_points=len(values),
            scale="log",
            warning=False,
            good_k=None,
            elpd_i=xr.DataArray(values, dims="row", name="y"),
        )

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Leave-one-out for {self._inner.predictor.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        found, response = [], self._inner.design.encoder.response
        if np.isfinite(self.mse) and not self._inner.predictor.classifies:
            found.append(
                f"Predicted from the other rows, {response} is off by about "
                f"{np.sqrt(self.mse):.3g} (root mean square)."
            )
        if np.isfinite(self.elpd):
            found.append(
                f"The {'exact ' if self.accuracy.kind == 'exact' else ''}leave-one-out elpd is "
                f"{self.elpd:,.2f}, "
                f"with a standard error of {self.se:,.2f}."
            )
        if any(Memory.of(self._inner.design)):
            found.append(
                "The other rows include later ones, so these are not errors of forecasts. For "
                "those, use assess."
            )
        if not len(self._inner.flagged):
            found.append(f"No row is influential: no Cook's distance is above {INFLUENTIAL}.")
        return found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        found, flagged = [], self._inner.flagged
        design, lost = self._inner.design, np.isnan(self._inner.distance[flagged])
        if lost.any():
            found += coded(
                unpredictable="Leave-one-out has no total over all the rows, because "
                f"{named_rows(design, flagged[lost])} cannot be predicted from the others, "
                "which leave a coefficient or the noise undetermined. "
                + for_sparsity(design, "use a proper prior")
            )
        if not lost.all():
            found += coded(
                influential=f"The fit leans on {counted(int(np.sum(~lost)), 'influential row')}, "
                f"with Cook's distance above {INFLUENTIAL}: {named_rows(design, flagged[~lost])}. "
                "Check the values, and see whether your conclusions hold without them."
            )
        return [*found, *self._inner.left_out.cautions]

    def tables(self) -> dict[str, Table]:
        """Return the table ``influence``."""
        frame = self._inner.labelled(self._inner.ranked[:_SHOWN])
        if self._inner.left_out.log_density is None:
            frame = frame.drop(columns="elpd")
        caption = (
            "The fitted value uses every row, and the predicted one leaves this row out. Cook's "
            f"distance says how far the fit then moves. Above {INFLUENTIAL}, a row is influential."
        )
        heads = {
            "observed": "Observed",
            "fitted": "Fitted",
            "predicted": "Predicted",
            "elpd": "Log predictive density",
            "leverage": "Leverage",
            "cooks_distance": "Cook’s distance",
            "influential": "Influential",
        }
        stub = "Data row" if self._inner.design.kept().from_file else "Index"
        table = Table("The most influential rows", frame, self.accuracy, caption)
        return {"influence": formatted(table, heads=heads, stub=[stub])}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        flagged = self._inner.flagged
        named = [self._inner.design.kept().row(row) for row in flagged[:100].tolist()]
        return plain(
            {name: getattr(self, name) for name in ("mse", "elpd", "se", "p", "accuracy")}
            | {"n": self._inner.design.summary.n, "n_influential": len(flagged)}
            | {"influential": named, "cautions": self.cautions()}
        )
