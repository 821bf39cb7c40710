"""The methods paragraph of a fit or an average."""

from bayesreg._averaging.average import Average
from bayesreg._core.accuracy import CLOSED_FORM
from bayesreg._core.facade import inner
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.ratios import ratio_name
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sections import structure
from bayesreg._reporting.sizes import Sizes
from bayesreg.priors import (
    BetaBinomial,
    EmpiricalBayes,
    HyperG,
    HyperGN,
    MixtureOfG,
    Robust,
    Size,
    ZellnerSiow,
)
from bayesreg.priors._g import GPrior
from bayesreg.priors._groups import Anova
from bayesreg.priors._models import Dilution, undiluted

# What a prior's own description cites.
_SOURCES = {
    ZellnerSiow: "Zellner and Siow, 1980",
    HyperG: "Liang et al., 2008",
    HyperGN: "Liang et al., 2008",
    Robust: "Bayarri et al., 2012",
    Anova: "Rouder et al., 2012",
    Dilution: "George, 2010",
}


def of_fit(result: Regression, cite: Citations) -> list[str]:
    """Describe one model."""
    return [
        f"We fitted the {inner(result).model.title} {_spelled_out(result)} to "
        f"{_observations(result)}, by Bayesian inference.",
        f"We used {prior_of(inner(result), cite)}",
        structure.methods(result, cite),
        _computation(result),
    ]


def of_average(result: Average, cite: Citations) -> list[str]:
    """Describe the models, their priors and the search."""
    rules, terms = inner(result).rules, counted(len(inner(result).space.terms), "term")
    source = f"formed from the {terms} of {_spelled_out(result)}"
    limits = [f"every model included {listing(rules.always, 20)}"] * bool(rules.always)
    if rules.max_size is not None:
        limits.append(f"a model had at most {counted(rules.max_size, 'term')}")
    limits += [f"the terms {listing(group, 20)} entered together" for group in rules.together]
    if rules.listed:
        source = f"({listing(inner(result).design.encoder.formulas, 4)})"
    else:
        limits += _heredity(result)
    if result.n_saturated:
        limits.append("models with as many coefficients as observations were excluded")
    search = "All the models were enumerated."
    if result.search == "mcmc":
        search = (
            f"The models were sampled by MCMC in {inner(result).plan.chains} chains; the largest "
            "Monte Carlo standard error of an inclusion probability was "
            f"{result.accuracy['probabilities'].error:.1g}."
        )
    over = result.model_prior.describe()
    cite.note(*(work for kind, work in _SOURCES.items() if isinstance(result.model_prior, kind)))
    base = undiluted(result.model_prior)
    if isinstance(base, BetaBinomial) or (isinstance(base, Size) and base.p is None):
        over += f", which adjusts for the number of candidates {cite('Scott and Berger, 2010')}"
    sentences = [
        f"We used Bayesian model averaging {cite('Hoeting et al., 1999')} over "
        f"{counted(result.n_models, inner(result).model.title)} {source}, fitted to "
        f"{_observations(result)}.",
        *(f"{rule[:1].upper()}{rule[1:]}." for rule in limits),
        f"Within each model we used {prior_of(inner(result), cite)}",
        structure.methods(result, cite),
        f"Over the models we used {over}.",
        search,
        _computation(result),
    ]
    if inner(result).space.terms and not rules.listed:
        sentences.append(
            "The median probability model has the terms whose posterior inclusion probability "
            f"exceeds one half {cite('Barbieri and Berger, 2004')}."
        )
    if inner(result).has_bic:
        sentences.append(
            "For comparison we also weighted each model by its prior probability times "
            f"exp(−BIC/2) {cite('Schwarz, 1978')}."
        )
    return sentences


def _heredity(result: Average) -> list[str]:
    """Say what an interaction or a power needed, if the formula has one."""
    encoder, rule = inner(result).design.encoder, inner(result).rules.heredity
    terms = zip(encoder.layout.terms, encoder.parents, strict=True)
    products = {len(term) > 1 for term, parents in terms if len(parents)}
    kinds = " or ".join(["an interaction"] * (True in products) + ["a power"] * (False in products))
    if not rule:
        return [f"{kinds} could enter a model without its lower-order terms"] * bool(kinds)
    some = "at least one of " * (rule == "weak")
    return [f"{kinds} could enter a model only with {some}its lower-order terms"] * bool(kinds)


def prior_of(analysis: Analysis, cite: Citations) -> str:
    """Return the end of a sentence that gives the prior within a model, with its sources."""
    prior, words = analysis.prior, analysis.model.describe_prior()
    cite.note(*(work for kind, work in _SOURCES.items() if isinstance(prior, kind)))
    if not isinstance(prior, GPrior):
        return f"{words}."
    works = ["Zellner, 1986"] + ["Liang et al., 2008"] * isinstance(
        prior, MixtureOfG | EmpiricalBayes
    )
    return f"{words}; see also {listing(map(cite.by_name, works))}."


def of_summaries(result: Regression, sizes: Sizes, share: bool, cite: Citations) -> list[str]:
    """Say what the reported numbers are. ``share`` says whether there is an R² among them."""
    ratio, steps = ratio_name(inner(result)), sizes.frame["step"]
    link = inner(result).model.likelihood.link_name.replace("identity", "log")
    scale = f", averaged over the observations on the {link} scale" if ratio else ""
    how = "from about its lower to its upper quartile" if sizes.has_rows else "by one unit"
    moves = [f"a numeric predictor moves {how}"] * bool(steps.notna().any())
    moves += ["a factor moves from its baseline to another level"] * bool(steps.isna().any())
    sentences = [
        f"We report each effect as the {ratio or 'change in the mean response'} "
        f"when {' or '.join(moves)}, with any other predictors as observed{scale}." * bool(moves),
        "A model that excludes a term contributes a coefficient of zero to the averages."
        * (result.n_models > 1),
        f"Intervals are equal-tailed {100 * result.level:g}% credible intervals.",
    ]
    if share:
        sentences.append(
            f"Explained variance is the Bayesian R² of {cite.by_name('Gelman et al., 2019')}."
        )
    return sentences


def _computation(result: Regression) -> str:
    way = inner(result).model.accuracy
    how, simulation = way.method.partition(";")[0], ", without simulation" * (way.kind != "sampled")
    if not inner(result).model.parts.is_gaussian and way.kind == "sampled":
        how = "Laplace's method and " * (result.n_models > 1) + "importance sampling"
    subject = "The posterior" if result.n_models == 1 else "Each model's posterior"
    return f"{subject} was computed {'in' if way == CLOSED_FORM else 'by'} {how}{simulation}."


def _spelled_out(result: Regression) -> str:
    """Return the formula, with the terms in place of a dot if they are few."""
    encoder = inner(result).design.encoder
    if result.formula.rstrip().endswith(("~ .", "~.")) and 0 < len(encoder.terms) <= 20:
        return f"{encoder.response} ~ {' + '.join(encoder.terms)}"
    return result.formula


def _observations(result: Regression) -> str:
    encoder, dropped = inner(result).design.encoder, result.n_dropped
    roles = {"precision weights": encoder.weights}
    if "offset(" not in result.formula:
        roles["an offset"] = encoder.offset
    details = [f"{counted(dropped, 'row')} with a missing value dropped"] * bool(dropped)
    details += [f"{name} as {role}" for role, name in roles.items() if name]
    return counted(result.n, "observation") + f" ({'; '.join(details)})" * bool(details)
