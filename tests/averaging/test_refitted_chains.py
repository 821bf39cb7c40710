"""The sampler that serves any class of models, against refitting every model."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._models.exact.from_factor import FromFactor

NIG = "nig(a=2, b=2, scale=2)"


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {"prior": NIG}),
        ("y ~ .", {"prior": NIG, "max_size": 2, "model_prior": "uniform"}),
        ("y ~ (x0 + x1 + x2)**2 + g", {"prior": NIG, "always": "x1"}),
        ("y ~ g:x0 + k:x0 + x1 + x2", {"prior": "g"}),  # a term's columns depend on the others
    ],
)
def test_it_agrees_within_its_stated_errors(simulate, formula, options):
    data = simulate(40, 5, noise=2).assign(g=list("abcd") * 10, k=list("uuuvvuvv") * 5)
    exact = br.average(formula, data, **options)
    sampled = br.average(formula, data, search="mcmc", draws=2000, **options)
    assert sampled.search == "mcmc"
    for column, error in ("posterior", "mcse"), ("bic_weight", "bic_mcse"):
        gap = (sampled.inclusion[column] - exact.inclusion[column]).abs()
        assert (gap <= 4.5 * sampled.inclusion[error] + 1e-12).all()
    gap = (sampled.sizes["posterior"] - exact.sizes["posterior"]).abs()
    assert (gap <= 4.5 * sampled.sizes["mcse"] + 1e-12).all()
    assert sampled.inclusion["mcse"].max() < 0.01
    error = sampled.accuracy["log_evidence"].error
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=4.5 * error)
    assert list(sampled.top_models["terms"][:5]) == list(exact.top_models["terms"][:5])


def test_too_many_models_are_sampled_and_far_too_costly_ones_refused(simulate, monkeypatch):
    data = simulate(60, 11)
    monkeypatch.setattr(FromFactor, "most_refitted", 2000)
    with pytest.raises(br.BayesregError, match="limited to 2,000"):
        br.average("y ~ .", data, prior=NIG, search="enumerate")
    with pytest.raises(br.BayesregError, match="too few even to sample"):
        br.average("y ~ .", data, prior=NIG)
    monkeypatch.setattr(FromFactor, "most_refitted", 8000)
    one, other = (br.average("y ~ .", simulate(60, 13), prior=NIG, draws=400) for _ in range(2))
    assert one.search == "mcmc"
    pd.testing.assert_frame_equal(one.inclusion, other.inclusion)
    assert np.isfinite(one.summary()).all(axis=None)
