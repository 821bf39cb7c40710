"""Least squares and maximum likelihood, plain or penalised."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import SEED
from bayesreg._core.subsets import max_log_likelihood
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.building import build_design
from bayesreg._data.design.coefficients import reader_labels
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import reproducing
from bayesreg._display.records import plain
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.point_estimate import Penalisation, PointEstimate
from bayesreg._fitting.predictor import Fitted
from bayesreg._fitting.ridge import TUNINGS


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
    """Minimise the residual sum of squares, plus ``ridge`` Σβ² or ``penalty`` Σ|β|^norm.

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
    folding = Folding(folds, groups, seed).reading(data)
    how = Penalisation(ridge, penalty, norm, bool(penalise_intercept), folding)
    design = build_design(
        formula, data, weights=weights, frequencies=frequencies, offset=offset, functions=functions
    )
    return LeastSquares(PointEstimate.of(design, how).warned())


class LeastSquares(Fitted[PointEstimate]):
    """A point estimate, as `least_squares` returns it."""

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares."""
        return self._inner.rss

    @property
    def effective_parameters(self) -> float:
        """The number of coefficients, or tr(S) under a penalty."""
        return self._inner.parameters

    @property
    def ridge(self) -> float:
        """The ridge penalty, given or chosen."""
        return self._inner.ridge

    @property
    def accuracy(self) -> Accuracy:
        """How the estimates were obtained."""
        return self._inner.accuracy

    @property
    def penalty(self) -> float:
        """The weight of the p-norm penalty."""
        return self._inner.how.penalty

    @property
    def norm(self) -> float:
        """Its p."""
        return self._inner.how.norm

    @property
    def coefficients(self) -> pd.Series:
        """The estimates, intercept first."""
        return self.summary()["estimate"]

    @property
    def standard_errors(self) -> pd.Series:
        """The estimates' sampling sds. They ignore a ridge's bias, and are NaN under a p-norm."""
        return self.summary()["standard_error"]

    @property
    def sigma(self) -> float:
        """The residual sd, √(RSS / (n - effective parameters)); NaN if no residual is left."""
        return self._inner.sigma

    @property
    def noise_variance(self) -> float:
        """The maximum-likelihood estimate of σ², RSS / n."""
        return self.rss / self.n

    @property
    def log_likelihood(self) -> float:
        """The Gaussian log likelihood at the estimates, with all its constants."""
        return float(max_log_likelihood(self._inner.design.factor, np.float64(self.rss)))

    @property
    def r_squared(self) -> float:
        """The share of variation explained: about the mean, or about zero without an intercept."""
        factor, centred = self._inner.design.factor, self._inner.design.encoder.has_intercept
        total = factor.tss if centred else np.sum(factor.uncentred[:, -1] ** 2)
        return float(1 - self.rss / total) if total else np.nan

    def summary(self) -> pd.DataFrame:
        """Return each coefficient's ``estimate`` and ``standard_error``."""
        fit, index = self._inner, pd.Index(self._inner.design.encoder.names, name="coefficient")
        errors = self.sigma * np.sqrt(fit.unit_variances)
        return pd.DataFrame({"estimate": fit.coefficients, "standard_error": errors}, index)

    @within_memory
    def predict(self, new: Data | None = None) -> pd.Series:
        """Return point predictions. For the classical intervals, use `fit` with the prior ``flat``.

        Parameters
        ----------
        new : DataFrame, path or Source, optional
            By default, the rows that were fitted.
        """
        blocks, response = Blocks.of(self._inner.design, new), self._inner.design.encoder.response
        return pd.Series(blocks.map(self._inner.mean), blocks.rows.index, name=response)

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
            chosen = self._inner.how.ridge
            how = f", chosen by {TUNINGS[chosen]}" if isinstance(chosen, str) else ""
            found.append(f"The ridge penalty is {self.ridge:.4g}{how}.")
        if self.penalty:
            found.append(
                f"The penalty {self.penalty:g} Σ|β|^{self.norm:g} sets "
                f"{np.sum(self._inner.coefficients == 0)} of the coefficients to zero."
            )
        return found + self._inner.design.summary.sentences()

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return list(self._inner.cautions)

    def tables(self) -> dict[str, Table]:
        """Return the table ``coefficients``."""
        caption = "Point estimates, with their standard deviations over repeated samples."
        frame, factor = self.summary(), self._inner.design.factor
        formats = reproducing("estimate", "standard_error", frame.index, factor, self.sigma)
        rows, note = reader_labels(self._inner.design, one_model=True)
        table = Table("Coefficients", frame, self.accuracy, caption + note)
        heads = {"estimate": "Estimate", "standard_error": "Standard error"}
        return {"coefficients": formatted(table, formats, heads, ["Coefficient"], rows)}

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
                "data": self._inner.design.summary.to_dict(),
                "cautions": self.cautions(),
            }
        )
