"""The distributions of new rows and of the groups' effects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.distribution import Distribution
from bayesreg._core.joint import Joint
from bayesreg._core.mixture import Mixture
from bayesreg._data.dependence import Varying
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._models.structured.effects import Targets
from bayesreg._models.structured.equations import placed, series_of, varying
from bayesreg._models.structured.posterior import Nodal, Setting

_LIGHT = Accuracy("approximate", "a coarser grid of hyperparameters; in posterior sds", 2e-2)


def _distribution(
    posterior: Joint,
    index: pd.Index,
    known: Ints,
    offset: Floats,
    targets: Callable[[Setting, Ints], Targets],
) -> Distribution:
    parts = [(part.light, p) for part, p in posterior.parts if isinstance(part, Nodal)]
    joint = replace(posterior, parts=parts, overall=None)
    if len(joint.weights) < len(posterior.weights):
        joint = replace(joint, accuracy=_LIGHT)

    def project(rows: Ints, part: Components) -> tuple[Floats, Floats]:
        assert isinstance(part, Nodal)
        loc, scale2 = part.expect(targets(part.setting, rows))
        return loc + offset[rows, None, None], scale2

    def mixture(rows: Ints) -> Mixture:
        return joint.mixture(partial(project, rows))

    orders = np.full(len(index), np.inf)
    for part, _ in parts if len(known) else ():
        orders[known] = np.minimum(orders[known], part.orders(lambda far: project(known, far)[1]))
    return joint.distribution(index, mixture, None, known, orders)


def predict(design: Design, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
    """Return the distribution of each row's mean or, with ``noise``, of an observation."""
    dependence, known = design.encoder.dependence, np.isfinite(rows.x).all(axis=1)
    if dependence is not None and rows.places is not None:
        known &= ~dependence.unknown_controls(rows.places)

    def targets(setting: Setting, chosen: Ints) -> Targets:
        own = rows.take(chosen)
        found = placed(design, setting.dependence, own)
        terms = [each for each in found if isinstance(each.term, Varying)]
        codes, z = [each.codes for each in terms], [each.values for each in terms]
        series = series_of(found) if noise else None
        return Targets(posterior.centred(own.x), codes, z, noise / own.precision, series)

    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    return _distribution(posterior, rows.index, np.flatnonzero(known), offset, targets)


def named_effects(design: Design) -> dict[str, tuple[Varying, int]]:
    """Return the term and the column of each set of effects, the controls last."""
    terms = sorted(varying(design.encoder.dependence), key=lambda term: term.kind == "flat")
    return {name: (term, j) for term in terms for j, name in enumerate(term.names)}


def effects(posterior: Joint, term: Varying, column: int, levels: Ints | None) -> Distribution:
    """Return the effects of one of a term's columns, at all its levels or at some."""
    wanted = np.arange(len(term.grouping)) if levels is None else levels
    name = term.names[column]

    def targets(setting: Setting, chosen: Ints) -> Targets:
        # Listed formulas may have the same effects in different terms.
        terms, r = varying(setting.dependence), len(chosen)
        codes = [wanted[chosen] * (name in each.names) for each in terms]
        z = [np.tile(np.equal(each.names, name) @ each.basis, (r, 1)) for each in terms]
        return Targets(np.zeros((r, len(setting.origin))), codes, z, np.zeros(r))

    every = np.arange(len(wanted))
    return _distribution(
        posterior, term.grouping.index[wanted], every, np.zeros(len(every)), targets
    )
