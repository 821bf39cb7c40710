"""Plots of censored times and of ordered categories."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_seed
from bayesreg._data.design.design import Design
from bayesreg._fitting.regression import Regression
from bayesreg._fitting.response_scale import ResponseScale
from bayesreg._models.posterior.simulation import Draws, linear_predictor, own_parameters
from bayesreg._questions.variables import Variables, as_text
from bayesreg.plots import _style as style

_MOST_ROWS, _MOST_PREDICTORS, _TIMES = 200, 4, 40
BAND_DRAWS = 500


def _typical(design: Design, places: Ints, most: int, seed: int) -> tuple[pd.DataFrame, Floats]:
    """Return some rows that differ, or a random ``most`` of them, with their weights."""
    frame = design.frame.iloc[places]
    inputs = frame.drop(
        columns=[*design.encoder.response_variables, design.encoder.frequencies], errors="ignore"
    )
    kinds = pd.factorize(pd.util.hash_pandas_object(inputs.assign(_=0), index=False))[0]
    first, weights = (
        np.unique(kinds, return_index=True)[1],
        np.bincount(kinds, design.rows.counts[places]),
    )
    some = np.random.default_rng(check_seed(seed)).permutation(len(first))[:most]
    return frame.iloc[first[some]], weights[some]


def _draws(result: Regression, seed: int) -> Draws:
    return inner(result).posterior.draw(BAND_DRAWS, np.random.default_rng(check_seed(seed)))


def _band(
    result: Regression, draws: Draws, frame: pd.DataFrame, weights: Floats, responses: Floats
) -> Floats:
    """Return the (2, m) interval for the share of some rows at or below each of m responses."""
    design, family = inner(result).design, inner(result).model.likelihood
    rows = design.encode(frame)
    eta = linear_predictor(design, draws, rows)
    given = family.given(own_parameters(family, design, draws, rows))
    with np.errstate(all="ignore"):
        below = (family.cdf(np.full(len(rows), y), 1.0, eta, given) for y in responses)
        shares = [np.average(each, 1, weights) for each in below]
    return np.quantile(shares, [(1 - result.level) / 2, (1 + result.level) / 2], axis=1)


@style.plot_of(Regression, "fit or average")
def survival(result: Regression, by: str | None = None, *, seed: int = SEED) -> Figure:
    """Plot the share of rows that the model expects to last beyond each time, by group.

    Each curve is an average over its group's rows, and its band is the interval at each time.
    Kaplan and Meier's steps stand beside it.

    Parameters
    ----------
    result : Fit or Average
        Of a response such as ``censored(log(time), right=died == 0)``.
    by : str, optional
        A predictor. One with many values is cut at its median.
    seed : int
        For the intervals, and to choose the rows to average over if there are many.
    """
    design = inner(result).design
    if not design.encoder.outcome.expression.censoring:
        raise BayesregError("This plot needs a response such as censored(log(time), right=...).")
    rows, scale = design.rows, ResponseScale.of(design)
    times, marks = scale.inverse(np.asarray(rows.y)), np.asarray(rows.censoring)
    start = min(times.min(), times.max() / 1000)
    grid = start + (times.max() - start) * np.linspace(0, 1, _TIMES) ** 2  # curves bend early
    groups, draws = _groups(Variables(design), by), _draws(result, seed)
    figure, ax = style.canvas(3.4, wide=True)
    for (name, own), colour in zip(groups.items(), style.COLOURS, strict=False):
        frame, weights = _typical(design, own, _MOST_ROWS // len(groups), seed)
        curve = np.average(result.survival(grid, frame), axis=0, weights=weights)
        ax.plot(grid, curve, color=colour, linewidth=2, label=style.label(name))
        below = _band(result, draws, frame, weights, scale.forward(grid)[0])
        lasting = 1 - below if scale.rising else below
        ax.fill_between(grid, *lasting, color=colour, alpha=0.18, linewidth=0)
        if marks.min() >= 0:
            own = own.repeat(rows.counts[own].astype(int))
            steps = stats.ecdf(stats.CensoredData.right_censored(times[own], marks[own] > 0)).sf
            x, y = np.r_[start, steps.quantiles], np.r_[1, steps.probabilities]
            ax.step(x, y, where="post", color=colour, linewidth=0.7)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=style.label(style.namer(design)(scale.variable)), ylabel="Lasting longer")
    ax.set_ylim(0, 1.02)
    ax.grid(axis="y")
    return figure


def _groups(variables: Variables, by: str | None) -> dict[str, Ints]:
    """Return the fitted rows at each value of a predictor, or on each side of its median."""
    if by is None:
        return {"All rows": np.arange(len(variables.counts))}
    (name,) = variables.named([by], "by")
    seen, label = variables.observed(name), style.namer(variables.design)(name)
    if not variables.is_discrete(name):
        middle = np.quantile(seen[seen < seen.max()], 0.5, method="higher")
        middle = min(middle, np.quantile(seen, 0.5, method="lower"))
        sides = {"≤": seen <= middle, ">": seen > middle}
        return {f"{label} {sign} {middle:g}": np.flatnonzero(own) for sign, own in sides.items()}
    if len(values := np.unique(seen)) > len(style.COLOURS):
        raise BayesregError(f"{name} has over {len(style.COLOURS)} values, too many to tell apart.")
    shown = zip(values, variables.shown(name, values), strict=True)
    return {f"{label} = {as_text(text)}": np.flatnonzero(seen == value) for value, text in shown}


@style.plot_of(Regression, "fit or average")
def categories(result: Regression, variables: Any = None, *, seed: int = SEED) -> Figure:
    """Plot each category's probability, at each level or quartile of some predictors.

    One predictor is set at a time, and the others keep their observed values. A whisker is the
    interval for a boundary: the probability of all the categories to its left.

    Parameters
    ----------
    result : Fit or Average
        In the family ``ordinal``.
    variables : str or list of str, optional
        By default, the first four predictors.
    seed : int
        For the intervals, and to choose the rows to average over if there are many.
    """
    design = inner(result).design
    known, named = Variables(design), style.namer(design)
    names = known.named(variables, "variables") or design.encoder.variables[:_MOST_PREDICTORS]
    frame, weights = _typical(design, np.arange(design.summary.n_rows), _MOST_ROWS, seed)

    settings = {"All rows": frame}
    for name in names:
        values = known.shown(name, known.usual(name))[: style.MOST_ROWS // len(names)]
        for value, text in zip(values, _rounded(values), strict=True):
            settings[f"{named(name)} = {text}"] = frame.assign(**{name: value})
    family: Any = inner(result).model.likelihood
    bars = [np.average(result.probabilities(own), 0, weights) for own in settings.values()]
    table = pd.DataFrame(bars, list(settings), list(family.categories))
    figure, ax = style.rows(table.index, wide=True)
    figure.set_figheight(1.05 + 0.3 * max(len(table), 3))
    y, tones = np.arange(len(table)), np.linspace(0.12, 0.9, table.shape[1])
    for (category, p), left, tone in zip(
        table.items(), (table.cumsum(axis=1) - table).T.to_numpy(), tones, strict=True
    ):
        bar = ax.barh(y, p, 0.85, left, color=colormaps["Blues"](tone), label=style.label(category))
        texts = [f"{share:.0%}" if share >= 0.05 else "" for share in p]
        colour = "white" if tone > 0.6 else style.INK
        ax.bar_label(bar, texts, label_type="center", color=colour, fontsize=8)
    draws = _draws(result, seed)
    # Neighbouring whiskers alternate in height, clear of the labels, since they may overlap.
    heights = np.resize([0.31, -0.31], table.shape[1] - 1)
    for place, own in enumerate(settings.values()):
        ends = _band(result, draws, own, weights, family.scores[:-1])
        ax.hlines(place + heights, *ends, color=style.ORANGE, linewidth=1.8)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    response, level = style.label(named(style.recorded(design.encoder))), f"{100 * result.level:g}%"
    ax.set(xlim=(0, 1), xlabel=f"Probability of {response}, with each boundary's {level} interval")
    ax.grid(False)
    style.sampled_note(figure, int(weights.sum()), result.n)
    return figure


def _rounded(values: list[Any]) -> list[str]:
    """Return some values as text, with four digits or as many more as tell them apart."""
    for digits in range(4, 13):
        texts = [as_text(float(f"{v:.{digits}g}") if isinstance(v, float) else v) for v in values]
        if len(set(texts)) == len(texts):
            break
    return texts
