"""What opens a report: sizes, the verdict on the fit, the grid of models and the methods."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._reporting.adequacy import Adequacy, Aspect, adequacy
from bayesreg._reporting.references import REFERENCES, Citations
from bayesreg._reporting.sections import coefficients, findings, methods, models, sensitivity
from bayesreg._reporting.sizes import sizes_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def examined(fit):
    return inner(fit).examined


def said(result):
    return findings.effect_sentences(result, sizes_of(inner(result), 0))


def flagged(tests):
    return {name for name, cautions in tests.items() if cautions}


@pytest.fixture(scope="module")
def rooms():
    """The response rises with rooms, although the coefficient of rooms is large and negative."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
    data["rooms"] = rng.normal(6.3, 0.7, 300)
    mean = 2.7 * data.rooms**2 - 30 * data.rooms + 5 * data.a - 6 * data.b + 7 * data.c
    return data.assign(y=mean + 0.2 * data.d + rng.normal(size=300))


def test_a_square_is_counted_in_its_variables_effect(rooms):
    fit = br.fit("y ~ a + b + c + rooms + I(rooms**2)", rooms, prior="flat")
    row = sizes_of(inner(fit), 0).frame.set_index("predictor").loc["rooms"]
    start, end = float(row.start), float(row.end)
    np.testing.assert_allclose([start, end], rooms.rooms.quantile([0.25, 0.75]), atol=0.02)
    x = np.c_[np.ones(300), rooms[["a", "b", "c", "rooms"]], rooms.rooms**2]
    beta = np.linalg.lstsq(x, rooms.y)[0]
    assert beta[4] < 0 < row.lower
    assert row.estimate == pytest.approx(beta[4] * (end - start) + beta[5] * (end**2 - start**2))
    # Three effects are larger, but no coefficient would tell the reader this one.
    assert re.match(r"When rooms .* is higher by .* lets it curve", said(fit)[3])


def test_forced_terms_come_first_and_falls_are_said_as_falls(rooms):
    average = br.average("y ~ a + b + d + e", rooms, always="e")
    first, *others = said(average)
    (largest,) = (text for text in others if text.startswith("When b "))
    assert first.startswith("When e ")
    numbers = re.search(r"When b .* lower by .* which is (\S+) \((\S+) to (\S+)\) per", largest)
    expected = -average.summary().loc["b", ["mean", "upper", "lower"]].to_numpy(float)
    np.testing.assert_allclose([float(n) for n in numbers.groups()], expected, atol=0.05)
    assert all(len(n) <= 4 for n in numbers.groups())


def test_an_uncertain_slope_keeps_its_sign():
    data = br.dataset("attitude").assign(x=lambda d: -d.critical)
    (sentence,) = said(br.fit("rating ~ x", data))
    assert re.search(r"changes by -\d.*which is -0\.1", sentence)


def test_a_link_gives_the_fits_own_ratios():
    fit = br.fit("breaks ~ wool + tension", br.dataset("warpbreaks"), family="poisson")
    table = findings.effects(fit, sizes_of(inner(fit), 0)).blocks[1].frame
    ratios = fit.tables()["ratios"].frame[["ratio", "lower", "upper"]]
    np.testing.assert_allclose(table[["estimate", "lower", "upper"]], ratios, rtol=1e-3)


def test_what_is_not_estimable_is_no_finding():
    data = br.dataset("warpbreaks").query("wool == 'A' or tension != 'H'")
    fit = br.fit("breaks ~ wool * tension", data)
    (sentence,) = said(fit)
    assert sentence.startswith("No overall effect can be estimated for wool and tension")
    table, *_, figure = coefficients.coefficients(fit, fit.tables(), sizes_of(inner(fit), 0)).blocks
    assert "wool[T.B] vs A (not estimable)" in repr(table)
    assert figure is None


def test_aliased_predictors_get_no_effect(rooms):
    fit = br.fit("y ~ a + b + twice", rooms.assign(twice=2 * rooms.a), prior="independent")
    sizes = sizes_of(inner(fit), 0)
    assert list(sizes.frame["predictor"]) == ["b"]
    assert sizes.notes[0].startswith("No effect is given for a and twice.")


