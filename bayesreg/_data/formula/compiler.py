"""From the text of an expression to its tree.

Python's parser reads the text, but Python never runs it: it is turned into a small tree of allowed
operations. All arithmetic is in floating point, so no expression can grow without bound.
"""

import ast
import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data import limits
from bayesreg._data.formula.advice import (
    ARGUMENTS,
    CONDITIONS,
    CONSTANTS,
    FUNCTIONS,
    SEVERAL,
    STRING,
)
from bayesreg._data.formula.contrasts import Contrast
from bayesreg._data.formula.expressions import Clock, Expression, Functions, Lag, Node, quote
from bayesreg._data.formula.transforms import (
    FEATURE_MAPS,
    PARAMETERS,
    ROW_FUNCTIONS,
    FeatureMap,
    Transform,
)
from bayesreg._display.wording import shorten

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}


class Aliases:
    """Stand-ins for back-ticked and non-ASCII names, which the parsers would alter or reject."""

    def __init__(self, text: str) -> None:
        taken = set(re.findall(r"(?=(_q\d+q))", text))
        self._prefix = next(p for j in itertools.count() if (p := f"_q{j}q") not in taken)
        self._names: dict[str, str] = {}
        self.text = re.sub(rf"{STRING}|`[^`]+`|[\w.]+|\^", self._hide, text)

    def _hide(self, match: re.Match[str]) -> str:
        found = match[0]
        if found == "^":
            return "**"
        # R's as.factor starts with a keyword, which would fail before it got its advice.
        if found[0] in "'\"" or (
            found[0] != "`" and found.isascii() and not found.startswith("as.")
        ):
            return found
        alias = f"{self._prefix}{len(self._names)}_"
        self._names[alias] = found.strip("`")
        return f" {alias}" if found[0] == "`" else alias

    def name(self, word: str) -> str:
        """Return the name that a word stands for."""
        return self._names.get(word, word)

    def restore(self, text: str) -> str:
        """Put the names back."""
        return re.sub(rf"{self._prefix}\d+_", lambda m: quote(self.name(m[0])), text)


