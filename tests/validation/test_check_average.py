"""The check tests all that an average holds, and rejects it once an error is planted."""

from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import expit, logit

import bayesreg as br
from bayesreg._averaging.space import building
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._core.facade import inner
from bayesreg._models.exact.from_factor import FromFactor
from bayesreg._models.results import ModelScores
from bayesreg._validation.checks import average as module
from bayesreg._validation.claims.result import Validation, Workings
from bayesreg._validation.claims.second_look import confirmed
from bayesreg._validation.twins import importance, twin_for
from bayesreg._validation.twins.base import Twin
from bayesreg._validation.twins.choices import Choices, sum_listed, sum_prior

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

FORMULA = "y ~ a * b + c + d + e + f"
SAMPLING = {"draws": 1500, "chains": 2, "seed": 0}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(4), 40
    frame = pd.DataFrame(rng.normal(1, 1, (n, 6)), columns=[*"abcdeo"])
    frame["b"] += frame["a"]
    y = 1 + 0.4 * frame["a"] + 0.3 * frame["c"] + 0.2 * frame["d"] + rng.normal(size=n)
    return frame.assign(y=y, w=rng.uniform(1, 4, n), f=[*"uvw"] * 13 + ["u"], k=[1, 3] * 20)


def average(data, formula=FORMULA, **options):
    return br.average(formula, data, **{"prior": "hyper-g"} | options)


def whole(result):
    """Return the comparisons of the whole average, without sampling its best model."""

    def look(draws, seed):
        sampling = SAMPLING | {"draws": draws, "seed": seed}
        return module.check_average(Validation(Workings("", ())), inner(result), sampling)[0]

    return confirmed(look, SAMPLING["draws"], SAMPLING["seed"])


def failed(found):
    assert found.verdict == "disagree"
    return set(found.comparisons.query("outcome == 'fail'")["statistic"])


def with_sums(result, weighting="exact", **changes):
    searched = inner(result).searched
    sums = {weighting: replace(getattr(searched, weighting), **changes)}
    return br.Average(replace(inner(result), searched=replace(searched, **sums)))


def moved(log_odds, by=0.03):
    """Move the most doubtful term's probability."""
    return logit(expit(log_odds) + by * (np.abs(log_odds) == np.abs(log_odds).min()))


@pytest.fixture
def by_chains(monkeypatch):
    monkeypatch.setattr(module, "MOST_LISTED", 1)


def test_everything_that_an_average_prints_is_compared(data):
    found = br.check(average(data), **SAMPLING)
    assert found.verdict == "agree"
    quantities = {"a:b", "size 3", "averaged coefficients[a]", "averaged predicted y[0]"}
    assert quantities | {"averaged sigma"} <= set(found.comparisons["quantity"])
    for statistic in "inclusion probability", "total log evidence", "model prior", "BIC weight":
        assert found.detectable[statistic] < 1e-4
    assert "80 models, which is all of them, from PyMC's log density" in " ".join(found.findings())


@pytest.mark.parametrize(
    "options",
    [
        {"prior": "robust", "weights": "w", "frequencies": "k", "offset": "o", "always": "a:b"},
        {"prior": "hyper-g-n", "heredity": False, "max_size": 3, "model_prior": "bernoulli(0.2)"},
        {"prior": "empirical-bayes", "formula": "y ~ f + a:f + c"},
        {"prior": "nig(3, 2, 2, mean=0.3)", "formula": ["y ~ a", "y ~ 0 + a + f", "y ~ 1"]},
        {"prior": "nig(3, 2, 2)", "formula": "y ~ 0 + a + b + I(a - b)"},
        {"search": "mcmc"},
    ],
    ids=str,
)
def test_right_averages_agree(data, options):
    assert whole(average(data, **options)).verdict == "agree"


@pytest.mark.parametrize(
    "options",
    [
        {"heredity": "weak", "together": ["c + d"], "model_prior": "size(mean=2)", "always": "e"},
        {"together": ["a + f"], "max_size": 3, "model_prior": "dilution", "weights": "w"},
        {"heredity": "weak", "model_prior": "size([1, 0, 2, 1])"},
    ],
    ids=str,
)
@pytest.mark.parametrize("chains", [False, True])
def test_groups_weak_heredity_and_priors_on_size_agree(data, options, chains, request):
    if chains:
        request.getfixturevalue("by_chains")
    assert whole(average(data, **options)).verdict == "agree"


