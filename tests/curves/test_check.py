"""The twins of s(x) and spread()."""

import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def test_a_smooth_with_spread_agrees_with_pymc(table):
    fit = br.fit("y ~ s(x, k=8) + spread(g)", table)
    assert br.check(fit, draws=1000, chains=2).verdict == "agree"
