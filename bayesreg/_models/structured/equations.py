"""From a design's rows to the arrays of its equations, refusing what the rows cannot determine."""

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._data.dependence import Dependence, Placed, Serial, Varying
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._data.table import row_name
from bayesreg._display.wording import counted, listing
from bayesreg._models.structured.covariance import Covariance, Effects, Series
from bayesreg._models.structured.whitening import ALIASED, Whitener

_MOST_HYPERPARAMETERS = 20


def placed(design: Design, dependence: Dependence | None, rows: Rows) -> list[Placed]:
    """Return where rows stand under the terms that some of a design's models have."""
    whole, own = design.encoder.dependence, dependence.terms if dependence else ()
    if whole is None:
        return []
    # Rows that were made by hand belong to no group, and have the controls at their baseline.
    places = whole.unplaced(len(rows)) if rows.places is None else rows.places
    return [each for each in whole.split(places) if each.term.code in {term.code for term in own}]


def varying(dependence: Dependence | None) -> list[Varying]:
    """Return the controls and the group terms."""
    return [t for t in (dependence.terms if dependence else ()) if isinstance(t, Varying)]


def series_of(found: list[Placed]) -> Series | None:
    """Return the rows' series and times, if there is an ``ar1``."""
    serial = (each for each in found if isinstance(each.term, Serial))
    return next((Series(s.codes, s.values[:, 0].astype(np.intp)) for s in serial), None)


def covariance_of(design: Design, dependence: Dependence | None, known_noise: bool) -> Covariance:
    """Return the dependence among the fitted rows."""
    rows = design.rows
    found = placed(design, dependence, rows)
    effects = tuple(
        Effects(term.grouping.key, codes, len(term.grouping), z, term.kind)
        for term, codes, z in found
        if isinstance(term, Varying)
    )
    covariance = Covariance(effects, series_of(found), rows.precision, rows.counts)
    if covariance.size > _MOST_HYPERPARAMETERS:
        raise BayesregError(
            f"The group terms have {covariance.size} sds and correlations, and the limit is "
            f"{_MOST_HYPERPARAMETERS}. Write (x || g) for (x | g), or use fewer slopes."
        )
    if covariance.series is not None:
        _check_series(design, found[-1].term, covariance.series)
    _check_groups(
        design, found, known_noise or bool(np.ptp(rows.precision)) or bool(covariance.series)
    )
    return covariance


def _check_series(design: Design, term: Varying | Serial, series: Series) -> None:
    _, later, before = series.steps
    if design.rows.counts.max() > 1:
        raise BayesregError(f"{term.code} needs each time once, so rows cannot have frequencies.")
    for position in np.flatnonzero(series.times[later] == series.times[before])[:1]:
        index, from_file = design.rows.index, design.kept().from_file
        first, second = (row_name(index, int(r[position]), from_file) for r in (before, later))
        advice = "Remove or average the repeats"
        if not term.grouping.factors:
            advice += " or, if there are several series, name their column, as in ar1(year, firm)"
        raise BayesregError(
            f"{term.code} needs each time once in a series, but {first} and {second} have the same "
            f"time. {advice}."
        )
    if not len(later):
        raise BayesregError(f"In {term.code} no series has two rows, so there is no ρ to find.")


def _check_groups(design: Design, found: list[Placed], noise_differs: bool) -> None:
    earlier: list[tuple[Varying, Ints]] = []
    for term, codes, _ in found:
        if not isinstance(term, Varying) or not term.grouping.factors:
            continue
        name, count, intercept = term.grouping.name, len(term.grouping), term.layout.owner.min() < 0
        if term.kind != "flat" and count < 2:
            raise BayesregError(f"{term.code} needs two groups or more, but {name} has one level.")
        if term.kind != "flat" and intercept and count == design.summary.n and not noise_differs:
            raise BayesregError(
                f"Each level of {name} has one row, so its effects cannot be told from the noise. "
                f"Leave out {term.code}. If each row has a known standard error, as in a "
                "meta-analysis, give weights='1 / se**2' and prior='normal(sigma=1, sd=...)'."
            )
        for other, own in earlier if intercept and term.kind != "flat" else ():
            # Each of the other's levels lies within one of these.
            within = np.zeros(len(other.grouping), np.intp)
            within[own] = codes
            if (within[own] == codes).all() and (other.kind == "flat" or len(within) == count):
                raise BayesregError(
                    f"The effects of {term.code} cannot be told from those of "
                    f"{'the control ' * (other.kind == 'flat')}{other.code}. Leave one out."
                )
        earlier += [(term, codes)] * bool(intercept)


def check_controls(design: Design, whitener: Whitener, columns: Ints) -> None:
    """Refuse columns, the intercept first, that the controls leave undetermined."""
    encoder, left = design.encoder, design.summary.n - whitener.n_controls
    controls = (
        listing(term.code for term in encoder.dependence.controls) if encoder.dependence else ""
    )
    if left <= len(columns):
        raise NoPosteriorError(
            f"The controls ({controls}) have {counted(whitener.n_controls, 'effect')} and the "
            f"model {counted(len(columns), 'coefficient')}, which {design.summary.n:,} rows cannot "
            "determine. Use fewer, or make a control a group term, as in (1 | g)."
        )
    chosen = np.r_[columns, -1]

    def pivots(factor: Floats) -> Floats:
        return np.diag(np.linalg.qr(factor[:, chosen], mode="r")) ** 2

    after, before = pivots(whitener.controlled), pivots(whitener.coordinates)
    lost = chosen[: len(after)][after < ALIASED * before]
    if len(lost) and lost[0] < 0:
        raise NoPosteriorError(
            f"The terms and the controls ({controls}) fit {encoder.response} exactly, or so nearly "
            "that rounding would decide σ. Check that it varies within a control's levels."
        )
    if len(lost):
        names = listing(encoder.names[j] for j in lost if j >= 0)
        raise NoPosteriorError(
            f"The controls ({controls}) and the other terms determine {names}, as when a column "
            "never changes within a control's levels. Leave it out, or make the control a group "
            "term, as in (1 | g)."
        )
