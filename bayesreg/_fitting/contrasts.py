"""Linear combinations of coefficients, as users write them."""

import ast
import contextlib
import numbers
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data.design.design import Encoder
from bayesreg._data.formula.compiler import Aliases
from bayesreg._display.wording import listing

_NUMBER = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_PIECE = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|[\w.]+|\s*:\s*|.""", re.DOTALL)


def read_estimable(contrasts: Any, encoder: Encoder) -> tuple[Floats, Floats, pd.Index]:
    """Read contrasts, which may name dropped coefficients. Refuse any that are not estimable."""
    try:
        matrix, constants, index = read_contrasts(contrasts, encoder.names)
    except BayesregError:
        if not encoder.dropped:
            raise
        matrix, constants, index = read_contrasts(contrasts, (*encoder.names, *encoder.dropped))
    whole = np.zeros((len(matrix), len(encoder.kept)))
    whole[:, np.argsort(~encoder.kept, kind="stable")[: matrix.shape[1]]] = matrix
    if not (estimable := encoder.gaps.estimable(whole)).all():
        raise BayesregError(
            f"The contrast {listing(index[~estimable])} is not estimable: it depends on "
            f"{encoder.gaps.describe()}. Compare cells that have rows, or drop the interaction."
        )
    return whole[:, encoder.kept], constants, index


def read_contrasts(contrasts: Any, names: Sequence[str]) -> tuple[Floats, Floats, pd.Index]:
    """Return the (r, k) matrix, the r constants to add, and a label for each row."""
    if isinstance(contrasts, pd.DataFrame):
        rows = [_from_weights(row, names) for _, row in contrasts.fillna(0).iterrows()]
        return np.reshape(rows, (-1, len(names))), np.zeros(len(rows)), contrasts.index
    if isinstance(contrasts, str | Mapping | pd.Series):
        contrasts = [contrasts]
    items = list(contrasts) if isinstance(contrasts, Sequence) else []
    if items and all(isinstance(item, str) for item in items):
        matrix, constants = zip(*(_from_text(item, names) for item in items), strict=True)
        return np.array(matrix), np.array(constants), pd.Index(items, name="contrast")
    if items and all(isinstance(item, Mapping | pd.Series) for item in items):
        contrasts = [_from_weights(item, names) for item in items]
    try:
        array = np.atleast_2d(np.asarray(contrasts, dtype=float))
    except (TypeError, ValueError):
        array = np.empty((0, 0))
    if array.ndim != 2 or array.shape[1] != len(names) or not np.isfinite(array).all():
        raise BayesregError(
            'A contrast is an expression such as "x1 - x2", a dict of weights by coefficient, '
            f"or an array of {len(names)} finite weights, one for each coefficient."
        )
    return array, np.zeros(len(array)), pd.RangeIndex(len(array), name="contrast")


def _from_weights(weights: Any, names: Sequence[str]) -> Floats:
    row = np.zeros(len(names))
    for name, weight in weights.items():
        if not isinstance(weight, numbers.Real) or not np.isfinite(float(weight)):
            raise BayesregError(f"The weight of {name!r} must be a finite number; got {weight!r}.")
        row[position_of(str(name), names)] += weight
    return row


def position_of(name: str, names: Sequence[str]) -> int:
    """Find a coefficient, however its name is spaced, quoted or ordered."""
    for exact in name, name.strip("`"):
        if exact in names:
            return names.index(exact)
    wanted = parts_of(name), parts_of(name.removeprefix("`").removesuffix("`"))
    found = [j for j, known in enumerate(names) if parts_of(known) in wanted]
    if len(found) != 1:
        raise BayesregError(f"There is no coefficient {name!r}. {suggestion(name, names)}")
    return found[0]


def parts_of(name: str) -> frozenset[tuple[str, str]]:
    """Return each variable of a coefficient with its level or column, in one spelling."""
    parts, depth = [["", ""]], 0
    for piece in _PIECE.findall(name):
        if not depth and piece.strip() == ":":
            parts.append(["", ""])
            continue
        parts[-1][bool(parts[-1][1]) or (not depth and piece == "[")] += piece
        depth += (piece in "([") - (piece in ")]")
    return frozenset((_spelled(code), _level(level)) for code, level in parts)


def _spelled(code: str) -> str:
    aliases = Aliases(code)
    with (
        contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        code = aliases.restore(ast.unparse(ast.parse(aliases.text.strip(), mode="eval")))
    return code.replace("`", "").strip()


def _level(level: str) -> str:
    """Spell a numeric level one way, since 2 is printed as 2.0 beside 0.5."""
    found = re.fullmatch(rf"\[([A-Z]\.)?(-?{_NUMBER})\]", level)
    return f"[{found[1] or ''}{float(found[2])!r}]" if found else level


def _name_end(text: str, start: int) -> int:
    """Return where a name such as ``C(dose)[T.2]:I(x**2)`` ends."""
    depth = 0
    for piece in _PIECE.finditer(text, start):
        if not depth and not re.match(r"[\w.`(\[]|\s*:", piece[0]):
            return piece.start()
        depth += (piece[0] in "([") - (piece[0] in ")]")
    return len(text)


def words(text: str, names: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield the pieces of an expression, each with whether it is a name."""
    known = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    token = re.compile(
        rf"(?P<printed>{known})(?![\w.(\[]|\s*:)|{_NUMBER}|(?P<typed>[\w`.])|.", re.DOTALL
    )
    start = 0
    while found := token.match(text, start):
        end = _name_end(text, start) if found["typed"] else found.end()
        yield text[start:end], bool(found["typed"] or found["printed"])
        start = end


def _from_text(text: str, names: Sequence[str]) -> tuple[Floats, float]:
    # Names such as wool[T.B]:tension[T.M] contain operators, so each gets a plain stand-in.
    plain = "".join(
        f" w{position_of(word, names)} " if is_name else word
        for word, is_name in words(text, names)
    )
    try:
        sides = re.split("==?", plain if "=" in plain else f"{plain} = 0")
        with np.errstate(all="raise", under="ignore"):
            left, right = (
                _evaluate(ast.parse(side.strip(), mode="eval").body, len(names)) for side in sides
            )
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError) as error:
        raise BayesregError(
            f'Cannot read {text!r} as one linear combination, such as "x1 - 2 * x2".'
        ) from error
    return (left - right)[:-1], float(left[-1] - right[-1])


def _evaluate(tree: ast.expr, size: int) -> Floats:
    """Return the weight of each coefficient, and then the constant."""
    match tree:
        case ast.Name(name):
            return np.eye(1, size + 1, int(name[1:]))[0]
        case ast.Constant(int() | float() as value) if abs(value) < 1e308:
            return np.eye(1, size + 1, size)[0] * float(value)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            total = np.zeros(size + 1)
            # A long sum is a deep tree, so walk its left edge in a loop.
            while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
                total += _evaluate(tree.right, size) * (-1 if isinstance(tree.op, ast.Sub) else 1)
                tree = tree.left
            return total + _evaluate(tree, size)
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            a, b = _evaluate(left, size), _evaluate(right, size)
            if not b[:-1].any():
                return a * b[-1] if isinstance(operator, ast.Mult) else a / b[-1]
            if not a[:-1].any() and isinstance(operator, ast.Mult):
                return a[-1] * b
    raise ValueError("not linear")
