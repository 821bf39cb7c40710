"""The models of an average and their prior, worked out apart from the average's own sums."""

from collections.abc import Set
from math import lgamma
from typing import Any

import numpy as np
from scipy.special import log_softmax

from bayesreg import priors
from bayesreg._averaging.average import Average
from bayesreg._averaging.space import Listed
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._display.wording import counted

MOST_MODELS = 64


def every_model(average: Average, purpose: str, remedy: str) -> tuple[Bools, Floats]:
    """Return the models allowed and their log prior probabilities, if they are few."""
    if average.n_models > MOST_MODELS:
        raise BayesregError(
            f"{purpose} is limited to {MOST_MODELS} models, such as every subset of six terms, and "
            f"this average has {counted(average.n_models, 'model')}. {remedy}"
        )
    space = average._space

    def row(terms: Set[Any]) -> Bools:
        return np.isin(range(len(space.terms)), list(terms))

    if isinstance(space, Listed):
        models = space.models
    else:
        free, forced = np.flatnonzero(~space.forced), set(np.flatnonzero(space.forced))
        found, layer = [], [forced]
        while layer:  # an allowed model is an allowed model with one more term
            found += layer
            larger = {frozenset({*terms, term}) for terms in layer for term in {*free} - terms}
            layer = [
                set(terms)
                for terms in sorted(larger, key=sorted)
                if len(terms) <= space.max_size
                and space.columns(row(terms)[None])[0, space.owner >= 0].sum() <= space.max_columns
                and all(terms.issuperset(space.parents[term]) for term in terms)
            ]
        models = np.array([row(terms) for terms in found])
    return models, log_softmax(log_prior_weights(average, models))


def log_prior_weights(average: Average, models: Bools) -> Floats:
    """Return the log prior probabilities of some models, up to a constant."""
    space, prior = average._space, average.model_prior
    free = np.ones(len(space.terms), bool) if isinstance(space, Listed) else ~space.forced
    inside = space.members(models)[:, free]
    match prior:
        case priors.Uniform():
            return np.zeros(len(models))
        case priors.BetaBinomial(a=a, b=b):
            return np.array([lgamma(a + row.sum()) + lgamma(b + (~row).sum()) for row in inside])
        case priors.Bernoulli(p=dict(by_name)):
            p = np.array([by_name[space.terms[term]] for term in np.flatnonzero(free)])
        case priors.Bernoulli(p=each):
            p = np.broadcast_to(np.asarray(each), free.shape)[free]
        case _:
            raise BayesregError(f"The model prior {prior.name} has no PyMC twin.")
    return np.log(np.where(inside, p, 1 - p)).sum(axis=1)


def columns_of(average: Average, models: Bools) -> list[Ints]:
    """Return the positions of each model's coefficients."""
    return [np.flatnonzero(row) for row in average._space.columns(models)]


def labels_of(average: Average, models: Bools) -> list[str]:
    """Return a name for each model."""
    space, encoder = average._space, average._design.encoder
    if isinstance(space, Listed):
        formulas = dict(zip(map(bytes, encoder.candidates), encoder.formulas, strict=True))
        return [f"the model {formulas[bytes(model)]}" for model in models]
    terms = np.array(space.terms, dtype=object)
    return [f"the model {' + '.join(terms[model]) or 'with no terms'}" for model in models]
