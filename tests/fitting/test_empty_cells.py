"""A combination of levels that no row has."""

import itertools

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._averaging import search
from bayesreg._data.design.notes import column_notes


def layout(rows="abc", columns="pqr"):
    rng = np.random.default_rng(1)
    data = pd.DataFrame([*itertools.product(rows, columns)] * 6, columns=["g", "h"])
    x, noise = rng.normal(size=(2, len(data)))
    return data.assign(x=x, y=(data.g == "b") * (1 + (data.h == "q")) + 0.3 * x + noise)


def without(data, *cells):
    return data[~(data.g + data.h).isin(cells)]


@pytest.mark.parametrize("terms", ["g * h", "g:h", "h / g", "0 + g:h", "C(g, Sum) * C(h, Helmert)"])
@pytest.mark.parametrize("cells", [["cr"], ["ap"], ["bp", "cq"], ["aq", "ar", "bp", "cp"]])
def test_the_fit_is_that_of_the_cell_means(terms, cells):
    whole = layout()
    data = without(whole, *cells)
    means = data.groupby(["g", "h"]).y.transform("mean")
    assert br.least_squares(f"y ~ {terms}", data).rss == pytest.approx(
        ((data.y - means) ** 2).sum()
    )
    fit = br.fit(f"y ~ {terms}", data, prior="flat")
    assert len(fit.coefficients) == 9 - len(cells)
    with pytest.warns(br.BayesregWarning, match="not estimable"):
        predicted = fit.predict(whole).mean
    np.testing.assert_allclose(predicted, means.reindex(whole.index))


def test_the_cell_and_the_dropped_columns_are_named():
    text = " ".join(br.fit("y ~ g * h * x", without(layout(), "cr")).findings())
    assert "(g = c, h = r)" in text
    assert "g[T.c]:h[T.r] and g[T.c]:h[T.r]:x" in text.replace(", g[", " and g[")


@pytest.mark.parametrize("analyse", [br.fit, br.average])
def test_contrasts_that_depend_on_the_cell_are_refused(analyse):
    result = analyse("y ~ g * h", without(layout(), "ap"))
    for contrast in "Intercept", "g[T.b]", "g[T.c]:h[T.r]", np.eye(8)[0]:
        with pytest.raises(br.BayesregError, match=r"not estimable.*g = a, h = p"):
            result.contrast(contrast)
    found = result.contrast("Intercept + g[T.c] + h[T.r] + g[T.c]:h[T.r]")
    np.testing.assert_allclose(found.mean, result.predict_mean({"g": "c", "h": "r"}).mean)


@pytest.mark.filterwarnings("ignore:A term's columns depend")
@pytest.mark.parametrize("path", ["refitting", "kernel", "sampler"])
@pytest.mark.parametrize("shape", [("abc", "pqr"), ("ab", "pq")])
def test_an_average_has_the_models_that_fit_gives(monkeypatch, shape, path):
    data = without(layout(*shape), "ap")
    monkeypatch.setattr(search, "KEEP_ALL", 0 if path == "kernel" else 100)
    options = {"search": "mcmc", "draws": 2000} if path == "sampler" else {}
    average = br.average("y ~ g * h + x", data, model_prior="uniform", **options)
    top = average.top_models
    evidence = [br.fit(" + ".join(["y ~ 1", *terms]), data).log_evidence for terms in top["terms"]]
    assert average.n_models == 10
    np.testing.assert_allclose(top["log_evidence"], evidence)
    weights = np.exp(evidence) / np.exp(evidence).sum()
    for term, row in average.inclusion.iterrows():
        expected = weights @ [term in terms for terms in top["terms"]]
        assert row["posterior"] == pytest.approx(expected, abs=5 * row.get("mcse", 0) + 1e-6)
    cell = {"g": "a", "h": "p", "x": 0.0}
    for result in average, average.model(["g", "h", "g:h"]):
        with pytest.warns(br.BayesregWarning, match="not estimable"):
            assert np.isnan(result.predict(cell).mean).all()
    additive = br.fit("y ~ g + h", data).predict(cell).mean
    np.testing.assert_allclose(average.model(["g", "h"]).predict(cell).mean, additive)


def test_without_heredity_the_names_of_levels_still_change_nothing():
    data = without(layout(), "ap")
    one, other = (
        br.average("y ~ g * h", d, heredity=False) for d in (data, data.replace({"a": "z"}))
    )
    pd.testing.assert_frame_equal(one.inclusion, other.inclusion)
    assert len(one.model("g:h").coefficients) == 5


def test_lists_of_formulas_and_classifiers():
    data = without(layout("ab", "pq"), "bq")
    assert br.compare(["y ~ g + h", "y ~ g * h"], data).table.shape[0] == 2
    top = br.average(["y ~ g", "y ~ g * h"], data).top_models.set_index("formula")
    assert top["log_evidence"]["y ~ g * h"] == pytest.approx(br.fit("y ~ g + h", data).log_evidence)
    labelled = data.assign(y=data.x > 0)
    assert len(br.classify("y ~ g * h", labelled, method="logistic-average").top_models) == 5


@pytest.mark.parametrize("analyse", [br.fit, br.average])
@pytest.mark.parametrize("rows", [True, False])
def test_later_rows_may_fill_the_cell(tmp_path, analyse, rows):
    data = layout()
    first = without(data[:27], "ap", "cq")
    br.save(analyse("y ~ g * h + x", first), tmp_path / "first.npz", rows=rows)
    for later in data[27:], without(data[27:], "ap", "br"):
        grown = br.load(tmp_path / "first.npz").update(later)
        whole = analyse("y ~ g * h + x", pd.concat([first, later]))
        pd.testing.assert_frame_equal(grown.summary(), whole.summary())
        assert column_notes(grown._inner.design.encoder) == column_notes(
            whole._inner.design.encoder
        )
        assert "h = q" not in " ".join(grown.findings())


def test_streaming_finds_the_same_cells(tmp_path):
    data = without(layout(), "bp")
    data.to_csv(tmp_path / "data.csv", index=False)
    streamed = br.fit("y ~ g * h", br.Source(tmp_path / "data.csv", chunk_rows=5))
    pd.testing.assert_frame_equal(streamed.summary(), br.fit("y ~ g * h", data).summary())


@pytest.mark.parametrize("analyse", [br.fit, br.average])
def test_a_prior_may_give_values_for_dropped_coefficients(analyse):
    data = without(layout("ab", "pq"), "bq")
    found, expected = (
        analyse("y ~ g * h + g:x", data, prior=br.priors.Normal(sigma=1, sd=sd)).log_evidence
        for sd in ([1, 2, 3, 4, 5, 6], [1, 2, 3, 5, 6])
    )
    assert found == expected
