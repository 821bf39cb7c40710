"""Plots of group effects, group sds and serial correlation."""

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_seed
from bayesreg._fitting.hyperparameters import find_effects
from bayesreg._fitting.regression import Regression
from bayesreg.plots._style import BLUE, GREY, SKY, expect, label, namer, note, panels, plot, rows

_SOURCE = "fit or average"
_RIPPLE = 3.0  # steps of a density's grid, or about a sixth of an sd
_MOST_GROUPS = 30
_MOST_DENSITIES = 12
_TITLES = {"groups": "sd: {}", "correlations": "cor: {}", "icc": "ICC: {}", "rho": "ρ"}
_TITLES |= {"sizes": "roughness: {}", "spread": "log spread: {}"}


@plot
def group_effects(result: Regression, name: str | None = None, *, seed: int = SEED) -> Figure:
    """Plot each group's effect with its interval, in order of size.

    Parameters
    ----------
    result : Fit or Average
    name : str, optional
        As in `Fit.group_effects`.
    seed : int
        Chooses the groups, if there are too many to draw.
    """
    expect(result, Regression, _SOURCE)
    analysis = inner(result)
    name, models = find_effects(analysis, name), analysis.model
    count = len(models.effects[name])
    chosen = np.random.default_rng(check_seed(seed)).permutation(count)[:_MOST_GROUPS]
    effects = models.effects_of(analysis.posterior, name, chosen)
    tail = (1 - result.level) / 2
    lower, median, upper = effects.quantile([tail, 0.5, 1 - tail])
    order, y = np.argsort(-median, kind="stable"), np.arange(len(chosen))
    figure, ax = rows(effects.index[order].map(str))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(y, lower[order], upper[order], color=BLUE)
    ax.plot(median[order], y, "o", color=BLUE)
    named = namer(analysis.design)
    ax.set_xlabel(f"Distance from the typical group: {label(named(name), 22)}")
    if len(chosen) < count:
        note(figure, f"A random {len(chosen)} of {count:,} groups")
    return figure


@plot
def hyperparameters(result: Regression) -> Figure:
    """Plot the posterior densities of the group sds, their correlations, ρ and the like.

    Parameters
    ----------
    result : Fit or Average
    """
    expect(result, Regression, _SOURCE)
    analysis = inner(result)
    kinds = analysis.model.hyperparameters
    named = [
        (title.format(text), name)
        for kind, title in _TITLES.items()
        for text, name in kinds.get(kind, {}).items()
    ]
    if not named:
        raise BayesregError(
            "The model has no group term, such as (1 | g), and no ar1, s or spread."
        )
    figure, axes = panels(len(named[:_MOST_DENSITIES]), height=1.5)
    for ax, (title, name) in zip(axes, named, strict=False):
        each = analysis.posterior.parameter(name)
        low, high, near = each.quantile([0.001, 0.999, 0.95])[:, 0]
        grid = np.linspace(low, min(high, near + 0.8 * (near - low)), 120)
        density = np.exp(each.logpdf(grid))
        if each.accuracy.kind == "sampled":  # the draws leave ripples, which look like modes
            density = gaussian_filter1d(density, _RIPPLE, mode="nearest")
        lower, upper = each.interval()
        inside = (grid >= lower) & (grid <= upper)
        ax.fill_between(grid, density, where=inside.tolist(), color=SKY, alpha=0.35, linewidth=0)
        ax.plot(grid, density, color=BLUE)
        ax.set(title=label(title, 34), ylim=(0, None), yticks=[])
        ax.spines["left"].set_visible(False)
    if len(named) > _MOST_DENSITIES:
        note(figure, f"The first {_MOST_DENSITIES} of {len(named)} parameters")
    return figure
