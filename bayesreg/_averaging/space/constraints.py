"""The user's constraints on the models."""

import re
from dataclasses import dataclass
from typing import Any

from bayesreg._core.errors import BayesregError
from bayesreg._core.options import as_names, check_count


@dataclass(frozen=True)
class Constraints:
    """The models allowed: the formulas as ``listed``, or subsets of one formula's terms."""

    listed: bool = False
    always: tuple[str, ...] = ()
    max_size: int | None = None
    heredity: bool | str = True
    together: Any = ()  # groups of terms, which become a tuple of tuples

    def __post_init__(self) -> None:
        if self.max_size is not None:
            object.__setattr__(self, "max_size", check_count("max_size", self.max_size, 0))
        if isinstance(self.heredity, str):
            named = {"strong": True, "weak": "weak"}.get(self.heredity.strip().lower())
            object.__setattr__(self, "heredity", named or self.heredity)
        if not isinstance(self.heredity, bool) and self.heredity != "weak":
            raise BayesregError(f"heredity must be True, False or 'weak'; got {self.heredity!r}.")
        object.__setattr__(self, "together", _groups(self.together))
        if self.listed and (self.always or self.together or self.max_size is not None):
            raise BayesregError(
                "together, always and max_size apply to the subsets of one formula. With a list "
                "of formulas, list just the models that you want."
            )

    @property
    def coding(self) -> dict[str, Any]:
        """What `build_design` must know to make the columns of these models."""
        return {
            "heredity": self.heredity is True or self.listed,
            "always": None if self.listed else self.always,
        }


def _groups(together: Any) -> tuple[tuple[str, ...], ...]:
    """Read groups that are each a list of terms or a sum of them. Lone terms make one group."""
    if not isinstance(together, list | tuple):
        together = as_names(together, "together")
    groups = [_summands(g) if isinstance(g, str) else as_names(g, "together") for g in together]
    if groups and all(isinstance(g, str) for g in together) and max(map(len, groups)) == 1:
        groups = [sum(groups, ())]
    for group in groups:
        if len(set(group)) < 2:
            raise BayesregError(
                f"together takes groups of two terms or more, such as 'a + b'; got {list(group)}."
            )
    return tuple(groups)


def _summands(text: str) -> tuple[str, ...]:
    """Split at each plus sign that is outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "+" and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return tuple(part.strip() for part in parts)
