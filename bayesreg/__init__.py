"""Exact Bayesian linear regression and model averaging, checked against PyMC.

The public names are listed in ``__init__.pyi`` and load on first use.
"""

import lazy_loader as _lazy

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
