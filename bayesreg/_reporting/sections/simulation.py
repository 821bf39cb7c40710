"""Simulations."""

from bayesreg import plots
from bayesreg._assessment.simulation import Simulation
from bayesreg._assessment.simulation_bias import BiasVariance
from bayesreg._core.facade import inner
from bayesreg._reporting.parts import Chapter, Chart, Section, chapter


@chapter.register
def _simulation(result: Simulation) -> Chapter:
    tables, settings = result.tables(), result.means.index
    caption = "Each band is two Monte Carlo standard errors on either side of a mean."
    charts = [
        Chart(measure, plots.simulation(result, measure), table.accuracy, caption)
        for measure, table in tables.items()
    ]
    return Chapter(
        [Section("Results", [*charts, *tables.values()])],
        f"We repeated the experiment {result.repetitions:,} times at each of {len(settings)} "
        f"values of {settings.name}, and give means with their Monte Carlo standard errors.",
        {"Seed of the simulation": str(result.seed)},
    )


@chapter.register
def _bias_variance(result: BiasVariance) -> Chapter:
    chart = Chart(
        "Where the error comes from",
        plots.bias_variance(result),
        inner(result).accuracy,
        "A whole bar is the error on fresh data, give or take two Monte Carlo standard errors. "
        "Flexibility trades bias² for variance, which the training error does not show.",
    )
    design = "a new design each time" if inner(result).drawn else "a fixed design"
    return Chapter(
        [Section("Bias and variance", [chart, *result.tables().values()])],
        f"We simulated {result.repetitions:,} data sets of {result.n:,} rows, with {design} and "
        f"Gaussian noise of variance {result.means['noise'].iloc[0]:.4g}, and fitted every learner "
        "to each. Squared bias was corrected for the finite number of repetitions.",
        {"Seed of the simulation": str(result.seed)},
    )
