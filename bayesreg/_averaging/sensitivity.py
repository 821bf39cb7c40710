"""How much an average's conclusions owe to its priors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesreg._averaging.average import Average
from bayesreg._averaging.census import take_census
from bayesreg._averaging.plain import KEEP_ALL, list_models, maximise, tally
from bayesreg._averaging.search import Search
from bayesreg._averaging.space import Subsets
from bayesreg._averaging.survey import NO_BIC, NO_EVIDENCE, Survey, Tally
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.progress import progress
from bayesreg._display.cautions import code_of
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, percent
from bayesreg.priors import ModelPrior, Prior
from bayesreg.priors._g import GPrior, Shrinkage
from bayesreg.priors._parse import as_model_prior, as_prior

_PRIORS = ("zellner-siow", "g", "hyper-g", "hyper-g-n", "robust", "empirical-bayes")
_MODEL_PRIORS = ("beta-binomial", "uniform")
_AICC = "AICc"


@within_memory
def sensitivity(
    average: Average,
    *,
    priors: Sequence[Prior | str] | None = None,
    model_priors: Sequence[ModelPrior | str] | None = None,
    search: str | None = None,
) -> "Sensitivity":
    """Repeat an average under other priors, and under BIC and AICc weights.

    One thing changes at a time: each other prior keeps the average's model prior, and each other
    model prior keeps its prior. The AICc column holds the usual Akaike weights, which use no
    prior over models. It is there for comparison, and never counts towards ``flips``.

    Parameters
    ----------
    average : Average
    priors : list of priors.Prior or str, optional
        By default, the whole g family, with a fixed g at both n and the benchmark max(n, p²).
    model_priors : list of priors.ModelPrior or str, optional
        By default, ``beta-binomial`` and ``uniform``.
    search : {"auto", "enumerate", "mcmc"}, optional
        By default, as the average was asked for.

    Returns
    -------
    Sensitivity
    """
    if not isinstance(average, Average):
        raise BayesregError("sensitivity takes the result of average.")
    plan = average._plan if search is None else replace(average._plan, search=search)
    benchmark = int(np.sum(average._space.owner >= 0)) ** 2
    usual = (*_PRIORS, *[f"g({benchmark})"] * (benchmark > average.n))
    variations: list[tuple[Prior | ModelPrior, bool]] = [
        *((as_prior(item), priors is None) for item in _several(priors, usual)),
        *((as_model_prior(item), False) for item in _several(model_priors, _MODEL_PRIORS)),
    ]
    surveys = {average.prior._label: average._survey}
    over_models = []
    done, skipped = [average.prior, average.model_prior], []
    with progress("Trying other priors", len(variations)) as advance:
        for choice, optional in variations:
            advance(1)
            if choice in done:
                continue
            done.append(choice)
            prior = choice if isinstance(choice, Prior) else average.prior
            model_prior = choice if isinstance(choice, ModelPrior) else average.model_prior
            try:
                other = Average._of(
                    average._design, prior, model_prior, average._rules, plan, average.level
                )
            except BayesregError:
                if not optional:
                    raise
                skipped.append(choice._label)
                continue
            label = choice._label if choice is prior else f"{choice._label} models"
            label = label if label not in surveys else f"{label} {len(surveys)}"
            surveys[label] = other._survey
            over_models += [label] * (choice is not prior)
    tallies = {name: survey.exact for name, survey in surveys.items()}
    aicc = _under_aicc(average, plan)
    criteria = {"BIC": average._survey.bic, _AICC: aicc.exact if aicc else None}
    doubts = _doubts(surveys | ({_AICC: aicc} if aicc else {}))
    for name, found in criteria.items():
        if found is None or np.isnan(found.log_odds).any():
            skipped.append(name)
        else:
            tallies[name] = found
    terms = pd.Index(average._space.terms, name="term")
    inclusion = pd.DataFrame(
        {name: expit(found.log_odds) for name, found in tallies.items()}, terms
    )
    accuracy = {name: _accuracy(found, name in criteria) for name, found in tallies.items()}
    kinds = dict.fromkeys(over_models, "model_prior") | dict.fromkeys(criteria, "criterion")
    for doubt in doubts:
        warn(doubt)
    return Sensitivity(inclusion, average.formula, accuracy, tuple(skipped), doubts, kinds)


def _doubts(surveys: dict[str, Survey]) -> tuple[str, ...]:
    """Return the searches' cautions on inclusion, each with the columns that it concerns."""
    columns = defaultdict(list)
    for name, survey in surveys.items():
        for caution in survey.cautions:
            if code_of(caution) not in (NO_BIC, NO_EVIDENCE):
                columns[caution].append(name)
    return tuple(f"Under {listing(names)}: {caution}" for caution, names in columns.items())


