import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._classification.settings import INTEGRATED, METHODS
from bayesreg._data.design.design import Design
from bayesreg._storage.classifiers import classifier_from_state, classifier_state

FORMULA = "type ~ glu + bmi + age"
every_method = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize(
    ("name", "method"), [("logistic", "logistic-ml"), ("lda", "lda"), ("qda", "qda")]
)
def test_reference_values_from_r(reference_dir, data_dir, name, method):
    case = json.loads((reference_dir / "classification.json").read_text())
    expected = case["expected"][name]
    fit = br.classify(case["formula"], data_dir.parent / case["train"], method=method)
    made = fit.decide(data_dir.parent / case["test"])
    first = made.probabilities[expected["class"]][:5]
    np.testing.assert_allclose(first, expected["first_probabilities"], rtol=1e-8)
    assert made.error_rate * 332 == pytest.approx(expected["errors"])


@pytest.mark.parametrize("labels", [(False, True), (0, 1), (-1, 1), (0.0, 1.0), ("ill?", "ill!")])
def test_labels_of_any_kind_from_a_frame_or_a_file(pima, labels, tmp_path):
    data = pima.assign(type=pima["type"].map(dict(zip(["No", "Yes"], labels, strict=True))))
    data.to_csv(tmp_path / "data.csv", index=False)
    plain = pima if labels[0] < labels[1] else pima.replace({"type": {"No": "no"}})  # now second
    (other,) = set(plain["type"]) - {"Yes"}
    expected = br.classify(FORMULA, plain).decide(loss={"Yes": {other: 5}, other: {"Yes": 1}})
    no, yes = map(str, labels)
    for source in [data, tmp_path / "data.csv"]:
        made = br.classify(FORMULA, source).decide(source, loss={yes: {no: 5}, no: {yes: 1}})
        np.testing.assert_allclose(
            made.probabilities.iloc[:, sorted(labels).index(labels[1])],
            expected.probabilities["Yes"],
        )
        assert made.mean_loss == expected.mean_loss
        for row in json.loads(json.dumps(made.to_dict(), allow_nan=False))["predictions"]:
            assert row["decision"] in row["probabilities"]


@every_method
def test_frequencies_equal_repeated_rows_and_two_batches_equal_one(pima, pima_test, method):
    counts = np.arange(200) % 4
    repeated = pima.loc[pima.index.repeat(counts)]
    whole = br.classify(FORMULA, repeated, method=method)
    counted = br.classify(FORMULA, pima.assign(f=counts), method=method, frequencies="f")
    updated = br.classify(FORMULA, repeated[:100], method=method).update(repeated[100:])
    for other in counted, updated:
        np.testing.assert_allclose(other.predict(pima_test), whole.predict(pima_test), rtol=1e-8)
        np.testing.assert_allclose(other.summary(), whole.summary(), rtol=1e-6)
        assert other.log_evidence == pytest.approx(whole.log_evidence)
        assert other.decide().confusion.equals(whole.decide().confusion)
    assert counted.decide(pima.assign(f=counts)).confusion.equals(whole.decide().confusion)


@given(st.sampled_from(list(METHODS)), st.integers(-9, 9), st.integers(-(10**6), 10**6))
def test_units_and_origin_change_no_probability(pima, method, power, shift):
    moved = pima.assign(glu=(pima["glu"] + shift) * 10.0**power)
    one, other = (br.classify(FORMULA, data, method=method).predict() for data in (pima, moved))
    # Rounding can change which of a sampled posterior's points stand for the rest.
    np.testing.assert_allclose(one, other, atol=1e-4 if method in INTEGRATED else 1e-8)


def reloaded(fit, meta=None, arrays=None):
    design = Design.from_state(*fit._inner.design.to_state(rows=False))
    saved_meta, saved_arrays = classifier_state(fit._inner, rows=False)
    saved_meta = json.loads(json.dumps(saved_meta, allow_nan=False))
    changed = saved_meta | (meta or {}), saved_arrays | (arrays or {})
    return br.Classifier(classifier_from_state(design, *changed))


