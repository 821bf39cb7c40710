"""Whether a model fits its data, aspect by aspect. The check against PyMC says nothing of this."""

import warnings
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._data.excerpt import MOST_USED
from bayesreg._display.cautions import Caution, code_of
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.regression import Regression
from bayesreg._models.structured.models import StructuredModels
from bayesreg._reporting.references import Citations

State = Literal["passed", "flagged", "not examined"]

UNUSUAL = 0.01  # the p-value below which a test raises a flag
_MOST_ROWS, _MOST_COLUMNS, _FEWEST_ROWS = 5000, 500, 20
_PASSED = {
    "Calibration": "",
    "Shape": "The residuals show no curve.",
    "Spread": "The residuals vary as the model expects.",
    "Dependence": "No groups or series were found in the residuals.",
    "Outliers": "No row is too far from the fit.",
    "Influence": "No single row decides the fit.",
}
_SOUGHT = {
    "Shape": "curvature",
    "Spread": "a spread that the model does not allow",
    "Dependence": "dependence",
    "Outliers": "outliers",
    "Influence": "influential observations",
}
# The aspect that each caution's code speaks against. The last two appear only when flagged.
_FLAGS = {
    "curved-residuals": ("Shape", "The residuals follow a curve."),
    "uneven-spread": ("Spread", "The spread changes with the fitted values."),
    "overdispersion": ("Spread", "The data vary more than the family allows."),
    "underdispersion": ("Spread", "The data vary less than the family expects."),
    "excess-zeros": ("Spread", "There are too many zeros."),
    "family": ("Spread", "Gaussian noise does not suit this kind of response."),
    "clustered-residuals": ("Dependence", "The residuals cluster in groups."),
    "serial-correlation": ("Dependence", "Neighbouring residuals are correlated."),
    "unit-root": ("Dependence", "The noise may drift like a random walk."),
    "outlying-rows": ("Outliers", "Some rows are too far from the fit."),
    "outliers": ("Outliers", "Some rows are too far from the fit."),
    "influential-rows": ("Influence", "A single row moves the fit by much."),
    "prior-conflict": ("Prior", "The prior conflicts with the data."),
    "suspected-code": ("Data", "Some values look like codes for a missing value."),
    "total-row": ("Data", "One row looks like a row of totals."),
}


@dataclass(frozen=True)
class Aspect:
    """One way in which a model can fail, and what was found."""

    state: State
    words: str = ""


@dataclass(frozen=True)
class Adequacy:
    """The aspects by name, a remark on them all, and cautions that the result itself lacks."""

    aspects: dict[str, Aspect] = field(default_factory=dict)
    remark: str = ""
    cautions: tuple[str, ...] = ()

    def having(self, state: State) -> list[str]:
        """Return the names of the aspects in one state."""
        return [name.lower() for name, aspect in self.aspects.items() if aspect.state == state]

    @property
    def state(self) -> State:
        """Flagged if any aspect is, and passed if some were examined and none is flagged."""
        if self.having("flagged"):
            return "flagged"
        return "passed" if self.having("passed") else "not examined"

    @property
    def headline(self) -> str:
        """The verdict in a sentence."""
        if flagged := self.having("flagged"):
            return f"There are signs of misfit: {listing(flagged)}."
        if passed := self.having("passed"):
            part = f" that were examined, of {len(self.aspects)}" * (
                len(passed) < len(self.aspects)
            )
            if len(passed) == 1:
                return f"Only {passed[0]} was examined, and it shows no misfit."
            return f"No misfit was found in the {len(passed)} aspects{part}."
        return "The fit was not examined."

    def methods(self, cite: Citations) -> str:
        """Say what was examined, for the methods paragraph."""
        examined = [name for name, each in self.aspects.items() if each.state != "not examined"]
        sought = listing(_SOUGHT[name] for name in examined if name in _SOUGHT)
        sentences = [f"We examined the residuals for {sought}."] * bool(sought)
        if "Calibration" in examined:
            sentences.append(
                "We tested the calibration of leave-one-out predictions "
                f"{cite('Vehtari et al., 2017')} with ArviZ {cite('Kumar et al., 2019')}."
            )
        return " ".join([*sentences, self.headline] if sentences else [])


def adequacy(result: Regression, seed: int) -> Adequacy:
    """Gather what the result's cautions and a test of its predictions say."""
    analysis = inner(result)
    best, remark = analysis.best, ""
    examined, own = _examined(best), list[str]()
    if best.design.encoder.schema.family and (found := _through_link(best, seed)) is not None:
        examined, own = examined | {"Shape", "Influence"} - _unbending(best), found
    aspects = {
        name: Aspect("passed", words) if name in examined else Aspect("not examined")
        for name, words in _PASSED.items()
    }
    aspects["Calibration"] = _calibration(result, seed)
    if any(kind in best.model_class.hyperparameters for kind in ("groups", "rho")):
        aspects["Dependence"] = Aspect("not examined", "The model allows for some.")
    for code in filter(None, map(code_of, [*result.cautions(), *own])):
        if code in _FLAGS:
            name, words = _FLAGS[code]
            aspects[name] = Aspect("flagged", words)
    if not analysis.design.can_sample:
        remark = "The result was saved without its rows."
    elif analysis.n_models > 1:
        remark = "The residuals are those of the most probable model."
    return Adequacy(aspects, remark, tuple(own))


