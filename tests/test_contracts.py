"""What every combination of a likelihood, terms and a prior owes."""

import json
import pickle
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._models.registry import as_prior, named_priors
from bayesreg._validation.pymc.sampler import PymcSampler
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.base import Twin

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

LIKELIHOODS = {
    "gaussian": "y",
    "binomial": "flag",
    "poisson": "count",
    "negative-binomial": "count",
    "gamma": "positive",
    "student": "y",
    "ordinal": "rating",
}
CENSORED = {"gaussian": "censored(y, left=y < 0)", "gamma": "censored(positive, right=a > 4)"}
CENSORED["student"] = CENSORED["gaussian"]
PRIORS = {"normal": "normal(sigma=1, sd=2)", "nig": "nig(a=3, b=2, scale=2)"}
TERMS = {"groups": " + (1 | group)", "ar1": " + ar1(time)", "censored": "", "controls": ""}
TERMS |= {
    "slopes": " + (time | group)",
    "smooth": " + s(time, period=12)",
    "spread": " + spread(time)",
}


def combination(family, prior, *terms):
    """Return the arguments of `fit`. The formula has {} for the predictors."""
    response = (CENSORED if "censored" in terms else LIKELIHOODS)[family]
    formula = f"{response} ~ {{}}" + "".join(TERMS[term] for term in terms)
    options = {"family": family, "formula": formula, "prior": PRIORS.get(prior, prior)}
    return options | ({"controls": "block"} if "controls" in terms else {})


# Each method comes first, and then enough more that every part meets the kinds of the others.
FIRST_CASES = [
    combination("gaussian", "g"),
    combination("gaussian", "independent"),
    combination("gaussian", "zellner-siow", "groups"),
    combination("binomial", "zellner-siow"),
    combination("poisson", "hyper-g", "groups"),
    {"method": "logistic", "formula": "flag ~ {}"},
]
CASES = [
    *FIRST_CASES,
    *(combination("gaussian", prior) for prior in ["zellner-siow", "hyper-g-n", "robust"]),
    *(combination("gaussian", prior) for prior in ["empirical-bayes", "normal", "nig", "flat"]),
    combination("gaussian", "independent(mean=0.2, sd=0.3, sigma=2)"),
    combination("gaussian", "anova"),
    combination("gaussian", "nig", "ar1"),
    combination("gaussian", "hyper-g", "controls"),
    combination("gaussian", "independent", "groups", "controls"),
    combination("poisson", "independent"),
    combination("negative-binomial", "g"),
    combination("gamma", "robust"),
    combination("binomial", "independent", "groups"),
    combination("negative-binomial", "zellner-siow", "controls"),
    combination("gamma", "g", "groups", "controls"),
    combination("student", "g"),
    combination("gaussian", "independent", "censored"),
    combination("gamma", "g", "censored"),
    combination("ordinal", "g"),
]


def cases(chosen):
    ids = ["-".join(map(str, example.values())) for example in chosen]
    return pytest.mark.parametrize("example", chosen, ids=ids)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 48))
    group, mean = np.tile(np.arange(6), 8), 0.8 * a + 0.25 * b
    return pd.DataFrame(
        {
            "a": 3 + a,
            "b": 2 * b,
            "c": c,
            "group": [f"g{j}" for j in group],
            "block": np.tile(["p", "q", "r", "s"], 12)[np.argsort(c)],
            "time": np.arange(48),
            "y": 1 + mean + rng.normal(size=6)[group] / 2 + rng.normal(size=48),
            "count": rng.poisson(np.exp(1 + mean / 2)),
            "positive": rng.gamma(4, np.exp(mean / 2)),
            "flag": (rng.logistic(size=48) < 1.5 * mean).astype(int),
            "rating": np.digitize(mean + rng.logistic(size=48), [-0.7, 0.7]),
        }
    )


def run(example, data, terms="a + b + c", average=False, **more):
    options = dict(example) | more
    formula = options.pop("formula", "y ~ {}").format(terms)
    if "method" in options:
        options["method"] += "-average" * average
        return br.classify(formula, data, **options)
    return (br.average if average else br.fit)(formula, data, **options)


def averaged(example, data, **more):
    if run(example, data).log_evidence is None:
        with pytest.raises(br.BayesregError, match="no evidence"):
            run(example, data, average=True)
        pytest.skip("a prior without an evidence cannot be averaged")
    return run(example, data, average=True, **more)


def room(result):
    """Return the error that the result admits to, in log evidence or in sds."""
    return 1e-7 + 6 * max(result.accuracy[key].error or 0 for key in ("log_evidence", "moments"))


def table_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "models.md").read_text(encoding="utf-8")
    head, _, *rows = [
        [cell.strip().replace("`", "") for cell in line.strip("|").split("|")]
        for line in page[page.index("| Prior |") :].split("\n\n")[0].splitlines()
    ]
    return [
        (p, dict(zip(head[1:], row[1:], strict=True))) for row in rows for p in row[0].split(", ")
    ]


