"""What a report adds for censored times and for ordered categories."""

from functools import partial

from bayesreg import plots
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.facade import inner
from bayesreg._fitting.ratios import ratio_name
from bayesreg._fitting.regression import Regression
from bayesreg._questions.variables import Variables
from bayesreg._reporting.parts import Chart, Section, attempt, report_seed
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sizes import Sizes
from bayesreg.plots._responses import BAND_DRAWS

_MOST_PREDICTORS = 4
_BANDS = Accuracy("sampled", f"{BAND_DRAWS} draws from the posterior")


def is_survival(result: Regression) -> bool:
    """Return whether the response is a positive time that is censored on the right."""
    censoring = inner(result).design.encoder.outcome.expression.censoring
    return "right" in censoring and bool(ratio_name(inner(result)))


def outcomes(result: Regression, sizes: Sizes) -> Section:
    """Draw the survival curves, or the categories' probabilities."""
    analysis, seed = inner(result), report_seed.get()
    names, level = list(sizes.predictors), f"{100 * result.level:g}%"
    accuracy = {"each estimate": result.posterior.accuracy, "each interval": _BANDS}
    chart: Chart | str | None = None
    if analysis.design.has_rows and is_survival(result):
        by = next(filter(Variables(analysis.design).is_discrete, names), next(iter(names), None))
        chart = attempt(
            "Survival curves",
            partial(plots.survival, result, by, seed=seed),
            accuracy,
            "Each thick curve is the share of a group's rows that the model expects to last beyond "
            f"a time, with its {level} interval at each time. The thin steps are Kaplan and "
            "Meier's estimate from the data alone, which a sound model follows.",
        )
    elif analysis.design.has_rows and analysis.model.likelihood.categories:
        chart = attempt(
            "The categories' probabilities",
            partial(plots.categories, result, names[:_MOST_PREDICTORS], seed=seed),
            accuracy,
            "Each bar sets one predictor, and averages over the others as observed. A numeric "
            "predictor with many values is taken at its quartiles. "
            f"A whisker is the {level} interval for the boundary between two categories.",
        )
    return Section("Outcomes", [chart] if isinstance(chart, Chart) else [], leads=True)


def methods(result: Regression, cite: Citations) -> str:
    """Say what the likelihood is, where its name does not."""
    analysis, found = inner(result), []
    if analysis.design.encoder.outcome.expression.censoring:
        found.append(
            "A censored observation contributed the probability of lying beyond its recorded "
            "value, and censoring was taken to be uninformative."
        )
    if is_survival(result):
        found.append("This is an accelerated failure time model.")
    if analysis.model.likelihood.categories:
        found.append(f"This is the proportional odds model {cite('McCullagh, 1980')}.")
    return " ".join(found)
