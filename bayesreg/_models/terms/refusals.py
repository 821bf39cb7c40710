"""Terms that the rows cannot determine."""

import numpy as np

from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.dependence import Learned, Placed, Varying
from bayesreg._data.design.design import Design
from bayesreg._data.readers.table import row_name
from bayesreg._models.terms.series import Times


def check_series(design: Design, term: Learned, series: Times) -> None:
    """Refuse repeated times, and series too short to have a correlation."""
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


def check_groups(design: Design, found: list[Placed], noise_differs: bool) -> None:
    """Refuse effects that cannot be told from the noise, or from those of another term."""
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
