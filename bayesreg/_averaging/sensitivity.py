"""How much an average's conclusions owe to its priors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesreg._averaging.averaged import Averaged, average_models
from bayesreg._averaging.prior_sums import sum_listed, sum_prior
from bayesreg._averaging.search import Search
from bayesreg._averaging.search_result import NO_BIC, NO_EVIDENCE, ModelSums, SearchResult
from bayesreg._averaging.space import Subsets, unweighted
from bayesreg._averaging.sums import KEEP_ALL
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.progress import progress
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution, code_of, coded, prefixed
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, percent
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.inference import Inference
from bayesreg._models.curves import Curve, Shrinkage
from bayesreg._models.interface import ModelScores
from bayesreg._models.registry import as_prior, models_for
from bayesreg._questions.across_priors import AcrossPriors, Followed
from bayesreg._questions.answers import analysed
from bayesreg.priors import ModelPrior, Prior
from bayesreg.priors._base import label
from bayesreg.priors._parse import as_model_prior

_MODEL_PRIORS = ("beta-binomial", "uniform")
_AICC = "AICc"


@within_memory
def sensitivity(
    average: Inference,
    *,
    priors: Sequence[Prior | str] | None = None,
    model_priors: Sequence[ModelPrior | str] | None = None,
    search: str | None = None,
    of: Followed = None,
) -> "Sensitivity":
    """Repeat a fit or an average under other priors, and an average under BIC and AICc weights.

    One thing changes at a time: each other prior keeps the average's model prior, and each other
    model prior keeps its prior. The AICc column holds the usual Akaike weights, which use no
    prior over models. It is there for comparison, and never counts towards ``flips``.

    Parameters
    ----------
    average : Average, Fit or logistic Classifier
    priors : list of priors.Prior or str, optional
        By default, the whole g family, with a fixed g at both n and the benchmark max(n, p²). For
        a classifier, its prior with an sd of 1, 2.5 and 10.
    model_priors : list of priors.ModelPrior or str, optional
        By default, ``beta-binomial`` and ``uniform``.
    search : {"auto", "enumerate", "mcmc"}, optional
        By default, as the average was asked for.
    of : str, list of str or Estimates, optional
        What to follow across the priors: coefficients, effects or means, named as in `hypothesis`,
        or the result of `effects` or `means`. By default, the slopes that are in every model.

    Returns
    -------
    Sensitivity
    """
    own = analysed(average, "sensitivity")
    if not isinstance(own, Averaged):
        if model_priors is not None or search is not None:
            raise BayesregError("model_priors and search apply to an average, not to one model.")
        return Sensitivity(_of_one_model(own, priors, of))
    if followed := AcrossPriors.of(own, of, own.prior_sums.inclusion > 1 - 1e-12):
        followed.add(own.method, own)
    plan = own.plan if search is None else replace(own.plan, search=search)
    variations: list[Prior | ModelPrior] = [
        *(as_prior(item, own.prior) for item in _several(priors, own.model_class.alternatives)),
        *(as_model_prior(item) for item in _several(model_priors, _MODEL_PRIORS)),
    ]
    searches, over_models, skipped = {own.method: own.searched}, [], []
    within = {own.method: own.model_class.accuracies["probabilities"]}
    done = [(type(choice), str(choice)) for choice in (own.prior, own.model_prior)]
    with progress("Trying other priors", len(variations)) as advance:
        for choice in variations:
            advance(1)
            if (type(choice), str(choice)) in done:
                continue
            done.append((type(choice), str(choice)))
            name, models, model_prior = label(choice), own.model_class, own.model_prior
            try:
                if isinstance(choice, Prior):
                    models = models_for(own.design, choice)
                else:
                    name, model_prior = f"{name} models", choice
                other = average_models(models, model_prior, own.rules, plan, own.level)
            except BayesregError:
                if priors is not None or choice is model_prior:
                    raise
                skipped.append(name)
                continue
            name = name if name not in searches else f"{name} {len(searches)}"
            searches[name] = other.searched
            within[name] = other.model_class.accuracies["probabilities"]
            if followed:
                followed.add(name, other)
            over_models += [name] * (choice is model_prior)
    tallies = {name: searched.exact for name, searched in searches.items()}
    aicc = _under_aicc(own, plan)
    criteria = {"BIC": own.searched.bic, _AICC: aicc.exact if aicc else None}
    doubts = _doubts(searches | ({_AICC: aicc} if aicc else {}))
    for name, found in criteria.items():
        if found is None or np.isnan(found.log_odds).any():
            skipped.append(name)
        else:
            tallies[name] = found
    terms = pd.Index(own.space.terms, name="term")
    inclusion = pd.DataFrame(
        {name: expit(found.log_odds) for name, found in tallies.items()}, terms
    )
    accuracy = {name: _accuracy(found, within.get(name)) for name, found in tallies.items()}
    kinds = dict.fromkeys(over_models, "model_prior") | dict.fromkeys(criteria, "criterion")
    for doubt in doubts:
        warn(doubt)
    return Sensitivity(
        Variations(inclusion, own.design, accuracy, skipped, doubts, kinds, followed)
    )


def _of_one_model(
    own: Analysis, priors: Sequence[Prior | str] | None, of: Followed
) -> "Variations":
    followed = AcrossPriors.of(own, of, np.ones(len(own.design.encoder.terms), bool))
    if followed is None:
        raise BayesregError('The model has no slopes. Name what to follow, as in of="Intercept".')
    followed.add(own.method, own)
    others = [as_prior(item, own.prior) for item in _several(priors, own.model_class.alternatives)]
    done, skipped = {(type(own.prior), str(own.prior))}, []
    for prior in others:
        if (type(prior), str(prior)) in done:
            continue
        done.add((type(prior), str(prior)))
        name = label(prior) + f" {len(done)}" * (label(prior) in followed.summaries)
        try:
            followed.add(name, Analysis.of(models_for(own.design, prior), own.level))
        except BayesregError:
            if priors is not None:
                raise
            skipped.append(name)
    no_terms = pd.DataFrame(
        index=pd.Index([], name="term"), columns=list(followed.summaries), dtype=float
    )
    return Variations(no_terms, own.design, followed.accuracy, skipped, (), {}, followed)


def _doubts(searches: dict[str, SearchResult]) -> tuple[Caution, ...]:
    """Return the searches' cautions on inclusion, each with the columns that it concerns."""
    columns = defaultdict(list)
    for name, searched in searches.items():
        for caution in searched.cautions:
            if code_of(caution) not in (NO_BIC, NO_EVIDENCE):
                columns[caution].append(name)
    return tuple(prefixed(f"Under {listing(names)}: ", one) for one, names in columns.items())


