"""Responses under draws of the unknowns, which are by name as `Joint.draw` gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.families import Family
from bayesreg._core.likelihoods.censored import with_censoring
from bayesreg._core.likelihoods.student import Student
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.dependence import Varying
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._models.parts import Parts
from bayesreg._models.terms.covariance import placed, times_of
from bayesreg._models.terms.effects import effects_name
from bayesreg._models.terms.series import Times, bridge, draw_noise
from bayesreg._models.terms.spread import noise_precision

Draws = Mapping[str, Floats]


def linear_predictor(design: Design, draws: Draws, rows: Rows) -> Floats:
    """Return each row's η under s draws, (s, rows). A new group has no effect."""
    eta = draws["coefficients"] @ rows.x.T + (0.0 if rows.offset is None else rows.offset)
    seen: set[str] = set()  # listed formulas may have the same effects in different terms
    for term, codes, z in placed(design, rows):
        if isinstance(term, Varying):
            columns = np.linalg.solve(term.basis.T, z.T) * (codes >= 0)
            for name, x in zip(map(effects_name, term.names), columns, strict=True):
                if name not in seen and name in draws:
                    eta += draws[name][:, np.maximum(codes, 0)] * x
                seen.add(name)
    return eta


def _new_groups(parts: Parts, draws: Draws, rows: Rows, rng: np.random.Generator) -> Floats:
    """Return (s, rows) effects for the rows in new groups. Those of one group share theirs."""
    found, seen = np.zeros((len(draws["coefficients"]), len(rows))), set[str]()
    for term, codes, z in sorted(
        placed(parts.design, rows), key=lambda each: -each.values.shape[1]
    ):
        if not isinstance(term, Varying) or term.kind == "flat" or not (new := codes < 0).any():
            continue
        own = [name not in seen for name in term.names]
        seen.update(term.names)
        root = _covariance_root(term, draws) * np.array(own)[:, None]
        effects = root @ rng.standard_normal((*root.shape[:2], -codes.min()))
        x = np.linalg.solve(term.basis.T, z[new].T)
        found[:, new] += np.einsum("sar,ar->sr", effects[:, :, -1 - codes[new]], x)
    return found


def _covariance_root(term: Varying, draws: Draws) -> Floats:
    """Return (s, width, width) roots of a group's covariance, from its sds and correlations."""
    labels, zero = term.layout.names, np.zeros(len(draws["coefficients"]))
    matrix = np.tile(np.eye(len(labels)), (len(zero), 1, 1))
    for a, b in zip(*np.tril_indices(len(labels), -1), strict=True):
        name = f"correlation({labels[b]}, {labels[a]} | {term.grouping.name})"
        matrix[:, a, b] = matrix[:, b, a] = draws.get(name, zero)
    values, vectors = np.linalg.eigh(matrix)
    sds = np.column_stack([draws.get(f"sd({name})", zero) for name in term.names])
    return sds[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None]


def _given(parts: Parts, draws: Draws, rows: Rows) -> tuple[Floats, Any]:
    """Return what the likelihood takes besides η: the rows' trials, and its own parameters."""
    trials = np.ones(len(rows)) if rows.trials is None else rows.trials
    own = own_parameters(parts.likelihood, parts.design, draws, rows)
    return trials, parts.likelihood.given(own)


def own_parameters(family: Family, design: Design, draws: Draws, rows: Rows) -> list[Floats]:
    """Return each of a likelihood's parameters, (s, 1), with each row's scale in place of σ."""
    own = [np.abs(draws[each.name])[:, None] for each in family.parameters]
    if family.has_sigma:
        own[:1] = [draws["sigma"][:, None] / np.sqrt(noise_precision(design, draws, rows))]
    return own


def _residuals(design: Design, draws: Draws, rows: Rows) -> Floats:
    """Return the (s, rows) noise of fitted rows, as if each had the weight 1."""
    gaps = np.asarray(rows.y) - linear_predictor(design, draws, rows)
    return gaps * np.sqrt(noise_precision(design, draws, rows))


def mean_response(parts: Parts, draws: Draws, rows: Rows) -> Floats:
    """Return each row's expected response, (s, rows)."""
    trials = 1.0 if rows.trials is None else rows.trials
    return _expected(parts, draws, trials, linear_predictor(parts.design, draws, rows))


def _expected(parts: Parts, draws: Draws, trials: Floats | float, eta: Floats) -> Floats:
    family = parts.likelihood
    own = [draws[each.name][:, None] for each in family.parameters if family.categories]
    return family.expected(trials, eta, family.given(own))


