"""Numbers and users' text as they are shown to a reader."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy, how_obtained
from bayesreg._core.arrays import Floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.factor import Factor
from bayesreg._display.wording import listing, printable

UNDEFINED = "–"

# Rounds a column's values. It may look at the table's other columns.
Format = Callable[[Floats, pd.DataFrame], list[str]]
Formats = Mapping[str, Format]


def text_of(value: object) -> str:
    """Return a cell or a label that is not in a column of numbers."""
    if isinstance(value, tuple | list):
        return ", ".join(map(text_of, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return UNDEFINED if pd.isna(value) is True else printable(value)


def accuracy_note(
    accuracy: Accuracy | Mapping[str, Accuracy],
    head: Callable[[str], str] = printable,
    kind: Callable[[str], str] = str,
    text: Callable[[str], str] = str,
) -> str:
    """Say which numbers are not exact, and why. ``kind`` and ``text`` mark up the words."""
    groups: dict[tuple[str, str], dict[str, Accuracy]] = {}
    for name, way in ({"": accuracy} if isinstance(accuracy, Accuracy) else accuracy).items():
        method = "" if way.kind == "exact" else way.method
        groups.setdefault((way.kind, method), {})[name] = way
    if not groups:
        return ""
    rest = max(groups, key=lambda key: (key[0] == "exact", len(groups[key])))
    parts, alike = [], len(groups) > 1 and len({key[0] for key in groups}) == 1
    for key in sorted(groups, key=lambda key: key == rest):
        ways = groups[key].values()
        way = max(ways, key=lambda way: way.error or 0)
        if way.kind == "exact" and (len(groups) > 1 or len(set(ways)) > 1):
            way = Accuracy("exact", "")
        names = ["the rest"] if key == rest else list(dict.fromkeys(map(head, groups[key])))
        subject = f"{listing(names)} {'are' if len(names) > 1 else 'is'} " * (len(groups) > 1)
        if alike:  # the kind is said once
            parts.append(text(f"{listing(names)}: {how_obtained(way)[2:-1] or way.kind}"))
        else:
            parts.append(text(subject) + kind(way.kind) + text(how_obtained(way)))
    if alike:
        return f"Accuracy: {kind(rest[0])} ({'; '.join(parts)})."
    return f"Accuracy: {'; '.join(parts)}."


def _order(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def number(value: float, decimals: int | None = None) -> str:
    """Round to some decimals, or to four digits. Very large and small values get an exponent."""
    if not math.isfinite(value):
        return UNDEFINED if math.isnan(value) else "-∞" if value < 0 else "∞"
    if value == 0:
        return "0"
    if decimals is None:
        decimals = 3 - _order(value)
    digits = min(_order(value) + decimals, 16)
    if (decimals > 6 and (abs(value) < 1e-4 or decimals > 16)) or decimals < -4:
        return f"{value:.{max(digits, 1)}e}"
    return f"{value:z,.{max(decimals, 0)}f}"


def evenly(estimate: float, lower: float, upper: float, ratio: bool = False) -> list[str]:
    """Round an estimate and its interval alike, to the second digit of a quarter of its width."""
    values = estimate, lower, upper
    if ratio and 20 * lower < upper < math.inf:  # the low end must not round to 0
        return [number(value, 1 - _order(value or 1)) for value in values]
    spread = max(abs(upper - lower) / 4, abs(estimate) / 1e6) or abs(estimate)
    if lower == upper == float(ratio):  # a predictor that is almost surely out
        spread = 0.01 if ratio else abs(estimate)
    decimals = 1 - _order(spread) if 0 < spread < math.inf else None
    none = float(ratio)
    if decimals is not None and any(end != none == round(end, decimals) for end in (lower, upper)):
        decimals += 1  # an end that rounds to no effect would hide which side it is on
    return [number(value, decimals) for value in values]


def _by_row(place: int, values: Floats, frame: pd.DataFrame) -> list[str]:
    return [evenly(*row)[place] for row in frame[list(BY_ROW)].to_numpy()]


# Rounds each row of a table as `evenly` does.
BY_ROW: Formats = {
    name: partial(_by_row, place) for place, name in enumerate(["estimate", "lower", "upper"])
}


def in_words(distribution: Distribution, level: float) -> list[str]:
    """Give each quantity's mean, as its table does, or its median if it has none."""
    medians = distribution.quantile(0.5) if np.isnan(distribution.mean).any() else None
    found = []
    for place, (mean, _, *ends) in enumerate(distribution.summary(level).to_numpy()):
        name, centre = "mean", mean
        if medians is not None and np.isnan(mean):
            name, centre = "median", medians[place]
        estimate, lower, upper = evenly(centre, *ends)
        found.append(f"{estimate} (posterior {name}; {100 * level:g}% interval {lower} to {upper})")
    return found


