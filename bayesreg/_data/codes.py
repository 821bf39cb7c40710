"""Numbers that may be no observations: codes for a missing value, and totals."""

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.wording import counted, listing

_STEMS = [9.0, 8.0, 7.0] + [10.0**n - k for n in range(2, 10) for k in (1, 2, 3)]
_STEMS += [77, 88, 777, 888, 7777, 8888, 9.99, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_USUAL = np.array([*_STEMS[3:], *(-stem for stem in _STEMS)], dtype=np.float32)


def _apart(values: Floats) -> Floats:
    """Return the cells that hold a usual code, far from the column's other values."""
    with np.errstate(over="ignore"):
        if not np.isin(np.array([values.min(), values.max()], np.float32), _USUAL).any():
            return values[:0]
        usual = np.isin(values.astype(np.float32), _USUAL)
    rest, cells = values[~usual], values[usual]
    if len(rest) < 5 or not (spread := np.ptp(rest)):
        return values[:0]
    gap = np.maximum(cells - rest.max(), rest.min() - cells) / spread
    repeated = (gap > 1) | ((cells < 0) & (rest.min() >= 0))
    return cells[repeated] if repeated.sum() > 1 else cells[gap > 3]


def _totals(design: Design) -> list[Caution]:
    """Name a first or last row that is the sum of the others, whatever its label."""
    columns, kinds = design.kept(), design.encoder.schema.kinds
    for end in (len(columns) - 1, 0):
        gaps = {}
        for name, values in columns.values.items():
            total = values[end] if kinds[name] == "number" else 0
            # A total dwarfs the other rows, unlike a value in a column that sums to zero.
            if total and np.count_nonzero(values) > 5 and np.sum(abs(values) > abs(total) / 2) == 1:
                gaps[name] = abs(values.sum() / total - 2)
        # The rows may be rounded, but one column alone must agree too closely for chance.
        summed = [name for name, gap in gaps.items() if gap < 0.01]
        if len(summed) > 1 or min(gaps.values(), default=1) < 1e-6:
            return coded(
                total_row=f"In {listing(summed)}, {columns.row(end)} holds the sum of the other "
                "rows. If it is a row of totals, delete it or, at the end of a file, give last_row."
            )
    return []


def suspected_codes(design: Design) -> list[Caution]:
    """Name a row of totals, and values such as -999 that lie far from the rest of their column."""
    schema, found = design.encoder.schema, _totals(design) if design.has_rows else []
    for name, values in design.at_hand().values.items() if design.can_sample else ():
        if schema.kinds[name] != "number" or name == schema.roles.frequencies:
            continue
        cells = _apart(values)
        cells = cells[~np.isin(cells, list(schema.reading.labelled.get(name, ())))]
        if len(cells):
            codes = [f"{code:.9g}" for code in np.unique(cells.round(2))]
            where = " of a random sample" * (not design.has_rows)
            found += coded(
                suspected_code=f"Column {name!r} holds {listing(codes)} in "
                f"{counted(len(cells), 'row')}{where}, far from its other values. If that is a "
                f"code for a missing value, read the file with missing={codes}."
            )
    return found


def labelled_codes(design: Design) -> list[Caution]:
    """Name the codes that have a label, in columns that were taken as numbers."""
    found = []
    for name, codes in design.encoder.schema.reading.labelled.items():
        found += coded(
            labelled_code=f"Column {name!r} is used as a number, with the labelled codes "
            f"{listing(f'{code:g} ({label})' for code, label in codes.items())}. If one stands for "
            f"a missing value, give it as in missing=['{next(iter(codes)):g}']."
        )
    return found
