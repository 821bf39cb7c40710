import shutil

import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

NUMBER, CLASS = "rating ~ complaints + learning", "I(rating > 65) ~ learning"
BOTH = [NUMBER, "rating ~ complaints"]
PROPER = "nig(3, 2, 1)"
QUICK = {"folds": None, "bootstrap": None}
FROM_A_FILE = {
    br.Fit: lambda path: br.fit(NUMBER, path),
    br.Average: lambda path: br.average(NUMBER, path),
    br.Sensitivity: lambda path: br.sensitivity(br.average(NUMBER, path), priors=["g"]),
    br.Jointness: lambda path: br.jointness(br.average(NUMBER, path)),
    br.PriorPredictive: lambda path: br.prior_predictive(br.fit(NUMBER, path, prior=PROPER)),
    br.Estimates: lambda path: br.effects(br.fit(NUMBER, path)),
    br.Hypothesis: lambda path: br.hypothesis(br.fit(NUMBER, path), "learning > 0"),
    br.LeastSquares: lambda path: br.least_squares(NUMBER, path),
    br.RidgePath: lambda path: br.ridge_path(NUMBER, path, folds=None),
    br.Assessment: lambda path: br.assess(NUMBER, path, **QUICK),
    br.Comparison: lambda path: br.compare(BOTH, path, **QUICK),
    br.LeaveOneOut: lambda path: br.leave_one_out(br.fit(NUMBER, path)),
    br.PsisLoo: lambda path: br.psis_loo(br.fit(NUMBER, path)),
    br.Holdout: lambda path: br.holdout(BOTH, path),
    br.BestSubsets: lambda path: br.best_subsets(NUMBER, path),
    br.ErrorCurve: lambda path: br.complexity_curve(BOTH, path, folds=2),
    br.Classifier: lambda path: br.classify(CLASS, path),
    br.Decisions: lambda path: br.classify(CLASS, path).decide(),
    br.DecisionComparison: lambda path: br.compare_decisions(
        {method: br.classify(CLASS, path, method=method).decide() for method in ("lda", "qda")}
    ),
    br.Calibration: lambda path: br.calibrate(br.fit(NUMBER, path, prior=PROPER), simulations=100),
    br.Validation: lambda path: br.check(br.fit(NUMBER, path), draws=200, chains=2),
}


@pytest.mark.parametrize("kind", FROM_A_FILE, ids=lambda kind: kind.__name__)
def test_a_report_never_replaces_the_data(kind, data_dir, tmp_path):
    path = shutil.copy(data_dir / "attitude.csv", tmp_path / "data.csv")
    result, before = FROM_A_FILE[kind](path), path.read_bytes()
    assert isinstance(result, kind)
    with pytest.raises(br.BayesregError, match="it is an input"):
        br.report(result, path, check=False)
    assert path.read_bytes() == before
