"""Reading a short form, such as ``nig(a=3, b=100, scale=0.5)``."""

import ast
import inspect
import re
import warnings
from collections.abc import Mapping
from typing import Any

from bayesreg._core.errors import BayesregError, suggestion
from bayesreg.priors._base import Declared

MAX_LENGTH = 100_000


def parse_short_form[T: Declared](text: object, kinds: Mapping[str, type[T]], what: str) -> T:
    """Return the prior that a short form names among ``kinds``."""
    if not isinstance(text, str):
        raise BayesregError(
            f"A {what} is an object from bayesreg.priors or a short form "
            f"({', '.join(kinds)}); got {text!r}."
        )
    if len(text) > MAX_LENGTH:
        raise BayesregError(f"A {what}'s short form is limited to {MAX_LENGTH:,} characters.")
    typed, bracket, rest = text.strip().partition("(")
    name = re.sub(r"[\s_/–]+", "-", typed.strip().lower())
    if name not in kinds:
        raise BayesregError(f"Unknown {what} {typed.strip()!r}. {suggestion(name, kinds)}")
    signature = inspect.signature(kinds[name])
    try:
        arguments, keywords = _literals(bracket + rest) if bracket else ([], {})
        signature.bind(*arguments, **keywords)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        cause = str(error) if isinstance(error, TypeError) else "its values must be plain numbers"
        form = ", ".join(f"{key}=..." for key in signature.parameters if key != "cov")
        raise BayesregError(
            f"Cannot read the {what} {text[:200]!r}: {cause}. Write it as {name}({form})."
        ) from error
    return kinds[name](*arguments, **keywords)


def _literals(brackets: str) -> tuple[list[Any], dict[str, Any]]:
    """Read bracketed arguments without evaluating anything. A bare ``n`` is passed on as text."""
    with warnings.catch_warnings(action="ignore"):
        call = ast.parse(f"f{brackets}", mode="eval").body
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(brackets)

    def value(node: ast.expr) -> Any:
        return (
            "n" if isinstance(node, ast.Name) and node.id.lower() == "n" else ast.literal_eval(node)
        )

    keywords = {str(item.arg).lower(): value(item.value) for item in call.keywords}
    if len(keywords) < len(call.keywords):
        raise TypeError("an argument is given twice")
    return [value(node) for node in call.args], keywords