@pytest.mark.parametrize(("prior", "row"), table_in_the_manual(), ids=lambda each: str(each)[:15])
def test_the_manuals_table_of_combinations_is_true(table, prior, row):
    assert {name for name, _ in table_in_the_manual()} == set(named_priors())
    for column, works in row.items():
        kind, *terms = column.split(", ")
        for family in ["gaussian"] if kind == "Gaussian" else list(LIKELIHOODS)[1:]:
            if works == "yes":
                fit = run(combination(family, prior, *terms), table, "a")
                assert np.isfinite(fit.summary()).all(axis=None), (family, column)
            else:
                with pytest.raises(br.BayesregError, match=r"Use|Leave it out"):
                    run(combination(family, prior, *terms), table, "a")


@cases(CASES)
def test_predictions_are_drawn_jointly(table, example):
    if "method" in example:
        pytest.skip("a classifier predicts probabilities")
    fit = run(example, table)
    new = table[:3].assign(a=[4.0, 4.0, 1.0], b=3.0, c=0.0, group=["new", "new", "g1"], block="p")
    new = new.assign(time=[50, 51, 49])
    for predicted in fit.predict(new), fit.predict_mean(new):
        draws = predicted.sample(6000)
        median = predicted.quantile(0.5)
        np.testing.assert_allclose(np.mean(draws <= median, 0), predicted.cdf(median), atol=0.03)
    # The first two rows have one mean, which they share with no noise between them.
    np.testing.assert_allclose(draws[:, 0], draws[:, 1])
    assert np.ptp(draws[:, 0]) > 0


def test_every_named_prior_has_an_example_and_a_short_form():
    shown = {type(as_prior(each["prior"])): each["prior"] for each in CASES if "prior" in each}
    assert set(named_priors().values()) <= set(shown)
    for prior in map(as_prior, shown.values()):
        assert as_prior(str(prior)) == prior
        assert prior.describe()


@cases(CASES)
def test_draws_moments_and_quantiles_are_of_one_posterior(table, example):
    fit = run(example, table)
    draws, marginals = fit.posterior.sample(20_000).to_numpy(), fit.marginals
    np.testing.assert_allclose((draws.mean(axis=0) - marginals.mean) / marginals.sd, 0, atol=0.04)
    scale = np.outer(marginals.sd, marginals.sd)
    np.testing.assert_allclose((np.cov(draws.T) - fit.posterior.cov) / scale, 0, atol=0.06)
    np.testing.assert_allclose(np.mean(draws < marginals.quantile(0.1), axis=0), 0.1, atol=0.01)
    np.testing.assert_allclose(marginals.cdf(marginals.quantile(0.1)), 0.1, atol=1e-4)
    gap = fit.contrast("a - b")
    assert gap.sd[0] == pytest.approx(np.std(draws[:, 1] - draws[:, 2]), rel=0.03)


@cases(CASES)
def test_an_average_is_the_sum_of_its_fits(table, example):
    average = averaged(example, table, model_prior="uniform")
    top = average.top_models
    fits = [run(example, table, " + ".join(terms) or "1") for terms in top["terms"]]
    evidence, allowed = np.array([fit.log_evidence for fit in fits]), room(average) + room(fits[0])
    assert len(fits) == average.n_models == 8
    assert average.log_evidence == pytest.approx(logsumexp(evidence) - np.log(8), abs=allowed)
    weights = np.exp(evidence - logsumexp(evidence))
    np.testing.assert_allclose(top["probability"], weights, atol=allowed)
    mean = weights @ [fit.coefficients.get("a", 0.0) for fit in fits]
    sd = average.summary().at["a", "sd"]
    assert average.coefficients["a"] == pytest.approx(mean, abs=(allowed + 1e-5) * sd)
    assert average.best_model.log_evidence == pytest.approx(evidence[0], abs=allowed)


@cases(FIRST_CASES)
def test_the_sampler_finds_what_enumeration_does(table, example):
    exact = averaged(example, table)
    sampled = run(example, table, average=True, search="mcmc", draws=1000).inclusion
    gap = (sampled["posterior"] - exact.inclusion["posterior"]).abs()
    assert (gap < 4.5 * sampled["mcse"] + room(exact)).all()
    assert sampled["mcse"].max() < 0.02


@cases(CASES)
def test_two_batches_equal_one(table, example):
    whole, grown = run(example, table), run(example, table[:30]).update(table[30:])
    gaps = (grown.summary() - whole.summary()).div(whole.summary()["sd"], axis=0)
    np.testing.assert_allclose(gaps[["mean", "sd"]], 0, atol=room(whole))


