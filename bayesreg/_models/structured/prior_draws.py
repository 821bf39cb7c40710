"""Draws from the prior: the hyperparameters, the slopes given those, and the group effects."""

from collections.abc import Mapping

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._models.structured.climbing import bounds
from bayesreg._models.structured.covariance import powers
from bayesreg._models.structured.draws import effects_name, mean_response
from bayesreg._models.structured.equations import placed, series_of, varying
from bayesreg._models.structured.marginals import LINKS
from bayesreg._models.structured.posterior import Setting


def draw_theta(setting: Setting, count: int, rng: np.random.Generator) -> Floats:
    """Return (count, d) draws of θ, within the range where the arithmetic holds."""
    covariance = setting.integral.whitener.covariance
    theta, t = np.empty((count, covariance.size)), np.linspace(-60, 60, 24_001)
    with np.errstate(over="ignore"):
        below = np.cumsum(np.exp(setting.integral.log_density(np.exp(t)) + t))
    uniform = rng.random((count, len(covariance.scales)))
    theta[:, covariance.scales] = np.interp(uniform * below[-1], below, t + (t[1] - t[0]) / 2)
    for place, shape in covariance.shapes.items():
        theta[:, place] = np.log(rng.gamma(shape, size=count) / rng.gamma(shape, size=count)) / 2
    return np.clip(theta, *bounds(covariance.axes))


def draw_slopes(setting: Setting, theta: Floats, columns: Ints, rng: np.random.Generator) -> Floats:
    """Return one model's slopes over σ, a row for each θ."""
    integral, step = setting.integral, max(1, 2**21 // (len(setting.origin) + 1) ** 2)
    factors = (
        integral.whiten(own).factor for own in np.split(theta, range(step, len(theta), step))
    )
    return np.vstack([integral.slopes.draw_prior(factor, columns, rng) for factor in factors])


def draw_groups(
    setting: Setting, theta: Floats, sigma: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return the group sds, the correlations, ρ and the groups' effects, by name."""
    drawn, roots = {}, setting.integral.whitener.roots(theta)
    for name, quantity in setting.quantities.items():
        if quantity.link != "log":
            drawn[name] = LINKS[quantity.link][1](quantity.linked(theta))
    for term, root in zip(varying(setting.dependence), roots, strict=True):
        if term.kind != "flat":
            root = term.basis @ root * sigma[:, None, None]
            effects = root @ rng.standard_normal((*root.shape[:2], len(term.grouping)))
            for j, name in enumerate(term.names):
                drawn[f"sd({name})"] = np.linalg.norm(root[:, j], axis=1)
                drawn[effects_name(name)] = effects[:, j]
    return drawn


def simulate(
    design: Design, drawn: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
) -> Floats:
    """Return whole new responses, whose noise follows each series from its start."""
    noise = rng.standard_normal((len(drawn["sigma"]), len(rows)))
    series = series_of(placed(design, design.encoder.dependence, rows))
    if series is not None and "rho" in drawn:
        _, later, before = series.steps
        gaps = (series.times[later] - series.times[before]).astype(float)
        carried, _, fresh = powers(np.arctanh(drawn["rho"]), gaps)
        for step, (row, last) in enumerate(zip(later, before, strict=True)):
            noise[:, row] = (
                carried[:, step] * noise[:, last] + np.sqrt(fresh[:, step]) * noise[:, row]
            )
    sd = drawn["sigma"][:, None] / np.sqrt(rows.precision)
    return mean_response(design, drawn, rows) + sd * noise
