"""The coordinates of rows, in a PyMC model and in draws for ArviZ."""

import numpy as np
import pandas as pd


def row_labels(index: pd.Index) -> np.ndarray:
    """Return the rows' own labels if they are distinct whole numbers or text, or else positions."""
    if index.is_unique and index.inferred_type in ("integer", "string") and not index.hasnans:
        return np.array(index.tolist())
    return np.arange(len(index))
