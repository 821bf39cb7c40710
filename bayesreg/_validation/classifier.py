"""A Bayesian classifier against its PyMC twin: the size of Laplace's gap, or exact agreement."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import expit, softmax

from bayesreg._classification.average import LogisticAverage
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.decisions import Decisions
from bayesreg._classification.gaussian import Generative
from bayesreg._classification.labels import Loss
from bayesreg._classification.logistic import Logistic
from bayesreg._classification.rule import Rule
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design import Design, Rows
from bayesreg._data.source import Data, Source
from bayesreg._display.wording import counted, percent
from bayesreg._validation.bridge import bridge
from bayesreg._validation.claims import read_tolerance
from bayesreg._validation.classifier_draws import log_joint_of_draws
from bayesreg._validation.classifier_twins import MASK, gaussian_twin, logistic_twin
from bayesreg._validation.comparisons import HEAVIEST_FOR_SD, Comparison, Series, compare_estimate
from bayesreg._validation.diagnostics import effective_size
from bayesreg._validation.draws import FEWEST_DRAWS, spread
from bayesreg._validation.result import Validation
from bayesreg._validation.sampler import LARGEST_STORED, sampler_for
from bayesreg._validation.validate import MOST_CHAINS, MOST_DRAWS, validate

# A shift of half an sd, or an sd 15% too small, leaves a 95% interval covering at least 90%. The
# two together move its end by 0.8 sd. An evidence that is off by 0.25 is off by a factor of 1.3.
TOLERANCE = {"mean": 0.5, "sd": 0.15, "quantile": 0.8, "probability": 0.03, "log evidence": 0.25}

_MOST_FITTED = 10_000
_MOST_PREDICTED = 2_000
_LISTED = 12  # rows whose probabilities appear among the comparisons
_LEADING = 4
_LEVELS = (0.025, 0.5, 0.975)


def check_classifier(
    result: Classifier,
    *,
    draws: int = 5000,
    chains: int = 4,
    seed: int = SEED,
    indicators: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    loss: Loss | None = None,
    new: Data | None = None,
) -> Validation:
    """Compare a classifier's posterior, probabilities and evidence with PyMC's."""
    result._require_posterior()
    sampling: dict[str, Any] = {
        "draws": check_count("draws", draws, FEWEST_DRAWS, MOST_DRAWS),
        "chains": check_count("chains", chains, 1, MOST_CHAINS),
        "seed": check_seed(seed),
    }
    if indicators:
        raise BayesregError("indicators is for an average of linear regressions.")
    if result._generative and (tolerance is not None or loss is not None):
        raise BayesregError("qda-bayes is exact, so its check takes no tolerance and no loss.")
    size = result._arrays["roots"].size if result._generative else len(result._arrays["scale"])
    if size > LARGEST_STORED:
        raise BayesregError(
            f"A check is limited to {LARGEST_STORED} coefficients, or entries of the classes' "
            f"covariances, and this model has {size:,}. Check one with fewer terms."
        )
    allowed = TOLERANCE | (read_tolerance(tolerance) or {})
    rule = Rule.read(result.classes, loss, None, None)
    result, notes = _within_reach(result, seed)
    rows = _labelled_rows(result._design, new)
    rows, kind = rows.take(rows.complete), "fitted row" if new is None else "new row"
    if not len(rows):
        raise BayesregError("None of the new rows is complete, so there is nothing to compare.")
    if isinstance(result, Generative):
        found = _check_gaussians(result, rows, sampling)
    else:
        assert isinstance(result, Logistic)
        if len(rows) > _MOST_PREDICTED:
            notes.append(f"The {kind}s compared are evenly spaced among all {len(rows):,}.")
        rows = rows.take(spread(len(rows), _MOST_PREDICTED))
        found = _check_logistic(result, rows, kind, rule, allowed, sampling)
    return found._extended(
        notes=notes, title=f"Check of {result.formula} ({result.method}) against PyMC"
    )


def _labelled_rows(design: Design, new: Data | None) -> Rows:
    """Return the rows to predict, counting those of a file from 1."""
    if new is None:
        return replace(design.rows, index=design.row_labels(design.rows.index))
    rows = design.encoder.encode(new)
    from_file = isinstance(new, str | os.PathLike | Source) and rows.index.dtype.kind == "i"
    return replace(rows, index=rows.index + 1) if from_file else rows


def _within_reach(result: Classifier, seed: int) -> tuple[Classifier, list[str]]:
    """Return the result or, if it has too many rows to sample, the same analysis of fewer."""
    design = result._design
    if (result.n if result._generative else len(design.rows)) <= _MOST_FITTED:
        return result, []
    kept = design._subset(_MOST_FITTED, seed)
    summary = replace(design.summary, n=len(kept), n_rows=len(kept))
    note = (
        f"The same analysis was run on a random {len(kept):,} of the {result.n:,} observations, "
        "and that is what was checked."
    )
    try:
        return result._refit(replace(design, summary=summary, _columns=kept)), [note]
    except BayesregError as error:
        raise BayesregError(
            f"A check uses a random {len(kept):,} observations, and those cannot be fitted. {error}"
        ) from error


def _stacked(trace: Any, name: str) -> Floats:
    values = trace["posterior"][name].transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def _mcse(values: Floats, chains: int) -> float:
    return float(values.std() / np.sqrt(effective_size(values.reshape(chains, -1))))


def _name(result: Classifier, rows: Rows, i: int, j: int) -> str:
    return f"{result.classes[j]} in row {rows.index[i]}"


def _check_logistic(
    result: Logistic,
    rows: Rows,
    kind: str,
    rule: Rule,
    allowed: dict[str, float],
    sampling: dict[str, Any],
) -> Validation:
    average = result if isinstance(result, LogisticAverage) else None
    columns = np.ones(len(result._design.encoder.names), bool)
    if average:
        result, columns = average._best_model, average._top_columns[0]
    twin = logistic_twin(result, columns if average else None)
    marginals = stats.norm(result._marginals.mean[columns], result._marginals.sd[columns])
    found = validate(
        twin,
        posterior={"coefficients": marginals} if columns.any() else None,
        log_evidence=result.log_evidence,
        tolerance=allowed,
        **sampling,
    )

    coefficients = _stacked(found.trace, "coefficients")
    x, offset = rows.x[:, columns], np.zeros(len(rows)) if rows.offset is None else rows.offset
    ours = np.exp(result._log_probabilities(rows))
    theirs = np.array([expit(coefficients @ a + b).mean() for a, b in zip(x, offset, strict=True)])
    compared = [
        compare_estimate(
            _name(result, rows, i, 1), "probability", ours[i, 1], theirs[i],
            _mcse(expit(coefficients @ x[i] + offset[i]), sampling["chains"]),
        )
        for i in np.argsort(-np.abs(ours[:, 1] - theirs))[:_LISTED]
    ]  # fmt: skip
    compared[0] = replace(compared[0], family=1 + len(rows) - len(compared))
    found = found._extended(compared)
    notes = [_sizes(found, allowed), _changes(result, rows, kind, rule, ours, theirs)]
    if found.verdict == "disagree":
        notes.append(
            "Laplace's approximation is not good enough here. Sample the model that to_pymc "
            "returns, or use a tighter prior or fewer terms."
        )
    found = found._extended(notes=notes)
    return _check_leading_models(found, average, twin, sampling) if average else found


def _sizes(found: Validation, allowed: dict[str, float]) -> str:
    gaps = found.comparisons.assign(gap=lambda t: t["gap"].abs()).groupby("statistic")["gap"].max()
    forms = {
        "mean": "{:.2f} posterior sd in a coefficient's mean ({:g} is allowed)",
        "sd": "{:.0%} in its sd ({:.0%})",
        "probability": "{:.3f} in a predicted probability ({:g})",
        "log evidence": "{:.2f} in the log evidence ({:g})",
    }
    parts = [form.format(gaps[s], allowed[s]) for s, form in forms.items() if s in gaps.dropna()]
    return f"The largest gaps between the approximation and PyMC: {'; '.join(parts)}."


def _changes(
    result: Classifier, rows: Rows, kind: str, rule: Rule, ours: Floats, theirs: Floats
) -> str:
    """Say whether PyMC's probabilities would give other decisions, and what ours then cost."""
    counts, sampled = rows.counts, np.column_stack([1 - theirs, theirs])
    made, ideal = (
        Decisions(result.classes, p, rows.index, rule, None, counts, result._accuracy)
        for p in (ours, sampled)
    )
    changed = int(np.sum(made._best != ideal._best))
    where = f"{counted(len(rows), kind)}, under {'0-1' if rule.counts_errors else 'the given'} loss"
    if not changed:
        return f"The gap changes no decision in the {where}."
    risks = (sampled @ rule.loss)[np.arange(len(rows)), made._best]
    regret, least = (np.average(v, weights=counts) for v in (risks - ideal._risk, ideal._risk))
    return (
        f"The gap changes the decision in {changed:,} ({percent(changed / len(rows))}) of the "
        f"{where}. By PyMC's probabilities that adds {regret:.2g} to an expected loss of "
        f"{least:.3g} for each case."
    )


