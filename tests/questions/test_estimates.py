"""Effects, means and R².

The numbers from R are those of emmeans 1.8.4, as confint(..., adjust = "none") prints them: the
estimate and the ends of its 95% interval. Under the prior flat those are the posterior's.
"""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

import bayesreg as br
from bayesreg import BayesregError, BayesregWarning

NAN = [np.nan] * 3


def agrees(result, expected, rtol=1e-8):
    found = result.summary()[["mean", "lower", "upper"]]
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-8)


def test_means_of_an_unbalanced_layout_are_those_of_emmeans(looms):
    # m <- lm(breaks ~ wool * tension, looms)
    fit = br.fit("breaks ~ wool * tension", looms, prior="flat")
    found = br.means(fit, "tension")  # emmeans(m, "tension"), and pairs() of it
    assert list(found.summary().index) == ["H", "L", "M"]
    agrees(
        found,
        [
            [21.88888889, 16.68925439, 27.08852339],
            [38.36111111, 32.72131565, 44.00090658],
            [26.57142857, 21.17875266, 31.96410448],
        ],
    )
    agrees(
        found.differences,
        [
            [-16.47222222, -24.14317339, -8.801271052],
            [-4.682539683, -12.17367794, 2.808598579],
            [11.78968254, 3.986590435, 19.59277464],
        ],
    )
    found = br.means(fit, "tension", by="wool")  # emmeans(m, "tension", by = "wool")
    assert found.summary().loc[("L", "A"), "lower"] == pytest.approx(39.76286643)
    assert found.differences.names[-1] == "tension[L - M]:wool[B]"
    agrees(
        found.differences,
        [
            [-23.5, -35.05814129, -11.94185871],
            [1, -9.399269005, 11.399269],
            [24.5, 13.22040907, 35.77959093],
            [-9.444444444, -19.53321728, 0.6443283875],
            [-10.36507937, -21.15043119, 0.4202724607],
            [-0.9206349206, -11.70598675, 9.864716905],
        ],
    )
    # contrast(emmeans(m, "tension", weights = "proportional"), "trt.vs.ctrl")
    expected = [[16.17939815, 8.545067873, 23.81372842], [4.919312169, -2.589680725, 12.42830506]]
    agrees(br.effects(fit, "tension"), expected)


def test_covariates_and_trends_are_those_of_emmeans(co2, attitude):
    # m <- lm(uptake ~ Type * Treatment + Type * log(conc) + I(conc^2), co2); emmeans(m, "Type")
    fit = br.fit("uptake ~ Type * Treatment + Type * log(conc) + I(conc**2)", co2, prior="flat")
    expected = [[24.76610148, 23.27180309, 26.26039987], [38.85480309, 37.32980465, 40.37980153]]
    agrees(br.means(fit, "Type"), expected)
    # emmeans(m, "Type", at = list(conc = c(200, 500), Treatment = "chilled"))
    expected = [[16.54204671, 14.81592181, 18.26817162], [31.84509443, 30.07267017, 33.6175187]]
    agrees(br.means(fit, "Type", at={"conc": [200, 500], "Treatment": "chilled"}), expected)
    # emtrends(m, "Type", var = "conc", at = list(conc = 300), delta.var = 1e-5)
    expected = [
        [0.02625950317, 0.02017693757, 0.03234206878],
        [0.0441382128, 0.03786168884, 0.05041473676],
    ]
    agrees(br.effects(fit, "conc", by="Type", at={"conc": 300}), expected, rtol=1e-6)
    # emtrends(lm(rating ~ complaints * learning, attitude, weights = raises), ~1, "complaints")
    fit = br.fit("rating ~ complaints * learning", attitude, prior="flat", weights="raises")
    agrees(br.effects(fit, "complaints"), [[0.6240392849, 0.3687162044, 0.8793623654]])


