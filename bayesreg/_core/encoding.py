"""Text for a stream whose encoding lacks some of its characters."""

import codecs
import re
import sys
import unicodedata

_SPELL_OUT = "bayesreg.spell_out"  # an error handler for encodings
_IN_ASCII = {
    "─": "-", "−": "-", "–": "-", "—": "-", "∞": "inf", "≤": "<=", "≥": ">=", "≈": "~", "≠": "!=",
    "√": "sqrt", "∝": "proportional to", "×": "x", "±": "+/-", "·": "*", "→": "->", "²": "^2",
    "ᵀ": "'", "⁻": "^-", "“": '"', "”": '"', "‘": "'", "’": "'",
}  # fmt: skip


def greek_name(char: str) -> str | None:
    """Return "sigma" for σ and "Delta" for Δ; None for anything but a plain Greek letter."""
    found = re.fullmatch(r"GREEK (\w+) LETTER (?:FINAL )?(\w+)", unicodedata.name(char, ""))
    if not found or not "Α" <= char <= "ω":
        return None
    name = found[2].lower().replace("lamda", "lambda")
    return name.title() if char.isupper() else name


def _spelled(char: str) -> str:
    parts = (c for c in unicodedata.normalize("NFKD", char) if not unicodedata.combining(c))
    spelled = (_IN_ASCII.get(c) or greek_name(c) or c for c in parts)
    return _IN_ASCII.get(char) or "".join(spelled).encode("ascii", "backslashreplace").decode()


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(_SPELL_OUT, _spell_out)


def legible(text: str, stream: object = None) -> str:
    """Spell out what a stream, by default standard output, cannot encode, as under cp1252."""
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return text if text.isascii() else text.encode(encoding, _SPELL_OUT).decode(encoding)
