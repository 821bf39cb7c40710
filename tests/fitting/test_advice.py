"""A caution names the cause, and suggests only what runs and could help this model."""

import ast
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, w = rng.uniform(1, 10, 300), rng.uniform(-1, 1, 300), rng.uniform(0.9, 1.1, 300)
    frame = pd.DataFrame({"x": x, "w": w, "g": np.tile([*"abcdef"], 50), "up": x * (1 + z / 2)})
    return frame.assign(
        down=30 - frame["up"],
        signed=frame["up"] - 4,
        narrow=frame["up"] + 100,
        zeros=frame["up"] - frame["up"].min(),
        huge=np.exp(frame["up"]),
        bent=x**2 + z,
        dose=np.round(x / 3),
        h=np.where(x > 5, "p", "q"),
        product=np.where(x > 5, 1, 5) * np.tile(np.arange(6), 50) + z,
    )


def caution(result, code):
    (found,) = [each for each in result.cautions() if each.code == code]
    return found


@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        ("up", " Or model the log of the response."),
        ("zeros", " Or model the square root of the response."),
        ("log(huge)", ""),
        ("down", ""),
        ("signed", ""),
        ("narrow", ""),
    ],
)
def test_a_log_is_suggested_only_where_it_could_even_the_spread(data, response, remedy, groups):
    found = caution(br.fit(f"{response} ~ x{groups}", data), "uneven-spread")
    assert found.endswith(f"fit {response} ~ x{groups} + {found.remedy.terms[0]}.{remedy}")
    assert ("is less where" in found) == (response == "down")


def test_weights_that_were_given_are_not_asked_for(data):
    found = caution(br.fit("up ~ x", data, weights="w"), "uneven-spread")
    assert found.endswith("check the precision weights.")


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("bent ~ x", "s(x)"),
        ("bent ~ x + g", "s(x)"),
        ("product ~ g + h", "g:h"),
    ],
)
def test_only_terms_that_the_predictors_allow_are_suggested(data, formula, terms):
    found = caution(br.fit(formula, data), "curved-residuals")
    assert f"fit {formula} + {terms}. Or transform" in found


def test_levels_are_not_mentioned_without_a_factor(data):
    fit = br.fit("h ~ x", data.head(20), family="binomial", prior="g")
    assert caution(fit, "separation").endswith("Drop a term.")


def codes(result):
    return {each.code for each in result.cautions()}


def followed(text, formula, table, options):
    """Yield the arguments of `fit` for each piece of advice that a caution spells out."""
    response, terms = formula.split(" ~ ")
    if key := re.search(r"Sort the rows by (\w+)", text):
        table = table.sort_values(key[1])
    if made := re.search(r"[Mm]ake the column (.+), and add", text):
        exec(made[1], {"data": (table := table.copy())})
    for term in re.findall(r"[Aa]dd (`.+`|\S*\([^)]*\)) to the formula", text):
        yield f"{formula} + {term}", table, options
    for new, old in re.findall(r"[Ww]rite (.+?) in place of (.+?\))\.", text):
        yield formula.replace(old, new), table, options
    for controls, old in re.findall(r"controls=(.+?) in place of (.+?\))\.", text):
        yield formula.replace(old, "1"), table, options | {"controls": ast.literal_eval(controls)}
    for old, new in re.findall(r"every term with (.+?\))\.(?: .* write (.+)\.)?", text):
        yield formula.replace(old, new or "1"), table, options
    for name, new in re.findall(r"If (\w+) names subjects.* add (.+) instead", text):
        yield f"{formula.replace(f' * {name}', '')} + {new}", table, options
    for other, family in re.findall(r"fit (\S[^,]*? ~ .+?) with the family ([\w-]+)", text):
        yield other, table, {"family": family}
    for families in re.findall(r"[Uu]se the family ([\w-]+)(?: or ([\w-]+))?", text):
        yield from ((formula, table, options | {"family": f}) for f in families if f)
    for control in re.findall(r"give (\S+) as the control", text):
        yield formula, table, options | {"controls": control}
    for scale in re.findall(r"[Mm]odel the (log|square root) of the response", text):
        yield f"{'log' if scale == 'log' else 'sqrt'}({response}) ~ {terms}", table, options


