"""From formula text to a response and a list of terms.

formulaic parses the text. Its operators are expanded here, where the work can be bounded.
"""

import itertools
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from bayesreg._core.errors import BayesregError
from bayesreg._data import limits
from bayesreg._data.formula.advice import CONSTANTS, other_spelling
from bayesreg._data.formula.compiler import (
    Aliases,
    check_conditions,
    compile_clock,
    compile_expression,
)
from bayesreg._data.formula.expressions import Clock, Expression, Functions, quote
from bayesreg._data.formula.structure import BasisTerm, Part, Structure, Term, read_parts, separate
from bayesreg._display.wording import shorten

_Terms = dict[frozenset[str], Term]

_PARSER = DefaultFormulaParser()
_WORK = 500_000
_POWERS = 1_000


@dataclass(frozen=True)
class Model:
    """The formulas of one analysis, expanded.

    ``expressions`` holds those in use, by code. ``mentioned`` also has the columns that a formula
    names only to remove them, and ``dotted`` those that come in only through ``.``, which
    stood for ``dot``. ``offsets`` holds what is inside each ``offset()``.
    """

    formulas: tuple[str, ...]
    response: Expression
    terms: tuple[tuple[Term, ...], ...]
    expressions: dict[str, Expression]
    mentioned: tuple[str, ...]
    dotted: frozenset[str]
    dot: tuple[str, ...]
    offsets: tuple[Expression, ...] = ()
    structure: Structure = field(default_factory=Structure)

    @property
    def inputs(self) -> list[Expression]:
        """The expressions of the terms, and those of the group terms' slopes and the controls."""
        return [*self.expressions.values(), *self.structure.expressions.values()]


