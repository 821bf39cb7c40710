"""A solved PyMC model."""

from math import isnan

from bayesreg import plots
from bayesreg._core.facade import inner
from bayesreg._display.formats import evenly
from bayesreg._display.wording import counted, listing
from bayesreg._reporting.parts import Chapter, Chart, Section, chapter
from bayesreg._reporting.references import Citations
from bayesreg._solving.solution import Solution

_MOST_SAID, _MOST_STATED = 6, 30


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
        f"{cite('Abril-Pla et al., 2023')}. {_statement(result)} {how} Intervals are "
        f"equal-tailed {level} credible intervals."
    )
    findings = [_estimates(result, level), *result.findings()]
    return Chapter(sections, methods, {"Seed": str(own.seed)}, cite.references, findings)


def _estimates(result: Solution, level: str) -> str:
    """Give the first few quantities, with single parameters before the elements of arrays."""
    frame, said = result.summary(), []
    for name in sorted(frame.index, key=lambda name: name.endswith("]")):
        mean, lower, upper = frame.loc[name, ["mean", "lower", "upper"]]
        texts = evenly(lower if isnan(mean) else mean, lower, upper)
        centre = "has no mean" if isnan(mean) else f"is {texts[0]}"
        said.append(f"{name} {centre} ({texts[1]} to {texts[2]})")
        if len(said) == _MOST_SAID:
            break
    rest = " The table of the posterior has the rest." if len(frame) > len(said) else ""
    return f"By its posterior mean and {level} interval, {listing(said)}.{rest}"


def _statement(result: Solution) -> str:
    """State the likelihood and the priors, as PyMC writes them."""
    from pymc.printing import str_for_dist

    reading, found = inner(result).reading, []
    for subject, variables in [("likelihood was", reading.observed), ("priors were", reading.free)]:
        if variables:
            found.append(f"The {subject} {listing(map(str_for_dist, variables), _MOST_STATED)}.")
    if any("f(" in sentence for sentence in found):
        found.append("Each f stands for a function that the model's code defines.")
    if reading.potentials:
        found.append(f"The log density also included {listing(reading.potentials, _MOST_STATED)}.")
    return " ".join(found)
