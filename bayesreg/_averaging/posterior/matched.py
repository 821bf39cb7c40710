"""Each term's Bayes factor among the models that differ in it alone."""

import numpy as np
from scipy.special import logsumexp

from bayesreg._averaging.space.spaces import Space, Subsets
from bayesreg._averaging.weights.refitting import score_models
from bayesreg._core.arrays import Floats
from bayesreg._models.model import Model


def matched_log_bayes_factors(model: Model, space: Space) -> Floats:
    """Return each term's log Bayes factor among the pairs of models that differ in it alone.

    Models with an interaction that contains the term are left out, as in JASP. It is the
    posterior odds of those pairs' two sides over their prior odds. Unless the model prior gives
    every pair the same prior odds, the sides weight the pairs differently, so it need not lie
    between the pairs' own Bayes factors.
    """
    models, encoder = space.every_model(), model.design.encoder
    members, prior = space.members(models), space.log_weight(models)
    joint = prior + score_models(model, space, models).log_evidence
    # Listed formulas may also differ in what is no term, which must match too.
    others = space.columns(models)[:, len(encoder.names) :]
    keys = members if isinstance(space, Subsets) else np.hstack([members, others])
    place = {key.tobytes(): i for i, key in enumerate(keys)}
    found = np.full(len(space.terms), np.nan)
    for term in range(len(found)):
        larger = [j for j, parents in enumerate(encoder.parents) if term in parents]
        curves = enumerate(encoder.curves, len(encoder.terms))
        larger += [j for j, c in curves if term in encoder.straight_part(c)]
        having = np.flatnonzero(members[:, term] & ~members[:, larger].any(axis=1))
        stripped = keys[having] & (np.arange(keys.shape[1]) != term)
        lacking = np.array([place.get(key.tobytes(), -1) for key in stripped], np.intp)
        if (lacking >= 0).any():
            sides = having[lacking >= 0], lacking[lacking >= 0]
            found[term] = np.subtract(*(logsumexp(joint[s]) - logsumexp(prior[s]) for s in sides))
    return found