def _unbending(best: Analysis) -> set[str]:
    """Return the aspects that cannot fail because the fit is the same in every row."""
    return set() if best.design.encoder.terms else {"Shape"}


def _examined(best: Analysis) -> set[str]:
    """Return the aspects that the model's own `diagnose` has surely looked at."""
    design, codes = best.design, set(map(code_of, best.cautions))
    encoder, size, n = design.encoder, len(design.encoder.names), design.summary.n
    if not design.can_sample or n < size + 8:
        return set()
    rows = design.sample_rows(_MOST_ROWS, 0)
    if family := encoder.schema.family:
        if family.bounded and (rows.trials is None or np.sum(rows.trials > 1) < size + 3):
            return set()
        # Outliers are judged only against a spread that is right.
        spread = {"Spread"} if family.discrete else set()
        return spread | ({"Outliers"} if codes.isdisjoint(_SPREAD) else set())
    if codes & {"suspected-code", "total-row", "rounding"} or len(np.unique(rows.target)) < 3:
        return set()
    if isinstance(best.model_class, StructuredModels):
        found = (
            {"Outliers", "Spread"} if encoder.terms or best.model_class.effects else {"Outliers"}
        )
        return found if design.summary.n_rows >= 2 * _FEWEST_ROWS else set()
    if size > _MOST_COLUMNS:
        return set()
    found = {"Outliers", "Influence"} | ({"Shape", "Spread"} if encoder.terms else set())
    return found | ({"Dependence"} if size <= MOST_USED and not encoder.frequencies else set())


_SPREAD = ("overdispersion", "underdispersion")


def _through_link(best: Analysis, seed: int) -> list[str] | None:
    """Apply Pregibon's link test and Cook's distance to the working residuals, if they can be."""
    design, family = best.design, best.design.encoder.schema.family
    size = len(design.encoder.names)
    if not (family and design.has_rows and size <= _MOST_COLUMNS):
        return None
    rows = design.sample_rows(_MOST_ROWS, seed)
    trials = np.ones(len(rows)) if rows.trials is None else rows.trials
    rows, trials = rows.take(trials > 0), trials[trials > 0]
    linear = rows.x @ best.quantiles_if_included((0.5,))[0]
    eta = linear + (0 if rows.offset is None else rows.offset)
    d = best.posterior.parameter("dispersion").quantile(0.5)[0] if family.dispersed else 0.0
    with np.errstate(all="ignore"):
        sd = np.sqrt(family.variance(trials, eta, d))
        root = trials * np.exp(family.log_slope(eta)) / sd
        residuals = (np.asarray(rows.y) - trials * family.mean(eta)) / sd
    if len(rows) < size + 8 or not np.isfinite([root, residuals]).all():
        return None
    basis = np.linalg.qr(rows.x * root[:, None])[0]
    residuals = residuals - basis @ (basis.T @ residuals)  # one Newton step undoes the shrinkage
    df, found = len(rows) - size, list[str]()
    binary = family.bounded and trials.max() == 1
    variance = 1.0 if binary else max(residuals @ residuals / df, 1.0)
    square = root * (linear - linear.mean()) ** 2
    bend = square - basis @ (basis.T @ square)
    bends = np.linalg.norm(bend) > 1e-6 * np.linalg.norm(square)
    if bends and special.chdtrc(1, (bend @ residuals) ** 2 / (bend @ bend) / variance) < UNUSUAL:
        text = (
            "Residual pattern: the residuals curve with the fitted values on the "
            f"{family.link_name} scale. Add a polynomial, a spline or an interaction."
        )
        found.append(Caution(text, "curved-residuals"))
    leverage = np.sum(basis**2, axis=1)
    distance = residuals**2 * leverage / (size * variance * np.maximum(1 - leverage, 1e-8) ** 2)
    if (distance > 1).any():
        labels = design.row_labels(rows.index)[distance > 1].unique()
        text = (
            f"Influential rows: {listing(labels)}. Each moves the fit by more than its uncertainty "
            "(Cook's distance above 1). Check them, and refit without them."
        )
        found.append(Caution(text, "influential-rows"))
    return found


def is_binary(result: Regression) -> bool:
    """Return whether the response is an event that happens or does not."""
    encoder = inner(result).design.encoder
    family = encoder.schema.family
    return bool(family and family.bounded and not encoder.outcome.expression.trials)


def _calibration(result: Regression, seed: int) -> Aspect:
    """Test the ranks that the LOO-PIT figure shows, with the same draws and the same test."""
    from arviz_stats import loo_pit

    from bayesreg.plots._arviz import replicates

    if is_binary(result):  # whatever the risks are, such ranks are all but uniform
        return Aspect("not examined", "See the figure of risks.")
    if result.n < _FEWEST_ROWS:
        return Aspect("not examined", "There are too few rows.")
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            ranks = loo_pit(replicates(result, seed), pareto_pit=True)["y"]
            p = float(ranks.azstats.uniformity_test(dim=list(ranks.dims))[0])
    except (BayesregError, ValueError):  # no rows, or draws that ArviZ cannot smooth
        return Aspect("not examined")
    if np.isnan(p):
        return Aspect("not examined")
    inside = int((abs(ranks - 0.5) <= result.level / 2).sum())
    held = (
        f"{100 * result.level:g}% prediction intervals hold {inside} of {ranks.size} left-out rows."
    )
    if p < UNUSUAL:
        return Aspect("flagged", f"The predictions have the wrong width or shape. {held}")
    return Aspect("passed", held)
