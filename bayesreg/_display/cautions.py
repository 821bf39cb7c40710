"""Cautions that code can recognise without reading them.

Whatever holds cautions is annotated with `Caution`, so mypy refuses text that has no code.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self, cast


class Remedy(NamedTuple):
    """The change of model that a caution advises, which a report tries.

    ``terms`` join the formula, and may take the place of its group term ``replaced``.
    """

    terms: tuple[str, ...] = ()
    replaced: str = ""
    family: str = ""


class Caution(str):
    """A caution's words, with a code for its kind. Codes are saved, so they never change."""

    code: str
    remedy: Remedy | None

    def __new__(cls, text: str, code: str, remedy: Remedy | None = None) -> Self:
        caution = super().__new__(cls, text)
        caution.code, caution.remedy = code, remedy
        return caution

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return str(self), self.code


def coded(**kinds: str | None) -> list[Caution]:
    """Return the cautions that are not empty. ``coded(few_rows="…")`` has the code few-rows."""
    return [Caution(text, code.replace("_", "-")) for code, text in kinds.items() if text]


def prefixed[T: str](prefix: str, caution: T) -> T:
    """Return a caution after some words that say what it concerns, with the same code."""
    return _reworded(caution, prefix + caution)


def suffixed[T: str](caution: T, suffix: str) -> T:
    """Return a caution before some more words, with the same code."""
    return _reworded(caution, caution + suffix)


def _reworded[T: str](caution: T, text: str) -> T:
    if isinstance(caution, Caution):
        return cast(T, Caution(text, caution.code, caution.remedy))
    return cast(T, text)


def code_of(caution: str) -> str | None:
    """Return a caution's code. Plain text, from a user's own kind of result, has none."""
    return caution.code if isinstance(caution, Caution) else None


def with_codes(texts: Iterable[object], codes: Iterable[str | None]) -> tuple[Caution, ...]:
    """Return saved cautions with their saved codes. Older files lack some."""
    pairs = zip(texts, codes, strict=True)
    return tuple(Caution(str(text), code or "saved") for text, code in pairs)
