"""Values as strict JSON holds them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._display.cautions import Caution


def plain(value: Any) -> Any:
    """Convert nested containers and NumPy values to strict JSON values."""
    if isinstance(value, Accuracy):
        return plain(vars(value))
    if isinstance(value, Caution):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a dict for each row, its label first."""
    return table.reset_index().to_dict("records")
