"""Our own claims, put through the validator against their PyMC twins."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

# This inspects the stack as it loads, which takes half a second from deep within other imports.
import arviz_base  # noqa: F401

from bayesreg._averaging.averaged import Averaged
from bayesreg._classification.labels import Loss
from bayesreg._classification.rule import Rule
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.source import Data
from bayesreg._validation import generative
from bayesreg._validation.check_average import check_average
from bayesreg._validation.check_decisions import check_decisions, numbering, rows_to_classify
from bayesreg._validation.check_draws import Weighted
from bayesreg._validation.check_fit import ChainOptions, check_model
from bayesreg._validation.claims import read_tolerance
from bayesreg._validation.draws import FEWEST_DRAWS
from bayesreg._validation.export import with_indicators, with_posterior
from bayesreg._validation.indicators import check_indicators
from bayesreg._validation.result import Validation, extended
from bayesreg._validation.sampler import LARGEST_STORED
from bayesreg._validation.stated_errors import with_stated_errors
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.base import Twin
from bayesreg._validation.validate import MOST_CHAINS, MOST_DRAWS


@within_memory
def check(
    result: Any,
    *,
    draws: int = 5000,
    chains: int = 4,
    seed: int = SEED,
    indicators: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    loss: Loss | None = None,
    new: Data | None = None,
) -> Validation:
    """Compare a result with PyMC's draws from an independent twin of its model.

    It compares the means, sds, quantiles and correlations of the coefficients, σ, the posterior
    predictive and the evidence, and applies the density identity. For an average it does so for
    the most probable model, and then tests the whole: the probabilities of terms, sizes and models,
    the total evidence, the BIC weights, and the averaged coefficients and predictions.
    A right result gets "disagree" at most 1% of the time.

    Parameters
    ----------
    result : Fit, Average or Classifier
        A model may have up to 500 coefficients.
    draws, chains : int
        The draws are for each chain.
    seed : int
    indicators : bool
        For an average of up to 64 models, have PyMC sample the inclusion indicators too. That
        tests the model probabilities, the inclusion probabilities and the averaged coefficients.
    tolerance : float or dict, optional
        For a logistic classifier, the gaps allowed to Laplace's method, as in `validate`.
    loss : dict, DataFrame or path, optional
        For a logistic classifier, the loss under which decisions are compared, as in `decide`.
    new : DataFrame, path or Source, optional
        For a classifier, the rows whose probabilities are compared; by default the fitted ones.

    Returns
    -------
    Validation
    """
    predictor = with_posterior("check", result)
    analysis, classes = predictor.analysis, predictor.design.encoder.classes
    sampling = ChainOptions(
        draws=check_count("draws", draws, FEWEST_DRAWS, MOST_DRAWS),
        chains=check_count("chains", chains, 1, MOST_CHAINS),
        seed=check_seed(seed),
    )
    twin = analysis and twin_for(analysis.model_class)
    allowed = None
    if twin and twin.tolerance:
        allowed = {**twin.tolerance, **(read_tolerance(tolerance) or {})}
    if not isinstance(indicators, bool):
        raise BayesregError(f"indicators must be True or False; got {indicators!r}.")
    if indicators and not isinstance(analysis, Averaged):
        raise BayesregError("A single fit has no inclusion indicators. Check an average.")
    if not classes and (loss is not None or new is not None):
        raise BayesregError("loss and new are for the check of a classifier.")
    if not allowed and (tolerance is not None or loss is not None):
        raise BayesregError(
            "This result is exact or states its errors, so its check takes no tolerance and no "
            "loss. They are for an approximation, such as a logistic classifier."
        )
    rule = classes and Rule.read(classes, loss, None, None)
    size = len(analysis.best.design.encoder.names) if analysis else generative.size(predictor)
    if size > LARGEST_STORED:
        raise BayesregError(
            f"The check is limited to models of {LARGEST_STORED} coefficients, or entries of the "
            f"classes' covariances, and this one has {size:,}. Check the same prior on fewer terms."
        )
    predictor, notes = _within_reach(predictor, twin, seed)
    if (analysis := predictor.analysis) is None:
        found = generative.check(predictor, rows_to_classify(predictor.design, new), sampling)
    else:
        jumping = with_indicators(analysis) if indicators else None  # first, as it may refuse
        best, twin = analysis.best, twin_for(analysis.best.model_class)
        rows = rows_to_classify(analysis.design, new) if classes else None
        whole = isinstance(analysis, Averaged) and bool(analysis.design.encoder.terms)
        # An average's own predictions are compared in place of its best model's.
        found = check_model(best, twin, allowed, not whole, **sampling)
        notes += [] if whole else twin.notes
        drawn = None
        if whole:
            found, drawn = check_average(found, analysis, sampling, allowed)
        if rows is not None:
            kind = "fitted row" if new is None else "new row"
            drawn = drawn or Weighted.of_trace(found.trace)
            found = check_decisions(found, predictor, twin, drawn, rows, kind, rule)
        if jumping:
            found = check_indicators(found, analysis, jumping, **sampling)
        found = with_stated_errors(found, *(a.model_class.accuracies for a in (analysis, best)))
    method = f" ({predictor.method})" if classes else ""
    notes += [numbering(predictor.design, new)] if classes else []
    return extended(
        found,
        notes=[*(_gaps(found, allowed) if allowed else []), *notes],
        title=f"Check of {result.formula}{method} against PyMC",
        design=inner(result).design,
        statement=None,
    )


def _within_reach(predictor: Any, twin: Twin | None, seed: int) -> tuple[Any, list[str]]:
    """Return the result or, if its rows are too many or gone, the same analysis of a sample."""
    design, n = predictor.design, predictor.design.summary.n
    most = twin.most_rows if twin else Twin.most_rows
    if design.has_rows and (len(design.rows) if twin else n) <= most:
        return predictor, []
    sample = design.sampled(int(min(most, n)), seed)
    if (analysis := predictor.analysis) and sample.summary.n == n:  # streaming kept them all
        models = analysis.model_class.on(sample.with_factor(design.factor))
        return replace(analysis, model_class=models), []
    why = "" if design.has_rows else "The data was streamed, and only a sample was kept. "
    which = f"a random {sample.summary.n:,} of its {n:,} observations"
    note = f"{why}The same analysis was run on {which}, and that is what was checked."
    try:
        return predictor.refit(sample), [note]
    except BayesregError as error:
        raise BayesregError(
            f"{why}A check uses {which}, which cannot be fitted. {error}"
        ) from error


def _gaps(found: Validation, allowed: Mapping[str, float]) -> list[str]:
    """Say how far an approximation is from PyMC."""
    gaps = found.comparisons.assign(gap=lambda t: t["gap"].abs()).groupby("statistic")["gap"].max()
    forms = {
        "mean": "{:.2f} posterior sd in a coefficient's mean ({:g} is allowed)",
        "sd": "{:.0%} in its sd ({:.0%})",
        "probability": "{:.3f} in a probability ({:g})",
        "log evidence": "{:.2f} in the log evidence ({:g})",
    }
    known = gaps.dropna().keys().intersection(list(allowed))
    parts = [form.format(gaps[s], allowed[s]) for s, form in forms.items() if s in known]
    remedy = (
        "The approximation is not good enough here. Sample the model that to_pymc returns, or use "
        "a tighter prior or fewer terms."
    )
    sizes = f"The largest gaps between the approximation and PyMC: {'; '.join(parts)}."
    return [sizes, *[remedy] * (found.verdict == "disagree")]
