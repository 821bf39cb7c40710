"""Numbers that may stand for a missing value."""

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.design import Design
from bayesreg._display.cautions import coded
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


def suspected_codes(design: Design) -> list[str]:
    """Name values such as -999 that lie far from the rest of their column."""
    schema, found = design.encoder.schema, []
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


def labelled_codes(design: Design) -> list[str]:
    """Name the codes that have a label, in columns that were taken as numbers."""
    found = []
    for name, codes in design.encoder.schema.reading.labelled.items():
        found += coded(
            labelled_code=f"Column {name!r} is used as a number, with the labelled codes "
            f"{listing(f'{code:g} ({label})' for code, label in codes.items())}. If one stands for "
            f"a missing value, give it as in missing=['{next(iter(codes)):g}']."
        )
    return found
