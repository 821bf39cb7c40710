"""The determinant of each model's correlation matrix, by which a prior discounts redundancy."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import orth

from bayesreg._averaging.space.spaces import Listed, Space
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._data.design.design import Design

_LEAST = np.log(1e-300)  # a model with aliased columns keeps a finite weight


def needs_rows(design: Design) -> bool:
    """Return whether the correlations must come from the rows, and not from the design's factor."""
    return design.encoder.classes is not None or design.encoder.schema.family is not None


@dataclass(frozen=True, eq=False)
class Volumes:
    """Gives log |R| times ``power`` for rows of terms.

    Each term has an orthonormal basis of what it adds to its margins. ``correlations`` is between
    all those vectors, and ``owner`` gives the term of each.
    """

    correlations: Floats
    owner: Ints
    power: float

    @classmethod
    def of(cls, design: Design, space: Space, power: float) -> Self:
        """Find the bases, or refuse terms that have no columns of their own."""
        encoder, slopes = design.encoder, design.encoder.owner >= 0
        if isinstance(space, Listed):
            fixed = np.array_equal(
                space.held[:, encoder.owner[slopes]], space.models[:, np.flatnonzero(slopes)]
            )
        else:
            fixed = not encoder.recodes
        if not fixed:
            raise BayesregError(
                "The prior dilution needs each term to have the same columns in every model. Put "
                "the margins of each interaction in the formula, or use another model prior."
            )
        if needs_rows(design):
            rows = design.rows
            factor = Factor.from_rows(rows.x, np.zeros(len(rows)), rows.trials, rows.frequencies)
        else:
            factor = design.factor
        x = (factor.r if encoder.has_intercept else factor.uncentred)[:, :-1]
        x = x / np.maximum(np.linalg.norm(x, axis=0), np.finfo(float).tiny)
        bases = [x[:, :0]]
        for term, parents in enumerate(encoder.parents):
            own = x[:, encoder.owner == term]
            if (margins := x[:, np.isin(encoder.owner, parents)]).size:
                margins = orth(margins)
                own = own - margins @ (margins.T @ own)
            left, lengths, _ = np.linalg.svd(own, full_matrices=False)
            bases.append(left[:, lengths > 1e-13])
        basis, widths = np.hstack(bases), [each.shape[1] for each in bases[1:]]
        return cls(basis.T @ basis, np.repeat(np.arange(len(widths)), widths), power)

    def __call__(self, members: Bools) -> Floats:
        """Return the log factor of each model."""
        masks, found = members[:, self.owner], np.zeros(len(members))
        sizes = masks.sum(axis=1)
        for size in np.unique(sizes[sizes > 1]):
            alike = np.flatnonzero(sizes == size)
            for some in blocks(len(alike), size**2):
                rows = alike[some]
                own = np.nonzero(masks[rows])[1].reshape(-1, size)
                found[rows] = np.linalg.slogdet(self.correlations[own[..., None], own[:, None]])[1]
        return self.power * np.clip(found, _LEAST, 0)
