"""The PyMC twin: a model derived a second time, from one fragment for each of its parts.

`assembly` puts together a likelihood, some terms and a prior on the coefficients, which it looks up
in ``LIKELIHOODS``, ``TERMS`` and ``PRIORS``. A fragment follows these rules.

- Read the rows, the encoder and the prior's hyperparameters, and call nothing that the closed form
  computes with. A test builds the twins with all of that rigged to raise.
- Name a variable as the posterior names that parameter, such as ``sigma``, and it is compared.
- The free variables are continuous, and the density keeps every constant of the evidence.
- Put every number that depends on the data in a ``pm.Data``, and write no length into the graph.
  Models with the same graph are then compiled once, and no data reach the compiler's cache.
"""

from bayesreg._models.model import Model
from bayesreg._validation.twins.base import Twin
from bayesreg.priors._parse import as_group_prior


def twin_for(models: Model, *, public: bool = False) -> Twin:
    """Return a twin that knows these models' design and priors, and nothing that they compute."""
    group_prior = as_group_prior(models.design.encoder.schema.group_prior)
    return Twin(models.design, models.prior, group_prior, public)
