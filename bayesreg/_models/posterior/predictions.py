"""The distributions of new rows and of the groups' effects, each on its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.distribution import Distribution, drawn_by
from bayesreg._core.joint import Joint
from bayesreg._core.mixture import Mixture
from bayesreg._data.design.dependence import Varying
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._models.parts import Parts
from bayesreg._models.posterior.coarse import predict_many
from bayesreg._models.posterior.with_terms import WithTerms
from bayesreg._models.solvers.effects import Combinations
from bayesreg._models.terms.covariance import Covariance, placed, times_of
from bayesreg._models.terms.effects import effects_name
from bayesreg._models.terms.spread import scaling_of

_LIGHT = Accuracy("approximate", "a coarser grid of hyperparameters; in posterior sds", 2e-2)


def _distribution(
    posterior: Joint,
    index: pd.Index,
    known: Ints,
    offset: Floats,
    wanted: Callable[[Covariance, Ints], Combinations],
) -> Distribution:
    """Return quantities that have effects in them, given what makes them for some terms."""
    parts = [
        (part.light(len(known)), p) for part, p in posterior.parts if isinstance(part, WithTerms)
    ]
    joint = replace(posterior, parts=parts, overall=None)
    if len(joint.weights) < len(posterior.weights):
        many = any(part.covariance.size > 6 for part, _ in parts)  # only two moments are matched
        joint = replace(joint, accuracy=replace(_LIGHT, error=5e-2) if many else _LIGHT)

    def project(rows: Ints, part: Components) -> tuple[Floats, Floats]:
        assert isinstance(part, WithTerms)
        loc, scale2 = part.expect(wanted(part.covariance, rows))
        return loc + offset[rows, None, None], scale2

    def mixture(rows: Ints) -> Mixture:
        return joint.mixture(partial(project, rows))

    orders = np.full(len(index), np.inf)
    for part, _ in parts if len(known) else ():
        orders[known] = np.minimum(orders[known], part.orders(lambda far: project(known, far)[1]))
    return joint.distribution(index, mixture, None, known, orders)


def linear_predictor(design: Design, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
    """Return each row's η, with Gaussian ``noise`` if asked.

    A known group has its own effects, and the noise follows the residuals nearest in time.
    """
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    if not isinstance(posterior.first, WithTerms):
        return posterior.linear(rows.x, rows.index, offset, noise / rows.precision)
    dependence, known = design.encoder.dependence, np.isfinite(rows.x).all(axis=1)
    if dependence is not None and rows.places is not None:
        known &= ~dependence.unknown_controls(rows.places)

    def wanted(covariance: Covariance, chosen: Ints) -> Combinations:
        own = rows.take(chosen)
        found = covariance.own(placed(design, own))
        terms = [each for each in found if isinstance(each.term, Varying)]
        codes, z = [each.codes for each in terms], [each.values for each in terms]
        times = times_of(found) if noise else None
        x, scaling = posterior.centred(own.x), scaling_of(found)
        return Combinations(x, codes, z, noise / own.precision, times, scaling=scaling)

    return _distribution(posterior, rows.index, np.flatnonzero(known), offset, wanted)


def predict(parts: Parts, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
    """Return the distribution of each row's mean response or, with ``noise``, of an observation."""
    eta = partial(linear_predictor, parts.design, rows=rows, noise=noise and parts.is_gaussian)
    return eta(posterior) if parts.is_gaussian else predict_many(parts, posterior, rows, noise, eta)


def with_curves(
    design: Design, posterior: Joint, x: Floats, bends: Floats, offset: Floats, index: pd.Index
) -> Distribution:
    """Return linear maps of the coefficients and, by ``bends``, of all the smooths' effects."""
    assert design.encoder.dependence is not None
    curves = design.encoder.dependence.curves
    ends = np.cumsum([len(curve.names) for curve in curves])
    weights = dict(zip((c.code for c in curves), np.split(bends, ends, axis=1), strict=False))

    def wanted(covariance: Covariance, chosen: Ints) -> Combinations:
        r, terms = len(chosen), covariance.effects
        z = [
            weights[t.code][chosen] if t.code in weights else np.zeros((r, t.width)) for t in terms
        ]
        codes = [np.zeros(r, np.intp)] * len(terms)
        return Combinations(posterior.centred(x[chosen]), codes, z, np.zeros(r))

    return _distribution(posterior, index, np.flatnonzero(np.isfinite(offset)), offset, wanted)


def in_typical_group(design: Design, rows: Rows) -> Rows:
    """Return rows on which no group term acts."""
    places = []
    for term, codes, values in placed(design, rows):
        grouped = isinstance(term, Varying) and term.kind in ("independent", "correlated")
        places += [codes, np.zeros_like(values) if grouped else values]
    return replace(rows, places=np.column_stack(places)) if places else rows


def named_effects(design: Design) -> dict[str, Varying]:
    """Return the term of each set of effects, the controls last."""
    terms = design.encoder.dependence.terms if design.encoder.dependence else ()
    varying = [term for term in terms if isinstance(term, Varying) and term.kind != "penalised"]
    varying.sort(key=lambda term: term.kind == "flat")
    return {name: term for term in varying for name in term.names}


def effects(posterior: Joint, term: Varying, name: str, levels: Ints | None) -> Distribution:
    """Return one of a term's sets of effects, at all its levels or at some."""
    levels = np.arange(len(term.grouping)) if levels is None else levels

    def wanted(covariance: Covariance, chosen: Ints) -> Combinations:
        # Listed formulas may have the same effects in different terms.
        terms, r = [each.source for each in covariance.effects], len(chosen)
        codes = [
            levels[chosen] if each.grouping.key == term.grouping.key else 0 * chosen
            for each in terms
        ]
        z = [np.tile(np.equal(each.names, name) @ each.basis, (r, 1)) for each in terms]
        return Combinations(np.zeros((r, len(posterior.names))), codes, z, np.zeros(r))

    every, index = np.arange(len(levels)), term.grouping.index[levels]
    found = _distribution(posterior, index, every, np.zeros(len(every)), wanted)

    def draw(count: int, rng: np.random.Generator) -> Floats:
        none = np.zeros((count, len(term.grouping)))
        return posterior.draw(count, rng).get(effects_name(name), none)[:, levels]

    return drawn_by(found, draw)