def test_the_grid_has_the_models_their_priors_and_the_median():
    average = br.average("rating ~ complaints + learning + advance", br.dataset("attitude"))
    grid, top = models._grid(average).frame, average.top_models
    for (_, column), terms in zip(grid.items(), top["terms"], strict=False):
        assert set(column.index[column == "●"]) == set(terms)
        # The default prior gives each of four sizes a quarter, which its models share.
        prior = 1 / 4 / [1, 3, 3, 1][len(terms)]
        assert float(column["Prior probability"]) == pytest.approx(prior, abs=5e-4)
    (median,) = grid.filter(like="median").items()
    assert set(grid.index[median[1] == "●"]) == set(average.inclusion.query("posterior > .5").index)


def test_one_passed_aspect_is_not_approval():
    aspects = dict.fromkeys(["Shape", "Spread"], Aspect("not examined"))
    assert Adequacy(aspects | {"Influence": Aspect("passed")}).state == "partly examined"
    assert Adequacy(aspects | {"Influence": Aspect("flagged")}).state == "flagged"


@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        (lambda x, e: e, []),
        (lambda x, e: e + x**2, ["shape"]),
        (lambda x, e: e * np.exp(x / 2), ["spread"]),
        (lambda x, e: np.convolve(e, np.ones(5), "same"), ["dependence"]),
        (lambda x, e: e**3, ["calibration", "outliers"]),
    ],
)
def test_each_fault_is_named(noise, expected):
    x, e = np.random.default_rng(1).normal(size=(2, 300))
    found = adequacy(br.fit("y ~ x", pd.DataFrame({"x": x, "y": 3 * x + noise(x, e)})), 0)
    assert set(expected) <= set(found.having("flagged"))
    assert found.state == ("flagged" if expected else "passed")


def test_groups_and_series_are_examined_after_whitening():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": np.repeat(np.arange(12), 12), "t": np.tile(np.arange(12), 12)})
    data["x"] = rng.normal(size=144)
    data["y"] = data.x + 2 * rng.normal(size=12)[data.g] + rng.normal(size=144)

    def faults(frame):
        tests = examined(br.fit("y ~ x + (1 | g)", frame))
        assert set(tests) == {"Shape", "Dependence", "Influence", "Outliers", "Spread"}
        return flagged(tests)

    assert not faults(data)
    assert "Shape" in faults(data.assign(y=data.y + data.x**2))
    assert "Dependence" in faults(data.assign(y=data.y + rng.normal(size=12)[data.g] * data.t))
    assert "Influence" in faults(data.assign(x=data.x.mask(data.index == 5, 12)))


def test_risks_are_tested_for_calibration():
    rng = np.random.default_rng(4)
    x, u = rng.normal(size=600), rng.random(600)
    for eta, expected in (x, set()), (x + 1.5 * x**2 - 1, {"Shape", "Calibration"}):
        data = pd.DataFrame({"x": x, "y": u < 1 / (1 + np.exp(-eta))})
        tests = examined(br.fit("y ~ x", data, family="binomial"))
        assert "Calibration" in tests
        assert flagged(tests) == expected


@pytest.mark.parametrize("prior", ["zellner-siow", "g", "robust", "hyper-g-n", "anova", "nig"])
def test_the_methods_cite_exactly_what_they_list(prior):
    cite, prior = Citations(), prior.replace("nig", "nig(a=2, b=100, scale=10)")
    average = br.average("breaks ~ wool * tension", br.dataset("warpbreaks"), prior=prior)
    text = " ".join(methods.of_average(average, cite))
    cited = {work for work in REFERENCES if work in re.sub(r" \((\d{4})\)", r", \1", text)}
    assert {REFERENCES[work] for work in cited} == cite.references
    assert len(re.findall(r"\b(?:19|20)\d\d\)|\d{4};", text)) >= len(cited) >= 4
    assert "An interaction could enter a model only with" in text


def test_anova_priors_have_short_heads_that_differ():
    average = br.average("breaks ~ wool + tension", br.dataset("warpbreaks"), prior="anova")
    choices = list(br.sensitivity(average).inclusion.columns)
    assert "anova(fixed=0.707, random=1, continuous=0.5)" in choices
    heads = list(sensitivity._worded(choices, head=True).values())
    assert heads[:4] == [f"ANOVA, scale {scale}" for scale in (0.5, 0.25, 0.707, 1)]
    alike = ["anova(fixed=0.5, random=1)", "anova(fixed=0.5, random=2)"]
    assert list(sensitivity._worded(alike, head=True).values()) == alike
