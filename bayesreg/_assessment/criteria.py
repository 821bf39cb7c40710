"""What each criterion means, and which way is better."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Criterion(NamedTuple):
    """``direction`` is 1 if lower is better, -1 if higher is, and 0 if it picks no model."""

    head: str
    direction: int
    meaning: str
    is_loss: bool = False


CRITERIA = {
    "train_mse": Criterion("Training MSE", 0, "mean squared residual"),
    "effective_parameters": Criterion("Effective parameters", 0, "d, the trace of the smoother"),
    "parameters": Criterion("Parameters", 0, "d, the number of parameters"),
    "optimism": Criterion("Optimism", 0, "2dσ²/n, by which the training MSE is too low"),
    "cp": Criterion("Cp", 1, "training MSE + optimism"),
    "mallows_cp": Criterion("Mallows’ Cp", 1, "RSS/σ² − n + 2d"),
    "aic": Criterion("AIC", 1, "−2 log likelihood + 2 per parameter"),
    "aicc": Criterion("AICc", 1, "AIC corrected for few rows"),
    "bic": Criterion("BIC", 1, "−2 log likelihood + log n per parameter"),
    "gcv": Criterion("GCV", 1, "training MSE / (1 − d/n)²"),
    "loo_mse": Criterion("Leave-one-out MSE", 1, "leave-one-out squared error"),
    "train_error": Criterion("Training error", 0, "loss on the fitted rows", is_loss=True),
    "loo_error": Criterion("Leave-one-out error", 1, "loss with each row left out", is_loss=True),
    "cv_error": Criterion("Cross-validation error", 1, "loss on held-out folds", is_loss=True),
    "bootstrap_optimism": Criterion(
        "Bootstrap optimism", 0, "by which the training error is too low"
    ),
    "bootstrap_error": Criterion(
        "Bootstrap error", 1, "training error + bootstrap optimism", is_loss=True
    ),
    "bootstrap_632": Criterion(
        "Bootstrap .632+ error", 1, "the .632+ estimate of the loss", is_loss=True
    ),
    # Test rows stay out of selection.
    "test_error": Criterion("Test error", 0, "loss on the test rows", is_loss=True),
    "train_deviance": Criterion("Training deviance", 0, "mean −2 log p on the fitted rows"),
    "cv_deviance": Criterion("Cross-validation deviance", 1, "mean −2 log p on held-out folds"),
    "test_deviance": Criterion("Test deviance", 0, "mean −2 log p on the test rows"),
    "log_evidence": Criterion("Log evidence", -1, "log marginal likelihood"),
    "elpd_loo": Criterion("Leave-one-out elpd", -1, "Σ log p(row | other rows)"),
    "p_loo": Criterion("Leave-one-out parameters", 0, "the posterior's effective parameters"),
}
HEADS = {name: criterion.head for name, criterion in CRITERIA.items()}
HEADS |= dict.fromkeys(["se", *(f"{name}_se" for name in CRITERIA)], "Standard error")
HEADS["one_se"] = "The one-standard-error rule"


def in_sentence(name: str) -> str:
    """Return a criterion's name as it stands within a sentence."""
    head = HEADS[name]
    return (
        head
        if name in ("cp", "mallows_cp", "aic", "aicc", "bic", "gcv")
        else head[0].lower() + head[1:]
    )


def in_order(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the columns in the usual order, each standard error after its criterion."""
    return frame[[c for name in CRITERIA for c in (name, f"{name}_se") if c in frame]]


def worth_showing(frame: pd.DataFrame) -> list[str]:
    """Return the criteria that have a value and do not merely repeat another."""
    twins = {"train_error": "train_mse", "loo_error": "loo_mse"}

    def repeats(name: str) -> bool:
        twin = twins.get(name)
        return twin in frame and np.allclose(frame[name], frame[twin], 1e-9, 0, equal_nan=True)

    return [c for c in CRITERIA if c in frame and frame[c].notna().any() and not repeats(c)]
