"""The ANOVA prior, given θ: a ridge regression with one penalty for each term."""

from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design import Design
from bayesreg._models.structured.covariance import Axis
from bayesreg._models.structured.slopes import Given, Slopes, log_diagonal, log_scale_integral
from bayesreg._models.structured.whitening import cholesky
from bayesreg.priors import Anova

_MOST_EFFECTS = 400


def log_scale_density(ratio: Floats, scale: Floats | float) -> Floats:
    """Return the log density of √g, where g is InvGamma(1/2, scale²/2)."""
    return np.log(np.sqrt(2 / np.pi) * scale) - 2 * np.log(ratio) - (scale / ratio) ** 2 / 2


class _Effects(NamedTuple):
    """A model's slopes are ``mapping`` times effects, each of which has the g of its ``owner``."""

    mapping: Floats
    owner: Ints
    scales: Floats


@dataclass(frozen=True, eq=False)
class AnovaSlopes(Slopes):
    """Its own hyperparameters are the logarithms of each √g."""

    design: Design
    prior: Anova
    _known: dict[bytes, _Effects] = field(default_factory=dict)

    def df(self, k: int) -> float:
        """Return the degrees of freedom of σ."""
        return self.rows - 1

    def effects(self, columns: Ints) -> _Effects:
        """Return one model's standardised effects."""
        if (key := columns.tobytes()) not in self._known:
            self._known[key] = self._find_effects(columns[1:])
        return self._known[key]

    def _find_effects(self, slopes: Ints) -> _Effects:
        encoder, factor = self.design.encoder, self.design.factor
        layout, blocks = encoder.layout, []
        uses = [frozenset(part[0] for part in layout.recipes[j]) for j in slopes]
        plain = np.array([all(encoder.inputs[code].levels for code in own) for own in uses], bool)
        for term in np.unique(layout.owner[slopes[plain]]):
            codes = layout.terms[term]
            inside = plain & np.array([own <= set(codes) for own in uses])
            contrasts = self._contrasts(term, slopes[inside], layout.owner[slopes[inside]] == term)
            blocks.append(np.zeros((len(slopes), contrasts.shape[1])))
            blocks[-1][inside] = contrasts
        scales = [self.prior.fixed] * len(blocks)
        if not plain.all():
            numeric = self._centred(slopes, ~plain)
            root = np.linalg.qr(factor.r[:, slopes] @ numeric, mode="r")
            blocks.append(numeric @ np.linalg.inv(root) * np.sqrt(factor.n))
            scales.append(self.prior.continuous)
        owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return _Effects(np.hstack([np.zeros((len(slopes), 0)), *blocks]), owner, np.array(scales))

    def _centred(self, slopes: Ints, numeric: Bools) -> Floats:
        """Return the weights on ``slopes`` that centre the numbers in the ``numeric`` columns.

        A product whose margins the model lacks is left alone, since its origin has a meaning.
        """
        encoder, rows = self.design.encoder, self.design.rows
        weights = np.eye(len(slopes))[:, numeric]
        if not encoder.schema.centred or numeric.all():
            return weights
        share = rows.precision * rows.counts / (rows.precision @ rows.counts)
        kept = self.design.kept()
        values = {code: v.evaluate(kept, encoder.functions) for code, v in encoder.inputs.items()}
        for code, variable in encoder.inputs.items():
            if not variable.levels:
                values[code] = values[code] - share @ values[code]
        wanted = np.transpose(
            [encoder.layout.column(j, values, len(rows)) for j in slopes[numeric]]
        )
        wanted -= share @ wanted
        x = rows.x[:, slopes] - share @ rows.x[:, slopes]
        lengths = np.linalg.norm(x, axis=0)
        found = np.linalg.lstsq(x / lengths, wanted)[0] / lengths[:, None]
        spanned = np.linalg.norm(x @ found - wanted, axis=0) < 1e-6 * np.linalg.norm(wanted, axis=0)
        return np.where(spanned, found, weights)

    def _contrasts(self, term: int, columns: Ints, own: np.ndarray) -> Floats:
        """Return the weights on some columns that give a term's orthonormal contrasts."""
        encoder = self.design.encoder
        codes, kept = encoder.layout.terms[term], self.design.kept()
        sizes = [len(encoder.inputs[code].levels or ()) for code in codes]
        if (count := np.prod(np.subtract(sizes, 1.0))) > _MOST_EFFECTS:
            raise BayesregError(
                f"Under the prior anova a term is limited to {_MOST_EFFECTS} effects, and "
                f"{encoder.terms[term]} has {count:,.0f}. Make it a group term, as in (1 | g)."
            )
        levels = [encoder.inputs[code].evaluate(kept, encoder.functions) for code in codes]
        cells, rows = np.unique(np.column_stack(levels).astype(np.intp), axis=0, return_index=True)
        parts = [linalg.helmert(size).T[each] for size, each in zip(sizes, cells.T, strict=True)]
        wanted = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), parts)
        x = self.design.rows.x[np.ix_(rows, np.r_[0, columns])]
        weights = np.linalg.lstsq(x, wanted)[0]
        if own.sum() > count or not np.allclose(x @ weights, wanted, atol=1e-8):
            raise BayesregError(
                f"Under the prior anova, {encoder.terms[term]} needs all its lower-order terms "
                "among the terms, and not the controls. Write a * b, not a:b or a / b."
            )
        return weights[1:]

    def axes(self, columns: Ints) -> list[Axis]:
        """Return the range of each log √g."""
        return [Axis(np.log(scale) - 6, 16) for scale in self.effects(columns).scales]

    def _ridge(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the effects' columns with y, and the lower factor of their penalised products."""
        effects = self.effects(columns)
        both = np.concatenate([factor[:, :, columns[1:]] @ effects.mapping, factor[:, :, -1:]], 2)
        # The first row is the intercept's, which is flat.
        gram, size = both[:, 1:].mT @ both[:, 1:], len(effects.owner)
        gram[:, np.arange(size), np.arange(size)] += np.exp(-2 * extra[:, effects.owner])
        return both, cholesky(gram)

    def evidence(self, factor: Floats, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the log evidences, times the prior of each log √g, and the squared scales of σ."""
        found = np.empty((2, len(columns), len(factor)))
        for row, own in enumerate(columns):
            effects, log = self.effects(own), log_diagonal(self._ridge(factor, extra, own)[1])
            misfit = np.exp(2 * log[:, -1])
            volume = log[:, :-1].sum(axis=1) + extra[:, effects.owner].sum(axis=1)
            prior = np.sum(log_scale_density(np.exp(extra), effects.scales) + extra, axis=1)
            null = log_scale_integral(self.rows - 1, misfit) - np.log(np.abs(factor[:, 0, 0]))
            found[:, row] = null - volume + prior, misfit / (self.rows - 1)
        return found[0], found[1]

    def posterior(self, factor: Floats, extra: Floats, columns: Ints, size: int) -> Given:
        """Return the posterior of one model."""
        (own,), first = columns, factor[:, :1, 0]
        both, lower = self._ridge(factor, extra, own)
        inverse, mapping = np.linalg.inv(lower[:, :-1, :-1]).mT, self.effects(own).mapping
        root = np.zeros((len(factor), len(own), len(lower[0])))
        root[:, 1:, 1:] = mapping @ inverse
        root[:, 0] = np.column_stack([1 / first, -(both[:, :1, :-1] @ inverse)[:, 0] / first])
        mean = np.einsum("qij,qj->qi", root, np.column_stack([both[:, 0, -1], lower[:, -1, :-1]]))
        if root.shape[2] > len(own):  # empty cells leave more effects than coefficients
            root = np.linalg.qr(root.mT, mode="r").mT
        return Given.unshrunk(mean[None], root[None], lower[None, :, -1, -1] ** 2 / (self.rows - 1))

    def draw_prior(self, factor: Floats, columns: Ints, rng: np.random.Generator) -> Floats:
        """Draw each term's g, and then its effects."""
        mapping, owner, scales = self.effects(columns)
        sd = scales / np.abs(rng.standard_normal((len(factor), len(scales))))
        return rng.normal(0, sd[:, owner]) @ mapping.T
