"""The toy likelihood and toy term of docs/architecture.md, run as that page gives them."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg._core.families import FAMILIES, Family, exponential
from bayesreg._data.formula.bases import BASES
from bayesreg._validation.twins.likelihoods import LIKELIHOODS

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def page():
    text = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = {"__name__": __name__}
    exec("\n".join(re.findall(r"```py\n(.*?)```", text, re.DOTALL)), names)
    yield names
    del FAMILIES["waiting"], LIKELIHOODS["waiting"], BASES["steps"]


def test_the_toy_likelihood_has_the_evidence_of_its_formula(page):
    y = page["table"]["y"][:20]
    fit = br.fit("y ~ 1", {"y": y}, family="waiting")

    def likelihood(a):
        return np.exp(stats.expon.logpdf(y, scale=np.exp(a)).sum() - fit.log_evidence)

    assert integrate.quad(likelihood, -3, 6)[0] == pytest.approx(1, abs=1e-3)


def test_the_toys_work_together_and_agree_with_their_twin(page):
    fit, new = page["fit"], {"x": [-1.0, 1.0], "site": [0, 0]}
    low, high = fit.predict_mean(new).quantile(0.5)
    assert 3 < high / low < 15
    assert br.check(fit).verdict == "agree"


def test_the_toys_reach_the_rest_of_the_package(page, tmp_path):
    fit, table = page["fit"], page["table"]
    br.save(fit, tmp_path / "fit.npz")
    assert br.load(tmp_path / "fit.npz").log_evidence == pytest.approx(fit.log_evidence)
    both = br.average(["y ~ (1 | site)", "y ~ steps(x) + (1 | site)"], table, family="waiting")
    assert both.top_models["probability"].max() > 0.99


def test_a_parameter_of_a_new_likelihood_scales_the_prior_and_is_reported(monkeypatch, tmp_path):
    gamma, twin = type(FAMILIES["gamma"]), LIKELIHOODS["gamma"]
    own = {"parameters": (exponential("width", mean=1),), "heading": Family.heading}
    monkeypatch.setitem(FAMILIES, "toy", type("Toy", (gamma,), {"name": "toy", **own})())
    x = np.linspace(-1, 1, 50)
    table = {"x": x, "y": np.random.default_rng(0).gamma(100, np.exp(x / 20))}
    expected, found = (br.fit("y ~ x", table, family=family) for family in ("gamma", "toy"))
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)
    assert found.to_dict()["width"]["mean"] == pytest.approx(expected.dispersion.mean[0], rel=0.01)
    assert ">width<" in br.report(found, tmp_path / "a.html", check=False).path.read_text("utf-8")

    class Toy(twin):
        parameter = "width"

        def law(self, eta, scale, given):
            return super().law(eta, scale, {"dispersion": given["width"]})

    monkeypatch.setitem(LIKELIHOODS, "toy", Toy)
    assert {"width", "coefficients"} <= set(br.to_pymc(found).named_vars)


def test_a_family_without_tails_is_not_censored(page):
    with pytest.raises(br.BayesregError, match="censored"):
        br.fit("censored(y, right=x > 1) ~ x", page["table"], family="waiting")
