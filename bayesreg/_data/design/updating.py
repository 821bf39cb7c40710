"""Adding rows to a design."""

from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data


def extended(design: Design, data: Data) -> Design:
    """Return the design of these rows and more."""
    return design.extended(data)
