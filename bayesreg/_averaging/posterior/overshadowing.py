"""The caution that terms which are always in hide the evidence for the others."""

import numpy as np

from bayesreg._averaging.space.spaces import Space, Subsets
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.subsets import AliasedError, solve_models
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.coefficients.curves import PriorCurve, curve_of
from bayesreg._models.model import Model

_MOST_TERMS = 200
_BEYOND_DOUBT = 100  # a term that still has this Bayes factor has lost nothing that matters
_LEAST_LOSS = 4  # the ratio of two Bayes factors that is worth a caution


def overshadowed(model: Model, space: Space) -> list[Caution]:
    """Say if terms that are always in raise g so far that they hide the evidence for others."""
    if not isinstance(space, Subsets) or not space.forced.any() or space.forced.all():
        return []
    if (typical := model.method.typical_curve()) is None:
        return []
    factor, curve = typical
    assert isinstance(curve, PriorCurve)

    def fitted(terms: Bools) -> tuple[int, Floats]:
        """Return a model's number of slopes, and its 1 − R²."""
        columns = np.flatnonzero(space.columns(terms[None])[0, : len(space.owner)])
        return len(columns) - 1, solve_models(factor, columns[None], True).rss / factor.tss

    # By term, its log Bayes factor if the forced terms share its g, and if they are controls.
    hidden = {}
    for term in np.flatnonzero(~space.forced & (space.widths > 0))[:_MOST_TERMS]:
        larger = space.forced | (np.arange(len(space.terms)) == term)
        if not space.allows(larger[None])[0]:
            continue
        try:
            (k0, rho0), (k, rho) = fitted(space.forced), fitted(larger)
        except AliasedError:
            continue
        if not rho[0] > 0:
            continue
        shared = curve.shrinkage(factor.n, k, rho).log_bayes_factor[0]
        shared -= curve.shrinkage(factor.n, k0, rho0).log_bayes_factor[0]
        controlled, left = curve_of(curve.prior, curve.lost + k0), np.minimum(rho / rho0, 1)
        apart = controlled.shrinkage(factor.n - k0, k - k0, left).log_bayes_factor[0]
        if shared < np.log(_BEYOND_DOUBT) and apart - shared > np.log(_LEAST_LOSS):
            hidden[space.terms[term]] = shared, apart
    if not hidden:
        return []
    worst = max(hidden, key=lambda name: hidden[name][1] - hidden[name][0])
    shared, apart = np.exp(np.minimum(hidden[worst], 700))
    forced = np.array(space.terms)[space.forced].tolist()
    text = (
        f"The terms that are always in ({listing(forced)}) share g with the others, and are strong "
        f"enough to hide them: adding {worst} has a Bayes factor of about "
        f"{shared:.2g}, but of about {apart:.2g} if those terms "
        "have a flat prior. If they are only there to be adjusted for, give them as controls."
    )
    return [Caution(text, "strong-always")]
