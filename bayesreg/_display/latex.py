"""Tables for LaTeX, which compile under pdflatex with booktabs alone and fit the page.

Nothing in those can wrap or break a table, so lines and pages are counted here.
"""

import itertools
import re
import unicodedata
from functools import cache

from bayesreg._core.encoding import greek_name
from bayesreg._display.formats import Column, side_by_side

# The text of a standard class at 10 to 12 points, in the digits and lines of \footnotesize.
_WIDTH, _HEIGHT = 77, 41
_GAP, _NARROWEST, _HEADING = 2, 24, 16
_FLOATS = 10  # LaTeX holds only so many that wait for a page

_UNLESS_DEFINED = r"\expandafter\providecommand\csname u8:\detokenize{%s}\endcsname{%s}"
_MATHS = {
    "−": "-", "∞": r"\infty", "≤": r"\le", "≥": r"\ge", "∝": r"\propto", "√": r"\surd",
    "≈": r"\approx", "≠": r"\ne", "→": r"\to", "ᵀ": r"^\top", "∑": r"\Sigma", "∆": r"\Delta",
}  # fmt: skip
_ESCAPES = {char: rf"\{char}" for char in "#$%&_{}"} | {
    # After a line's closing \\, a bracket or a star would be read as its argument.
    "[": "{[}", "]": "{]}", "*": "{*}", "\\": r"\textbackslash{}", "~": r"$\sim$",
    "^": r"\textasciicircum{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
} | {char: f"${code}$" for char, code in _MATHS.items()}  # fmt: skip
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvdc", strict=True))
_IN_EVERY_FONT = "£€¥¢°±×÷µ§©®·–—‘’“”…ßæœøłÆŒØŁı¿¡½¼¾‰"
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))


@cache
def _known(char: str) -> str | None:
    """Return what typesets a character in LaTeX's own fonts, if anything does."""
    if char.isascii() or char in _ESCAPES or char in _IN_EVERY_FONT:
        return _ESCAPES.get(char, char)
    if name := greek_name(char):
        return _LIKE_LATIN.get(char, f"$\\{name}$")
    simple = unicodedata.normalize("NFKD", char)
    first, rest = simple[0], simple[1:]
    parts = [_known(part) for part in simple] if simple != char else [None]
    if first.isascii() and rest and all(mark in _ACCENTS for mark in rest):
        return "".join(f"\\{_ACCENTS[mark]}{{" for mark in rest[::-1]) + first + "}" * len(rest)
    if None in parts:
        return None
    kind = unicodedata.decomposition(char).split()[0]
    command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind, "")
    return f"{command}{{{''.join(map(str, parts))}}}"


def _code_point(char: str) -> str:
    return f"{{[}}U+{ord(char):04X}{{]}}"


def _other_script(char: str) -> bool:
    """Return whether only the document can supply a letter, through its engine or its packages."""
    latin = unicodedata.name(char, "").startswith("LATIN")
    return not _known(char) and not latin and char >= "\u0370" and unicodedata.category(char) < "N"


def _text(text: str, scripts: bool = True) -> str:
    codes = (_known(c) or (c if scripts and _other_script(c) else _code_point(c)) for c in text)
    return re.sub(r"(?<=[-!?])(?=[-`])", "{}", "".join(codes))


def _number(cell: str) -> str:
    cell = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell).replace("∞", r"\infty")
    return f"${cell.replace(',', '{,}')}$" if re.search(r"\d|infty", cell) else "--"


@cache
def _char_width(char: str) -> float:
    """Return a bound on a character's width, in digits."""
    if not char.isascii():
        return 2.4 * len(unicodedata.normalize("NFKC", char)) if _known(char) else 11
    if char in "ijlft.,:;'!() []":
        return 0.8
    if char.isdigit() or char in "acegorsz":
        return 1
    return 2.1 if char in "MWm" else 1.15 if char.islower() and char != "w" else 1.7


def _width(text: str) -> int:
    return int(sum(map(_char_width, text))) + 1


def _number_width(cell: str) -> int:
    return len(cell) + 3 * ("e" in cell) + (cell[0] in "<>∞")


def _lines(text: str, width: int) -> list[str]:
    """Break text at spaces, or else after a sign, or else anywhere."""
    lines = [""]
    for word in re.findall(r"\S+\s*", text):
        pieces = [word] if _width(word.strip()) <= width else re.findall(r"[^\W_]+.?|.", word)
        for piece in itertools.chain(*([p] if _width(p.strip()) <= width else p for p in pieces)):
            if lines[-1] and _width((lines[-1] + piece).strip()) > width:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _row(cells: list[list[str]]) -> list[str]:
    return [" & ".join(line) + r" \\" for line in itertools.zip_longest(*cells, fillvalue="")]


def _tabulars(block: list[tuple[Column, int]], room: int) -> list[tuple[list[str], int]]:
    """Return a block's rows under their heading, in pieces that fit a page, with their heights."""
    head = _row([[*map(_text, _lines(column.name, width))] for column, width in block])
    cells = [
        [[_number(c)] if column.numeric else [*map(_text, _lines(c, width))] for c in column.cells]
        for column, width in block
    ]
    most, pieces = max(1, room - len(head) - 3), [list[str]()]
    for row in zip(*cells, strict=True):
        for lines in itertools.batched(_row(list(row)), most):
            if len(pieces[-1]) + len(lines) > most:
                pieces.append([])
            pieces[-1] += lines
    kinds = "".join("r" if column.numeric else "l" for column, _ in block)
    top = [rf"\begin{{tabular}}{{@{{}}{kinds}@{{}}}}", r"\toprule", *head, r"\midrule"]
    bottom = [r"\bottomrule", r"\end{tabular}\par\medskip"]
    return [([*top, *piece, *bottom], len(head) + len(piece) + 2) for piece in pieces]


def floats(title: str, columns: list[Column], labels: int, notes: str) -> str:
    """Return a ``table`` environment, continued in others if it is longer than a page."""
    widths, least = [], []
    for column in columns:
        body = max(map(_number_width if column.numeric else _width, column.cells), default=1)
        widths.append(max(body, _width(column.name)))
        floor = max(body, _HEADING) if column.numeric else _NARROWEST
        least.append(min(widths[-1], floor))
    heading = _lines(title, _WIDTH - 33)
    room = max(_HEIGHT - len(heading) - 1, 10)
    blocks = side_by_side(columns, labels, least, widths, _WIDTH, _GAP)
    parts = [part for block in blocks for part in _tabulars(block, room)]
    for lines in itertools.batched(_lines(notes, _WIDTH + 6), room):
        parts.append(([r"{\raggedright", *map(_text, lines), r"\par}"], len(lines)))
    pages, used = [list[str]()], 0
    for part, height in parts:
        if used and used + height > room:
            pages, used = [*pages, []], 0
        pages[-1] += part
        used += height
    caption, found = _text(" ".join(heading), scripts=False), []
    for number, page in enumerate(pages):
        found += [r"\clearpage"] * (number % _FLOATS == _FLOATS - 1)
        found += [r"\begin{table}", r"\centering"]
        found += [
            _UNLESS_DEFINED % (c, _code_point(c))
            for c in sorted(filter(_other_script, set("".join(page))))
        ]
        continued = rf"\addtocounter{{table}}{{-1}}\caption[]{{{caption} (continued)}}"
        found += [
            continued if number else rf"\caption{{{caption}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
        ]
        found += [*page, r"\end{table}"]
    return "\n".join(found) + "\n"
