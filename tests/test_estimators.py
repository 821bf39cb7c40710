import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesreg as br
from bayesreg.estimators import AveragingRegressor, BayesianRegressor

KINDS = [(BayesianRegressor, br.fit), (AveragingRegressor, br.average)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [BayesianRegressor(), AveragingRegressor(max_size=2)])
def test_scikit_learns_own_checks(model):
    # The checks of sample_weight have 30 columns, which without a limit make 2³⁰ models.
    assert "failed" not in {check["status"] for check in check_estimator(model)}


@pytest.mark.parametrize(("kind", "function"), KINDS)
def test_predictions_equal_those_from_a_formula(attitude, kind, function):
    x = attitude.drop(columns="rating")
    model = kind().fit(x, attitude.rating)
    expected = function("rating ~ .", attitude).predict()
    np.testing.assert_allclose(model.predict(x, return_std=True), [expected.mean, expected.sd])
    np.testing.assert_allclose(model.intercept_ + x @ model.coef_, expected.mean)


def test_a_search_over_priors_in_a_pipeline(attitude):
    pipeline = make_pipeline(StandardScaler(), AveragingRegressor(max_size=2))
    search = GridSearchCV(pipeline, {"averagingregressor__prior": ["g(0.01)", "g"]}, cv=3)
    x = attitude.drop(columns="rating")
    search.fit(x, attitude.rating)
    assert search.best_params_ == {"averagingregressor__prior": "g"}
    assert search.best_estimator_[-1].inclusion_.argmax() == 0
    assert search.best_estimator_.predict(x, return_std=True)[1].shape == (30,)


def test_one_hot_columns_fall_back_to_a_proper_prior_and_say_so(warpbreaks):
    encode = make_column_transformer((OneHotEncoder(), ["wool", "tension"]))
    with pytest.warns(br.BayesregWarning, match="aliased"):
        model = make_pipeline(encode, BayesianRegressor()).fit(warpbreaks, warpbreaks.breaks)
    expected = br.least_squares("breaks ~ wool + tension", warpbreaks).predict()
    np.testing.assert_allclose(model.predict(warpbreaks), expected, atol=0.3)
    np.testing.assert_allclose(
        model[-1].intercept_ + model[0].transform(warpbreaks) @ model[-1].coef_,
        model.predict(warpbreaks),
    )
    with pytest.raises(br.BayesregError, match="aliased"):
        make_pipeline(encode, BayesianRegressor("g")).fit(warpbreaks, warpbreaks.breaks)


@pytest.mark.parametrize(("kind", "function"), KINDS)
def test_whole_weights_repeat_rows_and_others_are_precisions(attitude, kind, function):
    x, y, counts = attitude[["complaints", "learning"]], attitude.rating, np.arange(30) % 4
    repeated = kind().fit(x.loc[x.index.repeat(counts)], y.repeat(counts))
    found = kind().fit(x, y, sample_weight=counts).predict(x, return_std=True)
    np.testing.assert_allclose(found, repeated.predict(x, return_std=True))
    w = counts + 0.5
    expected = function("y ~ .", x.assign(y=y, w=w), weights="w").predict(x.assign(w=w.mean()))
    found = kind().fit(x, y, sample_weight=w).predict(x, return_std=True)
    np.testing.assert_allclose(found, [expected.mean, expected.sd])
    with pytest.raises(ValueError, match="negative"):
        kind().fit(x, y, sample_weight=-w)
