"""Mixtures with many components, against sums over all of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesreg._core.accuracy import CLOSED_FORM, MERGED
from bayesreg._core.distribution import Distribution, Quantities
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import StudentT


def mixture(count, spread):
    """Two rows, of which the first has a point mass at zero."""
    rng = np.random.default_rng(0)
    loc, scale = rng.normal(1, 1, (2, count)), np.exp(rng.normal(0, spread, (2, count)))
    loc[0, ::4] = scale[0, ::4] = 0
    return Mixture.of(StudentT(6), rng.dirichlet(np.ones(count)), loc, scale)


def below(mixed, x):
    with np.errstate(divide="ignore", invalid="ignore"):
        each = stats.t.cdf((x[..., None] - mixed.loc) / mixed.scale, 6)
    return np.sum(mixed.weights * np.nan_to_num(each, nan=1), axis=-1)


@pytest.mark.parametrize(("count", "spread"), [(5000, 0.2), (5000, 2), (50_000, 0.2)])
def test_pooling_keeps_probabilities_and_quantiles(count, spread):
    mixed, levels = mixture(count, spread), np.array([0.025, 0.975])
    points = np.array([[0.0, -1], [2, 0.5]])
    np.testing.assert_allclose(mixed.cdf(points), below(mixed, points), atol=1e-11)
    ends, step = mixed.pooled().quantiles(levels), MERGED.error * np.sqrt(mixed.moments()[1])
    assert (levels > below(mixed, ends - step).T).all()
    assert (levels < below(mixed, ends + step).T).all()


def test_a_summary_makes_each_mixture_once():
    mixed, made = mixture(40, 0.2), []

    def make(rows):
        made.extend(rows)
        return mixed

    orders = np.array([2, np.inf])
    found = Distribution(
        Quantities(pd.RangeIndex(2), CLOSED_FORM, make, 40, np.arange(2), orders=orders)
    )
    table = found.summary(0.8)
    assert made == [0, 1]
    np.testing.assert_allclose(table.T, [found.mean, found.sd, *found.interval(0.8)])
    assert table["sd"].isna().tolist() == [True, False]
