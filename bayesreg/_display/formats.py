"""Numbers and users' text as they are shown to a reader."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.factor import Factor
from bayesreg._display.wording import printable

UNDEFINED = "–"

# Columns are recognised by the names that all results use.
_SPREADS = ("sd", "se", "standard_error", "mcse")
_LOCATIONS = re.compile(r"(bic_)?(mean|lower|upper|sd)|median|estimate|claimed|coefficient")
_DECIMALS = {r"ess(_\w+)?": 0, "r_hat": 3, r"(\w+_)?z": 2}
_PROBABILITIES = re.compile(r"prior|posterior|probability|(\w+_)?weight|p_\w+")


def text_of(value: object) -> str:
    """Return a cell or a label that is not in a column of numbers."""
    if isinstance(value, tuple | list):
        return ", ".join(map(text_of, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return UNDEFINED if pd.isna(value) is True else printable(value)


def marks(accuracy: Accuracy | Mapping[str, Accuracy]) -> list[tuple[Accuracy, str]]:
    """Return each way in which numbers were obtained, with what it covers if there are several."""
    if isinstance(accuracy, Accuracy):
        return [(accuracy, "")]
    groups: dict[Accuracy, list[str]] = {}
    for name, way in accuracy.items():
        groups.setdefault(way, []).append(printable(name))
    commonest = max(groups, key=lambda way: len(groups[way]), default=None)
    if commonest and len(groups[commonest]) > 4:
        del groups[commonest]
        groups[commonest] = ["the rest"]
    return [(way, ", ".join(names) * (len(groups) > 1)) for way, names in groups.items()]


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


def _probabilities(values: np.ndarray) -> list[str]:
    """Round alike, and never to certainty."""
    decimals = max(3, 2 - _order(np.nanmax(values)))
    step = 10.0**-decimals

    def show(p: float) -> str:
        if 0 < p < step / 2:
            return f"<{step:.{decimals}f}"
        if 1 - step / 2 <= p < 1:
            return f">{1 - step:.{decimals}f}"
        return UNDEFINED if math.isnan(p) else f"{p:.{decimals}f}"

    return [show(p) for p in values.tolist()]


def _alike(values: np.ndarray) -> list[str]:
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


def _column(name: str, column: pd.Series, frame: pd.DataFrame) -> list[str]:
    values = column.to_numpy(dtype=float, na_value=np.nan)
    known = values[~np.isnan(values)]
    if pd.api.types.is_integer_dtype(column):
        return [UNDEFINED if pd.isna(value) else f"{value:,}" for value in column]
    for pattern, decimals in _DECIMALS.items():
        if re.fullmatch(pattern, name):
            return [number(value, decimals) for value in values.tolist()]
    errors = frame.get(f"{name.removesuffix(' mcse')} mcse")
    if errors is not None and errors.max() > 0:
        # A simulated mean and its error both stop at the second digit of the largest error.
        return [number(value, 1 - _order(errors.max())) for value in values.tolist()]
    named = _PROBABILITIES.fullmatch(name) or frame.attrs.get("probabilities")
    if named and len(known) and known.min() >= 0 and 1e-4 < known.max() <= 1:
        return _probabilities(values)
    spread = next((frame[name] for name in _SPREADS if name in frame), None)
    if _LOCATIONS.fullmatch(name) and isinstance(spread, pd.Series):
        # An estimate is known to the digits of its own uncertainty.
        sizes = spread.to_numpy(dtype=float, na_value=np.nan)
        if name in ("mean", "estimate") and "scales" in frame.attrs:
            scales = frame.index.map(frame.attrs["scales"]).to_numpy(dtype=float)
            sizes = np.fmin(np.where(sizes > 0, sizes, np.abs(values) / 10), scales)
        return [
            number(value, 2 - _order(size) if 0 < size < math.inf else None)
            for value, size in zip(values.tolist(), sizes.tolist(), strict=True)
        ]
    return _alike(values)


def reproducing(coefficients: pd.DataFrame, factor: Factor, sigma: float) -> pd.DataFrame:
    """Mark a table of coefficients, so that rounding one moves a typical prediction under σ/100.

    The digits of its sd are too few for a column far from zero, such as a calendar year.
    """
    marked = coefficients.copy()
    if 0 < sigma < math.inf:
        with np.errstate(divide="ignore"):
            scales = 2 * sigma * math.sqrt(factor.n / factor.weight) / np.abs(factor.means[:-1])
        marked.attrs["scales"] = dict(zip(marked.index, scales.tolist(), strict=True))
    return marked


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


def columns_of(frame: pd.DataFrame) -> list[Column]:
    """Return a frame's labels and columns as text."""
    columns = [
        Column(text_of(name or ""), [*map(text_of, frame.index.get_level_values(level))], False)
        for level, name in enumerate(frame.index.names if labelled(frame) else ())
    ]
    for name, column in frame.infer_objects().items():
        numeric = pd.api.types.is_any_real_numeric_dtype(column)
        if numeric:
            cells = _column(str(name), column, frame)
        else:
            cells = [number(v) if isinstance(v, float) else text_of(v) for v in column]
        columns.append(Column(text_of(name), cells, numeric))
    return columns


def footnotes(columns: list[Column]) -> list[str]:
    """Explain the dash, if there is one."""
    missing = any(UNDEFINED in column.cells for column in columns)
    return [f"A dash ({UNDEFINED}) is a value that is not defined."] * missing
