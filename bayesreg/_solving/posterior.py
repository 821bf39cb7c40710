"""The integral over the hyperparameters: by a grid, by Sobol points or, at the last, by NUTS."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from pytensor.graph import ancestors
from scipy.special import logsumexp, softmax

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._display.wording import listing
from bayesreg._models.integration.climbing import Axis, Peaks
from bayesreg._models.integration.grid import Grid, Rule, fit_grid
from bayesreg._models.integration.scatter import fit_scatter
from bayesreg._models.posterior.cloud import systematic
from bayesreg._solving.conditional import Conditional
from bayesreg._solving.edges import Edges, find_edges, may_overflow
from bayesreg._solving.hints import hints
from bayesreg._solving.landscape import FAR, REACH, Frame, Landscape, Tails
from bayesreg._solving.proof import degrees, gaussian_variables
from bayesreg._solving.reading import Reading, total
from bayesreg._validation.pymc.bridge import bridge_rows
from bayesreg._validation.pymc.diagnostics import Diagnostics

MOST_INTEGRATED = 16  # hyperparameters
MOST_SAMPLED = 2_000  # parameters
_GRID_TOLERANCE = {1: 1e-7, 2: 1e-5, 3: 3e-4}  # by the number of hyperparameters
_KINK_TOLERANCE = 1e-3
# In widths of the peak. They differ by axis, or a kink along a diagonal would move with the grid.
_SHIFTS = np.array([[0, 0, 0], [0.33, 0.07, -0.21], [-0.16, 0.29, 0.43]])
_SCATTER_TOLERANCE, _WORST_SCATTER = 2.5e-4, 0.02
_USUAL_WORK, _MOST_WORK = 2e9, 6e10  # numbers computed; a core does about 5e8 in a second
_HEAVIEST = 0.01  # the greatest share of one Sobol point
_CLOUD = 2**13
_NEGLIGIBLE = -20.0  # the log of a share of the mass
_USUAL_POINTS = {0: 5, 1: 400, 2: 1500, 3: 8000}
_NUTS_STEPS = 500_000  # the work of a usual run, in evaluations of the density
_MOST_RAYS = 50
_DRAWS, _CHAINS = 2000, 4
_ON_AN_EDGE = "the posterior's peak lies on an edge of its support"


class Nodes(NamedTuple):
    """(q, d) values of θ, with weights that sum to 1.

    Unless they are on a ``lattice``, any first part of them serves as well, though less exactly.
    """

    points: Floats
    weights: Floats
    lattice: bool = False

    def heaviest(self, share: float) -> "Nodes":
        """Drop the lightest nodes, which together have a given share of the weight."""
        order = np.argsort(self.weights)
        return self._take(np.sort(order[np.cumsum(self.weights[order]) > share]))

    def thinned(self, most: int) -> "Nodes":
        """Return at most so many nodes."""
        if len(self.weights) <= most or not self.lattice:
            return self._take(slice(most))
        if len((heavy := self.heaviest(1e-5)).weights) <= most:
            return heavy
        return Nodes(self.resampled(most, np.random.default_rng(0)), np.full(most, 1 / most))

    def _take(self, kept: Ints | slice) -> "Nodes":
        return Nodes(self.points[kept], self.weights[kept] / self.weights[kept].sum(), self.lattice)

    def resampled(self, count: int, rng: np.random.Generator) -> Floats:
        """Return points in random order, each about as often as its weight says."""
        picks = systematic(self.weights, count, rng.random())
        return self.points[rng.permutation(picks)]


class OnGrid(NamedTuple):
    """A grid, with its points as values of θ and the (1, q) log integrand there."""

    rule: Rule
    points: Floats
    log_f: Floats


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture over θ of the Gaussian distributions of z.

    ``nodes`` serve for integrals. ``cloud`` gives nodes that lie on no lattice, for draws.
    ``log_evidence`` is NaN if sampling could not estimate it.
    """

    conditional: Conditional
    nodes: Nodes
    cloud: Callable[[], Nodes]
    log_evidence: float
    accuracy: Accuracy
    modes: int = 1
    grid: OnGrid | None = None
    tails: Tails | None = None
    diagnostics: Diagnostics | None = None
    why_sampled: str = ""

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return (count, d) draws of θ and (count, 1, n) of z."""
        theta = self.cloud().resampled(count, rng)
        return theta, self.conditional.draw(theta, rng)


class _NotIntegrable(Exception):
    """Quadrature cannot be trusted here, for the reason given."""


def find_posterior(reading: Reading, seed: int) -> Posterior:
    """Integrate as much as can be in closed form, and the rest by the best rule that works."""
    sizes = {variable: value.size for variable, value in reading.start.items()}
    gaussian = gaussian_variables(reading.log_density, sizes)
    try:
        # Zeros that were found at one θ may not hold at another, and then none are assumed.
        for dense in (False, True):
            conditional = Conditional(reading, reading.log_density, gaussian, dense)
            found = _integrated(conditional)
            if conditional.confirms(
                np.unique(found.nodes.resampled(8, np.random.default_rng(0)), axis=0)
            ):
                return found
        raise _NotIntegrable("rounding spoils the closed form")
    except _NotIntegrable as reason:
        return _sampled(reading, str(reason), seed)


def _integrated(conditional: Conditional) -> Posterior:
    d, transforms = len(conditional.start), conditional.transforms
    if d > MOST_INTEGRATED:
        raise _NotIntegrable(
            f"{d:,} parameters are not Gaussian, and quadrature takes {MOST_INTEGRATED}"
        )
    cost, points = conditional.cost, _USUAL_POINTS.get(d, 2 * _CLOUD)
    if cost * points > max(_MOST_WORK, conditional.density.cost() * _NUTS_STEPS):
        raise _NotIntegrable("the matrices are too large to factorise at every point")
    if "circular" in transforms:
        raise _NotIntegrable("the model has an angle")
    if d not in _GRID_TOLERANCE and _shaped(conditional) > 2:
        raise _NotIntegrable("a hierarchy that is not Gaussian may have a funnel")
    if not d:
        nodes = Nodes(np.zeros((1, 0)), np.ones(1))
        if not np.isfinite(value := conditional.log_integral(nodes.points)[0]):
            raise _no_density(conditional)
        return Posterior(conditional, nodes, lambda: nodes, float(value), CLOSED_FORM)

    land = Landscape(conditional.log_integral, transforms != "")
    if (summit := land.summit(conditional.start)) is None:
        raise _no_density(conditional)
    affordable = int(_USUAL_WORK / cost)
    budget = min(affordable // 20, 2000)
    start, wide = conditional.start, conditional.prior_range(summit)
    edges = find_edges(land, summit.origin, may_overflow(conditional), thorough=budget > 200 * d)
    if (cut := edges.cut).any():
        land = Landscape(
            lambda u: conditional.log_integral(edges.at(u)) + edges.log_slope(u),
            land.transformed | cut,
        )
        start = np.where(cut, 0, start)
        transforms = np.where(
            edges.logged, "log", np.where(cut & (transforms == ""), "interval", transforms)
        )
        wide = Frame(start, np.diag(np.where(cut, 2, np.diag(wide.root))))
        if (summit := land.summit(np.where(cut, 0, summit.origin))) is None:
            raise _NotIntegrable(_ON_AN_EDGE)
    hinted = np.where(cut, summit.origin, hints(conditional, summit, edges.at, budget))
    peaks = land.peaks(summit, wide, budget, hinted)
    if len(peaks.points) == 1 and np.abs(peaks.points).max() > 1:
        summit = land.summit(summit.at(peaks.points)[0]) or summit
        peaks = Peaks(np.zeros((1, d)), peaks.heights, np.eye(d)[None])
    top, sds = summit.at(peaks.points)[0], np.linalg.norm(summit.root, axis=1)
    principal = np.linalg.svd(summit.root / sds[:, None])
    away = (top - start) / (np.linalg.norm(summit.of(start[None])) + 1e-9)
    steps = [np.diag(sds), (principal.U * principal.S).T * sds, *([away] if away.any() else [])]
    tails = land.tails(top, _shortened(np.vstack(steps), land))
    if tails.endless.any() and _shaped(conditional):  # the density may grow as its room shrinks
        raise _NotIntegrable("a hierarchy that is not Gaussian may have a funnel")
    if tails.endless.any() and edges.awkward:  # a peak on an edge has no width to measure tails by
        raise _NotIntegrable(_ON_AN_EDGE)
    _refuse_endless(conditional, tails)
    if (lost := np.exp(np.nanmax(tails.log_mass[:, 1], initial=-np.inf))) > 1e-3:
        raise _NotIntegrable("part of the posterior lies where floats cannot follow it")

    # Heavy tails follow the axes, so those are kept unless the peak is a narrow ridge.
    aligned = principal.S.min() > 0.3
    root = np.diag(np.where(land.transformed, 1, 2 * sds)) if aligned else 2 * summit.root
    frame, change = Frame(top, root), np.linalg.solve(summit.root, root)
    peaks = Peaks(
        frame.of(summit.at(peaks.points)), peaks.heights, change.T @ peaks.curvature @ change
    )
    axes = [_axis(j, transforms[j], tails) if aligned else Axis(-FAR, FAR) for j in range(d)]
    found = _by_rule(conditional, land.within(frame), frame, edges, axes, peaks, affordable)
    assert found.accuracy.error is not None
    accuracy = replace(found.accuracy, error=float(found.accuracy.error + lost))
    tails = tails._replace(points=edges.at(tails.points))
    return replace(found, accuracy=accuracy, modes=len(peaks.points), tails=tails)


def _shaped(conditional: Conditional) -> int:
    """Return how many elements of θ have a prior that depends on another variable of θ."""
    reading, outer = conditional.reading, conditional.outer
    return sum(
        outer[variable].size
        for name, variable in reading.inputs.items()
        if variable in outer and degrees([reading.priors[name]], outer.keys() - {variable})[0]
    )


def _by_rule(
    conditional: Conditional, f: Callable[[Floats], Floats], frame: Frame, edges: Edges,
    axes: list[Axis], peaks: Peaks, affordable: int,
) -> Posterior:  # fmt: skip
    most, log_volume = int(np.clip(affordable, 2 * _CLOUD, 2**17)), np.linalg.slogdet(frame.root)[1]

    def nodes_of(rule: Rule, log_f: Floats) -> Nodes:
        weights = softmax(log_f[0] + rule.log_volume)
        points = edges.at(frame.at(rule.points))
        return Nodes(points, weights, isinstance(rule, Grid)).heaviest(1e-12)

    def scatter(tolerance: float, most: int) -> tuple[Rule, Floats] | None:
        try:
            rule, log_f = fit_scatter(f, axes, peaks, tolerance, most)
        except BayesregError:
            return None
        even = softmax(log_f + rule.log_volume).max() < _HEAVIEST
        return (rule, log_f) if even and rule.errors(log_f)[0] < _WORST_SCATTER else None

    if found := _checked_grid(f, axes, peaks, most):
        grid, log_f, error = found
        nodes, on_grid = nodes_of(grid, log_f), OnGrid(grid, edges.at(frame.at(grid.points)), log_f)
        method = f"quadrature on {len(grid.points):,} points; in the log evidence"
        accuracy = Accuracy("exact" if error < 1e-4 else "approximate", method, error)
        cloud = cache(lambda: nodes_of(*(scatter(0, 2 * _CLOUD) or (grid, log_f))))
        value = _log_integral(grid, log_f) + log_volume
        return Posterior(conditional, nodes, cloud, value, accuracy, grid=on_grid)
    if not (scattered := scatter(_SCATTER_TOLERANCE, most)):
        raise _NotIntegrable("the posterior is too far from normal for quadrature")
    (rule, log_f), nodes = scattered, nodes_of(*scattered)
    method = f"importance sampling on {len(rule.points):,} Sobol points; in the log evidence"
    accuracy = Accuracy("approximate", method, rule.errors(log_f)[0])
    value = _log_integral(rule, log_f) + log_volume
    return Posterior(conditional, nodes, lambda: nodes, value, accuracy)


def _log_integral(rule: Rule, log_f: Floats) -> float:
    return float(logsumexp(log_f[0] + rule.log_volume))


def _checked_grid(
    f: Callable[[Floats], Floats], axes: list[Axis], peaks: Peaks, most: int
) -> tuple[Grid, Floats, float] | None:
    """Return a grid with its log integrand and its error, if one converges.

    A grid's own error assumes a smooth integrand. A kink shows as a gap from shifted grids, and
    then the steps are shortened until that gap and the change from the last grid are both small.
    """
    if not (tolerance := _GRID_TOLERANCE.get(len(axes))):
        return None
    coarser = None
    for fineness in (1, 4, 16, 64):
        curvature = fineness**2 * peaks.curvature
        widths = np.minimum(np.einsum("mii->mi", curvature).max(axis=0) ** -0.5, 0.8)
        first, *shifted = (
            fit_grid(lambda u: f(u)[None], axes, peaks.points + shift, curvature, tolerance, most)
            for shift in widths * _SHIFTS[:, : len(axes)]
        )
        if not (first and all(shifted)):
            break
        value, error = _log_integral(*first), first[0].faults(first[1], tilted=False).sum()
        gap = max(abs(value - _log_integral(*each)) for each in shifted if each)
        if coarser is None and gap < 3 * max(error, tolerance):
            return *first, max(error, 2 * gap)
        if coarser is not None and (change := max(gap, abs(value - coarser))) < _KINK_TOLERANCE:
            return *first, max(error, change)
        coarser = value
    return None


def _shortened(steps: Floats, land: Landscape) -> Floats:
    """Return steps that are at most 1 on any transformed axis."""
    return steps / np.abs(steps[:, land.transformed]).max(axis=1, initial=1)[:, None]


def _axis(j: int, transform: str, tails: Tails) -> Axis:
    """Return an axis, which for a logarithm serves the moments that its upper tail allows."""
    if not transform:
        return Axis(-FAR, FAR)
    decay = -np.diff(tails.log_mass[j])[0] / np.diff(tails.points[j, :, j])[0]
    powers = [power for power in (1, 2) if transform == "log" and decay > power + 0.5]
    return Axis(-REACH, REACH, max(powers, default=0))


def _refuse_endless(conditional: Conditional, tails: Tails) -> None:
    """Refuse a tail that does not fall.

    One with no mass so far counts only under an improper prior, and only if it follows an axis.
    Any other ray may still be crossing a valley.
    """
    reading = conditional.reading
    strict = bool(reading.improper or reading.potentials) & (np.sum(tails.directions != 0, 1) == 1)
    endless = tails.endless & (strict | (tails.log_mass[:, 1] > _NEGLIGIBLE))
    if endless.any():
        along = listing(dict.fromkeys(conditional.owners[tails.directions[endless.argmax()] != 0]))
        raise NoPosteriorError(
            f"The posterior is improper, as far as floats can tell: its density does not fall off "
            f"along {along}, so the evidence is infinite. Use a prior that vanishes in both "
            "directions, such as a Normal, or a LogNormal for a scale."
        )


def _no_density(conditional: Conditional) -> Exception:
    """Say why the integral over z exists nowhere."""
    reading, z = conditional.reading, np.zeros((1, 1, conditional.size))
    if not np.isfinite(conditional.density(conditional.start[None], z)[0]).all():
        return BayesregError(
            "The model's density is zero or undefined at its initial point and all around it, so "
            "it has no evidence. Look for impossible data or parameters with model.debug()."
        )
    if not (loose := [*reading.improper, *reading.potentials]):
        return _NotIntegrable("rounding spoils the closed form")
    return NoPosteriorError(
        f"The posterior is improper, and the evidence infinite: with {listing(loose)} as written, "
        f"the data do not determine {listing(conditional.names(conditional.inner))}. Use proper "
        "priors, or drop a variable that repeats another."
    )


def _sampled(reading: Reading, reason: str, seed: int) -> Posterior:
    conditional = Conditional(reading, reading.log_density, [])
    if (d := len(conditional.start)) > MOST_SAMPLED:
        raise BayesregError(
            f"This model needs sampling, since {reason}. solve samples up to {MOST_SAMPLED:,} "
            f"parameters, and it has {d:,}. Use pm.sample."
        )
    _refuse_flat_scales(reading)
    sampler, graphs = reading.sampler, reading.sampler.graphs
    trace, diagnostics = sampler.sample_well(_DRAWS, _CHAINS, seed)
    drawn = trace["posterior"]
    points = graphs.unconstrain(
        {name: np.concatenate(drawn[name].to_numpy()) for name in graphs.names}
    )
    land = Landscape(conditional.log_integral, conditional.transforms != "")
    if loose := [*reading.improper, *reading.potentials]:
        suspects = np.isin(conditional.owners, reading.improper or conditional.owners)
        middle, sds = np.median(points, axis=0), points.std(axis=0) + 1e-300
        away = (middle - conditional.start) / np.linalg.norm((middle - conditional.start) / sds)
        _refuse_endless(
            conditional,
            land.tails(
                middle, _shortened(np.vstack([np.diag(sds)[suspects][:_MOST_RAYS], away]), land)
            ),
        )
        if diagnostics.problems and reading.improper:
            raise NoPosteriorError(
                f"The posterior may be improper: with {listing(loose)} as written, the chains did "
                f"not settle. Use proper priors. {diagnostics.problems[0]}"
            )

    def log_density(rows: Floats) -> Floats:
        values = conditional.log_integral(rows)
        return np.where(graphs.repeats(rows) | np.isnan(values), -np.inf, values)

    value, error = bridge_rows(log_density, points.reshape(_CHAINS, _DRAWS, d), seed)
    method = f"NUTS and bridge sampling on {len(points):,} draws"
    if diagnostics.problems or not np.isfinite(error):
        value, accuracy = np.nan, Accuracy("sampled", method)
    else:
        accuracy = Accuracy("sampled", f"{method}; in the log evidence", error)
    points = points.reshape(_CHAINS, _DRAWS, d).swapaxes(0, 1).reshape(-1, d)
    nodes = Nodes(points, np.full(len(points), 1 / len(points)))
    return Posterior(
        conditional,
        nodes,
        lambda: nodes,
        value,
        accuracy,
        diagnostics=diagnostics,
        why_sampled=reason,
    )


def _refuse_flat_scales(reading: Reading) -> None:
    """Refuse a flat prior on the log of a spread, whose infinite mass no chain need ever find."""
    for name in reading.improper:
        variable = reading.inputs[name]
        others = [term for other, term in reading.priors.items() if other != name]
        governs = variable in ancestors(others) and degrees([total(others)], [variable])[0] > 2
        if governs and not reading.transforms[name]:
            raise NoPosteriorError(
                f"The posterior may be improper, and sampling cannot tell: {name} has a flat prior "
                "and shapes the prior of other variables. Give it a proper prior."
            )
