"""Our own claims, put through the validator against their PyMC twins."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

# This inspects the stack as it loads, which takes half a second from deep within other imports.
import arviz_base  # noqa: F401
import numpy as np
from threadpoolctl import threadpool_limits

from bayesreg._assessment.solved import solved
from bayesreg._averaging.averaged import Averaged
from bayesreg._classification.labels import Loss
from bayesreg._classification.rule import Rule
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.readers.source import Data
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.laplace.at_mode import AtMode
from bayesreg._validation.checks import generative
from bayesreg._validation.checks.average import check_average
from bayesreg._validation.checks.decisions import check_decisions, numbering, rows_to_classify
from bayesreg._validation.checks.derived import compare_derived
from bayesreg._validation.checks.draws import Comparer, Weighted
from bayesreg._validation.checks.fit import USUAL_DRAWS, ChainOptions, check_model
from bayesreg._validation.checks.indicators import check_indicators
from bayesreg._validation.checks.leaders import check_leaders
from bayesreg._validation.checks.stated_errors import with_stated_errors
from bayesreg._validation.claims.draws import FEWEST_DRAWS
from bayesreg._validation.claims.reading import read_tolerance
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.claims.second_look import confirmed
from bayesreg._validation.claims.validate import MOST_CHAINS, MOST_DRAWS
from bayesreg._validation.export.results import with_indicators, with_posterior
from bayesreg._validation.pymc.sampler import LARGEST_STORED
from bayesreg._validation.pymc.settings import in_turn
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.assembly import MOST_EFFECTS, count_effects
from bayesreg._validation.twins.base import Twin
from bayesreg._validation.twins.terms import SLASH

# A shift of half an sd, or an sd 15% too small, leaves a 95% interval covering at least 90%. The
# two together move its end by 0.8 sd. An evidence that is off by 0.25 is off by a factor of 1.3.
_LAPLACE = {"mean": 0.5, "sd": 0.15, "quantile": 0.8, "probability": 0.03, "log evidence": 0.25}
_FEWEST_ROWS, _MOST_WITH_TERMS, _MOST_ROWS = 20, 2000, 10_000


@within_memory
@in_turn()
@threadpool_limits.wrap(1, "blas")  # its matrices are small, and idle threads would slow the chains
def check(
    result: Any,
    *,
    draws: int = USUAL_DRAWS,
    chains: int = 4,
    seed: int = SEED,
    indicators: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    loss: Loss | None = None,
    new: Data | None = None,
) -> Validation:
    """Compare a result with PyMC's draws from an independent twin of its model.

    It compares the means, sds, quantiles and correlations of the coefficients, the other
    parameters, group effects, ratios, predictions and the evidence, and applies the density
    identity. For an average it does so for the most probable model, and then tests the whole: the
    probabilities of terms, sizes and models, the total evidence, the BIC weights, and all that is
    averaged. The findings name what was left out. A narrow failure is tried again with fresh,
    longer draws, so that chance very seldom gives a right result "disagree".

    Parameters
    ----------
    result : Fit, Average, Classifier or Solution
        A model may have up to 500 coefficients. A solution is compared with NUTS on its own model.
    draws, chains : int
        The draws are for each chain.
    seed : int
    indicators : bool
        For an average of up to 64 models, have PyMC sample the inclusion indicators too. That
        tests the model probabilities, the inclusion probabilities and the averaged coefficients.
    tolerance : float or dict, optional
        For a logistic classifier, gaps to allow beyond its stated errors, as in `validate`.
    loss : dict, DataFrame or path, optional
        For a logistic classifier, the loss under which decisions are compared, as in `decide`.
    new : DataFrame, path or Source, optional
        For a classifier, the rows whose probabilities are compared; by default the fitted ones.

    Returns
    -------
    Validation
    """
    sampling = ChainOptions(
        draws=check_count("draws", draws, FEWEST_DRAWS, MOST_DRAWS),
        chains=check_count("chains", chains, 1, MOST_CHAINS),
        seed=check_seed(seed),
    )
    if solution := solved(result):
        if indicators or any(option is not None for option in (tolerance, loss, new)):
            raise BayesregError(
                "The check of a solution takes only draws, chains and seed. To check predictions, "
                "pass new_data= to solve."
            )
        return solution.check(**sampling)
    predictor = with_posterior("check", result)
    analysis, classes = predictor.analysis, predictor.design.encoder.classes
    twin = analysis and twin_for(analysis.model)
    logistic, allowed = bool(classes and analysis), None
    if analysis and logistic:
        # A normal at the mode states no error, so it is allowed the usual gaps of one.
        usual = _LAPLACE if isinstance(analysis.model.method, AtMode) else {}
        allowed = {**usual, **(read_tolerance(tolerance) or {})} or None
    if not isinstance(indicators, bool):
        raise BayesregError(f"indicators must be True or False; got {indicators!r}.")
    if indicators and not isinstance(analysis, Averaged):
        raise BayesregError("A single fit has no inclusion indicators. Check an average.")
    if not classes and (loss is not None or new is not None):
        raise BayesregError("loss and new are for the check of a classifier.")
    if not logistic and (tolerance is not None or loss is not None):
        raise BayesregError(
            "This result is exact or states its errors, so its check takes no tolerance and no "
            "loss. They are for a logistic classifier."
        )
    rule = classes and Rule.read(classes, loss, None, None)
    size = len(analysis.best.design.encoder.names) if analysis else generative.size(predictor)
    if size > LARGEST_STORED:
        raise BayesregError(
            f"The check is limited to models of {LARGEST_STORED} coefficients, or entries of the "
            f"classes' covariances, and this one has {size:,}. Check the same prior on fewer terms."
        )
    predictor, notes = _within_reach(predictor, twin, seed)
    rows = rows_to_classify(predictor.design, new) if classes else None
    jumping = with_indicators(predictor.analysis) if indicators else None  # it may refuse

    def look(draws: int, seed: int) -> Validation:
        run = ChainOptions(draws=draws, chains=sampling["chains"], seed=seed)
        if (analysis := predictor.analysis) is None:
            assert rows is not None
            return generative.check(predictor, rows, run)
        found, drawn = _of_posterior(analysis, allowed, run)
        if rows is not None:
            kind, own = "fitted row" if new is None else "new row", twin_for(analysis.model)
            found = check_decisions(found, predictor, own, drawn, rows, kind, rule)
        if jumping:
            found = check_indicators(found, analysis, jumping, **run)
        stated = (each.model.method.accuracies for each in (analysis, analysis.best))
        return with_stated_errors(found, *stated, own=_own_errors(analysis))

    found = confirmed(look, sampling["draws"], sampling["seed"])
    method = f" ({predictor.method})" if classes else ""
    notes += [numbering(predictor.design, new)] if classes else []
    return extended(
        found,
        notes=[*(_gaps(found, allowed) if allowed else []), *notes],
        title=f"Check of {result.formula}{method} against PyMC",
        design=inner(result).design,
        statement=None,
    )


def _of_posterior(
    analysis: Analysis, allowed: Mapping[str, float] | None, sampling: ChainOptions
) -> tuple[Validation, Weighted]:
    """Check the most probable model and then the whole. Return the twin's draws of the whole."""
    twin = twin_for(analysis.best.model)
    if isinstance(analysis, Averaged) and _differs_in_terms(analysis):
        found, drawn = _of_posterior(analysis.best, allowed, sampling)
        return check_leaders(found, analysis, sampling), drawn
    if isinstance(analysis, Averaged) and analysis.design.encoder.terms:
        # An average's own predictions are compared in place of its best model's.
        found = check_model(analysis.best, twin, allowed, False, **sampling)
        return check_average(found, analysis, sampling, allowed)
    found = check_model(analysis.best, twin, allowed, **sampling)
    drawn = Weighted.of_trace(found.trace, twin)
    comparer = Comparer(analysis.best, drawn, (allowed or {}).get("quantile", 0))
    notes = list(compare_derived(comparer, twin, np.random.default_rng([sampling["seed"], 2])))
    if twin.data.n > len(twin.data.seen):
        notes.append(
            f"PyMC's likelihood holds all {twin.data.n:,} observations: {len(twin.data.seen)} one "
            "by one, and the rest compressed by the twin's own QR."
        )
    return extended(found, comparer.rows, notes=notes), drawn


