"""What each kind of report leads with, the model that mends a misfit, and columns' labels."""

import html
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._display.formats import evenly
from bayesreg._display.wording import relabelled
from bayesreg._fitting.meta_analysis import MetaAnalysis
from bayesreg._reporting import drawing
from bayesreg._reporting.sections import remedies
from bayesreg._reporting.sizes import sizes_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Write a report without its pictures, which take most of the time, and return its text."""
    monkeypatch.setattr(drawing, "as_svg", lambda figure: b"<svg/>")

    def text_of(result, **options):
        path = br.report(result, tmp_path / "r.html", check=False, **options).path
        body = path.read_text(encoding="utf-8").partition("<body>")[2]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    return text_of


def numbers(pattern, text):
    return [float(n.replace(",", "")) for n in re.search(pattern, text).groups()]


def leads(text, title):
    return text.index(f"Figure 1. {title}") < text.index("Does the model fit?")


def test_a_meta_analysis_has_its_forest_plot_and_its_heterogeneity(read):
    data = br.dataset("eight_schools")[::-1]
    options = {"weights": "1 / se**2", "prior": "normal(sigma=1, sd=20)"}
    fit = br.fit("effect ~ 1 + (1 | school)", data, group_prior="half-cauchy(scale=5)", **options)
    # The posterior of the mean and τ, on a grid.
    mu, tau = np.meshgrid(np.linspace(-25, 40, 400), np.arange(0.025, 80, 0.05))
    scales = np.hypot(data.se.to_numpy(), tau[..., None])
    p = stats.norm.pdf(data.effect, mu[..., None], scales).prod(axis=-1)
    p *= stats.norm.pdf(mu, 0, 20) * stats.cauchy.pdf(tau, 0, 5)
    p /= p.sum()
    median = np.interp(0.5, p.sum(axis=1).cumsum(), tau[:, 0] + 0.025)
    meta, w = MetaAnalysis.of(inner(fit)), data.se**-2.0
    (_, *pooled), (_, *new) = meta.pooled.to_numpy()
    assert [p[mu < end].sum() for end in pooled] == pytest.approx([0.025, 0.975], abs=2e-3)
    below = [np.sum(p * stats.norm.cdf(end, mu, tau)) for end in new]
    assert below == pytest.approx([0.025, 0.975], abs=1e-3)
    share = median**2 / (median**2 + 7 * w.sum() / (w.sum() ** 2 - w @ w))
    assert list(meta.heterogeneity["estimate"]) == pytest.approx([median, share], rel=0.01)

    ax = br.plots.forest(fit).axes[0]
    assert [tick.get_text() for tick in ax.get_yticklabels()][:8] == list(data.school)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends.T, stats.norm.interval(0.95, data.effect, data.se))
    text = read(fit)
    assert leads(text, "Forest plot")
    assert numbers(r"τ, of (\S+) ", text) == pytest.approx([median], abs=0.06)
    common = MetaAnalysis.of(inner(br.fit("effect ~ 1", data, **options))).pooled
    assert list(common["estimate"]) == pytest.approx([w @ data.effect / (w.sum() + 20**-2)])
    with pytest.raises(br.BayesregError, match="a row for each study"):
        br.plots.forest(br.fit("effect ~ se", data))


def test_a_trial_has_its_ratios_and_its_prior_in_numbers(read):
    prior = "normal(mean={'smoke': 0.3}, sd={'smoke': 0.2}, standardise=False)"
    trial = br.classify("low ~ smoke + ht", br.dataset("birthwt"), prior=prior)
    text = read(trial)
    assert leads(text, "Odds ratios")
    said = numbers(r"smoke is 1 rather than 0, .*? by (\S+) \(95% interval (\S+) to (\S+)\)", text)
    assert said == pytest.approx(list(trial.ratios().loc["smoke"]), abs=0.006)
    assert re.search("mean 0.3 for smoke .* sd 0.2 for smoke .* log odds per unit", text)
    assert "Decision regions" not in text


def test_listed_splines_lead_with_the_curve_and_its_shape(read):
    average = br.average([f"accel ~ cr(times, df={k})" for k in range(4, 21)], br.dataset("mcycle"))
    text = read(average, sensitivity=False)
    assert text.startswith("Model average of 17 formulas for accel Findings As times goes")
    assert leads(text, "The response along times")
    start, fall, low, rise, high = numbers(
        r"little until (\S+), then falls by (\S+) .*? until (\S+), then rises by (\S+) .*? "
        r"until (\S+),",
        text,
    )
    grid = np.arange(3.0, 57)
    curve = pd.Series(average.predict_mean({"times": grid}).mean, grid)
    assert (low, high) == (curve.idxmin(), curve.idxmax())
    assert [fall, rise] == pytest.approx(curve[[start, high]] - curve[low], abs=0.06)
    assert "The most probable of 17 formulas is accel ~ cr(times, df=9)" in text
    assert not re.search("is higher by|No term is more likely|Model size", text)


def test_a_forecast_leads_and_months_keep_their_order(read):
    days = pd.date_range("2000-01-01", periods=54, freq="MS")
    data = pd.DataFrame({"day": days, "month": days.strftime("%b"), "week": days.day_name()})
    data["y"] = days.month + np.random.default_rng(0).normal(size=54)
    text = read(br.fit("y ~ month + ar1(day)", data[:48]), new=data[48:])
    assert "Findings The forecast of y is" in text
    assert leads(text, "Forecast of y")
    assert re.findall(r"Jan → (\w+)", text) == list(data.month[1:12])
    assert list(br.fit("y ~ week", data).coefficients.index[1:3]) == [
        "week[T.Tuesday]",
        "week[T.Wednesday]",
    ]


def test_findings_have_even_digits_and_their_tables_summary():
    assert evenly(-0.7082, -1.09, -0.3462) == ["-0.71", "-1.09", "-0.35"]
    assert evenly(3.2, 0.982, 11.0, ratio=True)[1] == "0.98"
    fit = br.fit("Reaction ~ Days + (1 | Subject)", br.dataset("sleepstudy").head(60))
    pattern = r"by Subject with an sd of (\S+) \(posterior mean; 95% interval (\S+) to (\S+)\)"
    row = fit.tables()["groups"].frame.iloc[0][["mean", "lower", "upper"]]
    assert list(re.search(pattern, " ".join(fit.findings())).groups()) == evenly(*row)


def test_labels_come_from_the_user_or_the_file_and_are_saved(read, attitude, tmp_path):
    labels = {"rating": "Overall rating (%)", "complaints": "Complaints <handled>", "raises": "Pay"}
    pyreadstat.write_dta(attitude, file := tmp_path / "a.dta", column_labels=labels)
    source = br.Source(file, labels={"learning": "Chance to learn"})
    br.save(br.average("rating ~ complaints + log(learning)", source), tmp_path / "a.npz")
    average = br.load(tmp_path / "a.npz")
    text = read(average)
    assert re.search(r"When Complaints <handled> goes .*?, Overall rating \(%\) is higher", text)
    assert "Pay" not in text
    ticks = br.plots.inclusion(average).axes[0].get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["Complaints <handled>", "log(Chance to learn)"]
    for wrong, message in ({"ratings": "R"}, "Did you mean 'rating'"), ({"rating": 1}, "text"):
        with pytest.raises(br.BayesregError, match=message):
            br.fit("rating ~ 1", br.Source(attitude, labels=wrong))
    names = {"a": "A", "log": "L", "df": "D", "b c": "B"}
    assert relabelled(names, "log(a):cr(`b c`, df=3):a[T.a]") == "log(A):cr(B, df=3):A[T.a]"


def test_a_sentence_appears_once(read, warpbreaks):
    average = br.average("breaks ~ wool + tension", warpbreaks, always="wool")
    results = {"Model": average, "A": br.means(average, "wool"), "B": br.means(average, "tension")}
    # The summary is an index to the rest.
    text = read(results).partition("Model average of")[2]
    counts = Counter(re.findall(r"(?<=\D\. )[A-Z][^.:]{25,}\.(?= [A-Z])", text))
    assert len(counts) > 40
    assert [sentence for sentence, count in counts.items() if count > 1] == []
    assert text.count("Zellner and Siow, 1980") == 1
    assert text.index("Appendix") < text.index("BIC against the exact probabilities")


def mended(result):
    return remedies.remedies(result, sizes_of(inner(result), 0))


def test_the_advised_model_is_fitted_and_compared_within_a_budget(monkeypatch):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"site": np.repeat(list("abcdefghij"), 12), "x": rng.normal(size=120)})
    data["arm"] = np.repeat([0, 1] * 5, 12)
    noise = np.repeat([3, 0, -3, 4, 0, -2, -2, 3, 0, 2], 12) + rng.normal(size=120)
    data = data.assign(y=2 * data.x + noise).sample(frac=1, random_state=0)
    fit = br.fit("y ~ x + arm", data)
    section = mended(fit)
    table = section.blocks[1].frame
    assert table["verdict"].to_dict() == {"x": "Holds", "arm": "No longer clear"}
    by_hand = br.fit("y ~ x + arm + (1 | site)", data).summary().loc["arm"]
    said = numbers(r"(\S+) \((\S+) to (\S+)\)", table.loc["arm", "other"])
    assert said == pytest.approx(list(by_hand[["mean", "lower", "upper"]]), abs=0.051)
    assert section.findings[0].endswith("leaves in doubt the effect of arm.")
    assert not mended(br.fit("y ~ x + arm + (1 | site)", data)).blocks
    monkeypatch.setattr(remedies, "MOST_SECONDS", 0)
    assert "(1 | site) was not tried. It would take too long" in mended(fit).blocks[0]


def test_long_names_leave_room_for_the_ticks_of_differences(attitude):
    formulas = ["rating ~ complaints + privileges + learning + raises + critical", "rating ~ 1"]
    compared = br.compare(formulas, attitude.assign(rating=40 * attitude.rating), bootstrap=0)
    figure = br.plots.differences(compared, "cv_error")
    figure.draw_without_rendering()
    boxes = [tick.get_window_extent() for tick in figure.axes[0].get_xticklabels()]
    assert [one.x1 < other.x0 for one, other in pairwise(boxes)].count(False) == 0 < len(boxes)


def test_a_smooth_has_its_slope_and_a_line_is_reversed_by_it(read):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-1, 3, 80)})
    data["y"] = data.x**2 + rng.normal(0, 0.2, 80)
    smooth = br.fit("y ~ s(x)", data)
    x, slope = br.plots.response(smooth, "x", slope=True).axes[0].lines[0].get_xydata()[10:-10].T
    np.testing.assert_allclose(slope, 2 * x, atol=0.6)
    text = read(smooth)
    assert leads(text, "The response along x")
    assert numbers(r"y falls by \S+ .*? until (\S+), then rises", text) == pytest.approx(
        [0], abs=0.2
    )
    table = mended(br.fit("y ~ x", data)).blocks[1].frame
    assert list(table["verdict"]) == ["Reversed", "Holds, but larger"]


def test_survival_curves_lead_and_censoring_is_no_misfit(read):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": ["a", "b"] * 150})
    true, end = np.exp((data.arm == "b") + rng.normal(size=300)), rng.uniform(0.5, 4, 300)
    data = data.assign(time=np.minimum(true, end), alive=true > end)
    fit = br.fit("censored(log(time), right=alive) ~ arm", data)
    (ax,) = br.plots.survival(fit, "arm").axes
    # In the first arm, the share lasting beyond t is Φ((intercept − log t) / σ).
    draws = br.to_datatree(fit)["posterior"]
    outline = ax.collections[0].get_paths()[0].vertices
    t = ax.lines[0].get_xdata()[20]
    shares = stats.norm.cdf((draws["coefficients"][..., 0] - np.log(t)) / draws["sigma"])
    band = np.sort(outline[outline[:, 0] == t, 1])
    assert band == pytest.approx(np.quantile(shares, [0.025, 0.975]), abs=0.4 * shares.std())
    for line, mean in zip(ax.lines, [0, 0, 1, 1], strict=True):  # a curve, and then its steps
        time, lasting = line.get_xydata()[:-10].T
        np.testing.assert_allclose(lasting, stats.norm.sf(np.log(time), mean), atol=0.12)
    text = read(fit)
    assert leads(text, "Survival curves")
    said = numbers(r"the median of time is multiplied by (\S+) ", text)
    assert said == pytest.approx([fit.ratios()["ratio"].iloc[0]], abs=0.006)
    assert "✓ Calibration" in text


def test_the_categories_probabilities_lead(read):
    data = br.dataset("housing")
    formula = "C(Sat, levels=['Low', 'Medium', 'High']) ~ Infl"
    fit = br.fit(formula, data, family="ordinal", frequencies="Freq")
    (ax,) = br.plots.categories(fit).axes
    widths = [bar.get_width() for bar in ax.patches]
    counts = data.pivot_table("Freq", "Sat", "Infl", "sum").loc[["Low", "Medium", "High"]]
    np.testing.assert_allclose(np.reshape(widths, (3, 4))[:, 1:], counts / counts.sum(), atol=0.02)
    # Over all the rows, a boundary is about as well known as a binomial share.
    below = counts.sum(axis=1).cumsum().to_numpy()[:2] / fit.n
    interval = np.transpose(stats.norm.interval(0.95, below, np.sqrt(below * (1 - below) / fit.n)))
    whiskers = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(whiskers, interval, atol=0.006)
    text = read(fit, new={"Infl": ["Low"]})
    said = numbers(r"Infl Low Medium High 0 Low (\S+) (\S+) (\S+) ", text)
    assert said == pytest.approx(list(counts["Low"] / counts["Low"].sum()), abs=0.02)
    assert leads(text, "The categories' probabilities")
    assert "the odds of a higher Sat are multiplied" in text
    assert "not drawn" not in text