def _several[T](given: Sequence[T] | None, default: Sequence[T]) -> Sequence[T]:
    if given is not None and not isinstance(given, list | tuple):
        raise BayesregError(f"Give the priors as a list; got {given!r}.")
    return default if given is None else given


def _accuracy(found: ModelSums, within: Accuracy | None) -> Accuracy:
    """Return a column's accuracy. A criterion has none ``within`` its models."""
    if found.errors:
        return Accuracy(
            "sampled", "MCMC over models", float(found.errors["inclusion"].max(initial=0))
        )
    if within is None:
        return Accuracy("approximate", "a criterion in place of the evidence")
    return Accuracy("exact", "every model enumerated") if within.kind == "exact" else within


def _aicc_penalty(n: int, parameters: Any) -> Any:
    """Return half of what AICc adds to the deviance; infinity where it does not exist."""
    with np.errstate(divide="ignore"):
        return parameters * n / np.maximum(n - parameters - 1.0, 0)


class _AkaikeCurve(Curve):
    """exp(−AICc / 2) of least squares, over that of the intercept alone. It weighs no slopes."""

    def identity(self, n: int) -> str:
        return _AICC

    def with_slopes(self, n: int, k: int, rho: Floats) -> Shrinkage:
        if np.any(rho == 0):
            raise BayesregError("AICc does not exist for an exact fit.")
        score = -n / 2 * np.log(rho) - _aicc_penalty(n, k + 2) + _aicc_penalty(n, 2)
        return Shrinkage.at(0 * rho, score)


def _under_aicc(own: Averaged, plan: Search) -> SearchResult | None:
    """Sum the Akaike weights, exp(−AICc / 2) normalised over the models allowed."""
    n, space = own.model_class.observations, own.space
    space = unweighted(space)

    def log_weights(scores: ModelScores) -> Floats:
        with np.errstate(invalid="ignore"):
            weights = scores.log_likelihood - _aicc_penalty(n, scores.parameters)
        return np.where(scores.parameters >= n - 1, -np.inf, weights)

    try:
        if not isinstance(space, Subsets):
            prior_sums = sum_listed(space, space.models, 0)
        elif own.n_models <= KEEP_ALL:
            prior_sums, plan = sum_prior(space), replace(plan, search="auto")
        else:  # the faster searches need finite weights, which a model with more columns lacks
            space = replace(space, max_columns=min(space.max_columns, n - 4))
            prior_sums = sum_prior(space)
        return plan.run(own.model_class, space, prior_sums, (log_weights, _AkaikeCurve()))
    except BayesregError:  # it is infinite for an exact fit, or for every model allowed
        return None


