"""Repeating a fit or an average under other priors."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesreg._averaging.averaged import Averaged, average_models
from bayesreg._averaging.recoding import refuse_recoded_prior
from bayesreg._averaging.robustness.akaike import AICC, akaike_weights
from bayesreg._averaging.weights.search_result import (
    NO_BIC,
    NO_CHECKPOINT,
    NO_EVIDENCE,
    ModelSums,
    SearchResult,
)
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import progress
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution, code_of, prefixed
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.registry import as_prior
from bayesreg._questions.across_priors import AcrossPriors, Followed
from bayesreg.priors import ModelPrior, Prior
from bayesreg.priors._base import label
from bayesreg.priors._parse import as_model_prior

_MODEL_PRIORS = ("beta-binomial", "uniform")
_FORCED = 1 - 1e-12  # a prior probability that is 1 but for rounding


@dataclass(frozen=True, eq=False)
class Variations:
    """The inclusion probabilities under each choice, with what is known of each column.

    ``sides`` has `ModelSums.sides` for each column but AICc. ``kinds`` marks the columns that vary
    something other than the prior within models.
    """

    inclusion: pd.DataFrame
    sides: pd.DataFrame
    design: Design
    accuracy: dict[str, Accuracy]
    skipped: list[str]
    doubts: tuple[Caution, ...]
    kinds: dict[str, str]
    followed: AcrossPriors | None = None

    @property
    def of_one_model(self) -> bool:
        """Whether there is only one model, and so no term whose inclusion can change."""
        return self.followed is not None and self.followed.own.analysis.kind == "model"

    @property
    def probabilities(self) -> pd.DataFrame:
        """The columns that are posterior probabilities, or approximate them."""
        return self.inclusion.drop(columns=AICC, errors="ignore")


def vary_model(own: Analysis, priors: Sequence[Prior | str] | None, of: Followed) -> Variations:
    """Refit one model under each prior. A default prior that does not apply is skipped."""
    followed = AcrossPriors.of(own, of, np.ones(len(own.design.encoder.terms), bool))
    if followed is None:
        raise BayesregError('The model has no slopes. Name what to follow, as in of="Intercept".')
    followed.add(own.method, own)
    skipped = []
    for prior in _other_priors(own, priors):
        name = _unused(label(prior), followed.summaries)
        try:
            followed.add(name, Analysis.of(own.model.on(own.design, prior), own.level))
        except BayesregError:
            if priors is not None:
                raise
            skipped.append(name)
    no_terms = pd.DataFrame(
        index=pd.Index([], name="term"), columns=list(followed.summaries), dtype=float
    )
    return Variations(no_terms, no_terms, own.design, followed.accuracy, skipped, (), {}, followed)


def vary_average(
    own: Averaged,
    priors: Sequence[Prior | str] | None,
    model_priors: Sequence[ModelPrior | str] | None,
    search: str | None,
    of: Followed,
) -> Variations:
    """Search again under each prior and each model prior, and add BIC and AICc."""
    followed = AcrossPriors.of(own, of, own.prior_sums.inclusion > _FORCED)
    plan = own.plan if search is None else replace(own.plan, search=search)
    over_models = map(as_model_prior, _several(model_priors, _MODEL_PRIORS))
    choices: list[Prior | ModelPrior]
    choices = [*_other_priors(own, priors), *_others(own.model_prior, over_models)]
    searches, within = dict[str, SearchResult](), dict[str, Accuracy]()
    skipped, kinds = [], {}

    def record(name: str, average: Averaged) -> None:
        searches[name] = average.searched
        within[name] = average.model.method.accuracies["probabilities"]
        if followed:
            followed.add(name, average)

    record(own.method, own)
    with progress("Trying other priors", len(choices)) as advance:
        for choice in choices:
            advance(1)
            if isinstance(choice, ModelPrior):
                name = _unused(f"{label(choice)} models", searches)
                record(name, average_models(own.model, choice, own.rules, plan, own.level))
                kinds[name] = "model_prior"
                continue
            try:
                refuse_recoded_prior(models := own.model.on(own.design, choice))
                other = average_models(models, own.model_prior, own.rules, plan, own.level)
            except BayesregError:
                if priors is not None:
                    raise
                skipped.append(label(choice))
            else:
                record(_unused(label(choice), searches), other)
    sums = {name: searched.exact for name, searched in searches.items()}
    if aicc := akaike_weights(own, plan):
        searches[AICC] = aicc
    for name, found in {"BIC": own.searched.bic, AICC: aicc.exact if aicc else None}.items():
        kinds[name] = "criterion"
        if found is None or np.isnan(found.log_odds).any():
            skipped.append(name)
        else:
            sums[name] = found
    terms = pd.Index(own.space.terms, name="term")
    inclusion = pd.DataFrame({name: expit(found.log_odds) for name, found in sums.items()}, terms)
    drawn = {name: way.error or 0.0 for name, way in within.items() if way.kind == "sampled"}
    sides = {
        name: found.sides(drawn.get(name, 0.0)) for name, found in sums.items() if name != AICC
    }
    return Variations(
        inclusion,
        pd.DataFrame(sides, terms),
        own.design,
        {name: _accuracy(found, within.get(name)) for name, found in sums.items()},
        skipped,
        _doubts(searches),
        kinds,
        followed,
    )


def _other_priors(own: Analysis, priors: Sequence[Prior | str] | None) -> list[Prior]:
    given = _several(priors, own.model.coefficients.alternatives())
    return _others(own.prior, (as_prior(item, own.prior) for item in given))


def _others[T](own: T, choices: Iterable[T]) -> list[T]:
    """Return the choices that differ from the result's own, each once."""
    distinct = {(type(choice), str(choice)): choice for choice in choices}
    distinct.pop((type(own), str(own)), None)
    return list(distinct.values())


def _several[T](given: Sequence[T] | None, default: Sequence[T]) -> Sequence[T]:
    if given is not None and not isinstance(given, list | tuple):
        raise BayesregError(f"Give the priors as a list; got {given!r}.")
    return default if given is None else given


def _unused(name: str, taken: Collection[str]) -> str:
    """Number a label if two priors share it."""
    return f"{name} {len(taken)}" if name in taken else name


def _doubts(searches: dict[str, SearchResult]) -> tuple[Caution, ...]:
    """Return the searches' cautions on inclusion, each with the columns that it concerns."""
    columns = defaultdict(list)
    for name, searched in searches.items():
        for caution in searched.cautions:
            if code_of(caution) not in (NO_BIC, NO_EVIDENCE, NO_CHECKPOINT):
                columns[caution].append(name)
    return tuple(prefixed(f"Under {listing(names)}: ", one) for one, names in columns.items())


def _accuracy(found: ModelSums, within: Accuracy | None) -> Accuracy:
    """Return a column's accuracy. A criterion has none ``within`` its models."""
    if found.errors:
        worst = float(found.errors["inclusion"].max(initial=0))
        return Accuracy("sampled", "MCMC over models", worst)
    if within is None:
        return Accuracy("approximate", "a criterion in place of the evidence")
    return Accuracy("exact", "every model enumerated") if within.kind == "exact" else within
