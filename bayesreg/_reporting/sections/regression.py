"""A fit, an average and its sensitivity."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg import plots
from bayesreg._averaging.average import Average
from bayesreg._averaging.sensitivity import Sensitivity
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.distribution import Distribution, only
from bayesreg._core.facade import inner
from bayesreg._data.frames import as_source
from bayesreg._data.source import Data
from bayesreg._display.formats import BIC_SUMMARY
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.estimates import estimates_table
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.facts import Verbatim, data_facts
from bayesreg._reporting.parts import Chapter, Chart, Section, attempt, chapter, report_seed
from bayesreg._reporting.sections import structure
from bayesreg.plots._regression import lone_predictor

_BY_BIC = Accuracy("approximate", "the same models, weighted by BIC")
_REPLICATED = Accuracy("sampled", "independent draws from the posterior")


@chapter.register
def _fit(result: Fit) -> Chapter:
    tables = result.tables()
    blocks = [
        _forest(result),
        tables.get("ratios"),
        tables["coefficients"],
        tables.get("sigma"),
        tables.get("dispersion"),
        _densities(result),
    ]
    methods = (
        f"We fitted the {inner(result).model_class.title} {_spelled_out(result)} to "
        f"{_observations(result)}, "
        f"with {inner(result).model_class.describe_prior()}. {_computation(result)}"
    )
    facts = {"Prior": str(result.prior), **data_facts(inner(result).design.summary)}
    sections = [
        Section("Coefficients", blocks),
        *structure.dependence(result, tables),
        _fit_to_data(result),
    ]
    return Chapter(sections, methods, facts | {"Call": Verbatim(_call("fit", result))})


@chapter.register
def _average(result: Average) -> Chapter:
    tables, has_terms = result.tables(), bool(inner(result).space.terms)
    inclusion = tables["inclusion"]
    accuracy = inclusion.accuracy
    assert isinstance(accuracy, dict)
    weights = {"posterior": accuracy["posterior"]}
    weights |= {"BIC weight": accuracy["bic_weight"]} if inner(result).has_bic else {}
    coefficients = [
        _forest(result),
        tables.get("ratios"),
        _beside_bic(result, tables["coefficients"]),
        tables.get("sigma"),
        tables.get("dispersion"),
        _densities(result),
    ]
    terms: list[Chart | Table] = [
        Chart(
            "Inclusion probabilities",
            plots.inclusion(result),
            weights,
            "A bar past one half is a term more likely in the model than out. A bar past "
            "its prior mark is one that the data favour. The gap between a diamond and the end of "
            "its bar is BIC's error."
            + " A whisker is one Monte Carlo standard error." * (result.search == "mcmc"),
        ),
        Chart(
            "Map of the leading models",
            plots.model_map(result),
            weights["posterior"],
            "Each column is a model, as wide as its probability, with the best on the left. An "
            "unbroken row of one colour is a term that stays in and keeps its sign. Rows that "
            "take turns are terms that stand in for each other.",
        ),
        replace(inclusion, frame=inclusion.frame.sort_values("posterior", ascending=False)),
    ] if has_terms else []  # fmt: skip
    models = [
        attempt(
            "BIC against the posterior",
            lambda: plots.model_weights(result),
            weights,
            "Each point is a model, on log scales. BIC gives too much weight to those above the "
            "line and too little to those below it.",
        )
        if inner(result).has_bic
        else None,
        Chart(
            "Model size",
            plots.model_sizes(result),
            weights,
            "The probability of each number of terms. The further the bars are from the prior, "
            "the more the data have said about the model's size.",
        ),
        tables["top_models"],
    ]
    sections = [
        Section("Coefficients", coefficients),
        Section("Which terms matter", terms),
        Section("Models and BIC", models),
        *structure.dependence(result, tables),
        _fit_to_data(result),
    ]
    facts = {
        "Prior within models": str(result.prior),
        "Prior over models": str(result.model_prior),
        **data_facts(inner(result).design.summary),
        "Call": Verbatim(_call("average", result, **_averaging_options(result))),
    }
    return Chapter(sections, _averaging_methods(result), facts)


@chapter.register
def _sensitivity(result: Sensitivity) -> Chapter:
    tables, title, moves = result.tables(), "Sensitivity to the priors", list[Chart | Table]()
    if followed := inner(result).followed:
        caption = "The top row of each panel is the result as run. Rows that agree are settled."
        moves = [
            Chart(
                "Estimates under other priors", plots.estimates(result), followed.accuracy, caption
            ),
            tables["estimates"],
        ]
    if followed and inner(result).of_one_model:
        others = listing(list(followed.summaries)[1:], 20)
        return Chapter(
            [Section(title, moves)], f"To assess sensitivity we refitted it under {others}."
        )
    table = tables["inclusion"]
    chart = attempt(
        "Inclusion under other choices",
        lambda: plots.sensitivity(result),
        table.accuracy,
        "A short grey band is a conclusion that the data settle. A band that crosses the dotted "
        "line, with its term in bold, is one that the choice of prior or criterion decides.",
    )
    methods = (
        "To assess sensitivity we recomputed the inclusion probabilities under "
        f"{listing(result.inclusion.columns[1:], 20)}, changing one choice at a time."
    )
    return Chapter([Section(title, [chart, table, *moves])], methods)


def _forest(result: Regression) -> Chart | None:
    encoder = inner(result).design.encoder
    if not encoder.terms:
        return None
    if family := encoder.schema.family:
        return Chart(
            f"{family.ratio.capitalize()}s",
            plots.coefficients(result),
            result.posterior.accuracy,
            f"The posterior median and {100 * result.level:g}% interval of each {family.ratio}, "
            "on a log scale. It is for one more unit of a column, so it depends on the units. "
            "An interval that stays clear of 1 is an effect whose direction is well known."
            + " Each is given that its term is in the model."
            * (result.n_models > 1),
        )
    # Contrasts between levels are all in the response's units already.
    standardised = len(encoder.factors) < len(encoder.variables)
    caption = f"The posterior mean and {100 * result.level:g}% interval of each slope"
    if standardised:
        caption += (
            ", times the sd of its column so that sizes can be compared. The table has the data's "
            "own units"
        )
    return Chart(
        "Slopes on a common scale" if standardised else "Slopes",
        plots.coefficients(result, standardised=standardised),
        {"means": result.accuracy["moments"], "intervals": result.posterior.accuracy},
        f"{caption}. An interval that stays clear of zero is a slope whose sign is well known."
        + " A model that leaves a term out counts as zero." * (result.n_models > 1),
    )


def _densities(result: Regression) -> Chart:
    caption = (
        "Each coefficient's posterior density, in the data's own units. The area over a range is "
        "the probability that the coefficient lies in it. A dotted line marks zero."
    )
    if result.n_models > 1:
        caption = (
            "The spike at zero is as tall as the probability that the term is left out. The curve "
            "is the coefficient's density when it is in, and its peak is as tall as the "
            "probability of that."
        )
    return Chart("Posterior densities", plots.densities(result), result.posterior.accuracy, caption)


def _beside_bic(result: Average, table: Table) -> Table:
    if not inner(result).has_bic:
        return table
    assert isinstance(table.accuracy, dict)
    bic = inner(result).weighted("bic").marginals()
    return replace(
        formatted(table, BIC_SUMMARY),
        frame=table.frame.assign(bic_mean=bic.mean, bic_sd=bic.sd),
        accuracy=table.accuracy | dict.fromkeys(["bic_mean", "bic_sd"], _BY_BIC),
        caption=f"{table.caption} bic_mean and bic_sd are what BIC weights would give.",
    )


def _fit_to_data(result: Regression) -> Section:
    title, seed = "Fit to the data", report_seed.get()
    if not inner(result).design.can_sample:
        return Section(title, ["This result does not hold its rows, so they cannot be drawn."])
    level = f"{100 * result.level:g}%"
    bands = "Each bar is the interval for a new observation like that row."
    if lone_predictor(result):
        bands = "The dark band is the interval for the mean, and the pale one for a new observation"
        bands += " of median weight." if inner(result).design.encoder.weights else "."
    encoder = inner(result).design.encoder
    family = encoder.schema.family
    binary = family and family.bounded and not encoder.outcome.expression.trials
    spread = "a funnel for a transformed response or weights"
    replicated = (
        "The dark curve is the response's density, and each pale one that of a data set "
        "simulated from the posterior. The dark curve should look like one of them."
    )
    if family:
        spread = "too wide a band for overdispersion. Each is a row's rank in its own prediction"
    if binary:
        replicated = (
            "The share of rows with the event, against their predicted risk. If the risks are "
            "right, the line stays in the band about the diagonal. The model has seen these rows."
        )
    elif family and family.discrete:
        replicated = (
            "A rootogram: how many rows have each count, on a square-root scale, with the "
            f"{level} intervals from simulated data sets. Dots above their bars at zero and at "
            "large counts are a sign of overdispersion."
        )
    charts = [
        None
        if binary and not lone_predictor(result)
        else attempt(
            "Predictive intervals",
            lambda: plots.predictive(result, seed=seed),
            result.posterior.accuracy,
            f"{bands} About {level} of the points should fall inside, or a few more, since the "
            "model has seen them.",
        ),
        attempt(
            "Residuals",
            lambda: plots.residuals(result, seed=seed),
            result.accuracy["moments"],
            "These should form a level band about zero, with about 1 in 20 outside the shading. "
            f"A curve calls for another term, and {spread}. "
            "The furthest rows are labelled.",
        ),
        attempt(
            "Posterior predictive check",
            lambda: plots.posterior_predictive(result, seed=seed),
            _REPLICATED,
            replicated,
        ),
        None
        if binary
        else attempt(
            "Leave-one-out calibration",
            lambda: plots.loo_pit(result, seed=seed),
            _REPLICATED,
            "How each observation ranks in its prediction from the other rows, against a uniform "
            "spread. The line should stay near zero. If ArviZ's test gives p below α, the "
            "predictions are too wide, too narrow or biased, and the points at fault are marked.",
        ),
    ]
    return Section(title, charts)


def predictions(result: Regression, new: Data, most: int | None) -> Section:
    """Tabulate the predictions for new rows, or for the first ``most`` of them."""

    def summary(distribution: Distribution) -> pd.DataFrame:
        shown = np.arange(len(distribution))[:most]
        return only(distribution, shown).summary().iloc[shown]

    exact = result.predict(new)
    frame = summary(exact).rename_axis(exact.index.name or "row")
    if as_source(new):
        frame.index += 1  # a file's rows count from 1
    caption = "The distribution of a new observation at each row, noise included."
    if len(frame) < len(exact):
        caption += f" These are the first {len(frame):,} of {len(exact):,} rows."
    table = estimates_table(inner(result), "Predictions for new rows", frame, caption)
    if inner(result).has_bic:
        assert isinstance(table.accuracy, dict)
        bic = summary(result.predict(new, weighting="bic")).add_prefix("bic_")
        table = replace(
            formatted(table, BIC_SUMMARY),
            frame=frame.assign(**{name: bic[name].to_numpy() for name in bic}),
            accuracy=table.accuracy | dict.fromkeys(bic, _BY_BIC),
            caption=f"{table.caption} The columns that start with bic use BIC weights.",
        )
    return Section("Predictions", [table])


def _spelled_out(result: Regression) -> str:
    """Return the formula, with the terms in place of a dot if they are few."""
    encoder = inner(result).design.encoder
    if result.formula.rstrip().endswith(("~ .", "~.")) and 0 < len(encoder.terms) <= 20:
        return f"{encoder.response} ~ {' + '.join(encoder.terms)}"
    return result.formula


def _observations(result: Regression) -> str:
    encoder, dropped = inner(result).design.encoder, result.n_dropped
    roles = {"precision weights": encoder.weights, "an offset": encoder.offset}
    details = [f"{counted(dropped, 'row')} with a missing value dropped"] * bool(dropped)
    details += [f"{name} as {role}" for role, name in roles.items() if name]
    return counted(result.n, "observation") + f" ({'; '.join(details)})" * bool(details)


def _computation(result: Regression) -> str:
    way = inner(result).model_class.accuracy
    how, simulation = way.method.partition(";")[0], ", without simulation" * (way.kind != "sampled")
    subject = "The posterior" if result.n_models == 1 else "Each model's posterior"
    return (
        f"{structure.methods(result)} {subject} was computed "
        f"{'in' if how == 'closed form' else 'by'} {how}{simulation}. "
        f"Intervals are equal-tailed {100 * result.level:g}% credible intervals."
    ).lstrip()


def _averaging_methods(result: Average) -> str:
    rules, terms = inner(result).rules, counted(len(inner(result).space.terms), "term")
    source = f"formed from the {terms} of {_spelled_out(result)}"
    limits = [f"every model held {listing(rules.always, 20)}"] * bool(rules.always)
    if rules.max_size is not None:
        limits.append(f"a model had at most {counted(rules.max_size, 'term')}")
    limits += [f"{listing(group, 20)} entered together, as one term" for group in rules.together]
    if rules.listed:
        source = f"({result.formula})"
    elif any(map(len, inner(result).design.encoder.parents)):
        needs = "required" if rules.heredity else "did not require"
        needs += " at least one of" * (rules.heredity == "weak")
        limits.append(f"an interaction {needs} its main effects, and a power the lower powers")
    if result.n_saturated:
        limits.append("models with as many coefficients as observations were excluded")
    search = "All the models were enumerated."
    if result.search == "mcmc":
        search = (
            f"The models were sampled by MCMC in {inner(result).plan.chains} chains; the largest "
            "Monte Carlo standard error of an inclusion probability was "
            f"{result.accuracy['probabilities'].error:.1g}."
        )
    intervals = result.posterior.accuracy
    sentences = [
        f"We averaged over {counted(result.n_models, inner(result).model_class.title)} {source}, "
        f"fitted to {_observations(result)}{'; ' * bool(limits)}{listing(limits)}.",
        f"Within each model we used {inner(result).model_class.describe_prior()}.",
        f"Over the models we used {result.model_prior.describe()}.",
        search,
        _computation(result),
        f"The averaged intervals are {intervals}." * (intervals.kind != "exact"),
        "Averaged coefficients count an excluded term as zero.",
        "For comparison we also weighted each model M by p(M) exp(−BIC/2)." * inner(result).has_bic,
    ]
    return " ".join(filter(None, sentences))


def _averaging_options(result: Average) -> dict[str, object]:
    rules, plan = inner(result).rules, inner(result).plan
    sampled = {"draws": plan.draws, "chains": plan.chains} if result.search == "mcmc" else {}
    return {
        "model_prior": str(result.model_prior),
        "always": list(rules.always) or None,
        "max_size": rules.max_size,
        "heredity": None if rules.heredity is True else rules.heredity,
        "together": [list(group) for group in rules.together] or None,
        "search": result.search,
        **sampled,
        "seed": plan.seed,
    }


def _call(function: str, result: Regression, **options: object) -> str:
    """Return the Python that gives this result."""
    encoder = inner(result).design.encoder
    formula = list(encoder.formulas) if len(encoder.formulas) > 1 else encoder.formula
    roles = vars(encoder.schema.roles) | {
        "controls": encoder.schema.model.structure.control_codes or None,
        "group_prior": encoder.schema.group_prior,
    }
    family = encoder.schema.family and result.family
    given = {
        "family": family,
        "prior": str(result.prior),
        **options,
        **roles,
        "level": result.level,
    }
    arguments = "".join(f", {key}={value!r}" for key, value in given.items() if value is not None)
    return f"br.{function}({formula!r}, data{arguments})"