def row_weights(parts: Parts, draws: Draws, rows: Rows) -> Floats:
    """Return the mean over s draws of each fitted row's weight under Student noise."""
    family, y = parts.likelihood, np.asarray(rows.y)
    assert isinstance(family, Student)
    eta, d = linear_predictor(parts.design, draws, rows), _given(parts, draws, rows)[1]
    return family.row_weight(y, eta, d, rows.censoring).mean(axis=0)


def _sample(parts: Parts, rng: np.random.Generator, trials: Floats, eta: Floats, d: Any) -> Any:
    new = parts.likelihood.sample(rng, trials, eta, d)
    counts = parts.likelihood.discrete and not parts.likelihood.categories
    return np.minimum(new, 2.0**62).astype(np.int64) if counts else new


def replicate(
    parts: Parts, draws: Draws, rows: Rows, rng: np.random.Generator
) -> tuple[Floats, np.ndarray]:
    """Return fitted rows' log likelihoods and new responses, each given all the other rows.

    That is the form from which importance sampling gives leave-one-out.
    """
    design, (trials, d) = parts.design, _given(parts, draws, rows)
    eta, new = linear_predictor(design, draws, rows), times_of(placed(design, rows))
    if new is not None and "rho" in draws:
        seen = times_of(placed(design, design.rows))
        assert seen is not None
        neighbours, gaps = seen.neighbours(new, fitted=True)
        weights, variance = bridge(np.arctanh(draws["rho"]), gaps)
        root = np.sqrt(noise_precision(design, draws, rows))
        for weight, own in zip(weights, neighbours, strict=True):
            eta += weight * _residuals(design, draws, design.rows.take(own)) / root
        d = d * np.sqrt(variance)
    family = with_censoring(parts.likelihood, rows.censoring)
    log_likelihood = family.log_density(np.asarray(rows.y, float), trials, eta, d)
    return log_likelihood, _sample(parts, rng, trials, eta, d)


def _observe(
    parts: Parts, draws: Draws, rows: Rows, eta: Floats, rng: np.random.Generator, continues: bool
) -> Any:
    """Return responses about η. If a series ``continues``, it follows the fitted rows' noise."""
    design, (trials, d) = parts.design, _given(parts, draws, rows)
    if (new := times_of(placed(design, rows))) is None or "rho" not in draws:
        return _sample(parts, rng, trials, eta, d)
    seen, known = Times(*np.zeros((2, 0), np.intp)), np.zeros((len(eta), 0))
    if continues and (fitted := times_of(placed(design, design.rows))) is not None:
        used = np.unique(fitted.neighbours(new)[0])
        same = np.isin(fitted.times, new.times) & np.isin(fitted.codes, new.codes)
        used = np.union1d(used, np.flatnonzero(same))
        seen = Times(fitted.codes[used], fitted.times[used])
        known = _residuals(design, draws, design.rows.take(used)) / draws["sigma"][:, None]
    white = rng.standard_normal(eta.shape)
    return eta + d * draw_noise(np.arctanh(draws["rho"]), new, seen, known, white)


def simulate(parts: Parts, draws: Draws, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """Return (s, rows) new responses that, unlike replicates, owe nothing to those observed."""
    eta = linear_predictor(parts.design, draws, rows)
    return _observe(parts, draws, rows, eta, rng, continues=False)


def predictions(
    parts: Parts, draws: Draws, blocks: Blocks, noise: bool, rng: np.random.Generator
) -> Floats:
    """Return (s, rows) joint draws of new rows' mean responses or, with ``noise``, observations."""
    rows, dependence = blocks.rows, parts.design.encoder.dependence
    known = rows.complete.copy()
    if dependence is not None and rows.places is not None:
        known &= ~dependence.unknown_controls(rows.places)
    found = np.full((len(draws["coefficients"]), len(rows)), np.nan)
    if not known.any():
        return found
    some = Blocks(rows.take(known), blocks.width, blocks.expand)
    eta = np.hstack([linear_predictor(parts.design, draws, each) for each in some])
    eta += _new_groups(parts, draws, some.rows, rng)
    with np.errstate(over="ignore"):
        if noise:
            found[:, known] = _observe(parts, draws, some.rows, eta, rng, continues=True)
        else:
            found[:, known] = _expected(parts, draws, 1.0, eta)
    return found