@dataclass(frozen=True, eq=False)
class Variations:
    """The inclusion probabilities under each choice, with what is known of each column."""

    inclusion: pd.DataFrame
    design: Design
    accuracy: dict[str, Accuracy]
    skipped: list[str]
    doubts: tuple[Caution, ...]
    kinds: dict[str, str]  # of the columns that vary something other than the prior
    followed: AcrossPriors | None = None

    @property
    def of_one_model(self) -> bool:
        """Whether there is only one model, and so no term whose inclusion can change."""
        return self.followed is not None and self.followed.own.analysis.kind == "model"

    @property
    def probabilities(self) -> pd.DataFrame:
        """The columns that are posterior probabilities, or approximate them."""
        return self.inclusion.drop(columns=_AICC, errors="ignore")


class Sensitivity(Result, Facade[Variations]):
    """Inclusion probabilities and estimates under several priors, as `sensitivity` returns them."""

    @property
    def estimates(self) -> pd.DataFrame:
        """By quantity followed and by prior: ``mean``, ``sd``, ``lower`` and ``upper``."""
        if self._inner.followed is None:
            raise BayesregError('No term is in every model. Name what to follow, as in of="x".')
        return self._inner.followed.frame.copy()

    @property
    def inclusion(self) -> pd.DataFrame:
        """A row for each term and a column for each choice, the average's own first."""
        return self._inner.inclusion

    @property
    def formula(self) -> str:
        """The average's formula."""
        return "; ".join(self._inner.design.encoder.formulas)

    @property
    def flips(self) -> list[str]:
        """The terms that are above 1/2 under some choices and not others, leaving AICc aside."""
        inside = self._inner.probabilities > 0.5
        return list(inside.index[inside.any(axis=1) & ~inside.all(axis=1)])

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Sensitivity of {'the average of ' * (not self._inner.of_one_model)}{self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        flips, inside = self.flips, (self._inner.probabilities > 0.5).all(axis=1)
        choices = f"all {self._inner.probabilities.shape[1]} choices of prior or criterion"
        choices += " other than AICc" * (_AICC in self.inclusion)
        if not flips:
            found = [f"Each term stays on the same side of 50% under {choices}."]
        else:
            found = [
                f"Whether a term is in depends on the prior or criterion for {listing(flips)}."
            ]
        if inside.any():
            found.append(
                f"More likely in than out under {choices}: {listing(inside.index[inside])}."
            )
        if followed := self._inner.followed:
            found = followed.findings() + found * (not self._inner.of_one_model)
        if self._inner.skipped:
            found.append(
                f"Left out, as they do not apply to these models: {listing(self._inner.skipped)}."
            )
        return found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        ranges = [
            f"{term} ({percent(row.min())} to {percent(row.max())})"
            for term, row in self._inner.probabilities.loc[self.flips].iterrows()
        ]
        followed = self._inner.followed
        doubts = [*self._inner.doubts, *(followed.cautions() if followed else ())]
        if not ranges:
            return doubts
        return doubts + coded(
            prior_matters="Conclusions that depend on the prior or criterion: "
            f"{listing(ranges)}. The data do not settle these terms; report the range rather than "
            "one probability."
        )

    def tables(self) -> dict[str, Table]:
        """Return the tables ``inclusion``, for an average, and ``estimates``, if there are any."""
        estimates = {"estimates": followed.table()} if (followed := self._inner.followed) else {}
        if self._inner.of_one_model:
            return estimates
        flips = np.where(self.inclusion.index.isin(self.flips), "yes", "no")
        caption = (
            "The first column is the average as run. Each other column changes one thing: the "
            "prior within models, the prior over models, or the evidence for BIC. A term "
            "flips if its probability lies on both sides of one half."
        ) + (
            " AICc gives summed Akaike weights, which use no prior over models. They are not "
            "posterior probabilities, and make no flip."
        ) * (_AICC in self.inclusion)
        frame = self.inclusion.assign(flips=flips)
        title = "Inclusion under other priors and criteria"
        return {
            "inclusion": formatted(
                Table(title, frame, self._inner.accuracy, caption),
                probabilities(*self.inclusion),
                {"flips": "Flips"},
                ["Term"],
            )
        } | estimates

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        inclusion = self.inclusion.to_dict("index")
        record = {"inclusion": inclusion, "flips": self.flips, "accuracy": self._inner.accuracy}
        record["estimates"] = self._inner.followed.to_dict() if self._inner.followed else {}
        return plain(record | {"cautions": self.cautions()})
