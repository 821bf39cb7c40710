"""Claimed joint densities and full conditionals, put through the density identity."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._display.wording import listing
from bayesreg._validation.claims import Claim, check_shape
from bayesreg._validation.distributions import Law, product, read_law
from bayesreg._validation.draws import spread
from bayesreg._validation.graphs import Graphs
from bayesreg._validation.identity import Departures, Identity, Trial
from bayesreg._validation.probes import FALL, Probes, past, reach
from bayesreg._validation.quantities import NamedQuantities, Shapes, UserFunction
from bayesreg._validation.sampler import PymcSampler

_POINTS = 150
_MOST_EXTREMES = 500  # elements whose least and greatest draws are tried
_STATES, _POINTS_IN_EACH = 12, 12
_MOST_FAILURES = 3  # states at which a conditional fails before it is tried no more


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
        far = _likely(graphs, graphs.flatten(graphs.scatter(50, rng)), probes.centre)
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


def _likely(graphs: Graphs, points: Floats, centre: Floats) -> Floats:
    """Return the points at which the model's density is within `FALL` of that at a centre."""
    log_p = graphs.log_joint(graphs.split(np.vstack([centre, points])))
    return points[log_p[1:] > log_p[0] - FALL]


def _conditional_of(density: Density, gaps: Departures, graphs: Graphs) -> list[str]:
    """Return the variables in which a density is right, with the others held."""
    points, right = gaps.points[gaps.central], []
    points = points[spread(len(points), 6)]
    for name, places in list(graphs.layout().items())[: 10 * (len(graphs.names) > 1 < len(points))]:
        trials = [
            Trial(_placed(at, places, points[:, places]), *[points[:0]] * 3) for at in points[:2]
        ]
        try:
            each = (Departures(graphs, density.at, trial) for trial in trials)
            if all(g.identity(name, normalised=False, exact=True, sharp=False).holds for g in each):
                right.append(name)
        except BayesregError:  # it cannot be evaluated at a mixture of two points
            continue
    return right


def _placed(state: Floats, places: Ints, values: Floats) -> Floats:
    points = np.tile(state, (len(values), 1))
    points[:, places] = values
    return points


