"""Cautions that code can recognise without reading them."""

from collections.abc import Iterable
from typing import Self


class Caution(str):
    """A caution's words, with a code for its kind. Codes are saved, so they never change."""

    code: str | None

    def __new__(cls, text: str, code: str | None = None) -> Self:
        caution = super().__new__(cls, text)
        caution.code = code
        return caution


def coded(**kinds: str | None) -> list[str]:
    """Return the cautions that are not empty. ``coded(few_rows="…")`` has the code few-rows."""
    return [Caution(text, code.replace("_", "-")) for code, text in kinds.items() if text]


def prefixed(prefix: str, caution: str) -> Caution:
    """Return a caution after some words that say what it concerns, with the same code."""
    return Caution(prefix + caution, code_of(caution))


def code_of(caution: str) -> str | None:
    """Return a caution's code. Plain text has none."""
    return caution.code if isinstance(caution, Caution) else None


def with_codes(texts: Iterable[object], codes: Iterable[str | None]) -> tuple[Caution, ...]:
    """Return saved cautions with their saved codes."""
    return tuple(Caution(str(text), code) for text, code in zip(texts, codes, strict=True))
