"""What each criterion means, and which way is better."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Criterion(NamedTuple):
    """``direction`` is 1 if lower is better, -1 if higher is, and 0 if it picks no model."""

    direction: int
    meaning: str
    is_loss: bool = False


CRITERIA = {
    "train_mse": Criterion(0, "mean squared residual"),
    "effective_parameters": Criterion(0, "d, the trace of the smoother"),
    "parameters": Criterion(0, "d, the number of parameters"),
    "optimism": Criterion(0, "2dσ²/n, by which train_mse flatters"),
    "cp": Criterion(1, "train_mse + optimism"),
    "mallows_cp": Criterion(1, "RSS/σ² − n + 2d"),
    "aic": Criterion(1, "−2 log likelihood + 2 per parameter"),
    "aicc": Criterion(1, "AIC corrected for few rows"),
    "bic": Criterion(1, "−2 log likelihood + log n per parameter"),
    "gcv": Criterion(1, "train_mse / (1 − d/n)²"),
    "loo_mse": Criterion(1, "leave-one-out squared error"),
    "train_error": Criterion(0, "loss on the fitted rows", is_loss=True),
    "loo_error": Criterion(1, "loss with each row left out", is_loss=True),
    "cv_error": Criterion(1, "loss on held-out folds", is_loss=True),
    "bootstrap_optimism": Criterion(0, "by which train_error flatters"),
    "bootstrap_error": Criterion(1, "train_error + bootstrap_optimism", is_loss=True),
    "bootstrap_632": Criterion(1, "the .632+ estimate of the loss", is_loss=True),
    # Test rows stay out of selection.
    "test_error": Criterion(0, "loss on the test rows", is_loss=True),
    "train_deviance": Criterion(0, "mean −2 log p on the fitted rows"),
    "cv_deviance": Criterion(1, "mean −2 log p on held-out folds"),
    "test_deviance": Criterion(0, "mean −2 log p on the test rows"),
    "log_evidence": Criterion(-1, "log marginal likelihood"),
    "elpd_loo": Criterion(-1, "Σ log p(row | other rows)"),
    "p_loo": Criterion(0, "the posterior's effective parameters"),
}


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
