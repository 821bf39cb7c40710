"""Assessment of a class of models that gives nothing but its posteriors."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg._core.components import Gaussians
from bayesreg._models import registry
from bayesreg._models.interface import ModelClass

SAME = "normal(sigma=1, sd=1)"
FORMULAS = ["y ~ a", "y ~ a + b"]


@dataclass(frozen=True)
class Unit(br.priors.Prior):
    pass


class UnitModels(ModelClass):
    """Coefficients and noise that are all N(0, 1)."""

    title = "toy model"
    priors = (Unit,)

    def condition(self, columns):
        rows = self.design.rows
        for position, model in enumerate(columns):
            x, y = rows.x[:, model], rows.target
            covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
            evidence = stats.multivariate_normal.logpdf(y, cov=x @ x.T + np.eye(len(y)))
            one, root = np.ones((1, 1)), np.linalg.cholesky(covariance)[None, None]
            own, mean = np.flatnonzero(model)[None], (covariance @ x.T @ y)[None, None]
            origin = np.zeros(len(model))
            posterior = Gaussians(own, np.array([evidence]), one, mean, root, origin, noise=one)
            yield np.array([position]), posterior


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "MODEL_CLASSES", [UnitModels, *registry.MODEL_CLASSES])


pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.mark.parametrize("fit", [br.fit, br.average])
def test_refitted_criteria_are_right_and_closed_forms_are_left_out(simulate, fit):
    frame, options = simulate(), {"folds": 3, "bootstrap": 3}
    toy = br.assess(fit("y ~ a + b", frame, prior=Unit()), **options)
    linear = br.assess(fit("y ~ a + b", frame, prior=SAME), **options)
    found = toy.criteria.dropna()
    assert {"train_error", "cv_error", "bootstrap_632", "log_evidence"} <= set(found.index)
    assert_allclose(found, linear.criteria[found.index], rtol=1e-9)
    assert not {"cp", "gcv", "aic", "bic", "loo_mse", "loo_error", "elpd_loo"} & set(found.index)
    assert toy.loo is None
    for words in "no Cp or GCV", "no AIC or BIC", "no closed form for this toy model":
        assert words in " ".join(repr(toy).split())


def test_it_is_compared_with_a_linear_model_on_what_both_have(simulate):
    frame = simulate()
    candidates = [br.fit("y ~ a", frame, prior=Unit()), br.fit("y ~ a + b", frame, prior=SAME)]
    mixed = br.compare(candidates, folds=3, bootstrap=0)
    linear = br.compare(FORMULAS, frame, prior=SAME, folds=3, bootstrap=0)
    assert set(mixed.picks.index) == {"cv_error", "log_evidence"}
    assert_allclose(mixed.weights["posterior"], linear.weights["posterior"], rtol=1e-9)
    assert mixed.weights["stacking_weight"].sum() == pytest.approx(1)
    toys = br.compare(FORMULAS, frame, prior=Unit(), folds=3, bootstrap=0)
    assert_allclose(toys.table["cv_error"], linear.table["cv_error"], rtol=1e-9)
    assert "Cross-validation error" in repr(toys)


def test_what_needs_a_closed_form_is_refused(simulate):
    frame = simulate()
    with pytest.raises(br.BayesregError, match="no closed form for this toy model"):
        br.leave_one_out(br.fit("y ~ a", frame, prior=Unit()))
    with pytest.raises(br.BayesregError, match="effective parameters of this toy model"):
        br.complexity_curve(FORMULAS, frame, prior=Unit(), folds=2)
