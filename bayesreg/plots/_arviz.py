"""ArviZ's plots, drawn on our own figures so that pyplot is left alone."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import arviz_plots
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_seed
from bayesreg._fitting.regression import Regression
from bayesreg._validation.calibration.result import Calibration
from bayesreg._validation.claims.result import FALSE_ALARM_RATE, Validation
from bayesreg._validation.export.trees import as_datatree
from bayesreg._validation.pymc.diagnostics import element_labels
from bayesreg.plots._style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    RED,
    SKY,
    canvas,
    expect,
    label,
    legend,
    namer,
    note,
    panels,
    plot,
    plot_of,
    recorded,
    sampled_note,
)
from bayesreg.plots._validation import SOURCE, short

_MOST_PANELS = 4
_MOST_CALIBRATED, _MOST_SIMULATIONS = 8, 2000
_RANKED_DRAWS = 200  # in each chain
_CHAINS, _PREDICTIVE_DRAWS = 4, 250  # in each chain
MOST_REPLICATED = 500
_REPLICATES = 25
_MOST_COUNTS = 40  # in a rootogram
_EXCESS = "Cumulative share, less expected"
_NO_LABELS = {"title": False, "xlabel": False}


def _draw(
    function: Callable[..., Any],
    tree: Any,
    data: xr.Dataset,
    axes: Sequence[Axes],
    aes: Mapping[str, Any] | None = None,
    colours: Sequence[str] | None = None,
    **options: Any,
) -> None:
    """Have ArviZ draw each variable of ``data`` on one of the axes."""
    targets = {name: ((), np.array(ax, dtype=object)) for name, ax in zip(data, axes, strict=True)}
    figure = xr.Dataset({"figure": np.array(axes[0].figure, dtype=object)})
    layout = xr.DataTree.from_dict({"/": figure, "plot": xr.Dataset(targets)})
    palette = {"color": list(colours)} if colours else {}
    collection = arviz_plots.PlotCollection(data, layout, aes=aes, backend="matplotlib", **palette)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # They advise on options that a caller of these plots does not have.
        warnings.simplefilter("ignore")
        function(tree, plot_collection=collection, **options)
    for ax in axes:
        for text in ax.texts:  # a test's p-value
            text.set(position=(0.02, 0.99), transform=ax.transAxes, ha="left", va="top", size=8)
            text.set_text(text.get_text().replace("=", " = ").replace("(", " ("))


def _trace(result: Validation) -> Any:
    expect(result, Validation, SOURCE)
    if result.trace is None:
        raise BayesregError("Nothing was sampled, so there are no draws to plot.")
    return result.trace


@plot
def rank(result: Validation) -> Figure:
    """Draw ArviZ's rank plot for the quantities that PyMC sampled least well.

    Parameters
    ----------
    result : Validation
    """
    posterior = _trace(result)["posterior"].to_dataset()
    series: dict[str, Any] = {}
    for name, array in posterior.items():
        coords = [array[dim].values.tolist() for dim in array.dims[2:]]
        names = element_labels(name, array.shape[2:], coords)
        values = np.moveaxis(array.values.reshape(*array.shape[:2], -1), -1, 0)
        series |= {key: draws for key, draws in zip(names, values, strict=True) if np.ptp(draws)}
    diagnostics = inner(result).diagnostics
    ess = {} if diagnostics is None else diagnostics.frame["ess_bulk"].dropna().to_dict()
    shown = sorted(series, key=lambda name: ess.get(name, np.inf))[:_MOST_PANELS]
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if chains < 2 or not shown:
        raise BayesregError("A rank plot needs at least two chains that move.")
    step = -(-draws // _RANKED_DRAWS)
    data = xr.Dataset(
        {f"v{i}": (("chain", "draw"), series[name][:, ::step]) for i, name in enumerate(shown)},
        {"chain": np.arange(chains)},
    )
    figure, axes = panels(len(shown), columns=2, height=1.4 if len(shown) > 2 else 2.6)
    _draw(
        arviz_plots.plot_rank,
        xr.DataTree.from_dict({"posterior": data}),
        data,
        axes,
        {"color": ["chain"], "overlay": ["chain"]},
        COLOURS,
        visuals=_NO_LABELS | {"ecdf_lines": {"linewidth": 0.9}},
    )
    for ax, name in zip(axes, shown, strict=True):
        ax.set(title=short(name), xticks=[0, 0.5, 1])
        ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    thinned = f"; 1 draw in {step}" * (step > 1)
    some = f"; {len(shown)} of {len(series):,} quantities" * (len(shown) < len(series))
    note(figure, f"By fractional rank{some}{thinned}")
    return figure


@plot
def energy(result: Validation) -> Figure:
    """Draw ArviZ's energy plot of PyMC's chains.

    Parameters
    ----------
    result : Validation
    """
    trace = _trace(result)
    if "sample_stats" not in trace.children or "energy" not in trace["sample_stats"]:
        raise BayesregError("The sampler recorded no energy.")
    kinds = ["marginal", "transition"]
    data = xr.Dataset({"Energy": ("energy", [0.0, 0.0])}, {"energy": kinds})
    figure, ax = canvas()
    _draw(
        arviz_plots.plot_energy,
        trace,
        data,
        [ax],
        {"color": ["energy"]},
        [BLUE, ORANGE],
        show_bfmi=False,
        stats={"dist": {"grid_len": 128}},
        visuals={"title": False, "legend": False},
    )
    for line, name, dashes in zip(ax.lines, kinds, ["-", "--"], strict=True):
        line.set(label=name.capitalize(), linestyle=dashes)
    ax.set_xlabel("Energy, centred")
    legend(figure)
    return figure


def replicates(result: Regression, seed: int) -> xr.DataTree:
    """Return exact draws for a manageable number of rows."""
    expect(result, Regression, "fit or average")
    analysis = inner(result)
    rows = analysis.design.sample_rows(MOST_REPLICATED, check_seed(seed))
    drawn = analysis.posterior.draw(_CHAINS * _PREDICTIVE_DRAWS, np.random.default_rng(seed))
    return as_datatree(analysis, drawn, _CHAINS, rows, seed)


def _uncensored(result: Regression, seed: int) -> xr.DataTree:
    expect(result, Regression, "fit or average")
    if inner(result).design.encoder.outcome.expression.censoring:
        raise BayesregError(
            "This plot would take the censored rows' bounds for values. Use survival or residuals."
        )
    return replicates(result, seed)


@plot
def posterior_predictive(result: Regression, *, seed: int = SEED) -> Figure:
    """Draw ArviZ's plot of the response's density over those of replicated data sets.

    For a 0/1 response it is ArviZ's calibration plot, and for counts its rootogram.

    Parameters
    ----------
    result : Fit or Average
    seed : int
    """
    tree = _uncensored(result, seed)
    figure, ax = canvas()
    encoder = inner(result).design.encoder
    if (family := encoder.schema.family) and family.discrete:
        binary = family.bounded and not encoder.outcome.expression.trials
        (_calibration if binary else _rootogram)(ax, tree, result)
        legend(figure)
        sampled_note(figure, tree["observed_data"].sizes["row"], result.n)
        return figure
    smooth = {"grid_len": 100}  # the least that ArviZ takes
    replicated = tree["posterior_predictive"].to_dataset().stack(sample=("chain", "draw"))
    _draw(
        arviz_plots.plot_ppc_dist,
        tree,
        replicated,
        [ax],
        {"overlay_ppc": ["sample"]},
        kind="kde",
        num_samples=_REPLICATES,
        stats={"predictive_dist": smooth.copy(), "observed_dist": smooth.copy()},
        visuals={
            "title": False,
            "predictive_dist": {"color": SKY, "linewidth": 0.8, "alpha": 0.6},
            "observed_dist": {"color": INK, "linewidth": 2},
        },
    )
    ax.lines[0].set_label("Replicated")
    ax.lines[-1].set_label("Observed")
    ax.set_xlabel(label(namer(inner(result).design)(encoder.response)))
    legend(figure)
    sampled_note(figure, tree["observed_data"].sizes["row"], result.n)
    return figure


def _calibration(ax: Axes, tree: xr.DataTree, result: Regression) -> None:
    visuals = {
        "title": False,
        "lines": {"color": BLUE, "label": "Observed share"},
        "credible_interval": {"color": SKY, "label": f"{100 * result.level:g}% band"},
        "reference_line": {"color": GREY},
    }
    data = tree["observed_data"].to_dataset()
    _draw(arviz_plots.plot_ppc_pava, tree, data, [ax], ci_prob=result.level, visuals=visuals)
    ax.set(xlabel="Predicted risk", ylabel="Share with the event")


def _rootogram(ax: Axes, tree: xr.DataTree, result: Regression) -> None:
    """Count the rows at each value or, if there are many values, in each of some ranges."""
    observed, replicated = (tree[g].dataset["y"] for g in ("observed_data", "posterior_predictive"))
    family, design = inner(result).model.likelihood, inner(result).design
    top = len(family.categories) or int(max(observed.max(), np.quantile(replicated, 0.99))) + 1
    edges: Any = family.scores if family.categories else np.arange(top + 1)
    if in_ranges := top > _MOST_COUNTS and not family.categories:
        low = min(int(observed.min()), int(np.quantile(replicated, 0.01)))
        edges = np.unique(np.round(np.geomspace(low + 1, top + 1, _MOST_COUNTS // 2))) - 1
    binned = {
        name: values.copy(
            data=np.maximum(np.searchsorted(edges, values, "right") - 1, 0)
        ).to_dataset()
        for name, values in [("observed_data", observed), ("posterior_predictive", replicated)]
    }
    visuals = {
        "title": False,
        "grid": False,
        "predictive_markers": {"color": BLUE, "marker": "_", "label": "Expected"},
        "credible_interval": {"color": SKY, "alpha": 0.6},
        "observed_markers": {"color": INK, "marker": "o", "size": 14, "label": "Observed"},
    }
    options: dict[str, Any] = {
        "ci_prob": result.level,
        "point_estimate": "mean",
        "visuals": visuals,
    }
    data = binned["observed_data"]
    _draw(arviz_plots.plot_ppc_rootogram, xr.DataTree.from_dict(binned), data, [ax], **options)
    # ArviZ marks only the values that were observed.
    absent = np.setdiff1d(np.arange(len(edges)), data["y"])
    ax.plot(absent, 0 * absent, "o", color=INK, markersize=3.7, clip_on=False)
    places = np.arange(len(edges))[:: 1 + len(edges) // (10 if top < 1000 else 5)]
    names = [label(name, 12) for name in family.categories] or [f"{edge:,.0f}" for edge in edges]
    ax.set_xticks(places, [names[place] for place in places])
    ranges = " (the start of each range)" if in_ranges else ""
    ax.set(xlabel=label(namer(design)(recorded(design.encoder))) + ranges, ylabel="Rows")
    ax.set_ylim(bottom=0)


@plot
def loo_pit(result: Regression, *, seed: int = SEED) -> Figure:
    """Draw ArviZ's LOO-PIT plot: whether leave-one-out predictions are calibrated.

    Parameters
    ----------
    result : Fit or Average
    seed : int
    """
    tree = _uncensored(result, seed)
    figure, ax = canvas()
    _draw(
        arviz_plots.plot_loo_pit,
        tree,
        tree["observed_data"].to_dataset(),
        [ax],
        visuals=_NO_LABELS | {"ylabel": False},
    )
    ax.set(xlabel="Leave-one-out probability below the observation", ylabel=_EXCESS)
    sampled_note(figure, tree["observed_data"].sizes["row"], result.n)
    return figure


@plot_of(Calibration, "calibrate")
def calibration(result: Calibration) -> Figure:
    """Draw ArviZ's ECDF plot of a simulation-based calibration, the worst quantities first.

    The shading is a Dvoretzky-Kiefer-Wolfowitz band, which holds a right posterior's curves in all
    the panels at once at least 99% of the time.

    Parameters
    ----------
    result : Calibration
    """
    shown = result.tests.drop(columns="passed").abs().max(axis=1).nlargest(_MOST_CALIBRATED).index
    pit = result.pit.head(_MOST_SIMULATIONS)
    data = xr.Dataset({f"v{i}": ("draw", pit[name].to_numpy()) for i, name in enumerate(shown)})
    figure, axes = panels(len(shown), height=1.7 if len(shown) > 1 else 2.6)
    _draw(
        arviz_plots.plot_ecdf_pit,
        xr.DataTree.from_dict({"prior_sbc": data}),
        data,
        axes,
        sample_dims=["draw"],
        # The result's own tests give the verdict, so ArviZ's second opinion is left out.
        visuals=_NO_LABELS
        | dict.fromkeys(["ylabel", "p_value_text", "suspicious_points"], False)
        | {"ecdf_lines": {"linewidth": 1}},
    )
    band = np.sqrt(np.log(2 * result.pit.shape[1] / FALSE_ALARM_RATE) / (2 * len(pit)))
    reach = 1.1 * max(band, *(np.abs(ax.lines[-1].get_ydata()).max() for ax in axes))
    for ax, name in zip(axes, shown, strict=True):
        passed = result.tests.at[name, "passed"]
        ax.axhspan(-band, band, color=SKY, alpha=0.18, linewidth=0, label="99% band")
        ax.lines[-1].set_color(BLUE if passed else RED)
        title = short(name) if passed else f"{short(name, 14)} fails"
        ax.set(title=title, xticks=[0, 0.5, 1], ylim=(-reach, reach))
    figure.supylabel(_EXCESS, fontsize=9)
    some = f"; the worst {len(shown)} of {pit.shape[1]:,}" * (len(shown) < pit.shape[1])
    first = f"; the first {len(pit):,} simulations" * (len(pit) < len(result.pit))
    note(figure, f"By probability below the true value{some}{first}")
    return figure
