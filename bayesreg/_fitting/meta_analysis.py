"""A fit read as a meta-analysis: one estimate from each study, with a known standard error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.rows import Rows
from bayesreg._fitting.analysis import Analysis
from bayesreg.priors import Normal

POOLED, NEW = "Pooled effect", "A new study"
_COLUMNS = ["estimate", "lower", "upper"]


def is_meta_analysis(analysis: Analysis) -> bool:
    """Return whether rows have known errors, and either their own effects or one common mean."""
    design, encoder = analysis.design, analysis.design.encoder
    known = isinstance(analysis.prior, Normal) and encoder.weights and encoder.has_intercept
    if not (known and design.has_rows and design.summary.n > 1) or encoder.frequencies:
        return False
    if encoder.dependence is None:
        return not (encoder.terms or encoder.offset)
    sizes = [len(levels) for levels in analysis.model.effects.values()]
    return len(encoder.dependence.terms) == 1 and sizes == [design.summary.n]


@dataclass(frozen=True, eq=False)
class MetaAnalysis:
    """The tables have an ``estimate``, which is a median, and an interval."""

    analysis: Analysis

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        """Refuse any other model."""
        if not is_meta_analysis(analysis):
            raise BayesregError(
                "A meta-analysis has a row for each study and a known σ, as in fit('effect ~ 1 + "
                "(1 | study)', data, weights='1 / se**2', prior='normal(sigma=1, sd=10)')."
            )
        return cls(analysis)

    @property
    def group(self) -> str | None:
        """The name of the studies' effects; None if they share one effect."""
        return next(iter(self.analysis.model.effects), None)

    @cached_property
    def errors(self) -> Floats:
        """The studies' standard errors."""
        prior = self.analysis.prior
        assert isinstance(prior, Normal)
        return prior.sigma / np.sqrt(self.analysis.design.rows.precision)

    @property
    def _shares(self) -> Floats:
        return 0.5 + self.analysis.level * np.array([0, -0.5, 0.5])

    @cached_property
    def own(self) -> pd.DataFrame:
        """What each study says alone."""
        design = self.analysis.design
        names = "Row " + design.row_labels(design.rows.index).map(str)
        if self.group and design.encoder.dependence:
            ((_, codes, _),) = design.encoder.dependence.split(design.rows.places)
            names = self.analysis.model.effects[self.group][codes].map(str)
        values = np.c_[design.rows.y] + np.outer(self.errors, ndtri(self._shares))
        return pd.DataFrame(values, names, _COLUMNS)

    @cached_property
    def shrunk(self) -> pd.DataFrame:
        """Each study's true effect, given all the studies."""
        return pd.DataFrame(self._effects(self.analysis.design.rows), self.own.index, _COLUMNS)

    def _effects(self, rows: Rows) -> Floats:
        found = self.analysis.model.predict(self.analysis.posterior, rows, noise=False)
        return found.quantile(self._shares).T

    @cached_property
    def pooled(self) -> pd.DataFrame:
        """The mean effect, and a new study's true effect. With predictors there is neither."""
        design, found = self.analysis.design, {}
        if not (design.encoder.terms or design.encoder.offset):
            found[POOLED] = self.analysis.posterior.marginals().quantile(self._shares)[:, 0]
        if found and self.group:
            row = design.rows.take(np.array([0]))
            places = np.array(row.places)
            places[:, 0] = -1  # the code of a new group
            found[NEW] = self._effects(replace(row, places=places))[0]
        return pd.DataFrame(list(found.values()), list(found), _COLUMNS, dtype=float)

    @cached_property
    def heterogeneity(self) -> pd.DataFrame:
        """τ, and I² with the typical sampling variance of Higgins and Thompson (2002)."""
        (name,) = self.analysis.model.hyperparameters["groups"].values()
        tau, w = (
            self.analysis.posterior.parameter(name).quantile(self._shares)[:, 0],
            self.errors**-2,
        )
        typical = (len(w) - 1) * w.sum() / (w.sum() ** 2 - w @ w)
        return pd.DataFrame([tau, tau**2 / (tau**2 + typical)], ["τ", "I²"], _COLUMNS)
