"""Ridge paths, and the choice of the penalty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, as_floats
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.options import SEED
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.smoother import Smoother

TUNINGS = {
    "loo": "leave-one-out",
    "gcv": "generalised cross-validation",
    "kfold": "K-fold cross-validation",
    "evidence": "the evidence",
}
_HEADS = {
    "effective_parameters": "Effective parameters",
    "train_mse": "Training MSE",
    "loo": "Leave-one-out MSE",
    "gcv": "GCV",
    "kfold": "K-fold MSE",
    "evidence": "Log evidence",
}
_MAX_RIDGES = 10_000


@within_memory
def ridge_path(
    formula: str,
    data: Data,
    *,
    ridges: ArrayLike | None = None,
    penalise_intercept: bool = False,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    folds: Any = "auto",
    groups: Any = None,
    seed: int = SEED,
) -> "RidgePath":
    """Fit ridge regression at many penalties from one factorisation, and score each.

    Parameters
    ----------
    formula, data, penalise_intercept, weights, frequencies, offset, functions
        As in `least_squares`.
    ridges : array, optional
        Positive penalties. By default they run from almost no shrinkage to almost complete.
    folds, groups, seed
        As in `assess`. With ``folds=None`` there is no K-fold score.

    Returns
    -------
    RidgePath
    """
    if not isinstance(formula, str):
        raise BayesregError("ridge_path takes one formula, as text.")
    folding = Folding("auto" if folds is None else folds, groups, seed).reading(data)
    design = build_design(
        formula, data, weights=weights, frequencies=frequencies, offset=offset, functions=functions
    )
    smoother = Smoother(design.factor, design.encoder.has_intercept and not penalise_intercept)
    tuner = Tuner(design, smoother, folding)
    grid = tuner.grid if ridges is None else np.unique(as_floats(ridges))
    if not 0 < len(grid) <= _MAX_RIDGES or not np.all(np.isfinite(grid) & (grid > 0)):
        raise BayesregError(f"ridges must be from 1 to {_MAX_RIDGES:,} positive numbers.")
    index = pd.Index(grid, name="ridge")
    possible = {"loo": design.has_rows, "kfold": design.has_rows and folds is not None}
    usable = [name for name in TUNINGS if possible.get(name, True)]
    scores = {
        "effective_parameters": smoother.trace(grid),
        "train_mse": smoother.rss(grid) / design.factor.weight,
    } | {name: tuner.score(name, grid) for name in usable}
    if ridges is None:
        best = {name: tuner.best(name) for name in usable}
    else:
        best = {name: float(grid[_best_position(name, scores[name])]) for name in usable}
    coefficients = pd.DataFrame(smoother.coefficients(grid).T, index, list(design.encoder.names))
    # A fresh copy holds no folds.
    return RidgePath(replace(tuner), pd.DataFrame(scores, index), coefficients, best)


@dataclass(frozen=True, eq=False)
class Tuner:
    """Scores ridge penalties. Squared errors are means, weighted by the precision weights."""

    design: Design
    smoother: Smoother
    folding: Folding

    @cached_property
    def grid(self) -> Floats:
        """Penalties that span the squared singular values, with a margin on each side."""
        gains = self.smoother.gains
        if not gains.any():
            raise BayesregError("There is no varying column to penalise.")
        squares = gains**2
        low, high = np.log10([squares[-1], squares[0]]) + np.array([-5, 4])
        return np.logspace(low, high, int(8 * (high - low)) + 1)

    @cached_property
    def _folds(self) -> list[tuple[Smoother, Rows]]:
        folds = self.folding.split(self.design)
        return [(Smoother(trained.factor, self.smoother.centred), held) for trained, held in folds]

    def score(self, criterion: str, ridges: Floats) -> Floats:
        """Return a criterion at each penalty."""
        smoother, factor = self.smoother, self.design.factor
        if criterion == "evidence":
            return smoother.log_evidence(ridges)
        if criterion == "gcv":
            room = 1 - smoother.trace(ridges) / factor.n
            return smoother.rss(ridges) / factor.weight / room**2
        if criterion == "loo":
            return _mean_square(smoother, self.design.rows, ridges, leave_out=True)
        errors = [
            _mean_square(trained, held, ridges, leave_out=False) for trained, held in self._folds
        ]
        return np.average(errors, axis=0, weights=[held.precision.sum() for _, held in self._folds])

    def best(self, criterion: str) -> float:
        """Return the optimum within the grid's range."""
        grid = self.grid
        for _ in range(6):
            at = _best_position(criterion, self.score(criterion, grid))
            below, chosen, above = grid.take([at - 1, at, at + 1], mode="clip")
            grid = np.geomspace(below, above, 17)
        return float(chosen)


