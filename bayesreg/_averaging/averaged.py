"""The workings of an average: a class of models, a space of them, and what a search found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesreg._averaging.posterior.leaders import rank_models
from bayesreg._averaging.posterior.matched import matched_log_bayes_factors
from bayesreg._averaging.posterior.mixing import mix, sample_accuracy, worth_mixing
from bayesreg._averaging.posterior.overshadowing import overshadowed
from bayesreg._averaging.posterior.shapes import shapes
from bayesreg._averaging.recoding import recoded_factors
from bayesreg._averaging.search import Search
from bayesreg._averaging.space.building import build_space
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._averaging.space.prior_sums import draw_models
from bayesreg._averaging.space.spaces import Listed, PriorSums, Space
from bayesreg._averaging.weights.refitting import score_models
from bayesreg._averaging.weights.search_result import NO_BIC, ModelSums, SearchResult
from bayesreg._core.accuracy import Accuracy, compounded
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.joint import Joint
from bayesreg._core.options import check_choice
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution, code_of, coded, suffixed
from bayesreg._fitting.analysis import Analysis, Weighting
from bayesreg._models.model import Model
from bayesreg.priors import Anova, ModelPrior

_EMPTY = (
    "The most probable model has no terms and no intercept. It counts in the average, but whatever "
    "is said of the best model alone is said of the next one."
)


def average_models(
    model: Model,
    model_prior: ModelPrior,
    rules: Constraints,
    plan: Search,
    level: float,
    searched: SearchResult | None = None,
) -> "Averaged":
    """Search the models, unless a saved ``searched`` says what the search found."""
    if model.evidence_scale is None:
        raise BayesregError(
            f"The prior {model.prior.name} has no evidence, so models cannot be weighed "
            "under it. Use another, such as the default, zellner-siow."
        )
    design = model.design
    space, prior_sums = build_space(design, model_prior, rules, model.observations)
    if searched is None:
        if not rules.listed and design.encoder.candidates[0].sum() <= design.summary.n:
            model.method.check_identified()
        searched = plan.run(model.with_effort({}), space, prior_sums)
    model = model.with_effort(searched.effort)
    plan = replace(plan, checkpoint=None, scheduler=None)
    return Averaged(model, level, model_prior, rules, plan, space, prior_sums, searched)


@dataclass(frozen=True, eq=False)
class Averaged(Analysis):
    """Many models of one class, weighted by their posterior probabilities."""

    model_prior: ModelPrior
    rules: Constraints
    plan: Search
    space: Space
    prior_sums: PriorSums
    searched: SearchResult

    def refit(self, design: Design) -> "Averaged":
        """Return the same analysis of other rows, without warnings."""
        again = self.model.on(design)
        return average_models(again, self.model_prior, self.rules, self.plan, self.level)

    @property
    def kind(self) -> str:
        """What messages call it."""
        return "average"

    @property
    def n_models(self) -> int:
        """The number of models allowed."""
        return self.prior_sums.n_models

    @property
    def n_saturated(self) -> int:
        """The number of models that have too many coefficients."""
        return self.prior_sums.n_saturated

    @property
    def search(self) -> str:
        """How the models were visited."""
        return self.searched.search

    @property
    def has_bic(self) -> bool:
        """Whether there are BIC weights."""
        return len(self.searched.bic.top) > 0

    @property
    def retained(self) -> Bools:
        """The columns, (m, K), of the models that the posteriors and `top_models` rest on."""
        samples = self.searched.exact.sample, self.searched.bic.sample
        mixed = [sample.models[worth_mixing(sample, self.model)] for sample in samples]
        return self.space.columns(np.unique(np.vstack([*mixed, self.searched.exact.top]), axis=0))

    def every_model(self) -> tuple[Bools, Floats]:
        """Return the columns, (m, K), and the log prior probability of every model."""
        models = self.space.every_model()
        return self.space.columns(models), self.space.log_weight(models) - self.prior_sums.log_total

    def prior_models(self, count: int, rng: np.random.Generator) -> Bools:
        """Return the columns, (count, K), of models drawn from their prior."""
        return self.space.columns(draw_models(self.space, self.n_models, count, rng))

    @cached_property
    def posterior(self) -> Joint:
        """The joint posterior."""
        sample, moments = self.searched.exact.sample, self.searched.moments
        return mix(self.model, self.space, sample, moments, self.level)

    @cached_property
    def _bic_posterior(self) -> Joint:
        return mix(self.model, self.space, self.searched.bic.sample, None, self.level)

    def _tally(self, weighting: Weighting) -> ModelSums:
        if check_choice("weighting", weighting, ("exact", "bic")) == "exact":
            return self.searched.exact
        if not len(self.searched.bic.sample.weights):
            raise BayesregError(self._why_no_bic())
        return self.searched.bic

    def weighted(self, weighting: Weighting) -> Joint:
        """Return the posterior, with the models weighted exactly or by BIC."""
        return (
            self.posterior if self._tally(weighting) is self.searched.exact else self._bic_posterior
        )

    def included(self, weighting: Weighting = "exact") -> Floats:
        """Return the probability that each coefficient is in the model."""
        tally = self._tally(weighting)
        if isinstance(self.space, Listed) or self.space.recode is not None:
            columns = self.space.columns(tally.sample.models)[:, : len(self.space.owner)]
            return np.minimum(tally.sample.weights @ columns, 1)
        return np.r_[expit(tally.log_odds), 1.0][self.space.owner]

    @property
    def log_evidence(self) -> float | None:
        """The log of Σ p(M) p(y | M), if the search could estimate it."""
        total = self.searched.exact.log_total
        return float(total) if np.isfinite(total) else None

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How each kind of number was obtained."""
        errors, sampled = self.searched.exact.errors, "MCMC over models"
        within, bic = self.model.method.accuracies, self.searched.bic
        probabilities, evidence = within["probabilities"], within["log_evidence"]
        sets = distance = sample_accuracy(self.searched.exact.sample, probabilities)
        moments = sample_accuracy(self.searched.exact.sample, within["moments"])
        if self.searched.total_variation is not None:
            distance = probabilities
        if errors:
            worst = float(np.max(errors["inclusion"], initial=0))
            probabilities = compounded(Accuracy("sampled", sampled, worst), probabilities)
            total = float(np.hypot(errors["log_total"], self.prior_sums.error))
            evidence = compounded(Accuracy("sampled", sampled, total), evidence)
            # The distance moves by at most as much as either of the two log totals does.
            totals = np.hypot(errors["log_total"], bic.errors["log_total"])
            distance = Accuracy("sampled", sampled, float(np.hypot(sets.error or 0.0, totals)))
        found = {
            "probabilities": probabilities,
            "log_evidence": evidence,
            "moments": within["moments"] if self.searched.moments and not errors else moments,
            "intervals": self.posterior.accuracy,
            "sets": sets,
            "total_variation": distance,
        }
        return found | (
            {"bic": sample_accuracy(bic.sample, within["intervals"])} if self.has_bic else {}
        )

    @property
    def inclusion(self) -> pd.DataFrame:
        """Each term's probabilities."""
        searched, prior = self.searched, self.prior_sums.inclusion
        with np.errstate(invalid="ignore"):
            log_factor = searched.exact.log_odds - logit(prior)
        columns = {
            "prior": prior,
            "posterior": expit(searched.exact.log_odds),
            "bic_weight": expit(searched.bic.log_odds),
            "log_bayes_factor": np.where(np.isfinite(log_factor), log_factor, np.nan),
        }
        if isinstance(self.prior, Anova) and not searched.exact.errors:
            logs = {
                "bayes_factor": columns["log_bayes_factor"],
                "matched_bayes_factor": self.matched_log_factors,
            }
            columns |= {name: np.exp(np.minimum(log, 700)) for name, log in logs.items()}
        if searched.exact.errors:
            error = searched.exact.errors["inclusion"]
            columns["log_bayes_factor"][expit(-np.abs(searched.exact.log_odds)) <= error] = np.nan
            columns |= {"mcse": error, "bic_mcse": searched.bic.errors["inclusion"]}
            columns |= {name: searched.diagnostics[name] for name in ("r_hat", "ess")}
        return pd.DataFrame(columns, pd.Index(self.space.terms, name="term"))

    @property
    def shapes(self) -> pd.DataFrame | None:
        """For each variable of a smooth, the probabilities that it is absent, straight or bent."""
        return shapes(self.design.encoder, self.space, self.searched.exact, self.searched.bic)

    @cached_property
    def matched_log_factors(self) -> Floats:
        """Each term's log Bayes factor among matched models."""
        return matched_log_bayes_factors(self.model, self.space)

    @cached_property
    def _doubts(self) -> list[Caution]:
        return [
            *self._outdated(),
            *self.searched.cautions,
            *overshadowed(self.model, self.space),
            *(coded(empty_model=_EMPTY) if self._leader_is_empty else []),
        ]

    @property
    def sizes(self) -> pd.DataFrame:
        """The probabilities of each number of terms."""
        exact, bic = self.searched.exact, self.searched.bic
        columns = {
            "prior": self.prior_sums.sizes,
            "posterior": exact.sizes,
            "bic_weight": bic.sizes,
        }
        if exact.errors:
            columns["mcse"] = exact.errors["sizes"]
        table = pd.DataFrame(columns).rename_axis("size")
        return table[(table["prior"] > 0) | (table["posterior"] > 0)]

    @cached_property
    def leaders(self) -> tuple[Bools, pd.DataFrame]:
        """The leading models, and the table that describes them."""
        return rank_models(self.model, self.space, self.prior_sums, self.searched)

    @property
    def top_models(self) -> pd.DataFrame:
        """That table."""
        return self.leaders[1]

    @cached_property
    def best(self) -> Analysis:
        """The most probable model, unless that has no coefficient and so cannot be fitted."""
        top = self.searched.exact.top
        return self.fit_of(top[1] if self._leader_is_empty and len(top) > 1 else top[0])

    @property
    def _leader_is_empty(self) -> bool:
        return not self.space.columns(self.searched.exact.top[:1]).any()

    def fit_of(self, model: Bools) -> Analysis:
        """Return one of the space's models on its own."""
        encoder = self.design.encoder
        if not isinstance(self.space, Listed):
            encoder = encoder.subset(model)
        elif encoder.scope.submodels is None:
            encoder = encoder.select(np.flatnonzero(model))
        else:
            encoder = encoder.candidate(int(np.argmax((encoder.listed == model).all(axis=1))))
        if not encoder.names:
            raise BayesregError("A model with no terms and no intercept has nothing to fit.")
        return Analysis.of(self.model.recoded(encoder), self.level)

    def submodel(self, terms: Bools) -> Analysis:
        """Return the model with some of the terms."""
        space = self.space
        if not isinstance(space, Listed):
            return self.fit_of(terms) if space.allows(terms[None])[0] else super().submodel(terms)
        for model in space.models[np.all(space.held == terms, axis=1)]:
            return self.fit_of(model)
        names = ", ".join(np.array(space.terms)[terms]) or "none"
        raise BayesregError(f"No listed formula has just these terms: {names}.")

    def probability_of_any(self, terms: Bools, weighting: Weighting) -> float:
        """Return the probability that at least one of some terms is in the model."""
        tally = self._tally(weighting)
        terms = np.pad(terms, (0, len(self.space.terms) - len(terms)))  # curves may be unmarked
        hits = self.space.members(tally.sample.models)[:, terms].any(axis=1)
        # The inclusion probabilities are better known than the sample, and bound the answer.
        each = expit(tally.log_odds[terms])
        return float(np.clip(tally.sample.weights @ hits, each.max(initial=0), min(each.sum(), 1)))

    @cached_property
    def total_variation(self) -> float:
        """The largest gap between the exact probability and the BIC weight of any set of models."""
        searched = self.searched
        if searched.total_variation is not None:
            return searched.total_variation
        if np.isnan(totals := searched.exact.log_total - searched.bic.log_total):
            return np.nan
        scores = score_models(self.model, self.space, searched.exact.sample.models)
        gaps = totals - scores.bic(self.model.observations) / 2 - scores.log_evidence
        return float(searched.exact.sample.weights @ -np.expm1(np.minimum(gaps, 0)))

    @property
    def disagreements(self) -> list[str]:
        """The terms that the exact probability and the BIC weight put on opposite sides of 1/2."""
        differs = self.searched.exact.sides() * self.searched.bic.sides() < 0
        return [self.space.terms[term] for term in np.flatnonzero(differs)]

    @cached_property
    def warnings(self) -> list[Caution]:
        """The cautions that are raised as soon as the result is made."""
        return [*self._doubts, *self._with_best(self.best.warnings)]

    @cached_property
    def cautions(self) -> list[Caution]:
        """The search's cautions and the best model's."""
        found = [*self._doubts, *self.design.cautions]
        if not self.has_bic:
            found.append(self._why_no_bic())
        found += self._recoded_prior()
        own = [caution for caution in self.best.cautions if caution not in found]
        return list(dict.fromkeys([*found, *self._with_best(own)]))

    def _recoded_prior(self) -> list[Caution]:
        """Say if a prior on each coefficient applies to other contrasts than it does in `fit`."""
        if not recoded_factors(self.model):
            return []
        return coded(
            recoded_prior="Without strong heredity, this prior applies to the coefficients of "
            "sum-to-zero contrasts. So a model with an interaction of factors has another "
            "evidence than fit gives it, even with all its margins. A prior of the g family does "
            "not depend on the contrasts."
        )

    def _with_best(self, cautions: list[Caution]) -> list[Caution]:
        """Return the best model's cautions, after any on columns that only larger models hold."""
        others = [
            caution for caution in self.model.method.cautions(None) if caution not in cautions
        ]
        where = "(This is in the most probable model.)"
        return others + [suffixed(caution, f" {where}") for caution in cautions]

    def _why_no_bic(self) -> Caution:
        for caution in self.searched.cautions:
            if code_of(caution) == NO_BIC:
                return caution
        if self.has_bic:
            return Caution(
                "This result was saved without the models that BIC favours. Fit it again.", NO_BIC
            )
        cause = "some models fit the data exactly"
        if np.isnan(self.best.scores.log_likelihood[0]):
            cause = f"the likelihood of a {self.model.title} is not maximised"
        return Caution(f"There are no BIC weights: {cause}.", NO_BIC)

    def _outdated(self) -> list[Caution]:
        """Say if a stored average has models that its formula would no longer give."""
        old, rules, space = self.design.encoder, self.rules, self.space
        if old.scope.submodels is not None:
            return []
        new = old.for_submodels(**rules.coding)
        if isinstance(space, Listed):
            differs = not np.array_equal(
                space.held, new.layout.members[new.candidates.sum(1) < self.design.summary.n]
            )
        else:
            differs = (
                new.recodes
                or new.layout.centred
                or (bool(rules.heredity) and new.parents != old.parents)
            )
        caution = (
            "This average keeps the models of bayesreg 0.1.0, which began it. They "
            "depend on the order of terms, the names of levels or a predictor's origin. Run it "
            "afresh."
        )
        return coded(outdated=caution) if differs else []