def test_what_needs_an_empty_cell_is_not_estimable(looms):
    fit = br.fit(
        "breaks ~ wool * tension",
        looms.query("wool + tension != 'BM'", engine="python"),
        prior="flat",
    )
    with pytest.warns(BayesregWarning, match=r"Not estimable.*tension\[M\]"):
        found = br.means(fit, "tension")  # emmeans prints nonEst for the same rows
    agrees(
        found,
        [[21.88888889, 16.51587536, 27.26190242], [38.36111111, 32.53325969, 44.18896253], NAN],
    )
    agrees(found.differences, [[-16.47222222, -24.39895715, -8.545487296], NAN, NAN])
    assert found.to_dict()["means"]["tension[M]"]["mean"] is None
    with pytest.warns(BayesregWarning, match="Not estimable"):
        lost = br.effects(fit, "wool", by="tension").summary()["mean"].isna()
    assert lost.tolist() == [False, False, True]
    with pytest.raises(BayesregError, match="empty cell"):
        br.hypothesis(fit, "tension[M] > tension[H]")
    assert br.hypothesis(fit, "tension[L] > tension[H]").probability > 0.99


def test_effects_of_an_additive_average_are_its_coefficients(attitude):
    average = br.average("rating ~ complaints + learning + advance", attitude)
    found = br.effects(average)
    np.testing.assert_allclose(found.summary(0.8), average.summary(0.8)[1:], atol=1e-9)
    assert found.accuracy["intervals"].kind == "exact"


@settings(max_examples=8)
@given(
    st.sampled_from(["", ", Sum", ", Helmert", ", Poly"]),
    st.sampled_from(["x + I(x**2)", "poly(x, 2)", "scale(x) + I((x - 3)**2)"]),
)
def test_answers_do_not_depend_on_the_coding(looms, contrast, curve):
    table = looms.assign(x=np.cos(np.arange(len(looms))) + 2)
    plain = br.fit("breaks ~ tension * (x + I(x**2)) + wool", table)
    other = br.fit(f"breaks ~ C(tension{contrast}) * ({curve}) + wool", table)
    for ask in br.effects, lambda fit: br.means(fit, "tension", by="x"):
        np.testing.assert_allclose(ask(other).summary(), ask(plain).summary(), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log(x)", lambda x, z: 1 / x),
        ("I(x**3 / z)", lambda x, z: 3 * x**2 / z),
        ("x:sqrt(x)", lambda x, z: 1.5 * np.sqrt(x)),
        ("maximum(x - 2.5, 0)", lambda x, z: x > 2.5),
        ("mine(x)", lambda x, z: 1 / x),
    ],
)
def test_slopes_are_the_derivatives_over_many_orders_of_magnitude(term, slope):
    rng = np.random.default_rng(0)
    x, z = np.geomspace(1e-6, 1e3, 40), rng.uniform(1, 2, 40)
    table = {"x": x, "z": z, "y": rng.normal(size=40)}
    fit = br.fit(f"y ~ {term}", table, prior="flat", functions={"mine": np.log})
    expected = fit.coefficients.iloc[1] * np.mean(slope(x, z))
    assert br.effects(fit, "x").summary()["mean"].item() == pytest.approx(expected, rel=1e-8)


