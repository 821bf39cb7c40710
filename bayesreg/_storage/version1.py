"""A logistic classifier of format version 1, in the terms of today's format."""

from typing import Any

import numpy as np
from scipy.special import logit

from bayesreg._averaging.space.building import build_space
from bayesreg._averaging.space.spaces import Listed
from bayesreg._averaging.weights.search_result import ModelSample, ModelSums, SearchResult
from bayesreg._classification.settings import Settings
from bayesreg._core.arrays import Arrays
from bayesreg._data.design.design import Design
from bayesreg._storage.archive import nested
from bayesreg._storage.search_results import search_state


def logistic_from_version_1(
    design: Design, settings: Settings, state: dict[str, Any], old: Arrays
) -> tuple[dict[str, Any], Arrays]:
    """Return the state and arrays of the same classifier.

    Version 1 kept the modes of the probable models, on standardised columns. Of an average it kept
    the scores of the leading models and the inclusion probabilities, but no more of BIC's weights.
    """
    weights, roots = old["weights"], old["roots"] / old["scale"][:, None]
    columns, modes = roots.any(axis=2), old["modes"] / old["scale"]
    scores = np.array([[old["log_evidence"], old["max_log_likelihood"], old["rank"]]])
    arrays = {"n_parameters": old["rank"]}
    if settings.model_prior is None:
        columns[:] = True
    else:
        top, (_, by_bic, prior, evidence, bic) = old["top_columns"] > 0, old["top_scores"].T
        # Both lists are in order of probability, so the shorter is the start of the longer.
        kept, size = len(columns), top.sum(axis=1)
        count = max(kept, len(top))
        scores = np.full((count, 3), np.nan)
        scores[: len(top)] = np.c_[evidence, (size * np.log(design.summary.n) - bic) / 2, size]
        modes = np.pad(modes, [(0, count - kept), (0, 0)], constant_values=np.nan)
        roots = np.pad(roots, [(0, count - kept), (0, 0), (0, 0)])
        columns = np.vstack([columns, top[kept:]])

        space, _ = build_space(design, settings.model_prior, settings.rules)
        owned = space.owner[:, None] == np.arange(len(space.terms))
        models = columns if isinstance(space, Listed) else columns @ owned
        sizes = np.bincount(space.members(models[:kept]).sum(axis=1), weights, len(space.terms) + 1)
        _, odds, bic_odds = logit(old["inclusion"]).T
        sample, leaders = ModelSample(models[:kept], weights, 1e-6), models[: len(top)]
        exact = ModelSums(float(old["log_evidence"]), odds, sizes, sample, leaders)
        with np.errstate(divide="ignore"):
            total = (np.log(prior) - bic / 2 - np.log(by_bic))[by_bic.argmax()]
        none = ModelSample(models[:0], np.empty(0))
        rough = ModelSums(total, bic_odds, sizes * np.nan, none, leaders)
        searched = SearchResult(
            "enumerate", exact, rough, total_variation=float(old["total_variation"])
        )
        header, arrays = search_state(searched)
        state, arrays["n_parameters"] = state | {"survey": header}, weights @ columns[:kept].sum(1)
    saved = {"columns": columns, "scores": scores, "modes": modes, "roots": roots}
    return state, arrays | nested("models", saved | {"origin": old["centre"]})