@cases(CASES)
def test_frequencies_equal_repeated_rows_or_are_refused(table, example):
    times = np.arange(len(table)) % 3 + 1
    try:
        counted = run(example, table.assign(times=times), frequencies="times")
    except br.BayesregError as error:
        if "frequenc" not in str(error).lower():
            raise
        return
    whole = run(example, table.loc[table.index.repeat(times)])
    gaps = (counted.summary() - whole.summary()).div(whole.summary()["sd"], axis=0)
    np.testing.assert_allclose(gaps[["mean", "sd"]], 0, atol=room(whole))


@cases(CASES)
@pytest.mark.parametrize("rows", [True, False])
def test_a_saved_result_is_the_same_result(table, tmp_path, example, rows):
    fit = run(example, table)
    for result in [fit] + [run(example, table, average=True) for _ in [0] if fit.log_evidence]:
        try:
            br.save(result, tmp_path / "saved.npz", rows=rows)
        except br.BayesregError:
            assert not rows, "only saving without the rows may be refused"
            continue
        loaded = br.load(tmp_path / "saved.npz")
        pd.testing.assert_frame_equal(loaded.summary(), result.summary(), rtol=1e-10)
        pd.testing.assert_frame_equal(loaded.top_models, result.top_models, rtol=1e-10)
        json.dumps(loaded.to_dict(), allow_nan=False)


@cases(CASES)
def test_a_result_can_be_sent_to_another_process(table, example):
    fit = run(example, table)
    expected = str(fit), fit.predict(table[:2])
    sent = pickle.loads(pickle.dumps(fit))
    assert str(sent) == expected[0]
    assert str(sent.predict(table[:2])) == str(expected[1])


@cases(FIRST_CASES)
def test_assessment_export_and_reports_take_it(table, tmp_path, example):
    fit = run(example, table)
    criteria = br.assess(fit, folds=3, bootstrap=None).criteria
    assert np.isfinite(criteria["cv_error"])
    tree = br.to_datatree(fit, draws=50)
    assert tree["log_likelihood"]["y"].shape == (4, 50, len(table))
    assert np.isfinite(tree["log_likelihood"]["y"]).all()
    result = run(example, table, average=True) if fit.log_evidence else fit
    page = br.report(result, tmp_path / "report.html", check=False, sensitivity=False).path
    assert "data:image/svg+xml" in page.read_text(encoding="utf-8")


# A twin may use the package's data, the validator, and these. All else is the closed form.
SHARED = ["_data", "_display", "_validation", "_core/errors.py", "_core/facade.py"]
# The priors are declarations, but for the densities of g, which the closed form integrates.
DECLARED = ["priors/_base.py", "priors/_logistic.py"]


@contextmanager
def closed_forms_rigged():
    """Raise on entering any function of the closed forms, under whatever name it was imported."""
    root = Path(br.__file__).parent
    allowed = [root / name for name in [*SHARED, *DECLARED]]
    assert all(path.exists() for path in allowed)
    root, allowed = str(root), tuple(map(str, allowed))

    def refuse(frame, event, argument):
        file = frame.f_code.co_filename
        if event == "call" and file.startswith(root) and not file.startswith(allowed):
            raise AssertionError(f"the closed form's {frame.f_code.co_qualname} was called")

    sys.setprofile(refuse)
    try:
        yield
    finally:
        sys.setprofile(None)


@cases(
    [
        *CASES,
        combination("gaussian", "g", "slopes"),
        combination("gaussian", "g", "smooth", "spread"),
    ]
)
def test_its_twin_is_built_with_the_closed_forms_rigged_to_raise(table, example, monkeypatch):
    fit = run(example, table)
    with pytest.raises(AssertionError, match="closed form"), closed_forms_rigged():
        fit.summary()
    models = inner(fit).analysis.model
    every = np.ones(len(models.design.encoder.names), bool)
    rng, models_have_evidence = np.random.default_rng(0), models.evidence_scale
    # Nor is the design's factor there to be read.
    twin = replace(twin_for(models), design=replace(models.design, _factor=None))
    assert len(twin.design.rows)  # encoded now, since a family vets the response
    # PyMC's density is the built model's, and compiling it would only take time.
    monkeypatch.setattr(PymcSampler, "log_density", lambda self, rows: 0.0)
    monkeypatch.setattr(PymcSampler, "log_density_given", lambda self, *arguments: 0.0)
    monkeypatch.setattr(Twin, "propose", lambda *arguments: None)  # the default only builds
    with closed_forms_rigged():
        if models_have_evidence:
            twin.propose(every[None], np.zeros(2, int), rng)
            twin.score(every[None], rng)
        assert "coefficients" in twin.build(every)
        twin.translation(every)
        with suppress(br.BayesregError):  # how a twin says that it lacks something optional
            twin.build_average(every[None], np.zeros(1))
