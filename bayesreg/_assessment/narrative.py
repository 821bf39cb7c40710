"""Assessments and comparisons in words."""

from typing import Any

import numpy as np
import pandas as pd

from bayesreg._assessment.criteria import HEADS, in_sentence
from bayesreg._assessment.losses import LOSSES
from bayesreg._assessment.scorecards import Scoreboard, Scorecard
from bayesreg._display.cautions import Caution, prefixed
from bayesreg._display.wording import listing, percent
from bayesreg._fitting.series import Memory

WEIGHTS = (
    "The posterior probability assumes that one candidate is true, and BIC approximates it. The "
    "AIC weight favours good prediction instead. The stacking weight is the candidate's share in "
    "the mixture that best predicts held-out rows. Each Bayes factor is against the best evidence."
)
DIFFERENCES = (
    "Each candidate is scored on the same rows, so the standard error is that of the paired "
    "differences. A difference within about two standard errors may be chance."
)
# Nearly equal predictions have a tiny paired error, so it takes more than that to make a lead.
_NEGLIGIBLE = 2.0  # in log density: what AIC charges for two parameters
_SEEKS_TRUTH = {"bic", "log_evidence"}


def quoted(name: object) -> str:
    """Set a candidate's name off from the sentence around it."""
    return f"“{name}”"


def with_error(value: float, se: float) -> str:
    """Return an estimate, with its standard error if it has one."""
    return f"{value:.4g} (standard error {se:.2g})" if np.isfinite(se) else f"{value:.4g}"


def settings(scores: Scoreboard) -> dict[str, Any]:
    """Return what was run, as plain values."""
    return {
        "n": scores.design.summary.n,
        "loss": scores.loss.name,
        "folds": scores.folds,
        "bootstrap": scores.resamples,
        "sigma": scores.options.sigma,
        "seed": scores.options.seed,
    }


def caption(scores: Scoreboard) -> str:
    """Say how to read a table of criteria."""
    cards = scores.by_name.values()
    parts = [
        "Higher is better for the log evidence and elpd, lower for errors, Cp, AIC, BIC and GCV.",
        f"Each error is the {LOSSES[scores.loss.name]} of the model itself.",
    ]
    if any(card.classical.least_squares not in (None, card.result) for card in cards):
        parts.append("Each MSE, Cp, AIC, BIC and GCV is that of least squares on the formula.")
    if any(np.isfinite(card.classical.rss) for card in cards):
        sigma = scores.options.sigma
        source = "estimated from the largest model" if sigma is None else f"known to be {sigma:g}"
        parts.append(f"For the optimism and Cp, σ is {source}.")
    return " ".join(parts)


def of_one(scores: Scoreboard, score: Scorecard) -> list[str]:
    """Set the training error beside the estimates of the error on new rows."""
    values, found = score.values, []
    ways = {"test_error": "the test rows", "cv_error": scores.folds, "loo_error": "leave-one-out"}
    if scores.dependent and any(Memory.of(score.result.design)):  # it forecasts nothing
        del ways["loo_error"]
    estimates = [
        f"{with_error(values[name], values[f'{name}_se'])} by {way}"
        for name, way in ways.items()
        if np.isfinite(values.get(name, np.nan))
    ]
    if estimates:
        found.append(f"On new rows the {LOSSES[scores.loss.name]} is about {listing(estimates)}.")
    if np.isfinite(values.get("train_error", np.nan)):
        # A series' fitted values leave out the neighbours that predict a held-out row.
        flatters = not values["train_error"] > values.get("loo_error", np.nan)
        found.append(
            f"On the fitted rows the {LOSSES[scores.loss.name]} is {values['train_error']:.4g}"
            + (", which tends to flatter the model." if flatters else ".")
        )
    return found


