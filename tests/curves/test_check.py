"""The twins of s(x) and spread()."""

import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def test_a_smooth_with_spread_agrees_with_pymc(table):
    found = br.check(br.average("y ~ s(x) + spread(g)", table), draws=1000, chains=2)
    assert found.verdict == "agree"
    assert "only the most probable was checked, y ~ x + s(x) + spread(g)" in str(found)
