"""From the user's constraints to a space of models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._averaging.prior_sums import sum_listed, sum_prior
from bayesreg._averaging.space import Listed, PriorSums, Space, Subsets
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_count
from bayesreg._data.design import Design
from bayesreg._display.wording import listing
from bayesreg.priors import ModelPrior


@dataclass(frozen=True)
class Constraints:
    """The models allowed: the formulas as ``listed``, or subsets of one formula's terms."""

    listed: bool = False
    always: tuple[str, ...] = ()
    max_size: int | None = None
    heredity: bool = True

    def __post_init__(self) -> None:
        if self.max_size is not None:
            object.__setattr__(self, "max_size", check_count("max_size", self.max_size, 0))
        if not isinstance(self.heredity, bool):
            raise BayesregError(f"heredity must be True or False; got {self.heredity!r}.")
        if self.listed and (self.always or self.max_size is not None):
            raise BayesregError(
                "always and max_size apply to the subsets of one formula. With a list of "
                "formulas, list just the models that you want."
            )

    @property
    def coding(self) -> dict[str, Any]:
        """What `build_design` must know to make the columns of these models."""
        return {
            "heredity": self.heredity or self.listed,
            "always": None if self.listed else self.always,
        }


def build_space(
    design: Design, prior: ModelPrior, rules: Constraints, observations: int | None = None
) -> tuple[Space, PriorSums]:
    """Return the models allowed, and the prior summed over them.

    A model may have a coefficient for every row, if the rows hold more ``observations``.
    """
    most = min(design.summary.n, (observations or design.summary.n) - 1)
    if design.summary.n < 2:
        raise BayesregError("Averaging needs at least two rows.")
    if rules.listed:
        return _listed(design, prior, most)
    encoder = design.encoder
    count = len(encoder.terms)
    parents = encoder.parents if rules.heredity else ((),) * count
    forced = np.zeros(count, bool)
    for term in map(encoder.term_index, rules.always):
        forced[[term, *parents[term]]] = True
    max_size = count if rules.max_size is None else min(rules.max_size, count)
    if forced.sum() > max_size:
        raise BayesregError(
            f"max_size is {max_size}, but it counts the terms that are always in, and those are "
            f"{listing(np.array(encoder.terms)[forced])}."
        )
    size_weight, term_weight = _weights(prior, encoder.terms, forced)
    space = Subsets(
        terms=encoder.terms,
        owner=encoder.owner,
        parents=parents,
        forced=forced,
        max_size=max_size,
        max_columns=most - encoder.has_intercept,
        size_weight=size_weight,
        term_weight=term_weight,
        recode=encoder.columns_of if encoder.recodes else None,
    )
    return space, sum_prior(space)


def _weights(prior: ModelPrior, terms: tuple[str, ...], forced: Bools) -> tuple[Floats, Floats]:
    """Return the log weights of each size, forced terms counted, and of each term."""
    free = int(np.sum(~forced))
    sizes = np.asarray(prior.size_weights(free), float)
    each = np.asarray(prior.term_weights(terms, forced.copy()), float)
    if (sizes.shape, each.shape) != ((free + 1,), forced.shape):
        raise BayesregError(
            f"The model prior {prior.name} must give {free + 1} size_weights and {len(terms)} "
            f"term_weights here; it gave {sizes.size} and {each.size}."
        )
    if not np.all(np.abs(np.r_[sizes, each[~forced]]) < 1e100):
        raise BayesregError(
            f"The model prior {prior.name} must give finite log weights. To rule models out, use "
            "always or max_size."
        )
    return np.pad(sizes, (len(terms) - free, 0), "edge"), np.where(forced, 0.0, each)


def _listed(design: Design, prior: ModelPrior, most: int) -> tuple[Listed, PriorSums]:
    encoder = design.encoder
    seen: dict[bytes, str] = {}
    for formula, columns in zip(encoder.formulas, encoder.candidates, strict=True):
        if columns.tobytes() in seen:
            raise BayesregError(
                f"{seen[columns.tobytes()]!r} and {formula!r} are the same model"
                f"{' for these rows' * bool(encoder.dropped)}. List it once."
            )
        seen[columns.tobytes()] = formula
    allowed = encoder.candidates.sum(axis=1) <= most
    if not allowed.any():
        raise BayesregError(
            f"Every formula has as many coefficients as the {design.summary.n} rows, or more."
        )
    sizes, terms = _weights(prior, encoder.terms, np.zeros(len(encoder.terms), bool))
    models, held = encoder.candidates[allowed], encoder.layout.members[allowed]
    if encoder.scope.submodels is None:
        held = models @ (encoder.owner[:, None] == np.arange(len(encoder.terms)))
    space = Listed(encoder.terms, encoder.owner, models, held, sizes, terms)
    return space, sum_listed(space, models, int(np.sum(~allowed)))
