"""Calibration of our own closed forms, on data simulated without them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.progress import progress
from bayesreg._data.design.rows import Rows
from bayesreg._fitting.analysis import Analysis
from bayesreg._validation.calibration import ranks
from bayesreg._validation.calibration.result import Calibration, Simulated, summarise
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.choices import Choices, few_models
from bayesreg.priors._base import label

_MOST_ROWS = 1000
_MOST_COEFFICIENTS = 500
_DRAWS = 100


def calibrate_regression(result: Analysis, simulations: int, seed: int) -> Calibration:
    """Refit a result to responses simulated from its prior, on its own design."""
    design, rng = result.design, np.random.default_rng(seed)
    names = design.encoder.names
    if len(names) > _MOST_COEFFICIENTS:
        raise BayesregError(
            f"Calibration is limited to {_MOST_COEFFICIENTS} coefficients, and this model has "
            f"{len(names):,}. Calibrate the same prior on fewer terms."
        )
    rows = design.sample_rows(_MOST_ROWS, seed)
    ranks.check_size(simulations, len(rows) + len(names))
    columns = np.ones((simulations, len(names)), bool)
    if isinstance(result, Averaged):
        models, log_prior = few_models(result, "Calibration", "Use fewer terms.")
        columns = Choices.of(result).columns(rng.choice(models, simulations, p=np.exp(log_prior)))
    with np.errstate(all="ignore"):
        drawn = twin_for(result.model).simulate(columns, rng)
        coefficients, sigma = drawn["coefficients"], drawn["sigma"]
        noise = rng.standard_normal((simulations, len(rows))) / np.sqrt(rows.precision)
        responses = coefficients @ rows.x.T + sigma[:, None] * noise
    ranks.check_simulated(responses)

    pit, result = (
        [],
        replace(
            result,
            model=result.model.on(result.design, result.model.coefficients.pinned()),
        ),
    )
    with progress("Calibrating", simulations) as advance:
        for y, *truth in zip(responses, coefficients, sigma, strict=True):
            factor = Factor.from_rows(rows.x, y, rows.weights)
            again = result.refit(design.with_factor(factor, rows=False))
            pit.append(_place(again, rows, y, truth[0], truth[1], rng))
            advance(1)
    labels = [f"coefficients[{name}]" for name in names] + ["the log likelihood"]
    labels += result.posterior.first.parameters()
    note = f"The design is a random {len(rows):,} of the {design.summary.n:,} observations."
    title = f"Calibration of {result.formula} under {label(result.prior)}"
    notes = (note,) * (len(rows) < design.summary.n)
    trials = Simulated(title, summarise(responses), notes, design)
    return Calibration(trials, pd.DataFrame(pit, columns=labels))


def _place(
    result: Analysis, rows: Rows, y: Floats, truth: Floats, sigma: float, rng: np.random.Generator
) -> Floats:
    """Return where the true coefficients, log likelihood and σ fall in a posterior."""

    def log_likelihood(coefficients: Floats, sigma: Floats | float) -> Floats:
        misfit = (y - coefficients @ rows.x.T) ** 2 @ rows.precision
        return -misfit / (2 * sigma**2) - len(y) * np.log(sigma)

    # The log likelihood depends on everything at once, so it tests the joint distribution.
    posterior = result.posterior
    drawn = log_likelihood(**posterior.draw(_DRAWS, rng))
    before = np.where(truth == 0, -np.finfo(float).tiny, truth)
    return np.r_[
        ranks.under_cdf(truth, before, posterior.marginals().cdf, rng),
        ranks.among_draws(log_likelihood(truth, sigma), drawn, rng),
        posterior.parameter("sigma").cdf(sigma) if posterior.first.parameters() else [],
    ]