def test_the_kernels_enumeration_agrees(data, tmp_path):
    assert whole(average(data, checkpoint=tmp_path / "sums.npz")).verdict == "agree"


def test_saturated_models_and_a_response_far_from_zero_agree(data):
    assert whole(average(data.head(7), "y ~ a + b + c + d + e + f")).verdict == "agree"
    assert whole(average(data.assign(y=data["y"] + 1e8))).verdict == "agree"


@pytest.mark.parametrize("search", ["enumerate", "mcmc"])
@pytest.mark.parametrize("chains", [False, True])
def test_an_inclusion_probability_off_by_003_disagrees(data, search, chains, request):
    if chains:
        request.getfixturevalue("by_chains")
    right = average(data, search=search)
    found = whole(right)
    assert found.verdict == "agree"
    assert found.detectable["inclusion probability"] < 0.03
    wrong = with_sums(right, log_odds=moved(inner(right).searched.exact.log_odds))
    assert "inclusion probability" in failed(whole(wrong))


def test_a_saved_file_whose_inclusion_probability_was_moved_disagrees(data, tmp_path):
    br.save(average(data), path := tmp_path / "average.npz")
    assert br.check(br.load(path), **SAMPLING).verdict == "agree"
    with ZipFile(path) as saved:
        members = {name: saved.read(name) for name in saved.namelist()}
    with ZipFile(path, "w") as changed:
        for name, content in members.items():
            with changed.open(name, "w") as member:
                if "exact" in name and "log_odds" in name:
                    np.save(member, moved(np.load(BytesIO(content))))
                else:
                    member.write(content)
    found = br.check(br.load(path), **SAMPLING)
    assert "inclusion probability" in failed(found)
    assert "The inclusion probability of" in " ".join(found.findings())


@pytest.mark.parametrize("chains", [False, True])
def test_a_chunk_left_out_of_the_enumeration_disagrees(data, monkeypatch, chains, request):
    every = Subsets.every_model
    with monkeypatch.context() as patch:
        patch.setattr(Subsets, "every_model", lambda s: (m := every(s))[~(m[:, 3] & m[:, 4])])
        wrong = average(data)
    if chains:
        request.getfixturevalue("by_chains")
    assert {"inclusion probability", "total log evidence"} <= failed(whole(wrong))


@pytest.mark.parametrize("chains", [False, True])
def test_a_model_prior_not_renormalised_under_heredity_disagrees(
    data, monkeypatch, chains, request
):
    right = building.sum_prior

    def unconstrained(space):
        free = right(replace(space, parents=((),) * len(space.terms)))
        return replace(right(space), log_total=free.log_total)

    monkeypatch.setattr(building, "sum_prior", unconstrained)
    if chains:
        request.getfixturevalue("by_chains")
    assert {"model prior", "total log evidence"} <= failed(whole(average(data)))


def without_between(result):
    """Leave the spread of the models' means out of the covariance."""
    right = inner(result)
    within = np.zeros_like(right.posterior.moments.covariance)
    for part, weights in right.posterior.parts:
        for columns, _, root, weight in zip(*part.moments(), weights, strict=True):
            within[np.ix_(columns, columns)] += weight * root @ root.T
    searched = replace(right.searched, moments=replace(right.posterior.moments, covariance=within))
    return br.Average(replace(right, searched=searched))


def test_an_averaged_sd_without_its_between_model_part_disagrees(data):
    assert failed(whole(without_between(average(data)))) == {"sd"}


def test_a_wrong_probability_of_sign_disagrees(data):
    wrong = average(data)
    inner(wrong).signs.loc["d", "positive"] += 0.03
    assert failed(whole(wrong)) == {"sign probability"}


def test_wrong_bic_weights_and_a_wrong_order_disagree(data):
    right = average(data)
    searched = inner(right).searched
    wrong = with_sums(right, "bic", log_odds=moved(searched.bic.log_odds))
    assert failed(whole(wrong)) == {"BIC weight"}
    assert failed(whole(with_sums(right, top=searched.exact.top[1:]))) == {"model probability"}


