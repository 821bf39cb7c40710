"""Which terms an average supports, its leading models, and how far BIC is from them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg import plots
from bayesreg._averaging.average import Average
from bayesreg._averaging.narrative import formula_findings
from bayesreg._averaging.posterior.shapes import SHAPES
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.facade import inner
from bayesreg._data.design.coefficients import entangled
from bayesreg._display.formats import bayes_factor, cells_of, probabilities
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing, percent
from bayesreg._reporting.parts import BY_BIC, Chart, Section, attempt
from bayesreg.plots._style import namer

_SHOWN = 6  # models in the grid


def sentences(result: Average) -> list[str]:
    """Say which terms matter, which models lead, and what BIC would have said."""
    if inner(result).rules.listed:
        return formula_findings(inner(result))
    table = result.inclusion.rename(namer(inner(result).design))
    free = table[table["prior"] < 1]["posterior"].sort_values(ascending=False)
    if free.empty:
        return []
    likely = listing((f"{term} ({percent(p)})" for term, p in free[free > 0.5].items()), 12)
    terms = f"The terms more likely in the model than out are {likely}."
    if (free > 0.5).sum() == 1:
        terms = f"The one term more likely in the model than out is {likely}."
    elif not likely:
        terms = (
            "No term is more likely in the model than out; the nearest is "
            f"{free.index[0]} ({percent(free.iloc[0])})."
        )
    if len(free) < len(table):
        forced = listing(table.index[table["prior"] >= 1])
        terms = f"Every model has {forced}. Of the rest, {terms[0].lower()}{terms[1:]}"
    if likely:
        several = (table["posterior"] > 0.5).sum() > 1
        terms += f" {'Together they form' if several else 'It forms'} the median model."
    best = percent(result.top_models["probability"].iloc[0])
    terms += (
        f" The most probable of the {counted(result.n_models, 'model')} has probability {best}."
    )
    return [*_shapes(result), terms, *([_against_bic(result)] if inner(result).has_bic else [])]


def _shapes(result: Average) -> list[str]:
    """Give the probabilities that each smoothed variable is absent, straight or bent."""
    if (table := inner(result).shapes) is None:
        return []
    rows = table[list(SHAPES)].rename(namer(inner(result).design)).head(_SHOWN).iterrows()
    each = (f"{listing(map(percent, row))} for {name}" for name, row in rows)
    return [f"The probabilities of no effect, a straight line and a curve are {'; '.join(each)}."]


def _posterior(result: Average) -> str:
    return "exact" if result.accuracy["probabilities"].kind == "exact" else "posterior"


def _against_bic(result: Average) -> str:
    table, kind = result.inclusion, _posterior(result)
    named = namer(inner(result).design)

    def pair(term: str) -> str:
        exact, bic = table.loc[term, ["posterior", "bic_weight"]]
        return f"{named(term)} ({kind} {percent(exact)}, BIC {percent(bic)})"

    if result.disagreements:
        differing = listing(map(pair, result.disagreements), 4)
        return f"Weighting the models by BIC would reverse the conclusion for {differing}."
    return "Weighting the models by BIC would give the same conclusion for every term."


def sections(result: Average, tables: Mapping[str, Table]) -> list[Section]:
    """Return the sections on the terms, on BIC and on the leading models."""
    inclusion, has_bic = tables["inclusion"], inner(result).has_bic
    weights = {"posterior": result.accuracy["probabilities"]}
    weights |= {"BIC weight": BY_BIC} if has_bic else {}
    if not inner(result).space.terms:
        return [Section("Leading models", [tables["top_models"]])]
    kind = _posterior(result)
    terms: list[Chart | Table | None] = [
        tables.get("shapes"),
        Chart(
            "Inclusion probabilities",
            plots.inclusion(result),
            weights,
            f"Each bar is the {kind} probability that a term is in the model. A bar past one half "
            "is a term more likely in than out, and a bar past its prior mark is one that the data "
            "favour."
            + " Each diamond is what BIC weights give instead." * has_bic
            + " A whisker is one Monte Carlo standard error." * (result.search == "mcmc"),
        ),
        formatted(
            replace(inclusion, frame=inclusion.frame.sort_values("posterior", ascending=False)),
            rows={term: f"{text} [{term}]" for term, text in _labels(result).items()},
        ),
    ]
    bic = [_bic(result, weights)] if has_bic else []
    if inner(result).rules.listed:
        formulas = Section("Which formula", [tables["top_models"]])
        return [formulas, Section("Terms of the formulas", terms, technical=True), *bic]
    leading: list[Chart | Table | str] = [
        _named(result),
        _grid(result),
        Chart(
            "Map of the leading models",
            plots.model_map(result),
            weights["posterior"],
            "Each column is a model, as wide as its probability, with the best on the left. An "
            "unbroken row of one colour is a term that stays in and keeps its sign. Rows that "
            "take turns are terms that stand in for each other."
            + " With a power or an interaction, a coefficient's sign need not be that of its "
            "variable's effect." * bool(entangled(inner(result).design.encoder)),
        ),
        Chart(
            "Model size",
            plots.model_sizes(result),
            weights,
            "The probability of each number of terms. The further the bars are from the prior, "
            "the more the data have said about the model's size.",
        ),
    ]
    return [
        Section("Which terms matter", terms),
        *bic,
        Section("Leading models", leading),
        Section("Models by rank", [tables["top_models"]], technical=True),
    ]


def _bic(result: Average, weights: Mapping[str, Accuracy]) -> Section:
    kind = _posterior(result)
    words = [
        "BIC weights are a common approximation to the probabilities of models. Every number in "
        f"this report uses the {kind} probabilities, unless it is labelled BIC.",
    ]
    if np.isfinite(distance := result.total_variation):
        about = "about " * (result.accuracy["total_variation"].kind != "exact")
        words.append(
            f"For any set of models, the two differ by at most {about}{distance:.3f} (the total "
            "variation distance)."
        )
    chart = attempt(
        f"BIC weights against the {kind} probabilities",
        lambda: plots.model_weights(result),
        weights,
        f"Each point is a model. Its {kind} probability is on the horizontal axis and its BIC "
        "weight on the vertical one, both on log scales. BIC gives too much weight to the models "
        "above the line, and too little to those below it.",
    )
    title = f"BIC against the {kind} probabilities"
    return Section(title, [" ".join(words), chart], technical=not result.disagreements)


def _labels(result: Average) -> dict[str, str]:
    named = namer(inner(result).design)
    return {term: named(term) for term in result.inclusion.index if named(term) != term}


def _median(result: Average) -> tuple[tuple[str, ...], int | None]:
    """Return the median model's terms, and its place among the leading models if it has one."""
    median = tuple(result.inclusion.index[result.inclusion["posterior"] > 0.5])
    places = (j for j, terms in enumerate(result.top_models["terms"]) if set(terms) == set(median))
    return median, next(places, None)


