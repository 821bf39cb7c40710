"""The figures behind the verdict on how a model fits."""

from bayesreg import plots
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.facade import inner
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.adequacy import is_binary
from bayesreg._reporting.parts import Section, attempt, report_seed
from bayesreg.plots._regression import MOST_INTERVALS, lone_predictor

_REPLICATED = Accuracy("sampled", "independent draws from the posterior")


def fit_to_data(result: Regression) -> Section:
    """Draw the predictions, the residuals and the calibration."""
    title, seed = "Fit to the data", report_seed.get()
    if not inner(result).design.can_sample:
        return Section(title, ["This result does not hold its rows, so they cannot be drawn."])
    level = f"{100 * result.level:g}%"
    bands = "Each bar is the interval for a new observation like that row."
    if result.n > MOST_INTERVALS:
        bands += " The furthest rows are drawn on purpose, so leave them out of any count."
    if lone_predictor(result):
        bands = "The dark band is the interval for the mean, and the pale one for a new observation"
        bands += " of median weight." if inner(result).design.encoder.weights else "."
    encoder = inner(result).design.encoder
    family = encoder.schema.family
    binary, kinds = is_binary(result), inner(result).model.hyperparameters
    spread = ", and a funnel for weights or another scale of the response"
    replicated = (
        "The dark curve is the response's density, and each pale one that of a data set "
        "simulated from the posterior. The dark curve should look like one of them."
    )
    if family:
        spread = (
            ", and too wide a band for overdispersion" if family.discrete and not binary else ""
        )
        spread += ". Each is a row's rank in its own prediction, on a normal scale"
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
    censored, ordinal = encoder.outcome.expression.censoring, family and family.categories
    if ordinal:
        spread = ". Each is a row's rank in its own prediction, on a normal scale"
        replicated = (
            f"How many rows are in each category, with the {level} intervals from simulated data "
            "sets."
        )
    charts = [
        None
        if (binary and not lone_predictor(result)) or censored or ordinal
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
            f"A curve calls for another term{spread}. "
            "The furthest rows are labelled."
            + " Residuals that are near in time are expected to be alike." * ("rho" in kinds)
            + " Where groups are small, shrinkage alone makes them rise with the fitted value."
            * ("groups" in kinds),
        ),
        None
        if censored
        else attempt(
            "Posterior predictive check",
            lambda: plots.posterior_predictive(result, seed=seed),
            _REPLICATED,
            replicated,
        ),
        None
        if binary or censored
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
