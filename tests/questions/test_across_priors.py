import numpy as np
import pytest

import bayesreg as br
from bayesreg import BayesregError

FORMULA = "rating ~ complaints + learning + advance"


def test_a_forced_term_is_followed_across_the_priors(attitude):
    average = br.average(FORMULA, attitude, always="learning")
    found = br.sensitivity(average, priors=["g(2)"], model_priors=["uniform"])
    others = {"g(g=2)": {"prior": "g(2)"}, "uniform models": {"model_prior": "uniform"}}
    assert list(found.estimates.index.unique("quantity")) == ["learning"]
    for name, change in others.items():
        expected = br.average(FORMULA, attitude, always="learning", **change).summary()
        np.testing.assert_allclose(found.estimates.loc["learning", name], expected.loc["learning"])
    assert list(found.to_dict()["estimates"]["learning"])[1:] == list(others)
    assert list(found.tables()) == ["inclusion", "estimates"]


def test_a_fit_has_its_effects_followed(co2, tmp_path):
    formula = "uptake ~ Type * log(conc)"
    fit = br.fit(formula, co2)
    found = br.sensitivity(fit, of=br.effects(fit), priors=["flat", "g(0.01)"])
    expected = br.effects(br.fit(formula, co2, prior="flat")).summary()
    np.testing.assert_allclose(found.estimates.xs("flat", level="prior"), expected)
    named = br.sensitivity(fit, of="2 * conc", priors=["flat"]).estimates
    np.testing.assert_allclose(named.iloc[1], 2 * expected.loc["conc"])
    assert "depends on the prior for Type[Quebec - Mississippi] and conc" in found.cautions()[0]
    br.report(found, tmp_path / "report.html")
    assert "Estimates under other priors" in (tmp_path / "report.html").read_text()
    with pytest.raises(BayesregError, match="this same result"):
        br.sensitivity(br.fit("uptake ~ conc", co2), of=br.effects(fit))
    with pytest.raises(BayesregError, match="apply to an average"):
        br.sensitivity(fit, model_priors=["uniform"])
