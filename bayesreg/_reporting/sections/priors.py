"""Prior predictive checks, and jointness."""

from bayesreg import plots
from bayesreg._averaging.jointness import Jointness
from bayesreg._core.facade import inner
from bayesreg._fitting.prior_predictive import PriorPredictive, holding
from bayesreg._reporting.parts import Chapter, Chart, Section, chapter
from bayesreg._reporting.references import Citations


@chapter.register
def _prior_predictive(result: PriorPredictive) -> Chapter:
    chart = Chart(
        "What the prior expects",
        plots.prior_predictive(result),
        inner(result).accuracy,
        "Blue is data simulated from the prior, and black is the data. A sound prior allows data "
        "like these, and seldom gives data that are impossible.",
    )
    methods = (
        f"We simulated {len(inner(result).responses):,} data sets from the prior, at the observed "
        f"predictors. {holding(result.held)}"
    )
    return Chapter(
        [Section("Before the data", [chart, *result.tables().values()])], methods.strip()
    )


@chapter.register
def _jointness(result: Jointness) -> Chapter:
    chart = Chart(
        "Substitutes and complements",
        plots.jointness(result),
        result.accuracy,
        "A red pair of terms stand in for each other, and a blue pair tend to be in together. A "
        "grey pair is constrained, or its jointness is too uncertain to show.",
    )
    cite = Citations()
    methods = (
        "We measured the jointness of each pair of terms by the log odds ratio of their inclusion "
        f"{cite('Doppelhofer and Weeks, 2009')}."
    )
    section = Section("Jointness", [chart, *result.tables().values()])
    return Chapter([section], methods, references=cite.references)
