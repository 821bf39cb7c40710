"""The sizes beyond which input is refused, before anything of that size is made."""

from bayesreg._core.errors import BayesregError

FORMULA_LENGTH = 200_000
FORMULAS = 5_000
NESTING = 50
INTERACTION_ORDER = 10
COLUMNS = 20_000
LEVELS = 2_000
DEGREE = 30
SPLINE_COLUMNS = 500
CELLS = 500_000_000
LEARNING_VALUES = 20_000_000
REPEATED_CELLS = 50_000_000

# Past these sizes a text file or a Parquet table is streamed.
STREAM_BYTES = 500_000_000
STREAM_VALUES = 60_000_000


def check_columns(count: int) -> None:
    """Refuse a formula that expands too far."""
    if count > COLUMNS:
        raise BayesregError(
            f"The formula expands to more than {COLUMNS:,} columns, which is the limit. "
            "Use fewer terms, or interactions of a lower order."
        )


def check_cells(rows: int, columns: int) -> None:
    """Refuse a design matrix that is too large to hold."""
    if rows * columns > CELLS:
        raise BayesregError(
            f"{rows:,} rows by {columns:,} columns is past the limit of {CELLS:,} values in "
            "memory. Use fewer terms or fewer rows. Only a regression's training rows can be "
            "streamed, from a file with chunk_rows."
        )
