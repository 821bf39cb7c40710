"""A solved PyMC model."""

from bayesreg import plots
from bayesreg._core.facade import inner
from bayesreg._display.wording import counted
from bayesreg._reporting.parts import Chapter, Chart, Section, chapter
from bayesreg._reporting.references import Citations
from bayesreg._solving.solution import Solution


@chapter.register
def _solution(result: Solution) -> Chapter:
    own, tables, cite = inner(result), result.tables(), Citations()
    level = f"{100 * own.level:g}%"
    caption = f"Each point is a posterior mean, with its {level} interval."
    chart = Chart("The posterior", plots.solution(result), result.accuracy, caption)
    sections = [
        Section("Posterior", [chart, tables["summary"]], leads=True),
        Section("Predictions", [tables.get("predictions")]),
        Section("The sampler", [tables.get("diagnostics")], technical=True),
    ]
    how = (
        "Any variables that its graph proved to be Gaussian given the rest were integrated in "
        "closed form, and any others by quadrature."
    )
    if "diagnostics" in tables:
        how = "The posterior was sampled with NUTS, and the evidence found by bridge sampling."
    methods = (
        f"We specified a model of {counted(own.n, 'observation')} in PyMC "
        f"{cite('Abril-Pla et al., 2023')}. {how} Intervals are equal-tailed {level} credible "
        "intervals."
    )
    return Chapter(sections, methods, {"Seed": str(own.seed)}, cite.references)