def _check_leading_models(
    found: Validation, average: LogisticAverage, twin: pm.Model, sampling: dict[str, Any]
) -> Validation:
    """Compare the next models' evidences, and the leaders' relative weights, with the bridge."""
    top, names = average.top_models.head(_LEADING), average._model_names()[:_LEADING]
    first = next(row for row in found._comparisons if row.statistic == "log evidence")
    evidences, problems = [first], []
    for i in range(1, len(top)):
        pm.set_data({MASK: average._top_columns[i].astype(float)}, model=twin)
        seed = (sampling["seed"] + i) % 2**32
        trace, diagnostics = sampler_for(twin).sample_well(**sampling | {"seed": seed})
        problems += [f"In the model {names[i]}: {problem}" for problem in diagnostics.problems]
        claimed, estimate = top["log_evidence"][i], bridge(twin, trace, seed=seed)
        row = compare_estimate(f"the model {names[i]}", "log evidence", claimed, *estimate)
        evidences.append(replace(row, detail="by bridge sampling"))
    pm.set_data({MASK: average._top_columns[0].astype(float)}, model=twin)

    claims, estimates, errors = np.array([[r.claimed, r.estimate, r.mcse] for r in evidences]).T
    ours, theirs = (softmax(np.log(top["prior"].to_numpy()) + e) for e in (claims, estimates))
    mcse = theirs * np.linalg.norm((np.eye(len(top)) - theirs) * errors, axis=1)
    shares = [
        compare_estimate(f"the model {name}, among the leading ones,", "probability", *numbers)
        for name, *numbers in zip(names, ours, theirs, mcse, strict=True)
    ]
    notes = [f"The coefficients and predictions compared are those of the model {names[0]}."]
    if np.isfinite(estimates).all():
        notes.append(
            f"In the {counted(len(top), 'leading model')}, with {percent(top['probability'].sum())}"
            f" of the probability, bridge sampling moves a log evidence by at most "
            f"{np.abs(claims - estimates).max():.3f}, and a weight among them by at most "
            f"{np.abs(ours - theirs).max():.3f}."
        )
    return found._extended([*evidences[1:], *shares], problems=problems, notes=notes)


