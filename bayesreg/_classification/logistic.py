"""Logistic regression: by maximum likelihood, at the posterior mode, or integrated."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesreg._classification.aliasing import dependence, factor_of
from bayesreg._classification.classifier import Arrays, Classifier, Shapes, codes_of
from bayesreg._classification.labels import quoted
from bayesreg._classification.logit_normal import log_class_probabilities
from bayesreg._classification.newton import Objective
from bayesreg._classification.priors import CoefficientPrior
from bayesreg._classification.separation import maximise_likelihood
from bayesreg._classification.settings import Settings
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import StudentT
from bayesreg._data.design import Design
from bayesreg._display.formats import SUMMARY
from bayesreg._display.records import plain
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.folds import counts_of

LAPLACE = Accuracy("approximate", "Laplace's method")
_WALD = Accuracy("approximate", "large-sample normal theory")
_COPIES = 3
_BLOCK = 2**20  # numbers held at once for each working array


def prepare(design: Design, settings: Settings) -> tuple[Objective, Arrays, list[str]]:
    """Return the objective on the scaled columns, the scaling, and any warnings."""
    encoder, rows = design.encoder, design.rows
    classes = encoder.classes or ()
    if len(classes) > 2:
        raise BayesregError(
            f"Logistic regression takes two classes, but {encoder.response} has {len(classes)}: "
            f"{quoted(classes)}. Use the method lda, qda or qda-bayes or, for a number, use fit."
        )
    # The fit holds this many copies of the rows at once. Asking now fails before the long work.
    np.empty((_COPIES, *rows.x.shape))
    prior = settings.prior if isinstance(settings.prior, CoefficientPrior) else CoefficientPrior()
    mean, sd = prior.moments(encoder.names, encoder.has_intercept)
    centre, scale, warnings = np.zeros(len(sd)), np.ones(len(sd)), []
    if prior.standardise:
        factor, slopes = factor_of(rows), encoder.owner >= 0
        spread = np.hypot.reduce(factor.r[:, :-1], axis=0, initial=0) / np.sqrt(factor.n - 1)
        constant = spread <= 1e-13 * np.abs(factor.means[:-1])
        centre, scale = (
            factor.means[:-1] * slopes * encoder.has_intercept,
            np.where(constant, 1, spread),
        )
        if np.any(constant & slopes):
            warnings.append(
                f"Constant in these rows: {listing(np.array(encoder.names)[constant & slopes])}. "
                "Such a column cannot be standardised, and its coefficient rests on the prior."
            )
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    signs = 2.0 * codes_of(rows) - 1
    z = rows.x - centre
    z /= scale
    objective = Objective(z, signs, counts_of(rows), offset, mean, sd**-2)
    return objective, {"centre": centre, "scale": scale}, warnings


def separation_warning(separation: str) -> str:
    """Return what separation means for a Bayesian fit."""
    return (
        f"{separation}. The fit is finite, but only the prior limits its coefficients, and "
        "Laplace's approximation is poor for so skewed a posterior. Measure the gap with check."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Logistic(Classifier):
    """A mixture of m normal approximations; m is 1 unless models are averaged.

    ``modes`` and ``roots`` are for the columns (x − centre) / scale. A model's covariance is
    ``root @ root.T``, and a coefficient that it excludes has a mode and a row of zeros.
    """

    _NAMES: ClassVar = {
        "logistic": "Bayesian logistic regression",
        "logistic-map": "Logistic regression at the posterior mode",
        "logistic-ml": "Logistic regression by maximum likelihood",
        "logistic-average": "Average of logistic regressions",
    }

    @classmethod
    def _fit(cls, design: Design, settings: Settings) -> tuple[Arrays, list[str]]:
        objective, arrays, warnings = prepare(design, settings)
        encoder = design.encoder
        best = maximise_likelihood(objective, encoder)
        if settings.prior is None:
            _require_maximum(design, best.separation, best.rank)
            modes, roots, evidence = best.theta[None], best.root[None], np.full(1, np.nan)
        else:
            everything = np.ones((1, len(encoder.names)), bool)
            modes = objective.maximise(everything)
            evidence, roots = objective.laplace(modes, everything)
            warnings += [separation_warning(best.separation)] if best.separation else []
        return arrays | {
            "weights": np.ones(1),
            "modes": modes,
            "roots": roots,
            "log_evidence": np.array(evidence[0]),
            "max_log_likelihood": np.array(np.nan if best.separation else best.log_likelihood),
            "rank": np.array(float(best.rank)),
        }, warnings

    @classmethod
    def _shapes(cls, design: Design, settings: Settings, arrays: Mapping[str, Any]) -> Shapes:
        m, k = np.size(arrays["weights"]), len(design.encoder.names)
        fitted: Shapes = {"weights": (m,), "modes": (m, k), "roots": (m, k, k), "rank": ()}
        return fitted | {"centre": (k,), "scale": (k,)}

    def _scaled(self, x: Floats) -> Floats:
        return (x - self._arrays["centre"]) / self._arrays["scale"]

    @cached_property
    def _unscale(self) -> Floats:
        """The matrix that turns the scaled columns' coefficients into those of the user's."""
        matrix = np.diag(1 / self._arrays["scale"])
        matrix[0] -= self._arrays["centre"] / self._arrays["scale"]
        return matrix

    def _linear(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the (n, m) means and sds of z @ θ in each model."""
        spread = z @ self._arrays["roots"]
        return z @ self._arrays["modes"].T, np.sqrt(np.einsum("mnk,mnk->nm", spread, spread))

    def _predict(self, x: Floats, offset: Floats) -> Floats:
        z, log_weights = self._scaled(x), np.log(self._arrays["weights"])[:, None]
        integrates = self.method in ("logistic", "logistic-average")
        result, step = np.empty((len(z), 2)), max(8, _BLOCK // self._arrays["modes"].size)
        for start in range(0, len(z), step):
            part = slice(start, start + step)
            mean, sd = self._linear(z[part])
            mean[np.isinf(sd)] = np.nan  # an overflow, which the caller refuses
            each = log_class_probabilities(mean + offset[part, None], sd * integrates)
            result[part] = logsumexp(each + log_weights, axis=1)
        return np.minimum(result, 0)

    @cached_property
    def _marginals(self) -> Distribution:
        def mixture(rows: Ints) -> Mixture:
            means, sds = self._linear(self._unscale[rows])
            return Mixture.of(StudentT(np.inf), self._arrays["weights"], means, sds)

        index = pd.Index(self._design.encoder.names, name="coefficient")
        accuracy = LAPLACE if self._has_posterior else _WALD
        return Distribution(index, accuracy, mixture, self._arrays["modes"].size, _level=self.level)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return self._marginals.summary()

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return each coefficient's estimate and interval."""
        return self._summary.copy() if level is None else self._marginals.summary(level)

    @property
    def coefficients(self) -> pd.Series:
        """The log odds of the second class for a unit of each column."""
        return pd.Series(self._marginals.mean, self._marginals.index, name="mean")

    @property
    def _n_parameters(self) -> float:
        return float(self._arrays["rank"])

    @property
    def _accuracy(self) -> Accuracy:
        if self.method in ("logistic-ml", "logistic-map"):
            return Accuracy("exact", "the estimate plugged in")
        return Accuracy("approximate", "Laplace's method, then quadrature")

    def _describe(self) -> str:
        prior = self._settings.prior
        if not isinstance(prior, CoefficientPrior):
            return f"The maximised log likelihood is {self._max_log_likelihood:.3f}."
        use = "plug in the mode" if self.method == "logistic-map" else "integrate over it"
        return (
            f"The prior is {prior.describe()}. The posterior is Laplace's approximation, with log "
            f"evidence {self.log_evidence:.3f}, and the probabilities {use}."
        )

    def _conclusions(self) -> list[str]:
        slopes, level = self._summary[self._design.encoder.owner >= 0], f"{100 * self.level:g}%"
        sides = {
            "rises": slopes.index[slopes["lower"] > 0],
            "falls": slopes.index[slopes["upper"] < 0],
        }
        clear = [f"{verb} with {listing(names)}" for verb, names in sides.items() if len(names)]
        if not clear:
            return [f"Every slope's {level} interval includes zero."] if len(slopes) else []
        rest = len(slopes) - sum(map(len, sides.values()))
        return [
            f"By the {level} intervals, the chance of {self.classes[1]} {', and '.join(clear)}."
            + (f" For {rest:,} more the interval includes zero." if rest else "")
        ]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``coefficients`` and ``confusion``."""
        caption = (
            f"Log odds of {self.classes[1]} against {self.classes[0]}, on the scale of the data's "
            f"columns. lower and upper are the ends of the {100 * self.level:g}% interval."
        )
        if not self._has_posterior:
            caption += " mean is the estimate, and sd its standard error."
        table = formatted(
            Table("Coefficients", self.summary(), self._marginals.accuracy, caption), SUMMARY
        )
        return {"coefficients": table} | super().tables()

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return super().to_dict() | plain({"coefficients": self._summary.to_dict("index")})


def _require_maximum(design: Design, separation: str, rank: int) -> None:
    """Refuse data for which no one set of coefficients maximises the likelihood."""
    encoder, remedy = design.encoder, "the Bayesian fit, method logistic, which stays finite."
    if separation:
        raise BayesregError(
            f"{separation}. Maximum likelihood would make a coefficient infinite. Use {remedy}"
        )
    columns = np.arange(len(encoder.names))
    cause = dependence(factor_of(design.rows), encoder, columns, centred=encoder.has_intercept)
    if cause or rank < len(columns):
        raise BayesregError(
            f"Some terms are aliased, to within rounding{f': {cause}' if cause else ''}. "
            f"Drop a term, or use {remedy}"
        )