def _several[T](given: Sequence[T] | None, default: Sequence[T]) -> Sequence[T]:
    if given is not None and not isinstance(given, list | tuple):
        raise BayesregError(f"Give the priors as a list; got {given!r}.")
    return default if given is None else given


def _accuracy(found: Tally, criterion: bool) -> Accuracy:
    if found.errors:
        return Accuracy(
            "sampled", "MCMC over models", float(found.errors["inclusion"].max(initial=0))
        )
    if criterion:
        return Accuracy("approximate", "a criterion in place of the evidence")
    return Accuracy("exact", "every model enumerated")


def _aicc_penalty(n: int, parameters: Any) -> Any:
    """Return half of what AICc adds to the deviance."""
    return parameters * n / (n - parameters - 1)


@dataclass(frozen=True)
class _AICc(GPrior):
    """AICc in place of a Bayes factor, so that the kernel and the sampler can sum it."""

    name = "AICc"

    def _describe_g(self) -> str:
        return "AICc stands in for the evidence"

    def _shrinkage(self, n: int, k: int, rho: Floats) -> Shrinkage:
        if np.any(rho == 0):
            raise self._refuse_exact_fit()
        score = -n / 2 * np.log(rho) - _aicc_penalty(n, k + 2) + _aicc_penalty(n, 2)
        one = np.ones((len(rho), 1))
        return Shrinkage(score, one, one / 2, one / 2)  # no coefficient is read off this


def _under_aicc(average: Average, plan: Search) -> Survey | None:
    """Sum the Akaike weights, exp(−AICc / 2) normalised over the models allowed."""
    factor, space = average._design.factor, average._space
    space = replace(space, size_weight=0 * space.size_weight, term_weight=0 * space.term_weight)
    if (
        average.n_models > KEEP_ALL
        and isinstance(space, Subsets)
        and isinstance(average.prior, GPrior)
    ):
        # AICc is infinite for a model with more columns than this.
        space = replace(space, max_columns=min(space.max_columns, factor.n - 4))
        try:
            return plan.run(factor, _AICc(), space, take_census(space))
        except BayesregError:  # it is infinite for an exact fit, or for every model allowed
            return None
    models = list_models(space)
    log_likelihood, parameters = maximise(factor, space, models)
    finite = parameters < factor.n - 1
    if not finite.any():
        return None
    score = log_likelihood[finite] - _aicc_penalty(factor.n, parameters[finite])
    found = tally(space, models[finite], score, plan.seed)
    return Survey("enumerate", found, found)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """Inclusion probabilities under several priors and criteria, as `sensitivity` returns them.

    Attributes
    ----------
    inclusion : DataFrame
        A row for each term and a column for each choice, the average's own first.
    formula : str
    """

    inclusion: pd.DataFrame
    formula: str
    _accuracy: dict[str, Accuracy]
    _skipped: tuple[str, ...]
    _doubts: tuple[str, ...]
    _kinds: dict[str, str]  # of the columns that vary something other than the prior

    @property
    def _probabilities(self) -> pd.DataFrame:
        """The columns that are posterior probabilities, or approximate them."""
        return self.inclusion.drop(columns=_AICC, errors="ignore")

    @property
    def flips(self) -> list[str]:
        """The terms that are above 1/2 under some choices and not others, leaving AICc aside."""
        inside = self._probabilities > 0.5
        return list(inside.index[inside.any(axis=1) & ~inside.all(axis=1)])

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Sensitivity of the average of {self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        flips, inside = self.flips, (self._probabilities > 0.5).all(axis=1)
        choices = f"all {self._probabilities.shape[1]} choices of prior or criterion"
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
        if self._skipped:
            found.append(
                f"Left out, as they do not apply to these models: {listing(self._skipped)}."
            )
        return found

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        ranges = [
            f"{term} ({percent(row.min())} to {percent(row.max())})"
            for term, row in self._probabilities.loc[self.flips].iterrows()
        ]
        if not ranges:
            return list(self._doubts)
        return [
            *self._doubts,
            f"Conclusions that depend on the prior or criterion: {listing(ranges)}. The data do "
            "not settle these terms; report the range rather than one probability.",
        ]

    def tables(self) -> dict[str, Table]:
        """Return the table ``inclusion``."""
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
                Table(title, frame, self._accuracy, caption), probabilities(*self.inclusion)
            )
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        inclusion = self.inclusion.to_dict("index")
        record = {"inclusion": inclusion, "flips": self.flips, "accuracy": self._accuracy}
        return plain(record | {"cautions": self.cautions()})
