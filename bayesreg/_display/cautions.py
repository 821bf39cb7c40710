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


def code_of(caution: str) -> str | None:
    """Return a caution's code. Plain text has none."""
    return caution.code if isinstance(caution, Caution) else None


def with_codes(texts: Iterable[object], codes: Iterable[str | None]) -> tuple[Caution, ...]:
    """Return saved cautions with their saved codes."""
    return tuple(Caution(str(text), code) for text, code in zip(texts, codes, strict=True))
