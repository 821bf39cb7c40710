"""The saved form of a search over models, so that loading never repeats it."""

from typing import Any

import numpy as np

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.space.spaces import Listed
from bayesreg._averaging.weights.search_result import (
    NO_BIC,
    NO_EVIDENCE,
    ModelSample,
    ModelSums,
    SearchResult,
)
from bayesreg._core.arrays import Arrays
from bayesreg._core.joint import Moments
from bayesreg._display.cautions import code_of, with_codes
from bayesreg._storage.archive import nested, within


def search_state(searched: SearchResult) -> tuple[dict[str, Any], Arrays]:
    """Return the search's JSON and arrays."""
    arrays = nested("diagnostics", searched.diagnostics) | nested("effort", searched.effort)
    for name, tally in [("exact", searched.exact), ("bic", searched.bic)]:
        sample = tally.sample
        arrays |= nested(f"{name}/errors", tally.errors) | nested(
            name,
            {
                "log_total": tally.log_total,
                "log_odds": tally.log_odds,
                "sizes": tally.sizes,
                "top": tally.top,
                "models": sample.models,
                "weights": sample.weights,
                "sample_error": sample.error,
                "sample_draws": sample.draws,
            },
        )
    if moments := searched.moments:
        parts = {"mean": moments.mean, "covariance": moments.covariance, "noise": moments.noise}
        arrays |= nested("moments", parts)
    if searched.total_variation is not None:
        arrays["total_variation"] = np.array(searched.total_variation)
    cautions = {"cautions": list(searched.cautions), "codes": [*map(code_of, searched.cautions)]}
    return {"search": searched.search} | cautions, arrays


def search_from_state(header: dict[str, Any], arrays: Arrays) -> SearchResult:
    """Rebuild a search's result. `check_search` then holds it against its models."""

    def tally(name: str) -> ModelSums:
        own = within(name, arrays)
        sample = ModelSample(
            own["models"], own["weights"], float(own["sample_error"]), int(own["sample_draws"])
        )
        total = float(own["log_total"])
        return ModelSums(
            total, own["log_odds"], own["sizes"], sample, own["top"], within("errors", own)
        )

    parts = within("moments", arrays)
    moments = Moments(parts["mean"], parts["covariance"], float(parts["noise"])) if parts else None
    texts = header["cautions"]
    notes = with_codes(texts, header.get("codes") or map(_code_when_none_was_saved, texts))
    return SearchResult(
        header["search"],
        tally("exact"),
        tally("bic"),
        moments,
        within("diagnostics", arrays),
        notes,
        float(arrays["total_variation"]) if "total_variation" in arrays else None,
        within("effort", arrays),
    )


def _code_when_none_was_saved(text: str) -> str | None:
    """Recognise a caution of release 0.1.0, whose files hold only these fixed words."""
    openings = {NO_BIC: "There are no BIC weights", NO_EVIDENCE: "The chains have too few models"}
    return next((code for code, words in openings.items() if text.startswith(words)), None)


def check_search(average: Averaged) -> None:
    """Raise ValueError unless the loaded arrays have the shapes and types that the models imply."""
    searched, space = average.searched, average.space
    count, size = len(space.terms), len(space.owner)
    width = space.models.shape[1] if isinstance(space, Listed) else count
    expected: list[tuple[np.ndarray, tuple[int, ...], type]] = []
    for tally in searched.exact, searched.bic:
        kept = len(tally.sample.weights)
        expected += [
            (tally.log_odds, (count,), float),
            (tally.sizes, (count + 1,), float),
            (tally.top, (len(tally.top), width), bool),
            (tally.sample.models, (kept, width), bool),
            (tally.sample.weights, (kept,), float),
        ]
        if searched.search == "mcmc":
            shapes = {"log_total": (), "inclusion": (count,), "sizes": (count + 1,)}
            expected += [(tally.errors[name], shape, float) for name, shape in shapes.items()]
            expected += [(searched.diagnostics[name], (count,), float) for name in ("r_hat", "ess")]
        elif tally.errors or searched.search != "enumerate":
            raise ValueError("unknown search")
        weights = tally.sample.weights
        if (kept or tally is searched.exact) and not (
            abs(weights.sum() - 1) < 1e-6 and weights.min() >= 0
        ):
            raise ValueError("the weights are not probabilities")
        sums: list[Any] = [tally.log_odds, tally.sample.error, *[tally.sizes] * bool(kept)]
        sums += [tally.log_total] * (searched.search == "enumerate")
        if len(tally.top) and any(np.isnan(values).any() for values in sums):
            raise ValueError("a sum is missing")
    if average.has_bic and np.isnan(searched.total_variation or 0):
        raise ValueError("the total variation is missing")
    if searched.moments:
        expected += [
            (searched.moments.mean, (size,), float),
            (searched.moments.covariance, (size, size), float),
        ]
    if any(array.shape != shape or array.dtype != kind for array, shape, kind in expected):
        raise ValueError("an array does not fit the models")
    average.best  # noqa: B018 - fails here, not later, if the leading models are unusable