@pytest.mark.parametrize("chains", [False, True])
def test_a_closed_form_that_is_wrong_only_in_large_models_disagrees(
    data, monkeypatch, chains, request
):
    right = FromFactor.score

    def wrong(self, columns):
        scores = right(self, columns)
        return scores._replace(log_evidence=scores.log_evidence + 0.05 * (columns.sum(axis=1) > 6))

    monkeypatch.setattr(FromFactor, "score", wrong)
    if chains:
        request.getfixturevalue("by_chains")
    assert "log evidence" in failed(whole(average(data)))


def test_hills_with_student_noise_agrees_alone_and_averaged():
    formula, hills = "time ~ dist + climb", br.dataset("hills")
    assert br.check(br.fit(formula, hills, family="student"), **SAMPLING).verdict == "agree"
    found = whole(br.average(formula, hills, family="student"))
    assert found.verdict == "agree"
    assert "averaged nu" in set(found.comparisons["quantity"])
    assert "from bayesreg's own BIC" in " ".join(found.findings())


@pytest.mark.parametrize(
    ("response", "family", "k"),
    [("censored(seen, right=seen >= 2.5)", "gaussian", None), ("rating", "ordinal", "k")],
    ids=["censored", "ordinal"],
)
def test_censored_and_ordinal_averages_agree(data, response, family, k):
    table = data.assign(seen=data["y"].clip(upper=2.5), rating=np.digitize(data["y"], [1.3, 2.3]))
    found = whole(
        br.average(f"{response} ~ a + c + d", table, family=family, always="a", frequencies=k)
    )
    assert found.verdict == "agree"
    weighed = set(found.comparisons.query("detail == 'by importance sampling'")["quantity"])
    assert {"the average"} < weighed
    assert "each weighted by PyMC's log density" in " ".join(found.findings())


def test_uneven_weights_give_way_to_bridge_sampling_and_it_says_so(data, monkeypatch):
    monkeypatch.setattr(Twin, "exact", False)
    monkeypatch.setattr(Twin, "score", lambda *arguments: None)
    monkeypatch.setattr(importance, "_LEAST", 1.0)
    found = whole(average(data, "y ~ a + c", always="a"))
    assert found.verdict == "agree"
    assert (found.comparisons["detail"] == "by bridge sampling").sum() == 2
    assert "Those draws are bayesreg's own" in " ".join(found.findings())


def test_a_sample_of_the_rarer_models_stands_for_them_within_the_stated_error():
    rng, gaps = np.random.default_rng(0), []
    picks = rng.geometric(0.01, (5000, 1))
    for _ in range(200):
        fewer, error = module._thinned(picks, 60, rng)
        assert len(np.unique(fewer)) <= 60
        gaps.append(np.mean(fewer > 90) - np.mean(picks > 90))
    assert abs(np.mean(gaps)) < 4 * error / np.sqrt(200)
    assert error / 2 < np.std(gaps) < error


@pytest.fixture(scope="module", params=["structured", "family"])
def analyse(request):
    """Return a function that averages four models, all of which have one compiled twin."""
    rng, n = np.random.default_rng(5), 48
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=[*"abc"])
    frame = frame.assign(t=range(n), g=[*"uvwx"] * 12)
    signal = 0.5 * frame["a"] + 0.2 * frame["b"]
    if request.param == "family":
        counts = frame.assign(y=rng.poisson(np.exp(1 + signal + 0.1 * frame["b"])))
        return lambda: average(counts, "y ~ a + b + c", always="a", prior="g", family="poisson")
    # So persistent a noise tells a fresh prediction from one that knows its neighbours.
    noise = lfilter([1], [1, -0.8], rng.normal(size=n) / 2) + np.tile(rng.normal(size=4), 12)
    series = frame.assign(y=signal + noise)
    return lambda: average(series, "y ~ a + b + c + (1 | g) + ar1(t)", always="a", prior="g")


@pytest.fixture(scope="module")
def other(analyse):
    return analyse()


def test_other_classes_are_checked_whole_and_against_fresh_noise(other):
    found = whole(other)
    assert found.verdict == "agree"
    passed = found.comparisons.query("outcome == 'pass'")
    assert {"including b", "averaged predicted y[0]"} <= set(passed["quantity"])
    assert {"BIC", "BIC weight", "sign probability", "sd"} <= set(passed["statistic"])
    assert found.detectable["inclusion probability"] < 0.03
    findings = " ".join(found.findings())
    assert "each weighted by PyMC's log density" in findings
    assert "Not compared: summaries given inclusion" in findings
    assert "bayesreg's own" not in findings


