"""A claimed log evidence, as a number or as a function of hyperparameters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph import ancestors

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._validation.claims.comparisons import Compared, compare_estimate
from bayesreg._validation.claims.conditionals import Conditional
from bayesreg._validation.claims.densities import Density
from bayesreg._validation.claims.draws import spread
from bayesreg._validation.claims.identity import Identity
from bayesreg._validation.claims.quantities import UserFunction
from bayesreg._validation.pymc.bridge import Evidence, bridge_rows
from bayesreg._validation.pymc.diagnostics import diagnose
from bayesreg._validation.pymc.sampler import PymcSampler

_SETTINGS = 8
_BY_IDENTITY, _BY_BRIDGE = "by the density identity", "by bridge sampling"
_UNTESTED = "Whether the claimed density is normalised was not tested."
_ASSUMED = (
    "log_density was taken to be normalised, as it is to within the error of bridge sampling. "
    "If its constant is not exact, pass normalised=False."
)


def compare_evidence(
    claimed: float | None,
    estimate: Evidence | None,
    densities: Sequence[tuple[Density, Identity]],
    trusted: bool,
) -> tuple[list[Compared], list[str]]:
    """Compare the evidence with the identity's constant and with bridge sampling.

    Returns the comparisons and notes on them. ``trusted`` says whether the sampling was good.
    """
    rounding = 0.0 if claimed is None else _rounding(claimed)
    tested = estimate if estimate and trusted and np.isfinite(estimate.error) else None
    rows, notes = [], []

    def bridged(quantity: str, value: float, estimate: Evidence) -> Compared:
        nearest = np.clip(estimate.log_evidence, value - rounding, value + rounding)
        row = compare_estimate(quantity, "log evidence", nearest, *estimate)
        return replace(row, claimed=value, detail=_BY_BRIDGE, rounding=rounding)

    for density, found in densities:
        if not found.holds or density.normalised is False:
            continue
        if density.normalised is None:
            if not (tested and abs(found.constant - tested.log_evidence) < 4 * tested.error < 0.1):
                continue
            notes.append(_ASSUMED)
        elif not density.law and not tested:
            notes.append(_UNTESTED)
        obstacle = ""
        if found.leak and not tested:
            obstacle = (
                f"log_density is finite at {found.leak}, where the model has no mass, so it may "
                "not integrate to one where the model has. Return -inf there, or allow sampling"
            )
        if claimed is not None:
            rows.append(
                replace(_exactly("the model", claimed, found), rounding=rounding, obstacle=obstacle)
            )
        elif obstacle:
            rows.append(Compared("the model", "log evidence", found.constant, obstacle=obstacle))
        elif estimate and not density.law:
            implied = "the model, as the normalised density implies it,"
            rows.append(bridged(implied, found.constant, estimate))
    if claimed is None:
        return rows, notes
    if estimate:
        row = bridged("the model", claimed, estimate)
        rows += [] if row.obstacle and rows else [row]
    obstacle = (
        "bridge sampling needs draws of continuous variables, and the identity needs a right "
        "joint density that is known to be normalised (normalised=True)"
    )
    return rows or [Compared("the model", "log evidence", claimed, obstacle=obstacle)], notes


def _exactly(quantity: str, claimed: float, found: Identity, less: float = 0.0) -> Compared:
    limit = found.limit + 1e-12 * abs(found.constant)
    estimate = found.constant - less
    return Compared(quantity, "log evidence", claimed, estimate, detail=_BY_IDENTITY, limit=limit)


def _rounding(value: float) -> float:
    """Return half a unit in the last place of a typed number, read to two decimals at least."""
    return next((0.5 / 10**places for places in range(2, 7) if round(value, places) == value), 0.0)


class MarginalLikelihood:
    """A claimed log p(y | h), with every free variable but the hyperparameters h integrated out."""

    def __init__(self, function: Any, sampler: PymcSampler) -> None:
        self._sampler, self._graphs = sampler, sampler.graphs
        self._function = UserFunction(function, "log_evidence", self._graphs.names)
        self._names, model = self._function.names, sampler.model
        self._latent = [name for name in self._graphs.names if name not in self._names]
        if not self._names:
            raise BayesregError(
                "log_evidence must be a number, or take some free variables by name."
            )
        above = set(ancestors([model[name] for name in self._names]))
        for name in (name for name in self._latent if model[name] in above):
            raise BayesregError(
                f"log_evidence must take {name} too, as the prior of what it takes depends on it."
            )

    def comparisons(
        self, conditionals: Sequence[Conditional], points: Floats | None, draws: int, chains: int,
        seed: int,
    ) -> list[Compared]:  # fmt: skip
        """Compare the function at several settings of h, such as those among some flat points.

        It is exact if a right conditional covers all the other variables. Otherwise they are
        sampled and bridged at each setting.
        """
        graphs, layout = self._graphs, self._graphs.layout()
        latent = {place for name in self._latent for place in layout[name]}
        for given in conditionals:
            if set(given.places) == latent and given.normalised and given.identity().holds:
                return [
                    self._by_identity(state, found) for state, found in given.trials if found.holds
                ]
        if not latent:
            points = (
                graphs.flatten(graphs.scatter(50, np.random.default_rng(seed)))
                if points is None
                else points
            )
            points = points[spread(len(points), 50)]
            each = zip(points, graphs.log_joint(graphs.split(points)), strict=True)
            return [
                self._by_identity(x, Identity("", log_p)) for x, log_p in each if np.isfinite(log_p)
            ]
        if not draws or not self._sampler.differentiable:
            obstacle = (
                "bridge sampling needs draws, continuous variables and a gradient. Give the "
                f"distribution of {' and '.join(self._latent)} in conditionals= for an exact test"
            )
            return [Compared("the model", "log evidence", np.nan, obstacle=obstacle)]
        if points is None:  # these draws only choose the settings, so they need not be good
            rows = self._sampler.rows(250, 2, seed)[0]
            points = graphs.flatten(graphs.constrain(rows.reshape(-1, rows.shape[2])))
        own = points[:, np.concatenate([layout[name] for name in self._names])][
            :, : _SETTINGS // 2 - 1
        ]
        chosen = [*own.argmin(axis=0), *own.argmax(axis=0), *spread(len(points), _SETTINGS)]
        draws = min(draws, max(1000, draws // 5))
        return [
            self._by_bridge(points[i], draws, chains, (seed + count) % 2**32)
            for count, i in enumerate(list(dict.fromkeys(chosen))[:_SETTINGS], 1)
        ]

    def _claim(self, state: Floats) -> tuple[str, float]:
        claimed = self._function.number(self._graphs.point(state))
        where = self._graphs.describe(state, self._names)
        if np.isnan(claimed):
            raise BayesregError(f"log_evidence is not a number at {where}.")
        return f"the model at {where}", claimed

    def _by_identity(self, state: Floats, found: Identity) -> Compared:
        log_prior = self._graphs.log_joint(self._graphs.split(state[None]), self._names)[0]
        row = _exactly(*self._claim(state), found, log_prior)
        assert row.limit
        return replace(row, limit=row.limit + 1e-9 * abs(row.estimate), on_curve=True)

    def _by_bridge(self, state: Floats, draws: int, chains: int, seed: int) -> Compared:
        graphs, sampler = self._graphs, self._sampler
        row = graphs.unconstrain(graphs.split(state[None]))
        held = np.repeat(np.isin(graphs.names, self._names), [part.size for part in graphs.start()])
        pins = np.where(held, row[0], np.nan)
        for tune, accept in ((400, 0.8), (2000, 0.99)):
            rows, stats = sampler.rows(
                draws, chains, seed, tune=tune, target_accept=accept, pins=pins
            )
            posterior = xr.Dataset({"latent": (("chain", "draw", "element"), rows[..., ~held])})
            trace = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
            if not (problems := diagnose(trace, ["latent"]).problems):
                break
            draws *= 2

        def log_density(latent: Floats, pins: Floats) -> Floats:
            rows = np.tile(pins, (len(latent), 1))
            rows[:, ~held] = latent
            return np.where(graphs.repeats(rows * ~held), -np.inf, sampler.log_density(rows))

        estimate, error = bridge_rows(partial(log_density, pins=pins), rows[..., ~held], seed)
        quantity, claimed = self._claim(state)
        estimate -= graphs.log_density(row, self._names)[0]
        found = compare_estimate(quantity, "log evidence", claimed, estimate, error)
        obstacle = (
            f"the sampling there was poor. {problems[0][:-1]}" if problems else found.obstacle
        )
        return replace(found, detail=_BY_BRIDGE, obstacle=obstacle, on_curve=True)
