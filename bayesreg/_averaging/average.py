"""An average over models, weighted by their posterior probabilities."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesreg._averaging import narrative
from bayesreg._averaging.constraints import Constraints, build_space
from bayesreg._averaging.enumeration.checkpoints import predates_submodels
from bayesreg._averaging.leaders import rank_models
from bayesreg._averaging.mixing import mix, sample_accuracy
from bayesreg._averaging.plain import score_models
from bayesreg._averaging.search import Search
from bayesreg._averaging.space import Census, Listed, Space
from bayesreg._averaging.survey import Survey, Tally
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.files import PathLike, check_output
from bayesreg._core.options import LEVEL, SEED, as_names, check_choice, check_level
from bayesreg._data.design import Design, build_design
from bayesreg._data.source import Data
from bayesreg._display.tables import Table
from bayesreg._fitting.aliasing import bind_prior, check_rank, naming_aliases
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.posterior import Posterior
from bayesreg._fitting.regression import Regression, Weighting
from bayesreg.priors import ModelPrior, Prior
from bayesreg.priors._parse import as_model_prior, as_prior


@within_memory
def average(
    formula: str | Sequence[str],
    data: Data,
    *,
    prior: Prior | str = "zellner-siow",
    model_prior: ModelPrior | str = "beta-binomial",
    always: str | Sequence[str] | None = None,
    max_size: int | None = None,
    heredity: bool = True,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    level: float = LEVEL,
    search: str = "auto",
    seed: int = SEED,
    draws: int | None = None,
    chains: int = 4,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    scheduler: Any = None,
) -> "Average":
    """Average over every subset of a formula's terms, or over a list of formulas.

    Parameters
    ----------
    formula : str or list of str
        The largest model, or the candidates. A factor or a spline is one term, and enters whole.
    data : DataFrame, path or Source
        Rows with a missing value in a used column are dropped once, for all models alike.
    prior : priors.Prior or str
        The prior within each model: any that has an evidence.
    model_prior : priors.ModelPrior or str
        The prior over models, renormalised over those allowed.
    always : str or list of str, optional
        Terms that are in every model.
    max_size : int, optional
        The most terms in a model, counting those that are always in.
    heredity : bool
        Whether an interaction needs its main effects, and a power the lower powers.
    weights, frequencies, offset, functions, level
        As in `fit`.
    search : {"auto", "enumerate", "mcmc"}
        "auto" enumerates if that should take under ten minutes, and otherwise samples.
    seed : int
        For the sampler, and for the draws of models that give a large average its quantiles.
    draws, chains : int, optional
        The sampler's sweeps in each chain, and its chains. By default it runs to a set error.
    threads : int, optional
        By default, every core. The answer does not depend on it.
    checkpoint : path, optional
        A file in which an enumeration records its progress, and from which it resumes.
    scheduler : str or dask.distributed.Client, optional
        Enumerate on this Dask cluster.

    Returns
    -------
    Average
    """
    prior, model_prior, level = as_prior(prior), as_model_prior(model_prior), check_level(level)
    rules = Constraints(
        not isinstance(formula, str), as_names(always, "always"), max_size, heredity
    )
    plan = Search(search, seed, draws, chains, threads, checkpoint, scheduler)
    # A run that is resumed keeps the models that it began with.
    coding = {} if predates_submodels(checkpoint) else rules.coding
    roles: dict[str, Any] = {"weights": weights, "frequencies": frequencies, "offset": offset}
    design = build_design(formula, data, functions=functions, **roles, **coding)
    if checkpoint is not None:
        check_output(checkpoint, design.summary.inputs)
    return Average._of(design, prior, model_prior, rules, plan, level)._warned()


@dataclass(frozen=True, eq=False, repr=False)
class Average(Regression):
    """The posterior averaged over models, as `average` returns it.

    Attributes
    ----------
    model_prior : priors.ModelPrior
    """

    model_prior: ModelPrior
    _rules: Constraints
    _plan: Search
    _space: Space
    _census: Census
    _survey: Survey

    @classmethod
    def _of(
        cls,
        design: Design,
        prior: Prior,
        model_prior: ModelPrior,
        rules: Constraints,
        plan: Search,
        level: float,
        survey: Survey | None = None,
    ) -> Self:
        if prior._evidence_family is None:
            raise BayesregError(
                f"The prior {prior.name} has no evidence, so models cannot be weighed under it. "
                "Use another, such as the default, zellner-siow."
            )
        encoder = design.encoder
        prior = bind_prior(prior, encoder, encoder.has_intercept and all(encoder.candidates[:, 0]))
        space, census = build_space(design, model_prior, rules)
        if survey is None:
            if (
                prior._needs_full_rank
                and not rules.listed
                and encoder.candidates[0].sum() <= design.factor.n
            ):
                check_rank(design)
            with naming_aliases(design):
                survey = plan.run(design.factor, prior, space, census)
        plan = replace(plan, checkpoint=None, scheduler=None)
        return cls(design, prior, level, model_prior, rules, plan, space, census, survey)

    def _warned(self) -> Self:
        conflicts = narrative.with_best(self, self.best_model._conflicts)
        for caution in [*narrative.outdated(self), *self._survey.cautions, *conflicts]:
            warn(caution)
        return self

    def _refit(self, design: Design) -> Self:
        return self._of(design, self.prior, self.model_prior, self._rules, self._plan, self.level)

    @cached_property
    def posterior(self) -> Posterior:
        """The joint posterior of the coefficients; an excluded term counts as zero."""
        sample, moments = self._survey.exact.sample, self._survey.moments
        return mix(self._design, self.prior, self._space, sample, moments, self.level)

    @property
    def log_evidence(self) -> float | None:
        """The log of Σ p(M) p(y | M). From a sampled search it is an estimate, or None."""
        total = self._survey.exact.log_total
        return float(total) if np.isfinite(total) else None

    @property
    def n_models(self) -> int:
        """The number of models allowed."""
        return self._census.n_models

    @property
    def n_saturated(self) -> int:
        """The number of models excluded because they have as many coefficients as rows, or more."""
        return self._census.n_saturated

    @property
    def search(self) -> str:
        """How the models were visited: "enumerate" or "mcmc"."""
        return self._survey.search

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How each kind of number was obtained.

        The keys are ``probabilities`` (of terms, sizes and the top models), ``log_evidence``,
        ``moments``, ``intervals``, ``sets`` (`probability_of_any`), ``total_variation``, and
        ``bic`` (whatever is asked for with ``weighting="bic"``, if there are BIC weights).
        """
        errors, sampled = self._survey.exact.errors, "MCMC over models"
        probabilities = evidence = self.prior._accuracy
        bic = self._survey.bic
        sets = distance = sample_accuracy(self._survey.exact.sample, self.prior)
        if errors:
            worst = float(np.max(errors["inclusion"], initial=0))
            probabilities = Accuracy("sampled", sampled, worst)
            evidence = Accuracy("sampled", sampled, float(errors["log_total"]))
            # The distance moves by at most as much as either of the two log totals does.
            totals = np.hypot(errors["log_total"], bic.errors["log_total"])
            distance = Accuracy("sampled", sampled, float(np.hypot(sets.error or 0.0, totals)))
        found = {
            "probabilities": probabilities,
            "log_evidence": evidence,
            "moments": self._moment_accuracy,
            "intervals": self.posterior.accuracy,
            "sets": sets,
            "total_variation": distance,
        }
        return found | ({"bic": sample_accuracy(bic.sample, self.prior)} if self._has_bic else {})

    @property
    def inclusion(self) -> pd.DataFrame:
        """By term: ``prior``, ``posterior``, ``bic_weight`` and ``log_bayes_factor``.

        A sampled search adds ``mcse``, ``bic_mcse``, ``r_hat`` and ``ess``, and leaves out a Bayes
        factor whose probability it cannot tell from 0 or 1.
        """
        survey, prior = self._survey, self._census.inclusion
        with np.errstate(invalid="ignore"):
            log_factor = survey.exact.log_odds - logit(prior)
        columns = {
            "prior": prior,
            "posterior": expit(survey.exact.log_odds),
            "bic_weight": expit(survey.bic.log_odds),
            "log_bayes_factor": np.where(np.isfinite(log_factor), log_factor, np.nan),
        }
        if survey.exact.errors:
            error = survey.exact.errors["inclusion"]
            columns["log_bayes_factor"][expit(-np.abs(survey.exact.log_odds)) <= error] = np.nan
            columns |= {"mcse": error, "bic_mcse": survey.bic.errors["inclusion"]}
            columns |= {name: survey.diagnostics[name] for name in ("r_hat", "ess")}
        return pd.DataFrame(columns, pd.Index(self._space.terms, name="term"))

    @property
    def sizes(self) -> pd.DataFrame:
        """By number of terms: ``prior``, ``posterior``, ``bic_weight``; ``mcse`` if sampled."""
        exact, bic = self._survey.exact, self._survey.bic
        columns = {"prior": self._census.sizes, "posterior": exact.sizes, "bic_weight": bic.sizes}
        if exact.errors:
            columns["mcse"] = exact.errors["sizes"]
        table = pd.DataFrame(columns).rename_axis("size")
        return table[(table["prior"] > 0) | (table["posterior"] > 0)]

    @property
    def top_models(self) -> pd.DataFrame:
        """The 100 most probable models, best first. Their probabilities are not renormalised.

        The columns are ``terms``, ``probability``, ``bic_weight``, ``prior``, ``bayes_factor``
        (against the first row), ``log_evidence`` and ``bic``. A list of formulas adds ``formula``,
        and a sampled search ``mcse``.
        """
        return self._top[1].copy()

    @cached_property
    def best_model(self) -> Fit:
        """The most probable model, fitted on its own."""
        return self._fit_of(self._top[0][0])

    @property
    def median_model(self) -> Fit:
        """The model of the terms whose inclusion probability is above 1/2, fitted on its own."""
        return self.model(self.inclusion.query("posterior > 0.5").index)

    def model(self, terms: str | Sequence[str]) -> Fit:
        """Return one model, fitted on its own with the same rows, columns and prior.

        Parameters
        ----------
        terms : str or list of str
        """
        wanted = self._mask(terms)
        if not isinstance(self._space, Listed):
            hereditary = all(
                wanted[list(self._space.parents[t])].all() for t in wanted.nonzero()[0]
            )
            if hereditary and wanted[self._space.forced].all():
                return self._fit_of(wanted)
            return Fit._alone(wanted, self)
        for model in self._space.models[
            np.all(self._space.members(self._space.models) == wanted, 1)
        ]:
            return self._fit_of(model)
        names = ", ".join(np.array(self._space.terms)[wanted]) or "none"
        raise BayesregError(f"No listed formula has just these terms: {names}.")

    def probability_of_any(
        self, terms: str | Sequence[str], *, weighting: Weighting = "exact"
    ) -> float:
        """Return the probability that at least one of some terms is in the model.

        Collinear terms split their evidence, so each can look doubtful when together they are
        certain. ``accuracy["sets"]`` gives the error, or ``accuracy["bic"]`` under BIC weights.

        Parameters
        ----------
        terms : str or list of str
        weighting : {"exact", "bic"}
        """
        tally, wanted = self._tally(weighting), self._mask(terms)
        hits = self._space.members(tally.sample.models)[:, wanted].any(axis=1)
        # The inclusion probabilities are better known than the sample, and bound the answer.
        each = expit(tally.log_odds[wanted])
        return float(np.clip(tally.sample.weights @ hits, each.max(initial=0), min(each.sum(), 1)))

    @cached_property
    def total_variation(self) -> float:
        """The largest gap between the exact probability and the BIC weight of any set of models."""
        sample, totals = (
            self._survey.exact.sample,
            self._survey.exact.log_total - self._survey.bic.log_total,
        )
        if np.isnan(totals):
            return np.nan
        evidence, bic = score_models(self._design.factor, self.prior, self._space, sample.models)
        return float(sample.weights @ -np.expm1(np.minimum(totals - bic / 2 - evidence, 0)))

    @property
    def disagreements(self) -> list[str]:
        """The terms that the exact probability and the BIC weight put on opposite sides of 1/2."""
        exact, bic = self._survey.exact.log_odds, self._survey.bic.log_odds
        differs = ((exact > 0) != (bic > 0)) & ~np.isnan(bic)
        return [self._space.terms[term] for term in np.flatnonzero(differs)]

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Model average of {self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        return narrative.findings(self)

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        return narrative.cautions(self)

    def tables(self) -> dict[str, Table]:
        """Return the tables ``inclusion``, ``top_models``, ``coefficients`` and ``sigma``."""
        return narrative.tables(self)

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return super().to_dict() | narrative.record(self)

    def _fit_of(self, model: Bools) -> Fit:
        encoder = self._design.encoder
        if not isinstance(self._space, Listed):
            return Fit._within(encoder.subset(model), self)
        if encoder.scope.submodels is None:
            return Fit._within(encoder.select(np.flatnonzero(model)), self)
        position = int(np.argmax((encoder.candidates == model).all(axis=1)))
        return Fit._within(encoder.candidate(position), self)

    def _tally(self, weighting: Weighting) -> Tally:
        if check_choice("weighting", weighting, ("exact", "bic")) == "exact":
            return self._survey.exact
        if not self._has_bic:
            raise BayesregError(narrative.why_no_bic(self))
        return self._survey.bic

    @property
    def _has_bic(self) -> bool:
        return len(self._survey.bic.sample.weights) > 0

    def _weighted(self, weighting: Weighting) -> Posterior:
        return (
            self.posterior if self._tally(weighting) is self._survey.exact else self._bic_posterior
        )

    @cached_property
    def _bic_posterior(self) -> Posterior:
        return mix(self._design, self.prior, self._space, self._survey.bic.sample, None, self.level)

    def _included(self, weighting: Weighting) -> Floats:
        tally = self._tally(weighting)
        if isinstance(self._space, Listed) or self._space.recode is not None:
            return np.minimum(tally.sample.weights @ self._space.columns(tally.sample.models), 1)
        return np.r_[expit(tally.log_odds), 1.0][self._space.owner]

    @property
    def _moment_accuracy(self) -> Accuracy:
        if self._survey.moments and not self._survey.exact.errors:
            return self.prior._accuracy
        return sample_accuracy(self._survey.exact.sample, self.prior)

    @cached_property
    def _top(self) -> tuple[Bools, pd.DataFrame]:
        """The leading models, and the table that describes them."""
        return rank_models(self._design, self.prior, self._space, self._census, self._survey)
