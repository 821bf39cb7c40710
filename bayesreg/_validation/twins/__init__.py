"""PyMC twins: each class of models, derived a second time.

To give a class its twin, add a module to this folder with a subclass of `base.Twin`::

    class ToyTwin(Twin):
        classes = (ToyModels,)

        def build(self, columns):
            rows, names = self.design.rows, np.array(self.design.encoder.names)[columns]
            with pm.Model(coords={"coefficient": names}) as model:
                w = pm.Normal("coefficients", 0, pm.Data("sd", self.prior.sd), dims="coefficient")
                mean = pm.Data("x", rows.x[:, columns]) @ w
                pm.Normal("y", mean, 1, observed=pm.Data("observed", rows.y))
            return model

`check` and `to_pymc` find it by ``classes``. The rules are these.

- Read the rows, the encoder and the prior's hyperparameters, and call nothing in ``_models`` or
  that it computes with. A test builds the class's ``examples`` with all of that rigged to raise.
- ``coefficients`` is on the scale of the data's columns. A variable that is named after one of the
  posterior's ``parameters()``, such as ``sigma``, is compared too, and so is the observed ``y``.
- The free variables are continuous, and the density keeps every constant of the evidence.
- Put every number that depends on the data or the columns in a ``pm.Data``, and write no length
  into the graph. Models with the same graph are then compiled once.
- Look a prior up by its exact type, and raise `base.no_twin` for a subclass that you do not know.

The other members of `Twin` are optional. From `build` alone PyMC weighs draws from all the models
of an average. `Twin.varying` makes that quicker, and `Twin.score` gives the BICs a second source.
"""

import importlib
import pkgutil

from bayesreg._core.errors import BayesregError
from bayesreg._models.interface import ModelClass
from bayesreg._validation.twins.base import TWINS, Twin


def twin_class(kind: type[ModelClass]) -> type[Twin]:
    """Return the twin of a class of models. A subclass does not inherit its parent's."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    if kind not in TWINS:
        raise BayesregError(f"A {kind.title} has no PyMC twin.")
    return TWINS[kind]


def twin_for(models: ModelClass, *, public: bool = False) -> Twin:
    """Return a twin that knows these models' design and prior, and nothing that they compute."""
    return twin_class(type(models))(models.design, models.prior, public)
