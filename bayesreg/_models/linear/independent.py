"""The linear model under independent normal priors, with an exponential prior on σ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Joint
from bayesreg._core.progress import progress
from bayesreg._core.subsets import (
    AliasedError,
    batches,
    max_log_likelihood,
    residuals_and_ranks,
    solve_models,
    triangles,
)
from bayesreg._data.design import Design, Encoder
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.independent_prior import Scales, by_name, for_submodel
from bayesreg._models.interface import LeftOut, ModelClass, ModelScores, PriorDraws, pass_seconds
from bayesreg._models.linear import cautions
from bayesreg._models.linear.axes import Axes
from bayesreg._models.linear.extreme_rows import Remainders
from bayesreg._models.linear.g import GModels
from bayesreg._models.linear.leave_one_out import CANCELLED, RowMeans, check_rows, check_work
from bayesreg._models.linear.noise_integral import Parts
from bayesreg._models.residual_tests import Found
from bayesreg.priors import Independent, Prior, ZellnerSiow

_BLOCK = 2**18  # numbers in each working array
_RARE = 1e-3  # how surprising the prior must find the data
_RARE_Z = 3.3


@dataclass(frozen=True, eq=False)
class IndependentModels(ModelClass[Independent]):
    """Gaussian given σ, which one integral removes. ``fixed`` keeps the scales of other rows."""

    fixed: Scales | None = None

    title = "Gaussian linear model"
    priors = (Independent,)
    is_least_squares = True
    needs_full_rank = False

    @classmethod
    def examples(cls) -> list[dict[str, str]]:
        """Return the defaults, and a prior that leaves little to them."""
        return [{"prior": "independent"}, {"prior": "independent(mean=0.2, sd=0.3, sigma=2)"}]

    @classmethod
    def of(cls, design: Design, prior: Independent) -> Self:
        """Check the names in the prior."""
        encoder = design.encoder
        if encoder.has_intercept and not encoder.candidates[:, 0].all():
            raise BayesregError(
                "Under the prior independent, all the formulas must have an intercept, or none."
            )
        return cls(design, by_name(prior, encoder))

    def on(self, design: Design) -> Self:
        """Return the same models of other rows."""
        return replace(self, design=design)

    def pinned(self) -> Self:
        """Return the models with the defaults that these rows give."""
        return replace(self, fixed=self.scales)

    def recoded(self, encoder: Encoder) -> Self:
        """Return the models of the same rows with other columns."""
        return self.of(self.design.recoded(encoder), for_submodel(self.prior, self.design, encoder))

    @cached_property
    def scales(self) -> Scales:
        """The prior in numbers."""
        return self.fixed or Scales.of(self.design, self.prior)

    @property
    def accuracy(self) -> Accuracy:
        """How one model's evidence and posterior are obtained."""
        return Accuracy("exact", "quadrature over σ")

    @property
    def most_refitted(self) -> int:
        """The most models that an average refits."""
        return 2**20

    @property
    def alternatives(self) -> list[Prior]:
        """The defaults alone, and the g family."""
        return [Independent(), *GModels(self.design, ZellnerSiow()).alternatives]

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models, which share one factor."""
        return 6e-3 + pass_seconds(self.design) + 2e-5 * self.design.summary.n + 2e-4 * models

    def _matrix(self, factor: Factor) -> Floats:
        """Return rows with the sums of products of the held columns, and of y less its level."""
        scales = self.scales
        centre = np.r_[scales.origin, scales.mean[0] * self.design.encoder.has_intercept]
        return np.vstack([np.sqrt(factor.weight) * (factor.means - centre), factor.r])

    def _axes(self, factor: Factor, columns: Ints) -> Axes:
        """Return the posteriors of models of one size."""
        scales, matrix, k = self.scales, self._matrix(factor), columns.shape[1]
        x, start, sd = matrix.T[columns].mT, scales.mean[columns], scales.sd[columns]
        slopes = start * (self.design.encoder.owner[columns] >= 0)
        residual = matrix[:, -1] - np.matvec(x, slopes)
        # The decomposition keeps small gains best when the longest columns come first.
        order = np.argsort(-np.linalg.norm(x, axis=1) * sd, kind="stable")
        scaled = np.take_along_axis(x * sd[:, None], order[:, None], axis=2)
        r = triangles(np.dstack([scaled, residual]))
        left, gains, right = np.linalg.svd(r[:, :k, :k])
        along, rest = np.vecmat(r[:, :k, k], left), r[:, k, k] ** 2
        # Past the number of rows, all that is left is rounding.
        gains[:, factor.n :] = along[:, factor.n :] = 0
        tiny = 1e-15 * np.linalg.norm(factor.uncentred[:, -1])
        rest = np.maximum(rest, tiny**2) * (factor.n > k)
        parts = Parts(gains, along, rest, factor.n, scales.sigma)
        log_evidence, grid, weights = parts.integrate()
        if np.any(np.vecdot(weights, grid) < np.log(100 * tiny / np.sqrt(factor.n) + 1e-300)):
            raise NoPosteriorError(
                "The response is an exact linear function of the predictors, so under the prior "
                "independent the posterior of σ does not exist. Check that no predictor is derived "
                "from the response, or use least_squares or the prior nig."
            )
        basis = sd[:, :, None] * np.take_along_axis(right.mT, np.argsort(order)[..., None], axis=1)
        log_evidence += factor.log_weight / 2
        noise = np.exp(2 * grid)
        return Axes(columns, log_evidence, weights, noise, scales.origin, start, basis, parts, grid)

    def _batches(self, columns: Bools) -> Iterator[tuple[Ints, Ints, bool]]:
        return batches(self.design.factor, columns, self.design.encoder.has_intercept)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Axes]]:
        """Yield positions among the models, with those models' posteriors."""
        for rows, own, _ in self._batches(columns):
            yield rows, self._axes(self.design.factor, own)

    def score(self, columns: Bools) -> ModelScores:
        """Score m models."""
        factor, (evidence, rss, ranks) = self.design.factor, np.full((3, len(columns)), np.nan)
        for rows, own, intercept in self._batches(columns):
            evidence[rows] = self._axes(factor, own).log_evidence
            if own.shape[1] < factor.n:
                rss[rows], ranks[rows] = residuals_and_ranks(factor, own, intercept)
        return ModelScores(evidence, max_log_likelihood(factor, rss), ranks + 1)

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Draw the coefficients and σ."""
        return self.scales.draw(columns, rng)

    def prior_above(self, columns: Bools, weights: Floats, constant: float) -> Floats:
        """Return a tail of each model's Gaussian."""
        return self.scales.above(columns, weights, constant)

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, σ)."""
        return self.scales.log_density(columns, draws)

    def log_posterior(self, posterior: Components, values: Mapping[str, Floats]) -> Floats:
        """Return log p(coefficients, sigma | y)."""
        assert isinstance(posterior, Axes)
        log_weight = self.design.factor.log_weight
        return posterior.log_density(values["coefficients"], values["sigma"], log_weight)

    def mean_fit(self, posterior: Joint) -> tuple[float, float]:
        """Return the posterior mean's residual sum of squares and degrees of freedom, Σ ∂ŷᵢ/∂yᵢ.

        Given σ they are the share of each axis that the data settle. Letting the data weigh σ and
        the models adds the covariance of the residuals with the residuals over σ².
        """
        matrix, squares = self._matrix(self.design.factor), 0.0
        residual, scaled = np.zeros((2, len(matrix)))
        for axes, p in posterior.parts:
            assert isinstance(axes, Axes)
            x, weights = matrix.T[axes.columns].mT, p[:, None] * axes.weights
            mean, variance = axes.given(axes.noise)
            slopes = axes.start * (self.design.encoder.owner[axes.columns] >= 0)
            left = (matrix[:, -1] - np.matvec(x, slopes))[:, None] - mean @ (x @ axes.basis).mT
            each = np.sum(1 - variance, axis=2) + np.sum(left**2, axis=2) / axes.noise
            squares += float(np.sum(weights * each))
            residual += np.einsum("mq,mqi->i", weights, left)
            scaled += np.einsum("mq,mqi->i", weights / axes.noise, left)
        return float(residual @ residual), squares - float(residual @ scaled)

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, with the defaults held as they are for all the rows."""
        rows = self.design.rows
        check_rows(self.design, 2)
        check_work(len(columns), len(rows), 64)
        sums, remainders = RowMeans(len(rows)), Remainders(rows)
        with progress("Leaving out each row", len(columns) * len(rows)) as advance:
            for chosen, axes in self.condition(columns):
                step = _BLOCK // (len(chosen) * max(axes.noise.shape[1], len(axes.start.T))) + 1
                for start in range(0, len(rows), step):
                    terms, extreme = _omit(axes, rows.take(part := slice(start, start + step)))
                    for row in np.flatnonzero(extreme.any(axis=0)).tolist():
                        which, one = extreme[:, row], rows.take([start + row])
                        try:
                            rest = self._axes(remainders[start + row], axes.columns[which])
                        except BayesregError:  # the other rows have no posterior
                            terms[:2, which, row] = np.nan
                            continue
                        fitted = np.vecdot(rest.weights, rest.project(one.x - rest.origin)[0][0])
                        terms[0, which, row] = axes.log_evidence[which] - rest.log_evidence
                        terms[1, which, row] = one.target - fitted
                    sums.add(part, log_prior[chosen] + axes.log_evidence, terms)
                    advance(extreme.size)
        error, residual, leverage = sums.means
        return LeftOut(residual, leverage, error, sums.log_mass - sums.log_tilted, self.accuracy)

    def warnings(self, posterior: Components) -> list[Caution]:
        """Compare the prior with least squares."""
        factor, encoder, scales = self.design.factor, self.design.encoder, self.scales
        if (df := factor.n - len(encoder.names)) < 1:
            return []
        try:
            fit = solve_models(factor, np.arange(len(encoder.names))[None], encoder.has_intercept)
        except AliasedError:
            return [cautions.ALIASED]
        found, sigma = self.doubts() + cautions.rounding(fit), np.sqrt(fit.rss[0] / df)
        estimate, error = fit.coefficients[0], sigma * np.linalg.norm(fit.root[0], axis=1)
        if encoder.has_intercept:
            estimate = np.r_[factor.means[-1], estimate]
            error = np.r_[sigma / np.sqrt(factor.weight), error]
        far = np.flatnonzero(np.abs(estimate - scales.mean) > _RARE_Z * np.hypot(scales.sd, error))
        odd = [
            f"{encoder.names[j]} ({scales.mean[j]:.3g} ± {scales.sd[j]:.2g}, against "
            f"{estimate[j]:.3g} ± {error[j]:.2g})"
            for j in far
        ]
        if sigma > -np.log(_RARE) * scales.sigma:
            odd.append(f"σ (about {scales.sigma:.3g}, against {sigma:.3g})")
        if odd:
            found.append(
                Caution(
                    "Prior-data conflict: the prior disagrees with least squares on "
                    f"{listing(odd)}. Check its units, and widen it unless you believe it."
                    + " Its Intercept is the fit at the predictors' means."
                    * (0 in far and encoder.has_intercept),
                    "prior-conflict",
                )
            )
        return found

    def doubts(self) -> list[Caution]:
        """Name columns that are nearly aliased."""
        return cautions.near_aliases(self.design)

    def diagnose(self) -> list[Caution]:
        """Look at the residuals of least squares, which are the same under any prior."""
        return GModels(self.design, ZellnerSiow()).diagnose()

    def examine(self, posterior: Joint, raised: Sequence[Caution]) -> Found:
        """Return the aspects that `diagnose` covers."""
        return GModels(self.design, ZellnerSiow()).examine(posterior, raised)

    def state(self, columns: Bools) -> Arrays:
        """Return nothing, since a design is always saved with its factor."""
        return {}


