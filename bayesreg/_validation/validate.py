"""Analytic claims about any PyMC model, against PyMC."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isclose
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._validation.bridge import bridge
from bayesreg._validation.claims import Claim, read_claims, read_number, read_tolerance
from bayesreg._validation.comparisons import Compared
from bayesreg._validation.densities import (
    apply_identity,
    densities_of_claims,
    density_of_function,
    how_to_join,
    read_conditionals,
    try_conditionals,
)
from bayesreg._validation.draws import FEWEST_DRAWS, Draws, read_trace
from bayesreg._validation.evidence import MarginalLikelihood, compare_evidence
from bayesreg._validation.probes import Probes
from bayesreg._validation.quantities import NamedQuantities
from bayesreg._validation.result import Statement, Validation, Workings, extended
from bayesreg._validation.sampled import SampledClaim
from bayesreg._validation.sampler import quiet, sampler_for
from bayesreg._validation.statement import describe_claims, describe_model
from bayesreg._validation.traces import in_model_order

MOST_DRAWS = 1_000_000
MOST_CHAINS = 64

_BEYOND_FLOATS = (
    "Part of the posterior lies nearer an edge than floats can hold, so no sampler can draw from "
    "it. The verdict rests on the density identity."
)
_CONTRADICTED = (
    "The identity finds the claim about {} right, yet the draws differ from it. So the chains "
    "missed mass that the claim points to, or the difference is chance. Try another seed."
)


@within_memory
def validate(
    model: Any,
    *,
    posterior: Mapping[Any, Any] | None = None,
    mean: Mapping[Any, ArrayLike] | None = None,
    sd: Mapping[Any, ArrayLike] | None = None,
    cov: Mapping[Any, ArrayLike] | None = None,
    quantiles: Mapping[Any, Mapping[float, ArrayLike]] | None = None,
    log_density: Callable[..., Any] | None = None,
    normalised: bool | None = None,
    conditionals: Mapping[Any, Callable[..., Any]] | None = None,
    predictive: Mapping[Any, Any] | None = None,
    new_data: Mapping[str, ArrayLike] | None = None,
    log_evidence: float | Callable[..., float] | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    trace: Any = None,
    draws: int = 5000,
    chains: int = 4,
    seed: int = SEED,
    title: str | None = None,
) -> Validation:
    """Test analytic claims about a PyMC model against PyMC itself.

    Right claims get "disagree" at most 1% of the time, however many there are. A claim's key is
    the name of a free or deterministic variable, a part of one such as ``"x[-1]"``, or a function
    that takes variables by name. A tuple of keys stands for their elements laid end to end.

    Parameters
    ----------
    model : pymc.Model
    posterior : dict, optional
        Distributions: frozen SciPy ones, PyMC's ``.dist()``, `Gaussian` or `Distribution`. A list
        of them claims independent factors. A joint density of all the free variables is also put
        through the density identity, as are marginals that the model provably makes independent.
        An array of shape (chain, draw, ...) or (draw, ...) claims the draws of your own sampler.
    mean, sd, cov : dict, optional
        Posterior moments.
    quantiles : dict, optional
        For each variable, a dict from levels to values.
    log_density : callable, optional
        The log posterior density at one point. It takes the free variables by name, each on its
        own scale, with no Jacobian for PyMC's transforms.
    normalised : bool, optional
        Whether ``log_density`` integrates to one, in which case it fixes the evidence exactly. By
        default it is taken to if bridge sampling finds that it does.
    conditionals : dict, optional
        Full conditionals: for a key, a function that takes other free variables by name and
        returns a distribution. One that takes the key's variable too may return a log density.
    predictive : dict, optional
        The posterior predictive distribution of an observed variable: of each row, or one for all.
    new_data : dict, optional
        Values of ``pm.Data`` variables at which ``predictive`` is claimed.
    log_evidence : float or callable, optional
        The log marginal likelihood. A number typed to a few decimals is allowed half a unit in
        its last place, and at most 0.005. A function takes hyperparameters by name, and claims
        the log density of the data given them, with the other free variables integrated out.
    tolerance : float or dict, optional
        For claims that are approximations: the gap allowed, in posterior sds for "mean" and
        "quantile", relative for "sd", and absolute for "probability", "correlation",
        "log evidence" and "density". A statistic that a dict leaves out must be exact.
    trace : xarray.DataTree or dict, optional
        Draws to use instead of sampling: what ``pm.sample`` returns, or arrays of shape
        (chain, draw, ...) by name.
    draws, chains : int
        ``draws=0`` applies the density identity alone.
    seed : int
    title : str, optional
        The heading of the result.

    Returns
    -------
    Validation
    """
    sampler, seed = sampler_for(model), check_seed(seed)
    allowed = read_tolerance(tolerance)
    _check_options(draws, chains, trace, normalised, log_density, new_data, predictive)
    graphs = sampler.graphs
    quantities = NamedQuantities(graphs)
    stated = {"posterior": posterior, "mean": mean, "sd": sd, "cov": cov, "quantiles": quantiles}
    with quiet():
        claims = [c for name, given in stated.items() for c in read_claims(quantities, name, given)]
        with graphs.with_data(new_data or {}):
            predictions = read_claims(quantities, "predictive", predictive)
        blocks = read_conditionals(conditionals, quantities)
        joint = densities_of_claims(claims, quantities) if allowed is None else {}
    densities = list(dict.fromkeys(joint.values()))
    if log_density is not None:
        densities.append(density_of_function(log_density, normalised, graphs))
    curve = MarginalLikelihood(log_evidence, sampler) if callable(log_evidence) else None
    number = None if curve or log_evidence is None else read_number("log_evidence", log_evidence)
    needs_draws = claims or predictions or densities or number is not None
    if not (needs_draws or blocks or curve):
        raise BayesregError(
            "There is nothing to validate. Give posterior=, mean=, sd=, cov=, quantiles=, "
            "log_density=, conditionals=, predictive= or log_evidence=."
        )

    diagnostics, notes = None, []
    identity_serves = densities and all(map(joint.get, claims)) and not (allowed or predictions)
    if trace is not None:
        trace = read_trace(in_model_order(trace, model), graphs)
        diagnostics = sampler.diagnose(trace) if needs_draws else None
    elif draws and needs_draws:
        trace, diagnostics = sampler.sample_well(draws, chains, seed)
        if identity_serves and diagnostics.problems:
            drawn = graphs.flatten(Draws(trace, quantities, seed).points)
            if graphs.at_float_limit(
                np.vstack([drawn, *(d.sample(seed) for d in densities if d.law)])
            ):
                trace, diagnostics, notes = None, None, [_BEYOND_FLOATS]
    elif needs_draws and not identity_serves:
        raise BayesregError(
            "draws=0 leaves only the density identity, which needs conditionals= or an exact joint "
            "density: log_density=, or posterior= for all the free variables together, with "
            "independent factors in a list. Marginals, moments, predictives and tolerances "
            "need draws."
        )

    with quiet(), np.errstate(all="ignore"):
        source = None if trace is None else Draws(trace, quantities, seed)
        points = None if source is None else graphs.flatten(source.points)
        probes = None if points is None else Probes(sampler, points, seed)
        exact = "density" not in (allowed or ())
        found = {
            d: apply_identity(d, sampler, points, probes, seed, exact=exact) for d in densities
        }
        identities = [*found.values(), *try_conditionals(blocks, graphs, points, seed, exact)]

        sampled = [SampledClaim(claim, source, seed) for claim in claims if source]
        with graphs.with_data(new_data or {}):
            sampled += [SampledClaim(claim, source, seed) for claim in predictions if source]
        compared = {each.claim: list(each.comparisons()) for each in sampled}
        rows = list(_distinct(row for own in compared.values() for row in own))
        if model.discrete_value_vars:
            rows = _excuse_frozen(rows, sampled)
        rows += [identity.comparison() for identity in identities]
        problems = [problem for each in sampled for problem in each.problems()]
        if probes and diagnostics and not diagnostics.problems:
            problems += _missed_mass(probes, claims, quantities)

        estimate = None
        if (number is not None or normalised) and source and not model.discrete_value_vars:
            estimate = bridge(model, trace, seed=seed)
        trusted = diagnostics is not None and not (diagnostics.problems or problems)
        evidence, more = compare_evidence(number, estimate, list(found.items()), trusted)
        evidence += curve.comparisons(blocks, points, draws, chains, seed) if curve else []
    stated |= {"conditionals": conditionals, "predictive": predictive}
    loose = [claim for claim in claims if claim.law and claim not in joint and allowed is None]
    statement = Statement(
        describe_model(model),
        describe_claims({**stated, "log_density": log_density, "log_evidence": log_evidence}),
        tuple(name for claim in loose for name in claim.shapes),
        how_to_join(loose, quantities) if loose and not (joint or log_density) else "",
    )
    workings = Workings(
        title or "A test of claims against PyMC", (*rows, *evidence), diagnostics, allowed,
        tuple(identities), tuple(sampled), (*notes, *more), tuple(problems), statement=statement,
    )  # fmt: skip
    result = Validation(workings, trace)
    return extended(
        result,
        problems=dict.fromkeys(
            _CONTRADICTED.format(density.label)
            for claim, density in joint.items()
            if trusted and found[density].holds
            if any(abs(row.z) > result.threshold for row in compared[claim])
        ),
    )


def assert_valid(model: Any, **claims: Any) -> Validation:
    """Validate claims in a test, and fail it unless the verdict is "agree" or "approximate".

    Parameters
    ----------
    model : pymc.Model
    **claims
        The arguments of `validate`.

    Returns
    -------
    Validation

    Raises
    ------
    AssertionError
        With the findings as its message.
    """
    __tracebackhide__ = True  # pytest then points at the user's line
    result = validate(model, **claims)
    if result.verdict in ("disagree", "inconclusive"):
        raise AssertionError("\n".join(result.findings()))
    return result


def _check_options(
    draws: Any, chains: Any, trace: Any, normalised: Any, density: Any, data: Any, predictive: Any
) -> None:
    if isinstance(draws, Mapping):
        raise BayesregError("draws is a number. Pass the draws that you already have as trace=.")
    if check_count("draws", draws, 0, MOST_DRAWS) and trace is None:
        check_count("draws", draws, FEWEST_DRAWS)
    check_count("chains", chains, 1, MOST_CHAINS)
    if normalised not in (None, True, False) or (normalised is not None and density is None):
        raise BayesregError("normalised is True or False, and describes log_density=.")
    if data is not None and not (isinstance(data, Mapping) and predictive):
        raise BayesregError("new_data is a dict of pm.Data values, and goes with predictive=.")


def _missed_mass(probes: Probes, claims: Sequence[Claim], quantities: NamedQuantities) -> list[str]:
    """Report a mode that no chain visited. It is sought also where the claims point."""
    middle, pointers = probes.middle(), []
    for claim in claims:
        if (places := quantities.places(claim.shapes)) is not None:
            for values in _landmarks(claim):
                pointers.append(middle.copy())
                pointers[-1][places] = values
    return [
        "The chains missed mass: the model has another mode near "
        f"{quantities.graphs.describe(mode)}, which no draw reached. Pass draws that cover every "
        "mode as trace=, or use the identity alone (draws=0)."
        for mode in probes.other_modes(np.array(pointers))[1][:1]
    ]


def _landmarks(claim: Claim) -> Iterator[Floats]:
    """Yield values at which a claim says that its variables have mass."""
    yield from claim.quantiles.values()
    if claim.mean is not None:
        yield claim.mean
    if claim.draws is not None:
        yield claim.draws.mean(axis=(0, 1))
    if claim.law and claim.law.marginals:
        yield claim.law.marginals.mean
        yield from claim.law.marginals.quantile(np.array([0.002, 0.998]))


def _distinct(rows: Iterable[Compared]) -> Iterator[Compared]:
    """Drop a comparison that repeats an earlier one."""
    seen: dict[tuple[str, str, str], list[float]] = {}
    for row in rows:
        earlier = seen.setdefault((row.quantity, row.statistic, row.detail), [])
        if not any(isclose(row.claimed, value, rel_tol=1e-9) for value in earlier):
            earlier.append(row.claimed)
            yield row


def _excuse_frozen(rows: list[Compared], sampled: Sequence[SampledClaim]) -> list[Compared]:
    """Leave undecided a mismatch in a discrete value that never changed, as it may be stuck."""
    frozen = {series.label for claim in sampled for series in claim.series if series.constant}
    obstacle = "it never changed in the draws, so the sampler may be stuck. Sum it out if you can"
    return [
        replace(row, obstacle=obstacle, needed=True)
        if row.quantity in frozen and abs(row.z) > 2.5
        else row
        for row in rows
    ]