class _Expander:
    def __init__(self, available: Sequence[str], functions: Functions, typed: bool) -> None:
        self.typed = typed
        self.available = available
        self.functions = functions
        self.expressions: dict[str, Expression] = {}
        self.named: dict[str, None] = {}
        self.uses_dot = False
        self.work = 0
        self.offsets: list[dict[str, Expression]] = []
        self.parts: list[tuple[Part, ...]] = []

    def refuse(self, reason: str) -> NoReturn:
        raise BayesregError(f"Cannot read the formula {shorten(self.text)!r}: {reason}")

    def begin(self, text: str) -> None:
        self.text = text
        self.aliases = Aliases(text)
        steps = ((char in "([{") - (char in ")]}") for char in self.aliases.text)
        if max(itertools.accumulate(steps), default=0) > limits.NESTING:
            self.refuse(f"brackets nest more than {limits.NESTING} deep, which is the limit.")

    def expand(self, text: str) -> tuple[Expression, list[Term]]:
        self.begin(text)
        rest, pieces = separate(self.aliases.text, self.functions, self.refuse)
        tree = self.parse(rest)
        if isinstance(tree, Token) or tree is None or tree.operator.symbol != "~":
            self.refuse("it needs a response, a ~ and terms, as in 'y ~ x1 + x2'.")
        if len(tree.args) != 2:
            self.refuse("it needs a response before the ~.")
        if text.rstrip().endswith("~"):
            self.refuse("nothing follows the ~. For the intercept alone, write 'y ~ 1'.")
        left, right = tree.args
        if not isinstance(left, Token) or left.kind is Token.Kind.VALUE:
            self.refuse(
                "the response must be one column or expression. Put arithmetic inside I(), and "
                "a name with spaces or signs in `back-ticks`."
            )
        self.response = self.expression(left)
        if self.response.offset:
            self.refuse("an offset belongs after the ~.")
        self.offsets.append({})
        terms = self.evaluate(right)
        for code in self.offsets[-1]:
            if not terms.pop(frozenset([code]), None) or any(code in term for term in terms):
                self.refuse(f"{code} can only be added with +, as a term of its own.")
        if any(self.expressions[code].beside for term in terms for code in term):
            self.refuse("censored() or cbind() can only be the response.")
        if not terms:
            self.refuse("it has no terms and no intercept.")
        if any(self.response.code in term for term in terms):
            self.refuse(f"the response {self.response.label} is also among the terms.")
        parts = read_parts(pieces, self.functions, self.inner, self.column, self.clock, self.refuse)
        self.parts.append(parts)
        straight = (term for p in parts if isinstance(p, BasisTerm) for term in p.straight)
        terms = self.collect(straight) | terms
        return self.response, sorted(terms.values(), key=len)

    def inner(self, text: str) -> list[Term]:
        """Return the terms of one side of a group term, or of a control."""
        dotted, self.uses_dot = self.uses_dot, False
        tree = self.parse(f"y ~ {text}")
        if isinstance(tree, Token) or tree is None or len(tree.args) != 2:
            self.refuse(f"cannot read {shorten(self.aliases.restore(text))!r}.")
        terms = self.evaluate(tree.args[1])
        used = [self.expressions[code] for term in terms for code in term]
        if self.uses_dot or any(e.offset or e.beside or e is self.response for e in used):
            self.refuse(
                "a group term or a control cannot hold the response, an offset or '.', and nor "
                "can s() or spread()."
            )
        self.uses_dot = dotted
        return sorted(terms.values(), key=len)

    def control(self, text: str) -> list[Term]:
        self.begin(quote(text) if text in self.available else text)
        return list(filter(None, self.inner(self.aliases.text)))

    def column(self, code: str) -> str | None:
        root = self.expressions[code].root
        return root.value if root.kind == "column" and not root.keywords else None

    def clock(self, text: str) -> Clock:
        try:
            clock = compile_clock(text, self.aliases, self.functions)
        except (SyntaxError, ValueError):
            self.refuse(other_spelling(text) or "write ar1(), ar1(time) or ar1(time, series).")
        self.named.update(dict.fromkeys(clock.variables))
        return clock

    def parse(self, text: str) -> Any:
        try:
            tokens = list(tokenize(text))
            self.check_operators(tokens)
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                # The parser drops brackets, so look first. A saved formula keeps its meaning.
                for token in tokens if self.typed else ():
                    if token.kind is Token.Kind.PYTHON and re.search("[&|]", token.token):
                        check_conditions(token.token, self.aliases)
                return _PARSER.get_ast(text, context={})
        except (RecursionError, MemoryError):
            self.refuse(f"operations nest more than {limits.NESTING} deep, which is the limit.")
        except AttributeError:  # formulaic's response to brackets of different kinds
            self.refuse("its brackets do not match.")
        except (FormulaicError, SyntaxError, ValueError, LookupError) as error:
            reason = error.msg if isinstance(error, SyntaxError) else str(error).split("\n")[0]
            advice = other_spelling(self.aliases.text) or (
                "Join terms with +, and put a name with spaces or signs in `back-ticks`."
            )
            self.refuse(f"{shorten(self.aliases.restore(reason)).rstrip('.')}. {advice}")

    def check_operators(self, tokens: Sequence[Token]) -> None:
        """Refuse what is not supported, and the chains on which the parser would be slow."""
        signs = [t.token for t in tokens if t.kind is Token.Kind.OPERATOR]
        text = " ".join(signs)
        if "|" in text:
            self.refuse("a group term is added by itself, in brackets, as in y ~ x + (1 | g).")
        if text.count("~") > 1:
            self.refuse("it has more than one ~.")
        if text.count("**") > _POWERS or any(len(sign) > limits.NESTING for sign in signs):
            self.refuse("it has too long a chain of operators.")

    def expression(self, token: Token) -> Expression:
        if token.kind is Token.Kind.NAME:
            found = Expression.column(self.aliases.name(token.token))
        else:
            try:
                found = compile_expression(token.token, self.aliases, self.functions)
            except SyntaxError as error:
                self.refuse(f"{error.msg.rstrip('?')}. {other_spelling(token.token) or ''}".strip())
            for name in CONSTANTS.keys() & found.variables:
                if self.typed and name not in self.available:
                    self.refuse(f"write {CONSTANTS[name]} for {name}.")
        self.named.update(dict.fromkeys(found.variables))
        if found.offset and self.offsets:
            self.offsets[-1][found.code] = found.offset
        return self.expressions.setdefault(found.code, found)

    def evaluate(self, tree: Any) -> _Terms:
        # A long sum is a deep tree, so walk its left edge in a loop.
        pending = []
        while not isinstance(tree, Token) and len(tree.args) == 2:
            pending.append(tree)
            tree = tree.args[0]
        terms = self.operand(tree)
        for node in reversed(pending):
            terms = self.combine(node.operator.symbol, terms, node.args[1])
            limits.check_columns(len(terms) - 1)
        return terms

    def operand(self, tree: Any) -> _Terms:
        if isinstance(tree, Token):
            if tree.kind is not Token.Kind.VALUE:
                return self.collect([(self.expression(tree).code,)])
            if tree.token != "1":
                self.refuse(
                    f"{shorten(tree.token)} is not a term. Put arithmetic inside I(), and a "
                    "column with such a name in `back-ticks`."
                )
            return self.collect([()])
        if tree.operator.symbol == ".":
            self.uses_dot = True
            found = [
                Expression.column(name)
                for name in self.available
                if name not in self.response.variables
            ]
            return self.collect((self.expressions.setdefault(e.code, e).code,) for e in found)
        terms = self.evaluate(tree.args[0])
        return terms if tree.operator.symbol == "+" else {}

    def combine(self, symbol: str, left: _Terms, tree: Any) -> _Terms:
        if symbol == "**":
            return self.power(left, tree)
        right = self.evaluate(tree)
        if symbol in ("*", ":") and left.keys() == right.keys():
            self.check_crossed(left, "2")
        if symbol == "in":
            symbol, left, right = "/", right, left
        match symbol:
            case "-":
                for key in right:
                    left.pop(key, None)
                return left
            case ":":
                return self.product(left.values(), right)
            case "*":
                right = self.collect(
                    [*right.values(), *self.product(left.values(), right).values()]
                )
            case "/":
                if not any(left.values()):
                    self.refuse("/ nests terms, and does not divide. For that, write I(1/x).")
                right = self.product([tuple(itertools.chain(*left.values()))], right)
        for key, term in right.items():
            left.setdefault(key, term)
        return left

    def power(self, base: _Terms, tree: Any) -> _Terms:
        if not (isinstance(tree, Token) and re.fullmatch("[1-9][0-9]{0,8}", tree.token)):
            self.refuse("** needs a positive whole number. For arithmetic, write I(x**0.5).")
        if tree.token != "1":
            self.check_crossed(base, tree.token)
        terms = base
        for _ in range(min(int(tree.token) - 1, len(base), limits.INTERACTION_ORDER)):
            terms = self.product(terms.values(), base)
        return terms

    def check_crossed(self, base: _Terms, power: str) -> None:
        """Refuse to cross a lone term with itself, which adds nothing. A saved formula may."""
        terms = list(filter(None, base.values()))
        if not self.typed or len(terms) != 1:
            return
        # The dot may happen to stand for one column.
        if all(self.named.keys() >= set(self.expressions[code].variables) for code in terms[0]):
            name = terms[0][0] if len(terms[0]) == 1 else f"({' * '.join(terms[0])})"
            self.refuse(
                f"outside I(), ** and ^ cross terms as * and : do, and {name} crossed with itself "
                f"adds nothing. For the power, write I({name}**{power})."
            )

    def product(self, left: Iterable[Term], right: _Terms) -> _Terms:
        return self.collect(tuple(dict.fromkeys(a + b)) for a in left for b in right.values())

    def collect(self, terms: Iterable[Term]) -> _Terms:
        found: _Terms = {}
        for term in terms:
            found.setdefault(frozenset(term), term)
            limits.check_columns(len(found) - 1)
            if len(term) > limits.INTERACTION_ORDER:
                self.refuse(f"an interaction is limited to {limits.INTERACTION_ORDER} variables.")
            self.work += 1
            if self.work > _WORK:
                self.refuse(f"expanding it passes the limit of {_WORK:,} steps. Use fewer terms.")
        return found


