"""The part of a report on group effects, serial correlation and controls."""

from collections.abc import Mapping
from functools import partial

from bayesreg import plots
from bayesreg._core.accuracy import INTERPOLATED
from bayesreg._core.facade import inner
from bayesreg._display.tables import Table
from bayesreg._display.wording import listing
from bayesreg._fitting.hyperparameters import origin, origin_note, unlisted_note
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.parts import Chart, Section, attempt, report_seed
from bayesreg._reporting.references import Citations

_MOST_CHARTS = 4
_SUBJECTS = {
    "groups": "groups",
    "rho": "serial correlation",
    "spread": "unequal noise",
    "sizes": "roughness",
}


def dependence(result: Regression, tables: Mapping[str, Table]) -> list[Section]:
    """Return a section on the hyperparameters and the group effects, if there are any."""
    kinds = inner(result).model.hyperparameters
    if not kinds:
        return []
    subjects = [words for kind, words in _SUBJECTS.items() if kind in kinds]
    densities = Chart(
        f"{listing(subjects).capitalize()}: posterior densities",
        plots.hyperparameters(result),
        result.posterior.accuracy if result.posterior.accuracy.kind == "sampled" else INTERPOLATED,
        f"The shaded part is the {100 * result.level:g}% interval. A curve that is high near zero "
        "is a part of the model that the data do not demand." + origin_note(inner(result)),
    )
    effects = [
        attempt(
            f"Effects of {name}{origin(inner(result), name)}",
            partial(plots.group_effects, result, name, seed=report_seed.get()),
            result.group_effects(name).accuracy,
            "Each group's posterior median and interval, as a distance from the overall fit. "
            "Groups with few or noisy rows are drawn towards zero.",
        )
        for name in list(kinds.get("groups", ()))[:_MOST_CHARTS]
    ]
    own = [tables.get(kind) for kind in ("groups", "correlations", "icc", "rho", "spread", "sizes")]
    each = tables.get("group_effects") or unlisted_note(inner(result)) or None
    # The parameters of a curve, of the mean or of the spread, mean little one by one.
    smoothed = any(label.startswith("s(") for label in kinds.get("spread", ()))
    technical = kinds.keys() <= ({"sizes", "spread"} if smoothed else {"sizes"})
    return [
        Section(listing(subjects).capitalize(), [*own, densities, *effects], technical),
        Section("Each group's effect", [each], technical=True),
    ]


def methods(result: Regression, cite: Citations) -> str:
    """Return the sentences that give the priors of the group effects, of ρ and of the controls."""
    analysis, found = inner(result), []
    kinds, prior = analysis.model.hyperparameters, analysis.model.group_prior
    if "groups" in kinds:
        unit = (
            " times the scale of the noise"
            if "sigma" in analysis.posterior.first.parameters()
            else ""
        )
        found.append(f"Group effects were normal, with a standard deviation of λ{unit}.")
        if prior:
            kind = prior.name.replace("cauchy", "Cauchy")
            found.append(
                f"Each λ had a {kind} prior with scale {prior.scale:g} {cite('Gelman, 2006')}."
            )
        if any(" | " in name for name in kinds["groups"]):
            found.append("For a slope, λ applied to one standard deviation of its predictor.")
    if "correlations" in kinds:
        found.append("The correlation matrix of a group's effects had a uniform prior.")
    if "sizes" in kinds:
        found.append(
            "Each smooth was a penalised spline: cubic for one variable, thin-plate for two, and "
            f"cyclic if it had a period {cite('Wood, 2017')}. Its roughness had a half-Cauchy "
            "prior and was integrated out."
        )
    if "spread" in kinds:
        found.append(
            "The noise had the scale σ exp(zᵀδ), where z holds the standardised columns of spread "
            "and δ ~ N(0, I)."
        )
    if "rho" in kinds:
        found.append(
            "Within a series, the noise at times t and s had the correlation ρ^|t − s|, with "
            "(ρ + 1)/2 ~ Beta(2, 2)."
        )
    if controls := analysis.design.encoder.schema.model.structure.control_codes:
        found.append(f"We controlled for {listing(controls, 20)}, with a flat prior.")
    if found and analysis.model.method.typical_curve() is not None:
        found.append(
            "In the g-prior, X was whitened by the covariance of the observations, and the terms "
            "with flat priors were projected out of it."
        )
    return " ".join(found)
