"""Small pieces of English, and text that is safe to show."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

# A name in a formula, unless it is that of a function or an argument; or a text or a level.
_NAME = re.compile(r"""'[^']*'|"[^"]*"|\[[^]]*]|`([^`]*)`|([\w.]++)(?!\(|=[^=])""")


def listing(items: Iterable[object], most: int = 8, last: str = "and") -> str:
    """Return "a, b and c", cut short after ``most`` items."""
    words = [str(item) for item in items]
    if len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"; a count too long to read becomes a power of ten."""
    if count >= 10**15:
        from decimal import Decimal

        return f"{Decimal(count):.2e} {noun}s"
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(probability: float) -> str:
    """Return a probability as a percentage that never rounds to certainty."""
    if 0.995 <= probability < 1:
        return "over 99%"
    if 0 < probability < 0.001:
        return "under 0.1%"
    # Near one half, a whole number would hide which side it is on.
    fine = 0 < probability < 0.0995 or 0 < abs(probability - 0.5) < 0.01
    return f"{probability:.{int(fine)}%}"


def relabelled(labels: Mapping[str, str], code: str) -> str:
    """Return a column, a term or a coefficient with the columns' labels in place of their names."""
    if code in labels:
        return labels[code]
    return _NAME.sub(lambda found: labels.get(found[1] or found[2], found[0]), code)


def printable(text: object) -> str:
    """Return text with its control characters spelled out, so that none can act on a display."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(ascii(char)[1:-1] if _acts(char) else char for char in shown)


def _acts(char: str) -> bool:
    reorders = "\u202a" <= char <= "\u202e" or "\u2066" <= char <= "\u2069"
    return reorders or unicodedata.category(char) in ("Cc", "Cs", "Cn", "Zl", "Zp")


def shorten(text: str) -> str:
    """Cut a cell or a piece of a formula to a length that suits a message."""
    return text if len(text) <= 80 else f"{text[:77]}..."
