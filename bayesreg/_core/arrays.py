"""Names for the array types."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Arrays = dict[str, np.ndarray]


def as_floats(given: object) -> Floats:
    """Return a user's numbers as a new array, or a lone NaN for what is not numbers."""
    try:
        return np.array(given, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)
