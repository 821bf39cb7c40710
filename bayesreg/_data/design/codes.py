"""Cautions about numbers that may be codes for a missing value."""

from bayesreg._data.design.design import Design
from bayesreg._data.tables.missing_codes import Extremes
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.wording import listing


def suspected_codes(design: Design) -> list[Caution]:
    """Name the codes that were not refused: in a stored result, or added to a streamed one."""
    if not design.can_sample:
        return []
    schema = design.encoder.schema
    faults = Extremes.of(schema, design.at_hand()).faults(schema)
    return [Caution(text, "suspected-code") for text in faults]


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