def _best_position(criterion: str, scores: Floats) -> int:
    losses = -scores if criterion == "evidence" else scores
    return int(np.argmin(np.nan_to_num(losses, nan=np.inf)))


def _mean_square(smoother: Smoother, rows: Rows, ridges: Floats, leave_out: bool) -> Floats:
    weights = rows.precision * rows.counts
    coefficients, total = smoother.coefficients(ridges), np.zeros(len(ridges))
    for some in blocks(len(rows), max(coefficients.shape)):
        part = rows.take(some)
        errors = part.target[:, None] - part.x @ coefficients
        if leave_out:
            errors /= 1 - smoother.leverages(part, ridges)
        total += weights[some] @ errors**2
    return total / weights.sum()


@dataclass(frozen=True, eq=False, repr=False)
class RidgePath(Result, Facade[Tuner]):
    """Ridge fits at many penalties, as `ridge_path` returns them.

    Attributes
    ----------
    scores : DataFrame
        By penalty: ``effective_parameters``, ``train_mse``, the mean squared errors ``loo``,
        ``gcv`` and ``kfold``, and the log ``evidence``. Streamed data has no ``loo`` or ``kfold``.
    coefficients : DataFrame
        A row for each penalty.
    best : dict
        The penalty that each criterion picks: among those given, or else between grid points too.
    """

    scores: pd.DataFrame
    coefficients: pd.DataFrame
    best: dict[str, float]

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Ridge path of {self._inner.design.encoder.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        picks = listing(f"{ridge:.3g} by {TUNINGS[name]}" for name, ridge in self.best.items())
        return [f"The best penalty is {picks}.", *self._inner.design.summary.sentences()]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        ends = self.scores.index[[0, -1]]
        at_end = [
            TUNINGS[name] for name, ridge in self.best.items() if np.isclose(ends / ridge, 1).any()
        ]
        if not at_end:
            return self._inner.design.cautions
        return self._inner.design.cautions + coded(
            end_of_range=f"By {listing(at_end)}, the best penalty is at an end of the range tried. "
            "Extend ridges, or read it as no shrinkage or complete shrinkage."
        )

    def tables(self) -> dict[str, Table]:
        """Return the table ``scores``, at a dozen or so of the penalties."""
        shown = self.scores.iloc[:: max(1, len(self.scores) // 12)]
        shown = shown.rename(index=lambda ridge: f"{ridge:.3g}")
        accuracy = dict.fromkeys(shown.columns, CLOSED_FORM)
        if "kfold" in accuracy:
            accuracy["kfold"] = Accuracy("sampled", "one division into folds")
        caption = "Smaller errors are better, and so is a larger log evidence."
        table = Table("Scores along the path", shown, accuracy, caption)
        return {"scores": formatted(table, heads=_HEADS, stub=["Penalty"])}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        scores = self.scores.reset_index().to_dict("list")
        coefficients = self.coefficients.to_dict("list")
        record = {"best": self.best, "scores": scores, "coefficients": coefficients}
        return plain(record | {"cautions": self.cautions()})