class _Compiler:
    def __init__(self, text: str, aliases: Aliases, functions: Functions) -> None:
        self.aliases = aliases
        self.functions = functions
        self.shown = shorten(aliases.restore(text))

    def refuse(self, reason: str) -> NoReturn:
        raise BayesregError(f"Cannot use {self.shown} in a formula: {reason}")

    def text(self, node: ast.AST) -> str:
        return self.aliases.restore(ast.unparse(node))

    def dotted(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        if isinstance(node, ast.BoolOp) or (isinstance(node, ast.Compare) and len(node.ops) > 1):
            self.refuse(f"it joins comparisons in a way that is not read. {CONDITIONS}")
        if isinstance(node, ast.UnaryOp):
            self.refuse("write ~ for not, as in I(~(a > 0)).")
        if not isinstance(node, ast.Name):
            self.refuse("only columns, numbers, arithmetic and the listed functions are allowed.")
        return self.aliases.name(node.id)

    def literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, OverflowError):
            text = shorten(self.text(node))
            if spelled := (CONSTANTS | {"T": "True", "F": "False"}).get(text):
                self.refuse(f"write {spelled} for {text}.")
            if isinstance(node, ast.Call) and self.text(node.func) == "c":
                self.refuse(f"write [{shorten(', '.join(map(self.text, node.args)))}] for {text}.")
            self.refuse(f"{text} must be written out as a constant.")

    def bind(self, call: ast.Call, names: tuple[str, ...], skip: int = 1) -> dict[str, ast.expr]:
        """Name a call's arguments after the first ``skip``."""
        name = self.dotted(call.func).rpartition(".")[2]
        if not skip <= len(call.args) <= skip + len(names):
            second = ARGUMENTS.get((name, "base")) or ARGUMENTS.get((name, "digits"), "")
            advice = "" if names else second
            self.refuse(f"{name}() has the wrong number of arguments. {advice}".strip())
        bound = dict(zip(names, call.args[skip:], strict=False))
        for item in call.keywords:
            if item.arg in bound:
                taken = shorten(self.text(bound[item.arg]))
                self.refuse(
                    f"{item.arg} is given twice, since {taken} is in its place. Remove one."
                )
            if item.arg not in names:
                advice = ARGUMENTS.get((name, str(item.arg))) or suggestion(str(item.arg), names)
                self.refuse(f"unexpected argument {item.arg!r}. {advice}")
            bound[item.arg] = item.value
        return bound

    def expression(self, tree: ast.expr) -> Expression:
        if isinstance(tree, ast.Call) and self.dotted(tree.func) == "C":
            bound = self.bind(tree, ("contrasts", "levels"))
            levels = self.literal(bound["levels"]) if "levels" in bound else None
            contrast = self.contrast(bound.get("contrasts", ast.Name("Treatment")), levels)
            return Expression(self.text(tree), self.node(tree.args[0]), contrast)
        called = self.dotted(tree.func) if isinstance(tree, ast.Call) else ""
        if isinstance(tree, ast.Call) and called in {"offset", "cbind"} - self.functions.keys():
            self.bind(tree, (), skip=1 if called == "offset" else 2)
            first, last = self.plain(tree.args[0]), tree.args[-1]
            if called == "offset":
                return Expression(self.text(tree), first.root, offset=first)
            # With cbind(s, n - s), new rows need only n.
            rest = isinstance(last, ast.BinOp) and isinstance(last.op, ast.Sub) and last
            whole = rest and self.text(rest.right) == self.text(tree.args[0]) and rest.left
            trials = self.plain(whole or ast.BinOp(tree.args[0], ast.Add(), last))
            return Expression(self.text(tree), first.root, trials=trials)
        if isinstance(tree, ast.Call) and called == "censored" and called not in self.functions:
            sides = {k: self.plain(v) for k, v in self.bind(tree, ("left", "right")).items()}
            if len(tree.args) > 1 or not sides or not all(e.variables for e in sides.values()):
                self.refuse(
                    "name the side and give a condition on the rows, as in "
                    "censored(y, left=y <= 0) or censored(log(time), right=died == 0)."
                )
            value = self.plain(tree.args[0])
            return Expression(self.text(tree), value.root, recorded=value, censoring=sides)
        return self.plain(tree)

    def plain(self, tree: ast.expr) -> Expression:
        root = self.node(tree)
        if isinstance(tree, ast.Name | ast.Attribute) and root.kind == "column":
            return Expression.column(root.value)
        return Expression(self.text(tree), root)

    def contrast(self, tree: ast.expr, levels: Any) -> Contrast:
        if not isinstance(tree, ast.Call):
            return Contrast.named(self.dotted(tree), None, levels)
        bound = self.bind(tree, ("base", "reference"), skip=0)
        base = next((self.literal(value) for value in bound.values()), None)
        return Contrast.named(self.dotted(tree.func), base, levels)

    def node(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(value=str() as value):
                return Node("constant", value)
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return Node("constant", np.float64(value))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self.numpy(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self.numpy(_OPERATORS[type(op)], operand)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self.numpy(_OPERATORS[type(op)], left, right)
            case ast.Call():
                return self.call(tree)
        name = self.dotted(tree)
        if name in ("np.pi", "np.e"):
            return Node("constant", np.float64(getattr(np, name[3:])))
        return Node("column", name)

    def numpy(self, name: str, *arguments: ast.expr) -> Node:
        return Node("numpy", name, tuple(map(self.node, arguments)))

    def reads_column(self, tree: ast.expr) -> bool:
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        return bool(names - {*CONSTANTS, "T", "F"})

    def call(self, tree: ast.Call) -> Node:
        name = self.dotted(tree.func)
        short = name.removeprefix("np.").removeprefix("numpy.")
        if name in self.functions:
            keywords = {str(item.arg): self.literal(item.value) for item in tree.keywords}
            return Node("user", name, tuple(map(self.node, tree.args)), keywords)
        if short in ROW_FUNCTIONS:
            self.bind(tree, (), skip=ROW_FUNCTIONS[short])
            return self.numpy(short, *tree.args)
        if name == "poly" and any(map(self.reads_column, tree.args[1:])):
            inputs = ", ".join(self.text(x) for x in tree.args if self.reads_column(x))
            degrees = [k.value for k in tree.keywords if k.arg == "degree"] or [
                x for x in tree.args if isinstance(x, ast.Constant)
            ]
            degree = self.text(degrees[0]) if degrees else 2
            self.refuse(
                "poly() takes one column, and a degree written as a number. For several columns, "
                f"write polynomial({shorten(inputs)}, degree={degree})."
            )
        if name in PARAMETERS:
            given = {k: self.literal(v) for k, v in self.bind(tree, PARAMETERS[name]).items()}
            options = {key: value for key, value in given.items() if value is not None}
            transform = Transform(name, options, self.text(tree))
            return Node("transform", transform, (self.node(tree.args[0]),))
        if name in FEATURE_MAPS:
            needed, optional = FEATURE_MAPS[name]
            bound = self.bind(tree, needed + optional, skip=len(tree.args) or 1)
            options = {key: self.literal(value) for key, value in bound.items()}
            call = FeatureMap(name, options, self.text(tree), tuple(map(self.text, tree.args)))
            return Node("map", call, tuple(map(self.node, tree.args)))
        if name == "lag":
            return self.lag(tree)
        if name in ("I", "Q"):
            self.bind(tree, ())
            inner = self.node(tree.args[0])
            named = name == "Q" and isinstance(inner.value, str) and inner.kind == "constant"
            return Node("column", inner.value) if named else inner
        if name == "C":
            self.refuse("C() cannot stand inside another expression.")
        known = [*self.functions, *PARAMETERS, *FEATURE_MAPS, "C", "I", "lag", *ROW_FUNCTIONS]
        advice = FUNCTIONS.get(short) or suggestion(short, known)
        self.refuse(
            f"{name}() is not an allowed function. {advice}"
            " In Python, pass functions of your own with functions={'name': function}."
        )

    def clock(self, bound: Mapping[str, ast.expr]) -> Clock:
        match bound.get("time"):
            # glmmTMB's ar1(time + 0 | id), and the time | id of nlme.
            case ast.BinOp(left, ast.BitOr(), right):
                time_code = re.sub(r"^0 \+ | (\+ 0|- 1)$", "", self.text(left))
                names = self.text(right).split(" / ")
                series_code = f"[{', '.join(names)}]" if len(names) > 1 else names[0]
                self.refuse(
                    "the series follows a comma, not a bar, as in "
                    f"ar1({time_code}, {series_code}) or lag(x, 1, {time_code}, {series_code})."
                )
        time = self.plain(bound["time"]) if "time" in bound else None
        given = bound.get("series", ast.List([]))
        series = [self.plain(each) for each in getattr(given, "elts", [given])]
        if not all(each.is_column for each in series) or (
            time and (time.lags or not time.variables)
        ):
            self.refuse(
                "it takes a time and then a column that names the series, as in (year, firm). "
                + SEVERAL
            )
        codes = ", ".join(each.code for each in series)
        named = ("" if time else "series=") + (f"[{codes}]" if len(series) > 1 else codes)
        arguments = ([time.code] if time else []) + ([named] if series else [])
        return Clock(f"ar1({', '.join(arguments)})", time, tuple(each.label for each in series))

    def lag(self, tree: ast.Call) -> Node:
        bound = self.bind(tree, ("k", "time", "series"))
        steps = self.literal(bound["k"]) if "k" in bound else 1
        if type(steps) is not int or not 0 < steps <= 10**9:
            self.refuse("a lag is a positive whole number of steps, as in lag(x, 1).")
        clock = self.clock(bound) if bound.keys() - {"k"} else None
        own = f", {clock.code.removeprefix('ar1(')}" if clock else ")"
        if clock and not clock.variables:
            own = ", series=[])"

        def shifted(node: Node) -> Node:
            if node.kind != "column":
                return replace(node, arguments=tuple(map(shifted, node.arguments)))
            if node.keywords:
                self.refuse("write one lag with the total of the steps.")
            name = f"lag({quote(node.value)}, {steps}{own}"
            return Node("column", name, (), {"lag": Lag(name, node.value, steps, clock)})

        return shifted(self.node(tree.args[0]))


def compile_clock(text: str, aliases: Aliases, functions: Functions) -> Clock:
    """Read a call of ``ar1``."""
    compiler, tree = _Compiler(text, aliases, functions), ast.parse(text.strip(), mode="eval").body
    if not isinstance(tree, ast.Call):
        compiler.refuse("it is not a call of ar1.")
    return compiler.clock(compiler.bind(tree, ("time", "series"), skip=0))


def check_conditions(text: str, aliases: Aliases) -> None:
    """Refuse ``a > 0 & b``, which Python would read as ``a > (0 & b)``, given its own brackets."""
    for node in ast.walk(ast.parse(text.strip(), mode="eval")):
        if isinstance(node, ast.Compare) and any(
            isinstance(side, ast.BinOp)
            and isinstance(side.op, ast.BitAnd | ast.BitOr)
            and (side.col_offset == node.col_offset or side.end_col_offset == node.end_col_offset)
            for side in (node.left, *node.comparators)
        ):
            _Compiler(text, aliases, {}).refuse(f"& and | act before a comparison. {CONDITIONS}")


def compile_expression(text: str, aliases: Aliases, functions: Functions) -> Expression:
    """Check an expression against the allow-list and return its tree."""
    compiler = _Compiler(text, aliases, functions)
    tree = ast.parse(text.strip(), mode="eval").body
    layer: list[ast.AST] = [tree]
    for _ in range(limits.NESTING):
        layer = [child for node in layer for child in ast.iter_child_nodes(node)]
    if layer:
        compiler.refuse(f"operations nest more than {limits.NESTING} deep, which is the limit.")
    expression = compiler.expression(tree)
    if not expression.variables:
        compiler.refuse("it uses no column.")
    return expression
