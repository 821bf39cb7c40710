"""Whether a model fits its data, aspect by aspect. The check against PyMC says nothing of this."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._display.cautions import code_of
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.regression import Regression
from bayesreg._models.diagnostics.examine import FEWEST_ROWS
from bayesreg._models.diagnostics.patterns import UNUSUAL
from bayesreg._reporting.references import Citations

State = Literal["passed", "flagged", "not examined", "partly examined"]

_PASSED = {
    "Calibration": "The predicted risks match the shares of rows with the event.",
    "Shape": "The residuals show no curve.",
    "Spread": "The spread is not clearly other than the model expects.",
    "Dependence": "No further dependence was found among the residuals.",
    "Outliers": "No row is too far from the fit.",
    "Influence": "No single row moves the fit by much.",
}
_SOUGHT = {
    "Shape": "curvature",
    "Spread": "misspecified variance",
    "Dependence": "dependence",
    "Outliers": "outliers",
    "Influence": "influential observations",
    "Odds": "odds that are not proportional",
}
# The aspect that each caution's code speaks against. Prior and Data appear only when flagged.
_FLAGS = {
    "miscalibrated": ("Calibration", "The predicted risks miss the shares of rows with the event."),
    "curved-residuals": ("Shape", "The residuals follow a curve."),
    "uneven-spread": ("Spread", "The spread changes with the fitted values or a predictor."),
    "overdispersion": ("Spread", "The data vary more than the family allows."),
    "underdispersion": ("Spread", "The data vary less than the family expects."),
    "excess-zeros": ("Spread", "There are too many zeros."),
    "family": ("Spread", "Gaussian noise does not suit this kind of response."),
    "clustered-residuals": ("Dependence", "The residuals cluster in groups."),
    "serial-correlation": ("Dependence", "Neighbouring residuals are correlated."),
    "leftover-dependence": ("Dependence", "The residuals are still dependent."),
    "varying-slopes": ("Dependence", "A slope differs between the groups."),
    "related-effects": ("Dependence", "The group effects follow a predictor."),
    "lagged-response": ("Dependence", "The earlier response holds its group's effect."),
    "unit-root": ("Dependence", "The noise may drift like a random walk."),
    "outlying-rows": ("Outliers", "Some rows are too far from the fit."),
    "outliers": ("Outliers", "Some rows are too far from the fit."),
    "influential-rows": ("Influence", "A single row moves the fit by much."),
    "unequal-odds": ("Odds", "The odds ratios differ between the cuts of the scale."),
    "prior-conflict": ("Prior", "The prior conflicts with the data."),
    "suspected-code": ("Data", "Some values look like codes for a missing value."),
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
    of_risks: bool = False

    def having(self, state: State) -> list[str]:
        """Return the names of the aspects in one state."""
        return [name.lower() for name, aspect in self.aspects.items() if aspect.state == state]

    @property
    def state(self) -> State:
        """Flagged if any aspect is. Otherwise passed, but only if most aspects were examined."""
        if self.having("flagged"):
            return "flagged"
        if not (passed := self.having("passed")):
            return "not examined"
        return "passed" if 2 * len(passed) > len(self.aspects) else "partly examined"

    @property
    def headline(self) -> str:
        """The verdict in a sentence."""
        if flagged := self.having("flagged"):
            return f"The model does not describe the data fully. Look at {listing(flagged)}."
        passed, rest = self.having("passed"), self.having("not examined")
        if not passed:
            return "The fit was not examined."
        if not rest:
            return f"No problem was found in {len(passed)} checks of the fit."
        if self.state == "partly examined":
            return f"Only {listing(passed)} could be examined, and no problem was found there."
        return f"No problem was found, but {listing(rest)} could not be examined."

    def methods(self, cite: Citations) -> str:
        """Say what was examined, for the methods paragraph."""
        examined = [name for name, each in self.aspects.items() if each.state != "not examined"]
        sought = listing(_SOUGHT[name] for name in examined if name in _SOUGHT)
        sentences = [f"We examined the residuals for {sought}."] * bool(sought)
        if "Calibration" in examined and self.of_risks:
            sentences.append(
                "We tested calibration by a score test on bands of predicted risk "
                f"{cite('Tsiatis, 1980')}."
            )
        elif "Calibration" in examined:
            sentences.append(
                "We tested the calibration of leave-one-out predictions "
                f"{cite('Vehtari et al., 2017')} with ArviZ {cite('Martin et al., 2026')}."
            )
        flagged = listing(self.having("flagged"))
        outcome = f"signs of misfit ({flagged})" if flagged else "no sign of misfit"
        return " ".join([*sentences, f"These checks showed {outcome}."] if sentences else [])


def adequacy(result: Regression, seed: int) -> Adequacy:
    """Gather what the result's cautions, its residuals and its predictions say."""
    analysis, binary = inner(result), is_binary(result)
    model = analysis.best
    remark = "The residuals are those of the most probable model." * (analysis.n_models > 1)
    if not analysis.design.can_sample:
        remark = "The result was saved without its rows."
    elif binary and analysis.design.encoder.terms and not model.design.encoder.terms:
        model = analysis
        remark = "The most probable model has no terms, so the model with all of them was examined."
    examined = model.examined
    own = () if model is analysis.best else tuple(chain(*examined.values()))
    fixed_spread = binary or model.model.likelihood.categories  # by its probabilities
    aspects = {
        name: Aspect("passed", words) if name in examined else Aspect("not examined")
        for name, words in _PASSED.items()
        if not (fixed_spread and name in ("Spread", "Outliers"))
    }
    if "Proportional odds" in examined:
        aspects["Odds"] = Aspect("passed", "The odds ratios are alike at every cut of the scale.")
    if "Events" in examined:  # the predictions are of counts, and the response is not one
        aspects["Calibration"] = Aspect("not examined")
    elif not binary:
        aspects["Calibration"] = _calibration(result, seed)
    aspects |= flagged_by([*result.cautions(), *own])
    if analysis.design.can_sample and result.n < FEWEST_ROWS:
        remark = f"With only {result.n} rows, a test could miss even a large fault."
    return Adequacy(aspects, remark, own, binary)


