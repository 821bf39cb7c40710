"""The parts of a formula that have no coefficients: (x | g), s(x), spread(g) and ar1(time)."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any, NoReturn

from bayesreg._data.formula.bases import BASES, PERIODS, Smooth
from bayesreg._data.formula.expressions import Clock, Expression, quote

# The codes of the expressions that are multiplied together; empty for the intercept.
Term = tuple[str, ...]

_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\|\||.""", re.S)
_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)(.*)", re.S)
_FEWEST_KNOTS, MOST_KNOTS = 4, 400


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
        slopes = [":".join(term) for term in self.terms if term]
        left = (slopes or ["1"]) if () in self.terms else ["0", *slopes]
        bar = "|" if self.correlated or self.terms == ((),) else "||"
        return f"({' + '.join(left)} {bar} {':'.join(map(quote, self.factors))})"


@dataclass(frozen=True)
class BasisTerm:
    """One of `BASES`, with the codes of its inputs and of a factor that gives each level a copy."""

    name: str
    inputs: tuple[str, ...]
    by: str | None = None
    period: float | str | None = None
    k: int | None = None

    @property
    def options(self) -> dict[str, Any]:
        """What is given to the basis."""
        return {key: value for key in ("period", "k") if (value := getattr(self, key))}

    @property
    def code(self) -> str:
        """The term as a formula would have it."""
        by = [f"by={self.by}"] if self.by else []
        options = (f"{key}={value!r}" for key, value in self.options.items())
        return f"{self.name}({', '.join([*self.inputs, *by, *options])})"

    @property
    def terms(self) -> tuple[Term, ...]:
        """A term for each expression that it reads."""
        return tuple((code,) for code in (*self.inputs, self.by) if code)

    @property
    def straight(self) -> list[Term]:
        """The ordinary terms that it brings, and needs."""
        has_line = BASES[self.name] is Smooth and not self.period
        lines: list[Term] = [(code,) for code in self.inputs if has_line]
        return [*lines, (self.by,), *((*line, self.by) for line in lines)] if self.by else lines


@dataclass(frozen=True)
class SpreadTerm:
    """The terms and smooths on which the log of the noise's scale depends."""

    plain: tuple[Term, ...]
    smooths: tuple[BasisTerm, ...]

    @property
    def code(self) -> str:
        """The term as a formula would have it."""
        implied = [term for smooth in self.smooths for term in smooth.straight]
        each = [":".join(term) for term in self.plain if term not in implied]
        return f"spread({' + '.join([*each, *(smooth.code for smooth in self.smooths)])})"

    @property
    def terms(self) -> tuple[Term, ...]:
        """Terms that hold every expression that it reads."""
        return (*self.plain, *(term for smooth in self.smooths for term in smooth.terms))


Part = GroupTerm | BasisTerm | SpreadTerm | Clock


@dataclass(frozen=True, eq=False)
class Structure:
    """The parts of each formula, and the controls that all of them have.

    ``expressions`` holds those of the slopes and the controls, by code.
    """

    formulas: tuple[tuple[Part, ...], ...] = ()
    controls: tuple[Term, ...] = ()
    expressions: Mapping[str, Expression] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.controls or any(self.formulas))

    @property
    def parts(self) -> tuple[Part, ...]:
        """The parts of all the formulas together, with ``spread`` and then ``ar1`` last."""
        found = dict.fromkeys(part for own in self.formulas for part in own)
        return tuple(sorted(found, key=lambda p: (isinstance(p, Clock), isinstance(p, SpreadTerm))))

    @property
    def smooths(self) -> list[BasisTerm]:
        """The basis terms, with those inside ``spread``."""
        inner = [each for p in self.parts if isinstance(p, SpreadTerm) for each in p.smooths]
        return [*(part for part in self.parts if isinstance(part, BasisTerm)), *inner]

    @property
    def axes(self) -> list[str]:
        """The columns that are themselves inputs of smooths, and so may hold dates."""
        each = (self.expressions[code] for smooth in self.smooths for code in smooth.inputs)
        return [e.label for e in each if e.is_column and not e.lags]

    @property
    def control_codes(self) -> list[str]:
        """The controls as a formula would have them."""
        return [":".join(term) for term in self.controls]

    @property
    def clocks(self) -> list[Clock]:
        """The series of the ``ar1`` terms."""
        return [part for part in self.parts if isinstance(part, Clock)]

    @property
    def groups(self) -> list[str]:
        """The columns whose values only name groups or series."""
        each = [part.factors for part in self.parts if isinstance(part, GroupTerm)]
        each += [clock.series for clock in self.clocks]
        return list(dict.fromkeys(name for names in each for name in names))

    @property
    def taken(self) -> set[str]:
        """The columns that ``.`` leaves out."""
        times = (name for clock in self.clocks for name in clock.variables)
        controls = (self.expressions[term[0]] for term in self.controls if len(term) == 1)
        return {*self.groups, *times, *(e.root.value for e in controls if e.root.kind == "column")}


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
    names = [name for name in ("ar1", "spread", *BASES) if name not in own]
    calls = {f"{name}(" for name in names if re.search(rf"\b{name}\s*\(", text)}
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
            refuse("a group term or ar1 can only be added, with +, and so can s() and spread().")
        else:
            found.append(piece)
    if not found:
        return text, []
    return f"{response}{tilde} {''.join(kept).strip().removeprefix('+') or '1'}", found