def _named(result: Average) -> str:
    """Name the most probable model and the median one."""
    top, (median, place) = result.top_models, _median(result)
    best = top.iloc[0]
    found = (
        f"The most probable model is {_formula(result, best['terms'])}, "
        f"with probability {percent(best['probability'])}."
    )
    found += " The median model has the terms that are more likely in than out."
    if place == 0:
        return f"{found} Here it is the same model."
    found += f" It is {_formula(result, median)}"
    if place is None:
        return f"{found}, which is not among the {counted(len(top), 'leading model')}."
    share = percent(top["probability"].iloc[place])
    return f"{found}, which ranks number {place + 1}, with probability {share}."


def _formula(result: Average, terms: tuple[str, ...]) -> str:
    encoder = inner(result).design.encoder
    parts = encoder.dependence.codes_of(0) if encoder.dependence else ()
    shared = [code for code in parts if code not in encoder.choices]
    offsets = [f"offset({offset.code})" for offset in encoder.schema.model.offsets]
    own = [*["0"] * (not encoder.has_intercept), *terms] or ["1"]
    return f"{encoder.response} ~ {' + '.join([*own, *offsets, *shared])}"


def _grid(result: Average) -> Table:
    """Return a column for each leading model, and a row for each term that one of them has."""
    models, (median, place) = result.top_models, _median(result)
    places = sorted({*range(min(_SHOWN, len(models))), place or 0})
    top = models.iloc[places]
    heads = [f"Model {j + 1}" + " (median)" * (j == place) for j in places]
    chosen = [*top["terms"], *[median] * (place is None)]
    order = result.inclusion["posterior"].sort_values(ascending=False, kind="stable").index
    used = [term for term in order if any(term in terms for terms in chosen)]
    marks = [["●" if term in terms else "" for terms in chosen] for term in used]
    rows = {
        "Prior probability": ("prior", CLOSED_FORM),
        "Posterior probability": ("probability", result.accuracy["probabilities"]),
    } | ({"Probability by BIC": ("bic_weight", BY_BIC)} if inner(result).has_bic else {})
    numbers = [cells_of(top[key], top, probabilities(key)[key], None) for key, _ in rows.values()]
    # A prior can be tiny, and a reader needs its size to see why a model ranks where it does.
    numbers[0] = [f"{prior:#.3g}" for prior in top["prior"]]
    numbers.append([*map(bayes_factor, top["log_evidence"] - top["log_evidence"].iloc[0])])
    accuracy = {name: way for name, (_, way) in rows.items()}
    accuracy["Bayes factor"] = inner(result).model.accuracy
    frame = pd.DataFrame(
        [*marks, *([*cells, *[""] * (place is None)] for cells in numbers)],
        pd.Index([*used, *accuracy], name="Term"),
        [*heads, *["Median"] * (place is None)],
    )
    absent = len(order) - len(used)
    caption = (
        "A dot marks each term that a model has. The numbered models hold "
        f"{percent(min(top['probability'].sum(), 1))} of the posterior probability. Each Bayes "
        "factor compares a model with the first: above 1, the data favour it, and only its prior "
        "probability puts it behind."
    ) + f" They all lack the other {counted(absent, 'term')}." * bool(absent)
    table = Table("The leading models, term by term", frame, accuracy, caption)
    return formatted(table, rows=_labels(result))