def _probabilities(values: Floats, frame: pd.DataFrame) -> list[str]:
    if not 1e-4 < np.nanmax(values, initial=0) <= 1:
        return _alike(values, frame)
    return _to_step(values, max(3, 2 - _order(np.nanmax(values))))


def _to_step(values: Floats, decimals: int) -> list[str]:
    step = 10.0**-decimals

    def show(p: float) -> str:
        if 0 < p < step / 2:
            return f"<{step:.{decimals}f}"
        if 1 - step / 2 <= p < 1:
            return f">{1 - step:.{decimals}f}"
        return UNDEFINED if math.isnan(p) else f"{p:.{decimals}f}"

    return [show(p) for p in values.tolist()]


def _alike(values: Floats, frame: pd.DataFrame) -> list[str]:
    """Round a column to the same decimals, with more where values are close or small."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return [number(value) for value in values.tolist()]
    shared = 2 - _order(sizes.max())
    if np.ptp(sizes) > 1e-9 * sizes.max():
        shared = max(shared, 1 - _order(np.ptp(sizes)))
    if 1 <= sizes.max() < 1e9:  # such as a log evidence, whose differences matter
        shared = max(shared, 2 if sizes.max() < 1e4 else 1)
    return [
        number(v, max(shared, 2 - _order(v)) if v and math.isfinite(v) else 0)
        for v in values.tolist()
    ]


def _fixed(decimals: int, values: Floats, frame: pd.DataFrame) -> list[str]:
    return [number(value, decimals) for value in values.tolist()]


def _simulated(error: str, values: Floats, frame: pd.DataFrame) -> list[str]:
    largest = frame[error].max()
    return _fixed(1 - _order(largest), values, frame) if largest > 0 else _alike(values, frame)


def _estimated(
    spread: str, scales: pd.Series | None, values: Floats, frame: pd.DataFrame
) -> list[str]:
    sizes = frame[spread].to_numpy(dtype=float, na_value=np.nan)
    if scales is not None:
        sizes = np.where(sizes > 0, sizes, np.abs(values) / 10)
        sizes = np.fmin(sizes, scales.reindex(frame.index).to_numpy())
    return [
        number(value, 2 - _order(size) if 0 < size < math.inf else None)
        for value, size in zip(values.tolist(), sizes.tolist(), strict=True)
    ]


def probabilities(*names: str) -> dict[str, Format]:
    """Round these columns alike, and never to certainty."""
    return dict.fromkeys(names, _probabilities)


def fixed(decimals: int, *names: str) -> dict[str, Format]:
    """Round these columns to a number of decimals."""
    return dict.fromkeys(names, partial(_fixed, decimals))


def _errors(values: Floats, frame: pd.DataFrame) -> list[str]:
    return [number(v, 1 - _order(v) if 0 < v < math.inf else None) for v in values.tolist()]


def standard_errors(*names: str) -> dict[str, Format]:
    """Round these columns to two digits."""
    return dict.fromkeys(names, _errors)


def bayes_factor(log: float, decimals: int | None = None) -> str:
    """Return a Bayes factor from its log, to three digits, even beyond the range of a float."""
    if not math.isfinite(log):
        return number(math.exp(log))
    power = log / math.log(10)
    if -min(3, 3 if decimals is None else decimals) <= power < 6:
        value = float(f"{math.exp(log):.3g}")
        return f"{math.exp(log):,.{max(2 - _order(value), 0) if decimals is None else decimals}f}"
    whole = math.floor(power)
    mantissa, _, carry = (
        f"{10 ** (power - whole):.{2 if decimals is None else decimals}e}".partition("e")
    )
    return f"{mantissa}e{whole + int(carry):+03d}"


@dataclass(frozen=True, eq=False)
class _BayesFactors:
    logs: pd.Series | None

    def __call__(
        self, values: Floats, frame: pd.DataFrame, decimals: int | None = None
    ) -> list[str]:
        with np.errstate(divide="ignore"):
            logs = np.log(values) if self.logs is None else self.logs.reindex(frame.index)
        return [bayes_factor(log, decimals) for log in logs.tolist()]


def bayes_factors(name: str, logs: pd.Series | None = None) -> dict[str, Format]:
    """Show a column of Bayes factors, from their ``logs`` by row if a float may not hold them."""
    return {name: _BayesFactors(logs)}


def _ratios(values: Floats, frame: pd.DataFrame) -> list[str]:
    widths = (frame["upper"] - frame["lower"]).tolist()
    return [
        number(
            v, max(2 - _order(v), 1 - _order(w)) if 0 < v < math.inf and 0 < w < math.inf else None
        )
        for v, w in zip(values.tolist(), widths, strict=True)
    ]


# Three digits, or more where the interval is narrow.
RATIOS: Formats = dict.fromkeys(["ratio", "lower", "upper"], _ratios)


def simulated(name: str, error: str) -> dict[str, Format]:
    """Stop a simulated mean and its error at the second digit of the largest error."""
    return dict.fromkeys([name, error], partial(_simulated, error))


def estimates(*names: str, spread: str) -> dict[str, Format]:
    """Round these columns, row by row, to the third digit of the column ``spread``."""
    return dict.fromkeys(names, partial(_estimated, spread, None))


SUMMARY = estimates("median", "mean", "sd", "lower", "upper", spread="sd")
BIC_SUMMARY = estimates("bic_mean", "bic_sd", "bic_lower", "bic_upper", spread="sd")


def reproducing(
    name: str, spread: str, index: pd.Index, factor: Factor, sigma: float
) -> dict[str, Format]:
    """Round coefficients so that none moves a typical prediction by more than σ/100.

    The digits of its sd are too few for a column far from zero, such as a calendar year.
    """
    if not 0 < sigma < math.inf:
        return estimates(name, spread=spread)
    with np.errstate(divide="ignore"):
        scales = 2 * sigma * math.sqrt(factor.n / factor.weight) / np.abs(factor.means[:-1])
    return {name: partial(_estimated, spread, pd.Series(scales, index))}


@dataclass(frozen=True)
class Column:
    """A column as it is shown."""

    name: str
    cells: list[str]
    numeric: bool

    def aligned(self, space: str = " ") -> list[str]:
        """Pad numbers on the right, so that their decimal points line up."""
        if not self.numeric:
            return self.cells
        tails = [len(cell.partition(".")[2]) + ("." in cell) for cell in self.cells]
        most = max(tails, default=0)
        return [cell + space * (most - tail) for cell, tail in zip(self.cells, tails, strict=True)]


def labelled(frame: pd.DataFrame) -> bool:
    """Return whether the index is shown: it is, unless it merely counts the rows."""
    index = frame.index
    return any(index.names) or not index.equals(pd.RangeIndex(len(frame)))


def cells_of(
    column: pd.Series, frame: pd.DataFrame, declared: Format | None, decimals: int | None
) -> list[str]:
    """Return a column of a frame as text: to a user's decimals, or else as it was declared."""
    if pd.api.types.is_integer_dtype(column):
        return [UNDEFINED if pd.isna(value) else f"{value:,}" for value in column]
    if not pd.api.types.is_any_real_numeric_dtype(column):
        return [number(v) if isinstance(v, float) else text_of(v) for v in column]
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if decimals is None:
        return (declared or _alike)(values, frame)
    # These two keep their meaning: never certain, and never a wall of digits.
    if declared is _probabilities:
        return _to_step(values, decimals)
    if isinstance(declared, _BayesFactors):
        return declared(values, frame, decimals)
    return [f"{v:z,.{decimals}f}" if math.isfinite(v) else number(v) for v in values.tolist()]


