"""The class of logistic models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Gaussians
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.families import FAMILIES
from bayesreg._core.joint import Joint
from bayesreg._data.design import Design, Encoder
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.families.newton import NEGLIGIBLE, Likelihood, by_size, maximise
from bayesreg._models.families.separation import Maximum, maximise_likelihood
from bayesreg._models.interface import ModelClass, ModelScores, PriorDraws
from bayesreg._models.linear.aliasing import dependence, factor_of
from bayesreg._models.logistic.logit_normal import log_class_probabilities
from bayesreg._models.logistic.prior import LogisticNormal
from bayesreg.priors import Flat, Prior

_BINOMIAL = FAMILIES["binomial"]
_COPIES = 3
_MOST_KNOWN = 2**23  # numbers in the covariances that are remembered
_BLOCK = 2**20  # numbers held at once for each working array


class Modes(NamedTuple):
    """Some fitted models, each N(mode, root @ root.T) with zeros for the columns that it lacks.

    ``scores`` has a row of `ModelScores` for each. Coefficient 0 is the fit at ``origin``.
    """

    columns: Bools
    scores: Floats
    modes: Floats
    roots: Floats
    origin: Floats


@dataclass(frozen=True, eq=False)
class LogisticModels(ModelClass[LogisticNormal | Flat]):
    """Normal approximations at the mode. Under ``Flat`` they are those of maximum likelihood.

    ``saved`` holds the models of a result that was saved without its rows.
    """

    saved: Modes | None = None

    title = "logistic regression"
    priors = ()  # `classify` reads their short forms
    negligible = 1e-6

    @classmethod
    def suits(cls, design: Design, prior: Prior) -> bool:
        """Take a response of class labels."""
        return design.encoder.classes is not None and isinstance(prior, LogisticNormal | Flat)

    @classmethod
    def examples(cls) -> list[dict[str, str]]:
        """Return arguments of `classify` that choose this class."""
        return [{"method": "logistic", "formula": "flag ~ {}"}]

    @classmethod
    def of(cls, design: Design, prior: LogisticNormal | Flat) -> Self:
        """Refuse more than two classes."""
        encoder, classes = design.encoder, design.encoder.classes or ()
        if len(classes) > 2:
            raise BayesregError(
                f"Logistic regression takes two classes, but {encoder.response} has "
                f"{len(classes)}: {listing(map(repr, classes), 12)}. Use the method lda, qda or "
                "qda-bayes or, for a number, use fit."
            )
        if encoder.has_intercept and not encoder.candidates[:, 0].all():
            raise BayesregError("Either all the formulas must have an intercept, or none.")
        return super().of(design, prior)

    def recoded(self, encoder: Encoder) -> Self:
        """Return one model on its own, with its saved mode if there is one."""
        models, columns = super().recoded(encoder), self.design.positions(encoder)
        if self.saved is None or self.design.has_rows or columns is None:
            return models
        own = self._fit(np.isin(np.arange(len(self.saved.origin)), columns)[None], scored=False)
        modes, roots = own.modes[:, columns], own.roots[:, columns][:, :, columns]
        saved = Modes(own.columns[:, columns], own.scores, modes, roots, own.origin[columns])
        return replace(models, saved=saved)

    @property
    def accuracy(self) -> Accuracy:
        """How one model's evidence and posterior are obtained."""
        method = "Laplace's method" if self.evidence_scale else "large-sample normal theory"
        return Accuracy("approximate", method)

    @property
    def evidence_scale(self) -> str | None:
        """Maximum likelihood has no evidence."""
        return None if isinstance(self.prior, Flat) else "proper"

    @property
    def most_refitted(self) -> int:
        """Limit the models, and models × rows × columns²."""
        size = self.design.summary.n_rows * len(self.design.encoder.names) ** 2
        return max(1, min(2**16, 10**12 // size))

    @property
    def alternatives(self) -> list[Prior]:
        """A narrower prior and a wider one."""
        return [replace(self._declared, sd=sd) for sd in (1, 2.5, 10)]

    @cached_property
    def _declared(self) -> LogisticNormal:
        return LogisticNormal() if isinstance(self.prior, Flat) else self.prior

    @cached_property
    def _factor(self) -> Factor:
        return factor_of(self.design.rows)

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats, Bools]:
        """Each column's centre and scale under the prior, and whether it is a constant slope."""
        encoder, size = self.design.encoder, len(self.design.encoder.names)
        if not self._declared.standardise:
            return np.zeros(size), np.ones(size), np.zeros(size, bool)
        factor, slopes = self._factor, encoder.owner >= 0
        spread = np.hypot.reduce(factor.r[:, :-1], axis=0, initial=0) / np.sqrt(factor.n - 1)
        constant = spread <= 1e-13 * np.abs(factor.means[:-1])
        centre = factor.means[:-1] * slopes * encoder.has_intercept
        return centre, np.where(constant, 1, spread), constant & slopes

    @cached_property
    def _z(self) -> Floats:
        """The columns on the prior's scale."""
        # The fit holds this many copies of the rows at once. Asking now fails before the long work.
        np.empty((_COPIES, *self.design.rows.x.shape))
        z = self.design.rows.x - self._scaling[0]
        z /= self._scaling[1]
        return z

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood.of(_BINOMIAL, self.design.rows)

    @cached_property
    def maximum(self) -> Maximum:
        """The maximum-likelihood fit with every column, or the separation that prevents one."""
        return maximise_likelihood(self._likelihood, self._z, self.design.encoder)

    def _laplace(self, columns: Bools, scored: bool) -> tuple[Floats, Floats, Floats]:
        """Return (3, m) scores, the modes, and square roots of the covariances."""
        encoder, data, (m, size) = self.design.encoder, self._likelihood, columns.shape
        means, sds = self._declared.moments(encoder.names, encoder.has_intercept)
        scores, modes, roots = (
            np.full((3, m), np.nan),
            np.zeros((m, size)),
            np.zeros((m, size, size)),
        )
        for models, own in by_size(columns, len(data.y)):
            x = self._z.T[None] if own.shape[1] == size else self._z.T[own]
            mean, precision = means[own], sds[own] ** -2
            mode = maximise(data, x, precision, 0 * mean, mean=mean).mode
            at = maximise(data, x, precision, mode, mean=mean, tolerance=np.inf)
            factor = np.linalg.cholesky(at.information + precision[:, None] * np.eye(own.shape[1]))
            prior = np.log(precision) - precision * (mode - mean) ** 2
            scores[0, models] = at.value + np.sum(
                prior / 2 - np.log(np.einsum("mii->mi", factor)), 1
            )
            modes[models[:, None], own] = mode
            roots[models[:, None, None], own[..., None], own[:, None]] = np.linalg.inv(factor).mT
            if scored:  # under separation this is the likelihood's upper limit
                top = maximise(data, x, np.full(1, NEGLIGIBLE * data.observations), mode)
                scores[1, models], scores[2, models] = top.value + top.rise, own.shape[1]
        return scores, modes, roots

    def check_identified(self) -> None:
        """Refuse data for which no one set of coefficients maximises the likelihood."""
        if self.evidence_scale or self.saved is not None:
            return
        remedy = "use the Bayesian fit, method logistic, which stays finite"
        if self.maximum.separation:
            raise BayesregError(
                f"{self.maximum.separation}. Maximum likelihood would make a coefficient infinite, "
                f"so {remedy}."
            )
        encoder = self.design.encoder
        columns = np.arange(len(encoder.names))
        cause = dependence(self._factor, encoder, columns, centred=encoder.has_intercept)
        if cause or self.maximum.rank < len(columns):
            raise BayesregError(
                f"Some terms are aliased, to within rounding{f': {cause}' if cause else ''}. "
                f"Drop a term, or {remedy}."
            )

    @cached_property
    def _known(self) -> dict[bytes, tuple[Modes, int]]:
        """Where each model that is already fitted stands, so that its numbers never change."""
        saved = self.saved
        return {} if saved is None else {bytes(c): (saved, j) for j, c in enumerate(saved.columns)}

    def _fit(self, columns: Bools, scored: bool = True) -> Modes:
        """Fit a batch of models, or look them up."""
        if all(bytes(model) in self._known for model in columns):
            found = [self._known[bytes(model)] for model in columns]
            parts = (np.array([fit[part][j] for fit, j in found]) for part in range(4))
            known = Modes._make([*parts, found[0][0].origin])
            # An improbable model of format version 1 has its scores and no mode.
            if scored or np.isfinite(known.modes).all():
                return known
        (centre, scale, _), whole = self._scaling, columns.all() and len(columns) == 1
        if self.evidence_scale:
            scores, modes, roots = self._laplace(columns, scored and not whole)
        else:
            scores = np.full((3, 1), np.nan)
            modes, roots = self.maximum.theta[None], self.maximum.root[None]
        if scored and whole:
            scores[1:, 0] = self.maximum.log_likelihood, self.maximum.rank
        fit = Modes(columns, scores.T, modes / scale, roots / scale[:, None], centre)
        if scored and len(self._known) * roots[0].size < _MOST_KNOWN:
            for j, model in enumerate(columns):
                self._known.setdefault(bytes(model), (fit, j))
        return fit

    def _batches(self, columns: Bools, scored: bool) -> Iterator[tuple[Ints, Modes]]:
        step = max(1, _BLOCK // 2 // max(self.design.summary.n_rows, columns.shape[1] ** 2))
        for rows in np.split(np.arange(len(columns)), range(step, len(columns), step)):
            yield rows, self._fit(columns[rows], scored)

    def score(self, columns: Bools) -> ModelScores:
        """Score m models."""
        return ModelScores(*np.vstack([fit.scores for _, fit in self._batches(columns, True)]).T)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Gaussians]]:
        """Yield positions among the models, with those models' posteriors."""
        for rows, fit in self._batches(columns, scored=False):
            sizes = fit.columns.sum(axis=1)
            for size in np.unique(sizes):
                alike = np.flatnonzero(sizes == size)[:, None]
                own = np.nonzero(fit.columns[alike[:, 0]])[1].reshape(len(alike), size)
                mean = fit.modes[alike, own][:, None]
                root = fit.roots[alike[:, :, None], own[:, :, None], own[:, None, :]][:, None]
                evidence, weights = fit.scores[alike[:, 0], 0], np.ones((len(own), 1))
                yield rows[alike[:, 0]], Gaussians(own, evidence, weights, mean, root, fit.origin)

    @staticmethod
    def log_probabilities(posterior: Joint, rows: Rows, integrate: bool = True) -> Floats:
        """Return complete rows' (n, 2) log probabilities, integrated or at the mode."""
        result, zeros = np.empty((len(rows), 2)), np.zeros(len(rows))
        offset = zeros if rows.offset is None else rows.offset
        step = max(8, _BLOCK // len(posterior.weights) // rows.x.shape[1])
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            odds = posterior.combine(rows.x[part], offset[part], zeros[part])
            mean = np.where(np.isinf(odds.scale), np.nan, odds.loc)  # the caller refuses overflow
            each = log_class_probabilities(mean, odds.scale * integrate)
            result[part] = logsumexp(each + np.log(posterior.weights)[:, None], axis=1)
        return np.minimum(result, 0)

    def predict(self, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
        """Refuse, since a class is not a number."""
        raise BayesregError("A classifier predicts probabilities, not a number.")

    def replicate(
        self, draws: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
    ) -> tuple[Floats, np.ndarray]:
        """Return each row's log likelihood and a new class under s draws, both (s, rows)."""
        odds = draws["coefficients"] @ rows.x.T + (0.0 if rows.offset is None else rows.offset)
        replicates = (rng.random(odds.shape) < _BINOMIAL.mean(odds)).astype(int)
        return _BINOMIAL.kernel(rows.codes.astype(float), 1.0, odds, None), replicates

    def mean_response(self, draws: Mapping[str, Floats], rows: Rows) -> Floats:
        """Return each row's probability of the second class under s draws."""
        return _BINOMIAL.mean(super().mean_response(draws, rows))

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Draw the coefficients of the scaled columns, and scale them back."""
        if not self.evidence_scale:
            raise BayesregError("Maximum likelihood has no prior. Use the method logistic.")
        encoder, (centre, scale, _) = self.design.encoder, self._scaling
        mean, sd = self._declared.moments(encoder.names, encoder.has_intercept)
        coefficients = rng.normal(mean, sd, columns.shape) * columns / scale
        coefficients[:, 0] -= coefficients @ centre
        return PriorDraws({"coefficients": coefficients}, {})

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return the log prior density of the coefficients."""
        encoder, (centre, scale, _) = self.design.encoder, self._scaling
        mean, sd = self._declared.moments(encoder.names, encoder.has_intercept)
        scaled = draws["coefficients"] * scale
        scaled[:, 0] += draws["coefficients"] @ centre
        each = -(((scaled - mean) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd / scale)
        return np.sum(each * columns, axis=1)

    def doubts(self) -> list[Caution]:
        """Return the cautions about the model with every column."""
        found, names = [], np.array(self.design.encoder.names)[self._scaling[2]]
        if len(names):
            found.append(
                Caution(
                    f"Constant in these rows: {listing(names)}. Such a column cannot be "
                    "standardised, and its coefficient rests on the prior.",
                    "constant-column",
                )
            )
        if self.maximum.separation:
            found.append(
                Caution(
                    f"{self.maximum.separation}. The fit is finite, but only the prior limits its "
                    "coefficients, and Laplace's approximation is poor for so skewed a "
                    "posterior. Measure the gap with check. Where a model separates, its BIC "
                    "uses the upper limit of the likelihood.",
                    "separation",
                )
            )
        return found

    def state(self, columns: Bools) -> Arrays:
        """Return these models' modes, which nothing but the rows would give again."""
        fits = [fit for _, fit in self._batches(columns, scored=True)]
        joined = (np.concatenate([fit[j] for fit in fits]) for j in range(4))
        return dict(zip(Modes._fields, [*joined, fits[0].origin], strict=True))

    @classmethod
    def restored(cls, design: Design, prior: LogisticNormal | Flat, state: Arrays) -> Self:
        """Return the models of a saved result, trusting none of its arrays."""
        if not state:
            return cls.of(design, prior)
        saved, k = Modes(**state), len(design.encoder.names)
        m = len(saved.columns)
        shaped = [each.shape for each in saved] == [(m, k), (m, 3), (m, k), (m, k, k), (k,)]
        # Format version 1 has no modes or scores for some of the less probable models.
        finite = [np.isfinite(each).all() for each in (saved.roots, saved.origin)]
        finite += [np.isfinite(each).any() for each in (saved.modes, saved.scores)]
        if not (shaped and all(finite) and saved.columns.dtype == bool):
            raise ValueError("the modes do not fit the models")
        return replace(cls.of(design, prior), saved=saved)
