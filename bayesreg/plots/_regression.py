"""Plots of a fit or an average."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.distribution import Distribution, only
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_seed
from bayesreg._data.design.coefficients import reader_labels
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._display.wording import percent
from bayesreg._fitting.ratios import ratio_name, reported
from bayesreg._fitting.regression import Regression
from bayesreg._models.terms.spread import noise_precision
from bayesreg.plots._style import (
    BLUE,
    GREY,
    INK,
    MOST_POINTS,
    MOST_ROWS,
    ORANGE,
    RED,
    SKY,
    canvas,
    dots,
    expect,
    intervals,
    label,
    legend,
    namer,
    note,
    panels,
    plot,
    recorded,
    rows,
    sampled_note,
)

_SOURCE = "fit or average"
_MOST_DENSITIES = 16
MOST_INTERVALS, _FURTHEST = 100, 5
_GRID = 61
_LABEL_ROOM = 0.12, 0.05  # of the axes' width and height


def _leading(result: Regression, among: Ints, most: int) -> Ints:
    """Return the coefficients most likely to be in, then those furthest from zero in sds."""
    with np.errstate(invalid="ignore", divide="ignore"):
        distance = np.nan_to_num(np.abs(result.marginals.mean / result.marginals.sd))
    order = np.lexsort([-distance[among], -inner(result).included()[among].round(6)])
    return among[order[:most]]


def _note_left_out(figure: Figure, shown: int, total: int) -> None:
    if shown < total:
        note(figure, f"The {shown} best supported of {total:,} coefficients")


def _coefficient_rows(result: Regression, names: pd.Index) -> tuple[Figure, Axes]:
    words, _ = reader_labels(inner(result).design, inner(result).kind != "average")
    named = namer(inner(result).design)
    return rows([named(name) + words.get(name, name).removeprefix(name) for name in names])


def _centres(distribution: Distribution) -> Floats:
    """Return the means or, with too few rows for those to exist, the medians."""
    mean = distribution.mean
    return mean if np.isfinite(mean).any() else distribution.quantile(0.5)


@plot
def coefficients(result: Regression, *, standardised: bool = True) -> Figure:
    """Plot each slope's posterior mean and interval.

    In a family other than the Gaussian, it is a forest plot of ``ratios``, for one unit each.

    Parameters
    ----------
    result : Fit or Average
    standardised : bool
        Multiply each slope by its column's sd, so that slopes in different units can be compared.
    """
    expect(result, Regression, _SOURCE)
    design = inner(result).design
    slopes = np.flatnonzero(design.encoder.owner >= 0)
    if not len(slopes):
        raise BayesregError("The model has no slopes to plot.")
    shown = np.sort(_leading(result, slopes, MOST_ROWS))
    if ratio := ratio_name(inner(result)):
        table = result.ratios().loc[
            np.array(design.encoder.names)[shown], ["ratio", "lower", "upper"]
        ]
        title = ratio.capitalize() + (", if the term is in" if result.n_models > 1 else "")
    else:
        table = inner(result).estimates.iloc[shown].drop(columns="sd")
        response = label(namer(design)(design.encoder.response), 30)
        title = f"Change in {response} per {'sd' if standardised else 'unit'}"
        if standardised:
            table = table.mul(_spreads(design)[shown], axis=0)
    figure, ax = _coefficient_rows(result, table.index)
    likely = inner(result).included()[shown] > 0.5 if ratio and result.n_models > 1 else None
    intervals(ax, table.to_numpy(), bool(ratio), likely)
    ax.set_xlabel(title)
    legend(figure)
    _note_left_out(figure, len(shown), len(slopes))
    return figure


def _spreads(design: Design) -> Floats:
    """Return each column's sd. A Gaussian model's factor has it, even without the rows."""
    if design.encoder.schema.family:
        return np.sqrt(np.cov(design.rows.x.T, aweights=design.rows.counts, ddof=0).diagonal())
    return np.linalg.norm(design.factor.r[:, :-1], axis=0) / np.sqrt(design.factor.weight)


@plot
def densities(result: Regression) -> Figure:
    """Plot each coefficient's posterior density, with its spike at zero in an average.

    The spike's height is the probability that the coefficient is left out, and the curve is
    scaled so that its peak is the probability that it is in.

    Parameters
    ----------
    result : Fit or Average
    """
    expect(result, Regression, _SOURCE)
    names, included = result.posterior.names, inner(result).included()
    among = reported(inner(result), pd.Series(np.arange(len(names)))).to_numpy()
    if not len(among):
        raise BayesregError("The model has no coefficients to plot.")
    shown = _leading(result, among, _MOST_DENSITIES)
    if len(shown) < len(among):  # a rare coefficient's curve would be too low to see
        shown = shown[: max(np.count_nonzero(included[shown] > 0.02), 4)]
    shown = shown if result.n_models > 1 else np.sort(shown)
    given = only(inner(result).posterior.marginals(conditional=True), shown)
    tail = 0.002 if result.n - len(names) > 4 else 0.03
    low, high = np.nan_to_num(given.quantile([tail, 1 - tail]))
    grid = np.linspace(low, high, _GRID)
    density = np.nan_to_num(np.exp(given.logpdf(grid)))
    figure, axes = panels(len(shown), height=1.35)
    named = namer(inner(result).design)
    for ax, j in zip(axes, shown, strict=True):
        ax.set_title(label(named(names[j]), 26))
        if density[:, j].any():
            height = density[:, j] / density[:, j].max() * included[j]
            outline = np.r_[grid[0, j], grid[:, j], grid[-1, j]], np.r_[0, height, 0]
            ax.fill(*outline, color=SKY, alpha=0.35, linewidth=0)
            ax.plot(grid[:, j], height, color=BLUE)
        if included[j] < 1:
            ax.plot([0, 0], [0, 1 - included[j]], color=RED, linewidth=2.5, solid_capstyle="butt")
            ax.plot(0, 1 - included[j], "o", color=RED, markersize=4, clip_on=False)
            text = f"P(zero) {percent(1 - included[j])}"
            ax.text(0.02, 0.97, text, transform=ax.transAxes, va="top", fontsize=8)
        elif grid[0, j] < 0 < grid[-1, j]:
            ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
        ax.set(ylim=(0, 1.3 if result.n_models > 1 else 1.05), yticks=[])
        ax.spines["left"].set_visible(False)
    _note_left_out(figure, len(shown), len(among))
    return figure


def _predicted(result: Regression, sample: Rows, noise: bool) -> Distribution:
    analysis = inner(result)
    return analysis.model.predict(analysis.posterior, sample, noise)


def lone_predictor(result: Regression) -> str | None:
    """Return the one column that predictions depend on, if there is just one."""
    encoder = inner(result).design.encoder
    model = inner(result).model
    if model.effects or "date" in encoder.schema.kinds.values():
        return None
    for scaling in encoder.dependence.scalings if encoder.dependence else ():
        if any(each.expression.variables != encoder.variables for each in scaling.inputs.values()):
            return None
    alone = len(encoder.variables) == 1 and not (
        encoder.offset or encoder.outcome.expression.trials
    )
    return encoder.variables[0] if alone else None


@plot
def predictive(result: Regression, *, seed: int = SEED) -> Figure:
    """Plot the data with the intervals for a new observation.

    With one predictor the bands are drawn against it. Otherwise each row's interval is drawn
    against its predicted mean.

    Parameters
    ----------
    result : Fit or Average
    seed : int
        Chooses the rows, if there are too many to draw.
    """
    expect(result, Regression, _SOURCE)
    design = inner(result).design
    if design.encoder.outcome.expression.censoring or inner(result).model.likelihood.categories:
        raise BayesregError("This response has no intervals to draw. Use survival or categories.")
    figure, ax = canvas(3.4)
    draw = _against_predictor if lone_predictor(result) else _against_prediction
    draw(figure, ax, result, check_seed(seed))
    ax.set_ylabel(label(namer(design)(recorded(design.encoder))))
    legend(figure, 2)
    return figure


def _against_prediction(figure: Figure, ax: Axes, result: Regression, seed: int) -> None:
    sample = inner(result).design.sample_rows(MOST_POINTS, seed)
    if (count := len(sample)) > MOST_INTERVALS:
        # Random rows alone could leave out an outlier.
        new = _predicted(result, sample, noise=True)
        order = np.argsort(-np.nan_to_num(np.abs(sample.y - new.mean) / new.sd))
        others = np.random.default_rng(seed).permutation(order[_FURTHEST:])
        sample = sample.take(np.sort(np.r_[order[:_FURTHEST], others][:MOST_INTERVALS]))
        among = f"a random {count:,} of " * (count < result.n) + f"{result.n:,} observations"
        note(figure, f"The {_FURTHEST} furthest and {len(sample) - _FURTHEST} others\nof {among}")
    assert sample.y is not None
    new = _predicted(result, sample, noise=True)
    centre, (lower, upper) = _centres(new), new.interval()
    outside = (sample.y < lower) | (sample.y > upper)
    name = f"{100 * result.level:g}% predictive interval"
    ax.vlines(centre, lower, upper, color=SKY, alpha=0.7, linewidth=1.3, label=name)
    ax.axline((centre[0], centre[0]), slope=1, color=BLUE, linewidth=1)
    dots(ax, centre[~outside], sample.y[~outside], label="Observed")
    if outside.any():
        ax.plot(centre[outside], sample.y[outside], "D", color=RED, label="Outside the interval")
    ax.set_xlabel("Predicted mean")


def _against_predictor(figure: Figure, ax: Axes, result: Regression, seed: int) -> None:
    design, encoder, name = (
        inner(result).design,
        inner(result).design.encoder,
        lone_predictor(result),
    )
    x, sample = design.sample_frame(MOST_POINTS, seed)[name], design.sample_rows(MOST_POINTS, seed)
    assert sample.y is not None
    levels = bool(encoder.factors) or not pd.api.types.is_float_dtype(x)
    grid = x.drop_duplicates().sort_values() if levels else np.linspace(x.min(), x.max(), _GRID)
    encoded = design.encode(pd.DataFrame({name: grid}), weighted=False, placed=False)
    encoded = replace(encoded, weights=np.full(len(grid), np.median(sample.precision)))
    new, mean = _predicted(result, encoded, noise=True), _predicted(result, encoded, noise=False)
    level = f"{100 * result.level:g}%"
    names = f"New observation, {level}", f"Mean, {level}"
    if levels:
        places = np.arange(len(grid))
        ax.vlines(places, *new.interval(), color=SKY, linewidth=3, label=names[0])
        ax.vlines(places, *mean.interval(), color=BLUE, linewidth=7, label=names[1])
        ax.plot(places, _centres(mean), "_", color="white")
        step = 1 + len(grid) // 20
        ticks = [label(value, 14) for value in grid][::step]
        ax.set_xticks(places[::step], ticks, rotation=90 * (sum(map(len, ticks)) > 30))
        x = pd.Index(grid).get_indexer(x) + np.random.default_rng(seed).uniform(0.1, 0.3, len(x))
        ax.set_xlim(-0.5, len(grid) - 0.3)
    else:
        ax.fill_between(grid, *new.interval(), color=SKY, alpha=0.25, linewidth=0, label=names[0])
        ax.fill_between(grid, *mean.interval(), color=BLUE, alpha=0.3, linewidth=0, label=names[1])
        ax.plot(grid, _centres(mean), color=BLUE)
    dots(ax, np.asarray(x), sample.y, label="Observed")
    ax.set_xlabel(label(namer(design)(str(name))))
    sampled_note(figure, len(sample), result.n)


@plot
def residuals(result: Regression, *, seed: int = SEED) -> Figure:
    """Plot the residuals from the posterior mean, in units of σ, against the fitted values.

    In a family other than the Gaussian they are randomised quantile residuals.

    Parameters
    ----------
    result : Fit or Average
    seed : int
        Chooses the rows, if there are too many to draw.
    """
    expect(result, Regression, _SOURCE)
    sample = inner(result).design.sample_rows(MOST_POINTS, check_seed(seed))
    assert sample.y is not None
    fitted = _centres(_predicted(result, sample, noise=False))
    if family := inner(result).design.encoder.schema.family:
        # Dunn and Smyth's residuals: the rank of a count, or of a bound, is drawn from its range.
        before = (
            np.nextafter(sample.y, -np.inf) if family.categories else sample.y - family.discrete
        )
        below, up_to = _predicted(result, sample, True).cdf([before, sample.y])
        if sample.censoring is not None:
            below = np.where(sample.censoring < 0, 0, below)
            up_to = np.where(sample.censoring > 0, 1, up_to)
        rank = below + (up_to - below) * np.random.default_rng(seed).random(len(sample))
        scaled = ndtri(np.clip(rank, 1e-9, 1 - 1e-9))
    else:
        names = inner(result).model.hyperparameters.get("spread", {}).values()
        typical = {name: inner(result).posterior.parameter(name).mean for name in names}
        precision = noise_precision(inner(result).design, typical, sample).ravel()
        scaled = (sample.y - fitted) * np.sqrt(precision) / result.sigma.quantile(0.5)
    figure, ax = canvas(3.4)
    ax.axhspan(-2, 2, color=SKY, alpha=0.15, linewidth=0, label=f"Within {2 if family else '2σ'}")
    ax.axhline(0, color=GREY, linewidth=0.8)
    dots(ax, fitted, scaled)
    ax.locator_params(axis="x", nbins=5)
    if len(sample) >= 40 and len(np.unique(fitted.round(10))) > 8:
        groups = np.array_split(np.argsort(fitted), min(len(sample) // 8, 12))
        trend = np.array([[fitted[group].mean(), scaled[group].mean()] for group in groups])
        ax.plot(*trend.T, color=ORANGE, label="Local average")
    places, named = (
        np.c_[fitted / (np.ptp(fitted) or 1), scaled / (np.ptp(scaled) or 1)],
        list[int](),
    )
    for row in np.argsort(-np.abs(scaled))[:3].tolist():
        crowded = (np.abs(places[named] - places[row]) < _LABEL_ROOM).all(axis=1).any()
        if abs(scaled[row]) > 2 and not crowded:
            named.append(row)
            left = fitted[row] > (fitted.min() + fitted.max()) / 2
            ax.annotate(
                label(inner(result).design.row_labels(sample.index)[row], 12),
                (fitted[row], scaled[row]),
                xytext=(-4 if left else 4, 0),
                textcoords="offset points",
                ha="right" if left else "left",
                va="center",
                fontsize=8,
                color=INK,
            )
    ax.set(xlabel="Fitted value", ylabel="Residual / σ")
    if family:
        ax.set(
            xlabel=f"Fitted {'mean' if family.categories else family.quantity}",
            ylabel="Quantile residual",
        )
    legend(figure)
    sampled_note(figure, len(sample), result.n)
    return figure
