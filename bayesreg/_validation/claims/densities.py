"""Claimed joint densities, put through the density identity."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._display.wording import listing
from bayesreg._validation.claims.distributions import Law, product
from bayesreg._validation.claims.draws import spread
from bayesreg._validation.claims.identity import Departures, Identity, Trial
from bayesreg._validation.claims.probes import FALL, Probes, past
from bayesreg._validation.claims.quantities import NamedQuantities, UserFunction
from bayesreg._validation.claims.reading import Claim
from bayesreg._validation.pymc.graphs import Graphs
from bayesreg._validation.pymc.sampler import PymcSampler

_POINTS = 150
_MOST_EXTREMES = 500  # elements whose least and greatest draws are tried


@dataclass(frozen=True, eq=False)
class Density:
    """A claimed joint density of all the free variables, at one flat point.

    ``normalised`` is None if the user did not say. A ``law`` has its elements at ``places``.
    """

    label: str
    at: Callable[[Floats], float]
    normalised: bool | None
    law: Law | None = None
    places: Ints | None = None

    def sample(self, seed: int | np.random.Generator) -> Floats:
        """Return flat points from the law."""
        assert self.law
        assert self.places is not None
        return self.law.points(_POINTS, np.random.default_rng(seed))[:, np.argsort(self.places)]


def density_of_function(function: Any, normalised: bool | None, graphs: Graphs) -> Density:
    """Return the density that the user wrote as a function of the free variables."""
    names = graphs.names
    if callable(function) and not _takes(function, **dict.fromkeys(names)):
        # A lone variable may go by any name, except that of something else in the model.
        misnamed = any(_takes(function, **{v.name: None}) for v in graphs.model.deterministics)
        if misnamed or len(names) > 1 or not _takes(function, None):
            raise BayesregError(
                f"log_density must take the model's free variables by name ({', '.join(names)}), "
                f"but it takes {inspect.signature(function)}."
                + " A full conditional goes in conditionals=."
                * (len(names) > 1)
            )
        function = partial(lambda given, /, **point: given(*point.values()), function)
    user = UserFunction(function, "log_density", names)
    return Density("log_density", lambda x: user.number(graphs.point(x)), normalised)


def _takes(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def densities_of_claims(
    claims: Sequence[Claim], quantities: NamedQuantities
) -> dict[Claim, Density]:
    """Return the joint density that each claim fixes, alone or with others, if it fixes one.

    Marginals fix one only if the posterior is known to be their product.
    """
    found = {claim: own for claim in claims if (own := _density_of_claim(claim, quantities))}
    parts = {
        claim: claim.law
        for claim in claims
        if claim.law and claim not in found and quantities.places(claim.shapes) is not None
    }
    shapes = {name: shape for claim in parts for name, shape in claim.shapes.items()}
    if parts and len(shapes) == sum(len(claim.shapes) for claim in parts):
        whole = _density_of_claim(Claim(shapes, law=product([*parts.values()])), quantities)
        if whole and quantities.graphs.factorises():
            found |= dict.fromkeys(parts, whole)
    return found


def how_to_join(claims: Sequence[Claim], quantities: NamedQuantities) -> str:
    """Say how to get the identity for claimed distributions that fix no joint density."""
    shapes = {name: shape for claim in claims for name, shape in claim.shapes.items()}
    if quantities.places_of_all(shapes) is None:
        return "It needs a joint density of all the free variables, such as log_density=."
    key = tuple(shapes) if len(shapes) > 1 else next(iter(shapes))
    factors = ", ".join(["distribution"] * min(len(claims), 2) + ["..."] * (len(claims) > 2))
    return (
        "Marginals do not fix the joint density that it needs. If they are independent, say so "
        f"with a list, as in posterior={{{key!r}: [{factors}]}}. Otherwise give log_density=."
    )


def _density_of_claim(claim: Claim, quantities: NamedQuantities) -> Density | None:
    law, places = claim.law, quantities.places_of_all(claim.shapes)
    if not (law and law.joint) or places is None:
        return None
    if not np.array_equal(quantities.graphs.whole()[places], law.discrete):
        return None  # a density and a mass function can agree only approximately
    return Density(
        " and ".join(claim.shapes), lambda x: law.log_density(x[places]), True, law, places
    )


def apply_identity(
    density: Density, sampler: PymcSampler, draws: Floats | None, probes: Probes | None, seed: int,
    *, exact: bool,
) -> Identity:  # fmt: skip
    """Evaluate the identity where the posterior has mass and, if exact, at its ends and beyond.

    ``draws`` are flat points, and ``probes`` were made from them.
    """
    graphs, rng = sampler.graphs, np.random.default_rng(seed)
    none = np.empty((0, len(graphs.whole())))
    own = density.sample(rng) if density.law else none
    probes = probes or Probes(sampler, own, seed)
    typical, far, outer = none, none, none
    if draws is not None:
        typical = draws[spread(len(draws), _POINTS)]
        columns = draws[:, spread(draws.shape[1], _MOST_EXTREMES)]
        far = draws[np.r_[columns.argmin(axis=0), columns.argmax(axis=0)]]
    elif not len(own):
        typical = probes.along(*rng.uniform(0, 0.3, max(2, 40 // len(none.T) ** 2)))
        far = likely(graphs, graphs.flatten(graphs.scatter(50, rng)), probes.centre)
    if exact:
        far = np.vstack([far, probes.along(0.5, 0.75, 1), probes.other_modes()[0]])
        outer = past(probes.centre, probes.along(1))
    trial = Trial(typical, own, far if exact else none, outer, draws is not None or bool(len(own)))
    gaps = Departures(graphs, density.at, trial, density.law.rounding if density.law else 0)
    found = gaps.identity(density.label, normalised=bool(density.law), exact=exact, sharp=True)
    if (
        found.spread > found.limit
        and not density.law
        and (right := _conditional_of(density, gaps, graphs))
    ):
        hint = (
            f" It is right as the full conditional of {listing(right)}. If that is the claim, "
            f"pass conditionals={{{right[0]!r}: ...}}."
        )
        return replace(found, diagnosis=found.diagnosis + hint)
    return found


def likely(graphs: Graphs, points: Floats, centre: Floats) -> Floats:
    """Return the points at which the model's density is within `FALL` of that at a centre."""
    log_p = graphs.log_joint(graphs.split(np.vstack([centre, points])))
    return points[log_p[1:] > log_p[0] - FALL]


def _conditional_of(density: Density, gaps: Departures, graphs: Graphs) -> list[str]:
    """Return the variables in which a density is right, with the others held."""
    points, right = gaps.points[gaps.central], []
    points = points[spread(len(points), 6)]
    for name, places in list(graphs.layout().items())[: 10 * (len(graphs.names) > 1 < len(points))]:
        trials = [
            Trial(placed(at, places, points[:, places]), *[points[:0]] * 3) for at in points[:2]
        ]
        try:
            each = (Departures(graphs, density.at, trial) for trial in trials)
            if all(g.identity(name, normalised=False, exact=True, sharp=False).holds for g in each):
                right.append(name)
        except BayesregError:  # it cannot be evaluated at a mixture of two points
            continue
    return right


def placed(state: Floats, places: Ints, values: Floats) -> Floats:
    """Return copies of a flat point, each with one row of ``values`` at some places."""
    points = np.tile(state, (len(values), 1))
    points[:, places] = values
    return points
