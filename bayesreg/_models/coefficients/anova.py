"""The prior of Rouder et al. (2012). Given each term's g, it is a ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.special import gammaln

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design
from bayesreg._models.coefficients.base import (
    Coefficients,
    Metric,
    Null,
    distinct,
    require_intercept,
)
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.solvers.blocked import cholesky
from bayesreg._models.solvers.reduced import Reduced, log_diagonal
from bayesreg._models.solvers.stack import Stack
from bayesreg.priors import Anova, Prior

MOST_EFFECTS = 400  # in one term


def log_scale_density(ratio: Floats, scale: Floats | float) -> Floats:
    """Return the log density of √g, where g is InvGamma(1/2, scale²/2)."""
    return np.log(np.sqrt(2 / np.pi) * scale) - 2 * np.log(ratio) - (scale / ratio) ** 2 / 2


class _Effects(NamedTuple):
    """A model's slopes are ``mapping`` times effects, each of which has the g of its ``owner``."""

    mapping: Floats
    owner: Ints
    scales: Floats


@dataclass(frozen=True, eq=False)
class AnovaCoefficients(Coefficients[Anova]):
    """Its own hyperparameters are the logarithms of each √g."""

    _known: dict[bytes, _Effects] = field(default_factory=dict)

    declarations = (Anova,)
    evidence_scale = "g"

    @classmethod
    def of(cls, design: Design, prior: Anova, find_null: Callable[[], Null]) -> Self:
        """Refuse a formula without an intercept, and a second prior on group effects."""
        require_intercept(design, prior)
        if design.encoder.schema.group_prior is not None:
            raise BayesregError(
                "The prior anova has its own prior on group effects. Leave out group_prior, and "
                "set the scale with anova(random=...)."
            )
        return cls(design, prior, find_null)

    def alternatives(self) -> list[Prior]:
        """Return narrower and wider scales."""
        prior = self.prior
        return [
            replace(prior, fixed=prior.fixed * f, continuous=prior.continuous * f)
            for f in (0.5, 2**0.5, 2)
        ]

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
        if (count := np.prod(np.subtract(sizes, 1.0))) > MOST_EFFECTS:
            raise BayesregError(
                f"Under the prior anova a term is limited to {MOST_EFFECTS} effects, and "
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

    def _ridge(self, data: Reduced, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return one model's log evidences, and the lower factors of its penalised products."""
        mapping, owner, scales = self.effects(columns)
        centred, df = data.matrix[:, 1:], data.rows - 1
        both = np.concatenate([centred[:, :, columns[1:]] @ mapping, centred[:, :, -1:]], axis=2)
        gram, diagonal = both.mT @ both, np.arange(len(owner))
        gram[:, diagonal, diagonal] += np.exp(-2 * extra[:, owner])
        lower = cholesky(gram)
        log_volume = log_diagonal(lower)[:, :-1].sum(axis=1) + extra[:, owner].sum(axis=1)
        log_volume += np.log(np.abs(data.matrix[:, 0, 0]))
        log_prior = np.sum(log_scale_density(np.exp(extra), scales) + extra, axis=1)
        return data.log_evidence(df, lower[:, -1, -1] ** 2) - log_volume + log_prior, lower

    def evidence(self, data: Reduced, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return the log evidences and the squared scales of σ."""
        logs, lowers = zip(*(self._ridge(data, extra, own) for own in columns), strict=True)
        misfit = np.concatenate([lower[:, -1, -1] ** 2 for lower in lowers])
        return np.concatenate(logs), misfit / (data.rows - 1)

    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int | None = None
    ) -> Stack:
        """Return the posteriors of one model."""
        (own,), df = columns, data.rows - 1
        log, lower = self._ridge(data, extra, own)
        root = self.effects(own).mapping @ np.linalg.inv(lower[:, :-1, :-1]).mT
        slopes, misfit = np.matvec(root, lower[:, -1, :-1]), lower[:, -1, -1] ** 2
        if root.shape[2] > root.shape[1]:  # empty cells leave more effects than coefficients
            root = np.linalg.qr(root.mT, mode="r").mT
        null, shift, root = data.with_intercept(columns, slopes, root)
        each, noise = columns.repeat(len(data), axis=0), misfit[:, None] / df
        return Stack(each, log, data.origin, df, null + shift, root, np.ones_like(noise), noise)

    def draw(
        self, columns: Bools, sigma: Floats, metric: Metric, rng: np.random.Generator
    ) -> Floats:
        """Draw each term's g, and then its effects."""
        held = np.zeros(columns.shape)
        for own, draws in distinct(columns):
            mapping, owner, scales = self.effects(own)
            sd = scales / np.abs(rng.standard_normal((len(draws), len(scales))))
            held[draws[:, None], own[1:]] = rng.normal(0, sd[:, owner]) @ mapping.T
        return held * sigma[:, None]

    def log_density(self, columns: Bools, sigma: Floats, metric: Metric, held: Floats) -> Floats:
        """Return the log density of the slopes. Each term's effects are multivariate Cauchy."""
        found: Floats = -np.log(sigma) * (columns.sum(axis=1) - 1)
        for own, draws in distinct(columns):
            mapping, owner, scales = self.effects(own)
            if len(owner) >= len(own):  # empty cells leave more effects than coefficients
                return np.full(len(columns), np.nan)
            member = owner[:, None] == np.arange(len(scales))
            effects = np.linalg.solve(mapping, held[draws[:, None], own[1:]].T / sigma[draws]).T
            half, length = (member.sum(axis=0) + 1) / 2, scales**2 + effects**2 @ member
            cauchy = gammaln(half) + np.log(scales) - half * np.log(np.pi * length)
            found[draws] += cauchy.sum(axis=1) - np.linalg.slogdet(mapping)[1]
        return found
