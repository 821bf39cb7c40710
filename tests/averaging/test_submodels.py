"""An average's model is the model that fit gives, whatever the order, names, origins and units."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import bayesreg as br
from bayesreg._averaging import search

FILES = Path(__file__).parents[1] / "storage" / "files"
SHARING = [
    "g:x + k:x",
    "g:h + k:h + z",
    "g:h + g:k + h:k",
    "g + g:x + k:x + h:x",
    "g:k:x + h:k:x + k",
]


def table(seed=0, n=90):
    rng = np.random.default_rng(seed)
    cells = np.array([*itertools.product("abc", "pq", "uv")] * 8)[rng.permutation(96)[:n]]
    data = pd.DataFrame(cells, columns=["g", "h", "k"])
    data = data.assign(x=rng.normal(2, 1, n), z=rng.normal(1, 2, n))
    signal = 0.4 * data.x * (data.k == "v") + 0.5 * ((data.g == "a") == (data.h == "p"))
    return data.assign(y=signal + 0.1 * (data.x - 2) ** 2 + rng.normal(size=n))


def formula(terms, start="y ~ 1"):
    return " + ".join([start, *terms])


def sort_name(term):
    return ":".join(sorted(term.split(":")))


@pytest.mark.filterwarnings("ignore:Prior-data")
@pytest.mark.parametrize("prior", ["zellner-siow", "nig(a=2, b=2, scale=3)"])
@pytest.mark.parametrize("terms", SHARING)
def test_each_model_is_the_one_that_fit_gives(terms, prior):
    data = table()
    average = br.average(f"y ~ {terms}", data, prior=prior, model_prior="uniform")
    top = average.top_models
    fits = [br.fit(formula(terms), data, prior=prior) for terms in top["terms"]]
    evidence = [fit.log_evidence for fit in fits]
    np.testing.assert_allclose(top["log_evidence"], evidence, atol=1e-9)
    mean = softmax(evidence) @ [fit.predict(data[:6]).mean for fit in fits]
    np.testing.assert_allclose(average.predict(data[:6]).mean, mean, atol=1e-9)
    for terms, fit in zip(top["terms"], fits, strict=True):
        own = average.model(terms)
        assert own.top_models["terms"][0] == terms
        pd.testing.assert_series_equal(own.coefficients, fit.coefficients, check_like=True)
    assert np.allclose(average.signs.sum(axis=1), 1)


def test_without_an_intercept_each_factor_takes_its_place():
    data, prior = table(), "normal(sigma=1, sd=2)"
    for row in br.average("y ~ 0 + g + k", data, prior=prior).top_models.itertuples():
        if row.terms:
            alone = br.fit(formula(row.terms, "y ~ 0"), data, prior=prior)
            assert row.log_evidence == pytest.approx(alone.log_evidence)


def test_one_model_of_a_fit_or_outside_an_average_is_the_one_that_fit_gives():
    data = table()
    for whole, term in [
        (br.fit("y ~ g:x + k:x", data), "k:x"),
        (br.average("y ~ g*h", data), "g:h"),
    ]:
        expected = br.fit(f"y ~ {term}", data).summary()
        pd.testing.assert_frame_equal(whole.model(term).summary(), expected)


def test_best_subsets_and_logistic_averages_have_the_same_models():
    data = table()
    for terms, rss in br.best_subsets("y ~ g:x + k:x", data).table[["terms", "rss"]].to_numpy():
        assert rss == pytest.approx(br.least_squares(formula(terms), data).rss)
    assert br.best_subsets("y ~ g:x + k:x", data).table["terms"][1] == ("k:x",)
    data["y"] = data.y > data.y.median()
    average = br.classify("y ~ g:h + k:h", data, method="logistic-average")
    top = average.top_models
    assert len(set(top["terms"])) == 4
    # The evidences are sampled, and the BICs exact.
    evidences = [br.classify(formula(terms), data).log_evidence for terms in top["terms"]]
    shares = top["prior"] * np.exp(evidences)
    error = average.accuracy["probabilities"].error
    np.testing.assert_allclose(top["probability"], shares / shares.sum(), atol=4 * error)
    alone = [br.classify([formula(terms)], data, method=average.method) for terms in top["terms"]]
    np.testing.assert_allclose(top["bic"], [each.top_models["bic"][0] for each in alone], atol=1e-7)


def test_a_listed_formula_holds_its_own_terms_and_no_others():
    data, formulas = table(), ["y ~ g:h", "y ~ k:h", "y ~ h"]
    average = br.average(formulas, data, model_prior="uniform")
    np.testing.assert_allclose(average.inclusion["prior"], 1 / 3)
    assert [average.model(text[4:]).formula for text in formulas] == formulas


def test_an_interaction_without_its_margins_sums_to_zero():
    data = table()
    sign = np.where(data.h == "p", 1, -1) * np.where(data.k == "u", 1, -1)
    average = br.average("y ~ h * k", data, heredity=False)
    for terms, same in [(["h:k"], "s"), (["k", "h:k"], "k + s"), (["h", "k", "h:k"], "h * k")]:
        expected = br.fit(f"y ~ {same}", data.assign(s=sign)).log_evidence
        assert average.model(terms).log_evidence == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("terms", "needs"),
    [
        ("x + z + I(x**2) + I(x**3)", [(), (), (0,), (0, 2)]),
        ("x + z + I(x*x) + I(x*z)", [(), (), (0,), (0, 1)]),
        ("center(x) + np.square(x - 2) + I(x^3/9)", [(), (0,), (0, 1)]),
        ("x + log(x + 9) + I(log(x + 9)**2) + I(abs(x)**0.5)", [(), (), (1,), ()]),
        ("h * (x + I(x**2))", [(), (), (1,), (0, 1), (0, 1, 2, 3)]),
        ("z + I(x**2)", [(), ()]),
    ],
)
def test_a_power_needs_the_lower_ones(terms, needs):
    assert list(br.average(f"y ~ {terms}", table())._inner.space.parents) == needs


def test_forcing_a_power_forces_the_lower_ones():
    assert br.average("y ~ x + I(x**2) + z", table(), always="I(x**2)").n_models == 2


# The terms, heredity, and the predictors whose origin the models do not depend on.
CASES = [
    (["g:x", "k:x", "z"], True, "z"),
    (["g:h", "k:h", "x"], True, "xz"),
    (["g", "h", "g:h", "x", "k", "g:k"], False, "xz"),
    (["g", "x", "g:x", "z"], False, "z"),
    (["x", "I(x**2)", "I(x**3)", "h", "h:x", "z", "x:z"], True, "xz"),
]


@pytest.mark.filterwarnings("ignore:A term's columns depend")
@pytest.mark.parametrize("path", ["refitting", "kernel", "sampler"])
@pytest.mark.parametrize(("terms", "heredity", "movable"), CASES)
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6), prior=st.sampled_from(["g", "zellner-siow", "hyper-g"]))
def test_invariances(monkeypatch, terms, heredity, movable, path, seed, prior):
    rng, data = np.random.default_rng(seed), table(seed)
    options = {"heredity": heredity, "prior": prior}
    expected = br.average(formula(terms), data, **options)

    other = data.iloc[rng.permutation(len(data)), rng.permutation(data.shape[1])].copy()
    for name in "ghk":
        levels = sorted(set(data[name]))
        other[name] = other[name].map(dict(zip(levels, np.roll(levels, 1), strict=True)))
    for name in "xz":
        other[name] = (other[name] - 6 * (name in movable)) * rng.choice([-0.01, 30])
    turned = [":".join(rng.permutation(term.split(":"))) for term in terms[::-1]]
    with monkeypatch.context() as patch:
        if path == "kernel":
            patch.setattr(search, "KEEP_ALL", 0)
        if path == "sampler":
            options |= {"search": "mcmc", "draws": 2000, "seed": seed}
        found = br.average(formula(turned), other, **options)

    ours, theirs = (a.inclusion.rename(index=sort_name).sort_index() for a in (found, expected))
    error = 5 * ours["mcse"] if found.search == "mcmc" else 0
    assert np.all(abs(ours["posterior"] - theirs["posterior"]) <= error + 1e-6)
    ours, theirs = found.predict(other.loc[range(5)]), expected.predict(data[:5])
    error = 5 * found.accuracy["sets"].error if found.search == "mcmc" else 1e-6
    np.testing.assert_allclose([ours.mean, ours.sd], [theirs.mean, theirs.sd], atol=error)


def test_forced_terms_that_share_columns_leave_the_sampler_free():
    options = {"always": ["g:x", "k:x"], "search": "mcmc", "draws": 200}
    assert br.average("y ~ g:x + k:x + z + h", table(), **options).search == "mcmc"


def test_saturation_counts_the_columns_that_a_model_has():
    data = table().groupby(["g", "k"]).head(1)[:5]
    assert data.g.nunique() == 3
    average = br.average("y ~ g:x + k:x", data, prior="g")
    assert (average.n_models, average.n_saturated) == (3, 1)


def test_too_many_models_to_refit_are_refused(simulate):
    data = simulate(90, 24).join(table()[["g", "k", "x"]])
    with pytest.raises(br.BayesregError, match="use the search mcmc"):
        br.average("y ~ . - g - k - x + g:x + k:x", data, search="enumerate")


@pytest.mark.parametrize("name", ["shared", "unhereditary", "powers", "listed", "logistic"])
def test_averages_saved_earlier_keep_their_models_and_numbers(name, tmp_path):
    expected = json.loads((FILES / "v1-submodels.json").read_text())[name]
    loaded = br.load(FILES / f"v1-submodels-{name}.npz")
    br.save(loaded, tmp_path / "again.npz")
    for average in loaded, br.load(tmp_path / "again.npz"):
        np.testing.assert_allclose(average.inclusion[["prior", "posterior"]], expected["inclusion"])
        assert [list(terms) for terms in average.top_models["terms"]] == expected["terms"]
        np.testing.assert_allclose(average.top_models["log_evidence"], expected["log_evidence"])
        np.testing.assert_allclose(average.summary()["mean"], expected["mean"], atol=1e-12)
        assert name == "logistic" or "0.1.0" in average.cautions()[0]


def test_a_checkpoint_from_before_powers_had_heredity_resumes(tmp_path):
    expected = json.loads((FILES / "v1-submodels.json").read_text())["powers"]["inclusion"]
    data = br.load(FILES / "v1-submodels-powers.npz")._inner.design.frame
    path = shutil.copy(FILES / "v1-submodels-checkpoint.npz", tmp_path)
    for _ in range(2):
        with pytest.warns(br.BayesregWarning, match="0.1.0"):
            average = br.average("y ~ x + I(x**2) + z", data, checkpoint=path)
        np.testing.assert_allclose(average.inclusion[["prior", "posterior"]], expected, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"heredity": False}, {"always": "k:x"}])
def test_new_averages_and_their_models_survive_saving(tmp_path, options):
    data = table()
    average = br.average("y ~ g * h + g:x + k:x", data, **options)
    for result in average, average.model(["k:x"]), average.model(["g:h"]):
        br.save(result, tmp_path / "saved.npz", rows=False)
        loaded = br.load(tmp_path / "saved.npz")
        assert loaded.findings() == result.findings()
        np.testing.assert_array_equal(loaded.predict(data).mean, result.predict(data).mean)


def test_a_list_of_one_formula_is_its_fit():
    found, expected = br.average(["y ~ g:x + k:x"], table()), br.fit("y ~ g:x + k:x", table())
    pd.testing.assert_series_equal(found.coefficients, expected.coefficients)


@pytest.mark.parametrize("heredity", [False, "weak"])
@pytest.mark.parametrize("prior", ["normal(sigma=1, sd=2)", "nig(3, 2, 1)", "independent"])
def test_a_prior_on_each_coefficient_never_applies_to_other_contrasts(prior, heredity):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": list("ab") * 20, "h h": [1, 1, 2, 2] * 10, "y": rng.normal(size=40)})
    with pytest.raises(br.BayesregError, match="sum to zero") as refusal:
        br.average("y ~ g * C(`h h`)", rows, prior=prior, heredity=heredity)
    advised = "y ~ " + " * ".join(re.findall(r"C\(.*?\)", str(refusal.value)))
    average = br.average(advised, rows, prior=prior, heredity=heredity)
    full = average.top_models[average.top_models["terms"].map(len) == 3]["log_evidence"].item()
    assert full == pytest.approx(br.fit(advised, rows, prior=prior).log_evidence, abs=1e-8)
    with pytest.raises(br.BayesregError, match="sum to zero"):
        br.sensitivity(br.average("y ~ g * C(`h h`)", rows, heredity=heredity), priors=[prior])


@pytest.mark.parametrize(
    ("family", "terms"), [("gaussian", ""), ("gaussian", "+ (1 | g)"), ("poisson", "")]
)
def test_the_most_probable_model_may_have_no_coefficient(family, terms):
    y = [1, 0, 2, 1, 0, 1, 3, 0, 1, 2, 0, 1]
    table = pd.DataFrame({"x": np.linspace(-1, 1, 12), "y": y, "g": [*"abcdef"] * 2})
    with pytest.warns(br.BayesregWarning, match="no terms and no intercept"):
        average = br.average(f"y ~ 0 + x {terms}", table, prior="independent", family=family)
    share, alone = average.inclusion.at["x", "posterior"], average.best_model.summary()["mean"]
    assert share < 0.5
    assert average.summary()["mean"]["x"] == pytest.approx(share * alone["x"], abs=1e-3)
    assert average.predict(table).summary().notna().all(axis=None)
    with pytest.raises(br.BayesregError, match="nothing to fit"):
        average.model([])
