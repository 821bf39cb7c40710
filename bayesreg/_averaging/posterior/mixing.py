"""The posterior of an average, from the models that stand in for all of them."""

import numpy as np

from bayesreg._averaging.space.spaces import Space
from bayesreg._averaging.weights.search_result import ModelSample
from bayesreg._core.accuracy import MERGED, Accuracy, compounded
from bayesreg._core.arrays import Ints
from bayesreg._core.joint import Joint, Moments
from bayesreg._core.mixture import MERGE_ABOVE
from bayesreg._core.progress import progress
from bayesreg._models.model import Model

_LEADING = 128  # these keep every quadrature node
_COMPONENTS = 2**17  # the rest share about this many
_FEWEST_NODES, _MOST_NODES = 4, 12  # for each of the rest
_ENOUGH_ROWS = 15


def worth_mixing(sample: ModelSample, model: Model) -> Ints:
    """Return the positions of the models that a posterior holds, the most probable first."""
    order = np.argsort(-sample.weights, kind="stable")
    from_here_on = np.cumsum(sample.weights[order][::-1])[::-1]
    return order[from_here_on > model.method.negligible]


@progress("Fitting the probable models")
def mix(
    model: Model,
    space: Space,
    sample: ModelSample,
    moments: Moments | None,
    level: float,
) -> Joint:
    """Fit the sample's models and mix their posteriors."""
    order = worth_mixing(sample, model)
    weights = sample.weights / sample.weights[order].sum()
    columns, weights = space.columns(sample.models[order]), weights[order]
    parts = [(part, weights[rows]) for rows, part in model.condition(columns[:_LEADING])]
    # With few rows to spare g is poorly known, and needs more nodes.
    spare_rows = model.design.summary.n - columns.shape[1]
    fewest = _FEWEST_NODES if spare_rows >= _ENOUGH_ROWS else 2 * _FEWEST_NODES
    nodes, thinned = int(np.clip(_COMPONENTS // len(order), fewest, _MOST_NODES)), False
    if len(order) > _LEADING:
        thinned = any(part.thinned(nodes) is not part for part, _ in parts)
        rest = model.method.condition_thinly(columns[_LEADING:], nodes)
        parts += [(part, weights[_LEADING + rows]) for rows, part in rest]
    accuracy = sample_accuracy(sample, model.method.accuracies["intervals"])
    pooled = thinned or sum(part.weights.size for part, _ in parts) > MERGE_ABOVE
    if pooled and not sample.draws and sample.error < 1e-5 and model.accuracy.kind == "exact":
        accuracy = MERGED
    return Joint(model.design.encoder.names, parts, accuracy, level, moments)


def sample_accuracy(sample: ModelSample, within: Accuracy) -> Accuracy:
    """Return how good a probability is that is read off the sample, given each model's."""
    if sample.draws:
        method = f"{sample.draws:,} draws of models; in probability"
        return compounded(Accuracy("sampled", method, sample.error), within)
    if sample.error > 1e-12 and within.kind == "exact":
        method = f"the best {len(sample.weights):,} models; in probability"
        return Accuracy("approximate", method, sample.error)
    return within
