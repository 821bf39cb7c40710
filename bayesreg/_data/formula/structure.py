"""The parts of a formula that say how rows depend on each other: (x | g) and ar1(time, series)."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NoReturn

from bayesreg._data.formula.bases import BASES
from bayesreg._data.formula.expressions import Clock, Expression, quote

# The codes of the expressions that are multiplied together; empty for the intercept.
Term = tuple[str, ...]

_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\|\||.""", re.S)


@dataclass(frozen=True)
class GroupTerm:
    """Effects for each combination of the levels of some columns."""

    factors: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: bool

    @property
    def name(self) -> str:
        """The factors, as results name them."""
        return ":".join(self.factors)

    @property
    def code(self) -> str:
        """The term as a formula would have it."""
        left = [":".join(term) for term in self.terms if term]
        left = ["0"] * (() not in self.terms) + (left or ["1"])
        bar = "|" if self.correlated or self.terms == ((),) else "||"
        return f"({' + '.join(left)} {bar} {':'.join(map(quote, self.factors))})"


@dataclass(frozen=True)
class BasisTerm:
    """One of `BASES`, with a term for each of its inputs."""

    name: str
    terms: tuple[Term, ...]

    @property
    def code(self) -> str:
        """The term as a formula would have it."""
        return f"{self.name}({', '.join(':'.join(term) for term in self.terms)})"


Part = GroupTerm | BasisTerm | Clock


@dataclass(frozen=True, eq=False)
class Structure:
    """The group terms and ``ar1`` of each formula, and the controls that all of them have.

    ``expressions`` holds those of the slopes and the controls, by code.
    """

    formulas: tuple[tuple[Part, ...], ...] = ()
    controls: tuple[Term, ...] = ()
    expressions: Mapping[str, Expression] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.controls or any(self.formulas))

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts of all the formulas together, the group terms first."""
        found = dict.fromkeys(part for own in self.formulas for part in own)
        return tuple(sorted(found, key=lambda part: isinstance(part, Clock)))

    @property
    def control_codes(self) -> list[str]:
        """The controls as a formula would have them."""
        return [":".join(term) for term in self.controls]

    @property
    def clocks(self) -> list[Clock]:
        """The series of the ``ar1`` terms."""
        return [part for part in self.parts if isinstance(part, Clock)]

    @property
    def labels(self) -> list[str]:
        """The columns whose values only name groups or series."""
        each = [part.factors for part in self.parts if isinstance(part, GroupTerm)]
        each += [clock.series for clock in self.clocks]
        return list(dict.fromkeys(name for names in each for name in names))

    @property
    def taken(self) -> set[str]:
        """The columns that ``.`` leaves out."""
        times = (name for clock in self.clocks for name in clock.variables)
        controls = (self.expressions[term[0]] for term in self.controls if len(term) == 1)
        return {*self.labels, *times, *(e.root.value for e in controls if e.root.kind == "column")}


@dataclass(frozen=True)
class StructureOptions:
    """The options of the analyses that allow rows to be dependent.

    ``most_effects`` is the limit that the prior anova sets on a term of factors.
    """

    controls: tuple[str, ...] = ()
    group_prior: str | None = None
    most_effects: int | None = None


def _outside_brackets(text: str) -> Iterator[re.Match[str]]:
    """Yield the tokens that no bracket encloses, and the outermost opening brackets."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if not depth:
            yield token
        depth += (token[0] in "([{") - (token[0] in ")]}")


def _bar(piece: str) -> re.Match[str] | None:
    """Return the bar of a piece that is one pair of brackets, measured from inside them."""
    if [token[0] for token in _outside_brackets(piece)] != ["("] or piece[-1] != ")":
        return None
    return next((t for t in _outside_brackets(piece[1:-1]) if t[0] in ("|", "||")), None)


def separate(
    text: str, own: Collection[str], refuse: Callable[[str], NoReturn]
) -> tuple[str, list[str]]:
    """Return a formula without its parts, and those. A user's ``own`` function is never a part."""
    calls = {f"{name}(" for name in ("ar1", *BASES) if name not in own and name in text}
    if "|" not in text and not calls:
        return text, []
    response, tilde, right = text.partition("~")
    cuts = [0, *(t.start() for t in _outside_brackets(right) if t[0] in "+-"), len(right)]
    kept, found = [], []
    for start, stop in pairwise(cuts):
        piece = right[start:stop].strip().lstrip("+-").strip()
        outside = "".join(token[0] for token in _outside_brackets(piece))
        call = outside.replace(" ", "") in calls
        if not (call or _bar(piece)):
            kept.append(right[start:stop])
        elif right[start] == "-":
            refuse("a group term or ar1 can only be added, with +.")
        else:
            found.append(piece)
    if not found:
        return text, []
    return f"{response}{tilde} {''.join(kept).strip().removeprefix('+') or '1'}", found


def read_parts(
    pieces: Sequence[str],
    terms_of: Callable[[str], list[Term]],
    column_of: Callable[[str], str | None],
    clock_of: Callable[[str], Clock],
    refuse: Callable[[str], NoReturn],
) -> tuple[Part, ...]:
    """Read what `separate` found. ``column_of`` gives the column that a code names, if it does."""
    parts: dict[Part, None] = {}
    for piece in pieces:
        if (bar := _bar(piece)) is None:
            name, _, inside = piece[:-1].partition("(")
            if name.strip() == "ar1":
                parts[clock_of(piece)] = None
                continue
            commas = [
                -1,
                *(t.start() for t in _outside_brackets(inside) if t[0] == ","),
                len(inside),
            ]
            inputs = [terms_of(f"0 + {inside[a + 1 : b]}")[0] for a, b in pairwise(commas)]
            parts[BasisTerm(name.strip(), tuple(inputs))] = None
            continue
        left, right = piece[1 : bar.start() + 1], piece[bar.end() + 1 : -1]
        if not (left.strip() and right.strip()):
            refuse("a group term needs effects, a bar and a column, as in (1 | g) or (x | g).")
        terms = tuple(terms_of(left))
        for grouping in filter(None, terms_of(right)) if terms else ():
            factors = tuple(name for name in map(column_of, grouping) if name is not None)
            if len(factors) < len(grouping):
                refuse("groups must be named by columns. Compute the column first.")
            parts[GroupTerm(factors, terms, bar[0] == "|" and terms != ((),))] = None
        if not terms or not any(terms_of(right)):
            refuse("a group term needs effects, a bar and a column, as in (1 | g) or (x | g).")
    groups = [part for part in parts if isinstance(part, GroupTerm)]
    if sum(isinstance(part, Clock) for part in parts) > 1:
        refuse("it has more than one ar1.")
    seen: set[tuple[frozenset, frozenset]] = set()
    for group in groups:
        for term in group.terms:
            if (key := (frozenset(group.factors), frozenset(term))) in seen:
                what = f"the slope of {':'.join(term)}" if term else "the intercept"
                refuse(
                    f"{what} varies by {group.name} twice. (x | g) has an intercept already; "
                    "(0 + x | g) has none."
                )
            seen.add(key)
    return tuple(parts)