@pytest.fixture(scope="module")
def tables(data):
    rng, (g, t) = np.random.default_rng(0), np.divmod(np.arange(250), 5)
    x, e, u, v = rng.normal(size=(4, 250))
    panel = pd.DataFrame({"g": [f"g{j}" for j in g], "year": 2000 + t, "x": x, "size": v[g]})
    panel["the dose"], panel["arm"] = x / 2 + u[g], np.where(x > 0, "a", "b")
    panel["y"], panel["dynamic"] = x + u[g] + e, 2 * u[g] + e
    for step in range(1, 5):
        panel.loc[t == step, "dynamic"] = (u[g] + e)[t == step] + panel.dynamic[
            t == step - 1
        ].values / 2
    panel["sloped"], panel["armed"] = panel.y + v[g] * x, panel.y + 3 * v[g] * (x > 0)
    panel["related"] = panel["the dose"] + 2 * u[g] + e
    panel["count"] = rng.poisson(np.exp(u[g]))
    walk = e.cumsum() / 5
    series = pd.DataFrame({"year": 1750 + np.arange(250), "x": x, "y": x + walk})
    series["count"] = rng.poisson(np.exp(2 + walk - walk.mean()))
    series["inflated"] = rng.poisson(6, 250) * (u > -0.5)
    series["event"] = 1 * (u > 0)
    found = {"lung": pd.read_csv(CASES / "lung.csv")}
    found |= {name: br.dataset(name) for name in ("cbpp", "epil", "insurance", "puzzles")}
    unnamed = {"rows": series.drop(columns="year"), "no herd": found["cbpp"].drop(columns="herd")}
    seconds = pd.to_timedelta(rng.exponential(1e5, 250).cumsum(), "s")
    stamps = unnamed["rows"].assign(t=pd.Timestamp("2020") + seconds)
    found["stamps"] = stamps.sample(frac=1, random_state=0)
    found["fives"] = unnamed["rows"].assign(t=5 * np.arange(250))
    panel["rates"] = rng.poisson(np.exp(2 + u[g] / 2 + v[g] * x / 2))
    found["walks"] = unnamed["rows"].assign(id=np.arange(250) // 50)
    return found | unnamed | {"data": data, "panel": panel, "series": series}


HERDS, LAG = "cbind(incidence, size - incidence) ~ period", "lag(dynamic, 1, year, g)"
SEIZURES = "seizures ~ trt + base + period + (1 | subject)"
# The caution's code, the table, the formula, the options, some of its words, and how many fits.
ADVICE = [
    ("clustered-residuals", "panel", "y ~ x", {}, "(1 | g)", 1),
    ("clustered-residuals", "panel", "count ~ x", {"family": "poisson"}, "(1 | g)", 1),
    ("clustered-residuals", "panel", "count ~ size", {"family": "poisson"}, "(1 | g)", 1),
    ("leftover-dependence", "panel", "count ~ x + (1 | year)", {"family": "poisson"}, "(1 | g)", 1),
    ("varying-slopes", "panel", "rates ~ x + (1 | g)", {"family": "poisson"}, "(x | g)", 1),
    ("overdispersion", "epil", SEIZURES, {"family": "poisson"}, "negative-binomial", 1),
    ("serial-correlation", "series", "y ~ x", {}, "ar1(year)", 1),
    ("serial-correlation", "rows", "y ~ x", {}, "ar1()", 1),
    ("serial-correlation", "series", "count ~ x", {"family": "poisson"}, "lag(count, 1, year)", 1),
    ("serial-correlation", "rows", "count ~ x", {"family": "poisson"}, "series=[]", 1),
    ("serial-correlation", "fives", "count ~ x", {"family": "poisson"}, "t // 5", 1),
    ("serial-correlation", "stamps", "y ~ x", {}, "Sort the rows by t", 1),
    ("serial-correlation", "walks", "y ~ x", {}, "ar1(series=id)", 1),
    ("serial-correlation", "walks", "count ~ x", {"family": "poisson"}, "series=id", 1),
    ("lagged-response", "panel", "dynamic ~ lag(dynamic, 1, series=g) + (1 | g)", {}, "ar1(", 1),
    ("leftover-dependence", "panel", "y ~ x + (1 | year)", {}, "(1 | g)", 1),
    ("varying-slopes", "panel", "sloped ~ x + (1 | g)", {}, "(x | g)", 1),
    ("varying-slopes", "panel", "armed ~ x + arm + (1 | g)", {}, "arm | g)", 1),
    ("related-effects", "panel", "related ~ `the dose` + (1 | g)", {}, "controls=['C(g)']", 1),
    ("related-effects", "panel", "related ~ `the dose` + size + (1 | g)", {}, "groupby", 1),
    ("lagged-response", "panel", f"dynamic ~ {LAG} + (1 | g)", {}, "ar1(year, g)", 1),
    ("lagged-response", "panel", f"dynamic ~ {LAG}", {"controls": "g"}, "ar1(year, g)", 1),
    ("lagged-response", "panel", f"dynamic ~ {LAG} + g", {"prior": "g"}, "ar1(year, g)", 1),
    (
        "lagged-response",
        "panel",
        f"dynamic ~ {LAG} + ar1(year, g)",
        {"controls": "g"},
        "Leave out",
        1,
    ),
    ("overdispersion", "cbpp", HERDS, {"family": "binomial"}, "differ by herd", 2),
    ("overdispersion", "no herd", HERDS, {"family": "binomial"}, "not be independent", 1),
    ("overdispersion", "series", "inflated ~ x", {"family": "poisson"}, "negative-binomial", 1),
    ("excess-zeros", "series", "inflated ~ x", {"family": "negative-binomial"}, "I(inflated", 1),
    ("single-events", "lung", "died ~ sex + offset(log(time))", {"family": "poisson"}, "hazard", 1),
    ("single-events", "series", "event ~ x", {"family": "poisson"}, "not a count", 1),
    ("family", "series", "event ~ x", {}, "0 or 1", 1),
    ("family", "insurance", "Claims ~ Age + offset(log(Holders))", {}, "offset", 2),
    ("saturated", "puzzles", "RT ~ shape * color * ID", {}, "(1 | ID)", 1),
    ("time-step", "series", "y ~ x + ar1(2 * year + 1)", {}, "// 2", 1),
    ("numeric-control", "data", "up ~ x", {"controls": "dose"}, "C(dose)", 1),
    ("uneven-spread", "data", "up ~ x", {}, "the log", 1),
]


@pytest.mark.parametrize(("code", "name", "formula", "options", "words", "count"), ADVICE)
def test_advice_runs_as_printed_and_ends_the_caution(
    tables, code, name, formula, options, words, count
):
    found = caution(br.fit(formula, tables[name], **options), code)
    assert words in found
    again = list(followed(found, formula, tables[name], options))
    assert len(again) == count
    if remedy := found.remedy:  # what a report fits is what the words advise
        assert all(each in found for each in (*remedy.terms, remedy.replaced, remedy.family))
    for other, table, own in again:
        after = codes(br.fit(other, table, **own))
        # An earlier count only approximates a drifting rate.
        assert code not in after or "lag(count" in other


def test_a_classifier_is_examined_as_a_binomial_fit_is(tables):
    panel = tables["panel"].assign(
        high=np.where(tables["panel"].y - tables["panel"].x > 0, "yes", "no"),
        far=np.where(abs(tables["panel"].x - 0.5) + tables["panel"].y / 10 > 1, "yes", "no"),
    )
    found = caution(br.classify("high ~ x", panel), "clustered-residuals")
    assert found.endswith("Add (1 | g) to the formula, and use fit with the family binomial.")
    assert found.code not in codes(br.fit("high ~ x + (1 | g)", panel, family="binomial"))
    assert "curved-residuals" in codes(br.classify("far ~ x", panel))
    series = tables["series"].assign(high=np.where(tables["series"]["count"] > 7, "yes", "no"))
    found = caution(br.classify("high ~ x", series), "serial-correlation")
    ((formula, _, _),) = followed(found, "high ~ x", series, {})
    assert br.classify(formula, series).ratios()["lower"].iloc[-1] > 1


def test_the_advice_recovers_the_truth(tables):
    def covers(found, truth):
        return found["lower"] < truth < found["upper"]

    panel, formula = tables["panel"], "related ~ `the dose` + size + (1 | g)"
    mixed = br.fit(formula, panel)
    ((other, table, _),) = followed(caution(mixed, "related-effects"), formula, panel, {})
    assert not covers(mixed.summary().iloc[1], 1)
    assert covers(br.fit(other, table).summary().iloc[1], 1)
    assert not covers(br.fit(f"dynamic ~ {LAG} + (1 | g)", panel).summary().iloc[1], 0.5)
    assert covers(br.fit("dynamic ~ 1 + ar1(year, g) + (1 | g)", panel).rho.summary().iloc[0], 0.5)


def test_a_lag_that_holds_no_effect_draws_no_caution(tables):
    for terms in "lag(x, 1, year, g) + (1 | g)", LAG, f"{LAG} + C(year)":
        assert "lagged-response" not in codes(br.fit(f"dynamic ~ {terms}", tables["panel"]))


def test_times_to_an_event_are_not_judged_as_counts(tables):
    fit = br.fit("died ~ age + sex + offset(log(time))", tables["lung"], family="poisson")
    assert codes(fit) == {"single-events"}
    rare = pd.DataFrame({"y": np.arange(100) % 20 == 0, "t": np.linspace(1, 2, 100)}).astype(float)
    assert "single-events" not in codes(br.fit("y ~ offset(log(t))", rare, family="poisson"))


def test_spread_is_tested_along_each_predictor(tables):
    crash = br.fit("accel ~ cr(times, df=9)", br.dataset("mcycle"))
    assert "changes with times" in caution(crash, "uneven-spread")
    panel = tables["panel"]
    noise = np.random.default_rng(1).normal(size=250) * np.where(panel.year == 2002, 5, 1)
    for groups in "", " + (1 | g)":
        fit = br.fit(f"y ~ x + C(year){groups}", panel.assign(y=5 * panel.x + noise))
        assert "changes with year" in caution(fit, "uneven-spread")


WARNED = [
    ("Claims ~ Age + offset(log(Holders))", "insurance", {}),
    ("h ~ x", "data", {"family": "binomial", "prior": "g"}),
    ("up ~ x + (1 | h)", "data", {}),
    ("up ~ x + I(x + 1e-7 * w)", "data", {}),
    ("up ~ x", "data", {"prior": "normal(0.2, 0.02)"}),
    ("y ~ x + ar1(2 * year)", "series", {}),
    ("y ~ x + ar1(year)", "series", {}),
]


@pytest.mark.parametrize("analyse", [br.fit, br.average])
@pytest.mark.parametrize(("formula", "name", "options"), WARNED)
def test_every_warning_while_fitting_is_among_the_cautions(tables, analyse, formula, name, options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = analyse(formula, tables[name].head(60), **options)
    said = {str(each.message) for each in caught if each.category is br.BayesregWarning}
    assert said
    assert said <= set(result.cautions()) == set(result.to_dict()["cautions"])


@pytest.mark.parametrize("analyse", [br.fit, br.average])
def test_the_cautions_about_the_data_are_the_results(data, analyse):
    result = analyse("up ~ x", data.assign(x=data.x.mask(data.index % 4 == 0)))
    assert "x (75 rows)" in caution(result, "dropped-rows")
    assert "most probable" not in caution(result, "dropped-rows")
