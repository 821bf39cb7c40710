"""Claims with more elements than are compared in full."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._validation.claims import sampled
from bayesreg._validation.claims.draws import spread

SIZE, IN_FULL, WRONG = 120, 12, 37


def normals(size):
    with pm.Model() as model:
        x = pm.Normal("x", shape=size)
        pm.Deterministic("double", 2 * x)
        pm.Normal("y", pm.Normal("level"), 1, shape=size, observed=np.zeros(size))
    rng = np.random.default_rng(size)
    level = rng.normal(size=(4, 1000)) / np.sqrt(1 + size)
    return model, {"x": rng.normal(size=(4, 1000, size)), "level": level}


def test_a_hundred_wrong_means_among_six_hundred_are_all_found():
    model, trace = normals(600)
    claimed = np.full(600, 1e6)
    claimed[spread(600, 500)] = 0
    result = br.validate(model, mean={"x": claimed}, trace=trace)
    failed = result.comparisons.query("outcome == 'fail'")["quantity"]
    assert set(failed) == {f"x[{i}]" for i in np.flatnonzero(claimed)}
    assert result.threshold == pytest.approx(stats.norm.isf(0.005 / 2 / 600))


@pytest.fixture(scope="module")
def model_and_trace():
    model, trace = normals(SIZE)
    return model, br.validate(model, mean={"level": 0}, trace=trace).trace


def one(usual, odd):
    return np.where(np.arange(SIZE) == WRONG, odd, usual)


def cov(slip):
    matrix = np.eye(SIZE)
    matrix[WRONG, 80] = matrix[80, WRONG] = slip
    return matrix


def draws(slip=0.0, mixing=0.0):
    x = np.random.default_rng(1).normal(size=(4, 1000, SIZE)) + one(0, slip)
    x[..., WRONG] = np.sqrt(1 - mixing**2) * x[..., WRONG] + mixing * x[..., 80]
    return x


KINDS = {
    "mean": lambda slip: {"mean": {"x": one(0, slip)}},
    "sd": lambda slip: {"sd": {"x": one(1, 1 + slip)}},
    "correlation": lambda slip: {"cov": {"x": cov(slip)}},
    "quantile": lambda slip: {"quantiles": {"x": {0.5: one(0, slip)}}},
    "marginals": lambda slip: {"posterior": {"x": stats.norm(one(0, slip))}},
    "shape": lambda slip: {
        "posterior": {
            "x": stats.gennorm(one(2, 2 + 50 * slip), scale=one(2, 3 if slip else 2) ** 0.5)
        }
    },
    "dist": lambda slip: {"posterior": {"x": pm.Normal.dist(one(0, slip))}},
    "draws": lambda slip: {"posterior": {"x": draws(slip)}},
    "joint draws": lambda slip: {"posterior": {"x": draws(mixing=slip)}},
    "deterministic": lambda slip: {"sd": {"double": one(2, 2 + slip)}},
    "function": lambda slip: {"mean": {lambda x: x + 1: one(1, 1 + slip)}},
    "predictive": lambda slip: {
        "predictive": {"y": stats.norm(one(0, slip), np.sqrt(1 + 1 / (1 + SIZE)))}
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_wrong_element_is_found_in_every_kind_of_claim(kind, model_and_trace, monkeypatch):
    model, trace = model_and_trace
    monkeypatch.setattr(sampled, "MOST_ELEMENTS", IN_FULL)
    monkeypatch.setattr(sampled, "MOST_PREDICTED", IN_FULL)
    monkeypatch.setattr("bayesreg._validation.claims.draws._BLOCK", 1000 * SIZE)
    # The trace was diagnosed once, and that takes longer than all the rest.
    monkeypatch.setattr("bayesreg._validation.pymc.sampler.PymcSampler.diagnose", lambda *_: None)
    assert br.validate(model, **KINDS[kind](0), trace=trace).verdict == "agree"
    wrong = br.validate(model, **KINDS[kind](0.3), trace=trace)
    assert wrong.verdict == "disagree"
    assert all(f"[{WRONG}]" in q for q in wrong.comparisons.query("outcome == 'fail'")["quantity"])
