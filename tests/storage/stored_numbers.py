"""The numbers by which a stored result is known to have opened whole."""

import numpy as np
import pandas as pd

import bayesreg as br


def numbers_of(result, new):
    """Return named arrays, read through the public interface alone."""
    found = {"summary": result.summary().select_dtypes("number")}
    found["log_evidence"] = result.log_evidence
    if isinstance(result, br.Classifier):
        found["predictions"] = result.predict(new)
    else:
        found["predictions"] = result.predict(new).summary()
        found["means"] = result.predict_mean(new).summary()
        for name in ["sigma", "dispersion", "groups", "icc", "rho"]:
            try:
                distribution = getattr(result, name)
            except br.BayesregError:  # the family has no such parameter
                continue
            found[name] = distribution and distribution.summary()
    if isinstance(result, br.Average) or getattr(result, "method", "") == "logistic-average":
        found["inclusion"] = result.inclusion["posterior"]
        found["bic_inclusion"] = result.inclusion["bic_weight"]
    return {
        name: np.asarray(pd.DataFrame(np.atleast_1d(value)), float)
        for name, value in found.items()
        if value is not None
    }