@every_method
def test_the_state_gives_identical_answers_without_the_rows(pima, pima_test, method):
    options = {
        "logistic": {"prior": "normal(sd={'glu': 0.1}, intercept_sd=10)"},
        "logistic-average": {"model_prior": "bernoulli(0.2)", "always": "glu"},
        "qda-bayes": {"class_priors": {"No": 0.9, "Yes": 0.1}, "prior": "niw(2, 9)"},
    }.get(method, {})
    fit = br.classify("type ~ glu + poly(age, 2) + log(ped)", pima, method=method, **options)
    loaded = reloaded(fit)
    assert loaded.predict(pima_test).equals(fit.predict(pima_test))
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(fit.to_dict())
    assert repr(loaded) == repr(fit)
    with pytest.raises(br.BayesregError, match="saved without them"):
        loaded.update(pima)


@pytest.mark.parametrize("method", ["logistic-average", "qda-bayes"])
def test_a_damaged_state_is_refused(pima, method):
    fit = br.classify(FORMULA, pima, method=method)
    meta, arrays = classifier_state(fit._inner, rows=False)
    for name, values in arrays.items():
        with pytest.raises(br.BayesregError, match="damaged"):
            reloaded(fit, arrays={name: np.asarray(values)[None, None].repeat(2, 0)})
        if not name.endswith(("likelihood", "likelihoods")):  # separated classes have no maximum
            with pytest.raises(br.BayesregError, match="damaged"):
                reloaded(fit, arrays={name: values * np.nan})
    for name in meta.keys() - {"listed", "corrected"}:
        with pytest.raises(br.BayesregError):
            reloaded(fit, meta={name: 7.5})


