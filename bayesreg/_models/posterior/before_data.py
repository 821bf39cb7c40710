"""The whole prior, put together from those of the parts: its draws and its density."""

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._models.parts import Parts
from bayesreg._models.posterior.simulation import Draws
from bayesreg._models.results import PriorDraws

_MOST_EFFECTS = 10**8
_PATIENCE = 6e9  # nanoseconds for the equations at every draw of θ


def draw_prior(parts: Parts, columns: Bools, rng: np.random.Generator) -> PriorDraws:
    """Return one draw in each of s models. What has an improper prior is held fixed."""
    design, prior, count = parts.design, parts.coefficients, len(columns)
    values = {each.name: each.draw(rng, count) for each in parts.likelihood.parameters}
    held, sigma = dict[str, str](), np.ones(count)
    if prior.evidence_scale == "g":
        where = f"the response's mean of {prior.null.level:.4g}"
        if not parts.likelihood.has_sigma:
            scale = f"on the {parts.likelihood.link_name} scale"
            where = f"its estimate without slopes, {prior.null.level:.4g} {scale}"
        held["Intercept"] = f"the centred intercept, at {where}"
        for j, parameter in enumerate(parts.likelihood.parameters):
            if parameter.flat:
                values[parameter.name] = np.full(count, parameter.value(parts.responses.typical[j]))
                held["cutpoints"] = (
                    "the gaps between the cutpoints, at their estimates without slopes"
                )
    if parts.likelihood.has_sigma:
        if (drawn := prior.draw_sigma(count, rng)) is None:
            drawn = np.full(count, _response_sd(parts))
            held["sigma"] = f"σ, at the response's sd of {drawn[0]:.4g}"
        values["sigma"] = sigma = drawn
    coefficients = np.zeros((count, len(prior.origin)))
    for rows, optional in parts.by_terms(columns):
        theta, own = np.zeros((len(rows), 0)), columns[rows, : len(prior.origin)]
        if design.encoder.dependence is not None:
            theta, named = _draw_terms(parts, optional, sigma[rows], rng)
            for name, each in named.items():
                values.setdefault(name, np.zeros((count, *each.shape[1:])))[rows] = each
        coefficients[rows] = prior.draw(own, sigma[rows], parts.metric(optional, theta), rng)
    coefficients[:, 0] += prior.null.level if "Intercept" in held else 0.0
    coefficients[:, 0] -= coefficients @ prior.origin
    if prior.evidence_is_maximum:
        held["g"] = "g, at the value that the data favour"
    if design.encoder.schema.model.structure.controls:
        held["controls"] = "the controls' effects, at zero"
    return PriorDraws({"coefficients": coefficients} | values, held)


def _response_sd(parts: Parts) -> float:
    n = parts.design.summary.n
    total = parts.design.factor.tss if parts.is_gaussian else n * parts.responses.unit**2
    return np.sqrt(total / (n - 1))


def _draw_terms(
    parts: Parts, optional: Bools, sigma: Floats, rng: np.random.Generator
) -> tuple[Floats, dict[str, Floats]]:
    """Return draws of θ, and by name of the group sds, the correlations and the groups' effects."""
    covariance = parts.covariance(optional)
    if len(sigma) * sum(term.count * term.width for term in covariance.effects) > _MOST_EFFECTS:
        raise BayesregError("There are too many groups for so many prior draws.")
    theta = covariance.draw(len(sigma), rng)
    named = {name: each.values(theta, sigma) for name, each in covariance.quantities.items()}
    for term, root in zip(covariance.effects, covariance.roots(theta), strict=True):
        if not term.is_flat:
            white = rng.standard_normal((len(sigma), term.width, term.count))
            named |= term.named_effects(sigma[:, None, None] * root @ white)
    return theta, named


def log_prior(parts: Parts, columns: Bools, draws: Draws) -> Floats | None:
    """Return the log density of one draw in each of s models, with the effects integrated out.

    It is None if the models differ in their terms, or if it would be slow.
    """
    prior, optional = parts.coefficients, parts.formulas[0]
    if len(optional):
        return None
    sigma = draws["sigma"] if parts.likelihood.has_sigma else np.ones(len(columns))
    found = prior.log_sigma_density(sigma) if parts.is_gaussian else np.zeros(len(columns))
    for each in parts.parameters:
        found = found + each.log_density(np.abs(draws[each.name]))
    theta = np.zeros((len(columns), 0))
    if parts.design.encoder.dependence is not None:
        theta, log = parts.covariance(optional).recover(draws, sigma)
        found = found + log
        if theta.size and len(theta) * parts.solver(optional).cost > _PATIENCE:
            return None
    held = draws["coefficients"].copy()
    held[:, 0] += held @ prior.origin
    found = found + prior.log_density(columns, sigma, parts.metric(optional, theta), held)
    return found if np.isfinite(found).all() else None
