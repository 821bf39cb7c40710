"""Priors on coefficients and on models.

Any function that takes a prior takes one of these objects or its short form, so
``NIG(a=3, b=100, scale=0.5)`` and ``"nig(a=3, b=100, scale=0.5)"`` are the same.
"""

from bayesreg.priors._base import Prior
from bayesreg.priors._conjugate import NIG, Normal
from bayesreg.priors._flat import Flat
from bayesreg.priors._g import EmpiricalBayes, G, HyperG, HyperGN, MixtureOfG, Robust, ZellnerSiow
from bayesreg.priors._groups import Anova, HalfCauchy, HalfNormal
from bayesreg.priors._independent import Independent
from bayesreg.priors._models import Bernoulli, BetaBinomial, Dilution, ModelPrior, Size, Uniform

__all__ = [
    "NIG",
    "Anova",
    "Bernoulli",
    "BetaBinomial",
    "Dilution",
    "EmpiricalBayes",
    "Flat",
    "G",
    "HalfCauchy",
    "HalfNormal",
    "HyperG",
    "HyperGN",
    "Independent",
    "MixtureOfG",
    "ModelPrior",
    "Normal",
    "Prior",
    "Robust",
    "Size",
    "Uniform",
    "ZellnerSiow",
]
