"""Questions about nested factors. The numbers from R are those of emmeans 1.8.4 on lm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import BayesregError
from bayesreg._core.facade import inner
from bayesreg._reporting.sizes import sizes_of

CASES = Path(__file__).parents[1] / "cases"
BY_SITE = [[1.5006250, 0.65421992], [2.2456410, 1.55278442], [1.9033333, 0.77479323]]
BY_PLOT = [[1.8826667, 1.10431767], [2.1829722, 1.56833137], [1.9897500, 0.98901557]]
TREATED = [[1.6752032, 0.96026612], [1.9941704, 1.41860207], [2.2557276, 1.32405224]]
SLOPED = [[1.9290814, 1.2179193], [2.2184597, 1.6291606], [1.9459038, 1.0176318]]


@pytest.fixture(scope="module")
def strains():
    return pd.read_csv(CASES / "nested_factor.csv")


@pytest.fixture(scope="module")
def plots():
    """Unbalanced. ``site`` names the sites, and ``number`` counts them within each region."""
    return pd.read_csv(CASES / "nested_plots.csv")


def agrees(found, expected):
    np.testing.assert_allclose(found.summary()[["mean", "lower"]], expected, atol=1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "geno / strain",
        "geno + strain %in% geno",
        "geno + geno:strain",
        "strain * geno",
        "geno:strain",
        "0 + geno / strain",
        "C(geno, Sum) / C(strain)",
    ],
)
def test_every_spelling_gives_the_means_of_emmeans(strains, terms):
    found = br.means(br.fit(f"y ~ {terms}", strains, prior="flat"), "geno")
    agrees(found, [[-0.288735, -0.716525], [2.229981, 1.880692], [0.938061, 0.510271]])
    assert found.differences.summary()["mean"].iloc[0] == pytest.approx(-2.518716, abs=1e-6)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_nesting_is_found_in_a_sum_and_in_a_list_of_formulas(strains, tmp_path):
    expected = strains.groupby("geno")["y"].mean()
    fit = br.fit("y ~ geno + strain", strains, prior="normal(sigma=1, sd=1000)")
    np.testing.assert_allclose(br.means(fit, "geno").summary()["mean"], expected, atol=1e-5)
    listed = br.average(["y ~ geno", "y ~ strain"], strains, prior="g(1e7)")
    np.testing.assert_allclose(br.means(listed, "geno").summary()["mean"], expected, atol=1e-5)
    br.save(fit, tmp_path / "fit.npz", rows=False)
    with pytest.raises(BayesregError, match="rows"):
        br.means(br.load(tmp_path / "fit.npz"), "geno")


@pytest.mark.parametrize(
    ("terms", "of", "at", "expected"),
    [
        ("region / site", "region", None, BY_SITE),
        ("region / C(number)", "region", None, BY_SITE),
        ("region / site / plot", "region", None, BY_PLOT),
        ("region / C(number) / plot", "region", None, BY_PLOT),
        ("(region / site) * trt + x", "region", None, TREATED),
        ("(region / site) * trt + x", "trt", None, [[1.6533802, 1.0502875], [2.2966872, 1.6697]]),
        ("region / site + region:site:x", "region", None, SLOPED),
        (
            "region / site",
            "region",
            {"site": ["n1", "s1", "s3", "w1"]},
            [[0.8375, -0.35949754], [1.4074615, 0.51664591], [1.9033333, 0.77479323]],
        ),
    ],
)
def test_unbalanced_and_deeper_layouts_follow_emmeans(plots, terms, of, at, expected):
    agrees(br.means(br.fit(f"y ~ {terms}", plots, prior="flat"), of, at=at), expected)


def test_a_nested_level_is_shown_only_with_its_own_parents(plots, tmp_path):
    fit = br.fit("y ~ region / site / plot + trt", plots, prior="flat")
    br.save(fit, tmp_path / "fit.npz", rows=False)
    expected = [1.1945239, 2.6080059, 1.0936071, 3.7570833, 1.5370416, 2.0455447]
    for result in fit, br.load(tmp_path / "fit.npz"):
        found = br.means(result, "site", by="region")
        np.testing.assert_allclose(found.summary()["mean"], expected, atol=1e-6)
    pairs = found.differences.summary()["mean"]
    assert [pair for pair, _ in pairs.index] == ["n1 - n2", "s1 - s2", "s1 - s3", "s2 - s3"]
    assert pairs.iloc[-1] == pytest.approx(expected[3] - expected[4], abs=1e-6)
    drawn = [line.get_xdata() for line in br.plots.estimates(found).axes[0].lines[1::2]]
    assert [list(np.round(x)) for x in drawn] == [[0, 1], [2, 3, 4], [5]]
    assert len(br.means(fit, "plot").names) == plots.groupby(["site", "plot"]).ngroups
    with pytest.raises(BayesregError, match="site is nested in region"):
        br.means(fit, "site", at={"site": "n1", "region": "s"})


def test_effects_weigh_nested_levels_by_their_rows(plots):
    fit = br.fit("y ~ region / C(number)", plots, prior="flat")
    region, site = (plots.groupby(name)["y"].mean() for name in ("region", "site"))
    expected = {
        "region[s - n]": region["s"] - region["n"],
        "region[w - n]": region["w"] - region["n"],
        "number[2 - 1 in n]": site["n2"] - site["n1"],
        "number[2 - 1 in s]": site["s2"] - site["s1"],
        "number[3 - 1 in s]": site["s3"] - site["s1"],
    }
    assert br.effects(fit).summary()["mean"].to_dict() == pytest.approx(expected)
    reported = sizes_of(inner(fit), 0)
    np.testing.assert_allclose(reported.frame["estimate"], list(expected.values()))
    assert not reported.interactions
    within = br.effects(fit, "number", by="region").summary()["mean"]
    np.testing.assert_allclose(within, list(expected.values())[2:])
    one, other = (
        br.hypothesis(fit, statement).probability
        for statement in ("number[3 - 1 in s] > 0", "number[3]:region[s] > number[1]:region[s]")
    )
    assert one == pytest.approx(other)
    with pytest.raises(BayesregError, match=r"could mean number\[2\]:region\[n\]"):
        br.hypothesis(fit, "number[2] > 0")


def test_effects_through_a_link_are_changes_in_the_predicted_mean(plots):
    plots = plots.assign(y=np.round(np.exp(plots["y"] / 4 + 1)))
    fit = br.fit("y ~ region / site + x", plots, family="poisson")

    def mean_in(region, step=0.0):
        shares = plots["site"][plots["region"] == region].value_counts(normalize=True)
        rows = (plots.assign(region=region, site=s, x=plots["x"] + step) for s in shares.index)
        return shares.to_numpy() @ [fit.predict_mean(each).mean.mean() for each in rows]

    change = br.effects(fit, "region", draws=4000).summary().iloc[0]
    slope = br.effects(fit, "x", at={"region": "s"}, draws=4000).summary().iloc[0]
    for row, expected in [
        (change, mean_in("s") - mean_in("n")),
        (slope, (mean_in("s", 0.01) - mean_in("s", -0.01)) / 0.02),
    ]:
        assert abs(row["mean"] - expected) < 4 * row["sd"] / np.sqrt(4000)
    assert br.means(fit, "region", by="site", draws=1000).differences.to_dict()["differences"] == {}
