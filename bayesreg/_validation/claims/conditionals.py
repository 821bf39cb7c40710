"""Claimed full conditionals, put through the density identity at many values of the rest."""

import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._validation.claims.densities import likely, placed
from bayesreg._validation.claims.distributions import Law, read_law
from bayesreg._validation.claims.draws import spread
from bayesreg._validation.claims.extremes import Extremes
from bayesreg._validation.claims.identity import Departures, Identity, Trial
from bayesreg._validation.claims.probes import Probes, past, reach
from bayesreg._validation.claims.quantities import NamedQuantities, Shapes, UserFunction
from bayesreg._validation.claims.reading import check_shape
from bayesreg._validation.pymc.sampler import PymcSampler

_STATES, _POINTS_IN_EACH = 12, 12
_MOST_FAILURES = 3  # states at which a conditional fails before it is tried no more
_SWEEPS = 40  # of the claimed Gibbs sampler, to find where the posterior lies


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
        self._at_extremes: list[Identity] = []

    @property
    def normalised(self) -> bool:
        """Whether the function gives distributions, and not log densities."""
        return bool(self._laws)

    @property
    def failures(self) -> list[Identity]:
        """The trials that failed."""
        return [found for found in self._found if found.spread > found.limit]

    @property
    def _found(self) -> list[Identity]:
        return [*(found for _, found in self.trials), *self._at_extremes]

    def try_at(self, state: Floats, others: Floats, rng: Any, exact: bool) -> Floats:
        """Apply the identity with the rest held at a state, and return the next state of a chain.

        ``others`` are more points of the model, which lend their values.
        """
        found, moved = self._identity_at(state, others, rng, exact)
        self.trials.append((state, found))
        return moved

    def try_extremes(self, extremes: Extremes, others: Floats, rng: Any) -> None:
        """Apply the identity where the variables that the function takes are at their extremes.

        A floor, a cap or a branch in a formula may act only there.
        """
        layout = self._graphs.layout()
        given = [n for n in self._function.names if not set(layout[n]) <= set(self.places)]
        for state in extremes.of(given):
            with suppress(BayesregError):  # a formula may overflow this far out
                found, _ = self._identity_at(state, others, rng, True)
                if found.spread > found.limit:
                    where = self._graphs.describe(state, given)
                    text = f"It holds at most values of the rest, but not at {where}."
                    self._at_extremes.append(replace(found, diagnosis=f"{text} {found.diagnosis}"))
                    return
                self._at_extremes.append(found)

    def step(self, state: Floats, rng: np.random.Generator) -> Floats:
        """Return the state after a draw from the claim, if it gives one that the model allows."""
        graphs = self._graphs
        with suppress(BayesregError):
            if law := self._law(state):
                moved = placed(state, self.places, law.sample(1, rng))
                if graphs.possible(moved)[0]:
                    return moved[0]
        return state

    def _identity_at(
        self, state: Floats, others: Floats, rng: Any, exact: bool
    ) -> tuple[Identity, Floats]:
        graphs, places = self._graphs, self.places
        law = self._law(state)
        lent = placed(state, places, others[:, places])
        own = placed(state, places, law.points(_POINTS_IN_EACH, rng)) if law else lent[:0]
        # The rest is held to its last digit, or a ray could stretch a rounding error in it.
        near = np.vstack([graphs.snap(own[2:]) if law else lent, state])
        near = placed(state, places, near[:, places])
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
        far = likely(graphs, np.vstack([lent, along(0.5, 0.75, 1)]), centre)
        outer = graphs.flatten(graphs.split(past(centre, along(1))))
        trial = Trial(typical, own, *((far, outer) if exact else (far[:0], far[:0])), bool(law))
        gaps = Departures(graphs, self._at, trial, law.rounding if law else 0)
        found = gaps.identity(self.label, normalised=bool(law), exact=exact, sharp=False)
        return found, near[0] if law else centre

    def identity(self) -> Identity:
        """Return the trials as one identity: the worst failure, or else the sharpest success."""
        each, failed = self._found, self.failures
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
    sampler: PymcSampler,
    draws: Floats | None,
    seed: int,
    exact: bool,
) -> list[Identity]:
    """Apply the identity to each conditional, at several values of the other variables.

    Those are draws if there are any. Otherwise they are scattered around the initial point, and
    moved towards the posterior by the claimed conditionals themselves. An ``exact`` claim that
    holds there is then tried at the extremes of the posterior.
    """
    if not conditionals:
        return []
    graphs, rng = sampler.graphs, np.random.default_rng(seed)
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
        possible = graphs.possible(tried)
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
    if exact and (holding := [each for each in conditionals if not each.failures]):
        typical = _gibbs(holding, sampler, state, rng) if draws is None else draws
        extremes = Extremes(sampler, typical, seed)
        for conditional in holding:
            conditional.try_extremes(extremes, points, rng)
    return [conditional.identity() for conditional in conditionals]


def _gibbs(
    conditionals: Sequence[Conditional], sampler: PymcSampler, state: Floats, rng: Any
) -> Floats:
    """Return a few rough draws. Variables that no distribution moves are held near the mode."""
    moved = {place for each in conditionals if each.normalised for place in each.places}
    if len(moved) < len(state):
        mode = Probes(sampler, None, rng.integers(2**32)).centre
        state = mode if sampler.graphs.possible(mode[None])[0] else state
    states = []
    for _ in range(_SWEEPS):
        for conditional in conditionals:
            state = conditional.step(state, rng)
        states.append(state)
    return np.array(states[_SWEEPS // 2 :])