def test_a_spline_and_an_offset_count_in_the_slope(co2):
    fit = br.fit("uptake ~ Type * cr(conc, df=3, constraints='center') + offset(log(conc))", co2)
    up, down = (fit.predict_mean(co2.assign(conc=co2["conc"] + h)).mean for h in (1e-3, -1e-3))
    expected = pd.Series((up - down) / 2e-3, co2.index).groupby(co2["Type"]).mean()
    found = br.effects(fit, "conc", by="Type").summary()["mean"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("term", ["sqrt(x)", "I(x > 3)", "C(x > 3)"])
def test_a_slope_that_does_not_exist_says_so(term):
    fit = br.fit(f"y ~ {term}", {"x": np.arange(9.0), "y": np.sin(np.arange(9))})
    with pytest.warns(BayesregWarning) as caught:
        assert br.effects(fit).summary().isna().all(axis=None)
    assert "There is no slope for x" in str(caught[0].message)
    assert np.isfinite(br.means(fit, "x", at={"x": [1, 5]}).differences.summary()).all(axis=None)


def test_frequencies_count_as_repeated_rows(looms):
    table = looms.assign(x=np.sin(np.arange(len(looms))), f=1 + np.arange(len(looms)) % 3)
    formula = "breaks ~ wool * x + I(x**2)"
    short = br.fit(formula, table, frequencies="f")
    long = br.fit(formula, table.loc[table.index.repeat(table["f"])])
    for ask in br.effects, lambda fit: br.means(fit, "x", by="wool"):
        pd.testing.assert_frame_equal(ask(short).summary(), ask(long).summary())


def test_baselines_flags_and_numeric_levels():
    table = pd.DataFrame({"d": [0.5, 1, 2] * 4, "on": [True, False] * 6, "y": np.sin(range(12))})
    fit = br.fit("y ~ C(d, Treatment(2)) + on", table)
    assert br.effects(fit).names == ("d[0.5 - 2]", "d[1 - 2]", "on[True - False]")
    np.testing.assert_allclose(br.effects(fit).summary(), fit.summary()[1:])


def test_many_factors_need_no_full_grid():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({f"f{j}": rng.choice(list("abcde"), 400) for j in range(14)})
    fit = br.fit("y ~ .", table.assign(y=rng.normal(size=400)), prior="flat")
    others = fit.coefficients.filter(regex=r"^f([1-9]|1\d)\[").sum() / 5
    found = br.means(fit, "f0").summary().loc["a", "mean"]
    assert found == pytest.approx(fit.coefficients["Intercept"] + others)


def test_a_result_without_rows_answers_what_needs_none(co2, tmp_path):
    fit = br.fit("uptake ~ Type * Treatment + conc", co2)
    br.save(fit, tmp_path / "fit.npz", rows=False)
    bare = br.load(tmp_path / "fit.npz")
    for ask in br.r_squared, lambda r: br.means(r, "Type"), lambda r: br.effects(r, by="Type"):
        pd.testing.assert_frame_equal(ask(bare).summary(), ask(fit).summary())
    with pytest.raises(BayesregError, match="training rows"):
        br.effects(bare)


def test_with_a_link_answers_are_on_the_scale_of_the_response(pima):
    model = br.classify("type ~ glu * band + I(glu**2)", pima)
    draws = model.posterior.sample(8000, seed=5).to_numpy()

    def risk(glu=pima["glu"], band=pima["band"]):
        glu, b, c = np.broadcast_arrays(glu, band == "b", band == "c")
        x = dict(
            zip(["glu", "band[T.b]", "band[T.c]", "I(glu ** 2)"], [glu, b, c, glu**2], strict=True)
        )
        x |= {"Intercept": 1 + 0 * glu, "glu:band[T.b]": glu * b, "glu:band[T.c]": glu * c}
        return expit(draws @ np.array([x[name] for name in model.posterior.names], float))

    slope = (risk(pima["glu"] + 1e-3) - risk(pima["glu"] - 1e-3)).mean(axis=1) / 2e-3
    levels = [(risk(band=level) - risk(band="a")).mean(axis=1) for level in "bc"]
    means = [risk([pima["glu"].mean()], level)[:, 0] for level in "abc"]
    fitted = risk().var(axis=1, ddof=1)
    share = fitted / (fitted + (risk() * (1 - risk())).mean(axis=1))
    asked = br.effects(model, draws=8000), br.means(model, "band"), br.r_squared(model, draws=8000)
    for found, expected in zip(asked, [[slope, *levels], means, [share]], strict=True):
        table, expected = found.summary(), np.array(expected)
        gaps = (table["mean"] - expected.mean(axis=1)) / table["sd"]
        assert gaps.abs().max() < 4 * np.sqrt(2 / 8000)
        ends = (table["upper"] - np.quantile(expected, 0.975, axis=1)) / table["sd"]
        assert ends.abs().max() < 4 * np.sqrt(2) * 2.7 / np.sqrt(8000)
        assert 0.005 < found.accuracy["intervals"].error < 0.06


def test_r_squared_has_the_distribution_that_theory_gives(attitude):
    # Under flat, given σ, the explained squares over σ² are noncentral χ².
    fit, n = br.fit("rating ~ complaints + learning", attitude, prior="flat"), 30
    rss = np.sum((attitude["rating"] - fit.predict_mean().mean) ** 2)
    explained = 29 * attitude["rating"].var() - rss

    def below(r2):
        def given(c):
            return stats.ncx2.cdf((n - 1) * r2 / (1 - r2), 2, explained / rss * c)

        return integrate.quad(lambda c: given(c) * stats.chi2.pdf(c, n - 3), 0, 150)[0]

    row = br.r_squared(fit, draws=100_000).summary().iloc[0]
    assert [below(row["lower"]), below(row["upper"])] == pytest.approx([0.025, 0.975], abs=0.002)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: br.effects(fit, "wol"), "Did you mean 'wool'"),
        (lambda fit: br.effects(fit, at={"wool": "C"}), "no level 'C'"),
        (lambda fit: br.effects(fit, at=["wool"]), "must be a dict"),
        (lambda fit: br.effects(fit, at={"x": "many"}), "finite number"),
        (lambda fit: br.effects(fit, at={"x": -1}), "not a finite number"),
        (lambda fit: br.effects(fit, at={"x": []}), "no value"),
        (lambda fit: br.means(fit, "wool", by="wool"), "both"),
        (lambda fit: br.means(fit, "x", at={"x": range(1, 20_000)}), "limit"),
        (lambda fit: br.means(fit, "wool", draws=3), "draws"),
        (lambda fit: br.effects(fit).differences, "Only the result of means"),
        (lambda fit: br.effects(fit.model([])), "no predictors"),
        (lambda fit: br.effects(fit.summary()), "takes the result of fit"),
    ],
)
def test_bad_questions_are_refused(looms, ask, message):
    fit = br.fit("breaks ~ wool + log(x)", looms.assign(x=np.arange(1, len(looms) + 1)))
    with pytest.raises(BayesregError, match=message):
        ask(fit)