def test_new_rows_line_up_whatever_is_missing(pima):
    fit, new = br.classify(FORMULA, pima), pima[:4].copy()
    new.loc[1, "glu"], new.loc[2, "type"] = np.nan, None
    with pytest.warns(br.BayesregWarning, match="missing value in glu"):
        made = fit.decide(new)
    assert made.decision.isna().tolist() == [False, True, False, False]
    assert made.confusion.sum(axis=None) == 2
    assert made.to_dict()["predictions"][1]["probabilities"] == {"No": None, "Yes": None}
    with pytest.warns(br.BayesregWarning, match="not scored"):
        assert fit.decide(pima.assign(type="unknown")).decision.notna().all()
    for blind in pima.drop(columns="type"), pima.assign(type=np.nan):
        assert list(fit.decide(blind).tables()) == ["decisions"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(glu > 0) ~ bmi", {}, "only one class, True"),
        ("npreg ~ bmi", {}, "takes two classes, but npreg has 15.*lda"),
        ("I(ped + glu / 7 + bmi) ~ age", {"method": "lda"}, "too many to be classes"),
        ("type ~ 1", {"method": "qda"}, "at least one predictor"),
        (FORMULA, {"method": "lsa"}, "Did you mean 'lda'"),
        (FORMULA, {"weights": "bp"}, "use frequencies"),
        (FORMULA, {"method": "lda", "offset": "bp"}, "offset is added to the log odds"),
        (FORMULA, {"class_priors": "equal"}, "class_priors is for lda"),
        (FORMULA, {"method": "lda", "class_priors": {"No": 0.5, "yes": 0.5}}, "Unknown class"),
        (FORMULA, {"method": "lda", "class_priors": {"No": 1}}, "no probability for 'Yes'"),
        (FORMULA, {"method": "lda", "class_priors": {"No": 1, "Yes": 1}}, "sum to 1"),
        (FORMULA, {"method": "lda", "class_priors": [0.5, 0.5]}, "a dict with a probability"),
        (FORMULA, {"method": "qda", "prior": "niw"}, "takes no prior.*qda-bayes"),
        (FORMULA, {"method": "qda-bayes", "prior": "niw(df=4)"}, "df must exceed 4"),
        (FORMULA, {"prior": "g"}, "Unknown logistic prior"),
        (FORMULA, {"prior": "normal(sd=0)"}, "sd must lie between"),
        (FORMULA, {"prior": br.priors.Flat()}, "for regression"),
        (FORMULA, {"max_size": 2}, "logistic-average"),
        ([FORMULA, "type ~ glu"], {}, "logistic-average"),
        ([FORMULA, "type ~ 0 + glu"], {"method": "logistic-average"}, "have an intercept, or none"),
    ],
)
def test_bad_input_gets_a_clear_error(pima, formula, options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.classify(formula, pima, **options)


def test_calls_that_a_method_lacks_name_one_that_has_them(pima):
    with pytest.raises(br.BayesregError, match="Use lda, qda or qda-bayes"):
        br.classify(FORMULA, pima).sample()
    with pytest.raises(br.BayesregError, match="Use logistic-average"):
        _ = br.classify(FORMULA, pima, method="lda").inclusion


def test_fit_points_a_text_response_to_classify(pima):
    with pytest.raises(br.BayesregError, match="use classify"):
        br.fit(FORMULA, pima)


def test_assess_and_compare_take_classifiers(pima):
    fits = [br.classify(f, pima, method="logistic-ml") for f in [FORMULA, "type ~ bp"]]
    record = br.assess(fits[0]).to_dict()
    deviance = 200 * fits[0].decide().deviance
    assert record["aic"] == pytest.approx(deviance + 2 * 4)
    assert record["bic"] == pytest.approx(deviance + np.log(200) * 4)
    assert br.compare(fits).table["aic"].iloc[0] == pytest.approx(record["aic"])


def test_classifying_loads_no_heavy_library(data_dir):
    script = (
        "import sys, bayesreg as br; "
        "[repr(br.classify('type ~ .', sys.argv[1], method=m)) for m in ('logistic', 'qda-bayes')];"
        "print([m for m in ('pymc', 'numba', 'matplotlib', 'sklearn') if m in sys.modules])"
    )
    command = [sys.executable, "-c", script, data_dir / "pima_train.csv"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


def test_results_share_no_memory_with_what_they_hand_out(pima):
    fit = br.classify(FORMULA, pima, method="logistic-average")
    before = fit.to_dict()
    for table in fit.inclusion, fit.summary(), pd.DataFrame(fit.coefficients):
        table.iloc[:] = 0.0
    assert fit.to_dict() == before


def test_a_measurement_is_not_taken_for_a_hundred_classes(pima):
    with pytest.raises(br.BayesregError, match="use fit"):
        br.classify("bmi ~ glu", pima, method="lda")
    halves = pima.assign(grade=(pima["age"] > 30) + 0.5)
    assert br.classify("grade ~ glu", halves, method="lda").classes == (0.5, 1.5)


def test_a_missing_formula_is_not_blamed_on_averaging(pima):
    with pytest.raises(br.BayesregError, match="formula") as raised:
        br.classify(None, pima)
    assert "averaging" not in str(raised.value)


@pytest.mark.parametrize("method", ["logistic", "lda"])
def test_a_code_for_a_missing_value_is_refused_and_dropped_rows_are_a_caution(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 5, 60), "y": rng.integers(2, size=60)})
    assert br.classify("y ~ x", table, method=method).cautions() == []
    table.loc[:14, "x"] = -999
    with pytest.raises(br.BayesregError, match="'x' holds -999 in 15 rows"):
        br.classify("y ~ x", table, method=method)
    fit = br.classify("y ~ x", br.Source(table, missing=["-999"]), method=method)
    assert (fit.n, fit.cautions()[0].code) == (45, "dropped-rows")


def test_labelled_codes_in_a_column_of_numbers_are_refused_if_far_and_else_pointed_out(tmp_path):
    def classified(code):
        table = pd.DataFrame({"x": [*range(1, 20), code], "y": [0.0, 1.0] * 10})
        labels = {"x": {code: "Refused"}}
        pyreadstat.write_sav(table, tmp_path / "a.sav", variable_value_labels=labels)
        return br.classify("y ~ x", tmp_path / "a.sav")

    with pytest.raises(br.BayesregError, match=r"98 \(Refused\)"):
        classified(98.0)
    assert any("20 (Refused)" in caution for caution in classified(20.0).cautions())