def of_picks(picks: pd.Series, n: int) -> list[str]:
    """Say which candidate each criterion picks, and why they may differ."""
    if picks.empty:
        return []
    camps = {name: list(picks.index[picks == name]) for name in picks.value_counts().index}
    if len(camps) == 1:
        subject = "Every criterion" if len(picks) > 1 else HEADS[picks.index[0]]
        return [f"{subject} picks {picks.iloc[0]}."]
    found = [
        f"{name} is picked by {listing(map(in_sentence, camp), 20)}."
        for name, camp in camps.items()
    ]
    seekers = set(picks[picks.index.isin(_SEEKS_TRUTH)])
    if seekers:
        found.append(
            "Criteria can differ because they ask different questions. BIC and the evidence ask "
            f"which model is true: BIC charges log n = {np.log(n):.1f} for a parameter, and with "
            "enough rows finds the true model if it is a candidate. AIC, which charges 2, Cp and "
            "cross-validation ask which predicts best: with enough rows they come close to the "
            "best predictor even if no candidate is true, but can keep spare terms."
        )
    if len(seekers) > 1:
        found.append(
            "The evidence differs from BIC because it depends on the prior, which BIC ignores."
        )
    if picks[~picks.index.isin(_SEEKS_TRUTH)].nunique() > 1:
        found.append(
            "The predictive criteria estimate much the same thing with different noise, so they "
            "tend to part when candidates are close."
        )
    return found


def _in_log_density(scores: Scoreboard, name: str, best: str, gap: float) -> float:
    """Return what a lead is worth in total log density, with the noise that suits the loss."""
    losses, loss = scores.by_name[best].pointwise[name], scores.loss.name
    if name == "elpd_loo":
        return gap
    if loss == "deviance":
        return losses.n * gap / 2
    if loss == "zero-one" or not losses.mean:
        return np.inf
    return losses.n * np.log1p(gap / losses.mean) / (2 if loss == "squared" else 1)


def of_margin(scores: Scoreboard, differences: pd.DataFrame, name: str | None) -> list[str]:
    """Say whether the leader by one criterion is clearly ahead."""
    if name is None:
        return []
    gaps = differences.xs(name).abs().sort_values("difference", kind="stable")
    (best, second), (gap, se) = gaps.index[:2], gaps.iloc[1]
    if not np.isfinite(gap + se):
        return []
    if gap == 0:
        return [f"By {in_sentence(name)}, {quoted(best)} and {quoted(second)} tie."]
    if gap <= 2 * se:
        verdict = "so the data do not clearly separate them"
    elif _in_log_density(scores, name, best, gap) < _NEGLIGIBLE:
        verdict = "but their predictions are so alike that the data do not clearly separate them"
    else:
        verdict = "a clear lead"
    return [
        f"By {in_sentence(name)}, {quoted(best)} leads {quoted(second)} by {gap:.3g} with a "
        f"paired standard error of {se:.2g}, {verdict}."
    ]


def of_weights(weights: pd.DataFrame) -> list[str]:
    """Say how the posterior probability and the stacking weight are shared."""
    found = []
    posterior, stacking = weights["posterior"].dropna(), weights["stacking_weight"].dropna()
    if len(posterior) > 1:
        among = "these candidates" if len(posterior) == len(weights) else "those with an evidence"
        found.append(
            f"Among {among}, {quoted(posterior.idxmax())} has the most posterior probability, "
            f"{percent(posterior.max())}."
        )
    shares = stacking[stacking >= 0.01].sort_values(ascending=False)
    if len(shares) > 1:
        parts = [f"{percent(share)} of {quoted(name)}" for name, share in shares.items()]
        found.append(f"The mixture that predicts held-out rows best is {listing(parts, 4)}.")
    return found


def of_warnings(warnings: dict[str, list[Caution]]) -> list[Caution]:
    """Return the candidates' warnings, after their names if there are several candidates."""
    return by_candidate(warnings) if len(warnings) > 1 else next(iter(warnings.values()))


def by_candidate[T: str](
    sentences: dict[str, list[T]], everyone: str | None = "Every candidate"
) -> list[T]:
    """Say each sentence once, after the candidates that it concerns."""
    owners: dict[T, list[str]] = {}
    for name, own in sentences.items():
        for sentence in own:
            owners.setdefault(sentence, []).append(name)

    def subject(names: list[str]) -> str:
        whole = everyone if len(names) == len(sentences) else None
        return whole or listing(map(quoted, names), 4)

    return [prefixed(f"{subject(names)}: ", sentence) for sentence, names in owners.items()]