def read_parts(
    pieces: Sequence[str],
    own: Collection[str],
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
            elif name.strip() == "spread":
                parts[_read_spread(inside, own, terms_of, refuse)] = None
            else:
                parts[_read_basis(piece, terms_of, refuse)] = None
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
    if sum(isinstance(part, SpreadTerm) for part in parts) > 1:
        refuse("it has more than one spread. Join them, as in spread(a + b).")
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


def _arguments(inside: str) -> list[str]:
    commas = [-1, *(t.start() for t in _outside_brackets(inside) if t[0] == ","), len(inside)]
    return [inside[a + 1 : b] for a, b in pairwise(commas)]


def _read_basis(
    piece: str, terms_of: Callable[[str], list[Term]], refuse: Callable[[str], NoReturn]
) -> BasisTerm:
    name, _, inside = (each.strip() for each in piece[:-1].partition("("))
    usage = f"write {name}(x), {name}(x, z), {name}(x, by=g) or {name}(x, period=12)"

    def code(text: str) -> str:
        terms = terms_of(f"0 + {text}") if text.strip() else []
        if list(map(len, terms)) != [1]:
            refuse(f"{usage}. Put arithmetic inside I().")
        return terms[0][0]

    inputs, given = [], dict[str, Any]()
    for argument in _arguments(inside):
        if (keyword := _KEYWORD.fullmatch(argument)) is None:
            inputs.append(code(argument))
        elif keyword[1] in given or keyword[1] not in ("by", "period", "k"):
            refuse(f"{name}() takes by, period and k once each, and no {keyword[1]} here; {usage}.")
        else:
            given[keyword[1]] = code(keyword[2]) if keyword[1] == "by" else _constant(keyword[2])
    period, k = given.get("period", 1), given.get("k", _FEWEST_KNOTS)
    if period not in PERIODS and (isinstance(period, str) or not 0 < period < 1e300):
        refuse("a period is a positive number or, for dates, 'year', 'week' or 'day'.")
    if not isinstance(k, int) or not _FEWEST_KNOTS <= k <= MOST_KNOTS:
        refuse(f"k is a whole number of knots, from {_FEWEST_KNOTS} to {MOST_KNOTS}.")
    most, read = 1 if "period" in given else 2, [*inputs, given.get("by")]
    if not 0 < len(inputs) <= most or len(set(read)) < len(read):
        refuse(f"a smooth takes one variable or, without a period, two different ones; {usage}.")
    return BasisTerm(name, tuple(inputs), **given)


def _constant(text: str) -> Any:
    """Return a number or a string, or else the text as it stands."""
    try:
        value = ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError):
        return text
    return value if type(value) in (int, float, str) else text


def _read_spread(
    inside: str,
    own: Collection[str],
    terms_of: Callable[[str], list[Term]],
    refuse: Callable[[str], NoReturn],
) -> SpreadTerm:
    usage = "spread takes a sum of terms, as in spread(a + b) or spread(s(x))"
    if not inside.strip() or len(_arguments(inside)) > 1:
        refuse(f"{usage}.")
    rest, pieces = separate(f"~{inside}", own, refuse)
    if any(piece.partition("(")[0].strip() != "s" for piece in pieces):
        refuse(f"{usage}, and no group term or ar1.")
    smooths = tuple(dict.fromkeys(_read_basis(piece, terms_of, refuse) for piece in pieces))
    if any(len(smooth.terms) > 1 for smooth in smooths):
        refuse("a smooth inside spread takes one variable, and no by.")
    terms = [*terms_of(rest[1:]), *(term for smooth in smooths for term in smooth.straight)]
    # A product brings its margins, so that a:b gives each cell a scale of its own.
    margins = (m for t in terms for size in range(len(t)) for m in combinations(t, size + 1))
    plain = tuple({frozenset(term): term for term in margins}.values())
    if not plain and not smooths:
        refuse(f"{usage}.")
    return SpreadTerm(plain, smooths)
