"""The toy likelihood and toy term of docs/architecture.md, run as that page gives them."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg._core.families import FAMILIES, Family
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


def test_a_parameter_of_a_new_likelihood_is_reported(monkeypatch):
    gamma = type(FAMILIES["gamma"])
    own = {"parameters": (gamma.parameters[0]._replace(name="width"),), "heading": Family.heading}
    monkeypatch.setitem(FAMILIES, "toy", type("Toy", (gamma,), {"name": "toy", **own})())
    table = {"y": np.random.default_rng(0).gamma(4, size=50)}
    expected = br.fit("y ~ 1", table, family="gamma").dispersion.mean[0]
    found = br.fit("y ~ 1", table, family="toy").tables()["parameters"].frame
    assert found.loc["width", "mean"] == pytest.approx(expected, rel=0.01)
