"""The evidences and probabilities of an average's leading models, against bridge sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Floats
from bayesreg._core.progress import progress
from bayesreg._display.wording import counted, percent
from bayesreg._validation.bridge import bridge
from bayesreg._validation.check_fit import extended
from bayesreg._validation.choices import Choices
from bayesreg._validation.comparisons import Comparison, compare_estimate
from bayesreg._validation.result import Validation
from bayesreg._validation.reuse import reused
from bayesreg._validation.sampler import sampler_for
from bayesreg._validation.twins import twin_for

LEADING = 5
_ALL_UP_TO = 8
_LEAST_LOG = -600.0  # a probability far below this is reported as zero


def check_leading_models(
    found: Validation, average: Averaged, *, draws: int, chains: int, seed: int
) -> Validation:
    """Add the comparisons of the leading models to the check of the best one, by their twin."""
    choices, twin = Choices.of(average), twin_for(average.model_class)
    models = average.leaders[0][: _ALL_UP_TO if average.n_models <= _ALL_UP_TO else LEADING]
    whole = len(models) == average.n_models
    table, labels = average.top_models.head(len(models)), choices.labels(models)
    estimates, problems = [], []
    with progress("Sampling the leading models", len(models)) as advance:
        for position, label in enumerate(labels):
            model = reused(twin.build(choices.columns(models)[position]))
            # A seed each, since the errors are combined as independent.
            own = (seed + position) % 2**32
            trace, diagnostics = sampler_for(model).sample_well(draws, chains, own)
            estimates.append(bridge(model, trace, seed=own))
            problems += [f"In {label}: {problem}" for problem in diagnostics.problems[:1]]
            advance(1)
    rows = [
        compare_estimate(label, "log evidence", claimed, *estimate)
        for label, claimed, estimate in zip(labels, table["log_evidence"], estimates, strict=True)
    ]
    evidence, error = np.array(estimates).T
    log_prior, claimed = choices.log_weight(models), table["probability"].to_numpy()
    if np.isfinite(error).all():
        # A search that has no total reports how often it visited each model.
        counting = table["mcse"].to_numpy() if average.log_evidence is None else 0 * claimed
        rows += _shares(labels, claimed, counting, log_prior + evidence, error)
        if whole and average.log_evidence is not None:
            rows += _totals(average, claimed, log_prior - logsumexp(log_prior) + evidence, error)
    rows = [row if row.detail else replace(row, detail="by bridge sampling") for row in rows]
    note = (
        f"Bridge sampling tested the evidence and probability of each of the {len(models)} models."
    )
    if not whole:
        note = (
            f"Bridge sampling tested the evidences of the {counted(len(models), 'leading model')}, "
            f"which hold {percent(claimed.sum())} of the probability, and their probabilities "
            "relative to one another. It does not test the sum over all the models."
        )
    best = f"The coefficients and predictions compared are those of {labels[0]}."
    notes = [best, *[note] * (len(models) > 1)]
    return extended(found, rows, problems=problems, notes=notes)


def _shares(
    labels: Sequence[str], claimed: Floats, mcse: Floats, log_weight: Floats, error: Floats
) -> Iterator[Comparison]:
    """Compare each model's share of these models' probability, on the log odds scale."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(claimed / claimed.max()), log_weight - log_weight.max()
        error = np.hypot(error, np.where(mcse > 0, mcse / np.maximum(claimed, mcse), 0))
    stated, estimated = np.maximum(logs, _LEAST_LOG)
    for i, label in enumerate(labels if len(labels) > 1 else ()):
        others = np.arange(len(labels)) != i
        odds = [values[i] - logsumexp(values[others]) for values in (stated, estimated)]
        spread = np.hypot(error[i], np.linalg.norm(softmax(estimated[others]) * error[others]))
        slope = expit(odds[1]) * expit(-odds[1])
        yield Comparison(
            label, "probability", expit(odds[0]), expit(odds[1]), slope * spread,
            (odds[0] - odds[1]) / spread, f"among the leading {len(labels)}",
        )  # fmt: skip


def _totals(
    average: Averaged, claimed: Floats, log_joint: Floats, error: Floats
) -> list[Comparison]:
    """Compare the sums over the models, when every one of them was sampled."""
    assert average.log_evidence is not None
    own = average.accuracy["log_evidence"].error or 0.0
    spread = np.hypot(np.linalg.norm(softmax(log_joint) * error), own)
    total = compare_estimate("all the models", "probability", claimed.sum(), 1.0, own)
    return [
        compare_estimate(
            "the average", "log evidence", average.log_evidence, logsumexp(log_joint), spread
        ),
        replace(total, detail="in total"),
    ]
