"""The posterior of an average, from the models that stand in for all of them."""

import numpy as np

from bayesreg._averaging.plain import condition
from bayesreg._averaging.space import Space
from bayesreg._averaging.survey import ModelSample
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.mixture import MERGE_ABOVE
from bayesreg._core.stack import Moments
from bayesreg._data.design import Design
from bayesreg._fitting.aliasing import naming_aliases
from bayesreg._fitting.posterior import Posterior
from bayesreg.priors import Prior

_LEADING = 128  # these keep every quadrature node
_COMPONENTS = 2**17  # the rest share about this many


def mix(
    design: Design,
    prior: Prior,
    space: Space,
    sample: ModelSample,
    moments: Moments | None,
    level: float,
) -> Posterior:
    """Fit the sample's models and mix their posteriors."""
    order = np.argsort(-sample.weights, kind="stable")[: np.count_nonzero(sample.weights)]
    nodes = int(np.clip(_COMPONENTS // len(order), 4, 12))
    stacks, probabilities, thinned = [], [], False
    with naming_aliases(design):
        for chosen, leading in [(order[:_LEADING], True), (order[_LEADING:], False)]:
            for rows, stack in condition(design.factor, prior, space, sample.models[chosen]):
                stacks.append(stack if leading else stack.thinned(nodes))
                probabilities.append(sample.weights[chosen[rows]])
                thinned |= stacks[-1] is not stack
    accuracy = sample_accuracy(sample, prior)
    pooled = thinned or sum(stack.u.size for stack in stacks) > MERGE_ABOVE
    if pooled and not sample.draws and sample.error < 1e-5:
        accuracy = Accuracy(
            "approximate", "similar mixture components merged; in posterior sds", 1e-3
        )
    names = design.encoder.names
    return Posterior(names, accuracy, tuple(stacks), tuple(probabilities), level, moments)


def sample_accuracy(sample: ModelSample, prior: Prior) -> Accuracy:
    """Return how good a probability is that is read off the sample."""
    if sample.draws:
        return Accuracy(
            "sampled", f"{sample.draws:,} draws of models; in probability", sample.error
        )
    if sample.error > 1e-12:
        method = f"the best {len(sample.weights):,} models; in probability"
        return Accuracy("approximate", method, sample.error)
    return prior._accuracy
