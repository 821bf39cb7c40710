"""Advice that several cautions share. Whatever it spells out runs as printed."""

from bayesreg._core.families import FAMILIES, Family
from bayesreg._data.design.design import Design
from bayesreg._data.formula.expressions import quote

LEAST_GROUPS = 5  # a factor with fewer levels is an ordinary predictor


def family_of(design: Design) -> Family | None:
    """Return the likelihood of a regression or a logistic classifier, unless it is the Gaussian."""
    return FAMILIES["binomial"] if design.encoder.classes else design.encoder.schema.family


def as_binomial(design: Design, response: str) -> str:
    """Suggest a binomial model of another response, with the design's terms."""
    parts = [part.code for part in design.encoder.schema.model.structure.parts]
    terms = " + ".join([*map(":".join, design.encoder.layout.terms), *parts]) or "1"
    text = f"fit {response} ~ {terms} with the family binomial"
    return f"{text}, without the present offset" if design.encoder.offset else text


def intercepts(name: str) -> str:
    """Return the term that gives each level of a column its own effect."""
    return f"(1 | {quote(name)})"


def for_groups(design: Design, name: str) -> str:
    """Suggest how to allow for a column that groups the rows."""
    family = ", and use fit with the family binomial" if design.encoder.classes else ""
    return f"Add {intercepts(name)} to the formula{family}."


def for_sparsity(design: Design, *others: str) -> str:
    """Suggest how to give each coefficient more rows."""
    remedies = ["merge rare levels"] if design.encoder.factors else []
    remedies += ["drop a term", *others]
    *first, last = remedies
    text = f"{', '.join(first)}, or {last}" if first else last
    return f"{text[0].upper()}{text[1:]}."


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
