import contextlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._data.design.design import Design
from bayesreg._data.design.updating import extended
from bayesreg._storage import archive
from tests.storage.stored_numbers import numbers_of

FIXTURES = Path(__file__).parent / "files"
# What the release that wrote each file computed from it. Neither is ever made again.
STORED = json.loads((FIXTURES / "v2-numbers.json").read_text())
FORMULA = "y ~ poly(x0, 2) + bs(x1, df=4) + scale(x2) * group"
RESULTS = {
    "fit": lambda data: br.fit(FORMULA, data, weights="w", offset="x3", level=0.8),
    "flat": lambda data: br.fit("y ~ 0 + x0 + group", data, prior="flat"),
    "nig": lambda data: br.fit(
        "y ~ x0", data, prior=br.priors.NIG(2, 3, mean=[1, 0], cov=[[9, 1], [1, 2]])
    ),
    "average": lambda data: br.average(FORMULA, data, always="group", model_prior="bernoulli(0.3)"),
    "listed": lambda data: br.average(["y ~ x0", "y ~ poly(x0, 2) + group"], data),
    "submodel": lambda data: br.average(FORMULA, data).model(["group", "poly(x0, 2)"]),
    "sampled": lambda data: br.average("y ~ x0 + x1 + x2", data, search="mcmc", draws=500),
    "classifier": lambda data: br.classify("group ~ x0 + center(x1)", data),
}


@pytest.fixture(scope="module")
def data(simulate):
    return simulate(40, 4).assign(group=["None", "b"] * 20, w=np.linspace(1, 2, 40))


def predictions(result, new):
    predicted = result.predict(new)
    return predicted if isinstance(predicted, pd.DataFrame) else predicted.summary()


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("kind", RESULTS)
def test_predictions_are_identical_after_loading(data, tmp_path, kind, rows):
    result = RESULTS[kind](data)
    br.save(result, tmp_path / "saved.npz", rows=rows)
    loaded = br.load(tmp_path / "saved.npz")
    assert type(loaded) is type(result)
    pd.testing.assert_frame_equal(
        predictions(loaded, data[:5]), predictions(result, data[:5]), check_exact=True
    )
    pd.testing.assert_frame_equal(loaded.summary(), result.summary(), check_exact=True)
    assert loaded.findings() == result.findings()


def test_a_fit_saved_without_rows_still_updates(data, tmp_path):
    br.save(br.fit("y ~ x0 + group", data[:20]), tmp_path / "saved.npz", rows=False)
    loaded = br.load(tmp_path / "saved.npz")
    pd.testing.assert_frame_equal(
        loaded.update(data[20:]).summary(), br.fit("y ~ x0 + group", data).summary()
    )
    with pytest.raises(br.BayesregError, match="rows"):
        loaded.predict()


def test_own_functions_are_not_in_the_file(data, tmp_path):
    functions = {"bend": np.tanh}
    fit = br.fit("y ~ bend(x0)", data, functions=functions)
    br.save(fit, tmp_path / "saved.npz")
    with pytest.raises(br.BayesregError, match="bend"):
        br.load(tmp_path / "saved.npz")
    loaded = br.load(tmp_path / "saved.npz", functions=functions)
    np.testing.assert_array_equal(loaded.predict(data).mean, fit.predict(data).mean)


