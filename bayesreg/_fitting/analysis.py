"""The workings of a fit. An average has the same members, so a fit is an average of one model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Literal, Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.distribution import Distribution, in_blocks
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.joint import Joint
from bayesreg._core.options import LEVEL, as_names, check_choice
from bayesreg._core.progress import progress
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.cautions import Caution, coded
from bayesreg._fitting.point_estimate import unpenalised
from bayesreg._fitting.predictor import ClassicalFit, Forecast, Predictor, ScaledEvidence
from bayesreg._models.diagnostics.examine import before_residuals, examine, testable
from bayesreg._models.diagnostics.formula import other_family
from bayesreg._models.diagnostics.patterns import Found
from bayesreg._models.diagnostics.residuals import estimate_of
from bayesreg._models.model import Model
from bayesreg._models.results import LeftOut, ModelScores, PriorDraws
from bayesreg.priors import Prior
from bayesreg.priors._base import label

Weighting = Literal["exact", "bic"]
MOST_REWEIGHTED = 2**17  # models, in leave-one-out


@dataclass(frozen=True, eq=False)
class Analysis(Predictor):
    """The model with every column of a design. See `Inference` for what members mean."""

    model: Model
    level: float

    @staticmethod
    def of(model: Model, level: float = LEVEL) -> "Analysis":
        """Fit the model now, so that a refusal comes now."""
        analysis = Analysis(model, level)
        # A plain linear fit is so brief that watching it would be a fair part of its time.
        with nullcontext() if model.least_squares else progress("Fitting the model"):
            model.method.check_identified()
            model.method.foresee(1)
            analysis.posterior  # noqa: B018
        return analysis

    def refit(self, design: Design) -> "Analysis":
        """Return the same analysis of other rows, without warnings."""
        return self.of(self.model.on(design), self.level)

    @property
    def analysis(self) -> Self:
        """The analysis itself."""
        return self

    @property
    def design(self) -> Design:
        """The data that it was fitted to."""
        return self.model.design

    @property
    def prior(self) -> Prior:
        """The prior within each model."""
        return self.model.prior

    @property
    def method(self) -> str:
        """The prior's short form."""
        return label(self.prior)

    @property
    def n_models(self) -> int:
        """The number of models allowed."""
        return 1

    @property
    def n_saturated(self) -> int:
        """The number of models that have too many coefficients."""
        return 0

    @property
    def search(self) -> str:
        """How the models were visited."""
        return "enumerate"

    @property
    def has_bic(self) -> bool:
        """Whether there are BIC weights to show. For one model they say nothing."""
        return False

    @cached_property
    def total_variation(self) -> float:
        """Zero: BIC also gives the one model all the weight."""
        return 0.0

    @property
    def retained(self) -> Bools:
        """The columns, (m, K), of the models that `posterior` and `top_models` rest on."""
        return np.ones((1, len(self.design.encoder.names)), bool)

    def every_model(self) -> tuple[Bools, Floats]:
        """Return the columns, (m, K), and the log prior probability of every model."""
        return self.retained, np.zeros(1)

    def draw_prior(self, count: int, rng: np.random.Generator) -> PriorDraws:
        """Return joint draws from the prior. A coefficient that a draw's model lacks is zero."""
        return self.model.draw_prior(self.prior_models(count, rng), rng)

    def prior_models(self, count: int, rng: np.random.Generator) -> Bools:
        """Return the columns, (count, K), of models drawn from their prior."""
        return self.retained.repeat(count, axis=0)

    @cached_property
    def posterior(self) -> Joint:
        """The joint posterior."""
        ((_, components),) = self.model.condition(self.retained)
        parts = [(components, np.ones(1))]
        accuracy = self.model.method.accuracies["intervals"]
        return Joint(self.design.encoder.names, parts, accuracy, self.level)

    def weighted(self, weighting: Weighting) -> Joint:
        """Return the posterior, with the models weighted exactly or by BIC."""
        check_choice("weighting", weighting, ("exact", "bic"))
        return self.posterior

    def included(self, weighting: Weighting = "exact") -> Floats:
        """Return the probability that each coefficient is in the model."""
        return np.ones(len(self.design.encoder.names))

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood, if there is one."""
        evidence = float(self.posterior.first.log_evidence[0])
        return evidence if self.model.evidence_scale else None

    @cached_property
    def scores(self) -> ModelScores:
        """The scores of the model with every column."""
        return self.model.score(np.ones((1, len(self.design.encoder.names)), bool))

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How each kind of number was obtained."""
        within = self.model.method.accuracies
        return {**within, "sets": within["probabilities"]}

    @property
    def inclusion(self) -> pd.DataFrame:
        """Every term is certainly in."""
        terms = pd.Index(self.design.encoder.choices, name="term")
        certain = pd.DataFrame(1.0, terms, ["prior", "posterior", "bic_weight"])
        return certain.assign(log_bayes_factor=np.nan)

    @property
    def sizes(self) -> pd.DataFrame:
        """The one size is certain."""
        size = pd.Index([len(self.design.encoder.choices)], name="size")
        return pd.DataFrame(1.0, size, ["prior", "posterior", "bic_weight"])

    @property
    def top_models(self) -> pd.DataFrame:
        """The one model."""
        certain = dict.fromkeys(["probability", "bic_weight", "prior", "bayes_factor"], 1.0)
        evidence, bic = self.scores.log_evidence, self.scores.bic(self.model.observations)
        terms = [self.design.encoder.choices]
        return pd.DataFrame({"terms": terms, **certain, "log_evidence": evidence, "bic": bic})

    @property
    def disagreements(self) -> list[str]:
        """There are none."""
        return []

    @property
    def best(self) -> "Analysis":
        """The most probable model."""
        return self

    def mask(self, terms: str | Sequence[str]) -> Bools:
        """Mark the terms that a user names."""
        encoder = self.design.encoder
        chosen = [encoder.term_index(name) for name in as_names(terms, "terms")]
        return np.isin(np.arange(len(encoder.choices)), chosen)

    def submodel(self, terms: Bools) -> "Analysis":
        """Return the model with some of the terms, with new columns if they lean on the others."""
        encoder = self.design.encoder.subset(terms)
        if encoder.names and not encoder.layout.centred:
            alone = encoder.alone()
            encoder = encoder if set(alone.names) == set(encoder.names) else alone
        return Analysis.of(self.model.recoded(encoder), self.level)

    def probability_of_any(self, terms: Bools, weighting: Weighting) -> float:
        """Return the probability that at least one of some terms is in the model."""
        self.weighted(weighting)
        return float(terms.any())

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Each coefficient's mean, sd and usual interval."""
        return self.posterior.marginals().summary()

    def summary(
        self, level: float | None, conditional: bool = False, weighting: Weighting = "exact"
    ) -> pd.DataFrame:
        """Return each coefficient's mean, sd and interval."""
        if level is None and not conditional and weighting == "exact":
            return self.estimates.copy()
        posterior = self.weighted(weighting)
        table = posterior.marginals(conditional).summary(level)
        if conditional and posterior.overall:
            # The moments over all models give the conditional ones, unless inclusion is very rare.
            whole, p = posterior.marginals(), self.included(weighting)
            common = p > 1e-6
            mean, p = whole.mean[common] / p[common], p[common]
            table.loc[common, "mean"] = mean
            table.loc[common, "sd"] = np.sqrt(whole.sd[common] ** 2 / p - mean**2 * (1 - p))
        return table

    def quantiles_if_included(self, probabilities: tuple[float, ...]) -> Floats:
        """Return the coefficients' quantiles, each on condition that it is in the model."""
        if probabilities not in self._quantiles:
            given = self.posterior.marginals(conditional=True)
            self._quantiles[probabilities] = given.quantile(probabilities)
        return self._quantiles[probabilities]

    @cached_property
    def _quantiles(self) -> dict[tuple[float, ...], Floats]:
        return {}

    @cached_property
    def signs(self) -> pd.DataFrame:
        """By coefficient, the probabilities that it is negative, zero and positive."""
        given, included = self.posterior.marginals(conditional=True), self.included()
        below, up_to = given.cdf(np.array([[-np.finfo(float).tiny], [0.0]]))
        shares = {"negative": below, "zero": up_to - below, "positive": 1 - up_to}
        signs = pd.DataFrame(shares, self.posterior.index).mul(included, axis=0)
        signs[included == 0] = 0.0
        return signs.assign(zero=signs["zero"].fillna(0) + (1 - included))

    @within_memory
    def predict(
        self, blocks: Blocks, weighting: Weighting = "exact", noise: bool = True
    ) -> Distribution:
        """Return the distribution of an observation or, without ``noise``, of the mean response."""
        posterior, rows = self.weighted(weighting), blocks.rows

        def part(positions: np.ndarray | slice) -> Distribution:
            return self.model.predict(posterior, blocks.take(positions), noise)

        if len(rows) <= blocks.step:
            return part(slice(None))
        return in_blocks(part, rows.index, rows.complete, blocks.step)

    def forecast(self, rows: Rows) -> Forecast:
        """Predict complete rows."""
        found = self.predict(Blocks(rows, rows.x.shape[1]))

        def log_density(y: Floats) -> Floats:
            if rows.censoring is None:
                return found.logpdf(y)
            below = found.cdf(y)
            with np.errstate(divide="ignore"):
                tail = np.log(np.where(rows.censoring < 0, below, 1 - below))
            return np.where(rows.censoring, tail, found.logpdf(y))

        return Forecast(found.mean, log_density, cache(lambda: found.quantile(0.5)))

    def classical_fit(self) -> ClassicalFit:
        """Return the one model's maximum likelihood or, failing that, the posterior mean's fit."""
        single = self.kind == "model"
        if not (least_squares := self.model.least_squares):
            if not single:
                return ClassicalFit()
            scores = self.scores
            return ClassicalFit(
                float(scores.parameters[0]),
                float(scores.log_likelihood[0]),
                observations=self.model.observations,
            )
        if single and (estimate := unpenalised(self.design)):
            return estimate.classical_fit()
        rss, parameters = least_squares.mean_fit(self.posterior)
        return ClassicalFit(parameters, rss=rss, accuracy=self.posterior.accuracy)

    def complexity(self) -> float:
        """Return the posterior mean's degrees of freedom, or else count the parameters."""
        least_squares = self.model.least_squares
        return least_squares.mean_fit(self.posterior)[1] if least_squares else super().complexity()

    def leave_one_out(self) -> LeftOut:
        """Predict each row from the others without refitting, or refuse."""
        if self.n_models > MOST_REWEIGHTED:
            raise BayesregError(
                "Exact leave-one-out reweights every model, which is limited to "
                f"{MOST_REWEIGHTED:,}; this average has {self.n_models:,} models. Set max_size, or "
                "use folds."
            )
        columns, log_prior = self.every_model()
        # Log weights near zero keep their digits.
        return self.model.method.leave_one_out(columns, log_prior - (self.best.log_evidence or 0))

    @property
    def mixture_accuracy(self) -> Accuracy | None:
        """The posterior's accuracy, if it has several components."""
        return self.posterior.accuracy if len(self.posterior.weights) > 1 else None

    @property
    def evidence(self) -> ScaledEvidence | None:
        """The evidence, if there is one."""
        if (log := self.log_evidence) is None:
            return None
        scale = self.model.evidence_scale
        controls = frozenset(map(frozenset, self.design.encoder.schema.model.structure.controls))
        return ScaledEvidence(
            log,
            self.accuracy["log_evidence"],
            scale,
            self.prior.name,
            self.design.encoder.schema.family,
            controls,
        )

    @property
    def needs_full_rank(self) -> bool:
        """Whether the prior cannot stand in for rows."""
        return self.model.coefficients.needs_full_rank

    @property
    def scoring_cautions(self) -> list[Caution]:
        """Say if the prior was tuned on the rows."""
        if not self.model.coefficients.evidence_is_maximum:
            return []
        return coded(
            tuned_prior="g was chosen on all the rows, so the evidence and the elpd flatter the "
            "model. Cross-validation by folds chooses it afresh."
        )

    def seconds(self, densities: bool = False) -> float:
        """Return roughly the time to refit it and, if asked, to find each row's density."""
        scoring = 2e-5 * self.design.summary.n * min(self.n_models, 2**20)
        return self.model.method.seconds(min(self.n_models, 2**40)) + densities * scoring

    @cached_property
    def warnings(self) -> list[Caution]:
        """The cautions that are raised as soon as the result is made."""
        # With an offset the wrong family makes the answer wrong, and not merely rough.
        family = other_family(self.design) if self.design.encoder.offset else []
        return list(dict.fromkeys([*family, *self.model.method.cautions(self.posterior.first)]))

    @cached_property
    def cautions(self) -> list[Caution]:
        """All the reasons for care."""
        found, df = [], self.posterior.first.df
        if df <= 2:
            moments = "means and sds" if df <= 1 else "sds"
            text = f"With so few rows the posterior {moments} do not exist. Use the intervals."
            found.append(Caution(text, "few-rows"))
        found += [*self.warnings, *self.design.cautions, *before_residuals(self.design)]
        return list(dict.fromkeys(chain(found, *self.examined.values())))

    @cached_property
    def examined(self) -> Found:
        """The cautions about each aspect of the fit that could be tested."""
        if not testable(self.design) or any(each.code == "rounding" for each in self.warnings):
            return examine(self.design, None)
        return examine(self.design, estimate_of(self.model, self.posterior))
