"""All the claims of one validation, put to the draws and to the density identity."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isclose
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._validation.claims.comparisons import Compared
from bayesreg._validation.claims.conditionals import read_conditionals, try_conditionals
from bayesreg._validation.claims.densities import (
    apply_identity,
    densities_of_claims,
    density_of_function,
    how_to_join,
)
from bayesreg._validation.claims.draws import Draws, read_trace
from bayesreg._validation.claims.evidence import MarginalLikelihood, compare_evidence
from bayesreg._validation.claims.probes import Probes
from bayesreg._validation.claims.quantities import NamedQuantities
from bayesreg._validation.claims.reading import Claim, read_claims, read_number
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.claims.sampled import SampledClaim
from bayesreg._validation.claims.statement import describe_claims, describe_model
from bayesreg._validation.claims.traces import in_model_order
from bayesreg._validation.claims.workings import Statement, Workings
from bayesreg._validation.pymc.bridge import bridge
from bayesreg._validation.pymc.diagnostics import Diagnostics
from bayesreg._validation.pymc.sampler import PymcSampler

_OF_THE_POSTERIOR = "posterior", "mean", "sd", "cov", "quantiles"
_BEYOND_FLOATS = (
    "Part of the posterior lies nearer an edge than floats can hold, so no sampler can draw from "
    "it. The verdict rests on the density identity."
)
_CONTRADICTED = (
    "The identity finds the claim about {} right, yet the draws differ from it. So the chains "
    "missed mass that the claim points to, or the difference is chance. Try another seed."
)


class Case:
    """The claims among the ``arguments`` of ``validate``, read and ready to be judged once."""

    def __init__(
        self, sampler: PymcSampler, arguments: Mapping[str, Any], normalised: bool | None,
        new_data: Mapping[str, Any], tolerance: Mapping[str, float] | None,
    ) -> None:  # fmt: skip
        self._sampler, self._arguments, self._normalised = sampler, arguments, normalised
        self._new_data, self._tolerance = new_data, tolerance
        self._quantities = quantities = NamedQuantities(sampler.graphs)
        self._claims = [
            claim
            for name in _OF_THE_POSTERIOR
            for claim in read_claims(quantities, name, arguments.get(name))
        ]
        with sampler.graphs.with_data(new_data):
            self._predictions = read_claims(quantities, "predictive", arguments.get("predictive"))
        self._conditionals = read_conditionals(arguments.get("conditionals"), quantities)
        self._joint = {} if tolerance else densities_of_claims(self._claims, quantities)
        self._densities = list(dict.fromkeys(self._joint.values()))
        if (function := arguments.get("log_density")) is not None:
            self._densities.append(density_of_function(function, normalised, sampler.graphs))
        self._curve: MarginalLikelihood | None = None
        self._evidence: float | None = None
        if callable(evidence := arguments.get("log_evidence")):
            self._curve = MarginalLikelihood(evidence, sampler)
        elif evidence is not None:
            self._evidence = read_number("log_evidence", evidence)
        if not (self._needs_draws or self._conditionals or self._curve):
            raise BayesregError(
                "There is nothing to validate. Give posterior=, mean=, sd=, cov=, quantiles=, "
                "log_density=, conditionals=, predictive= or log_evidence=."
            )

    @np.errstate(all="ignore")
    def judge(self, title: str, trace: Any, draws: int, chains: int, seed: int) -> Validation:
        """Compare the claims with a trace or, if there is none, with new draws."""
        sampler, graphs, model = self._sampler, self._sampler.graphs, self._sampler.model
        trace, diagnostics, notes = self._draws(trace, draws, chains, seed)
        source = None if trace is None else Draws(trace, self._quantities, seed)
        points = None if source is None else graphs.flatten(source.points)
        probes = None if points is None else Probes(sampler, points, seed)

        exact = "density" not in (self._tolerance or ())
        found = {
            density: apply_identity(density, sampler, points, probes, seed, exact=exact)
            for density in self._densities
        }
        identities = (
            *found.values(),
            *try_conditionals(self._conditionals, sampler, points, seed, exact),
        )

        sampled = [SampledClaim(claim, source, seed) for claim in self._claims if source]
        with graphs.with_data(self._new_data):
            sampled += [SampledClaim(claim, source, seed) for claim in self._predictions if source]
        compared = {each.claim: list(each.comparisons()) for each in sampled}
        rows = list(_distinct(row for own in compared.values() for row in own))
        if model.discrete_value_vars:
            rows = _excuse_frozen(rows, sampled)
        rows += [identity.comparison() for identity in identities]
        problems = [problem for each in sampled for problem in each.problems()]
        if probes and diagnostics and not diagnostics.problems:
            problems += _missed_mass(probes, self._claims, self._quantities)

        estimate, wanted = None, self._evidence is not None or self._normalised
        if wanted and source and not model.discrete_value_vars:
            estimate = bridge(model, trace, seed=seed)
        trusted = diagnostics is not None and not (diagnostics.problems or problems)
        evidence, more = compare_evidence(self._evidence, estimate, list(found.items()), trusted)
        if self._curve:
            evidence += self._curve.comparisons(self._conditionals, points, draws, chains, seed)

        workings = Workings(
            title, (*rows, *evidence), diagnostics, self._tolerance, identities, tuple(sampled),
            (*notes, *more), tuple(problems), statement=self._statement(),
        )  # fmt: skip
        result = Validation(workings, trace)
        contradicted = dict.fromkeys(
            _CONTRADICTED.format(density.label)
            for claim, density in self._joint.items()
            if trusted and found[density].holds
            if any(abs(row.z) > result.threshold for row in compared[claim])
        )
        return extended(result, problems=contradicted)

    @property
    def _needs_draws(self) -> bool:
        return any([self._claims, self._predictions, self._densities, self._evidence is not None])

    @property
    def _identity_serves(self) -> bool:
        """Whether the density identity can judge every claim without draws."""
        covered = all(claim in self._joint for claim in self._claims)
        return bool(self._densities) and covered and not (self._tolerance or self._predictions)

    def _draws(
        self, trace: Any, draws: int, chains: int, seed: int
    ) -> tuple[Any, Diagnostics | None, list[str]]:
        """Return the trace to judge by, if any, with its diagnostics and notes."""
        sampler, graphs = self._sampler, self._sampler.graphs
        if trace is not None:
            trace = read_trace(in_model_order(trace, sampler.model), graphs)
            return trace, sampler.diagnose(trace) if self._needs_draws else None, []
        if not self._needs_draws or (not draws and self._identity_serves):
            return None, None, []
        if not draws:
            raise BayesregError(
                "draws=0 leaves only the density identity, which needs conditionals= or an exact "
                "joint density: log_density=, or posterior= for all the free variables together, "
                "with independent factors in a list. Marginals, moments, predictives and "
                "tolerances need draws."
            )
        trace, diagnostics = sampler.sample_well(draws, chains, seed)
        if self._identity_serves and diagnostics.problems:
            drawn = graphs.flatten(Draws(trace, self._quantities, seed).points)
            claimed = [density.sample(seed) for density in self._densities if density.law]
            if graphs.at_float_limit(np.vstack([drawn, *claimed])):
                return None, None, [_BEYOND_FLOATS]
        return trace, diagnostics, []

    def _statement(self) -> Statement:
        exact = [] if self._tolerance else self._claims
        loose = [claim for claim in exact if claim.law and claim not in self._joint]
        return Statement(
            describe_model(self._sampler.model),
            describe_claims(self._arguments),
            tuple(name for claim in loose for name in claim.shapes),
            how_to_join(loose, self._quantities) if loose and not self._densities else "",
        )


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
