import os
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

import bayesreg as br
from bayesreg._reporting.images import as_svg
from bayesreg.plots._style import BLUE, ORANGE

OF_FITS = ["coefficients", "densities", "predictive", "residuals"]
OF_FITS += ["posterior_predictive", "loo_pit"]
OF_AVERAGES = ["inclusion", "model_map", "model_sizes", "model_weights"]
OF_CHECKS = ["claims", "z_scores", "identity", "rank", "energy"]


@pytest.fixture(scope="module")
def average(attitude):
    return br.average("rating ~ .", attitude)


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 40)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=40)})


def texts(figure):
    svg = ElementTree.fromstring(as_svg(figure))
    return ["".join(node.itertext()) for node in svg.findall(".//{*}text")]


def labelled(figure, name):
    (artist,) = [a for a in figure.axes[0].get_children() if a.get_label() == name]
    return artist


def row_names(figure):
    return [tick.get_text() for tick in figure.axes[0].get_yticklabels()]


@pytest.mark.parametrize("name", [*OF_FITS, *OF_AVERAGES])
def test_a_plot_shows_in_jupyter_and_leaves_settings_alone(name, average):
    with mpl.rc_context({"font.size": 31, "text.usetex": True}):
        before = dict.copy(mpl.rcParams)
        figure = getattr(br.plots, name)(average)
        assert dict.copy(mpl.rcParams) == before
    assert isinstance(figure, Figure)
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", [*OF_FITS, *OF_AVERAGES, *OF_CHECKS, "sensitivity", "calibration"])
def test_a_plot_refuses_the_wrong_thing(name):
    with pytest.raises(br.BayesregError, match="takes the result of"):
        getattr(br.plots, name)("fit")


def test_no_backend_is_started(data_dir):
    code = (
        "import sys, bayesreg as br, matplotlib.pyplot as plt;"
        "br.plots.loo_pit(br.fit('rating ~ .', sys.argv[1]))._repr_png_();"
        "sys.exit(len(plt.get_fignums()))"
    )
    # Starting this backend would fail.
    environment = os.environ | {"MPLBACKEND": "module://no_such_backend"}
    command = [sys.executable, "-c", code, data_dir / "attitude.csv"]
    subprocess.run(command, check=True, env=environment)


def test_slopes_are_scaled_by_their_columns_sds(attitude):
    fit = br.fit("rating ~ .", attitude)
    figure = br.plots.coefficients(fit)
    names = row_names(figure)
    ends = np.array(figure.axes[0].collections[0].get_segments())[:, :, 0]
    expected = fit.summary().loc[names, ["lower", "upper"]].mul(attitude[names].std(ddof=0), axis=0)
    np.testing.assert_allclose(ends, expected)


def test_spike_and_curve_share_the_probability(average):
    axes = {ax.get_title("left"): ax for ax in br.plots.densities(average).axes}
    for term, p in average.inclusion["posterior"].items():
        curve, spike = axes[term].lines[:2]
        assert curve.get_ydata().max() == pytest.approx(p)
        assert spike.get_ydata()[1] == pytest.approx(1 - p)


def test_inclusion_bars_belong_to_their_terms(average):
    figure = br.plots.inclusion(average)
    expected = average.inclusion.loc[row_names(figure)]
    np.testing.assert_allclose(
        [b.get_width() for b in figure.axes[0].patches], expected["posterior"]
    )
    np.testing.assert_allclose(labelled(figure, "BIC weight").get_xdata(), expected["bic_weight"])


@pytest.mark.parametrize("prior", ["zellner-siow", "nig(a=2, b=50, scale=0.1)"])
def test_the_map_shows_the_signs_of_refitted_models(attitude, prior):
    average = br.average("rating ~ .", attitude, prior=prior)
    figure, top = br.plots.model_map(average), average.top_models.query("probability > 0.005")
    assert len(top) > 2
    middles = top["probability"].cumsum() - top["probability"] / 2
    for terms, middle in zip(top["terms"], middles, strict=True):
        slopes = average.model(terms).coefficients.drop("Intercept")
        drawn = {
            term: to_hex(bars.get_facecolor()[0])
            for row, term in enumerate(row_names(figure))
            for bars in figure.axes[0].collections[:-1]
            if any(path.contains_point((middle, row)) for path in bars.get_paths())
        }
        assert drawn == {term: BLUE if b > 0 else ORANGE for term, b in slopes.items()}


def test_weights_known_only_from_rare_visits_are_not_plotted(average):
    survey = replace(
        average._inner.searched, bic=replace(average._inner.searched.bic, log_total=np.nan)
    )
    with pytest.raises(br.BayesregError, match="too rarely"):
        br.plots.model_weights(type(average)(replace(average._inner, searched=survey)))


def test_bands_against_one_predictor_are_the_classical_ones(line):
    band = labelled(
        br.plots.predictive(br.fit("y ~ x", line, prior="flat")), "New observation, 95%"
    )
    x, y = band.get_paths()[0].vertices.T
    slope, intercept = np.polyfit(line["x"], line["y"], 1)
    s2 = np.sum((line["y"] - intercept - slope * line["x"]) ** 2) / 38
    leverage = 1 / 40 + (x - line["x"].mean()) ** 2 / (39 * line["x"].var())
    half = stats.t.ppf(0.975, 38) * np.sqrt(s2 * (1 + leverage))
    np.testing.assert_allclose(np.abs(y - intercept - slope * x), half, rtol=1e-6)


def test_a_lone_factor_is_drawn_by_level(warpbreaks):
    figure = br.plots.predictive(br.fit("breaks ~ tension", warpbreaks, prior="flat"))
    levels = [tick.get_text() for tick in figure.axes[0].get_xticklabels()]
    centres = np.array(labelled(figure, "Mean, 95%").get_segments())[:, :, 1].mean(axis=1)
    np.testing.assert_allclose(centres, warpbreaks.groupby("tension")["breaks"].mean()[levels])


def test_each_replicated_data_set_is_one_curve(line):
    curves = br.plots.posterior_predictive(br.fit("y ~ x", line)).axes[0].lines
    assert len(curves) == 26
    assert all(np.all(np.diff(curve.get_xdata()) > 0) for curve in curves)


def test_names_stay_text():
    names = ["$a_b$", "<b>x</b>", r"$\nosuch$", "tab\there"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=[*names, "y"])
    average = br.average("y ~ .", frame)
    for draw in br.plots.inclusion, br.plots.densities, br.plots.coefficients:
        shown = " ".join(texts(draw(average)))
        assert all(name in shown for name in [*names[:3], r"tab\there"])


def test_subsampling_is_stated():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 70))).add_prefix("x")
    fit = br.fit("x0 ~ .", frame)
    assert "A random 2,000 of 5,000 observations" in texts(br.plots.residuals(fit))
    said = "The 5 furthest and 95 others of a random 2,000 of 5,000 observations"
    assert said in " ".join(texts(br.plots.predictive(fit)))
    assert "A random 500 of 5,000 observations" in texts(br.plots.posterior_predictive(fit))
    assert "The 50 best supported of 69 coefficients" in texts(br.plots.coefficients(fit))