def test_files_of_every_format_version_still_open(data_dir):
    expected = json.loads((FIXTURES / "predictions.json").read_text())
    assert {name.split("-")[0] for name in expected} == {
        f"v{v + 1}" for v in range(archive.VERSION)
    }
    for name, case in expected.items():
        found = predictions(br.load(FIXTURES / name), pd.read_csv(data_dir / case["data"]).head(2))
        np.testing.assert_allclose(found, case["predictions"], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", STORED)
def test_every_kind_of_stored_result_keeps_its_numbers(name):
    case = STORED[name]
    found = numbers_of(br.load(FIXTURES / name), pd.DataFrame(case["new"]))
    recorded = dict(case["numbers"])
    if recorded.get("dispersion") == [[0, 0, 0, 0]]:  # 0.2.0 gave that for Gaussian noise
        del recorded["dispersion"]
    assert found.keys() == recorded.keys()
    for kind, numbers in recorded.items():
        expected = np.array(numbers, float)
        if "anova-groups" not in name:
            np.testing.assert_allclose(found[kind], expected, rtol=1e-6, atol=1e-9, err_msg=kind)
            continue
        # These were Monte Carlo estimates, with a stated standard error of 2.5e-4. Predictions, and
        # the ends of a hyperparameter's interval, rested on fewer points and stated 0.02 sd.
        unit = expected[:, 1:2] if expected.shape[1] == 4 else 1.0
        allowed = 4 * 2.5e-4 if kind in ("summary", "log_evidence", "inclusion") else 0.02
        np.testing.assert_allclose(found[kind] / unit, expected / unit, atol=allowed, err_msg=kind)


def test_never_over_the_data_and_never_in_part(data, tmp_path, monkeypatch):
    data.to_csv(tmp_path / "data.csv", index=False)
    fit = br.fit("y ~ x0", tmp_path / "data.csv")
    with pytest.raises(br.BayesregError, match="it is an input"):
        br.save(fit, tmp_path / "data.csv")
    (tmp_path / "saved.npz").write_text("earlier")

    def fill_the_disk(*args, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    with pytest.raises(br.BayesregError, match="No space"):
        br.save(fit, tmp_path / "saved.npz")
    assert (tmp_path / "saved.npz").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.fixture(scope="module")
def saved(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "average.npz"
    average = br.average("y ~ poly(x0, 2) + group", data, prior="g")
    br.save(average, path)
    return path, average.predict(data[:1]).mean


def rewritten(source, target, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        header = json.loads(old.read("header.json"))
        edit(header)
        for name in old.namelist():
            new.writestr(name, json.dumps(header) if name == "header.json" else old.read(name))
    return target


def test_a_newer_file_says_to_upgrade(saved, tmp_path):
    with pytest.raises(br.BayesregError, match="Upgrade"):
        br.load(rewritten(saved[0], tmp_path / "new.npz", lambda header: header.update(version=99)))


@settings(max_examples=200)
@given(st.data())
def test_damage_is_refused_or_harmless(saved, data, tmp_path, drawn):
    content = bytearray(saved[0].read_bytes())
    position = drawn.draw(st.integers(0, len(content) - 1))
    (tmp_path / "cut.npz").write_bytes(content[:position])
    with pytest.raises(br.BayesregError, match="truncated"):
        br.load(tmp_path / "cut.npz")
    content[position] ^= drawn.draw(st.integers(1, 255))
    (tmp_path / "flipped.npz").write_bytes(content)
    with contextlib.suppress(br.BayesregError):
        assert br.load(tmp_path / "flipped.npz").predict(data[:1]).mean == saved[1]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, True, -1, 0, 2, 1e300, 10**30, "", "y ~ exit()", [], [[]], {}]),
)
def test_any_header_gives_a_result_or_a_clear_error(saved, data, tmp_path, position, value):
    def edit(header):
        found = list(places(header))
        node, key = found[position % len(found)]
        node[key] = value

    with contextlib.suppress(br.BayesregError):
        assert (
            len(br.load(rewritten(saved[0], tmp_path / "edited.npz", edit)).predict(data[:1]).mean)
            == 1
        )


def test_a_classifier_keeps_its_rule(data, tmp_path):
    rule = {"loss": {"b": {"None": 3}, "None": {"b": 1}}, "reject_cost": 0.5}
    br.save(br.classify("group ~ x0", data, **rule), tmp_path / "saved.npz")
    loaded, plain = br.load(tmp_path / "saved.npz"), br.classify("group ~ x0", data)
    assert loaded.decide(data).to_dict() == plain.decide(data, **rule).to_dict()
    assert loaded.decide(data).to_dict() != plain.decide(data).to_dict()
    overridden = plain.decide(data, loss=rule["loss"], reject_below=0.55)
    assert loaded.decide(data, reject_below=0.55).to_dict() == overridden.to_dict()
    assert loaded.findings() == plain.findings()


@pytest.fixture(scope="module")
def panel(data):
    firm, month = np.divmod(np.arange(40), 8)
    dates = pd.date_range("2020-01-01", periods=8, freq="BME")[month].astype(str)
    return data.assign(firm=[f"firm {j}" for j in firm], date=dates)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "formula", ["y ~ lag(x0, 1, date, firm)", "y ~ lag(x0) + ar1(series=firm)", "y ~ (1 | firm)"]
)
def test_any_header_of_dependent_rows_gives_a_result_or_a_clear_error(formula, panel):
    design = br.fit(formula, panel[:24])._inner.design
    meta, arrays = design.to_state(rows=True)
    parts = {key: meta[key] for key in ("timeline", "rows", "columns")}
    for node, key in list(places(parts)):
        if isinstance(key, int) and key and len(node) > 7:  # more of the same
            continue
        right = node[key]
        for node[key] in [None, True, -1, 1e300, 10**30, "a", [], [["a"]], {}]:
            with contextlib.suppress(br.BayesregError):
                loaded = Design.from_state(meta | parts, arrays)
                assert len(loaded.encode(panel[23:26])) == 3
                assert extended(loaded, panel[24:]).summary.n > design.summary.n
        node[key] = right


def test_a_list_as_a_series_label_is_damage(tmp_path):
    def edit(header):
        (rows,) = header["design"]["timeline"]["past"].values()
        rows["series"][0] = ["s308"]

    with pytest.raises(br.BayesregError, match="damaged"):
        br.load(rewritten(FIXTURES / "v2-fit-lag-panel.npz", tmp_path / "edited.npz", edit))


def test_a_lag_is_not_saved_without_rows(panel, tmp_path):
    with pytest.raises(br.BayesregError, match="without its rows"):
        br.save(br.fit("y ~ lag(y, 1, date, firm)", panel), tmp_path / "fit.npz", rows=False)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("formula", ["y ~ x0 + group", "y ~ lag(x0, 1, date, firm)"])
def test_no_label_that_the_formula_does_not_use_is_saved(panel, formula, rows, tmp_path):
    data = panel.rename(index="secret {}".format)
    data["group"] = pd.Categorical(data["group"], ["None", "b", "secret"])
    br.save(br.fit(formula, data), tmp_path / "fit.npz", rows=rows or "lag" in formula)
    assert b"secret" not in (tmp_path / "fit.npz").read_bytes()


def test_a_named_index_of_numbers_is_not_saved(data, tmp_path):
    fit = br.fit("y ~ x0", data.set_index(pd.Index(range(7000, 7040), name="patient")))
    br.save(fit, tmp_path / "fit.npz")
    assert br.load(tmp_path / "fit.npz").predict().summary().index.tolist() == list(range(40))


def test_an_old_lag_takes_later_rows_but_refuses_earlier_ones():
    old = br.load(FIXTURES / "v2-fit-lag-without-rows.npz")
    assert old.update({"year": [1973, 1974], "level": [579.0, 580.0]}).n == old.n + 2
    with pytest.raises(br.BayesregError, match="Fit all the rows together"):
        old.update({"year": [1873, 1874], "level": [579.0, 580.0]})
