"""Joint draws of the coefficients, σ, the hyperparameters and the group effects."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.joint import Part
from bayesreg._core.shapes import InverseChi
from bayesreg._data.dependence import Varying
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._models.structured.effects import bridge, draw_effects
from bayesreg._models.structured.equations import placed, series_of, varying
from bayesreg._models.structured.marginals import LINKS
from bayesreg._models.structured.posterior import Nodal
from bayesreg._models.structured.rules import Grid
from bayesreg._models.structured.slopes import TABULATED

_STEPS = 5
_PATIENCE = 5e9  # nanoseconds, past which θ is drawn from the rule's own points
_MOST_DRAWN = 2 * 10**8  # effects


def effects_name(name: str) -> str:
    """Return the name of the draws of one group term's or control's effects."""
    return f"effects({name})"


def _points(part: Nodal, model: int, count: int, rng: np.random.Generator) -> Floats:
    """Draw θ. Points spread over a grid's cells are proposals, which Metropolis steps correct."""
    found, integral = part.integrated.take(np.array([model])), part.setting.integral
    rule = found.nodes.rule
    weights = softmax(found.log_f[0] + rule.log_volume)
    if not (isinstance(rule, Grid) and rule.axes):
        return rule.points[rng.choice(len(weights), count, p=weights)]
    if _STEPS * count * integral.whitener.cost > _PATIENCE:
        return rule.points[rng.choice(len(weights), count, p=weights)]
    cells = rng.choice(len(weights), _STEPS * count, p=weights)
    points, ratio = np.empty((len(cells), len(rule.axes))), -np.log(weights[cells])
    for j, at in enumerate(np.unravel_index(cells, rule.shape)):
        line = rule.lines[j]
        edges = np.r_[line[0], (line[1:] + line[:-1]) / 2, line[-1]]
        points[:, j] = rng.uniform(edges[at], edges[at + 1])
        ratio += np.log(np.diff(edges)[at])
    ratio += integral.evaluate(points, found.columns)[0][0]
    held = np.arange(count)
    for step in range(1, _STEPS):
        other = step * count + np.arange(count)
        held = np.where(rng.exponential(size=count) > ratio[held] - ratio[other], other, held)
    return points[held]


def _draw_model(part: Nodal, model: int, count: int, rng: np.random.Generator) -> dict[str, Floats]:
    setting, found = part.setting, part.integrated.take(np.array([model]))
    integral, points = setting.integral, _points(part, model, count, rng)
    distinct, which = np.unique(points, axis=0, return_inverse=True)
    extra, size = distinct[:, integral.size :], TABULATED if part.points.shape[1] else 2**14
    given = integral.slopes.posterior(integral.whiten(distinct).factor, extra, found.columns, size)
    at = Nodal(setting, found, distinct, np.ones((1, len(distinct))), given)
    above = rng.random((count, 1)) > np.cumsum(given.weights[0], axis=1)[which, :-1]
    nodes = which * given.u.shape[2] + above.sum(axis=1)
    stretch = np.ones(count) if np.isinf(part.df) else InverseChi(part.df).sample(rng, (count,))
    held, sigma = at.draw(0 * nodes, nodes, stretch, rng), stretch * np.sqrt(at.noise[0, nodes])
    drawn = {"sigma": sigma}
    for name, quantity in setting.quantities.items():
        values = LINKS[quantity.link][1](quantity.linked(points))
        drawn[name] = values * sigma if quantity.link == "log" else values
    effects = draw_effects(integral.whitener, points[:, : integral.size], held, sigma, rng)
    for term, values in zip(varying(setting.dependence), effects, strict=True):
        for name, own in zip(term.names, np.swapaxes(term.basis @ values, 0, 1), strict=True):
            drawn[effects_name(name)] = own
    held[:, 0] -= held @ setting.origin
    return {"coefficients": held} | drawn


def draw(parts: Sequence[Part], count: int, rng: np.random.Generator) -> dict[str, Floats]:
    """Return draws by name. What a drawn model lacks is zero."""
    models = [(part, i) for part, p in parts for i in range(len(p))]
    picks = rng.choice(len(models), count, p=np.concatenate([p for _, p in parts]))
    drawn: dict[str, Floats] = {}
    for pick in np.unique(picks):
        part, model = models[pick]
        assert isinstance(part, Nodal)
        terms = part.setting.integral.whitener.covariance.effects
        if count * sum(term.count * term.width for term in terms) > _MOST_DRAWN:
            raise BayesregError(
                f"Draws times group effects is limited to {_MOST_DRAWN:,}. Ask for fewer draws."
            )
        rows = np.flatnonzero(picks == pick)
        for some in np.array_split(rows, 1 + len(rows) * part.columns.shape[1] ** 2 // 8_000_000):
            for name, values in _draw_model(part, model, len(some), rng).items():
                drawn.setdefault(name, np.zeros((count, *values.shape[1:])))[some] = values
    return drawn


def mean_response(design: Design, drawn: Mapping[str, Floats], rows: Rows) -> Floats:
    """Return each row's mean under some draws, (s, rows). A new group has no effect."""
    mean, seen = (
        drawn["coefficients"] @ rows.x.T + (0 if rows.offset is None else rows.offset),
        set(),
    )
    for term, codes, z in placed(design, design.encoder.dependence, rows):
        if isinstance(term, Varying):
            columns = np.linalg.solve(term.basis.T, z.T) * (codes >= 0)
            for name, x in zip(term.names, columns, strict=True):
                if name not in seen and effects_name(name) in drawn:
                    mean += drawn[effects_name(name)][:, np.maximum(codes, 0)] * x
                seen.add(name)
    return mean


def replicate(
    design: Design, drawn: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return fitted rows' log likelihoods and new responses, each given all the other rows.

    That is the form from which importance sampling gives leave-one-out.
    """
    dependence, fitted = design.encoder.dependence, design.rows

    def residuals(own: Rows) -> Floats:
        return (np.asarray(own.y) - mean_response(design, drawn, own)) * np.sqrt(own.precision)

    left, sd = residuals(rows), drawn["sigma"][:, None]
    series, new = (series_of(placed(design, dependence, own)) for own in (fitted, rows))
    if series is not None and new is not None and "rho" in drawn:
        neighbours, gaps = series.neighbours(new, fitted=True)
        weights, variance = bridge(np.arctanh(drawn["rho"]), gaps)
        left -= sum(w * residuals(fitted.take(n)) for w, n in zip(weights, neighbours, strict=True))
        sd = sd * np.sqrt(variance)
    z, sd = left / sd, sd / np.sqrt(rows.precision)
    log_likelihood = -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
    return log_likelihood, np.asarray(rows.y) + sd * (rng.standard_normal(z.shape) - z)