def test_commands_print_the_same_numbers(data_dir, warpbreaks, capsys):
    from bayesreg._cli.main import main

    def run(command, *more):
        path = str(data_dir / "warpbreaks.csv")
        assert main([command, path, "breaks ~ wool * tension", *more, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    fit = br.fit("breaks ~ wool * tension", warpbreaks)
    found = run("effects", "--of", "wool", "--at", "tension=L", "--at", "tension=M")
    assert (
        found["effects"] == br.effects(fit, "wool", at={"tension": ["L", "M"]}).to_dict()["effects"]
    )
    assert found["r_squared"] == br.r_squared(fit).to_dict()["r_squared"]
    assert run("means", "tension", "--by", "wool") == br.means(fit, "tension", by="wool").to_dict()
    average = br.average("breaks ~ wool * tension", warpbreaks)
    expected = br.hypothesis(average, "wool[A] > wool[B]").to_dict()
    assert run("hypothesis", "wool[A] > wool[B]", "--average") == expected


def test_plots_draw_the_answers_and_reports_hold_them(co2, tmp_path):
    fit = br.fit("uptake ~ Type * log(conc)", co2)
    lines = br.plots.response(fit, "conc", by="Type").axes[0].lines
    x, y = lines[1].get_data()
    np.testing.assert_allclose(y, fit.predict_mean({"conc": x, "Type": ["Quebec"] * len(x)}).mean)
    results = [br.effects(fit), br.means(fit, "Type"), br.hypothesis(fit, "conc > 0")]
    br.report({result.title: result for result in results}, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "not drawn" not in page
    for words in "The response along conc", "Differences between the means", "Bayes factor":
        assert words in page