class Conditional:
    """The claimed distribution of some free variables given the others, and its trials so far."""

    def __init__(self, key: Any, function: Any, quantities: NamedQuantities) -> None:
        self._graphs = graphs = quantities.graphs
        self._shapes: Shapes = quantities.read(key, "conditionals")
        self._where, places = f"conditionals[{key!r}]", quantities.places(self._shapes)
        if places is None or len(set(places)) < len(places):
            raise BayesregError(f"{self._where} must name free variables, or parts of them, once.")
        self.places, self.label = places, f"{' and '.join(self._shapes)} given the rest"
        self._function = UserFunction(function, self._where, graphs.names)
        self._laws: dict[bytes, Law] = {}
        self.trials: list[tuple[Floats, Identity]] = []

    @property
    def normalised(self) -> bool:
        """Whether the function gives distributions, and not log densities."""
        return bool(self._laws)

    @property
    def failures(self) -> list[Identity]:
        """The trials that failed."""
        return [found for _, found in self.trials if found.spread > found.limit]

    def try_at(self, state: Floats, others: Floats, rng: Any, exact: bool) -> Floats:
        """Apply the identity with the rest held at a state, and return the next state of a chain.

        ``others`` are more points of the model, which lend their values.
        """
        graphs, places = self._graphs, self.places
        law = self._law(state)
        lent = _placed(state, places, others[:, places])
        own = _placed(state, places, law.points(_POINTS_IN_EACH, rng)) if law else lent[:0]
        # The rest is held to its last digit, or a ray could stretch a rounding error in it.
        near = np.vstack([graphs.snap(own[2:]) if law else lent, state])
        near = _placed(state, places, near[:, places])
        log_p = graphs.log_joint(graphs.split(near))
        near, log_p = near[np.isfinite(log_p)], log_p[np.isfinite(log_p)]
        centre = near[np.argsort(log_p)[len(near) // 2 if law else -1]]
        directions = (
            near[rng.integers(len(near), size=3 if len(places) > 1 else len(near))] - centre
        )
        counts = rng.permutation(places[graphs.whole()[places]])[:3]
        directions = np.vstack([directions, np.arange(len(state)) == counts[:, None]])
        directions = directions[directions.any(axis=1)][: 1 if len(places) == 1 else None]
        rays = reach(
            lambda x: graphs.log_joint(graphs.split(x)),
            centre,
            np.vstack([directions, -directions]),
        )

        def along(*shares: float) -> Floats:
            return graphs.flatten(
                graphs.split(np.vstack([centre, *(centre + s * rays for s in shares)]))
            )

        typical = lent[:0] if law else along(0.05, 0.1, 0.15, 0.2, 0.25)
        far = _likely(graphs, np.vstack([lent, along(0.5, 0.75, 1)]), centre)
        outer = graphs.flatten(graphs.split(past(centre, along(1))))
        trial = Trial(typical, own, *((far, outer) if exact else (far[:0], far[:0])), bool(law))
        gaps = Departures(graphs, self._at, trial, law.rounding if law else 0)
        found = gaps.identity(self.label, normalised=bool(law), exact=exact, sharp=False)
        self.trials.append((state, found))
        return near[0] if law else centre

    def identity(self) -> Identity:
        """Return the trials as one identity: the worst failure, or else the sharpest success."""
        each = [found for _, found in self.trials]
        failed = self.failures
        # The later states are nearer the posterior, so they give the more telling diagnosis.
        chosen = failed[-1] if failed else min(each, key=lambda f: (not f.holds, f.limit))
        return replace(chosen, residuals=np.concatenate([found.residuals for found in each]))

    def _law(self, point: Floats) -> Law | None:
        """Return the distribution at a point's other values; None if the function gives numbers."""
        if (key := np.delete(point, self.places).tobytes()) not in self._laws:
            value = self._function(self._graphs.point(point))
            if isinstance(value, numbers.Real | np.ndarray):
                owners = [n for n, own in self._graphs.layout().items() if self.places[0] in own]
                if owners[0] in self._function.names:
                    return None
                raise BayesregError(
                    f"{self._where} must return a distribution or, if it takes {owners[0]} too, a "
                    "log density."
                )
            law = read_law(value, self._where)
            check_shape(law.shape, self._shapes, self._where)
            if not np.array_equal(law.discrete, self._graphs.whole()[self.places]):
                raise BayesregError(f"{self._where} must be discrete just where the model is.")
            self._laws[key] = law
        return self._laws[key]

    def _at(self, point: Floats) -> float:
        law = self._law(point) if self.normalised else None
        if law:
            return law.log_density(point[self.places])
        return self._function.number(self._graphs.point(point))


def read_conditionals(entries: Any, quantities: NamedQuantities) -> list[Conditional]:
    """Return the conditionals of ``validate``'s argument."""
    if not isinstance(entries, Mapping | None):
        raise BayesregError("conditionals must be a dict from variable names to functions.")
    return [Conditional(key, value, quantities) for key, value in (entries or {}).items()]


def try_conditionals(
    conditionals: Sequence[Conditional],
    graphs: Graphs,
    draws: Floats | None,
    seed: int,
    exact: bool,
) -> list[Identity]:
    """Apply the identity to each conditional, at several values of the other variables.

    Those are draws if there are any. Otherwise they are scattered around the initial point, and
    moved towards the posterior by the claimed conditionals themselves.
    """
    if not conditionals:
        return []
    rng = np.random.default_rng(seed)
    points = graphs.flatten(graphs.scatter(2 * _STATES, rng)) if draws is None else draws
    points, state, errors = (
        points[spread(len(points), _STATES)],
        graphs.flatten(graphs.initial())[0],
        {},
    )
    for count, fresh in enumerate(points):
        if draws is None and count % 3:
            fresh = fresh.copy()
            for conditional in conditionals:
                fresh[conditional.places] = state[conditional.places]
        tried = np.vstack([fresh, np.where(graphs.whole(), state, fresh), state])
        possible = np.isfinite(graphs.log_joint(graphs.split(tried))) & ~graphs.on_boundary(tried)
        if not possible.any():
            continue
        state = tried[possible.argmax()]
        for conditional in (each for each in conditionals if len(each.failures) < _MOST_FAILURES):
            try:
                moved = conditional.try_at(state, points, rng, exact)
            except BayesregError as error:  # a formula may overflow at an absurd state
                errors[conditional] = error
            else:
                state = moved if draws is None else state
    for conditional in conditionals:
        if len(conditional.trials) < _STATES / 2 and not conditional.failures:
            raise errors.get(conditional) or BayesregError(
                "The model has no density around its initial point. Set initval, or pass trace=."
            )
    return [conditional.identity() for conditional in conditionals]