def footnotes(columns: list[Column]) -> list[str]:
    """Explain the dash, if there is one."""
    missing = any(UNDEFINED in column.cells for column in columns)
    return [f"A dash ({UNDEFINED}) is a value that is not defined."] * missing


def side_by_side(
    columns: list[Column], labels: int, least: list[int], most: list[int], room: int, gap: int
) -> list[list[tuple[Column, int]]]:
    """Group columns into blocks that fit the room, each after the labels, and give their widths."""

    def span(block: list[int], widths: Mapping[int, int] | list[int]) -> int:
        return sum(widths[j] + gap for j in block) - gap

    blocks, found = [list(range(labels))], []
    for j in range(labels, len(columns)):
        if len(blocks[-1]) > labels and span([*blocks[-1], j], least) > room:
            blocks.append(list(range(labels)))
        blocks[-1].append(j)
    for block in filter(None, blocks):
        widths = {j: min(most[j], max(room, least[j])) for j in block}
        texts = [j for j in block if not columns[j].numeric]
        numbers = [j for j in block if columns[j].numeric]
        # Heads wrap first, then the widest text. It goes below its least only if it must.
        while span(block, widths) > room and (
            spare := [j for j in numbers if widths[j] > least[j]]
            or [j for j in texts if widths[j] > least[j]]
            or [j for j in texts if widths[j] > 4]
        ):
            widths[max(spare, key=widths.__getitem__)] -= 1
        found.append([(columns[j], widths[j]) for j in block])
    return found
