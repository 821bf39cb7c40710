"""The likelihoods that need a file of their own. Importing this lists them in ``FAMILIES``."""

from bayesreg._core.families import FAMILIES
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._core.likelihoods.student import Student

FAMILIES.update({family.name: family for family in (Student(), Ordinal())})