def flagged_by(cautions: Iterable[str]) -> dict[str, Aspect]:
    """Return the aspects that some cautions speak against."""
    flags = (_FLAGS[code] for code in map(code_of, cautions) if code in _FLAGS)
    return {name: Aspect("flagged", words) for name, words in flags}


def is_binary(result: Regression) -> bool:
    """Return whether the response is an event that happens or does not."""
    encoder = inner(result).design.encoder
    family = encoder.schema.family
    return bool(family and family.bounded and not encoder.outcome.expression.trials)


def _calibration(result: Regression, seed: int) -> Aspect:
    """Test the ranks that the LOO-PIT figure shows, with the same draws and the same test."""
    from arviz_stats import loo_pit

    from bayesreg.plots._arviz import MOST_REPLICATED, replicates

    if result.n < FEWEST_ROWS:
        return Aspect("not examined")
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            ranks = loo_pit(replicates(result, seed), pareto_pit=True)["y"]
            sides = inner(result).design.sample_rows(MOST_REPLICATED, seed).censoring
            if sides is not None:  # the true rank is anywhere between the bound's and 0 or 1
                beyond = np.random.default_rng(seed).random(len(sides)) * np.abs(sides)
                ranks = ranks + beyond * ((sides > 0) - ranks)
            p = float(ranks.azstats.uniformity_test(dim=list(ranks.dims))[0])
    except (BayesregError, ValueError):  # no rows, or draws that ArviZ cannot smooth
        return Aspect("not examined")
    if np.isnan(p):
        return Aspect("not examined")
    half, most = (int((abs(ranks - 0.5) <= level / 2).sum()) for level in (0.5, result.level))
    held = (
        f"Of {ranks.size} rows, each left out in turn, {half} lie in their 50% prediction "
        f"interval and {most} in their {100 * result.level:g}% one."
    )
    if p < UNUSUAL:
        return Aspect("flagged", f"{_worst_tail(np.ravel(ranks))} {held}")
    return Aspect("passed", held)


def _worst_tail(ranks: Floats) -> str:
    """Describe the ranks where they are furthest from uniform, by each order statistic's law."""
    ranks, n = np.sort(ranks), len(ranks)
    below = special.betainc(np.arange(1, n + 1), np.arange(n, 0, -1), ranks)
    j = int(np.argmin(np.minimum(below, 1 - below)))
    side, count, share = "lowest", j + 1, ranks[j]
    if share > 0.5:
        side, count, share = "highest", n - j, 1 - share
    return (
        f"The predictions have the wrong shape: the {side} {100 * share:.2g}% of each row's "
        f"prediction holds {counted(count, 'row')} in all, where {float(f'{n * share:.2g}'):g} "
        "would be expected."
    )
