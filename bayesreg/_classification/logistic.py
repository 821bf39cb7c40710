"""A logistic regression, or an average of them, as a classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._averaging import narrative
from bayesreg._averaging.averaged import Averaged, average_models
from bayesreg._classification.settings import Settings
from bayesreg._classification.trained import PLUGGED_IN, Trained, class_sizes
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design import Design, Rows
from bayesreg._display.tables import Table
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.estimates import clear_signs, coefficient_table
from bayesreg._fitting.predictor import ScaledEvidence
from bayesreg._models.linear.aliasing import dependence, factor_of
from bayesreg._models.logistic.models import LogisticModels


@dataclass(frozen=True, eq=False, kw_only=True)
class Logistic(Trained):
    """An analysis of `LogisticModels`, whose predictions are classes."""

    fitted: Analysis
    n_free: float

    @classmethod
    def of(cls, design: Design, settings: Settings) -> Self:
        """Fit one model, or average over them."""
        sizes, encoder = class_sizes(design), design.encoder
        models = LogisticModels.of(design, settings.logistic_prior)
        if settings.model_prior is None:
            return cls._around(Analysis.of(models, settings.level), settings, sizes)
        factor = factor_of(design.rows)
        for columns in map(np.flatnonzero, encoder.candidates):
            fits = len(columns) <= factor.n
            if cause := fits and dependence(
                factor, encoder, columns, centred=encoder.has_intercept
            ):
                raise BayesregError(
                    f"Some terms are aliased, to within rounding: {cause}. Drop one."
                )
        fitted = average_models(
            models, settings.model_prior, settings.rules, settings.plan, settings.level
        )
        return cls(
            settings=settings,
            class_sizes=sizes,
            max_log_likelihood=np.nan,
            warnings=tuple(fitted.warnings),
            fitted=fitted,
            n_free=float(fitted.included().sum()),
        )

    @classmethod
    def _around(cls, fitted: Analysis, settings: Settings, sizes: Floats) -> Self:
        models, scores = fitted.model_class, fitted.scores
        assert isinstance(models, LogisticModels)
        has_rows = models.design.has_rows
        separated = has_rows and models.maximum.separation
        return cls(
            settings=settings,
            class_sizes=sizes,
            max_log_likelihood=np.nan if separated else float(scores.log_likelihood[0]),
            warnings=tuple(models.doubts()) if has_rows and settings.prior else (),
            fitted=fitted,
            n_free=float(scores.parameters[0]),
        )

    def with_model(self, model: Analysis) -> Self:
        """Return the classifier of one of the models."""
        if model is self.fitted:
            return self
        settings = self.settings.of_one_model(model.prior)
        return replace(self._around(model, settings, self.class_sizes), rule=self.rule)

    @property
    def analysis(self) -> Analysis:
        """The posterior over models and coefficients."""
        return self.fitted

    @property
    def design(self) -> Design:
        """The data that it was fitted to."""
        return self.fitted.design

    @property
    def evidence(self) -> ScaledEvidence | None:
        """Laplace's approximation."""
        return self.fitted.evidence

    @property
    def needs_full_rank(self) -> bool:
        """Whether it is a fit by maximum likelihood."""
        return self.settings.prior is None

    def seconds(self, densities: bool = False) -> float:
        """Return roughly the time to refit it."""
        return self.fitted.seconds()

    @property
    def n_parameters(self) -> float:
        """The rank of the design; for an average, the mean number of coefficients."""
        return self.n_free

    @property
    def _integrates(self) -> bool:
        return self.method in ("logistic", "logistic-average")

    @property
    def accuracy(self) -> Accuracy:
        """How the class probabilities are obtained."""
        integrated = Accuracy("approximate", "Laplace's method, then quadrature")
        return integrated if self._integrates else PLUGGED_IN

    def _predict(self, rows: Rows) -> Floats:
        return LogisticModels.log_probabilities(self.fitted.posterior, rows, self._integrates)

    def summary(self, level: float | None) -> pd.DataFrame:
        """Return each coefficient's estimate and interval."""
        return self.fitted.summary(level)

    def describe(self) -> str:
        """Return the model and its prior, in a sentence or two."""
        prior, over = self.settings.prior, self.settings.model_prior
        if prior is None:
            return f"The maximised log likelihood is {self.max_log_likelihood:.3f}."
        use = "integrate over it" if self._integrates else "plug in the mode"
        evidence = "" if over else f", with log evidence {self.log_evidence:.3f}"
        models = counted(self.fitted.n_models, "model")
        return (
            f"The prior is {prior.describe()}. The posterior is Laplace's approximation{evidence}, "
            f"and the probabilities {use}."
        ) + (f" The average is over {models}, under {over.describe()}." if over else "")

    def conclusions(self) -> list[str]:
        """Say which terms matter."""
        if isinstance(self.fitted, Averaged):
            return narrative.findings(self.fitted)
        (rises, falls, rest), level = clear_signs(self.fitted), f"{100 * self.settings.level:g}%"
        sides = {"rises": rises, "falls": falls}
        clear = [f"{verb} with {listing(names)}" for verb, names in sides.items() if names]
        if not clear:
            return [f"Every slope's {level} interval includes zero."] if rest else []
        return [
            f"By the {level} intervals, the chance of {self.classes[1]} {', and '.join(clear)}."
            + (f" For {rest:,} more the interval includes zero." if rest else "")
        ]

    def tables(self) -> dict[str, Table]:
        """Return ``coefficients``, after an average's ``inclusion`` and ``top_models``."""
        caption = (
            f"Log odds of {self.classes[1]} against {self.classes[0]}, on the scale of the data's "
            "columns."
        )
        if isinstance(self.fitted, Averaged):
            return narrative.tables(self.fitted, f"{caption} ")
        if self.settings.prior is None:
            caption += " The mean is the estimate, and the SD is its standard error."
        frame = self.summary(None)
        return {"coefficients": coefficient_table(self.fitted, "Coefficients", frame, caption)}

    def record(self) -> dict[str, Any]:
        """Return the coefficients, and what an average adds."""
        averaged = narrative.record(self.fitted) if isinstance(self.fitted, Averaged) else {}
        return {"coefficients": self.fitted.estimates.to_dict("index")} | averaged