def test_errors_planted_in_the_sums_of_other_classes_disagree(other):
    wrong = other
    for weighting in "exact", "bic":
        log_odds = moved(getattr(inner(other).searched, weighting).log_odds)
        wrong = with_sums(wrong, weighting, log_odds=log_odds)
    assert {"inclusion probability", "BIC weight", "sd"} <= failed(whole(without_between(wrong)))


def test_scores_of_other_classes_that_are_wrong_but_consistent_disagree(
    analyse, other, monkeypatch
):
    kind = type(inner(other).model)
    right = kind.score

    def wrong(self, columns):
        evidence, likelihood, *others = right(self, columns)
        return ModelScores(
            evidence + 0.3 * columns[:, 2], likelihood + 0.01 * columns[:, 2], *others
        )

    monkeypatch.setattr(kind, "score", wrong)
    assert {"log evidence", "BIC", "BIC weight"} <= failed(whole(analyse()))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("I(y > 1.8) ~ a + c", {"family": "binomial"}),
        ("I(a > 1) ~ a + c", {"family": "binomial"}),  # separated
        ("k ~ a + c", {"family": "negative-binomial", "frequencies": "k"}),  # underdispersed
        ("I(round(exp(y))) ~ a + c", {"family": "negative-binomial", "offset": "o"}),
        ("I(100 + y) ~ a + c", {"family": "gamma"}),
        ("y ~ a + (c || f)", {"weights": "w"}),
        ("y ~ a + c", {"controls": "f"}),
        ("y ~ a + f", {"prior": "anova", "frequencies": "k", "weights": "w"}),
        ("y ~ a + (c | f) + ar1()", {"controls": "d"}),
    ],
    ids=str,
)
def test_the_twins_find_the_same_greatest_likelihoods(data, formula, options):
    result = inner(average(data, formula, **{"prior": "g"} | options))
    models, columns = result.model, result.every_model()[0]
    found, claimed = twin_for(models).score(columns, None), models.score(columns)
    np.testing.assert_allclose(found.bic(40), claimed.bic(40), atol=1e-6, rtol=0)


def test_sigmas_interval_agrees_when_few_models_share_many_draws(data):
    """Each model's draws of σ once fell on one grid, which moved the shares beyond the ends."""
    result = inner(average(data, "y ~ a", prior="independent", always="a"))
    sampling = SAMPLING | {"draws": 10_000}
    found, drawn = module.check_average(Validation(Workings("", ())), result, sampling)
    assert found.verdict == "agree"
    assert len(np.unique(drawn.values["sigma"])) == drawn.weights.size


def test_matched_bayes_factors_are_compared(data, monkeypatch):
    monkeypatch.setattr("bayesreg._averaging.averaged.Anova", object)
    result = average(data)
    found = whole(result)
    assert found.verdict == "agree"
    assert found.comparisons["quantity"].str.contains("across matched models").sum() == 7
    inner(result).matched_log_factors[0] += 0.01
    assert failed(whole(result)) == {"log Bayes factor"}


@given(
    st.sampled_from(["y ~ a * b * f + c", "y ~ a + I(a**2) + f + c + d + e"]),
    st.sampled_from([6, 8, 40]),
    st.sampled_from(["uniform", "beta-binomial(2, 5)", "bernoulli(0.2)"]),
    st.sampled_from([{}, {"always": "a"}, {"max_size": 3}, {"always": "f", "max_size": 4}]),
)
def test_the_prior_counted_by_size_is_the_prior_listed(data, formula, rows, prior, rules):
    result = average(data.head(rows), formula, prior="nig(3, 2, 1)", model_prior=prior, **rules)
    choices = Choices.of(inner(result))
    models, counted = choices.every_model(), sum_prior(choices)
    assert len(models) == result.n_models
    if counted is None:
        assert choices.design.encoder.recodes
        return
    listed = sum_listed(choices, models, choices.log_weight(models))
    assert counted.log_total == pytest.approx(listed.log_total)
    np.testing.assert_allclose(counted.sizes, listed.sizes, atol=1e-12)
    np.testing.assert_allclose(expit(counted.log_odds), expit(listed.log_odds), atol=1e-12)
