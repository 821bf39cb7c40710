"""A logistic regression, or an average of them, as a classifier."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesreg._averaging import narrative, tables
from bayesreg._averaging.averaged import Averaged, average_models
from bayesreg._averaging.recoding import refuse_recoded_prior
from bayesreg._classification.logit_normal import log_class_probabilities
from bayesreg._classification.settings import INTEGRATED, Settings
from bayesreg._classification.trained import PLUGGED_IN, Trained, class_sizes
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.joint import Joint
from bayesreg._data.design.design import Design, Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.tables import Table
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.estimates import clear_signs, coefficient_table
from bayesreg._fitting.predictor import ScaledEvidence
from bayesreg._fitting.ratios import ratio_tables
from bayesreg._models.coefficients.independent import ClassifierCoefficients
from bayesreg._models.laplace.at_mode import AtMode
from bayesreg._models.model import Model
from bayesreg._models.posterior.coarse import on_fewer_points
from bayesreg._models.results import LeftOut
from bayesreg._models.solvers.aliasing import dependence, factor_of

_POINTS = 512  # that stand for a sampled posterior in predictions
_WIDE = 1.0  # the posterior sd of the log odds, up to which those points will do
_THINNING = 0.01  # the posterior sds by which that may move a probability


@dataclass(frozen=True, eq=False, kw_only=True)
class Logistic(Trained):
    """A binomial fit or average, whose predictions are classes."""

    fitted: Analysis
    n_free: float

    @classmethod
    def of(cls, design: Design, settings: Settings) -> Self:
        """Fit one model, or average over them."""
        model = Model.of(design, settings.logistic_prior, at_mode=settings.method == "logistic-map")
        if settings.model_prior is not None:
            refuse_recoded_prior(model)
        return cls._fitted(model, settings)

    def refit(self, design: Design) -> Self:
        """Return the same method on other rows, without warnings."""
        model = self.fitted.model.on(design)
        return replace(self._fitted(model, self.settings), rule=self.rule)

    @classmethod
    def _fitted(cls, models: Model, settings: Settings) -> Self:
        design = models.design
        sizes, encoder = class_sizes(design), design.encoder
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
        models, scores = fitted.model, fitted.scores
        top = models.method.fitter.maximum if models.design.has_rows else None  # type: ignore[attr-defined]
        return cls(
            settings=settings,
            class_sizes=sizes,
            max_log_likelihood=np.nan
            if top and top.separation
            else float(scores.log_likelihood[0]),
            warnings=(*_constant_columns(models), *fitted.warnings) if top else (),
            fitted=fitted,
            n_free=float(top.rank if top else scores.parameters[0]),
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
        """The evidence, if there is a prior."""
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
        return self.method in INTEGRATED

    @property
    def accuracy(self) -> Accuracy:
        """How the class probabilities are obtained."""
        if not self._integrates:
            return PLUGGED_IN
        way = self.fitted.model.method.accuracies["moments"]
        if way.error is None:  # a file from release 0.2 or earlier holds a normal at the mode
            return way
        method = way.method.replace(";", ", then quadrature;", 1)
        return replace(way, method=method, error=float(np.hypot(way.error, _THINNING)))

    @cached_property
    def _posterior(self) -> Joint:
        """The posterior on as few points as a smooth function of the coefficients needs."""
        return on_fewer_points(self.fitted.posterior, _POINTS)

    def _predict(self, rows: Rows) -> Floats:
        found, sd = self._over(self._posterior, rows)
        # Over a wide range of log odds the probability is nearly a step, which needs every point.
        fewer = len(self._posterior.weights) < len(self.fitted.posterior.weights)
        if fewer and len(wide := np.flatnonzero(sd > _WIDE)):
            found[wide] = self._over(self.fitted.posterior, rows.take(wide))[0]
        return found

    def _over(self, posterior: Joint, rows: Rows) -> tuple[Floats, Floats]:
        """Return the (rows, 2) log probabilities of the classes, and the sds of the log odds."""
        zeros, sd = np.zeros((2, len(rows)))
        offset, found = zeros if rows.offset is None else rows.offset, np.empty((len(rows), 2))
        step = max(8, ROOMY // len(posterior.weights) // rows.x.shape[1])
        for part in blocks(len(rows), 1, step):
            odds = posterior.combine(rows.x[part], offset[part], zeros[part])
            mean = np.where(np.isinf(odds.scale), np.nan, odds.loc)  # the caller refuses overflow
            each = log_class_probabilities(mean, odds.scale if self._integrates else 0 * odds.scale)
            found[part] = logsumexp(each, axis=1, b=posterior.weights[:, None])
            gaps = mean - mean @ posterior.weights[:, None]
            sd[part] = np.sqrt((gaps**2 + odds.scale**2) @ posterior.weights)
        return np.minimum(found, 0), sd

    def leave_one_out(self) -> LeftOut:
        """Predict each row's class, as 0 or 1, from the others."""
        return self.fitted.leave_one_out()

    def cautions(self) -> list[Caution]:
        """Return the reasons for care, with those that the residuals give."""
        return list(dict.fromkeys([*self.warnings, *self.fitted.cautions]))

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
        how = "Laplace's approximation"
        if not isinstance(self.fitted.model.method, AtMode):
            how += ", corrected by importance sampling"
        return (
            f"The prior is {prior.describe()}. The posterior is {how}{evidence}, "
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
        """Return ``coefficients``, with a fit's ``ratios`` or an average's other tables."""
        caption = (
            f"Log odds of {self.classes[1]} against {self.classes[0]}, on the scale of the data's "
            "columns."
        )
        if isinstance(self.fitted, Averaged):
            return tables.tables(self.fitted, f"{caption} ")
        if self.settings.prior is None:
            caption += " The mean is the estimate, and the SD is its standard error."
        frame = self.summary(None)
        table = coefficient_table(self.fitted, "Coefficients", frame, caption)
        return {"coefficients": table} | (ratio_tables(self.fitted) if self.settings.prior else {})

    def record(self) -> dict[str, Any]:
        """Return the coefficients, and what an average adds."""
        averaged = tables.record(self.fitted) if isinstance(self.fitted, Averaged) else {}
        return {"coefficients": self.fitted.estimates.to_dict("index")} | averaged


def _constant_columns(model: Model) -> list[Caution]:
    """Name the columns that the prior cannot standardise."""
    prior, encoder = model.coefficients, model.design.encoder
    if not (isinstance(prior, ClassifierCoefficients) and prior.prior.standardise):
        return []
    if not len(
        names := np.array(encoder.names)[np.isnan(prior.spreads[:-1]) & (encoder.owner >= 0)]
    ):
        return []
    text = (
        f"Constant in these rows: {listing(names)}. Such a column cannot be standardised, and its "
        "coefficient rests on the prior."
    )
    return [Caution(text, "constant-column")]
