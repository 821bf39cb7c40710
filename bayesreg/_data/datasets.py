"""The sample data that ship with the package."""

import io
from importlib import resources

import pandas as pd

from bayesreg._core.errors import BayesregError


def sample_text(name: str) -> str:
    """Return a sample table as the text of a CSV file."""
    files = {
        file.name.removesuffix(".csv"): file
        for file in resources.files("bayesreg._data").joinpath("samples").iterdir()
        if file.name.endswith(".csv")
    }
    file = files.get(str(name).lower().removesuffix(".csv"))
    if file is None:
        raise BayesregError(
            f"There is no sample data set named {name!r}. Choose from {', '.join(sorted(files))}."
        )
    return file.read_text(encoding="utf-8")


def dataset(name: str) -> pd.DataFrame:
    """Load one of the public data sets that ship with the package.

    Parameters
    ----------
    name : str
        Such as ``uscrime``, ``sleepstudy`` or ``cbpp``. An unknown name gets the whole list.

    Returns
    -------
    pandas.DataFrame
        A new copy of the table. The manual describes each table and credits its source.
    """
    return pd.read_csv(io.StringIO(sample_text(name)))