def _check_gaussians(result: Generative, rows: Rows, sampling: dict[str, Any]) -> Validation:
    posterior, d, chains = result._posterior, len(result._columns), sampling["chains"]
    claims = {"means": stats.t(result._df[:, None], posterior.mean, result._mean_scales)}
    if not result._settings.class_priors:
        sizes = result._arrays["class_sizes"] + 1
        claims["proportions"] = stats.beta(sizes, sizes.sum() - sizes)
    found = validate(
        gaussian_twin(result), posterior=claims, log_evidence=result.log_evidence, **sampling
    )
    drawn = {name: _stacked(found.trace, name) for name in [*claims, "covariances"]}
    rng, compared = np.random.default_rng([sampling["seed"], 1]), list[Comparison]()
    for j, (label, covariance) in enumerate(result.covariances.items()):
        sampled = drawn["covariances"][:, j]
        for a, b in zip(*np.triu_indices(d), strict=True):
            name = f"covariances[{label}, {result._columns[a]}, {result._columns[b]}]"
            series = Series(name, sampled[:, a, b].reshape(chains, -1))
            # An entry's moments exist below half the degrees of freedom.
            light = 2 / result._df[j] < HEAVIEST_FOR_SD
            compare = series.compare_mean if light else lambda v, s=series: s.too_heavy("mean", v)
            compared.append(replace(compare(covariance.iat[a, b]), needed=False))
        scales = np.linalg.norm(result._arrays["roots"][j], axis=1)
        sds = np.sqrt(np.diagonal(sampled, 0, 1, 2))
        points = drawn["means"][:, j] + sds * rng.standard_normal(sds.shape)
        for k, column in enumerate(result._columns):
            series = Series(f"a new {column} in {label}", points[:, k].reshape(chains, -1))
            claimed = stats.t.ppf(_LEVELS, result._df[j], posterior.mean[j, k], scales[k])
            compared += map(series.compare_quantile, _LEVELS, claimed)

    # Far from every class a density's mean rests on a few draws, so take the rows nearest to two.
    densities = result._log_densities(rows.x[:, result._design.encoder.owner >= 0])
    rows = rows.take(np.argsort(-np.sort(densities, axis=1)[:, -2])[:_LISTED])
    ours = np.exp(result._log_probabilities(rows))
    for i, log_joint in enumerate(log_joint_of_draws(result, drawn, rows)):
        j, joint = int(ours[i].argmax()), np.exp(log_joint - log_joint.max())
        total = joint.sum(axis=1)
        share = joint[:, j].sum() / total.sum()
        terms = Series("", ((joint[:, j] - share * total) / total.mean()).reshape(chains, -1))
        row = compare_estimate(
            _name(result, rows, i, j), "probability", ours[i, j], share, _mcse(terms.values, chains)
        )
        if terms.tail > HEAVIEST_FOR_SD:
            row = replace(terms.too_heavy("probability", ours[i, j]), quantity=row.quantity)
        compared.append(replace(row, needed=False))
    return found._extended(compared)
