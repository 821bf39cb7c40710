"""Remedies that suit the model at hand. Whatever one of them spells out runs as printed."""

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.families import FAMILIES, Family
from bayesreg._data.design.design import Design
from bayesreg._data.formula.expressions import quote
from bayesreg._display.cautions import Remedy
from bayesreg._display.wording import listing

LEAST_GROUPS = 5  # a factor with fewer levels is an ordinary predictor
_WIDE = 3  # a log is nearly straight over values that differ by less than this factor


def family_of(design: Design) -> Family | None:
    """Return the likelihood of a regression or a logistic classifier, unless it is the Gaussian."""
    return FAMILIES["binomial"] if design.encoder.classes else design.encoder.schema.family


def row_list(design: Design, labels: pd.Index) -> str:
    """Name some rows, and say how they are numbered."""
    how = "counting the data's rows from 1" if design.summary.source else "by the table's index"
    rows = design.row_labels(labels).unique()
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(rows)} ({how})"


def refit(
    design: Design,
    response: str,
) -> str:
    """Suggest a binomial model of another response, with the design's terms."""
    parts = [part.code for part in design.encoder.schema.model.structure.parts]
    terms = " + ".join([*map(":".join, design.encoder.layout.terms), *parts]) or "1"
    text = f"fit {response} ~ {terms} with the family binomial"
    return f"{text}, without the present offset" if design.encoder.offset else text


def for_overdispersion(family: Family) -> str:
    """Suggest a model that has a variance of its own."""
    if not family.bounded:
        return "To allow for more variance, use the family negative-binomial."
    return (
        "To allow for more variance, give each row an effect: make the column "
        "data['each_row'] = range(len(data)), and add (1 | each_row) to the formula."
    )


def intercepts(name: str) -> str:
    """Return the term that gives each level of a column its own effect."""
    return f"(1 | {quote(name)})"


def for_groups(design: Design, name: str) -> str:
    """Suggest how to allow for a column that groups the rows."""
    advice = f"Add {intercepts(name)} to the formula"
    return (
        f"{advice}, and use fit with the family binomial."
        if design.encoder.classes
        else f"{advice}."
    )


def varies_within(x: Floats, codes: Ints) -> bool:
    """Return whether some columns keep their rank when each group has its own intercept."""
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)
    return bool(not x.size or np.linalg.matrix_rank(x - group_means(x, codes), 1e-6) == x.shape[1])


def group_means(x: Floats, codes: Ints) -> Floats:
    """Return, for each of n rows, its group's means of (n, k) columns."""
    return pd.DataFrame(x).groupby(codes).transform("mean").to_numpy()


def serial_term(design: Design, time: str | None, series: str | None) -> str:
    """Return the term for rows that follow each other, by a time or else by their order."""
    encoder, keys = design.encoder, [time] if time else []
    if series:
        keys.append(quote(series) if time else f"series={quote(series)}")
    if family_of(design) is None:
        return f"ar1({', '.join(keys)})"
    return f"lag({quote(encoder.response_variables[0])}, 1, {', '.join(keys) or 'series=[]'})"


def _changed(design: Design, remedy: Remedy | None) -> str:
    """Spell a remedy out for `fit`, since least squares and classifiers take no such terms."""
    if remedy is None:
        return "Look for a missing term."
    added = " + ".join(remedy.terms)
    if remedy.replaced:
        return f"Write {added} in place of {remedy.replaced}."
    family = " with the family binomial" if design.encoder.classes else ""
    return f"To allow for that, fit {design.encoder.formula.strip()} + {added}{family}."


def for_spread(design: Design, y: Floats, grows: bool, remedy: Remedy | None) -> str:
    """Suggest how to model the spread. A log or a root can only undo one that ``grows`` with y."""
    text, plain = _changed(design, remedy), design.encoder.outcome.expression.is_column
    if plain and grows and not family_of(design) and 0 <= _WIDE * np.min(y) < np.max(y):
        text += f" Or model the {'log' if np.min(y) > 0 else 'square root'} of the response."
    return f"{text} Or check the precision weights." if design.encoder.weights else text


def for_curvature(design: Design, remedy: Remedy | None) -> str:
    """Suggest the terms that the residuals need, and another scale for a Gaussian response."""
    text = _changed(design, remedy)
    return text if family_of(design) else f"{text} Or {rescale(design)}."


def for_sparsity(design: Design, *others: str) -> str:
    """Suggest how to give each coefficient more rows."""
    merge = ["merge rare levels"] if design.encoder.factors else []
    return _sentence([*merge, "drop a term", *others])


def repeated_measures(design: Design) -> str:
    """Return advice on the factor among the terms that may be a group, if there is one."""
    encoder = design.encoder
    sizes = {name: len(own) for name, own in encoder.factors.items() if name in encoder.variables}
    groups = [name for name, size in sizes.items() if LEAST_GROUPS <= size < design.summary.n]
    if not groups:
        return ""
    name = max(groups, key=sizes.__getitem__)
    return (
        f" If {name} names subjects or groups that are measured repeatedly, take it out of the "
        f"terms and add {intercepts(name)} instead."
    )


def rescale(design: Design) -> str:
    """Suggest another scale for a Gaussian response."""
    if design.encoder.outcome.expression.is_column:
        return "transform the response"
    return f"try another scale for the response than {design.encoder.response}"


def _sentence(remedies: list[str]) -> str:
    text = ", or ".join(filter(None, [", ".join(remedies[:-1]), remedies[-1]]))
    return f"{text[0].upper()}{text[1:]}."
