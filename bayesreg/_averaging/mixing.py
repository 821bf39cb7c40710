"""The posterior of an average, from the models that stand in for all of them."""

import numpy as np

from bayesreg._averaging.search_result import ModelSample
from bayesreg._averaging.space import Space
from bayesreg._core.accuracy import Accuracy, compounded
from bayesreg._core.arrays import Ints
from bayesreg._core.joint import Joint, Moments
from bayesreg._core.mixture import MERGE_ABOVE
from bayesreg._models.interface import ModelClass

_LEADING = 128  # these keep every quadrature node
_COMPONENTS = 2**17  # the rest share about this many


def worth_mixing(sample: ModelSample, model_class: ModelClass) -> Ints:
    """Return the positions of the models that a posterior holds, the most probable first."""
    order = np.argsort(-sample.weights, kind="stable")
    return order[np.cumsum(sample.weights[order][::-1])[::-1] > model_class.negligible]


def mix(
    model_class: ModelClass,
    space: Space,
    sample: ModelSample,
    moments: Moments | None,
    level: float,
) -> Joint:
    """Fit the sample's models and mix their posteriors."""
    order = worth_mixing(sample, model_class)
    weights = sample.weights / sample.weights[order].sum()
    nodes, parts, thinned = int(np.clip(_COMPONENTS // len(order), 4, 12)), [], False
    for chosen, leading in [(order[:_LEADING], True), (order[_LEADING:], False)]:
        columns = space.columns(sample.models[chosen])
        for rows, part in model_class.condition(columns) if len(chosen) else ():
            parts.append((part if leading else part.thinned(nodes), weights[chosen[rows]]))
            thinned |= parts[-1][0] is not part
    accuracy = sample_accuracy(sample, model_class.accuracies["intervals"])
    pooled = thinned or sum(part.weights.size for part, _ in parts) > MERGE_ABOVE
    if pooled and not sample.draws and sample.error < 1e-5 and model_class.accuracy.kind == "exact":
        accuracy = Accuracy(
            "approximate", "similar mixture components merged; in posterior sds", 1e-3
        )
    return Joint(model_class.design.encoder.names, parts, accuracy, level, moments)


def sample_accuracy(sample: ModelSample, within: Accuracy) -> Accuracy:
    """Return how good a probability is that is read off the sample, given each model's."""
    if sample.draws:
        method = f"{sample.draws:,} draws of models; in probability"
        return compounded(Accuracy("sampled", method, sample.error), within)
    if sample.error > 1e-12 and within.kind == "exact":
        method = f"the best {len(sample.weights):,} models; in probability"
        return Accuracy("approximate", method, sample.error)
    return within