def _own_errors(analysis: Analysis) -> dict[str, float]:
    """Return the errors of a Gaussian model's sampled hyperparameters, by the twin's names."""
    ways = [each.posterior.parameter_accuracy for each in (analysis, analysis.best)]
    if not analysis.model.parts.is_gaussian or ways[1].kind != "sampled":
        return {}
    names = (name for part, _ in analysis.posterior.parts for name in part.parameters())
    error = max(way.error or 0.0 for way in ways)
    return {spelled: error for name in names for spelled in (name, name.replace("/", SLASH))}


def _differs_in_terms(average: Averaged) -> bool:
    dependence = average.design.encoder.dependence
    return dependence is not None and bool(dependence.optional.any())


def _most_rows(twin: Twin | None) -> float:
    """Return the most rows to check. With groups, that is as many as hold few enough effects."""
    if twin is None or twin.orthogonal:
        return np.inf if twin and twin.linear else _MOST_ROWS
    design, most = twin.design, min(twin.design.summary.n, _MOST_WITH_TERMS)
    # A smooth has as many effects on fewer rows.
    curves = design.encoder.dependence.curves if design.encoder.dependence else []
    bends = sum(len(curve.names) for curve in curves)
    while most > _FEWEST_ROWS and count_effects(design) - bends > (MOST_EFFECTS - bends) // 2 > 0:
        design = twin.design.sampled(most := most * 3 // 4, SEED)
    return most


def _within_reach(predictor: Any, twin: Twin | None, seed: int) -> tuple[Any, list[str]]:
    """Return the result or, if its rows are too many or gone, the same analysis of a sample."""
    design, n = predictor.design, predictor.design.summary.n
    most = _most_rows(twin)
    if design.has_rows and (len(design.rows) if twin else n) <= most:
        return predictor, []
    sample = design.sampled(int(min(most, n)), seed)
    if (analysis := predictor.analysis) and sample.summary.n == n:  # streaming kept them all
        models = analysis.model.on(sample.with_factor(design.factor))
        return replace(analysis, model=models), []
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