def check_formulas(formulas: object) -> tuple[str, ...]:
    """Return one formula or several as a tuple, if they are text of a bounded size."""
    texts = (formulas,) if isinstance(formulas, str) else formulas
    if not isinstance(texts, Sequence) or not texts or not all(isinstance(t, str) for t in texts):
        raise BayesregError(
            f"The formula must be text, such as 'y ~ x1 + x2'; got {type(formulas).__name__}. "
            "It comes before the data."
        )
    if len(texts) > limits.FORMULAS:
        raise BayesregError(f"The number of formulas is limited to {limits.FORMULAS:,}.")
    if sum(map(len, texts)) > limits.FORMULA_LENGTH:
        raise BayesregError(
            f"Formula text is limited to {limits.FORMULA_LENGTH:,} characters. "
            "Write . for all other columns."
        )
    return tuple(texts)


def check_functions(functions: object) -> Functions:
    """Return the user's own functions for formulas, or refuse them."""
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in functions.items()
    ):
        raise BayesregError("functions must map names to functions, as in {'logit': logit}.")
    return functions


def expand(
    formulas: Sequence[str],
    available: Sequence[str],
    functions: Functions,
    *,
    quiet: bool = False,
    controls: Sequence[str] = (),
) -> Model:
    """Expand formulas, with ``.`` standing for the available columns. A control is no term."""
    texts = check_formulas(formulas)
    expander = _Expander(available, functions, not quiet)
    try:
        responses, lists = zip(*map(expander.expand, texts), strict=True)
        flat = {frozenset(term): term for text in controls for term in expander.control(text)}
    except RecursionError:
        expander.refuse(f"operations nest more than {limits.NESTING} deep, which is the limit.")
    offsets = tuple(expander.offsets[0].values())
    if any(each.keys() != expander.offsets[0].keys() for each in expander.offsets):
        raise BayesregError(
            "The formulas have different offsets. Give every formula the same offset, or fit "
            "each by itself and compare the fits."
        )
    taken = {name for offset in offsets for name in offset.variables}
    slopes = [t for own in expander.parts for p in own if not isinstance(p, Clock) for t in p.terms]
    extra = {code: expander.expressions[code] for t in [*slopes, *flat.values()] for code in t}
    structure = Structure(tuple(expander.parts), tuple(flat.values()), extra)
    if expander.uses_dot and (taken := taken | structure.taken).intersection(available):
        left = [name for name in available if name not in taken]
        return expand(texts, left, functions, quiet=quiet, controls=structure.control_codes)
    lists = tuple([term for term in found if frozenset(term) not in flat] for found in lists)
    response = responses[0]
    for other in responses:
        if other.code != response.code:
            raise BayesregError(
                f"The formulas have different responses, {response.label} and {other.label}. "
                "Their likelihoods are densities of different quantities, so they cannot be "
                "compared. Give every formula the same response."
            )
    # a:b in one formula and b:a in another are one term.
    spelling: _Terms = {}
    terms = tuple(tuple(spelling.setdefault(frozenset(t), t) for t in found) for found in lists)
    used = {code: expander.expressions[code] for term in spelling.values() for code in term}
    limits.check_columns(sum(e.width for e in (response, *used.values())))
    dotted = {e.label for e in used.values() if e.is_column} - expander.named.keys()
    dot = tuple(available) if expander.uses_dot else ()
    named = tuple(expander.named)
    return Model(texts, response, terms, used, named, frozenset(dotted), dot, offsets, structure)