def _omit(axes: Axes, rows: Rows) -> tuple[Floats, Bools]:
    """Return (4, m, r) log densities, errors, residuals and leverages, and which to distrust."""
    fitted, variance = axes.project(rows.x - axes.origin)
    gap, noise = rows.target[:, None, None] - fitted, axes.noise / rows.precision[:, None, None]
    spare = 1 - variance / noise
    with np.errstate(all="ignore"):
        # The posterior of σ without the observation, before it is normalised.
        logs = (
            np.log(axes.weights) + (gap**2 / spare / noise + np.log(2 * np.pi * noise / spare)) / 2
        )
        peak = logs.max(axis=2)
        tilted = np.exp(logs - peak[:, :, None])
        total = tilted.sum(axis=2)
        error = np.vecdot(tilted, gap / spare) / total
        # The nodes were chosen for all the rows. They must still cover and resolve the posterior.
        sound = (spare.min(axis=2) > CANCELLED) & (tilted[:, :, [0, -1]].max(axis=2) < 1e-9 * total)
        sound &= np.abs(2 * tilted[:, :, ::2].sum(axis=2) / total - 1) < 1e-4
        means = np.vecdot(axes.weights, gap), np.vecdot(axes.weights, 1 - spare)
        return np.stack([-peak - np.log(total), error, *means]).mT, ~sound.T
